"""An open device and its peers, on which workloads are measured."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import platform
from collections.abc import Callable, Collection, Mapping

import numpy as np

import normkit
from normkit.bench.arguments import DEFAULT_SECONDS, chosen_peers
from normkit.bench.cpu import Cpu, processor_name
from normkit.bench.cuda import open_cuda
from normkit.bench.interfaces import Device, Peer, UnavailableError, Workload, explain
from normkit.bench.measure import measure, rehearse
from normkit.bench.peers import open_peer
from normkit.bench.progress import be_verbose, show_stage
from normkit.bench.results import NORMKIT, Report, Result, Setting
from normkit.bench.webgpu import open_webgpu


class Session:
    def __init__(self, args: argparse.Namespace) -> None:
        if args.verbose:
            be_verbose()
        if args.threads:
            normkit.set_num_threads(args.threads)
        self.device = _open_device(args.device)
        self._args = args
        self.peers, missing = _open_peers(args)
        versions = _versions(self.device, self.peers)
        self.setting = Setting(args.device, hardware_of(self.device.name), versions, missing)

    @property
    def _seconds(self) -> float:
        return self._args.seconds or DEFAULT_SECONDS[self._args.device]

    def empty_report(self) -> Report:
        return Report(**vars(self.setting), seconds=self._seconds)

    def measure(
        self,
        workload: Workload,
        label: str,
        without: Collection[str] = (),
        on_stage: Callable[[str], None] = lambda _: None,
    ) -> Result:
        def announce(stage: str) -> None:
            on_stage(stage)
            show_stage(label, stage)

        peers = {name: peer for name, peer in self.peers.items() if name not in without}
        return measure(workload, self.device, peers, self._seconds, announce)

    def rehearse(self, workload: Workload) -> bool:
        """Has the peers compile their kernels. Returns whether the device can still be used."""
        rehearse(workload, self.device, self.peers.values())
        return self.device.recover()


def options_of(args: argparse.Namespace, **changes: object) -> argparse.Namespace:
    """Only what a session reads, for another process: the rest may not be picklable."""
    names = ("device", "threads", "seconds", "peers", "verbose")
    kept = {name: value for name, value in vars(args).items() if name in names}
    return argparse.Namespace(**kept | changes)


def _open_device(name: str) -> Device:
    if name == "webgpu":
        return open_webgpu()
    if name == "cuda":
        try:
            normkit.asarray(np.zeros(1, np.float32), device="cuda")
        except (RuntimeError, ValueError) as error:
            raise UnavailableError(f"--device cuda: {error}") from error
        return open_cuda()
    threads = normkit.get_num_threads()
    # Whatever the choice of peers, so that the copy to beat is the same in every run.
    wants_torch = threads > 1 and importlib.util.find_spec("torch")
    return Cpu(threads, importlib.import_module("torch") if wants_torch else None)


def _open_peers(args: argparse.Namespace) -> tuple[dict[str, Peer], dict[str, str]]:
    peers, missing = {}, {}
    for name in chosen_peers(args):
        try:
            peers[name] = open_peer(name, args.device, normkit.get_num_threads())
        except Exception as error:
            missing[name] = explain(error)
    return peers, missing


def hardware_of(device_name: str | None) -> dict[str, object]:
    return {
        "device": device_name or processor_name(),
        "processor": processor_name(),
        "instruction_set": normkit.get_instruction_set(),
        "threads": normkit.get_num_threads(),
        "system": platform.platform(),
    }


def _versions(device: Device, peers: Mapping[str, Peer]) -> dict[str, str]:
    return {
        NORMKIT: normkit.__version__,
        "python": platform.python_version(),
        device.xp.__name__: str(device.xp.__version__),
        **{name: peer.version for name, peer in peers.items()},
    }
