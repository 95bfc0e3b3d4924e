"""The Mul, Add and activation after a norm, and the norms that are better left to the runtime."""

import numpy as np
import oracle
import pytest
from onnx_models import InvalidArgument, Model, assert_as_stock, open_session, random

from normkit import Operand

EPS = 2**-10
IMAGE = random(2, 6, 4, 6)
HALVES = IMAGE.astype(np.float16)
# Every type holds these.
WEIGHT, BIAS, MEAN, VARIANCE = (
    abs(random(6, dtype=np.float16, seed=seed)).astype(np.float32) for seed in range(4)
)


def typed(m, *constants):
    return [np.asarray(constant, m.feed["input0"].dtype) for constant in constants]


def written_rms(m, x):
    eps, weight = typed(m, EPS, WEIGHT)
    return m.Mul(m.Div(x, m.Sqrt(m.Add(m.reduce("ReduceMean", m.Mul(x, x), [-1]), eps))), weight)


def batch_norm(m, x):
    return m.BatchNormalization(x, *typed(m, WEIGHT, BIAS, MEAN, VARIANCE), epsilon=EPS)


NORMS = {
    "layer": (
        lambda m, x: m.LayerNormalization(x, *typed(m, WEIGHT, BIAS), epsilon=EPS),
        lambda x, **more: oracle.layer_norm(x, WEIGHT, BIAS, eps=EPS, **more)[0],
    ),
    "rms": (
        lambda m, x: m.RMSNormalization(x, *typed(m, WEIGHT), epsilon=EPS),
        lambda x, **more: oracle.rms_norm(x, WEIGHT, eps=EPS, **more)[0],
    ),
    "written out": (written_rms, lambda x, **more: oracle.rms_norm(x, WEIGHT, eps=EPS, **more)[0]),
    "normalize": (
        lambda m, x: m.Div(x, m.Clip(m.reduce("ReduceL2", x, [1]), *typed(m, EPS))),
        lambda x, **more: oracle.lp_normalize(x, axis=1, eps=EPS, **more),
    ),
    "group": (
        lambda m, x: m.GroupNormalization(x, *typed(m, WEIGHT, BIAS), epsilon=EPS, num_groups=2),
        lambda x, **more: oracle.group_norm(x, 2, WEIGHT, BIAS, eps=EPS, **more)[0],
    ),
    "instance": (
        lambda m, x: m.InstanceNormalization(x, *typed(m, WEIGHT, BIAS), epsilon=EPS),
        lambda x, **more: oracle.instance_norm(x, WEIGHT, BIAS, eps=EPS, **more)[0],
    ),
    "batch": (
        batch_norm,
        lambda x, **more: oracle.batch_norm(x, MEAN, VARIANCE, WEIGHT, BIAS, eps=EPS, **more)[0],
    ),
}
ACTIVATIONS = {
    "relu": lambda m, y: m.Relu(y),
    "leaky_relu": lambda m, y: m.LeakyRelu(y, alpha=0.25),
    "sigmoid": lambda m, y: m.Sigmoid(y),
    "tanh": lambda m, y: m.Tanh(y),
    "silu": lambda m, y: m.Mul(m.Sigmoid(y), y),
    "gelu": lambda m, y: m.Gelu(y),
    "gelu_tanh": lambda m, y: m.Gelu(y, approximate="tanh"),
}


def as_one_group(model):
    return [[node.op_type for node in model.nodes]]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_joins_the_norm_before_it(norm, activation):
    x = HALVES if activation.endswith("relu") else IMAGE + np.float32(1e6 * (norm != "batch"))
    build, exact = NORMS[norm]
    model = Model(23)
    y = ACTIVATIONS[activation](model, build(model, model.input(x)))
    (found,) = model.run(y, takes=as_one_group(model), optimizes=False)
    exact(x, activation=activation, negative_slope=0.25).check(found)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("scale", "shift"), [((2, 6, 1, 1), (2, 6, 1, 1)), (IMAGE.shape, None), (None, IMAGE.shape)]
)
def test_a_modulation_a_gate_and_a_shortcut_join(norm, scale, shift):
    build, exact = NORMS[norm]
    model, operands = Model(23), {}
    is_worth_it = norm == "batch" or (scale and shift and norm not in ("group", "instance"))
    x = IMAGE if is_worth_it else HALVES
    y = build(model, model.input(x))
    if scale:
        operands["scale"] = Operand(random(*scale, dtype=x.dtype, seed=4))
        y = model.Mul(model.input(operands["scale"].array), y)
    if shift:
        operands["shift"] = Operand(random(*shift, dtype=x.dtype, seed=5))
        y = model.Add(y, model.input(operands["shift"].array))
    y = model.Relu(y)
    (found,) = model.run(y, takes=as_one_group(model))
    exact(x, activation="relu", **operands).check(found)


@pytest.mark.parametrize("norm", ["layer", "instance"])
@pytest.mark.parametrize("step", ["Mul", "Add", "Relu"])
def test_one_cheap_step_in_float32_is_left(norm, step):
    model = Model()
    y = NORMS[norm][0](model, model.input(IMAGE))
    alone = as_one_group(model)
    (y,) = model.node(step, y, *[model.input(IMAGE * 2)] * (step != "Relu"))
    assert_as_stock(model, y, takes=alone)


@pytest.mark.parametrize("norm", ["layer", "written out", "normalize", "batch"])
@pytest.mark.parametrize("shape", [(2, 1, 1, 1), (3, 1, 1, 1, 1), (0, 1, 1, 1)])
def test_an_operand_may_enlarge_the_result(norm, shape):
    model = Model(23)
    y = model.Mul(NORMS[norm][0](model, model.input(IMAGE[:1])), model.input(random(*shape)))
    y = model.Tanh(model.Add(y, model.input(BIAS)))
    assert_as_stock(model, y, takes=as_one_group(model))


def test_an_operand_that_does_not_broadcast_is_refused():
    model = Model()
    y = model.Add(batch_norm(model, model.input(IMAGE)), model.input(random(5)))
    with pytest.raises(InvalidArgument, match=r"\(2, 6, 4, 6\) and \(5,\) must broadcast"):
        open_session(model.serialize(y)).run(None, model.feed)


LOOKALIKES = {
    "a square": lambda m, y: [m.Mul(y, y)],
    "a difference": lambda m, y: [m.Sub(y, m.input(IMAGE))],
    "a scalar": lambda m, y: [m.Mul(y, np.float32(3))],
    "a steep slope": lambda m, y: [m.LeakyRelu(y, alpha=-3.0)],
    "another activation": lambda m, y: [m.HardSigmoid(y)],
    "another's gate": lambda m, y: [m.Mul(m.Sigmoid(m.Neg(y)), y)],
    "a gate beside a product": lambda m, y: [m.Sigmoid(y), m.Mul(y, m.input(IMAGE))],
    "a gate that is an output": lambda m, y: [gate := m.Sigmoid(y), m.Mul(y, gate)],
    "a sum with the gate": lambda m, y: [m.Add(y, m.Sigmoid(y))],
    "a norm that is an output": lambda m, y: [y, m.Relu(y)],
    "the same before SiLU": lambda m, y: [y, m.Mul(y, m.Sigmoid(y))],
    "two activations": lambda m, y: [m.Relu(y), m.Tanh(y)],
}


@pytest.mark.parametrize("lookalike", LOOKALIKES)
def test_a_lookalike_stays_outside(lookalike):
    model = Model()
    outputs = LOOKALIKES[lookalike](model, batch_norm(model, model.input(IMAGE)))
    assert_as_stock(model, *outputs, takes=[["BatchNormalization"]])


def test_steps_join_only_in_their_order():
    model = Model()
    y = model.Add(batch_norm(model, model.input(IMAGE)), model.input(IMAGE))
    y = model.Relu(model.Mul(y, model.input(IMAGE * 2)))
    assert_as_stock(model, y, takes=[["BatchNormalization", "Add"]])


def test_a_batch_norm_that_trains_is_not_taken_for_one_that_infers():
    model = Model()
    operands = (model.input(IMAGE), WEIGHT, BIAS, MEAN, VARIANCE)
    y, *_ = model.node(
        "BatchNormalization", *operands, outputs=(1, 1, 1), training_mode=1, epsilon=EPS
    )
    (found,) = model.run(model.Relu(y), takes=[["BatchNormalization"]])
    oracle.batch_norm(IMAGE, None, None, WEIGHT, BIAS, eps=EPS, activation="relu")[0].check(found)


def test_operands_may_depend_on_the_sums_before_the_norms():
    model = Model()
    sums = [model.Add(model.input(IMAGE), model.input(IMAGE * gain)) for gain in (2, 3)]
    outputs = [
        model.Add(model.Mul(model.LayerNormalization(own, WEIGHT), model.Neg(other)), BIAS)
        for own, other in (sums, sums[::-1])
    ]
    assert_as_stock(model, *outputs, takes=[["LayerNormalization", "Mul", "Add"]] * 2)


def convolve(m, x, channels=6):
    return m.Conv(x, random(channels, 6, *[1] * (m.feed["input0"].ndim - 2)) / 4)


BLOCKED = {
    "DenseNet": lambda m, x: m.Concat(convolve(m, x, 2), convolve(m, x, 4), axis=1),
    "ResNetV2": lambda m, x: m.Add(convolve(m, x), m.Relu(convolve(m, m.Neg(x)))),
    "a pool": lambda m, x: m.MaxPool(x, kernel_shape=[2] * (m.feed["input0"].ndim - 2)),
    "a batch norm": lambda m, x: m.Relu(batch_norm(m, m.Relu(convolve(m, x)))),
}


@pytest.mark.parametrize("source", BLOCKED)
def test_a_batch_norm_among_convolutions_is_left(source):
    model = Model()
    y = batch_norm(model, BLOCKED[source](model, model.input(IMAGE)))
    assert_as_stock(model, convolve(model, model.Relu(y)), takes=[])


def test_a_batch_norm_outside_the_blocked_layout_is_taken():
    model = Model()
    y = batch_norm(model, BLOCKED["DenseNet"](model, model.input(IMAGE[0].reshape(2, 6, 12))))
    assert_as_stock(model, model.Relu(y), takes=[["BatchNormalization", "Relu"]])
    model = Model()
    y = batch_norm(model, model.Neg(convolve(model, model.input(IMAGE))))
    assert_as_stock(model, model.Add(y, convolve(model, "input0")), takes=[["BatchNormalization"]])
