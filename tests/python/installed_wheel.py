"""Checks an installed release wheel. It needs only jax, onnx and onnxruntime beside it."""

import os
from importlib.util import find_spec

import jax
import numpy as np
from onnx import TensorProto, helper, numpy_helper

import normkit
import normkit.onnxruntime

X = np.array([[1e7, 1e7 + 2]], np.float32)


def check(y):
    np.testing.assert_allclose(y, [[-1, 1]], rtol=1e-5)


def through_the_plugin():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, X.shape) for name in "xy")
    node = helper.make_node("LayerNormalization", ["x", "weight"], ["y"])
    weight = numpy_helper.from_array(np.ones(2, np.float32), "weight")
    graph = helper.make_graph([node], "norm", [x], [y], [weight])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    session = normkit.onnxruntime.InferenceSession(model.SerializeToString())
    assert normkit.onnxruntime.taken_nodes(session)
    return session.run(None, {"x": X})[0]


if __name__ == "__main__":
    assert ".cp" not in normkit._native.__file__.rpartition("_native")[2], "not the stable ABI"
    check(normkit.layer_norm(X))
    check(jax.jit(normkit.layer_norm)(X))
    check(through_the_plugin())
    reasons = {each.name: each.unavailable_reason or "" for each in normkit.backends()}
    assert "wgpu-native" not in reasons["webgpu"] or not find_spec("wgpu"), reasons["webgpu"]
    for name in ("cuda", "webgpu"):
        is_wanted = os.environ.get(f"NORMKIT_{name.upper()}") != "OFF"
        assert ("built without" not in reasons[name]) == is_wanted, reasons[name]
        if not reasons[name]:
            y = normkit.layer_norm(normkit.asarray(X, device=name))
            check(np.from_dlpack(normkit.asarray(y, device="cpu")))
    print("The wheel works.")
