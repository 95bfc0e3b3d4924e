"""The only reasons for which a test may skip: no GPU, WebGPU adapter or optional package."""

import importlib
import importlib.util
import os
from typing import Any, NoReturn

import pytest

import normkit


def lack_package(reason: str) -> NoReturn:
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI needs {reason}")
    pytest.skip(f"needs {reason}", allow_module_level=True)


def require_package(name: str) -> Any:
    if importlib.util.find_spec(name) is None:
        lack_package(f"the package {name}")
    return importlib.import_module(name)


def cuda_backend() -> normkit.BackendInfo:
    return next(backend for backend in normkit.backends() if backend.name == "cuda")


def require_gpu() -> None:
    backend = cuda_backend()
    if not backend.devices:
        pytest.skip(f"needs a GPU: {backend.unavailable_reason}")


def webgpu_backend() -> normkit.BackendInfo:
    return next(backend for backend in normkit.backends() if backend.name == "webgpu")


def require_webgpu() -> None:
    backend = webgpu_backend()
    if not backend.devices:
        lack_package(f"WebGPU: {backend.unavailable_reason}")


def require_torch_with_cuda() -> Any:
    require_gpu()
    torch = require_package("torch")
    if not torch.cuda.is_available():
        lack_package("PyTorch built with CUDA")
    return torch
