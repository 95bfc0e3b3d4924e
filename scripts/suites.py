"""./dev test and ./dev sanitize."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from scripts import (
    build,
    chromium,
    cuda_toolkit,
    environment,
    firefox,
    native_packages,
    node,
    packages,
    parts,
    portability,
    rust,
    skips,
    webgpu_adapter,
)
from scripts.outcomes import Outcome, conclude, ctest, fresh_report, googletest
from scripts.shell import DEV, DevError, announce, jobs, run, status_of

# Tests of exhausted memory expect a failed allocation, where a sanitizer would abort.
_MAY_RETURN_NULL = "allocator_may_return_null=1"


def test(only: str | None, *, full: bool) -> None:
    outcomes = {} if only == "js" else _test_native(only, full=full)
    if only in (None, "js"):
        outcomes["JavaScript"] = _test_javascript(full=full)
    if full and only in (None, "cpp"):
        outcomes |= portability.test_if_possible()
    conclude(outcomes)


def test_some(suite: str, selection: Sequence[str], also: Collection[str], *, full: bool) -> None:
    """Runs the selected tests, on a build of only the parts that `selection` or `also` names."""
    if suite == "js":
        conclude({"JavaScript": _test_javascript(selection, full=full)})
        return
    if suite == "cpp" and selection[0].startswith("--"):
        raise DevError("a filter must come before GoogleTest's options, such as '*'")
    # What follows a dash in GoogleTest's filter is left out.
    named = parts.named_in([selection[0].partition("-")[0]] if suite == "cpp" else selection)
    chosen = parts.with_an_instruction_set({*named, *also})
    absent = [part for part in parts.ALL if part not in chosen]
    announce(f"Testing {', '.join(chosen)}; --with adds any of {', '.join(absent) or 'nothing'}")
    built = build.partial(chosen, tests=suite == "cpp")
    if suite == "rust":
        conclude({"Rust": rust.test(built, *selection)})
        return
    if suite == "python" or "webgpu" in chosen:
        built.compile("normkit_python")
    webgpu = webgpu_adapter.variables(built.python_path) if "webgpu" in chosen else {}
    if suite == "python":
        conclude({"Python": _pytest(built, webgpu, selection, full=full)})
        return
    left_out = [f"*{backend}*" for backend in parts.BACKENDS if backend in absent]
    left_out += [] if full else ["Slow*"]
    conclude({"C++": googletest(built.compile("normkit_tests"), selection, left_out, webgpu)})


def _test_native(only: str | None, *, full: bool) -> dict[str, Outcome]:
    nvcc = cuda_toolkit.nvcc()
    if only == "rust":
        return {"Rust": rust.test(build.release(nvcc, tests=False))}
    # The C++ tests need the Python module too, which tells whether there is a WebGPU adapter.
    built = build.release(nvcc, tests=only != "python")
    built.compile("normkit_python" if only == "python" else "all")
    webgpu = webgpu_adapter.variables(built.python_path)

    outcomes = {}
    if only != "python":
        announce("Running the C++ tests")
        outcomes["C++"] = ctest(built, *(() if full else ("--label-exclude", "slow")), env=webgpu)
    if only != "cpp":
        outcomes["Python"] = _pytest(built, webgpu, full=full)
    if only is None:
        outcomes["Rust"] = rust.test(built)
    if not nvcc:
        _, skipped = next(iter(outcomes.values()))
        skipped["the build", "CUDA was not compiled: no nvcc, or NORMKIT_CUDA=OFF"] += 1
    return outcomes


def _test_javascript(selection: Sequence[str] = (), *, full: bool) -> Outcome:
    packages.build_npm()
    chromium.provide()
    if full or any("firefox" in word for word in selection):
        firefox.provide()
    variables = webgpu_adapter.dawn_variables()
    environment.require(*environment.JS_TEST)
    announce("Running the JavaScript tests")
    run(environment.PYTHON, "tests/python/javascript_cases.py", DEV / "js-cases.json")
    report = fresh_report(DEV, "js-tests.xml")
    has_files = any(word.endswith(".js") for word in selection)
    pattern = "test/**/*.test.js" if full else "test/*.test.js"
    files = [] if has_files else sorted(map(str, node.JS.glob(pattern)))
    status = status_of(
        *("node", "--test", f"--test-concurrency={jobs()}"),
        *("--test-reporter=spec", "--test-reporter-destination=stdout"),
        *("--test-reporter=junit", f"--test-reporter-destination={report}"),
        # Node reads no option that follows a file.
        *sorted([*selection, *files], key=lambda word: word.endswith(".js")),
        env=variables,
    )
    return status == 0, skips.from_node(report) if report.exists() else Counter()


def sanitize(only: str | None, *, full: bool) -> None:
    if only != "cuda":
        conclude({"ASan": _address_sanitizer(full=full), "TSan": _thread_sanitizer()})
    if only != "host":
        if cuda_toolkit.gpu_architecture():
            _compute_sanitizer()
        elif only == "cuda":
            raise DevError("compute-sanitizer needs a GPU, and nvidia-smi finds none")
        else:
            print(f"compute-sanitizer was not run: it {skips.NO_GPU}.")


def _address_sanitizer(*, full: bool) -> Outcome:
    built = build.address_sanitized(full=full).compile("normkit_tests")
    announce("Running the C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer")
    return ctest(built, "--label-exclude", "package|slow", env={"ASAN_OPTIONS": _MAY_RETURN_NULL})


def _thread_sanitizer() -> Outcome:
    built = build.thread_sanitized().compile("normkit_tests")
    announce("Running the concurrency tests under ThreadSanitizer")
    return ctest(built, "--label-regex", "concurrency", env={"TSAN_OPTIONS": _MAY_RETURN_NULL})


def _compute_sanitizer() -> None:
    nvcc = cuda_toolkit.nvcc()
    beside_nvcc = nvcc and shutil.which("compute-sanitizer", path=nvcc.parent)
    sanitizer = beside_nvcc or shutil.which("compute-sanitizer")
    if not (nvcc and sanitizer):
        raise DevError("nvcc or compute-sanitizer is missing; install NVIDIA's CUDA Toolkit")
    folder = build.release(nvcc, tests=True).compile("normkit_tests").folder
    suite = (folder / "tests" / "normkit_tests", "--gtest_brief=1", "--gtest_filter=*cuda*-*Large*")
    for tool in ("memcheck", "racecheck"):
        announce(f"Running the CUDA tests under compute-sanitizer's {tool}")
        # Some tests make CUDA calls fail on purpose.
        run(sanitizer, "--tool", tool, "--error-exitcode=1", "--report-api-errors=no", *suite)


def _pytest(
    built: build.Build, env: Mapping[str, str], selection: Sequence[str] = (), *, full: bool
) -> Outcome:
    has_gpu = cuda_toolkit.gpu_architecture()
    gpu_packages = environment.GPU_TEST if has_gpu and cuda_toolkit.nvcc() else ()
    environment.require(*environment.TEST, *gpu_packages)
    announce("Running the Python tests")
    report = fresh_report(built.folder, "pytest.xml")
    options = ["-q", "-rfE", f"--junitxml={report}", "-o", f"cache_dir={built.folder / 'pytest'}"]
    options += [] if full else ["-m", "not slow"]
    # Processes that share a GPU would exhaust its memory.
    workers = 0 if has_gpu else min(jobs(), 4)
    options += selection or (f"--numprocesses={workers}", "--dist=loadfile", "--durations=25")
    variables = {**env, **built.python_path, **native_packages.onednn_variables()}
    # Everything else must work with the system's C++ runtime; oneDNN's tests preload their own.
    variables.pop("LD_PRELOAD", None)
    status = status_of(environment.PYTHON, "-m", "pytest", *options, env=variables)
    return status == 0, skips.from_pytest(report) if report.exists() else Counter()
