"""./dev hashes and ./dev speeds."""

import json
import runpy
import sys

import numpy as np
import pytest
from manual import ROOT
from needs import require_package

import normkit
from normkit import _cli


@pytest.fixture
def hashes(monkeypatch):
    """Runs the script in this process, on a few cases, and returns its exit status."""
    require_package("torch")
    instruction_set = normkit.get_instruction_set()

    def run(*arguments):
        few = ["--on", instruction_set, "--only", "*/bf16/*-2x16x7x7-last/hard"]
        monkeypatch.setattr(sys, "argv", ["hashes.py", *few, *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            runpy.run_path(str(ROOT / "scripts/hashes.py"), run_name="__main__")
        return ending.value.code

    return run


def test_hashes_repeat_and_name_a_call_with_one_changed_bit(hashes, tmp_path, monkeypatch, capsys):
    record = tmp_path / "bits.json"
    assert hashes("--json", record) == 0
    assert {name.split("/")[1] for name in json.loads(record.read_text())} == {
        "forward",
        "backward",
    }
    assert hashes("--compare", record) == 0

    def off_by_a_bit(*arguments, lrn=normkit.lrn, **options):
        y = lrn(*arguments, **options)
        y.view(np.uint16)[1, 2, 3, 4] ^= 1
        return y

    monkeypatch.setattr(normkit, "lrn", off_by_a_bit)
    capsys.readouterr()
    assert hashes("--compare", record) == 1
    named = [line for line in capsys.readouterr().out.splitlines() if ": was " in line]
    assert [line.split("/")[2] for line in named] == ["lrn-even", "lrn"]


def test_a_comparison_of_no_hashes_fails(hashes, tmp_path):
    (tmp_path / "none.json").write_text("{}")
    assert hashes("--compare", tmp_path / "none.json") == 1


def test_speeds_are_compared_by_workload(tmp_path, script, capsys):
    earlier, later = tmp_path / "earlier.json", tmp_path / "later.json"
    quickly = ["--peers", "none", "--seconds", "0.001"]
    assert _cli.main(["bench", "ln-minilm", *quickly, "--json", str(earlier)]) == 0
    report = json.loads(earlier.read_text())
    for timing in report["results"][0]["timings"]:
        timing["microseconds"] *= 1.5 if timing["mode"] == "out" else 1
    later.write_text(json.dumps(report))
    script("speeds").compare(earlier, later)
    *_, unchanged, worst, mean = capsys.readouterr().out.splitlines()
    assert [line.split()[-1] for line in (unchanged, worst, mean)] == ["+0.0%", "+50.0%", "+22.5%"]
    assert worst.startswith("ln-minilm, out")
