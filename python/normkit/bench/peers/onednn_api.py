"""The part of oneDNN 3's C interface that the benchmark needs, through ctypes."""

from __future__ import annotations

import ctypes
import ctypes.util
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

from normkit.bench.interfaces import Array, Call, UnavailableError

# From dnnl_types.h and dnnl_common_types.h.
ARG_SRC, ARG_DST, ARG_MEAN, ARG_VARIANCE, ARG_SCALE, ARG_SHIFT = 1, 17, 49, 50, 51, 52
FORWARD_TRAINING, FORWARD_INFERENCE = 64, 96
LRN_ACROSS_CHANNELS = 0xAFF
USE_GLOBAL_STATS, USE_SCALE, USE_SHIFT, RMS_NORM = 1, 2, 4, 0x20
_CPU_ENGINE = 1
_DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "float64": 7}
_ELTWISE_SWISH = 0x2C
_IN_ORDER_STREAM = 1
_MAX_RANK = 12
_OPENMP_RUNTIME = 2
_UNIMPLEMENTED = 3


class _Version(ctypes.Structure):
    _fields_ = (
        ("major", c_int),
        ("minor", c_int),
        ("patch", c_int),
        ("hash", ctypes.c_char_p),
        ("cpu_runtime", c_uint),
    )


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class _Handle(c_void_p):
    """A oneDNN object, destroyed when Python drops it."""


class Library:
    def __init__(self, threads: int) -> None:
        self._c = _load(_find_library())
        self._c.dnnl_version.restype = ctypes.POINTER(_Version)
        version = self._c.dnnl_version().contents
        self.version = f"{version.major}.{version.minor}.{version.patch}"
        self._minor: int = version.minor
        if version.major != 3:
            raise UnavailableError(f"found version {self.version}, but the benchmark needs 3")
        # The others can't be held to a thread count, and SYCL's queue adds a cost to each call.
        if version.cpu_runtime != _OPENMP_RUNTIME:
            raise UnavailableError("found a build without OpenMP; conda-forge's onednn has it")
        self._c.omp_set_num_threads(threads)
        self._engine = self._create("engine", "engine_create", _CPU_ENGINE, c_size_t(0))
        self._stream = self._create("stream", "stream_create", self._engine, _IN_ORDER_STREAM)

    def require(self, minor: int, feature: str) -> None:
        if self._minor < minor:
            raise UnavailableError(f"it has {feature} only from version 3.{minor}")

    def then_silu(self) -> c_void_p:
        """Attributes that end a primitive with SiLU, which oneDNN calls swish."""
        steps = self._create("post_ops", "post_ops_create")
        self._call("post_ops_append_eltwise", steps, _ELTWISE_SWISH, c_float(1), c_float(0))
        attributes = self._create("primitive_attr", "primitive_attr_create")
        self._call("primitive_attr_set_post_ops", attributes, steps)
        return attributes

    def layout(self, array: Array) -> c_void_p:
        """A memory descriptor for a NumPy array."""
        if array.ndim > _MAX_RANK:
            raise UnavailableError(f"it takes at most {_MAX_RANK} axes")
        dims = c_int64 * _MAX_RANK
        return self._create(
            "memory_desc",
            "memory_desc_create_with_strides",
            array.ndim,
            dims(*array.shape),
            _DATA_TYPES[array.dtype.name],
            dims(*(stride // array.itemsize for stride in array.strides)),
        )

    def bind(
        self,
        kind: str,
        settings: tuple[Any, ...],
        arrays: Mapping[int, Array],
        attributes: c_void_p | None = None,
    ) -> Call:
        """Creates the best primitive that oneDNN has for `settings`, to run on `arrays`."""
        descriptor = self._create(
            "primitive_desc", f"{kind}_primitive_desc_create", self._engine, *settings, attributes
        )
        primitive = self._create("primitive", "primitive_create", descriptor)
        memories = [
            self._create(
                "memory", "memory_create", self.layout(a), self._engine, c_void_p(a.ctypes.data)
            )
            for a in arrays.values()
        ]
        arguments = (_Argument * len(arrays))(*map(_Argument, arrays, memories))
        # With OpenMP this returns when the work is done, so there is no stream to wait for.
        execute: Callable[[], int] = partial(
            self._c.dnnl_primitive_execute, primitive, self._stream, len(arrays), arguments
        )

        def call(keep_alive: object = (arrays, memories)) -> None:
            if status := execute():
                raise RuntimeError(f"dnnl_primitive_execute returned status {status}")

        return call

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self._c, f"dnnl_{function}")(*arguments)
        if status == _UNIMPLEMENTED:
            raise UnavailableError("it has no kernel for this type and shape on this processor")
        if status:
            raise RuntimeError(f"dnnl_{function} returned status {status}")

    def _create(self, kind: str, function: str, *arguments: Any) -> c_void_p:
        handle = _Handle()
        self._call(function, byref(handle), *arguments)
        weakref.finalize(handle, getattr(self._c, f"dnnl_{kind}_destroy"), c_void_p(handle.value))
        return handle


def _load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        # Not dlmopen: a second C library would overwrite this process's thread-specific data.
        own_runtime = Path(path).with_name("libstdc++.so.6")
        if "libstdc++" in str(error) and own_runtime.exists():
            raise UnavailableError(
                f"it needs a newer libstdc++ than the one loaded; set LD_PRELOAD={own_runtime}"
            ) from error
        raise


def _find_library() -> str:
    if named := os.environ.get("NORMKIT_BENCH_ONEDNN"):
        return named
    for name in ("libdnnl.so.3", "libdnnl.3.dylib"):
        if (in_environment := Path(sys.prefix, "lib", name)).exists():
            return str(in_environment)
    if on_system := ctypes.util.find_library("dnnl"):
        return on_system
    raise UnavailableError("libdnnl was not found: install it, or name it in NORMKIT_BENCH_ONEDNN")
