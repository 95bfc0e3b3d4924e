"""The operators that normalize along the axes that the caller chooses."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

from normkit._operators import from_table
from normkit._typing import Activation, AnyArray, ArrayT, Axis, AxisKeywords, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _RmsKeywords(AxisKeywords, total=False):
    weight_offset: float


@from_table
def lp_normalize(
    x: ArrayT,
    *,
    p: float = 2,
    axis: Axis = -1,
    eps: float = 0.0,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT:
    """Divide x by its L1 or L2 norm: y = x / max(norm, eps), and 0 where that divisor is 0.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        p: 1 or 2.
        axis: The axis or axes that the norm is taken over.
        eps: The smallest divisor. PyTorch's `normalize` uses 1e-12.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, which is `out` if that is given.
    """


@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[AxisKeywords],
) -> ArrayT: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[AxisKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[AxisKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
@from_table
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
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
        activation: Applied to y before it is rounded: "silu", "sigmoid", "tanh", "relu",
            "leaky_relu", "gelu" or "gelu_tanh".
        negative_slope: The slope of "leaky_relu" below 0.
        dtype: y's type, in any library's spelling: x's, which is the default, float32 for a 16-bit
            x, or a 16-bit type for a float32 x.
        return_stats: Whether to return the mean and rstd too.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, mean, rstd)`. The statistics keep the normalized axes with length 1, and are
        float32, or float64 for a float64 x.
    """


@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> ArrayT: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
@from_table
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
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
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        return_stats: Whether to return rstd too.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, rstd)` with rstd shaped and typed as for `layer_norm`.
    """


@from_table
def mean_variance_normalize(
    x: ArrayT,
    *,
    axis: Axis = (0, 2, 3),
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
    out: ArrayT | None = None,
    stream: Stream | None = None,
) -> ArrayT:
    """Standardize x as ONNX does: y = (x - mean) / (sqrt(variance) + 1e-9).

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, which is `out` if that is given.
    """


@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[AxisKeywords],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[AxisKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT, ArrayT]: ...
@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: bool,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[AxisKeywords],
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT, ArrayT]: ...
@from_table
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
    return_stats: bool = False,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        return_stats: Whether to return the mean and rstd too.
        out: A pair: where to write y and the sum. Each has x's shape and its result's type, and
            may be x or residual itself. `out=(x, residual)` is the usual fused add. None in the
            pair stands for a new array.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        `(y, sum)`, or `(y, sum, mean, rstd)` with the statistics as for `layer_norm`.
    """


@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    return_stats: bool,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT]: ...
@from_table
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
    return_stats: bool = False,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        return_stats: Whether to return rstd too.
        out: A pair: where to write y and the sum. Each has x's shape and its result's type, and
            may be x or residual itself. `out=(x, residual)` is the usual fused add. None in the
            pair stands for a new array.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        `(y, sum)`, or `(y, sum, rstd)` with rstd as for `rms_norm`.
    """
