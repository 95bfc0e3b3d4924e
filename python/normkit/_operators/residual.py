"""The operators that add a residual before they normalize."""

from typing import Literal, overload

from normkit import _native
from normkit._typing import AnyArray, ArrayT, Axis, Stream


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
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
        return_stats: Whether to return the mean and rstd too.
        out: A pair: where to write y and the sum. Each has x's shape and dtype, and may be x or
            residual itself. `out=(x, residual)` is the usual fused add. None in the pair stands
            for a new array.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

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
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
    out: tuple[ArrayT | None, ArrayT | None] | None = None,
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
        return_stats: Whether to return rstd too.
        out: A pair: where to write y and the sum. Each has x's shape and dtype, and may be x or
            residual itself. `out=(x, residual)` is the usual fused add. None in the pair stands
            for a new array.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            x's library.

    Returns:
        `(y, sum)`, or `(y, sum, rstd)` with rstd as for `rms_norm`.
    """
    return _native.add_rms_norm(
        x, residual, weight, axis, eps, weight_offset, return_stats, out, stream
    )
