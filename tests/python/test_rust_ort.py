"""The example in which Rust's `ort` crate loads the plug-in."""

import subprocess
from pathlib import Path

import numpy as np
import oracle
import pytest
from manual import ROOT
from onnx_models import Model, onnxruntime, plugin


@pytest.mark.slow
def test_the_ort_crate_loads_the_plug_in(tmp_path):
    # The runtime alone refuses a window of even size.
    x = (1e7 + np.arange(12, dtype=np.float32)).reshape(2, 6)
    model = Model()
    y = model.LRN(model.input(x, "static"), size=2, alpha=0.5)
    (tmp_path / "model.onnx").write_bytes(model.serialize(y))
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")
    command = ["cargo", "run", "--target-dir", ROOT / ".dev/build/rust", "--"]
    files = [runtime, plugin.library_path(), tmp_path / "model.onnx"]
    printed = subprocess.check_output([*command, *files], cwd=ROOT / "rust/ort-example")
    actual = np.array(printed.split(), np.float64).reshape(x.shape)
    assert actual == pytest.approx(oracle.lrn(x, 2, alpha=0.5).value.astype(np.float64), rel=2e-6)
