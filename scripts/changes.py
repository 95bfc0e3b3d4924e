"""The project's files, and which of them a change touches."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from os.path import commonpath
from pathlib import Path

from scripts.shell import ROOT, DevError, capture


def project_files(paths: Sequence[str]) -> list[str]:
    """Tracked files, and new ones that aren't ignored."""
    wanted = (Path(path).resolve() for path in paths)
    listing = _git_names("ls-files", "-z", "-c", "-o", "--exclude-standard", "--", *wanted)
    return [file for file in listing if (ROOT / file).is_file()]


def changed_files() -> set[str]:
    """Since the branch left its upstream or, if it has none, since the last commit."""
    try:
        base = capture("git", "merge-base", "HEAD", "@{upstream}").strip()
    except DevError:
        base = "HEAD"
    new = _git_names("ls-files", "-z", "-o", "--exclude-standard")
    return {*_git_names("diff", "-z", "--name-only", base), *new}


def includers(changed: Collection[str], headers: Sequence[str], sources: Sequence[str]) -> set[str]:
    """Sources through which a checker sees every changed header: one for each is enough."""
    direct = {file: _included_by(file, headers) for file in (*headers, *sources)}

    def reach(source: str) -> set[str]:
        found, frontier = set[str](), {source}
        while frontier := {header for file in frontier for header in direct[file]} - found:
            found |= frontier
        return found

    reached = {source: reach(source) for source in sources}
    chosen = {source for source in sources if source in changed}
    for header in (each for each in headers if each in changed):
        candidates = [source for source in sources if header in reached[source]]
        if candidates and chosen.isdisjoint(candidates):
            # The one that names the header itself is the likeliest to instantiate its templates.
            chosen.add(min(candidates, key=lambda source: header not in direct[source]))
    return chosen


def _included_by(file: str, headers: Sequence[str]) -> set[str]:
    names = re.findall(r'^#include ["<](.+?)[">]', (ROOT / file).read_text(), re.MULTILINE)
    found = set()
    for name in names:
        matches = [header for header in headers if header.endswith(f"/{name}")]
        # Of several with that name, the compiler finds the one nearest to the file.
        if matches:
            found.add(max(matches, key=lambda header: len(commonpath([header, file]))))
    return found


def _git_names(*arguments: str | Path) -> list[str]:
    return capture("git", *arguments).split("\0")[:-1]
