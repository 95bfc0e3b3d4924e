"""The command line of ./dev."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from scripts import (
    build,
    cuda_toolkit,
    environment,
    native_packages,
    node,
    packages,
    parts,
    portability,
    speeds,
    webgpu_adapter,
)
from scripts.fuzz import fuzz
from scripts.lint import lint
from scripts.outcomes import conclude
from scripts.shell import DEV, IN_CI, DevError, run, status_of
from scripts.suites import sanitize, test, test_some


def demo() -> None:
    package = build.demo(_nvcc_for_this_machine()).compile("normkit_python")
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


def hashes(arguments: list[str]) -> int:
    package = _python_package()
    environment.require("ml_dtypes", "torch")
    variables = package.python_path | webgpu_adapter.variables(package.python_path)
    return status_of(environment.PYTHON, "scripts/hashes.py", *arguments, env=variables)


def figures(reports: list[Path]) -> int:
    command = ("scripts/figures.py", *(str(path.resolve()) for path in reports))
    return status_of(environment.PYTHON, *command, env=_python_package().python_path)


def run_script(script: str, arguments: list[str]) -> int:
    """Runs a script of js/ on a fresh build of the npm package."""
    if script == "demo/serve.js" and {"-h", "--help"} & set(arguments):
        node.require()  # Its help needs no build.
    else:
        packages.build_npm()
    return status_of("node", node.JS / script, *arguments)


def _python_package() -> build.Build:
    return build.release(_nvcc_for_this_machine(), tests=False).compile("normkit_python")


def _nvcc_for_this_machine() -> Path | None:
    """CUDA takes minutes to compile, which only a GPU to run it on is worth."""
    return cuda_toolkit.nvcc() if cuda_toolkit.gpu_architecture() else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev",
        description="Builds, tests and measures normkit. Each command fetches what it needs into "
        ".dev/; delete that folder to start afresh. See docs/development.md.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="run the operators on a real model's data")
    commands.add_parser("web", add_help=False, help="serve the npm package's demo page")
    tests = commands.add_parser(
        "test",
        allow_abbrev=False,
        help="run the tests, and list what was skipped",
        epilog="Further arguments select tests: a GoogleTest filter after cpp, pytest's arguments "
        "after python, those of `cargo test` after rust, and those of `node --test` after js. "
        "Only this processor's best kernels are then built, and the parts that the arguments name.",
    )
    tests.add_argument(
        "--with",
        dest="also",
        action="append",
        default=[],
        choices=parts.ALL,
        help="build this part too, for the selected tests; may be repeated",
    )
    tests.add_argument("--full", action="store_true", help="also those that take too long for CI")
    tests.add_argument(
        "only",
        nargs="?",
        choices=("cpp", "python", "rust", "js"),
        help="only this part (default: all)",
    )
    commands.add_parser(
        "bench", add_help=False, help="install the peers and run `normkit bench` with any arguments"
    )
    commands.add_parser(
        "bench-js", add_help=False, help="run the npm package's benchmark with any arguments"
    )
    commands.add_parser(
        "hashes", add_help=False, help="record the bits of all results, or compare with a record"
    )
    commands.add_parser("speeds", help="compare the JSON of two benchmark runs").add_argument(
        "files", nargs=2, type=Path, metavar="FILE", help="the earlier run, then the later"
    )
    commands.add_parser(
        "figures", help="keep benchmark runs in docs/results, and make the manual's tables of them"
    ).add_argument("files", nargs="*", type=Path, metavar="FILE", help="the JSON of a new run")
    commands.add_parser("pack", help="write the npm and Python packages into dist/").add_argument(
        "only", nargs="?", choices=("npm", "python"), help="only this one (default: both)"
    )
    linter = commands.add_parser("lint", help="check the format, types and style of changed code")
    linter.add_argument("--all", action="store_true", help="every file, as in CI")
    linter.add_argument("paths", nargs="*", metavar="PATH", help="all of these files or folders")
    sanitizer = commands.add_parser("sanitize", help="run the C++ tests under sanitizers")
    sanitizer.add_argument("--full", action="store_true", help="on every instruction set")
    sanitizer.add_argument(
        "only",
        nargs="?",
        choices=("host", "cuda"),
        help="only ASan, UBSan and TSan, or only compute-sanitizer (default: both, given a GPU)",
    )
    commands.add_parser(
        "fuzz", add_help=False, help="fuzz the C interface and ONNX, with any libFuzzer arguments"
    )
    commands.add_parser(
        "portability", help="test on other processors, systems, compilers and releases of Highway"
    ).add_argument(
        "only", nargs="?", choices=portability.TARGETS, help="only this one (default: all)"
    )
    return parser


def main() -> int:
    parser = _parser()
    args, others = parser.parse_known_args()
    selects_tests = args.command == "test" and args.only and others
    passes_them_on = selects_tests or args.command in ("bench", "bench-js", "fuzz", "hashes", "web")
    if others and not passes_them_on:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if args.command == "test" and args.also and not selects_tests:
        parser.error("--with needs a selection of tests; without one, everything is built")
    try:
        environment.activate()
        match args.command:
            case "demo":
                demo()
            case "web":
                return run_script("demo/serve.js", others)
            case "test" if selects_tests:
                test_some(args.only, others, args.also, full=args.full)
            case "test":
                test(args.only, full=args.full)
            case "bench":
                return bench(others)
            case "bench-js":
                return run_script("bench/run.js", others)
            case "hashes":
                return hashes(others)
            case "speeds":
                speeds.compare(*args.files)
            case "figures":
                return figures(args.files)
            case "pack":
                packages.pack(args.only)
            case "lint":
                lint(args.paths, everything=args.all or IN_CI)
            case "sanitize":
                sanitize(args.only, full=args.full)
            case "fuzz":
                return fuzz(others)
            case "portability":
                conclude(portability.test(args.only))
    except DevError as error:
        print(f"./dev {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
