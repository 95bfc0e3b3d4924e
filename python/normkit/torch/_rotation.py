"""Finds RoPE after a norm, in its usual spelling: y · cos + cat(−y₂, y₁) · sin."""

from typing import Any

import torch
from torch.fx import Node

from normkit.torch._nodes import (
    argument,
    broadcasts_to,
    example,
    is_reshape,
    is_tensor,
    known,
    only_user,
    operands,
    operation,
    writes_in_place,
)


def find_rotation(y: Node) -> tuple[Node, Node, Node] | None:
    """Return the result, cos and sin of a rotation that is y's only use. Both have y's width."""
    width = known(example(y).shape[-1])
    if not width or width % 2:
        return None
    for product in y.users:
        total = only_user(product)
        for one, other in operands(total, "add") if operation(total) == "add" else ():
            cos = next((b for a, b in operands(one, "mul") if a is y and one is product), None)
            for turned, sin in operands(other, "mul") if operation(other) == "mul" else ():
                steps = _swapped_halves(turned, y, width // 2)
                inside = {product, other, *steps}
                if (
                    steps
                    and total is not None
                    and all(
                        user in inside or user is total for n in (y, *inside) for user in n.users
                    )
                    and all(_is_table(each, y) for each in (cos, sin))
                    and isinstance(cos, Node)
                ):
                    return total, cos, sin
    return None


def _joined_pair(node: Any) -> tuple[Node, ...] | None:
    """Return the two tensors that `node` joins along the last axis."""
    if operation(node) not in ("cat", "concat"):
        return None
    parts, axis = node.args[0], argument(node, 1, "dim", "axis", default=0)
    is_pair = isinstance(parts, (tuple, list)) and len(parts) == 2
    return tuple(parts) if is_pair and axis in (-1, example(node).dim() - 1) else None


def _swapped_halves(node: Any, y: Node, half: int) -> list[Node]:
    """Return the steps of cat(−y₂, y₁), if `node` is that."""
    pair = _joined_pair(node)
    if pair is None or operation(pair[0]) != "neg":
        return []
    halves = pair[1], pair[0].args[0]
    if not all(isinstance(each, Node) and operation(each) == "getitem" for each in halves):
        return []
    (first, first_index), (second, second_index) = (each.args for each in halves)
    if first is not second:
        return []
    if first is y:
        is_halved = (first_index, second_index) == (
            (..., slice(None, half)),
            (..., slice(half, None)),
        )
        return [node, pair[0], *halves] if is_halved else []
    is_chunked = operation(first) == "chunk" and first.args[0] is y
    chunking = is_chunked and (argument(first, 1, "chunks"), argument(first, 2, "dim"))
    is_halved = (chunking, first_index, second_index) == ((2, -1), 0, 1)
    return [node, pair[0], first, *halves] if is_halved else []


def _is_table(node: Any, y: Node) -> bool:
    """Whether it is a constant that the graph itself has made of two equal halves.

    Nothing is known of a table that comes from outside, and the kernels read only one half.
    """
    if not broadcasts_to(node, y) or example(node).requires_grad:
        return False
    width = known(example(y).shape[-1])
    targets = [argument(each, 0) for each in y.graph.nodes if writes_in_place(each)]
    written = list(map(example, filter(is_tensor, targets)))
    while is_tensor(node) and example(node).dim() > 0 and known(example(node).shape[-1]) == width:
        if any(torch._C._is_alias_of(example(node), each) for each in written):
            return False
        if pair := _joined_pair(node):
            return pair[0] is pair[1]
        name = operation(node)
        if name == "mul" and not is_tensor(node.args[1]):
            name = "scaled"
        if name not in ("scaled", "cast", "cos", "sin") and not is_reshape(node):
            return False
        node = node.args[0]
    return False
