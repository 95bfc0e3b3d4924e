"""The operators in long double, with their error bounds. It shares no code with normkit."""

from dataclasses import dataclass

import numpy as np

Axis = int | tuple[int, ...]

# For every type but float64. The `backend` fixture sets WebGPU's own while a test runs there.
tolerance = 1e-6

# Significand bits and the exponent of the smallest normal number.
_SIXTEEN_BIT_FORMATS = {"float16": (11, -14), "bfloat16": (8, -126)}


@dataclass(frozen=True)
class Expected:
    """An exact result, and the scale that the tolerance is multiplied by."""

    value: np.ndarray
    scale: np.ndarray

    def check(self, actual: np.ndarray, *, computed_in: str | None = None) -> None:
        """Assert the error bound, for arithmetic on `computed_in`, or else on the result's type."""
        assert actual.shape == self.value.shape
        name = actual.dtype.name
        bound = (2e-15 if (computed_in or name) == "float64" else tolerance) * self.scale
        if name in _SIXTEEN_BIT_FORMATS:
            bits, lowest = _SIXTEEN_BIT_FORMATS[name]
            magnitude = np.maximum(np.abs(self.value) + bound, 2.0**lowest)
            bound = bound + np.ldexp(0.5, np.frexp(magnitude)[1] - bits)
        if name != "float16":  # Other subnormal results may be zero.
            bound = bound + np.finfo("float64" if name == "float64" else "float32").tiny
        np.testing.assert_array_equal(np.isnan(widen(actual)), np.isnan(self.value))
        wrong = np.abs(widen(actual) - self.value) > bound
        assert not wrong.any(), f"got {actual[wrong][:4]}, expected {self.value[wrong][:4]}"


def widen(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).astype(np.float64).astype(np.longdouble)


def _axes(x: np.ndarray, axis: Axis) -> tuple[int, ...]:
    return tuple(sorted(int(a) % x.ndim for a in np.atleast_1d(axis)))


def _along(x: np.ndarray, axis: Axis, parameter: np.ndarray | None, default: int) -> np.ndarray:
    if parameter is None:
        return np.asarray(default, np.longdouble)
    axes = _axes(x, axis)
    if parameter.shape == tuple(x.shape[a] for a in axes):
        parameter = parameter.reshape([n if a in axes else 1 for a, n in enumerate(x.shape)])
    return widen(parameter)


def _centre(x: np.ndarray, axis: Axis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x - mean, the mean and the variance. Even long double needs to centre twice."""
    first = widen(x).mean(axis, keepdims=True)
    correction = (widen(x) - first).mean(axis, keepdims=True)
    centred = widen(x) - first - correction
    return centred, first + correction, (centred**2).mean(axis, keepdims=True)


def _expected_moments(mean: np.ndarray, variance: np.ndarray) -> tuple[Expected, Expected]:
    return Expected(mean, np.abs(mean) + np.sqrt(variance)), Expected(variance, 2 * variance)


def _affine(
    centred: np.ndarray,
    variance: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    axis: Axis,
    eps: float,
) -> tuple[Expected, Expected]:
    rstd = 1 / np.sqrt(variance + eps)
    unit = centred * rstd
    factor, offset = _along(centred, axis, weight, 1), _along(centred, axis, bias, 0)
    scale = np.abs(factor) * np.maximum(1, np.abs(unit)) + np.abs(offset)
    return Expected(unit * factor + offset, scale), Expected(rstd, 2 * rstd)


def moments(x: np.ndarray, *, axis: Axis = -1) -> tuple[Expected, Expected]:
    return _expected_moments(*_centre(x, axis)[1:])


def merge_moments(
    means: np.ndarray, variances: np.ndarray, counts: list[int]
) -> tuple[Expected, Expected]:
    used = np.asarray(counts) > 0
    shares = widen(np.asarray(counts)[used]).reshape((-1,) + (1,) * (means.ndim - 1)) / sum(counts)
    mean = (shares * widen(means[used])).sum(0)
    variance = (shares * (widen(variances[used]) + (widen(means[used]) - mean) ** 2)).sum(0)
    return _expected_moments(np.asarray(mean), np.asarray(variance))


def layer_norm(
    x: np.ndarray,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
) -> tuple[Expected, Expected, Expected]:
    centred, mean, variance = _centre(x, axis)
    y, rstd = _affine(centred, variance, weight, bias, axis, eps)
    return y, _expected_moments(mean, variance)[0], rstd


def normalize(
    x: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
) -> tuple[Expected, Expected]:
    shape = [1 if a in _axes(x, axis) else n for a, n in enumerate(x.shape)]
    centred = widen(x) - widen(mean).reshape(shape)
    return _affine(centred, widen(variance).reshape(shape), weight, bias, axis, eps)


def lp_normalize(x: np.ndarray, *, p: int = 2, axis: Axis = -1, eps: float = 0.0) -> Expected:
    total = (np.abs(widen(x)) ** p).sum(axis, keepdims=True)
    divisor = np.maximum(np.sqrt(total) if p == 2 else total, eps)
    y = np.divide(widen(x), divisor, out=np.zeros(x.shape, np.longdouble), where=divisor != 0)
    return Expected(y, np.abs(y))


def lrn(
    x: np.ndarray,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    axis: int = 1,
    even_window: str = "onnx",
) -> Expected:
    below = (size - 1) // 2 if even_window == "onnx" else size // 2
    channels = np.moveaxis(widen(x), axis, 0)
    windows = [channels[max(c - below, 0) : c - below + size] for c in range(len(channels))]
    sums = np.stack([(window**2).sum(0) for window in windows])
    y = np.moveaxis(channels / (bias + np.longdouble(alpha) / size * sums) ** beta, 0, axis)
    return Expected(y, 4 * max(1, abs(beta)) * np.abs(y))


def rms_norm(
    x: np.ndarray,
    weight: np.ndarray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
) -> tuple[Expected, Expected]:
    rstd = 1 / np.sqrt((widen(x) ** 2).mean(axis, keepdims=True) + eps)
    factor = 1 if weight is None else _along(x, axis, weight, 1) + weight_offset
    y = widen(x) * rstd * factor
    return Expected(y, np.abs(y)), Expected(rstd, 2 * rstd)


def rounded_sum(x: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Rounding twice does no harm: float64 has over twice the bits of any narrower type."""
    return (x.astype(np.float64) + residual.astype(np.float64)).astype(x.dtype)


def _reshaped(exact: Expected, shape: tuple[int, ...]) -> Expected:
    return Expected(exact.value.reshape(shape), exact.scale.reshape(shape))


def group_norm(
    x: np.ndarray,
    groups: int,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    *,
    eps: float = 1e-5,
    activation: str | None = None,
) -> tuple[Expected, Expected, Expected]:
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    affine = [None if p is None else p.reshape(1, groups, -1, 1) for p in (weight, bias)]
    y, mean, rstd = layer_norm(grouped, *affine, axis=(2, 3), eps=eps)
    if activation == "silu":
        y = Expected(y.value / (1 + np.exp(-y.value)), 4 * y.scale)
    shape = (len(x), groups)
    return _reshaped(y, x.shape), _reshaped(mean, shape), _reshaped(rstd, shape)


def instance_norm(
    x: np.ndarray,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    *,
    eps: float = 1e-5,
) -> tuple[Expected, Expected, Expected]:
    return group_norm(x, x.shape[1], weight, bias, eps=eps)


def batch_norm(
    x: np.ndarray,
    mean: np.ndarray | None = None,
    variance: np.ndarray | None = None,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    *,
    eps: float = 1e-5,
) -> tuple[Expected, Expected, Expected]:
    axes = (0, *range(2, x.ndim))
    along = (1, -1, *[1] * (x.ndim - 2))
    if mean is None:
        centred, centre, spread = _centre(x, axes)
    else:
        centre, spread = widen(mean).reshape(along), widen(variance).reshape(along)
        centred = widen(x) - centre
    affine = [None if p is None else p.reshape(along) for p in (weight, bias)]
    y, _ = _affine(centred, spread, *affine, axes, eps)
    return y, *_expected_moments(centre.ravel(), spread.ravel())


def mean_variance_normalize(
    x: np.ndarray, *, axis: Axis = (0, 2, 3), eps: float = 1e-9
) -> Expected:
    centred, _, variance = _centre(x, axis)
    y = centred / (np.sqrt(variance) + eps)
    return Expected(y, np.maximum(1, np.abs(y)))


def check_all(expected: tuple[Expected, ...], actual: tuple[np.ndarray, ...]) -> None:
    for exact, result in zip(expected, actual, strict=True):
        exact.check(result)
