"""From a user's arguments to the primitive, and back."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from normkit import _conversion
from normkit._explain import Spec
from normkit._jax.calls import OPERANDS, Array, Arrays, Call, describe, input_names
from normkit._jax.primitives import kernel
from normkit._jax.sharding import varying_alike
from normkit._keywords import Quantized
from normkit._libraries.jax import has_float64, require_unnarrowed

_PARAMETERS = ("weight", "bias", "given_scale", *OPERANDS)
_IMMUTABLE = "JAX arrays are immutable"
_REFUSED = {
    "out": _IMMUTABLE,
    "running_mean": f"{_IMMUTABLE}, so update it from return_stats",
    "running_variance": f"{_IMMUTABLE}, so update it from return_stats",
    "stream": "XLA chooses the stream",
}


def stage(operation: str, given: dict[str, Any]) -> Any:
    """Return the operator's results. An `Operand`, a `Rope` or a `Quantize` has been unpacked."""
    for name, reason in _REFUSED.items():
        if given.pop(name, None) is not None:
            raise TypeError(f"{operation}: {name} is given, but must be None: {reason}")
    arrays: Arrays = {}
    for name in input_names(operation):
        if given.get(name) is not None:
            x = next(iter(arrays.values()), None)
            arrays[name] = _as_array(f"{operation}: {name}", name, given[name], x)
    if operation == "moments" and given.get("dtype") is None and not has_float64():
        given["dtype"] = "float32"
    specs = {name: Spec(each.shape, each.dtype) for name, each in arrays.items()}
    options, described = describe(operation, given | specs)
    for _, dtype in described.values():
        require_unnarrowed(operation, dtype)

    call = Call(operation, tuple(arrays), tuple(described), tuple(options.items()))
    with jax.disable_jit(False):
        results = dict(zip(call.outputs, _run(call, *arrays.values()), strict=True))
    if "values" in results:
        members = [results.pop(name, None) for name in ("values", "scales", "out")]
        results = {"out": Quantized(*members), **results}
    return tuple(results.values()) if len(results) > 1 else results["out"]


def _as_array(subject: str, name: str, value: Any, x: Array | None) -> Array:
    """Convert what an eager call would. A traced Python number counts as one."""
    of_x = None if x is None else "float32" if name == "given_scale" else x.dtype.name
    if isinstance(value, jax.Array):
        if name in _PARAMETERS and jax.typeof(value).weak_type:
            return value.astype("float64" if of_x == "float64" else "float32")
        return value
    if name in ("counts", "positions"):
        value = _conversion.as_integers(subject, value)
    elif name in _PARAMETERS and x is not None and of_x is not None:
        shape = x.shape if name in ("weight", "bias") else ()
        value = _conversion.as_parameter(subject, value, of_x, shape)
    else:
        value = _conversion.as_floats(subject, value, of_x if name == "residual" else None)
    if isinstance(value, Spec | np.ma.MaskedArray):
        raise TypeError(f"{subject} has type {type(value).__name__}, but must be a plain array")
    return jnp.asarray(value)


@partial(jax.jit, static_argnums=0)
def _run(call: Call, *inputs: Array) -> list[Array]:
    shapes = [shape for shape, _ in call.results(inputs)]
    arrays = _with_full_rank(call, call.name(inputs))
    if call.operation in ("group_norm", "instance_norm"):
        call, arrays = _as_layer_norm(call, arrays)
    results = kernel.bind(*varying_alike(list(arrays.values())), call=call)
    return [result.reshape(shape) for result, shape in zip(results, shapes, strict=True)]


def _with_full_rank(call: Call, arrays: Arrays) -> Arrays:
    x = next(iter(arrays.values()))
    is_grouped = call.operation in ("group_norm", "instance_norm")
    along = (1,) if is_grouped else call.reduced_axes(x.ndim)
    others = [axis for axis in range(x.ndim) if axis not in along]

    def lay_out(name: str, array: Array) -> Array:
        if call.first_axis(name) != 0:
            return array
        if name in ("weight", "bias") and array.shape == tuple(x.shape[axis] for axis in along):
            return jnp.expand_dims(array, others)
        if name in ("mean", "variance") and array.ndim < x.ndim:
            return jnp.expand_dims(array, along)
        return jnp.expand_dims(array, range(x.ndim - (name == "positions") - array.ndim))

    return {name: lay_out(name, array) for name, array in arrays.items()}


def _as_layer_norm(call: Call, arrays: Mapping[str, Array]) -> tuple[Call, Arrays]:
    """The core plans both alike, and layer_norm can take more axes under `vmap`."""
    options, (_, channels, *rest) = call.options, arrays["x"].shape
    groups = options.pop("groups", channels)
    members = channels // groups if groups else 1
    options["axis"] = tuple(range(2, 3 + len(rest)))

    def split(array: Array) -> Array:
        samples, own, *others = array.shape
        return array.reshape(samples, *((groups, members) if own == channels else (1, 1)), *others)

    layer_norm = Call("layer_norm", call.inputs, call.outputs, tuple(options.items()))
    return layer_norm, {name: split(array) for name, array in arrays.items()}
