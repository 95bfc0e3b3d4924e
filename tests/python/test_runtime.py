"""Threads, instruction sets, the GIL, imports and `normkit info`."""

import doctest
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from libraries import random_array, run_script
from needs import cuda_backend

import normkit


@pytest.fixture
def restored_thread_count():
    before = normkit.get_num_threads()
    yield
    normkit.set_num_threads(before)


@pytest.mark.usefixtures("restored_thread_count")
def test_the_thread_count_can_be_set_and_changes_no_bits():
    x = random_array((300, 1000))
    results = set()
    for count in (1, 2, 5):
        normkit.set_num_threads(count)
        assert normkit.get_num_threads() == count
        results.add(normkit.layer_norm(x).tobytes())
    assert len(results) == 1
    with pytest.raises(ValueError, match=r"set_num_threads: .* 0"):
        normkit.set_num_threads(0)


def test_every_instruction_set_can_be_chosen():
    before = normkit.get_instruction_set()
    for name in [*normkit.instruction_sets(), before]:
        normkit.set_instruction_set(name)
        assert normkit.get_instruction_set() == name
    with pytest.raises(ValueError, match=r"set_instruction_set: .*mmx"):
        normkit.set_instruction_set("mmx")


def test_a_back_end_has_devices_or_a_reason():
    backends = normkit.backends()
    assert [device.device for device in backends[0].devices] == ["cpu"]
    assert all(bool(each.devices) == (each.unavailable_reason is None) for each in backends)


def lets_another_thread_run(x):
    """With a long switch interval, a thread gets the GIL only if a call gives it up."""
    go, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and has_run.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(5000):
            normkit.layer_norm(x, out=x)
            if has_run.is_set():
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_only_large_calls_release_the_gil():
    assert lets_another_thread_run(random_array((1000, 1000)))
    assert not lets_another_thread_run(random_array((4, 64)))


# Whole rows, and a group so long that it needs scratch memory.
@pytest.mark.parametrize("shape", [(300, 1000), (1, 2**19)], ids=str)
def test_calls_from_several_threads_agree(backend, shape):
    inputs = [backend.put(random_array(shape, seed=seed)) for seed in range(4)]
    alone = [backend.get(normkit.layer_norm(x)) for x in inputs]
    start = threading.Barrier(len(inputs))

    def call_repeatedly(x):
        start.wait()
        return [normkit.layer_norm(x) for _ in range(4)]

    with ThreadPoolExecutor(len(inputs)) as pool:
        for results, expected in zip(pool.map(call_repeatedly, inputs), alone, strict=True):
            for y in results:
                np.testing.assert_array_equal(backend.get(y), expected)


def test_no_optional_package_is_imported():
    run_script("""
        import sys, normkit, numpy as np
        from normkit._cli import main

        normkit.moments(normkit.asarray([1.0, 2.0], device="cpu"), dtype=np.float64)
        try:
            normkit.layer_norm("not an array")
        except TypeError:
            main(["info"])
        assert not {"torch", "cupy", "jax", "ml_dtypes", "onnx", "wgpu"} & set(sys.modules)
    """)


def test_everything_public_is_documented():
    assert all(getattr(normkit, name).__doc__ for name in normkit.__all__)
    assert doctest.testmod(normkit) == (0, 2)


def run_info(*options):
    command = [sys.executable, "-m", "normkit", "info", *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_info_names_each_device_or_why_there_is_none():
    text = run_info()
    cuda = cuda_backend()
    assert normkit.__version__ in text
    assert normkit.get_instruction_set() in text
    assert (cuda.devices[0].name if cuda.devices else cuda.unavailable_reason) in text


def test_info_as_json_follows_the_environment(monkeypatch):
    monkeypatch.setenv("NORMKIT_NUM_THREADS", "3")
    monkeypatch.setenv("NORMKIT_INSTRUCTION_SET", normkit.instruction_sets()[-1])
    info = json.loads(run_info("--json"))
    assert (info["version"], info["threads"]) == (normkit.__version__, 3)
    assert info["instruction_set"] == info["instruction_sets"][-1]
    assert [backend["name"] for backend in info["backends"]] == ["cpu", "cuda", "webgpu"]


@pytest.mark.parametrize("width", [3, 7, 40, 20_000])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_group_of_nan_has_one_bit_pattern_on_the_cpu(width, axis):
    x = np.ones((64, width), np.float32)
    x.view(np.uint32)[::2, 1] = 0xFFC12345
    y = normkit.layer_norm(x.T.copy(), axis=0).T if axis == 0 else normkit.layer_norm(x)
    assert (y[::2].view(np.uint32) == np.float32("nan").view(np.uint32)).all()
    assert (y[1::2] == 0).all()
