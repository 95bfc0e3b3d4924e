"""A training workload: the forward and the backward pass together, through PyTorch's autograd."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from normkit.bench import gradients
from normkit.bench.interfaces import Array, Buffers, Device, Traffic, Workload
from normkit.bench.operators import OPERATORS, random_x


@dataclass(frozen=True)
class TrainingBuffers(Buffers):
    """`outputs` are those of the forward pass, and then those of the backward one.

    `gradients` lie in memory as x does, which is how the copy moves them. See `upstream`.
    """

    #: False if dy is one value.
    reads_dy: bool = True

    @property
    def streamed(self) -> int:
        return len(self.gradients)

    @property
    def traffic(self) -> Traffic:
        forward = Buffers(self.inputs, self.outputs[: self.streamed])
        backward = Buffers(self.inputs, self.outputs[self.streamed :], self.gradients)
        if not self.reads_dy:
            backward = Buffers(self.inputs, backward.outputs[:1])
        return [*forward.traffic, *backward.traffic]


def make_buffers(workload: Workload, device: Device) -> TrainingBuffers:
    operator = OPERATORS[workload.op]
    inputs, dy = operator.inputs(workload, device), random_x(workload, device)
    streamed = 2 if operator.is_fused_add else 1
    # dsum has dy's values, so that the copy can move dy to it and change nothing.
    arrays = (dy, device.cast(dy, workload.dtype)) if operator.is_fused_add else (dy,)
    like_x = [device.cast(dy, workload.dtype) for _ in range(streamed + 1)]
    outputs = (*like_x, *map(device.xp.empty_like, inputs[streamed:]))
    return TrainingBuffers(inputs, outputs, arrays, reads_dy=workload.dy != "expanded")


def upstream(workload: Workload, buffers: Buffers, xp: Any) -> tuple[Array, ...]:
    """The gradients of the results, with dy in the workload's layout."""
    if workload.dy == "like x":
        return buffers.gradients
    dy, *others = buffers.gradients
    if workload.dy == "transposed":
        dy = dy.reshape(dy.shape[::-1]).T
    else:
        dy = xp.broadcast_to(dy.reshape(-1)[:1], dy.shape)
    return dy, *others


def bind_backward(workload: Workload, buffers: Buffers, device: Device) -> partial[Any]:
    """For `explain`."""
    x, streamed = buffers.inputs[0], buffers.streamed
    inputs, outputs = (x, *buffers.inputs[streamed:]), buffers.outputs[streamed:]
    backward = Buffers(inputs, outputs, upstream(workload, buffers, device.xp))
    return gradients.bind_normkit(workload, "out", backward)
