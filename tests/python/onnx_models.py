"""Small ONNX models, and sessions that tell where their nodes ran."""

import math

import numpy as np
from needs import lack_package, require_package

onnx = require_package("onnx")
onnxruntime = require_package("onnxruntime")

import normkit.onnxruntime as plugin  # noqa: E402

try:
    plugin.register(onnxruntime.SessionOptions())
except RuntimeError as error:
    lack_package(f"the ONNX Runtime plug-in: {error}")

InvalidArgument = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument
CONTRIB = "com.microsoft"


def random(*shape, dtype=np.float32, mean=0.5, seed=0):
    return np.random.default_rng([seed, *shape]).normal(mean, 1, shape).astype(dtype)


def exact_sum(*terms):
    """The broadcast sum, rounded only once, to float64."""
    add = np.vectorize(lambda *values: math.fsum(values), otypes=[np.float64])
    return add(*(term.astype(np.float64) for term in terms))


def element_type(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Model:
    """`model.Add(a, b)` adds a node and returns its result's name. Arrays become constants."""

    def __init__(self, opset=17):
        self.opset = opset
        self.nodes, self.inputs, self.constants = [], [], []
        self.feed = {}

    def input(self, array, shape="dynamic"):
        """`shape` is what the model declares: "static", "dynamic" lengths, None or a list."""
        name = f"input{len(self.inputs)}"
        if isinstance(shape, str):
            shape = array.shape if shape == "static" else [None] * array.ndim
        self.inputs.append(
            onnx.helper.make_tensor_value_info(name, element_type(array.dtype), shape)
        )
        self.feed[name] = array
        return name

    def name_of(self, operand):
        if isinstance(operand, str):
            return operand
        name = f"constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def node(self, op_type, *operands, outputs=(True,), **attributes):
        """`outputs` says which the node has. Returns the names of those."""
        name = f"node{len(self.nodes)}"
        names = [f"{name}_{i}" if has else "" for i, has in enumerate(outputs)]
        inputs = [self.name_of(operand) for operand in operands]
        self.nodes.append(onnx.helper.make_node(op_type, inputs, names, name, **attributes))
        return [each for each in names if each]

    def __getattr__(self, op_type):
        return lambda *operands, **attributes: self.node(op_type, *operands, **attributes)[0]

    def reduce(self, op_type, x, axes, **attributes):
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.node(op_type, x, np.array(axes, np.int64), **attributes)[0]
        return self.node(op_type, x, axes=axes, **attributes)[0]

    def graph(self, *outputs, name="graph"):
        results = [onnx.ValueInfoProto(name=output) for output in outputs]
        return onnx.helper.make_graph(self.nodes, name, self.inputs, results, self.constants)

    def serialize(self, *outputs):
        imports = [onnx.helper.make_opsetid("", self.opset), onnx.helper.make_opsetid(CONTRIB, 1)]
        model = onnx.helper.make_model(self.graph(*outputs), opset_imports=imports, ir_version=10)
        return model.SerializeToString()

    def run(self, *outputs, takes="all", optimizes=True):
        """Returns the outputs, having asserted the operators of each kernel that normkit ran."""
        session = open_session(self.serialize(*outputs), takes == "all", optimizes)
        if takes != "all":
            assert sorted(taken_operators(session)) == sorted(map(sorted, takes))
        return session.run(None, self.feed)

    def run_stock(self, *outputs):
        return open_stock_session(self.serialize(*outputs)).run(None, self.feed)


def quiet_options():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(model, takes_all=True, optimizes=True):
    options = quiet_options()
    if takes_all:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = plugin.InferenceSession(model, options)
    assert plugin.taken_nodes(session) or not takes_all
    return session


def open_stock_session(model):
    return onnxruntime.InferenceSession(model, quiet_options(), providers=["CPUExecutionProvider"])


def taken_operators(session):
    return [sorted(op_type for _, op_type in group) for group in plugin.taken_nodes(session)]


def assert_as_stock(model, *outputs, takes, **options):
    actual = model.run(*outputs, takes=takes, **options)
    for own, theirs in zip(actual, model.run_stock(*outputs), strict=True):
        np.testing.assert_allclose(own, theirs, rtol=2e-5, atol=2e-5, strict=True)
