"""Runs `normkit bench --set models` from its parsed arguments."""

from __future__ import annotations

import argparse
from contextlib import closing, suppress
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

import normkit
from normkit.bench.arguments import MODEL_SECONDS
from normkit.bench.files import claim, write_json
from normkit.bench.interfaces import Array, UnavailableError
from normkit.bench.models.catalog import BASELINES, COMPILED_MODES, Model, choose
from normkit.bench.models.pool import Pool, Process
from normkit.bench.models.results import Run, draw_results, format_results, mean_speedups, result_of
from normkit.bench.precompiling import default_jobs
from normkit.bench.progress import show_line
from normkit.bench.results import NORMKIT, Setting
from normkit.bench.session import hardware_of
from normkit.bench.tables import format_left_out, format_notes
from normkit.bench.timing import interleave

_REFERENCE = "reference"
# A mode's error may be this share of the output, and so many times PyTorch's own besides.
_LEAST_ERROR, _TIMES_OWN_ERROR = 0.02, 3


def run(args: argparse.Namespace) -> int:
    models, left_out = choose(args.names, args.model or ())
    if args.list:
        print("\n".join(f"{model.name:18} {model.summary}" for model in models))
        print(f"\n{format_left_out(left_out)}" if left_out else "", end="")
        return 0
    setting, jobs = _setting(args.device, models), args.jobs or default_jobs()
    threads = setting.hardware["threads"] = args.threads or normkit.get_num_threads()
    args.seconds = args.seconds or MODEL_SECONDS
    claim(args.json, args.chart)
    results: list[dict[str, Any]] = []
    with closing(Pool(jobs, args.device, threads, args.verbose)) as pool:
        # Few enough at a time to fit in the memory that so many cores usually come with.
        for start in range(0, len(models), jobs):
            trials = [_Trial(model, args.modes) for model in models[start : start + jobs]]
            _prepare(pool, trials)
            for trial in trials:
                results.append(trial.time(args.seconds))
                _write(args, setting, results, left_out)
    return _conclude(setting, results, left_out)


def _setting(device: str, models: list[Model]) -> Setting:
    if device == "webgpu":
        raise UnavailableError("--device is webgpu, but models need cpu or cuda")
    backend = next(each for each in normkit.backends() if each.name == device)
    if not backend.devices:
        raise UnavailableError(f"--device {device}: {backend.unavailable_reason}")
    packages = {"torch", *(model.package for model in models)}
    versions = {NORMKIT: normkit.__version__} | {n: metadata.version(n) for n in sorted(packages)}
    return Setting(
        device, hardware_of(backend.devices[0].name if device == "cuda" else None), versions, {}
    )


class _Trial:
    """One model in each of its modes."""

    def __init__(self, model: Model, modes: list[str]) -> None:
        self.model = model
        self.runs = {m: Run() for m in modes if not (model.is_one_call and m in COMPILED_MODES)}
        self._owners: dict[str, Process] = {}
        self._outputs: dict[str, Array] = {}
        self._reference: tuple[Array, Array] | str = "it was not run"

    def prepare(self, process: Process, mode: str) -> None:
        try:
            if mode == _REFERENCE:
                self._reference = process.ask("reference", self.model)
                return
            self.runs[mode], self._outputs[mode] = process.ask("prepare", self.model, mode)
            self._owners[mode], outcome = process, "ready"
        except UnavailableError as error:
            outcome = f"FAILED: {error}"
            if mode == _REFERENCE:
                self._reference = str(error)
            else:
                self.runs[mode].failure = str(error)
            process.recover()
        show_line(f"{self.model.name}, {mode}: {outcome}")

    def short_of_memory(self) -> list[str]:
        failures = {mode: run.failure for mode, run in self.runs.items()}
        failures[_REFERENCE] = self._reference if isinstance(self._reference, str) else None
        return [mode for mode, failure in failures.items() if "out of memory" in (failure or "")]

    def time(self, seconds: float) -> dict[str, Any]:
        for mode, output in self._outputs.items():
            self._check(self.runs[mode], output)
        turns = {
            mode: partial(self._owners[mode].ask, "turn", self.model.name, mode)
            for mode, run in self.runs.items()
            if not run.failure
        }
        for mode, outcome in interleave(turns, seconds).items():
            if isinstance(outcome, Exception):
                self.runs[mode].failure = str(outcome)
            else:
                self.runs[mode].rounds = [1e6 * each for each in outcome]
        for process in set(self._owners.values()):
            with suppress(UnavailableError):
                process.ask("release", self.model.name)
        result = result_of(self.model.name, self.model.summary, self.runs)
        speedups = (f"{m} {each:.2f}× {BASELINES[m]}" for m, each in result["speedups"].items())
        show_line(f"{self.model.name}: {', '.join(speedups) or 'nothing to compare'}")
        return result

    def _check(self, run: Run, output: Array) -> None:
        if isinstance(self._reference, str):
            run.failure = f"it can't be checked: {self._reference}"
            return
        exact, own = self._reference
        length = float(np.linalg.norm(exact)) or 1.0
        run.error, own_error = (float(np.linalg.norm(e - exact)) / length for e in (output, own))
        allowed = _LEAST_ERROR + _TIMES_OWN_ERROR * own_error
        if not run.error <= allowed:
            run.failure = f"wrong result: error {run.error:.2g}, allowed {allowed:.2g}"


def _prepare(pool: Pool, trials: list[_Trial]) -> None:
    def prepare(process: Process, task: tuple[_Trial, str]) -> None:
        task[0].prepare(process, task[1])

    tasks = [(trial, mode) for trial in trials for mode in (*trial.runs, _REFERENCE) if trial.runs]
    pool.for_each(prepare, sorted(tasks, key=lambda task: task[1] not in COMPILED_MODES))
    # The other processes may have held the memory.
    for task in [(trial, mode) for trial in trials for mode in trial.short_of_memory()]:
        pool.for_each(prepare, [task])


def _write(
    args: argparse.Namespace, setting: Setting, results: list[Any], left_out: dict[str, str]
) -> None:
    report = {**vars(setting), "set": "models", "left_out": left_out, "results": results}
    write_json(
        args.json, report | {"seconds": args.seconds, "geometric_means": mean_speedups(results)}
    )
    if args.chart:
        args.chart.write_text(draw_results(results, setting.headline()), encoding="utf-8")


def _conclude(setting: Setting, results: list[Any], left_out: dict[str, str]) -> int:
    failures = {
        f"{result['name']} ({mode})": [run["failure"]]
        for result in results
        for mode, run in result["modes"].items()
        if run["failure"]
    }
    notes = format_left_out(left_out), format_notes("FAILED", failures)
    print("\n\n".join(filter(None, (setting.headline(), format_results(results), *notes))))
    return 1 if failures else 0
