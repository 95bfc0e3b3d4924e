"""The backward kernels as operators. `wanted` says which of the results to compute."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from normkit import _native
from normkit._native import AS_PYTORCH
from normkit.torch._routing import Operator

_CHANNEL_AXES = (1,)


def statistics_shape(x: Tensor, axes: Sequence[int]) -> list[int]:
    reduced = [axis % x.dim() for axis in axes]
    return [1 if axis in reduced else length for axis, length in enumerate(x.shape)]


def _fake_gradients(
    x: Tensor, weight: Tensor | None, axes: Sequence[int], wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    def parameter_gradient() -> Tensor:
        if weight is not None:
            return weight.new_empty(weight.shape)
        return x.new_empty([x.shape[axis] for axis in sorted(axis % x.dim() for axis in axes)])

    dx = torch.empty_like(x) if wanted[0] else None
    return (dx, *[parameter_gradient() if is_wanted else None for is_wanted in wanted[1:]])


layer_norm = Operator(
    "layer_norm_backward(Tensor dy, Tensor? dsum, Tensor x, Tensor? weight, int[] axes, float eps, "
    "bool[] wanted) -> (Tensor, Tensor, Tensor)",
    lambda dy, dsum, x, weight, axes, eps, wanted: _native.add_layer_norm_backward(
        dy, dsum, x, weight, axes, eps, wanted[0], wanted[1], wanted[2], AS_PYTORCH
    ),
    lambda dy, dsum, x, weight, axes, eps, wanted: _fake_gradients(x, weight, axes, wanted),
)

rms_norm = Operator(
    "rms_norm_backward(Tensor dy, Tensor? dsum, Tensor x, Tensor? weight, int[] axes, float eps, "
    "float weight_offset, bool[] wanted) -> (Tensor, Tensor)",
    lambda dy, dsum, x, weight, axes, eps, offset, wanted: _native.add_rms_norm_backward(
        dy, dsum, x, weight, axes, eps, offset, wanted[0], wanted[1], AS_PYTORCH
    ),
    lambda dy, dsum, x, weight, axes, eps, offset, wanted: _fake_gradients(x, weight, axes, wanted),
)

group_norm = Operator(
    "group_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor? bias, int groups, float eps, "
    "str? activation, bool[] wanted) -> (Tensor, Tensor, Tensor)",
    lambda dy, x, weight, bias, groups, eps, activation, wanted: _native.group_norm_backward(
        dy, x, groups, weight, bias, eps, activation, wanted[0], wanted[1], wanted[2], AS_PYTORCH
    ),
    lambda dy, x, weight, *others: _fake_gradients(x, weight, _CHANNEL_AXES, others[-1]),
)

instance_norm = Operator(
    "instance_norm_backward(Tensor dy, Tensor x, Tensor? weight, float eps, bool[] wanted) "
    "-> (Tensor, Tensor, Tensor)",
    lambda dy, x, weight, eps, wanted: _native.instance_norm_backward(
        dy, x, weight, eps, wanted[0], wanted[1], wanted[2], AS_PYTORCH
    ),
    lambda dy, x, weight, eps, wanted: _fake_gradients(x, weight, _CHANNEL_AXES, wanted),
)

batch_norm = Operator(
    "batch_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor? mean, Tensor? variance, "
    "float eps, bool[] wanted) -> (Tensor, Tensor, Tensor)",
    lambda dy, x, weight, mean, variance, eps, wanted: _native.batch_norm_backward(
        dy, x, mean, variance, weight, eps, wanted[0], wanted[1], wanted[2], AS_PYTORCH
    ),
    lambda dy, x, weight, *others: _fake_gradients(x, weight, _CHANNEL_AXES, others[-1]),
)

lrn = Operator(
    "lrn_backward(Tensor dy, Tensor x, int size, float alpha, float beta, float k) -> Tensor",
    lambda dy, x, size, alpha, beta, k: _native.lrn_backward(
        dy, x, size, alpha, beta, k, 1, "torch", True, AS_PYTORCH
    ),
    lambda dy, x, *options: torch.empty_like(x),
)

lp_normalize = Operator(
    "lp_normalize_backward(Tensor dy, Tensor x, int p, int[] axes, float eps) -> Tensor",
    lambda dy, x, p, axes, eps: _native.lp_normalize_backward(
        dy, x, p, axes, eps, True, AS_PYTORCH
    ),
    lambda dy, x, *options: torch.empty_like(x),
)


def _normalize_sums(dy: Tensor, x: Tensor, weight: Tensor | None, *others: Any) -> Any:
    mean, variance, axes, eps, (dweight, dbias, g_sum, gx_sum) = others
    return _native.normalize_backward(
        dy, x, mean, variance, weight, None, None, axes, eps, None, dweight, dbias, g_sum, gx_sum,
        AS_PYTORCH,
    )[1:]  # fmt: skip


def _fake_normalize_sums(dy: Tensor, x: Tensor, weight: Tensor | None, *others: Any) -> Any:
    _, _, axes, _, wanted = others
    sums = [
        x.new_empty(statistics_shape(x, axes), dtype=torch.float64) if is_wanted else None
        for is_wanted in wanted[2:]
    ]
    return (*_fake_gradients(x, weight, axes, [False, *wanted[:2]])[1:], *sums)


#: The first half of the gradient of a split group: dweight, dbias, Σg and Σg·x̂.
normalize_sums = Operator(
    "normalize_backward_sums(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor variance, "
    "int[] axes, float eps, bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor)",
    _normalize_sums,
    _fake_normalize_sums,
)


def _normalize(dy: Tensor, x: Tensor, weight: Tensor | None, *others: Any) -> Any:
    mean, variance, g_mean, gx_mean, axes, eps = others
    return _native.normalize_backward(
        dy, x, mean, variance, weight, g_mean, gx_mean, axes, eps, True, None, None, None, None,
        AS_PYTORCH,
    )[0]  # fmt: skip


#: The second half: dx, from the whole group's means of g and g·x̂.
normalize = Operator(
    "normalize_backward(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor variance, "
    "Tensor? g_mean, Tensor gx_mean, int[] axes, float eps) -> Tensor",
    _normalize,
    lambda dy, x, *others: torch.empty_like(x),
)
