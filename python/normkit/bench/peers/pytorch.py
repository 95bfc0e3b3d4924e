"""PyTorch as a peer, eager and under torch.compile."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from normkit.bench.interfaces import Array, Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS, LRN_ALPHA, LRN_BETA, LRN_BIAS
from normkit.bench.peers import entry_for

Function = Callable[..., Array]


def _layer_norm(workload: Workload) -> Function:
    shape, axes = workload.normalized_shape, workload.axes
    if workload.trailing:
        return lambda x, weight, bias: functional.layer_norm(x, shape, weight, bias, EPS)
    last = tuple(range(-len(axes), 0))
    return lambda x, weight, bias: functional.layer_norm(
        x.movedim(axes, last), shape, weight, bias, EPS
    ).movedim(last, axes)


def _lp_normalize(workload: Workload) -> Function:
    p, axes = workload.options["p"], workload.axes
    return lambda x: functional.normalize(x, p, axes)


def _lrn(workload: Workload) -> Function:
    size = workload.options["size"]
    if workload.axes != (1,) or len(workload.shape) < 3 or size % 2 == 0:
        raise UnavailableError("its LRN matches only for an odd size, on axis 1 of 3 or more")
    return lambda x: functional.local_response_norm(x, size, LRN_ALPHA, LRN_BETA, LRN_BIAS)


def _normalize(workload: Workload) -> Function:
    shape = [n if axis in workload.axes else 1 for axis, n in enumerate(workload.shape)]
    return lambda x, mean, variance, weight, bias: (
        (x - mean) * torch.rsqrt(variance + EPS) * weight.view(shape) + bias.view(shape)
    ).to(x.dtype)


_OPERATORS = {
    "layer_norm": _layer_norm,
    "lp_normalize": _lp_normalize,
    "lrn": _lrn,
    "normalize": _normalize,
}


def _as_tensor(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    # Through integers, because from_numpy doesn't know bfloat16.
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _bind_allocating(function: Function, buffers: Buffers) -> Call:
    return partial(function, *map(_as_tensor, buffers.inputs))


def _bind_out(function: Function, buffers: Buffers) -> Call:
    return partial(function, *map(_as_tensor, (buffers.out, *buffers.inputs)))


class Eager:
    def __init__(self, device: str, threads: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise UnavailableError("it finds no GPU")
        self.version = str(torch.__version__)
        self._device = device
        torch.set_num_threads(threads)

    def contenders(self, workload: Workload) -> list[Contender]:
        function = entry_for(workload, _OPERATORS)(workload)
        return [Contender("allocating", partial(_bind_allocating, function))]


class Compiled(Eager):
    def contenders(self, workload: Workload) -> list[Contender]:
        function = entry_for(workload, _OPERATORS)(workload)

        def store(out: Array, *inputs: Array) -> None:
            out.copy_(function(*inputs))  # The compiler fuses this into the kernel.

        # Without a reset, a function seen with too many shapes is no longer compiled.
        torch.compiler.reset()
        compile_static = partial(torch.compile, fullgraph=True, dynamic=False)
        contenders = [Contender("allocating", partial(_bind_allocating, compile_static(function)))]
        # A replayed CUDA graph allocates nothing, so there the second form would be the same.
        if self._device == "cpu":
            contenders.append(Contender("out", partial(_bind_out, compile_static(store))))
        return contenders
