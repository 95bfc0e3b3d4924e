"""`asarray` and `Array`."""

import gc

import numpy as np
import pytest
from libraries import FLOAT_TYPES, random_array, run_script
from needs import cuda_backend, require_gpu

import normkit


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    if request.param != "cpu":
        require_gpu()
    return request.param


@pytest.mark.parametrize("dtype", [*FLOAT_TYPES, "int32", "int64"])
def test_attributes_and_round_trip(device, dtype):
    x = random_array((2, 3), dtype)
    array = normkit.asarray(x, device=device.removesuffix(":0"))
    assert (array.shape, array.dtype, array.device) == ((2, 3), x.dtype, device)
    assert repr(array) == f"normkit.Array(shape=(2, 3), dtype={dtype}, device='{device}')"
    for copy in (array.numpy(), np.asarray(array)):
        assert (copy.dtype, copy.tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1:, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x[:0],
        lambda x: x[1, 2, 3],
    ],
    ids=["transposed", "stepped", "broadcast", "empty", "scalar"],
)
def test_any_layout_is_copied(device, view):
    x = view(random_array((3, 4, 5)))
    copy = normkit.asarray(x, device=device).numpy()
    assert copy.shape == x.shape
    np.testing.assert_array_equal(copy, x)


def test_lists_are_read_as_numpy_reads_them(device):
    array = normkit.asarray([[1.0, 2.0]], device=device)
    assert (array.dtype, array.numpy().tolist()) == (np.float64, [[1.0, 2.0]])


def test_both_directions_copy(device):
    x = np.ones(4, np.float32)
    array = normkit.asarray(x, device=device)
    x[0] = array.numpy()[1] = 7
    np.testing.assert_array_equal(array.numpy(), [1] * 4)


def test_an_array_on_the_device_is_returned_as_it_is(device):
    array = normkit.asarray(np.ones(4), device=device)
    assert normkit.asarray(array, device=device) is array


def test_dlpack_shares_memory_that_outlives_the_array():
    array = normkit.asarray(np.asfortranarray([[3.0, 4.0], [0.0, 2.0]]), device="cpu")
    shared = np.from_dlpack(array)
    normkit.lp_normalize(array, out=array)
    del array
    gc.collect()
    np.testing.assert_allclose(shared, [[0.6, 0.8], [0.0, 1.0]], rtol=1e-14)


@pytest.mark.parametrize(
    ("version", "name"), [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 3), "dltensor_versioned")]
)
def test_dlpack_follows_the_consumers_version(version, name):
    capsule = normkit.asarray([1.0], device="cpu").__dlpack__(max_version=version)
    assert f'"{name}"' in repr(capsule)


def test_dlpack_copies_to_the_cpu_on_request(device, torch):
    array = normkit.asarray([3.0, 4.0], device=device)
    copy = torch.from_dlpack(array.__dlpack__(dl_device=(1, 0), copy=True))
    normkit.lp_normalize(array, out=array)
    assert copy.tolist() == [3.0, 4.0]


def test_dlpack_refuses_other_devices():
    with pytest.raises(BufferError, match="only other device is the CPU"):
        normkit.asarray([1.0], device="cpu").__dlpack__(dl_device=(2, 0))


def test_a_missing_gpu_is_reported():
    missing = f"cuda:{len(cuda_backend().devices) + 64}"
    with pytest.raises((RuntimeError, ValueError), match=f"asarray: can't copy a to {missing}: "):
        normkit.asarray([], device=missing)


def test_arrays_held_at_exit_print_nothing():
    finished = run_script("""
        import ctypes, normkit
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(normkit.asarray([1.0], device="cpu")))
    """)
    assert finished.stdout + finished.stderr == ""
