"""`normkit.torch`'s call for each training workload."""

from __future__ import annotations

from typing import Any

import torch

import normkit.torch
from normkit.bench.fused.arrays import input_names, named
from normkit.bench.fused.calls import keywords
from normkit.bench.interfaces import Array, Contender, Workload
from normkit.bench.operators import EPS
from normkit.bench.peers.pytorch import function_of
from normkit.bench.peers.tensors import Function, allocating


def _add_rms_norm(workload: Workload, functional: Any) -> Function:
    shape = workload.normalized_shape
    return lambda x, residual, weight: functional.add_rms_norm(x, residual, shape, weight, EPS)


def _group_norm(workload: Workload, functional: Any) -> Function:
    groups, activation = workload.options["groups"], workload.options["activation"]
    return lambda x, weight, bias: functional.group_norm(
        x, groups, weight, bias, EPS, activation=activation
    )


def _with_neighbours(workload: Workload) -> Function:
    names, is_of_batch = input_names(workload), workload.op == "batch_norm_training"
    function = getattr(normkit.torch, "batch_norm" if is_of_batch else workload.op)
    options: dict[str, Any] = {"eps": EPS, "training": True} if is_of_batch else {"eps": EPS}
    if "axis" in workload.options:
        options["normalized_shape"] = workload.normalized_shape

    def layer(*inputs: Array) -> Array:
        arrays, running = named(names, inputs), inputs[len(names) :]
        streams = [arrays[name] for name in ("x", "residual") if name in arrays]
        given: dict[str, Array] = {
            name: arrays[name] for name in ("weight", "bias") if name in arrays
        }
        return function(*streams, *running, **given, **options, **keywords(workload, arrays))

    return layer


def contender(workload: Workload) -> Contender:
    """It is PyTorch's own call, but for what normkit fuses."""
    torch.set_num_threads(normkit.get_num_threads())  # `normkit.torch` runs on these.
    if workload.neighbours:
        return allocating(workload, _with_neighbours(workload))
    fused = {"add_rms_norm": _add_rms_norm, "group_norm": _group_norm}
    return allocating(workload, function_of(workload, normkit.torch, fused))
