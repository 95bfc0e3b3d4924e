"""Times one-node models of the CPU workloads with the plug-in and without."""

from __future__ import annotations

import statistics
import sys

import onnxruntime

from normkit.bench.cpu import Cpu
from normkit.bench.interfaces import MODES
from normkit.bench.measure import measure
from normkit.bench.peers.onnx_runtime import OnnxRuntime
from normkit.bench.tables import format_left_out, format_ratio, format_table
from normkit.bench.workloads import standard

_STOCK, _PLUGIN = "runtime", "plug-in"


def compare(threads: int, seconds: float) -> int:
    device = Cpu(threads)
    peers = {_STOCK: OnnxRuntime(threads), _PLUGIN: OnnxRuntime(threads, has_plugin=True)}
    print(f"ONNX Runtime {onnxruntime.__version__} on {device.name}, {threads} threads\n")
    rows, ratios, left_out, status = [], [], {}, 0
    for workload in standard("cpu", [])[0]:
        try:
            peers[_STOCK].contenders(workload)
        except Exception as error:
            left_out[workload.name] = str(error)
            continue
        print(workload.name, file=sys.stderr, flush=True)
        result = measure(workload, device, peers, seconds, lambda _: None)
        timings = [result.timing(name, mode) for mode in MODES for name in peers]
        times = [timing.microseconds for timing in timings if timing]
        if len(times) < len(timings):
            reasons = (f"{name}: {why}" for name, why in result.untimed.items())
            left_out[workload.name] = result.failure or "; ".join(reasons)
            status = status or int(_STOCK not in result.untimed)
            continue
        ratios.append(own := (times[0] / times[1], times[2] / times[3]))
        cells = [f"{each:.1f}" for each in times]
        rows.append(
            [workload.name, *cells[:2], format_ratio(own[0]), *cells[2:], format_ratio(own[1])]
        )
    if ratios:
        bound, allocating = map(statistics.geometric_mean, zip(*ratios, strict=True))
        rows.append(
            ["geometric mean", "", "", format_ratio(bound), "", "", format_ratio(allocating)]
        )
    header = ["workload", "bound µs", _PLUGIN, "× runtime", "run µs", _PLUGIN, "× runtime"]
    print(f"{format_table(header, rows)}\n\n{format_left_out(left_out)}")
    return status
