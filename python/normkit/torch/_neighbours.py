"""Extends a recognized norm over the steps after it that its call has a keyword for."""

from collections.abc import Callable

from torch.fx import Node

from normkit.torch._nodes import argument, is_tensor, only_user, operation
from normkit.torch._recognition import Norm, number, varies_only_along


def absorb_neighbours(norm: Norm) -> None:
    """Take the weight, the bias, an activation and casts, in the order in which kernels apply them.

    It stops at a value that something else uses, which therefore is still computed.
    """
    if norm.name == "local_response_norm":
        return
    while _absorb(norm, _weight):
        pass
    _absorb(norm, _bias)
    if norm.keeps_x():
        _absorb(norm, _activation)
    while (user := _next(norm, norm.result)) is not None and operation(user) == "cast":
        norm.result = user


def _next(norm: Norm, node: Node) -> Node | None:
    user = only_user(node)
    if norm.options.get("running_mean") is not None and user is not node.next:
        return None  # Their update would move past steps that may read them.
    is_only_a_type = user is not None and operation(user) == "cast" and user.args[0] is not node
    return None if is_only_a_type else user


def _absorb(norm: Norm, take: Callable[[Norm, Node, Node], bool]) -> bool:
    last = norm.result
    while (user := _next(norm, last)) is not None and operation(user) == "cast":
        last = user
    if user is None or not take(norm, user, last):
        return False
    norm.result = user
    return True


def _weight(norm: Norm, user: Node, last: Node) -> bool:
    if operation(user) != "mul" or norm.axes is None or norm.bias is not None:
        return False
    other = user.args[user.args[0] is last]
    if is_tensor(other):
        if other is last or not varies_only_along(other, norm.x, norm.axes):
            return False
        norm.weights.append(other)
        norm.needs_lengths = True
        return True
    if (gain := number(other, norm.constants)) is None:
        return False
    norm.gain *= gain
    return True


def _bias(norm: Norm, user: Node, last: Node) -> bool:
    if operation(user) != "add" or norm.axes is None or norm.bias is not None:
        return False
    other = user.args[user.args[0] is last]
    if norm.name == "rms_norm" or other is last or not varies_only_along(other, norm.x, norm.axes):
        return False
    norm.bias, norm.needs_lengths = other, True
    return True


def _activation(norm: Norm, user: Node, last: Node) -> bool:
    name = operation(user)
    if name == "gelu":
        name = "gelu_tanh" if argument(user, 1, "approximate") == "tanh" else name
    elif name == "leaky_relu":
        slope = number(argument(user, 1, "negative_slope", default=0.01), norm.constants)
        if slope is None:
            return False
        norm.options["negative_slope"] = slope
    elif name not in ("relu", "silu", "sigmoid", "tanh"):
        return False
    norm.options["activation"] = name
    return True
