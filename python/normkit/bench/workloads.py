"""Chooses the workloads to run: some of the standard ones, or the user's own."""

from __future__ import annotations

import argparse
import importlib.util
import json
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

from normkit.bench.gradients import GRADIENTS
from normkit.bench.interfaces import UnavailableError, Workload
from normkit.bench.operators import OPERATORS

_OWN_WORKLOAD_FLAGS = (
    "op",
    "shape",
    "dtype",
    "axis",
    "p",
    "size",
    "groups",
    "activation",
    "channels_last",
    "backward",
)
_NO_WEBGPU_GRADIENTS = "gradients need cpu or cuda"


def choose(args: argparse.Namespace) -> tuple[list[Workload], dict[str, str]]:
    """Returns the workloads to run, and the reason for each standard one that is left out."""
    own = {flag: getattr(args, flag) for flag in _OWN_WORKLOAD_FLAGS}
    own = {flag: value for flag, value in own.items() if value is not None}
    if not own:
        return standard(args.device, args.names, args.set)
    if args.names or args.set != "operators":
        raise UnavailableError("give either workload names or --op and --shape, not both")
    if "op" not in own or "shape" not in own:
        raise UnavailableError("a workload of your own needs both --op and --shape")
    if "backward" in own and args.device == "webgpu":
        raise UnavailableError(f"--device is webgpu, but {_NO_WEBGPU_GRADIENTS}")
    if "axis" in own:
        own["axis"] = own["axis"][0] if len(own["axis"]) == 1 else tuple(own["axis"])
    return [_workload(name=own["op"], **own)], {}


def _read(name: str) -> Any:
    return json.loads(resources.files("normkit.bench").joinpath(name).read_bytes())


def _layers(chosen_set: str, device: str) -> list[dict[str, Any]]:
    """On the CPU a layer is float32, unless its "cpu" says otherwise or, being null, omits it."""
    entries = []
    for layer in _read(f"sets/{chosen_set}.json"):
        on_cpu, has_both_layouts = layer.pop("cpu", {}), layer.pop("both_layouts", False)
        if device == "cpu" and on_cpu is None:
            continue
        if device == "webgpu":  # Its arrays are dense.
            for member in ("row", "in_place"):
                layer.get("neighbours", {}).pop(member, None)
        entry = {"dtype": "bfloat16", "training": chosen_set == "training", **layer}
        entries.append(entry | {"dtype": "float32", **on_cpu} if device == "cpu" else entry)
        if has_both_layouts:
            entries.append(entries[-1] | {"name": f"{entry['name']}-nhwc", "channels_last": True})
    return entries


def standard(
    device: str, patterns: list[str], chosen_set: str = "operators"
) -> tuple[list[Workload], dict[str, str]]:
    if chosen_set == "operators":
        entries = _read("workloads.json")["cpu" if device == "cpu" else "gpu"]
    else:
        entries = _layers(chosen_set, device)
    for pattern in patterns:
        if not any(fnmatchcase(entry["name"], pattern) for entry in entries):
            raise UnavailableError(f"no {device} workload matches {pattern!r}; --list shows them")

    workloads, left_out = [], {}
    for entry in entries:
        if patterns and not any(fnmatchcase(entry["name"], pattern) for pattern in patterns):
            continue
        if (entry.get("backward") or entry.get("training")) and device == "webgpu":
            left_out[entry["name"]] = _NO_WEBGPU_GRADIENTS
        elif entry.get("training") and importlib.util.find_spec("torch") is None:
            left_out[entry["name"]] = "training needs PyTorch, which is not installed"
        else:
            workloads.append(_workload(**entry))
    if not workloads:
        reasons = {why: name for name, why in reversed(left_out.items())}
        raise UnavailableError("; ".join(f"{name}: {why}" for why, name in reasons.items()))
    return workloads, left_out


def _workload(
    name: str,
    op: str,
    shape: Any,
    dtype: str = "float32",
    channels_last: bool = False,
    backward: bool = False,
    training: bool = False,
    dy: Any = "like x",
    neighbours: Any = (),
    **options: Any,
) -> Workload:
    if op not in OPERATORS:
        raise UnavailableError(f"--op is {op!r}, but must be one of {', '.join(OPERATORS)}")
    if backward and op not in GRADIENTS:
        raise UnavailableError(f"{op} has no gradients, and takes no --backward")
    defaults = OPERATORS[op].defaults
    for option in options:
        if option not in defaults:
            raise UnavailableError(f"{op} takes no --{option}")
    options = {**defaults, **options}
    workload = Workload(
        name,
        op,
        tuple(shape),
        dtype,
        options,
        channels_last,
        backward,
        training,
        dy,
        dict(neighbours),
    )
    if channels_last and len(shape) < 3:
        raise UnavailableError(f"shape is {shape}, but --channels-last needs 3 axes or more")
    if "axis" in defaults:
        _check_axes(workload)
    else:
        _check_channels(workload)
    return workload


def _check_axes(workload: Workload) -> None:
    axis, shape = workload.options["axis"], workload.shape
    axes = axis if isinstance(axis, tuple) else (axis,)
    if not all(-len(shape) <= a < len(shape) for a in axes) or len(set(workload.axes)) < len(axes):
        raise UnavailableError(f"axis is {axis}, but must name distinct axes of shape {shape}")
    if workload.op == "lrn" and len(axes) > 1:
        raise UnavailableError(f"axis is {axis}, but lrn takes one axis")


def _check_channels(workload: Workload) -> None:
    groups, shape = workload.options.get("groups", 1), workload.shape
    if len(shape) < 2:
        raise UnavailableError(f"shape is {shape}, but {workload.op} needs (N, C, ...)")
    if shape[1] % groups:
        raise UnavailableError(f"groups is {groups}, but must divide the {shape[1]} channels")
