"""A fused workload as a model spells it in PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from normkit.bench.fused.arrays import input_names, parameter_names
from normkit.bench.interfaces import Array, Workload
from normkit.bench.peers.tensors import Function

_LARGEST = {"float8_e4m3fn": 448, "float8_e5m2": 57344, "int8": 127}
_MIN_AMAX = 1e-10


def with_neighbours(workload: Workload, norm: Function) -> Function:
    """`norm` takes x, its parameters and any running statistics."""
    neighbours, names = dict(workload.neighbours), input_names(workload)
    parameters = parameter_names(workload)
    # PyTorch's RMSNorm takes no such weight.
    is_weight_apart = bool({"weight_offset", "residual"} & set(neighbours))
    is_weight_apart |= neighbours.get("weight") == "grouped"
    no_parameters = [None] * (1 if is_weight_apart else 2 * ("weight" in neighbours))

    def layer(*inputs: Array) -> Array:
        arrays, sums = {name: inputs[i] for i, name in enumerate(names)}, []
        x = arrays["x"]
        if "x_scale" in arrays:
            x = x * _operand(arrays["x_scale"], neighbours["x_scale"])
        if "residual" in arrays:
            x = (x + arrays["residual"]).to(arrays["residual"].dtype)
            sums = [x]
        y = norm(x, *(no_parameters or [arrays[n] for n in parameters]), *inputs[len(names) :])
        if is_weight_apart:
            y = y * _operand(arrays["weight"], {"offset": neighbours.get("weight_offset")})
        y = _finish(y, arrays, neighbours).to(arrays["x"].dtype)
        results = _quantize(y, arrays, neighbours["quantize"]) if "quantize" in neighbours else [y]
        return (*results, *sums) if len(results) + len(sums) > 1 else results[0]

    return layer


def _operand(array: Array, form: Mapping[str, Any]) -> Array:
    array = array + form["offset"] if form.get("offset") else array
    activation = form.get("activation")
    return getattr(torch.nn.functional, activation)(array) if activation else array


def _finish(y: Array, arrays: Mapping[str, Array], neighbours: Mapping[str, Any]) -> Array:
    if "scale" in arrays:
        y = y * _operand(arrays["scale"], neighbours["scale"])
    if "shift" in arrays:
        y = y + _operand(arrays["shift"], neighbours["shift"])
    if "activation" in neighbours:
        y = getattr(torch.nn.functional, neighbours["activation"])(y)
    if "rope" not in neighbours:
        return y
    cos, sin = arrays["cos"], arrays["sin"]
    if "positions" in arrays:
        cos, sin = cos[arrays["positions"]], sin[arrays["positions"]]
    if neighbours["rope"].get("interleaved"):
        a, b = y.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2)
    a, b = y.chunk(2, -1)
    return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)


def _quantize(y: Array, arrays: Mapping[str, Array], how: Mapping[str, Any]) -> list[Array]:
    largest, block = _LARGEST[how["dtype"]], how["block"]
    blocks = y.float().unflatten(-1, (-1, block) if isinstance(block, int) else (1, -1))
    if block:
        divisor = blocks.abs().amax(-1, keepdim=True).clamp(min=_MIN_AMAX) / largest
    else:
        divisor = arrays["given_scale"]
    values = (blocks / divisor).clamp(-largest, largest).flatten(-2)
    values = (values.round() if how["dtype"] == "int8" else values).to(getattr(torch, how["dtype"]))
    return [values, *([divisor.squeeze(-1)] if block else []), *([y] if how.get("keep") else [])]
