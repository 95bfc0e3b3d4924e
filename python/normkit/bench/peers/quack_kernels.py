"""quack as a peer, with the configurations that it chooses without tuning."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import quack
from quack.rmsnorm import layernorm_bwd, layernorm_fwd, rmsnorm

from normkit.bench.interfaces import Array, Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS
from normkit.bench.peers import entry_for
from normkit.bench.peers.tensors import (
    Function,
    allocating,
    as_float32_vectors,
    on_rows,
    row_width,
)

# Its kernels are unrolled over the row, so a far wider one compiles for minutes and then fails.
_WIDEST = 2**18


def _bind_layer_norm(workload: Workload, width: int, buffers: Buffers) -> Call:
    x, *parameters = buffers.inputs
    forward = on_rows(workload, partial(layernorm_fwd, eps=EPS), width)
    return partial(forward, x, *as_float32_vectors(*parameters))


def _bind_layer_norm_gradients(workload: Workload, width: int, buffers: Buffers) -> Call:
    """Its LayerNorm is outside autograd."""
    if workload.dy != "like x":
        raise UnavailableError("its LayerNorm takes a contiguous dy only")
    x, dy = (each.view(-1, width) for each in (buffers.inputs[0], *buffers.gradients))
    weight, bias = as_float32_vectors(*buffers.inputs[1:])
    forward = partial(layernorm_fwd, x, weight, bias, EPS, return_rstd=True, return_mean=True)
    saved = None if workload.training else forward()

    def step() -> tuple[Array, ...]:
        y, rstd, mean = saved or forward()
        results = *(() if saved else (y,)), *layernorm_bwd(x, weight, dy, rstd, mean)
        return tuple(r.view(out.shape) for r, out in zip(results, buffers.outputs, strict=True))

    return step


def _layer_norm(workload: Workload, width: int) -> Contender:
    has_gradients = workload.backward or workload.training
    bind = _bind_layer_norm_gradients if has_gradients else _bind_layer_norm
    return Contender("allocating", partial(bind, workload, width))


def _with_weight_offset(workload: Workload, _: int) -> Contender:
    offset = float(workload.neighbours["weight_offset"])
    return allocating(workload, partial(rmsnorm, eps=EPS, weight_offset=offset))


def _add_to_wide_stream(x: Array, weight: Array, residual: Array) -> Array:
    return rmsnorm(x, weight, None, residual, x.dtype, residual.dtype, EPS, prenorm=True)


def _add_rms_norm(x: Array, residual: Array, weight: Array) -> Array:
    return rmsnorm(x, weight, residual=residual, eps=EPS, prenorm=True)


def _differentiable(function: Function, workload: Workload, width: int) -> Contender:
    return allocating(workload, on_rows(workload, function, width))


_OPERATORS: dict[str, Callable[[Workload, int], Contender]] = {
    "layer_norm": _layer_norm,
    "rms_norm": partial(_differentiable, partial(rmsnorm, eps=EPS)),
    "add_rms_norm": partial(_differentiable, _add_rms_norm),
    "rms_norm+row": lambda workload, _: allocating(workload, partial(rmsnorm, eps=EPS)),
    "rms_norm+weight_offset": _with_weight_offset,
    "add_rms_norm+residual": lambda workload, _: allocating(workload, _add_to_wide_stream),
}


class Quack:
    version = str(quack.__version__)

    def contenders(self, workload: Workload) -> list[Contender]:
        contender = entry_for(workload, _OPERATORS, backward=True)
        return [contender(workload, row_width(workload, _WIDEST))]
