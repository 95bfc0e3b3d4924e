"""Runs a module's `forward` on fake tensors, for the graph of one call and the guards on it.

The module itself is only read. Its code gets a stand-in for `self`, and each attribute, argument or
global setting that it reads becomes a guard: a Python expression that is true of every call to
which the graph applies. The lengths of the arguments stay symbolic, and a branch on one becomes a
call of `expect` within the graph.
"""

import copy
import enum
import functools
import inspect
import numbers
import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, fx, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.node import map_aggregate

from normkit.torch._checks import unusual_kind
from normkit.torch._handover import unusable_device
from normkit.torch._nodes import (
    depends_on_arguments,
    example,
    expect,
    is_tensor,
    without_casts,
    writes_in_place,
)
from normkit.torch._purity import Screen, Untraceable, is_trusted

_PLAIN = (type(None), str, numbers.Number, torch.dtype, torch.device, enum.Enum)
_LITERAL = {
    *(type(None), type(...), bool, int, float, str),
    *(torch.dtype, torch.device, torch.memory_format, torch.layout),
}
#: What the guards on each tensor, and the operators' own rules, make the same in every call.
_FIXED = {
    *("dtype", "is_floating_point", "is_complex", "element_size", "is_quantized"),
    *("device", "is_cuda", "is_cpu", "is_meta", "layout", "is_nested", "is_sparse"),
    *("ndim", "dim", "ndimension"),
}
_LENGTHS = ("shape", "size", "numel", "nelement")
_STRIDES = ("stride", "is_contiguous")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_plain(value: Any) -> bool:
    if type(value) in (tuple, list, torch.Size):
        return all(map(is_plain, value))
    return isinstance(value, _PLAIN)


class Trace:
    """One call. The guards speak of `self`, `args`, `kwargs` and the names in `constants`."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        #: Each is true only if those before it are.
        self.guards: dict[str, None] = {}
        self.constants: dict[str, Any] = {}
        #: The variable in the guards that is each of the graph's inputs.
        self.inputs: list[str] = []
        #: The expressions and the values of the tensors among the arguments.
        self.arguments: dict[str, Tensor] = {}
        self.screen = Screen(lambda value: _is_a(value, _StandIn))
        self._admitted: dict[str, Any] = {}
        self._containers: list[tuple[Any, Any]] = []
        self._modes: tuple[bool, ...] = ()

    def record(self, kind: Any, module: nn.Module, args: Any, kwargs: Any) -> None:
        """Trace `kind.forward` in a `FakeTensorMode`. Raises `Untraceable`, or the code's error."""
        self._modes = _modes()
        self.guard(f"{self.constant(kind)}.forward is {self.constant(kind.forward)}")
        self.screen.learn(kind.forward)
        args, kwargs = self.admit("args", args), self.admit("kwargs", kwargs)
        stand_in = _stand_in(self, "self", module, kind)
        saved: list[Tensor] = []
        try:
            with saved_tensors_hooks(saved.append, lambda _: None), self.screen.watching():
                results = kind.forward(stand_in, *args, **kwargs)
        finally:
            self._guard_outer_variables()
        for container, before in self._containers:
            if list(map(id, _items(container))) != list(map(id, before)):
                raise Untraceable("it changes a list or a dict that outlives the call")
        output = self.graph.output(self._as_argument(results))
        given = filter(depends_on_arguments, self.graph.find_nodes(op="placeholder"))
        for node in filter(is_tensor, (*given, *output.all_input_nodes)):
            is_saved = any(torch._C._is_alias_of(each, example(node)) for each in saved)
            node.meta["may_be_overwritten"] = not is_saved  # By the caller, as in `x += norm(x)`.
        for node in reversed(self.graph.nodes):  # The lengths that nothing read.
            is_number = node.op.startswith("call") and node.meta.get("is_number")
            if is_number and not node.users:
                self.graph.erase_node(node)

    def guard(self, condition: str) -> None:
        self.guards[condition] = None

    def constant(self, value: Any) -> str:
        """Return the name by which a guard knows `value`."""
        name = f"constant_{id(value)}"
        self.constants[name] = value
        return name

    def admit(self, path: str, value: Any) -> Any:
        """Return what the traced code gets for `value`, which the expression `path` gives."""
        if path not in self._admitted:
            self._admitted[path] = self._admit(path, value)
        return self._admitted[path]

    def _admit(self, path: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._admit_tensor(path, value)
        if is_plain(value) and type(value) is not list:
            self._guard_equal(path, value)
            if isinstance(value, numbers.Real) and not isinstance(value, (int, enum.Enum)):
                return int(value) if isinstance(value, numbers.Integral) else float(value)  # NumPy
            return value
        if type(value) is dict and is_plain(list(value)):
            if path != "kwargs":
                self.guard(f"type({path}) is dict")
            keys = self.constant(list(value))
            self.guard(f"list({path}) == {keys}" if value else f"not {path}")
            copied: Any = {
                key: self.admit(f"{path}[{self.constant(key)}]", each)
                for key, each in value.items()
            }
        elif type(value) in (tuple, list):
            if path != "args":
                self.guard(f"type({path}) is {type(value).__name__}")
            self.guard(f"len({path}) == {len(value)}")
            copied = type(value)(self.admit(f"{path}[{i}]", each) for i, each in enumerate(value))
        elif isinstance(value, nn.Module):
            self.guard(f"type({path}) is {self.constant(type(value))}")
            return _stand_in(self, path, value, type(value))
        elif callable(value) or isinstance(value, types.ModuleType):
            self.guard(f"{path} is {self.constant(value)}")
            if not isinstance(value, (types.FunctionType, types.BuiltinFunctionType, type)):
                raise Untraceable(f"it uses a {type(value).__name__} that it was given")
            self.screen.learn(value)
            return value
        else:
            self.guard(f"type({path}) is {self.constant(type(value))}")
            return _Settings(self, path, value)
        self._containers.append((copied, _items(copied)))
        return copied

    def _guard_equal(self, path: str, value: Any) -> None:
        if value is None or isinstance(value, (bool, torch.dtype, enum.Enum)):
            self.guard(f"{path} is {self.constant(value)}")
        else:
            kind, wanted = self.constant(type(value)), self.constant(copy.deepcopy(value))
            self.guard(f"type(value := {path}) is {kind} and value == {wanted}")

    def _guard_outer_variables(self) -> None:
        seen: set[int] = set()
        for holder, name in self.screen.outer:
            if isinstance(holder, types.CellType):
                path, value = f"{self.constant(holder)}.cell_contents", holder.cell_contents
            else:
                path, value = f"{self.constant(holder)}[{name!r}]", holder[name]
            self._guard_outer(path, value, seen)

    def _guard_outer(self, path: str, value: Any, seen: set[int]) -> None:
        """The code had this value itself, so it may have read any part that it has a name for."""
        is_module = _is_a(value, types.ModuleType)
        if _is_a(value, (_StandIn, _Traced, _Settings)) or (
            is_module and is_trusted(value.__name__)
        ):
            return
        if is_plain(value) or (type(value) in (set, frozenset) and is_plain([*value])):
            self._guard_equal(path, value)
            return
        self.guard(f"{path} is {self.constant(value)}")
        if id(value) in seen or _is_a(value, Tensor):
            return
        seen.add(id(value))
        for base in (dict, list, tuple):
            if _is_a(value, base):
                self.guard(f"len({path}) == {len(value)}")
                for key, each in dict.items(value) if base is dict else enumerate(value):
                    item = f"{base.__name__}.__getitem__({path}, {self.constant(key)})"
                    self._guard_outer(item, each, seen)
        own = {} if _is_a(value, type) else getattr(value, "__dict__", {})
        # PyTorch's code, which isn't screened, reads a layer's settings.
        for name in sorted(self.screen.names.union(own if _is_a(value, nn.Module) else ())):
            member = inspect.getattr_static(value, name, property())
            is_slot = type(member) is types.MemberDescriptorType and hasattr(value, name)
            if name in own or is_slot or not hasattr(type(member), "__get__"):
                self._guard_outer(f"getattr({path}, {name!r})", getattr(value, name), seen)

    def _admit_tensor(self, path: str, tensor: Tensor) -> Any:
        name, is_argument = f"tensor_{len(self.inputs)}", not path.startswith("self")
        self.guard(f"type({name} := {path}) is {self.constant(type(tensor))}")
        if type(tensor) not in (Tensor, nn.Parameter):
            raise Untraceable(f"it is given {unusual_kind(tensor) or 'a subclass of Tensor'}")
        fixed = ["dtype", "device", "requires_grad"]
        fixed += ["layout", "is_nested", "ndim"] if is_argument else ["shape"]
        for attribute in fixed:
            relation = "==" if attribute in ("device", "shape", "ndim") else "is"
            self.guard(f"{name}.{attribute} {relation} {self.constant(getattr(tensor, attribute))}")
        if kind := unusual_kind(tensor) or unusable_device(tensor.device):
            raise Untraceable(f"it is given {kind}")
        if is_argument:
            self.arguments[name] = tensor
        layout = {"dtype": tensor.dtype, "device": tensor.device}
        fake = torch.empty_strided(tensor.shape, tensor.stride(), **layout)
        self.inputs.append(name)
        placeholders = self.graph.find_nodes(op="placeholder")
        with self.graph.inserting_after(placeholders[-1] if placeholders else self.graph._root):
            node = self.graph.placeholder(name)
        if tensor.requires_grad:  # Not a leaf, which code couldn't write to.
            fake.copy_(torch.empty_like(fake).requires_grad_())
        node.meta.update(example_value=fake, depends_on_arguments=is_argument)
        return _traced_tensor(self, node)

    def _as_argument(self, values: Any) -> Any:
        def convert(value: Any) -> Any:
            if _is_a(value, _Traced):
                return value._node
            if type(value) not in _LITERAL:
                raise Untraceable(f"it uses a {type(value).__name__} that isn't an input's")
            return value

        return map_aggregate(values, convert)

    def call(self, kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
        """Record a call, and return what the traced code gets for its result."""
        with self.screen.watching(False):
            args, kwargs = self._as_argument((args, kwargs))
            name = args[1] if target is getattr else getattr(target, "__name__", target)
            values, options = fx.node.map_arg((args, kwargs), example)
            if kind == "call_method":
                result = getattr(values[0], target)(*values[1:], **options)
            else:
                result = target(*values, **options)
            if name in _FIXED:
                return result
            if name in _LENGTHS:
                if not depends_on_arguments(args[0]) and not any(
                    isinstance(each, fx.Node) for each in args[1:]
                ):
                    return result
                args = (without_casts(args[0]), *args[1:])  # So that the cast can go.
            node = self.graph.create_node(kind, target, tuple(args), dict(kwargs))
            inputs = node.all_input_nodes
            varies = any(map(depends_on_arguments, inputs))
            node.meta.update(example_value=result, depends_on_arguments=varies)
            reads_no_values = name in _LENGTHS + _STRIDES or not any(map(is_tensor, inputs))
            if reads_no_values and not isinstance(result, Tensor):
                node.meta.update(is_number=True, depends_on_arguments=True)
            else:
                self._check_operation(node, name)
            return self._wrap(node)

    def _check_operation(self, node: fx.Node, name: Any) -> None:
        if _modes() != self._modes:
            raise Untraceable("it switches gradients or autocast")
        result = example(node)
        is_several = isinstance(result, (tuple, list))
        if name != "setitem" and not all(map(is_tensor, result if is_several else [result])):
            raise Untraceable(f"it reads {name} of a tensor")
        # Those depend on the lengths, and the code that follows counts on them.
        if is_several and name != "var_mean":
            self.graph.call_function(expect, (self._number(len, node), len(result)))
        if name in ("squeeze", "squeeze_"):
            self.graph.call_function(expect, (self._number(getattr, node, "ndim"), result.ndim))

    def _number(self, function: Any, *args: Any) -> fx.Node:
        node = self.graph.call_function(function, args)
        node.meta["example_value"] = function(*map(example, args))
        return node

    def _wrap(self, node: fx.Node) -> Any:
        value = example(node)
        if isinstance(value, Tensor):
            return _traced_tensor(self, node)
        if not isinstance(value, (tuple, list)):
            return None if value is None else _TracedNumber(self, node)
        parts = []
        for place, each in enumerate(value):
            part = self.graph.call_function(operator.getitem, (node, place))
            part.meta.update(node.meta, example_value=each)
            parts.append(self._wrap(part))
        return tuple(parts)

    def settle(self, node: fx.Node) -> Any:
        """Return a number's value for Python to act on. The graph holds only for that value."""
        with self.screen.watching(False):
            self.graph.call_function(expect, (node, example(node)))
            return example(node)


def _modes() -> tuple[bool, ...]:
    return torch.is_grad_enabled(), *map(torch.is_autocast_enabled, ("cpu", "cuda"))


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _is_a(value: Any, kinds: Any) -> bool:
    return issubclass(type(value), kinds)  # `isinstance` would ask a stand-in for its class.


class _Traced:
    _trace: Trace
    _node: fx.Node

    def _call(self, kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
        """Later reads of a tensor that a call has changed are reads of that call's result."""
        result = self._trace.call(kind, target, *args, **kwargs)
        with self._trace.screen.watching(False):
            if _is_a(result, _TracedTensor) and args and _is_a(args[0], _TracedTensor):
                is_same = example(result._node) is example(args[0]._node)
                if is_same and writes_in_place(result._node):
                    args[0]._node = result._node
                    return args[0]
            return result

    @classmethod
    def __torch_function__(cls, function: Any, kinds: Any, args: Any, kwargs: Any = None) -> Any:
        found: list[Any] = []
        map_aggregate((args, kwargs), found.append)
        traced = next(each for each in found if _is_a(each, _Traced))
        name = getattr(function, "__name__", "")
        if getattr(Tensor, name, None) is function:
            return traced._call("call_method", name, *args, **(kwargs or {}))
        return traced._call("call_function", function, *args, **(kwargs or {}))


def _recording(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: _Traced, *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        return self._call("call_function", function, *operands)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    setattr(_Traced, f"__{_name}__", _recording(getattr(operator, f"__{_name}__")))
    setattr(_Traced, f"__r{_name}__", _recording(getattr(operator, f"__{_name}__"), True))
    setattr(_Traced, f"__i{_name}__", _recording(getattr(operator, f"__i{_name}__")))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"):
    setattr(_Traced, f"__{_name}__", _recording(getattr(operator, _name)))


class _TracedNumber(_Traced):
    """A length or a stride, or what is computed from those."""

    def __init__(self, trace: Trace, node: fx.Node) -> None:
        self._trace, self._node = trace, node

    def __bool__(self) -> bool:
        is_bool = isinstance(example(self._node), bool)
        return bool(self._trace.settle((self if is_bool else self != 0)._node))  # type: ignore

    def __index__(self) -> int:
        return operator.index(self._trace.settle(self._node))

    def __int__(self) -> int:
        if isinstance(example(self._node), int):
            return self.__index__()
        return int(self._trace.settle(self._node))

    def __float__(self) -> float:
        return float(self._trace.settle(self._node))

    def __repr__(self) -> str:
        return repr(self._trace.settle(self._node))

    def __hash__(self) -> int:
        return hash(self._trace.settle(self._node))


class _TracedTensor(_Traced, Tensor):
    """It holds nothing. It is a `Tensor` for code that asks."""

    __getitem__, __setitem__ = _recording(operator.getitem), _recording(operator.setitem)
    __hash__ = object.__hash__

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_"):
            return object.__getattribute__(self, name)
        if inspect.isroutine(getattr(Tensor, name)):
            return functools.partial(self._call, "call_method", name, self)
        return self._call("call_function", getattr, self, name)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Untraceable(f"it reads {name} of a tensor")  # The real one may have been given it.

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> bool:
        raise Untraceable("it branches on the values of a tensor")

    __float__ = __int__ = __index__ = __array__ = __bool__


_NOTHING = torch.empty(0, device="meta")


def _traced_tensor(trace: Trace, node: fx.Node) -> Any:
    with torch._C._DisableTorchDispatch():
        tensor = Tensor._make_subclass(_TracedTensor, _NOTHING)
    tensor._trace, tensor._node = trace, node
    return tensor


class _StandIn:
    """Mixed into a module's class. Its methods run as they are, and its state is the module's."""

    def __init_subclass__(cls) -> None:
        """The module's own may enter each subclass in a registry."""

    def __getattribute__(self, name: str) -> Any:
        trace, path, module, kind = object.__getattribute__(self, "_standing_in")
        if name == "__class__":
            return kind
        with trace.screen.watching(False):
            member = inspect.getattr_static(kind, name, None)
            is_code = hasattr(type(member), "__get__") and not name.startswith("__dict")
            if not is_code or name in vars(module):
                return _read(trace, path, module, name)
            trace.guard(f"{name!r} not in {path}.__dict__")
            if isinstance(member, types.FunctionType):
                trace.guard(f"{trace.constant(kind)}.{name} is {trace.constant(member)}")
            trace.screen.learn(member)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise Untraceable(f"it sets its {name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace, path, module, kind = object.__getattribute__(self, "_standing_in")
        if kind.__call__ is not nn.Module.__call__:
            raise Untraceable("a module within it has a __call__ of its own")
        everyones = trace.constant(nn.modules.module)
        hooks = [
            f"{holder}{name}" for holder in (f"{path}.", f"{everyones}._global") for name in _HOOKS
        ]
        is_hooked = any(
            getattr(module, name) or getattr(nn.modules.module, f"_global{name}") for name in _HOOKS
        )
        trace.guard(f"{'' if is_hooked else 'not '}({' or '.join(hooks)})")
        if is_hooked:
            raise Untraceable("a module within it has hooks")
        return self.forward(*args, **kwargs)


@functools.cache
def _stand_in_class(kind: type) -> Any:
    return type(kind.__name__, (_StandIn, kind), {})


def _stand_in(trace: Trace, path: str, module: nn.Module, kind: type) -> Any:
    stand_in = object.__new__(_stand_in_class(kind))
    object.__setattr__(stand_in, "_standing_in", (trace, path, module, kind))
    return stand_in


def _read(trace: Trace, path: str, holder: Any, name: str) -> Any:
    if not hasattr(holder, name):
        trace.guard(f"not hasattr({path}, {name!r})")
        raise AttributeError(name)
    if isinstance(holder, nn.Module) and name not in vars(holder):
        for table in ("_parameters", "_buffers", "_modules"):  # Quicker than `__getattr__`.
            if name in getattr(holder, table):
                return trace.admit(f"{path}.{table}[{name!r}]", getattr(holder, name))
    own = f"{path}.{name}" if name.isidentifier() else f"{path}.__dict__[{name!r}]"
    return trace.admit(own, getattr(holder, name))


class _Settings:
    """Stands in for any other object, such as a configuration, whose attributes can be read."""

    def __init__(self, trace: Trace, path: str, value: Any) -> None:
        object.__setattr__(self, "_standing_in", (trace, path, value))

    def __getattribute__(self, name: str) -> Any:
        trace, path, value = object.__getattribute__(self, "_standing_in")
        with trace.screen.watching(False):
            return type(value) if name == "__class__" else _read(trace, path, value, name)

    def __bool__(self, *others: Any) -> NoReturn:
        raise Untraceable("it uses an object in other ways than by reading its attributes")

    __eq__ = __ne__ = __hash__ = __setattr__ = __bool__
