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
        array = (array.float() if array.element_size() == 1 else array).detach().double()
        if array.is_cuda:
            return array
    array = np.asarray(array)
    if array.dtype.itemsize <= 2:  # ml_dtypes needn't know long double.
        array = array.astype(np.float32)
    return array.astype(host_type, copy=False)


def widen_all(*arrays: Array | None) -> list[Array]:
    """None stays None. Long double is several times slower, so only float64 input gets it."""
    is_wide = any(each is not None and each.dtype.itemsize >= 8 for each in arrays)
    host_type = np.longdouble if is_wide else np.float64
    return [None if each is None else widen(each, host_type) for each in arrays]


def widen_like(array: Array, wide: Array) -> Array:
    """With the precision of an array that has been widened. Lists and numbers are taken too."""
    return widen(array if hasattr(array, "dtype") else np.asarray(array), wide.dtype)


def through_float32(wide: Array) -> Array:
    if library_of(wide).__name__ == "torch":
        return wide.float().double()
    return wide.astype("float32").astype("float64")


def as_index(wide: Array) -> Array:
    return wide.long() if library_of(wide).__name__ == "torch" else wide.astype("int64")


def sum_like(terms: Array, parameter: Array) -> Array:
    """Sums over the axes along which `parameter` is broadcast."""
    lengths = (1,) * (terms.ndim - parameter.ndim) + tuple(parameter.shape)
    shared = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    # To PyTorch, no axes mean all of them.
    return terms.sum(axis=shared) if shared else terms


def name_of(dtype: object) -> str | None:
    if dtype is None:
        return None
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
