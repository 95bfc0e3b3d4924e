"""`torch.nn.functional`'s normalizations of (N, C, ...), with its signatures.

As those in `_functional`, each first tries the direct route.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import handle_torch_function

from normkit.torch import _forward
from normkit.torch._checks import (
    Epilogue,
    as_number,
    read_count,
    read_epilogue,
    require_channels,
    require_tensors,
)
from normkit.torch._conventions import (
    affine_parameters,
    as_autocast_would,
    in_image_order,
    in_order_of_samples,
    is_traced,
)
from normkit.torch._direct import direct_route
from normkit.torch._fused import FAMILIES, arguments_for, fuse, saves_statistics_in_graph
from normkit.torch._keywords import MODULATED, AnyOperand, keywords_of, overriders, read_neighbours
from normkit.torch._running import follow_batch, include_update_in_recomputation
from normkit.torch._updatable import require_updatable

_BATCH = "x mean variance weight bias"

_direct_group_norm = direct_route(
    "group_norm", "x weight bias", autocast_as="group_norm", keeps_channels_last=True
)
_direct_instance_norm = direct_route("instance_norm", "x weight bias", keeps_channels_last=True)
_direct_batch_norm = direct_route("batch_norm", _BATCH, keeps_channels_last=True)
_direct_training = direct_route("batch_norm", f"{_BATCH} momentum", keeps_channels_last=True)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
) -> Tensor:
    """As `torch.nn.functional.group_norm`."""
    added = (activation, negative_slope, dtype, scale, shift)
    if not is_dynamo_compiling():
        y = _direct_group_norm(input, weight, bias, num_groups, eps, *added)
        if y is not None:
            return y
    keywords = keywords_of(MODULATED, added)
    if tensors := overriders(keywords, input, weight, bias):
        arguments = (input, num_groups, weight, bias, eps)
        return handle_torch_function(group_norm, tensors, *arguments, **keywords)
    epilogue = read_epilogue("group_norm", activation, negative_slope, dtype)
    require_tensors("group_norm", input, weight=weight, bias=bias)
    require_channels("group_norm", input, None, None)
    groups = read_count("group_norm", "num_groups", num_groups)
    if input.shape[1] % groups != 0:
        raise ValueError(
            f"group_norm: num_groups is {groups}, but must divide the channels of input "
            f"{tuple(input.shape)}"
        )
    x, eps, given = input, as_number(eps), read_neighbours("group_norm", input, keywords)
    if not given:
        x = as_autocast_would(x, "group_norm", dtype)
        x = in_order_of_samples(x, activation, has_groups=True)
    if given or saves_statistics_in_graph(x, weight, bias):
        given.update(weight=weight, bias=bias, groups=groups, eps=eps)
        return fuse("group_norm", x, epilogue, "group_norm", **given)
    return _forward.group_norm(x, *affine_parameters(x, weight, bias), groups, eps, *epilogue)


def _from_running_statistics(
    operation: str,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    epilogue: Epilogue,
    given: dict[str, Any],
) -> Tensor:
    if running_mean is None or running_var is None:
        raise ValueError(
            f"{operation}: running_mean and running_var are None, but are needed unless the "
            "input's own statistics are used"
        )
    if given:
        given.update(weight=weight, bias=bias, mean=running_mean, variance=running_var, eps=eps)
        return fuse("batch_norm", x, epilogue, **given)
    weight, bias = affine_parameters(x, weight, bias)
    return _forward.batch_norm(x, weight, bias, running_mean, running_var, eps, *epilogue)


def _read_momentum(momentum: Any) -> Any:
    """A graph keeps a tensor, since it would otherwise be compiled anew for each value."""
    return momentum if is_compiling() else as_number(momentum)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
) -> Tensor:
    """As `torch.nn.functional.batch_norm`. The running variance divides by N − 1."""
    tensors = (input, running_mean, running_var, weight, bias)
    added = (activation, negative_slope, dtype, scale, shift)
    if not is_dynamo_compiling():
        if training:
            y = _direct_training(*tensors, momentum, eps, *added)
        else:
            y = _direct_batch_norm(*tensors, eps, *added)
        if y is not None:
            return y
    keywords = keywords_of(MODULATED, added)
    if relevant := overriders(keywords, *tensors):
        arguments = (*tensors, training, momentum, eps)
        return handle_torch_function(batch_norm, relevant, *arguments, **keywords)
    epilogue = read_epilogue("batch_norm", activation, negative_slope, dtype)
    require_tensors(
        "batch_norm",
        input,
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
    )
    eps, given = as_number(eps), read_neighbours("batch_norm", input, keywords)
    if input.numel() == 0 and (input.dim() < 2 or input.shape[1] == 0):
        # It has no channels to hold the others to. As in PyTorch, the parameters get zeros.
        sums = [each.sum() for each in (weight, bias, *given.values()) if isinstance(each, Tensor)]
        return sum(sums, input.clone()).to(epilogue[-1] or input.dtype)
    require_channels("batch_norm", input, running_mean, running_var)
    x = input if given else in_image_order(input, ignores_single=True)
    if not training:
        return _from_running_statistics("batch_norm", x, *tensors[1:], eps, epilogue, given)
    if input.shape[0] * math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"batch_norm: input has shape {tuple(input.shape)}, but training needs more than 1 "
            "value per channel"
        )
    return _train(x, tensors, _read_momentum(momentum), eps, epilogue, given)


def _train(
    x: Tensor,
    tensors: tuple[Any, ...],
    momentum: Any,
    eps: float,
    epilogue: Epilogue,
    neighbours: dict[str, Any],
) -> Tensor:
    _, running_mean, running_var, weight, bias = tensors
    given: dict[str, Any] = neighbours | {"weight": weight, "bias": bias, "eps": eps}
    if running_mean is None or x.numel() == 0:
        if neighbours or saves_statistics_in_graph(x, weight, bias):
            return fuse("batch_norm", x, epilogue, **given)
        parameters = affine_parameters(x, weight, bias)
        return _forward.batch_norm_with_moments(x, *parameters, eps, *epilogue)[0]

    # A share of a float64 variance may be finite although the whole isn't.
    in_kernel = x.dtype != torch.float64 and not isinstance(momentum, (Tensor, torch.SymFloat))
    in_kernel = in_kernel and not torch._C._are_functorch_transforms_active()
    condition = require_updatable("batch_norm", *tensors, is_read=not in_kernel)
    if in_kernel:
        running = {"running_mean": running_mean, "running_variance": running_var}
        arguments = arguments_for(x, epilogue, **given, **running, momentum=momentum)
        update = FAMILIES["batch_norm"].updating
        if is_traced(x):
            return update.by_name(arguments | {"checked": condition})[0]
        if (y := update.by_name(arguments, only_eagerly=True)) is not None:
            return y
    axes = (0, *range(2, x.dim()))
    if neighbours:
        y = fuse("batch_norm", x, epilogue, **given)
        moments = [each.flatten() for each in _forward.moments(x.detach(), axes)]
    else:
        parameters = affine_parameters(x, weight, bias)
        y, *moments = _forward.batch_norm_with_moments(x, *parameters, eps, *epilogue)
    follow_batch((running_mean, running_var), x, axes, moments, momentum, condition)
    include_update_in_recomputation(y)
    return y


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
) -> Tensor:
    """As `torch.nn.functional.instance_norm`. Running statistics follow the samples' average."""
    tensors = (input, running_mean, running_var, weight, bias)
    added = (activation, negative_slope, dtype, scale, shift)
    is_plain = use_input_stats and running_mean is None and running_var is None
    if is_plain and not is_dynamo_compiling():
        y = _direct_instance_norm(input, weight, bias, eps, *added)
        if y is not None:
            return y
    keywords = keywords_of(MODULATED, added)
    if relevant := overriders(keywords, *tensors):
        arguments = (*tensors, use_input_stats, momentum, eps)
        return handle_torch_function(instance_norm, relevant, *arguments, **keywords)
    epilogue = read_epilogue("instance_norm", activation, negative_slope, dtype)
    require_tensors(
        "instance_norm",
        input,
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
    )
    require_channels("instance_norm", input, running_mean, running_var)
    eps, given = as_number(eps), read_neighbours("instance_norm", input, keywords)
    x = input if given else in_order_of_samples(input, activation, has_groups=False)
    if not use_input_stats:
        return _from_running_statistics("instance_norm", x, *tensors[1:], eps, epilogue, given)
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"instance_norm: input has shape {tuple(input.shape)}, but its own statistics need "
            "more than 1 spatial element"
        )
    if given or saves_statistics_in_graph(x, weight, bias):
        y = fuse("instance_norm", x, epilogue, weight=weight, bias=bias, eps=eps, **given)
    else:
        y = _forward.instance_norm(x, *affine_parameters(x, weight, bias), eps, *epilogue)
    if running_mean is not None and x.numel() > 0:
        condition = require_updatable("instance_norm", *tensors)
        axes = tuple(range(2, x.dim()))
        moments, momentum = _forward.moments(x.detach(), axes), _read_momentum(momentum)
        # After the last saved tensor, as in PyTorch: a checkpoint that ends here updates only once.
        follow_batch((running_mean, running_var), x, axes, moments, momentum, condition)
    return y
