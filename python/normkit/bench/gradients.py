"""The backward passes that can be benchmarked, and their calls.

Each takes its operator's inputs, but a fused add has the sum in place of x and the residual.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from normkit import _native
from normkit.bench.interfaces import Buffers, Call, Device, Mode, Workload
from normkit.bench.operators import (
    EPS,
    LRN_ALPHA,
    LRN_BETA,
    LRN_BIAS,
    OPERATORS,
    random_x,
)


@dataclass(frozen=True)
class Gradient:
    #: How many of the inputs, the last ones, are a weight or a bias.
    parameters: int
    #: From the workload and the inputs: those of normkit's function, up to its results.
    arguments: Callable[..., tuple[Any, ...]]
    #: How many further results that function has, which are not asked for.
    unwanted: int = 0


def make_buffers(workload: Workload, device: Device) -> Buffers:
    operator = OPERATORS[workload.op]
    x, *others = operator.inputs(workload, device)
    gradients = [random_x(workload, device)]
    if operator.is_fused_add:
        del others[0]
        # With dy's values, so that the copy can move dy to it and change nothing.
        gradients.append(device.cast(gradients[0], workload.dtype))
    parameters = others[len(others) - GRADIENTS[workload.op].parameters :]
    outputs = (device.cast(x, workload.dtype), *map(device.xp.empty_like, parameters))
    return Buffers((x, *others), outputs, tuple(gradients))


def bind_normkit(workload: Workload, mode: Mode, buffers: Buffers) -> Call:
    gradient = GRADIENTS[workload.op]
    function = getattr(_native, f"{OPERATORS[workload.op].function or workload.op}_backward")
    arguments = gradient.arguments(workload, *buffers.inputs)
    wanted = buffers.outputs if mode == "out" else [True] * len(buffers.outputs)
    unwanted, stream = [None] * gradient.unwanted, None
    return partial(function, *buffers.gradients, *arguments, *wanted, *unwanted, stream)


_LAYER_NORM = Gradient(2, lambda w, x, weight, _: (x, weight, w.options["axis"], EPS))
_RMS_NORM = Gradient(1, lambda w, x, weight: (x, weight, w.options["axis"], EPS, 0.0))

GRADIENTS = {
    "layer_norm": _LAYER_NORM,
    "lp_normalize": Gradient(0, lambda w, x: (x, w.options["p"], w.options["axis"], 0.0)),
    "lrn": Gradient(
        0,
        lambda w, x: (x, w.options["size"], LRN_ALPHA, LRN_BETA, LRN_BIAS, w.axes[0], "onnx"),
    ),
    "normalize": Gradient(
        2,
        lambda w, *inputs: (*inputs[:-1], None, None, w.options["axis"], EPS),
        unwanted=2,
    ),
    "rms_norm": _RMS_NORM,
    "add_layer_norm": _LAYER_NORM,
    "add_rms_norm": _RMS_NORM,
    "group_norm": Gradient(
        2,
        lambda w, x, *both: (x, w.options["groups"], *both, EPS, w.options["activation"]),
    ),
    "instance_norm": Gradient(2, lambda _, *inputs: (*inputs[:-1], EPS)),
    "batch_norm": Gradient(2, lambda _, *inputs: (*inputs[:-1], EPS)),
    "batch_norm_training": Gradient(2, lambda _w, x, weight, _: (x, None, None, weight, EPS)),
}
