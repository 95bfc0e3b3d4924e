"""Layer normalization in separate steps: taking statistics, merging them and applying them."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, overload

from normkit._keywords import AnyOperand, AxisKeywords
from normkit._operators import from_table
from normkit._typing import Activation, AnyArray, ArrayT, Axis, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


@from_table
def moments(
    x: ArrayT, *, axis: Axis = -1, dtype: object = None, stream: Stream | None = None
) -> tuple[ArrayT, ArrayT]:
    """Compute the mean and the variance (divided by N) of x.

    Args:
        x: A float16, bfloat16, float32 or float64 array with any strides.
        axis: The axis or axes to reduce.
        dtype: The results' type, float32 or float64, in any library's spelling. The default is
            float64, except on WebGPU and for JAX without `jax_enable_x64`, which lack it. A float32
            mean can't hold the centre of a row whose spread is small beside it, nor a float32
            variance that of values from about 2e19 on.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        `(mean, variance)`, with length 1 on the reduced axes. Those of an empty group are NaN.
    """


@from_table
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
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            the library of `means`.

    Returns:
        `(mean, variance)`, shaped as one part: float64 if either input is, and otherwise float32.
    """


@overload
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[False] = False,
    out: ArrayT | None = None,
    **keywords: Unpack[AxisKeywords],
) -> ArrayT: ...
@overload
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: Literal[True],
    out: ArrayT | None = None,
    **keywords: Unpack[AxisKeywords],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    return_stats: bool,
    out: ArrayT | None = None,
    **keywords: Unpack[AxisKeywords],
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
@from_table
def normalize(
    x: ArrayT,
    mean: AnyArray,
    variance: AnyArray,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    dtype: object = None,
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
        scale: As for `layer_norm`.
        shift: As for `layer_norm`.
        activation: As for `layer_norm`.
        negative_slope: As for `layer_norm`.
        dtype: y's type, as for `layer_norm`.
        return_stats: Whether to return rstd = 1 / sqrt(variance + eps) too.
        out: Where to write y. It has x's shape and y's type, and may be x itself.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        y, or `(y, rstd)` with rstd as for `layer_norm`.
    """
