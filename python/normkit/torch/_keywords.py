"""Reads the keywords for a norm's neighbours into the table's tensors and options."""

import numbers
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from normkit._arguments import dtype_name
from normkit._keywords import Operand, Quantize, Rope
from normkit.torch._activations import ACTIVATIONS
from normkit.torch._checks import read_count, read_real, require_tensors
from normkit.torch._jacobians import wide_dtype

AnyOperand: TypeAlias = Tensor | float | Operand

EPILOGUE = ("activation", "negative_slope", "dtype")
MODULATED = ("scale", "shift")
OPERANDS = ("x_scale", *MODULATED)
#: By their names in the table. Older releases of PyTorch lack the last.
QUANTIZED_TYPES = {name: getattr(torch, name) for name in ("float8_e4m3fn", "float8_e5m2", "int8")}
SCALE_TYPES = {"float32": torch.float32, "e8m0": getattr(torch, "float8_e8m0fnu", torch.uint8)}


def keywords_of(
    neighbours: tuple[str, ...], added: tuple[Any, ...], **others: Any
) -> dict[str, Any]:
    """Return a function's keywords by name. `added` has the epilogue, and then `neighbours`."""
    return dict(zip((*EPILOGUE, *neighbours), added, strict=True)) | others


def overriders(keywords: dict[str, Any], *tensors: Any) -> tuple[Any, ...]:
    """Return all of a call's tensors if `__torch_function__` must see it, and otherwise none."""
    if is_dynamo_compiling():
        return ()
    for value in keywords.values():
        if value is not None:
            tensors += tuple(value) if isinstance(value, (Operand, Rope, Quantize)) else (value,)
    return tensors if has_torch_function(tensors) else ()


def read_neighbours(operation: str, x: Tensor, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for those that are given, in the types of the operators' schemas."""
    found: dict[str, Any] = {}
    for name in OPERANDS:
        if keywords.get(name) is not None:
            found.update(_read_operand(operation, name, x, keywords[name]))
    if keywords.get("rope") is not None:
        found.update(_read_rope(operation, x, keywords["rope"]))
    if keywords.get("quantize") is not None:
        found.update(_read_quantize(operation, x, keywords["quantize"]))
    return found


def _require_type(operation: str, name: str, value: Any, kind: type, expected: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"{operation}: {name} has type {type(value).__name__}, but must be {expected}"
        )


def _read_floats(operation: str, name: str, x: Tensor, value: Any) -> Tensor:
    if not isinstance(value, Tensor) and isinstance(value, (float, int, numbers.Real)):
        return x.new_full((), value, dtype=wide_dtype(x))
    _require_type(operation, name, value, Tensor, "a tensor")
    require_tensors(operation, x, **{name: value})
    return value


def _require_broadcast(operation: str, name: str, own: Any, against: Any) -> None:
    """The kernels check this too, but PyTorch's operations in their place would enlarge y."""
    pairs = zip(reversed(own), reversed(against), strict=False)
    if len(own) > len(against) or any(one != other and one != 1 for one, other in pairs):
        raise ValueError(
            f"{operation}: {name} has shape {tuple(own)}, but must broadcast to {tuple(against)}"
        )


def _read_operand(operation: str, name: str, x: Tensor, given: Any) -> dict[str, Any]:
    array, offset, activation = given if isinstance(given, Operand) else (given, 0.0, None)
    array = _read_floats(operation, name, x, array)
    _require_broadcast(operation, name, array.shape, x.shape)
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(
            f"{operation}: {name}_activation is {activation!r}, but must be None or one of "
            f"{', '.join(ACTIVATIONS)}"
        )
    return {
        name: array if array.dtype in (x.dtype, torch.float32) else array.to(wide_dtype(x)),
        f"{name}_offset": read_real(operation, f"{name}_offset", offset, may_be_negative=True),
        f"{name}_activation": activation,
    }


def _read_rope(operation: str, x: Tensor, rope: Any) -> dict[str, Any]:
    _require_type(operation, "rope", rope, Rope, "a normkit.Rope or None")
    cos, sin, positions, interleaved = rope
    cos, sin = _read_floats(operation, "cos", x, cos), _read_floats(operation, "sin", x, sin)
    if cos.shape != sin.shape or cos.dim() == 0 or 2 * cos.shape[-1] > x.shape[-1]:
        raise ValueError(
            f"{operation}: cos and sin have shapes {tuple(cos.shape)} and {tuple(sin.shape)}, but "
            f"must have one, whose last axis is at most half that of input {tuple(x.shape)}"
        )
    if positions is None:
        _require_broadcast(operation, "cos without its last axis", cos.shape[:-1], x.shape[:-1])
    else:
        _require_type(operation, "positions", positions, Tensor, "a tensor")
        _require_broadcast(operation, "positions", positions.shape, x.shape[:-1])
    return {"cos": cos, "sin": sin, "positions": positions, "interleaved": bool(interleaved)}


def _read_type(operation: str, name: str, given: Any, types: dict[str, torch.dtype]) -> str:
    for own, dtype in types.items():
        if given is dtype or (isinstance(given, str) and given == own):
            return own
    for own, dtype in types.items():
        if dtype_name(given) == dtype_name(dtype):
            return own
    raise ValueError(f"{operation}: {name} is {given!r}, but must be one of {', '.join(types)}")


def _read_quantize(operation: str, x: Tensor, quantize: Any) -> dict[str, Any]:
    _require_type(operation, "quantize", quantize, Quantize, "a normkit.Quantize or None")
    dtype, block, scale, scale_dtype, min_amax, keep = quantize
    if (block is None) != (scale is not None):
        expected = "'row', 32, 64 or 128 without a scale" if scale is None else "None with a scale"
        raise ValueError(f"{operation}: quantize.block is {block!r}, but must be {expected}")
    return {
        "values_dtype": _read_type(operation, "quantize.dtype", dtype, QUANTIZED_TYPES),
        "block": 0 if block in (None, "row") else read_count(operation, "quantize.block", block),
        "given_scale": (
            None if scale is None else _read_floats(operation, "quantize.scale", x, scale).float()
        ),
        "scale_dtype": _read_type(operation, "scale_dtype", scale_dtype, SCALE_TYPES),
        "min_amax": read_real(operation, "min_amax", min_amax),
        "keep": bool(keep),
    }
