"""./dev figures."""

import json

import pytest
from manual import ROOT

from normkit.bench.interfaces import Workload
from normkit.bench.models.results import Run, result_of
from normkit.bench.results import Report, Result, Timing

PAGE = "".join(
    f"<!-- results {name} -->\nearlier {name}\n<!-- end -->\n"
    for name in ("summary", "cuda-fused", "cuda-models", "cpu-fused")
)


@pytest.fixture
def publish(script, tmp_path):
    """Returns the page without its spaces."""
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("")
    (tmp_path / "docs/benchmarks.md").write_text(PAGE)

    def run(report):
        (tmp_path / "run.json").write_text(json.dumps(report))
        script("figures").main(tmp_path, [tmp_path / "run.json"])
        return (tmp_path / "docs/benchmarks.md").read_text(encoding="utf-8").replace(" ", "")

    return run


def layer(name, own, peer, fresh=None):
    timings = [Timing("normkit", "out", [own]), Timing("quack", "out", [peer])]
    workload = Workload(name, "rms_norm", (8, 16), "bfloat16", {})
    return Result(workload, copy=Timing("copy", "out", [1.0]), timings=timings, fresh=fresh)


def report(*results, chosen_set="fused"):
    setting = "cuda", {"device": "A GPU"}, {"normkit": "1"}, {}
    return Report(*setting, 0.05, results=list(results), set=chosen_set).to_json()


def test_the_manual_has_the_figures_of_the_kept_results(script):
    for path, text in script("figures").generate(ROOT).items():
        assert path.read_text(encoding="utf-8") == text, "run ./dev figures"


def test_a_run_replaces_its_own_workloads_and_nothing_else(publish, tmp_path):
    publish(report(layer("a", 9.0, 9.0), layer("b", 4.0, 2.0, layer("b", 1.0, 3.0))))
    page = publish(report(layer("a", 1.0, 8.0)))
    assert (
        "|a|8×16bf16|1.00|1.00|quack|8.00|-|-|\n|b|8×16bf16|4.00|0.25|quack|0.50|1.00|3.00|" in page
    )
    assert "|Fusedlayers:AGPU,CUDA|0.50|2.00|" in page
    assert ("earliercuda-fused" in page, "earliercpu-fused" in page) == (False, True)
    assert (tmp_path / "docs/results/cuda-fused-a-gpu.svg").exists()


def test_a_peer_that_failed_is_named_and_no_path_is_kept(publish, tmp_path):
    result = layer("a", 1.0, 1.0)
    result.untimed = {"cudnn": "OSError: /home/someone/a.so", "liger": "it has no lrn"}
    assert "Failures:\n-a:cudnn\n\n" in publish(report(result))
    assert "someone" not in (tmp_path / "docs/results/cuda-fused-a-gpu.json").read_text("utf-8")


def test_a_small_call_is_no_part_of_the_models_mean(publish):
    runs = {"eager": Run([6000.0]), "patched": Run([3000.0]), "inductor": Run([2000.0])}
    runs["normkit"] = Run([1600.0], compile_seconds=12.0)
    small = result_of("small-call", "", {"eager": Run([9.0]), "patched": Run([1.0])})
    page = publish(report(chosen_set="models") | {"results": [result_of("m", "", runs), small]})
    assert "|m|6.00|2.00|2.00|-|1.25|" in page
    assert "|AGPU,CUDA|2.00|-|1.25|" in page


@pytest.mark.parametrize("content", [[], {}, report(chosen_set="own")])
def test_other_json_is_refused(publish, content):
    with pytest.raises(SystemExit, match="not the JSON of a standard set"):
        publish(content)
