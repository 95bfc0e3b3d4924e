"""The CuPy adapter. The extension module reads CuPy's arrays itself, so there is no `export`."""

import functools
from typing import Any

import cupy
from cupy.cuda.stream import _BaseStream

from normkit._arguments import numpy_dtype

ARRAY_TYPE = cupy.ndarray
IS_IMMUTABLE = False
MUST_WAIT = False


def empty(
    operation: str,
    like: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: str,
    stream: int | None,
) -> Any:
    """Return a new array from CuPy's allocator."""
    element = numpy_dtype(dtype)
    if dtype.startswith("float8") and not _has_dtype(dtype):
        raise TypeError(f"{operation}: the result has dtype {dtype}, which this CuPy lacks")
    with like.device:
        if stream is None:
            dense = cupy.ndarray(shape, element)
        else:
            # A pooled block is safe only on the stream that it was allocated for. CuPy wraps
            # foreign handles in this class too: ExternalStream is deprecated, and the result of
            # Stream.from_external may destroy the handle when it is collected.
            with _BaseStream(stream, -1):
                dense = cupy.ndarray(shape, element)
        byte_strides = tuple([stride * element.itemsize for stride in strides])
        if byte_strides == dense.strides or dense.size == 0:
            return dense
        return cupy.ndarray(shape, element, dense.data, byte_strides)


@functools.cache
def _has_dtype(dtype: str) -> bool:
    try:
        cupy.ndarray((0,), numpy_dtype(dtype))
    except (TypeError, ValueError):
        return False
    return True


def has_float64() -> bool:
    """Return True: CuPy has it on every device."""
    return True


def current_stream(device_index: int) -> int:
    """Return the handle of CuPy's current stream on a device."""
    handle: int = cupy.cuda.get_current_stream(device_index).ptr
    return handle
