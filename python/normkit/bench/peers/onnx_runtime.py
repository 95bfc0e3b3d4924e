"""ONNX Runtime's CPU provider as a peer, running a model of the operator alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

import normkit.onnxruntime
from normkit.bench.interfaces import Array, Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS, LRN_ALPHA, LRN_BETA, LRN_BIAS
from normkit.bench.peers import entry_for

_CONTRIB = "com.microsoft"
_IR_VERSION = 8
_FATAL_ONLY = 4  # Errors come back as exceptions, and needn't be logged as well.
_ELEMENT_TYPES = {
    "float16": onnx.TensorProto.FLOAT16,
    "float32": onnx.TensorProto.FLOAT,
    "float64": onnx.TensorProto.DOUBLE,
}
_AFFINE_INPUTS = ("x", "weight", "bias")


@dataclass(frozen=True)
class _Graph:
    nodes: list[Any]
    #: The names of the workload's inputs, in their order.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ("y",)
    opset: int = 17
    #: Inputs that only ONNX's form of the operator has.
    constants: Mapping[str, Array] = field(default_factory=dict)


def _one_node(kind: str, inputs: tuple[str, ...], opset: int = 17, **attributes: Any) -> _Graph:
    return _Graph([onnx.helper.make_node(kind, inputs, ["y"], **attributes)], inputs, opset=opset)


def _first_of_last_axes(workload: Workload, kind: str) -> int:
    if not workload.trailing:
        raise UnavailableError(f"its {kind} covers only the last axes")
    return workload.axes[0]


def _layer_norm(workload: Workload) -> _Graph:
    axis = _first_of_last_axes(workload, "LayerNormalization")
    return _one_node("LayerNormalization", _AFFINE_INPUTS, axis=axis, epsilon=EPS)


def _rms_norm(workload: Workload) -> _Graph:
    axis = _first_of_last_axes(workload, "RMSNormalization")
    return _one_node("RMSNormalization", ("x", "weight"), opset=23, axis=axis, epsilon=EPS)


def _fused_add(kind: str, parameters: tuple[str, ...], workload: Workload) -> _Graph:
    rank = len(workload.shape)
    if rank not in (2, 3) or workload.axes != (rank - 1,):
        raise UnavailableError(f"its {kind} covers only the last axis of 2 or 3")
    inputs = ("x", "residual", *parameters)
    node = onnx.helper.make_node(kind, inputs, ["y", "", "", "sum"], domain=_CONTRIB, epsilon=EPS)
    return _Graph([node], inputs, ("y", "sum"))


def _lp_normalize(workload: Workload) -> _Graph:
    if len(workload.axes) > 1:
        raise UnavailableError("its LpNormalization covers only one axis")
    return _one_node("LpNormalization", ("x",), axis=workload.axes[0], p=workload.options["p"])


def _lrn(workload: Workload) -> _Graph:
    if workload.axes != (1,):
        raise UnavailableError("its LRN covers only axis 1")
    size = workload.options["size"]
    return _one_node("LRN", ("x",), size=size, alpha=LRN_ALPHA, beta=LRN_BETA, bias=LRN_BIAS)


def _group_norm(workload: Workload) -> _Graph:
    groups = workload.options["groups"]
    graph = _one_node("GroupNormalization", _AFFINE_INPUTS, 21, num_groups=groups, epsilon=EPS)
    if workload.options["activation"]:
        graph.nodes[0].output[0] = "normalized"
        graph.nodes.append(onnx.helper.make_node("Sigmoid", ["normalized"], ["gate"]))
        graph.nodes.append(onnx.helper.make_node("Mul", ["normalized", "gate"], ["y"]))
    return graph


def _instance_norm(_: Workload) -> _Graph:
    return _one_node("InstanceNormalization", _AFFINE_INPUTS, epsilon=EPS)


def _batch_node(outputs: list[str], **attributes: Any) -> Any:
    inputs = [*_AFFINE_INPUTS, "mean", "variance"]
    return onnx.helper.make_node("BatchNormalization", inputs, outputs, epsilon=EPS, **attributes)


def _batch_norm(_: Workload) -> _Graph:
    return _Graph([_batch_node(["y"])], ("x", "mean", "variance", "weight", "bias"))


def _batch_norm_training(workload: Workload) -> _Graph:
    node = _batch_node(["y", "running_mean", "running_variance"], training_mode=1)
    dtype = np.float64 if workload.dtype == "float64" else np.float32
    channels = workload.shape[1]
    running = {"mean": np.zeros(channels, dtype), "variance": np.ones(channels, dtype)}
    return _Graph([node], _AFFINE_INPUTS, constants=running)


def _mean_variance_normalize(workload: Workload) -> _Graph:
    return _one_node("MeanVarianceNormalization", ("x",), axes=workload.axes)


_OPERATORS: dict[str, Callable[[Workload], _Graph]] = {
    "layer_norm": _layer_norm,
    "lp_normalize": _lp_normalize,
    "lrn": _lrn,
    "rms_norm": _rms_norm,
    "add_layer_norm": partial(_fused_add, "SkipLayerNormalization", ("weight", "bias")),
    "add_rms_norm": partial(_fused_add, "SkipSimplifiedLayerNormalization", ("weight",)),
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
    "batch_norm_training": _batch_norm_training,
    "mean_variance_normalize": _mean_variance_normalize,
}


def _feed(graph: _Graph, buffers: Buffers) -> dict[str, Array]:
    """The inputs of x's size. The others are constants of the model."""
    return dict(zip(graph.inputs, (source for source, _ in buffers.traffic), strict=False))


class OnnxRuntime:
    def __init__(self, threads: int, *, has_plugin: bool = False) -> None:
        self.version = str(onnxruntime.__version__)
        self._has_plugin = has_plugin
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = threads
        self._options.log_severity_level = _FATAL_ONLY

    def contenders(self, workload: Workload) -> list[Contender]:
        graph = entry_for(workload, _OPERATORS)(workload)
        if workload.dtype not in _ELEMENT_TYPES:
            raise UnavailableError(f"it takes no {workload.dtype} array from NumPy")
        if workload.channels_last:
            raise UnavailableError("its operators take no channels-last tensor")
        return [
            Contender("out", partial(self._bind_out, graph)),
            Contender("allocating", partial(self._bind_allocating, graph)),
        ]

    def _bind_out(self, graph: _Graph, buffers: Buffers) -> Call:
        session = self._session(graph, buffers)
        binding = session.io_binding()
        for name, array in _feed(graph, buffers).items():
            binding.bind_cpu_input(name, array)
        for name, out in zip(graph.outputs, buffers.outputs, strict=True):
            binding.bind_output(name, "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)
        return partial(session.run_with_iobinding, binding)

    def _bind_allocating(self, graph: _Graph, buffers: Buffers) -> Call:
        session, feed = self._session(graph, buffers), _feed(graph, buffers)
        outputs = list(graph.outputs)
        return lambda: tuple(session.run(outputs, feed))

    def _session(self, graph: _Graph, buffers: Buffers) -> Any:
        x, feed = buffers.inputs[0], _feed(graph, buffers)
        inputs, outputs = (
            [
                onnx.helper.make_tensor_value_info(name, _ELEMENT_TYPES[x.dtype.name], x.shape)
                for name in names
            ]
            for names in (feed, graph.outputs)
        )
        # Constants, as in a real model, so that the runtime can prepare them once.
        arrays = {**dict(zip(graph.inputs, buffers.inputs, strict=True)), **graph.constants}
        constants = [
            onnx.numpy_helper.from_array(array, name)
            for name, array in arrays.items()
            if name not in feed
        ]
        model = onnx.helper.make_model(
            onnx.helper.make_graph(graph.nodes, "workload", inputs, outputs, constants),
            opset_imports=[
                onnx.helper.make_opsetid("", graph.opset),
                onnx.helper.make_opsetid(_CONTRIB, 1),
            ],
            ir_version=_IR_VERSION,
        )
        library = normkit.onnxruntime if self._has_plugin else onnxruntime
        session = library.InferenceSession(
            model.SerializeToString(), self._options, providers=["CPUExecutionProvider"]
        )
        if self._has_plugin and not normkit.onnxruntime.taken_nodes(session):
            raise UnavailableError("the plug-in took no node")
        return session
