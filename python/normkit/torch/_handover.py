"""What the modules do with input that the functions don't take, so that a model keeps working."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor, fx, nn
from torch.compiler import is_dynamo_compiling

from normkit.torch._checks import unusual_kind


def is_foreign(input: object) -> bool:
    if isinstance(input, Tensor):
        return unusual_kind(input) is not None or input.is_complex()
    return isinstance(input, fx.Proxy)


def hand_over(module: nn.Module, input: Any, original: Callable[[Any], Any]) -> Any:
    """Give foreign input to the method of the class that `module` had before."""
    if isinstance(input, fx.Proxy):
        return trace_as_leaf(module, input, original)
    if not is_dynamo_compiling():
        _warn_once(unusual_kind(input) or "a complex tensor")
    return original(input)


def trace_as_leaf(module: nn.Module, input: Any, original: Callable[[Any], Any]) -> Any:
    """Record one call, as torch.fx does for `torch.nn`'s modules, whose checks it can't trace."""
    tracer = input.tracer
    if not isinstance(tracer, fx.Tracer) or tracer.root is module:
        _warn_once("a torch.fx proxy outside a parent module")
        return original(input)
    if module._forward_hooks or module._forward_pre_hooks:  # They are being traced already.
        return tracer.create_proxy("call_method", "forward", (module, input), {})
    return tracer.create_proxy("call_module", tracer.path_of_module(module), (input,), {})


@functools.cache
def _warn_once(kind: str) -> None:
    warnings.warn(f"normkit.torch: a module given {kind} runs its original forward", stacklevel=3)
