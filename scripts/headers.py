"""For a build by pip: fetches some headers as ./dev does, and prints their prefix last."""

import os
import sys

from scripts import native_packages

if __name__ == "__main__":
    native_packages.provide(getattr(native_packages, sys.argv[1]))
    print(os.environ.get("CMAKE_PREFIX_PATH", "").rpartition(os.pathsep)[2])
