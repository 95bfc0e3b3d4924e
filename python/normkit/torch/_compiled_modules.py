"""What a module records under `torch.compile`, where an operator would hinder fusion."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

#: The kinds of device on which Inductor gets a module's steps, and not normkit's operator.
DEVICES = ["cuda"]


def _compiler_name() -> str:
    """Dynamo keeps a graph for each back end, so this is a constant of the graph."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return getattr(InstructionTranslator.current_tx().output.compiler_fn, "_compiler_name", "")


# What `torch.compiler.assume_constant_result` does, which would import Dynamo.
_compiler_name._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _may_reach_inductor(x: Tensor) -> bool:
    """Our own back end leaves some norms to it too."""
    return _compiler_name() in ("inductor", "normkit") and x.device.type in DEVICES


def is_left_to_compiler(module: nn.Module, x: Any) -> bool:
    """Whether Dynamo, which is tracing the call, should see PyTorch's own norm."""
    if not isinstance(x, Tensor) or isinstance(module, nn.LocalResponseNorm):
        return False
    if module.training and hasattr(module, "process_group"):
        return False
    if not _may_reach_inductor(x):
        return _compiler_name() == "normkit"  # It finds the norm again, with its neighbours.
    # Only `BatchNorm`'s running mean at a fixed momentum can be moved back by the pivot.
    is_batch = isinstance(module, nn.modules.batchnorm._BatchNorm)
    return not _updates(module) or (is_batch and module.momentum is not None)


def _updates(module: nn.Module) -> bool:
    return bool(module.training and getattr(module, "track_running_stats", False))


def _pivot(module: nn.Module, x: Tensor) -> Tensor | None:
    """Return one element of each group, if the norm subtracts the group's mean."""
    if isinstance(module, nn.LayerNorm):
        return x[(..., *[slice(1)] * len(module.normalized_shape))]
    is_given = not module.training and getattr(module, "running_mean", None) is not None
    if isinstance(module, nn.RMSNorm) or is_given or x.dim() < 2:
        return None
    corner = x[(..., *[slice(1)] * (x.dim() - 2))]
    if isinstance(module, nn.GroupNorm):
        size = x.shape[1] // module.num_groups
        return corner[:, ::size].repeat_interleave(size, 1)
    return corner[:1] if isinstance(module, nn.modules.batchnorm._BatchNorm) else corner


def record_steps(module: nn.Module, original: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Call PyTorch's norm, on x less a pivot that keeps the spread of groups with a large mean.

    Its float32 arithmetic has bits enough for that if x has only 16.
    """
    needs_pivot = x.dtype.itemsize > 2 and x.numel() > 0 and _may_reach_inductor(x)
    pivot = _pivot(module, x.detach()) if needs_pivot else None
    if pivot is None:
        return original(x)
    if not _updates(module) or module.running_mean is None:
        return original(x - pivot)
    module._check_input_dim(x)
    mean = module.running_mean.clone()  # The call saves it, and so it can't be changed afterwards.
    others = (module.running_var, module.weight, module.bias, True, module.momentum, module.eps)
    y = nn.functional.batch_norm(x - pivot, mean, *others)
    module.running_mean.copy_(mean + pivot.flatten() * module.momentum)
    if module.num_batches_tracked is not None:
        module.num_batches_tracked.add_(1)
    return y
