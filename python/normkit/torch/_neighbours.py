"""Extends a recognized norm over the steps around it that its call has a keyword for."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from normkit.torch._nodes import (
    ancestors,
    argument,
    broadcasts_to,
    example,
    has_shape_of,
    is_tensor,
    only_user,
    operands,
    operation,
    source,
    writes_in_place,
)
from normkit.torch._recognition import Norm, Term, number, varies_only_along
from normkit.torch._rotation import find_rotation

ROW_NORMS = ("layer_norm", "rms_norm")


def absorb_neighbours(norm: Norm, *, with_operands: bool, is_of_module: bool) -> None:
    """Take each step that the kernels have, in the order in which they apply them.

    It stops at a value that something else uses, which therefore is still computed.
    """
    if norm.name == "local_response_norm":
        return
    while _absorb(norm, _weight):
        pass
    _absorb(norm, _bias)
    if norm.keeps_x():
        if with_operands:
            _absorb(norm, _gain)
            _absorb(norm, _scale)
            _absorb(norm, _shift)
        _absorb(norm, _activation)
    while (user := _next(norm, norm.result)) is not None and operation(user) == "cast":
        norm.result = user
    if with_operands and norm.name in ROW_NORMS:
        _x_scale(norm)
        if not is_of_module and norm.axes == (-1,):
            _rope(norm)


def _next(norm: Norm, node: Node) -> Node | None:
    user = only_user(node)
    if user is None or (operation(user) == "cast" and user.args[0] is not node):
        return None
    running = list(map(example, norm.running()))
    while running and (node := node.next) is not user:  # Their update must not pass a reader.
        read = map(example, filter(is_tensor, node.all_input_nodes))
        if any(torch._C._is_alias_of(each, kept) for each in read for kept in running):
            return None
    return user


def _absorb(norm: Norm, take: Callable[[Norm, Node, Node], bool]) -> bool:
    last = norm.result
    while (user := _next(norm, last)) is not None and operation(user) == "cast":
        last = user
    if user is None or not take(norm, user, last):
        return False
    norm.result = user
    return True


def _other(name: str, user: Node, last: Node) -> Any:
    """Return what `user` combines with `last`, if it is the binary operation `name`."""
    other = user.args[user.args[0] is last] if operation(user) == name else None
    return None if other is last else other


def _weight(norm: Norm, user: Node, last: Node) -> bool:
    other = _other("mul", user, last)
    if other is None or norm.axes is None or norm.bias is not None:
        return False
    if is_tensor(other):
        if not varies_only_along(other, norm.x, norm.axes):
            return False
        norm.weights.append(other)
        norm.needs_lengths = True
        return True
    if (gain := number(other, norm.constants)) is None:
        return False
    norm.gain *= gain
    return True


def _bias(norm: Norm, user: Node, last: Node) -> bool:
    other = _other("add", user, last)
    if norm.axes is None or norm.bias is not None or norm.name == "rms_norm":
        return False
    if not varies_only_along(other, norm.x, norm.axes):
        return False
    norm.bias, norm.needs_lengths = other, True
    return True


def _gain(norm: Norm, user: Node, last: Node) -> bool:
    """A video VAE spells RMSNorm as `normalize` times a number and a weight."""
    gain = _other("mul", user, last)
    if norm.name != "normalize" or type(gain) not in (int, float):
        return False
    norm.gain = gain
    return True


def _scale(norm: Norm, user: Node, last: Node) -> bool:
    other = _other("mul", user, last)
    if not broadcasts_to(other, norm.x):
        return False
    has_gain = norm.axes is None and norm.gain != 1
    norm.terms["scale"] = Term(source(other)) if has_gain else term_of(other, user)
    return True


def _shift(norm: Norm, user: Node, last: Node) -> bool:
    other = _other("add", user, last)
    if type(other) in (int, float) and other == 0:  # As a missing bias is sometimes spelled.
        return True
    if not broadcasts_to(other, norm.x):
        return False
    norm.terms["shift"] = term_of(other, user)
    return True


def _activation_name(node: Any) -> str | None:
    """Of one that has no setting for the call's `negative_slope`."""
    name = operation(node)
    if name == "gelu":
        return "gelu_tanh" if argument(node, 1, "approximate") == "tanh" else name
    return name if name in ("relu", "silu", "sigmoid", "tanh") else None


def _activation(norm: Norm, user: Node, last: Node) -> bool:
    name = _activation_name(user)
    if operation(user) == "leaky_relu":
        slope = number(argument(user, 1, "negative_slope", default=0.01), norm.constants)
        if slope is not None:
            name, norm.options["negative_slope"] = "leaky_relu", slope
    if name is not None:
        norm.options["activation"] = name
    return name is not None


def term_of(node: Node, user: Node) -> Term:
    """Read a tensor as activation(array + offset)."""

    def can_skip(step: Node) -> bool:
        # Where it is rounded more coarsely than its user, that is part of its value.
        is_exact = example(step).dtype.itemsize >= min(example(user).dtype.itemsize, 4)
        return is_exact and not writes_in_place(step)

    node = source(node)
    activation = _activation_name(node) if can_skip(node) else None
    array = source(node.args[0]) if activation else node
    if operation(array) == "add" and can_skip(array):
        for inner, offset in operands(array, "add"):
            if type(offset) in (int, float) and broadcasts_to(inner, array):
                return Term(source(inner), float(offset), activation)
    return Term(array, 0.0, activation) if broadcasts_to(array, node) else Term(node)


def as_product(node: Node) -> tuple[Node, Term] | None:
    """Return x and x_scale, if `node` is such a product."""
    if operation(node) != "mul" or writes_in_place(node) or node.args[0] is node.args[1]:
        return None
    readings = [
        (source(x), term_of(factor, node))
        for x, factor in operands(node, "mul")
        if broadcasts_to(x, node) and has_shape_of(x, node) and broadcasts_to(factor, node)
    ]
    # An activation comes free only with the operand.
    return max(readings, key=lambda reading: reading[1].activation is not None, default=None)


def _x_scale(norm: Norm) -> None:
    if (product := as_product(norm.x)) is None:
        return
    others = {*norm.weights, norm.bias, *(term.array for term in norm.terms.values())}
    if norm.x in others:
        return
    inside = ancestors(norm.result, {norm.x, *others})
    is_private = all(user in inside for each in (norm.x, *inside[1:]) for user in each.users)
    if is_private:
        norm.x, norm.terms["x_scale"] = product


def _rope(norm: Norm) -> None:
    """The heads are usually moved ahead of the tokens in between, which x can be as well."""
    y, swap = norm.result, None
    if operation(user := only_user(y)) == "transpose" and user is not None and not norm.terms:
        swap = user.args[1:]
        rank = example(y).dim()
        if len(swap) != 2 or any(type(axis) is not int or axis % rank == rank - 1 for axis in swap):
            return
        y = user
    if rotation := find_rotation(y):
        norm.result, *norm.tables = rotation
        norm.swap = swap
