"""Puts data on a device, for programs that have no array library for it."""

import re

import numpy as np
import numpy.typing as npt

from normkit import _native
from normkit._typing import AnyArray, Stream

_DEVICE = re.compile(r"cpu|cuda(?::(?P<index>[0-9]{1,9}))?")


def asarray(
    a: AnyArray | npt.ArrayLike, *, device: str, stream: Stream | None = None
) -> _native.Array:
    """Copy `a` to a device, and wait for the copy.

    Args:
        a: A NumPy, PyTorch, CuPy, JAX or normkit array, or nested lists of numbers. Its dtype is
            a float type, or int32 or int64 for the counts of `merge_moments`.
        device: "cpu", "cuda" (the same as "cuda:0") or "cuda:N".
        stream: The CUDA stream for the copy. The default is the current one of `a`'s library.

    Returns:
        A dense `Array` in `a`'s memory order; `a` itself if that is an `Array` on `device`.
    """
    cuda_index = _cuda_index(device)
    if isinstance(a, list | tuple | int | float):
        a = np.asarray(a)
    return _native.asarray(a, cuda_index, stream)


def _cuda_index(device: object) -> int | None:
    if not isinstance(device, str):
        raise TypeError(f"asarray: device is {device!r}, but must be a string such as 'cuda:0'")
    if device == "webgpu":
        raise RuntimeError(
            "asarray: device is 'webgpu', but this release has no WebGPU back end; "
            "use 'cpu' or 'cuda'"
        )
    match = _DEVICE.fullmatch(device)
    if match is None:
        raise ValueError(f"asarray: device is {device!r}, but must be 'cpu', 'cuda' or 'cuda:N'")
    return None if device == "cpu" else int(match["index"] or 0)
