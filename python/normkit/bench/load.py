"""Notices other processes at work. Beside one, an OpenMP peer can take 1,000 times as long."""

from __future__ import annotations

import os
import time
from pathlib import Path

_STAT = Path("/proc/stat")
_SHORTEST_SPAN = 0.5  # Seconds. The kernel counts in hundredths.


class OtherLoad:
    """Watches the cores that this process may use, from its creation on."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._used_at_start = _seconds_used_by_others()

    def cores(self) -> float | None:
        """How many were busy with other processes, on average; None if that can't be told."""
        span, used = time.perf_counter() - self._start, _seconds_used_by_others()
        if used is None or self._used_at_start is None or span < _SHORTEST_SPAN:
            return None
        return max(0.0, (used - self._used_at_start) / span)


def _seconds_used_by_others() -> float | None:
    if not (hasattr(os, "sched_getaffinity") and _STAT.exists()):
        return None
    usable = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    lines = map(str.split, _STAT.read_text().splitlines())
    # The first three counts are user, nice and system time.
    ticks = sum(sum(map(int, counts[:3])) for name, *counts in lines if name in usable)
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
