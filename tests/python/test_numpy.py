"""NumPy's layouts, subclasses and scalars."""

import gc
import sys
import tracemalloc

import numpy as np
import oracle
import pytest
from libraries import random_array

import normkit


def test_read_only_and_broadcast_input():
    x = np.broadcast_to(random_array((7,)), (3, 7))
    y = normkit.layer_norm(x)
    assert y.flags.writeable
    assert y.flags.c_contiguous
    oracle.layer_norm(x)[0].check(y)


@pytest.mark.parametrize("rows", [2, 2000])
def test_a_channels_last_result_stays_channels_last(rows):
    x = random_array((rows, 6, 5, 8)).transpose(0, 3, 1, 2)
    y = normkit.lrn(x, 3)
    assert y.strides == x.strides
    assert y.flags.writeable
    oracle.lrn(x, 3).check(y)


def test_strided_input_is_not_copied():
    x = random_array((500, 1000))[::-1, ::2]
    out = np.empty_like(x)
    tracemalloc.start()
    try:
        normkit.layer_norm(x, out=out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 100


def test_interleaved_slices_work_and_padding_is_kept():
    qkv = random_array((5, 3, 10))
    before = qkv.copy()
    normkit.layer_norm(qkv[:, 0, :7], out=qkv[:, 1, :7])
    oracle.layer_norm(before[:, 0, :7])[0].check(qkv[:, 1, :7])
    qkv[:, 1, :7] = before[:, 1, :7]
    np.testing.assert_array_equal(qkv, before)


def test_attention_heads_are_normalized_within_a_wider_array():
    qkv = random_array((5, 3, 4, 16))
    before, weight = qkv.copy(), random_array((16,), seed=1)
    keys = qkv[:, 1]
    normkit.rms_norm(keys, weight, weight_offset=1.0, out=keys)
    oracle.rms_norm(before[:, 1], weight, weight_offset=1.0)[0].check(keys)
    np.testing.assert_array_equal(qkv[:, ::2], before[:, ::2])


def test_a_view_keeps_a_large_result_alive():
    row = normkit.lp_normalize(np.ones((2**18, 4), np.float32))[-1]
    gc.collect()
    normkit.lp_normalize(np.zeros((2**18, 4), np.float32))
    np.testing.assert_array_equal(row, [0.5] * 4)


def test_scalars_serve_as_statistics():
    x = random_array((9,))
    y = normkit.normalize(x, x.mean(), x.var())
    oracle.normalize(x, x.mean(), x.var())[0].check(y)


def test_numpy_scalars_serve_as_options():
    x = random_array((3, 4))
    y, _, _ = normkit.layer_norm(x, axis=np.int64(0), eps=np.float32(0.5), return_stats=np.True_)
    oracle.layer_norm(x, axis=0, eps=0.5)[0].check(y)


def test_a_memory_map_works_in_place(tmp_path):
    x = random_array((4, 6))
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=x.shape)
    mapped[:] = x
    assert type(normkit.lp_normalize(mapped)) is np.ndarray
    assert normkit.lp_normalize(mapped, out=mapped) is mapped
    mapped.flush()
    oracle.lp_normalize(x).check(np.fromfile(tmp_path / "x", np.float32).reshape(x.shape))


def test_a_masked_array_is_refused():
    with pytest.raises(TypeError, match="layer_norm: x is a masked array"):
        normkit.layer_norm(np.ma.masked_less(random_array((3, 4)), 0))


@pytest.mark.parametrize(("offset", "stride"), [(1, 4), (0, 6)])
def test_a_misaligned_out_is_refused(offset, stride):
    out = np.ndarray((4,), np.float32, np.zeros(8), offset, (stride,))
    with pytest.raises(ValueError, match=r"layer_norm: out is misaligned.* multiples of 4 bytes"):
        normkit.layer_norm(np.ones(4, np.float32), out=out)


def test_the_stride_of_a_single_element_is_ignored():
    x = np.ndarray((1, 4), np.float32, np.ones(4, np.float32), 0, (3, 4))
    np.testing.assert_array_equal(normkit.lp_normalize(x), [[0.5] * 4])


def test_calls_leak_no_references():
    x, weight = random_array((3, 4)), random_array((4,))
    watched = (x, weight, x.dtype)
    before = [sys.getrefcount(value) for value in watched]
    for _ in range(50):
        normkit.layer_norm(x, weight, return_stats=True, out=x)
        normkit.moments(x)
        normkit.add_rms_norm(x, x, weight, out=(x, np.empty_like(x)))
        with pytest.raises(ValueError, match="weight has shape"):
            normkit.layer_norm(x, weight[:3], return_stats=True, out=x)
    gc.collect()
    assert [sys.getrefcount(value) for value in watched] == before
