"""Measures the series of one type. Every width is a view of the same memory."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from normkit.bench.accuracy import PEER_TOLERANCE, Reference, require_within
from normkit.bench.cpu import Cpu
from normkit.bench.cuda import Cuda
from normkit.bench.interfaces import Array, Buffers, Peer, Workload, explain
from normkit.bench.measure import Normkit, run_once
from normkit.bench.operators import OPERATORS, random_x
from normkit.bench.results import NORMKIT
from normkit.bench.sweep.series import Scaling, Series
from normkit.bench.sweep.widths import PEER_WIDTHS, SCALED_WIDTHS, count_for, widths
from normkit.bench.timing import ROUNDS, shortlist

_ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
_PARAMETERS = {"layer_norm": 2, "rms_norm": 1, "lp_normalize": 0}
#: The reference of a wider group would take longer than all the timing.
_WIDEST_CHECKED = 2**19
#: Random values take long to draw, so a prime number of them is repeated.
_DISTINCT_VALUES = 1_000_003
_RETRIES = 3


class Sweeper:
    def __init__(
        self, device: Cpu | Cuda, op: str, dtype: str, mebibytes: int, seconds: float
    ) -> None:
        self._device, self._op, self._dtype, self._seconds = device, op, dtype, seconds
        self._elements = (mebibytes << 20) // _ELEMENT_BYTES[dtype]
        self._widths = widths(_ELEMENT_BYTES[dtype], self._elements)
        self._scaled_widths = [width for width in SCALED_WIDTHS if width in self._widths]
        sizes = (width * count_for(width, self._elements) for width in self._scaled_widths)
        most = 10 * max(self._elements, *sizes)
        values = random_x(Workload(op, op, (_DISTINCT_VALUES,), dtype, {}), device)
        repeated = device.xp.tile(values, (math.ceil(most / _DISTINCT_VALUES),))
        self._x, self._y = device.cast(repeated, dtype), device.cast(repeated, dtype)
        self._parameters = [
            device.cast(device.random((self._widths[-1],)), dtype) for _ in range(_PARAMETERS[op])
        ]
        self._own = Normkit(["out"])
        self._copy, tenfold = (self._time_copy(n * self._elements) for n in (1, 10))
        self._copy_scaling = tenfold / self._copy

    def measure(
        self, axis: str, peers: Mapping[str, Peer], announce: Callable[[str], None]
    ) -> Series:
        series = Series(self._dtype, axis)
        announce(NORMKIT)
        self._measure_widths(series, NORMKIT, self._own, self._widths)
        # A moment's disturbance can make a width look slow, but not fast.
        retries: Counter[int] = Counter()
        while doubtful := [c.width for c in series.cliffs() if retries[c.width] < _RETRIES]:
            retries.update(doubtful)
            self._measure_widths(series, NORMKIT, self._own, doubtful)
        for width in self._scaled_widths:
            try:
                series.scaling.append(self._scaling(axis, width))
            except Exception as error:
                series.untimed.setdefault(NORMKIT, {})[width] = explain(error)
        for name, peer in peers.items():
            announce(name)
            self._measure_widths(series, name, peer, sorted(PEER_WIDTHS.intersection(self._widths)))
        return series

    def _measure_widths(self, series: Series, name: str, peer: Peer, chosen: Iterable[int]) -> None:
        self._device.settle()
        for width in chosen:
            workload = self._workload(series.axis, width, count_for(width, self._elements))
            copy = self._copy * math.prod(workload.shape) / self._elements
            try:
                speed = copy / self._time(workload, peer)
            except Exception as error:
                series.untimed.setdefault(name, {})[width] = explain(error)
            else:
                speeds = series.of_copy.setdefault(name, {})
                speeds[width] = max(round(speed, 5), speeds.get(width, 0.0))

    def _scaling(self, axis: str, width: int) -> Scaling:
        count = count_for(width, self._elements)
        few = many = math.inf
        for _ in range(1 + _RETRIES):
            few = min(few, self._time(self._workload(axis, width, count), self._own))
            many = min(many, self._time(self._workload(axis, width, 10 * count), self._own))
            scaling = Scaling(width, many / few, self._copy_scaling)
            if scaling.is_linear:
                break
        return scaling

    def _workload(self, axis: str, width: int, count: int) -> Workload:
        shape, index = ((count, width), 1) if axis == "last" else ((width, count), 0)
        options = {**OPERATORS[self._op].defaults, "axis": index}
        return Workload(self._op, self._op, shape, self._dtype, options)

    def _time(self, workload: Workload, peer: Peer) -> float:
        """A peer is called in its first way, which is into the caller's buffer if it can be."""
        (width,), size = workload.normalized_shape, math.prod(workload.shape)
        x, y = (memory[:size].reshape(workload.shape) for memory in (self._x, self._y))
        buffers = Buffers((x, *(each[:width] for each in self._parameters)), (y,))
        contender = min(peer.contenders(workload), key=lambda each: each.mode != "out")
        call = contender.bind(buffers)
        _last_group(workload, y)[...] = math.nan
        (result,) = run_once(contender, call, buffers)
        if width <= _WIDEST_CHECKED:
            self._check(workload, buffers, result, is_own=peer is self._own)
        return self._device.time_long_call(call, self._seconds)

    def _check(self, workload: Workload, buffers: Buffers, result: Array, *, is_own: bool) -> None:
        x = _last_group(workload, buffers.inputs[0])
        group = dataclasses.replace(workload, shape=tuple(x.shape))
        reference = Reference(
            group, Buffers((x, *buffers.inputs[1:]), buffers.outputs), self._device
        )
        tolerance = reference.tolerance if is_own else PEER_TOLERANCE
        require_within(reference.error(_last_group(workload, result)), tolerance)

    def _time_copy(self, size: int) -> float:
        seconds = ROUNDS * self._seconds
        ways = self._device.copies([Buffers((self._x[:size],), (self._y[:size],))])
        return min(turn(seconds) for turn in shortlist(ways, seconds).values())


def _last_group(workload: Workload, array: Array) -> Array:
    return array[-1:] if workload.trailing else array[:, -1:]
