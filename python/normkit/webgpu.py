"""Batches and awaits the calls on arrays from `asarray(a, device="webgpu")`."""

import importlib.util
import os
import sys

from normkit import _native
from normkit._native import Recording

__all__ = ["Recording", "synchronize"]


def synchronize() -> None:
    """Wait for every submitted WebGPU call. Raises RuntimeError if the device has failed."""
    _native.synchronize_webgpu()


def _offer_packaged_library() -> None:
    """Name the wgpu package's copy of wgpu-native, which is loaded on first use."""
    try:
        spec = importlib.util.find_spec("wgpu")  # Importing it would be slow.
    except (ImportError, ValueError):  # An import hook forbids it, or a mock stands in for it.
        return
    pattern = {"darwin": "lib{}.dylib", "win32": "{}.dll"}.get(sys.platform, "lib{}.so")
    name = pattern.format("wgpu_native-release")
    for folder in (spec and spec.submodule_search_locations) or ():
        # Not pathlib, whose import takes milliseconds.
        path = os.path.join(folder, "resources", name)  # noqa: PTH118
        if os.access(path, os.R_OK):
            _native.set_wgpu_library_path(os.fsencode(path))
            return


_offer_packaged_library()
