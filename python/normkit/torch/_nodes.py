"""Reads the nodes of a graph of PyTorch calls, whichever way each call is spelled.

The graph is Dynamo's or `_tracing`'s. In both, a node's `meta["example_value"]` is a fake tensor or
a number, and a node is a call as the model made it: `a * b`, `a.mul(b)` or `torch.mul(a, b)`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

FLOAT_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)

_SYNONYMS = {
    **dict.fromkeys(("to", "type", "type_as", "float", "double", "half", "bfloat16"), "cast"),
    **dict.fromkeys(("truediv", "true_divide", "divide"), "div"),
    **dict.fromkeys(("linalg_vector_norm", "linalg_norm"), "norm"),
    "multiply": "mul",
    "subtract": "sub",
    "clip": "clamp",
    "clamp_min": "clamp",
}
_AUGMENTED = (
    "iadd",
    "isub",
    "imul",
    "itruediv",
    "ipow",
    "ifloordiv",
    "imod",
    "iand",
    "ior",
    "ixor",
)
#: Their results share memory with nothing.
_ALLOCATING = {
    *("add", "sub", "mul", "div", "pow", "square", "sqrt", "rsqrt", "reciprocal", "clamp"),
    *("mean", "sum", "var", "norm", "normalize"),
    *("layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm"),
}
_LIBRARIES = ("torch", "_operator", "builtins", "math")


class Mismatch(Exception):
    """A graph doesn't apply to this call."""


def expect(value: Any, wanted: Any) -> None:
    """The node by which a graph that runs on any lengths checks what it assumes of them."""
    if value != wanted:
        raise Mismatch


def example(value: Any) -> Any:
    return value.meta.get("example_value") if isinstance(value, Node) else value


def is_tensor(value: Any) -> bool:
    return isinstance(example(value), Tensor)


def known(length: Any) -> int | None:
    """Return a length's value, unless it is dynamic."""
    value: int | None = length if isinstance(length, int) else length.node.maybe_as_int()
    return value


def argument(node: Node, place: int, *names: str, default: Any = None) -> Any:
    if place < len(node.args):
        return node.args[place]
    return next((node.kwargs[name] for name in names if name in node.kwargs), default)


def spelling(node: Any) -> str:
    """Return the name by which PyTorch or Python was called, or "" for anything else."""
    if not isinstance(node, Node):
        return ""
    if node.op == "call_method":
        return str(node.target)
    library = getattr(node.target, "__module__", None) or ""
    is_plain = library.partition(".")[0] in _LIBRARIES and not library.startswith("torch._ops")
    is_plain = is_plain and not library.startswith("torch.ops")
    return getattr(node.target, "__name__", "") if node.op == "call_function" and is_plain else ""


def writes_in_place(node: Node) -> bool:
    name = spelling(node)
    if name in _AUGMENTED or name in ("setitem", "__setitem__"):
        return is_tensor(node.args[0])
    if name.endswith("_") and not name.endswith("__"):
        return is_tensor(argument(node, 0, "input"))
    code = getattr(node.target, "__code__", None) if name else None
    listed = code.co_varnames[: code.co_argcount] if code else ()
    place = listed.index("inplace") if "inplace" in listed else len(node.args)
    return bool(argument(node, place, "inplace"))


def operation(node: Any) -> str:
    """Return the one name of what a node computes from its positional first argument, or "".

    An in-place call counts as the ordinary one if nothing else can see the tensor that it changes.
    """
    name = spelling(node)
    if not name or not node.args or node.kwargs.get("out") is not None:
        return ""
    if writes_in_place(node):
        if not _is_private(node.args[0]):
            return ""
        name = name[1:] if name in _AUGMENTED else name.removesuffix("_")
    name = _SYNONYMS.get(name, name)
    if name in ("add", "sub", "mul", "div", "pow") and (node.kwargs or len(node.args) != 2):
        return ""
    return "" if name == "cast" and not _only_changes_type(node) else name


def _is_private(node: Node) -> bool:
    if len(node.users) != 1:
        return False
    name = operation(node)
    if name == "cast":
        return example(node).dtype != example(node.args[0]).dtype or _is_private(node.args[0])
    return name in _ALLOCATING


def _only_changes_type(node: Node) -> bool:
    before, after = example(node.args[0]), example(node)
    return (
        all(isinstance(each, Tensor) and each.dtype in FLOAT_TYPES for each in (before, after))
        and before.device == after.device
        and "memory_format" not in node.kwargs
    )


def is_barrier(node: Node) -> bool:
    """Whether a node may change a tensor, or the mode in which later nodes run."""
    if node.op in ("placeholder", "get_attr", "output") or node.target is expect:
        return False
    name = spelling(node)
    return (
        not name
        or name.startswith("_")  # As `_set_grad_enabled` and `_enter_autocast` do.
        or example(node) is None
        or writes_in_place(node)
        or node.kwargs.get("out") is not None
        or name in ("batch_norm", "instance_norm")
    )


def written_by(node: Node) -> list[Node] | None:
    """Return the tensors that a step changes, or None if it may change any, or a mode."""
    if "normkit_writes" in node.meta:
        return list(node.meta["normkit_writes"])
    if not is_barrier(node):
        return []
    name = spelling(node)
    if name in ("batch_norm", "instance_norm"):
        written = node.all_input_nodes[1:] if node.args else node.all_input_nodes
        return list(filter(is_tensor, written))
    is_plain_write = writes_in_place(node) and node.args and not name.startswith("_")
    return [node.args[0]] if is_plain_write and is_tensor(node.args[0]) else None


def hides_earlier_shapes(node: Node) -> bool:
    """Whether it changes a tensor's shape in place, and so that of the earlier nodes' example."""
    names = ("t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_", "set_")
    return spelling(node) in (*names, "resize_", "resize_as_", "as_strided_")


def starts_forward_mode(node: Node) -> bool:
    return spelling(node).endswith("enter_dual_level")


def without_casts(node: Any) -> Any:
    while operation(node) == "cast":
        node = node.args[0]
    return node


def source(node: Any) -> Any:
    """Return the tensor before any casts, short of one that rounds it to 16 bits."""
    while operation(node) == "cast":
        after, before = example(node).dtype, example(node.args[0]).dtype
        if after != before and after.itemsize == 2:
            break
        node = node.args[0]
    return node


def is_reshape(node: Any) -> bool:
    """Whether a node has the elements of its first argument, in their order."""
    name = operation(node)
    if name == "getitem" and is_tensor(node.args[0]):
        index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
        return all(each is None or each is ... or each == slice(None) for each in index)
    is_named = name in ("view", "reshape", "unsqueeze", "squeeze", "flatten")
    return is_named and example(node).dtype == example(node.args[0]).dtype


def is_view(node: Any) -> bool:
    """Whether a node only rearranges its first argument, or picks from it."""
    names = ("transpose", "permute", "movedim", "unflatten", "getitem", "expand")
    return (operation(node) in names and is_tensor(node.args[0])) or is_reshape(node)


def is_same(one: Any, other: Any) -> bool:
    """Whether two lengths or strides are equal in every call."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # Slow to import.

    return bool(statically_known_true(one == other))


def has_shape_of(node: Any, like: Node) -> bool:
    own, wanted = example(node).shape, example(like).shape
    return len(own) == len(wanted) and all(map(is_same, own, wanted))


def broadcasts_to(node: Any, x: Node) -> bool:
    """Whether `node` is a float tensor that could be an operand beside x."""
    own, like = example(node), example(x)
    if not isinstance(own, Tensor) or own.dtype not in FLOAT_TYPES or own.device != like.device:
        return False
    pairs = zip(reversed(own.shape), reversed(like.shape), strict=False)
    return own.dim() <= like.dim() and all(is_same(a, 1) or is_same(a, b) for a, b in pairs)


def ancestors(result: Node, inputs: set[Any]) -> list[Node]:
    """Return `result` and the tensors between it and `inputs`, the last first."""
    found, waiting = set(), [result]
    while waiting:
        node = waiting.pop()
        if node in found or node in inputs or node.op in ("placeholder", "get_attr"):
            continue
        found.add(node)
        # Any other argument of those gives only a type or a shape.
        reads_one = operation(node) in ("cast", "expand_as") or is_reshape(node)
        earlier = node.args[:1] if reads_one else node.all_input_nodes
        waiting += [e for e in earlier if is_tensor(e) or operation(e) in ("var_mean", "chunk")]
    return sorted(found, reverse=True)


def operands(node: Any, name: str) -> list[tuple[Any, Any]]:
    """Return the ways to read a node, under its casts, as the binary operation `name`."""
    node = without_casts(node)
    if operation(node) != name:
        return []
    one, other = node.args
    return [(one, other), (other, one)] if name in ("add", "mul") else [(one, other)]


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def depends_on_arguments(node: Node) -> bool:
    """Whether its shape may differ in another call of a module. In Dynamo's graph none does."""
    return bool(node.meta.get("depends_on_arguments"))
