"""Runs CTest or GoogleTest, and sums up how several suites ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from scripts import build, skips
from scripts.shell import IN_CI, DevError, jobs, status_of

#: Whether a suite passed, and what it skipped.
Outcome = tuple[bool, skips.Skips]


def ctest(built: build.Build, *selection: str, env: Mapping[str, str] | None = None) -> Outcome:
    report = fresh_report(built.folder, "ctest.xml")
    status = status_of(
        *("ctest", "--test-dir", str(built.folder), "--parallel", str(jobs()), *selection),
        *("--no-tests=error", "--output-on-failure", "--output-junit", str(report)),
        # The reasons for skips are in the output, which would otherwise be cut short.
        *("--test-output-size-passed", str(2**30)),
        env=env,
    )
    return status == 0, skips.from_ctest(report) if report.exists() else Counter()


def googletest(
    built: build.Build, arguments: Sequence[str], left_out: Sequence[str], env: Mapping[str, str]
) -> Outcome:
    """Runs every test program. `arguments` are a filter, and then any of GoogleTest's options."""
    wanted, _, unwanted = arguments[0].partition("-")
    options = ("--gtest_brief=1", f"--gtest_filter={wanted}-{':'.join([unwanted, *left_out])}")
    passed, matched = True, 0
    skipped: skips.Skips = Counter()
    for program in sorted(built.folder.glob("tests/normkit*_tests")):
        report = fresh_report(built.folder, "googletest.xml")
        status = status_of(
            program, *options, f"--gtest_output=xml:{report}", *arguments[1:], env=env
        )
        passed = passed and status == 0
        if report.exists():
            matched += int(ElementTree.parse(report).getroot().attrib["tests"])
            skipped += skips.from_googletest(report)
    if passed and not matched:
        raise DevError(
            f"no test matches {arguments[0]}, with {', '.join(left_out) or 'none'} left out"
        )
    return passed, skipped


def fresh_report(folder: Path, name: str) -> Path:
    report = folder / name
    report.unlink(missing_ok=True)
    return report


def conclude(outcomes: Mapping[str, Outcome]) -> None:
    skipped: skips.Skips = sum((each for _, each in outcomes.values()), Counter())
    print(f"\n{skips.describe(skipped)}", flush=True)
    if failed := [suite for suite, (passed, _) in outcomes.items() if not passed]:
        raise DevError(f"the {' and '.join(failed)} tests failed")
    if IN_CI and (avoidable := skips.avoidable(skipped)):
        raise DevError(f"CI may skip only what needs a GPU. {skips.describe(avoidable)}")
    print(f"The {' and '.join(outcomes)} tests passed.")
