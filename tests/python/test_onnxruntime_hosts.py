"""The plug-in in other hosts: the oldest runtime that it supports, an older one, and C++."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from needs import lack_package
from onnx_models import Model, onnxruntime, plugin

import normkit

TESTS = Path(__file__).parent


def environment_with_runtime(version, folder):
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target"]
    installed = subprocess.run([*command, folder, f"onnxruntime=={version}"], capture_output=True)
    if installed.returncode != 0:
        lack_package(f"ONNX Runtime {version}: {installed.stderr.decode().splitlines()[-1]}")
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def run_python(environment, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_suite_passes_on_the_oldest_runtime(tmp_path):
    environment = environment_with_runtime("1.24.1", tmp_path)
    version = run_python(environment, "-c", "import onnxruntime as o; print(o.__version__)")
    assert version.stdout.strip() == "1.24.1"
    files = sorted(set(TESTS.glob("test_onnxruntime_*.py")) - {Path(__file__)})
    options = ("-q", "-p", "no:cacheprovider", "-k", "not command")
    suite = run_python(environment, "-m", "pytest", *options, *files)
    assert suite.returncode == 0, suite.stdout


@pytest.mark.parametrize("name", normkit.instruction_sets()[1:])
def test_the_sums_are_right_with_other_instruction_sets(name):
    environment = os.environ | {"NORMKIT_INSTRUCTION_SET": name}
    file = TESTS / "test_onnxruntime_sums.py"
    suite = run_python(environment, "-m", "pytest", "-q", "-p", "no:cacheprovider", file)
    assert suite.returncode == 0, suite.stdout


def test_an_older_runtime_is_refused_by_python_and_by_the_library(tmp_path):
    environment = environment_with_runtime("1.23.2", tmp_path)
    for call in (
        "normkit.onnxruntime.register(o.SessionOptions())",
        f"o.register_execution_provider_library('normkit', {str(plugin.library_path())!r})",
    ):
        refused = run_python(environment, "-c", f"import normkit, onnxruntime as o; {call}")
        assert refused.returncode == 1
        assert "normkit: ONNX Runtime is 1.23.2, but must be 1.24 or newer" in refused.stderr


def test_the_cpp_example_loads_the_same_library(tmp_path):
    prefixes = filter(None, os.environ.get("CMAKE_PREFIX_PATH", "").split(os.pathsep))
    found = (h for p in prefixes for h in Path(p).glob("include/**/onnxruntime_cxx_api.h"))
    if (header := next(found, None)) is None:
        lack_package("ONNX Runtime's headers in CMAKE_PREFIX_PATH")
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")
    for name in (runtime.name, "libonnxruntime.so.1"):  # What the loader will look for.
        (tmp_path / name).symlink_to(runtime)
    source, host = TESTS.parents[1] / "examples/onnxruntime/host.cpp", tmp_path / "host"
    options = ["-std=c++20", f"-I{header.parent}", f"-Wl,-rpath,{tmp_path}", "-o", host]
    subprocess.run([os.environ.get("CXX", "c++"), source, runtime, *options], check=True)

    # The runtime alone refuses a window of even size.
    x = (1e7 + np.arange(12, dtype=np.float32)).reshape(2, 6)
    model = Model()
    y = model.LRN(model.input(x, "static"), size=2, alpha=0.5)
    (tmp_path / "model.onnx").write_bytes(model.serialize(y))
    printed = subprocess.check_output([host, plugin.library_path(), tmp_path / "model.onnx"])
    actual = np.array(printed.split(), np.float64).reshape(x.shape)
    assert actual == pytest.approx(oracle.lrn(x, 2, alpha=0.5).value.astype(np.float64), rel=2e-6)
