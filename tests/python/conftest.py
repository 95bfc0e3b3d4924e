import os
from collections.abc import Iterator
from typing import Any

import pytest
from libraries import Library, open_library
from needs import require_package

import normkit

# JAX would otherwise take most of the GPU from the other libraries in this process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

MUTABLE_LIBRARIES = ["numpy-cpu", "normkit-cpu", "torch-cpu"]
MUTABLE_LIBRARIES += ["normkit-cuda", "torch-cuda", "cupy-cuda"]


@pytest.fixture(params=[*normkit.instruction_sets(), "cuda"])
def backend(request: pytest.FixtureRequest) -> Iterator[Library]:
    """NumPy arrays on each instruction set, and normkit's own on CUDA."""
    if request.param == "cuda":
        yield open_library("normkit", "cuda")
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


@pytest.fixture
def torch() -> Any:
    return require_package("torch")
