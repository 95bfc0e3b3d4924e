"""oneDNN as a peer. It always writes into the caller's buffer."""

from __future__ import annotations

import math
from ctypes import c_float, c_int64
from functools import partial

import numpy as np

from normkit.bench.interfaces import Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS, LRN_ALPHA, LRN_BETA, LRN_BIAS
from normkit.bench.peers import entry_for
from normkit.bench.peers import onednn_api as api


def _layer_norm(library: api.Library, workload: Workload, buffers: Buffers) -> Call:
    """Also serves `normalize`, whose inputs include the mean and the variance."""
    if not workload.trailing:
        raise UnavailableError("its layer normalization covers only the last axes")
    x, *statistics, weight, bias = buffers.inputs
    rows = (-1, math.prod(workload.normalized_shape))
    arrays = {api.ARG_SRC: x.reshape(rows), api.ARG_DST: buffers.out.reshape(rows)}
    # Its fast kernels want these in float32, so they are converted once, outside the timing.
    roles = (api.ARG_SCALE, api.ARG_SHIFT, api.ARG_MEAN, api.ARG_VARIANCE)
    for role, array in zip(roles, (weight, bias, *statistics), strict=False):
        arrays[role] = array.reshape(-1).astype(np.float32, copy=False)

    layout = library.layout(arrays[api.ARG_SRC])
    flags = api.USE_SCALE | api.USE_SHIFT | (api.USE_GLOBAL_STATS if statistics else 0)
    settings = (api.FORWARD_INFERENCE, layout, layout, None, c_float(EPS), flags)
    return library.bind("layer_normalization_forward", settings, arrays)


def _lrn(library: api.Library, workload: Workload, buffers: Buffers) -> Call:
    (x,), size = buffers.inputs, workload.options["size"]
    if workload.axes != (1,) or size % 2 == 0:
        raise UnavailableError("its LRN matches only for an odd size, on axis 1")
    layout = library.layout(x)
    window = (c_int64(size), c_float(LRN_ALPHA), c_float(LRN_BETA), c_float(LRN_BIAS))
    settings = (api.FORWARD_INFERENCE, api.LRN_ACROSS_CHANNELS, layout, layout, *window)
    return library.bind("lrn_forward", settings, {api.ARG_SRC: x, api.ARG_DST: buffers.out})


_OPERATORS = {"layer_norm": _layer_norm, "lrn": _lrn, "normalize": _layer_norm}


class OneDnn:
    def __init__(self, threads: int) -> None:
        self._library = api.Library(threads)
        self.version = self._library.version

    def contenders(self, workload: Workload) -> list[Contender]:
        bind = entry_for(workload, _OPERATORS)
        return [Contender("out", partial(bind, self._library, workload))]
