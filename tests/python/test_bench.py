"""`normkit bench`. Nothing here depends on how long anything takes."""

import argparse
import contextlib
import ctypes.util
import json
import multiprocessing
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from needs import cuda_backend, lack_package, require_package

import normkit
from normkit import bench
from normkit.bench import accuracy, gradients, isolation, session, timing, workloads
from normkit.bench.accuracy import Reference
from normkit.bench.arguments import DTYPES
from normkit.bench.chart import draw_chart
from normkit.bench.cpu import Cpu
from normkit.bench.gradients import GRADIENTS
from normkit.bench.interfaces import Buffers, Contender, Workload
from normkit.bench.isolation import IsolatedSession
from normkit.bench.operators import OPERATORS
from normkit.bench.results import Report, Result, Timing
from normkit.bench.tables import format_report
from normkit.bench.threaded_copy import ThreadedCopy

SMALL = "--op layer_norm --shape 8x40"
OVER_AXES = [op for op, operator in OPERATORS.items() if "axis" in operator.defaults]
OVER_CHANNELS = [
    "--op group_norm --groups 4",
    "--op group_norm --groups 2 --activation silu",
    "--op instance_norm",
    "--op batch_norm",
    "--op batch_norm_training",
]


@pytest.fixture
def run_bench(tmp_path):
    """Runs a command line, and returns the exit status and the JSON report."""
    threads, path = normkit.get_num_threads(), tmp_path / "report.json"

    def run(line, *more):
        parser = argparse.ArgumentParser()
        bench.add_arguments(parser)
        brief = ["--seconds", "0.001", "--threads", "1", "--peers", "none", "--json", str(path)]
        status = bench.run(parser.parse_args([*brief, *line.split(), *map(str, more)]))
        return status, json.loads(path.read_text() or "null") if path.exists() else None

    yield run
    normkit.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _one_round(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 1)


def timed(result):
    return {(entry["name"], entry["mode"]) for entry in result["timings"]}


def test_importing_it_loads_no_peer_and_no_harness():
    code = "import sys, normkit.bench; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "onnxruntime", "normkit.bench.command"} & set(modules)


def test_normkit_info_does_not_import_it():
    code = "import sys; from normkit import _cli; _cli.main(['info']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "normkit._cli" in modules
    assert "normkit.bench" not in modules


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPERATORS)
def test_every_operator_and_type_passes_its_check(run_bench, op, dtype):
    status, report = run_bench(f"--op {op} --shape 3x32x5x7 --dtype {dtype}")
    (result,) = report["results"]
    assert (status, result["failure"]) == (0, None)
    assert timed(result) == {("normkit", "out"), ("normkit", "allocating")}
    assert result["of_copy"] > 0


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--op layer_norm --axis 2 0", {"axis": [2, 0]}),
        ("--op normalize --axis -2", {"axis": -2}),
        ("--op lp_normalize --p 1 --axis 0", {"p": 1, "axis": 0}),
        ("--op lrn --size 4 --axis -1", {"size": 4, "axis": -1}),
        ("--op lrn --size 31", {"size": 31, "axis": 1}),
        ("--op add_rms_norm --axis 1", {"axis": 1}),
        ("--op group_norm --groups 3 --activation silu", {"groups": 3, "activation": "silu"}),
        ("--op mean_variance_normalize --axis 0 2", {"axis": [0, 2]}),
    ],
)
def test_options_reach_the_operator_and_its_reference(run_bench, line, options):
    status, report = run_bench(f"{line} --shape 5,6,7")
    assert (status, report["results"][0]["options"]) == (0, options)


@pytest.mark.parametrize("op", OPERATORS)
def test_channels_last_reaches_the_operator(run_bench, monkeypatch, op):
    name = OPERATORS[op].function or op
    function, arrays = getattr(normkit, name), []

    def spy(x, *more, **options):
        out = options.get("out", ())
        arrays.extend([x, *(out if isinstance(out, tuple) else [out])])
        return function(x, *more, **options)

    monkeypatch.setattr(normkit, name, spy)
    status, report = run_bench(f"--op {op} --shape 2x32x3x5 --channels-last")
    assert (status, report["results"][0]["channels_last"]) == (0, True)
    assert {array.strides for array in arrays} == {(1920, 4, 640, 128)}


@pytest.mark.parametrize("threads", [1, 2])
def test_every_copy_of_a_fused_add_moves_four_tensors(threads):
    cpu = Cpu(threads)
    workload = Workload(
        "w", "add_rms_norm", (2, 3, 50), "float32", {"axis": -1}, channels_last=True
    )
    inputs = OPERATORS[workload.op].inputs(workload, cpu)
    buffers = Buffers(inputs, tuple(map(np.empty_like, inputs[:2])))
    for turn in cpu.copies([buffers]).values():
        for out in buffers.outputs:
            out[...] = 0
        turn(1e-6)
        np.testing.assert_array_equal(buffers.outputs, inputs[:2])


def test_the_sum_of_a_fused_add_must_be_exact():
    cpu = Cpu(threads=1)
    workload = Workload("w", "add_rms_norm", (4, 50), "float32", {"axis": -1})
    inputs = OPERATORS[workload.op].inputs(workload, cpu)
    reference = Reference(workload, Buffers(inputs, inputs[:2]), cpu)
    y, total = normkit.add_rms_norm(*inputs)
    assert reference.error(y, total) <= reference.tolerance
    total.view(np.uint32)[3, 49] += 1
    assert reference.error(y, total) > reference.tolerance


@pytest.mark.parametrize(("device", "timed_count"), [("cpu", 1), ("cuda", 2), ("webgpu", 0)])
def test_only_webgpu_leaves_out_the_backward_workloads(device, timed_count):
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    chosen, left_out = workloads.choose(parser.parse_args(["--device", device]))
    assert sum(workload.backward for workload in chosen) == timed_count
    assert set(left_out) == (set() if timed_count else {"ln-4096-backward", "rms-4096-backward"})


@pytest.mark.parametrize(
    "line",
    [
        *(f"--op {op} --dtype {dtype}" for op in GRADIENTS for dtype in ("bfloat16", "float64")),
        "--op layer_norm --axis 2 0",
        "--op rms_norm --axis 0 1 2 3",
        "--op lp_normalize --p 1 --axis 1",
        "--op lrn --size 4",
        "--op group_norm --groups 4 --activation silu --channels-last",
    ],
)
def test_every_backward_pass_passes_its_check(run_bench, line):
    status, report = run_bench(f"{line} --shape 3x32x5x7 --backward")
    (result,) = report["results"]
    assert (status, result["failure"], result["backward"]) == (0, None, True)
    assert timed(result) == {("normkit", "out"), ("normkit", "allocating")}


@pytest.mark.parametrize("wrong", range(3))
@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_each_gradient_is_checked(wrong, factor):
    cpu = Cpu(threads=1)
    workload = Workload("w", "layer_norm", (4, 50), "float32", {"axis": -1}, backward=True)
    buffers = gradients.make_buffers(workload, cpu)
    reference = Reference(workload, buffers, cpu)
    results = gradients.bind_normkit(workload, "allocating", buffers)()
    assert reference.error(*results) <= reference.tolerance
    results[wrong][...] *= factor
    assert not reference.error(*results) <= reference.tolerance


@pytest.mark.parametrize("threads", [1, 2])
def test_every_copy_of_a_backward_pass_moves_three_tensors(threads):
    cpu = Cpu(threads)
    workload = Workload("w", "rms_norm", (3, 50), "float32", {"axis": -1}, backward=True)
    buffers = gradients.make_buffers(workload, cpu)
    x, dy, dx = (array.view(np.int32) for array in buffers.traffic[0])
    for turn in cpu.copies([buffers]).values():
        dx[...] = 0
        turn(1e-6)
        np.testing.assert_array_equal(dx, x + dy)


def isolate(*peers):
    options = {"device": "cpu", "threads": 1, "seconds": 1e-3, "verbose": False}
    return IsolatedSession(argparse.Namespace(peers=peers, **options))


def test_a_process_that_dies_costs_one_workload():
    workload = Workload("w", "rms_norm", (2, 8), "float32", {"axis": -1})
    others = set(multiprocessing.active_children())
    isolated = isolate()
    try:
        (worker,) = set(multiprocessing.active_children()) - others
        worker.kill()
        assert isolated.measure(workload, "").failure == "the measuring process died"
        assert isolated.measure(workload, "").normkit_of_copy > 0
    finally:
        isolated.close()


def test_named_workloads_give_a_table_json_and_a_chart(run_bench, tmp_path, capsys):
    chart = tmp_path / "new folder" / "chart.svg"
    status, report = run_bench("ln-mini* --threads 2 --chart", chart)
    assert status == 0
    assert [result["name"] for result in report["results"]] == ["ln-minilm"]
    assert report["hardware"]["threads"] == 2
    assert report["versions"]["normkit"] == normkit.__version__
    printed = capsys.readouterr()
    assert "[1/1] ln-minilm" in printed.err
    assert "| geometric mean" in printed.out
    assert "ln-minilm" in ElementTree.parse(chart).getroot().itertext()


@pytest.mark.parametrize(("device", "name"), [("cpu", "ln-minilm"), ("cuda", "lrn-googlenet")])
def test_listing_needs_no_device(run_bench, capsys, device, name):
    assert run_bench(f"--list --device {device}") == (0, None)
    assert name in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nothing", "no cpu workload matches 'nothing'"),
        ("ln-4096-backward --device webgpu", "ln-4096-backward: gradients need cpu or cuda"),
        (f"{SMALL} --backward --device webgpu", "gradients need cpu or cuda"),
        ("--op mean_variance_normalize --shape 2x3x4x5 --backward", "takes no --backward"),
        ("--op layer_norm", "needs both --op and --shape"),
        ("--op softmax --shape 4", "must be one of layer_norm"),
        (f"{SMALL} --axis 2", "distinct axes of shape (8, 40)"),
        (f"{SMALL} --axis 1 -1", "distinct axes"),
        (f"{SMALL} --p 1", "layer_norm takes no --p"),
        (f"{SMALL} --activation silu", "layer_norm takes no --activation"),
        (f"{SMALL} --channels-last", "3 axes or more"),
        ("--op group_norm --shape 2x40x3", "groups is 32, but must divide the 40 channels"),
        ("--op instance_norm --shape 8", "needs (N, C, ...)"),
        ("--op batch_norm --shape 8x4 --axis 1", "batch_norm takes no --axis"),
        (f"ln-bert {SMALL}", "not both"),
        (f"{SMALL} --chart .", "Is a directory"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(run_bench, capsys, line, message):
    assert run_bench(line) == (2, None)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("line", ["--shape 4x0", "--threads 0", "--seconds nan", "--peers tf"])
def test_a_bad_value_is_refused_by_name(run_bench, capsys, line):
    with pytest.raises(SystemExit, match="2"):
        run_bench(line)
    assert f"argument {line.split()[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["inexact", "unwritten"])
def test_a_wrong_result_is_not_timed_and_spares_the_others(run_bench, monkeypatch, fault):
    layer_norm = normkit.layer_norm

    def faulty(x, weight, bias, *, axis, out=None):
        if fault == "unwritten":
            return layer_norm(x, weight, bias, axis=axis)
        return layer_norm(x, weight * np.float32(1.00001), bias, axis=axis, out=out)

    monkeypatch.setattr(normkit, "layer_norm", faulty)
    status, report = run_bench("ln-minilm normalize-4096")
    wrong, right = report["results"]
    assert status == 1
    assert wrong["failure"].startswith("wrong result")
    assert not timed(wrong)
    assert timed(right)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_check_allows_rounding_but_not_a_whole_ulp(dtype):
    cpu = Cpu(threads=1)
    workload = Workload("w", "lp_normalize", (4, 50), dtype, {"p": 2, "axis": -1})
    (x,) = OPERATORS[workload.op].inputs(workload, cpu)
    reference = Reference(workload, Buffers((x,), (x,)), cpu)
    wide = x.astype(np.float64)
    rounded = cpu.cast(wide / np.linalg.norm(wide, axis=-1, keepdims=True), dtype)
    assert reference.error(rounded) <= reference.tolerance
    rounded.view(np.uint16)[3, 49] += 1
    assert reference.error(rounded) > reference.tolerance


class FaultyPeer:
    version = "1"

    def __init__(self, function):
        self.function = function

    def contenders(self, workload):
        return [Contender("allocating", lambda buffers: partial(self.function, buffers.inputs[0]))]


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize(
    ("function", "reason"), [(np.copy, "wrong result"), (lambda x: 1 / 0, "ZeroDivisionError")]
)
def test_a_faulty_peer_is_named_and_not_timed(run_bench, monkeypatch, op, function, reason):
    monkeypatch.setattr(session, "open_peer", lambda *_: FaultyPeer(function))
    status, report = run_bench(f"--op {op} --shape 4x32x4x4 --peers torch")
    (result,) = report["results"]
    assert (status, result["best_peer"]) == (0, None)
    assert result["untimed"]["torch"].startswith(reason)


def test_a_peer_that_overwrites_its_input_is_named_and_spares_the_next(run_bench, monkeypatch):
    def in_place(x):
        return normkit.lp_normalize(np.negative(x, out=x))

    peers = {"torch": FaultyPeer(in_place), "onednn": FaultyPeer(normkit.lp_normalize)}
    monkeypatch.setattr(session, "open_peer", lambda name, *_: peers[name])
    _, report = run_bench("--op lp_normalize --shape 4x32 --peers torch,onednn")
    (result,) = report["results"]
    assert result["untimed"] == {"torch": "it overwrites its inputs"}
    assert ("onednn", "allocating") in timed(result)


def open_with_deadly_peers(args):
    """Runs in the worker."""

    def spoil_the_device(x):
        Cpu.recover = lambda _: False
        raise RuntimeError("illegal address")

    functions = {
        "torch": lambda _: os._exit(1),
        "torch-compile": spoil_the_device,
        "onednn": normkit.lp_normalize,
    }
    session.open_peer = lambda name, *_: FaultyPeer(functions[name])
    return isolation._open(args)


def test_a_peer_that_brings_the_process_down_is_named_and_spares_the_rest(monkeypatch):
    monkeypatch.setattr(isolation, "_open", open_with_deadly_peers)
    workload = Workload("w", "lp_normalize", (2, 8), "float32", {"p": 2, "axis": -1})
    with contextlib.closing(isolate("torch", "torch-compile", "onednn")) as isolated:
        result = isolated.measure(workload, "")
    assert (result.failure, result.best_peer().name) == (None, "onednn")
    assert result.untimed == {
        "torch": "the measuring process died",
        "torch-compile": "RuntimeError: illegal address",
    }


def test_verbose_gives_the_traceback_of_a_failure(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("1 / 0")
    options = f"{SMALL} --peers onnxruntime --threads 1 --seconds 0.001 --verbose"
    command = [sys.executable, "-m", "normkit", "bench", *options.split()]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "checking normkit" in log.stderr
    assert 'onnxruntime.py", line 1' in log.stderr


def test_the_fastest_variant_of_a_peer_counts():
    timings = [Timing("peer", "out", [time], variant=f"{time}") for time in (3.0, 2.0, 4.0)]
    result = Result(Workload("w", "lrn", (1, 1), "float32", {}), timings=timings)
    assert result.timing("peer", "out").variant == result.best_peer().variant == "2.0"


def test_a_peer_of_another_device_is_named_with_the_reason(run_bench):
    status, report = run_bench(f"{SMALL} --peers liger")
    assert (status, report["missing_peers"]) == (0, {"liger": "it is compared on cuda only"})


def test_a_missing_peer_is_named_with_the_reason(run_bench, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("NORMKIT_BENCH_ONEDNN", str(tmp_path / "libabsent.so"))
    status, report = run_bench(f"{SMALL} --peers onednn")
    assert status == 0
    assert "libabsent.so" in report["missing_peers"]["onednn"]
    assert "Missing peers:\n- onednn" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("peer", "line", "modes"),
    [
        ("torch", "--op layer_norm --dtype bfloat16", {"allocating"}),
        *(("torch", f"--op {op} --axis 1", {"allocating"}) for op in OVER_AXES),
        *(("torch", line, {"allocating"}) for line in OVER_CHANNELS),
        *(
            ("torch", f"{line} --channels-last --dtype bfloat16", {"allocating"})
            for line in OVER_CHANNELS
        ),
        *(
            ("torch", f"--op {op} --backward", {"allocating"})
            for op in GRADIENTS
            if op in OVER_AXES
        ),
        *(
            ("torch", f"{line} --channels-last --backward", {"allocating"})
            for line in OVER_CHANNELS
        ),
        pytest.param(
            "torch-compile", "--op add_rms_norm", {"out", "allocating"}, marks=pytest.mark.slow
        ),
        pytest.param(
            "torch-compile", "--op layer_norm --backward", {"allocating"}, marks=pytest.mark.slow
        ),
        *(("onnxruntime", line, {"out", "allocating"}) for line in OVER_CHANNELS),
        ("onnxruntime", "--op rms_norm", {"out", "allocating"}),
        ("onnxruntime", "--op add_layer_norm --shape 6x40", {"out", "allocating"}),
        ("onnxruntime", "--op add_rms_norm --shape 6x40", {"out", "allocating"}),
        ("onnxruntime", "--op mean_variance_normalize", {"out", "allocating"}),
        ("onnxruntime", "--op layer_norm", {"out", "allocating"}),
        ("onnxruntime", "--op lp_normalize --p 1 --axis 0", {"out", "allocating"}),
        ("onnxruntime", "--op lrn", {"out", "allocating"}),
    ],
)
def test_each_peer_computes_the_same_operator(run_bench, peer, line, modes):
    require_package(peer.removesuffix("-compile"))
    status, report = run_bench(f"--shape 2x16x5x9 {line} --peers {peer}")
    (result,) = report["results"]
    assert (status, report["missing_peers"], result["untimed"]) == (0, {}, {})
    assert {mode for name, mode in timed(result) if name == peer} == modes


@pytest.mark.parametrize(
    "line",
    [
        "--op layer_norm --axis 2 3",
        "--op normalize",
        "--op lrn",
        "--op rms_norm",
        *OVER_CHANNELS,
        *(f"{line} --channels-last" for line in OVER_CHANNELS),
    ],
)
def test_onednn_computes_the_same_operator(tmp_path, line):
    library = os.environ.get("NORMKIT_BENCH_ONEDNN") or ctypes.util.find_library("dnnl")
    if not library:
        lack_package("oneDNN 3, installed or named in NORMKIT_BENCH_ONEDNN")
    # In a process of its own, because it may bring its own C++ runtime.
    runtime = Path(library).with_name("libstdc++.so.6")
    environment = os.environ | ({"LD_PRELOAD": str(runtime)} if runtime.exists() else {})
    options = f"{line} --shape 2x16x5x9 --peers onednn --threads 1 --seconds 0.001 --json"
    path = tmp_path / "report.json"
    bench_command = [sys.executable, "-m", "normkit", "bench", *options.split(), path]
    subprocess.run(bench_command, env=environment, check=True)
    assert ("onednn", "out") in timed(json.loads(path.read_text())["results"][0])


def test_a_peer_without_backward_passes_says_so(run_bench):
    require_package("onnxruntime")
    status, report = run_bench(f"{SMALL} --backward --peers onnxruntime")
    assert status == 0
    assert "forward passes only" in report["results"][0]["untimed"]["onnxruntime"]


@pytest.mark.parametrize(
    "line", [SMALL, f"{SMALL} --backward", "--op add_rms_norm --shape 2x8x5 --channels-last"]
)
def test_cuda_is_timed_or_refused_with_the_reason(run_bench, capsys, line):
    status, report = run_bench(f"{line} --device cuda")
    if cuda_backend().devices:
        assert (status, len(timed(report["results"][0]))) == (0, 2)
    else:
        assert status == 2
        assert "--device cuda: " in capsys.readouterr().err


def test_ratios_compare_like_with_like():
    def result(name, copy, **times):
        timings = [Timing(*key.split("_"), [time]) for key, time in times.items()]
        workload = Workload(name, "lrn", (1, 1), "float32", {})
        return Result(workload, copy=Timing("copy", "out", [copy]), timings=timings)

    own = {"normkit_out": 2.0, "normkit_allocating": 4.0}
    results = [
        result("bound", 1.0, **own, a_out=4.0, a_allocating=40.0),
        result("<fresh>", 4.0, **own, a_out=64.0, b_allocating=32.0),
        result("alone", 2.0, **own),
    ]
    assert [each.speedup() for each in results] == [2.0, 8.0, None]
    report = Report("cuda", {"device": "GPU"}, {"normkit": "1"}, {}, 1.0, {}, results)
    assert report.geometric_means() == pytest.approx(
        {"of_copy": 1.0, "best_peer_of_copy": (0.25 * 0.125) ** 0.5, "times_best_peer": 4.0}
    )
    assert format_report(report).replace(" ", "").endswith("|geometricmean|||||1.00||0.18|4.00|")
    results[0].other_load, results[1].other_load = 1.0, 0.01
    report.device, report.hardware = "cpu", {"device": "", "instruction_set": "", "threads": 1}
    assert "Unreliable times:\n- bound: other processes" in format_report(report)
    chart = draw_chart(report.to_json()["results"], report.headline())
    assert {"<fresh>", "0.25 a"} <= set(ElementTree.fromstring(chart).itertext())


def test_turns_alternate_and_one_failure_spares_the_rest(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 3)
    order, failure = [], RuntimeError("lost")

    def turn(name, seconds):
        order.append(name)
        if name == "c":
            raise failure
        return seconds

    outcomes = timing.interleave({name: partial(turn, name) for name in "abc"}, seconds=6)
    assert "".join(order) == "abcbaab"
    assert outcomes == {"a": [2, 2, 2], "b": [2, 2, 2], "c": failure}


@pytest.mark.parametrize("length", [2, 1001])
def test_the_threaded_copy_copies_everything(length):
    source, target = np.arange(1, length + 1), np.zeros(length, int)
    with ThreadedCopy([(source, target)], threads=3) as copy:
        copy()
        np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize(
    "line",
    [
        *(f"--op {op}" for op in OPERATORS),
        *(f"--op {op} --backward" for op in GRADIENTS),
        "--op layer_norm --axis 1 --channels-last",
        "--op group_norm --groups 8",
    ],
)
def test_a_large_workload_is_checked_on_whole_groups(run_bench, monkeypatch, line):
    monkeypatch.setattr(accuracy, "_SAMPLE_ON_CPU", 2000)
    assert run_bench(f"{line} --shape 6x32x5x7")[0] == 0


@pytest.mark.parametrize(("row", "value"), [(0, 2), (99, 2), *((row, np.nan) for row in (1, 2))])
def test_a_sample_has_both_ends_and_misses_nothing_unwritten(monkeypatch, row, value):
    monkeypatch.setattr(accuracy, "_SAMPLE_ON_CPU", 30)
    cpu, workload = Cpu(1), Workload("w", "lp_normalize", (100, 10), "float32", {"axis": -1})
    (x,) = OPERATORS[workload.op].inputs(workload, cpu)
    reference, y = Reference(workload, Buffers((x,), (x,)), cpu), normkit.lp_normalize(x)
    assert reference.error(y) <= reference.tolerance
    y[row, 3] = value
    assert reference.error(y) > reference.tolerance


@pytest.mark.slow
def test_kernels_are_compiled_in_other_processes_first(run_bench, monkeypatch, tmp_path):
    counters = require_package("torch._dynamo.utils").counters
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    counters.clear()
    status, report = run_bench("bn-tabular l2-clip --set training --peers torch-compile --jobs 2")
    assert (status, [each["untimed"] for each in report["results"]]) == (0, [{}, {}])
    assert (
        counters["inductor"]["fxgraph_cache_hit"] > counters["inductor"]["fxgraph_cache_miss"] == 0
    )
