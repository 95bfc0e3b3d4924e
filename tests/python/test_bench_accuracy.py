"""`normkit accuracy`."""

import json
import re
from functools import partial

import numpy as np
import pytest
from manual import ROOT
from needs import cuda_backend, require_package

import normkit
from normkit import _cli
from normkit.bench.cpu import Cpu
from normkit.bench.hard_cases.cases import CASES
from normkit.bench.hard_cases.verdicts import Verdict, judge
from normkit.bench.interfaces import Contender


class Kernels:
    version = "1"

    def __init__(self, *functions):
        self.functions = functions

    def contenders(self, workload):
        def bind(function, buffers):
            return partial(function, buffers.inputs[0])

        return [Contender("allocating", partial(bind, each)) for each in self.functions]


def verdict_on(label, *functions):
    (case,) = (case for case in CASES if case.label == label)
    return judge(case, Kernels(*functions), Cpu(threads=1))


@pytest.mark.parametrize(
    ("function", "outcome", "error"),
    [
        (normkit.lp_normalize, "right", 0),
        (lambda x: x / np.float32(1e-12), "convention", 1),
        (lambda x: normkit.lp_normalize(x) * np.float32(1.001), "inexact", 1e-3),
        (np.zeros_like, "wrong", 1),
        (lambda x: x * np.inf, "wrong", None),
        (lambda x: 1 / 0, "not run", None),
    ],
)
def test_a_fault_is_told_from_a_convention(function, outcome, error):
    verdict = verdict_on("lp_normalize: values near 1e-30", function)
    assert (verdict.outcome, verdict.error) == (outcome, pytest.approx(error, abs=1e-6))


@pytest.mark.parametrize(
    ("change", "outcome"), [(np.copy, "right"), (np.nan_to_num, "wrong"), (np.flipud, "wrong")]
)
def test_a_nan_must_fill_its_own_row_and_no_other(change, outcome):
    label = "layer_norm: a NaN in every other row"
    assert verdict_on(label, lambda x: change(normkit.layer_norm(x))).outcome == outcome


def test_the_least_accurate_kernel_that_runs_counts():
    kernels = (normkit.rms_norm, lambda x: 1 / 0, np.zeros_like)
    assert verdict_on("rms_norm: values near 1e30", *kernels) == Verdict("wrong", 1.0)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_normkit_is_right_on_every_case(capsys, device):
    status = _cli.main(["accuracy", "--device", device, "--peers", "none"])
    printed = capsys.readouterr()
    if device == "cuda" and not cuda_backend().devices:
        assert status == 2
        assert "--device cuda: " in printed.err
    else:
        assert (status, printed.out.count("✓ |")) == (0, len(CASES))


def test_a_fault_of_normkit_sets_the_exit_status(monkeypatch, capsys):
    monkeypatch.setattr(normkit, "instance_norm", lambda x, *_, out: np.copyto(out, x))
    assert _cli.main(["accuracy", "--peers", "none"]) == 1
    assert "**5.4e+04** |" in capsys.readouterr().out


def test_a_peer_is_reported_with_its_version(tmp_path, capsys):
    require_package("onnxruntime")
    path = tmp_path / "accuracy.json"
    assert _cli.main(["accuracy", "--peers", "onnxruntime,quack", "--json", str(path)]) == 0
    findings = json.loads(path.read_text())
    verdicts = findings["verdicts"]["onnxruntime"]
    assert verdicts["lp_normalize: L1 of signed columns"]["outcome"] == "right"
    assert "bfloat16" in verdicts["layer_norm: bfloat16, width 1"]["reason"]
    assert findings["missing_peers"] == {"quack": "it is compared on cuda only"}
    assert f"onnxruntime {findings['versions']['onnxruntime']}" in capsys.readouterr().out


def test_the_manual_has_a_row_for_every_case():
    page = (ROOT / "docs/accuracy.md").read_text()
    assert set(re.findall(r"^\| (\w+: .*?) \|", page, re.M)) == {case.label for case in CASES}
