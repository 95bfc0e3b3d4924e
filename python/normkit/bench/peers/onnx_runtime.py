"""ONNX Runtime's CPU provider as a peer, running one-node models."""

from __future__ import annotations

from functools import partial
from typing import Any

import onnx
import onnxruntime

from normkit.bench.interfaces import Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS, LRN_ALPHA, LRN_BETA, LRN_BIAS
from normkit.bench.peers import entry_for

_OPSET = 17
_IR_VERSION = 8
_FATAL_ONLY = 4  # Errors come back as exceptions, and needn't be logged as well.
_ELEMENT_TYPES = {
    "float16": onnx.TensorProto.FLOAT16,
    "float32": onnx.TensorProto.FLOAT,
    "float64": onnx.TensorProto.DOUBLE,
}


def _layer_norm(workload: Workload) -> Any:
    if not workload.trailing:
        raise UnavailableError("its LayerNormalization covers only the last axes")
    return onnx.helper.make_node(
        "LayerNormalization", ["x", "weight", "bias"], ["y"], axis=workload.axes[0], epsilon=EPS
    )


def _lp_normalize(workload: Workload) -> Any:
    if len(workload.axes) > 1:
        raise UnavailableError("its LpNormalization covers only one axis")
    return onnx.helper.make_node(
        "LpNormalization", ["x"], ["y"], axis=workload.axes[0], p=workload.options["p"]
    )


def _lrn(workload: Workload) -> Any:
    if workload.axes != (1,):
        raise UnavailableError("its LRN covers only axis 1")
    size = workload.options["size"]
    return onnx.helper.make_node(
        "LRN", ["x"], ["y"], size=size, alpha=LRN_ALPHA, beta=LRN_BETA, bias=LRN_BIAS
    )


_OPERATORS = {"layer_norm": _layer_norm, "lp_normalize": _lp_normalize, "lrn": _lrn}


class OnnxRuntime:
    def __init__(self, threads: int) -> None:
        self.version = str(onnxruntime.__version__)
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = threads
        self._options.log_severity_level = _FATAL_ONLY

    def contenders(self, workload: Workload) -> list[Contender]:
        node = entry_for(workload, _OPERATORS)(workload)
        if workload.dtype not in _ELEMENT_TYPES:
            raise UnavailableError(f"it takes no {workload.dtype} array from NumPy")
        return [
            Contender("out", partial(self._bind_out, node)),
            Contender("allocating", partial(self._bind_allocating, node)),
        ]

    def _bind_out(self, node: Any, buffers: Buffers) -> Call:
        session, out = self._session(node, buffers), buffers.out
        binding = session.io_binding()
        binding.bind_cpu_input("x", buffers.inputs[0])
        binding.bind_output("y", "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)
        return partial(session.run_with_iobinding, binding)

    def _bind_allocating(self, node: Any, buffers: Buffers) -> Call:
        session, feed = self._session(node, buffers), {"x": buffers.inputs[0]}
        return lambda: session.run(["y"], feed)[0]

    def _session(self, node: Any, buffers: Buffers) -> Any:
        x, *parameters = buffers.inputs
        x_info, y_info = (
            onnx.helper.make_tensor_value_info(name, _ELEMENT_TYPES[x.dtype.name], x.shape)
            for name in "xy"
        )
        # Constants, as in a real model, so that the runtime can prepare them once.
        constants = list(map(onnx.numpy_helper.from_array, parameters, node.input[1:]))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, [x_info], [y_info], constants),
            opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
        return onnxruntime.InferenceSession(
            model.SerializeToString(), self._options, providers=["CPUExecutionProvider"]
        )
