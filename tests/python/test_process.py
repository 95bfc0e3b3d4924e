"""Forks, exits, exhausted memory and leaks, each in an interpreter of its own."""

import sys
import textwrap

import pytest
from libraries import open_library, run_script
from needs import require_gpu, require_torch_with_cuda

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")

PRELUDE = """
import contextlib, mmap, os, resource, signal, sys, threading, time, traceback
import numpy as np, normkit

signal.alarm(120)
normkit.set_num_threads(3)

# Two long rows, which take threads and scratch memory.
X = np.full((2, 2**20), 3, np.float32)

def check_cpu():
    assert (normkit.lp_normalize(X) == 2.0**-10).all()

def thread_count():
    return len(os.listdir("/proc/self/task"))

def mapped_and_resident_bytes():
    with open("/proc/self/statm") as pages:
        return [int(count) * mmap.PAGESIZE for count in pages.read().split()[:2]]

def raises(kind, action):
    try:
        action()
    except kind:
        return True
    return False

def repeat_in_daemon(action):
    has_run = threading.Event()
    def repeat():
        while True:
            action()
            has_run.set()
    threading.Thread(target=repeat, daemon=True).start()
    has_run.wait()

def succeeds_in_child(action):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        print("the child ended with", status, file=sys.stderr)
    return status == 0
"""


def run(script):
    return run_script(PRELUDE + textwrap.dedent(script))


@pytest.fixture(params=["cpu", "cuda", "webgpu"])
def device(request):
    open_library("normkit", request.param)
    return request.param


def test_a_child_starts_threads_though_others_were_inside_calls():
    run("""
        def check_with_threads():
            check_cpu()
            assert thread_count() == 3

        repeat_in_daemon(check_cpu)
        assert all(succeeds_in_child(check_with_threads) for _ in range(10))
        check_cpu()
    """)


def test_a_child_gets_an_error_from_cuda_and_keeps_the_cpu():
    require_gpu()
    run("""
        x = normkit.asarray(X, device="cuda")
        before = normkit.lp_normalize(x).numpy()

        def use_both():
            assert raises(RuntimeError, lambda: normkit.lp_normalize(x))
            check_cpu()

        assert succeeds_in_child(use_both)
        assert (normkit.lp_normalize(x).numpy() == before).all()
    """)


def test_the_interpreter_exits_with_work_not_awaited(device):
    finished = run(f"""
        x = normkit.asarray(X, device={device!r})
        results = [normkit.lp_normalize(x) for _ in range(10)]
    """)
    assert "Traceback" not in finished.stderr


def test_the_interpreter_exits_while_daemon_threads_are_in_calls(device):
    finished = run(f"""
        import itertools

        # On WebGPU, each width needs a shader of its own.
        widths = itertools.count(1000)
        def call_with_new_width():
            rows = np.ones((64, 1000 + next(widths) % 1000), np.float32)
            normkit.layer_norm(normkit.asarray(rows, device={device!r})).numpy()

        x = normkit.asarray(X, device={device!r})
        repeat_in_daemon(lambda: normkit.lp_normalize(x).numpy())
        repeat_in_daemon(call_with_new_width)
        repeat_in_daemon(check_cpu)
    """)
    assert "Traceback" not in finished.stderr


def test_the_interpreter_exits_with_work_on_pytorch_streams_on_cuda():
    require_torch_with_cuda()
    finished = run("""
        import torch

        x = torch.ones(8192, 8192, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(500):
                normkit.layer_norm(x, axis=(0, 1), out=x)
    """)
    assert "Traceback" not in finished.stderr


def test_calls_survive_an_address_space_that_is_full():
    run("""
        @contextlib.contextmanager
        def room_for(size):
            usual = resource.getrlimit(resource.RLIMIT_AS)
            limit = mapped_and_resident_bytes()[0] + size
            resource.setrlimit(resource.RLIMIT_AS, (limit, usual[1]))
            yield
            resource.setrlimit(resource.RLIMIT_AS, usual)

        out, threads = np.zeros_like(X), thread_count()
        # An input of 2^40 elements in a few bytes, whose partial sums take gigabytes.
        endless = np.broadcast_to(np.float32(1), (2**40,))
        with room_for(2**20):
            assert raises(MemoryError, lambda: normkit.lp_normalize(X))
            assert raises(MemoryError, lambda: normkit.moments(endless))
            normkit.lp_normalize(X, out=out)
        assert thread_count() == threads, "there was no room for a thread's stack"
        assert (out == 2.0**-10).all()
        check_cpu()
        assert thread_count() == threads + 2

        # The freed results that normkit keeps give way to a result of another size.
        results = [normkit.lp_normalize(X) for _ in range(4)]
        del results
        with room_for(2**20):
            assert normkit.lp_normalize(X[:1])[0, -1] == 2.0**-10
    """)


@pytest.mark.parametrize("cap", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_freed_result_is_usable_again_under_a_cap(cap):
    run(f"""
        normkit.set_num_threads(1)
        x = np.broadcast_to(np.float32(1), (57_861, 1024))
        field = "VmSize" if "{cap}" == "RLIMIT_AS" else "VmData"
        with open("/proc/self/status") as lines:
            used = next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))
        resource.setrlimit(resource.{cap}, (used + x.nbytes * 3 // 2, resource.RLIM_INFINITY))
        assert normkit.lp_normalize(x)[-1, -1] == 2.0**-5
        assert np.empty(x.shape, x.dtype).nbytes == x.nbytes
    """)


def test_the_system_may_take_the_pages_of_a_freed_result():
    run("""
        def reclaimable_bytes():
            with open("/proc/self/smaps_rollup") as lines:
                return next(int(line.split()[1]) * 1024 for line in lines if "LazyFree" in line)

        x = np.broadcast_to(np.float32(1), (2**14, 1024))
        for _ in range(2):
            assert normkit.lp_normalize(x)[-1, -1] == 2.0**-5
            assert reclaimable_bytes() > 0.9 * x.nbytes
    """)


def test_a_million_calls_leak_nothing():
    run("""
        import gc

        x, weight = np.ones((2, 8), np.float32), np.ones(8, np.float32)
        residual, short, axis, eps = x.copy(), weight[:3], (-1,), 1e-3
        array, pooled = normkit.asarray(x, device="cpu"), np.ones(2**15, np.float32)

        def call(thousands):
            for _ in range(thousands):
                for _ in range(198):
                    normkit.layer_norm(x, weight, weight, axis=axis, eps=eps, return_stats=True)
                    normkit.add_rms_norm(x, residual, weight, out=(x, residual))
                    normkit.lrn(x, 3, out=x)
                    normkit.moments(x, dtype=np.float64)
                    normkit.lp_normalize(array)
                for _ in range(3):
                    assert raises(ValueError, lambda: normkit.layer_norm(x, short, out=x))
                    assert raises(ValueError, lambda: normkit.rms_norm(array, eps=-1))
                    assert raises(TypeError, lambda: normkit.lrn(x, axis))
                normkit.rms_norm(pooled)

        def measure():
            gc.collect()
            # Each unused entry of the interpreter's cache of attributes holds a None.
            sys._clear_type_cache()
            watched = (x, weight, residual, short, axis, eps, array, pooled, x.dtype, normkit.Array)
            counts = [sys.getrefcount(each) for each in watched]
            return counts, sys.getrefcount(None), mapped_and_resident_bytes()[1]

        call(10)
        counts, nones, resident = measure()
        call(1000)
        later_counts, later_nones, later_resident = measure()
        assert later_counts == counts
        assert abs(later_nones - nones) < 100
        assert later_resident - resident < 2**20
    """)
