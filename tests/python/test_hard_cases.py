"""Small inputs of the kinds that break other libraries, with recorded results."""

import dataclasses

import numpy as np
import oracle
import pytest
from hard_cases import HARD_CASES, read_inputs
from libraries import numpy_dtype

import normkit

HARD_ROWS = [case for case in HARD_CASES if case["op"] in ("layer_norm", "lp_normalize")]


def test_the_cases_cover_the_operators():
    covered = {case["op"] for case in HARD_CASES}
    assert covered >= {"layer_norm", "lp_normalize", "lrn", "normalize"}
    assert covered >= {"rms_norm", "group_norm", "instance_norm"}


@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: f"{case['op']}: {case['name']}")
def test_hard_case(backend, case):
    inputs = read_inputs(case, numpy_dtype)
    y = backend.run(getattr(normkit, case["op"]), *inputs, **case["options"])
    assert y.dtype == inputs[0].dtype

    exact = getattr(oracle, case["op"])(*inputs, **case["options"])
    exact = exact[0] if isinstance(exact, tuple) else exact
    recorded = np.array(case["expected"], np.float64).reshape(y.shape)
    # The recorded values also vouch for the oracle, which the other tests rely on.
    np.testing.assert_allclose(exact.value.astype(np.float64), recorded, rtol=1e-9, atol=1e-15)
    dataclasses.replace(exact, value=oracle.widen(recorded)).check(y)


@pytest.mark.parametrize("case", HARD_ROWS, ids=lambda case: f"{case['op']}: {case['name']}")
def test_the_whole_family_meets_the_hard_rows(backend, case):
    x = read_inputs(case, numpy_dtype)[0]
    rows = x.reshape(-1, x.shape[-1])
    for name, arguments, options in [
        ("rms_norm", (rows,), {}),
        ("group_norm", (rows, 1), {}),
        ("group_norm", (rows[:, None], 1), {"activation": "silu"}),
        ("instance_norm", (rows[None],), {}),
        ("batch_norm", (rows[None],), {}),
        ("batch_norm", (rows.T.copy(),), {}),
        ("mean_variance_normalize", (rows,), {"axis": 1}),
    ]:
        exact = getattr(oracle, name)(*arguments, **options)
        exact = exact[0] if isinstance(exact, tuple) else exact
        exact.check(backend.run(getattr(normkit, name), *arguments, **options))

    zeros = np.zeros_like(rows)
    oracle.layer_norm(rows)[0].check(backend.run(normkit.add_layer_norm, zeros, rows)[0])
    oracle.rms_norm(rows)[0].check(backend.run(normkit.add_rms_norm, rows, zeros)[0])
