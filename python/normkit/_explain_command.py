"""`normkit explain`: the plan of an operator for a shape, a type and a device."""

import argparse
import ast
import dataclasses
import json
import math

from normkit import _native
from normkit._explain import Spec, explain

#: Given unless an argument says otherwise, as they are in a model.
_USUAL_INPUTS = ("weight", "bias")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command's arguments."""
    # The inputs of merge_moments don't follow from one shape.
    operators = [name for name in _native.OPERATORS if name != "merge_moments"]
    parser.add_argument("operator", choices=operators, metavar="OPERATOR", help="such as rms_norm")
    parser.add_argument("shape", type=_read_shape, metavar="SHAPE", help="x's, such as 4096x768")
    parser.add_argument(
        "arguments",
        nargs="*",
        type=_read_argument,
        metavar="NAME=VALUE",
        help="the operator's, such as groups=32 or axis=0,2; for an input, True or None",
    )
    parser.add_argument("--dtype", default="float32", help="x's type (default: float32)")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or webgpu, present or not")
    parser.add_argument("--model", help="h100, h200, a100 or t4; on WebGPU default or desktop")
    parser.add_argument("--channels-last", action="store_true", help="axis 1 is last in memory")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    """Print the plan."""
    inputs, _, outputs = _native.OPERATORS[args.operator]
    # In an explained call, True stands for an array of the usual shape and type.
    given: dict[str, object] = {
        name: True for name, default in inputs.items() if default is ... or name in _USUAL_INPUTS
    }
    if "dy" in inputs:
        given |= {name: True for name in ("dx", "dweight", "dbias") if name in outputs}
    strides = _channels_last_strides(args.shape) if args.channels_last else ()
    given[next(iter(inputs))] = Spec(args.shape, args.dtype, strides)
    function = getattr(_native, args.operator)
    try:
        given |= dict(args.arguments)
        plan = explain(function, device=args.device, model=args.model, **given)
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        raise SystemExit(f"normkit explain: {error}") from error
    fields = {name: value for name, value in dataclasses.asdict(plan).items() if name != "_text"}
    print(json.dumps({**fields, "passes": plan.passes}, indent=2) if args.json else plan)
    return 0


def _read_shape(text: str) -> tuple[int, ...]:
    lengths = text.replace("x", ",").split(",")
    if not all(map(str.isdecimal, lengths)):
        raise argparse.ArgumentTypeError(f"{text!r} must be lengths, such as 4096x768 or 4096,768")
    return tuple(map(int, lengths))


def _read_argument(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} must be NAME=VALUE, such as groups=32")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):  # A bare word, such as silu.
        return name, value


def _channels_last_strides(shape: tuple[int, ...]) -> list[int]:
    channels = math.prod(shape[1:2])
    return [
        1 if axis == 1 else channels * math.prod(shape[max(axis + 1, 2) :])
        for axis in range(len(shape))
    ]
