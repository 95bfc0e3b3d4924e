"""`normkit accuracy`: normkit beside its peers, on inputs of the kinds that break libraries."""

from __future__ import annotations

import argparse

from normkit.bench.arguments import add_common_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, ["cpu", "cuda"], "all")


def run(args: argparse.Namespace) -> int:
    """Returns 0, or 1 if normkit misses its bound, or 2 if the request can't be met."""
    # Imported here so that the other commands don't pay for it.
    from normkit.bench.hard_cases import command

    return command.run(args)
