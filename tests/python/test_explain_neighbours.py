"""Each layer that the manual has a recipe for takes one pass over memory."""

from functools import partial

import pytest

import normkit
from normkit import Operand, Quantize, Rope, Spec


def bfloat16(*shape, strides=()):
    return Spec(shape, "bfloat16", strides)


X, WEIGHT, PER_SAMPLE = bfloat16(2, 2048, 3072), bfloat16(3072), bfloat16(2, 1, 3072)
GROUPS, TABLE = bfloat16(4096, 8, 512), Spec((32768, 64))
QK = bfloat16(4096, 40, 128, strides=(48 * 128, 128, 1))
IMAGES, CHANNELS = bfloat16(32, 256, 56, 56), Spec((256,))
LAYERS = {
    "adaLN": lambda plan: plan(
        normkit.add_layer_norm,
        X,
        X,
        x_scale=PER_SAMPLE,
        scale=Operand(PER_SAMPLE, offset=1),
        shift=PER_SAMPLE,
    ),
    "norm, then gate": lambda plan: plan(normkit.rms_norm, X, WEIGHT, scale=Operand(X, 0, "silu")),
    "gate, then norm": lambda plan: plan(
        normkit.rms_norm, GROUPS, bfloat16(8, 512), x_scale=Operand(GROUPS, activation="silu")
    ),
    "norm, then add": lambda plan: plan(normkit.rms_norm, X, WEIGHT, weight_offset=1, shift=X),
    "Q and K": lambda plan: plan(
        normkit.rms_norm,
        QK,
        bfloat16(40, 128),
        rope=Rope(TABLE, TABLE, Spec((4096, 1), "int64")),
        out=QK,
    ),
    "float32 stream": lambda plan: plan(
        normkit.add_rms_norm, X, Spec(X.shape), WEIGHT, dtype="bfloat16"
    ),
    "ResNet": lambda plan: plan(
        normkit.batch_norm, IMAGES, *[CHANNELS] * 4, shift=IMAGES, activation="relu"
    ),
    "video VAE": lambda plan: plan(
        normkit.rms_norm, bfloat16(1, 96, 4, 240, 416), bfloat16(96), axis=1, activation="silu"
    ),
    "fp8": lambda plan: plan(
        normkit.add_rms_norm, X, X, WEIGHT, quantize=Quantize("float8_e4m3fn", block=128)
    ),
    "int8": lambda plan: plan(normkit.lp_normalize, Spec((10**5, 768)), quantize=Quantize("int8")),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_models_layer_takes_one_pass(layer, target):
    plan = LAYERS[layer](partial(normkit.explain, **target))
    assert plan.passes == 1, plan
    assert plan.workspace_bytes < 2**20, plan
    if target["device"] != "webgpu":  # Its exact products with x_scale go an element at a time.
        assert not any(kernel.is_slow for kernel in plan.kernels), plan


def test_a_models_parameters_can_be_explained(torch):
    x, learned = torch.ones(4, 8), torch.ones(4, 4, requires_grad=True)
    options = {"scale": Operand(learned[:, :1], 1), "rope": Rope(learned, learned)}
    assert normkit.explain(normkit.rms_norm, x, **options).passes == 1
