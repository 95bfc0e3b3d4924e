"""Lets torch.fx's passes fold a patched BatchNorm into the layer before it."""

import functools
import weakref
from typing import Any

from torch import fx, nn

_FOLDS_INTO = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)
_FOLDABLE = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
#: For each graph that has no model yet: each BatchNorm's path, module, plain class and model.
_EXCHANGES: weakref.WeakKeyDictionary[fx.Graph, list[Any]] = weakref.WeakKeyDictionary()


def make_foldable(tracer: fx.Tracer, module: nn.Module, path: str, previous: nn.Module) -> None:
    """Give the traced model PyTorch's BatchNorm, on the same state, where a pass could fold it.

    Those passes go by the exact class. The traced model doesn't exist yet, so the exchange waits
    until it generates its code.
    """
    plain = next((kind for kind in _FOLDABLE if kind in type(module).__bases__), None)
    if plain is None or type(previous) not in _FOLDS_INTO:
        return
    if tracer.graph not in _EXCHANGES:
        _EXCHANGES[tracer.graph] = []
        owner = weakref.ref(tracer.graph)
        tracer.graph.on_generate_code(lambda later: functools.partial(_exchange, owner, later))
    _EXCHANGES[tracer.graph].append((path, module, plain, tracer.root))


def _exchange(graph: Any, later: Any, body: list[str]) -> list[str]:
    if graph() is not None and (traced := graph().owning_module) is not None:
        holders = dict(traced.named_modules())
        for path, module, plain, model in _EXCHANGES.pop(graph(), ()):
            parent, _, name = path.rpartition(".")
            holder = holders.get(parent)
            is_own = holder is not None and holder is not model.get_submodule(parent)
            if is_own and holders[parent]._modules.get(name) is module:
                holders[parent]._modules[name] = twin = object.__new__(plain)
                object.__setattr__(twin, "__dict__", vars(module))
    return later(body) if later else body
