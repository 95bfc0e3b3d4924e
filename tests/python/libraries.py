"""One way to move NumPy data into and out of each array library."""

import subprocess
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import oracle
from needs import (
    lack_package,
    require_gpu,
    require_package,
    require_torch_with_cuda,
    require_webgpu,
)

import normkit

FLOAT_TYPES = ["float16", "bfloat16", "float32", "float64"]
# The types of ml_dtypes, which reach PyTorch as integers.
_BITS_OF = {"bfloat16": "int16"}
_BITS_OF |= dict.fromkeys(["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"], "int8")


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(getattr(require_package("ml_dtypes"), name) if name in _BITS_OF else name)


def map_arrays(convert: Callable[[Any], Any], value: Any, array_type: type = np.ndarray) -> Any:
    """Converts an array, or those among the members of a tuple or a dictionary."""
    if isinstance(value, dict):
        return {name: map_arrays(convert, each, array_type) for name, each in value.items()}
    if isinstance(value, tuple):
        make = getattr(value, "_make", tuple)
        return make(map_arrays(convert, each, array_type) for each in value)
    return convert(value) if isinstance(value, array_type) else value


def random_array(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> np.ndarray:
    values = np.random.default_rng(seed).normal(1.0, 2.0, shape)
    return np.asarray(values).astype(numpy_dtype(dtype))


@dataclass(frozen=True)
class Library:
    array_type: type
    put: Callable[[np.ndarray], Any]
    """Copies a NumPy array into the library."""
    get: Callable[[Any], np.ndarray]
    float_types: Sequence[str] = tuple(FLOAT_TYPES)

    def run(self, operator: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call an operator with NumPy arguments and results, on this library's arrays."""
        results = operator(*map_arrays(self.put, arguments), **map_arrays(self.put, options))
        return map_arrays(self._take, results, object)

    def run_node(self, node: Any, inputs: Sequence[np.ndarray | None], opset: int) -> list[Any]:
        """The same for an ONNX node."""
        moved = [None if array is None else self.put(array) for array in inputs]
        results = normkit.onnx.run_node(node, moved, opset)
        assert isinstance(results, list)
        return [self._take(result) for result in results]

    def _take(self, result: Any) -> np.ndarray | None:
        if result is None:
            return None
        assert isinstance(result, self.array_type)
        return self.get(result)


def open_library(name: str, device: str) -> Library:
    if device == "cuda":
        require_gpu()
    if device == "webgpu":
        require_webgpu()
    if name == "numpy":
        return Library(np.ndarray, np.array, np.array)
    if name == "normkit":
        types = [each for each in FLOAT_TYPES if (each, device) != ("float64", "webgpu")]
        return Library(
            normkit.Array, lambda a: normkit.asarray(a, device=device), normkit.Array.numpy, types
        )
    if name == "cupy":
        cupy = require_package("cupy")
        return Library(cupy.ndarray, _in_any_order(cupy.asarray), _in_any_order(cupy.asnumpy))
    return _open_torch(device) if name == "torch" else _open_jax(device)


def _in_any_order(copy: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Make a copy keep any order of the axes in memory, not only C's and Fortran's as in CuPy."""

    def copy_in_order(array: Any) -> Any:
        order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
        return copy(array.transpose(order.tolist())).transpose(np.argsort(order).tolist())

    return copy_in_order


def _open_torch(device: str) -> Library:
    torch = require_torch_with_cuda() if device == "cuda" else require_package("torch")

    def put(array: np.ndarray) -> Any:
        if (name := array.dtype.name) in _BITS_OF:
            return put(array.view(_BITS_OF[name])).view(getattr(torch, name))
        return torch.from_numpy(np.array(array)).to(device)

    def get(tensor: Any) -> np.ndarray:
        assert tensor.device.type == device
        if (name := oracle.dtype_of(tensor)) in _BITS_OF:
            return get(tensor.view(getattr(torch, _BITS_OF[name]))).view(numpy_dtype(name))
        return np.array(tensor.cpu().numpy())

    return Library(torch.Tensor, put, get)


def _open_jax(device: str) -> Library:
    jax = require_package("jax")
    jax.config.update("jax_enable_x64", True)
    try:
        target = jax.devices(device)[0]
    except RuntimeError:
        lack_package("JAX built with CUDA")

    def get(array: Any) -> np.ndarray:
        assert array.devices() == {target}
        return np.array(array)

    return Library(jax.Array, lambda a: jax.device_put(np.array(a), target), get)


def run_script(source: str) -> subprocess.CompletedProcess[str]:
    """Run code in a fresh interpreter, which must succeed."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished
