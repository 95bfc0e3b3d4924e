"""The operators for arrays with a channel axis."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

from normkit._keywords import AnyOperand, NormKeywords
from normkit._operators import from_table
from normkit._typing import Activation, AnyArray, ArrayT, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _BatchKeywords(NormKeywords, total=False):
    running_mean: AnyArray | None
    running_variance: AnyArray | None
    momentum: float


@from_table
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
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, which is `out` if that is given.
    """


@overload
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[NormKeywords],
) -> ArrayT: ...
@overload
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[NormKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[NormKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
@from_table
def group_norm(
    x: ArrayT,
    groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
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
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        return_stats: Whether to return the mean and rstd too.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, mean, rstd)`. The statistics have shape (N, groups), and are float32, or float64
        for a float64 x.
    """


@overload
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[NormKeywords],
) -> ArrayT: ...
@overload
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[NormKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[NormKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
@from_table
def instance_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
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
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        return_stats: Whether to return the mean and rstd too.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, mean, rstd)`. The statistics have shape (N, C), and are float32, or float64 for
        a float64 x.
    """


@overload
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[_BatchKeywords],
) -> ArrayT: ...
@overload
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[_BatchKeywords],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
@overload
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[_BatchKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT, ArrayT]: ...
@from_table
def batch_norm(
    x: ArrayT,
    mean: AnyArray | None = None,
    variance: AnyArray | None = None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    eps: float = 1e-5,
    running_mean: AnyArray | None = None,
    running_variance: AnyArray | None = None,
    momentum: float = 0.1,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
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
        running_mean: Of shape (C,) and any float type, without `mean`. It is updated in place, to
            (1 - momentum) * itself + momentum * the batch's.
        running_variance: As `running_mean`, from the batch's variance divided by N - 1.
        momentum: The batch's share in those two.
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        return_stats: Whether to return the mean and the variance that were used too.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, mean, variance)`. The statistics are new arrays of shape (C,), and are float32,
        or float64 for a float64 x.
    """
