"""Tensors in mapped files, where a stray access would be a signal."""

import mmap
import os

import numpy as np
import oracle
import pytest
from libraries import FLOAT_TYPES, random_array

import normkit

# Short and ragged rows, long ones, and columns; the last two are shared among threads.
CASES = [((33, 7), -1), ((5, 1001), -1), ((2, 40_003), -1), ((3001, 19), 0)]


@pytest.fixture(params=normkit.instruction_sets(), autouse=True)
def _instruction_set(request):
    before = normkit.get_instruction_set()
    normkit.set_instruction_set(request.param)
    yield
    normkit.set_instruction_set(before)


def map_at_end_of_page(path, values, mode):
    """The values end with their file and with a page. The next page is mapped, but a bus error."""
    padding = -values.nbytes % mmap.PAGESIZE
    end = padding + values.nbytes
    path.write_bytes(bytes(padding) + values.tobytes() + bytes(mmap.PAGESIZE))
    mapped = np.memmap(path, np.uint8, mode)
    os.truncate(path, end)
    return mapped[padding:end].view(values.dtype).reshape(values.shape)


def read_back(path, like):
    return np.frombuffer(path.read_bytes()[-like.nbytes :], like.dtype).reshape(like.shape)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(("shape", "axis"), CASES, ids=str)
def test_read_only_files_into_a_file(tmp_path, shape, axis, dtype):
    x, weight = random_array(shape, dtype), random_array((shape[axis],), dtype, seed=1)
    mapped_x = map_at_end_of_page(tmp_path / "x", x, "r")
    mapped_weight = map_at_end_of_page(tmp_path / "weight", weight, "r")
    out = map_at_end_of_page(tmp_path / "y", np.zeros_like(x), "r+")

    normkit.layer_norm(mapped_x, mapped_weight, axis=axis, out=out)
    oracle.layer_norm(x, weight, axis=axis)[0].check(read_back(tmp_path / "y", x))
    normkit.lrn(mapped_x, 5, alpha=1.0, axis=axis, out=out)
    oracle.lrn(x, 5, alpha=1.0, axis=axis).check(read_back(tmp_path / "y", x))


def test_a_fused_add_in_place_leaves_a_copy_on_write_file_alone(tmp_path):
    x, residual = random_array((70, 1001)), random_array((70, 1001), seed=1)
    private = map_at_end_of_page(tmp_path / "x", x, "c")
    shared = map_at_end_of_page(tmp_path / "residual", residual, "r+")
    normkit.add_rms_norm(private, shared, out=(private, shared))
    oracle.rms_norm(x + residual)[0].check(np.array(private))
    np.testing.assert_array_equal(read_back(tmp_path / "residual", x), x + residual)
    np.testing.assert_array_equal(read_back(tmp_path / "x", x), x)


def test_a_read_only_file_is_refused_as_an_output(tmp_path):
    mapped = map_at_end_of_page(tmp_path / "x", random_array((4, 6)), "r")
    with pytest.raises(ValueError, match="layer_norm: out is read-only"):
        normkit.layer_norm(mapped, out=mapped)
