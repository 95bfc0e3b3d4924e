"""The time of the nodes that two sessions don't share, from the runtime's profiler."""

from __future__ import annotations

import json
import statistics
from collections import defaultdict
from pathlib import Path

#: A provider, an operator and its inputs' shapes. Names won't do: the runtime numbers its own anew.
Kind = tuple[str, str, str]
#: For each kind of node: how many run in a call, and the median microseconds of one.
Profile = dict[Kind, tuple[float, float]]


def read_profile(file: Path, calls: int) -> Profile:
    durations = defaultdict(list)
    for event in json.loads(file.read_bytes()):
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            details = event["args"]
            kind = (details["provider"], details["op_name"], str(details.get("input_type_shape")))
            durations[kind].append(event["dur"])
    return {kind: (len(own) / calls, statistics.median(own)) for kind, own in durations.items()}


def unshared_microseconds(own: Profile, other: Profile) -> float:
    return sum(
        max(0.0, count - other.get(kind, (0.0, 0.0))[0]) * microseconds
        for kind, (count, microseconds) in own.items()
    )
