"""`normkit bench`: checks each operator, then times it beside a copy and the installed peers.

The command line is the public interface; the modules of this package may change in any release.
"""

from __future__ import annotations

import argparse

from normkit.bench.arguments import add_arguments

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    """Returns 0, or 1 if normkit failed on a workload, or 2 if the request can't be met."""
    # Imported here so that the other commands don't pay for it.
    from normkit.bench import command

    return command.run(args)
