"""Watches a `forward` while it is traced, for Python that a graph of its tensors would not repeat.

It stops the trace before a side effect such as printing, logging or appending to a list happens,
and reports the global settings that the code reads.
"""

import dis
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Untraceable(BaseException):
    """Says why. It is no `Exception`, which the traced code might catch."""


_TRUSTED_PACKAGES = ("torch", "normkit")
_PURE_MODULES = (
    "abc",
    "collections",
    "contextlib",
    "enum",
    "functools",
    "math",
    "numbers",
    "typing",
)
_PURE_BUILTINS = (
    *(abs, all, any, divmod, iter, len, max, min, next, pow, round, sorted, sum),
    *(callable, getattr, hasattr, isinstance, issubclass),
)
_IMMUTABLE = (str, int, float, tuple, frozenset)
_READING_METHODS = ("get", "keys", "values", "items", "index", "count", "copy", "__getitem__")
_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL", "DELETE_ATTR")
_OPERATOR_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._special", "math", "_operator")


class Screen:
    def __init__(
        self, note: Callable[[Any, str, list[str]], None], is_stand_in: Callable[[Any], bool]
    ) -> None:
        """`note(namespace or cell, name, attributes)` is told each outer variable that is read."""
        self._note, self._is_stand_in = note, is_stand_in
        self._cells: dict[types.CodeType, dict[str, Any]] = {}
        self._checked: set[tuple[types.CodeType, bool]] = set()

    def learn_closure(self, function: Any) -> None:
        """A frame doesn't tell which cells it reads."""
        while isinstance(function, types.FunctionType):
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            self._cells[function.__code__] = dict(cells)
            function = getattr(function, "__wrapped__", None)

    @contextmanager
    def watching(self, is_on: bool = True) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(self._on_event if is_on else None)
        try:
            yield
        finally:
            sys.setprofile(before)

    def _on_event(self, frame: types.FrameType, event: str, called: Any) -> None:
        if event == "c_call" and _is_models(frame) and not _is_pure(called):
            raise Untraceable(f"it calls {called.__qualname__}")
        if event != "call":
            return
        module = frame.f_globals.get("__name__", "")
        if _is_models(frame):
            self._check(frame)
        elif frame.f_back is not None and (
            module.startswith("torch.distributed")
            or (
                _is_models(frame.f_back)
                and _package(frame) not in _TRUSTED_PACKAGES + _PURE_MODULES
            )
        ):
            raise Untraceable(f"it calls {module}.{frame.f_code.co_name}")

    def _check(self, frame: types.FrameType) -> None:
        code = frame.f_code
        first = code.co_varnames[0] if code.co_argcount else None
        # A stand-in refuses the assignments that are reached, and a new object is nobody's yet.
        may_set_own = first is not None and (
            code.co_name == "__init__" or self._is_stand_in(frame.f_locals.get(first))
        )
        if (code, may_set_own) in self._checked:
            return
        self._checked.add((code, may_set_own))
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        sets_items = any(step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") for step in steps)
        cells = self._cells.get(code, {})
        for place, step in enumerate(steps):
            name = step.argval
            if step.opname == "STORE_ATTR":
                loaded = steps[place - 1].argval  # Newer Pythons load two variables in one step.
                is_own = first == (loaded[-1] if isinstance(loaded, tuple) else loaded)
                if not (is_own and may_set_own):
                    raise Untraceable(f"it sets {name} of another object")
            if step.opname in _WRITES or (
                step.opname == "STORE_DEREF" and name in code.co_freevars
            ):
                raise Untraceable(f"it changes {name}")
            if step.opname == "LOAD_GLOBAL" and name in frame.f_globals:
                holder, value = frame.f_globals, frame.f_globals[name]
            elif step.opname == "LOAD_DEREF" and name in cells:
                holder, value = cells[name], frame.f_locals.get(name)
            else:
                continue
            attributes = []
            for later in steps[place + 1 :]:
                if later.opname not in ("LOAD_ATTR", "LOAD_METHOD") or value is torch:
                    break
                inner = inspect.getattr_static(value, later.argval, None)
                if inspect.isroutine(inner) or not hasattr(value, later.argval):
                    break
                value = getattr(value, later.argval)
                attributes.append(later.argval)
            if sets_items and isinstance(value, (dict, list)):
                raise Untraceable(f"it may change {name}")
            self._note(holder, name, attributes)


def _package(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _is_models(frame: types.FrameType) -> bool:
    package = _package(frame)
    return package not in _TRUSTED_PACKAGES and package not in sys.stdlib_module_names


def _is_pure(function: Any) -> bool:
    owner, name = getattr(function, "__self__", None), function.__name__
    if isinstance(owner, (dict, list)):
        return name in _READING_METHODS
    return (
        function in _PURE_BUILTINS
        or isinstance(owner, _IMMUTABLE)
        or function.__module__ in _OPERATOR_MODULES
        or getattr(torch._C._VariableFunctions, name, None) is function
        or name in ("is_autocast_enabled", "get_autocast_dtype", "_has_torch_function")
    )
