"""./dev figures: makes the manual's tables and charts from the results in docs/results.

A page marks their places with `<!-- results NAME -->` and `<!-- end -->`. NAME is a device and a
set, such as cuda-fused, or summary. A place that has no results is left as it is.
"""

from __future__ import annotations

import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from normkit.bench.chart import draw_chart
from normkit.bench.models import results as models
from normkit.bench.results import NORMKIT, geometric_mean
from normkit.bench.tables import format_figure, format_notes, format_ratio, format_table

Json: TypeAlias = dict[str, Any]

_PAGES = ("README.md", "docs/benchmarks.md")
_PLACE = re.compile(r"(<!-- results (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TITLES = {
    "models": "Whole models",
    "operators": "Operators",
    "inference": "Served layers",
    "training": "Training layers",
    "fused": "Fused layers",
}
_DEVICES = {"cpu": "CPU", "cuda": "CUDA", "webgpu": "WebGPU"}
_TYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32", "float64": "f64"}


def main(root: Path, new_reports: Iterable[str]) -> None:
    for report in new_reports:
        keep(root, Path(report))
    for path, text in generate(root).items():
        path.write_text(text, encoding="utf-8")


def keep(root: Path, path: Path) -> None:
    """Adds a run's results to those of its set and hardware, replacing any of the same name."""
    try:
        report = json.loads(path.read_text(encoding="utf-8"))
        kept = root / "docs/results" / f"{_name(report)}.json"
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{path} is not the JSON of a standard set of `normkit bench`: {error!r}")
    earlier = json.loads(kept.read_text(encoding="utf-8")) if kept.exists() else {}
    results = {each["name"]: each for each in (*earlier.get("results", ()), *report["results"])}
    setting = {key: report[key] for key in ("device", "set", "hardware", "seconds")}
    setting["versions"] = earlier.get("versions", {}) | report["versions"]
    lines = ",\n".join(
        json.dumps(_shortened(each), ensure_ascii=False) for each in results.values()
    )
    kept.parent.mkdir(exist_ok=True)
    kept.write_text(f'{json.dumps(setting)[:-1]}, "results": [\n{lines}\n]}}\n', encoding="utf-8")


def generate(root: Path) -> dict[Path, str]:
    """What each page and chart should hold."""
    paths = sorted((root / "docs/results").glob("*.json"))
    reports = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    reports.sort(key=lambda report: list(_TITLES).index(report["set"]))

    def fill(place: re.Match[str]) -> str:
        start, name, end = place.groups()
        sections = [_section(each) for each in reports if f"{each['device']}-{each['set']}" == name]
        text = _summary(reports) if name == "summary" else "\n\n".join(sections)
        return f"{start}\n{text}\n\n{end}" if text else place[0]

    files = {root / "docs/results" / f"{_name(each)}.svg": _chart(each) for each in reports}
    return files | {root / p: _PLACE.sub(fill, (root / p).read_text("utf-8")) for p in _PAGES}


def _shortened(value: Any) -> Any:
    """With four digits, and without what no figure is made from."""
    if isinstance(value, dict):
        return {k: _shortened(each) for k, each in value.items() if k not in ("rounds", "kernels")}
    if isinstance(value, str):
        return re.sub(r"(?<!\w)(/[\w.+-]+){2,}", "…", value)  # A failure may name a path.
    if isinstance(value, list):
        return list(map(_shortened, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _hardware(report: Json) -> str:
    hardware = report["hardware"]
    if report["device"] != "cpu":
        return str(hardware["device"])
    return f"{hardware['device']}, {hardware['instruction_set']}, {hardware['threads']} threads"


def _name(report: Json) -> str:
    if report["set"] not in _TITLES:
        raise KeyError(report["set"])
    words = re.findall("[a-z0-9]+", _hardware(report).lower())
    return "-".join([report["device"], report["set"], *words])


def _chart(report: Json) -> str:
    draw = models.draw_results if report["set"] == "models" else draw_chart
    return draw(report["results"], _hardware(report))


def _section(report: Json) -> str:
    results, title = report["results"], _TITLES[report["set"]]
    options = f"--device {report['device']} --set {report['set']} --seconds {report['seconds']}"
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    parts = [
        f"#### {title}: {_hardware(report)}",
        f"`normkit bench {options}`, with\n{textwrap.fill(versions, 100, break_on_hyphens=False)}.",
        f"![{title} as a chart](results/{_name(report)}.svg)",
        models.format_results(results) if report["set"] == "models" else _table(results),
        format_notes("Failures", {each["name"]: _failures(each) for each in results}),
    ]
    return "\n\n".join(filter(None, parts))


def _failures(result: Json) -> list[str]:
    """A peer's reason that starts with "it" says what it lacks, and is no failure."""
    if "modes" in result:
        return [f"the mode {mode}" for mode, run in result["modes"].items() if run["failure"]]
    peers = [name for name, why in result["untimed"].items() if not why.startswith("it")]
    return [NORMKIT] if result["failure"] else peers


def _microseconds(result: Json) -> float | None:
    """normkit's, with `out=` where it has that."""
    own = {t["mode"]: t["microseconds"] for t in result["timings"] if t["name"] == NORMKIT}
    return own.get("out") or own.get("allocating")


def _ratios(result: Json) -> dict[str, float | None]:
    fresh, device = result["fresh"] or {}, result["device_microseconds"]
    return {
        "of copy": result["of_copy"],
        "× peer": result["times_best_peer"],
        "in L2, × peer": fresh.get("times_best_peer"),
        "device, of copy": device and result["copy"] and result["copy"]["microseconds"] / device,
    }


def _mean_ratios(results: Sequence[Json]) -> dict[str, float | None]:
    ratios = list(map(_ratios, results))
    return {name: geometric_mean(each[name] for each in ratios) for name in ratios[0]}


def _table(results: Sequence[Json]) -> str:
    rows = []
    for result in results:
        times = {
            "µs": _microseconds(result),
            "in L2, µs": result["fresh"] and _microseconds(result["fresh"]),
            "device, µs": result["device_microseconds"],
        }
        rows.append(
            {
                "workload": result["name"],
                "x": f"{'×'.join(map(str, result['shape']))} {_TYPES[result['dtype']]}",
                "fastest peer": (result["best_peer"] or {"name": "-"})["name"],
                **{name: format_figure(time) for name, time in times.items()},
                **{name: format_ratio(ratio) for name, ratio in _ratios(result).items()},
            }
        )
    means = {name: format_ratio(mean) for name, mean in _mean_ratios(results).items()}
    order = ["workload", "x", "µs", "of copy", "fastest peer", "× peer"]
    order += ["in L2, µs", "in L2, × peer", "device, µs", "device, of copy"]
    header = [name for name in order if any(row[name] != "-" for row in rows)]
    rows.append({"workload": "geometric mean", **means})
    return format_table(header, ([row.get(name, "") for name in header] for row in rows))


def _summary(reports: Sequence[Json]) -> str:
    of_models, of_layers = [], []
    for report in reports:
        where = f"{_hardware(report)}, {_DEVICES[report['device']]}"
        if report["set"] == "models":
            means = models.mean_speedups(report["results"])
            of_models.append([where, *map(format_ratio, means.values())])
        else:
            means = _mean_ratios(report["results"])
            ratios = map(format_ratio, (means["of copy"], means["× peer"]))
            of_layers.append([f"{_TITLES[report['set']]}: {where}", *ratios])
    tables = [
        (["whole models", *models.SPEEDUP_TITLES], of_models),
        (["layers", "of a copy's speed", "× the fastest peer"], of_layers),
    ]
    return "\n\n".join(format_table(header, rows) for header, rows in tables if rows)


if __name__ == "__main__":
    main(Path(__file__).parents[1], sys.argv[1:])
