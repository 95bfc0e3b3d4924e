"""The CPU as a benchmark device: NumPy arrays, timed by the wall clock."""

from __future__ import annotations

import math
import platform
import statistics
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from normkit._arguments import numpy_dtype
from normkit.bench.interfaces import (
    MODES,
    Array,
    Buffers,
    Call,
    Traffic,
    Turn,
    fill_outputs_with_nan,
    in_sequence,
)
from normkit.bench.threaded_copy import ThreadedCopy, bind_move

_CACHE_LINE = 64


class Cpu:
    """`torch`, if given, adds its copy, whose spinning threads start sooner than Python's."""

    xp: Any = np
    backend = "cpu"
    modes = MODES

    def __init__(self, threads: int, torch: Any = None) -> None:
        self.name = processor_name()
        self._threads = threads
        self._torch = torch
        self._generator = np.random.default_rng(0)

    def random(self, shape: Sequence[int]) -> Array:
        return self._generator.standard_normal(shape, dtype=np.float32)

    def cast(self, array: Array, dtype: str) -> Array:
        element = numpy_dtype(dtype)
        # Aligned as PyTorch's and ONNX Runtime's own tensors are; NumPy's alignment varies.
        size = array.size * element.itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        order = np.argsort([-stride for stride in array.strides], kind="stable")
        stored = memory[start : start + size].view(element).reshape(array.transpose(order).shape)
        result = stored.transpose(np.argsort(order))
        result[...] = array
        return result

    def readable(self, result: Array) -> Array:
        return result

    def rotation(self, buffers: Buffers) -> list[Buffers]:
        return [buffers]

    def with_blank_outputs(self, buffers: Buffers) -> Buffers:
        return fill_outputs_with_nan(buffers)

    def turn(self, calls: Sequence[Call]) -> Turn:
        (call,) = calls
        return partial(_time_calls, call)

    def copies(self, rotation: Sequence[Buffers]) -> dict[str, Turn]:
        (buffers,) = rotation
        moves = [tuple(map(_as_integers, move)) for move in buffers.traffic]
        copy = in_sequence([bind_move(*move) for move in moves])
        turns = {"NumPy, 1 thread": self.turn([copy])}
        powers_of_two = (2**power for power in range(1, self._threads.bit_length()))
        for threads in sorted({*powers_of_two, self._threads} - {1}):
            turns[f"NumPy, {threads} threads"] = partial(_time_threads, moves, threads)
            if self._torch:
                turns[f"PyTorch, {threads} threads"] = partial(
                    _time_torch, self._torch, moves, threads
                )
        return turns

    def settle(self) -> None:
        """Waits until the threads of earlier calls rest."""
        _wait_for_idle_threads()

    def time_long_call(self, call: Call, seconds: float) -> float:
        """The median seconds of a call that has just run, and whose data exceeds the cache."""
        return _time_batches(call, 1, seconds)

    def recover(self) -> bool:
        return True


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _as_integers(array: Array) -> Array:
    """A dense array's memory, in a type that every library copies without looking at it."""
    return array.ravel(order="K").view(f"i{array.itemsize}")


def _time_threads(moves: Traffic, threads: int, seconds: float) -> float:
    with ThreadedCopy(moves, threads) as copy:
        return _time_calls(copy, seconds)


def _time_torch(torch: Any, moves: Traffic, threads: int, seconds: float) -> float:
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        tensors = (map(torch.from_numpy, move) for move in moves)
        calls = [
            partial(torch.add, *sources, out=target)
            if sources[1:]
            else partial(target.copy_, *sources)
            for *sources, target in tensors
        ]
        return _time_calls(in_sequence(calls), seconds)
    finally:
        torch.set_num_threads(previous)


def _time_calls(call: Call, seconds: float) -> float:
    _wait_for_idle_threads()
    # Wakes the implementation's own threads and refills the caches.
    warm_up = _time_batches(call, 1, seconds / 4)
    # Batches of 100 µs or more make reading the clock negligible.
    return _time_batches(call, math.ceil(100e-6 / max(warm_up, 1e-7)), seconds * 3 / 4)


def _time_batches(call: Call, batch: int, seconds: float) -> float:
    samples = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        end = time.perf_counter()
        samples.append((end - start) / batch)
        if end >= deadline:
            return statistics.median(samples)


def _wait_for_idle_threads() -> None:
    """Thread pools spin for a while after a call, and would slow whoever is timed next."""
    window = 0.011  # Other threads' CPU time is counted at clock ticks, up to 10 ms apart.
    for _ in range(100):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return
