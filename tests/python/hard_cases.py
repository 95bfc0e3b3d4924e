"""tests/data/hard-cases.json. javascript_cases.py uses this too, so it needs only NumPy."""

import json
from pathlib import Path

import numpy as np

HARD_CASES = json.loads((Path(__file__).parents[1] / "data/hard-cases.json").read_text())["cases"]


def read_inputs(case, dtype_named):
    def read(entry):
        values = np.array(entry["data"], np.float64).reshape(entry["shape"])
        return values.astype(dtype_named(entry["dtype"]))

    return [read(entry) if isinstance(entry, dict) else entry for entry in case["inputs"]]
