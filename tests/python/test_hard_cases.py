"""Small inputs of the kinds that break other libraries, with recorded results."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import oracle
import pytest
from libraries import numpy_dtype

import normkit

ALL_CASES = json.loads((Path(__file__).parents[1] / "data/hard-cases.json").read_text())["cases"]
CASES = [case for case in ALL_CASES if case["op"] in normkit.__all__]


def read_input(entry):
    if not isinstance(entry, dict):
        return entry
    values = np.array(entry["data"], np.float64).reshape(entry["shape"])
    return values.astype(numpy_dtype(entry["dtype"]))


def test_the_cases_cover_the_operators():
    assert {case["op"] for case in CASES} >= {"layer_norm", "lp_normalize", "lrn", "normalize"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['op']}: {case['name']}")
def test_hard_case(backend, case):
    inputs = [read_input(entry) for entry in case["inputs"]]
    y = backend.run(getattr(normkit, case["op"]), *inputs, **case["options"])
    assert y.dtype == inputs[0].dtype

    exact = getattr(oracle, case["op"])(*inputs, **case["options"])
    exact = exact[0] if isinstance(exact, tuple) else exact
    recorded = np.array(case["expected"], np.float64).reshape(y.shape)
    # The recorded values also vouch for the oracle, which the other tests rely on.
    np.testing.assert_allclose(exact.value.astype(np.float64), recorded, rtol=1e-9, atol=1e-15)
    dataclasses.replace(exact, value=oracle.widen(recorded)).check(y)
