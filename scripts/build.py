"""The CMake builds in .dev/build."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scripts import cuda_toolkit, emscripten, environment, native_packages, parts, toolchains
from scripts.shell import DEV, IN_CI, ROOT, DevError, announce, capture, exclusively, jobs, run

_CPU_ONLY = {"NORMKIT_CUDA": "OFF", "NORMKIT_WEBGPU": "OFF", "NORMKIT_ONNXRUNTIME": "OFF"}


@dataclass(frozen=True)
class Build:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    def compile(self, target: str = "all") -> Build:
        announce(f"Building in {self.folder.relative_to(ROOT)} (minutes, the first time)")
        options = ("--parallel", str(jobs()), "--target", target)
        run("cmake", "--build", self.folder, *options, env=self.variables)
        return self

    @property
    def python_path(self) -> dict[str, str]:
        """The environment in which `import normkit` gives this build."""
        return {"PYTHONPATH": str(self.folder / "python")}


def release(nvcc: Path | None, *, tests: bool) -> Build:
    """The library and its Python package. Once asked for, the tests stay configured."""
    wanted = IN_CI or os.environ.get("NORMKIT_AVX512") == "ON"
    options = {
        **parts.kernel_options(parts.ALL if wanted else parts.runnable_instruction_sets()),
        "NORMKIT_WEBGPU": "ON" if IN_CI else os.environ.get("NORMKIT_WEBGPU", "AUTO"),
        "NORMKIT_ONNXRUNTIME": plugin_setting(required=IN_CI),
    }
    return _with_python("cuda" if nvcc else "cpu", nvcc, options, tests=tests)


def partial(chosen: Sequence[str], *, tests: bool) -> Build:
    """Each choice of parts has a folder, and ccache shares the objects among them."""
    nvcc = cuda_toolkit.nvcc() if "cuda" in chosen else None
    if "cuda" in chosen and not nvcc:
        raise DevError("CUDA can't be compiled: no nvcc, or NORMKIT_CUDA=OFF")
    options = {
        **parts.kernel_options(chosen),
        "NORMKIT_WEBGPU": "ON" if "webgpu" in chosen else "OFF",
        "NORMKIT_ONNXRUNTIME": plugin_setting(required=True) if "onnxruntime" in chosen else "OFF",
    }
    return _with_python("+".join(chosen), nvcc, options, tests=tests)


def demo(nvcc: Path | None) -> Build:
    options = {
        **_CPU_ONLY,
        "NORMKIT_JAX": "OFF",
        **parts.kernel_options(parts.runnable_instruction_sets()[:1]),
        # This halves the time to compile all but the kernels, which set their own level.
        "CMAKE_CXX_FLAGS_RELEASE": "-O1 -DNDEBUG",
    }
    return _with_python("demo", nvcc, options, tests=False)


def _with_python(name: str, nvcc: Path | None, options: Mapping[str, str], *, tests: bool) -> Build:
    settings = {
        "NORMKIT_JAX": os.environ.get("NORMKIT_JAX", "ON"),
        **options,
        "NORMKIT_BUILD_PYTHON": "ON",
        "Python_EXECUTABLE": str(environment.PYTHON),
        "NORMKIT_CUDA": "ON" if nvcc else "OFF",
        # An edited kernel then relinks only the library.
        "CMAKE_LINK_DEPENDS_NO_SHARED": "ON",
    }
    if nvcc:
        settings["CMAKE_CUDA_COMPILER"] = str(nvcc)
        settings["CMAKE_CUDA_ARCHITECTURES"] = cuda_toolkit.architectures()
        # Optimizing is three quarters of the kernels' time to compile, and here none would run.
        only_checks = IN_CI and not cuda_toolkit.gpu_architecture()
        settings["CMAKE_CUDA_FLAGS"] = "--Ofast-compile=max" if only_checks else ""
    if settings["NORMKIT_WEBGPU"] != "OFF":
        environment.require(environment.WGPU)
    if settings["NORMKIT_JAX"] == "ON":
        environment.require("jaxlib")
    return _configure_native(name, settings, tests=tests)


def plugin_setting(*, required: bool) -> str:
    """The value of NORMKIT_ONNXRUNTIME. Unless that is OFF, it fetches the runtime's headers."""
    setting = os.environ.get("NORMKIT_ONNXRUNTIME", "ON" if required else "AUTO")
    if setting != "OFF":
        native_packages.provide(native_packages.ONNX_RUNTIME)
    return setting


def address_sanitized(*, full: bool = False) -> Build:
    """With Clang it has the fuzzer too, so that one instrumented library serves both."""
    clang = toolchains.clang()
    options = {
        **parts.kernel_options(parts.runnable_instruction_sets()[: None if full else 1]),
        "NORMKIT_BUILD_FUZZER": "ON" if clang else "OFF",
    }
    return _sanitized("sanitize", "address,undefined", clang, options)


def thread_sanitized() -> Build:
    """Threads share the work in one way, whatever the instruction set."""
    options = {**parts.kernel_options(["baseline"]), "CMAKE_CXX_FLAGS_DEBUG": "-O0 -g1"}
    return _sanitized("sanitize-threads", "thread", toolchains.clang(), options)


def _sanitized(
    name: str, sanitizers: str, clang: toolchains.Compilers | None, options: Mapping[str, str]
) -> Build:
    settings = {
        "NORMKIT_SANITIZE": sanitizers,
        "CMAKE_BUILD_TYPE": "Debug",
        # Instrumented SIMD code is too slow to run at -O0, and too slow to compile at -O3.
        "CMAKE_CXX_FLAGS_DEBUG": "-O1 -g1",
    }
    compilers = clang.options if clang else {}
    return _configure_native(name, {**_CPU_ONLY, **compilers, **settings, **options}, tests=True)


def ported(
    name: str, compilers: toolchains.Compilers, options: Mapping[str, str], *, tests: bool
) -> Build:
    """With warnings as errors, and only the CPU back end unless `options` add others."""
    use_ccache()
    settings = {**_CPU_ONLY, **compilers.options, **options, "NORMKIT_WERROR": "ON"}
    if tests:
        settings["NORMKIT_BUILD_TESTS"] = "ON"
        settings["GTest_ROOT"] = str(_googletest(f"{name}-googletest", compilers))
    return _configure(name, settings, {})


def _googletest(name: str, compilers: toolchains.Compilers) -> Path:
    """Installs it from source, since a packaged library serves only this machine's processor."""
    prefix = DEV / "build" / name / "installed"
    installing = {"CMAKE_INSTALL_PREFIX": str(prefix), "CMAKE_INSTALL_MESSAGE": "NEVER"}
    options = {**compilers.options, **installing, "BUILD_GMOCK": "OFF"}
    _configure(name, options, {}, source=toolchains.googletest_source()).compile("install")
    return prefix


def wasm() -> Build:
    toolchain, variables = emscripten.toolchain()
    options = {
        "CMAKE_TOOLCHAIN_FILE": str(toolchain),
        "CMAKE_BUILD_TYPE": "Release",
        # Nothing is built twice, so a native build's ccache would only cost time.
        "CMAKE_CXX_COMPILER_LAUNCHER": "",
    }
    return _configure("wasm", options | emscripten.highway_options(), variables)


def _configure_native(name: str, options: Mapping[str, str], *, tests: bool) -> Build:
    native_packages.compiler()
    native_packages.provide(native_packages.HIGHWAY)
    settings = {**options, "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    if tests:
        native_packages.provide(native_packages.GOOGLETEST)
        if toolchains.HOST == "arm64":  # Apple silicon, whose long double is too narrow an oracle.
            native_packages.provide(native_packages.BOOST)
        settings["NORMKIT_BUILD_TESTS"] = "ON"
    use_ccache()
    return _configure(name, settings, {})


def use_ccache() -> None:
    if shutil.which("ccache"):
        # Through the environment, so that the builds that tests start use it too.
        for language in ("C", "CXX", "CUDA"):
            os.environ.setdefault(f"CMAKE_{language}_COMPILER_LAUNCHER", "ccache")


def _configure(
    name: str, options: Mapping[str, str], variables: Mapping[str, str], source: Path = ROOT
) -> Build:
    environment.require(*environment.BUILD)
    settings = {"NORMKIT_WERROR": "ON" if IN_CI else "OFF", **options}
    with exclusively(f"build-{name}"):
        return _configure_if_changed(source, DEV / "build" / name, settings, variables)


def _configure_if_changed(
    source: Path, folder: Path, settings: Mapping[str, str], variables: Mapping[str, str]
) -> Build:
    record = folder / "dev-settings.txt"
    definitions = [f"-D{key}={value}" for key, value in settings.items()]
    previous = record.read_text().splitlines() if record.exists() else []
    if not set(definitions) <= set(previous):
        announce(f"Configuring {folder.relative_to(ROOT)}")
        # Afresh, because CMake drops the other settings when one names a new compiler.
        command = ("cmake", "--fresh", "-S", source, "-B", folder, "-G", "Ninja")
        # In the folder, since Zig answers CMake's probes with a file named "-".
        folder.mkdir(parents=True, exist_ok=True)
        capture(*command, *definitions, cwd=folder, env=variables)
        record.write_text("\n".join(definitions))
    return Build(folder, variables)
