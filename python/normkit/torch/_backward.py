"""The backward kernels as operators. `wanted` says which of the results to compute."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from normkit.torch._routing import Operator
from normkit.torch._schemas import bind

_CHANNEL_AXES = (1,)
#: For `lrn` and its gradient.
LRN: dict[str, Any] = {"aliases": {"k": "bias"}, "axis": 1, "even_window": "torch"}


def statistics_shape(x: Tensor, axes: Sequence[int]) -> list[int]:
    reduced = [axis % x.dim() for axis in axes]
    return [1 if axis in reduced else length for axis, length in enumerate(x.shape)]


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
    return Operator(bind(stored, operation, **options), _fake_gradients)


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
normalize = _gradient(
    "normalize_backward(Tensor dy, Tensor x, Tensor? weight, Tensor mean, Tensor variance, "
    "Tensor? g_mean, Tensor gx_mean, int[] axes, float eps) -> Tensor",
    dx=True,
)
