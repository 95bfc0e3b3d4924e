"""oneDNN as a peer. It always writes into the caller's buffer."""

from __future__ import annotations

import math
from ctypes import c_float, c_int64
from functools import partial

import numpy as np

from normkit.bench.interfaces import Array, Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS, LRN_ALPHA, LRN_BETA, LRN_BIAS
from normkit.bench.peers import entry_for
from normkit.bench.peers import onednn_api as api

_AFFINE = api.USE_SCALE | api.USE_SHIFT


def _arguments(x: Array, y: Array, *parameters: Array) -> dict[int, Array]:
    """`parameters` are the weight, the bias, the mean and the variance, or the first of those."""
    arrays = {api.ARG_SRC: x, api.ARG_DST: y}
    # Its fast kernels want these in float32, so they are converted once, outside the timing.
    roles = (api.ARG_SCALE, api.ARG_SHIFT, api.ARG_MEAN, api.ARG_VARIANCE)
    for role, array in zip(roles, parameters, strict=False):
        arrays[role] = array.reshape(-1).astype(np.float32, copy=False)
    return arrays


def _over_rows(
    library: api.Library, workload: Workload, buffers: Buffers, flags: int, *parameters: Array
) -> Call:
    if not workload.trailing or workload.channels_last:
        raise UnavailableError("its layer normalization covers only the last, contiguous axes")
    rows = (-1, math.prod(workload.normalized_shape))
    x, y = buffers.inputs[0].reshape(rows), buffers.outputs[0].reshape(rows)
    layout = library.layout(x)
    settings = (api.FORWARD_INFERENCE, layout, layout, None, c_float(EPS), flags)
    return library.bind("layer_normalization_forward", settings, _arguments(x, y, *parameters))


def _layer_norm(library: api.Library, workload: Workload, buffers: Buffers) -> Call:
    """Also serves `normalize`, whose inputs include the mean and the variance."""
    _, *statistics, weight, bias = buffers.inputs
    flags = _AFFINE | (api.USE_GLOBAL_STATS if statistics else 0)
    return _over_rows(library, workload, buffers, flags, weight, bias, *statistics)


def _rms_norm(library: api.Library, workload: Workload, buffers: Buffers) -> Call:
    library.require(9, "RMS normalization")
    return _over_rows(library, workload, buffers, api.USE_SCALE | api.RMS_NORM, buffers.inputs[1])


def _group_norm(library: api.Library, workload: Workload, buffers: Buffers) -> Call:
    """Also serves `instance_norm`, which has a group for each channel."""
    library.require(3, "group normalization")
    x, weight, bias = buffers.inputs
    layout, groups = library.layout(x), c_int64(workload.options.get("groups", x.shape[1]))
    return library.bind(
        "group_normalization_forward",
        (api.FORWARD_INFERENCE, layout, layout, groups, c_float(EPS), _AFFINE),
        _arguments(x, buffers.outputs[0], weight, bias),
        library.then_silu() if workload.options.get("activation") else None,
    )


def _batch_norm(library: api.Library, workload: Workload, buffers: Buffers) -> Call:
    x, *statistics, weight, bias = buffers.inputs
    if statistics:
        kind, flags = api.FORWARD_INFERENCE, _AFFINE | api.USE_GLOBAL_STATS
    else:
        kind, flags = api.FORWARD_TRAINING, _AFFINE
        statistics = [np.empty(workload.shape[1], np.float32) for _ in range(2)]  # Its outputs.
    layout = library.layout(x)
    return library.bind(
        "batch_normalization_forward",
        (kind, layout, layout, c_float(EPS), flags),
        _arguments(x, buffers.outputs[0], weight, bias, *statistics),
    )


def _lrn(library: api.Library, workload: Workload, buffers: Buffers) -> Call:
    (x,), size = buffers.inputs, workload.options["size"]
    if workload.axes != (1,) or size % 2 == 0:
        raise UnavailableError("its LRN matches only for an odd size, on axis 1")
    layout = library.layout(x)
    window = (c_int64(size), c_float(LRN_ALPHA), c_float(LRN_BETA), c_float(LRN_BIAS))
    settings = (api.FORWARD_INFERENCE, api.LRN_ACROSS_CHANNELS, layout, layout, *window)
    return library.bind("lrn_forward", settings, _arguments(x, buffers.outputs[0]))


_OPERATORS = {
    "layer_norm": _layer_norm,
    "lrn": _lrn,
    "normalize": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "instance_norm": _group_norm,
    "batch_norm": _batch_norm,
    "batch_norm_training": _batch_norm,
}


class OneDnn:
    def __init__(self, threads: int) -> None:
        self._library = api.Library(threads)
        self.version = self._library.version

    def contenders(self, workload: Workload) -> list[Contender]:
        bind = entry_for(workload, _OPERATORS)
        return [Contender("out", partial(bind, self._library, workload))]
