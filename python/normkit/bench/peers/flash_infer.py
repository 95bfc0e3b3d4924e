"""FlashInfer as a peer. It has forward passes only."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import flashinfer
from flashinfer import norm

from normkit.bench.interfaces import Buffers, Call, Contender, Workload
from normkit.bench.operators import EPS
from normkit.bench.peers import entry_for
from normkit.bench.peers.tensors import as_float32_vectors, on_rows, row_width

# Its kernels are unrolled over the row, so a far wider one compiles for minutes and then fails.
_WIDEST_LAYER_NORM, _WIDEST_RMS_NORM = 2**16, 2**18
_WIDEST_HEAD = 256


def _layer_norm(workload: Workload) -> list[Contender]:
    width = row_width(workload, _WIDEST_LAYER_NORM)
    layer_norm = on_rows(workload, partial(norm.layernorm, eps=EPS), width)

    def bind(buffers: Buffers) -> Call:
        x, *parameters = buffers.inputs
        return partial(layer_norm, x, *as_float32_vectors(*parameters))

    return [Contender("allocating", bind)]


def _rms_norm(workload: Workload) -> list[Contender]:
    width = row_width(workload, _WIDEST_RMS_NORM)

    def bind(shape: tuple[int, ...], buffers: Buffers) -> Call:
        (x, weight), (y,) = buffers.inputs, buffers.outputs
        return partial(norm.rmsnorm, x.view(shape), weight.view(width), EPS, out=y.view(shape))

    contenders = [Contender("out", partial(bind, (-1, width)))]
    if width <= _WIDEST_HEAD:
        # Three axes choose its kernel for attention heads.
        contenders.append(Contender("out", partial(bind, (-1, 1, width)), "heads"))
    return contenders


def _add_rms_norm(workload: Workload) -> list[Contender]:
    width = row_width(workload, _WIDEST_RMS_NORM)

    def bind(buffers: Buffers) -> Call:
        # It works in place only, so it gets the outputs, with the inputs' values to start from.
        y, total = (target.copy_(source).view(-1, width) for source, target in buffers.traffic)
        return partial(norm.fused_add_rmsnorm, y, total, buffers.inputs[2].view(width), EPS)

    return [Contender("out", bind)]


_OPERATORS: dict[str, Callable[[Workload], list[Contender]]] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "add_rms_norm": _add_rms_norm,
}


class FlashInfer:
    version = str(flashinfer.__version__)

    def contenders(self, workload: Workload) -> list[Contender]:
        return entry_for(workload, _OPERATORS)(workload)
