"""For a CMake run that finds no Highway: fetches it as ./dev does, and prints its prefix last."""

import os

from scripts import native_packages

if __name__ == "__main__":
    native_packages.provide(native_packages.HIGHWAY)
    print(os.environ.get("CMAKE_PREFIX_PATH", "").rpartition(os.pathsep)[2])
