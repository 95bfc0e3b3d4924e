"""The operators. `steps` are the neighbours, `negative_slope` and `dtype`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from .arrays import Array, library_of, widen, widen_all, widen_like
from .epilogue import Normalized, finish
from .judge import TOLERANCES, Expected
from .prologue import read_input

Axis = int | Sequence[int]


def _axes(x: Array, axis: Axis) -> tuple[int, ...]:
    return tuple(sorted(int(a) % x.ndim for a in np.atleast_1d(axis)))


def _along(x: Array, axes: tuple[int, ...], parameter: Array) -> Array:
    """A parameter with the shape of `axes` lies along them. Any other broadcasts as it is."""
    if tuple(parameter.shape) != tuple(x.shape[a] for a in axes):
        return parameter
    return parameter.reshape([n if a in axes else 1 for a, n in enumerate(x.shape)])


def _centre(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Gives x − mean, the mean and the variance. Even long double needs to centre twice."""
    mean_of = methodcaller("mean", axis=axes, keepdims=True)
    first = mean_of(x)
    centred = x - first
    correction = mean_of(centred)
    centred = centred - correction
    return centred, first + correction, mean_of(centred**2)


def _expected_moments(mean: Array, variance: Array) -> tuple[Expected, Expected]:
    return Expected(mean, abs(mean) + variance**0.5), Expected(variance, 2 * variance)


def _standardized(
    deviation: Array,
    variance: Array,
    eps: float,
    axes: tuple[int, ...] | None,
    *,
    is_centred: bool = True,
    doubt: Array | None = None,
) -> tuple[Normalized, Expected]:
    """Gives x̂ and rstd. `axes` is None if the statistics are given, and so don't depend on x.

    x's own error may be the tolerance times `doubt`.
    """
    rstd = 1 / (variance + eps) ** 0.5
    unit, mean_of = deviation * rstd, methodcaller("mean", axis=axes, keepdims=True)

    def backward(g: Array, size: Array, m: Array) -> tuple[Array, Array]:
        if axes is not None:
            g = g - (mean_of(g) if is_centred else 0) - unit * mean_of(g * unit)
            size = size + m * mean_of(size * m)
        return rstd * g, rstd * size

    if doubt is None:
        return Normalized(unit, is_centred, backward), Expected(rstd, 2 * rstd)
    of_rstd = rstd * mean_of(abs(unit) * doubt)
    of_unit = rstd * (doubt + (mean_of(doubt) if is_centred else 0)) + abs(unit) * of_rstd
    return Normalized(unit, is_centred, backward, of_unit), Expected(rstd, (2 + of_rstd) * rstd)


def moments(x: Array, *, axis: Axis = -1) -> tuple[Expected, Expected]:
    return _expected_moments(*_centre(widen_all(x)[0], _axes(x, axis))[1:])


def merge_moments(
    means: Array, variances: Array, counts: Sequence[int]
) -> tuple[Expected, Expected]:
    used = np.asarray(counts) > 0
    shares = widen(np.asarray(counts)[used]).reshape((-1,) + (1,) * (means.ndim - 1)) / sum(counts)
    mean = (shares * widen(means[used])).sum(0)
    variance = (shares * (widen(variances[used]) + (widen(means[used]) - mean) ** 2)).sum(0)
    return _expected_moments(np.asarray(mean), np.asarray(variance))


def layer_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    **steps: Any,
) -> tuple[Expected, ...]:
    s, (weight, bias), axes = read_input(x, steps), widen_all(weight, bias), _axes(x, axis)
    centred, mean, variance = _centre(s.value, axes)
    unit, rstd = _standardized(centred, variance, eps, axes, doubt=s.doubt)
    y = finish(unit, x.shape, weight, bias, partial(_along, x, axes), **steps)
    mean = _expected_moments(mean, variance)[0]
    if s.doubt is not None:
        mean = replace(mean, scale=mean.scale + s.doubt.mean(axis=axes, keepdims=True))
    return s.take_back(y), *s.sums, mean, rstd


def normalize(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    **steps: Any,
) -> tuple[Expected, Expected]:
    x, mean, variance, weight, bias = widen_all(x, mean, variance, weight, bias)
    axes = _axes(x, axis)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape)]
    unit, rstd = _standardized(x - mean.reshape(shape), variance.reshape(shape), eps, None)
    return finish(unit, x.shape, weight, bias, partial(_along, x, axes), **steps), rstd


def rms_norm(
    x: Array,
    weight: Array = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    **steps: Any,
) -> tuple[Expected, ...]:
    s, axes = read_input(x, steps), _axes(x, axis)
    mean_square = (s.value**2).mean(axis=axes, keepdims=True)
    unit, rstd = _standardized(s.value, mean_square, eps, axes, is_centred=False, doubt=s.doubt)
    weight = None if weight is None else widen_like(weight, s.value) + weight_offset
    y = finish(unit, x.shape, weight, None, partial(_along, x, axes), **steps)
    return s.take_back(y), *s.sums, rstd


def add_layer_norm(x: Array, residual: Array, *arrays: Array, **options: Any) -> Any:
    """With `x_scale`, y is judged on `returned_sum`, or else on any sum within its bound."""
    return layer_norm(x, *arrays, residual=residual, **options)


def add_rms_norm(x: Array, residual: Array, *arrays: Array, **options: Any) -> Any:
    """As `add_layer_norm`."""
    return rms_norm(x, *arrays, residual=residual, **options)


def lp_normalize(
    x: Array, *, p: int = 2, axis: Axis = -1, eps: float = 0.0, **steps: Any
) -> Expected:
    (x,), sum_of = widen_all(x), methodcaller("sum", axis=_axes(x, axis), keepdims=True)
    norm = sum_of(abs(x) ** p) ** (1 / p)
    divisor = norm.clip(eps, None)
    inverse = (divisor != 0) / (divisor + (divisor == 0))
    unit = x * inverse

    def backward(g: Array, size: Array, _: Array) -> tuple[Array, Array]:
        direction = (unit if p == 2 else library_of(x).sign(x)) * (norm >= eps)
        return inverse * (g - direction * sum_of(g * unit)), inverse * (size + sum_of(size))

    return finish(Normalized(unit, False, backward), x.shape, **steps)


def mean_variance_normalize(
    x: Array, *, axis: Axis = (0, 2, 3), eps: float = 1e-9, **steps: Any
) -> Expected:
    """As in normkit, it has no gradients."""
    centred, _, variance = _centre(widen_all(x)[0], _axes(x, axis))
    unit, _ = _standardized(centred, (variance**0.5 + eps) ** 2, 0, None)
    return replace(finish(unit, x.shape, **steps), gradients=None)


def group_norm(
    x: Array,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    **steps: Any,
) -> tuple[Expected, Expected, Expected]:
    x, weight, bias = widen_all(x, weight, bias)
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    centred, mean, variance = _centre(grouped, (2, 3))
    unit, rstd = _standardized(centred, variance, eps, (2, 3))
    y = finish(unit, x.shape, weight, bias, methodcaller("reshape", groups, -1, 1), **steps)
    mean, rstd = (
        Expected(each.value[..., 0, 0], each.scale[..., 0, 0])
        for each in (_expected_moments(mean, variance)[0], rstd)
    )
    return y, mean, rstd


def instance_norm(x: Array, *arrays: Array, **options: Any) -> tuple[Expected, Expected, Expected]:
    return group_norm(x, x.shape[1], *arrays, **options)


def batch_norm(
    x: Array,
    mean: Array = None,
    variance: Array = None,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    **steps: Any,
) -> tuple[Expected, Expected, Expected]:
    x, mean, variance, weight, bias = widen_all(x, mean, variance, weight, bias)
    along, axes = partial(_along, x, (1,)), (0, *range(2, x.ndim))
    if mean is None:
        centred, mean, variance = _centre(x, axes)
        unit, _ = _standardized(centred, variance, eps, axes)
    else:
        unit, _ = _standardized(x - along(mean), along(variance), eps, None)
    y = finish(unit, x.shape, weight, bias, along, **steps)
    return y, *_expected_moments(mean.ravel(), variance.ravel())


def running_statistics(
    x: Array, running_mean: Array, running_variance: Array, momentum: float = 0.1
) -> tuple[Expected, ...]:
    """What `batch_norm` leaves in those two."""
    count = math.prod(x.shape) // x.shape[1]
    shares = momentum, momentum * count / (count - 1)
    kept = ((1 - momentum) * old for old in widen_all(running_mean, running_variance))
    return tuple(
        Expected(old + share * new.value, abs(old) + abs(share) * new.scale)
        for old, share, new in zip(kept, shares, batch_norm(x)[1:], strict=True)
    )


def _window_sums(values: Array, axis: int, below: int, above: int) -> Array:
    """Each value plus so many of its neighbours on either side."""
    values = values.swapaxes(0, axis)
    sums = values * 1
    for offset in range(1, min(max(below, above) + 1, len(values))):
        if offset <= above:
            sums[:-offset] += values[offset:]
        if offset <= below:
            sums[offset:] += values[:-offset]
    return sums.swapaxes(0, axis)


def lrn(
    x: Array,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    axis: int = 1,
    even_window: str = "onnx",
) -> Expected:
    (x,), below = widen_all(x), (size - 1) // 2 if even_window == "onnx" else size // 2
    above = size - 1 - below
    base = bias + _window_sums(x**2, axis, below, above) * alpha / size
    y = x / base**beta

    def gradients(dy: Array) -> tuple[Expected]:
        own = widen_all(dy)[0] / base**beta
        passed, share = own * x / base, x * alpha / size * 2 * beta
        # The windows that hold a channel lie the other way round from its own.
        dx = own - share * _window_sums(passed, axis, above, below)
        scale = abs(own) + abs(share) * _window_sums(abs(passed), axis, above, below)
        return (Expected(dx, scale, direction="gradient"),)

    factor = TOLERANCES["factor"]["lrn"] * max(1, abs(beta))
    return Expected(y, abs(y), factor, gradients=gradients)
