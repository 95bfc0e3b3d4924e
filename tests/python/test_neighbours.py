"""Operands, the rotation and float32 residuals, against the oracle. See test_quantizing.py too."""

import numpy as np
import oracle
import pytest
from libraries import map_arrays, numpy_dtype, open_library, random_array
from neighbour_cases import NORMS, Call, Dice, same_bits, seeds, slow_on_webgpu

import normkit
from normkit import Operand, Quantize, Rope, _native

ROW_NORMS = ["layer_norm", "rms_norm"]


def tables(rows, half, dtype="float32"):
    angles = np.arange(rows)[:, None] * 100.0 ** (-np.arange(half) / half)
    return np.cos(angles).astype(numpy_dtype(dtype)), np.sin(angles).astype(numpy_dtype(dtype))


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("more", [False, pytest.param(True, marks=pytest.mark.slow)])
@slow_on_webgpu
def test_random_combinations(backend, name, more):
    for seed in seeds(more):
        Dice([seed, NORMS.index(name)], backend.float_types).call(name).check(backend)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", [name for name in NORMS if f"{name}_backward" in _native.EXTRAS])
def test_the_gradients_of_random_combinations(device, name, monkeypatch):
    library = open_library("numpy" if device == "cpu" else "normkit", device)
    monkeypatch.setattr(oracle.Expected, "backend", device)
    for seed in range(25):
        dice = Dice([seed, NORMS.index(name), 1], library.float_types)
        dice.call(name).check_gradients(library, dice)


@pytest.mark.parametrize("name", ROW_NORMS)
@pytest.mark.parametrize(
    ("x", "x_scale"),
    [
        pytest.param(lambda r: r * 1e30, lambda r: r * 1e30, id="overflow"),
        pytest.param(lambda r: r * 1e-30, lambda r: r * 1e-30, id="underflow"),
        pytest.param(lambda r: r * 1e30, lambda r: r * 1e-30, id="opposed"),
        pytest.param(lambda r: 1e4 + r / 1e3, lambda r: 1e3 + r / 1e4, id="mean 1e7"),
        pytest.param(lambda r: 777.7 + 0 * r, lambda r: 0.3 + 0 * r, id="constant"),
    ],
)
def test_the_product_with_x_scale_is_exact(backend, name, x, x_scale):
    x, x_scale = x(random_array((3, 776))), x_scale(random_array((3, 776), seed=1))
    eps = 0 if np.abs(x).max() < 1 else 1e-5
    call = Call(name, {"x": x, "x_scale": x_scale, "eps": eps})
    results = call.run(backend)  # Such statistics don't fit float32.
    call.expected(results)[0].check(results[0])


@pytest.mark.parametrize("name", ROW_NORMS)
@pytest.mark.parametrize(
    ("weight", "scale"), [(1e-30, 1e30), (1e-37, 1e37), (1e30, 1e-30), (3e37, 1e-3), (1e20, 1e17)]
)
def test_a_scale_brings_back_what_the_weight_took_out_of_range(backend, name, weight, scale):
    x = random_array((3, 776))
    x[:, ::5] *= 1e-12
    x[:, 1] = 1e3
    weight, scale = (np.full(776, each, np.float32) for each in (weight, scale))
    Call(name, {"x": x, "weight": weight, "scale": scale}).check(backend)


def test_an_offset_is_added_to_the_widened_operand(backend):
    x, small = random_array((3, 64), "bfloat16"), random_array((64,)) / 1e3
    scale = Operand(small.astype(x.dtype), 1.0)
    Call("rms_norm", {"x": x, "scale": scale, "dtype": "float32"}).check(backend)


def test_a_nan_in_an_operand_goes_as_far_as_the_formula_takes_it(backend):
    x, gate, scale = (random_array((3, 64), seed=seed) for seed in range(3))
    gate[0, 5] = scale[1, 7] = np.nan
    call = Call("layer_norm", {"x": x, "x_scale": gate, "scale": scale, "activation": "relu"})
    assert np.isnan(call.check(backend)[0]).sum(-1).tolist() == [64, 1, 0]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@slow_on_webgpu
def test_a_position_outside_the_table_gives_a_row_of_nan(backend, dtype):
    limits = np.iinfo(dtype)
    # The last has a valid position in its lower half.
    positions = np.array([0, 4, 5, -1, limits.max, limits.min, 2**32 + 1]).astype(dtype)
    x, rope = random_array((7, 64)), Rope(*tables(5, 16), positions)
    y, _ = Call("rms_norm", {"x": x, "rope": rope}).check(backend)
    np.testing.assert_array_equal(np.isnan(y).all(-1), (positions < 0) | (positions > 4))
    empty = Rope(rope.cos[:0], rope.sin[:0], positions)
    assert np.isnan(backend.run(normkit.rms_norm, x, rope=empty)).all()


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0, 0)])
def test_empty_tensors(backend, shape):
    x, table = np.ones(shape, np.float16), np.ones((shape[0], shape[1] // 2), np.float32)
    y = backend.run(normkit.layer_norm, x, x_scale=x, scale=x, shift=x, rope=Rope(table, table))
    y32, total = backend.run(normkit.add_rms_norm, x, x.astype(np.float32), x_scale=x)
    assert [(each.shape, each.dtype) for each in (y, y32, total)] == [
        (shape, dtype) for dtype in ("float16", "float32", "float32")
    ]


@pytest.mark.parametrize("name", ["add_layer_norm", "add_rms_norm"])
@slow_on_webgpu
def test_a_float32_residual_stream(backend, name):
    x, residual = random_array((5, 200), "bfloat16"), random_array((5, 200), seed=1)
    y, total, *_ = Call(name, {"x": x, "residual": residual, "dtype": "bfloat16"}).check(backend)
    same_bits(total, x.astype(np.float32) + residual)
    on_device = backend.put(x), backend.put(residual)
    assert getattr(normkit, name)(*on_device, dtype=x.dtype, out=on_device) == on_device
    for found, expected in zip(on_device, (y, total), strict=True):
        same_bits(backend.get(found), expected)


@pytest.mark.parametrize("replaced", ["x", "x_scale", "scale", "shift"])
@slow_on_webgpu
def test_y_may_replace_x_or_an_operand(backend, replaced):
    names = ("x", "x_scale", "scale", "shift")
    arrays = {name: random_array((5, 200), seed=seed) for seed, name in enumerate(names)}
    arrays = map_arrays(backend.put, arrays | {"rope": Rope(*tables(5, 100))})
    expected = backend.get(normkit.layer_norm(**arrays))
    assert normkit.layer_norm(**arrays, out=arrays[replaced]) is arrays[replaced]
    same_bits(backend.get(arrays[replaced]), expected)


@pytest.mark.parametrize("name", ["numpy-cpu", "torch-cpu", "torch-cuda", "cupy-cuda"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_q_and_k_are_rotated_within_packed_qkv(name, interleaved):
    library, qkv = open_library(*name.split("-")), random_array((9, 8, 128), "float16")
    weight = random_array((6, 128), "float16", 1)
    rope = Rope(*tables(40, 64), np.arange(9)[:, None] * 4, interleaved)
    packed = library.put(qkv)
    qk = packed[:, :6]
    normkit.rms_norm(qk, library.put(weight), rope=map_arrays(library.put, rope), out=qk)
    oracle.rms_norm(qkv[:, :6], weight, rope=rope)[0].check(library.get(packed)[:, :6])
    same_bits(library.get(packed)[:, 6:], qkv[:, 6:])


@pytest.mark.parametrize("width", [128, 1031])
@slow_on_webgpu
def test_a_row_has_the_same_bits_alone_and_in_a_batch(backend, width):
    x, z = (random_array((67, width), "bfloat16", seed) for seed in range(2))
    cos, sin = tables(67, width // 2)

    def run(rows):
        gate, how = Operand(z[rows], activation="silu"), Quantize("int8", 64, keep=True)
        options = {"x_scale": gate, "scale": z[0], "rope": Rope(cos[rows], sin[rows])}
        return backend.run(normkit.layer_norm, x[rows], **options, quantize=how)

    batch = run(np.s_[:])
    for row in (0, 33, 66):
        for alone, together in zip(run(np.s_[row : row + 1]), batch, strict=True):
            same_bits(alone[0], together[row])


def test_every_library_has_the_neighbours(library):
    x, z = (random_array((2, 3, 64), "bfloat16", seed) for seed in range(2))
    modulation = {"x_scale": z[0], "scale": Operand(z[:, :1], 1.0), "shift": Operand(z, 0, "tanh")}
    rope = Rope(*tables(4, 32), np.array([3, 0, 2]))
    Call("layer_norm", {"x": x, "rope": rope, **modulation}).check(library)
    Call("add_rms_norm", {"x": x, "residual": random_array(x.shape), **modulation}).check(library)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_operands_as_they_are_held(dtype):
    x, row = random_array((2, 4), dtype), np.array([2, 4, -1, 3], dtype)
    rope = Rope(row[None, :2], row[None, 2:], np.zeros(2, np.int32))
    expected = normkit.rms_norm(x, x_scale=row, scale=Operand(row, 1), shift=row, rope=rope)
    for held in (row.tolist(), tuple(map(int, row)), row.astype(np.int8), row.astype(">f8")):
        rope = Rope([held[:2]], [held[2:]], np.zeros(2, np.uint8))
        found = normkit.rms_norm(x, x_scale=held, scale=Operand(held, 1), shift=held, rope=rope)
        same_bits(found, expected)
    same_bits(
        normkit.rms_norm(x, scale=4, shift=0.5, rope=rope._replace(positions=0)),
        normkit.rms_norm(x, scale=row[1:2], shift=row[:1] / 4, rope=rope),
    )
    # As a weight, this would be taken for a shape.
    same_bits(normkit.rms_norm(x, scale=(4,)), normkit.rms_norm(x, scale=4))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@slow_on_webgpu
def test_running_statistics_follow_the_batch(backend, dtype):
    x, old = random_array((3, 6, 5), dtype), np.abs(random_array((2, 6), dtype, 1))
    mean, variance = map(backend.put, old)
    y = normkit.batch_norm(
        backend.put(x), running_mean=mean, running_variance=variance, momentum=0.3
    )
    oracle.batch_norm(x)[0].check(backend.get(y))
    oracle.check_all(oracle.running_statistics(x, *old, 0.3), map(backend.get, (mean, variance)))


def test_autograd_learns_that_running_statistics_were_written(torch):
    mean, variance = torch.zeros(4), torch.ones(4)
    options = {"running_mean": mean, "running_variance": variance, "return_stats": True}
    assert len(normkit.batch_norm(torch.arange(12.0).view(3, 4), **options)) == 3
    assert (mean._version, variance._version) == (1, 1)
