"""`normkit sweep`. Its clock is replaced, so nothing here depends on how long anything takes."""

import json
import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from manual import ROOT
from needs import cuda_backend, require_package

import normkit
from normkit import _cli
from normkit.bench.cpu import Cpu
from normkit.bench.sweep import measure
from normkit.bench.sweep.series import Cliff, Scaling, Series
from normkit.bench.sweep.widths import count_for, widths

ONE_SERIES = "--dtype float32 --axis last"


@pytest.fixture
def run_sweep(tmp_path, monkeypatch):
    """Runs a command line, and returns the exit status and the JSON.

    A copy takes a second for each element, and normkit the `cost` of x's shape.
    """
    threads, path = normkit.get_num_threads(), tmp_path / "sweep.json"
    monkeypatch.setattr(measure, "_WIDEST_CHECKED", 5000)
    monkeypatch.setattr(measure.Sweeper, "_time_copy", lambda _, size: size)

    def run(line, cost=lambda shape: 2 * math.prod(shape)):
        monkeypatch.setattr(Cpu, "time_long_call", lambda _, call, __: cost(call.args[0].shape))
        brief = f"--mebibytes 1 --threads 1 --peers none {line}"
        status = _cli.main(["sweep", "--json", str(path), *brief.split()])
        return status, json.loads(path.read_text() or "null")

    yield run
    normkit.set_num_threads(threads)


@pytest.mark.parametrize("size", [2, 4, 8])
def test_the_widths_surround_the_boundaries_of_the_schedules(size):
    def constant(file, name):
        return int(re.search(rf"{name} = (\d+);", (ROOT / "src" / file).read_text())[1])

    resident = constant("cuda/tuning.hpp", "max_resident_bytes") // size
    cluster = resident * constant("cuda/plans.hpp", "kMaxCluster")
    chosen = widths(size, 2**26)
    for boundary in (resident, cluster, constant("cpu/schedules/tiling.cpp", "kMaxRowPiece")):
        assert {boundary - 1, boundary, boundary + 1} <= set(chosen)
    assert (chosen[0], chosen[-1]) == (1, 2**22)
    assert {768, 769, 12289} <= set(chosen)


@pytest.mark.parametrize("elements", [2**17, 3 * 2**20, 2**26])
def test_every_width_has_about_the_same_total(elements):
    for width in widths(4, elements):
        assert 2 / 3 <= width * count_for(width, elements) / elements <= 4 / 3


def test_a_cliff_is_under_half_of_either_neighbour():
    speeds = {1: 0.1, 2: 0.4, 3: 0.8, 4: 0.2, 5: 0.3, 6: 0.3}
    series = Series("float32", "last", {"normkit": speeds, "peer": {1: 1.0, 2: 0.1}})
    assert series.cliffs() == [Cliff(1, 2, 0.25), Cliff(4, 3, 0.25)]


@pytest.mark.parametrize(
    ("own", "copy", "is_linear"), [(12, 9, True), (13, 9, False), (20, 18, True), (30, 18, False)]
)
def test_ten_times_the_rows_may_take_longer_only_if_a_copy_does(own, copy, is_linear):
    assert Scaling(768, own, copy).is_linear == is_linear


def test_an_even_sweep_has_no_fault(run_sweep):
    status, sweep = run_sweep("--dtype bfloat16 float64")
    assert (status, len(sweep["series"])) == (0, 4)
    for series in sweep["series"]:
        assert len(series["of_copy"]["normkit"]) > 90
        assert set(series["of_copy"]["normkit"].values()) == {0.5}
        assert {each["normkit"] for each in series["scaling"]} == {10}


@pytest.mark.parametrize(("op", "axis"), [("rms_norm", "last"), ("lp_normalize", "first")])
def test_a_slow_width_is_reported(run_sweep, capsys, op, axis):
    def cost(shape):
        return math.prod(shape) * (4 if shape[axis == "last"] == 257 else 1)

    status, _ = run_sweep(f"--op {op} --dtype float32 --axis {axis}", cost)
    assert status == 1
    fault = f"- float32, {axis} axis: width 257 has 0.25 of the speed of 256\n"
    assert capsys.readouterr().out.endswith(f"Faults:\n{fault}")


def test_a_width_that_is_slow_only_once_is_no_cliff(run_sweep):
    delays = {257: 100}
    status, _ = run_sweep(ONE_SERIES, lambda shape: math.prod(shape) * delays.pop(shape[1], 1))
    assert (status, delays) == (0, {})


def test_time_that_outgrows_the_rows_is_reported(run_sweep, capsys):
    status, _ = run_sweep(ONE_SERIES, lambda shape: math.prod(shape) ** 1.5)
    assert status == 1
    assert "at width 768, ten times the rows take 31.6 times as long" in capsys.readouterr().out


def test_a_wrong_width_is_reported_and_spares_the_others(run_sweep, monkeypatch, capsys):
    layer_norm = normkit.layer_norm

    def faulty(x, *parameters, axis, out):
        layer_norm(x, *parameters, axis=axis, out=np.empty_like(x) if x.shape[1] == 33 else out)

    monkeypatch.setattr(normkit, "layer_norm", faulty)
    status, sweep = run_sweep(ONE_SERIES)
    assert (status, list(sweep["series"][0]["untimed"]["normkit"])) == (1, ["33"])
    assert "width 33 FAILED: wrong result" in capsys.readouterr().out


def test_saved_sweeps_give_a_chart_with_their_peers(run_sweep, tmp_path, monkeypatch, capsys):
    require_package("torch")
    _, sweep = run_sweep("--dtype float32 --peers torch,liger")
    assert list(sweep["series"][0]["of_copy"]["torch"]) == [str(4**k) for k in range(10)]
    measured = capsys.readouterr().out
    assert "- liger: it is compared on cuda only" in measured

    monkeypatch.chdir(tmp_path)
    assert _cli.main(["sweep", "--load", "sweep.json", "sweep.json", "--chart", "sweep.svg"]) == 0
    assert capsys.readouterr().out == f"{measured}\n{measured}"
    chart = ElementTree.parse("sweep.svg").getroot()
    assert {"— normkit", "— torch", "float32", "first axis"} <= set(chart.itertext())
    assert len(chart.findall(".//{*}polyline")) == 8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--load absent.json", "No such file"),
        ("--load other.json", "other.json is not the JSON of a sweep"),
        ("--load other.json --json new.json", "takes no --json"),
        ("--chart .", "Is a directory"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.json").write_text('{"results": []}')
    assert _cli.main(["sweep", *line.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_real_clock_gives_every_width_a_speed(tmp_path, capsys, device):
    path = tmp_path / "sweep.json"
    line = f"--device {device} {ONE_SERIES} --mebibytes 1 --seconds 1e-5 --peers none"
    status = _cli.main(["sweep", *line.split(), "--json", str(path)])
    if device == "cuda" and not cuda_backend().devices:
        assert status == 2
        assert "--device cuda: " in capsys.readouterr().err
    else:
        (series,) = json.loads(path.read_text())["series"]
        assert list(map(int, series["of_copy"]["normkit"])) == widths(4, 2**18)
