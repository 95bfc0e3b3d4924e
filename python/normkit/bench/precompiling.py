"""Fills the peers' caches of compiled kernels, in parallel processes, before anything is timed."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from normkit.bench.progress import show_line

Task = TypeVar("Task")
#: Runs in each process, and returns what does one task and says whether it can do another.
Opener = Callable[[], Callable[[Task], bool]]

_BYTES_A_JOB = 4 * 2**30


def default_jobs() -> int:
    """A process for each core but one, as far as the memory goes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if not hasattr(os, "sysconf"):
        return 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min((cores or 1) - 1, memory // _BYTES_A_JOB))


@contextmanager
def in_parallel(opener: Opener[Task], tasks: Sequence[Task], jobs: int) -> Iterator[None]:
    """Works during the block, and waits at its end. One job does nothing: it would gain nothing.

    What fails here is compiled again when it is timed, and reported then.
    """
    jobs = min(jobs, len(tasks))
    if jobs < 2:
        yield
        return
    show_line(f"Compiling in {jobs} processes")
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        arguments = opener, tasks, Path(folder)
        processes = [context.Process(target=_work, args=arguments) for _ in range(jobs)]
        for process in processes:
            process.start()
        try:
            yield
            for process in processes:
                process.join()
        finally:
            for process in processes:
                process.terminate()
                process.join()


def _work(opener: Opener[Task], tasks: Sequence[Task], folder: Path) -> None:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # The other processes need the cores.
    compile_beside_others(folder / "tuning")
    run = opener()
    for number, task in enumerate(tasks):
        try:
            (folder / str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        if not run(task):
            return


def compile_beside_others(lock: Path) -> None:
    """Inductor keeps the configuration that it times as fastest, so it must time them alone."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # This process is one of a pool already.
    from filelock import FileLock  # PyTorch depends on it.
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    tuner: Any = CachingAutotuner
    tune = tuner.benchmark_all_configs

    def tune_alone(*arguments: Any, **options: Any) -> Any:
        with FileLock(lock):
            return tune(*arguments, **options)

    tuner.benchmark_all_configs = tune_alone
