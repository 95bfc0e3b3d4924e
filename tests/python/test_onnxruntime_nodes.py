"""Single nodes in ONNX Runtime with the plug-in."""

from collections import Counter

import numpy as np
import oracle
import pytest
from onnx_cases import MINIMUM_CASES, node_cases, read_case
from onnx_models import (
    CONTRIB,
    InvalidArgument,
    Model,
    element_type,
    exact_sum,
    onnx,
    open_session,
    random,
    taken_operators,
)

EPS = float(np.float32(1e-5))
SKIP_EPS = float(np.float32(1e-12))
TYPES = [np.float16, np.float32, np.float64]


def test_official_node_cases():
    passed = Counter()
    for case, node, opset, data_sets in node_cases():
        model = onnx.ModelProto()
        model.CopyFrom(read_case(case)[0])
        # The oldest runtime knows no later versions.
        model.ir_version = min(model.ir_version, 10)
        has_later_attribute = node.op_type == "MeanVarianceNormalization" and any(
            attribute.name == "epsilon" for attribute in node.attribute
        )
        if has_later_attribute:
            continue
        model.opset_import[0].version = min(opset, 23)
        session = open_session(model.SerializeToString())
        assert taken_operators(session) == [[node.op_type]], case.name
        for inputs, outputs in data_sets:
            feed = {each.name: array for each, array in zip(model.graph.input, inputs, strict=True)}
            for actual, expected in zip(session.run(None, feed), outputs, strict=True):
                assert actual.dtype == expected.dtype, case.name
                np.testing.assert_allclose(
                    actual, expected, case.rtol, case.atol, err_msg=case.name
                )
        passed[node.op_type] += 1
    assert all(passed[name] >= count for name, count in MINIMUM_CASES.items()), passed


@pytest.mark.parametrize("opset", range(7, 24))
def test_every_operator_runs_at_every_opset(opset):
    x, weight, bias = random(2, 6, 5, 4, mean=1e6), random(6), random(6, seed=1)
    mean, variance, row = random(6, mean=1e6), random(6) ** 2, random(4)
    model = Model(opset)
    given = model.input(x)
    expected = {
        model.LpNormalization(given, axis=1, p=1): oracle.lp_normalize(x, p=1, axis=1),
        model.LRN(given, size=3, alpha=0.5): oracle.lrn(x, 3, alpha=0.5),
        model.InstanceNormalization(given, weight, bias): oracle.instance_norm(
            x, weight, bias, eps=EPS
        )[0],
        model.BatchNormalization(given, weight, bias, mean, variance): oracle.batch_norm(
            x, mean, variance, weight, bias, eps=EPS
        )[0],
        model.LayerNormalization(given, row, row): oracle.layer_norm(x, row, row, eps=EPS)[0],
    }
    if opset >= 9:
        expected[model.MeanVarianceNormalization(given)] = oracle.mean_variance_normalize(x)
    if opset >= 18:
        per_channel = (weight, bias) if opset >= 21 else (weight[:3].repeat(2), bias[:3].repeat(2))
        parameters = (weight, bias) if opset >= 21 else (weight[:3], bias[:3])
        expected[model.GroupNormalization(given, *parameters, num_groups=3)] = oracle.group_norm(
            x, 3, *per_channel, eps=EPS
        )[0]
    if opset >= 23:
        expected[model.RMSNormalization(given, row)] = oracle.rms_norm(x, row, eps=EPS)[0]
    oracle.check_all(tuple(expected.values()), model.run(*expected))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("outputs", [(1,), (1, 1), (1, 0, 1), (1, 1, 1)])
@pytest.mark.parametrize("declared", ["static", "dynamic", None])
def test_layer_normalization_has_optional_outputs_and_any_shape(dtype, outputs, declared):
    x, weight = random(3, 4, 10, dtype=dtype), random(4, 10, dtype=dtype)
    model = Model()
    names = model.node(
        "LayerNormalization", model.input(x, declared), weight, outputs=outputs, axis=1
    )
    exact = oracle.layer_norm(x, weight, axis=(1, 2), eps=EPS)
    oracle.check_all([e for e, has in zip(exact, outputs, strict=False) if has], model.run(*names))


def test_bfloat16_stays_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x, weight = random(5, 96, dtype=bfloat16), random(96, dtype=bfloat16)
    model = Model()
    narrow = model.Cast(model.input(x.astype(np.float32)), to=element_type(bfloat16))
    y = model.Cast(model.LayerNormalization(narrow, weight), to=element_type(np.float32))
    (actual,) = model.run(y, takes=[["LayerNormalization"]])
    oracle.layer_norm(x, weight, eps=EPS)[0].check(actual.astype(bfloat16))


def test_one_session_takes_any_batch_and_an_empty_one():
    weight = random(768)
    model = Model()
    session = open_session(
        model.serialize(model.LayerNormalization(model.input(random(1, 1)), weight))
    )
    for rows in (1, 300, 0, 7):
        x = random(rows, 768, mean=1e7)
        oracle.layer_norm(x, weight, eps=EPS)[0].check(session.run(None, {"input0": x})[0])


@pytest.mark.parametrize("shape", [(3, 7), (2, 7, 5), (2, 7, 3, 3), (1, 7, 2, 3, 2)])
@pytest.mark.parametrize("size", [2, 4, 5])
def test_lrn_takes_what_the_runtime_refuses(shape, size):
    model, x = Model(), random(*shape)
    (y,) = model.run(model.LRN(model.input(x), size=size, alpha=0.5))
    oracle.lrn(x, size, alpha=0.5).check(y)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("outputs", [(1,), (1, 1)])
@pytest.mark.parametrize("weight_shape", [(4, 10), (40,)])
def test_simplified_layer_normalization(dtype, outputs, weight_shape):
    x, weight = random(3, 4, 10, dtype=dtype), random(*weight_shape, dtype=dtype)
    model = Model()
    names = model.node(
        "SimplifiedLayerNormalization", model.input(x), weight, outputs=outputs, axis=1
    )
    exact = oracle.rms_norm(x, weight.reshape(4, 10), axis=(1, 2), eps=EPS)
    oracle.check_all(exact[: len(outputs)], model.run(*names))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("skip_shape", [(3, 5, 48), (1, 5, 48), (5, 48)])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("is_centred", [False, True])
def test_skip_forms(dtype, skip_shape, has_bias, is_centred):
    x, skip = random(3, 5, 48, dtype=dtype), random(*skip_shape, dtype=dtype, mean=300, seed=1)
    gamma, beta, bias = (random(48, dtype=dtype, seed=seed) for seed in range(3))
    total = exact_sum(x, skip, *[bias] * has_bias).astype(np.float32)
    if is_centred:
        op_type, parameters = "SkipLayerNormalization", [gamma, beta]
        y, mean, rstd = oracle.layer_norm(total, gamma, beta, eps=SKIP_EPS)
    else:
        op_type, parameters = "SkipSimplifiedLayerNormalization", [gamma]
        y, rstd = oracle.rms_norm(total, gamma, eps=SKIP_EPS)
        mean = oracle.Expected(np.zeros((3, 5, 1)), np.zeros((3, 5, 1)))
    for outputs in ((1,), (1, 0, 0, 1), (1, 1, 1, 1)):
        model = Model()
        operands = [model.input(x), model.input(skip), *parameters, *[bias] * has_bias]
        names = model.node(op_type, *operands, outputs=outputs, domain=CONTRIB)
        results = model.run(*names)
        y.check(results[0])
        if len(results) > 1:
            np.testing.assert_array_equal(results[-1], total.astype(dtype))
        if len(results) > 2:
            oracle.check_all((mean, rstd), results[1:3])
    if dtype == np.float32:  # The runtime's own kernel agrees on the meaning.
        np.testing.assert_allclose(results[-1], model.run_stock(*names)[-1], rtol=1e-6)


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
@pytest.mark.parametrize("batches", [(4, 2), (3, 2), (1, 2)])
def test_skip_forms_go_round_the_skip_and_beyond_float16(op_type, batches):
    x, skip = (random(batch, 2, 8, dtype=np.float16, seed=batch) for batch in batches)
    x[-1, 1] = skip[:, 1] = np.arange(8) * 4096 + 2**15
    gamma = random(8, dtype=np.float16)
    total = x.astype(np.float32) + np.resize(skip, x.shape)
    model = Model()
    operands = (model.input(x), model.input(skip), gamma)
    names = model.node(op_type, *operands, outputs=(1, 0, 1), domain=CONTRIB)
    norm = oracle.layer_norm if op_type == "SkipLayerNormalization" else oracle.rms_norm
    y, *_, rstd = norm(total, gamma, eps=SKIP_EPS)
    oracle.check_all((y, rstd), model.run(*names))


def test_group_normalization_with_parameters_that_only_the_runtime_takes_is_left():
    model, parameter = Model(21), random(4, 1, 1)
    y = model.GroupNormalization(model.input(random(2, 4, 3)), parameter, parameter, num_groups=2)
    np.testing.assert_array_equal(model.run(y, takes=[]), model.run_stock(y))


def test_skip_layer_normalization_takes_a_bias_without_beta():
    x, skip, gamma, bias = random(4, 16), random(4, 16, seed=1), random(16), random(16, seed=1)
    model = Model()
    operands = (model.input(x), model.input(skip), gamma, "", bias)
    (y,) = model.run(model.SkipLayerNormalization(*operands, domain=CONTRIB))
    oracle.layer_norm(exact_sum(x, skip, bias), gamma, eps=SKIP_EPS)[0].check(y)


@pytest.mark.parametrize(("dtype", "parameter_type"), [("f2", "f2"), ("f2", "f4"), ("f4", "f2")])
@pytest.mark.parametrize("layout", [{}, {"channels_last": 0}])
@pytest.mark.parametrize("activation", [0, 1])
@pytest.mark.parametrize("skip_shape", [None, (2, 12, 3, 5), (2, 12, 1, 1), (2, 12), (1, 1, 1, 5)])
def test_group_norm_forms(dtype, parameter_type, layout, activation, skip_shape):
    def stored(array):
        return array if layout or array.ndim < 4 else np.moveaxis(array, 1, -1).copy()

    x = total = random(2, 12, 3, 5, dtype=dtype)
    gamma, beta = random(12, dtype=parameter_type), random(12, dtype=parameter_type, seed=1)
    model = Model()
    operands = [model.input(stored(x)), gamma, beta]
    if skip_shape:
        skip, bias = random(*skip_shape, dtype=dtype, seed=1), random(12, dtype=dtype, seed=2)
        operands += [model.input(stored(skip)), bias]
        skip = skip if skip.ndim == 4 else skip[:, :, None, None]
        total = exact_sum(x, skip, bias[:, None, None])
    op_type, outputs = ("SkipGroupNorm", (1, activation)) if skip_shape else ("GroupNorm", (1,))
    attributes = {"groups": 4, "activation": activation, "domain": CONTRIB, **layout}
    y, *sums = model.run(*model.node(op_type, *operands, outputs=outputs, **attributes))
    silu = "silu" if activation else None
    exact = oracle.group_norm(total, 4, gamma, beta, eps=EPS, activation=silu)[0]
    exact.check(y if layout else np.moveaxis(y, -1, 1))
    for each in sums:
        np.testing.assert_array_equal(each, stored(total).astype(np.float32).astype(dtype))


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.LayerNormalization(m.input(x), random(4), epsilon=-1e-5),
        lambda m, x: m.LRN(m.input(x), size=3, bias=-1e-9),
        lambda m, x: m.MeanVarianceNormalization(m.input(x), axes=[1, -3]),
        lambda m, x: m.LpNormalization(m.input(x.reshape(*[1] * 16, -1))),
        lambda m, x: m.SimplifiedLayerNormalization(m.input(x), random(4), epsilon=-1e-5),
    ],
)
def test_a_node_that_normkit_cannot_run_is_left(build):
    model = Model()
    y = build(model, random(2, 3, 2, 4))
    np.testing.assert_array_equal(model.run(y, takes=[]), model.run_stock(y))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m, x: m.LayerNormalization(x, random(5)), r"Scale has shape \(5,\), but must"),
        (lambda m, x: m.InstanceNormalization(x, random(5), random(5)), "each channel"),
        (
            lambda m, x: m.SkipLayerNormalization(
                x, m.input(random(3, 5)), random(4), domain=CONTRIB
            ),
            r"SkipLayerNormalization: skip has shape \(3, 5\), but must have the last two",
        ),
        (
            lambda m, x: m.SkipGroupNorm(
                x, random(4), random(4), x, groups=3, activation=0, domain=CONTRIB
            ),
            "groups is 3",
        ),
        (
            lambda m, x: m.GroupNorm(
                x, random(4), random(4), groups=3, activation=0, domain=CONTRIB
            ),
            "groups is 3",
        ),
    ],
)
def test_a_bad_shape_gives_the_runtimes_error_with_normkits_message(build, message):
    model = Model()
    y = build(model, model.input(random(2, 3, 4), None))
    with pytest.raises(InvalidArgument, match=message):
        model.run(y)
