"""./dev speeds."""

import json
import statistics
from pathlib import Path

from scripts.shell import DevError


def compare(earlier: Path, later: Path) -> None:
    """Prints normkit's times in two reports of `normkit bench`, the worst change last."""
    before, after = _microseconds(earlier), _microseconds(later)
    ratios = {name: after[name] / before[name] for name in before if name in after}
    if not ratios:
        raise DevError(f"{earlier} and {later} share no workload")
    print(f"{'microseconds a call':36}{'earlier':>10}{'later':>10}{'change':>9}")
    for name in sorted(ratios, key=ratios.__getitem__):
        print(f"{name:36}{before[name]:10.2f}{after[name]:10.2f}{ratios[name] - 1:+9.1%}")
    print(f"{'geometric mean':56}{statistics.geometric_mean(ratios.values()) - 1:+9.1%}")
    if alone := sorted(before.keys() ^ after.keys()):
        print(f"Timed in only one run: {'; '.join(alone)}")


def _microseconds(report: Path) -> dict[str, float]:
    try:
        results = json.loads(report.read_text())["results"]
    except (OSError, ValueError, KeyError) as error:
        raise DevError(f"{report} is not a report of `normkit bench`: {error}") from None
    return {
        f"{result['name']}, {timing['mode']}": timing["microseconds"]
        for result in results
        for timing in result["timings"]
        if timing["name"] == "normkit"
    }
