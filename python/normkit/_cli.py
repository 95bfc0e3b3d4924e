"""The `normkit` command."""

import argparse
import dataclasses
import importlib
import json
from collections.abc import Sequence
from typing import Any

import normkit

#: The module of each command that has one, with its `add_arguments` and `run`, and a summary.
_COMMANDS = {
    "explain": ("normkit._explain_command", "show the kernels that a call would run"),
    "bench": ("normkit.bench", "time the operators beside a copy and peers"),
    "sweep": ("normkit.bench.sweep", "look for widths at which the speed drops"),
    "accuracy": ("normkit.bench.hard_cases", "compare with the peers on hard inputs"),
    "onnx": ("normkit.bench.plugin", "run a model in ONNX Runtime with the plug-in and without"),
}


class _CommandParser(argparse.ArgumentParser):
    """Imports its command's module only once that command is chosen."""

    def __init__(self, *, module: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._module = module

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        if self._module:
            command, self._module = importlib.import_module(self._module), None
            command.add_arguments(self)
            self.set_defaults(run_command=command.run)
        return super().parse_known_args(*arguments, **options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand and return the exit status."""
    args = make_parser().parse_args(arguments)
    status: int = args.run_command(args)
    return status


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="normkit", description="Fast and accurate normalization operators."
    )
    parser.add_argument("--version", action="version", version=f"normkit {normkit.__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", required=True, parser_class=_CommandParser
    )

    info_parser = commands.add_parser("info", help="show what this build can do on this machine")
    info_parser.add_argument("--json", action="store_true", help="print JSON")
    info_parser.set_defaults(run_command=_show_info)

    for name, (module, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary, module=module)
    return parser


def _show_info(args: argparse.Namespace) -> int:
    try:
        print(_info_as_json() if args.json else _info_as_text())
    except ValueError as error:  # A bad NORMKIT_* environment variable.
        raise SystemExit(f"normkit info: {error}") from error
    return 0


def _info_as_json() -> str:
    info = {
        "version": normkit.__version__,
        "instruction_set": normkit.get_instruction_set(),
        "instruction_sets": normkit.instruction_sets(),
        "threads": normkit.get_num_threads(),
        "backends": [dataclasses.asdict(backend) for backend in normkit.backends()],
    }
    return json.dumps(info, indent=2)


def _info_as_text() -> str:
    available = ", ".join(normkit.instruction_sets())
    rows = [
        ("normkit", normkit.__version__),
        ("instruction set", f"{normkit.get_instruction_set()} (available: {available})"),
        ("threads", str(normkit.get_num_threads())),
    ]
    for backend in normkit.backends():
        if not backend.devices:
            rows.append((backend.name, f"unavailable: {backend.unavailable_reason}"))
        for device in backend.devices:
            memory = f", {device.memory_bytes / 2**30:.1f} GiB" if device.memory_bytes else ""
            rows.append((device.device, device.name + memory))
    return "\n".join(f"{label:<17}{value}" for label, value in rows)
