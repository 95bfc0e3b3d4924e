"""The JAX adapter. JAX has no current stream, so a call waits for its inputs and for its result."""

import math
from typing import Any

import jax
import jax.core
import jax.dlpack
import jax.numpy as jnp

from normkit import _native

ARRAY_TYPE = jax.Array
IS_IMMUTABLE = True
MUST_WAIT = True
_OLDEST_TRACING = (0, 10)


def export(subject: str, array: jax.Array) -> object:
    """Return a DLPack capsule of the finished array, which keeps its memory from being donated."""
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):
        raise TypeError(f"{subject} has dtype {array.dtype}, but must have a float type")
    if isinstance(array, jax.core.Tracer):
        raise _with_stage(TypeError(f"{subject} is a JAX tracer, but must be a concrete array"))
    if (count := len(array.sharding.device_set)) != 1:
        raise _with_stage(ValueError(f"{subject} lies on {count} devices, but must be on one"))
    return array.block_until_ready().__dlpack__()


def _with_stage(error: Exception) -> Exception:
    vars(error)["stage"] = _stage
    return error


def _stage(operation: str, given: dict[str, Any]) -> Any:
    if not hasattr(_native, "XLA_HANDLERS"):
        raise RuntimeError(
            f"{operation}: normkit was built without jaxlib, and so takes neither JAX's tracers "
            "nor its sharded arrays. Install it again with NORMKIT_JAX=ON."
        )
    if jax.__version_info__ < _OLDEST_TRACING:
        raise RuntimeError(f"{operation}: tracing needs JAX 0.10 or newer, not {jax.__version__}")
    from normkit._jax import stage

    return stage(operation, given)


def require_unnarrowed(operation: str, dtype: str) -> None:
    """Refuse a result that JAX can't hold at present."""
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"{operation}: the result has dtype {dtype}, but JAX would narrow it; "
            "set jax_enable_x64"
        )


def empty(
    operation: str,
    like: jax.Array,
    shape: tuple[int, ...],
    _strides: tuple[int, ...],
    dtype: str,
    _stream: int | None,
) -> jax.Array:
    """Return a new array, in JAX's own layout, that may be written while nobody else has it."""
    require_unnarrowed(operation, dtype)
    (device,) = like.devices()
    with jax.ensure_compile_time_eval():  # A concrete x may be used inside a traced function.
        if device.platform == "cpu":
            # jnp.empty would compile for each shape, and fill the memory.
            memory = _native.empty_on_host(operation, shape, dtype)
            result: jax.Array = jax.dlpack.from_dlpack(memory, device=device)
            return result
        try:
            return jnp.empty(shape, dtype, device=device).block_until_ready()
        except (RuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(
                f"{operation}: no memory on {device} for a result of {math.prod(shape)} elements"
            ) from error


def has_float64() -> bool:
    """Return whether `jax_enable_x64` is set."""
    return bool(jax.dtypes.canonicalize_dtype("float64") == "float64")


def current_stream(_device_index: int) -> int:
    """Return the handle of the default stream."""
    return 0
