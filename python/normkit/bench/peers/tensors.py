"""What the peers that work on PyTorch's tensors share: layouts, and timing through autograd."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch._functorch import config as autograd_config

from normkit.bench import training
from normkit.bench.interfaces import Array, Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import OPERATORS

Function = Callable[..., Array]


def row_width(workload: Workload, most: float = math.inf) -> int:
    """The width of a workload for a library that normalizes only the rows of a matrix."""
    if not workload.trailing or workload.channels_last:
        raise UnavailableError("it normalizes contiguous rows only")
    if workload.dtype == "float64":
        raise UnavailableError("it has no float64 arithmetic")
    width = math.prod(workload.normalized_shape)
    if width > most:
        raise UnavailableError(f"it keeps a row on the chip, and is tried up to a width of {most}")
    return width


def on_rows(workload: Workload, function: Function, width: int) -> Function:
    """Adapts a function of matrices and vectors. Views launch nothing, so they cost no time."""
    like_x = 2 if OPERATORS[workload.op].is_fused_add else 1

    def reshaped(*inputs: Array) -> Array:
        matrices = (each.view(-1, width) for each in inputs[:like_x])
        results = function(*matrices, *(each.view(width) for each in inputs[like_x:]))
        return _each_result(lambda result: result.view(workload.shape), results)

    return reshaped


def as_float32_vectors(*parameters: Array) -> list[Array]:
    """For a library that takes no others. A model would store them so, and this is not timed."""
    return [parameter.float().view(-1) for parameter in parameters]


def keeping_layout(workload: Workload, function: Function) -> Function:
    """Some operators answer channels-first. For the others this changes nothing."""
    if not workload.channels_last:
        return function
    return lambda *inputs: _each_result(_to_channels_last, function(*inputs))


def _each_result(change: Function, results: Array) -> Array:
    return tuple(map(change, results)) if isinstance(results, tuple) else change(results)


def _to_channels_last(tensor: Array) -> Array:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def as_tensor(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    # Through integers, because from_numpy doesn't know bfloat16.
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _bind_allocating(function: Function, buffers: Buffers) -> Call:
    return partial(function, *map(as_tensor, buffers.inputs))


def _record_forward(function: Function, buffers: Buffers) -> Call:
    """Runs the forward pass, and returns what runs its backward pass, as often as it is called."""
    x, *others = (as_tensor(array).detach() for array in buffers.inputs)
    parameters = others[len(others) + 1 - len(buffers.outputs) :]
    leaves = [leaf.requires_grad_() for leaf in (x, *parameters)]
    gradients = [as_tensor(array) for array in buffers.gradients]
    # The x of a fused add's backward pass is the sum already.
    residual = [torch.zeros_like(x) for _ in gradients[1:]]
    # A compiled pass that reuses the saved tensors' memory could run only once.
    with autograd_config.patch(donated_buffer=False):
        results = function(x, *residual, *others)
        backward = partial(torch.autograd.grad, results, leaves, gradients, retain_graph=True)
        backward()
    return backward


def _bind_backward(workload: Workload, function: Function, buffers: Buffers) -> Call:
    is_on_cuda = as_tensor(buffers.inputs[0]).is_cuda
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


def _bind_training(workload: Workload, function: Function, buffers: Buffers) -> Call:
    leaves = [as_tensor(array).detach().requires_grad_() for array in buffers.inputs]
    tensors = Buffers((), (), tuple(map(as_tensor, buffers.gradients)))
    upstream, streamed = training.upstream(workload, tensors, torch), buffers.streamed
    running = []
    if workload.op == "batch_norm_training":
        running = [torch.zeros_like(leaves[1]), torch.ones_like(leaves[1])]

    def step() -> tuple[Array, ...]:
        results = function(*leaves, *running)
        results = results if isinstance(results, tuple) else (results,)
        found = torch.autograd.grad(results, leaves, upstream)
        dx = _to_channels_last(found[0]) if workload.channels_last else found[0]
        # Detached, or a result that is kept would keep its graph. The residual's gradient is dx.
        return *(each.detach() for each in results), dx, *found[streamed:]

    return step


def allocating(workload: Workload, function: Function, variant: str = "") -> Contender:
    """Times `function`, or with gradients what autograd makes of it."""
    bind = partial(_bind_backward, workload) if workload.backward else _bind_allocating
    bind = partial(_bind_training, workload) if workload.training else bind
    return Contender("allocating", partial(bind, function), variant)
