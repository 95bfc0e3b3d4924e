"""An untimely exit; a lost device and exhausted memory, brought about by faulty_vulkan.c."""

import ctypes
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from libraries import run_script
from needs import require_webgpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Vulkan")

LOADER = "libvulkan.so.1"
PRELUDE = """
import contextlib, ctypes
import numpy as np, pytest

# Once it is loaded, it is what the loader's name stands for.
vulkan = ctypes.CDLL({faulty!r})
vulkan.use_loader(ctypes.c_void_p(ctypes.CDLL({loader!r})._handle))

import normkit

@contextlib.contextmanager
def failing_to(action):
    flag = ctypes.c_int.in_dll(vulkan, "fails_to_" + action)
    flag.value = 1
    yield
    flag.value = 0

def put(count):
    return normkit.asarray(np.ones(count, np.float32), device="webgpu")

def check(x):
    assert normkit.lp_normalize(x).numpy()[-1] == pytest.approx(x.shape[0] ** -0.5, rel=4e-6)

x = put(4)
check(x)
"""


@pytest.fixture(scope="module")
def run_with_faults(tmp_path_factory):
    require_webgpu()
    faulty = tmp_path_factory.mktemp("vulkan") / LOADER
    source = Path(__file__).with_name("faulty_vulkan.c")
    compiler = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{LOADER}"]
    subprocess.run([*compiler, source, "-o", faulty, "-ldl"], check=True)
    ctypes.CDLL(LOADER)
    mapped = Path("/proc/self/maps").read_text().split()
    prelude = PRELUDE.format(
        faulty=str(faulty), loader=next(p for p in mapped if "/libvulkan.so" in p)
    )
    return lambda script: run_script(prelude + textwrap.dedent(script))


@pytest.mark.parametrize("action", ["submit", "wait"])
def test_a_lost_device_is_an_error_and_is_replaced(run_with_faults, action):
    run_with_faults(f"""
        with failing_to({action!r}), pytest.raises(RuntimeError, match="device is lost"):
            normkit.lp_normalize(x).numpy()
        for use in (x.numpy, lambda: normkit.lp_normalize(x)):
            with pytest.raises(RuntimeError, match="device is lost"):
                use()
        del x, use
        check(put(4))
    """)


def test_a_recording_is_lost_with_its_device(run_with_faults):
    run_with_faults("""
        with pytest.raises(RuntimeError, match="Recording: .*device is lost"):
            with normkit.webgpu.Recording() as recording:
                normkit.lp_normalize(x, stream=recording)
                with failing_to("submit"), pytest.raises(RuntimeError):
                    normkit.lp_normalize(x)
        check(put(4))
    """)


def test_exhausted_memory_is_an_error_and_loses_nothing(run_with_faults):
    run_with_faults("""
        large = put(2**24)
        kept = []
        for allocate in (lambda: put(2**24), lambda: normkit.lp_normalize(large), large.numpy):
            with failing_to("allocate"), pytest.raises(MemoryError):
                for _ in range(20):
                    kept.append(allocate())
                    if not isinstance(kept[-1], normkit.Array):
                        kept.append(normkit.lp_normalize(large))
            check(x)
        check(large)
    """)


def test_an_upload_without_memory_for_staging_loses_nothing(run_with_faults):
    run_with_faults("""
        kept = [put(2**24) for _ in range(4)]
        del kept[1:]
        normkit.webgpu.synchronize()
        with failing_to("allocate"), pytest.raises(MemoryError):
            for _ in range(100):
                kept.append(put(2**24))
        check(kept[0])
    """)


def test_the_programs_own_abort_is_left_alone(run_with_faults):
    run_with_faults("""
        import signal
        seen = []
        signal.signal(signal.SIGABRT, lambda *_: seen.append(True))
        check(x)
        signal.raise_signal(signal.SIGABRT)
        assert seen
    """)


def test_a_lost_device_leaves_the_signal_mask_as_it_was(run_with_faults):
    run_with_faults("""
        import signal
        blocked = {signal.SIGABRT, signal.SIGUSR1}
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        with failing_to("submit"), pytest.raises(RuntimeError, match="device is lost"):
            normkit.lp_normalize(x)
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == blocked
    """)


@pytest.mark.parametrize("loaded", ["libwgpu_native", "libvulkan.so"])
@pytest.mark.parametrize("first", ["import normkit", ""], ids=["main_imports", "daemon_imports"])
def test_the_interpreter_exits_during_a_daemons_first_call(first, loaded):
    require_webgpu()
    run_script(f"""
        import pathlib, signal, threading, time
        import numpy as np
        signal.alarm(120)
        {first}

        def call():
            import normkit
            normkit.layer_norm(normkit.asarray(np.ones(8, np.float32), device="webgpu")).numpy()

        threading.Thread(target=call, daemon=True).start()
        while {loaded!r} not in pathlib.Path("/proc/self/maps").read_text():
            time.sleep(0.001)
    """)
