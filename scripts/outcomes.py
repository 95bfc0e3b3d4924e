"""Runs CTest, and sums up how several suites ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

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
