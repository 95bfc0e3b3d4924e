"""The official ONNX node tests, through `run_node`."""

from collections import Counter

import numpy as np
from needs import require_package
from onnx_cases import MINIMUM_CASES, node_cases

require_package("onnx")


def narrowed(backend, array):
    """WebGPU has no float64, so it runs such a case in float32."""
    array = np.asarray(array)
    return array.astype(backend.float_types[-1]) if array.dtype == np.float64 else array


def test_official_node_cases(backend):
    passed = Counter()
    for case, node, opset, data_sets in node_cases():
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
