"""Reads the arguments that each array library spells in its own way, for the extension module."""

import sys
from typing import Any

import numpy as np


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


def statistics_dtype_name(operation: str, dtype: Any) -> str:
    """Return "float32" or "float64" for a `dtype=` argument."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        name = str(dtype).removeprefix("torch.")
    else:
        try:
            name = np.dtype(dtype).type.__name__  # Far quicker than the dtype's own name.
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in ("float32", "float64"):
        raise TypeError(f"{operation}: dtype is {name}, but must be float32, float64 or None")
    return name
