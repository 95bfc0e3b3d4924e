"""`quantize`: the values and the scales have the very bits that the oracle's quantizer gives."""

import numpy as np
import oracle
import pytest
from libraries import map_arrays, numpy_dtype, open_library, random_array
from needs import require_torch_with_cuda
from neighbour_cases import NORMS, VALUE_TYPES, Call, Dice, same_bits, seeds, slow_on_webgpu

import normkit
from normkit import Quantize, Quantized, Rope, Spec, _native

QUANTIZING = [name for name in NORMS if "values" in _native.EXTRAS[name][2]]
ONE = np.ones((), np.float32)


def giving(y):
    """A call whose y is this array."""
    return Call("layer_norm", {"x": np.zeros_like(y), "bias": np.ones(1, y.dtype), "scale": y})


@pytest.mark.parametrize("name", QUANTIZING)
@pytest.mark.parametrize("more", [False, pytest.param(True, marks=pytest.mark.slow)])
@slow_on_webgpu
def test_random_combinations(backend, name, more):
    for seed in seeds(more):
        dice = Dice([seed, NORMS.index(name), 2], backend.float_types)
        dice.call(name, over_rows=True).check_quantized(backend, dice.quantize())


@pytest.mark.parametrize("values_type", VALUE_TYPES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@slow_on_webgpu
def test_every_16_bit_value(backend, dtype, values_type):
    every = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype)).reshape(64, 1024)
    call = giving(every)
    (y,) = call.run(backend)
    with np.errstate(invalid="ignore"):
        exact, found = every.astype(np.float32), y.astype(np.float32)
        is_kept = ~(np.abs(exact) < 2.0**-126)  # What is below may be flushed.
    np.testing.assert_array_equal(found[is_kept], exact[is_kept])
    for divisor in (1, 0.0371):
        how = Quantize(values_type, None, np.array(divisor, np.float32))
        oracle.check_quantized(y, how, call.run(backend, quantize=how)[0])


@pytest.mark.parametrize("scale_dtype", ["float32", "e8m0"])
@slow_on_webgpu
def test_blocks_of_every_magnitude(backend, scale_dtype):
    y = random_array((2, 220, 32)) * np.float32(2) ** np.arange(-100, 120, dtype="f4")[:, None]
    y[1] /= np.abs(y[1]).max(-1, keepdims=True) / np.float32(2) ** np.arange(-100, 120)[:, None]
    y[1] *= 448 / 256  # These divisors are powers of two already.
    how = Quantize("float8_e4m3fn", 32, scale_dtype=scale_dtype, min_amax=0)
    giving(y.reshape(-1, 320)).check_quantized(backend, how)


@pytest.mark.parametrize("values_type", VALUE_TYPES)
@pytest.mark.parametrize("scale_dtype", ["float32", "e8m0"])
@slow_on_webgpu
def test_a_nan_or_an_infinity_gives_its_block_a_nan_scale(backend, values_type, scale_dtype):
    y = random_array((4, 80))
    y[0, 3], y[1, 40], y[2, 79] = np.nan, np.inf, -np.inf
    quantized = giving(y).check_quantized(backend, Quantize(values_type, 32, None, scale_dtype))
    np.testing.assert_array_equal(np.isnan(quantized.scales.astype(np.float32)), np.eye(4, 3))


@pytest.mark.parametrize(("min_amax", "scale"), [(0, 0), (1e-10, 1e-10), (254, 254)])
def test_a_row_of_zeros_stays_zeros(backend, min_amax, scale):
    how = Quantize("int8", min_amax=min_amax)
    values, scales, _ = backend.run(normkit.lp_normalize, np.zeros((2, 8), "f4"), quantize=how)
    assert not values.any()
    same_bits(scales, np.full((2, 1), np.float32(scale) / np.float32(127)))


@pytest.mark.parametrize(
    ("shape", "block", "blocks"),
    [((0, 40), 32, (0, 2)), ((3, 0), 32, (3, 0)), ((3, 0), "row", (3, 1))],
)
def test_empty_tensors(backend, shape, block, blocks):
    how, scales = Quantize("int8", block, min_amax=127), backend.put(np.zeros(blocks, np.float32))
    x = backend.put(np.ones(shape, np.float32))
    assert normkit.rms_norm(x, quantize=how, out=Quantized(None, scales)).values.shape == shape
    same_bits(backend.get(scales), np.ones(blocks, np.float32))


@pytest.mark.parametrize(
    "how",
    [
        Quantize("int8", 32, keep=True),
        Quantize("float8_e4m3fn", 32, scale_dtype="e8m0"),
        Quantize("float8_e5m2", None, ONE),
    ],
    ids=lambda how: how.dtype,
)
def test_every_library_makes_the_results_if_it_has_their_type(library, how):
    call = Call("add_rms_norm", dict.fromkeys(["x", "residual"], random_array((3, 80), "float16")))
    try:
        library.put(np.zeros(1, numpy_dtype(how.dtype)))
    except (TypeError, ValueError):
        with pytest.raises(TypeError, match=f"has dtype {how.dtype}, which this CuPy lacks"):
            call.run(library, quantize=how)
    else:
        call.check_quantized(library, how)


@pytest.mark.parametrize("shape", [(1100, 128), (3, 16384), (2, 70001)])
@slow_on_webgpu
def test_large_batches_and_long_rows(backend, shape):
    x, z = (random_array(shape, "bfloat16", seed) for seed in range(2))
    rope = Rope(*random_array((2, shape[0], shape[1] // 2)))
    call = Call("layer_norm", {"x": x, "x_scale": z, "shift": z[0], "rope": rope})
    call.check(backend)
    call.check_quantized(backend, Quantize("float8_e4m3fn"))


def test_out_takes_column_major_scales_and_y_in_place(mutable_library):
    x, residual = random_array((5, 200), "bfloat16"), random_array((5, 200), seed=1)
    options = {"dtype": "bfloat16", "quantize": Quantize("int8", 64, keep=True)}
    expected, total, _ = mutable_library.run(
        normkit.add_rms_norm, x, residual, **options, return_stats=True
    )
    out = Quantized(np.zeros(x.shape, np.int8), np.zeros((4, 5), np.float32).T, x), residual
    out = map_arrays(mutable_library.put, out)
    found = normkit.add_rms_norm(out[0].unquantized, out[1], **options, out=out)
    assert found[0] is out[0]
    assert found[1] is out[1]
    for array, exact in zip((*out[0], out[1]), (*expected, total), strict=True):
        same_bits(mutable_library.get(array), exact)


@pytest.mark.parametrize("name", ["numpy-cpu", "torch-cpu", "torch-cuda"])
def test_out_may_be_part_of_padded_arrays(name):
    library, x = open_library(*name.split("-")), random_array((5, 256), "float16")
    how = Quantize("float8_e5m2", 32, scale_dtype="e8m0")
    values = library.put(np.zeros((5, 259), np.int8).view(numpy_dtype(how.dtype)))
    scales = library.put(np.zeros((8, 8), np.int8).view(numpy_dtype("float8_e8m0fnu")))
    normkit.rms_norm(library.put(x), quantize=how, out=Quantized(values[:, 3:], scales.T[:5]))
    values, scales = library.get(values), library.get(scales).T
    oracle.check_quantized(library.run(normkit.rms_norm, x), how, (values[:, 3:], scales[:5]))
    assert not values[:, :3].view(np.int8).any()
    assert not scales[5:].view(np.int8).any()


def test_the_types_have_any_spelling(torch):
    x = random_array((2, 8))
    for name in VALUE_TYPES:
        for dtype in (name, numpy_dtype(name), numpy_dtype(name).type, getattr(torch, name)):
            assert normkit.rms_norm(x, quantize=Quantize(dtype)).values.dtype.name == name
    for dtype in ("e8m0", "float8_e8m0fnu", torch.float8_e8m0fnu):
        how = Quantize("int8", scale_dtype=dtype)
        assert normkit.rms_norm(x, quantize=how).scales.dtype.name == "float8_e8m0fnu"
    values = normkit.rms_norm(x, quantize=Quantize("int8", None, 0.25, np.float32)).values
    np.testing.assert_array_equal(values, np.round(4 * normkit.rms_norm(x)))


@pytest.mark.parametrize("values_type", VALUE_TYPES)
def test_an_array_of_values_is_shared_through_dlpack(torch, values_type):
    x = normkit.asarray(random_array((3, 40)), device="cpu")
    for array in normkit.rms_norm(x, quantize=Quantize(values_type, 32, None, "e8m0"))[:2]:
        shared = torch.from_dlpack(array)
        assert shared.dtype == getattr(torch, array.dtype.name)
        same_bits(normkit.asarray(shared[:, ::2], device="cpu").numpy(), array.numpy()[:, ::2])


def test_rows_that_are_not_contiguous_take_a_temporary_y():
    x, how = Spec((512, 512), strides=(1, 512)), Quantize("int8")
    plain, quantizing = (normkit.explain(normkit.rms_norm, x, quantize=q) for q in (None, how))
    assert quantizing.passes == plain.passes + 1
    assert quantizing.workspace_bytes >= 4 * 512 * 512


@pytest.mark.parametrize("block", [None, "row", 128])
def test_the_results_go_straight_into_a_scaled_matrix_product(block):
    torch = require_torch_with_cuda()
    capability = torch.cuda.get_device_capability()
    has_blocks = capability == (9, 0) and tuple(map(int, torch.version.cuda.split("."))) >= (12, 9)
    if capability < (9, 0) or (block == 128 and not has_blocks):
        pytest.skip("needs a GPU of the Hopper generation, and for blocks CUDA 12.9")
    put, rows, width = open_library("torch", "cuda").put, 256, 512
    how = Quantize(
        torch.float8_e4m3fn, block, put(np.array(1 / 64, np.float32)) if block is None else None
    )

    def quantized(seed):
        x = random_array((rows, width), "bfloat16", seed)
        column_major = torch.empty(width // 128, rows, device="cuda").T if block == 128 else None
        values, scales, _ = normkit.rms_norm(
            put(x), quantize=how, out=Quantized(None, column_major)
        )
        scales = how.scale if block is None else scales
        each = scales.repeat_interleave(128, 1) if block == 128 else scales
        return values, scales, values.double() * each

    (a, a_scales, exact_a), (b, b_scales, exact_b) = quantized(0), quantized(1)
    b_scales = b_scales if block is None else b_scales.T
    product = torch._scaled_mm(a, b.T, a_scales, b_scales, out_dtype=torch.bfloat16)
    # The product is rounded to bfloat16, and tensor cores keep few more bits of its partial sums.
    error = (product - exact_a @ exact_b.T).abs() / (exact_a.abs() @ exact_b.T.abs())
    assert error.max() < 2**-7
