"""Sessions with the plug-in: a real model, options, threads and the command line."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
from needs import lack_package, require_package
from onnx_models import (
    CONTRIB,
    Model,
    onnxruntime,
    open_session,
    open_stock_session,
    plugin,
    quiet_options,
    random,
    taken_operators,
)

from normkit._cli import main

X, WEIGHT = random(96, 768, mean=1e6), random(768)
EPS = float(np.float32(1e-5))
FUSED = [["Add", "LayerNormalization"]]


def add_and_norm():
    model = Model()
    x = model.input(X, ["rows", 768])
    return model.serialize(model.LayerNormalization(model.Add(x, x), WEIGHT))


def assert_right(session, x=X):
    oracle.layer_norm(x + x, WEIGHT, eps=EPS)[0].check(session.run(None, {"input0": x})[0])


def test_minilm_runs_unchanged():
    hub = require_package("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        lack_package(f"huggingface.co: {error!r}")
    session = open_session(path, takes_all=False)
    assert [group.count("Sqrt") for group in taken_operators(session)] == [1] * 13
    tokens = np.random.default_rng(0).integers(1000, 30000, (3, 20))
    mask = (np.arange(20) < [[20], [11], [4]]).astype(np.int64)
    feed = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
    expected = open_stock_session(path).run(None, feed)[0]
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-4)


def test_options_can_be_registered_again_and_used_by_a_plain_session():
    options = quiet_options()
    assert plugin.register(plugin.register(options)) is options
    for session in (
        onnxruntime.InferenceSession(add_and_norm(), options),
        plugin.InferenceSession(add_and_norm(), options, providers=[("CPUExecutionProvider", {})]),
    ):
        assert type(session) is onnxruntime.InferenceSession
        assert taken_operators(session) == FUSED
        assert_right(session)


def test_fusion_can_be_turned_off_and_on():
    options = plugin.register(quiet_options(), fuse=False)
    session = plugin.InferenceSession(add_and_norm(), options)
    assert taken_operators(session) == [["LayerNormalization"]]
    assert_right(session)
    plugin.register(options, fuse=True)
    assert taken_operators(plugin.InferenceSession(add_and_norm(), options)) == FUSED


@pytest.mark.parametrize("name", ["optimized.onnx", "optimized.ort"])
def test_an_optimized_model_can_be_saved_and_loaded(tmp_path, name):
    options = quiet_options()
    options.optimized_model_filepath = str(tmp_path / name)
    assert_right(plugin.InferenceSession(add_and_norm(), options))
    session = plugin.InferenceSession(tmp_path / name, quiet_options())
    if name.endswith(".ort"):
        with pytest.raises(RuntimeError, match="has recorded no nodes"):
            plugin.taken_nodes(session)
    else:
        assert taken_operators(session) == FUSED
    assert_right(session)


def test_nothing_is_fused_for_a_compiled_model(tmp_path):
    options = quiet_options()
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(tmp_path / "compiled.onnx"))
    assert taken_operators(plugin.InferenceSession(add_and_norm(), options)) == [
        ["LayerNormalization"]
    ]


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="options has type dict"):
        plugin.register({})
    with pytest.raises(ValueError, match="providers holds 'CUDAExecutionProvider'"):
        plugin.InferenceSession(add_and_norm(), providers=["CUDAExecutionProvider"])


def test_a_build_without_the_library_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setattr(plugin, "__file__", str(tmp_path / "onnxruntime.py"))
    with pytest.raises(RuntimeError, match="Install conda-forge's onnxruntime-cpp"):
        plugin.library_path()


@pytest.mark.parametrize("fuse", [False, True])
def test_concurrent_runs_give_the_bits_of_one_thread(fuse):
    session = plugin.InferenceSession(add_and_norm(), plugin.register(quiet_options(), fuse=fuse))
    options = plugin.register(onnxruntime.SessionOptions(), fuse=fuse)
    options.intra_op_num_threads = 1
    alone = plugin.InferenceSession(add_and_norm(), options)
    feeds = [{"input0": random(rows, 768)} for rows in (1, 40, 97, 300)]
    expected = [alone.run(None, feed)[0] for feed in feeds]
    with ThreadPoolExecutor(6) as pool:
        for i, (y,) in enumerate(pool.map(lambda feed: session.run(None, feed), feeds * 50)):
            np.testing.assert_array_equal(y, expected[i % len(feeds)])


def test_a_run_starts_no_thread():
    def threads():
        return {entry.name for entry in Path("/proc/self/task").glob("*")}

    session = open_session(add_and_norm())
    before = threads()
    assert_right(session, random(1024, 768))
    assert threads() <= before


def run_command(capsys, *arguments):
    status = main(["onnx", *map(str, arguments), "--seconds", "0.005"])
    return status, "".join(capsys.readouterr())


def test_the_command_reports_nodes_differences_and_times(tmp_path, capsys):
    path = tmp_path / "model.onnx"
    path.write_bytes(add_and_norm())
    status, report = run_command(capsys, path, "--dim", "rows=64")
    assert status == 0
    assert "input0 (64, 768)" in report
    assert "1 × Add + LayerNormalization\n    node1" in report
    assert float(re.search(r"Largest difference in node1_0: (\S+),", report)[1]) < 1e-4
    for label in ("the nodes that differ", "the whole model", "creating the session"):
        assert re.search(rf"\| {label}.*(\| +[\d.]+ ){{3}}\|", report), report

    np.savez(tmp_path / "inputs.npz", input0=X[:3])
    assert "input0 (3, 768)" in run_command(capsys, path, "--inputs", tmp_path / "inputs.npz")[1]


def test_the_command_says_what_only_the_plugin_runs(tmp_path, capsys):
    model = Model()
    x = model.input(random(1, 2, 2, 4), "static")
    y = model.GroupNorm(x, random(4), random(4), groups=2, activation=1, domain=CONTRIB)
    (tmp_path / "model.onnx").write_bytes(model.serialize(y))
    status, report = run_command(capsys, tmp_path / "model.onnx")
    assert status == 0
    assert "1 × GroupNorm" in report
    assert "The runtime alone can't run it" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "missing.onnx is not a file"),
        (["junk"], "junk doesn't run"),
        (["model.onnx", "--dim", "batch=2"], "the dynamic axes are: rows"),
        (["model.onnx", "--inputs", "junk"], "junk can't be read"),
    ],
)
def test_the_command_refuses_bad_requests(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(add_and_norm())
    Path("junk").write_text("junk")
    status, report = run_command(capsys, *arguments)
    assert status == 2
    assert message in report


def test_the_command_times_workloads(monkeypatch, capsys):
    from normkit.bench import workloads as all_workloads
    from normkit.bench.plugin import workloads

    few = all_workloads.standard("cpu", ["rms-decode", "rms-4096-bf16"])
    monkeypatch.setattr(workloads, "standard", lambda *_: few)
    status, report = run_command(capsys, "--workloads")
    assert status == 0
    assert re.search(r"\| rms-decode +(\| +[\d.]+ ){6}\|", report), report
    assert "rms-4096-bf16: it takes no bfloat16" in report
