"""pip installs the project from a path, a Git URL and a wheel, and it stands on its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from needs import require_webgpu, webgpu_backend

import normkit

ROOT = Path(__file__).parents[2]
HAS_PLUGIN = Path(normkit.__file__).with_name("libnormkit_onnxruntime.so").exists()
# What any C++ program needs: the C and C++ run-time libraries and the loader.
SYSTEM_LIBRARY = re.compile(
    r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+(abi)?|System)\.|ld-|linux-vdso)"
)


@dataclass
class Installation:
    folder: Path
    environment: dict

    def run(self, program, *arguments):
        command = [self.folder / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=self.environment, text=True)


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it is now, committed elsewhere, so that all ways install the same."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a Git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in git(ROOT, "ls-files", "-z", "-c", "-o", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    git(copy, "init", "--quiet")
    git(copy, "add", ".")
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    git(copy, *identity, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "-m", "Snapshot")
    return copy


def wheel_from_source_archive(installed, repository, folder):
    # Elsewhere, so that the installation stays plain.
    installed.run("pip", "install", "--target", folder / "tools", "build")
    packer = Installation(
        installed.folder, installed.environment | {"PYTHONPATH": str(folder / "tools")}
    )
    packer.run("python", "-m", "build", "--outdir", folder, repository)
    with tarfile.open(next(folder.glob("normkit-*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"third_party/highway/hwy/highway.h", "third_party/highway/LICENSE"} <= names
    assert not any(name.startswith(".dev") for name in names)
    (wheel,) = folder.glob("normkit-*.whl")
    return wheel


# A wheel that is built from the source archive can lack the most, so that way always runs.
WAYS = [*(pytest.param(way, marks=pytest.mark.slow) for way in ("path", "git")), "wheel"]


@pytest.fixture(scope="module", params=WAYS)
def installation(request, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # The build has to find Highway by itself.
    prefixes = environment.get("CMAKE_PREFIX_PATH", "").split(os.pathsep)
    environment["CMAKE_PREFIX_PATH"] = os.pathsep.join(p for p in prefixes if "highway" not in p)
    environment |= {"NORMKIT_CUDA": "OFF", "TMPDIR": str(tmp_path_factory.mktemp("pip"))}
    environment["NORMKIT_ONNXRUNTIME"] = "AUTO" if HAS_PLUGIN else "OFF"
    # The kernels for AVX, and optimizing the rest, would only add minutes.
    defines = ["NORMKIT_AVX2=OFF", "NORMKIT_AVX512=OFF", "CMAKE_CXX_FLAGS_RELEASE=-O0 -DNDEBUG"]
    environment["SKBUILD_CMAKE_DEFINE"] = ";".join(defines)
    if shutil.which("ccache"):
        # With the same relative paths in each build, the later ones reuse the first one's objects.
        environment |= {
            "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
            "CCACHE_BASEDIR": str(tmp_path_factory.getbasetemp()),
            "SKBUILD_BUILD_DIR": ".dev/build/wheel",
        }
    installed = Installation(folder, environment)
    source = repository if request.param == "path" else f"git+{repository.as_uri()}"
    if request.param == "wheel":
        source = wheel_from_source_archive(installed, repository, tmp_path_factory.mktemp("dist"))
    installed.run("pip", "install", "--no-cache-dir", source)
    # Or the module could go on using a library that the build left there.
    shutil.rmtree(repository / ".dev", ignore_errors=True)
    return installed


def test_it_brings_only_numpy(installation):
    packages = json.loads(installation.run("pip", "list", "--format=json"))
    assert {package["name"] for package in packages} - {"pip", "setuptools"} == {"normkit", "numpy"}


def test_it_computes(installation):
    code = (
        "import json, normkit, numpy;"
        "y = normkit.lp_normalize(numpy.array([3., 4.]));"
        "print(json.dumps([normkit.__file__, y.tolist()]))"
    )
    location, y = json.loads(installation.run("python", "-c", code))
    assert Path(location).is_relative_to(installation.folder)
    assert Path(location).with_name("py.typed").exists()
    installation.run("python", "-c", "from normkit._native import XLA_HANDLERS")
    np.testing.assert_allclose(y, [0.6, 0.8], rtol=2e-15)


def test_its_commands_run(installation):
    assert "instruction set" in installation.run("normkit", "info")
    report = installation.run("normkit", "bench", "ln-minilm", "--seconds", "0.001")
    assert "| ln-minilm" in report
    assert "torch, torch-compile: the package torch is not installed" in report


def test_it_has_the_webgpu_back_end_and_an_extra_for_its_library(installation, tmp_path):
    require_webgpu()
    environment = dict(installation.environment)
    environment.pop("NORMKIT_WGPU_LIBRARY", None)
    code = "import importlib.metadata as m; print(*m.requires('normkit'), sep='\\n')"
    listed = installation.run("python", "-c", code).splitlines()
    (wgpu,) = [line.partition(";")[0] for line in listed if re.search("extra == .webgpu", line)]
    # Elsewhere, so that the other tests still see a plain installation.
    installation.run("pip", "install", "--no-deps", "--target", tmp_path, wgpu)
    with_extra = Installation(installation.folder, environment | {"PYTHONPATH": str(tmp_path)})
    assert webgpu_backend().devices[0].name in with_extra.run("normkit", "info")


def test_it_needs_no_library_outside_itself(installation):
    modules = list(installation.folder.glob("lib/*/site-packages/normkit/*"))
    modules = [module for module in modules if module.suffix in (".so", ".dylib")]
    assert len(modules) == 2 + HAS_PLUGIN
    lister = ["otool", "-LX"] if sys.platform == "darwin" else ["ldd"]
    listing = "".join(subprocess.check_output([*lister, module], text=True) for module in modules)
    assert "not found" not in listing
    needed = {Path(line.split()[0]).name for line in listing.splitlines()}
    # The extension and the plug-in share the kernels.
    needed.remove(next(module.name for module in modules if "normkit_core" in module.name))
    assert [name for name in needed if not SYSTEM_LIBRARY.match(name)] == []
