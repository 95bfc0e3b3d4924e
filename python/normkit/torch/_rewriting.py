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

from normkit._keywords import Operand, Rope
from normkit.torch import _functional, _spelled
from normkit.torch._checks import unusual_kind
from normkit.torch._handover import unusable_device
from normkit.torch._inductor import type_under_autocast
from normkit.torch._neighbours import absorb_neighbours, as_product
from normkit.torch._nodes import (
    FLOAT_TYPES,
    ancestors,
    broadcasts_to,
    example,
    expect,
    has_shape_of,
    hides_earlier_shapes,
    is_reshape,
    is_same,
    is_tensor,
    known,
    only_user,
    operands,
    operation,
    source,
    starts_forward_mode,
    writes_in_place,
    written_by,
)
from normkit.torch._recognition import NearMiss, Norm, Term, recognize

_FUSED_ADDS: dict[str, Callable[..., Any]] = {
    "layer_norm": _functional.add_layer_norm,
    "rms_norm": _functional.add_rms_norm,
}
#: From a norm and the tensors that it normalizes: why the graph's compiler should keep it, if so.
Objection = Callable[[Norm, list[Node]], str | None]


@dataclass
class Outcome:
    """By the node that is each norm's call, or its root."""

    #: What normkit does in one call, such as "add + rms_norm + silu".
    taken: dict[Node, str] = field(default_factory=dict)
    #: Why not.
    left: dict[Node, str] = field(default_factory=dict)


def rewrite(
    graph: fx.Graph, *, is_of_module: bool = False, objection: Objection | None = None
) -> Outcome:
    """Rewrite `graph` in place. The mode of its fake tensors must be active.

    A module's graph is to run on other lengths than its examples', so it gets calls of `expect`
    for what a match assumes of them. Dynamo guards its own graphs.
    """
    outcome = Outcome()
    writes = [node for node in graph.nodes if writes_in_place(node)]
    effects = [node for node in writes if not operation(node)]
    reshapes = list(filter(hides_earlier_shapes, writes))
    has_tangents = forward_ad._current_level >= 0 or any(map(starts_forward_mode, graph.nodes))

    def replace(node: Node, with_operands: bool) -> None:
        if (norm := recognize(node)) is None:
            return
        if has_tangents:
            raise NearMiss("the graph is differentiated in forward mode")
        if any(node < later for later in reshapes):
            raise NearMiss("a tensor is reshaped in place after it")
        absorb_neighbours(norm, with_operands=with_operands, is_of_module=is_of_module)
        replacement = _Replacement(graph, norm, writes, is_of_module, with_operands)
        try:
            outcome.taken[node] = replacement.commit(objection)
        except _Objected:
            raise
        except NearMiss:
            if not with_operands:
                raise
            replace(node, with_operands=False)

    for node in list(graph.nodes):
        if node._erased:
            continue
        # A module's graph checks its operands' shapes, which is too late once it has had an effect.
        is_late = is_of_module and any(each < node for each in effects)
        try:
            replace(node, with_operands=not is_late)
        except NearMiss as reason:
            outcome.left[node] = str(reason)
    return outcome


class _Objected(NearMiss):
    """Fewer neighbours would do no better."""


class _Replacement:
    """Adds a norm's new nodes before its result, and takes them out again unless they will do."""

    def __init__(
        self,
        graph: fx.Graph,
        norm: Norm,
        writes: list[Node],
        is_of_module: bool,
        with_operands: bool,
    ) -> None:
        self.graph, self.norm, self.writes = graph, norm, writes
        self.is_of_module, self.with_operands = is_of_module, with_operands
        self.added: list[Node] = []
        self.total: tuple[Node, Node] | None = None
        self.normalized = [norm.x]

    def commit(self, objection: Objection | None) -> str:
        norm, graph = self.norm, self.graph
        x = example(norm.x)
        _require_ordinary(norm.x)
        if x.dtype not in FLOAT_TYPES:
            raise NearMiss(f"its input is a tensor of {x.dtype}")
        if reason := unusual_kind(x) or unusable_device(x.device):
            raise NearMiss(f"its input is {reason}")
        wanted = example(norm.result)
        can_narrow = not self.is_of_module and norm.name != "local_response_norm"
        narrowed = type_under_autocast(norm.result) if can_narrow else None
        try:
            with graph.inserting_before(norm.result), torch.no_grad():
                y = self._add_nodes(narrowed or wanted.dtype)
            replaced = self._replaced_nodes()
            pairs = [(norm.result, y), *filter(None, [self.total])]
            if not all(_has_layout(example(new), example(old)) for old, new in pairs):
                raise NearMiss("normkit's result would have another shape or other strides")
            if objection is not None and (reason := objection(norm, self.normalized)):
                raise _Objected(reason)
        except NearMiss:
            for node in reversed(self.added):
                graph.erase_node(node)
            raise
        for old, new in pairs:
            new.meta.update(old.meta | {"normkit_writes": new.meta["normkit_writes"]})
        norm.result.replace_all_uses_with(y)
        if self.total is not None:
            old, new = self.total
            old.replace_all_uses_with(new, lambda user: user not in replaced)
        for node in replaced:
            if not node.users:
                graph.erase_node(node)
        before = ["x_scale" * ("x_scale" in norm.terms), "add" * bool(self.total)]
        after = [name for name in ("scale", "shift") if name in norm.terms]
        last = [norm.options.get("activation"), "rope" * bool(norm.tables)]
        steps = (*before, norm.name, *after, *last)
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
        node.meta["normkit_writes"] = self.norm.running() if function is self.norm.function else []
        self.added.append(node)
        return node

    def _cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if example(node).dtype == dtype else self._call("to", node, dtype)

    def _add_nodes(self, dtype: torch.dtype) -> Node:
        norm, is_of_module = self.norm, self.is_of_module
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

        x = norm.x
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

        if x is norm.x and not is_of_module and (addends := self._addends(options)):
            return self._cast(self._fused_add(*addends, options), dtype)
        has_keywords = bool(norm.terms or norm.tables) or (norm.axes is None and norm.gain != 1)
        reorders = "activation" in options and norm.name in ("group_norm", "instance_norm")
        if not is_spelled and (has_keywords or reorders):
            x = self._call(_spelled.in_pytorchs_order, x, norm.name)
        if self._is_written_later(x) and norm.keeps_x():
            x = self._call(_spelled.copy_for_backward, x)
        if norm.swap is not None:
            x = self._call("transpose", x, *norm.swap)
        return self._cast(self._call(norm.function, x, **options, **self._neighbours(x)), dtype)

    def _neighbours(self, x: Node) -> dict[str, Any]:
        norm = self.norm
        keywords: dict[str, Any] = {}
        for name, (array, offset, activation) in norm.terms.items():
            if self.is_of_module:
                fits = self._call(_spelled.lies_along, array, x)
                if not example(fits):
                    raise NearMiss("an operand lies in another order than x")
                self._call(expect, fits, True)
            if self._is_written_later(array):
                array = self._call(_spelled.copy_for_backward, array)
            keywords[name] = Operand(array, offset, activation) if offset or activation else array
        if norm.axes is None and norm.gain != 1:
            scale, wide = (
                keywords.get("scale"),
                torch.promote_types(example(x).dtype, torch.float32),
            )
            keywords["scale"] = (
                norm.gain
                if scale is None
                else self._call(operator.mul, self._cast(scale, wide), norm.gain)
            )
        if norm.tables:
            half = (..., slice(None, self._lengths()[0] // 2))
            keywords["rope"] = Rope(*[self._call(operator.getitem, t, half) for t in norm.tables])
        return keywords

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

    def _addends(self, options: dict[str, Any]) -> tuple[Node, Node, Term | None] | None:
        """Return x, the residual and x_scale, if the norm can make the sum that it is given."""
        norm = self.norm
        total, axes = norm.x, norm.axes or ()
        if norm.name not in _FUSED_ADDS or not axes or axes != tuple(range(-len(axes), 0)):
            return None
        add = total.args[0] if operation(total) == "cast" else total  # It may be rounded later.
        if operation(add) != "add" or (add is not total and only_user(add) is not total):
            return None
        if "x_scale" in norm.terms or norm.tables or self._is_written_later(total):
            return None
        if not all(broadcasts_to(each, add) and has_shape_of(each, add) for each in add.args):
            return None
        arrays = [term.array for term in norm.terms.values()]
        others = self._inputs(options, arrays)
        inside = ancestors(norm.result, {total, *others})
        # The sum is now made later, so nothing else may need it until then.
        if not (
            example(total).is_contiguous()
            and total not in others
            and all(user in inside or user > norm.result for user in total.users)
            and all(user in inside for each in inside[1:] for user in each.users)
        ):
            return None
        readings = []
        for x, residual in operands(add, "add"):
            x, residual, x_scale = source(x), source(residual), None
            if self.with_operands and len(x.users) == 1 and (product := as_product(x)):
                x, x_scale = product
            own, dtype = example(x).dtype, example(total).dtype
            fits = own == dtype or (own.itemsize, dtype) == (2, torch.float32)
            if fits and example(residual).dtype == dtype and example(x).is_contiguous():
                readings.append((x, residual, x_scale))
        # In a model the residual is the earlier of the two.
        best = max(readings, key=lambda each: (each[2] is not None, each[0]), default=None)
        if best is None or (best[2] is not None and self._is_written_later(best[0])):
            return None
        read = [*best[:2], *(best[2] or ())[:1]]
        first = ancestors(total, set(read))[-1]
        own_steps = [*inside, add, *self.added]
        return None if _is_disturbed(first, norm.result, own_steps, read) else best

    def _fused_add(
        self, x: Node, residual: Node, x_scale: Term | None, options: dict[str, Any]
    ) -> Node:
        norm = self.norm
        if x_scale is not None:
            norm.terms["x_scale"] = x_scale
        options.pop("axes", None)
        options.setdefault("normalized_shape", self._lengths())
        options.setdefault("dtype", example(norm.x).dtype)
        pair = self._call(_FUSED_ADDS[norm.name], x, residual, **options, **self._neighbours(x))
        y, total = (self._call(operator.getitem, pair, place) for place in (0, 1))
        self.total, self.normalized = (norm.x, total), [x]
        return y

    def _inputs(self, *others: Any) -> set[Node]:
        found = {each for node in self.added for each in node.all_input_nodes}
        map_arg(others, found.add)
        return found

    def _replaced_nodes(self) -> list[Node]:
        """Return the nodes whose work the new ones do, the last first."""
        inputs = self._inputs()
        replaced = ancestors(self.norm.result, inputs)  # With a fused add's sum.
        if _is_disturbed(replaced[-1], replaced[0], [*replaced, *self.added], [*inputs, *replaced]):
            raise NearMiss("a tensor or a mode may change between its steps")
        return replaced


def _require_ordinary(node: Node) -> None:
    if is_tensor(node) and not isinstance(example(node), FakeTensor):
        raise NearMiss(
            "it is given a subclass of Tensor, or is under one of torch.func's transforms"
        )


def _is_float(node: Any) -> bool:
    return is_tensor(node) and example(node).dtype in FLOAT_TYPES


def _is_disturbed(first: Node, last: Node, own: list[Node], read: list[Node]) -> bool:
    """Whether a step between two, other than `own`, may change a mode or what is `read`."""
    tensors = [example(each) for each in read if is_tensor(each)]
    while first is not last:
        first = first.next
        if first in own:
            continue
        written = written_by(first)
        if written is None or any(
            torch._C._is_alias_of(example(each), tensor) for each in written for tensor in tensors
        ):
            return True
    return False


def _has_layout(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (
        (one.device, one.dim()) == (other.device, other.dim())
        and all(map(is_same, one.shape, other.shape))
        and (
            any(is_same(length, 0) for length in one.shape)
            or all(
                is_same(length, 1) or is_same(a, b)
                for length, a, b in zip(one.shape, one.stride(), other.stride(), strict=True)
            )
        )
    )
