"""The classes that `patch` gives to modules, and those that `unpatch` gives back."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from normkit.torch import _modules
from normkit.torch._distributed import ShardedLayerNorm, ShardedRMSNorm, SyncBatchNorm
from normkit.torch._handover import hand_over, obstacle
from normkit.torch._specialization import specializing_forward

COUNTERPARTS: dict[type[nn.Module], Any] = {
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
_ORIGINALS = {own: kind for kind, own in COUNTERPARTS.items() if issubclass(own, kind)}
REPLACED_METHODS = ("forward", "_apply_instance_norm")


@dataclass(frozen=True)
class Registration:
    forward: Callable[..., Any]
    example: Callable[[Any], Any] | None


#: By the class's own `forward`, so that it serves the subclasses that keep that.
REGISTRATIONS: dict[Callable[..., Any], Registration] = {}


class _Derived:
    """A class that `patch` made. Pickle can't find it by name, so it is made again on loading."""

    _original: Any

    def __init_subclass__(cls) -> None:
        """The original's may need arguments, or enter each subclass in a registry."""

    def __reduce_ex__(self: Any, protocol: object) -> tuple[Any, ...]:
        from normkit.torch._patch import _new_patched  # Stored models name it there.

        return _new_patched, (self._original,), self.__getstate__()


def runs_on_normkit(kind: type) -> bool:
    return issubclass(kind, (_Derived, ShardedLayerNorm, ShardedRMSNorm, *COUNTERPARTS.values()))


def inheriting_class(kind: Any) -> Any:
    """Return the class for a `torch.nn` norm, or for a subclass that leaves the norm to it."""
    for original, own in COUNTERPARTS.items():
        if kind is original and issubclass(own, original):
            return own
        if not issubclass(kind, original):
            continue
        overrides = [
            vars(base)[method]
            for base in kind.__mro__[: kind.__mro__.index(original)]
            for method in REPLACED_METHODS
            if method in vars(base)
        ]
        if not overrides:
            return _derive(kind, (own, kind))
        if len(overrides) == 1 and _calls_super(overrides[0]):
            ours = [base for base in own.__mro__ if base.__module__.startswith("normkit.")]
            bases: Any = (kind, *ours, original)  # `super()` now finds normkit's.
            return _derive(kind, bases)
    return None


def _calls_super(method: Any) -> bool:
    code = getattr(method, "__code__", None)
    return code is not None and {"super", code.co_name} <= {*code.co_names}


def replacement_class(kind: Any) -> Any:
    """Return the class that computes on normkit what `kind` does, wherever it can."""
    if registration := REGISTRATIONS.get(kind.forward):
        return _registered_class(kind, registration)
    return inheriting_class(kind) or _recognizing_class(kind)


@functools.cache
def _recognizing_class(kind: Any) -> Any:
    return _derive(kind, (kind,), specializing_forward(kind))


@functools.cache
def _registered_class(kind: Any, registration: Registration) -> Any:
    @functools.wraps(kind.forward)
    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else next(iter(kwargs.values()), None)
        if met := obstacle(first, self):
            return hand_over(self, met, functools.partial(kind.forward, self), *args, **kwargs)
        return registration.forward(self, *args, **kwargs)

    return _derive(kind, (kind,), forward)


@functools.cache
def _derive(kind: Any, bases: Any, forward: Any = None) -> Any:
    members = {"__module__": __name__, "_original": kind}
    if forward is not None:
        members["forward"] = forward
    # The name stays, since libraries choose modules by it.
    return type(kind.__name__, (_Derived, *bases), members)


@functools.cache
def original_class(kind: Any) -> Any:
    """Return the class that a module of `kind` would have without normkit, or None."""
    if original := vars(kind).get("_original") or _ORIGINALS.get(kind):
        return original
    # FSDP2 and parametrizations wrap a module's class in one that they make on the spot.
    is_named = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    if is_named or "<locals>" in kind.__qualname__ or "forward" in vars(kind):
        return None
    bases = [original_class(base) if runs_on_normkit(base) else base for base in kind.__bases__]
    return None if None in bases else type(kind.__name__, tuple(bases), dict(vars(kind)))
