"""The backward passes that can be benchmarked, and their calls.

Each takes its operator's inputs, but a fused add has the sum in place of x and the residual.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from normkit import _native
from normkit.bench.interfaces import Buffers, Device, Mode, Workload
from normkit.bench.operators import OPERATORS, random_x

#: How many of each operator's inputs, the last ones, are a weight or a bias.
GRADIENTS = {
    name: sum(each in backward[0] for each in ("weight", "bias"))
    for name, operator in OPERATORS.items()
    if (backward := _native.OPERATORS.get(f"{operator.function or name}_backward"))
}


def make_buffers(workload: Workload, device: Device) -> Buffers:
    operator = OPERATORS[workload.op]
    x, *others = operator.inputs(workload, device)
    gradients = [random_x(workload, device)]
    if operator.is_fused_add:
        del others[0]
        # With dy's values, so that the copy can move dy to it and change nothing.
        gradients.append(device.cast(gradients[0], workload.dtype))
    parameters = others[len(others) - GRADIENTS[workload.op] :]
    outputs = (device.cast(x, workload.dtype), *map(device.xp.empty_like, parameters))
    return Buffers((x, *others), outputs, tuple(gradients))


def bind_normkit(workload: Workload, mode: Mode, buffers: Buffers) -> partial[Any]:
    name = f"{OPERATORS[workload.op].function or workload.op}_backward"
    inputs, options, _ = _native.OPERATORS[name]
    x, *others = buffers.inputs
    first_parameter = len(others) - GRADIENTS[workload.op]
    given = {
        **dict(zip(("dy", "dsum"), buffers.gradients, strict=False)),
        **dict(zip(("mean", "variance"), others[:first_parameter], strict=False)),
        **dict(zip(("weight", "bias"), others[first_parameter:], strict=False)),
        **workload.options,
    }
    _, *arguments = (given.get(each, default) for each, default in (inputs | options).items())
    wanted = buffers.outputs if mode == "out" else [True] * len(buffers.outputs)
    return partial(getattr(_native, name), x, *arguments, *wanted)
