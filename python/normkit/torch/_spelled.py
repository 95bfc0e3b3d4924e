"""The calls that stand in for spelled-out norms.

As the elementwise steps that they replace, they keep any memory order, and autocast leaves them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from normkit.torch import _forward
from normkit.torch._checks import read_epilogue, require_tensors
from normkit.torch._conventions import affine_parameters, in_image_order, in_order_of_samples
from normkit.torch._direct import direct_route
from normkit.torch._fused import fuse
from normkit.torch._keywords import read_neighbours

_direct_rms_norm = direct_route("rms_norm", "x weight axis eps weight_offset", keeps_any_order=True)
_direct_layer_norm = direct_route("layer_norm", "x weight bias axis eps", keeps_any_order=True)
_direct_batch_norm = direct_route(
    "batch_norm", "x mean variance weight bias eps", keeps_any_order=True
)


def rms_norm(
    x: Tensor,
    axes: tuple[int, ...],
    eps: float,
    weight: Tensor | None = None,
    weight_offset: float = 0.0,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    **neighbours: Any,
) -> Tensor:
    options = (axes, eps, weight_offset, activation, negative_slope, dtype)
    y = _direct_rms_norm(x, weight, *options, **neighbours)
    if y is not None:
        return y
    require_tensors("rms_norm", x, weight=weight)
    epilogue = read_epilogue("rms_norm", activation, negative_slope, dtype)
    if given := read_neighbours("rms_norm", x, neighbours):
        given.update(weight=weight, axis=axes, eps=eps, weight_offset=weight_offset)
        return fuse("rms_norm", x, epilogue, **given)
    weight, _ = affine_parameters(x, weight, None)
    return _forward.rms_norm(x, weight, axes, eps, weight_offset, *epilogue)


def layer_norm(
    x: Tensor,
    axes: tuple[int, ...],
    eps: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    **neighbours: Any,
) -> Tensor:
    options = (axes, eps, activation, negative_slope, dtype)
    y = _direct_layer_norm(x, weight, bias, *options, **neighbours)
    if y is not None:
        return y
    require_tensors("layer_norm", x, weight=weight, bias=bias)
    epilogue = read_epilogue("layer_norm", activation, negative_slope, dtype)
    if given := read_neighbours("layer_norm", x, neighbours):
        return fuse(
            "layer_norm", x, epilogue, weight=weight, bias=bias, axis=axes, eps=eps, **given
        )
    return _forward.layer_norm(x, *affine_parameters(x, weight, bias), axes, eps, *epilogue)


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    eps: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    **neighbours: Any,
) -> Tensor:
    is_linear = activation is None and not neighbours
    if is_linear and needs_only_dx(x, weight, bias) and _records_plainly():
        return NormkitFrozenBatchNorm.apply(x, mean, variance, eps, weight, bias, dtype)
    options = (eps, activation, negative_slope, dtype)
    y = _direct_batch_norm(x, mean, variance, weight, bias, *options, **neighbours)
    if y is not None:
        return y
    require_tensors("batch_norm", x, mean=mean, variance=variance, weight=weight, bias=bias)
    epilogue = read_epilogue("batch_norm", activation, negative_slope, dtype)
    if given := read_neighbours("batch_norm", x, neighbours):
        given.update(weight=weight, bias=bias, mean=mean, variance=variance, eps=eps)
        return fuse("batch_norm", x, epilogue, **given)
    weight, bias = affine_parameters(x, weight, bias)
    return _forward.batch_norm(x, weight, bias, mean, variance, eps, *epilogue)


def needs_only_dx(x: Tensor, *parameters: Tensor | None) -> bool:
    return x.requires_grad and not any(p is not None and p.requires_grad for p in parameters)


def _records_plainly() -> bool:
    """Whether autograd is on, without the transforms for which only the operators have rules."""
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return torch.is_grad_enabled() and not is_transformed


class NormkitFrozenBatchNorm(torch.autograd.Function):
    """dx is dy times a constant. The model's own steps don't keep x for that, so this doesn't."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *others: Any) -> Tensor:
        mean, variance, eps, weight, bias, dtype = others
        scale = (variance.to(torch.promote_types(x.dtype, torch.float32)) + eps).rsqrt()
        scale = scale if weight is None else scale * weight
        ctx.save_for_backward(scale.view(-1, *[1] * (x.dim() - 2)))
        return batch_norm(x, mean, variance, eps, weight, bias, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return dy * ctx.saved_tensors[0], *[None] * 6  # Autograd gives it x's type.


def copy_for_backward(x: Tensor) -> Tensor:
    """Return what a norm may save of an x that its caller is free to change in place."""
    return x.clone() if torch.is_grad_enabled() else x


def in_pytorchs_order(x: Tensor, name: str) -> Tensor:
    """Return x in the order of PyTorch's result, for a call whose keywords make it keep x's."""
    if name in ("group_norm", "instance_norm"):
        return in_order_of_samples(x, None, has_groups=name == "group_norm")
    if name == "batch_norm":
        return in_image_order(x, ignores_single=True)
    if name == "normalize" or _order(x) == sorted(_order(x)):  # It may have gaps.
        return x
    return in_image_order(x) if name == "rms_norm" else x.contiguous()


def _order(tensor: Tensor) -> list[int]:
    """Return the axes that have one, counted from the end, and the outermost in memory first."""
    lengths, strides = tensor.shape, tensor.stride()
    axes = [axis for axis in range(-len(lengths), 0) if lengths[axis] != 1 and strides[axis] != 0]
    return sorted(axes, key=strides.__getitem__, reverse=True)


def lies_along(operand: Tensor, x: Tensor) -> bool:
    """Whether an elementwise step on the two has x's shape and memory order."""
    if operand.shape == x.shape and operand.is_contiguous() and x.is_contiguous():
        return True
    own, order = _order(operand), _order(x)
    pairs = zip(reversed(operand.shape), reversed(x.shape), strict=False)
    fits = all(one in (1, other) for one, other in pairs)
    return fits and own == [axis for axis in order if axis in own]
