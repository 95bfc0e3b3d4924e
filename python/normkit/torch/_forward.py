"""The forward kernels as operators, and how each is differentiated.

Only x (or a fused sum), the weight and, for an activation, the bias are saved. An eager call adds
its statistics where they spare the backward kernel a pass over x.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from normkit import _native
from normkit.torch import _backward
from normkit.torch._derivatives import Leaves, Norm, add, require_constant_statistics
from normkit.torch._jacobians import statistics_shape
from normkit.torch._routing import Derivatives, Fake, Operator
from normkit.torch._schemas import bind


def _fake_y(given: dict[str, Any]) -> Any:
    y = torch.empty_like(given["x"], dtype=given.get("dtype"))
    return (y, torch.empty_like(given["x"])) if "residual" in given else y


def _only_wanted(results: Any, wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    """A registered operator gives an empty tensor for each of the others."""
    listed = zip(results if isinstance(results, tuple) else (results,), wanted, strict=True)
    return tuple(result if is_wanted else None for result, is_wanted in listed)


def _differentiable(
    stored: str, backward: Operator, fake: Fake = _fake_y, **binding: Any
) -> Operator:
    """`backward` is given the forward call's arguments of the same names."""
    schema = bind(stored, **binding)
    names = schema.names
    tensor_count = stored.partition(") -> ")[0].count("Tensor")  # They come first.
    is_fused = "residual" in names
    has_statistics = "variance" in names
    has_bias = "bias" in names[:tensor_count]
    bias, activation = (names.index(each) if has_bias else 0 for each in ("bias", "activation"))
    parameters = slice(1 + is_fused, 1 + is_fused + ("weight" in names) + has_bias)

    # A name that isn't here gets None, as the statistics of a batch_norm in training do.
    places = enumerate(("", "dy", "dsum", "wanted", *names, "saved_mean"))
    available = {name: place for place, name in places}
    available["sum"] = available["x"]
    arrange = itemgetter(*[available.get(name, 0) for name in backward.names])

    def save(ctx: Any, arguments: Sequence[Any], results: Any) -> tuple[Tensor | None, ...]:
        tensors, ctx.options = list(arguments[:tensor_count]), arguments[tensor_count:]
        if is_fused:
            tensors[:2] = results[1], None
        elif isinstance(results, tuple):
            ctx.mark_non_differentiable(*results[1:])
        elif has_statistics and tensors[-1] is not None:
            # A training call may update them before the backward pass.
            tensors[-2:] = tensors[-2].clone(), tensors[-1].clone()
        if has_bias and arguments[activation] is None:
            tensors[bias] = None
        return tuple(tensors)

    def differentiate(ctx: Any, dy: Tensor | None, *others: Tensor | None) -> tuple[Any, ...]:
        dsum = others[0] if is_fused else None
        needed = ctx.needs_input_grad
        wanted = (needed[0] or (is_fused and needed[1]), *needed[parameters])
        if dy is None:
            found: Any = (dsum,)
        else:
            arguments = arrange((None, dy, dsum, wanted, *ctx.saved_tensors, *ctx.options, None))
            found = None if is_dynamo_compiling() else backward.eagerly(*arguments)
            if found is None:
                found = _only_wanted(backward(*arguments), wanted)
            elif not isinstance(found, tuple):
                found = (found,)
        gradients: tuple[Any, ...] = (found[0], *found) if is_fused else found
        return gradients + (None,) * (len(needed) - len(gradients))

    def tangents(ctx: Any, saved: Sequence[Any], of: dict[str, Any]) -> list[Tensor | None]:
        require_constant_statistics(schema.operation, of)
        along = Leaves(add(of["x"], of.get("residual")), of.get("weight"), of.get("bias"))
        norm = Norm(schema.operation, schema.by_name((*saved, *ctx.options)))
        y_tangent, _ = norm.tangents(along)
        if not is_fused:
            return [y_tangent]
        # The sum's tangent changes with the sum, so it can't be an addend's own.
        return [y_tangent, None if along.x is None else along.x.clone()]

    return Operator(schema, fake, Derivatives(save, differentiate, tangents))


layer_norm = _differentiable(
    "layer_norm(Tensor x, Tensor? weight, Tensor? bias, int[] axes, float eps) -> Tensor",
    _backward.layer_norm,
)
add_layer_norm = _differentiable(
    "add_layer_norm(Tensor x, Tensor residual, Tensor? weight, Tensor? bias, int[] axes, "
    "float eps) -> (Tensor, Tensor)",
    _backward.layer_norm,
)
rms_norm = _differentiable(
    "rms_norm(Tensor x, Tensor? weight, int[] axes, float eps, float weight_offset) -> Tensor",
    _backward.rms_norm,
)
add_rms_norm = _differentiable(
    "add_rms_norm(Tensor x, Tensor residual, Tensor? weight, int[] axes, float eps, "
    "float weight_offset) -> (Tensor, Tensor)",
    _backward.rms_norm,
)
group_norm = _differentiable(
    "group_norm(Tensor x, Tensor? weight, Tensor? bias, int groups, float eps, str? activation) "
    "-> Tensor",
    _backward.group_norm,
)
instance_norm = _differentiable(
    "instance_norm(Tensor x, Tensor? weight, Tensor? bias, float eps) -> Tensor",
    _backward.instance_norm,
)
#: From given statistics, which count as constants.
batch_norm = _differentiable(
    "batch_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, float eps) "
    "-> Tensor",
    _backward.batch_norm,
)
lrn = _differentiable(
    "lrn(Tensor x, int size, float alpha, float beta, float k) -> Tensor",
    _backward.lrn,
    **_backward.LRN,
)
lp_normalize = _differentiable(
    "lp_normalize(Tensor x, int p, int[] axes, float eps) -> Tensor", _backward.lp_normalize
)


def _batch_norm_training(name: str, return_stats: object, least: torch.dtype) -> Operator:
    """From the batch's statistics, which it returns too, in the wider of x's type and `least`."""

    def fake(given: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
        x = given["x"]
        mean = x.new_empty(x.shape[1], dtype=torch.promote_types(x.dtype, least))
        return _fake_y(given), mean, torch.empty_like(mean)

    return _differentiable(
        f"{name}(Tensor x, Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor, Tensor)",
        _backward.batch_norm,
        fake,
        operation="batch_norm",
        return_stats=return_stats,
    )


batch_norm_with_moments = _batch_norm_training(
    "batch_norm_with_moments", _native.IN_FLOAT64, torch.float64
)
# Only programs that normkit 0.1 exported call this one, and they count on its float32.
_batch_norm_training("batch_norm_training", True, torch.float32)

# The rest are for detached tensors. Their statistics are float64.


def _fake_moments(given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    x = given["x"]
    mean = x.new_empty(statistics_shape(x, given["axis"]), dtype=torch.float64)
    return mean, torch.empty_like(mean)


def _fake_merged_moments(given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    mean = given["means"].new_empty(given["means"].shape[1:])
    return mean, torch.empty_like(mean)


moments = Operator(
    bind("moments(Tensor x, int[] axes) -> (Tensor, Tensor)", dtype=None), _fake_moments
)
merge_moments = Operator(
    bind("merge_moments(Tensor means, Tensor variances, Tensor counts) -> (Tensor, Tensor)"),
    _fake_merged_moments,
)
normalize = Operator(
    bind(
        "normalize(Tensor x, Tensor? weight, Tensor? bias, Tensor mean, Tensor variance, "
        "int[] axes, float eps) -> Tensor"
    ),
    _fake_y,
)
