"""Replaces the norms in a graph by calls of normkit's, with the same types and strides."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.fx import Node
from torch.fx.node import map_arg

from normkit.torch import _functional, _spelled
from normkit.torch._checks import unusual_kind
from normkit.torch._handover import unusable_device
from normkit.torch._neighbours import absorb_neighbours
from normkit.torch._nodes import (
    FLOAT_TYPES,
    example,
    expect,
    hides_earlier_shapes,
    is_barrier,
    is_reshape,
    is_tensor,
    known,
    operands,
    operation,
    source,
    starts_forward_mode,
    writes_in_place,
)
from normkit.torch._recognition import NearMiss, Norm, recognize

_FUSED_ADDS: dict[str, Callable[..., Any]] = {
    "layer_norm": _functional.add_layer_norm,
    "rms_norm": _functional.add_rms_norm,
}


@dataclass
class Outcome:
    """By the node that is each norm's call, or its root."""

    #: What normkit does in one call, such as "add + rms_norm + silu".
    taken: dict[Node, str] = field(default_factory=dict)
    #: Why not.
    left: dict[Node, str] = field(default_factory=dict)


def rewrite(graph: fx.Graph, *, is_of_module: bool = False) -> Outcome:
    """Rewrite `graph` in place. The mode of its fake tensors must be active.

    A module's graph is to run on other lengths than its examples', so it gets calls of `expect`
    for what a match assumes of them. Dynamo guards its own graphs.
    """
    outcome = Outcome()
    writes = [node for node in graph.nodes if writes_in_place(node)]
    reshapes = list(filter(hides_earlier_shapes, writes))
    has_tangents = forward_ad._current_level >= 0 or any(map(starts_forward_mode, graph.nodes))
    for node in list(graph.nodes):
        if node._erased:
            continue
        try:
            if (norm := recognize(node)) is not None:
                if has_tangents:
                    raise NearMiss("the graph is differentiated in forward mode")
                if any(node < later for later in reshapes):
                    raise NearMiss("a tensor is reshaped in place after it")
                absorb_neighbours(norm)
                outcome.taken[node] = _Replacement(graph, norm, writes).commit(is_of_module)
        except NearMiss as reason:
            outcome.left[node] = str(reason)
    return outcome


class _Replacement:
    """Adds a norm's new nodes before its result, and takes them out again unless they will do."""

    def __init__(self, graph: fx.Graph, norm: Norm, writes: list[Node]) -> None:
        self.graph, self.norm, self.writes = graph, norm, writes
        self.added: list[Node] = []
        self.total: tuple[Node, Node] | None = None

    def commit(self, is_of_module: bool) -> str:
        norm, graph = self.norm, self.graph
        x = example(norm.x)
        _require_ordinary(norm.x)
        if x.dtype not in FLOAT_TYPES:
            raise NearMiss(f"its input is a tensor of {x.dtype}")
        if reason := unusual_kind(x) or unusable_device(x.device):
            raise NearMiss(f"its input is {reason}")
        try:
            with graph.inserting_before(norm.result), torch.no_grad():
                y = self._add_nodes(is_of_module)
            replaced = self._replaced_nodes()
            _require_same_layout(example(y), example(norm.result))
        except NearMiss:
            for node in reversed(self.added):
                graph.erase_node(node)
            raise
        y.meta.update(norm.result.meta)
        norm.result.replace_all_uses_with(y)
        if self.total is not None:
            old, new = self.total
            old.replace_all_uses_with(new, lambda user: user not in replaced)
        for node in replaced:
            if not node.users:
                graph.erase_node(node)
        steps = ("add" if self.total else None, norm.name, norm.options.get("activation"))
        return " + ".join(filter(None, steps))

    def _call(self, function: Any, /, *arguments: Any, **options: Any) -> Node:
        """Add a call of a function or of a method by name, and work out its example."""
        is_method = isinstance(function, str)
        map_arg((arguments, options), _require_ordinary)
        try:
            run = getattr(torch.Tensor, function) if is_method else function
            value = run(*map_arg(arguments, example), **map_arg(options, example))
        except (TypeError, ValueError, RuntimeError) as error:
            raise NearMiss(f"normkit refuses the call: {error}") from error
        kind = "call_method" if is_method else "call_function"
        node = self.graph.create_node(kind, function, arguments, options)
        node.meta["example_value"] = value
        self.added.append(node)
        return node

    def _cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if example(node).dtype == dtype else self._call("to", node, dtype)

    def _add_nodes(self, is_of_module: bool) -> Node:
        norm = self.norm
        if is_of_module:
            for node in norm.constants:
                self._call(expect, node, example(node))
            if norm.needs_lengths or norm.gain != 1:
                shape = self._call(getattr, norm.x, "shape")
                for axis in norm.axes or ():
                    length = self._call(operator.getitem, shape, axis)
                    self._call(expect, length, example(length))
            if norm.needs_lengths and len(norm.axes or ()) > 1 and (norm.weights or norm.bias):
                for axis in norm.axes or ():  # A weight's order of axes has a say in the result's.
                    stride = self._call("stride", norm.x, axis)
                    self._call(expect, stride, example(stride))

        x, dtype = norm.x, example(norm.result).dtype
        sizes = {example(x).dtype.itemsize, dtype.itemsize}
        if sizes != {2, 4}:  # Kernels change the type only between those.
            x = self._cast(x, torch.promote_types(example(x).dtype, dtype))
        options = {**norm.options, **self._affine(example(x).dtype, dtype)}
        is_spelled = norm.function.__module__ == _spelled.__name__
        # Dynamo's graph may turn autocast on by itself.
        may_be_widened = sizes == {2} and (not is_of_module or torch._C._is_any_autocast_enabled())
        if sizes == {2, 4}:
            options["dtype"] = dtype
        elif may_be_widened and not is_spelled and norm.name != "local_response_norm":
            options["dtype"] = example(x).dtype  # Autocast has had its say in the example.

        if x is norm.x and not is_of_module and self._can_fuse_add(options):
            return self._cast(self._fused_add(options), dtype)
        if norm.name == "group_norm" and "activation" in options and not example(x).is_cpu:
            x = self._call("contiguous", x)  # As PyTorch's result is there.
        elif self._is_written_later(x) and norm.keeps_x():
            x = self._call(_spelled.copy_for_backward, x)
        return self._cast(self._call(norm.function, x, **options), dtype)

    def _affine(self, x_type: torch.dtype, y_type: torch.dtype) -> dict[str, Any]:
        norm, options = self.norm, {}
        if norm.axes is None:
            return {}
        weights = list(norm.weights)
        if norm.name == "rms_norm" and len(weights) == 1 and norm.gain == 1:
            for weight, offset in operands(weights[0], "add"):
                # Where the model's sum is rounded more coarsely than y, that is part of its value.
                total = source(weights[0])
                is_exact = operation(total) == "add"
                is_exact = is_exact and example(total).dtype.itemsize >= y_type.itemsize
                if is_exact and type(offset) in (int, float) and _is_float(weight):
                    weights, options["weight_offset"] = [weight], float(offset)
        weights = list(map(self._along_axes, weights))
        if len(weights) > 1 or norm.gain != 1:
            wide = torch.promote_types(x_type, torch.float32)
            weights = [self._cast(each, wide) for each in weights]
            if not weights:
                shape = self._lengths()
                weights = [self._call("new_full", norm.x, shape, norm.gain, dtype=wide)]
            elif norm.gain != 1:
                weights.append(norm.gain)
        if weights:
            options["weight"] = functools.reduce(
                functools.partial(self._call, operator.mul), weights
            )
        if norm.bias is not None:
            options["bias"] = self._along_axes(norm.bias)
        return options

    def _lengths(self) -> tuple[int, ...]:
        lengths = [known(example(self.norm.x).shape[axis]) for axis in self.norm.axes or ()]
        if None in lengths:
            raise NearMiss("it scales along an axis that is dynamic")
        return tuple(length or 0 for length in lengths)

    def _along_axes(self, node: Node) -> Node:
        """Return a weight or a bias in the shape of the normalized axes."""
        node = earlier = source(node)
        if not _is_float(node):
            node = earlier = self._cast(node, torch.float32)
        shape = tuple(example(self.norm.x).shape[axis] for axis in self.norm.axes or ())
        while example(earlier).shape != shape and is_reshape(earlier):
            earlier = source(earlier.args[0])
        if example(earlier).shape == shape:
            return earlier
        return self._call("reshape", node, self._lengths())

    def _is_written_later(self, x: Node) -> bool:
        """The backward pass reads x, where the model's own may have kept only a copy."""
        written = [
            node.args[0]
            for node in self.writes
            if not node._erased and node.args and node > self.norm.result
        ]
        (output,) = self.graph.find_nodes(op="output")
        callers = (*self.graph.find_nodes(op="placeholder"), *output.all_input_nodes)
        written += [node for node in callers if node.meta.get("may_be_overwritten")]
        return example(self.norm.result).requires_grad and any(
            is_tensor(node) and torch._C._is_alias_of(example(node), example(x)) for node in written
        )

    def _can_fuse_add(self, options: dict[str, Any]) -> bool:
        norm = self.norm
        x, axes = norm.x, norm.axes or ()
        if norm.name not in _FUSED_ADDS or not axes or axes != tuple(range(-len(axes), 0)):
            return False
        if operation(x) != "add" or not all(map(is_tensor, x.args)) or self._is_written_later(x):
            return False
        if not all(_has_layout(example(each), example(x)) for each in x.args):
            return False
        inside = _ancestors(norm.result, {x, *self._inputs(options)})
        # The sum is now made later, so nothing else may need it, or change an addend, until then.
        return (
            example(x).is_contiguous()
            and all(user in inside or user > norm.result for user in x.users)
            and all(user in inside for each in inside[1:] for user in each.users)
            and not any(map(is_barrier, _between(x, norm.result, inside)))
        )

    def _fused_add(self, options: dict[str, Any]) -> Node:
        norm = self.norm
        options.pop("axes", None)
        options.setdefault("normalized_shape", self._lengths())
        options.setdefault("dtype", example(norm.x).dtype)
        pair = self._call(_FUSED_ADDS[norm.name], *norm.x.args, **options)
        y, total = (self._call(operator.getitem, pair, place) for place in (0, 1))
        total.meta.update(norm.x.meta)
        self.total = norm.x, total
        return y

    def _inputs(self, *others: Any) -> set[Node]:
        found = {each for node in self.added for each in node.all_input_nodes}
        map_arg(others, found.add)
        return found

    def _replaced_nodes(self) -> list[Node]:
        """Return the nodes whose work the new ones do, the last first."""
        replaced = _ancestors(self.norm.result, self._inputs())  # With a fused add's sum.
        if any(map(is_barrier, _between(replaced[-1], replaced[0], [*replaced, *self.added]))):
            raise NearMiss("a tensor or a mode may change between its steps")
        return replaced


def _require_ordinary(node: Node) -> None:
    if is_tensor(node) and not isinstance(example(node), FakeTensor):
        raise NearMiss(
            "it is given a subclass of Tensor, or is under one of torch.func's transforms"
        )


def _is_float(node: Any) -> bool:
    return is_tensor(node) and example(node).dtype in FLOAT_TYPES


def _ancestors(result: Node, inputs: set[Node]) -> list[Node]:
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
        waiting += [each for each in earlier if is_tensor(each) or operation(each) == "var_mean"]
    return sorted(found, reverse=True)


def _between(first: Node, last: Node, excluded: list[Node]) -> list[Node]:
    nodes = []
    while first is not last:
        first = first.next
        if first not in excluded:
            nodes.append(first)
    return nodes


def _has_layout(one: torch.Tensor, other: torch.Tensor) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # Slow to import.

    def same(a: Any, b: Any) -> bool:
        return bool(statically_known_true(a == b))

    return (
        (one.dtype, one.device, one.dim()) == (other.dtype, other.device, other.dim())
        and all(map(same, one.shape, other.shape))
        and (
            any(same(length, 0) for length in one.shape)
            or all(
                same(length, 1) or same(a, b)
                for length, a, b in zip(one.shape, one.stride(), other.stride(), strict=True)
            )
        )
    )


def _require_same_layout(found: torch.Tensor, wanted: torch.Tensor) -> None:
    if not _has_layout(found, wanted):
        raise NearMiss("normkit's result would have another shape or other strides")
