"""PyTorch's rules for types and layouts."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.compiler import is_compiling

from normkit.torch._jacobians import wide_dtype

_16_BIT_TYPES = (torch.float16, torch.bfloat16)

_AUTOCAST_CANDIDATES = (
    "layer_norm",
    "rms_norm",
    "group_norm",
    "linalg_vector_norm",
    "pow.Tensor_Scalar",
    "avg_pool3d",
)
#: By device. The lists differ between releases, so the installed one is asked.
WIDENED_BY_AUTOCAST = {
    device: frozenset(
        operator
        for operator in _AUTOCAST_CANDIDATES
        if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", key)
    )
    for device, key in (("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA"))
}


def _rms_eps_is_of_float32() -> bool:
    x = torch.full((1,), 2.0**-10, dtype=torch.bfloat16, device="cpu")
    return bool(torch.nn.functional.rms_norm(x, (1,)) > 0.5)


_HAS_FLOAT32_RMS_EPS = _rms_eps_is_of_float32()
#: By x's type. For 16-bit input, older releases of rms_norm default to that type's epsilon.
DEFAULT_RMS_EPS = {
    dtype: torch.finfo(
        torch.promote_types(dtype, torch.float32) if _HAS_FLOAT32_RMS_EPS else dtype
    ).eps
    for dtype in (*_16_BIT_TYPES, torch.float32, torch.float64)
}


def _rms_norm_promotes() -> bool:
    x = torch.ones(1, device="cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That mixed types have no fused kernel.
        return torch.nn.functional.rms_norm(x.bfloat16(), (1,), x).dtype is x.dtype


# In older releases the result has the wider of x's type and the weight's.
_RMS_NORM_PROMOTES = _rms_norm_promotes()
HAS_FUSED_RMS_NORM = hasattr(torch.ops.aten, "_fused_rms_norm_backward")


def is_traced(x: Tensor) -> bool:
    """Whether a compiler is recording the call, in a graph that changes nothing in place."""
    return is_compiling() or isinstance(x, FunctionalTensor)


def needs_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(each, Tensor) and each.requires_grad for each in values
    )


def is_widened_by_autocast(x: Tensor, operator: str) -> bool:
    if x.dtype not in _16_BIT_TYPES:
        return False
    device = x.device.type
    return operator in WIDENED_BY_AUTOCAST.get(device, ()) and torch.is_autocast_enabled(device)


def as_autocast_would(x: Tensor, operator: str, dtype: torch.dtype | None = None) -> Tensor:
    """Return x in the type in which PyTorch's `operator` would run, unless y's `dtype` is given."""
    return x.float() if dtype is None and is_widened_by_autocast(x, operator) else x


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


def is_promoted_by_weight(x: Any, weight: Any, dtype: torch.dtype | None) -> bool:
    """Whether PyTorch's `rms_norm` may give another type than x's, and y's `dtype` isn't given."""
    if not _RMS_NORM_PROMOTES or dtype is not None:
        return False
    return isinstance(x, Tensor) and isinstance(weight, Tensor) and x.dtype != weight.dtype


def rms_norm_keeps_x(x: Tensor, weight: Tensor | None) -> bool:
    """Whether PyTorch's `rms_norm` saves a 16-bit x itself, as its fused kernel does."""
    return HAS_FUSED_RMS_NORM and x.is_cuda and (weight is None or weight.dtype == x.dtype)


def copy_if_saved(x: Tensor, weight: Tensor | None) -> Tensor:
    """Return what RMSNorm is to save, so that a 16-bit x may then be changed, as by `x += y`.

    PyTorch allows that wherever it saves a float32 copy for the backward pass.
    """
    is_saved = x.dtype in _16_BIT_TYPES and needs_gradient(x, weight)
    return x.clone() if is_saved and not is_traced(x) else x


def in_order_of_samples(x: Tensor, activation: str | None, *, has_groups: bool) -> Tensor:
    """Return x for `group_norm` or `instance_norm`, in the order of PyTorch's result.

    That is channels-last only for `group_norm` on the CPU. PyTorch has no call with an activation,
    so no caller expects that one to reorder.
    """
    keeps_order = activation is not None or (has_groups and x.is_cpu)
    return in_image_order(x) if keeps_order else x.contiguous()


def in_image_order(x: Tensor, *, ignores_single: bool = False) -> Tensor:
    """Return x as channels-last if it is that, or else contiguous: callers `view` the result.

    PyTorch's operators count the strides of axes of one element too, but for `batch_norm`.
    """
    if x.dim() in (4, 5) and not x.is_contiguous() and _has_channels_last(x, ignores_single):
        if torch._C._are_functorch_transforms_active():  # vmap takes no memory_format.
            return x.movedim(1, -1).contiguous().movedim(-1, 1)
        channels_last = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        return x.contiguous(memory_format=channels_last)
    return x.contiguous()


def _has_channels_last(x: Tensor, ignores_single: bool) -> bool:
    """Whether the axes lie in that order in memory, gaps or not."""
    least = 1
    for axis in (1, *range(x.dim() - 1, 1, -1), 0):
        if not ignores_single or x.shape[axis] != 1:
            if x.stride(axis) < least:
                return False
            least = x.stride(axis) * x.shape[axis]
    return True
