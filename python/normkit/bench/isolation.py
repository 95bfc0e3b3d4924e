"""A session in a process of its own. After a fault in a kernel, only a new one can use the GPU."""

from __future__ import annotations

import argparse
import ctypes
import gc
import multiprocessing
import sys
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeAlias

from normkit.bench.arguments import PEERS
from normkit.bench.interfaces import UnavailableError, Workload, explain
from normkit.bench.measure import checking
from normkit.bench.results import Report, Result
from normkit.bench.session import Session, options_of

#: What the worker is doing, in shared memory, which outlives it.
_Stage: TypeAlias = "ctypes.Array[ctypes.c_char]"
_PEERS_BY_STAGE = {checking(name).encode(): name for name in PEERS}
_MANY_MODULES = 20

_worker_stages: list[_Stage] = []
_worker_sessions: list[Session] = []


class IsolatedSession:
    """Replaces its process when that dies, or can no longer use the device."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = options_of(args)
        self._context = multiprocessing.get_context("spawn")
        self._stage: _Stage = self._context.RawArray(ctypes.c_char, 64)
        self._worker: ProcessPoolExecutor | None = None
        self._start()

    def empty_report(self) -> Report:
        return self._report

    def measure(self, workload: Workload, label: str) -> Result:
        """Starts over without any peer that brings the process down."""
        culprits: dict[str, str] = {}
        while True:
            result = self._attempt(workload, label, culprits)
            peer = _PEERS_BY_STAGE.get(self._stage.value)
            if not (result.failure and peer):
                result.untimed |= culprits
                return result
            culprits[peer] = result.failure

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown()
        self._worker = None

    def _attempt(self, workload: Workload, label: str, without: Collection[str]) -> Result:
        self._stage.value = b""
        try:
            worker = self._worker or self._start()
            result, is_usable = worker.submit(_measure, workload, label, without).result()
        except BrokenProcessPool:
            result, is_usable = Result(workload, failure="the measuring process died"), False
        except UnavailableError as error:
            result, is_usable = Result(workload, failure=explain(error)), False
        if not is_usable:
            self.close()
        return result

    def _start(self) -> ProcessPoolExecutor:
        self._worker = ProcessPoolExecutor(1, self._context, _share, (self._stage,))
        try:
            self._report = self._worker.submit(_open, self._args).result()
        except Exception as error:
            self.close()
            raise UnavailableError(explain(error)) from error
        return self._worker


def _share(stage: _Stage) -> None:
    _worker_stages.append(stage)


def _note(stage: str) -> None:
    _worker_stages[0].value = stage.encode()


def _open(args: argparse.Namespace) -> Report:
    _worker_sessions.append(Session(args))
    gc.freeze()  # Or the collection after each workload would walk all the peers' modules.
    return _worker_sessions[0].empty_report()


def _measure(workload: Workload, label: str, without: Collection[str]) -> tuple[Result, bool]:
    (session,) = _worker_sessions
    modules = len(sys.modules)
    outcome = session.measure(workload, label, without, _note), session.device.recover()
    if len(sys.modules) > modules + _MANY_MODULES:
        gc.freeze()
    return outcome
