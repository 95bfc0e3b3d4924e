"""Finds the methods of a module's present class that would outlive a change of its class.

Libraries that wrap `forward`, as accelerate does, keep the bound method on the instance.
"""

import functools
import gc
import inspect
import types
from collections.abc import Container, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

#: The class that each module is to get.
Classes = Mapping[nn.Module, Any]


def find_pinned(model: nn.Module, classes: Classes) -> set[nn.Module]:
    """Return the modules with a method that `model` keeps where `rebind` can't replace it."""
    pinned = set()
    # A new `forward` may hold the old one, to fall back on.
    new = {kind.forward for kind in classes.values()}
    for holder in model.modules():
        rebound = [_rebound(value, holder, classes) for value in vars(holder).values()]
        for value in _reachable(rebound, new):
            if lost := _lost_method(value, holder, classes):
                pinned.add(lost[0])
    return pinned


def keeps_forward(module: nn.Module) -> bool:
    """Whether `module` keeps its class's `forward`, as a wrapper does that goes on to call it."""
    kept = _reachable(list(vars(module).values()))
    own = type(module).forward
    return any((value.__func__ if _is_method(value) else value) is own for value in kept)


def rebind(model: nn.Module, classes: Classes) -> None:
    """Replace the methods that `model` keeps as attributes or in partials by their new classes'."""
    for holder in model.modules():
        attributes = vars(holder)
        attributes |= {key: _rebound(value, holder, classes) for key, value in attributes.items()}


def _lost_method(value: Any, holder: nn.Module, classes: Classes) -> tuple[nn.Module, str] | None:
    """Return the module and the name, if `value` is a method that goes with the module's class.

    One that isn't bound counts as its holder's.
    """
    module, function = (value.__self__, value.__func__) if _is_method(value) else (holder, value)
    if type(function) is not types.FunctionType or not _is_a(module, nn.Module):
        return None
    if module not in classes:
        return None
    old, new = type(module), classes[module]
    name = "forward" if old.forward is function else function.__name__
    if getattr(old, name, None) is function:
        return None if getattr(new, name, None) is function else (module, name)
    lost_bases = set(old.__mro__) - set(new.__mro__)
    return (module, name) if any(vars(base).get(name) is function for base in lost_bases) else None


def _rebound(value: Any, holder: nn.Module, classes: Classes) -> Any:
    """Return `value` itself if nothing in it changes."""
    if lost := _lost_method(value, holder, classes):
        module, name = lost
        if not inspect.isfunction(function := getattr(classes[module], name, None)):
            return value
        return types.MethodType(function, module) if _is_method(value) else function
    if type(value) is not functools.partial:
        return value
    served = value.args[0] if value.args and _is_a(value.args[0], nn.Module) else holder

    def anew(part: Any) -> Any:
        return _rebound(part, served, classes)

    parts = [value.func, *value.args, *value.keywords.values(), *vars(value).values()]
    if all(anew(part) is part for part in parts):
        return value
    keywords = {key: anew(part) for key, part in value.keywords.items()}
    partial = functools.partial(anew(value.func), *map(anew, value.args), **keywords)
    vars(partial).update({key: anew(part) for key, part in vars(value).items()})
    return partial


def _reachable(roots: list[Any], opaque: Container[Any] = ()) -> Iterator[Any]:
    """Yield what closures, containers and objects hold, short of other modules and of globals."""
    waiting, seen = list(roots), {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen or _is_a(value, (nn.Module, Tensor, type, types.ModuleType)):
            continue
        seen[id(value)] = value
        yield value
        function = value.__func__ if _is_method(value) else value
        if type(function) is types.FunctionType and function in opaque:
            continue
        if _is_method(value):  # Its function says nothing of which module it serves.
            waiting += [value.__self__, *_contents(value.__func__)]
        else:
            waiting += _contents(value)


def _contents(value: Any) -> list[Any]:
    if type(value) is types.FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    return gc.get_referents(value)


def _is_method(value: Any) -> bool:
    return type(value) is types.MethodType


def _is_a(value: Any, kinds: type | tuple[type, ...]) -> bool:
    return issubclass(type(value), kinds)  # `isinstance` would run a proxy's own code.
