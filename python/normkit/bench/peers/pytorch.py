"""PyTorch as a peer, eager and under torch.compile."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch._functorch import config as autograd_config
from torch.nn import functional

from normkit.bench.interfaces import Array, Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS, LRN_ALPHA, LRN_BETA, LRN_BIAS, MVN_EPS
from normkit.bench.peers import entry_for

Function = Callable[..., Array]


def _on_last_axes(workload: Workload, norm: Function) -> Function:
    """Adapts one of PyTorch's operators over the last axes."""
    shape, axes = workload.normalized_shape, workload.axes
    if workload.trailing:
        return lambda x, *parameters: norm(x, shape, *parameters, EPS)
    last = tuple(range(-len(axes), 0))
    return lambda x, *parameters: norm(x.movedim(axes, last), shape, *parameters, EPS).movedim(
        last, axes
    )


def _layer_norm(workload: Workload) -> Function:
    return _on_last_axes(workload, functional.layer_norm)


def _rms_norm(workload: Workload) -> Function:
    return _on_last_axes(workload, functional.rms_norm)


def _after_adding(norm: Function) -> Function:
    def add_and_normalize(x: Array, residual: Array, *parameters: Array) -> tuple[Array, Array]:
        total = x + residual
        return norm(total, *parameters), total

    return add_and_normalize


def _group_norm(workload: Workload) -> Function:
    groups = workload.options["groups"]
    if workload.options["activation"]:
        return lambda x, weight, bias: functional.silu(
            functional.group_norm(x, groups, weight, bias, EPS)
        )
    return lambda x, weight, bias: functional.group_norm(x, groups, weight, bias, EPS)


def _instance_norm(x: Array, weight: Array, bias: Array) -> Array:
    return functional.instance_norm(x, weight=weight, bias=bias, eps=EPS)


def _batch_norm(x: Array, mean: Array, variance: Array, weight: Array, bias: Array) -> Array:
    return functional.batch_norm(x, mean, variance, weight, bias, eps=EPS)


def _batch_norm_training(x: Array, weight: Array, bias: Array) -> Array:
    return functional.batch_norm(x, None, None, weight, bias, training=True, eps=EPS)


def _mean_variance_normalize(workload: Workload) -> Function:
    axes = workload.axes

    def standardize(x: Array) -> Array:
        deviation, mean = torch.std_mean(x, axes, correction=0, keepdim=True)
        return (x - mean) / (deviation + MVN_EPS)

    return standardize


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


_OPERATORS: dict[str, Callable[[Workload], Function]] = {
    "layer_norm": _layer_norm,
    "lp_normalize": _lp_normalize,
    "lrn": _lrn,
    "normalize": _normalize,
    "rms_norm": _rms_norm,
    "add_layer_norm": lambda workload: _after_adding(_layer_norm(workload)),
    "add_rms_norm": lambda workload: _after_adding(_rms_norm(workload)),
    "group_norm": _group_norm,
    "instance_norm": lambda _: _instance_norm,
    "batch_norm": lambda _: _batch_norm,
    "batch_norm_training": lambda _: _batch_norm_training,
    "mean_variance_normalize": _mean_variance_normalize,
}


def _function(workload: Workload) -> Function:
    function = entry_for(workload, _OPERATORS, backward=True)(workload)
    if not workload.channels_last:
        return function

    def keep_channels_last(*inputs: Array) -> Array:
        # Some operators answer channels-first. For the others this changes nothing.
        results = function(*inputs)
        if isinstance(results, tuple):
            return tuple(_to_channels_last(result) for result in results)
        return _to_channels_last(results)

    return keep_channels_last


def _to_channels_last(tensor: Array) -> Array:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def _as_tensor(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    # Through integers, because from_numpy doesn't know bfloat16.
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _bind_allocating(function: Function, buffers: Buffers) -> Call:
    return partial(function, *map(_as_tensor, buffers.inputs))


def _bind_out(function: Function, buffers: Buffers) -> Call:
    outputs = tuple(map(_as_tensor, buffers.outputs))
    return partial(function, outputs, *map(_as_tensor, buffers.inputs))


def _record_forward(function: Function, buffers: Buffers) -> Call:
    """Runs the forward pass, and returns what runs its backward pass, as often as it is called."""
    x, *others = (_as_tensor(array).detach() for array in buffers.inputs)
    parameters = others[len(others) + 1 - len(buffers.outputs) :]
    leaves = [leaf.requires_grad_() for leaf in (x, *parameters)]
    gradients = [_as_tensor(array) for array in buffers.gradients]
    # The x of a fused add's backward pass is the sum already.
    residual = [0] * (len(gradients) - 1)
    # A compiled pass that reuses the saved tensors' memory could run only once.
    with autograd_config.patch(donated_buffer=False):
        results = function(x, *residual, *others)
        backward = partial(torch.autograd.grad, results, leaves, gradients, retain_graph=True)
        backward()
    return backward


def _bind_backward(workload: Workload, function: Function, buffers: Buffers) -> Call:
    is_on_cuda = _as_tensor(buffers.inputs[0]).is_cuda
    passes: dict[int, Call] = {}

    def backward() -> tuple[Array, ...]:
        # A backward pass runs on its forward pass's stream, which a capture needs to be its own.
        # The call before the capture, on that stream, is the one that records it.
        stream = torch.cuda.current_stream().cuda_stream if is_on_cuda else 0
        if stream not in passes:
            passes[stream] = _record_forward(function, buffers)
        dx, *others = passes[stream]()
        return _to_channels_last(dx) if workload.channels_last else dx, *others

    return backward


def _allocating(workload: Workload, function: Function) -> Contender:
    bind = partial(_bind_backward, workload) if workload.backward else _bind_allocating
    return Contender("allocating", partial(bind, function))


class Eager:
    def __init__(self, device: str, threads: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise UnavailableError("it finds no GPU")
        self.version = str(torch.__version__)
        self._device = device
        torch.set_num_threads(threads)

    def contenders(self, workload: Workload) -> list[Contender]:
        return [_allocating(workload, _function(workload))]


class Compiled(Eager):
    def contenders(self, workload: Workload) -> list[Contender]:
        function = _function(workload)

        def store(outputs: tuple[Array, ...], *inputs: Array) -> None:
            results = function(*inputs) if len(outputs) > 1 else (function(*inputs),)
            for out, result in zip(outputs, results, strict=True):
                out.copy_(result)  # The compiler fuses this into the kernel.

        # Without a reset, a function seen with too many shapes is no longer compiled.
        torch.compiler.reset()
        compile_static = partial(torch.compile, fullgraph=True, dynamic=False)
        contenders = [_allocating(workload, compile_static(function))]
        # A replayed CUDA graph allocates nothing, so there the second form would be the same.
        if self._device == "cpu" and not workload.backward:
            contenders.append(Contender("out", partial(_bind_out, compile_static(store))))
        return contenders
