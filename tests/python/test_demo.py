"""examples/demo.py, on the real model and without the hub."""

import os
import subprocess
import sys
from pathlib import Path

from needs import lack_package, require_package

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
OPERATORS = ["layer_norm", "lp_normalize", "lrn", "normalize"]


def run_demo(**environment):
    return subprocess.check_output([sys.executable, DEMO], text=True, env=os.environ | environment)


def check_tables(output):
    lines = [line for line in output.splitlines() if line.startswith("|")]
    cells = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    rows = [row for row in cells if row[0] in OPERATORS]
    assert [row[0] for row in rows] == OPERATORS * 2
    for _, _, cpu_error, _numpy_error, *gpu_error in rows[:4]:
        assert all(0 < float(error) < 4e-6 for error in (cpu_error, *gpu_error))
    for _, *times_and_ratios in rows[4:]:
        assert len(times_and_ratios) == 6
        assert all(float(figure) >= 0 for figure in times_and_ratios)


def test_the_demo_runs_on_the_real_model():
    hub = require_package("huggingface_hub")
    require_package("safetensors")
    try:
        hub.hf_hub_download(MODEL, "config.json")
    except OSError as error:
        lack_package(f"huggingface.co: {error!r}")
    output = run_demo()
    assert f"Using the token table and the embedding LayerNorm of {MODEL}" in output
    check_tables(output)


def test_without_the_hub_the_demo_says_that_its_data_is_generated(tmp_path):
    output = run_demo(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert f"Using generated data, because {MODEL} can't be loaded" in output
    check_tables(output)
