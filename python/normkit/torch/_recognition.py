"""Finds the norms in a graph by what they compute, whether they are one call or spelled out.

A name proves nothing, so each match here is an identity of real numbers. It may drop the roundings
between the steps, and nothing else. `_neighbours` then extends a match over the steps after it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn import functional

from normkit.torch import _channel_norms, _functional, _spelled
from normkit.torch._conventions import DEFAULT_RMS_EPS
from normkit.torch._nodes import (
    argument,
    depends_on_arguments,
    example,
    is_reshape,
    is_tensor,
    known,
    only_user,
    operands,
    operation,
    source,
    without_casts,
)


class Term(NamedTuple):
    """As an `Operand`, of a node."""

    array: Node
    offset: float = 0.0
    activation: Any = None


@dataclass
class Norm:
    """A call of normkit's that gives the value of the node `result`."""

    name: str
    function: Callable[..., Any]
    x: Node
    result: Node
    #: The function's other arguments, by name.
    options: dict[str, Any]
    #: Those of the weight and bias, counted from the end. None if it can take no more of either.
    axes: tuple[int, ...] | None = None
    #: The weight is their product, with `gain`.
    weights: list[Node] = field(default_factory=list)
    gain: float = 1.0
    bias: Node | None = None
    #: Whether it is right only for the lengths that x has now along `axes`.
    needs_lengths: bool = False
    #: Nodes that compute with lengths, and that count as the numbers which they are now.
    constants: list[Node] = field(default_factory=list)
    #: Those that it has of x_scale, scale and shift.
    terms: dict[str, Term] = field(default_factory=dict)
    #: The cos and sin of a rotation, whose halves are equal, and two axes that are swapped first.
    tables: list[Node] = field(default_factory=list)
    swap: tuple[Any, ...] | None = None

    def running(self) -> list[Node]:
        """Return the running statistics that it may update."""
        found = map(self.options.get, ("running_mean", "running_var"))
        return [each for each in found if isinstance(each, Node)]

    def keeps_x(self) -> bool:
        """Whether its backward pass, if it has one and no activation, reads x."""
        parameters = map(example, (*self.weights, self.bias))
        is_frozen = self.function is _spelled.batch_norm
        return not (is_frozen and _spelled.needs_only_dx(example(self.x), *parameters))


class NearMiss(Exception):
    """Something divides by a statistic, but isn't known to be a norm of normkit's."""


def recognize(node: Node) -> Norm | None:
    """Return the norm that `node` is the call of, or takes the root or the length for."""
    if node.op == "call_function" and node.target in _CALLS:
        return _called(node)
    name = operation(node)
    if name in ("rsqrt", "sqrt") or (name == "pow" and node.args[1] in (0.5, -0.5)):
        is_inverse = name == "rsqrt" or (name == "pow" and node.args[1] == -0.5)
        return _Reader().around_root(node, is_inverse)
    if name == "norm" and is_tensor(node) and _keeps_axes(node, 3):
        return _Reader().around_length(node)
    if name in ("std", "std_mean") and _keeps_axes(node, 3):
        raise NearMiss("it takes a standard deviation, so its eps can't be under the root")
    return None


_ROWS = "input normalized_shape weight"
_RUNNING = "input running_mean running_var weight bias"
_CALLS: dict[Any, tuple[Callable[..., Any], str]] = {
    functional.layer_norm: (_functional.layer_norm, f"{_ROWS} bias eps"),
    torch.layer_norm: (_functional.layer_norm, f"{_ROWS} bias eps"),
    functional.rms_norm: (_functional.rms_norm, f"{_ROWS} eps"),
    torch.rms_norm: (_functional.rms_norm, f"{_ROWS} eps"),
    functional.group_norm: (_channel_norms.group_norm, "input num_groups weight bias eps"),
    torch.group_norm: (_channel_norms.group_norm, "input num_groups weight bias eps"),
    functional.batch_norm: (_channel_norms.batch_norm, f"{_RUNNING} training momentum eps"),
    functional.instance_norm: (
        _channel_norms.instance_norm,
        f"{_RUNNING} use_input_stats momentum eps",
    ),
    functional.local_response_norm: (_functional.local_response_norm, "input size alpha beta k"),
    functional.normalize: (_functional.normalize, "input p dim eps out"),
}


def _called(node: Node) -> Norm:
    function, listed = _CALLS[node.target]
    names = listed.split()
    options = dict(zip(names, node.args, strict=False))
    options |= {name: value for name, value in node.kwargs.items() if name in names}
    x = options.pop("input")
    if options.pop("out", None) is not None:
        raise NearMiss("it writes to `out`")
    norm = Norm(function.__name__, function, source(x), node, options)
    if function is _functional.local_response_norm:  # It has no `dtype` to make up for a cast.
        norm.x = x
    if function is _functional.rms_norm and options.get("eps") is None:
        options["eps"] = DEFAULT_RMS_EPS.get(example(x).dtype)
    if isinstance(shape := options.get("normalized_shape"), (tuple, list)):
        norm.axes = tuple(range(-len(shape), 0))
        weight, norm.bias = options.pop("weight", None), options.pop("bias", None)
        norm.weights = [] if weight is None else [weight]
    for name in ("weight", "bias"):
        if name in options:
            options[name] = source(options[name])
    return norm


@dataclass(frozen=True)
class _Statistic:
    """`factor` times the mean of x² over `axes`, or of (x − mean)² if it `is_centred`."""

    x: Node
    axes: tuple[int, ...]
    is_centred: bool = False
    factor: float = 1.0


def _keeps_axes(node: Node, place: int) -> bool:
    return argument(node, place, "keepdim", "keepdims") is True


def _axes(node: Node, place: int) -> tuple[int, ...] | None:
    """Return the axes that a reduction names, counted from the end."""
    dim, rank = argument(node, place, "dim", "axis"), example(node.args[0]).dim()
    listed = dim if isinstance(dim, (tuple, list)) else (dim,)
    if rank == 0 or not listed or not all(type(axis) is int for axis in listed):
        return None
    return tuple(sorted(axis % rank - rank for axis in listed))


def _same(one: Any, other: Any) -> bool:
    """Whether two nodes have one value. Models often subtract the mean twice."""
    one, other = source(one), source(other)
    if one is other:
        return True
    centred = _centred(one)
    return centred is not None and centred == _centred(other)


def _reduction(node: Any, name: str) -> tuple[Node, tuple[int, ...]] | None:
    """Return the operand and the axes of a mean or a sum that still broadcasts against it."""
    node = without_casts(node)
    restored: tuple[int, ...] | None = None
    if operation(node) == "unsqueeze" and type(place := argument(node, 1, "dim")) is int:
        rank = example(node).dim()
        node, restored = without_casts(node.args[0]), (place % rank - rank,)
    elif operation(node) == "getitem" and node.args[1] == (..., None):
        node, restored = without_casts(node.args[0]), (-1,)
    if operation(node) != name or not is_tensor(node) or (axes := _axes(node, 1)) is None:
        return None
    if _keeps_axes(node, 2):
        return (node.args[0], axes) if restored is None else None
    return (node.args[0], axes) if axes == restored else None


def _length_call(node: Any) -> tuple[Node, tuple[int, ...], Any] | None:
    """Return the operand, the axes and p of an L1 or L2 vector norm."""
    if operation(node) != "norm" or not _keeps_axes(node, 3):
        return None
    axes, p = _axes(node, 2), argument(node, 1, "p", "ord", default=2)
    is_of_matrices = getattr(node.target, "__name__", "") == "linalg_norm" and len(axes or ()) > 1
    if axes is None or p not in (1, 2) or is_of_matrices:
        return None
    return source(node.args[0]), axes, p


def _variance_call(node: Any) -> tuple[Node, tuple[int, ...], Any] | None:
    """Return the operand, the axes and the correction of `var` or `var_mean`."""
    if operation(node) not in ("var", "var_mean") or not _keeps_axes(node, 3):
        return None
    correction = argument(node, 2, "unbiased", "correction")
    axes = _axes(node, 1)
    return (axes and (source(node.args[0]), axes, 1 if correction is None else correction)) or None


def _part_of_var_mean(node: Any, place: int) -> Any:
    is_part = operation(node) == "getitem" and operation(node.args[0]) == "var_mean"
    return node.args[0] if is_part and node.args[1] == place else None


def _mean(node: Any) -> tuple[Node, tuple[int, ...]] | None:
    found = _reduction(node, "mean") or _variance_call(_part_of_var_mean(without_casts(node), 1))
    return (found and (source(found[0]), found[1])) or None


def _centred(node: Any) -> tuple[Node, tuple[int, ...]] | None:
    """Return x and the axes, if `node` is x − mean(x)."""
    for x, subtracted in operands(node, "sub"):
        if (mean := _mean(subtracted)) and mean[0] is source(x):
            return mean
    return None


def _squared(node: Any) -> Any:
    """Return what `node` is the square of, or None."""
    node = without_casts(node)
    name = operation(node)
    if name == "square" or (name == "pow" and node.args[1] == 2):
        return node.args[0]
    return node.args[0] if name == "mul" and _same(*node.args) else None


def _vector(node: Any) -> Any:
    """Return a tensor of the module's own as it was before any casts and reshapes, or None."""
    node = source(node)
    while is_reshape(node) and example(node).dim() != 1:
        node = source(node.args[0])
    is_vector = is_tensor(node) and example(node).dim() == 1 and not depends_on_arguments(node)
    return node if is_vector else None


def varies_only_along(node: Any, x: Node, axes: tuple[int, ...]) -> bool:
    """Whether `node` broadcasts against x with one element for each place along `axes`."""
    if not is_tensor(node) or depends_on_arguments(node):
        return False
    own, lengths = example(node), example(x).shape
    if not -axes[0] <= own.dim() <= len(lengths) or own.device != example(x).device:
        return False
    wanted = [known(lengths[axis]) if axis in axes else 1 for axis in range(-own.dim(), 0)]
    return None not in wanted and list(map(known, own.shape)) == wanted


def number(value: Any, constants: list[Node]) -> float | None:
    """Return a finite constant's value. One that is computed from lengths joins `constants`."""
    found = example(value)
    if type(found) not in (int, float) or not math.isfinite(found):
        return None
    if isinstance(value, Node):
        constants.append(value)
    return float(found)


class _Reader:
    """Reads one spelled-out norm, and notes what it assumes on the way."""

    def __init__(self) -> None:
        self.constants: list[Node] = []
        self.needs_lengths = False

    def around_root(self, root: Node, is_inverse: bool) -> Norm | None:
        inner = root.args[0]
        for variance, eps in [*operands(inner, "add"), (inner, 0.0)]:
            if is_tensor(eps) or not is_tensor(variance):
                continue
            if not isinstance(example(eps), torch.SymFloat):
                eps = number(eps, self.constants)
                if eps is None or eps < 0:
                    continue
            if statistic := self._statistic(variance):
                return self._from_statistic(root, is_inverse, statistic, eps)
            if (given := _vector(variance)) and (
                norm := self._from_given(root, is_inverse, given, eps)
            ):
                return norm
        if _has_reduction(inner, depth=5):
            raise NearMiss("it takes the root of something other than a variance plus a constant")
        return None

    def around_length(self, length: Node) -> Norm | None:
        """x / max(‖x‖ₚ, eps), or x / ‖x‖₂, which is an RMSNorm with an eps of 0."""
        user = only_user(length)
        if user is not None and _squared(user) is length:  # The root that follows decides.
            return None
        if (call := _length_call(length)) is None:
            raise NearMiss("its p is neither 1 nor 2, or it names no axes")
        x, axes, p = call
        if user is None or operation(user) != "clamp":
            if p == 1:
                raise NearMiss("it divides by an L1 norm with no floor")
            statistic = _Statistic(x, axes, factor=self._count(x, axes))
            return self._from_statistic(length, False, statistic, 0.0)
        eps = number(argument(user, 1, "min"), self.constants)
        if eps is not None and eps >= 0 and argument(user, 2, "max") is None:
            for result, (data, *others) in self._products(user, is_inverse=False):
                if source(data) is x and not others:
                    options = {"p": p, "dim": axes, "eps": eps}
                    return self._norm("normalize", _functional.normalize, x, result, options)
        raise NearMiss("it doesn't divide x by its clamped length alone")

    def _norm(self, *fields: Any, **others: Any) -> Norm:
        norm = Norm(*fields, **others)
        return replace(norm, needs_lengths=self.needs_lengths, constants=self.constants)

    def _count(self, x: Node, axes: tuple[int, ...]) -> int:
        lengths = [known(example(x).shape[axis]) or 0 for axis in axes]
        if 0 in lengths:
            raise NearMiss("it sums over an axis that is dynamic or empty")
        self.needs_lengths = True
        return math.prod(lengths)

    def _statistic(self, node: Any) -> _Statistic | None:
        node = without_casts(node)
        for name, power in (("mul", 1), ("div", -1)):
            for inner, other in operands(node, name):
                factor = number(other, self.constants) or 0.0
                if factor > 0 and (found := self._statistic(inner)):
                    return replace(found, factor=found.factor * factor**power)
        if variance := _variance_call(_part_of_var_mean(node, 0) or node):
            x, axes, correction = variance
            if correction == 0:
                return _Statistic(x, axes, True)
            count = self._count(x, axes)
            is_usable = isinstance(correction, int) and count > correction
            return _Statistic(x, axes, True, count / (count - correction)) if is_usable else None
        if (length := _length_call(without_casts(_squared(node)))) and length[2] == 2:
            return _Statistic(*length[:2], factor=self._count(*length[:2]))
        for name in ("mean", "sum"):
            if (summed := _reduction(node, name)) and (x := _squared(summed[0])):
                x, axes = source(x), summed[1]
                factor = 1 if name == "mean" else self._count(x, axes)
                if (centred := _centred(x)) and centred[1] == axes:
                    return _Statistic(centred[0], axes, True, factor)
                return _Statistic(x, axes, False, factor)
        for squares, subtracted in operands(node, "sub"):  # mean(x²) − mean(x)²
            found = self._statistic(squares)
            if found and (mean := _mean(_squared(subtracted))) and found == _Statistic(*mean):
                return replace(found, is_centred=True)
        return None

    def _products(self, node: Node, is_inverse: bool) -> Iterator[tuple[Node, list[Any]]]:
        """Yield each product that has the inverse of a root as a factor, with its other factors."""
        factors: list[Any] = []
        while (user := only_user(node)) is not None:
            name, first = operation(user), argument(user, 0)
            if name in ("cast", "expand", "expand_as") and first is node:
                pass
            elif name == "reciprocal" and not is_inverse:
                is_inverse = True
            elif name == "div" and not is_inverse and first is not node:
                is_inverse = True
                factors = [] if first == 1 else [first]
            elif name == "mul" and is_inverse and first is not user.args[1]:
                factors = [user.args[first is node], *factors]
            else:
                return
            node = user
            if factors:
                yield node, factors

    def _from_statistic(
        self, root: Node, is_inverse: bool, statistic: _Statistic, eps: Any
    ) -> Norm:
        x, axes = statistic.x, statistic.axes

        def is_data(node: Any) -> bool:
            return _centred(node) == (x, axes) if statistic.is_centred else _same(node, x)

        def readings(latest: Any, *others: Any) -> Iterator[tuple[Any, list[Any]]]:
            yield latest, list(others)
            for data, weight in operands(latest, "mul"):  # weight · x · rstd
                yield data, [weight, *others]

        for result, factors in self._products(root, is_inverse):
            for data, others in readings(*factors):
                if not is_data(data):
                    continue
                weights = [each for each in others if is_tensor(each)]
                gains = [number(each, self.constants) for each in others if not is_tensor(each)]
                if None in gains or not all(varies_only_along(each, x, axes) for each in weights):
                    raise NearMiss("x is scaled by more than a weight before it is normalized")
                gain = math.prod(each for each in gains if each is not None)
                if not math.isclose(statistic.factor, 1, rel_tol=1e-15):
                    if isinstance(eps, Node):
                        raise NearMiss("its eps is dynamic, and would have to be scaled")
                    gain, eps = gain / math.sqrt(statistic.factor), eps / statistic.factor
                self.needs_lengths |= bool(weights)  # An x of length 1 would broadcast.
                function = _spelled.layer_norm if statistic.is_centred else _spelled.rms_norm
                fields = function.__name__, function, x, result, {"axes": axes, "eps": eps}
                return self._norm(*fields, axes=axes, weights=weights, gain=gain)
        if statistic.is_centred:
            raise NearMiss("it takes a variance, but doesn't just divide x − mean by its root")
        raise NearMiss("it takes a mean of squares, but doesn't just divide x by its root")

    def _from_given(self, root: Node, is_inverse: bool, variance: Node, eps: Any) -> Norm | None:
        """A frozen BatchNorm: (x − mean) · rstd, or x · scale + (bias − mean · scale)."""
        for product, (factor, *others) in self._products(root, is_inverse):
            if others:
                break
            readings = [
                (product, x, mean, None, None, [root, mean]) for x, mean in operands(factor, "sub")
            ]
            readings += [
                (result, x, mean, factor, bias, broadcast)
                for result, x, mean, bias, broadcast in _folded_batch_norms(product)
            ]
            for result, x, mean, weight, bias, broadcast in readings:
                rank = example(x).dim() if is_tensor(x) else 0
                parts = (mean, variance) if weight is None else (mean, variance, weight, bias)
                given = list(map(_vector, parts))
                if (
                    rank >= 2
                    and all(varies_only_along(each, x, (1 - rank,)) for each in broadcast)
                    and all(each and example(each).shape == example(x).shape[1:2] for each in given)
                    and not any(example(each).requires_grad for each in given[:2])
                ):
                    self.needs_lengths = True
                    options = {"mean": given[0], "variance": variance, "eps": eps}
                    fields = "batch_norm", _spelled.batch_norm, source(x), result, options
                    affine = {"weights": given[2:3], "bias": _vector(bias)}
                    return self._norm(*fields, axes=(1 - rank,), **affine)
        return None


def _reshapes(node: Node) -> list[Node]:
    """Return a node, and every cast or reshape of it."""
    later = [
        user
        for user in node.users
        if argument(user, 0) is node and (is_reshape(user) or operation(user) == "cast")
    ]
    return [node, *(each for user in later for each in _reshapes(user))]


def _folded_batch_norms(scale: Node) -> Iterator[tuple[Node, Any, Any, Any, list[Node]]]:
    """Yield each x · scale + (bias − mean · scale), its x, mean and bias, and what meets x."""
    scales = _reshapes(scale)
    for product in (user for each in scales for user in each.users):
        total = only_user(product)
        for x, broadcast_scale in operands(product, "mul"):
            for first, shift in operands(total, "add") if broadcast_scale in scales else ():
                difference = without_casts(shift)
                while is_reshape(difference):
                    difference = without_casts(difference.args[0])
                for bias, subtracted in operands(difference, "sub") if first is product else ():
                    for mean, factor in operands(subtracted, "mul"):
                        if factor in scales and total is not None:
                            yield total, x, mean, bias, [broadcast_scale, shift]


def _has_reduction(node: Any, depth: int) -> bool:
    if not isinstance(node, Node) or depth == 0:
        return False
    return operation(node) in ("mean", "sum", "var", "var_mean", "cumsum", "norm") or any(
        _has_reduction(each, depth - 1) for each in node.all_input_nodes
    )
