"""The official ONNX node tests of the eight normalization operators.

Both pytest and javascript_cases.py use this, so it imports neither pytest nor normkit, and onnx
only when it is called.
"""

import functools
import re
import warnings
from pathlib import Path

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
    import onnx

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


@functools.cache
def node_cases():
    """Return each case with its node, its opset and its data sets."""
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
