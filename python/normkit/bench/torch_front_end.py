"""`normkit.torch`'s call for each operator of the training workloads."""

from __future__ import annotations

from typing import Any

import torch

import normkit.torch
from normkit.bench.interfaces import Contender, Workload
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


def contender(workload: Workload) -> Contender:
    """It is PyTorch's own call, but for what normkit fuses."""
    torch.set_num_threads(normkit.get_num_threads())  # `normkit.torch` runs on these.
    fused = {"add_rms_norm": _add_rms_norm, "group_norm": _group_norm}
    return allocating(workload, function_of(workload, normkit.torch, fused))
