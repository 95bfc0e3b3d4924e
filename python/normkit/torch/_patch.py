"""Moves a model's normalization modules to normkit by swapping their classes."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils.parametrize import is_parametrized

from normkit.torch._bound_methods import find_pinned, keeps_forward, rebind
from normkit.torch._classes import (
    COUNTERPARTS,
    REGISTRATIONS,
    REPLACED_METHODS,
    Registration,
    inheriting_class,
    original_class,
    replacement_class,
    runs_on_normkit,
)
from normkit.torch._probe import Verdict, probe_recognized, probe_registered
from normkit.torch._tracing import is_plain

_NAMES_A_NORM = re.compile(r"Norm(?!al[^i]|al$)|(?<![a-z])norm|[a-z]norm|LN(?![a-z])")
_ENDS_AS_A_NORM = re.compile(r"[Nn]orm(\dd|Gated)?$")


@dataclass
class PatchReport:
    """What `patch`, `unpatch` or the compiler's back end did, by the names in the model."""

    #: The class that each module had, or the call that each norm in a graph has become.
    replaced: dict[str, str] = field(default_factory=dict)
    #: The norms that are as they were: what each is, and why.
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
    names = {module: name for name, module in model.named_modules()}
    survey = _Survey()
    survey.visit(model)
    reasons = survey.reasons
    classes = {each: replacement_class(type(each)) for each in reasons if reasons[each] is None}
    wrapped = [each for each in classes if any(name in vars(each) for name in REPLACED_METHODS)]
    if wrapped:
        pinned = find_pinned(model, classes)
        for module in wrapped:
            if module in pinned or not keeps_forward(module):
                reasons[module] = "a method of it is replaced on the instance"
                del classes[module]

    report = PatchReport()
    for module, name in names.items():
        if module in classes:
            report.replaced[name] = type(module).__name__
        elif module in reasons:
            report.left[name] = f"{_class_name(module)}: {reasons[module]}"
    _give_classes(model, classes)
    return report


def unpatch(model: nn.Module) -> PatchReport:
    """Give the modules that `patch` replaced their classes back, in place.

    A module that was made as one of `normkit.torch`'s gets `torch.nn`'s, if it derives from that.
    Bound methods that the model keeps, as accelerate's hooks do, become the original ones too. A
    module with one that can't be replaced, as in a closure, is left, and reported.
    """
    _require_module("unpatch", model)
    report = PatchReport()
    own = {name: each for name, each in model.named_modules() if runs_on_normkit(type(each))}
    kinds: dict[nn.Module, Any] = {module: type(module) for module in own.values()}
    originals = {module: old for module, new in kinds.items() if (old := original_class(new))}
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
    _give_classes(model, originals)
    return report


def register(
    kind: type[nn.Module],
    forward: Callable[..., Any],
    *,
    example: Callable[[Any], Any] | None = None,
) -> None:
    """Tell `patch` how normkit computes a class that it can't recognize, such as one with a kernel.

    Args:
        kind: The class. Subclasses that keep its `forward` are included.
        forward: Takes the module and the arguments of the class's `forward`, by the same names.
            `patch` checks it against the original on a probe, and leaves a module if they differ.
        example: Takes the module, and returns the probe's input or a tuple of them. By default
            `patch` tries float32 tensors of the usual shapes.
    """
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise TypeError(f"register: kind is {kind!r}, but must be a subclass of torch.nn.Module")
    if runs_on_normkit(kind) or _has_pytorchs_forward(kind):
        raise ValueError(f"register: {kind.__name__} must have a forward of its own")
    for name, function in (("forward", forward), ("example", example or forward)):
        if not callable(function):
            raise TypeError(f"register: {name} is {function!r}, but must be a function")
    REGISTRATIONS[kind.forward] = Registration(forward, example)


def _new_patched(original: Any) -> Any:
    """Pickled models call this, by this name."""
    replacement = replacement_class(original)
    return replacement.__new__(replacement)


def _require_module(operation: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{operation}: model has type {type(model).__name__}, but must be a Module")


def _give_classes(model: nn.Module, classes: dict[nn.Module, Any]) -> None:
    rebind(model, classes)
    for module, kind in classes.items():
        module.__class__ = kind


def _class_name(module: nn.Module) -> str:
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    return str(module.original_name) if is_scripted else type(module).__name__


class _Survey:
    """Decides which modules are norms, and which of those can be replaced. It changes none."""

    def __init__(self) -> None:
        #: For each norm, why it must be left, or None.
        self.reasons: dict[nn.Module, str | None] = {}
        self._holds_norm: dict[nn.Module, bool] = {}
        self._verdicts: dict[str, Verdict] = {}

    def visit(self, module: nn.Module) -> bool:
        """Return whether `module` is a norm or holds one."""
        if module not in self._holds_norm:
            self._holds_norm[module] = False
            of_children = [self.visit(child) for child in module.children()]
            holds_norm = any(of_children)
            self._judge(module, holds_norm)
            self._holds_norm[module] = holds_norm or module in self.reasons
        return self._holds_norm[module]

    def _judge(self, module: nn.Module, holds_norm: bool) -> None:
        kind, name = type(module), _class_name(module)
        is_scripted = isinstance(module, torch.jit.ScriptModule)
        is_registered = not is_scripted and kind.forward in REGISTRATIONS
        is_known = is_registered or runs_on_normkit(kind)
        is_known = is_known or isinstance(module, (_NormBase, *COUNTERPARTS))
        if holds_norm and not is_known:
            return
        # A norm's own tensors are vectors, and it has no layers but for conditioning.
        has_layers = any(map(_is_matrix, (*module.parameters(), *module.buffers())))
        pattern = _ENDS_AS_A_NORM if has_layers else _NAMES_A_NORM
        seems_norm = is_known or pattern.search(name) is not None
        if obstacle := _obstacle_to_swapping(module):
            if seems_norm:
                self.reasons[module] = obstacle
        elif not is_registered and inheriting_class(kind):
            self.reasons[module] = None
        elif seems_norm or not (has_layers or _has_pytorchs_forward(kind)):
            verdict = self._probe(module)
            if seems_norm or verdict.has_statistic:
                self.reasons[module] = verdict.reason

    def _probe(self, module: nn.Module) -> Verdict:
        key = _signature(module)
        if key not in self._verdicts:
            if registration := REGISTRATIONS.get(type(module).forward):
                verdict = probe_registered(module, registration.forward, registration.example)
            else:
                verdict = probe_recognized(module)
            self._verdicts[key] = verdict
        return self._verdicts[key]


def _is_matrix(tensor: Tensor) -> bool:
    return nn.parameter.is_lazy(tensor) or sum(length > 1 for length in tensor.shape) > 1


def _obstacle_to_swapping(module: nn.Module) -> str | None:
    if runs_on_normkit(type(module)):
        return "it runs on normkit already"
    if isinstance(module, torch.jit.ScriptModule):
        return "it is compiled to TorchScript"
    if isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return "it is lazy, and has yet to see an input"
    if isinstance(module, torch.fx.GraphModule):
        return "torch.fx generates its class"
    if is_parametrized(module):
        return "it has parametrizations, which live in its class"
    return None


def _signature(module: nn.Module) -> str:
    """Return a text that modules share if one probe serves them all."""

    def describe(value: Any) -> Any:
        if isinstance(value, Tensor):
            return tuple(value.shape)
        if isinstance(value, (dict, set)) and not value:
            return None
        return value if is_plain(value) else id(value)

    parts = []
    for each in module.modules():
        state = {name: value for name, value in vars(each).items() if "hook" not in name}
        state |= {**state.pop("_parameters"), **state.pop("_buffers"), "_modules": None}
        state = {name: value for name, value in state.items() if "forward" not in name}
        parts.append((id(type(each)), {name: describe(value) for name, value in state.items()}))
    return repr(parts)


def _has_pytorchs_forward(kind: Any) -> bool:
    return str(getattr(kind.forward, "__module__", "")).startswith("torch.")
