"""A session in a process of its own. After a fault in a kernel, only a new one can use the GPU."""

from __future__ import annotations

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from normkit.bench.interfaces import UnavailableError, Workload, explain
from normkit.bench.results import Report, Result
from normkit.bench.session import Session

_worker_sessions: list[Session] = []


class IsolatedSession:
    """Replaces its process when that dies, or can no longer use the device."""

    def __init__(self, args: argparse.Namespace) -> None:
        # Only what a session reads: the rest of a command line may not be picklable.
        self._args = argparse.Namespace(
            device=args.device, threads=args.threads, seconds=args.seconds, peers=args.peers
        )
        self._worker: ProcessPoolExecutor | None = None
        self._start()

    def empty_report(self) -> Report:
        return self._report

    def measure(self, workload: Workload, label: str) -> Result:
        try:
            worker = self._worker or self._start()
            result, is_usable = worker.submit(_measure, workload, label).result()
        except BrokenProcessPool:
            result, is_usable = Result(workload, failure="the measuring process died"), False
        except UnavailableError as error:
            result, is_usable = Result(workload, failure=explain(error)), False
        if not is_usable:
            self.close()
        return result

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown()
        self._worker = None

    def _start(self) -> ProcessPoolExecutor:
        self._worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            self._report = self._worker.submit(_open, self._args).result()
        except Exception as error:
            self.close()
            raise UnavailableError(explain(error)) from error
        return self._worker


def _open(args: argparse.Namespace) -> Report:
    _worker_sessions.append(Session(args))
    return _worker_sessions[0].empty_report()


def _measure(workload: Workload, label: str) -> tuple[Result, bool]:
    (session,) = _worker_sessions
    return session.measure(workload, label), session.device.recover()
