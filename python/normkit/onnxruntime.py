"""Runs the normalization nodes of an unchanged ONNX model on normkit, inside ONNX Runtime.

session = normkit.onnxruntime.InferenceSession("model.onnx")
"""

from __future__ import annotations

import mmap
import os
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

__all__ = ["PROVIDER", "InferenceSession", "library_path", "register", "taken_nodes"]

#: The execution provider's name.
PROVIDER = "NormkitExecutionProvider"

_OLDEST_RUNTIME = (1, 24)
_RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"
_FUSE = f"ep.{PROVIDER.lower()}.fuse"
_DISABLED_PASSES = "optimization.disable_specified_optimizers"
# The one fusion of norms that comes before the plug-in sees the graph, and so can't be kept from
# what only looks like a LayerNorm. It acts from the opset that has LayerNormalization.
_EARLY_FUSION = "LayerNormFusionL1"
_EARLY_FUSION_OPSET = 17
# The runtime ignores unknown names. This one tells our part of the list from the user's.
_OUR_DISABLED_PASSES = f";{PROVIDER};{_EARLY_FUSION}"
_loading = threading.Lock()


def library_path() -> Path:
    """Return the plug-in's shared library, which hosts in other languages can load too."""
    # The name has "lib" and ".so", but on Windows ".dll", and "lib" only from MinGW.
    path = next(Path(__file__).parent.glob("*normkit_onnxruntime.*"), None)
    if path is None:
        raise RuntimeError(
            "normkit was built without its ONNX Runtime plug-in, which needs the headers of ONNX "
            "Runtime 1.24 or newer. Install conda-forge's onnxruntime-cpp, or unpack a release of "
            "ONNX Runtime, and install normkit again with that folder in CMAKE_PREFIX_PATH and "
            "with NORMKIT_ONNXRUNTIME=ON."
        )
    return path


def register(options: Any, *, fuse: bool | None = None) -> Any:
    """Add the plug-in to an `onnxruntime.SessionOptions`, unless it is there, and return that.

    Pass no `providers` to a session with these options: they would replace the plug-in.

    `fuse` says whether to take groups of nodes, besides single ones. The default is to, unless the
    options ask for the optimized model to be saved, which the runtime can't do with such groups.

    It also adds a pass to "optimization.disable_specified_optimizers", so set that entry first.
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
    if _OUR_DISABLED_PASSES not in (disabled := _entry(options, _DISABLED_PASSES) or ""):
        options.add_session_config_entry(_DISABLED_PASSES, disabled + _OUR_DISABLED_PASSES)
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
    # The keyword replaces the options' list only if it isn't empty, hence the provider's name.
    listed = (_entry(options, _DISABLED_PASSES) or "").replace(_OUR_DISABLED_PASSES, "")
    disabled = {PROVIDER, *listed.split(";"), *(keywords.pop("disabled_optimizers", None) or ())}

    def open_without(passes: set[str]) -> Any:
        return onnxruntime.InferenceSession(
            path_or_bytes, options, disabled_optimizers=passes, **keywords
        )

    session = open_without(disabled | {_EARLY_FUSION})
    if (
        _EARLY_FUSION in disabled
        or options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        or _entry(options, _RECORD_ASSIGNMENT) != "1"
        or not _has_only_true_layer_norms_left(session)
        or _opset_of(path_or_bytes) < _EARLY_FUSION_OPSET
    ):
        return session
    del session  # Or the weights would be in memory twice.
    return open_without(disabled)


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


def _has_only_true_layer_norms_left(session: Any) -> bool:
    """Whether there may be written-out LayerNorms, and the plug-in has vouched for them all.

    It takes the Mul of each that it doubts, and doesn't judge those that it makes groups of.
    """
    own: set[str] = set()
    left: set[str] = set()
    for group in session.get_provider_graph_assignment_info():
        (own if group.ep_name == PROVIDER else left).update(n.op_type for n in group.get_nodes())
    return left >= {"ReduceMean", "Sub", "Pow", "Sqrt", "Div"} and not own & {"Mul", "Sqrt"}


def _opset_of(model: str | bytes | os.PathLike[str]) -> int:
    """Return the version of ONNX's own operators that a model imports. It skips the graph."""
    if isinstance(model, bytes):
        return _imported_opset(model)
    with Path(model).open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped:
        return _imported_opset(mapped)


def _imported_opset(model: bytes | mmap.mmap) -> int:
    opset_import, domain, version = 8, 1, 2  # Field numbers in onnx.proto.
    for number, start, end in _fields(model, 0, len(model)):
        if number == opset_import:
            fields = {n: (first, last) for n, first, last in _fields(model, start, end)}
            if model[slice(*fields.get(domain, (0, 0)))] in (b"", b"ai.onnx") and version in fields:
                return _varint(model, fields[version][0])[0]
    return 0


def _fields(data: bytes | mmap.mmap, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yield the number of each field of a Protocol Buffers message, and where its value lies."""
    while at < end:
        key, start = _varint(data, at)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            at = _varint(data, start)[1]
        elif wire_type == 2:
            length, start = _varint(data, start)
            at = start + length
        else:
            at = start + (8 if wire_type == 1 else 4)
        yield number, start, at


def _varint(data: bytes | mmap.mmap, start: int) -> tuple[int, int]:
    """Return the value, and where it ends."""
    end = next(at for at in range(start, len(data)) if data[at] < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[start:end])), end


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
