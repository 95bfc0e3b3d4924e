"""The CMake builds in .dev/build."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from scripts import cuda_toolkit, emscripten, environment, native_packages
from scripts.shell import DEV, IN_CI, ROOT, announce, capture, exclusively, jobs, run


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
    options = {"NORMKIT_BUILD_PYTHON": "ON", "Python_EXECUTABLE": str(environment.PYTHON)}
    if nvcc:
        options["CMAKE_CUDA_COMPILER"] = str(nvcc)
        options["CMAKE_CUDA_ARCHITECTURES"] = cuda_toolkit.architectures()
    options["NORMKIT_CUDA"] = "ON" if nvcc else "OFF"
    options["NORMKIT_WEBGPU"] = "ON" if IN_CI else os.environ.get("NORMKIT_WEBGPU", "AUTO")
    if options["NORMKIT_WEBGPU"] != "OFF":
        environment.require(environment.WGPU)
    options["NORMKIT_ONNXRUNTIME"] = plugin_setting(required=IN_CI)
    return _configure_native("cuda" if nvcc else "cpu", options, tests=tests)


def plugin_setting(*, required: bool) -> str:
    """The value of NORMKIT_ONNXRUNTIME. Unless that is OFF, it fetches the runtime's headers."""
    setting = os.environ.get("NORMKIT_ONNXRUNTIME", "ON" if required else "AUTO")
    if setting != "OFF":
        native_packages.provide(native_packages.ONNX_RUNTIME)
    return setting


def sanitized() -> Build:
    options = {
        "NORMKIT_CUDA": "OFF",
        "NORMKIT_WEBGPU": "OFF",
        "NORMKIT_ONNXRUNTIME": "OFF",
        "NORMKIT_SANITIZE": "address,undefined",
        "NORMKIT_AVX512": "ON" if _may_have_avx512() else "OFF",
        "CMAKE_BUILD_TYPE": "Debug",
        # Instrumented SIMD code is too slow to run at -O0, and too slow to compile at -O3.
        "CMAKE_CXX_FLAGS_DEBUG": "-O1 -g1",
    }
    return _configure_native("sanitize", options, tests=True)


def wasm() -> Build:
    toolchain, variables = emscripten.toolchain()
    options = {
        "CMAKE_TOOLCHAIN_FILE": str(toolchain),
        "CMAKE_BUILD_TYPE": "Release",
        # Nothing is built twice, so a native build's ccache would only cost time.
        "CMAKE_CXX_COMPILER_LAUNCHER": "",
    }
    return _configure("wasm", options | emscripten.highway_options(), variables)


def _may_have_avx512() -> bool:
    """Instrumented kernels that can't run here aren't worth minutes of compiling."""
    listing = Path("/proc/cpuinfo")
    return not listing.exists() or "avx512f" in listing.read_text()


def _configure_native(name: str, options: Mapping[str, str], *, tests: bool) -> Build:
    native_packages.compiler()
    native_packages.provide(native_packages.HIGHWAY)
    settings = {**options, "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    if tests:
        native_packages.provide(native_packages.GOOGLETEST)
        settings["NORMKIT_BUILD_TESTS"] = "ON"
    if shutil.which("ccache"):
        # Through the environment, so that the builds that tests start use it too.
        for language in ("C", "CXX", "CUDA"):
            os.environ.setdefault(f"CMAKE_{language}_COMPILER_LAUNCHER", "ccache")
    return _configure(name, settings, {})


def _configure(name: str, options: Mapping[str, str], variables: Mapping[str, str]) -> Build:
    environment.require(*environment.BUILD)
    settings = {**options, "NORMKIT_WERROR": "ON" if IN_CI else "OFF"}
    with exclusively(f"build-{name}"):
        return _configure_if_changed(DEV / "build" / name, settings, variables)


def _configure_if_changed(
    folder: Path, settings: Mapping[str, str], variables: Mapping[str, str]
) -> Build:
    record = folder / "dev-settings.txt"
    definitions = [f"-D{key}={value}" for key, value in settings.items()]
    previous = record.read_text().splitlines() if record.exists() else []
    if not set(definitions) <= set(previous):
        announce(f"Configuring {folder.relative_to(ROOT)}")
        # Afresh, because CMake drops the other settings when one names a new compiler.
        command = ("cmake", "--fresh", "-S", ROOT, "-B", folder, "-G", "Ninja")
        capture(*command, *definitions, env=variables)
        record.write_text("\n".join(definitions))
    return Build(folder, variables)
