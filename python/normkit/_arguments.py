"""Reads the arguments that each array library spells in its own way, for the extension module."""

import importlib
import sys
from typing import Any

import numpy as np

_FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")


def stream_handle(operation: str, stream: Any) -> int:
    """Return the `cudaStream_t` behind a `stream=` argument."""
    if hasattr(stream, "__cuda_stream__"):
        _version, handle = stream.__cuda_stream__()
    elif hasattr(stream, "wait_event"):  # Older PyTorch and CuPy.
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    else:
        handle = stream
    if isinstance(handle, bool) or not isinstance(handle, int | np.integer):
        raise TypeError(
            f"{operation}: stream is {stream!r}, but must be an integer handle, a PyTorch or CuPy "
            "stream, or an object with __cuda_stream__"
        )
    if not 0 <= handle < 2**64:
        raise ValueError(
            f"{operation}: stream is {handle}, but must be a cudaStream_t, or 0 for the default"
        )
    return int(handle)


def dtype_name(dtype: Any) -> str:
    """Return NumPy's name for a type in any library's spelling, or else the value's repr."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in _ML_DTYPES:  # NumPy alone doesn't know these.
        return dtype
    try:
        return str(np.dtype(dtype).type.__name__)  # Far quicker than the dtype's own name.
    except (TypeError, ValueError):
        return repr(dtype)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the type of this name, which may be one of those that ml_dtypes adds to NumPy."""
    if name not in _ML_DTYPES:
        return np.dtype(name)
    try:
        added: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError) as error:
        raise ImportError(f"NumPy needs ml_dtypes for {name}: pip install -U ml_dtypes") from error
    return added


def float_dtype_name(operation: str, dtype: Any, is_of_statistics: bool = False) -> str:
    """Return the name of a `dtype=` argument."""
    name = dtype_name(dtype)
    allowed = _FLOAT_TYPES[2:] if is_of_statistics else _FLOAT_TYPES
    if name not in allowed:
        raise TypeError(f"{operation}: dtype is {name}, but must be {', '.join(allowed)} or None")
    return name
