"""`torch.nn.functional`'s normalizations, with its signatures, and the fused adds.

Those that a small model calls most first try the direct route through the extension module. It
takes only ordinary calls, and gives the same results as the code after it.

All but `local_response_norm` take `activation`, `negative_slope` and `dtype`, as
`normkit.layer_norm` does.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from normkit.torch import _forward
from normkit.torch._checks import (
    Epilogue,
    as_number,
    read_count,
    read_dim,
    read_epilogue,
    read_real,
    require_channels,
    require_tensors,
    trailing_axes,
)
from normkit.torch._conventions import (
    DEFAULT_RMS_EPS,
    affine_parameters,
    as_autocast_would,
    copy_if_saved,
    direct_route,
    in_image_order,
    is_promoted_by_weight,
    is_widened_by_autocast,
    rms_norm_keeps_x,
)
from normkit.torch._running import follow_batch, include_update_in_recomputation
from normkit.torch._updatable import require_updatable

_LAYER: dict[str, Any] = {"autocast_as": "layer_norm", "has_normalized_shape": True}
_RMS: dict[str, Any] = {**_LAYER, "autocast_as": "rms_norm", "default_eps": DEFAULT_RMS_EPS}
_BATCH = "x mean variance weight bias"

_direct_layer_norm = direct_route("layer_norm", "x weight bias", **_LAYER)
_direct_add_layer_norm = direct_route("add_layer_norm", "x residual weight bias", **_LAYER)
_direct_rms_norm = direct_route("rms_norm", "x weight", keeps_channels_last=True, **_RMS)
_direct_add_rms_norm = direct_route("add_rms_norm", "x residual weight", **_RMS)
_direct_group_norm = direct_route(
    "group_norm", "x weight bias", autocast_as="group_norm", keeps_channels_last=True
)
_direct_instance_norm = direct_route("instance_norm", "x weight bias")
_direct_batch_norm = direct_route("batch_norm", _BATCH, keeps_channels_last=True)
_direct_training = direct_route("batch_norm", f"{_BATCH} momentum", keeps_channels_last=True)


def _keywords(activation: Any, negative_slope: Any, dtype: Any, **others: Any) -> dict[str, Any]:
    return {"activation": activation, "negative_slope": negative_slope, "dtype": dtype, **others}


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`."""
    if not is_dynamo_compiling():
        y = _direct_layer_norm(
            input, weight, bias, normalized_shape, eps, activation, negative_slope, dtype
        )
        if y is not None:
            return y
        if has_torch_function(tensors := (input, weight, bias)):
            keywords = _keywords(activation, negative_slope, dtype)
            return handle_torch_function(
                layer_norm, tensors, input, normalized_shape, weight, bias, eps, **keywords
            )
    epilogue = read_epilogue("layer_norm", activation, negative_slope, dtype)
    require_tensors("layer_norm", input, weight=weight, bias=bias)
    axes = trailing_axes("layer_norm", input, normalized_shape, weight, bias)
    x = as_autocast_would(input, "layer_norm", dtype).contiguous()
    return _forward.layer_norm(
        x, *affine_parameters(x, weight, bias), axes, as_number(eps), *epilogue
    )


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    weight_offset: float = 0.0,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`. `weight_offset` is added to the weight, as in Gemma."""
    is_promoted = is_promoted_by_weight(input, weight, dtype)
    if not is_dynamo_compiling():
        options = (normalized_shape, eps, weight_offset, activation, negative_slope, dtype)
        if not is_promoted and (y := _direct_rms_norm(input, weight, *options)) is not None:
            return y
        if has_torch_function(tensors := (input, weight)):
            keywords = _keywords(activation, negative_slope, dtype, weight_offset=weight_offset)
            return handle_torch_function(
                rms_norm, tensors, input, normalized_shape, weight, eps, **keywords
            )
    epilogue = read_epilogue("rms_norm", activation, negative_slope, dtype)
    require_tensors("rms_norm", input, weight=weight)
    axes = trailing_axes("rms_norm", input, normalized_shape, weight)
    x = in_image_order(as_autocast_would(input, "rms_norm", dtype))
    eps = DEFAULT_RMS_EPS[x.dtype] if eps is None else as_number(eps)
    if is_promoted and weight is not None:
        x = x.to(torch.promote_types(x.dtype, weight.dtype))
    if x is input and not rms_norm_keeps_x(x, weight):
        x = copy_if_saved(x, weight)
    weight, _ = affine_parameters(x, weight, None)
    return _forward.rms_norm(x, weight, axes, eps, weight_offset, *epilogue)


def _addends(operation: str, input: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    if not isinstance(residual, Tensor):
        raise TypeError(
            f"{operation}: residual has type {type(residual).__name__}, but must be a tensor"
        )
    if residual.shape != input.shape:
        raise ValueError(
            f"{operation}: residual has shape {tuple(residual.shape)}, but input has shape "
            f"{tuple(input.shape)}"
        )
    if input.dtype != residual.dtype:
        dtype = torch.promote_types(input.dtype, residual.dtype)
        input, residual = input.to(dtype), residual.to(dtype)
    return input.contiguous(), residual


def add_layer_norm(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `layer_norm(input + residual, ...)` and that sum, from one pass over them."""
    if not is_dynamo_compiling():
        pair: tuple[Tensor, Tensor] | None = _direct_add_layer_norm(
            input, residual, weight, bias, normalized_shape, eps, activation, negative_slope, dtype
        )
        if pair is not None:
            return pair
        if has_torch_function(tensors := (input, residual, weight, bias)):
            arguments = (input, residual, normalized_shape, weight, bias, eps)
            y, total = handle_torch_function(
                add_layer_norm, tensors, *arguments, **_keywords(activation, negative_slope, dtype)
            )
            return y, total
    epilogue = read_epilogue("add_layer_norm", activation, negative_slope, dtype)
    require_tensors("add_layer_norm", input, residual=residual, weight=weight, bias=bias)
    axes = trailing_axes("add_layer_norm", input, normalized_shape, weight, bias)
    x, residual = _addends("add_layer_norm", input, residual)
    if dtype is None and is_widened_by_autocast(x, "layer_norm"):
        total = x + residual
        return layer_norm(
            total,
            normalized_shape,
            weight,
            bias,
            eps,
            **_keywords(activation, negative_slope, dtype),
        ), total
    y, total = _forward.add_layer_norm(
        x, residual, *affine_parameters(x, weight, bias), axes, as_number(eps), *epilogue
    )
    return y, total


def add_rms_norm(
    input: Tensor,
    residual: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    weight_offset: float = 0.0,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `rms_norm(input + residual, ...)` and that sum, from one pass over them."""
    is_promoted = is_promoted_by_weight(input, weight, dtype)
    if not is_dynamo_compiling():
        options = (normalized_shape, eps, weight_offset, activation, negative_slope, dtype)
        pair: tuple[Tensor, Tensor] | None = (
            None if is_promoted else _direct_add_rms_norm(input, residual, weight, *options)
        )
        if pair is not None:
            return pair
        if has_torch_function(tensors := (input, residual, weight)):
            arguments = (input, residual, normalized_shape, weight, eps)
            keywords = _keywords(activation, negative_slope, dtype, weight_offset=weight_offset)
            y, total = handle_torch_function(add_rms_norm, tensors, *arguments, **keywords)
            return y, total
    epilogue = read_epilogue("add_rms_norm", activation, negative_slope, dtype)
    require_tensors("add_rms_norm", input, residual=residual, weight=weight)
    axes = trailing_axes("add_rms_norm", input, normalized_shape, weight)
    x, residual = _addends("add_rms_norm", input, residual)
    if is_promoted or (dtype is None and is_widened_by_autocast(x, "rms_norm")):
        total = x + residual
        keywords = _keywords(activation, negative_slope, dtype, weight_offset=weight_offset)
        return rms_norm(total, normalized_shape, weight, eps, **keywords), total
    weight, _ = affine_parameters(x, weight, None)
    eps = DEFAULT_RMS_EPS[x.dtype] if eps is None else as_number(eps)
    y, total = _forward.add_rms_norm(x, residual, weight, axes, eps, weight_offset, *epilogue)
    return y, total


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
) -> Tensor:
    """As `torch.nn.functional.group_norm`."""
    if not is_dynamo_compiling():
        y = _direct_group_norm(
            input, weight, bias, num_groups, eps, activation, negative_slope, dtype
        )
        if y is not None:
            return y
        if has_torch_function(tensors := (input, weight, bias)):
            keywords = _keywords(activation, negative_slope, dtype)
            return handle_torch_function(
                group_norm, tensors, input, num_groups, weight, bias, eps, **keywords
            )
    epilogue = read_epilogue("group_norm", activation, negative_slope, dtype)
    require_tensors("group_norm", input, weight=weight, bias=bias)
    require_channels("group_norm", input, None, None)
    groups = read_count("group_norm", "num_groups", num_groups)
    if input.shape[1] % groups != 0:
        raise ValueError(
            f"group_norm: num_groups is {groups}, but must divide the channels of input "
            f"{tuple(input.shape)}"
        )
    x = as_autocast_would(input, "group_norm", dtype)
    # PyTorch's keeps channels-last only on the CPU.
    x = in_image_order(x) if x.is_cpu or activation is not None else x.contiguous()
    weight, bias = affine_parameters(x, weight, bias)
    return _forward.group_norm(x, weight, bias, groups, as_number(eps), *epilogue)


def _from_running_statistics(
    operation: str,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    epilogue: Epilogue,
) -> Tensor:
    if running_mean is None or running_var is None:
        raise ValueError(
            f"{operation}: running_mean and running_var are None, but are needed unless the "
            "input's own statistics are used"
        )
    weight, bias = affine_parameters(x, weight, bias)
    return _forward.batch_norm(
        x, weight, bias, running_mean, running_var, as_number(eps), *epilogue
    )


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
) -> Tensor:
    """As `torch.nn.functional.batch_norm`. The running variance divides by N − 1."""
    tensors = (input, running_mean, running_var, weight, bias)
    if not is_dynamo_compiling():
        if training:
            y = _direct_training(*tensors, momentum, eps, activation, negative_slope, dtype)
        else:
            y = _direct_batch_norm(*tensors, eps, activation, negative_slope, dtype)
        if y is not None:
            return y
        if has_torch_function(tensors):
            keywords = _keywords(activation, negative_slope, dtype)
            return handle_torch_function(
                batch_norm, tensors, *tensors, training, momentum, eps, **keywords
            )
    epilogue = read_epilogue("batch_norm", activation, negative_slope, dtype)
    require_tensors(
        "batch_norm",
        input,
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
    )
    if input.numel() == 0 and (input.dim() < 2 or input.shape[1] == 0):
        # It has no channels to hold the others to. As in PyTorch, the parameters get zeros.
        sums = [each.sum() for each in (weight, bias) if each is not None]
        return sum(sums, input.clone()).to(epilogue[-1] or input.dtype)
    require_channels("batch_norm", input, running_mean, running_var)
    x = in_image_order(input, ignores_single=True)
    if not training:
        return _from_running_statistics("batch_norm", x, *tensors[1:], eps, epilogue)
    count = input.shape[0] * math.prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            f"batch_norm: input has shape {tuple(input.shape)}, but training needs more than 1 "
            "value per channel"
        )
    y, mean, variance = _forward.batch_norm_with_moments(
        x, *affine_parameters(x, weight, bias), as_number(eps), *epilogue
    )
    if running_mean is not None and x.numel() > 0:
        condition = require_updatable("batch_norm", *tensors)
        axes = (0, *range(2, x.dim()))
        follow_batch(
            (running_mean, running_var), x, axes, (mean, variance), as_number(momentum), condition
        )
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
) -> Tensor:
    """As `torch.nn.functional.instance_norm`. Running statistics follow the samples' average."""
    tensors = (input, running_mean, running_var, weight, bias)
    if not is_dynamo_compiling():
        if use_input_stats and running_mean is None and running_var is None:
            y = _direct_instance_norm(input, weight, bias, eps, activation, negative_slope, dtype)
            if y is not None:
                return y
        if has_torch_function(tensors):
            keywords = _keywords(activation, negative_slope, dtype)
            return handle_torch_function(
                instance_norm, tensors, *tensors, use_input_stats, momentum, eps, **keywords
            )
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
    x = input.contiguous()
    if not use_input_stats:
        return _from_running_statistics("instance_norm", x, *tensors[1:], eps, epilogue)
    count = math.prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            f"instance_norm: input has shape {tuple(input.shape)}, but its own statistics need "
            "more than 1 spatial element"
        )
    y = _forward.instance_norm(x, *affine_parameters(x, weight, bias), as_number(eps), *epilogue)
    if running_mean is not None and x.numel() > 0:
        condition = require_updatable("instance_norm", *tensors)
        axes = tuple(range(2, x.dim()))
        moments = _forward.moments(x.detach(), axes)
        # After the last saved tensor, as in PyTorch: a checkpoint that ends here updates only once.
        follow_batch((running_mean, running_var), x, axes, moments, as_number(momentum), condition)
    return y


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """As `torch.nn.functional.local_response_norm`. An even window has its extra channel below."""
    if not is_dynamo_compiling() and has_torch_function((input,)):
        return handle_torch_function(local_response_norm, (input,), input, size, alpha, beta, k)
    require_tensors("local_response_norm", input)
    if input.dim() < 3:
        raise ValueError(
            f"local_response_norm: input has shape {tuple(input.shape)}, but must have rank 3 or "
            "more: (N, C, ...)"
        )
    size = read_count("local_response_norm", "size", size)
    alpha = read_real("local_response_norm", "alpha", alpha)
    beta = read_real("local_response_norm", "beta", beta, may_be_negative=True)
    k = read_real("local_response_norm", "k", k)
    # PyTorch's is made of these operators, so its result has the widest of their types.
    x = as_autocast_would(input, "pow.Tensor_Scalar")
    if x.dim() > 3:
        x = as_autocast_would(x, "avg_pool3d")
    return _forward.lrn(x, size, alpha, beta, k)


def normalize(
    input: Tensor,
    p: float = 2.0,
    dim: int | Sequence[int] | None = 1,
    eps: float = 1e-12,
    out: Tensor | None = None,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """As `torch.nn.functional.normalize`, for p = 1 or 2: input / max(‖input‖ₚ, eps)."""
    if not is_dynamo_compiling() and has_torch_function(tensors := (input, out)):
        keywords = _keywords(activation, negative_slope, dtype)
        return handle_torch_function(normalize, tensors, input, p, dim, eps, out, **keywords)
    epilogue = read_epilogue("normalize", activation, negative_slope, dtype)
    require_tensors("normalize", input, out=out)
    if p not in (1, 2):
        raise ValueError(f"normalize: p is {p!r}, but must be 1 or 2")
    if input.dim() == 0:
        y = normalize(
            input.unsqueeze(0), p, dim, eps, **_keywords(activation, negative_slope, dtype)
        ).squeeze(0)
    else:
        axes = read_dim("normalize", input, dim)
        x = input if out is not None else as_autocast_would(input, "linalg_vector_norm", dtype)
        y = _forward.lp_normalize(x, int(p), axes, read_real("normalize", "eps", eps), *epilogue)
    if out is None:
        return y
    if y.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise ValueError("normalize: out is given, but must be None where a gradient is needed")
    return (out if out.shape == y.shape else out.resize_(y.shape)).copy_(y)
