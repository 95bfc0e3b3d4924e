"""The files that a command was asked to write. None stands for one that wasn't asked for."""

from __future__ import annotations

import json
from pathlib import Path


def claim(*paths: Path | None) -> None:
    """A path that can't be written should fail now, not after the measuring."""
    for path in filter(None, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()


def write_json(path: Path | None, value: object) -> None:
    if path:
        path.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")
