"""The shapes of a sweep."""

from __future__ import annotations

import itertools
import math

_WIDEST_POWER = 22
#: The bytes of a row at which the CUDA schedule changes (src/cuda/tuning.hpp): five teams of
#: threads, the most that a block holds, and the most that a cluster does. The most that the grid
#: holds depends on the device. The other boundaries are powers of two, or three times one.
_BOUNDARY_BYTES = (10752, 14336, 21504, 28672, 57344, 90112, 720896)
_PACK_BYTES = 16

PEER_WIDTHS = frozenset(2**power for power in range(0, _WIDEST_POWER + 1, 2))
#: Where ten times the rows are timed too.
SCALED_WIDTHS = (3, 768, 4096, 2**20)


def widths(element_bytes: int, elements: int) -> list[int]:
    """In ascending order, and none wider than the whole tensor."""
    powers = [2**power for power in range(_WIDEST_POWER + 1)]
    boundaries = [each // element_bytes for each in _BOUNDARY_BYTES]
    chosen = {width + step for width in powers + boundaries for step in (-1, 0, 1)}
    chosen |= {width + _PACK_BYTES // element_bytes for width in boundaries}
    chosen |= {width for power in powers for width in (3 * power, _prime_above(3 * power))}
    return sorted(width for width in chosen if 1 <= width <= min(powers[-1], elements))


def count_for(width: int, elements: int) -> int:
    """About as many groups as make up `elements`, and at most a third more.

    It has three significant bits, so that along the first axis only the width is ever odd.
    """
    unit = 1 << max((elements // width).bit_length() - 3, 0)
    return round(elements / width / unit) * unit


def _prime_above(number: int) -> int:
    candidates = itertools.count(number + 1)
    return next(n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1)))
