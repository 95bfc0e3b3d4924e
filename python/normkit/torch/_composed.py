"""A norm with its neighbours, as the plain operator and PyTorch's operations.

Those have every derivative and `torch.vmap`'s rules, which the fused kernels then needn't. `given`
is always a fused operator's arguments by name.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from normkit.torch import _forward
from normkit.torch._activations import ACTIVATIONS
from normkit.torch._conventions import affine_parameters
from normkit.torch._jacobians import wide_dtype


def _activate(z: Tensor, activation: str | None, given: dict[str, Any]) -> Tensor:
    return ACTIVATIONS[activation](z, given["negative_slope"]).value if activation else z


def _operand(name: str, given: dict[str, Any], dtype: torch.dtype) -> Tensor:
    array = given[name].to(dtype) + given[f"{name}_offset"]
    return _activate(array, given[f"{name}_activation"], given)


def _scaled(x: Tensor, given: dict[str, Any], dtype: torch.dtype) -> Tensor:
    return x.to(dtype) if given.get("x_scale") is None else x * _operand("x_scale", given, dtype)


def _rotate(y: Tensor, given: dict[str, Any]) -> Tensor:
    cos, sin, positions = given["cos"].to(y.dtype), given["sin"].to(y.dtype), given["positions"]
    if positions is not None:
        inside = positions.clamp(0, cos.shape[0] - 1)
        cos, sin = torch.embedding(cos, inside), torch.embedding(sin, inside)
        y = y.masked_fill((inside != positions).unsqueeze(-1), math.nan)
    half = cos.shape[-1]
    if given["interleaved"]:
        a, b = y[..., 0 : 2 * half : 2], y[..., 1 : 2 * half : 2]
        turned = [torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2)]
    else:
        a, b = y[..., :half], y[..., half : 2 * half]
        turned = [a * cos - b * sin, a * sin + b * cos]
    return torch.cat([*turned, y[..., 2 * half :]], -1)


def after_norm(n: Tensor, given: dict[str, Any]) -> Tensor:
    """Return y, in n's type."""
    if given.get("scale") is not None:
        n = n * _operand("scale", given, n.dtype)
    if given.get("shift") is not None:
        n = n + _operand("shift", given, n.dtype)
    n = _activate(n, given.get("activation"), given)
    return n if given.get("cos") is None else _rotate(n, given)


def _of_sum(operation: str, x: Tensor, given: dict[str, Any]) -> Tensor:
    """Return y from x, or from the sum of a fused add."""
    dtype = given["dtype"] or x.dtype
    if operation.startswith("add_") or given.get("x_scale") is None:
        x = x.to(wide_dtype(x))
    else:  # A rounded product would lose the spread of a row with a large mean.
        x = _scaled(x, given, torch.float32 if x.dtype.itemsize == 2 else torch.float64)
    weight, bias = affine_parameters(x, given.get("weight"), given.get("bias"))
    is_grouped = (
        operation == "rms_norm" and weight is not None and weight.dim() > len(given["axis"])
    )
    if is_grouped:  # The plain operator's derivatives take none such.
        grouped, weight = given["weight"].to(x.dtype) + given["weight_offset"], None
    plain = given | {"x": x, "weight": weight, "bias": bias, "activation": None, "dtype": None}
    operator = getattr(_forward, operation.removeprefix("add_"))
    if operation == "batch_norm" and given["mean"] is None:
        operator = _forward.batch_norm_with_moments
    n = operator(*[plain[name] for name in operator.names])
    n = n[0] if isinstance(n, tuple) else n
    return after_norm(n * grouped if is_grouped else n, given).to(dtype)


def results(operation: str, given: dict[str, Any]) -> tuple[Tensor, ...]:
    """Return y, and the sum of a fused add."""
    x, residual = given["x"], given.get("residual")
    if residual is None:
        return (_of_sum(operation, x, given),)
    total = (_scaled(x, given, wide_dtype(x)) + residual).to(residual.dtype)
    return _of_sum(operation, total, given), total


def gradients(
    operation: str, given: dict[str, Any], dy: Tensor, dsum: Tensor | None, wanted: Sequence[str]
) -> dict[str, Tensor | None]:
    """Return those of the `wanted` arguments, in a form that can be differentiated again.

    A fused add has its sum as "residual", and may lack x unless x_scale is wanted.
    """
    is_differentiable = torch.is_grad_enabled()

    def pull(y: Tensor, upstream: Tensor, names: Sequence[str]) -> dict[str, Any]:
        sources = [own[name] for name in names]
        found = torch.autograd.grad(y, sources, upstream, create_graph=is_differentiable)
        return dict(zip(names, found, strict=True))

    is_add = "residual" in given
    leaves = [*wanted, "residual"] if is_add else wanted
    with torch.enable_grad():
        # Autograd stops at these views, and would otherwise follow one argument into another.
        own = given | {
            name: given[name].view_as(given[name]) for name in leaves if given[name] is not None
        }
        if not is_add:
            return pull(_of_sum(operation, own["x"], own), dy, wanted)
        later = [name for name in wanted if name not in ("x", "residual", "x_scale")]
        found = pull(_of_sum(operation, own["residual"], own), dy, ["residual", *later])
        total = found["residual"] = found["residual"] if dsum is None else found["residual"] + dsum
        dtype = wide_dtype(total)
        if "x_scale" in wanted:
            found |= pull(_scaled(own["x"], own, dtype), total.to(dtype), ["x_scale"])
    return found | {"x": _scaled(total, given, dtype)}
