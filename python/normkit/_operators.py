"""The operators' signatures and documentation. The extension module does all their work."""

from collections.abc import Sequence
from typing import Literal, overload

from normkit import _native
from normkit._typing import AnyArray, ArrayT, Axis, Stream


def lp_normalize(
    x: ArrayT,
    *,
    p: float = 2,
    axis: Axis = -1,
    eps: float = 0.0,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT:
    """Divide x by its L1 or L2 norm: y = x / max(norm, eps), and 0 where that divisor is 0.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        p: 1 or 2.
        axis: The axis or axes that the norm is taken over.
        eps: The smallest divisor. PyTorch's `normalize` uses 1e-12.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, which is `out` if that is given.
    """
    return _native.lp_normalize(x, p, axis, eps, out, stream)


@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: bool,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: bool = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]:
    """Layer normalization: y = (x - mean) * rstd * weight + bias.

    Here rstd = 1 / sqrt(variance + eps), and the variance divides by N.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        weight: Of x's dtype or float32. With the shape of the normalized axes it lies along them.
            Otherwise it broadcasts against x, which needs x's full rank unless the normalized axes
            are the trailing ones.
        bias: As `weight`.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        eps: Added to the variance.
        return_stats: Whether to return the mean and rstd too.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, or `(y, mean, rstd)`. The statistics keep the normalized axes with length 1, and are
        float32, or float64 for a float64 x.
    """
    return _native.layer_norm(x, weight, bias, axis, eps, return_stats, out, stream)


def lrn(
    x: ArrayT,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    axis: int = 1,
    even_window: Literal["onnx", "torch"] = "onnx",
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT:
    """Local response normalization: y = x / (bias + alpha / size * sum(x**2)) ** beta.

    The sum runs over `size` neighbouring channels, clipped at both ends.

    Args:
        x: A float16, bfloat16, float32 or float64 array of rank 2 or more, with any strides.
        size: The number of channels in a window.
        alpha: The scale of the sum, at least 0.
        beta: The exponent.
        bias: Added to the scaled sum, at least 0.
        axis: The channel axis.
        even_window: Where a window of even size takes its extra channel: above ("onnx") or below
            ("torch").
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, which is `out` if that is given.
    """
    return _native.lrn(x, size, alpha, beta, bias, axis, even_window, out, stream)


@overload
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT: ...
@overload
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: bool,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: bool = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """Apply `layer_norm`'s formula with the caller's mean and variance.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        mean: Of any float type. It has x's shape, with the normalized axes of length 1 or left out.
        variance: As `mean`.
        weight: As for `layer_norm`.
        bias: As for `layer_norm`.
        axis: The axis or axes that the statistics were taken over.
        eps: Added to the variance.
        return_stats: Whether to return rstd = 1 / sqrt(variance + eps) too.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, or `(y, rstd)` with rstd as for `layer_norm`.
    """
    return _native.normalize(x, mean, variance, weight, bias, axis, eps, return_stats, out, stream)


def moments(
    x: ArrayT, *, axis: Axis = -1, dtype: object = None, stream: Stream | None = None
) -> tuple[ArrayT, ArrayT]:
    """Compute the mean and the variance (divided by N) of x.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        axis: The axis or axes to reduce.
        dtype: The results' type, float32 or float64, in any library's spelling. The default is
            float32, or float64 for a float64 x. A float32 mean can't hold the centre of a row
            whose spread is small beside it.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        `(mean, variance)`, with length 1 on the reduced axes. Those of an empty group are NaN.
    """
    return _native.moments(x, axis, dtype, stream)


def merge_moments(
    means: ArrayT,
    variances: AnyArray,
    counts: Sequence[int] | AnyArray,
    *,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Combine the moments of several parts into those of the whole.

    Args:
        means: The parts' means, stacked on axis 0.
        variances: The parts' variances, of the same shape.
        counts: The number of elements in each part: a list or tuple of integers, or an array on
            the CPU or on the device of `means`. An array on that device may instead have one count
            for each mean. Parts with count 0 are ignored.
        stream: The CUDA stream. The default is the current one of the library of `means`.

    Returns:
        `(mean, variance)`, shaped as one part: float64 if either input is, and otherwise float32.
    """
    return _native.merge_moments(means, variances, counts, stream)


@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: bool,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: bool = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT]:
    """Root-mean-square normalization: y = x * rstd * (weight + weight_offset).

    Here rstd = 1 / sqrt(mean(x**2) + eps).

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        weight: As for `layer_norm`.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        eps: Added to the mean square.
        weight_offset: Added to the weight. With no weight the factor is 1, whatever this is.
        return_stats: Whether to return rstd too.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, or `(y, rstd)` with rstd shaped and typed as for `layer_norm`.
    """
    return _native.rms_norm(x, weight, axis, eps, weight_offset, return_stats, out, stream)


@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: Literal[False] = False,
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: Literal[True],
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT, ArrayT]: ...
@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: bool,
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT, ArrayT]: ...
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    return_stats: bool = False,
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT, ArrayT]:
    """Add a residual to x, and apply `layer_norm` to the sum, in one call.

    The sum is rounded to x's dtype, and y has the same bits as `layer_norm` on it.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        residual: Of x's shape and dtype.
        weight: As for `layer_norm`.
        bias: As for `layer_norm`.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        eps: Added to the variance.
        return_stats: Whether to return the mean and rstd too.
        out: A pair: where to write y and the sum. Each has x's shape and dtype, and may be x or
            residual itself. `out=(x, residual)` is the usual fused add.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        `(y, sum)`, or `(y, sum, mean, rstd)` with the statistics as for `layer_norm`.
    """
    return _native.add_layer_norm(x, residual, weight, bias, axis, eps, return_stats, out, stream)


@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: Literal[False] = False,
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT]: ...
@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: Literal[True],
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: bool,
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT]: ...
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    return_stats: bool = False,
    out: tuple[ArrayT, ArrayT] | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT]:
    """Add a residual to x, and apply `rms_norm` to the sum, in one call.

    The sum is rounded to x's dtype, and y has the same bits as `rms_norm` on it.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        residual: Of x's shape and dtype.
        weight: As for `layer_norm`.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        eps: Added to the mean square.
        weight_offset: Added to the weight. With no weight the factor is 1, whatever this is.
        return_stats: Whether to return rstd too.
        out: A pair: where to write y and the sum. Each has x's shape and dtype, and may be x or
            residual itself. `out=(x, residual)` is the usual fused add.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        `(y, sum)`, or `(y, sum, rstd)` with rstd as for `rms_norm`.
    """
    return _native.add_rms_norm(
        x, residual, weight, axis, eps, weight_offset, return_stats, out, stream
    )


@overload
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    activation: Literal["silu"] | None = None,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT: ...
@overload
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    activation: Literal["silu"] | None = None,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    activation: Literal["silu"] | None = None,
    return_stats: bool,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    activation: Literal["silu"] | None = None,
    return_stats: bool = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]:
    """Group normalization: `layer_norm` over each of a sample's `groups` runs of channels.

    Args:
        x: A float16, bfloat16, float32 or float64 array of shape (N, C, ...), with any strides.
        groups: The number of groups, which divides C.
        weight: Of shape (C,), and x's dtype or float32.
        bias: As `weight`.
        eps: Added to the variance.
        activation: "silu" gives y / (1 + exp(-y)) in place of y.
        return_stats: Whether to return the mean and rstd too.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, or `(y, mean, rstd)`. The statistics have shape (N, groups), and are float32, or float64
        for a float64 x.
    """
    return _native.group_norm(x, groups, weight, bias, eps, activation, return_stats, out, stream)


@overload
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT: ...
@overload
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: bool,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: bool = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]:
    """Instance normalization: `layer_norm` over each channel of each sample.

    Args:
        x: A float16, bfloat16, float32 or float64 array of shape (N, C, ...), with any strides.
        weight: Of shape (C,), and x's dtype or float32.
        bias: As `weight`.
        eps: Added to the variance.
        return_stats: Whether to return the mean and rstd too.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, or `(y, mean, rstd)`. The statistics have shape (N, C), and are float32, or float64 for
        a float64 x.
    """
    return _native.instance_norm(x, weight, bias, eps, return_stats, out, stream)


@overload
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT: ...
@overload
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: bool,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    return_stats: bool = False,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]:
    """Batch normalization: y = (x - mean) / sqrt(variance + eps) * weight + bias, per channel.

    Args:
        x: A float16, bfloat16, float32 or float64 array of shape (N, C, ...), with any strides.
        mean: Of shape (C,) and any float type. Leave out both it and `variance` to use the batch's
            own, whose variance divides by N.
        variance: As `mean`.
        weight: Of shape (C,), and x's dtype or float32.
        bias: As `weight`.
        eps: Added to the variance.
        return_stats: Whether to return the mean and the variance that were used too.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, or `(y, mean, variance)`. The statistics are new arrays of shape (C,), and are float32,
        or float64 for a float64 x.
    """
    return _native.batch_norm(x, mean, variance, weight, bias, eps, return_stats, out, stream)


def mean_variance_normalize(
    x: ArrayT, *, axis: Axis = (0, 2, 3), out: ArrayT | None = None, stream: Stream | None = None
) -> ArrayT:
    """Standardize x as ONNX does: y = (x - mean) / (sqrt(variance) + 1e-9).

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: The CUDA stream. The default is the current one of x's library.

    Returns:
        y, which is `out` if that is given.
    """
    return _native.mean_variance_normalize(x, axis, out, stream)
