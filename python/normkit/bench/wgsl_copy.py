"""The copy that WebGPU workloads are compared with. It shares no code or device with normkit."""

from __future__ import annotations

import importlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from normkit.bench.interfaces import UnavailableError

_QUAD = 16  # Bytes.
_WORKGROUP = 256
_SHADER = """
@group(0) @binding(0) var<storage, read> source: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> copied: array<vec4<u32>>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
  let i = id.y * grid.x * WORKGROUP + id.x;
  if (i < arrayLength(&source)) {
    copied[i] = VALUE;
  }
}
""".replace("WORKGROUP", str(_WORKGROUP))
# Some GPUs compress memory, and would copy zeros faster than data.
_NOISE = "(vec4(4 * i) + vec4(1u, 2u, 3u, 4u)) * 2654435761u"


@dataclass(frozen=True)
class _Piece:
    """As much of a tensor as one binding holds."""

    source: Any
    target: Any
    bindings: Any


class WgslCopier:
    def __init__(self, adapter_name: str) -> None:
        self._wgpu = importlib.import_module("wgpu")
        # It warns of every missing extension for windows, and would also start OpenGL.
        logging.getLogger("wgpu").setLevel(logging.ERROR)
        extras = importlib.import_module("wgpu.backends.wgpu_native.extras")
        extras.set_instance_extras(backends=["Primary"])
        adapter = self._wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        if not adapter_name.startswith(adapter.info["device"]):
            raise UnavailableError(
                f"normkit runs on {adapter_name}, but the copy would on {adapter.info['device']}"
            )
        limits = adapter.limits
        self._device = adapter.request_device_sync(required_limits=limits)
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 2**31)
        self._most_quads: int = largest // _QUAD
        self._most_workgroups: int = limits["max-compute-workgroups-per-dimension"]
        self._copy, self._fill = self._compile("source[i]"), self._compile(_NOISE)

    def prepare(self, tensor_bytes: Sequence[int], set_count: int) -> Callable[[int], None]:
        """Returns what submits so many laps through new sets of buffers, in one compute pass."""
        quads = [math.ceil(size / _QUAD) for size in tensor_bytes]
        most = self._most_quads
        sizes = [min(most, total - start) for total in quads for start in range(0, total, most)]
        sets = [[self._piece(size * _QUAD) for size in sizes] for _ in range(set_count)]
        fills = [
            _Piece(each.target, each.source, self._bind(self._fill, each.target, each.source))
            for pieces in sets
            for each in pieces
        ]
        self._submit(self._fill, fills)
        self._submit(self._copy, sets[0])
        for piece in sets[0]:
            self._check(piece)
        lap = [piece for pieces in sets for piece in pieces]
        return lambda laps: self._submit(self._copy, lap * laps)

    def wait(self) -> None:
        # The call that normkit makes. The public ways go through a thread, whose waking would be
        # timed too.
        self._device._poll_wait()

    def _compile(self, value: str) -> Any:
        module = self._device.create_shader_module(code=_SHADER.replace("VALUE", value))
        stage = {"module": module, "entry_point": "main"}
        return self._device.create_compute_pipeline(layout="auto", compute=stage)

    def _piece(self, size: int) -> _Piece:
        usage = self._wgpu.BufferUsage.STORAGE | self._wgpu.BufferUsage.COPY_SRC
        source, target = (self._device.create_buffer(size=size, usage=usage) for _ in range(2))
        return _Piece(source, target, self._bind(self._copy, source, target))

    def _bind(self, pipeline: Any, *buffers: Any) -> Any:
        entries = [
            {"binding": number, "resource": {"buffer": buffer, "offset": 0, "size": buffer.size}}
            for number, buffer in enumerate(buffers)
        ]
        layout = pipeline.get_bind_group_layout(0)
        return self._device.create_bind_group(layout=layout, entries=entries)

    def _submit(self, pipeline: Any, pieces: Sequence[_Piece]) -> None:
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        for piece in pieces:
            workgroups = math.ceil(piece.source.size / (_QUAD * _WORKGROUP))
            layers = math.ceil(workgroups / self._most_workgroups)
            compute.set_bind_group(0, piece.bindings)
            compute.dispatch_workgroups(math.ceil(workgroups / layers), layers)
        compute.end()
        self._device.queue.submit([encoder.finish()])

    def _check(self, piece: _Piece) -> None:
        source, target = (
            bytes(self._device.queue.read_buffer(buffer, buffer.size - _QUAD, _QUAD))
            for buffer in (piece.source, piece.target)
        )
        if source != target or not any(target):
            raise UnavailableError("the WGSL copy did not reach the end of its buffer")
