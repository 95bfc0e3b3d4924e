"""The libraries that normkit is compared with. Each has a table with one entry per operator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from normkit.bench.interfaces import Peer, UnavailableError, Workload

Entry = TypeVar("Entry")


def open_peer(name: str, device: str, threads: int) -> Peer:
    """Imports a peer only when asked for, since each needs its own library."""
    if device == "webgpu":
        raise UnavailableError("no peer is compared on WebGPU")
    if name in ("torch", "torch-compile"):
        from normkit.bench.peers.pytorch import Compiled, Eager

        return (Eager if name == "torch" else Compiled)(device, threads)
    if device != "cpu":
        raise UnavailableError("it is compared on the CPU only")
    if name == "onnxruntime":
        from normkit.bench.peers.onnx_runtime import OnnxRuntime

        return OnnxRuntime(threads)
    from normkit.bench.peers.onednn import OneDnn

    return OneDnn(threads)


def entry_for(workload: Workload, table: Mapping[str, Entry], *, backward: bool = False) -> Entry:
    """`backward` says whether the peer's backward passes are compared."""
    if workload.backward and not backward:
        raise UnavailableError("it is compared on forward passes only")
    if workload.op not in table:
        raise UnavailableError(f"it has no {workload.op}")
    return table[workload.op]
