"""The operators that normalize along the axes that the caller chooses."""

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
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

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
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, mean, rstd)`. The statistics keep the normalized axes with length 1, and are
        float32, or float64 for a float64 x.
    """
    return _native.layer_norm(x, weight, bias, axis, eps, return_stats, out, stream)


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
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, rstd)` with rstd shaped and typed as for `layer_norm`.
    """
    return _native.rms_norm(x, weight, axis, eps, weight_offset, return_stats, out, stream)


def mean_variance_normalize(
    x: ArrayT, *, axis: Axis = (0, 2, 3), out: ArrayT | None = None, stream: Stream | None = None
) -> ArrayT:
    """Standardize x as ONNX does: y = (x - mean) / (sqrt(variance) + 1e-9).

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        out: Where to write y. It has x's shape and dtype, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, which is `out` if that is given.
    """
    return _native.mean_variance_normalize(x, axis, out, stream)
