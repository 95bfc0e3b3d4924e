"""The primitive as XLA's custom call, whose handler is in python/src/xla.cpp."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.interpreters import mlir

from normkit import _native
from normkit._jax import sharding
from normkit._jax.calls import Array, Call, Result
from normkit._jax.primitives import kernel

_TARGET = "normkit"


def _attribute(value: Any) -> Any:
    if isinstance(value, tuple):
        return np.array(value, np.int64)
    if isinstance(value, str):
        return value
    return np.float64(value) if isinstance(value, float) else np.int64(value)


def _emit(call: Call, arrays: Sequence[Array], results: Sequence[Result]) -> Any:
    options = {name: _attribute(value) for name, value in call.settings if value is not None}
    names = "".join(f"{name} " for name in call.inputs + call.outputs)
    function = jax.ffi.ffi_call(_TARGET, [jax.ShapeDtypeStruct(*each) for each in results])
    return function(*arrays, operation=call.operation, tensors=names, **options)


def _lower(context: Any, *operands: Any, call: Call) -> Any:
    devices = context.module_context.axis_context
    if isinstance(devices, mlir.SPMDAxisContext):
        is_split = set(devices.manual_axes) != set(devices.mesh.axis_names)
    else:
        is_split = getattr(devices, "num_devices", 1) > 1

    def emit(*arrays: Array) -> Any:
        if is_split:
            return sharding.partitioned(_emit, call, arrays)
        return _emit(call, arrays, call.results(arrays))

    return mlir.lower_fun(emit, multiple_results=True)(context, *operands)


def _refuse(context: Any, *_: Any, call: Call) -> Any:
    platforms = " and ".join(context.module_context.platforms)
    raise RuntimeError(f"{call.forward}: JAX compiles for {platforms}, but must for cpu or cuda")


for _platform, _handler in _native.XLA_HANDLERS.items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)
mlir.register_lowering(kernel, _refuse)
mlir.register_lowering(kernel, _lower, platform="cpu")
mlir.register_lowering(kernel, _lower, platform="cuda")
# As for custom_partitioning's own primitive, which JAX doesn't see before it lowers this one.
prim_requires_devices_during_lowering.add(kernel)
