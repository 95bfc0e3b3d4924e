"""The operators that normalize along the axes that the caller chooses."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from normkit._keywords import AnyOperand, AxisKeywords, Quantize, Quantized, Rope
from normkit._operators import from_table
from normkit._typing import Activation, AnyArray, ArrayT, Axis, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _LpKeywords(AxisKeywords, total=False):
    p: float


class _AddLayerKeywords(AxisKeywords, total=False):
    x_scale: AnyOperand | None


class _LayerKeywords(_AddLayerKeywords, total=False):
    rope: Rope | None


class _AddRmsKeywords(_AddLayerKeywords, total=False):
    weight_offset: float


class _RmsKeywords(_AddRmsKeywords, total=False):
    rope: Rope | None


@overload
def lp_normalize(
    x: ArrayT, *, quantize: None = None, out: ArrayT | None = None, **keywords: Unpack[_LpKeywords]
) -> ArrayT: ...
@overload
def lp_normalize(
    x: AnyArray,
    *,
    quantize: Quantize,
    out: Quantized | None = None,
    **keywords: Unpack[_LpKeywords],
) -> Quantized: ...
@overload
def lp_normalize(
    x: AnyArray, *, quantize: Quantize | None, out: object = None, **keywords: Unpack[_LpKeywords]
) -> Any: ...
@from_table
def lp_normalize(
    x: AnyArray,
    *,
    p: float = 2,
    axis: Axis = -1,
    eps: float = 0.0,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
    quantize: Quantize | None = None,
    out: object = None,
    stream: Stream | None = None,
) -> object:
    """Divide x by its L1 or L2 norm: y = x / max(norm, eps), and 0 where that divisor is 0.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        p: 1 or 2.
        axis: The axis or axes that the norm is taken over.
        eps: The smallest divisor. PyTorch's `normalize` uses 1e-12.
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        quantize: As for `layer_norm`.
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
    quantize: None = None,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[_LayerKeywords],
) -> ArrayT: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[_LayerKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[_LayerKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def layer_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: Quantize,
    return_stats: Literal[False] = False,
    out: Quantized | None = None,
    **keywords: Unpack[_LayerKeywords],
) -> Quantized: ...
@overload
def layer_norm(
    x: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: Quantize | None,
    return_stats: bool = False,
    out: object = None,
    **keywords: Unpack[_LayerKeywords],
) -> Any: ...
@from_table
def layer_norm(
    x: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    rope: Rope | None = None,
    dtype: object = None,
    quantize: Quantize | None = None,
    return_stats: bool = False,
    out: object = None,
    stream: Stream | None = None,
) -> object:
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
        x_scale: As `scale`, but it multiplies x before the statistics are taken.
        scale: Multiplies y, after the bias. An `Operand`, or an array of x's dtype or float32
            that broadcasts against x by NumPy's rule.
        shift: As `scale`, and added after it.
        activation: Applied to y before it is rounded: "silu", "sigmoid", "tanh", "relu",
            "leaky_relu", "gelu" or "gelu_tanh".
        negative_slope: The slope of "leaky_relu" below 0.
        rope: Rotates y after the activation. The norm must be over the last axis.
        dtype: y's type, in any library's spelling: x's, which is the default, float32 for a 16-bit
            x, or a 16-bit type for a float32 x.
        quantize: Puts a `Quantized` in y's place, among the results and in `out`. The norm must be
            over the last axis.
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
    quantize: None = None,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> ArrayT: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
@overload
def rms_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    *,
    quantize: Quantize,
    return_stats: Literal[False] = False,
    out: Quantized | None = None,
    **keywords: Unpack[_RmsKeywords],
) -> Quantized: ...
@overload
def rms_norm(
    x: AnyArray,
    weight: AnyArray | None = None,
    *,
    quantize: Quantize | None,
    return_stats: bool = False,
    out: object = None,
    **keywords: Unpack[_RmsKeywords],
) -> Any: ...
@from_table
def rms_norm(
    x: AnyArray,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    rope: Rope | None = None,
    dtype: object = None,
    quantize: Quantize | None = None,
    return_stats: bool = False,
    out: object = None,
    stream: Stream | None = None,
) -> object:
    """Root-mean-square normalization: y = x * rstd * (weight + weight_offset).

    Here rstd = 1 / sqrt(mean(x**2) + eps).

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        weight: As for `layer_norm`.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        eps: Added to the mean square.
        weight_offset: Added to the weight. With no weight the factor is 1, whatever this is.
        x_scale: As for `layer_norm`.
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        rope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        quantize: As for `layer_norm`.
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
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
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
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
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
    quantize: None = None,
    return_stats: Literal[False] = False,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddLayerKeywords],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: Literal[True],
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddLayerKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT, ArrayT]: ...
@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: bool,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddLayerKeywords],
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT, ArrayT]: ...
@overload
def add_layer_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: Quantize,
    return_stats: Literal[False] = False,
    out: tuple[Quantized | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddLayerKeywords],
) -> tuple[Quantized, ArrayT]: ...
@overload
def add_layer_norm(
    x: AnyArray,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    quantize: Quantize | None,
    return_stats: bool = False,
    out: object = None,
    **keywords: Unpack[_AddLayerKeywords],
) -> Any: ...
@from_table
def add_layer_norm(
    x: AnyArray,
    residual: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
    quantize: Quantize | None = None,
    return_stats: bool = False,
    out: object = None,
    stream: Stream | None = None,
) -> object:
    """Add a residual to x, and apply `layer_norm` to the sum, in one call.

    The sum is rounded to the residual's dtype, and y has the same bits as `layer_norm` on it.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        residual: Of x's shape. It has x's dtype, or float32 beside a 16-bit x.
        weight: As for `layer_norm`.
        bias: As for `layer_norm`.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        eps: Added to the variance.
        x_scale: As `scale`, but it multiplies x before the residual is added.
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm` on the sum.
        quantize: As for `layer_norm`.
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
    quantize: None = None,
    return_stats: Literal[False] = False,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddRmsKeywords],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: Literal[True],
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddRmsKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    quantize: None = None,
    return_stats: bool,
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddRmsKeywords],
) -> tuple[ArrayT, ArrayT] | tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def add_rms_norm(
    x: ArrayT,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    quantize: Quantize,
    return_stats: Literal[False] = False,
    out: tuple[Quantized | None, ArrayT | None] | None = None,
    **keywords: Unpack[_AddRmsKeywords],
) -> tuple[Quantized, ArrayT]: ...
@overload
def add_rms_norm(
    x: AnyArray,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    quantize: Quantize | None,
    return_stats: bool = False,
    out: object = None,
    **keywords: Unpack[_AddRmsKeywords],
) -> Any: ...
@from_table
def add_rms_norm(
    x: AnyArray,
    residual: AnyArray,
    weight: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    weight_offset: float = 0.0,
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
    quantize: Quantize | None = None,
    return_stats: bool = False,
    out: object = None,
    stream: Stream | None = None,
) -> object:
    """Add a residual to x, and apply `rms_norm` to the sum, in one call.

    The sum is rounded to the residual's dtype, and y has the same bits as `rms_norm` on it.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        residual: Of x's shape. It has x's dtype, or float32 beside a 16-bit x.
        weight: As for `layer_norm`.
        axis: The axis or axes to normalize: exactly those, as in NumPy.
        eps: Added to the mean square.
        weight_offset: Added to the weight. With no weight the factor is 1, whatever this is.
        x_scale: As `scale`, but it multiplies x before the residual is added.
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm` on the sum.
        quantize: As for `layer_norm`.
        return_stats: Whether to return rstd too.
        out: A pair: where to write y and the sum. Each has x's shape and its result's type, and
            may be x or residual itself. `out=(x, residual)` is the usual fused add. None in the
            pair stands for a new array.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        `(y, sum)`, or `(y, sum, rstd)` with rstd as for `rms_norm`.
    """
