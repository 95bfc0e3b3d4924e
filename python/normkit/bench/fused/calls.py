"""A fused workload's call of normkit, or of the oracle."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import normkit
from normkit import _native
from normkit.bench.fused.arrays import OPERANDS, input_names, named, parameter_names, result_names
from normkit.bench.interfaces import Array, Buffers, Device, Mode, Workload
from normkit.bench.operators import OPERATORS


def keywords(workload: Workload, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Those that give the neighbours, but for `quantize`."""
    neighbours = workload.neighbours
    given = {
        name: neighbours[name] for name in ("activation", "weight_offset") if name in neighbours
    }
    for name in (name for name in OPERANDS if name in neighbours):
        form = neighbours[name]
        given[name] = normkit.Operand(arrays[name], form.get("offset", 0), form.get("activation"))
    if "rope" in neighbours:
        tables = arrays["cos"], arrays["sin"], arrays.get("positions")
        given["rope"] = normkit.Rope(*tables, neighbours["rope"].get("interleaved", False))
    if "residual" in neighbours:
        given["dtype"] = arrays["x"].dtype
    return given


def quantizing(workload: Workload, arrays: Mapping[str, Array]) -> normkit.Quantize:
    how = workload.neighbours["quantize"]
    scale = arrays.get("given_scale")
    return normkit.Quantize(how["dtype"], how["block"], scale, keep=how.get("keep", False))


def bind(module: Any, workload: Workload, arrays: Mapping[str, Array], **more: Any) -> partial[Any]:
    function = getattr(module, OPERATORS[workload.op].function or workload.op)
    streams = (arrays[name] for name in ("x", "residual") if name in arrays)
    parameters = {name: arrays[name] for name in parameter_names(workload)}
    given = {**parameters, **workload.options, **keywords(workload, arrays), **more}
    return partial(function, *streams, **given)


def bind_normkit(workload: Workload, mode: Mode, buffers: Buffers) -> partial[Any]:
    arrays = named(input_names(workload), buffers.inputs)
    results, more = named(result_names(workload), buffers.outputs), dict[str, Any]()
    out = results.get("y")
    if "quantize" in workload.neighbours:
        more["quantize"] = quantizing(workload, arrays)
        out = normkit.Quantized(results["values"], results.get("scales"), out)
    if mode == "out":
        more["out"] = (out, results["sum"]) if "sum" in results else out
        if workload.neighbours.get("in_place"):
            results["y"][...] = arrays["x"]
            arrays["x"] = out
    return bind(normkit, workload, arrays, **more)


def bind_backward(workload: Workload, buffers: Buffers, _: Device) -> partial[Any]:
    """For `explain`."""
    name = f"{OPERATORS[workload.op].function or workload.op}_backward"
    arrays = named(input_names(workload), buffers.inputs)
    given = {**arrays, **workload.options, **keywords(workload, arrays)}
    given |= named(("dy", "dsum"), buffers.gradients)
    wanted = {f"d{name}": True for name in arrays}
    if "residual" in arrays:
        given["sum"], given["addend"] = buffers.outputs[1], arrays["x"]
        if "x_scale" not in arrays and "residual" not in workload.neighbours:
            del wanted["dresidual"]
    known = {
        each
        for table in (_native.OPERATORS, _native.EXTRAS)
        for part in table[name]
        for each in part
    }
    return partial(
        getattr(_native, name), **{k: v for k, v in (given | wanted).items() if k in known}
    )
