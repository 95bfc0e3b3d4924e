"""What the peers that work on PyTorch's tensors share: layouts, and timing through autograd."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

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


def _for_each_stream(prepare: Callable[[], Call], buffers: Buffers) -> Call:
    """A backward pass runs on its forward pass's stream, which a capture needs to be its own.

    The call before the capture, on that stream, is the one that prepares it.
    """
    if not as_tensor(buffers.inputs[0]).is_cuda:
        return prepare()
    for_stream = cache(lambda _: prepare())
    return lambda: for_stream(torch.cuda.current_stream().cuda_stream)()


def _bind_backward(workload: Workload, function: Function, buffers: Buffers) -> Call:
    recorded = _for_each_stream(partial(_record_forward, function, buffers), buffers)

    def backward() -> tuple[Array, ...]:
        dx, *others = recorded()
        return _to_channels_last(dx) if workload.channels_last else dx, *others

    return backward


class _Step:
    """A layer's leaves, and the calls that train them."""

    def __init__(self, workload: Workload, function: Function, buffers: Buffers) -> None:
        self._leaves = [as_tensor(array).detach().requires_grad_() for array in buffers.inputs]
        tensors = Buffers((), (), tuple(map(as_tensor, buffers.gradients)))
        self._upstream = training.upstream(workload, tensors, torch)
        self._channels_last = workload.channels_last
        # A plain fused add's second leaf is the residual, whose gradient is dx.
        self._first_other = 1 if workload.neighbours else len(buffers.gradients)
        running = []
        if workload.op == "batch_norm_training":
            running = [torch.zeros_like(self._leaves[1]), torch.ones_like(self._leaves[1])]
        self._forward = partial(function, *self._leaves, *running)

    def forward(self) -> Call:
        return lambda: _each_result(torch.Tensor.detach, self._forward())

    def backward(self) -> Call:
        arguments = self._forward(), self._leaves, self._upstream
        return partial(torch.autograd.grad, *arguments, retain_graph=True)

    def both(self) -> Call:
        def step() -> tuple[Array, ...]:
            results = self._forward()
            results = results if isinstance(results, tuple) else (results,)
            found = torch.autograd.grad(results, self._leaves, self._upstream)
            dx = _to_channels_last(found[0]) if self._channels_last else found[0]
            # Detached, or a kept result would keep its graph.
            return *(each.detach() for each in results), dx, *found[self._first_other :]

        return step


def allocating(workload: Workload, function: Function, variant: str = "") -> Contender:
    """Times `function`, or with gradients what autograd makes of it."""
    if not workload.training:
        bind = partial(_bind_backward, workload) if workload.backward else _bind_allocating
        return Contender("allocating", partial(bind, function), variant)

    def bind_step(part: Callable[[_Step], Call], buffers: Buffers) -> Call:
        return _for_each_stream(lambda: part(_Step(workload, function, buffers)), buffers)

    passes = {part.__name__: partial(bind_step, part) for part in (_Step.forward, _Step.backward)}
    return Contender("allocating", partial(bind_step, _Step.both), variant, passes)
