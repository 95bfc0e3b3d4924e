"""Records a hash of every operator's results, to show that a change leaves their bits alone.

It imports nothing of this repository and uses only the released Python interface, so it runs on any
build or installation of normkit. It needs NumPy and ml_dtypes, and PyTorch for the gradients.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import normkit as nk

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
_LARGE = 2**21  # Elements. The CPU would take minutes over such inputs.
_MEDIUM = 2**16
# What longer inputs and the gradients get, beside the hard values in every type.
_ESSENTIAL = {("normal", "bf16"), ("normal", "f32"), ("nonfinite", "f16")}
# A software adapter takes about a second to compile a call's shaders.
_WEBGPU_SAMPLES = 4


@dataclass(frozen=True)
class Layout:
    """Rows and columns are normalized along axis 1. Images have their channels there."""

    kind: str
    shape: tuple[int, ...]
    #: "dense", "last" (axis 1 is the fastest) or "gaps" (every other element, on the CPU).
    order: str = "dense"

    def __str__(self) -> str:
        return f"{self.kind}-{'x'.join(map(str, self.shape))}-{self.order}"


_WIDTHS = (1, 2, 3, 7, 8, 16, 31, 32, 64, 100, 128, 255, 384, 768, 1031, 2048, 4096, 5120)
_ROWS = [(min(67, 9 + 4096 // width), width) for width in _WIDTHS]
_ROWS += [(7, 8191), (5, 16384), (2, 65537), (1, 300_000), (300, 512)]
_ROWS += [(65536, 64), (4096, 768), (1024, 4096), (300, 12289), (140, 32768), (2, 2**21)]
_COLUMNS = [(2, 5, 3), (3, 33, 17), (1, 96, 256), (2, 1000, 8), (1, 20011, 5), (1, 4096, 1024)]
_IMAGES = [(9, 8), (3, 12, 1, 1), (2, 16, 7, 7), (2, 32, 16, 16), (1, 320, 8, 8), (1, 4, 181, 182)]
_IMAGES += [(4, 320, 48, 48), (32, 96, 27, 27)]
LAYOUTS = [
    *(Layout("rows", shape) for shape in _ROWS),
    Layout("rows", (11, 200), "gaps"),
    *(Layout("columns", shape) for shape in _COLUMNS),
    *(Layout("images", shape, order) for shape in _IMAGES for order in ("dense", "last")),
]


@dataclass(frozen=True)
class Inputs:
    """The arrays of one case, all on one device. `weight32` is float32, whatever x's type."""

    x: Any
    other: Any
    weight: Any
    bias: Any
    weight32: Any
    mean: Any
    variance: Any

    def converted(self, convert: Callable[[Any], Any]) -> Inputs:
        return Inputs(**{name: convert(array) for name, array in vars(self).items()})


Calls = dict[str, Callable[[Inputs], Any]]
_ALONG: dict[str, Any] = {"axis": 1, "return_stats": True}

AXIS_CALLS: Calls = {
    "layer_norm": lambda a: nk.layer_norm(a.x, a.weight, a.bias, **_ALONG),
    "layer_norm-bare": lambda a: nk.layer_norm(a.x, axis=1, eps=0.0),
    "rms_norm": lambda a: nk.rms_norm(a.x, a.weight, **_ALONG),
    "rms_norm-offset": lambda a: nk.rms_norm(a.x, a.weight32, axis=1, weight_offset=1.0),
    "add_layer_norm": lambda a: nk.add_layer_norm(a.x, a.other, a.weight, a.bias, **_ALONG),
    "add_rms_norm": lambda a: nk.add_rms_norm(a.x, a.other, a.weight, weight_offset=1, **_ALONG),
    "lp_normalize-1": lambda a: nk.lp_normalize(a.x, p=1, axis=1, eps=1e-12),
    "lp_normalize-2": lambda a: nk.lp_normalize(a.x, axis=1),
    "moments": lambda a: nk.moments(a.x, axis=1, dtype=a.mean.dtype),
    "normalize": lambda a: nk.normalize(a.x, a.mean, a.variance, a.weight, a.bias, **_ALONG),
    "merge_moments": lambda a: nk.merge_moments(a.mean, a.variance, [*range(1, a.x.shape[0] + 1)]),
}
IMAGE_CALLS: Calls = {
    "group_norm": lambda a: nk.group_norm(a.x, 4, a.weight, a.bias, return_stats=True),
    "group_norm-silu": lambda a: nk.group_norm(a.x, 4, a.weight32, a.bias, activation="silu"),
    "instance_norm": lambda a: nk.instance_norm(a.x, a.weight, a.bias, return_stats=True),
    "batch_norm": lambda a: nk.batch_norm(a.x, None, None, a.weight, a.bias, return_stats=True),
    "batch_norm-given": lambda a: nk.batch_norm(a.x, a.mean, a.variance, a.weight, a.bias),
    "mean_variance_normalize": lambda a: nk.mean_variance_normalize(
        a.x, axis=(0, *range(2, len(a.x.shape)))
    ),
    "lrn": lambda a: nk.lrn(a.x, 5),
    "lrn-even": lambda a: nk.lrn(a.x, 12, alpha=0.5, beta=0.6, bias=2.0, even_window="torch"),
}


def _differentiable_calls(layout: Layout) -> Calls:
    import normkit.torch as nt

    width = layout.shape[1:]
    norms: Calls = {
        f"lp_normalize-{p}": partial(lambda p, a: nt.normalize(a.x, p), p) for p in (1, 2)
    }
    if layout.kind == "columns":
        return norms
    if layout.kind == "rows":
        return norms | {
            "layer_norm": lambda a: nt.layer_norm(a.x, width, a.weight, a.bias),
            "rms_norm-offset": lambda a: nt.rms_norm(a.x, width, a.weight, 1e-6, weight_offset=1.0),
            "add_layer_norm": lambda a: nt.add_layer_norm(a.x, a.other, width, a.weight, a.bias),
            "add_rms_norm": lambda a: nt.add_rms_norm(a.x, a.other, width, a.weight, 1e-6),
        }
    calls: Calls = {
        "group_norm": lambda a: nt.group_norm(a.x, 4, a.weight, a.bias),
        "group_norm-silu": lambda a: nt.group_norm(a.x, 4, a.weight, a.bias, activation="silu"),
        "batch_norm": lambda a: nt.batch_norm(a.x, None, None, a.weight, a.bias, training=True),
        "batch_norm-given": lambda a: nt.batch_norm(
            a.x, a.mean.detach(), a.variance.detach(), a.weight, a.bias
        ),
    }
    if math.prod(layout.shape[2:]) > 1:
        calls["instance_norm"] = lambda a: nt.instance_norm(a.x, None, None, a.weight, a.bias)
        calls["lrn"] = lambda a: nt.local_response_norm(a.x, 5, alpha=0.5)
    return calls


@cache
def _noise() -> Any:
    # NumPy promises never to change RandomState's streams. The length is a prime.
    return np.random.RandomState(0).standard_normal(1_000_003)


def make_inputs(layout: Layout, dtype: Any, values: str) -> Inputs:
    shape = layout.shape

    def noise(start: int, lengths: Sequence[int]) -> Any:
        return np.resize(_noise()[start : start + math.prod(lengths)], lengths)

    def placed(array: Any) -> Any:
        if layout.order == "last":
            return np.moveaxis(np.moveaxis(array, 1, -1).astype(dtype, order="C"), -1, 1)
        array = array.astype(dtype)
        return array.repeat(2, -1)[..., ::2] if layout.order == "gaps" else array

    if layout.kind == "images":
        parameters = statistics = shape[1:2]
        # Runs of channels, so that the groups of group_norm and of batch_norm are all of one sort.
        group = (np.arange(shape[1]) * 4 // shape[1] + len(shape)).reshape(
            -1, *[1] * len(shape[2:])
        )
    else:
        parameters = shape[1:2] if layout.kind == "rows" else (1, shape[1], 1)
        statistics = (shape[0], 1, *shape[2:])
        group = np.arange(math.prod(statistics)).reshape(statistics)

    x = noise(0, shape)
    if values == "hard":
        limits = ml_dtypes.finfo(dtype)
        far, huge, tiny = 0.1 / float(limits.eps), float(limits.max) / 16, float(limits.tiny)
        sorts = [(1, far), (huge, 0), (1, 0), (tiny, 0), (0, 777.7), (1, 30), (0, 0)]
        spreads, centres = np.array(sorts).T
        sort = (group + shape[1]) % len(sorts)
        x = x * spreads[sort] + centres[sort]
    elif values == "nonfinite":
        x.flat[x.size // 3], x.flat[-1] = np.nan, np.inf
    wide = np.float64 if dtype is np.float64 else np.float32
    return Inputs(
        x=placed(x),
        other=placed(noise(101, shape)),
        weight=(1 + noise(202, parameters) / 4).astype(dtype),
        bias=noise(303, parameters).astype(dtype),
        weight32=noise(404, parameters).astype(np.float32),
        mean=noise(505, statistics).astype(wide),
        variance=(0.5 + noise(606, statistics) ** 2).astype(wide),
    )


def digest(results: Any) -> str:
    """One hash for each result, so that a comparison shows which of them changed."""
    hashes = []
    for result in results if isinstance(results, tuple | list) else [results]:
        array = np.asarray(result.numpy() if isinstance(result, nk.Array) else result, order="C")
        state = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
        state.update(array.reshape(-1).view(np.uint8).data)
        hashes.append(state.hexdigest()[:12])
    return " ".join(hashes)


def _as_leaf(device: str, array: Any) -> Any:
    import torch

    # PyTorch doesn't know ml_dtypes, so the bits travel as integers.
    tensor = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return tensor.view(getattr(torch, array.dtype.name)).to(device).requires_grad_()


def _gradients(call: Callable[[Inputs], Any], inputs: Inputs) -> list[Any]:
    import torch

    results = call(inputs)
    results = results if isinstance(results, tuple) else (results,)
    leaves = list(vars(inputs).values())
    upstream = [inputs.other.detach()] * len(results)
    found = torch.autograd.grad(results, leaves, upstream, allow_unused=True)
    tensors = [each.detach().cpu() for each in (results[0], *found) if each is not None]
    return [(t.view(torch.int16) if t.dtype is torch.bfloat16 else t).numpy() for t in tensors]


def _webgpu_sample() -> set[str]:
    """The same few layouts and types of each call in every run."""
    chosen: set[str] = set()
    for calls in (AXIS_CALLS, IMAGE_CALLS):
        layouts = [each for each in LAYOUTS if (each.kind == "images") == (calls is IMAGE_CALLS)]
        layouts = [each for each in layouts if math.prod(each.shape) < _LARGE]
        for call in calls:
            names = (f"{call}/{t}/{layout}" for t in ("f16", "bf16", "f32") for layout in layouts)
            chosen.update(sorted(names, key=lambda n: zlib.crc32(n.encode()))[:_WEBGPU_SAMPLES])
    return chosen


def record(
    targets: Sequence[str], pattern: str, *, everything: bool, gradients: bool
) -> Iterator[tuple[str, str]]:
    """Yields each case's name, target/direction/call/type/layout/values, and its hashes."""
    sample = _webgpu_sample()
    for layout, type_name, values in product(LAYOUTS, TYPES, ("normal", "hard", "nonfinite")):
        size = math.prod(layout.shape)
        # The hard values have ordinary groups among them.
        essential = values == "hard" or (values, type_name) in _ESSENTIAL
        if size > _MEDIUM and not (essential or everything):
            continue
        host = cache(partial(make_inputs, layout, TYPES[type_name], values))
        for target in targets:
            device = target if target in ("cuda", "webgpu") else "cpu"
            if size >= _LARGE and device != "cuda" and not everything:
                continue
            if device == "webgpu" and type_name == "f64":
                continue
            if device == "cpu":
                nk.set_instruction_set(target)
            forward = IMAGE_CALLS if layout.kind == "images" else AXIS_CALLS
            upload = np.asarray if device == "cpu" else partial(nk.asarray, device=device)
            directions: list[tuple[str, Calls, Any]] = [("forward", forward, upload)]
            if gradients and device != "webgpu" and (essential or everything):
                backward = {
                    n: partial(_gradients, c) for n, c in _differentiable_calls(layout).items()
                }
                directions.append(("backward", dict(backward), partial(_as_leaf, device)))
            for direction, calls, convert in directions:
                inputs = None
                for call_name, call in calls.items():
                    case = f"{call_name}/{type_name}/{layout}"
                    name = f"{target}/{direction}/{case}/{values}"
                    sampled = device != "webgpu" or everything or case in sample
                    if sampled and fnmatchcase(name, pattern):
                        inputs = inputs or host().converted(convert)
                        yield name, digest(call(inputs))


def compare(earlier: dict[str, str], now: dict[str, str]) -> bool:
    """Prints what differs. Cases that only one run has are counted, and are no difference."""
    shared = earlier.keys() & now.keys()
    differing = sorted(name for name in shared if earlier[name] != now[name])
    for name in differing:
        print(f"{name}: was {earlier[name]}, is {now[name]}")
    for label, names in (
        ("Differing", differing),
        ("Only in the earlier run", earlier.keys() - shared),
        ("Only in this run", now.keys() - shared),
    ):
        if counts := Counter("/".join(name.split("/")[:2]) for name in sorted(names)):
            print(f"{label}: {', '.join(f'{n} of {group}' for group, n in counts.items())}")
    print(f"{len(shared) - len(differing)} of {len(shared)} shared cases have the same bits.")
    return bool(shared) and not differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the hashes here")
    parser.add_argument("--compare", type=Path, metavar="FILE", help="an earlier run's hashes")
    parser.add_argument(
        "--on",
        nargs="+",
        metavar="TARGET",
        help="some of cpu, an instruction set, cuda and webgpu (default: all that are present)",
    )
    parser.add_argument("--only", default="*", metavar="PATTERN", help="such as '*/lrn*/f16/*'")
    parser.add_argument("--no-gradients", action="store_true", help="run without PyTorch")
    parser.add_argument(
        "--all", action="store_true", help="every case on every target, which can take hours"
    )
    args = parser.parse_args()
    earlier = args.compare and json.loads(args.compare.read_text())

    names = args.on or [backend.name for backend in nk.backends() if backend.devices]
    targets = [t for name in names for t in (nk.instruction_sets() if name == "cpu" else [name])]
    with np.errstate(all="ignore"):
        hashes = dict(
            record(targets, args.only, everything=args.all, gradients=not args.no_gradients)
        )
    print(f"Hashed {len(hashes)} cases on {', '.join(targets)}, with {Path(nk.__file__).parent}.")
    if args.json:
        args.json.write_text(json.dumps(hashes, indent=0, sort_keys=True) + "\n")
    return 0 if (compare(earlier, hashes) if args.compare else hashes) else 1


if __name__ == "__main__":
    sys.exit(main())
