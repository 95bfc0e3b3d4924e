"""What a norm's neighbours are given as. The extension module reads the members by position."""

from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from normkit._typing import Activation, AnyArray, Axis, Stream


class Operand(NamedTuple):
    """As `scale`, `shift` or `x_scale`: activation(array + offset), computed in float32 or wider.

    Args:
        array: Of x's dtype or float32. It broadcasts against x by NumPy's rule.
        offset: Added to it.
        activation: As for `layer_norm`. "leaky_relu" takes the call's `negative_slope`.
    """

    array: AnyArray | float
    offset: float = 0.0
    activation: Activation | None = None


class Rope(NamedTuple):
    """Turns each pair (a, b) of y's last axis into (a * cos - b * sin, a * sin + b * cos).

    Args:
        cos: Its last axis is half the rotated width; further columns of y pass through. Its other
            axes broadcast against x's, or with `positions` there is one other, which those index.
        sin: Of the same shape.
        positions: Integers that broadcast against x without its last axis. One outside the tables
            gives a row of NaN.
        interleaved: Whether column 2i pairs with 2i + 1, rather than column i with i + half.
    """

    cos: AnyArray
    sin: AnyArray
    positions: AnyArray | None = None
    interleaved: bool = False


class Quantize(NamedTuple):
    """Returns y / d, rounded to nearest even and saturated, as a `Quantized` in y's place.

    Args:
        dtype: "float8_e4m3fn", "float8_e5m2" or "int8", in any library's spelling.
        block: What shares a divisor d: each "row", or 32, 64 or 128 columns of it. Then
            d = max(the block's largest magnitude, `min_amax`) / the type's largest value. With
            None, d is `scale`.
        scale: One float32 on x's device.
        scale_dtype: "float32", or "e8m0", for which d is rounded up to a power of two.
        min_amax: Keeps d from 0.
        keep: Whether to return y too.
    """

    dtype: object
    block: Literal["row", 32, 64, 128] | None = "row"
    scale: AnyArray | float | None = None
    scale_dtype: object = "float32"
    min_amax: float = 1e-10
    keep: bool = False


class Quantized(NamedTuple):
    """A quantized y. As `out`, a member that is None stands for a new array.

    Args:
        values: y / d, in x's shape.
        scales: d, of shape (..., blocks). None under a given scale.
        unquantized: y itself. None unless `keep` is set.
    """

    values: Any
    scales: Any = None
    unquantized: Any = None


AnyOperand: TypeAlias = AnyArray | float | Operand


class NormKeywords(TypedDict, total=False):
    """What the overloads of every norm share."""

    eps: float
    scale: AnyOperand | None
    shift: AnyOperand | None
    activation: Activation | None
    negative_slope: float
    dtype: object
    stream: Stream | None


class AxisKeywords(NormKeywords, total=False):
    axis: Axis
