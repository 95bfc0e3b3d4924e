"""Running statistics: running = (1 − momentum) · running + momentum · batch.

The sum is taken in float64 and rounded once. Each term is scaled before it is added, so nothing
overflows unless the result does, and an infinity stays one, where a lerp would make it NaN.
"""

import math
import types
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.compiler import is_compiling, is_dynamo_compiling

from normkit import _native
from normkit._libraries.torch import require_within_storage, storage_of
from normkit.torch import _forward
from normkit.torch._frames import SHRINK

# Releases before 2.8 can't say whether any hooks are set.
_saved_tensor_hooks = getattr(
    torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: True
)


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
) -> None:
    """Refuse running statistics of which only one could be written, or that would spoil another."""
    check = torch.ops.normkit.require_updatable if is_compiling() else _require_updatable
    check(operation, x, running_mean, running_var, weight, bias)


def _require_updatable(
    operation: str,
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
) -> None:
    if _native.torch_are_plainly_writable(running_mean, running_var, x, weight, bias):
        return
    others = {"input": x, "weight": weight, "bias": bias}
    for name, running in (("running_mean", running_mean), ("running_var", running_var)):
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


# As an operator, the check sees the fake tensors behind Dynamo's, and stays in an exported program.
# Being composite, it is gone before a compiler merges equal tensors, which would then overlap.
_LIBRARY = torch.library.Library("normkit", "FRAGMENT")
_LIBRARY.define(
    "require_updatable(str operation, Tensor x, Tensor running_mean, Tensor running_var, "
    "Tensor? weight, Tensor? bias) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)
for _key in ("CompositeImplicitAutograd", "FuncTorchBatched"):
    _LIBRARY.impl("require_updatable", _require_updatable, _key)
torch.fx.node.has_side_effect(torch.ops.normkit.require_updatable.default)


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


def follow_batch(
    running: tuple[Tensor, Tensor],
    x: Tensor,
    axes: Sequence[int],
    moments: tuple[Tensor, Tensor],
    momentum: float,
) -> None:
    """Update both from x's float64 moments over `axes`: the batch's, or each sample's."""
    mean, variance = moments
    count = math.prod([x.shape[axis] for axis in axes])
    is_eager = not is_dynamo_compiling()
    if is_eager and x.is_cpu and _native.torch_update_running(*running, *moments, count, momentum):
        return
    is_by_sample = 0 not in axes
    share = momentum / x.shape[0] if is_by_sample else momentum
    unbiased_share = share * (count / (count - 1))
    terms = [mean * share, variance * unbiased_share]
    if x.dtype == torch.float64:  # A share of its variance may be finite although the whole isn't.
        shrunk = _forward.moments(x.detach() * SHRINK, axes)[1].view_as(variance)
        terms[1] = (shrunk * unbiased_share / SHRINK / SHRINK).where(variance.isinf(), terms[1])
    if is_by_sample:
        terms = [term.sum(0).flatten() for term in terms]
    if is_eager and _native.torch_route(*running, mean) == _native.TORCH_DIRECT:
        for kept, term in zip(running, terms, strict=True):
            _blend(kept, term, momentum, out=kept)  # Saves a launch, but can't be transformed.
    else:
        add_terms(running, terms, momentum)


def add_terms(
    running: tuple[Tensor, Tensor],
    terms: Sequence[Tensor],
    momentum: float,
    condition: Tensor | None = None,
) -> None:
    """Update both from momentum · batch, unless `condition` is false."""
    mean, variance = _blend(running[0], terms[0], momentum), _blend(running[1], terms[1], momentum)
    if condition is not None:
        mean, variance = mean.where(condition, running[0]), variance.where(condition, running[1])
    if torch._C._are_functorch_transforms_active():
        running[1][:0].copy_(variance[:0])  # A transform may refuse only the second write.
    running[0].copy_(mean)
    running[1].copy_(variance)


def _blend(kept: Tensor, term: Tensor, momentum: float, out: Tensor | None = None) -> Tensor:
    """A momentum of 1 forgets even an infinity."""
    if is_dynamo_compiling():  # The momentum may not be known yet.
        weight = 1 - term.new_ones(()) * momentum
        return term.where(weight == 0, term + weight * kept.double())
    # One operator for any momentum: a selective checkpoint's second pass may have another.
    return torch.add(term, 0 if momentum == 1 else kept, alpha=1 - momentum, out=out)


def include_update_in_recomputation(y: Tensor) -> None:
    """Make a checkpoint that ends with y repeat the update, as it does PyTorch's.

    Its second pass stops at the last tensor that is saved, so one more is saved here. Otherwise
    that pass would count the batch again without adding it, and skew the average of all batches.
    """
    if is_dynamo_compiling() or not _saved_tensor_hooks(False):
        return
    if y.requires_grad and not is_compiling():
        torch.empty(0, device="cpu", requires_grad=True).exp()
