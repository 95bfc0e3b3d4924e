"""PyTorch's rules for types, layouts, shapes and running statistics."""

from collections.abc import Sequence

import torch
from torch import Tensor

_16_BIT_TYPES = (torch.float16, torch.bfloat16)

# The lists differ between devices and between releases, so the installed one is asked.
_AUTOCAST_TO_FLOAT32 = frozenset(
    f"{device} {operator}"
    for device, key in (("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA"))
    for operator in (
        "layer_norm",
        "rms_norm",
        "group_norm",
        "linalg_vector_norm",
        "pow.Tensor_Scalar",
        "avg_pool3d",
    )
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", key)
)


def _rms_eps_is_of_float32() -> bool:
    x = torch.full((1,), 2.0**-10, dtype=torch.bfloat16, device="cpu")
    return bool(torch.nn.functional.rms_norm(x, (1,)) > 0.5)


# For 16-bit input, older releases of rms_norm default to that type's epsilon.
_HAS_FLOAT32_RMS_EPS = _rms_eps_is_of_float32()
#: That default, if it is the same for both 16-bit types.
RMS_EPS_OF_16_BITS = torch.finfo(torch.float32).eps if _HAS_FLOAT32_RMS_EPS else None


def default_rms_eps(x: Tensor) -> float:
    is_widened = _HAS_FLOAT32_RMS_EPS or x.dtype not in _16_BIT_TYPES
    eps: float = torch.finfo(wide_dtype(x) if is_widened else x.dtype).eps
    return eps


def wide_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def is_widened_by_autocast(x: Tensor, operator: str) -> bool:
    if x.dtype not in _16_BIT_TYPES:
        return False
    device = x.device.type
    return f"{device} {operator}" in _AUTOCAST_TO_FLOAT32 and torch.is_autocast_enabled(device)


def as_autocast_would(x: Tensor, operator: str) -> Tensor:
    """Return x in the type in which PyTorch's `operator` would run on it."""
    return x.float() if is_widened_by_autocast(x, operator) else x


def require_tensors(operation: str, x: object, **optional: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{operation}: input has type {type(x).__name__}, but must be a tensor")
    if not x.is_floating_point():
        raise TypeError(f"{operation}: input has dtype {x.dtype}, but must have a float type")
    if x.is_nested:
        raise TypeError(f"{operation}: input is a nested tensor, but must be an ordinary one")
    for name, value in optional.items():
        if value is None:
            continue
        if not isinstance(value, Tensor):
            raise TypeError(
                f"{operation}: {name} has type {type(value).__name__}, but must be a tensor"
            )
        if not value.is_floating_point():
            raise TypeError(
                f"{operation}: {name} has dtype {value.dtype}, but must have a float type"
            )


def affine_parameters(
    x: Tensor, weight: Tensor | None, bias: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Return both in one type that the kernels take beside x. The gradients have the weight's."""
    dtype = x.dtype
    if (weight is None or weight.dtype == dtype) and (bias is None or bias.dtype == dtype):
        return weight, bias
    dtype = wide_dtype(x)
    weight = torch.ones_like(bias, dtype=dtype) if weight is None else weight.to(dtype)
    return weight, None if bias is None else bias.to(dtype)


def trailing_axes(
    operation: str,
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None = None,
) -> tuple[int, ...]:
    """Return the axes that `normalized_shape` means, if x and the parameters agree with it."""
    shape = (
        tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    )
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{operation}: normalized_shape is {shape}, but must be one or more of the last "
            f"lengths of input {tuple(x.shape)}"
        )
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and parameter.shape != shape:
            raise ValueError(
                f"{operation}: {name} has shape {tuple(parameter.shape)}, but normalized_shape "
                f"is {shape}"
            )
    return tuple(range(-len(shape), 0))


def in_image_order(x: Tensor) -> Tensor:
    """Return x as channels-last if it is that, or else contiguous: callers `view` the result."""
    if x.dim() in (4, 5) and not x.is_contiguous() and x.stride(1) == 1:
        channels_last = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        return x.contiguous(memory_format=channels_last)
    return x.contiguous()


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
        if running.shape != (x.shape[1],):
            raise ValueError(
                f"{operation}: {name} has shape {tuple(running.shape)}, but the channels of input "
                f"{tuple(x.shape)} have shape ({x.shape[1]},)"
            )
        if running.device != x.device:
            raise ValueError(
                f"{operation}: {name} is on {running.device}, but input is on {x.device}"
            )
        if running.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{operation}: {name} requires a gradient, but can't have one")


def update_running(running: Tensor, batch: Tensor, momentum: float) -> None:
    """running = (1 − momentum) · running + momentum · batch, rounded once."""
    if running.dtype == batch.dtype:
        running.lerp_(batch, momentum)
    else:
        dtype = torch.promote_types(running.dtype, batch.dtype)
        running.copy_(torch.lerp(running.to(dtype), batch.to(dtype), momentum))
