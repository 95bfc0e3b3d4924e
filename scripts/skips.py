"""Reads from the test runners' JUnit reports which tests were skipped, and why."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

#: Counts of skipped tests, by where they are and why.
Skips = Counter[tuple[str, str]]

NO_GPU = "needs a GPU"
_NO_REASON = "no reason given"


def from_ctest(report: Path) -> Skips:
    """One CTest test may run many GoogleTest cases, whose skips show only in its output."""
    skips: Skips = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        output = case.findtext("system-out") or ""
        reasons = re.findall(r": Skipped\n(.+)", output)
        total = sum(map(int, re.findall(r"^\[  SKIPPED \] (\d+) tests?\b", output, re.MULTILINE)))
        reasons += [_NO_REASON] * (total - len(reasons))
        skips.update(("C++", reason) for reason in reasons)
        if not reasons and case.get("status") in ("notrun", "disabled"):
            last_line = output.strip().rpartition("\n")[2]
            skips[case.get("name", ""), last_line or _NO_REASON] += 1
    return skips


def from_googletest(report: Path) -> Skips:
    """A skip's message is its file and line, and then its reason."""
    messages = (each.get("message", "") for each in ElementTree.parse(report).iter("skipped"))
    return Counter(("C++", text.partition("\n")[2].strip() or _NO_REASON) for text in messages)


def from_pytest(report: Path) -> Skips:
    skips: Skips = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        for skipped in case.iter("skipped"):
            reason = skipped.get("message") or _NO_REASON
            # When a whole module is skipped, the reason is at the end of a tuple in the text.
            if whole_module := re.search(r"""['"]Skipped: (.*)['"]\)$""", skipped.text or ""):
                reason = whole_module[1]
            place = case.get("classname") or case.get("name", "")
            skips[place.rpartition(".")[2], reason] += 1
    return skips


def from_node(report: Path) -> Skips:
    skips: Skips = Counter()
    for group in ElementTree.parse(report).iter():
        for skipped in group.findall("testcase/skipped"):
            # A skip without a reason has this for its message.
            reason = skipped.get("message", "true")
            skips[group.get("name", "JavaScript"), _NO_REASON if reason == "true" else reason] += 1
    return skips


def describe(skips: Skips) -> str:
    if not skips:
        return "Nothing was skipped."
    places: dict[str, list[str]] = {}
    for (place, reason), count in sorted(skips.items()):
        places.setdefault(reason, []).append(f"{count} in {place}")
    lines = (f"- {reason}\n  {', '.join(where)}" for reason, where in places.items())
    return "\n".join(["Skipped:", *lines])


def avoidable(skips: Skips) -> Skips:
    """The skips that installing something would have prevented."""
    return Counter({key: count for key, count in skips.items() if not key[1].startswith(NO_GPU)})
