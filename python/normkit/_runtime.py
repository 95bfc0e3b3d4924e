"""Process-wide settings, and what this build can do on this machine."""

from dataclasses import dataclass

from normkit import _native


@dataclass(frozen=True)
class DeviceInfo:
    """A device that normkit can run on."""

    device: str
    """What `asarray` takes: "cpu", "cuda:0", "webgpu"."""
    name: str
    """The model: "NVIDIA H100 80GB HBM3 (sm_90)"."""
    memory_bytes: int
    """0 for the CPU and WebGPU."""


@dataclass(frozen=True)
class BackendInfo:
    """A back end, usable or not."""

    name: str
    """One of "cpu", "cuda" and "webgpu"."""
    devices: tuple[DeviceInfo, ...]
    """The usable devices."""
    unavailable_reason: str | None
    """Why there is no usable device, or None if there is one."""


def backends() -> list[BackendInfo]:
    """Return every back end, with its devices or the reason why it has none."""
    return [
        BackendInfo(name, tuple(DeviceInfo(*device) for device in devices), reason or None)
        for name, devices, reason in _native.backends()
    ]


def set_num_threads(n: int) -> None:
    """Limit CPU calls to `n` threads, the caller's among them. Results don't depend on `n`."""
    _native.set_num_threads(n)


def get_num_threads() -> int:
    """Return how many threads a CPU call may use.

    The default is NORMKIT_NUM_THREADS, or else the cores that affinity and the cgroup allow.
    """
    return _native.get_num_threads()


def instruction_sets() -> list[str]:
    """Return the instruction sets that both this build and this processor have, best first.

    They are some of "avx512", "avx2", "neon" and "baseline".
    """
    return _native.instruction_sets()


def set_instruction_set(name: str) -> None:
    """Make CPU calls use one of `instruction_sets()`."""
    _native.set_instruction_set(name)


def get_instruction_set() -> str:
    """Return the instruction set in use: by default NORMKIT_INSTRUCTION_SET, or else the best."""
    return _native.get_instruction_set()
