"""Running statistics: running = (1 − momentum) · running + momentum · batch.

A `batch_norm` of 16 or 32 bits has its kernel update them. This is for the other calls.

The sum is taken in float64 and rounded once. Each term is scaled before it is added, so nothing
overflows unless the result does, and an infinity stays one, where a lerp would make it NaN.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from normkit import _native
from normkit.torch import _forward
from normkit.torch._frames import SHRINK

# Releases before 2.8 can't say whether any hooks are set.
_saved_tensor_hooks = getattr(
    torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: True
)


def _exactly(length: Any) -> Any:
    """Under `torch.jit.trace` a length is a tensor, whose quotients would be float32."""
    return length.double() if isinstance(length, Tensor) else length


def follow_batch(
    running: tuple[Tensor, Tensor],
    x: Tensor,
    axes: Sequence[int],
    moments: Sequence[Tensor],
    momentum: Any,
    condition: Tensor | None,
) -> None:
    """Update both from x's float64 moments over `axes`: the batch's, or each sample's.

    `condition` is what `require_updatable` gave.
    """
    mean, variance = moments
    count = _exactly(math.prod([x.shape[axis] for axis in axes]))
    is_eager = condition is None
    is_direct = is_eager and _native.torch_is_direct(*running, mean)
    is_by_sample = 0 not in axes
    share = momentum / _exactly(x.shape[0]) if is_by_sample else momentum
    unbiased_share = share * (count / (count - 1))
    terms = [mean * share, variance * unbiased_share]
    # A share of a float64 variance may be finite although the whole isn't.
    if x.dtype == torch.float64 and not (is_direct and x.is_cpu and variance.isfinite().all()):
        shrunk = _forward.moments(x.detach() * SHRINK, axes)[1].view_as(variance)
        terms[1] = (shrunk * unbiased_share / SHRINK / SHRINK).where(variance.isinf(), terms[1])
    if is_by_sample:
        terms = [term.sum(0).flatten() for term in terms]
    if is_direct:
        for kept, term in zip(running, terms, strict=True):
            _blend(kept, term, momentum, out=kept.data)  # Saves a launch, and keeps the version.
    else:
        add_terms(running, terms, momentum, condition)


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
    for kept, value in zip(running, (mean, variance), strict=True):
        with _keeping_version(kept):
            kept.copy_(value)


def _keeping_version(tensor: Tensor) -> Any:
    """As PyTorch's own update does, so that a graph that has saved the tensor still runs."""
    if is_compiling() or not _native.torch_is_plainly_stored(tensor) or tensor.is_inference():
        return contextlib.nullcontext()
    return torch.autograd._unsafe_preserve_version_counter(tensor)


def _blend(kept: Tensor, term: Tensor, momentum: Any, out: Tensor | None = None) -> Tensor:
    """A momentum of 1 forgets even an infinity."""
    if is_dynamo_compiling() or isinstance(momentum, Tensor):  # It may not be known yet.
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
