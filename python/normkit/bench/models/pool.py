"""Processes that compile side by side, and keep what they compiled, to time it one at a time."""

from __future__ import annotations

import multiprocessing
import queue
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

from normkit.bench.interfaces import UnavailableError, explain
from normkit.bench.precompiling import compile_beside_others
from normkit.bench.progress import be_verbose

Task = TypeVar("Task")
_workers: list[Any] = []


class Process:
    """A `Worker` in a process of its own, which starts with the first request."""

    def __init__(self, *settings: Any) -> None:
        self._settings = settings
        self._executor: ProcessPoolExecutor | None = None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls the worker's method. Any failure is an UnavailableError."""
        context = multiprocessing.get_context("spawn")
        self._executor = self._executor or ProcessPoolExecutor(1, context, _open, self._settings)
        try:
            return self._executor.submit(_answer, method, *arguments).result()
        except BrokenProcessPool:
            self.close()
            raise UnavailableError("the measuring process died") from None

    def recover(self) -> None:
        """After a failure. If that was a fault in a kernel, only a new process can use the GPU."""
        try:
            self.ask("release")
        except UnavailableError:
            self.close()

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._executor = None


class Pool:
    def __init__(self, jobs: int, device: str, threads: int, is_verbose: bool) -> None:
        self._folder = tempfile.TemporaryDirectory()
        lock = Path(self._folder.name) / "tuning" if jobs > 1 else None
        self._processes = [Process(lock, device, threads, is_verbose) for _ in range(jobs)]

    def for_each(self, work: Callable[[Process, Task], None], tasks: Sequence[Task]) -> None:
        """Gives the tasks, in order, to whichever process is free."""
        free: queue.LifoQueue[Process] = queue.LifoQueue()
        for process in self._processes:
            free.put(process)

        def run(task: Task) -> None:
            process = free.get()
            try:
                work(process, task)
            finally:
                free.put(process)

        with ThreadPoolExecutor(len(self._processes)) as threads:
            list(threads.map(run, tasks))

    def close(self) -> None:
        self.for_each(lambda _, process: process.close(), self._processes)
        self._folder.cleanup()


def _open(lock: Path | None, device: str, threads: int, is_verbose: bool) -> None:
    if is_verbose:
        be_verbose()
    if lock:
        compile_beside_others(lock)
    from normkit.bench.models.worker import Worker  # Only these processes need PyTorch.

    _workers.append(Worker(device, threads))


def _answer(method: str, *arguments: Any) -> Any:
    try:
        return getattr(_workers[0], method)(*arguments)
    except Exception as error:
        # Many of PyTorch's errors can't be pickled.
        raise UnavailableError(explain(error)) from None
