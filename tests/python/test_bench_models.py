"""`normkit bench --set models`. Nothing here depends on how long anything takes."""

import json
import pkgutil
from xml.etree import ElementTree

import pytest
from needs import require_package

from normkit import _cli
from normkit.bench.models.catalog import MODELS

torch = require_package("torch")

OWN_MODELS = """
import torch
from torch import nn

class Fickle(nn.Sequential):
    def forward(self, input):
        return {"y": super().forward(input) + (type(self[0]) is not nn.LayerNorm)}

def trained(device):
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), (torch.randn(4, 8),)

def changed_by_patching(device):
    return Fickle(nn.LayerNorm(8)).eval(), {"input": torch.randn(4, 8)}

def without_inputs(device):
    return nn.LayerNorm(8)
"""


@pytest.fixture
def run_bench(tmp_path, monkeypatch, torch_device):
    (tmp_path / "own_models.py").write_text(OWN_MODELS)
    monkeypatch.chdir(tmp_path)

    def run(line):
        options = f"--device {torch_device} --threads 1 --seconds 0.001 --json models.json {line}"
        status = _cli.main(["bench", "--set", "models", *options.split()])
        report = json.loads((tmp_path / "models.json").read_text())
        return status, {result["name"].rpartition(":")[2]: result for result in report["results"]}

    return run


def test_models_are_checked_and_timed_and_a_failure_spares_the_rest(run_bench, capsys):
    names = "without_inputs", "changed_by_patching", "trained"
    own = " ".join(f"--model own_models:{name}" for name in names)
    status, results = run_bench(f"small-l* {own} --modes eager,patched --jobs 1 --chart chart.svg")
    assert status == 1
    for name in ("small-layer-norm", "trained"):
        assert results[name]["speedups"]["patched"] > 0
        assert results[name]["modes"]["patched"]["report"] == ["replaced 1 × LayerNorm"]
    eager, patched = results["changed_by_patching"]["modes"].values()
    assert (eager["failure"], patched["rounds"]) == (None, [])
    assert patched["failure"].startswith("wrong result")
    assert "without_inputs (patched): its function must return a module" in capsys.readouterr().out
    assert "small-layer-norm" in ElementTree.parse("chart.svg").getroot().itertext()


@pytest.mark.slow
def test_every_mode_is_compiled_in_parallel(run_bench):
    status, results = run_bench("--model own_models:trained --jobs 2")
    modes = results["trained"]["modes"]
    assert (status, len(results["trained"]["speedups"])) == (0, 3)
    assert [bool(run["compile_seconds"]) for run in modes.values()] == [False] * 2 + [True] * 3
    assert modes["normkit"]["report"][0].startswith("replaced 1 × layer_norm")


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_a_standard_model_takes_its_inputs(model):
    require_package(model.package)
    with torch.device("meta"):
        module, inputs = pkgutil.resolve_name(model.builder)("cuda")
        module = getattr(module, "model", module) if module.training else module
        assert (module(**inputs) if isinstance(inputs, dict) else module(*inputs)) is not None


@pytest.mark.parametrize(
    ("line", "message"),
    [("--set models nothing", "no model matches"), ("--set models --device webgpu", "cpu or cuda")],
)
def test_a_request_that_cannot_be_met_is_refused(capsys, line, message):
    assert _cli.main(["bench", *line.split()]) == 2
    assert message in capsys.readouterr().err
