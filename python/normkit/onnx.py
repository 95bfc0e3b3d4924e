"""Runs ONNX's normalization nodes. This module doesn't need the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from normkit import _native
from normkit._typing import AnyArray, Stream

__all__ = ["run_node"]

# Values of onnx.AttributeProto.AttributeType.
_FLOAT, _INT, _INTS = 1, 2, 7
_NODE_FIELDS = ("op_type", "domain", "input", "output", "attribute")


class _Node(Protocol):
    """What is read of an `onnx.NodeProto`."""

    @property
    def op_type(self) -> str: ...

    @property
    def domain(self) -> str: ...

    @property
    def input(self) -> Sequence[str]: ...

    @property
    def output(self) -> Sequence[str]: ...

    @property
    def attribute(self) -> Sequence[Any]: ...


def run_node(
    node: _Node,
    inputs: Sequence[AnyArray | None] | Mapping[str, AnyArray | None],
    opset: int,
    *,
    stream: Stream | None = None,
) -> list[Any]:
    """Run one ONNX normalization node where its inputs live.

    Args:
        node: An `onnx.NodeProto` of BatchNormalization, GroupNormalization, InstanceNormalization,
            LayerNormalization, LpNormalization, LRN, MeanVarianceNormalization or RMSNormalization;
            or of ONNX Runtime's SimplifiedLayerNormalization or its two Skip forms.
        inputs: Arrays as the operators take them. Either a list in the order of `node.input`, with
            None for an omitted input, or a mapping that has the names in `node.input`.
        opset: The model's opset version for ONNX's own domain.
        stream: A CUDA stream or a `webgpu.Recording`. On CUDA the default is the current stream of
            the first input's library.

    Returns:
        For each name in `node.output` a new array of the first input's kind, or None where the
        name is empty.
    """
    if not all(hasattr(node, field) for field in _NODE_FIELDS):
        raise TypeError(
            f"run_node: node has type {type(node).__name__}, but must be an onnx.NodeProto"
        )
    attributes = [(entry.name, _read_attribute(node, entry)) for entry in node.attribute]
    has_output = [bool(name) for name in node.output]
    results = _native.run_onnx_node(
        node.op_type, node.domain, opset, attributes, _in_order(node, inputs), has_output, stream
    )
    remaining = iter(results if isinstance(results, tuple) else [results])
    return [next(remaining) if present else None for present in has_output]


def _read_attribute(node: _Node, attribute: Any) -> float | int | list[int] | None:
    """Return None for a type that no operator takes, which the library then refuses by name."""
    if attribute.ref_attr_name:
        raise ValueError(
            f"{node.op_type}: attribute {attribute.name} refers to a function's attribute "
            f"{attribute.ref_attr_name}, but must have a value"
        )
    if attribute.type == _FLOAT:
        return float(attribute.f)
    if attribute.type == _INT:
        return int(attribute.i)
    return list(attribute.ints) if attribute.type == _INTS else None


def _in_order(node: _Node, inputs: object) -> list[object]:
    names = list(node.input)
    if isinstance(inputs, Mapping):
        for name in names:
            if name and name not in inputs:
                raise ValueError(f"{node.op_type}: inputs lacks {name!r}, but the node reads it")
        return [inputs[name] if name else None for name in names]
    if not isinstance(inputs, Sequence):
        raise TypeError(
            f"{node.op_type}: inputs has type {type(inputs).__name__}, "
            "but must be a list of arrays or a mapping from names to arrays"
        )
    if any(names[len(inputs) :]):
        raise ValueError(
            f"{node.op_type}: inputs has length {len(inputs)}, but the node reads {names}"
        )
    for position, array in enumerate(inputs):
        if array is not None and not (position < len(names) and names[position]):
            raise ValueError(
                f"{node.op_type}: inputs[{position}] is given, but the node reads only {names}"
            )
    return list(inputs)
