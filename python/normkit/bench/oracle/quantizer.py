"""Quantizing, in real numbers. `how` and `result` are tuples like `Quantize` and `Quantized`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, dtype_of, library_of, name_of, through_float32, widen
from .judge import Expected


class _Format(NamedTuple):
    largest: float
    #: Below `2 ** bits` of these, the values are evenly spaced.
    least_step: float
    bits: int
    nan: float

    def step_at(self, value: Array) -> Array:
        """The distance to the next value away from 0."""
        above = _power_above(abs(value).clip(self.least_step, None))
        return (above / 2**self.bits).clip(self.least_step, None)


_FORMATS = {
    "float8_e4m3fn": _Format(448, 2.0**-9, 4, math.nan),
    "float8_e5m2": _Format(57344, 2.0**-16, 3, math.nan),
    "int8": _Format(127, 1, 7, -128),
}


class _Method:
    def __init__(self, how: tuple[Any, ...], width: int) -> None:
        dtype, block, self.scale, scale_dtype, self.min_amax, _ = how
        self.dtype = str(name_of(dtype))
        self.format = _FORMATS[self.dtype]
        self.scale_dtype = "float32" if name_of(scale_dtype) == "float32" else "float8_e8m0fnu"
        self._width, self._block = width, width if block in ("row", None) else block

    def largest_in_blocks(self, values: Array) -> Array:
        xp, starts = library_of(values), range(0, self._width, self._block)
        return xp.stack([xp.amax(values[..., at : at + self._block], -1) for at in starts], -1)

    def of_each_column(self, scales: Array | None, like: Array) -> Array:
        if scales is None:
            given = self.scale if hasattr(self.scale, "dtype") else np.float32(self.scale)
            return _wide(given).reshape(()) * library_of(like).ones_like(like)
        return scales[..., np.arange(self._width) // self._block]


def _wide(array: Array) -> Array:
    """Rounding a float64 quotient to float32 gives the bits of a float32 division."""
    return widen(array, np.float64)


def _power_above(magnitude: Array) -> Array:
    return magnitude / library_of(magnitude).frexp(magnitude)[0]


def quantize(y: Array, how: tuple[Any, ...]) -> tuple[Array, Array | None]:
    """The numbers that the values and the scales of this y stand for."""
    method, is_float64, y = _Method(how, y.shape[-1]), dtype_of(y) == "float64", _wide(y)
    xp, form, scales = library_of(y), method.format, None
    with np.errstate(all="ignore"):
        if method.scale is None:
            least = method.min_amax if is_float64 else float(np.float32(method.min_amax))
            amax = method.largest_in_blocks(abs(y)).clip(least, None)
            scales = through_float32(amax / form.largest)
            if method.scale_dtype != "float32":
                below = scales.clip(2.0**-127, None) * (1 - 2.0**-30)
                scales = through_float32(_power_above(below))
            scales = xp.where(xp.isfinite(scales), scales, math.nan)
        d = method.of_each_column(scales, y)
        quotient = through_float32(xp.where((y == 0) & (d == 0), y, y / d))
        quotient = quotient.clip(-form.largest, form.largest)
        step = form.step_at(quotient)
        values = xp.where(xp.isnan(quotient), form.nan, xp.round(quotient / step) * step)
    return values + 0 if method.dtype == "int8" else values, scales


def check_quantized(y: Array, how: tuple[Any, ...], result: tuple[Array, ...]) -> None:
    """Asserts that `result` has the very bits of quantizing y. All NaNs count as one."""
    method = _Method(how, y.shape[-1])
    names = {"values": method.dtype, "scales": method.scale_dtype}
    for (name, dtype), exact, array in zip(names.items(), quantize(y, how), result, strict=False):
        if exact is None and array is None:
            continue
        if exact is None or (dtype_of(array), tuple(array.shape)) != (dtype, tuple(exact.shape)):
            raise AssertionError(f"{name} are {dtype_of(array)} of shape {array.shape}")
        found, xp = _wide(array), library_of(exact)
        is_same = (found == exact) & (xp.signbit(found) == xp.signbit(exact))
        wrong = ~(is_same | (xp.isnan(found) & xp.isnan(exact)))
        if wrong.any():
            raise AssertionError(f"{name} are {found[wrong][:4]}, not {exact[wrong][:4]}")


def quantized_errors(
    y: Expected, how: tuple[Any, ...], result: tuple[Array, ...], dtype: str
) -> Array:
    """As `y.errors`, for the nearest y of `dtype` that has this result. y must be finite."""
    method, values, xp = _Method(how, y.value.shape[-1]), _wide(result[0]), library_of(y.value)
    form, scales = method.format, None if result[1] is None else _wide(result[1])
    d, half_step = method.of_each_column(scales, values), form.step_at(values) * (0.5 + 2.0**-16)
    low = xp.where(values <= -form.largest, -math.inf, (values - half_step) * d)
    high = xp.where(values >= form.largest, math.inf, (values + half_step) * d)
    errors = y.errors(y.value.clip(low, high), dtype)
    if scales is None:
        return errors
    amax = method.largest_in_blocks(abs(y.value)).clip(method.min_amax, None)
    high = scales * form.largest * (1 + 2.0**-22)
    low = high * (1 - 2.0**-21) / (1 if method.scale_dtype == "float32" else 2)
    of_blocks = Expected(amax, method.largest_in_blocks(y.scale)).errors(
        amax.clip(low, high), dtype
    )
    return xp.maximum(errors, method.of_each_column(of_blocks, values))
