"""What is particular to WebGPU. The operators' own tests reach it through `backend`."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from libraries import random_array, run_script
from needs import require_gpu, require_package, require_webgpu, webgpu_backend

import normkit
from normkit.webgpu import Recording

X = random_array((3, 8))


@pytest.fixture(autouse=True)
def _needs_an_adapter():
    require_webgpu()


def put(array):
    return normkit.asarray(array, device="webgpu")


def assert_close(array, expected):
    np.testing.assert_allclose(array.numpy(), expected, rtol=5e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32", "int64"])
def test_attributes_and_round_trip(dtype):
    x = random_array((3, 5), dtype)
    array = put(x)
    assert (array.shape, array.dtype, array.device) == ((3, 5), x.dtype, "webgpu")
    assert put(array) is array
    back = normkit.asarray(array, device="cpu")
    assert back.device == "cpu"
    for copy in (array.numpy(), np.asarray(array), back.numpy(), put(back).numpy()):
        assert (copy.dtype, copy.tobytes()) == (x.dtype, x.tobytes())


def test_any_layout_is_copied():
    for view in (X.T, X[::-1, ::2], np.broadcast_to(X[0], X.shape), X[:0], X[1, 2]):
        np.testing.assert_array_equal(put(view).numpy(), view, strict=True)


def test_arrays_move_to_and_from_cuda():
    require_gpu()
    on_cuda = normkit.asarray(put(X), device="cuda", stream=2)
    np.testing.assert_array_equal(normkit.asarray(on_cuda, device="webgpu", stream=2).numpy(), X)


def test_float64_is_refused():
    with pytest.raises(TypeError, match="asarray: a has dtype float64, which webgpu lacks"):
        put([1.0])
    with pytest.raises(TypeError, match=r"moments: .*float64"):
        normkit.moments(put(X), dtype=np.float64)


def test_dlpack_only_copies_to_the_cpu(torch):
    array = put(X)
    with pytest.raises(BufferError, match="no other library can share memory on webgpu"):
        np.from_dlpack(array)
    copy = torch.from_dlpack(array.__dlpack__(dl_device=(1, 0), copy=True))
    np.testing.assert_array_equal(copy.numpy(), X)


def test_devices_may_not_be_mixed():
    for x, weight in [(put(X), X[0]), (X, put(X[0]))]:
        with pytest.raises(ValueError, match=r"layer_norm: weight .*webgpu"):
            normkit.layer_norm(x, weight)


def test_an_oversized_array_names_the_limit():
    with pytest.raises(MemoryError, match=r"asarray: no memory on webgpu .*maxBufferSize"):
        put(np.broadcast_to(np.float32(1), (2**40,)))
    np.testing.assert_array_equal(put(X).numpy(), X)


def test_out_is_written_and_may_be_x():
    x, out = put(X), put(np.zeros_like(X))
    assert normkit.lp_normalize(x, out=out) is out
    assert normkit.lp_normalize(x, out=x) is x
    normkit.webgpu.synchronize()
    assert_close(out, normkit.lp_normalize(X))
    assert_close(x, normkit.lp_normalize(X))


def test_a_recording_runs_in_order_when_its_block_ends():
    x, residual = put(X), put(X)
    with Recording() as recording:
        for _ in range(3):
            _, residual = normkit.add_rms_norm(x, residual, stream=recording)
        with pytest.raises(ValueError, match="is written by a Recording that is still open"):
            residual.numpy()
        with pytest.raises(ValueError, match="rms_norm: x is written by a Recording"):
            normkit.rms_norm(residual)
    np.testing.assert_array_equal(residual.numpy(), X + X + X + X)


def test_an_onnx_node_with_temporaries_can_be_recorded():
    onnx = require_package("onnx")
    node = onnx.helper.make_node("GroupNormalization", ["x", "s", "b"], ["y"], num_groups=2)
    inputs = [put(X), put(X[0, :2]), put(X[1, :2])]
    with Recording() as recording:
        (y,) = normkit.onnx.run_node(node, inputs, 18, stream=recording)
    np.testing.assert_array_equal(y.numpy(), normkit.onnx.run_node(node, inputs, 18)[0].numpy())


def test_an_exception_drops_a_recording():
    x = put(X)

    def fail():
        with Recording() as recording:
            normkit.lp_normalize(x, out=x, stream=recording)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    np.testing.assert_array_equal(x.numpy(), X)


def test_threads_may_share_a_recording():
    x = put(X)
    with Recording() as recording, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: normkit.lp_normalize(x, stream=recording), range(40)))
    for y in results:
        assert_close(y, normkit.lp_normalize(X))


def test_a_stream_must_be_an_open_recording_and_on_webgpu():
    x, recording = put(X), Recording()
    with pytest.raises(TypeError, match=r"stream is 0, but must be a normkit\.webgpu\.Recording"):
        normkit.lp_normalize(x, stream=0)
    with recording:
        with pytest.raises(ValueError, match="stream is a Recording, but x is on cpu"):
            normkit.lp_normalize(X, stream=recording)
        with pytest.raises(ValueError, match="a WebGPU copy can't be recorded"):
            x.numpy(stream=recording)
        with pytest.raises(ValueError, match="can't begin again"), recording:
            pass
    with pytest.raises(ValueError, match="stream is a Recording outside its with block"):
        normkit.lp_normalize(x, stream=recording)


def test_info_names_the_adapter():
    text = subprocess.check_output([sys.executable, "-m", "normkit", "info"], text=True)
    assert webgpu_backend().devices[0].name in text


def test_the_wgpu_package_is_found_without_importing_it(monkeypatch):
    require_package("wgpu")
    monkeypatch.delenv("NORMKIT_WGPU_LIBRARY", raising=False)
    run_script("""
        import sys, normkit
        normkit.webgpu.synchronize()
        assert "wgpu" not in sys.modules
    """)


def check_unavailable(reason, prelude=""):
    finished = run_script(f"""
        import sys, pytest, numpy as np
        {prelude}
        import normkit
        from normkit._cli import main

        x = np.ones(4, np.float32)
        for use in (
            lambda: normkit.asarray(x, device="webgpu"),
            normkit.webgpu.synchronize,
            normkit.webgpu.Recording().__enter__,
        ):
            with pytest.raises(RuntimeError, match={reason!r}):
                use()
        assert normkit.lp_normalize(x)[0] == 0.5
        main(["info"])
    """)
    assert f"unavailable: {reason}" in finished.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs Vulkan, whose drivers can be hidden")
def test_no_adapter_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "none.json").touch()
    for variable in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(variable, str(tmp_path / "none.json"))
    check_unavailable("no adapter was found")


def test_no_library_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("NORMKIT_WGPU_LIBRARY", str(tmp_path / "absent"))
    check_unavailable("wgpu-native 27 was not found", prelude="sys.modules['wgpu'] = None")


def test_the_benchmark_checks_and_times_a_workload(tmp_path):
    require_package("wgpu")
    options = "--device webgpu --op add_rms_norm --shape 3x33 --dtype bfloat16 --seconds 0.001"
    command = [sys.executable, "-m", "normkit", "bench", *options.split()]
    subprocess.run([*command, "--json", tmp_path / "report.json"], check=True)
    (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert [(timing["name"], timing["mode"]) for timing in result["timings"]] == [
        ("normkit", "out")
    ]
    assert result["copy"]["name"] == "WGSL kernel"


def test_groups_and_windows_that_span_bindings(monkeypatch):
    monkeypatch.setenv("NORMKIT_WEBGPU_PORTABLE", "1")
    run_script(f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import numpy as np, normkit, oracle
        oracle.Expected.backend = "webgpu"

        # Repeats of a short pattern, so that all 144 MB are checked against a small oracle.
        pattern = np.random.default_rng(0).normal(1, 1, (3, 997)).astype(np.float32)
        x = normkit.asarray(np.tile(pattern, 12_000), device="webgpu")
        y = normkit.lp_normalize(x, axis=0, out=x).numpy().reshape(3, -1, 997)
        oracle.lp_normalize(pattern, axis=0).check(y[:, 0])
        assert (y == y[:, :1]).all()

        x = normkit.asarray(np.tile(pattern[:1], 36_000), device="webgpu")
        y = normkit.lrn(x, 4, alpha=1.0).numpy().reshape(-1, 997)
        oracle.lrn(np.tile(pattern[:1], 3), 4, alpha=1.0).check(y[[0, 1, -1]].reshape(1, -1))
        assert (y[1:-1] == y[1]).all()
    """)


def test_a_forked_child_gets_an_error_and_keeps_the_cpu():
    run_script("""
        import os, signal
        import numpy as np, normkit, pytest

        x = normkit.asarray(np.ones(4, np.float32), device="webgpu")
        if (child := os.fork()) == 0:
            signal.alarm(20)
            with pytest.raises(RuntimeError, match="forked"):
                x.numpy()
            del x
            assert "forked" in normkit.backends()[-1].unavailable_reason
            assert normkit.lp_normalize(np.ones(4))[0] == 0.5
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert x.numpy()[0] == 1
    """)
