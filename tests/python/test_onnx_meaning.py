"""What the official ONNX node tests leave out: older opsets, mixed types, layouts and bad nodes."""

import itertools
import re

import numpy as np
import oracle
import pytest
from libraries import FLOAT_TYPES, random_array, run_script
from needs import require_package

import normkit

onnx = require_package("onnx")

# ONNX stores attributes as float32.
EPS = float(np.float32(1e-5))
MOMENTUM = float(np.float32(0.9))
X = random_array((2, 4, 3))
CHANNEL = random_array((4,), seed=1)
ROW = random_array((3,), seed=2)


def make_node(op_type, inputs, outputs=("Y",), **attributes):
    names = ["" if array is None else f"input{i}" for i, array in enumerate(inputs)]
    return onnx.helper.make_node(op_type, names, outputs, **attributes)


def run(library, op_type, opset, *inputs, outputs=("Y",), **attributes):
    return library.run_node(make_node(op_type, inputs, outputs, **attributes), inputs, opset)


def batch_inputs(shape, parameter_shape, dtype="float32", affine_dtype=None, mean_dtype=None):
    scale, bias = (random_array(parameter_shape, affine_dtype or dtype, seed) for seed in (1, 2))
    mean, variance = (random_array(parameter_shape, mean_dtype or dtype, seed) for seed in (3, 4))
    return random_array(shape, dtype), scale, bias, mean, np.abs(variance)


def running(old, recent, momentum):
    kept = oracle.widen(old) * momentum
    share = 1 - np.longdouble(momentum)
    return oracle.Expected(kept + recent.value * share, np.abs(kept) + recent.scale * share)


def test_every_library_gets_its_own_kind_back(library):
    x, scale, bias, mean, variance = inputs = batch_inputs((3, 4, 5), (4,), "float16")
    results = run(library, "BatchNormalization", 9, *inputs, outputs=list("abcde"))
    assert [result.dtype for result in results] == [np.float16] * 5
    y, batch_mean, batch_variance = oracle.batch_norm(x, None, None, scale, bias, eps=EPS)
    updated = running(mean, batch_mean, MOMENTUM), running(variance, batch_variance, MOMENTUM)
    oracle.check_all((y, *updated, batch_mean, batch_variance), results)


@pytest.mark.parametrize("scale_dtype", ["float16", "float32"])
def test_y_keeps_the_memory_order(mutable_library, scale_dtype):
    x, scale = np.asfortranarray(X), ROW.astype(scale_dtype)
    (y,) = run(mutable_library, "RMSNormalization", 23, x, scale)
    assert y.flags.f_contiguous
    oracle.rms_norm(x, scale, eps=EPS)[0].check(y)


def test_inputs_by_name_and_omitted_tensors():
    node = onnx.helper.make_node("LayerNormalization", ["x", "scale", ""], ["y", "", "rstd"])
    exact_y, _, exact_rstd = oracle.layer_norm(X, ROW, eps=EPS)
    for inputs in ({"scale": ROW, "x": X, "unrelated": 1}, [X, ROW, None], (X, ROW)):
        y, mean, rstd = normkit.onnx.run_node(node, inputs, 17)
        assert mean is None
        oracle.check_all((exact_y, exact_rstd), (y, rstd))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(
    ("stash_type", "name"), [(1, "float32"), (10, "float16"), (11, "float64"), (16, "bfloat16")]
)
def test_statistics_have_the_stash_type(backend, dtype, stash_type, name):
    x, scale = random_array((2, 4, 3), dtype), random_array((3,), dtype, 1)
    options = {"outputs": ["Y", "Mean", "InvStdDev"], "stash_type": stash_type}
    results = run(backend, "LayerNormalization", 17, x, scale, **options)
    assert [result.dtype.name for result in results] == [dtype, name, name]
    for exact, result in zip(oracle.layer_norm(x, scale, eps=EPS), results, strict=True):
        exact.check(result, computed_in=dtype if result.dtype == np.float64 else None)


@pytest.mark.parametrize("shape", [(), (3,), (4, 1), (4, 3), (2, 1, 3), (2, 4, 3), (12,)], ids=str)
def test_a_scale_broadcasts_or_is_flat(backend, shape):
    scale, bias = random_array(shape, seed=1), random_array(shape, seed=2)
    laid_out = [p.reshape(4, 3) if shape == (12,) else p for p in (scale, bias)]
    (y,) = run(backend, "LayerNormalization", 17, X, scale, bias, axis=1)
    oracle.layer_norm(X, *laid_out, axis=(1, 2), eps=EPS)[0].check(y)
    (y,) = run(backend, "RMSNormalization", 23, X, scale, axis=-2)
    oracle.rms_norm(X, laid_out[0], axis=(1, 2), eps=EPS)[0].check(y)


def test_parameters_may_have_any_strides():
    flat = random_array((24,), seed=1)[::-2]
    inputs = [X, flat]
    (y,) = normkit.onnx.run_node(make_node("LayerNormalization", inputs, axis=1), inputs, 17)
    oracle.layer_norm(X, flat.reshape(4, 3), axis=(1, 2), eps=EPS)[0].check(y)

    inputs = [X, flat[:2], flat[2:4]]
    (y,) = normkit.onnx.run_node(make_node("GroupNormalization", inputs, num_groups=2), inputs, 18)
    oracle.group_norm(X, 2, flat[:2].repeat(2), flat[2:4].repeat(2), eps=EPS)[0].check(y)


def test_rms_normalization_has_the_type_of_its_scale(backend):
    for dtype, scale_dtype in itertools.product(backend.float_types, repeat=2):
        x, scale = random_array((3, 5, 7), dtype), random_array((35,), scale_dtype, 1)
        (y,) = run(backend, "RMSNormalization", 23, x, scale, axis=1)
        assert y.dtype == scale.dtype
        oracle.rms_norm(x, scale.reshape(5, 7), axis=(1, 2), eps=EPS)[0].check(y)


def test_rms_normalization_narrows_only_its_result(backend):
    x, scale = X * np.float32(1e30), ROW.astype(np.float16)
    oracle.rms_norm(x, scale, eps=EPS)[0].check(*run(backend, "RMSNormalization", 23, x, scale))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(("opset", "length"), [(18, 2), (20, 2), (21, 6)])
def test_group_normalization_scales_groups_and_later_channels(backend, opset, length, dtype):
    x = random_array((2, 6, 5), dtype)
    scale, bias = (random_array((length,), dtype, seed) for seed in (1, 2))
    (y,) = run(backend, "GroupNormalization", opset, x, scale, bias, num_groups=2)
    oracle.group_norm(x, 2, scale.repeat(6 // length), bias.repeat(6 // length), eps=EPS)[0].check(
        y
    )


def test_batch_normalization_mixes_types(backend):
    for dtypes in itertools.product(backend.float_types, repeat=3):
        x, scale, bias, mean, variance = inputs = batch_inputs((3, 4, 5), (4,), *dtypes)
        (y,) = run(backend, "BatchNormalization", 15, *inputs)
        assert y.dtype == x.dtype
        oracle.batch_norm(x, mean, variance, scale, bias, eps=EPS)[0].check(y)

        options = {"outputs": ["Y", "mean", "var"], "training_mode": 1, "momentum": 0.75}
        y, *updated = run(backend, "BatchNormalization", 15, *inputs, **options)
        exact_y, *batch = oracle.batch_norm(x, None, None, scale, bias, eps=EPS)
        exact_y.check(y)
        for old, recent, new in zip((mean, variance), batch, updated, strict=True):
            assert new.dtype == old.dtype
            computed_in = x.dtype.name if new.dtype == np.float64 else None
            running(old, recent, 0.75).check(new, computed_in=computed_in)


@pytest.mark.parametrize(
    ("opset", "options", "trains"),
    [
        (7, {}, False),
        (9, {"outputs": ["Y", "", ""]}, False),
        (13, {"outputs": ["Y", "", "var"]}, True),
        (14, {}, False),
        (14, {"training_mode": 1}, True),
    ],
)
def test_what_makes_batch_normalization_train(backend, opset, options, trains):
    x, scale, bias, *given = inputs = batch_inputs((3, 4, 5), (4,))
    y, *_ = run(backend, "BatchNormalization", opset, *inputs, **options)
    oracle.batch_norm(x, *([None, None] if trains else given), scale, bias, eps=EPS)[0].check(y)


@pytest.mark.parametrize("momentum", [float(np.float32(0.999)), 1.0])
def test_a_running_variance_survives_a_batch_variance_beyond_float32(backend, momentum):
    x = np.array([[1e20], [-1e20]], np.float32)
    one = np.ones(1, np.float32)
    options = {"outputs": "abc", "training_mode": 1, "momentum": momentum}
    *_, variance = run(backend, "BatchNormalization", 15, x, one, one, one, one, **options)
    exact = momentum + x.astype(np.float64).var() * (1 - momentum)
    np.testing.assert_allclose(variance, [exact], rtol=2e-6)


@pytest.mark.parametrize(
    ("opset", "shape", "parameter_shape", "attributes"),
    [
        (7, (4, 4), (4,), {"spatial": 0}),
        (8, (5, 3, 2), (3, 2), {"spatial": 0}),
        (9, (7,), (1,), {}),
    ],
)
def test_batch_normalization_of_each_element(backend, opset, shape, parameter_shape, attributes):
    x, scale, bias, mean, variance = inputs = batch_inputs(shape, parameter_shape)
    columns = x.reshape(len(x), -1)
    affine = scale.ravel(), bias.ravel()

    (y,) = run(backend, "BatchNormalization", opset, *inputs, **attributes)
    assert y.shape == shape
    exact, *_ = oracle.batch_norm(columns, mean.ravel(), variance.ravel(), *affine, eps=EPS)
    exact.check(y.reshape(columns.shape))

    y, *rest = run(backend, "BatchNormalization", opset, *inputs, outputs="abcde", **attributes)
    assert [result.shape for result in rest] == [parameter_shape] * 4
    exact, *batch = oracle.batch_norm(columns, None, None, *affine, eps=EPS)
    updated = [
        running(o.ravel(), b, MOMENTUM) for o, b in zip((mean, variance), batch, strict=True)
    ]
    exact.check(y.reshape(columns.shape))
    oracle.check_all((*updated, *batch), tuple(result.ravel() for result in rest))


def test_the_operators_without_options_of_type(backend):
    widest = backend.float_types[-1]
    x = random_array((2, 4, 3, 5), widest)
    scale, bias = (random_array((4,), widest, seed) for seed in (1, 2))
    oracle.lp_normalize(x, p=1, axis=1).check(*run(backend, "LpNormalization", 1, x, p=1, axis=1))
    oracle.lrn(x, 4, alpha=float(np.float32(1e-4))).check(*run(backend, "LRN", 1, x, size=4))
    oracle.lrn(x, 2, alpha=3, bias=2).check(*run(backend, "LRN", 13, x, size=2, alpha=3, bias=2.0))
    (y,) = run(backend, "InstanceNormalization", 6, x, scale, bias, epsilon=0.5)
    oracle.instance_norm(x, scale, bias, eps=0.5)[0].check(y)


@pytest.mark.parametrize("epsilon", [None, 0.0, 0.5, 2.0**100])
@pytest.mark.parametrize("axes", [[-1, 0], []], ids=str)
def test_mean_variance_normalization(backend, axes, epsilon):
    x = X * np.float32(1e-8 if epsilon is None else max(epsilon, 1e-30))
    node = make_node("MeanVarianceNormalization", [x], epsilon=epsilon)
    node.attribute.add(name="axes", type=onnx.AttributeProto.INTS, ints=axes)
    (y,) = backend.run_node(node, [x], 9 if epsilon is None else 29)
    eps = 1e-9 if epsilon is None else epsilon
    oracle.mean_variance_normalize(x, axis=tuple(axes) or (0, 1, 2), eps=eps).check(y)


def test_empty_inputs(backend):
    x, pair = random_array((2, 0, 3)), random_array((2,))
    assert run(backend, "GroupNormalization", 18, x, pair, pair, num_groups=2)[0].shape == x.shape
    assert run(backend, "RMSNormalization", 23, x, ROW.astype(np.float16))[0].shape == x.shape
    inputs = batch_inputs((0, 4), (4,))
    y, mean = run(backend, "BatchNormalization", 15, *inputs, outputs="ab", training_mode=1)
    assert y.shape == (0, 4)
    assert np.isnan(mean).all()


LAYER = ("LayerNormalization", 17, [X, ROW])
GROUP = [X, CHANNEL, CHANNEL]
BATCH = [X, *[CHANNEL] * 4]
HALF = CHANNEL.astype(np.float16)

# The operator, the opset, the inputs, the rest of the node, and what follows the operator's name.
WRONG_TYPES = [
    (*LAYER, {"axis": 1.5}, "attribute axis is the float 1.5, but must be an integer"),
    (*LAYER, {"axis": [1]}, "attribute axis is a list of integers, but must be an integer"),
    (*LAYER, {"epsilon": "small"}, "attribute epsilon has another type, but must be a float"),
    ("MeanVarianceNormalization", 9, [X], {"axes": 1}, "attribute axes is the integer 1"),
    ("LayerNormalization", 17.0, [X, ROW], {}, "opset is 17.0, but must be an integer"),
    ("LayerNormalization", 17, [X.astype(np.float16), ROW], {}, "Scale has dtype float32, but"),
    ("LayerNormalization", 17, [X, [1.0]], {}, "Scale has type list"),
    ("LpNormalization", 1, [X.astype(np.int64)], {}, "input has dtype int64"),
    ("RMSNormalization", 23, [X, ROW.astype(np.int32)], {}, "scale has dtype int32"),
    ("BatchNormalization", 9, [*GROUP, HALF, HALF], {}, "mean has dtype float16, but must be"),
    ("BatchNormalization", 14, [X, *[HALF] * 4], {}, "scale has dtype float16, but must be"),
    ("BatchNormalization", 15, [*BATCH[:4], HALF], {}, "input_var has dtype float16, but must be"),
]
WRONG_VALUES = [
    (*LAYER, {"eps": 0.1}, "attribute eps is unknown; at opset 17 the operator has only axis, "),
    (*LAYER, {"domain": "com.microsoft"}, "domain is 'com.microsoft'"),
    (*LAYER, {"axis": 3}, "attribute axis is 3, but X (2, 4, 3) has only the axes -3 to 2"),
    (*LAYER, {"epsilon": -1.0}, "attribute epsilon is -1, but must be at least 0"),
    (*LAYER, {"epsilon": float("nan")}, "attribute epsilon is nan"),
    (*LAYER, {"stash_type": 7}, "attribute stash_type is 7"),
    (*LAYER, {"outputs": ["", "Mean"]}, "output Y is omitted"),
    (*LAYER, {"outputs": "abcd"}, "the node has 4 outputs, but at opset 17 the operator has only"),
    ("LayerNormalization", 16, [X, ROW], {}, "opset is 16, but must be at least 17"),
    ("LayerNormalization", 17, [], {}, "input X is omitted"),
    ("LayerNormalization", 17, [X, None, ROW], {}, "input Scale is omitted"),
    ("LayerNormalization", 17, [X, ROW, CHANNEL], {}, "B has shape (4,), but must broadcast to X"),
    ("RMSNormalization", 23, [X, ROW, ROW], {}, "3 inputs are given, but the operator has only X"),
    ("LpNormalization", 22, [X], {"p": 3}, "attribute p is 3, but must be 1 or 2"),
    ("LRN", 13, [X], {}, "attribute size is missing"),
    ("LRN", 13, [X], {"size": 0}, "attribute size is 0"),
    ("LRN", 13, [ROW], {"size": 3}, "X has shape (3,), but must have rank 2 or more"),
    ("MeanVarianceNormalization", 13, [X], {}, "attribute axes holds 3, but X (2, 4, 3) has only"),
    (
        "MeanVarianceNormalization",
        13,
        [X],
        {"axes": [0, -3]},
        "attribute axes is (0, -3), which repeats axis 0 of X",
    ),
    ("MeanVarianceNormalization", 28, [X], {"epsilon": 0.5}, "attribute epsilon is unknown"),
    ("GroupNormalization", 21, GROUP, {"num_groups": 3}, "attribute num_groups is 3, but must"),
    ("GroupNormalization", 18, GROUP, {"num_groups": 2}, "scale has shape (4,), but must have"),
    ("GroupNormalization", 18, GROUP, {"num_groups": 4, "stash_type": 1}, "attribute stash_type"),
    ("InstanceNormalization", 22, [X, CHANNEL, ROW], {}, "B has shape (3,), but must have shape"),
    ("BatchNormalization", 9, BATCH, {"spatial": 0}, "attribute spatial is unknown"),
    ("BatchNormalization", 7, BATCH, {"spatial": 0}, "scale has shape (4,), but must have shape"),
    ("BatchNormalization", 13, BATCH, {"training_mode": 1}, "attribute training_mode is unknown"),
    ("BatchNormalization", 15, BATCH, {"training_mode": 2}, "attribute training_mode is 2"),
    ("BatchNormalization", 15, BATCH, {"outputs": "abc"}, "attribute training_mode is 0, but"),
]


@pytest.mark.parametrize(
    ("error", "op_type", "opset", "inputs", "rest", "complaint"),
    [(TypeError, *case) for case in WRONG_TYPES] + [(ValueError, *case) for case in WRONG_VALUES],
)
def test_a_bad_node_is_refused_by_name(error, op_type, opset, inputs, rest, complaint):
    with pytest.raises(error, match="^" + re.escape(f"{op_type}: {complaint}")):
        normkit.onnx.run_node(make_node(op_type, inputs, **rest), inputs, opset)


def test_an_unknown_operator_is_refused_by_name():
    with pytest.raises(ValueError, match=r"operator 'Softmax' is unknown; .* LayerNormalization"):
        normkit.onnx.run_node(make_node("Softmax", [X]), [X], 13)
    with pytest.raises(TypeError, match="run_node: node has type str"):
        normkit.onnx.run_node("LRN", [X], 13)


def test_repeated_and_unresolved_attributes_are_refused():
    node = make_node("LRN", [X], size=3)
    second = node.attribute.add(name="size", type=onnx.AttributeProto.INT, i=5)
    with pytest.raises(ValueError, match="LRN: attribute size is repeated"):
        normkit.onnx.run_node(node, [X], 13)
    second.ref_attr_name = "width"
    with pytest.raises(ValueError, match="LRN: attribute size refers to a function's attribute"):
        normkit.onnx.run_node(node, [X], 13)


@pytest.mark.parametrize(
    ("inputs", "error", "complaint"),
    [
        (X, TypeError, "inputs has type ndarray"),
        ([X], ValueError, "inputs has length 1"),
        ([X, ROW, ROW], ValueError, "inputs[2] is given"),
        ({"input0": X}, ValueError, "inputs lacks 'input1'"),
    ],
)
def test_inputs_must_fit_the_node(inputs, error, complaint):
    with pytest.raises(error, match=re.escape(f"LayerNormalization: {complaint}")):
        normkit.onnx.run_node(make_node("LayerNormalization", [X, ROW]), inputs, 17)


def test_the_onnx_package_is_not_needed():
    run_script("""
        import sys, types
        sys.modules["onnx"] = None
        import normkit, numpy as np
        node = types.SimpleNamespace(
            op_type="LpNormalization", domain="", input=["x"], output=["y"], attribute=[]
        )
        assert normkit.onnx.run_node(node, [np.ones(4)], 22)[0].tolist() == [0.5] * 4
    """)
