"""Runs the normalization nodes of an unchanged ONNX model on normkit, inside ONNX Runtime.

session = normkit.onnxruntime.InferenceSession("model.onnx")
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

__all__ = ["PROVIDER", "InferenceSession", "library_path", "register", "taken_nodes"]

#: The execution provider's name.
PROVIDER = "NormkitExecutionProvider"

_OLDEST_RUNTIME = (1, 24)
_RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"
_FUSE = f"ep.{PROVIDER.lower()}.fuse"
_loading = threading.Lock()


def library_path() -> Path:
    """Return the plug-in's shared library, which hosts in other languages can load too."""
    path = Path(__file__).with_name("libnormkit_onnxruntime.so")
    if not path.exists():
        raise RuntimeError(
            "normkit was built without its ONNX Runtime plug-in, which needs the headers of ONNX "
            "Runtime 1.24 or newer. Install conda-forge's onnxruntime-cpp, or unpack a release of "
            "ONNX Runtime, and install normkit again with that folder in CMAKE_PREFIX_PATH. In a "
            "checkout, `./dev pack python` fetches the headers and builds such a wheel."
        )
    return path


def register(options: Any, *, fuse: bool | None = None) -> Any:
    """Add the plug-in to an `onnxruntime.SessionOptions`, unless it is there, and return that.

    Pass no `providers` to a session with these options: they would replace the plug-in.

    `fuse` says whether to take groups of nodes, besides single ones. The default is to, unless the
    options ask for the optimized model to be saved, which the runtime can't do with such groups.
    """
    if not isinstance(options, onnxruntime.SessionOptions):
        raise TypeError(
            f"register: options has type {type(options).__name__}, but must be SessionOptions"
        )
    devices = _devices()
    if fuse is None:
        fuse = _entry(options, _FUSE) != "0" and not options.optimized_model_filepath
    setting = str(int(fuse))
    if (earlier := _entry(options, _FUSE)) is None:
        options.add_provider_for_devices(devices, {"fuse": setting})
    elif earlier != setting:
        options.add_session_config_entry(_FUSE, setting)
    if _entry(options, _RECORD_ASSIGNMENT) is None:
        options.add_session_config_entry(_RECORD_ASSIGNMENT, "1")
    return options


def InferenceSession(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: Any = None,
    providers: Sequence[str | tuple[str, Any]] | None = None,
    provider_options: Sequence[Any] | None = None,
    **keywords: Any,
) -> Any:
    """Return an `onnxruntime.InferenceSession` with the plug-in, before the runtime's CPU provider.

    The plug-in is added to `sess_options`. An error is raised as it is, where the runtime's own
    default would try again without the plug-in.
    """
    names = [each if isinstance(each, str) else each[0] for each in providers or ()]
    if others := [name for name in names if name not in (PROVIDER, "CPUExecutionProvider")]:
        raise ValueError(
            f"InferenceSession: providers holds {others[0]!r}, but the plug-in goes only with "
            "CPUExecutionProvider. To add others, use `register` and `SessionOptions.add_provider`."
        )
    pairs = (each for each in providers or () if not isinstance(each, str))
    if any(provider_options or ()) or any(settings for _, settings in pairs):
        raise ValueError(
            "InferenceSession: a provider has options, but must have none. Use `register`, and "
            "the session's options."
        )
    options = register(onnxruntime.SessionOptions() if sess_options is None else sess_options)
    keywords.setdefault("enable_fallback", False)
    return onnxruntime.InferenceSession(path_or_bytes, options, **keywords)


def taken_nodes(session: Any) -> list[list[tuple[str, str]]]:
    """Return the name and operator of each node that runs on normkit, in a list for each kernel."""
    groups = session.get_provider_graph_assignment_info()
    if not groups:
        raise RuntimeError(
            "taken_nodes: the runtime has recorded no nodes, as it never does for its .ort format"
        )
    return [
        [(node.name, node.op_type) for node in group.get_nodes()]
        for group in groups
        if group.ep_name == PROVIDER
    ]


def _entry(options: Any, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def _devices() -> list[Any]:
    """Load the library once, and return the devices that it offers."""
    version = onnxruntime.__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_RUNTIME:
        raise RuntimeError(f"normkit: ONNX Runtime is {version}, but must be 1.24 or newer")

    def offered() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]

    with _loading:
        if not offered():
            onnxruntime.register_execution_provider_library(PROVIDER, str(library_path()))
        return offered()[:1]
