"""The hard inputs. They have few shapes and types, since some peers compile a kernel for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from normkit.bench.interfaces import Array, Workload
from normkit.bench.operators import OPERATORS

_ROWS, _IMAGES, _CHANNELS = (8, 768), (2, 32, 24, 32), (2, 5, 1, 1)
_FAR_MEAN = (30000, 30001, 30002, 30005)
_HUGE = (1e30, -2e30, 4e30, 0)
_FLOAT16_LIMIT = (900, -700, 60000, -49984)


@dataclass(frozen=True)
class Case:
    op: str
    name: str
    #: Repeated until they fill x. The weight is 1 and the bias 0.
    values: Sequence[float]
    dtype: str = "float32"
    shape: tuple[int, ...] = _ROWS
    options: Mapping[str, Any] = field(default_factory=dict)
    #: By name, what other definitions of the operator make of x.
    conventions: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.op}: {self.name}"

    @property
    def workload(self) -> Workload:
        options = {**OPERATORS[self.op].defaults, **self.options}
        return Workload(self.label, self.op, self.shape, self.dtype, options)


def _with_clamped_norm(x: Array) -> Array:
    return x / ((x**2).sum(axis=-1, keepdims=True) ** 0.5).clip(1e-12, None)


CASES = (
    Case("layer_norm", "mean 3e4", _FAR_MEAN),
    Case("layer_norm", "mean 1e7", (1e7, 1e7 + 1, 1e7 + 1)),
    Case("layer_norm", "constant 777.7", (777.7,)),
    Case("layer_norm", "values near 1e30", _HUGE),
    Case("layer_norm", "values near 3e38", (3e38, 2e38, 3e38, 1e38)),
    Case("layer_norm", "a NaN in every other row", (1, math.nan, 3, *(1, 2, 4) * 511)),
    Case("layer_norm", "float16 near 6e4", _FLOAT16_LIMIT, "float16"),
    Case("layer_norm", "bfloat16, width 1", (0.3, 776, 54272), "bfloat16", (3, 1)),
    Case("rms_norm", "values near 1e30", _HUGE),
    Case("rms_norm", "float16 near 6e4", _FLOAT16_LIMIT, "float16"),
    Case("lp_normalize", "values near 1e30", _HUGE),
    Case(
        "lp_normalize",
        "values near 1e-30",
        (3e-30, -4e-30),
        conventions={"the norm is clamped at 1e-12": _with_clamped_norm},
    ),
    Case("lp_normalize", "float16 near 6e4", _FLOAT16_LIMIT, "float16"),
    Case("lp_normalize", "float16 zeros", (0,), "float16"),
    Case("lp_normalize", "L1 of signed columns", (3, 0, -1, -5, 2), options={"p": 1, "axis": 0}),
    Case("lrn", "one channel of 1e6", (1e6, 1, 2, 3, 4), shape=_CHANNELS, options={"size": 3}),
    Case("lrn", "a NaN", (math.nan, 1, 2, 3, 4), shape=_CHANNELS, options={"size": 3}),
    Case("lrn", "window over the channels", (100, -200), shape=_CHANNELS, options={"size": 11}),
    Case("group_norm", "mean 3e4", _FAR_MEAN, shape=_IMAGES, options={"groups": 4}),
    Case("instance_norm", "constant 54321.1", (54321.1,), shape=_IMAGES),
    Case("batch_norm_training", "mean 3e4", _FAR_MEAN, shape=_IMAGES),
)
