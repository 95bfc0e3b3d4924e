"""PyTorch's rules for types and layouts."""

import torch
from torch import Tensor

_16_BIT_TYPES = (torch.float16, torch.bfloat16)

_AUTOCAST_CANDIDATES = (
    "layer_norm",
    "rms_norm",
    "group_norm",
    "linalg_vector_norm",
    "pow.Tensor_Scalar",
    "avg_pool3d",
)
#: By device. The lists differ between releases, so the installed one is asked. The short cuts in
#: the extension module read this too.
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
    return operator in WIDENED_BY_AUTOCAST.get(device, ()) and torch.is_autocast_enabled(device)


def as_autocast_would(x: Tensor, operator: str) -> Tensor:
    """Return x in the type in which PyTorch's `operator` would run on it."""
    return x.float() if is_widened_by_autocast(x, operator) else x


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


def in_image_order(x: Tensor) -> Tensor:
    """Return x as channels-last if it is that, or else contiguous: callers `view` the result."""
    if x.dim() in (4, 5) and not x.is_contiguous() and _has_channels_last(x):
        channels_last = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        return x.contiguous(memory_format=channels_last)
    return x.contiguous()


def _has_channels_last(x: Tensor) -> bool:
    """Whether the axes lie in that order in memory, gaps or not."""
    least = 1
    for axis in (1, *range(x.dim() - 1, 1, -1), 0):
        if x.shape[axis] != 1:
            if x.stride(axis) < least:
                return False
            least = x.stride(axis) * x.shape[axis]
    return True
