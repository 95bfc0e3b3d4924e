"""A CUDA GPU as a benchmark device: calls replayed from a graph, timed by device events."""

from __future__ import annotations

import gc
import importlib
import math
import statistics
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from normkit._arguments import numpy_dtype
from normkit.bench.interfaces import (
    MODES,
    Array,
    Buffers,
    Call,
    Turn,
    UnavailableError,
    fill_outputs_with_nan,
    in_sequence,
)

_MOST_BUFFER_SETS = 256
_GLANCE = 0.004  # Seconds.
# A graph has so many calls, or reads so many bytes, that the gap between replays is spread thinly.
_CALLS_A_GRAPH, _BYTES_A_GRAPH = 8, 2**30


class Cuda(ABC):
    """The method. A subclass spells it in one array library."""

    name: str
    xp: Any
    backend = "cuda"
    modes = MODES
    _l2_bytes: int
    #: Those of one call of the current workload.
    _bytes_read = _BYTES_A_GRAPH

    @abstractmethod
    def random(self, shape: Sequence[int]) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: str) -> Array: ...

    @abstractmethod
    def _empty_like(self, array: Array) -> Array:
        """With the same strides, and so with the same gaps if it is a view."""

    @abstractmethod
    def _copy(self, source: Array, target: Array) -> None: ...

    @abstractmethod
    def _release_memory(self) -> None:
        """Returns what earlier workloads and their graphs held."""

    @abstractmethod
    def _capture(self, work: Call) -> Call:
        """Runs `work` once, then captures it, and returns what replays it."""

    @abstractmethod
    def _record_event(self) -> Any: ...

    @abstractmethod
    def _milliseconds(self, start: Any, end: Any) -> float: ...

    def readable(self, result: Array) -> Array:
        return result

    def rotation(self, buffers: Buffers) -> list[Buffers]:
        self._bytes_read = buffers.bytes_read
        twins = range(max(math.ceil(self._sets_to_evict), 2) - 1)
        return [buffers, *(buffers.twin(self._clone, self._empty_like) for _ in twins)]

    @property
    def _sets_to_evict(self) -> float:
        return min(2 * self._l2_bytes / self._bytes_read, _MOST_BUFFER_SETS)

    def fits_in_l2(self, buffers: Buffers) -> bool:
        """Whether the inputs stay there, beside the results, if one set is used again and again."""
        return 2 * buffers.bytes_read <= self._l2_bytes

    @cached_property
    def _ballast(self) -> Array:
        return self.random((2 * self._l2_bytes // 4,))

    def _clone(self, source: Array) -> Array:
        clone = self._empty_like(source)
        clone[...] = source
        return clone

    def with_blank_outputs(self, buffers: Buffers) -> Buffers:
        return fill_outputs_with_nan(buffers)

    def turn(self, calls: Sequence[Call]) -> Turn:
        """A lone call finds its inputs in L2 if they fit. Those of a rotation are evicted."""
        count = max(min(_CALLS_A_GRAPH, _BYTES_A_GRAPH / self._bytes_read), self._sets_to_evict)
        laps = math.ceil(count / len(calls))
        # So small a rotation would stay in L2. Reading leaves no writes to be paid for later.
        is_small = len(calls) > 1 and len(calls) * self._bytes_read < 2 * self._l2_bytes
        evict = self._ballast.sum if is_small else None
        # Holding each result for a lap makes allocated outputs rotate too.
        results: list[Array] = [None] * len(calls)

        def work() -> None:
            for _ in range(laps):
                for index, call in enumerate(calls):
                    results[index] = call()

        # Destroying an earlier graph, as a collection might, would spoil the capture.
        gc.disable()
        try:
            replay = self._capture(work)
        finally:
            gc.enable()
        estimate = self._time_replays(replay, 1)

        def take_turn(seconds: float) -> float:
            replays = min(math.ceil(seconds / estimate), 1000)
            return self._time_replays(replay, replays, evict) / (laps * len(calls))

        return take_turn

    def copies(self, rotation: Sequence[Buffers]) -> dict[str, Turn]:
        ways: dict[str, Callable[..., Any]] = {
            "cudaMemcpyAsync": self._copy,
            "elementwise kernel": lambda source, target: self.xp.multiply(source, 1, out=target),
        }

        def add(one: Array, other: Array, target: Array) -> None:
            self.xp.add(one, other, out=target)

        if all(len(move) > 2 for move in rotation[0].traffic):
            ways = {"elementwise sum": add}

        def bind(copy: Callable[..., Any], buffers: Buffers) -> Call:
            moves = buffers.traffic
            return in_sequence([partial(add if move[2:] else copy, *move) for move in moves])

        turns = {
            name: self.turn([bind(copy, buffers) for buffers in rotation])
            for name, copy in ways.items()
        }
        # Device events are steady enough for a glance to name the winner.
        fastest = min(turns, key=lambda name: turns[name](_GLANCE))
        return {fastest: turns[fastest]}

    def settle(self) -> None:
        """Waits until earlier calls have finished."""
        self._record_event().synchronize()

    def time_long_call(self, call: Call, seconds: float) -> float:
        """The median seconds of a call that outlasts its launch, and so needs no graph."""
        estimate = self._time_replays(call, 1)
        count = min(int(seconds / estimate), 100)
        return self._time_replays(call, count) if count > 1 else estimate

    def recover(self) -> bool:
        # A fault in a kernel ends the CUDA context, and a failed capture can jam the allocator.
        self._bytes_read = _BYTES_A_GRAPH
        try:
            probe = self.random((1,))
            self.turn([lambda: probe + 1])
            self._release_memory()
        except Exception:
            return False
        return True

    def _time_replays(self, replay: Call, count: int, evict: Call | None = None) -> float:
        # The first replay is untimed: it keeps the GPU busy while the host queues the next.
        replay()
        start, spans = self._record_event(), []
        for _ in range(count):
            if evict:
                evict()
                start = self._record_event()
            replay()
            spans.append((start, self._record_event()))
            start = spans[-1][1]
        start.synchronize()
        return statistics.median(self._milliseconds(*span) for span in spans) / 1000


class TorchCuda(Cuda):
    def __init__(self, torch: Any) -> None:
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        self.name, self._l2_bytes = properties.name, properties.L2_cache_size
        self.xp = torch
        self._capture_stream = torch.cuda.Stream()
        self._generator = torch.Generator("cuda").manual_seed(0)

    def random(self, shape: Sequence[int]) -> Array:
        return self.xp.randn(tuple(shape), generator=self._generator, device="cuda")

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(self.xp, dtype), copy=True)

    def _empty_like(self, array: Array) -> Array:
        return array.new_empty_strided(array.shape, array.stride())

    def _release_memory(self) -> None:
        gc.collect()
        self.xp.cuda.empty_cache()

    def _copy(self, source: Array, target: Array) -> None:
        target.copy_(source)

    def _capture(self, work: Call) -> Call:
        cuda = self.xp.cuda
        graph = cuda.CUDAGraph()
        cuda.synchronize()
        with cuda.stream(self._capture_stream):
            work()
            cuda.synchronize()
            # Not torch.cuda.graph(), which empties the allocator's cache each time.
            graph.capture_begin()
            try:
                work()
            finally:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    graph.capture_end()
        # An empty graph would be timed as the fastest of all.
        if any("Graph is empty" in str(warning.message) for warning in caught):
            raise UnavailableError("it launches nothing on the current stream")
        replay: Call = graph.replay
        return replay

    def _record_event(self) -> Any:
        event = self.xp.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))


class CupyCuda(Cuda):
    def __init__(self, cupy: Any) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
        self.name, self._l2_bytes = properties["name"].decode(), properties["l2CacheSize"]
        self.xp = cupy
        self._generator = cupy.random.RandomState(0)

    def random(self, shape: Sequence[int]) -> Array:
        return self._generator.standard_normal(tuple(shape), dtype="float32")

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(numpy_dtype(dtype))

    def _empty_like(self, array: Array) -> Array:
        size = max(
            length * stride for length, stride in zip(array.shape, array.strides, strict=True)
        )
        return self.xp.ndarray(array.shape, array.dtype, self.xp.cuda.alloc(size), array.strides)

    def _release_memory(self) -> None:
        gc.collect()
        self.xp.get_default_memory_pool().free_all_blocks()

    def _copy(self, source: Array, target: Array) -> None:
        target.data.copy_from_device_async(source.data, source.nbytes)

    def _capture(self, work: Call) -> Call:
        cuda = self.xp.cuda
        # CuPy's pool knows nothing of graphs, so the memory that one uses needs a pool of its own.
        pool, stream = cuda.MemoryPool(), cuda.Stream(non_blocking=True)
        cuda.runtime.deviceSynchronize()
        with stream, cuda.using_allocator(pool.malloc):
            work()
            stream.synchronize()
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()

        def replay(keep_alive: object = (pool, stream)) -> None:
            graph.launch()

        return replay

    def _record_event(self) -> Any:
        event = self.xp.cuda.Event()
        event.record()
        return event

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(self.xp.cuda.get_elapsed_time(start, end))


def open_cuda() -> Cuda:
    """The current GPU, through PyTorch or else CuPy."""
    reasons = []
    for package, device in (("torch", TorchCuda), ("cupy", CupyCuda)):
        try:
            library = importlib.import_module(package)
        except ImportError:
            reasons.append(f"{package} is not installed")
            continue
        if library.cuda.is_available():
            return device(library)
        reasons.append(f"{package} finds no GPU")
    raise UnavailableError(
        f"--device cuda needs PyTorch or CuPy for graphs and events: {', and '.join(reasons)}"
    )
