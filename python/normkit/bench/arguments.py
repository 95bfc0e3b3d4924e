"""The command line of `normkit bench`."""

from __future__ import annotations

import argparse
import math
import re
from pathlib import Path

DTYPES = ("float16", "bfloat16", "float32", "float64")
DEVICE_PEERS = {
    "cpu": ("torch", "torch-compile", "onnxruntime", "onednn"),
    "cuda": ("torch", "torch-compile", "liger", "cudnn", "quack", "flashinfer"),
    "webgpu": (),
}
PEERS = tuple(dict.fromkeys(name for names in DEVICE_PEERS.values() for name in names))
#: Those that keep compiled kernels on disk.
CACHING_PEERS = ("torch-compile", "liger", "quack", "flashinfer")
_PEER_GROUPS = {"all": PEERS, "eager": ("torch", "onnxruntime", "onednn"), "none": ()}
MODEL_MODES = ("eager", "patched", "inductor", "patched-inductor", "normkit")
DEFAULT_SECONDS = {"cpu": 0.3, "cuda": 0.05, "webgpu": 0.1}
MODEL_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options of `normkit bench` to `parser`."""
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="workloads to run, such as ln-bert or 'l2-*' (default: all)",
    )
    parser.add_argument(
        "--set",
        choices=("operators", "inference", "training", "fused", "models"),
        default="operators",
        help="operators (the default); real models' layers, at the sizes of inference, with both "
        "passes of training, or fused with their neighbours; or whole steps of models",
    )
    parser.add_argument("--list", action="store_true", help="list the workloads and stop")
    add_common_arguments(parser, list(DEFAULT_SECONDS), "all")
    parser.add_argument(
        "--seconds",
        type=parse_duration,
        metavar="S",
        help="time spent timing each implementation on each workload "
        f"(default: {', '.join(f'{s} on {device}' for device, s in DEFAULT_SECONDS.items())}; "
        f"{MODEL_SECONDS} for a model)",
    )
    parser.add_argument(
        "--jobs",
        type=parse_count,
        metavar="N",
        help="processes that compile the peers' kernels before anything is timed; with 1, each is "
        "compiled when its turn comes (default: the cores but one)",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write a chart as SVG")

    models = parser.add_argument_group("with --set models")
    models.add_argument(
        "--modes",
        type=_modes,
        default=list(MODEL_MODES),
        metavar="LIST",
        help=f"some of {','.join(MODEL_MODES)} (default: all)",
    )
    models.add_argument(
        "--model",
        action="append",
        type=_builder,
        metavar="MODULE:FUNCTION",
        help="a model of your own: the function takes the device's name, and returns a "
        "torch.nn.Module and a tuple or dict of inputs",
    )

    own = parser.add_argument_group("a workload of your own")
    own.add_argument("--op", help="the operator, such as layer_norm")
    own.add_argument("--shape", type=_shape, help="the shape of x, such as 512x768")
    own.add_argument("--dtype", choices=DTYPES, help="default: float32")
    own.add_argument("--axis", type=int, nargs="+", help="default: the operator's own")
    own.add_argument("--p", type=int, choices=(1, 2), help="lp_normalize's norm (default: 2)")
    own.add_argument("--size", type=parse_count, help="lrn's window (default: 5)")
    own.add_argument("--groups", type=parse_count, help="group_norm's groups (default: 32)")
    own.add_argument("--activation", choices=("silu",), help="after group_norm (default: none)")
    own.add_argument(
        "--channels-last",
        action="store_true",
        default=None,
        help="make axis 1 the fastest in memory",
    )
    own.add_argument(
        "--backward", action="store_true", default=None, help="time the operator's gradients"
    )


def add_common_arguments(
    parser: argparse.ArgumentParser, devices: list[str], default_peers: str
) -> None:
    """Those of every command that sets normkit beside its peers."""
    parser.add_argument("--device", choices=devices, default="cpu", help="default: cpu")
    parser.add_argument(
        "--threads",
        type=parse_count,
        metavar="N",
        help="CPU threads for normkit and for each peer (default: normkit's default)",
    )
    parser.add_argument(
        "--peers",
        type=_peers,
        default=default_peers,
        metavar="LIST",
        help="all of the device's, eager (those that compile nothing), none, or some of "
        f"{','.join(PEERS)} (default: {default_peers}); "
        "NORMKIT_BENCH_ONEDNN can name oneDNN's shared library",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure as JSON")
    parser.add_argument(
        "--verbose", action="store_true", help="log each stage, and the traceback of each failure"
    )


def chosen_peers(args: argparse.Namespace) -> tuple[str, ...]:
    if args.peers not in _PEER_GROUPS:
        return tuple(args.peers)
    return tuple(name for name in DEVICE_PEERS[args.device] if name in _PEER_GROUPS[args.peers])


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def parse_duration(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")
    return seconds


def _shape(text: str) -> tuple[int, ...]:
    return tuple(parse_count(length.strip()) for length in re.split("[x×,]", text))


def _builder(text: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise argparse.ArgumentTypeError(f"expected MODULE:FUNCTION, got {text!r}")
    return text


def _modes(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in MODEL_MODES]:
        raise argparse.ArgumentTypeError(
            f"unknown mode {unknown[0]!r}; expected some of {','.join(MODEL_MODES)}"
        )
    return list(dict.fromkeys(text.split(",")))


def _peers(text: str) -> tuple[str, ...] | str:
    if text in _PEER_GROUPS:
        return text
    names = tuple(dict.fromkeys(text.split(",")))
    for name in names:
        if name not in PEERS:
            raise argparse.ArgumentTypeError(
                f"unknown peer {name!r}; expected all, eager, none, or some of {','.join(PEERS)}"
            )
    return names
