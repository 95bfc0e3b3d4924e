"""A WebGPU adapter for the tests: the machine's own, or else Mesa's software one, lavapipe."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from scripts import environment, node
from scripts.native_packages import PACKAGES, fetch, unpack_conda, unpack_debian
from scripts.shell import IN_CI, DevError, announce, capture

_FIND_WGPU = "from importlib.util import find_spec; print(find_spec('wgpu').origin)"


def variables(python_path: Mapping[str, str]) -> dict[str, str]:
    """The environment in which tests find an adapter. `python_path` leads to a built package."""
    if _is_off():
        return {}
    library = _library_variables()
    for driver in _drivers():
        adapter, reason = _adapter({**python_path, **library, **driver})
        if adapter:
            announce(f"WebGPU tests will run on {adapter}")
            return library | driver
    if IN_CI:
        raise DevError(f"CI must run the WebGPU tests, but can't: {reason}")
    print(f"The WebGPU tests will be skipped: {reason}")
    return library


def dawn_variables() -> dict[str, str]:
    """The environment in which Dawn has an adapter with every feature that is tested, if any."""
    if _is_off():
        return {}
    for driver in _drivers():
        if not capture("node", node.JS / "test" / "support" / "dawn.js", env=driver).strip():
            break
    return driver


def _is_off() -> bool:
    return os.environ.get("NORMKIT_WEBGPU") == "OFF" and not IN_CI


def _library_variables() -> dict[str, str]:
    """C++ programs have to be told of the wgpu package's library."""
    if os.environ.get("NORMKIT_WGPU_LIBRARY"):
        return {}
    package = Path(capture(environment.PYTHON, "-c", _FIND_WGPU).strip()).parent
    library = min(package.glob("resources/libwgpu_native-release.*"), default=None)
    return {"NORMKIT_WGPU_LIBRARY": str(library)} if library else {}


def _adapter(settings: Mapping[str, str]) -> tuple[str | None, str]:
    """The adapter's name, or why there is none."""
    info = capture(environment.PYTHON, "-m", "normkit", "info", "--json", env=settings)
    backend = next(each for each in json.loads(info)["backends"] if each["name"] == "webgpu")
    devices = backend["devices"]
    return devices[0]["name"] if devices else None, backend["unavailable_reason"]


def _drivers() -> Iterator[dict[str, str]]:
    """Each is fetched only if those before it gave no adapter."""
    yield {}
    if sys.platform != "linux":
        return
    # conda-forge's first: it is years newer than a stable Debian's.
    conda, debian = PACKAGES / "lavapipe-conda", PACKAGES / "lavapipe-debian"
    if shutil.which("micromamba") and fetch("lavapipe", conda, lambda: _from_conda(conda)):
        yield _driver_variables(conda, conda / "lib", conda / "loader")
    if shutil.which("apt-get") and fetch("lavapipe", debian, lambda: _from_debian(debian)):
        for driver in debian.glob("usr/lib/*/libvulkan_lvp.so"):
            yield _driver_variables(debian, driver.parent, driver.parent)


def _from_conda(folder: Path) -> None:
    unpack_conda(folder, "mesa-lavapipe", "libvulkan-loader")
    # Alone in a folder: the rest of lib/ would replace the system's libraries in every test.
    (folder / "loader").mkdir()
    (folder / "loader" / "libvulkan.so.1").symlink_to("../lib/libvulkan.so.1")


def _from_debian(folder: Path) -> None:
    unpack_debian(folder, ("mesa-vulkan-drivers", "libvulkan1"), dependencies="missing")


def _driver_variables(folder: Path, driver_folder: Path, loader_folder: Path) -> dict[str, str]:
    # The packaged manifest names the place where the driver would have been installed.
    packaged = min(folder.glob("**/share/vulkan/icd.d/lvp_icd*.json"))
    contents = json.loads(packaged.read_text())
    contents["ICD"]["library_path"] = str(driver_folder / "libvulkan_lvp.so")
    manifest = folder / "lavapipe.json"
    manifest.write_text(json.dumps(contents))
    paths = filter(None, (str(loader_folder), os.environ.get("LD_LIBRARY_PATH")))
    return {
        "VK_DRIVER_FILES": str(manifest),
        "VK_ICD_FILENAMES": str(manifest),  # Its name before version 1.3.207 of the loader.
        "LD_LIBRARY_PATH": os.pathsep.join(paths),
    }
