"""A WebGPU adapter as a benchmark device: many calls in a submission, timed by the wall clock."""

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
_FEWEST_CALLS, _MOST_CALLS = 8, 1024  # In a round.
_SUBMISSIONS = 8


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
        self._traffic_bytes = [source.nbytes for source, _ in buffers.traffic]
        upload = partial(normkit.asarray, device="webgpu")
        inputs = [self._on_cpu(each) for each in buffers.inputs]
        shared, x = [upload(each) for each in inputs], buffers.inputs[0]
        is_like_x = [(out.shape, out.dtype) == (x.shape, x.dtype) for out in buffers.outputs]
        outputs = [
            shared[0] if is_alike else upload(self._on_cpu(out))
            for out, is_alike in zip(buffers.outputs, is_like_x, strict=True)
        ]
        count = min(max(math.ceil(2 * _CACHE_BYTES / buffers.bytes_read), 2), _MOST_BUFFER_SETS)
        sets, own = [shared], buffers.rotating
        for _ in range(count - 1):
            sets.append([upload(each) if i in own else shared[i] for i, each in enumerate(inputs)])
        return [self.with_blank_outputs(Buffers(tuple(each), tuple(outputs))) for each in sets]

    def _on_cpu(self, array: Array) -> Array:
        return array if isinstance(self._host, Cpu) else array.cpu()

    def with_blank_outputs(self, buffers: Buffers) -> Buffers:
        # WebGPU fills a new buffer with zeros.
        return Buffers(buffers.inputs, tuple(map(_native.empty_like, buffers.outputs)))

    def turn(self, calls: Sequence[Callable[..., Any]], *, with_host: bool = True) -> Turn:
        def submit(laps: int) -> None:
            with normkit.webgpu.Recording() as recording:
                for call in [*calls] * laps:
                    call(stream=recording)

        return _turn(submit, normkit.webgpu.synchronize, len(calls), with_host)

    def copies(self, rotation: Sequence[Buffers]) -> dict[str, Turn]:
        submit = self._copier.prepare(self._traffic_bytes, len(rotation))
        # Python's encoding of the copy is slow, and would flatter normkit.
        return {"WGSL kernel": _turn(submit, self._copier.wait, len(rotation), with_host=False)}

    def recover(self) -> bool:
        gc.collect()
        try:
            # Waiting also frees the buffers that the last workload left.
            normkit.webgpu.synchronize()
            self._copier.wait()
        except Exception:
            return False
        return True


def _turn(submit: Callable[[int], None], wait: Call, calls_a_lap: int, with_host: bool) -> Turn:
    fewest, most = (math.ceil(calls / calls_a_lap) for calls in (_FEWEST_CALLS, _MOST_CALLS))

    def time_laps(laps: int) -> float:
        # As in a program that runs on, the host encodes a submission while the one before it runs.
        submissions = min(max(laps // fewest, 1), _SUBMISSIONS) if with_host else 1
        start = time.perf_counter()
        for _ in range(submissions):
            submit(laps // submissions)
        if not with_host:
            start = time.perf_counter()  # The device starts only as the submission ends.
        wait()
        return (time.perf_counter() - start) / (laps // submissions * submissions)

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
