"""Makes arrays that the kernels can read of whatever else `np.asarray` takes.

Errors start with `subject`, such as "layer_norm: x". `of_x` names the type of x.
"""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import numpy.typing as npt

from normkit._explain import Spec
from normkit._keywords import Operand, Quantize, Rope

_INTEGERS = "biu"


def as_integers(subject: str, value: object) -> object:
    """For positions, and the counts of `merge_moments`."""
    if _is_left(value):
        return value
    array = _numbers(subject, value)
    return _readable(array, np.dtype(np.int64) if array.dtype.kind in "iu" else None)


def as_floats(subject: str, value: object, of_x: str | None) -> object:
    """An array of floats keeps its type. Other numbers take x's, if they must match it."""
    if _is_left(value):
        return value
    array = _numbers(subject, value)
    if array.dtype.kind not in _INTEGERS and (of_x is None or hasattr(value, "__array__")):
        return _readable(array)
    if of_x == "bfloat16":
        raise TypeError(f"{subject} must be an array of bfloat16, as x is")
    return _rounded(subject, array, np.dtype(of_x or np.float64))


def as_parameter(subject: str, value: object, of_x: str, shape_of_x: tuple[int, ...]) -> object:
    """A weight, a bias or an operand has x's type or float32."""
    if _is_left(value):
        return value
    array = _readable(_numbers(subject, value))
    # PyTorch's functions take a shape in this place, and as a weight it might broadcast.
    is_listed = array.ndim <= 1 and array.dtype.kind == "i" and not hasattr(value, "__array__")
    if is_listed and tuple(array.flat) == shape_of_x[-array.size :] and (array > 1).any():
        raise TypeError(f"{subject} is {value!r}, which looks like a shape; choose axes with axis=")
    if array.dtype.name in (of_x, "float32"):
        return array
    return _rounded(subject, array, np.dtype(np.float64 if of_x == "float64" else np.float32))


def _is_left(value: object) -> bool:
    """`np.asarray` would drop a mask, for which the array is to be refused."""
    return isinstance(value, Spec | np.ma.MaskedArray)


def _numbers(subject: str, value: object) -> npt.NDArray[Any]:
    if isinstance(value, Operand | Rope | Quantize):  # They are tuples.
        raise TypeError(f"{subject} is a normkit.{type(value).__name__}, but must be an array")
    if isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value)):
        raise TypeError(f"{subject} holds a masked array, whose mask would be ignored")
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim > 0:
            array = _unboxed(array)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{subject} can't be read as an array of numbers: {error}") from error
    is_real = array.dtype.kind in _INTEGERS + "f" or array.dtype.name == "bfloat16"
    if not is_real or array.itemsize > 8:
        has = f"dtype {array.dtype}" if array.ndim > 0 else f"type {type(value).__name__}"
        kinds = "float16, bfloat16, float32, float64 or integers"
        raise TypeError(f"{subject} has {has}, but must hold real numbers: {kinds}")
    return array


def _unboxed(objects: npt.NDArray[np.object_]) -> npt.NDArray[Any]:
    """For a column of vectors, or a table whose columns differ in type or lack some values."""
    if objects.size > 0 and isinstance(objects.flat[0], list | tuple | np.ndarray):
        objects = np.asarray(objects.tolist())
        if objects.dtype != object:
            return objects
    # Unchecked, NumPy would parse strings and count the days of a date.
    for kind in set(map(type, objects.flat)):
        if kind.__name__ == "NAType":
            known = [None if type(each) is kind else each for each in objects.flat]
            objects = np.array(known, object).reshape(objects.shape)
        elif not issubclass(kind, Real | Decimal | np.bool_ | None):
            raise TypeError(f"it holds a {kind.__name__}")
    return objects.astype(np.float64)


def _readable(array: npt.NDArray[Any], dtype: np.dtype[Any] | None = None) -> npt.NDArray[Any]:
    """In native byte order and aligned; copied only if need be."""
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.require(array, native if dtype is None else dtype, "A")


def _rounded(subject: str, array: npt.NDArray[Any], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    with np.errstate(over="ignore", under="ignore"):
        rounded = _readable(array, dtype)
    if array.size > 0 and rounded.itemsize < 8 and (np.isinf(rounded) > np.isinf(array)).any():
        raise ValueError(f"{subject} has a value beyond {dtype}; give x a wider type")
    return rounded
