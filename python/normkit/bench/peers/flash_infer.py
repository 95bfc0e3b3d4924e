"""FlashInfer as a peer. It has forward passes only."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import flashinfer
from flashinfer import norm

from normkit.bench.interfaces import Buffers, Call, Contender, UnavailableError, Workload
from normkit.bench.operators import EPS
from normkit.bench.peers import entry_for
from normkit.bench.peers.tensors import as_float32_vectors, on_rows, row_width

# Its kernels are unrolled over the row, so a far wider one compiles for minutes and then fails.
_WIDEST_LAYER_NORM, _WIDEST_RMS_NORM = 2**16, 2**18
_WIDEST_HEAD = 256
_BLOCK = 128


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


def _into_y(function: Callable[..., object], workload: Workload) -> list[Contender]:
    def bind(buffers: Buffers) -> Call:
        x, weight, y = *buffers.inputs, *buffers.outputs
        if workload.channels_last:
            x, y = (each.movedim(1, -1).view(-1, len(weight)) for each in (x, y))
        return partial(function, x, weight, EPS, out=y)

    if not (workload.trailing or workload.channels_last):
        raise UnavailableError("it normalizes contiguous rows only")
    return [Contender("out", bind)]


def _rms_norm_with_silu(workload: Workload) -> list[Contender]:
    if workload.neighbours["activation"] != "silu":
        raise UnavailableError("its one activation is SiLU")
    return _into_y(norm.fused_rmsnorm_silu, workload)


def _rms_norm_to_fp8(workload: Workload) -> list[Contender]:
    def bind(buffers: Buffers) -> Call:
        return partial(norm.rmsnorm_quant, *buffers.outputs, *buffers.inputs, EPS)

    if workload.neighbours["quantize"]["block"] is not None:
        raise UnavailableError("its RMSNorm quantizes by a given scale only")
    return [Contender("out", bind)]


def _add_rms_norm_to_fp8(workload: Workload) -> list[Contender]:
    def bind(buffers: Buffers) -> Call:
        (x, weight, residual), (values, scales, y, total) = buffers.inputs, buffers.outputs
        arguments = values, scales.T, y, x, total.copy_(residual), weight, EPS
        return partial(norm.fused_add_rmsnorm_fp8_block_quant, *arguments)

    if workload.neighbours["quantize"]["block"] != _BLOCK:
        raise UnavailableError(f"it finds scales for blocks of {_BLOCK} only")
    return [Contender("out", bind)]


_OPERATORS: dict[str, Callable[[Workload], list[Contender]]] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "add_rms_norm": _add_rms_norm,
    "rms_norm+row": partial(_into_y, norm.rmsnorm),
    "rms_norm+weight_offset": partial(_into_y, norm.gemma_rmsnorm),
    "rms_norm+activation": _rms_norm_with_silu,
    "rms_norm+quantize": _rms_norm_to_fp8,
    "add_rms_norm+quantize": _add_rms_norm_to_fp8,
}


class FlashInfer:
    version = str(flashinfer.__version__)

    def contenders(self, workload: Workload) -> list[Contender]:
        return entry_for(workload, _OPERATORS)(workload)
