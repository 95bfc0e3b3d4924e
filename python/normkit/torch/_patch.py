"""Moves a model's normalization modules to normkit by swapping their classes."""

import functools
import numbers
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.nn.utils.parametrize import is_parametrized

from normkit.torch import _modules
from normkit.torch._bound_methods import find_pinned, rebind
from normkit.torch._distributed import ShardedLayerNorm, ShardedRMSNorm, SyncBatchNorm
from normkit.torch._functional import last_axis_rms_norm
from normkit.torch._handover import hand_over, is_foreign
from normkit.torch._recognition import Spelling, rms_spelling

_REPLACEMENTS: dict[type[nn.Module], Any] = {
    nn.LayerNorm: _modules.LayerNorm,
    nn.RMSNorm: _modules.RMSNorm,
    nn.GroupNorm: _modules.GroupNorm,
    nn.LocalResponseNorm: _modules.LocalResponseNorm,
    nn.BatchNorm1d: _modules.BatchNorm1d,
    nn.BatchNorm2d: _modules.BatchNorm2d,
    nn.BatchNorm3d: _modules.BatchNorm3d,
    nn.SyncBatchNorm: SyncBatchNorm,
    nn.InstanceNorm1d: _modules.InstanceNorm1d,
    nn.InstanceNorm2d: _modules.InstanceNorm2d,
    nn.InstanceNorm3d: _modules.InstanceNorm3d,
    # Last, since the first match counts.
    _BatchNorm: _modules.BatchNormBase,
    _InstanceNorm: _modules.InstanceNormBase,
}
_ORIGINALS = {own: kind for kind, own in _REPLACEMENTS.items() if issubclass(own, kind)}
_REPLACED_METHODS = ("forward", "_apply_instance_norm")


@dataclass
class PatchReport:
    """What `patch` or `unpatch` did, by the modules' names in the model."""

    #: The class that each had.
    replaced: dict[str, str] = field(default_factory=dict)
    #: Normalization modules that are as they were: the class of each, and why.
    left: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for verb, entries in (("replaced", self.replaced), ("left", self.left)):
            lines += [f"{verb} {n} × {what}" for what, n in Counter(entries.values()).items()]
        return "\n".join(lines) or "found no normalization modules"


def patch(model: nn.Module) -> PatchReport:
    """Make the normalization modules of `model`, or `model` itself, run on normkit, in place.

    Each stays the same object, with its parameters, buffers and hooks, and an instance of its old
    class. One that may compute anything else than its replacement would is left, and reported.
    """
    _require_module("patch", model)
    report = PatchReport()
    for name, module in model.named_modules():
        kind: Any = type(module)
        replacement = _replacement_of(kind)
        if replacement is None and not _seems_to_normalize(module):
            continue
        if reason := _reason_to_leave(module, replacement):
            report.left[name] = f"{getattr(module, 'original_name', kind.__name__)}: {reason}"
        else:
            module.__class__ = replacement
            report.replaced[name] = kind.__name__
    return report


def unpatch(model: nn.Module) -> PatchReport:
    """Give the modules that `patch` replaced their classes back, in place.

    A module that was made as one of `normkit.torch`'s gets `torch.nn`'s, if it derives from that.
    Bound methods that the model keeps, as accelerate's hooks do, become the original ones too. A
    module with one that can't be replaced, as in a closure, is left, and reported.
    """
    _require_module("unpatch", model)
    report = PatchReport()
    own = {name: module for name, module in model.named_modules() if _runs_on_normkit(module)}
    originals = {
        module: original
        for module in own.values()
        if (original := vars(type(module)).get("_original") or _ORIGINALS.get(type(module)))
    }
    pinned = find_pinned(model, originals)
    for name, module in own.items():
        kind = type(module).__name__
        if module not in originals:
            report.left[name] = f"{kind}: patch didn't give it this class"
        elif module in pinned:
            report.left[name] = f"{kind}: a wrapper holds a method of normkit's; remove it first"
            del originals[module]
        else:
            report.replaced[name] = kind
    rebind(model, originals)
    for module, original in originals.items():
        module.__class__ = original
    return report


def _require_module(operation: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{operation}: model has type {type(model).__name__}, but must be a Module")


def _runs_on_normkit(module: nn.Module) -> bool:
    return isinstance(module, (_Derived, ShardedLayerNorm, ShardedRMSNorm, *_REPLACEMENTS.values()))


def _seems_to_normalize(module: nn.Module) -> bool:
    if isinstance(module, (_NormBase, *_REPLACEMENTS)):
        return True
    name = getattr(module, "original_name", type(module).__name__)  # TorchScript's have the first.
    return "Norm" in name and next(module.children(), None) is None


def _reason_to_leave(module: nn.Module, replacement: Any) -> str | None:
    if _runs_on_normkit(module):
        return "it runs on normkit already"
    if isinstance(module, torch.jit.ScriptModule):
        return "it is compiled to TorchScript"
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy, and has yet to see an input"
    if is_parametrized(module):
        return "it has parametrizations, which live in its class"
    if replacement is None:
        return "it has its own forward, which isn't known to be equivalent"
    if any(method in vars(module) for method in (*_REPLACED_METHODS, "_norm")):
        return "a method of it is replaced on the instance"
    if spelling := getattr(replacement, "_spelling", None):
        weight = getattr(module, "weight", None)
        if not isinstance(weight, Tensor) or weight.dim() != 1:
            return "its weight isn't a vector"
        if not isinstance(getattr(module, spelling.eps_name, None), numbers.Real):
            return f"its {spelling.eps_name} isn't a number"
    return None


def _replacement_of(kind: Any) -> Any:
    """Return the class that computes on normkit what `kind` does, or None."""
    if issubclass(kind, (_Derived, torch.jit.ScriptModule, *_REPLACEMENTS.values())):
        return None
    for original, own in _REPLACEMENTS.items():
        if kind is original and issubclass(own, original):
            return own
        if issubclass(kind, original) and all(
            getattr(kind, method, None) is getattr(original, method, None)
            for method in _REPLACED_METHODS
        ):
            return _derive(kind, own, None)
    if spelling := rms_spelling(kind):
        takes_x = kind.forward.__code__.co_varnames[1] == "x"
        return _derive(kind, _SpelledRMSNormOfX if takes_x else _SpelledRMSNorm, spelling)
    return None


@functools.cache
def _derive(kind: Any, own: Any, spelling: Spelling | None) -> Any:
    # The name stays, since libraries choose modules by it.
    members = {"__module__": __name__, "_original": kind, "_spelling": spelling}
    return type(kind.__name__, (_Derived, own, kind), members)


class _Derived:
    """A class that `patch` made. Pickle can't find it by name, so it is made again on loading."""

    _original: Any

    def __reduce_ex__(self: Any, protocol: object) -> tuple[Any, ...]:
        return _new_patched, (self._original,), self.__getstate__()


def _new_patched(original: Any) -> Any:
    replacement = _replacement_of(original)
    if replacement is None:
        raise TypeError(
            f"a patched {original.__name__} can't be restored: the class's forward has changed"
        )
    return replacement.__new__(replacement)


class _SpelledRMSNorm(nn.Module):
    _spelling: Spelling

    def forward(self, hidden_states: Tensor) -> Tensor:
        if is_foreign(hidden_states):
            return hand_over(self, hidden_states, super().forward)
        spelling = self._spelling
        eps = getattr(self, spelling.eps_name)
        return last_axis_rms_norm(
            hidden_states, self.weight, eps, spelling.weight_offset, spelling.promotes
        )


class _SpelledRMSNormOfX(_SpelledRMSNorm):
    """For callers that pass the input by its other usual name."""

    def forward(self, x: Tensor) -> Tensor:
        return _SpelledRMSNorm.forward(self, x)
