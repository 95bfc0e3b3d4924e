"""`torch.nn.functional`'s normalizations along axes, with its signatures, and the fused adds.

Those that a small model calls most first try the direct route through the extension module. It
takes only ordinary calls, and gives the same results as the code after it.

The keywords for a norm's neighbours mean what those of `normkit.layer_norm` do. With `quantize`, a
`Quantized` takes y's place.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from normkit._keywords import Quantize, Rope
from normkit.torch import _forward
from normkit.torch._checks import (
    as_number,
    read_count,
    read_dim,
    read_epilogue,
    read_real,
    require_tensors,
    trailing_axes,
)
from normkit.torch._conventions import (
    DEFAULT_RMS_EPS,
    affine_parameters,
    as_autocast_would,
    copy_if_saved,
    in_image_order,
    is_promoted_by_weight,
    is_widened_by_autocast,
    rms_norm_keeps_x,
)
from normkit.torch._direct import direct_route
from normkit.torch._fused import fuse
from normkit.torch._keywords import MODULATED, AnyOperand, keywords_of, overriders, read_neighbours

_LAYER: dict[str, Any] = {"autocast_as": "layer_norm", "has_normalized_shape": True}
_RMS: dict[str, Any] = {**_LAYER, "autocast_as": "rms_norm", "default_eps": DEFAULT_RMS_EPS}
_ADDED = ("x_scale", *MODULATED, "quantize")
_ROTATED = ("x_scale", *MODULATED, "rope", "quantize")

_direct_layer_norm = direct_route("layer_norm", "x weight bias", **_LAYER)
_direct_add_layer_norm = direct_route("add_layer_norm", "x residual weight bias", **_LAYER)
_direct_rms_norm = direct_route("rms_norm", "x weight", keeps_channels_last=True, **_RMS)
_direct_add_rms_norm = direct_route("add_rms_norm", "x residual weight", **_RMS)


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
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    rope: Rope | None = None,
    quantize: Quantize | None = None,
) -> Tensor | Any:
    """As `torch.nn.functional.layer_norm`."""
    added = (activation, negative_slope, dtype, x_scale, scale, shift, rope, quantize)
    if not is_dynamo_compiling():
        y = _direct_layer_norm(input, weight, bias, normalized_shape, eps, *added)
        if y is not None:
            return y
    keywords = keywords_of(_ROTATED, added)
    if tensors := overriders(keywords, input, weight, bias):
        arguments = (input, normalized_shape, weight, bias, eps)
        return handle_torch_function(layer_norm, tensors, *arguments, **keywords)
    epilogue = read_epilogue("layer_norm", activation, negative_slope, dtype)
    require_tensors("layer_norm", input, weight=weight, bias=bias)
    axes, eps = trailing_axes("layer_norm", input, normalized_shape, weight, bias), as_number(eps)
    if given := read_neighbours("layer_norm", input, keywords):
        given.update(weight=weight, bias=bias, axis=axes, eps=eps)
        return fuse("layer_norm", input, epilogue, "layer_norm", **given)
    x = as_autocast_would(input, "layer_norm", dtype).contiguous()
    return _forward.layer_norm(x, *affine_parameters(x, weight, bias), axes, eps, *epilogue)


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
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    rope: Rope | None = None,
    quantize: Quantize | None = None,
) -> Tensor | Any:
    """As `torch.nn.functional.rms_norm`. `weight_offset` is added to the weight, as in Gemma."""
    added = (activation, negative_slope, dtype, x_scale, scale, shift, rope, quantize)
    is_promoted = is_promoted_by_weight(input, weight, dtype)
    if not is_promoted and not is_dynamo_compiling():
        y = _direct_rms_norm(input, weight, normalized_shape, eps, weight_offset, *added)
        if y is not None:
            return y
    keywords = keywords_of(_ROTATED, added, weight_offset=weight_offset)
    if tensors := overriders(keywords, input, weight):
        arguments = (input, normalized_shape, weight, eps)
        return handle_torch_function(rms_norm, tensors, *arguments, **keywords)
    epilogue = read_epilogue("rms_norm", activation, negative_slope, dtype)
    require_tensors("rms_norm", input, weight=weight)
    given = read_neighbours("rms_norm", input, keywords)
    axes = trailing_axes("rms_norm", input, normalized_shape, weight, may_be_grouped=bool(given))
    if given:
        given.update(weight=weight, axis=axes, eps=_rms_eps(input, eps))
        return fuse("rms_norm", input, epilogue, "rms_norm", weight_offset=weight_offset, **given)
    x = in_image_order(as_autocast_would(input, "rms_norm", dtype))
    eps = _rms_eps(x, eps)
    if is_promoted and weight is not None:
        x = x.to(torch.promote_types(x.dtype, weight.dtype))
    if x is input and not rms_norm_keeps_x(x, weight):
        x = copy_if_saved(x, weight)
    weight, _ = affine_parameters(x, weight, None)
    return _forward.rms_norm(x, weight, axes, eps, weight_offset, *epilogue)


def _rms_eps(x: Tensor, eps: float | None) -> Any:
    return DEFAULT_RMS_EPS[x.dtype] if eps is None else as_number(eps)


def _addends(
    operation: str, input: Tensor, residual: Tensor, keywords: dict[str, Any]
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Return both in types that the kernels take, and what a fused operator is to get, if any."""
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
        residual = residual.to(torch.promote_types(input.dtype, residual.dtype))
        if residual.dtype == torch.float64:
            input = input.double()
    given = read_neighbours(operation, input, keywords)
    x = input if given else input.contiguous()
    if given or x.dtype != residual.dtype:
        given["residual"] = residual
    return x, residual, given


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
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    quantize: Quantize | None = None,
) -> tuple[Tensor | Any, Tensor] | Any:
    """Return `layer_norm(input + residual, ...)` and that sum, from one pass over them."""
    added = (activation, negative_slope, dtype, x_scale, scale, shift, quantize)
    if not is_dynamo_compiling():
        pair = _direct_add_layer_norm(input, residual, weight, bias, normalized_shape, eps, *added)
        if pair is not None:
            return pair
    keywords = keywords_of(_ADDED, added)
    if tensors := overriders(keywords, input, residual, weight, bias):
        arguments = (input, residual, normalized_shape, weight, bias, eps)
        y, total = handle_torch_function(add_layer_norm, tensors, *arguments, **keywords)
        return y, total
    epilogue = read_epilogue("add_layer_norm", activation, negative_slope, dtype)
    require_tensors("add_layer_norm", input, residual=residual, weight=weight, bias=bias)
    axes = trailing_axes("add_layer_norm", input, normalized_shape, weight, bias)
    x, residual, given = _addends("add_layer_norm", input, residual, keywords)
    if given or (dtype is None and is_widened_by_autocast(x, "layer_norm")):
        given.update(residual=residual, weight=weight, bias=bias, axis=axes, eps=as_number(eps))
        return fuse("add_layer_norm", x, epilogue, "layer_norm", **given)
    return _forward.add_layer_norm(
        x, residual, *affine_parameters(x, weight, bias), axes, as_number(eps), *epilogue
    )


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
    x_scale: AnyOperand | None = None,
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    quantize: Quantize | None = None,
) -> tuple[Tensor | Any, Tensor] | Any:
    """Return `rms_norm(input + residual, ...)` and that sum, from one pass over them."""
    added = (activation, negative_slope, dtype, x_scale, scale, shift, quantize)
    is_promoted = is_promoted_by_weight(input, weight, dtype)
    if not is_promoted and not is_dynamo_compiling():
        options = (normalized_shape, eps, weight_offset)
        if (pair := _direct_add_rms_norm(input, residual, weight, *options, *added)) is not None:
            return pair
    keywords = keywords_of(_ADDED, added, weight_offset=weight_offset)
    if tensors := overriders(keywords, input, residual, weight):
        arguments = (input, residual, normalized_shape, weight, eps)
        y, total = handle_torch_function(add_rms_norm, tensors, *arguments, **keywords)
        return y, total
    epilogue = read_epilogue("add_rms_norm", activation, negative_slope, dtype)
    require_tensors("add_rms_norm", input, residual=residual, weight=weight)
    axes = trailing_axes("add_rms_norm", input, normalized_shape, weight)
    x, residual, given = _addends("add_rms_norm", input, residual, keywords)
    if is_promoted and not given:
        total = x + residual
        return rms_norm(total, normalized_shape, weight, eps, **keywords), total
    eps = _rms_eps(residual, eps)
    if given or (dtype is None and is_widened_by_autocast(x, "rms_norm")):
        given.update(residual=residual, weight=weight, axis=axes, eps=eps)
        return fuse("add_rms_norm", x, epilogue, "rms_norm", weight_offset=weight_offset, **given)
    weight, _ = affine_parameters(x, weight, None)
    return _forward.add_rms_norm(x, residual, weight, axes, eps, weight_offset, *epilogue)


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
    scale: AnyOperand | None = None,
    shift: AnyOperand | None = None,
    quantize: Quantize | None = None,
) -> Tensor | Any:
    """As `torch.nn.functional.normalize`, for p = 1 or 2: input / max(‖input‖ₚ, eps)."""
    added = (activation, negative_slope, dtype, scale, shift)
    keywords = keywords_of(MODULATED, added, quantize=quantize)
    if tensors := overriders(keywords, input, out):
        return handle_torch_function(normalize, tensors, input, p, dim, eps, out, **keywords)
    epilogue = read_epilogue("normalize", activation, negative_slope, dtype)
    require_tensors("normalize", input, out=out)
    if p not in (1, 2):
        raise ValueError(f"normalize: p is {p!r}, but must be 1 or 2")
    if quantize is not None and (out is not None or input.dim() == 0):
        raise ValueError("normalize: quantize is given, but needs an input with axes, and no out")
    given = read_neighbours("normalize", input, keywords)
    if input.dim() == 0:
        y = normalize(input.unsqueeze(0), p, dim, eps, **keywords).squeeze(0)
    else:
        axes, eps = read_dim("normalize", input, dim), read_real("normalize", "eps", eps)
        autocast_as = "linalg_vector_norm" if out is None else ""
        if given:
            given.update(p=int(p), axis=axes, eps=eps)
            y = fuse("lp_normalize", input, epilogue, autocast_as, **given)
        else:
            x = as_autocast_would(input, autocast_as, dtype)
            y = _forward.lp_normalize(x, int(p), axes, eps, *epilogue)
    if out is None:
        return y
    if y.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise ValueError("normalize: out is given, but must be None where a gradient is needed")
    return (out if out.shape == y.shape else out.resize_(y.shape)).copy_(y)
