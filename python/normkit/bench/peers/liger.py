"""Liger-Kernel as a peer, with each of its implementations that can run here."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import metadata

import liger_kernel
import torch
from liger_kernel import functional
from liger_kernel.ops import LigerGroupNormFunction

from normkit.bench.interfaces import Array, Contender, Workload
from normkit.bench.operators import EPS
from normkit.bench.peers import entry_for
from normkit.bench.peers.tensors import allocating, keeping_layout, on_rows, row_width


def _over_rows(name: str, workload: Workload) -> list[Contender]:
    width, function = row_width(workload), getattr(functional, name)
    if "weight_offset" in workload.neighbours:
        offset = float(workload.neighbours["weight_offset"])
        function = partial(function, offset=offset, casting_mode="gemma")
    return [
        allocating(workload, on_rows(workload, partial(function, eps=EPS, impl=impl), width), impl)
        for impl in liger_kernel.available_impls(name)
    ]


def _group_norm(workload: Workload) -> list[Contender]:
    """Also serves `instance_norm`, which has a group for each channel."""
    channels = workload.shape[1]
    groups = workload.options.get("groups", channels)

    def group_norm(x: Array, weight: Array, bias: Array) -> Array:
        y = LigerGroupNormFunction.apply(x, weight, bias, channels, groups, EPS)
        return torch.nn.functional.silu(y) if workload.options.get("activation") else y

    return [allocating(workload, keeping_layout(workload, group_norm))]


_OPERATORS: dict[str, Callable[[Workload], list[Contender]]] = {
    "layer_norm": partial(_over_rows, "layer_norm"),
    "rms_norm": partial(_over_rows, "rms_norm"),
    "rms_norm+weight_offset": partial(_over_rows, "rms_norm"),
    "add_rms_norm": partial(_over_rows, "fused_add_rms_norm"),
    "group_norm": _group_norm,
    "instance_norm": _group_norm,
}


class Liger:
    version = metadata.version("liger-kernel")

    def contenders(self, workload: Workload) -> list[Contender]:
        return entry_for(workload, _OPERATORS, backward=True)(workload)
