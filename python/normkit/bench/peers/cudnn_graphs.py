"""cuDNN as a peer, through its frontend's graphs, with the plan that its heuristics put first."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cudnn
import torch

from normkit.bench.interfaces import (
    Array,
    Buffers,
    Call,
    Contender,
    Mode,
    UnavailableError,
    Workload,
    in_sequence,
)
from normkit.bench.operators import EPS
from normkit.bench.peers import entry_for
from normkit.bench.peers.tensors import row_width


@dataclass(frozen=True)
class _Norm:
    #: The graph's method.
    method: str
    #: Those of (N, C, H, W) along which the statistics vary.
    statistics_axes: tuple[int, ...]
    statistics: tuple[str, ...] = ("mean", "inv_variance")


_OPERATORS = {
    "layer_norm": _Norm("layernorm", (0,)),
    "rms_norm": _Norm("rmsnorm", (0,), ("inv_variance",)),
    "instance_norm": _Norm("instancenorm", (0, 1)),
    "batch_norm": _Norm("batchnorm_inference", (1,)),
    "batch_norm_training": _Norm("batchnorm", (1,)),
    "batch_norm+activation+shift": _Norm("batchnorm_inference", (1,)),
    "batch_norm_training+activation+shift": _Norm("batchnorm", (1,)),
}


def _forward_nodes(
    method: str, graph: Any, shift: Any = None, zero: Any = None, **given: Any
) -> list[Any]:
    """With `shift`, an add and a ReLU follow. With `zero`, the ReLU's mask is the last result."""
    returned = getattr(graph, method)(**given)
    y, *others = returned if isinstance(returned, list | tuple) else [returned]
    if shift is not None:
        y = graph.relu(input=graph.add(a=y, b=shift))
    return [y, *others, None if zero is None else graph.cmp_gt(input=y, comparison=zero)]


def _backward_nodes(
    method: str, graph: Any, grad: Any, mask: Any = None, **given: Any
) -> list[Any]:
    """With `mask`, the shift's gradient is the last result."""
    dshift = None if mask is None else graph.scale(input=grad, scale=mask)
    return [*getattr(graph, method)(grad=grad if dshift is None else dshift, **given), dshift]


class _Graph:
    """A graph, which is built for the first tensors that it is given."""

    def __init__(self, handle: Any, add_nodes: Callable[..., list[Any]]) -> None:
        self._handle, self._add_nodes = handle, add_nodes
        self._graph: Any = None

    def bind(self, inputs: Mapping[str, Array], outputs: Sequence[Array]) -> Call:
        if self._graph is None:
            self._build(inputs, outputs)
        pack = dict(zip(self._ports, (*inputs.values(), *outputs), strict=True))

        def execute() -> None:
            cudnn.set_stream(self._handle, torch.cuda.current_stream().cuda_stream)
            self._graph.execute(pack, self._workspace, handle=self._handle)

        return execute

    def _build(self, inputs: Mapping[str, Array], outputs: Sequence[Array]) -> None:
        wide = cudnn.data_type.FLOAT
        graph = cudnn.pygraph(
            handle=self._handle, intermediate_data_type=wide, compute_data_type=wide
        )
        ports = {name: graph.tensor_like(tensor, name=name) for name, tensor in inputs.items()}
        results = [port for port in self._add_nodes(graph, **ports) if port is not None]
        for port, tensor in zip(results, outputs, strict=True):
            port.set_output(True).set_data_type(tensor.dtype)
            port.set_dim(list(tensor.shape)).set_stride(list(tensor.stride()))
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        self._workspace = outputs[0].new_empty(graph.get_workspace_size() + 1, dtype=torch.uint8)
        self._graph, self._ports = graph, [*ports.values(), *results]


def _four_axes(tensor: Array, shape: Sequence[int], channels_last: bool) -> Array:
    """A dense tensor as (N, C, H, W). cuDNN reads the strides even of axes of length 1."""
    _, c, h, w = shape
    strides = (h * w * c, 1, w * c, c) if channels_last else (c * h * w, h * w, w, 1)
    return tensor.as_strided(shape, strides)


class _Binder:
    """One workload's calls, with its weight and bias in one type."""

    def __init__(self, handle: Any, workload: Workload, norm: _Norm, dtype: str) -> None:
        self._norm, self._dtype = norm, getattr(torch, dtype)
        self._epsilon = torch.full((1, 1, 1, 1), EPS, dtype=torch.float32)
        self._workload, self._channels_last = workload, workload.channels_last
        self._has_gradients = workload.backward or workload.training
        if "axis" in workload.options:
            width = row_width(workload)
            self._shape = math.prod(workload.shape) // width, width, 1, 1
        else:
            batch, channels, *space = workload.shape
            self._shape = batch, channels, math.prod(space[:-1]), math.prod(space[-1:])

        # Only a training pass keeps its statistics, and a batch's has no other phase.
        self._keeps_statistics = self._has_gradients or norm.method == "batchnorm"
        phases = cudnn.norm_forward_phase
        phase = {"norm_forward_phase": phases.TRAINING if self._has_gradients else phases.INFERENCE}
        self._forward = _Graph(
            handle,
            partial(_forward_nodes, norm.method, **({} if "batch" in norm.method else phase)),
        )
        no_bias = {"has_dbias": False} if norm.method == "rmsnorm" else {}
        self._backward = _Graph(
            handle, partial(_backward_nodes, f"{norm.method}_backward", **no_bias)
        )

    def bind(self, buffers: Buffers) -> Call:
        x, y = self._like_x(buffers.inputs[0]), self._like_x(buffers.outputs[0])
        vectors = buffers.inputs[1:-1] if self._workload.neighbours else buffers.inputs[1:]
        per_channel = [self._per_channel(each.to(self._dtype)) for each in vectors]
        if self._norm.method == "batchnorm_inference":
            mean, variance, *per_channel = per_channel
            constants = {"mean": mean, "inv_variance": torch.rsqrt(variance + EPS)}
        else:
            constants = {"epsilon": self._epsilon}
        parameters = dict(zip(("scale", "bias"), per_channel, strict=False))
        names = self._norm.statistics if self._keeps_statistics else ()
        statistics = {name: self._new_statistic(x) for name in names}
        outputs = [y, *statistics.values()]
        if self._norm.method == "batchnorm":
            # The frontend has no training pass that leaves out the running statistics.
            running = [self._new_statistic(x) for _ in range(2)]
            constants |= {"in_running_mean": running[0], "in_running_var": running[1]}
            constants["momentum"] = torch.full_like(self._epsilon, 0.1)
            outputs += [self._new_statistic(x) for _ in running]
        if self._workload.neighbours:
            constants["shift"] = self._like_x(buffers.inputs[-1])
            if self._has_gradients:
                constants["zero"] = torch.zeros_like(self._epsilon)
                statistics["mask"] = torch.empty_like(x, dtype=torch.bool)
                outputs.append(statistics["mask"])
        forward = self._forward.bind({"input": x, **parameters, **constants}, outputs)
        if not self._has_gradients:
            return forward
        forward()
        saved = {"input": x, "scale": parameters["scale"], **statistics}
        return self._bind_gradients(buffers, forward, saved, len(parameters))

    def _bind_gradients(
        self, buffers: Buffers, forward: Call, saved: Mapping[str, Array], parameters: int
    ) -> Call:
        is_training = self._workload.training
        dx, *others = buffers.outputs[1:] if is_training else buffers.outputs
        sums = [torch.empty_like(each, dtype=self._dtype) for each in others[:parameters]]
        dshift = others[parameters:]
        backward = self._backward.bind(
            {"grad": self._like_x(buffers.gradients[0]), **saved},
            [self._like_x(dx), *map(self._per_channel, sums), *map(self._like_x, dshift)],
        )
        if not is_training:
            return partial(_returning, backward, (dx, *sums))
        results = buffers.outputs[0], dx, *sums, *dshift
        return partial(_returning, in_sequence([forward, backward]), results)

    def _like_x(self, tensor: Array) -> Array:
        return _four_axes(tensor, self._shape, self._channels_last)

    def _per_channel(self, tensor: Array) -> Array:
        return _four_axes(tensor, (1, self._shape[1], 1, 1), self._channels_last)

    def _new_statistic(self, x: Array) -> Array:
        shape = [n if a in self._norm.statistics_axes else 1 for a, n in enumerate(self._shape)]
        return _four_axes(x.new_zeros(shape, dtype=torch.float32), shape, self._channels_last)


def _returning(call: Call, results: tuple[Array, ...]) -> tuple[Array, ...]:
    call()
    return results


class Cudnn:
    def __init__(self) -> None:
        self.version = f"{cudnn.backend_version_string()} (frontend {cudnn.__version__})"
        self._handle = cudnn.create_handle()

    def contenders(self, workload: Workload) -> list[Contender]:
        norm = entry_for(workload, _OPERATORS, backward=True)
        if workload.dtype == "float64":
            raise UnavailableError("it has no float64 arithmetic")
        if workload.dy != "like x" or workload.neighbours.get("activation", "relu") != "relu":
            raise UnavailableError("it is tried with a dense dy, and with no activation but ReLU")
        if workload.backward and workload.op == "batch_norm":
            raise UnavailableError("it has no backward pass with given statistics")
        dtypes = {workload.dtype, "float32"} if "axis" in workload.options else {"float32"}
        # The parameters' gradients may have another type than their buffers, so they are returned.
        mode: Mode = "allocating" if workload.backward or workload.training else "out"
        return [
            Contender(mode, _Binder(self._handle, workload, norm, dtype).bind, f"{dtype} weight")
            for dtype in sorted(dtypes)
        ]
