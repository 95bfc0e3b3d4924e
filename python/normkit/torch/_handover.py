"""What the modules do with a call that the functions don't take, so that a model keeps working."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._C import _get_tracing_state
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

import normkit
from normkit._native import torch_are_plain_floats
from normkit.torch._checks import unusual_kind
from normkit.torch._compiled_modules import is_left_to_compiler, record_steps
from normkit.torch._foldable import make_foldable
from normkit.torch._nodes import FLOAT_TYPES

_PROXY = "a torch.fx proxy outside a parent module"
_ONNX = "input for ONNX's exporter"
_COMPILER = "input for a compiler that fuses its steps"


def norm_obstacle(input: Any, module: nn.Module) -> str | None:
    """As `obstacle`, for one of `torch.nn`'s norms."""
    # Only RMSNorm's original takes a weight of any type.
    kind = obstacle(input, module if isinstance(module, nn.RMSNorm) else None)
    if type(module._parameters.get("weight")).__name__ == "ExpandedWeight":
        return "a weight for `call_for_per_sample_grads`"
    if kind is None and is_dynamo_compiling() and is_left_to_compiler(module, input):
        return _COMPILER
    return kind


def obstacle(input: Any, module: nn.Module | None = None) -> str | None:
    """Return what a module is given that PyTorch must take instead of normkit, if anything."""
    # Not by their attributes, each read of which torch.fx would record.
    parameters = () if module is None else module._parameters.values()
    if not is_dynamo_compiling():
        if torch_are_plain_floats(input, *parameters) and not _get_tracing_state():
            return None if input.is_cpu else unusable_device(input.device)
        if isinstance(input, fx.Proxy):
            return _PROXY
        if torch.onnx.is_in_onnx_export():
            return _ONNX
    if not isinstance(input, Tensor):
        return None  # The functions say so.
    for tensor in (input, *parameters):
        if isinstance(tensor, Tensor):
            if kind := unusual_kind(tensor):
                return kind
            if tensor.dtype not in FLOAT_TYPES:
                return f"a tensor of {tensor.dtype}"
    return None if input.is_cpu else unusable_device(input.device)


def unusable_device(device: torch.device) -> str | None:
    """Return what a tensor on `device` is, if normkit has no kernels that run there."""
    return _try_device(device)


# What `torch.compiler.assume_constant_result` does, which would import Dynamo.
unusable_device._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _try_device(device: torch.device) -> str | None:
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        return f"a tensor on {device}"
    # Only a launch tells whether this build has code that the driver and the GPU accept.
    with _disable_current_modes(), torch._C._DisableFuncTorch(), torch._C.DisableTorchFunction():
        try:
            normkit.rms_norm(torch.ones(1, 8, dtype=torch.float32, device=device))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:  # The second is PyTorch's, without CUDA.
            return f"a tensor on {device} ({error})"
    return None


def hand_over(
    module: nn.Module, kind: str, original: Callable[..., Any], /, *inputs: Any, **named: Any
) -> Any:
    """Give a call that met an obstacle to the method of the class that `module` had before."""
    if kind == _PROXY:
        return trace_as_leaf(module, original, *inputs, **named)
    if kind == _COMPILER:
        return record_steps(module, original, *inputs)
    if kind != _ONNX and not is_dynamo_compiling():
        warn_once(f"a module given {kind} runs its original forward")
    return original(*inputs, **named)


def trace_as_leaf(
    module: nn.Module, original: Callable[..., Any], /, *inputs: Any, **named: Any
) -> Any:
    """Record one call, as torch.fx does for `torch.nn`'s modules, whose checks it can't trace."""
    proxy = next(each for each in (*inputs, *named.values()) if isinstance(each, fx.Proxy))
    tracer = proxy.tracer
    if not isinstance(tracer, fx.Tracer) or tracer.root is module:
        warn_once(f"a module given {_PROXY} runs its original forward")
        return original(*inputs, **named)
    if module._forward_hooks or module._forward_pre_hooks:  # They are being traced already.
        return tracer.create_proxy("call_method", "forward", (module, *inputs), named)
    path = tracer.path_of_module(module)
    if proxy.node.op == "call_module" and not module.training:
        make_foldable(tracer, module, path, tracer.root.get_submodule(proxy.node.target))
    return tracer.create_proxy("call_module", path, inputs, named)


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(f"normkit.torch: {message}", stacklevel=3)
