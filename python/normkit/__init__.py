"""Fast and accurate normalization operators for neural networks.

Every operator takes NumPy, PyTorch, CuPy, JAX or normkit arrays without copying them, runs on the
device where they live, and returns the same kind of array.

>>> import numpy as np, normkit
>>> normkit.lp_normalize(np.array([3.0, 4.0])).round(3)
array([0.6, 0.8])
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from normkit import onnx, webgpu
from normkit._arrays import asarray
from normkit._explain import Explanation, Kernel, Spec, explain
from normkit._keywords import Operand, Quantize, Quantized, Rope
from normkit._native import Array, __version__
from normkit._operators.axes import (
    add_layer_norm,
    add_rms_norm,
    layer_norm,
    lp_normalize,
    mean_variance_normalize,
    rms_norm,
)
from normkit._operators.channels import batch_norm, group_norm, instance_norm, lrn
from normkit._operators.statistics import merge_moments, moments, normalize
from normkit._runtime import (
    BackendInfo,
    DeviceInfo,
    backends,
    get_instruction_set,
    get_num_threads,
    instruction_sets,
    set_instruction_set,
    set_num_threads,
)

__all__ = [
    "Array",
    "BackendInfo",
    "DeviceInfo",
    "Explanation",
    "Kernel",
    "Operand",
    "Quantize",
    "Quantized",
    "Rope",
    "Spec",
    "__version__",
    "add_layer_norm",
    "add_rms_norm",
    "asarray",
    "backends",
    "batch_norm",
    "explain",
    "get_instruction_set",
    "get_num_threads",
    "group_norm",
    "instance_norm",
    "instruction_sets",
    "layer_norm",
    "lp_normalize",
    "lrn",
    "mean_variance_normalize",
    "merge_moments",
    "moments",
    "normalize",
    "onnx",
    "rms_norm",
    "set_instruction_set",
    "set_num_threads",
    "webgpu",
]

if not _TYPE_CHECKING:  # A checker would take any misspelt name for valid.

    def __getattr__(name: str) -> object:
        # Each of these imports a large library, so not before it is used.
        if name in ("onnxruntime", "torch"):
            return _import_module(f"normkit.{name}")
        raise AttributeError(f"module 'normkit' has no attribute {name!r}")
