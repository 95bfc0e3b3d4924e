"""The shared library under the Python module, for tests that build programs against it."""

import ctypes
from pathlib import Path

from needs import lack_package

from normkit import _native


class _SymbolPlace(ctypes.Structure):
    """dlfcn.h's Dl_info."""

    _fields_ = (("file", ctypes.c_char_p), ("other_fields", ctypes.c_void_p * 3))


def require_shared_library() -> Path:
    # A lookup in the module goes on to the libraries that it needs.
    symbol = getattr(ctypes.CDLL(_native.__file__), "normkit_version", None)
    if symbol is None:
        lack_package("a CMake build with a shared library, which a wheel lacks")
    place = _SymbolPlace()
    assert ctypes.CDLL(None).dladdr(symbol, ctypes.byref(place))
    return Path(place.file.decode()).resolve()
