"""Watches a `forward` while it is traced, for Python that a graph of its tensors would not repeat.

It stops the trace before a side effect such as printing, logging or appending to a list happens,
and reports the global settings that the code reads.
"""

import dis
import functools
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
#: Modules, and single functions, that a model's code may call.
_PURE = (
    *("abc", "collections", "contextlib", "enum", "functools", "math", "numbers", "typing"),
    *("torch.nn", "torch.functional", "torch._tensor", "torch.overrides", "torch.amp"),
    *("torch.cuda.amp", "torch.compiler", "torch.jit", "torch._jit_internal", "torch.is_tensor"),
    *("torch._assert", "torch._check", "torch._VF", "torch.onnx", "normkit"),
    "torch._dynamo",  # Once anything has been compiled, it is told of each module's start and end.
)
#: Not even through a decorator or an inner module. The last two would trace within a trace.
_IMPURE = (
    *("torch.distributed", "torch.autograd.grad_mode"),
    *("normkit.torch._specialization", "normkit.torch._handover"),
)
_Cached = type(functools.cache(len))
_WRAPPERS = (types.FunctionType, types.MethodType, staticmethod, classmethod, _Cached)
_PURE_BUILTINS = (
    *(abs, all, any, divmod, iter, len, max, min, next, pow, round, sorted, sum),
    *(callable, getattr, hasattr, isinstance, issubclass),
)
_IMMUTABLE = (str, int, float, tuple, frozenset)
_READING_METHODS = ("get", "keys", "values", "items", "index", "count", "copy", "__getitem__")
_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL", "DELETE_ATTR")
_OPERATOR_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._special", "math", "_operator")


class Screen:
    def __init__(self, is_stand_in: Callable[[Any], bool]) -> None:
        #: The variables beyond the call that the code reads, each with its namespace or its cell.
        self.outer: list[tuple[Any, str]] = []
        #: Every name by which it may read an attribute of those.
        self.names: set[str] = set()
        self._is_stand_in = is_stand_in
        self._cells: dict[types.CodeType, dict[str, Any]] = {}
        self._cached: set[types.CodeType] = set()
        self._checked: set[tuple[types.CodeType, bool]] = set()

    def learn(self, function: Any) -> None:
        """A frame doesn't tell which cells it reads, nor whether a cache will keep its result."""
        is_cached = False
        while type(function) in _WRAPPERS:
            is_cached = is_cached or type(function) is _Cached
            if type(function) is types.FunctionType:
                code = function.__code__
                cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
                self._cells[code] = dict(cells)
                if is_cached:
                    self._cached.add(code)
            function = getattr(function, "__func__", getattr(function, "__wrapped__", None))

    @contextmanager
    def watching(self, is_on: bool = True) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(self._on_event if is_on else None)
        try:
            yield
            if is_on and sys.getprofile() is None:  # Python drops a profiler that raises.
                raise Untraceable("it catches the error that was to stop a side effect")
        finally:
            sys.setprofile(before)

    def _on_event(self, frame: types.FrameType, event: str, called: Any) -> None:
        if event == "c_call" and _is_models(frame) and not _is_pure(called):
            raise Untraceable(f"it calls {called.__qualname__}")
        if event != "call" or frame.f_back is None:
            return
        name = f"{frame.f_globals.get('__name__', '')}.{frame.f_code.co_name}"
        if frame.f_code in self._cached:
            raise Untraceable(f"it fills the cache of {name}")
        if _is_models(frame):
            self._check(frame)
        elif frame.f_code.co_name == "__torch_dispatch__":
            raise Untraceable("it makes a tensor of its own")  # A fake one, which it might keep.
        elif _is_within(name, _IMPURE) or (
            _is_models(frame.f_back) and not _is_within(name, _PURE)
        ):
            raise Untraceable(f"it calls {name}")

    def _check(self, frame: types.FrameType) -> None:
        code = frame.f_code
        first = code.co_varnames[0] if code.co_argcount else None
        # A stand-in refuses the assignments that are reached, and a new object is nobody's yet.
        own = frame.f_locals.get(first or "")
        may_set_own = first is not None and (code.co_name == "__init__" or self._is_stand_in(own))
        if (code, may_set_own) in self._checked:
            return
        self._checked.add((code, may_set_own))
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        sets_items = any(step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") for step in steps)
        self.names.update(code.co_names, (each for each in code.co_consts if type(each) is str))
        reached = list(frame.f_locals.items())  # A default argument may be a cache.
        if self._is_stand_in(own) and {"type", "__class__"} & {*code.co_names}:
            self.outer.append(({"kind": own.__class__}, "kind"))
            reached += [(n, inspect.getattr_static(own.__class__, n, None)) for n in code.co_names]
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
            self.outer.append((holder, name))
            reached.append((name, self._follow(value, steps[place + 1 :])))
        for name, value in reached:
            if sets_items and issubclass(type(value), (dict, list)):
                raise Untraceable(f"it may change {name}")

    def _follow(self, value: Any, steps: list[dis.Instruction]) -> Any:
        """Return what the attributes that `steps` begin by reading lead to, short of a method."""
        called = value
        for step in steps:
            if step.opname not in ("LOAD_ATTR", "LOAD_METHOD") or value is torch:
                break
            if inspect.isroutine(inner := inspect.getattr_static(value, step.argval, None)):
                called = inner
                break
            if not hasattr(value, step.argval):
                break
            called = value = getattr(value, step.argval)
        self.learn(called)
        # The profiler is told of neither. NumPy's random numbers are the first kind.
        kind = type(called.__func__ if type(called) is types.MethodType else called)
        if "cython_function" in kind.__name__ or issubclass(kind, Iterator):
            raise Untraceable(f"it uses a {kind.__name__}, which may keep state")
        return value


def _is_within(name: str, scopes: tuple[str, ...]) -> bool:
    return any(f"{name}.".startswith(f"{scope}.") for scope in scopes)


def is_trusted(module: str) -> bool:
    """Whether the module of this name is a library's that no model's settings are kept in."""
    package = module.partition(".")[0]
    return package in _TRUSTED_PACKAGES or package in sys.stdlib_module_names


def _is_models(frame: types.FrameType) -> bool:
    return not is_trusted(str(frame.f_globals.get("__name__", "")))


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
