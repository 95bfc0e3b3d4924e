"""The operators that can be benchmarked: their inputs, and their results in plain arithmetic.

The formulas use only what NumPy, PyTorch and CuPy spell alike, so they run where the data lives.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from normkit.bench.interfaces import Array, Device, Workload

# normkit's defaults, which the formulas and the peers have to be told.
EPS = 1e-5
LRN_ALPHA = 1e-4
LRN_BETA = 0.75
LRN_BIAS = 1.0


@dataclass(frozen=True)
class Operator:
    #: The options that a workload may set, with their defaults.
    defaults: Mapping[str, Any]
    #: Makes random positional arguments, x first.
    inputs: Callable[[Workload, Device], tuple[Array, ...]]
    #: From the workload and those arguments, gives y and the scale that errors are measured in.
    reference: Callable[..., tuple[Array, Array]]
    tolerance_factor: int = 1


def _random_x(workload: Workload, device: Device, spread: float = 1.0) -> Array:
    # Off centre, so that an implementation that ignores the mean fails its check.
    return device.cast((device.random(workload.shape) + 0.5) * spread, workload.dtype)


def _weight_and_bias(workload: Workload, device: Device) -> tuple[Array, ...]:
    return tuple(
        device.cast(device.random(workload.normalized_shape), workload.dtype) for _ in range(2)
    )


def _moments(workload: Workload, x: Array) -> tuple[Array, Array]:
    mean = x.mean(axis=workload.axes, keepdims=True)
    return mean, ((x - mean) ** 2).mean(axis=workload.axes, keepdims=True)


def _normalize_inputs(workload: Workload, device: Device) -> tuple[Array, ...]:
    x = _random_x(workload, device)
    dtype = "float64" if workload.dtype == "float64" else "float32"
    statistics = (device.cast(moment, dtype) for moment in _moments(workload, device.widen(x)))
    return x, *statistics, *_weight_and_bias(workload, device)


def _normalize(
    workload: Workload, x: Array, mean: Array, variance: Array, weight: Array, bias: Array
) -> tuple[Array, Array]:
    weight, bias = workload.along_axes(weight), workload.along_axes(bias)
    normalized = (x - mean) / (variance + EPS) ** 0.5
    return normalized * weight + bias, abs(weight) * abs(normalized).clip(1.0, None) + abs(bias)


def _layer_norm(workload: Workload, x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
    return _normalize(workload, x, *_moments(workload, x), weight, bias)


def _lp_normalize(workload: Workload, x: Array) -> tuple[Array, Array]:
    p = workload.options["p"]
    norm = (abs(x) ** p).sum(axis=workload.axes, keepdims=True) ** (1 / p)
    y = x / (norm + (norm == 0))
    return y, abs(y)


def _lrn(workload: Workload, x: Array) -> tuple[Array, Array]:
    size, (axis,) = workload.options["size"], workload.axes
    squares = x.swapaxes(0, axis) ** 2
    window = squares * 1
    for offset in range(1, min(size // 2 + 1, len(squares))):
        window[:-offset] += squares[offset:]
        if offset <= (size - 1) // 2:
            window[offset:] += squares[:-offset]
    y = x / (LRN_BIAS + LRN_ALPHA / size * window.swapaxes(0, axis)) ** LRN_BETA
    return y, abs(y)


OPERATORS = {
    "layer_norm": Operator(
        {"axis": -1}, lambda w, d: (_random_x(w, d), *_weight_and_bias(w, d)), _layer_norm
    ),
    "lp_normalize": Operator({"p": 2, "axis": -1}, lambda w, d: (_random_x(w, d),), _lp_normalize),
    # With a spread of 1 the default alpha changes so little that a copy would pass for LRN.
    "lrn": Operator(
        {"size": 5, "axis": 1}, lambda w, d: (_random_x(w, d, spread=30),), _lrn, tolerance_factor=4
    ),
    "normalize": Operator({"axis": -1}, _normalize_inputs, _normalize),
}
