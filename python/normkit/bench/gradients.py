"""The backward passes that can be benchmarked: their calls, and their results in plain arithmetic.

Each takes its operator's inputs, but a fused add has the sum in place of x and the residual.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, TypeAlias

from normkit import _native
from normkit.bench.interfaces import Array, Buffers, Call, Device, Mode, Workload
from normkit.bench.operators import (
    EPS,
    LRN_ALPHA,
    LRN_BETA,
    LRN_BIAS,
    OPERATORS,
    moments,
    random_x,
    window_sums,
)

#: dx, then the gradient of each parameter, each with the scale that its errors are measured in.
Results: TypeAlias = list[tuple[Array, Array]]


@dataclass(frozen=True)
class Gradient:
    #: How many of the inputs, the last ones, are a weight or a bias.
    parameters: int
    #: From the workload, dy and the inputs.
    reference: Callable[..., Results]
    #: From the workload and the inputs: those of normkit's function, up to its results.
    arguments: Callable[..., tuple[Any, ...]]
    #: How many further results that function has, which are not asked for.
    unwanted: int = 0


def make_buffers(workload: Workload, device: Device) -> Buffers:
    operator = OPERATORS[workload.op]
    x, *others = operator.inputs(workload, device)
    gradients = [random_x(workload, device)]
    if operator.is_fused_add:
        del others[0]
        # With dy's values, so that the copy can move dy to it and change nothing.
        gradients.append(device.cast(gradients[0], workload.dtype))
    parameters = others[len(others) - GRADIENTS[workload.op].parameters :]
    outputs = (device.cast(x, workload.dtype), *map(device.xp.empty_like, parameters))
    return Buffers((x, *others), outputs, tuple(gradients))


def bind_normkit(workload: Workload, mode: Mode, buffers: Buffers) -> Call:
    gradient = GRADIENTS[workload.op]
    function = getattr(_native, f"{OPERATORS[workload.op].function or workload.op}_backward")
    arguments = gradient.arguments(workload, *buffers.inputs)
    wanted = buffers.outputs if mode == "out" else [True] * len(buffers.outputs)
    unwanted, stream = [None] * gradient.unwanted, None
    return partial(function, *buffers.gradients, *arguments, *wanted, *unwanted, stream)


def _affine(
    dy: Array,
    x: Array,
    parameters: list[Array],
    axes: tuple[int, ...],
    given: tuple[Array, ...] = (),
    *,
    silu: bool = False,
) -> Results:
    """The parameters broadcast against x. With no bias among them, no mean is subtracted."""
    weight, *bias = parameters
    mean_of = methodcaller("mean", axis=axes, keepdims=True)
    mean, variance = given or (moments(x, axes) if bias else (0, mean_of(x**2)))
    rstd = (variance + EPS) ** -0.5
    normalized = (x - mean) * rstd
    m, size = abs(normalized).clip(1.0, None), abs(dy)
    if silu:
        y = normalized * weight + bias[0]
        sigmoid = 1 / (1 + math.e**-y)
        dy = dy * sigmoid * (1 + y * (1 - sigmoid))
        size = size * (1 + abs(weight) * m + abs(bias[0]))
    g, g_size = dy * weight, size * abs(weight)
    if not given:
        g = g - (mean_of(g) if bias else 0) - normalized * mean_of(g * normalized)
        g_size = g_size + m * mean_of(g_size * m)

    def total(terms: Array) -> Array:
        shared = tuple(axis for axis, length in enumerate(weight.shape) if length == 1)
        # To PyTorch, no axes mean all of them.
        return terms.sum(axis=shared) if shared else terms

    results = [(rstd * g, rstd * g_size), (total(dy * normalized), total(size * m))]
    return [*results, (total(dy), total(size))] if bias else results


def _over_axes(workload: Workload, dy: Array, x: Array, *parameters: Array) -> Results:
    return _affine(dy, x, [*map(workload.along_axes, parameters)], workload.axes)


def _normalize(
    workload: Workload, dy: Array, x: Array, mean: Array, variance: Array, *parameters: Array
) -> Results:
    return _affine(dy, x, [*map(workload.along_axes, parameters)], workload.axes, (mean, variance))


def _group_norm(workload: Workload, dy: Array, x: Array, *parameters: Array) -> Results:
    """Also serves `instance_norm`, which has a group for each channel."""
    groups = workload.options.get("groups", x.shape[1])
    grouped = (x.shape[0], groups, x.shape[1] // groups, -1)
    return _affine(
        dy.reshape(grouped),
        x.reshape(grouped),
        [parameter.reshape(1, groups, -1, 1) for parameter in parameters],
        (2, 3),
        silu=bool(workload.options.get("activation")),
    )


def _batch_norm(workload: Workload, dy: Array, x: Array, *per_channel: Array) -> Results:
    *given, weight, bias = map(workload.along_channels, per_channel)
    return _affine(dy, x, [weight, bias], (0, *range(2, x.ndim)), tuple(given))


def _lp_normalize(workload: Workload, dy: Array, x: Array) -> Results:
    p = workload.options["p"]
    sum_of = methodcaller("sum", axis=workload.axes, keepdims=True)
    norm = sum_of(abs(x) ** p) ** (1 / p)
    inverse = (norm != 0) / (norm + (norm == 0))
    y = x * inverse
    direction = y if p == 2 else x / (abs(x) + (x == 0))
    return [(inverse * (dy - direction * sum_of(dy * y)), inverse * (abs(dy) + sum_of(abs(dy))))]


def _lrn(workload: Workload, dy: Array, x: Array) -> Results:
    size, (axis,) = workload.options["size"], workload.axes
    below, above = (size - 1) // 2, size // 2
    base = LRN_BIAS + LRN_ALPHA / size * window_sums(x**2, axis, below, above)
    own = dy * base**-LRN_BETA
    passed, share = own * x / base, 2 * LRN_BETA * LRN_ALPHA / size * x
    # The windows that hold a channel lie the other way round from its own.
    dx = own - share * window_sums(passed, axis, above, below)
    return [(dx, abs(own) + abs(share) * window_sums(abs(passed), axis, above, below))]


_LAYER_NORM = Gradient(2, _over_axes, lambda w, x, weight, _: (x, weight, w.options["axis"], EPS))
_RMS_NORM = Gradient(1, _over_axes, lambda w, x, weight: (x, weight, w.options["axis"], EPS, 0.0))

GRADIENTS = {
    "layer_norm": _LAYER_NORM,
    "lp_normalize": Gradient(
        0, _lp_normalize, lambda w, x: (x, w.options["p"], w.options["axis"], 0.0)
    ),
    "lrn": Gradient(
        0,
        _lrn,
        lambda w, x: (x, w.options["size"], LRN_ALPHA, LRN_BETA, LRN_BIAS, w.axes[0], "onnx"),
    ),
    "normalize": Gradient(
        2,
        _normalize,
        lambda w, *inputs: (*inputs[:-1], None, None, w.options["axis"], EPS),
        unwanted=2,
    ),
    "rms_norm": _RMS_NORM,
    "add_layer_norm": _LAYER_NORM,
    "add_rms_norm": _RMS_NORM,
    "group_norm": Gradient(
        2,
        _group_norm,
        lambda w, x, *both: (x, w.options["groups"], *both, EPS, w.options["activation"]),
    ),
    "instance_norm": Gradient(2, _group_norm, lambda _, *inputs: (*inputs[:-1], EPS)),
    "batch_norm": Gradient(2, _batch_norm, lambda _, *inputs: (*inputs[:-1], EPS)),
    "batch_norm_training": Gradient(
        2, _batch_norm, lambda _w, x, weight, _: (x, None, None, weight, EPS)
    ),
}
