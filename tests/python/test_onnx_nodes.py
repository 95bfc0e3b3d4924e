"""The official ONNX node tests of the eight normalization operators, through `run_node`."""

import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from needs import require_package

onnx = require_package("onnx")

# As of onnx 1.21. Later releases add cases, and those run too.
MINIMUM_CASES = {
    "BatchNormalization": 4,
    "GroupNormalization": 2,
    "InstanceNormalization": 2,
    "LayerNormalization": 19,
    "LpNormalization": 6,
    "LRN": 2,
    "MeanVarianceNormalization": 1,
    "RMSNormalization": 19,
}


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
        if re.search("norm|lrn|mvn", case.name) and "_expanded" not in case.name:
            model, data_sets = read_case(case)
            node = model.graph.node[0]
            if node.op_type in MINIMUM_CASES:
                (opset,) = [entry.version for entry in model.opset_import if not entry.domain]
                cases.append((case, node, opset, data_sets))
    return cases


def narrowed(backend, array):
    """WebGPU has no float64, so it runs such a case in float32."""
    array = np.asarray(array)
    return array.astype(backend.float_types[-1]) if array.dtype == np.float64 else array


def test_official_node_cases(backend, node_cases):
    passed = Counter()
    for case, node, opset, data_sets in node_cases:
        assert data_sets, case.name
        for inputs, outputs in data_sets:
            results = backend.run_node(node, [narrowed(backend, array) for array in inputs], opset)
            for actual, expected in zip(results, outputs, strict=True):
                dtype = narrowed(backend, expected).dtype
                assert (actual.dtype, actual.shape) == (dtype, expected.shape), case.name
                np.testing.assert_allclose(
                    actual, expected, case.rtol, case.atol, err_msg=case.name
                )
        passed[node.op_type] += 1
    assert all(passed[name] >= count for name, count in MINIMUM_CASES.items()), passed
