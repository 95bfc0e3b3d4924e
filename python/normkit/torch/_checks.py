"""Reads the functions' arguments, and refuses bad ones by the names that the caller knows."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from normkit._arguments import float_dtype_name
from normkit._libraries.torch import require_within_storage
from normkit._native import torch_are_plain_floats

#: The activation and, unless all three have their defaults, its negative slope and y's type.
Epilogue = tuple[Any, ...]

_KERNEL_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def unusual_kind(tensor: Tensor) -> str | None:
    """Return what a tensor is, if it is of a kind that no kernel takes."""
    if tensor.is_nested:
        return "a nested tensor"
    if tensor.layout != torch.strided:
        return f"a tensor with layout {tensor.layout}"
    if tensor.is_quantized:
        return "a quantized tensor"
    if hasattr(tensor, "device_mesh"):  # Importing DTensor is slow, and not every build has it.
        return "a DTensor"
    return None


def _require_tensor(operation: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{operation}: {name} has type {type(value).__name__}, but must be a tensor"
        )
    if kind := unusual_kind(value):
        raise TypeError(f"{operation}: {name} is {kind}, but must be an ordinary dense tensor")
    if value.dtype not in _KERNEL_TYPES:
        raise TypeError(
            f"{operation}: {name} has dtype {value.dtype}, but must be float16, bfloat16, float32 "
            "or float64"
        )
    if not is_dynamo_compiling():
        # The kernels check this too, but PyTorch's copies and casts on the way to them don't.
        require_within_storage(f"{operation}: {name}", value)


def require_tensors(operation: str, x: Tensor, **optional: Tensor | None) -> None:
    if not is_dynamo_compiling() and torch_are_plain_floats(x, *optional.values()):
        return
    _require_tensor(operation, "input", x)
    device = x.device
    for name, value in optional.items():
        if value is None:
            continue
        _require_tensor(operation, name, value)
        if value.device != device:
            raise ValueError(f"{operation}: {name} is on {value.device}, but input is on {device}")


def as_number(value: Any) -> Any:
    """PyTorch takes a tensor of rank 0 for a number, unless it needs a gradient."""
    if isinstance(value, Tensor) and value.dim() == 0 and not value.requires_grad:
        return value.item()
    return value


def read_real(operation: str, name: str, value: Any, *, may_be_negative: bool = False) -> Any:
    value = as_number(value)
    if not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(
            f"{operation}: {name} has type {type(value).__name__}, but must be a real number"
        )
    number: Any = value
    if not -math.inf < number < math.inf or (number < 0 and not may_be_negative):
        expected = "finite" if may_be_negative else "finite and not negative"
        raise ValueError(f"{operation}: {name} is {value}, but must be {expected}")
    return value


def read_epilogue(operation: str, activation: Any, negative_slope: Any, dtype: Any) -> Epilogue:
    """Return them in the types of the operators' schemas. The kernels check their values."""
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"{operation}: activation is {activation!r}, but must be None or a name")
    if dtype is not None and dtype not in _KERNEL_TYPES:
        dtype = getattr(torch, float_dtype_name(operation, dtype))
    if not isinstance(negative_slope, float):
        negative_slope = read_real(
            operation, "negative_slope", negative_slope, may_be_negative=True
        )
    if activation is None and dtype is None and negative_slope == 0.01:
        return (None,)  # Autograd takes time for each argument.
    return activation, negative_slope, dtype


def _read_integer(operation: str, name: str, value: Any, expected: str = "an int") -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(
            f"{operation}: {name} has type {type(value).__name__}, but must be {expected}"
        )
    return value if isinstance(value, (int, torch.SymInt)) else operator.index(value)


def read_count(operation: str, name: str, value: Any) -> int:
    count = _read_integer(operation, name, value)
    if count < 1:
        raise ValueError(f"{operation}: {name} is {count}, but must be 1 or more")
    return count


def read_dim(operation: str, x: Tensor, dim: int | Sequence[int] | None) -> tuple[int, ...]:
    """Return the axes that `dim` means. None and an empty sequence mean all of them."""
    listed = () if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    axes = [
        _read_integer(operation, "dim", each, "an int or a sequence of ints") for each in listed
    ]
    rank = x.dim()
    is_in_range = all(-rank <= axis < rank for axis in axes)
    if not is_in_range or len({axis % rank for axis in axes}) < len(axes):
        raise ValueError(
            f"{operation}: dim is {dim}, but must name distinct axes of input {tuple(x.shape)}, "
            f"from {-rank} to {rank - 1}"
        )
    return tuple(axes) if axes else tuple(range(rank))


def trailing_axes(
    operation: str,
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None = None,
    may_be_grouped: bool = False,
) -> tuple[int, ...]:
    """Return the axes that `normalized_shape` means, if x and the parameters agree with it.

    A grouped parameter has further axes of x, such as the heads.
    """
    shape = (
        tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    )
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{operation}: normalized_shape is {shape}, but must be one or more of the last "
            f"lengths of input {tuple(x.shape)}"
        )
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is None:
            continue
        is_grouped = may_be_grouped and parameter.dim() > len(shape)
        if parameter.shape != (x.shape[-parameter.dim() :] if is_grouped else shape):
            raise ValueError(
                f"{operation}: {name} has shape {tuple(parameter.shape)}, but normalized_shape "
                f"is {shape}"
            )
    return tuple(range(-len(shape), 0))


def require_one_per_channel(operation: str, x: Tensor, name: str, values: Tensor) -> None:
    if values.shape != (x.shape[1],):
        raise ValueError(
            f"{operation}: {name} has shape {tuple(values.shape)}, but the channels of input "
            f"{tuple(x.shape)} have shape ({x.shape[1]},)"
        )


def require_channels(
    operation: str, x: Tensor, running_mean: Tensor | None, running_var: Tensor | None
) -> None:
    """Check x's rank and the running statistics, before anything is computed or updated."""
    if x.dim() < 2:
        raise ValueError(
            f"{operation}: input has shape {tuple(x.shape)}, but must have rank 2 or more: "
            "(N, C, ...)"
        )
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{operation}: running_mean and running_var must be given together")
    for name, running in (("running_mean", running_mean), ("running_var", running_var)):
        if running is None:
            continue
        require_one_per_channel(operation, x, name, running)
        if running.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{operation}: {name} requires a gradient, but can't have one")
