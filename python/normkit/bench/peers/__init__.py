"""The libraries that normkit is compared with. Each has a table with one entry per form."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TypeVar

from normkit.bench.arguments import DEVICE_PEERS
from normkit.bench.interfaces import Peer, UnavailableError, Workload

Entry = TypeVar("Entry")

#: The module of each peer, and its class there.
_CLASSES = {
    "torch": ("pytorch", "Eager"),
    "torch-compile": ("pytorch", "Compiled"),
    "onnxruntime": ("onnx_runtime", "OnnxRuntime"),
    "onednn": ("onednn", "OneDnn"),
    "liger": ("liger", "Liger"),
    "cudnn": ("cudnn_graphs", "Cudnn"),
    "quack": ("quack_kernels", "Quack"),
    "flashinfer": ("flash_infer", "FlashInfer"),
}


def open_peer(name: str, device: str, threads: int) -> Peer:
    """Imports a peer only when asked for, since each needs its own library."""
    if name not in DEVICE_PEERS[device]:
        devices = (each for each, names in DEVICE_PEERS.items() if name in names)
        raise UnavailableError(f"it is compared on {' and '.join(devices)} only")
    if device == "cuda" and not importlib.import_module("torch").cuda.is_available():
        raise UnavailableError("PyTorch finds no GPU")
    module, class_name = _CLASSES[name]
    peer_class = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
    peer: Peer = peer_class(threads) if device == "cpu" else peer_class()
    return peer


def entry_for(workload: Workload, table: Mapping[str, Entry], *, backward: bool = False) -> Entry:
    """`backward` says whether the peer is compared on gradients and in training."""
    if (workload.backward or workload.training) and not backward:
        raise UnavailableError("it is compared on forward passes only")
    if workload.form not in table:
        raise UnavailableError(
            f"it has no {'such fused form' if workload.neighbours else workload.op}"
        )
    return table[workload.form]
