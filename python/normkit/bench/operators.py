"""The operators that can be benchmarked: their inputs and their calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from normkit.bench import oracle
from normkit.bench.interfaces import Array, Device, Workload

# normkit's defaults, which the peers have to be told.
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
    values += 0.5
    return device.cast(values if spread == 1 else values * spread, workload.dtype)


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


def _normalize_inputs(workload: Workload, device: Device) -> tuple[Array, ...]:
    x, weight, bias = _inputs_over_axes(like_x=1, parameters=2)(workload, device)
    given = (each.value for each in oracle.moments(x, axis=workload.axes))
    return x, *(device.cast(each, _statistics_dtype(workload)) for each in given), weight, bias


def _channel_inputs(workload: Workload, device: Device) -> tuple[Array, ...]:
    return random_x(workload, device), *_parameters(device, workload.shape[1:2], workload.dtype)


def _batch_inputs(workload: Workload, device: Device) -> tuple[Array, ...]:
    # Mixed precision keeps these in float32: their gradients would overflow float16.
    dtype = _statistics_dtype(workload)
    return random_x(workload, device), *_parameters(device, workload.shape[1:2], dtype)


def _batch_inputs_with_statistics(workload: Workload, device: Device) -> tuple[Array, ...]:
    x, weight, bias = _batch_inputs(workload, device)
    mean, spread = _parameters(device, workload.shape[1:2], _statistics_dtype(workload))
    return x, mean, abs(spread) + 0.5, weight, bias


def bind(module: Any, workload: Workload, inputs: tuple[Array, ...], **more: Any) -> partial[Any]:
    """The workload's call of the function in `module`, which is normkit or the oracle."""
    operator, keywords = OPERATORS[workload.op], {**workload.options, **more}
    if operator.keywords:
        keywords.update(zip(operator.keywords, inputs[1:], strict=True))
        inputs = inputs[:1]
    return partial(getattr(module, operator.function or workload.op), *inputs, **keywords)


OPERATORS = {
    "layer_norm": Operator({"axis": -1}, _inputs_over_axes(like_x=1, parameters=2)),
    "lp_normalize": Operator({"p": 2, "axis": -1}, lambda w, d: (random_x(w, d),)),
    # With a spread of 1 the default alpha changes so little that a copy would pass for LRN.
    "lrn": Operator({"size": 5, "axis": 1}, lambda w, d: (random_x(w, d, spread=30),)),
    "normalize": Operator({"axis": -1}, _normalize_inputs),
    "rms_norm": Operator({"axis": -1}, _inputs_over_axes(like_x=1, parameters=1)),
    "add_layer_norm": Operator(
        {"axis": -1}, _inputs_over_axes(like_x=2, parameters=2), is_fused_add=True
    ),
    "add_rms_norm": Operator(
        {"axis": -1}, _inputs_over_axes(like_x=2, parameters=1), is_fused_add=True
    ),
    "group_norm": Operator(
        {"groups": 32, "activation": None}, _channel_inputs, keywords=("weight", "bias")
    ),
    "instance_norm": Operator({}, _batch_inputs),
    "batch_norm": Operator({}, _batch_inputs_with_statistics),
    "batch_norm_training": Operator(
        {}, _batch_inputs, function="batch_norm", keywords=("weight", "bias")
    ),
    "mean_variance_normalize": Operator({"axis": (0, 2, 3)}, lambda w, d: (random_x(w, d),)),
}
