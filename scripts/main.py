"""The command line of ./dev."""

from __future__ import annotations

import argparse
import sys

from scripts import build, cuda_toolkit, environment, native_packages
from scripts.lint import lint
from scripts.shell import DEV, DevError, run, status_of
from scripts.suites import sanitize, test


def demo() -> None:
    package = _python_package()
    environment.require(*environment.DEMO)
    run(environment.PYTHON, "examples/demo.py", env=package.python_path)


def bench(arguments: list[str]) -> int:
    package = _python_package()
    defaults = ["--json", str(DEV / "bench.json"), "--chart", str(DEV / "bench.svg")]
    variables = package.python_path
    if not {"-h", "--help", "--list"} & set(arguments):
        environment.require(*environment.PEERS)
        variables |= native_packages.onednn_variables()
    command = ("-m", "normkit", "bench", *defaults, *arguments)
    return status_of(environment.PYTHON, *command, env=variables)


def _python_package() -> build.Build:
    """Compiles CUDA, which takes minutes, only if there is a GPU to run it on."""
    nvcc = cuda_toolkit.nvcc() if cuda_toolkit.gpu_architecture() else None
    return build.release(nvcc, tests=False).compile("normkit_python")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev",
        description="Builds, tests and measures normkit. Each command fetches what it needs into "
        ".dev/; delete that folder to start afresh. See docs/development.md.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="run the operators on a real model's data")
    commands.add_parser("test", help="run the C++ and Python tests, and list what was skipped")
    commands.add_parser(
        "bench", add_help=False, help="install the peers and run `normkit bench` with any arguments"
    )
    commands.add_parser("lint", help="run ruff, mypy, clang-format and clang-tidy").add_argument(
        "paths", nargs="*", metavar="PATH", help="only these files or folders (default: all)"
    )
    commands.add_parser("sanitize", help="run the C++ tests under sanitizers").add_argument(
        "only",
        nargs="?",
        choices=("host", "cuda"),
        help="only ASan and UBSan, or only compute-sanitizer (default: both, given a GPU)",
    )
    return parser


def main() -> int:
    parser = _parser()
    args, others = parser.parse_known_args()
    if others and args.command != "bench":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        environment.activate()
        match args.command:
            case "demo":
                demo()
            case "test":
                test()
            case "bench":
                return bench(others)
            case "lint":
                lint(args.paths)
            case "sanitize":
                sanitize(args.only)
    except DevError as error:
        print(f"./dev {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
