"""The forward kernels as operators, and how each is differentiated.

The backward kernels find the statistics again, so only x (or a fused sum) and the weight are saved.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from normkit import _native
from normkit._native import AS_PYTORCH
from normkit.torch import _backward
from normkit.torch._routing import Operator, Save


def _like_x(x: Tensor, *others: object) -> Tensor:
    return torch.empty_like(x)


def _twice_like_x(x: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(x)


def _saving(*tensors: int, options_from: int) -> Save:
    """Keep the tensors at these places among the arguments, and the options that follow them."""

    def save(ctx: Any, arguments: Sequence[Any], results: Any) -> None:
        ctx.save_for_backward(*[arguments[place] for place in tensors])
        ctx.options = arguments[options_from:]

    return save


def _saving_the_sum(*, options_from: int) -> Save:
    def save(ctx: Any, arguments: Sequence[Any], results: Any) -> None:
        ctx.save_for_backward(results[1], arguments[2])
        ctx.options = arguments[options_from:]

    return save


def _differentiate_fused(
    backward: Operator, parameters: int, ctx: Any, dy: Tensor | None, dsum: Tensor | None
) -> Sequence[Tensor | None]:
    if dy is None:
        return dsum, dsum
    needed = ctx.needs_input_grad
    wanted = (needed[0] or needed[1], *needed[2 : 2 + parameters])
    dx, *others = backward(dy, dsum, *ctx.saved_tensors, *ctx.options, wanted)
    return dx, dx, *others


layer_norm = Operator(
    "layer_norm(Tensor x, Tensor? weight, Tensor? bias, int[] axes, float eps) -> Tensor",
    lambda x, weight, bias, axes, eps: _native.layer_norm(
        x, weight, bias, axes, eps, False, None, AS_PYTORCH
    ),
    _like_x,
    _saving(0, 1, options_from=3),
    lambda ctx, dy: _backward.layer_norm(
        dy, None, *ctx.saved_tensors, *ctx.options, ctx.needs_input_grad[:3]
    ),
)

add_layer_norm = Operator(
    "add_layer_norm(Tensor x, Tensor residual, Tensor? weight, Tensor? bias, int[] axes, "
    "float eps) -> (Tensor, Tensor)",
    lambda x, residual, weight, bias, axes, eps: _native.add_layer_norm(
        x, residual, weight, bias, axes, eps, False, None, AS_PYTORCH
    ),
    _twice_like_x,
    _saving_the_sum(options_from=4),
    lambda ctx, dy, dsum: _differentiate_fused(_backward.layer_norm, 2, ctx, dy, dsum),
)

rms_norm = Operator(
    "rms_norm(Tensor x, Tensor? weight, int[] axes, float eps, float weight_offset) -> Tensor",
    lambda x, weight, axes, eps, offset: _native.rms_norm(
        x, weight, axes, eps, offset, False, None, AS_PYTORCH
    ),
    _like_x,
    _saving(0, 1, options_from=2),
    lambda ctx, dy: _backward.rms_norm(
        dy, None, *ctx.saved_tensors, *ctx.options, ctx.needs_input_grad[:2]
    ),
)

add_rms_norm = Operator(
    "add_rms_norm(Tensor x, Tensor residual, Tensor? weight, int[] axes, float eps, "
    "float weight_offset) -> (Tensor, Tensor)",
    lambda x, residual, weight, axes, eps, offset: _native.add_rms_norm(
        x, residual, weight, axes, eps, offset, False, None, AS_PYTORCH
    ),
    _twice_like_x,
    _saving_the_sum(options_from=3),
    lambda ctx, dy, dsum: _differentiate_fused(_backward.rms_norm, 1, ctx, dy, dsum),
)


def _save_group_norm(ctx: Any, arguments: Sequence[Any], results: Any) -> None:
    x, weight, bias, _, _, activation = arguments
    ctx.save_for_backward(x, weight, None if activation is None else bias)
    ctx.options = arguments[3:]


group_norm = Operator(
    "group_norm(Tensor x, Tensor? weight, Tensor? bias, int groups, float eps, str? activation) "
    "-> Tensor",
    lambda x, weight, bias, groups, eps, activation: _native.group_norm(
        x, groups, weight, bias, eps, activation, False, None, AS_PYTORCH
    ),
    _like_x,
    _save_group_norm,
    lambda ctx, dy: _backward.group_norm(
        dy, *ctx.saved_tensors, *ctx.options, ctx.needs_input_grad[:3]
    ),
)

instance_norm = Operator(
    "instance_norm(Tensor x, Tensor? weight, Tensor? bias, float eps) -> Tensor",
    lambda x, weight, bias, eps: _native.instance_norm(
        x, weight, bias, eps, False, None, AS_PYTORCH
    ),
    _like_x,
    _saving(0, 1, options_from=3),
    lambda ctx, dy: _backward.instance_norm(
        dy, *ctx.saved_tensors, *ctx.options, ctx.needs_input_grad[:3]
    ),
)

#: From given statistics, which count as constants.
batch_norm = Operator(
    "batch_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, float eps) "
    "-> Tensor",
    lambda x, weight, bias, mean, variance, eps: _native.batch_norm(
        x, mean, variance, weight, bias, eps, False, None, AS_PYTORCH
    ),
    _like_x,
    _saving(0, 1, 3, 4, options_from=5),
    lambda ctx, dy: _backward.batch_norm(
        dy, *ctx.saved_tensors, *ctx.options, ctx.needs_input_grad[:3]
    ),
)


def _save_batch_norm_training(ctx: Any, arguments: Sequence[Any], results: Any) -> None:
    x, weight, _, ctx.eps = arguments
    ctx.save_for_backward(x, weight)
    ctx.mark_non_differentiable(*results[1:])


def _batch_norm_training(name: str, kernel: Callable[..., Any], least: torch.dtype) -> Operator:
    """From the batch's statistics, which it returns too, in the wider of x's type and `least`."""

    def fake(x: Tensor, *others: object) -> tuple[Tensor, Tensor, Tensor]:
        mean = x.new_empty(x.shape[1], dtype=torch.promote_types(x.dtype, least))
        return torch.empty_like(x), mean, torch.empty_like(mean)

    return Operator(
        f"{name}(Tensor x, Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor, Tensor)",
        kernel,
        fake,
        _save_batch_norm_training,
        lambda ctx, dy, dmean, dvariance: _backward.batch_norm(
            dy, *ctx.saved_tensors, None, None, ctx.eps, ctx.needs_input_grad[:3]
        ),
    )


batch_norm_with_moments = _batch_norm_training(
    "batch_norm_with_moments",
    lambda x, weight, bias, eps: _native.batch_norm_with_moments(x, weight, bias, eps, AS_PYTORCH),
    torch.float64,
)

# Only programs that normkit 0.1 exported call this one, and they count on its float32.
_batch_norm_training(
    "batch_norm_training",
    lambda x, weight, bias, eps: _native.batch_norm(
        x, None, None, weight, bias, eps, True, None, AS_PYTORCH
    ),
    torch.float32,
)

lrn = Operator(
    "lrn(Tensor x, int size, float alpha, float beta, float k) -> Tensor",
    lambda x, size, alpha, beta, k: _native.lrn(
        x, size, alpha, beta, k, 1, "torch", None, AS_PYTORCH
    ),
    _like_x,
    _saving(0, options_from=1),
    lambda ctx, dy: [_backward.lrn(dy, *ctx.saved_tensors, *ctx.options)],
)

lp_normalize = Operator(
    "lp_normalize(Tensor x, int p, int[] axes, float eps) -> Tensor",
    lambda x, p, axes, eps: _native.lp_normalize(x, p, axes, eps, None, AS_PYTORCH),
    _like_x,
    _saving(0, options_from=1),
    lambda ctx, dy: [_backward.lp_normalize(dy, *ctx.saved_tensors, *ctx.options)],
)

# The rest are for detached tensors. Their statistics are float64.


def _fake_moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = x.new_empty(_backward.statistics_shape(x, axes), dtype=torch.float64)
    return mean, torch.empty_like(mean)


moments = Operator(
    "moments(Tensor x, int[] axes) -> (Tensor, Tensor)",
    lambda x, axes: _native.moments(x, axes, torch.float64, AS_PYTORCH),
    _fake_moments,
)

merge_moments = Operator(
    "merge_moments(Tensor means, Tensor variances, Tensor counts) -> (Tensor, Tensor)",
    lambda means, variances, counts: _native.merge_moments(means, variances, counts, AS_PYTORCH),
    lambda means, *others: (means.new_empty(means.shape[1:]), means.new_empty(means.shape[1:])),
)

normalize = Operator(
    "normalize(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, int[] axes, "
    "float eps) -> Tensor",
    lambda x, weight, bias, mean, variance, axes, eps: _native.normalize(
        x, mean, variance, weight, bias, axes, eps, False, None, AS_PYTORCH
    ),
    _like_x,
)
