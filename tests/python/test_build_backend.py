"""What `pip install .` asks for and compiles, on machines with and without a GPU."""

import os
import sys
from types import ModuleType, SimpleNamespace

import pytest


@pytest.fixture
def machine(script, monkeypatch, tmp_path):
    """Gives the backend on a machine with some GPUs and no nvcc. A build returns its variables."""
    hooks = ModuleType("scikit_build_core.build")
    hooks.get_requires_for_build_wheel = lambda _: []
    hooks.build_wheel = lambda *_: dict(os.environ)
    monkeypatch.setitem(sys.modules, "scikit_build_core", SimpleNamespace(build=hooks))
    monkeypatch.setitem(sys.modules, hooks.__name__, hooks)
    monkeypatch.delitem(sys.modules, "scripts.backend", raising=False)
    backend = script("backend")
    monkeypatch.setattr(backend.nvidia, "installed_nvcc", lambda: None)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])

    def machine(gpus, driver="580.1", **variables):
        fields = {"compute_cap": gpus, "driver_version": [driver] * len(gpus)}
        monkeypatch.setattr(backend.nvidia, "query", fields.get)
        monkeypatch.setattr(os, "environ", {"NORMKIT_JAX": "OFF", **variables})
        return backend

    return machine


@pytest.mark.parametrize(
    ("gpus", "variables", "fetches"),
    [
        (["8.9"], {}, True),
        ([], {"NORMKIT_CUDA": "ON"}, True),
        ([], {}, False),
        ([], {"NORMKIT_CUDA": ""}, False),
        (["6.1"], {}, False),
        (["8.9"], {"NORMKIT_CUDA": "OFF"}, False),
        (["8.9"], {"CUDACXX": "mine"}, False),
    ],
)
def test_nvcc_is_fetched_for_a_gpu(machine, gpus, variables, fetches):
    backend = machine(gpus, **variables)
    assert backend.get_requires_for_build_wheel() == [backend.nvidia.WHEELS] * fetches


def test_the_fetched_nvcc_compiles_for_the_machines_gpus(machine, tmp_path):
    nvcc = tmp_path / "nvidia/cu13/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.touch(0o755)
    variables = machine(["9.0", "7.5", "9.0", "6.1"]).build_wheel("dist")
    assert (variables["CUDACXX"], variables["CUDAARCHS"]) == (str(nvcc), "75;90")
    assert "CUDAARCHS" not in machine(["9.0"], NORMKIT_CUDA="ON").build_wheel("dist")


@pytest.mark.parametrize(
    ("release", "gpu", "fetches"), [(12.4, "8.9", False), (12.4, "12.0", True), (11.8, "8.9", True)]
)
def test_an_nvcc_that_is_too_old_is_passed_over(
    machine, monkeypatch, tmp_path, release, gpu, fetches
):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho release {release}, compute_89 compute_90\n")
    nvcc.chmod(0o755)
    backend = machine([gpu])
    monkeypatch.setattr(backend.nvidia, "installed_nvcc", lambda: nvcc)
    assert backend.get_requires_for_build_wheel() == [backend.nvidia.WHEELS] * fetches


def test_cuda_is_not_compiled_for_gpus_that_cannot_run_it(machine):
    assert machine(["7.0"]).build_wheel("dist")["NORMKIT_CUDA"] == "OFF"
    with pytest.raises(SystemExit, match="too old"):
        machine(["7.5"], driver="550.54", NORMKIT_CUDA="ON").get_requires_for_build_wheel()


def test_a_gpu_is_never_left_out_in_silence(machine):
    with pytest.raises(SystemExit, match=r"driver 550\.54 is too old .* NORMKIT_CUDA=OFF"):
        machine(["8.0"], driver="550.54").get_requires_for_build_wheel()
    with pytest.raises(SystemExit, match="CUDA needs nvcc"):
        machine(["8.0"]).build_wheel("dist")


def test_the_demo_says_why_it_leaves_an_old_gpu_out(script, monkeypatch, capsys):
    toolkit = script("cuda_toolkit")
    monkeypatch.setattr(toolkit.nvidia, "query", lambda _: ["6.1", "7.5"])
    assert toolkit.gpu_architecture.__wrapped__() == "75"
    monkeypatch.setattr(toolkit.nvidia, "query", lambda _: ["6.1"])
    assert toolkit.gpu_architecture.__wrapped__() is None
    assert "sm_61: normkit needs sm_75" in capsys.readouterr().out
