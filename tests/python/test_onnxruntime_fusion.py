"""Groups of nodes that the plug-in runs as one kernel, and those that only look like them."""

import numpy as np
import oracle
import pytest
from onnx_models import (
    InvalidArgument,
    Model,
    assert_as_stock,
    element_type,
    onnx,
    onnxruntime,
    open_session,
    random,
    taken_operators,
)

EPS = np.float32(1e-5)
TWO = np.float32(2)
ROWS = random(3, 5, 24)
WEIGHT, BIAS = random(24), random(24, seed=1)
LAYER_NORM = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div"]
RMS_NORM = LAYER_NORM[2:]

DIVISIONS = {
    "div": lambda m, x, r: m.Div(x, m.Sqrt(r)),
    "reciprocal": lambda m, x, r: m.Mul(m.Reciprocal(m.Sqrt(r)), x),
    "one over": lambda m, x, r: m.Mul(x, m.Div(np.float32(1), m.Sqrt(r))),
    "power": lambda m, x, r: m.Mul(x, m.Pow(r, np.float32(-0.5))),
}


def rms(m, x, axes=(-1,), eps=EPS, exponent=TWO, squared=None, division="div", **attributes):
    squared = squared or x
    square = m.Mul(squared, squared) if exponent is None else m.Pow(squared, exponent)
    mean = m.reduce("ReduceMean", square, axes, **attributes)
    return DIVISIONS[division](m, x, m.Add(mean, eps))


def centre(m, x, axes=(-1,)):
    return m.Sub(x, m.reduce("ReduceMean", x, axes))


def layer_norm(m, x, axes=(-1,), **options):
    return rms(m, centre(m, x, axes), axes, **options)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("division", DIVISIONS)
@pytest.mark.parametrize("exponent", [TWO, None])
@pytest.mark.parametrize("optimizes", [False, True])
def test_written_out_norms_are_right_on_hard_input(opset, division, exponent, optimizes):
    far, huge = random(4, 24, mean=1e7), ROWS * np.float32(1e30)
    model = Model(opset)
    options = {"division": division, "exponent": exponent}
    centred = model.Add(BIAS, model.Mul(layer_norm(model, model.input(far), **options), WEIGHT))
    scaled = model.Mul(WEIGHT, rms(model, model.input(huge), **options))
    y, z = model.run(centred, scaled, optimizes=optimizes)
    oracle.layer_norm(far, WEIGHT, BIAS, eps=float(EPS))[0].check(y)
    oracle.rms_norm(huge, WEIGHT, eps=float(EPS))[0].check(z)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("axes", [(1,), (2, 1), (0, -1)])
def test_written_out_layer_norm_has_any_type_and_axes(dtype, axes):
    x = ROWS.astype(dtype)
    weight = random(*(n if {a, a - 3} & {*axes} else 1 for a, n in enumerate(x.shape)), dtype=dtype)
    model = Model(13)
    norm = layer_norm(model, model.input(x), axes, eps=dtype(2**-10), exponent=dtype(2))
    (y,) = model.run(model.Mul(norm, weight))
    oracle.layer_norm(x, weight, axis=axes, eps=2**-10)[0].check(y)


def test_the_mean_may_be_subtracted_twice_and_the_rank_unknown():
    model = Model(13)
    x = model.input(ROWS, None)
    (y,) = model.run(rms(model, centre(model, x), squared=centre(model, x)), optimizes=False)
    oracle.layer_norm(ROWS, eps=float(EPS))[0].check(y)


@pytest.mark.parametrize("is_weight_wide", [False, True])
def test_casts_round_an_rms_norm_are_part_of_it(is_weight_wide):
    x = (ROWS * 1000).astype(np.float16)
    weight = WEIGHT if is_weight_wide else WEIGHT.astype(np.float16)
    model = Model()
    y = rms(model, model.Cast(model.input(x), to=element_type("f4")), division="reciprocal")
    y = model.Cast(model.Mul(y, weight) if is_weight_wide else y, to=element_type("f2"))
    (y,) = model.run(y if is_weight_wide else model.Mul(weight, y))
    oracle.rms_norm(x, weight, eps=float(EPS))[0].check(y)


def test_a_layer_norm_may_widen_after_centring():
    x, weight = ROWS.astype(np.float16), WEIGHT.astype(np.float16)
    model = Model(13)
    wide = model.Cast(centre(model, model.input(x)), to=element_type("f8"))
    norm = model.Cast(rms(model, wide, eps=np.float64(1e-5)), to=element_type("f2"))
    (y,) = model.run(model.Mul(norm, weight))
    oracle.layer_norm(x, weight)[0].check(y)


def test_a_wrongly_declared_rank_moves_no_axis():
    model = Model(13)
    negated = model.Neg(model.input(ROWS, None))
    declared = onnx.load_from_string(model.serialize(rms(model, negated, (1,))))
    wrong = onnx.helper.make_tensor_value_info(negated, element_type("f4"), [None, None])
    declared.graph.value_info.append(wrong)
    (y,) = open_session(declared.SerializeToString(), takes_all=False).run(None, model.feed)
    oracle.rms_norm(-ROWS, axis=1, eps=float(EPS))[0].check(y)


def test_a_norm_that_nothing_uses_joins_no_group():
    model = Model()
    total = model.Add(model.input(ROWS), model.input(ROWS))
    model.LayerNormalization(total, WEIGHT)
    layer_norm(model, total)
    assert_as_stock(model, total, takes=[["LayerNormalization"]], optimizes=False)


NORMS = {
    "l2": (2, lambda m, x: m.reduce("ReduceL2", x, [1])),
    "l1": (1, lambda m, x: m.reduce("ReduceL1", x, [1])),
    "sum of magnitudes": (1, lambda m, x: m.reduce("ReduceSum", m.Abs(x), [1])),
    "sum of squares": (2, lambda m, x: m.Sqrt(m.reduce("ReduceSumSquare", x, [1]))),
    "powers": (
        2,
        lambda m, x: m.Pow(m.reduce("ReduceSum", m.Pow(m.Abs(x), TWO), [1]), np.float32(0.5)),
    ),
}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("clamp", ["Clip", "Max"])
@pytest.mark.parametrize("expands", [False, True])
def test_normalize_keeps_its_clamp(norm, opset, clamp, expands):
    x = ROWS * np.float32([1e30, 1, 1e-20])[:, None, None]
    p, build = NORMS[norm]
    eps = np.float32(1e-12)
    model = Model(opset)
    given = model.input(x)
    if clamp == "Clip" and opset < 11:
        divisor = model.Clip(build(model, given), min=float(eps))
    else:
        (divisor,) = model.node(clamp, build(model, given), eps)
    divisor = model.Expand(divisor, model.Shape(given)) if expands else divisor
    (y,) = model.run(model.Div(given, divisor))
    oracle.lp_normalize(x, p=p, axis=1, eps=float(eps)).check(y)


@pytest.mark.parametrize("shape", [(3, 5, 24), (2, 3, 5, 24), (1,)])
def test_normalize_follows_any_expansion(shape):
    model = Model()
    x = model.input(ROWS)
    divisor = model.Clip(model.reduce("ReduceL2", x, [-1]), EPS)
    y = model.Div(x, model.Expand(divisor, model.input(np.int64(shape))))
    assert_as_stock(model, y, takes=[["ReduceL2", "Clip", "Expand", "Div"]])


ADDED_NORMS = {
    "LayerNormalization": lambda m, x: m.LayerNormalization(x, WEIGHT, BIAS),
    "RMSNormalization": lambda m, x: m.RMSNormalization(x, WEIGHT),
    "SimplifiedLayerNormalization": lambda m, x: m.SimplifiedLayerNormalization(x, WEIGHT),
    "written out": lambda m, x: m.Mul(rms(m, x), WEIGHT),
}


@pytest.mark.parametrize("norm", ADDED_NORMS)
@pytest.mark.parametrize("shapes", [(ROWS.shape,) * 2, ((5, 24), (3, 1, 24)), ((3, 5, 24), (24,))])
@pytest.mark.parametrize("keeps_sum", [False, True])
def test_an_add_joins_the_norm_after_it(norm, shapes, keeps_sum):
    a, b = random(*shapes[0], mean=1e5), random(*shapes[1], seed=1)
    model = Model(23)
    total = model.Add(model.input(a), model.input(b))
    outputs = (ADDED_NORMS[norm](model, total), *[total] * keeps_sum)
    group = ["Add", *([*RMS_NORM, "Mul"] if norm == "written out" else [norm])]
    y, *sums = model.run(*outputs, takes=[group], optimizes=False)
    if norm == "LayerNormalization":
        oracle.layer_norm(a + b, WEIGHT, BIAS, eps=float(EPS))[0].check(y)
    else:
        oracle.rms_norm(a + b, WEIGHT, eps=float(EPS))[0].check(y)
    for each in sums:
        np.testing.assert_array_equal(each, a + b)


@pytest.mark.parametrize("norm", ["LayerNormalization", "RMSNormalization", "written out"])
@pytest.mark.parametrize("source", ["Add", "Sub"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_float16_addend_is_not_rounded_before_it_cancels(norm, source, order):
    x, weight = (ROWS + 1000).astype(np.float16), WEIGHT.astype(np.float16)
    bias = np.arange(24, dtype=np.float16) / 128  # float32 holds x + bias.
    model = Model(23)
    (first,) = model.node(source, model.input(x, "static"), bias if source == "Add" else -bias)
    total = model.Add(*[first, model.input(-x, "static")][::order])
    if norm == "written out":
        y = model.Mul(rms(model, total, eps=np.float16(2**-10), exponent=None), weight)
    else:
        (y,) = model.node(norm, total, weight, epsilon=2**-10)
    (y,) = open_session(model.serialize(y), takes_all=False).run(None, model.feed)
    exact = oracle.layer_norm if norm == "LayerNormalization" else oracle.rms_norm
    exact(np.broadcast_to(bias, x.shape), weight, eps=2**-10)[0].check(y)


def test_a_residual_stream_runs_through_several_groups():
    model = Model()
    stream = model.input(ROWS)
    for _ in range(3):
        stream = model.Add(stream, model.Tanh(model.LayerNormalization(stream, WEIGHT, WEIGHT)))
    y = model.LayerNormalization(model.Add(stream, stream), WEIGHT)
    block = ["Add", "LayerNormalization", "Tanh"]
    assert_as_stock(model, y, takes=[block[1:], block, block, block[:2]])


def test_a_sum_that_two_norms_read_joins_one():
    model = Model()
    total = model.Add(model.input(ROWS), model.input(ROWS * 2))
    outputs = [model.LayerNormalization(total, weight) for weight in (WEIGHT, BIAS)]
    assert_as_stock(model, *outputs, takes=[["Add", "LayerNormalization"], ["LayerNormalization"]])


def test_an_add_stays_outside_if_the_scale_depends_on_it():
    model = Model()
    total = model.Add(model.input(ROWS[0]), model.input(ROWS[1]))
    y = model.LayerNormalization(total, model.reduce("ReduceMax", total, [0], keepdims=0))
    assert_as_stock(model, y, takes=[["LayerNormalization"]])


def test_a_weight_may_enlarge_the_result_as_mul_would():
    model = Model(13)
    total = model.Add(model.input(random(5, 1)), model.input(random(5, 1, seed=1)))
    y = model.Mul(rms(model, total), WEIGHT.reshape(1, 1, 24))
    assert_as_stock(model, y, total, takes=[["Add", *RMS_NORM, "Mul"]])


def clamped_l2(m, x, *limits):
    return m.Clip(m.reduce("ReduceL2", x, [-1]), *limits)


NEAR_MISSES = {
    "other axes": lambda m, x: rms(m, centre(m, x, (1,)), (2,)),
    "a fourth power": lambda m, x: layer_norm(m, x, exponent=np.float32(4)),
    "another's variance": lambda m, x: rms(m, centre(m, x), squared=centre(m, m.Neg(x))),
    "an uncentred variance": lambda m, x: rms(m, centre(m, x), squared=x),
    "another's square": lambda m, x: rms(m, x, squared=m.Tanh(x)),
    "axes not kept": lambda m, x: rms(m, x, keepdims=0),
    "a negative eps": lambda m, x: rms(m, x, eps=-EPS),
    "an eps for each row": lambda m, x: rms(m, x, eps=random(4, 1) ** 2),
    "an eps of a higher rank": lambda m, x: rms(m, x, eps=EPS.reshape(1, 1, 1, 1)),
    "an eps that is an input": lambda m, x: rms(m, x, eps=m.input(np.array(EPS))),
    "eps beside the root": lambda m, x: m.Div(
        x, m.Add(m.Sqrt(m.reduce("ReduceMean", m.Pow(x, TWO), [-1])), EPS)
    ),
    "two over the root": lambda m, x: m.Mul(
        x, m.Div(TWO, m.Sqrt(m.Add(m.reduce("ReduceMean", m.Pow(x, TWO), [-1]), EPS)))
    ),
    "the divisor on top": lambda m, x: m.Div(clamped_l2(m, x, EPS), x),
    "no clamp": lambda m, x: m.Div(x, m.reduce("ReduceL2", x, [-1])),
    "an upper clamp": lambda m, x: m.Div(x, clamped_l2(m, x, EPS, TWO)),
    "another's norm": lambda m, x: m.Div(m.Tanh(x), clamped_l2(m, x, EPS)),
}


@pytest.mark.parametrize("miss", NEAR_MISSES)
def test_a_near_miss_is_left(miss):
    model = Model(13)
    assert_as_stock(model, NEAR_MISSES[miss](model, model.input(random(4, 4, 4))), takes=[])


@pytest.mark.parametrize("position", range(len(LAYER_NORM) - 1))
@pytest.mark.parametrize("use", ["output", "node"])
def test_a_norm_whose_intermediate_is_used_is_left(position, use):
    model = Model(13)
    y = layer_norm(model, model.input(ROWS))
    intermediate = model.nodes[position].output[0]
    assert_as_stock(
        model, y, intermediate if use == "output" else model.Neg(intermediate), takes=[]
    )


def branch_with(build, outer):
    """A graph for `If`, which reads the outer model's values."""
    inner = Model(outer.opset)
    inner.nodes, inner.constants = outer.nodes, outer.constants
    first = len(outer.nodes)
    y = build(inner)
    result = onnx.helper.make_tensor_value_info(y, element_type("f4"), None)
    graph = onnx.helper.make_graph(outer.nodes[first:], f"branch{first}", [], [result])
    outer.nodes[first:] = [None] * (len(outer.nodes) - first)  # Keeps later names apart.
    return graph


@pytest.mark.parametrize("condition", [False, True])
def test_branches_have_their_own_groups_and_count_as_users(condition):
    model = Model(13)
    x = model.input(ROWS)
    outer = rms(model, x, eps=EPS * 3)
    root = model.nodes[-2].output[0]
    (y,) = model.node(
        "If",
        model.input(np.array(condition)),
        then_branch=branch_with(lambda m: m.Mul(layer_norm(m, x), WEIGHT), model),
        else_branch=branch_with(lambda m: m.Div(rms(m, x), root), model),
    )
    model.nodes = list(filter(None, model.nodes))
    session = open_session(model.serialize(y, outer), takes_all=False)
    groups = [sorted([*LAYER_NORM, "Mul"]), sorted(RMS_NORM)]
    if onnxruntime.__version__ in ("1.24.1", "1.24.2", "1.24.3"):
        # Only one branch gets its group. In the other the weight might enlarge a dynamic x.
        assert sorted(taken_operators(session)) in (groups[:1], [groups[1], ["Mul"]])
    else:
        assert sorted(taken_operators(session)) == sorted(groups)
    for own, theirs in zip(session.run(None, model.feed), model.run_stock(y, outer), strict=True):
        np.testing.assert_allclose(own, theirs, atol=2e-5)


def test_a_group_refuses_a_bad_shape_and_runs_again():
    model = Model(13)
    y = model.Mul(layer_norm(model, model.input(ROWS)), WEIGHT)
    session = open_session(model.serialize(y))
    with pytest.raises(InvalidArgument, match=r"layer_norm: shapes \(3, 5, 7\) and \(24,\) must"):
        session.run(None, {"input0": random(3, 5, 7)})
    oracle.layer_norm(ROWS, WEIGHT, eps=float(EPS))[0].check(session.run(None, model.feed)[0])
