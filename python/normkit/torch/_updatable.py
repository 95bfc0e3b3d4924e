"""Refuses running statistics that can't be updated, before anything is written."""

import types
from collections.abc import Sequence
from operator import getitem
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.compiler import is_compiling
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, get_proxy_slot

from normkit import _native
from normkit._libraries.torch import require_within_storage, storage_of


def require_writable(operation: str, name: str, tensor: Tensor) -> None:
    """Refuse what PyTorch would write first and refuse only then, if at all."""
    if not _native.torch_is_plainly_stored(tensor):
        require_within_storage(f"{operation}: {name}", tensor)
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError(
            f"{operation}: {name} is an inference tensor, but must be an ordinary one to be "
            "updated outside inference mode"
        )


def require_updatable(
    operation: str,
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    is_read: bool = True,
) -> Tensor | None:
    """Refuse running statistics of which only one could be written, or that would spoil another.

    In a graph this returns a true condition. An update that depends on it keeps the check in the
    graph, and ahead of the writes. Unless it `is_read`, it is left without a value, and takes no
    launch.
    """
    tensors = (x, running_mean, running_var, weight, bias)
    if is_compiling():
        return torch.ops.normkit.require_updatable(operation, x.device, *tensors, is_read)
    if not _native.torch_are_plainly_writable(running_mean, running_var, x, weight, bias):
        _check(operation, *tensors)
    return None


def _check(operation: str, *tensors: Tensor | None) -> None:
    x, running_mean, running_var, weight, bias = tensors
    others = {"input": x, "weight": weight, "bias": bias}
    for name, running in (("running_mean", running_mean), ("running_var", running_var)):
        if running is None:
            continue
        if running.stride(0) == 0 and running.shape[0] > 1:
            raise ValueError(
                f"{operation}: {name} is expanded from one element, but must have one for each "
                "channel to be updated"
            )
        require_writable(operation, name, running)
        for other_name, other in others.items():
            if other is running or _share_memory(running, other):
                raise ValueError(
                    f"{operation}: {name} shares memory with {other_name}, but must have its own "
                    "to be updated"
                )
        others[name] = running


def _check_in_graph(operation: str, device: torch.device, *arguments: Any) -> Tensor:
    x, mean, variance, weight, bias, *is_read = arguments
    if not _native.torch_are_plainly_writable(mean, variance, x, weight, bias):
        _check(operation, x, mean, variance, weight, bias)
    return (torch.ones if all(is_read) else torch.empty)((), dtype=torch.bool, device=device)


def _trace_inputs(
    mode: Any, operator: Any, kinds: Any, arguments: Sequence[Any], keywords: Any
) -> Any:
    """Leave the graph's own tensors out of the recorded check.

    They are the same in every call, and were checked when the graph was first traced. And a
    compiler may merge equal ones or drop a copy, after which they would overlap.
    """

    def is_input(tensor: Tensor) -> bool:
        slot = get_proxy_slot(tensor, mode.tracer, None)
        node = None if slot is None else slot.proxy.node
        while node is not None and node.op == "call_function":
            if node.target is not getitem and not getattr(node.target, "is_view", False):
                return False
            node = node.args[0]
        return True

    head, tensors, tail = arguments[:2], arguments[2:7], arguments[7:]
    _check(head[0], *tensors)
    inputs = [each if each is not None and is_input(each) else None for each in tensors]
    return mode.__torch_dispatch__(operator, kinds, (*head, *inputs, *tail), keywords)


_LIBRARY = torch.library.Library("normkit", "FRAGMENT")
_LIBRARY.define(
    "require_updatable(str operation, Device device, Tensor? x, Tensor? running_mean, "
    "Tensor? running_var, Tensor? weight, Tensor? bias, bool is_read=True) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
for _key in ("CompositeExplicitAutograd", "FuncTorchBatched"):
    _LIBRARY.impl("require_updatable", _check_in_graph, _key)
_LIBRARY.impl("require_updatable", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("normkit::require_updatable", _check_in_graph, lib=_LIBRARY)
torch.library.register_torch_dispatch(
    "normkit::require_updatable", ProxyTorchDispatchMode, _trace_inputs, lib=_LIBRARY
)


def _share_memory(one: Tensor, other: Tensor | None) -> bool:
    if isinstance(one, FakeTensor) and isinstance(other, FakeTensor):
        if not torch._C._is_alias_of(one, other):
            return False
        # Any address but 0 will do for the storage.
        starts = [1 + int(each.storage_offset()) * each.element_size() for each in (one, other)]
        return np.shares_memory(_addresses(one, starts[0]), _addresses(other, starts[1]))
    if other is None or storage_of(one) is None or storage_of(other) is None:
        return False
    return np.shares_memory(_addresses(one, one.data_ptr()), _addresses(other, other.data_ptr()))


def _addresses(tensor: Tensor, start: int) -> NDArray[np.void]:
    """Return an array that lies where the tensor does, on any device, and must never be read."""
    size = tensor.element_size()
    layout = {
        "version": 3,
        "data": (start, True),
        "typestr": f"|V{size}",
        "shape": tuple(map(int, tensor.shape)),
        "strides": tuple(int(stride) * size for stride in tensor.stride()),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=layout))
