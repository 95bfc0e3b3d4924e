"""The operators that can be benchmarked: their inputs, and their results in plain arithmetic.

The formulas use only what NumPy, PyTorch and CuPy spell alike, so they run where the data lives.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from normkit.bench.interfaces import Array, Device, Workload

# normkit's defaults, which the formulas and the peers have to be told.
EPS = 1e-5
LRN_ALPHA = 1e-4
LRN_BETA = 0.75
LRN_BIAS = 1.0
MVN_EPS = 1e-9


@dataclass(frozen=True)
class Operator:
    #: The options that a workload may set, with their defaults.
    defaults: Mapping[str, Any]
    #: Makes the random arrays that it takes, x first.
    inputs: Callable[[Workload, Device], tuple[Array, ...]]
    #: From the workload and those arrays, gives y and the scale that errors are measured in.
    #: That of a fused add is given the sum in place of x and the residual.
    reference: Callable[..., tuple[Array, Array]]
    tolerance_factor: int = 1
    is_fused_add: bool = False
    #: normkit's function, if it has another name than the operator.
    function: str | None = None
    #: The names of the arrays after x, if they don't directly follow it in that function.
    keywords: tuple[str, ...] = ()


def random_x(workload: Workload, device: Device, spread: float = 1.0) -> Array:
    shape = workload.shape
    if workload.channels_last:
        values = device.xp.moveaxis(device.random((shape[0], *shape[2:], shape[1])), -1, 1)
    else:
        values = device.random(shape)
    # Off centre, so that an implementation that ignores the mean fails its check.
    return device.cast((values + 0.5) * spread, workload.dtype)


def _inputs_over_axes(
    like_x: int, parameters: int
) -> Callable[[Workload, Device], tuple[Array, ...]]:
    def make(workload: Workload, device: Device) -> tuple[Array, ...]:
        return (
            *(random_x(workload, device) for _ in range(like_x)),
            *_parameters(device, workload.normalized_shape, workload.dtype, parameters),
        )

    return make


def _parameters(
    device: Device, shape: tuple[int, ...], dtype: str, count: int = 2
) -> tuple[Array, ...]:
    return tuple(device.cast(device.random(shape), dtype) for _ in range(count))


def _statistics_dtype(workload: Workload) -> str:
    return "float64" if workload.dtype == "float64" else "float32"


def moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    mean = x.mean(axis=axes, keepdims=True)
    return mean, ((x - mean) ** 2).mean(axis=axes, keepdims=True)


def _batch_axes(workload: Workload) -> tuple[int, ...]:
    return 0, *range(2, len(workload.shape))


def _normalize_inputs(workload: Workload, device: Device) -> tuple[Array, ...]:
    x, weight, bias = _inputs_over_axes(like_x=1, parameters=2)(workload, device)
    given = moments(device.widen(x), workload.axes)
    return x, *(device.cast(each, _statistics_dtype(workload)) for each in given), weight, bias


def _channel_inputs(workload: Workload, device: Device) -> tuple[Array, ...]:
    return random_x(workload, device), *_parameters(device, workload.shape[1:2], workload.dtype)


def _batch_inputs(workload: Workload, device: Device) -> tuple[Array, ...]:
    # Mixed precision keeps these in float32, and cuDNN takes no others.
    dtype = _statistics_dtype(workload)
    return random_x(workload, device), *_parameters(device, workload.shape[1:2], dtype)


def _batch_inputs_with_statistics(workload: Workload, device: Device) -> tuple[Array, ...]:
    x, weight, bias = _batch_inputs(workload, device)
    mean, spread = _parameters(device, workload.shape[1:2], _statistics_dtype(workload))
    return x, mean, abs(spread) + 0.5, weight, bias


def _standardize(x: Array, mean: Array, variance: Array) -> Array:
    return (x - mean) / (variance + EPS) ** 0.5


def _affine(normalized: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
    return normalized * weight + bias, abs(weight) * abs(normalized).clip(1.0, None) + abs(bias)


def _normalize(
    workload: Workload, x: Array, mean: Array, variance: Array, weight: Array, bias: Array
) -> tuple[Array, Array]:
    return _affine(_standardize(x, mean, variance), *map(workload.along_axes, (weight, bias)))


def _layer_norm(workload: Workload, x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
    return _normalize(workload, x, *moments(x, workload.axes), weight, bias)


def _rms_norm(workload: Workload, x: Array, weight: Array) -> tuple[Array, Array]:
    mean_square = (x**2).mean(axis=workload.axes, keepdims=True)
    y = x / (mean_square + EPS) ** 0.5 * workload.along_axes(weight)
    return y, abs(y)


def _group_norm(workload: Workload, x: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
    """Also serves `instance_norm`, which has a group for each channel."""
    grouped = x.reshape(x.shape[0], workload.options.get("groups", x.shape[1]), -1)
    normalized = _standardize(grouped, *moments(grouped, (2,))).reshape(x.shape)
    y, scale = _affine(normalized, *map(workload.along_channels, (weight, bias)))
    return y / (1 + math.e**-y) if workload.options.get("activation") else y, scale


def _batch_norm(workload: Workload, x: Array, *per_channel: Array) -> tuple[Array, Array]:
    *statistics, weight, bias = map(workload.along_channels, per_channel)
    mean, variance = statistics or moments(x, _batch_axes(workload))
    return _affine(_standardize(x, mean, variance), weight, bias)


def _mean_variance_normalize(workload: Workload, x: Array) -> tuple[Array, Array]:
    mean, variance = moments(x, workload.axes)
    y = (x - mean) / (variance**0.5 + MVN_EPS)
    return y, abs(y).clip(1.0, None)


def _lp_normalize(workload: Workload, x: Array) -> tuple[Array, Array]:
    p = workload.options["p"]
    norm = (abs(x) ** p).sum(axis=workload.axes, keepdims=True) ** (1 / p)
    y = x / (norm + (norm == 0))
    return y, abs(y)


def window_sums(values: Array, axis: int, below: int, above: int) -> Array:
    """Each value plus so many of its neighbours on either side."""
    values = values.swapaxes(0, axis)
    sums = values * 1
    for offset in range(1, min(max(below, above) + 1, len(values))):
        if offset <= above:
            sums[:-offset] += values[offset:]
        if offset <= below:
            sums[offset:] += values[:-offset]
    return sums.swapaxes(0, axis)


def _lrn(workload: Workload, x: Array) -> tuple[Array, Array]:
    size, (axis,) = workload.options["size"], workload.axes
    squares = window_sums(x**2, axis, (size - 1) // 2, size // 2)
    y = x / (LRN_BIAS + LRN_ALPHA / size * squares) ** LRN_BETA
    return y, abs(y)


OPERATORS = {
    "layer_norm": Operator({"axis": -1}, _inputs_over_axes(like_x=1, parameters=2), _layer_norm),
    "lp_normalize": Operator({"p": 2, "axis": -1}, lambda w, d: (random_x(w, d),), _lp_normalize),
    # With a spread of 1 the default alpha changes so little that a copy would pass for LRN.
    "lrn": Operator(
        {"size": 5, "axis": 1}, lambda w, d: (random_x(w, d, spread=30),), _lrn, tolerance_factor=4
    ),
    "normalize": Operator({"axis": -1}, _normalize_inputs, _normalize),
    "rms_norm": Operator({"axis": -1}, _inputs_over_axes(like_x=1, parameters=1), _rms_norm),
    "add_layer_norm": Operator(
        {"axis": -1}, _inputs_over_axes(like_x=2, parameters=2), _layer_norm, is_fused_add=True
    ),
    "add_rms_norm": Operator(
        {"axis": -1}, _inputs_over_axes(like_x=2, parameters=1), _rms_norm, is_fused_add=True
    ),
    "group_norm": Operator(
        {"groups": 32, "activation": None},
        _channel_inputs,
        _group_norm,
        keywords=("weight", "bias"),
    ),
    "instance_norm": Operator({}, _channel_inputs, _group_norm),
    "batch_norm": Operator({}, _batch_inputs_with_statistics, _batch_norm),
    "batch_norm_training": Operator(
        {}, _batch_inputs, _batch_norm, function="batch_norm", keywords=("weight", "bias")
    ),
    "mean_variance_normalize": Operator(
        {"axis": (0, 2, 3)}, lambda w, d: (random_x(w, d),), _mean_variance_normalize
    ),
}
