"""Measures a result by normkit's documented error bound."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from .arrays import Array, dtype_of, library_of, widen_all

TOLERANCES = json.loads(Path(__file__).with_name("tolerances.json").read_text(encoding="utf-8"))

_SMALLEST_NORMAL = {
    "float16": 2.0**-14,
    "bfloat16": 2.0**-126,
    "float32": 2.0**-126,
    "float64": 2.0**-1022,
}
_SIGNIFICANT_BITS = {"float16": 11, "bfloat16": 8}


def tolerance_of(direction: str, backend: str, dtype: str) -> float:
    return float(TOLERANCES[direction][dtype if dtype == "float64" else backend])


def half_an_ulp(value: Array, dtype: str) -> Array:
    """Of a 16-bit type. The tolerance covers the rounding to a wider one."""
    if dtype not in _SIGNIFICANT_BITS:
        return 0.0
    xp = library_of(value)
    exponent = xp.floor(xp.log2(abs(value).clip(_SMALLEST_NORMAL[dtype], None)))
    return 2.0 ** (exponent - _SIGNIFICANT_BITS[dtype])


@dataclass(frozen=True)
class Expected:
    """An exact result. Its error may be the tolerance times `scale`, beyond its own rounding."""

    value: Array
    scale: Array
    #: Multiplies the tolerance. With 0, the result has already been rounded, and must be the same.
    factor: float = 1
    direction: str = "forward"
    #: The type that the result must have, if the call names one.
    dtype: str | None = None
    #: Of a y: from dy, and a fused add's dsum, gives dx and the gradients of those that are given
    #: of weight, bias, scale, shift and x_scale; and beside an x_scale, a residual's.
    gradients: Callable[..., tuple[Expected, ...]] | None = None

    #: Whose tolerance `check` applies.
    backend: ClassVar[str] = "cpu"

    def tolerance(self, backend: str, dtype: str) -> float:
        return self.factor * tolerance_of(self.direction, backend, dtype)

    def errors(self, result: Array, dtype: str) -> Array:
        """In scales, beyond the rounding to `dtype`. A stray or missing NaN has an infinite one."""
        if tuple(result.shape) != tuple(self.value.shape):
            raise ValueError(f"the result has shape {result.shape}, not {self.value.shape}")
        (found,), xp = widen_all(result), library_of(self.value)
        # Subnormal results may be flushed to zero, except in float16.
        allowance = 0.0 if dtype == "float16" else _SMALLEST_NORMAL[dtype]
        with np.errstate(all="ignore"):
            allowance += half_an_ulp(self.value, dtype)
            excess = abs(found - self.value) - (allowance if self.factor else 0)
            errors = xp.where(excess <= 0, 0.0, excess / self.scale)
        is_same = (found == self.value) | (xp.isnan(found) & xp.isnan(self.value))
        return xp.where(is_same, 0.0, xp.where(xp.isnan(errors), math.inf, errors))

    def check(self, result: Array, *, computed_in: str | None = None) -> None:
        """Asserts the bound, for arithmetic on `computed_in`, or else on the result's type."""
        dtype = dtype_of(result)
        if self.dtype not in (None, dtype):
            raise AssertionError(f"the result is {dtype}, not {self.dtype}")
        wrong = self.errors(result, dtype) > self.tolerance(self.backend, computed_in or dtype)
        if wrong.any():
            found = widen_all(result)[0][wrong]
            raise AssertionError(f"got {found[:4]}, expected {self.value[wrong][:4]}")


def check_all(expected: Iterable[Expected], results: Iterable[Array]) -> None:
    for exact, result in zip(expected, results, strict=True):
        exact.check(result)
