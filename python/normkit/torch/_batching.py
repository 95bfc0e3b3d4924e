"""`torch.vmap` as one call of a kernel: the mapped axis only adds groups."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from normkit.torch._derivatives import broadcast_shape

_PARAMETERS = ("weight", "bias")


def call_mapped(
    operator: Callable[..., Any], given: dict[str, Any], mapped: Sequence[int | None], size: int
) -> Any:
    """Return the results with the mapped axis first. `mapped` has each argument's, if any.

    Parameters get that axis even if they are shared, which gives each sample its own gradients.
    """
    if "saved_mean" in given:  # The kernel can do without.
        given = given | {"saved_mean": None}
    tensors = {
        name: value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0)
        for (name, value), axis in zip(given.items(), mapped, strict=True)
        if isinstance(value, Tensor)
    }
    if "axis" in given:
        return _with_a_leading_axis(operator, given, tensors)
    if "size" in given:  # LRN's windows reach across the channels.
        samples = tensors["x"].shape[:2]
        folded = {name: each.flatten(0, 1) for name, each in tensors.items()}
        return operator(*(given | folded).values()).unflatten(0, samples)
    return _with_more_channels(operator, given, tensors)


def _with_a_leading_axis(
    operator: Callable[..., Any], given: dict[str, Any], tensors: dict[str, Tensor]
) -> Any:
    x = tensors["sum" if "sum" in tensors else "x"]
    size, *shape = x.shape
    axes = sorted(axis % len(shape) for axis in given["axis"])
    has_parameter_gradients = any(given.get("wanted", ())[1:])
    if "weight" not in tensors:  # It gives dbias its shape.
        if "bias" in tensors:
            tensors["weight"] = torch.ones_like(tensors["bias"])
        elif has_parameter_gradients:
            tensors["weight"] = x.new_ones(size, *[shape[axis] for axis in axes])
    gradient_shape = tensors["weight"].shape if has_parameter_gradients else None
    for name in _PARAMETERS:
        if name in tensors:
            own = broadcast_shape(shape, axes, tensors[name].shape[1:])
            tensors[name] = tensors[name].reshape(size, *own)
    results = operator(*(given | tensors | {"axis": [1 + axis for axis in axes]}).values())
    if gradient_shape is None:
        return results
    dx, *others = results
    wanted = zip(others, given["wanted"][1:], strict=True)
    return dx, *[each.reshape(gradient_shape) if is_wanted else each for each, is_wanted in wanted]


def _with_more_channels(
    operator: Callable[..., Any], given: dict[str, Any], tensors: dict[str, Tensor]
) -> Any:
    size, _, channels = tensors["x"].shape[:3]
    folded: dict[str, Any] = {
        name: each.flatten() if each.dim() == 2 else each.transpose(0, 1).flatten(1, 2)
        for name, each in tensors.items()
    }
    if "groups" in given:
        folded["groups"] = given["groups"] * max(size, 1)

    def unfold(result: Tensor) -> Tensor:
        if result.dim() == 1:
            return result.view(size, channels if result.numel() else 0)
        unfolded = torch.unflatten(result, 1, (size, channels))
        return unfolded.transpose(0, 1).contiguous()  # Callers `view` it.

    results = operator(*(given | folded).values())
    return tuple(map(unfold, results)) if isinstance(results, tuple) else unfold(results)
