"""One rank's part of a norm whose groups are split, with the collectives of both directions."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from normkit.torch import _backward, _forward, _frames
from normkit.torch._checks import Epilogue
from normkit.torch._derivatives import Norm
from normkit.torch._functional import rms_norm
from normkit.torch._jacobians import Groups, wide_dtype


class Split(NamedTuple):
    """A call's options, which all ranks of `group` share."""

    axes: tuple[int, ...]
    eps: float
    epilogue: Epilogue
    group: Any
    is_centred: bool = True


class Whole(NamedTuple):
    """The groups' statistics over all ranks. If there is a `scale`, it is in `variance` twice."""

    length: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor | None = None


def _is_transformed() -> bool:
    if is_dynamo_compiling():
        return False
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def _stack_ranks(group: Any, own: Tensor) -> Tensor:
    parts = [own.new_empty(own.shape) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, own.contiguous(), group=group)
    return torch.stack(parts)


class _StackRanks(torch.autograd.Function):
    """`_stack_ranks`, with derivatives of any order."""

    forward = staticmethod(_stack_ranks)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.group = inputs[0]

    @staticmethod
    def backward(ctx: Any, stacked: Tensor) -> tuple[None, Tensor]:
        return None, _StackRanks.apply(ctx.group, stacked)[:, dist.get_rank(ctx.group)].sum(0)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _StackRanks.apply(ctx.group, tangents[1])

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Tensor, int]:
        return _StackRanks.apply(*arguments), 1 + axes[1]


def _gather(statistics: Sequence[Tensor], count: int, group: Any) -> tuple[list[Tensor], Tensor]:
    """Return each statistic, and the count, of all ranks stacked on axis 0."""
    first = statistics[0]
    own = torch.cat([first.new_full((1,), count), *[each.flatten() for each in statistics]])
    parts = _StackRanks.apply(group, own) if _is_transformed() else _stack_ranks(group, own)
    counts, *stacked = parts.split([1, *[first.numel()] * len(statistics)], dim=1)
    return [each.view(len(parts), *first.shape) for each in stacked], counts[:, 0]


def normalize_shard(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, split: Split
) -> tuple[Tensor, Whole]:
    own_count = math.prod([x.shape[axis] for axis in split.axes])
    if x.dtype == torch.float64:
        parts, counts = _gather(_frames.measure(x.detach(), split.axes), own_count, split.group)
        frame = _frames.merge(_frames.Frame(*parts), counts)
        centre = frame.pivot + frame.remainder / frame.scale
        whole = Whole(counts.sum(), centre, frame.variance, frame.scale)
        frame = frame if split.is_centred else _frames.about_zero(frame)
        pivot, scale, mean, variance = _frames.reframe(frame, split.eps)
        own = None
    else:
        own = _forward.moments(x.detach(), split.axes)
        parts, counts = _gather(own, own_count, split.group)
        mean, variance = _forward.merge_moments(*parts, counts)
        whole = Whole(counts.sum(), mean, variance)
        pivot = scale = None
        if not split.is_centred:
            mean, variance = torch.zeros_like(mean), variance.addcmul(mean, mean)
    if _is_transformed():
        return _composed(x, weight, bias, whole.length, split).value(), whole
    statistics = (mean, variance, whole.length, pivot, scale)
    return _NormalizeShard.apply(x, weight, bias, *statistics, split, own), whole


def _composed(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, length: Tensor, split: Split
) -> Norm:
    """The norm in operations that have every derivative, at the price of more collectives."""
    given = {"x": x, "weight": weight, "bias": bias, "axis": split.axes, "eps": split.eps}
    given |= zip(("activation", "negative_slope", "dtype"), split.epilogue, strict=False)
    groups = Groups(split.axes, length, functools.partial(_StackRanks.apply, split.group))
    return Norm("layer_norm" if split.is_centred else "rms_norm", given, groups)


class _Shard(NamedTuple):
    """The arguments of `normalize`, and its gradients as if the statistics were found from x."""

    x: Tensor
    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor
    variance: Tensor
    axes: tuple[int, ...]
    eps: float
    epilogue: Epilogue

    def y(self) -> Tensor:
        return _forward.normalize(*self[:-1], *self.epilogue)

    def sums(self, dy: Tensor, *wanted: bool) -> Any:
        """Return those that are wanted of dweight, dbias, Σg and Σg·x̂."""
        given = (dy, self.x, self.weight, self.mean, self.variance, self.axes, self.eps)
        return _backward.normalize_sums(*given, wanted, self.bias, *self.epilogue)

    def dx(self, dy: Tensor, g_mean: Tensor | None, gx_mean: Tensor) -> Tensor:
        given = (dy, self.x, self.weight, self.mean, self.variance, g_mean, gx_mean)
        return _backward.normalize(*given, self.axes, self.eps, self.bias, *self.epilogue)


def _shard_of(tensors: Sequence[Any], split: Split) -> _Shard:
    """With a pivot and a scale, the statistics are those of x in that frame, and include eps."""
    x, weight, bias, mean, variance, _, pivot, scale = tensors
    if scale is not None:
        x = _frames.in_frame(x, pivot, scale)
    eps = split.eps if scale is None else 0.0
    return _Shard(x, weight, bias, mean, variance, split.axes, eps, split.epilogue)


def _weigh_without_underflow(x: Tensor, shard: _Shard, scale: Tensor | None, own: Any) -> Tensor:
    """RMSNorm's y, of which `normalize` would lose what underflows before the weight is applied.

    `rms_norm` brings that back, but takes no statistics. So x is scaled by about its rstd, and y by
    what makes up for the rest, and for the divisor of this part with an eps of 1. `own` is the
    part's moments, unless it has a frame.
    """
    mean, variance = own or _forward.moments(shard.x, shard.axes)
    dtype, total = wide_dtype(x), shard.variance + shard.eps
    rstd = total.rsqrt().masked_fill(total == 0, 0.0)
    factor: Any = 1.0
    if scale is None:
        scale = rstd.clamp(torch.finfo(dtype).tiny, torch.finfo(dtype).max).to(dtype)
        factor = scale.double()
    rest = rstd / factor * (1 + variance.addcmul(mean, mean) * factor * factor).sqrt()
    epilogue: Any = dict(zip(("activation", "negative_slope"), shard.epilogue, strict=False))
    epilogue["dtype"] = (*shard.epilogue[2:], None)[0] or x.dtype
    shape = x.shape[-len(shard.axes) :]
    return rms_norm(x, shape, shard.weight, 1.0, x_scale=scale, scale=rest.to(dtype), **epilogue)


def _narrow_gradients(
    shard: _Shard, dy: Tensor, length: Tensor, split: Split, needed: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Where float64 holds every sum."""
    dweight, dbias, g_sum, gx_sum = shard.sums(dy, *needed[1:], split.is_centred, True)
    sums = torch.stack([g_sum, gx_sum] if split.is_centred else [gx_sum])
    dist.all_reduce(sums, group=split.group)
    means = sums / length
    g_mean = means[0] if split.is_centred else None
    return shard.dx(dy, g_mean, means[-1]) if needed[0] else None, dweight, dbias


def _float64_gradients(
    shard: _Shard, dy: Tensor, length: Tensor, scale: Tensor, split: Split, needed: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """No wider type can hold g = dy · weight and its sums, so each group's get an exponent."""
    if shard.epilogue[0]:  # The weight is folded into dy below, so the slope must be too.
        z, zero = shard._replace(epilogue=()).y(), torch.zeros_like(shard.mean)
        activation = _Shard(z, None, None, zero, zero + 1, shard.axes, 0.0, shard.epilogue)
        dy, shard = activation.dx(dy, None, zero), shard._replace(bias=None, epilogue=())
    dx = dweight = dbias = None
    if needed[1] or needed[2]:
        dweight, dbias, _, _ = shard.sums(dy, *needed[1:], False, False)

    g, own_exponent = _frames.split_product(dy, shard.weight, shard.axes)
    shard = shard._replace(weight=None)
    own = [*shard.sums(g, False, False, True, True)[2:], own_exponent.double()]
    (*parts, exponents), _ = _gather(own, 0, split.group)
    if needed[0]:
        exponent = exponents.amax(0)
        means = (torch.stack(parts) * _frames.power_of_two(exponents - exponent)).sum(1) / length
        g = g * _frames.power_of_two(own_exponent - exponent)
        dx = shard.dx(g, means[0] if split.is_centred else None, means[1])
        dx = _frames.out_of_frame(dx, exponent, scale)
    return dx, dweight, dbias


class _NormalizeShard(torch.autograd.Function):
    """The ranks exchange their sums even if this one needs no dx, since another may."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        length: Tensor,
        pivot: Tensor | None,
        scale: Tensor | None,
        split: Split,
        own: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        tensors = (x, weight, bias, mean, variance, length, pivot, scale)
        ctx.save_for_backward(*tensors)
        ctx.split = split
        shard = _shard_of(tensors, split)
        if split.is_centred or weight is None or x.dtype == torch.float16 or x.numel() == 0:
            return shard.y()
        return _weigh_without_underflow(x, shard, scale, own)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, _, _, length, _, scale = tensors = ctx.saved_tensors
        split, needed = ctx.split, ctx.needs_input_grad[:3]
        found: Sequence[Any]
        if torch.is_grad_enabled():
            found = _composed(x, weight, bias, length, split).gradients(dy)
        else:
            shard = _shard_of(tensors, split)
            # 0/0 normalizes to 0 and has no slope, which given statistics can't tell the kernels.
            is_flat = shard.variance == 0 if shard.eps == 0 else None
            if is_flat is not None:
                shard = shard._replace(variance=shard.variance.masked_fill(is_flat, 1.0))
            if scale is None:
                found = _narrow_gradients(shard, dy, length, split, needed)
            else:
                found = _float64_gradients(shard, dy, length, scale, split, needed)
            if is_flat is not None and found[0] is not None:
                found[0].masked_fill_(is_flat, 0.0)
        kept = [each if is_needed else None for each, is_needed in zip(found, needed, strict=True)]
        return (*kept, *[None] * 7)
