"""PyTorch as a peer, eager and under torch.compile."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from normkit.bench.fused.arrays import plain
from normkit.bench.interfaces import Array, Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS, LRN_ALPHA, LRN_BETA, LRN_BIAS, MVN_EPS
from normkit.bench.peers import entry_for
from normkit.bench.peers.formula import with_neighbours
from normkit.bench.peers.tensors import Function, allocating, as_tensor, keeping_layout


def _on_last_axes(workload: Workload, norm: Function) -> Function:
    """Adapts one of PyTorch's operators over the last axes."""
    shape, axes = workload.normalized_shape, workload.axes
    if workload.trailing:
        return lambda x, *parameters: norm(x, shape, *parameters, EPS)
    last = tuple(range(-len(axes), 0))
    return lambda x, *parameters: norm(x.movedim(axes, last), shape, *parameters, EPS).movedim(
        last, axes
    )


def _layer_norm(workload: Workload, functional: Any) -> Function:
    return _on_last_axes(workload, functional.layer_norm)


def _rms_norm(workload: Workload, functional: Any) -> Function:
    return _on_last_axes(workload, functional.rms_norm)


def _after_adding(norm: Function) -> Function:
    def add_and_normalize(x: Array, residual: Array, *parameters: Array) -> tuple[Array, Array]:
        total = x + residual
        return norm(total, *parameters), total

    return add_and_normalize


def _group_norm(workload: Workload, functional: Any) -> Function:
    groups = workload.options["groups"]
    if workload.options["activation"]:
        return lambda x, weight, bias: functional.silu(
            functional.group_norm(x, groups, weight, bias, EPS)
        )
    return lambda x, weight, bias: functional.group_norm(x, groups, weight, bias, EPS)


def _instance_norm(_: Workload, functional: Any) -> Function:
    return lambda x, weight, bias: functional.instance_norm(x, weight=weight, bias=bias, eps=EPS)


def _batch_norm(_: Workload, functional: Any) -> Function:
    return lambda *inputs: functional.batch_norm(*inputs, eps=EPS)


def _batch_norm_training(_: Workload, functional: Any) -> Function:
    return lambda x, weight, bias, mean=None, variance=None: functional.batch_norm(
        x, mean, variance, weight, bias, training=True, eps=EPS
    )


def _mean_variance_normalize(workload: Workload, _: Any) -> Function:
    axes = workload.axes

    def standardize(x: Array) -> Array:
        deviation, mean = torch.std_mean(x, axes, correction=0, keepdim=True)
        return (x - mean) / (deviation + MVN_EPS)

    return standardize


def _lp_normalize(workload: Workload, functional: Any) -> Function:
    p, axes = workload.options["p"], workload.axes
    return lambda x: functional.normalize(x, p, axes)


def _lrn(workload: Workload, functional: Any) -> Function:
    size = workload.options["size"]
    if workload.axes != (1,) or len(workload.shape) < 3 or size % 2 == 0:
        raise UnavailableError("its LRN matches only for an odd size, on axis 1 of 3 or more")
    return lambda x: functional.local_response_norm(x, size, LRN_ALPHA, LRN_BETA, LRN_BIAS)


def _normalize(workload: Workload, _: Any) -> Function:
    shape = [n if axis in workload.axes else 1 for axis, n in enumerate(workload.shape)]
    return lambda x, mean, variance, weight, bias: (
        (x - mean) * torch.rsqrt(variance + EPS) * weight.view(shape) + bias.view(shape)
    ).to(x.dtype)


_OPERATORS: dict[str, Callable[[Workload, Any], Function]] = {
    "layer_norm": _layer_norm,
    "lp_normalize": _lp_normalize,
    "lrn": _lrn,
    "normalize": _normalize,
    "rms_norm": _rms_norm,
    "add_layer_norm": lambda *given: _after_adding(_layer_norm(*given)),
    "add_rms_norm": lambda *given: _after_adding(_rms_norm(*given)),
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
    "batch_norm_training": _batch_norm_training,
    "mean_variance_normalize": _mean_variance_normalize,
}


def function_of(
    workload: Workload,
    functional: Any = torch.nn.functional,
    replaced: Mapping[str, Callable[[Workload, Any], Function]] | None = None,
) -> Function:
    """The workload's call of the module `functional`. `replaced` has other entries by operator."""
    if workload.neighbours:
        norm = function_of(plain(workload))
        return keeping_layout(workload, with_neighbours(workload, norm))
    entry = entry_for(workload, {**_OPERATORS, **(replaced or {})}, backward=True)
    return keeping_layout(workload, entry(workload, functional))


def _bind_out(function: Function, buffers: Buffers) -> Call:
    outputs = tuple(map(as_tensor, buffers.outputs))
    return partial(function, outputs, *map(as_tensor, buffers.inputs))


class Eager:
    """Without `threads`, it runs on CUDA."""

    def __init__(self, threads: int | None = None) -> None:
        self.version = str(torch.__version__)
        self._is_on_cpu = threads is not None
        if threads:
            torch.set_num_threads(threads)

    def contenders(self, workload: Workload) -> list[Contender]:
        return [allocating(workload, function_of(workload))]


class Compiled(Eager):
    def contenders(self, workload: Workload) -> list[Contender]:
        function = function_of(workload)

        def store(outputs: tuple[Array, ...], *inputs: Array) -> None:
            results = function(*inputs) if len(outputs) > 1 else (function(*inputs),)
            for out, result in zip(outputs, results, strict=True):
                out.copy_(result)  # The compiler fuses this into the kernel.

        # Without a reset, a function seen with too many shapes is no longer compiled.
        torch.compiler.reset()
        compile_static = partial(torch.compile, fullgraph=True, dynamic=False)
        contenders = [allocating(workload, compile_static(function))]
        # A replayed CUDA graph allocates nothing, so there the second form would be the same.
        if self._is_on_cpu and not (workload.backward or workload.training):
            contenders.append(Contender("out", partial(_bind_out, compile_static(store))))
        return contenders
