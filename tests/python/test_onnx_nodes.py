"""The official ONNX node tests of the operators that ONNX defines."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from needs import require_package

import normkit

onnx = require_package("onnx")

# As of onnx 1.21. Later releases add cases, and those run too.
MINIMUM_CASES = {"LayerNormalization": 19, "LpNormalization": 6, "LRN": 2}


def read_case(case):
    """Return the model and its data sets, which older releases of onnx keep in files."""
    if case.model is not None:
        return case.model, case.data_sets

    def read_tensors(folder, pattern):
        paths = sorted(folder.glob(pattern))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(str(path))) for path in paths]

    data_sets = [
        (read_tensors(folder, "input_*.pb"), read_tensors(folder, "output_*.pb"))
        for folder in sorted(Path(case.model_dir).glob("test_data_set_*"))
    ]
    return onnx.load(Path(case.model_dir) / "model.onnx"), data_sets


@pytest.fixture(scope="module")
def node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # From generating other operators' cases.
        official = load_model_tests(kind="node")
    cases = []
    for case in official:
        if "normalization" in case.name or "lrn" in case.name:
            model, data_sets = read_case(case)
            if len(model.graph.node) == 1:  # The others are expanded into simpler operators.
                cases.append((case, model.graph.node[0], data_sets))
    return cases


def run_node(backend, node, inputs):
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type == "LpNormalization":
        return [backend.run(normkit.lp_normalize, *inputs, **attributes)]
    if node.op_type == "LRN":
        return [backend.run(normkit.lrn, *inputs, **attributes)]
    rank = inputs[0].ndim
    axes = tuple(range(attributes.get("axis", -1) % rank, rank))
    eps = attributes.get("epsilon", 1e-5)
    return backend.run(normkit.layer_norm, *inputs, axis=axes, eps=eps, return_stats=True)


def test_official_node_cases(backend, node_cases):
    passed = Counter()
    for case, node, data_sets in node_cases:
        if node.op_type not in MINIMUM_CASES:
            continue
        assert data_sets, case.name
        for inputs, outputs in data_sets:
            for actual, expected in zip(run_node(backend, node, inputs), outputs, strict=True):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case.name
                np.testing.assert_allclose(
                    actual, expected, case.rtol, case.atol, err_msg=case.name
                )
        passed[node.op_type] += 1
    assert all(passed[name] >= count for name, count in MINIMUM_CASES.items()), passed
