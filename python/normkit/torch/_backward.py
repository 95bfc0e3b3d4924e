"""The backward kernels as operators. `wanted` says which of the results to compute."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from normkit.torch._derivatives import Leaves, Norm, add, require_constant_statistics
from normkit.torch._jacobians import statistics_shape
from normkit.torch._routing import Derivatives, Operator
from normkit.torch._schemas import bind

_CHANNEL_AXES = (1,)
#: For `lrn` and its gradient.
LRN: dict[str, Any] = {"aliases": {"k": "bias"}, "axis": 1, "even_window": "torch"}


def _fake_parameter_gradient(given: dict[str, Any], x: Tensor) -> Tensor:
    if (weight := given["weight"]) is not None:
        return weight.new_empty(weight.shape)
    axes = sorted(axis % x.dim() for axis in given.get("axis", _CHANNEL_AXES))
    return x.new_empty([x.shape[axis] for axis in axes])


def _fake_gradients(given: dict[str, Any]) -> Any:
    x = given["sum" if "sum" in given else "x"]
    if "wanted" not in given:
        return torch.empty_like(x)
    dx, *others = given["wanted"]
    parameters = [_fake_parameter_gradient(given, x) if each else None for each in others]
    return (torch.empty_like(x) if dx else None, *parameters)


def _gradient(stored: str, operation: str = "", **options: Any) -> Operator:
    """It is linear in dy and dsum, and `Norm.tangents` has the rest of its derivatives."""
    schema = bind(stored, operation, **options)
    forward = schema.operation.removesuffix("_backward")
    leaves = ("sum" if "sum" in schema.names else "x", "weight", "bias")

    def save(ctx: Any, arguments: Sequence[Any], _: Any) -> tuple[Tensor, ...]:
        given = schema.by_name(arguments) | ({"dsum": None} if "dsum" in schema.names else {})
        ctx.tensor_names = [name for name, each in given.items() if isinstance(each, Tensor)]
        tensors = tuple(given[name] for name in ctx.tensor_names)
        ctx.given = given | dict.fromkeys(ctx.tensor_names)
        return tensors

    def restore(ctx: Any, saved: Sequence[Tensor]) -> tuple[dict[str, Any], Norm]:
        given = ctx.given | dict(zip(ctx.tensor_names, saved, strict=True))
        return given, Norm(forward, given | {"x": given[leaves[0]]})

    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        given, norm = restore(ctx, ctx.saved_tensors)
        wanted = zip(upstream, given.get("wanted", [True]), strict=True)
        along = Leaves(*[each if is_wanted else None for each, is_wanted in wanted])
        y_tangent, curved = norm.tangents(along, given["dy"])
        found = {"dy": y_tangent, "dsum": along.x, **dict(zip(leaves, curved, strict=True))}
        needed = zip((*schema.names, ""), ctx.needs_input_grad, strict=False)
        return tuple(found.get(name) if is_needed else None for name, is_needed in needed)

    def tangents(ctx: Any, saved: Sequence[Tensor], of: dict[str, Any]) -> list[Tensor | None]:
        require_constant_statistics(forward, of)
        given, norm = restore(ctx, saved)
        found = list(norm.tangents(Leaves(*map(of.get, leaves)), given["dy"])[1])
        found[0] = add(found[0], of.get("dsum"))
        if of["dy"] is not None:
            linear = operator(*(given | {"dy": of["dy"]}).values())
            linear = linear if isinstance(linear, tuple) else (linear,)
        else:
            linear = (None,) * len(found)
        wanted = zip(found, linear, given.get("wanted", [True]), strict=False)
        return [add(*terms) if is_wanted else None for *terms, is_wanted in wanted]

    operator = Operator(schema, _fake_gradients, Derivatives(save, backward, tangents))
    return operator


layer_norm = _gradient(
    "layer_norm_backward(Tensor dy, Tensor? dsum, Tensor x, Tensor? weight, int[] axes, float eps, "
    "bool[] wanted) -> (Tensor, Tensor, Tensor)",
    "add_layer_norm_backward",
    aliases={"x": "sum"},
)
rms_norm = _gradient(
    "rms_norm_backward(Tensor dy, Tensor? dsum, Tensor x, Tensor? weight, int[] axes, float eps, "
    "float weight_offset, bool[] wanted) -> (Tensor, Tensor)",
    "add_rms_norm_backward",
    aliases={"x": "sum"},
)
group_norm = _gradient(
    "group_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor? bias, int groups, float eps, "
    "str? activation, bool[] wanted) -> (Tensor, Tensor, Tensor)"
)
instance_norm = _gradient(
    "instance_norm_backward(Tensor dy, Tensor x, Tensor? weight, float eps, bool[] wanted) "
    "-> (Tensor, Tensor, Tensor)"
)
batch_norm = _gradient(
    "batch_norm_backward(Tensor dy, Tensor x, Tensor? weight, Tensor? mean, Tensor? variance, "
    "float eps, bool[] wanted) -> (Tensor, Tensor, Tensor)"
)
lrn = _gradient(
    "lrn_backward(Tensor dy, Tensor x, int size, float alpha, float beta, float k) -> Tensor",
    dx=True,
    **LRN,
)
lp_normalize = _gradient(
    "lp_normalize_backward(Tensor dy, Tensor x, int p, int[] axes, float eps) -> Tensor", dx=True
)


def _fake_normalize_sums(given: dict[str, Any]) -> Any:
    x, wanted = given["x"], given["wanted"]
    shape = statistics_shape(x, given["axis"])
    parameters = [_fake_parameter_gradient(given, x) if each else None for each in wanted[:2]]
    sums = [x.new_empty(shape, dtype=torch.float64) if each else None for each in wanted[2:]]
    return (*parameters, *sums)


#: The first half of the gradient of a split group: dweight, dbias, Σg and Σg·x̂.
normalize_sums = Operator(
    bind(
        "normalize_backward_sums(Tensor dy, Tensor x, Tensor? weight, Tensor mean, "
        "Tensor variance, int[] axes, float eps, bool[] wanted) "
        "-> (Tensor, Tensor, Tensor, Tensor)",
        "normalize_backward",
    ),
    _fake_normalize_sums,
)

#: The second half: dx, from the whole group's means of g and g·x̂.
normalize = Operator(
    bind(
        "normalize_backward(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor variance, "
        "Tensor? g_mean, Tensor gx_mean, int[] axes, float eps) -> Tensor",
        dx=True,
    ),
    _fake_gradients,
)
