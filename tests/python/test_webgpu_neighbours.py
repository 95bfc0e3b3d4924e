"""Each way in which WebGPU runs a norm's neighbours. Random calls seldom reach the fastest ones."""

import numpy as np
import oracle
import pytest
from libraries import map_arrays, numpy_dtype, open_library, random_array
from neighbour_cases import VALUE_TYPES, Call, same_bits

import normkit
from normkit import Operand, Quantize, Rope, Spec


@pytest.fixture
def webgpu(monkeypatch):
    monkeypatch.setattr(oracle.Expected, "backend", "webgpu")
    return open_library("normkit", "webgpu")


def slow(*values):
    """A software adapter takes about a second for each shader."""
    return pytest.param(*values, marks=pytest.mark.slow)


def with_tiny_values(shape, dtype, seed=0):
    """Some of its quads need care."""
    array = random_array(shape, dtype, seed)
    array.reshape(-1)[5::211] = 1e-39
    return array


def rope_of(rows, half, dtype, interleaved):
    angles = random_array((9, half)) * 3
    cos, sin = (of(angles).astype(numpy_dtype(dtype)) for of in (np.cos, np.sin))
    return Rope(cos, sin, np.arange(rows)[:, None] * 2, interleaved)


@pytest.mark.parametrize(
    ("dtype", "table", "width", "half", "interleaved"),
    [
        ("bfloat16", "float32", 128, 64, False),
        slow("bfloat16", "bfloat16", 128, 64, True),
        slow("float16", "float16", 256, 64, False),
        slow("float16", "float32", 80, 20, True),
        slow("float32", "float32", 64, 32, False),
        slow("float32", "bfloat16", 72, 28, True),
        slow("bfloat16", "float32", 96, 48, False),
        slow("float32", "float32", 70_001, 30_000, False),
    ],
)
def test_heads_are_rotated_in_place(webgpu, dtype, table, width, half, interleaved):
    x, weight = with_tiny_values((6, 2, width), dtype), random_array((2, width), dtype, 1)
    call = Call(
        "rms_norm", {"x": x, "weight": weight, "rope": rope_of(6, half, table, interleaved)}
    )
    y, _ = call.check(webgpu)
    resident = map_arrays(webgpu.put, call.arguments)
    same_bits(webgpu.get(normkit.rms_norm(**resident, out=resident["x"])), y)


@pytest.mark.parametrize(
    ("dtype", "residual", "width", "how"),
    [
        ("bfloat16", "bfloat16", 1160, Quantize("float8_e4m3fn", 128, keep=True)),
        slow("bfloat16", "bfloat16", 5120, Quantize("int8")),
        slow("bfloat16", "float32", 264, Quantize("float8_e5m2", 128)),
        slow("float16", "float16", 56, Quantize("float8_e4m3fn", 32, scale_dtype="e8m0")),
        slow("float16", "float16", 7168, Quantize("int8", 32, keep=True)),
        slow("float32", "float32", 384, Quantize("int8", 64)),
        slow("float32", "float32", 4, Quantize("int8")),
        slow("float32", "float32", 40_000, Quantize("int8")),
        slow("float32", "float32", 70_003, Quantize("float8_e5m2", 64)),
    ],
)
def test_a_gated_sum_is_modulated_and_quantized(webgpu, dtype, residual, width, how):
    x, gate = with_tiny_values((3, width), dtype), random_array((width,), "float32", 1)
    arguments = {"x": x, "residual": random_array(x.shape, residual, 2), "x_scale": gate}
    arguments |= {"scale": Operand(random_array(x.shape, dtype, 3), 1.0), "dtype": dtype}
    call = Call("add_layer_norm", arguments)
    call.check(webgpu)
    call.check_quantized(webgpu, how)


@pytest.mark.parametrize(
    ("values_type", "width"),
    [
        ("float8_e4m3fn", 1024),
        *(slow(each, 1024) for each in VALUE_TYPES[1:]),
        *(slow(each, 1021) for each in VALUE_TYPES),
    ],
)
def test_quotients_beside_ties_round_as_ieee_division_does(webgpu, values_type, width):
    codes = np.arange(128, dtype=np.int8).view(numpy_dtype(values_type)).astype(np.float64)
    ties = np.nan_to_num(codes[1:] + codes[:-1], nan=500, posinf=7e4) / 2
    ordinary = [1, 1 + 2.0**-23, 2 - 2.0**-23, 1 / 448, *np.exp(random_array((12,)) * 8)]
    for divisor in np.float32([*ordinary, 3e-25, 7e30, 1e-39, -0.3, 0, np.inf, np.nan]):
        centres = np.float32(ties * (divisor if 0 < divisor < np.inf else 1))
        near = (centres.view(np.int32)[:, None] + np.arange(-3, 5, dtype=np.int32)).view("f4")
        row = np.resize(np.nan_to_num(near), width)
        y = np.stack([row, -row])
        y[1, :4] = 0, np.nan, np.inf, 3e38
        call = Call("layer_norm", {"x": np.zeros_like(y), "bias": np.ones(1, "f4"), "scale": y})
        call.check_quantized(webgpu, Quantize(values_type, None, np.array(divisor)))


@pytest.mark.parametrize("values_type", ["int8", slow("float8_e4m3fn"), slow("float8_e5m2")])
def test_divisors_are_rounded_as_ieee_division_does(webgpu, values_type):
    bits = np.random.default_rng(0).integers(0, 0x7F800000, (64, 1024), np.uint32)
    # Each block's largest magnitude is as likely to be tiny or subnormal as anything else.
    y = (bits[:, ::32].repeat(32, -1) >> (np.arange(64, dtype=np.uint32) % 8)[:, None]).view("f4")
    call = Call("layer_norm", {"x": np.zeros_like(y), "bias": np.ones(1, "f4"), "scale": y})
    call.check_quantized(webgpu, Quantize(values_type, 32, min_amax=0))


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "operand"),
    [
        ("given", "bfloat16", (2, 9, 9, 6), "bfloat16"),
        slow("given", "float16", (2, 9, 9, 6), "float32"),
        slow("batch_norm", "bfloat16", (2, 5, 5, 64), "bfloat16"),
        slow("batch_norm", "float32", (8, 40, 40, 5), "float32"),
        slow("group_norm", "float16", (2, 12, 12, 8), "float16"),
    ],
)
def test_channels_last_images_take_a_shortcut(webgpu, name, dtype, shape, operand):
    x, shortcut = (
        with_tiny_values(shape, each, seed).transpose(0, 3, 1, 2)
        for seed, each in enumerate([dtype, operand])
    )
    channels = random_array(shape[-1:]) ** 2
    arguments = {"x": x, "weight": channels, "shift": shortcut, "activation": "relu"}
    arguments |= {"mean": channels, "variance": channels} if name == "given" else {}
    arguments |= {"groups": 2, "scale": shortcut[:, :, :1, :1]} if name == "group_norm" else {}
    call = Call("batch_norm" if name == "given" else name, arguments)
    y, *_ = call.check(webgpu)
    resident = map_arrays(webgpu.put, {k: v for k, v in arguments.items() if k != "scale"})
    if operand == dtype and "scale" not in arguments:
        same_bits(webgpu.get(normkit.batch_norm(**resident, out=resident["shift"])), y)


@pytest.mark.parametrize(("width", "scales_x"), [slow(128, 0), slow(128, 1), slow(70_002, 0)])
def test_every_keyword_at_once(webgpu, width, scales_x):
    """With NORMKIT_WEBGPU_PORTABLE=1, these are more tensors than the device can bind."""
    x, *rows = (random_array((5, 1, width), "float16", seed) for seed in range(4))
    arguments = {"x": x, "weight": rows[0][0, 0], "bias": rows[0][1, 0], "scale": rows[1]}
    arguments |= {"shift": Operand(rows[2], 0, "tanh"), "rope": rope_of(5, 64, "float32", False)}
    call = Call("layer_norm", arguments | ({"x_scale": rows[0]} if scales_x else {}))
    call.check(webgpu)
    call.check_quantized(webgpu, Quantize("int8", 32))


def bfloat16(*shape, strides=()):
    return Spec(shape, "bfloat16", strides)


X, ROW, SAMPLE = bfloat16(1, 2048, 5120), bfloat16(5120), Spec((1, 1, 5120))
QK, TABLE = bfloat16(4096, 40, 128, strides=(6144, 128, 1)), Spec((32768, 64))
IMAGES = bfloat16(32, 256, 56, 56, strides=(256 * 56 * 56, 1, 256 * 56, 256))
LAYERS = {
    "adaLN": ("add_layer_norm", X, X, {"x_scale": SAMPLE, "scale": SAMPLE, "shift": SAMPLE}),
    "gate": ("rms_norm", X, ROW, {"scale": Operand(X, activation="silu")}),
    "Q and K": ("rms_norm", QK, {"rope": Rope(TABLE, TABLE, Spec((4096, 1), "int64")), "out": QK}),
    "interleaved": ("rms_norm", QK, {"rope": Rope(*[Spec((4096, 1, 64))] * 2, interleaved=True)}),
    "float32 stream": ("add_rms_norm", X, Spec(X.shape), ROW, {"dtype": "bfloat16"}),
    "ResNet": ("batch_norm", IMAGES, *[Spec((256,))] * 4, {"shift": IMAGES, "activation": "relu"}),
    "blocks": ("add_rms_norm", X, X, ROW, {"quantize": Quantize("float8_e4m3fn", 128, keep=True)}),
    "given scale": ("rms_norm", X, ROW, {"quantize": Quantize("float8_e4m3fn", None, Spec(()))}),
    "index": ("lp_normalize", Spec((10**4, 384)), {"quantize": Quantize("int8")}),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_models_layer_is_one_fast_kernel_within_the_default_limits(layer):
    name, *arguments, keywords = LAYERS[layer]
    operator = getattr(normkit, name)
    plan = normkit.explain(operator, *arguments, **keywords, device="webgpu", model="default")
    assert [kernel.is_slow for kernel in plan.kernels] == [False], plan
    assert (plan.passes, plan.workspace_bytes) == (1, 0), plan
