"""A copy on several threads that needs nothing but NumPy, which releases the GIL as it copies."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from threading import Thread

import numpy as np

from normkit.bench.interfaces import Array, Call, Traffic


def bind_move(*arrays: Array) -> Call:
    """Copies one source, or adds two, into the last array."""
    *sources, target = arrays
    return (
        partial(np.add, *sources, target) if sources[1:] else partial(np.copyto, target, *sources)
    )


class ThreadedCopy:
    """Each call makes all the moves. The threads live as long as the `with` block."""

    def __init__(self, moves: Traffic, threads: int) -> None:
        splits = (
            map(bind_move, *(np.array_split(array, threads) for array in move)) for move in moves
        )
        self._own_part, *self._other_parts = zip(*splits, strict=True)
        # A queue for each thread keeps a part on the core that has it in cache.
        self._orders: list[SimpleQueue[bool]] = [SimpleQueue() for _ in self._other_parts]
        self._finished: SimpleQueue[None] = SimpleQueue()

    def __enter__(self) -> ThreadedCopy:
        for orders, part in zip(self._orders, self._other_parts, strict=True):
            Thread(target=self._serve, args=(orders, part), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        for orders in self._orders:
            orders.put(False)

    def __call__(self) -> None:
        for orders in self._orders:
            orders.put(True)
        _copy(self._own_part)
        for _ in self._orders:
            self._finished.get()

    def _serve(self, orders: SimpleQueue[bool], part: Sequence[Call]) -> None:
        while orders.get():
            _copy(part)
            self._finished.put(None)


def _copy(part: Sequence[Call]) -> None:
    for move in part:
        move()
