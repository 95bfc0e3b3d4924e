"""Wide copies of arrays. The oracle uses only what NumPy, PyTorch and CuPy spell alike."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any


def library_of(array: Array) -> Any:
    return sys.modules[type(array).__module__.partition(".")[0]]


def dtype_of(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


def widen(array: Array, host_type: Any = np.longdouble) -> Array:
    """A NumPy array of `host_type`. An array on a GPU stays there, in float64."""
    library = library_of(array).__name__
    if library == "cupy":
        return array.astype("float64")
    if library == "torch":
        array = array.detach().double()
        if array.is_cuda:
            return array
    array = np.asarray(array)
    if array.dtype.name == "bfloat16":  # ml_dtypes needn't know long double.
        array = array.astype(np.float32)
    return array.astype(host_type, copy=False)


def widen_all(*arrays: Array | None) -> list[Array]:
    """None stays None. Long double is several times slower, so only float64 input gets it."""
    is_wide = any(each is not None and each.dtype.itemsize >= 8 for each in arrays)
    host_type = np.longdouble if is_wide else np.float64
    return [None if each is None else widen(each, host_type) for each in arrays]
