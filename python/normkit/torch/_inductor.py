"""Where Inductor's own kernel for a norm is the faster on a GPU, so that it should keep the norm.

Both move memory at much the same speed, so the fewer passes win. Inductor joins any elementwise
step to a norm, and normkit only those that it has a keyword for.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from normkit.torch._nodes import argument, example, is_tensor, is_view, operation, spelling
from normkit.torch._recognition import Norm

#: The kinds of device that this is about.
DEVICES = ["cuda"]
# Below this a kernel's time is nearly all its launch. An operator's is dearer than Inductor's own,
# and even in a CUDA graph Inductor has fewer of them.
_FEWEST_ELEMENTS = 1 << 22

_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_MATRIX_PRODUCTS = ("linear", "matmul", "bmm", *_CONVOLUTIONS)
_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "pow", "square", "clamp", "where", "masked_fill", "cast"),
    *(
        "relu",
        "relu6",
        "leaky_relu",
        "hardtanh",
        "hardswish",
        "hardsigmoid",
        "elu",
        "prelu",
        "mish",
    ),
    *("silu", "gelu", "sigmoid", "tanh", "exp", "sin", "cos", "dropout", "cat", "stack", "clone"),
}
_FUSIBLE = {*_ELEMENTWISE, "layer_norm", "rms_norm", "normalize", "embedding", "mean", "pad"}


def _is_transparent(node: Any) -> bool:
    """Whether a node has its first argument's values, without a kernel."""
    name = operation(node)
    if name == "dropout":
        is_training = argument(node, 2, "training", "train", default=True)
        return not is_training or argument(node, 1, "p") == 0
    if name == "cast":
        return bool(example(node).dtype == example(node.args[0]).dtype)
    return name in ("contiguous", "unbind", "chunk", "split", "getitem") or is_view(node)


def _readers(node: Node) -> Iterator[tuple[Node, Node]]:
    """Yield each step that reads a tensor's values, with the view that it is given."""
    for user in node.users:
        if _is_transparent(user) and user.args[0] is node:
            yield from _readers(user)
        elif user.op == "output" or not isinstance(example(user), (int, torch.SymInt, torch.Size)):
            yield user, node


def _step(node: Node) -> str:
    """An in-place step is fused as any other."""
    return operation(node) or spelling(node).removesuffix("_").replace("iadd", "add")


def type_under_autocast(y: Node) -> torch.dtype | None:
    """Return the 16-bit type to which autocast rounds a float32 y for all its readers, if any."""
    if example(y).dtype != torch.float32:
        return None
    types = set()
    for reader, view in _readers(y):
        is_input = operation(reader) in _MATRIX_PRODUCTS and reader.args[0] is view
        types.add(example(reader).dtype if is_input else torch.float32)
    return types.pop() if len(types) == 1 and torch.float32 not in types else None


def _is_small(x: Tensor) -> bool:
    lengths = [each if isinstance(each, int) else each.node.hint for each in x.shape]
    return None not in lengths and math.prod(lengths) < _FEWEST_ELEMENTS


def _is_computed_on_the_way(node: Any) -> bool:
    """Whether Inductor would never write it out just for a norm to read."""
    while _is_transparent(node):
        node = node.args[0]
    if operation(node) in _CONVOLUTIONS:  # It adds the bias in a step of its own.
        return is_tensor(argument(node, 2, "bias"))
    return _step(node) in _FUSIBLE


def why_inductor_wins(norm: Norm, inputs: Sequence[Node]) -> str | None:
    """`inputs` are the tensors of x's size that normkit's call would normalize."""
    x = example(norm.x)
    if x.device.type not in DEVICES or norm.name == "local_response_norm":
        return None
    has_own_statistics = {"batch_norm": "training", "instance_norm": "use_input_stats"}
    setting = has_own_statistics.get(norm.name)
    if setting and not norm.options.get(setting, norm.name == "instance_norm"):
        return "with given statistics it is elementwise, and Inductor fuses it"
    if _is_small(x):
        return "it is too small to pay for a launch of its own"
    readers = [reader for reader, _ in _readers(norm.result)]
    if readers and all(_step(reader) in _FUSIBLE for reader in readers):
        return "Inductor fuses it with the steps after it"
    trains = example(norm.result).requires_grad
    if trains and len(readers) > 1:
        return "Inductor adds up its readers' gradients in its backward pass"
    # Over channels Inductor reads x twice, and so repeats a step before it. That step's backward
    # pass it still fuses.
    is_of_rows = norm.name in ("layer_norm", "rms_norm", "normalize")
    if (is_of_rows or trains) and any(map(_is_computed_on_the_way, inputs)):
        return "Inductor fuses it with the step before it"
    return None
