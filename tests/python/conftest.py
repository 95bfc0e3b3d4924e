import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import oracle
import pytest
from libraries import Library, open_library
from needs import lack_package, require_package, require_torch_with_cuda

import normkit

# JAX would otherwise take most of the GPU from the other libraries in this process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

MUTABLE_LIBRARIES = ["numpy-cpu", "normkit-cpu", "torch-cpu"]
MUTABLE_LIBRARIES += ["normkit-cuda", "torch-cuda", "cupy-cuda"]
MODELS = {"cpu": [None], "cuda": ["h100", "a100", "t4"], "webgpu": ["default", "desktop"]}


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """WebGPU has no float64. Those cases are dropped: a skip would mean a missing package."""

    def is_possible(item: pytest.Item) -> bool:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        names = [value for value in parameters.values() if isinstance(value, str)]
        return not (parameters.get("backend") == "webgpu" and "float64" in names)

    items[:] = filter(is_possible, items)


@pytest.fixture(params=[*normkit.instruction_sets(), "cuda", "webgpu"])
def backend(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Library]:
    """NumPy arrays on each instruction set, and normkit's own on CUDA and WebGPU."""
    if request.param in ("cuda", "webgpu"):
        monkeypatch.setattr(oracle.Expected, "backend", request.param)
        yield open_library("normkit", request.param)
        return
    before = normkit.get_instruction_set()
    normkit.set_instruction_set(request.param)
    yield open_library("numpy", "cpu")
    normkit.set_instruction_set(before)


@pytest.fixture(params=[*MUTABLE_LIBRARIES, "jax-cpu", "jax-cuda"])
def library(request: pytest.FixtureRequest) -> Library:
    return open_library(*request.param.split("-"))


@pytest.fixture(params=MUTABLE_LIBRARIES)
def mutable_library(request: pytest.FixtureRequest) -> Library:
    return open_library(*request.param.split("-"))


@pytest.fixture(params=[(device, each) for device in MODELS for each in MODELS[device]], ids=str)
def target(request: pytest.FixtureRequest) -> dict[str, Any]:
    """A device that the build can plan for, whether or not it is present."""
    device, model = request.param
    try:
        normkit.explain(normkit.rms_norm, normkit.Spec((8, 8)), device=device, model=model)
    except RuntimeError:
        lack_package(f"a build with {device}")
    return {"device": device, "model": model}


@pytest.fixture
def torch() -> Any:
    return require_package("torch")


@pytest.fixture(params=["cpu", "cuda"])
def torch_device(request: pytest.FixtureRequest) -> str:
    """Also seeds PyTorch."""
    torch = require_torch_with_cuda() if request.param == "cuda" else require_package("torch")
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def script(monkeypatch: pytest.MonkeyPatch) -> Callable[[str], Any]:
    """Imports a module of ./dev."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return lambda name: importlib.import_module(f"scripts.{name}")
