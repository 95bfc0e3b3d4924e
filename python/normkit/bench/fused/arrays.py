"""The arrays of a fused workload, and the fewest bytes that it must move."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from normkit.bench.interfaces import Array, Buffers, Device, Traffic, Workload
from normkit.bench.operators import OPERATORS, random_x

OPERANDS = ("scale", "shift", "x_scale")
_PARAMETERS = {
    "layer_norm": ("weight", "bias"),
    "rms_norm": ("weight",),
    "lp_normalize": (),
    "instance_norm": ("weight", "bias"),
    "batch_norm": ("mean", "variance", "weight", "bias"),
    "batch_norm_training": ("weight", "bias"),
}


@dataclass(frozen=True)
class FusedBuffers(Buffers):
    """`outputs` are the forward results, and in training then the gradient of each input."""

    #: A source and a target that together have the bytes which the layer must move.
    copied: tuple[Array, ...] = ()

    @property
    def rotating(self) -> Sequence[int]:
        return [i for i, each in enumerate(self.inputs) if each.shape == self.inputs[0].shape]

    @property
    def traffic(self) -> Traffic:
        return [self.copied]

    def twin(self, copy: Callable[[Array], Array], blank: Callable[[Array], Array]) -> FusedBuffers:
        source, target = self.copied
        return replace(super().twin(copy, blank), copied=(copy(source), blank(target)))


def plain(workload: Workload) -> Workload:
    """The norm alone."""
    return replace(workload, op=workload.op.removeprefix("add_"), neighbours={})


def parameter_names(workload: Workload) -> tuple[str, ...]:
    return _PARAMETERS[plain(workload).op] if workload.neighbours.get("weight", True) else ()


def input_names(workload: Workload) -> list[str]:
    """In the order of normkit's gradients."""
    neighbours = workload.neighbours
    names = ["x", *parameter_names(workload), *(name for name in OPERANDS if name in neighbours)]
    if OPERATORS[workload.op].is_fused_add:
        names.append("residual")
    if "rope" in neighbours:
        names += ["cos", "sin", *(["positions"] if "positions" in neighbours["rope"] else [])]
    if "quantize" in neighbours and neighbours["quantize"]["block"] is None:
        names.append("given_scale")
    return names


def result_names(workload: Workload) -> list[str]:
    """Those of the forward pass, in the order in which normkit returns them."""
    quantize, names = workload.neighbours.get("quantize"), ["y"]
    if quantize:
        names = ["values", *(["scales"] if quantize["block"] else [])]
        names += ["y"] if quantize.get("keep") else []
    return [*names, "sum"] if OPERATORS[workload.op].is_fused_add else names


def named(names: Sequence[str], arrays: Iterable[Array]) -> dict[str, Array]:
    return dict(zip(names, arrays, strict=False))


def make_buffers(workload: Workload, device: Device) -> FusedBuffers:
    inputs = _make_inputs(workload, device)
    results = {name: _result(name, workload, inputs, device) for name in result_names(workload)}
    moved = _bytes_of(inputs) + _bytes_of(results)
    outputs, gradients = list(results.values()), []
    if workload.training:
        outputs += map(device.xp.empty_like, inputs.values())
        gradients = [_like_x(workload, device, {"dtype": _dtype(workload, n)}) for n in results]
        moved += _bytes_of_backward_pass(workload, inputs) + _bytes_of(results)
    source = device.random((4 * math.ceil(moved / 32),))
    copied = source, device.xp.empty_like(source)
    return FusedBuffers(tuple(inputs.values()), tuple(outputs), tuple(gradients), copied)


def _make_inputs(workload: Workload, device: Device) -> dict[str, Array]:
    neighbours, norm = workload.neighbours, plain(workload)
    x, *parameters = OPERATORS[norm.op].inputs(norm, device)
    arrays = named(parameter_names(workload), parameters)
    arrays["x"] = _like_x(workload, device, neighbours) if "row" in neighbours else x
    if neighbours.get("weight") == "grouped":
        arrays["weight"] = device.cast(device.random(workload.shape[-2:]), workload.dtype)
    if neighbours.get("in_place"):
        # Any other weight, applied again and again, would leave subnormal numbers.
        arrays["weight"] = device.xp.sign(arrays["weight"])
    if OPERATORS[workload.op].is_fused_add:
        arrays["residual"] = _like_x(workload, device, {"dtype": _dtype(workload, "sum")})
    arrays |= {n: _like_x(workload, device, neighbours[n]) for n in OPERANDS if n in neighbours}
    if "rope" in neighbours:
        arrays |= _rotation(workload, device, neighbours["rope"].get("positions"))
    arrays["given_scale"] = abs(device.random((1,))) / 100 + 0.02
    return {name: arrays[name] for name in input_names(workload)}


def _dtype(workload: Workload, result: str) -> str:
    given: str | None = workload.neighbours.get("residual") if result == "sum" else None
    return given or workload.dtype


def _like_x(workload: Workload, device: Device, layout: Mapping[str, Any]) -> Array:
    typed = replace(workload, dtype=layout.get("dtype", workload.dtype))
    count, *others = workload.shape
    if layout.get("for_each_sample"):
        return random_x(replace(typed, shape=(count, 1, others[-1])), device)
    if "row" in layout:
        packed = random_x(replace(typed, shape=(count, layout["row"])), device)
        return packed[:, : math.prod(others)].reshape(workload.shape)
    return random_x(typed, device)


def _rotation(workload: Workload, device: Device, length: int | None) -> dict[str, Array]:
    tokens, _, size = workload.shape
    angles = 3 * device.random((length, size // 2) if length else (tokens, 1, size // 2))
    arrays = {"cos": device.xp.cos(angles), "sin": device.xp.sin(angles)}
    if length:
        arrays["positions"] = (
            device.cast(abs(device.random((tokens, 1))) * length, "int32") % length
        )
    return arrays


def _result(name: str, workload: Workload, inputs: Mapping[str, Array], device: Device) -> Array:
    neighbours = workload.neighbours
    if name == "scales":
        tokens, width = workload.shape
        block = neighbours["quantize"]["block"]
        blocks = 1 if block == "row" else math.ceil(width / block)
        if neighbours["quantize"].get("column_major"):
            return device.random((blocks, tokens)).T
        return device.random((tokens, blocks))
    if name == "y" and neighbours.get("in_place"):
        return _like_x(workload, device, neighbours)
    dtype = neighbours["quantize"]["dtype"] if name == "values" else _dtype(workload, name)
    return device.cast(inputs["x"], dtype)


def _bytes_of(arrays: Mapping[str, Array]) -> int:
    sizes = {name: int(array.nbytes) for name, array in arrays.items()}
    if "positions" in arrays:
        share = min(1, len(arrays["positions"]) / len(arrays["cos"]))
        sizes["cos"] = sizes["sin"] = int(sizes["cos"] * share)
    return sum(sizes.values())


def _bytes_of_backward_pass(workload: Workload, inputs: Mapping[str, Array]) -> int:
    """Without the results' gradients. The sum, which has the residual's size, stands for it."""
    read, written = dict(inputs), dict(inputs)
    if "residual" in inputs and "x_scale" not in inputs:
        del read["x"]
        if "residual" not in workload.neighbours:
            del written["residual"]  # Its gradient is dx.
    if "shift" in inputs:
        del read["shift"]  # A ReLU needs one bit of each element.
    return _bytes_of(read) + _bytes_of(written)
