"""`run_node` on ONNX Runtime's own nodes."""

import numpy as np
import pytest
from needs import require_package
from runtime_node_cases import runtime_node_cases

import normkit

onnx = require_package("onnx")

X = np.ones((2, 3, 4), np.float32)
ROW = np.ones(4, np.float32)
# On WebGPU each compiles several shaders.
CASES = [
    pytest.param(case, id=case.name, marks=[pytest.mark.slow] if number % 3 else [])
    for number, case in enumerate(runtime_node_cases())
]


@pytest.mark.parametrize("case", CASES)
def test_results_are_within_the_bounds(backend, case):
    inputs = ["" if array is None else name for name, array in case.inputs.items()]
    for outputs in (list(case.outputs), list(case.outputs)[:1]):
        node = onnx.helper.make_node(
            case.op_type, inputs, outputs, domain=case.domain, **case.attributes
        )
        results = backend.run_node(node, list(case.inputs.values()), 17)
        for name, result in zip(outputs, results, strict=True):
            expected, dtype = case.outputs[name]
            assert result.dtype == dtype
            expected.check(result)


def test_the_simplified_forms_mean_is_0_whatever_the_input(backend):
    x = X.copy()
    x[:, :, 0] = np.inf, np.nan, -np.inf
    node = onnx.helper.make_node(
        "SkipSimplifiedLayerNormalization", [*"xsg"], ["y", "mean"], domain="com.microsoft"
    )
    _, mean = backend.run_node(node, [x, X, ROW], 17)
    np.testing.assert_array_equal(mean, np.zeros((2, 3, 1), np.float32), strict=True)


@pytest.mark.parametrize(
    ("inputs", "domain", "message"),
    [
        ([X, X, ROW], "", "domain is '', but must be 'com.microsoft'"),
        ([X, X[:, :2], ROW], "com.microsoft", "must have the last two lengths of input"),
        ([X[:1], X, ROW], "com.microsoft", "must broadcast to input"),
        ([X, X, ROW[:3]], "com.microsoft", r"gamma has shape \(3,\), but must have shape \(4,\)"),
        ([X, X, ROW, ROW.reshape(2, 2)], "com.microsoft", r"beta has shape \(2, 2\)"),
        ([X, X], "com.microsoft", "input gamma is omitted"),
    ],
)
def test_a_bad_skip_node_is_refused(inputs, domain, message):
    names = [f"input{i}" for i in range(len(inputs))]
    node = onnx.helper.make_node("SkipLayerNormalization", names, ["y"], domain=domain)
    with pytest.raises(ValueError, match=message):
        normkit.onnx.run_node(node, inputs, 17)
