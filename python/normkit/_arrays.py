"""Puts data on a device, for programs that have no array library for it."""

import re

import numpy as np
import numpy.typing as npt

from normkit import _native
from normkit._typing import AnyArray, Stream

_DEVICE = re.compile(r"cpu|webgpu|cuda(?::(?P<index>[0-9]{1,9}))?")


def asarray(
    a: AnyArray | npt.ArrayLike, *, device: str, stream: Stream | None = None
) -> _native.Array:
    """Copy `a` to a device, and wait for the copy.

    Args:
        a: A NumPy, PyTorch, CuPy, JAX or normkit array, or nested lists of numbers. Its dtype is
            a float type, int32 or int64 for counts and positions, or that of quantized values or
            their scales. WebGPU has no float64, which is what a list of Python floats is read as.
        device: "cpu", "cuda" (the same as "cuda:0"), "cuda:N" or "webgpu".
        stream: The CUDA stream for the copy. The default is the current one of `a`'s library.

    Returns:
        A dense `Array` in `a`'s memory order; `a` itself if that is an `Array` on `device`.
    """
    kind, index = read_device("asarray", device)
    if isinstance(a, list | tuple | int | float):
        a = np.asarray(a)
    return _native.asarray(a, kind, index, stream)


def read_device(operation: str, device: object) -> tuple[str, int]:
    """Return the kind and the index."""
    if not isinstance(device, str):
        raise TypeError(f"{operation}: device is {device!r}, but must be a string such as 'cuda:0'")
    match = _DEVICE.fullmatch(device)
    if match is None:
        raise ValueError(
            f"{operation}: device is {device!r}, but must be 'cpu', 'cuda', 'cuda:N' or 'webgpu'"
        )
    return device.partition(":")[0], int(match["index"] or 0)
