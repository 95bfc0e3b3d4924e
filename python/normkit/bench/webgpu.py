"""A WebGPU adapter as a benchmark device: many calls in one submission, timed by the wall clock."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import normkit
from normkit import _native
from normkit.bench.cpu import Cpu
from normkit.bench.cuda import TorchCuda
from normkit.bench.interfaces import Array, Buffers, Call, Mode, Turn, UnavailableError
from normkit.bench.wgsl_copy import WgslCopier

_CACHE_BYTES = 64 * 2**20  # WebGPU doesn't tell. An H100's L2 has 50 MiB.
_MOST_BUFFER_SETS = 1024
_FEWEST_CALLS, _MOST_CALLS = 8, 1024  # In a submission.


class WebGpu:
    """Inputs and references are made by `host`, since WebGPU has no array library or float64."""

    backend = "webgpu"
    # A recording keeps every result that it allocates, so a long one would exhaust the memory.
    modes: tuple[Mode, ...] = ("out",)

    def __init__(self, name: str, host: Cpu | TorchCuda, copier: WgslCopier) -> None:
        self.name, self.xp = name, host.xp
        self._host, self._copier = host, copier
        self._traffic_bytes: list[int] = []

    def random(self, shape: Sequence[int]) -> Array:
        return self._host.random(shape)

    def cast(self, array: Array, dtype: str) -> Array:
        return self._host.cast(array, dtype)

    def readable(self, result: Array) -> Array:
        if isinstance(self._host, Cpu):
            return result.numpy()
        return self.xp.from_dlpack(normkit.asarray(result, device="cpu")).cuda()

    def rotation(self, buffers: Buffers) -> list[Buffers]:
        on_cpu = [each if isinstance(self._host, Cpu) else each.cpu() for each in buffers.inputs]
        sources, parameters = on_cpu[: len(buffers.outputs)], on_cpu[len(buffers.outputs) :]
        self._traffic_bytes = [source.nbytes for source in sources]
        count = math.ceil(2 * _CACHE_BYTES / sum(self._traffic_bytes))
        upload = partial(normkit.asarray, device="webgpu")
        parameters = [upload(parameter) for parameter in parameters]
        rotation = []
        for _ in range(min(max(count, 2), _MOST_BUFFER_SETS)):
            twins = [upload(source) for source in sources]
            rotation.append(Buffers((*twins, *parameters), tuple(map(_native.empty_like, twins))))
        return rotation

    def with_blank_outputs(self, buffers: Buffers) -> Buffers:
        # WebGPU fills a new buffer with zeros.
        return Buffers(buffers.inputs, tuple(map(_native.empty_like, buffers.outputs)))

    def turn(self, calls: Sequence[Callable[..., Any]]) -> Turn:
        def submit(laps: int) -> None:
            with normkit.webgpu.Recording() as recording:
                for call in [*calls] * laps:
                    call(stream=recording)

        return _turn(submit, normkit.webgpu.synchronize, len(calls))

    def copies(self, rotation: Sequence[Buffers]) -> dict[str, Turn]:
        submit = self._copier.prepare(self._traffic_bytes, len(rotation))
        return {"WGSL kernel": _turn(submit, self._copier.wait, len(rotation))}

    def recover(self) -> bool:
        gc.collect()
        try:
            # Waiting also frees the buffers that the last workload left.
            normkit.webgpu.synchronize()
            self._copier.wait()
        except Exception:
            return False
        return True


def _turn(submit: Callable[[int], None], wait: Call, calls_a_lap: int) -> Turn:
    def time_laps(laps: int) -> float:
        # The clock starts once the work is queued. Until then the host is encoding it, and the
        # device is idle.
        submit(laps)
        start = time.perf_counter()
        wait()
        return (time.perf_counter() - start) / laps

    fewest, most = (math.ceil(calls / calls_a_lap) for calls in (_FEWEST_CALLS, _MOST_CALLS))
    time_laps(1)  # A buffer is cleared on its first use.
    estimate = time_laps(fewest)

    def take_turn(seconds: float) -> float:
        return time_laps(min(max(math.ceil(seconds / estimate), fewest), most)) / calls_a_lap

    return take_turn


def open_webgpu() -> WebGpu:
    try:
        normkit.asarray(np.zeros(1, np.float32), device="webgpu")
    except RuntimeError as error:
        raise UnavailableError(f"--device webgpu: {error}") from error
    if not importlib.util.find_spec("wgpu"):
        raise UnavailableError("--device webgpu needs the package wgpu, which runs the copy")
    (device,) = next(each.devices for each in normkit.backends() if each.name == "webgpu")
    return WebGpu(device.name, _open_host(device.name), WgslCopier(device.name))


def _open_host(adapter_name: str) -> Cpu | TorchCuda:
    """NumPy takes many seconds over the float64 reference of a standard workload."""
    if "NVIDIA" in adapter_name and importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        if torch.cuda.is_available():
            return TorchCuda(torch)
    return Cpu(threads=1)
