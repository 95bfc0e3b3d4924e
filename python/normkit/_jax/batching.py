"""`vmap` as one call of a kernel, where the mapped axis only adds groups, and else as a loop."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import batching

from normkit._jax import derivatives
from normkit._jax.calls import Array, Call
from normkit._jax.primitives import kernel, push

#: The core doesn't broadcast these against x.
_REPEATED = ("x", "residual", "sum", "addend", "dy", "dsum", "mean", "variance")
_PARTNERS = {"cos": "sin", "sin": "cos"}


def _map_kernel(arrays: Sequence[Array], axes: Sequence[int | None], *, call: Call) -> Any:
    given = call.name(arrays)
    places = zip(call.inputs, arrays, axes, strict=True)
    mapped = {name: jnp.moveaxis(each, axis, 0) for name, each, axis in places if axis is not None}
    if call.forward == "batch_norm" or any(call.first_axis(name) is None for name in mapped):
        results = jax.lax.map(lambda one: kernel.bind(*(given | one).values(), call=call), mapped)
        return results, [0] * len(results)

    model = jax.typeof(next(iter(mapped.values())))

    def with_axis(name: str, array: Array) -> Array:
        if name in mapped or call.first_axis(name) is None:
            return mapped.get(name, array)
        # Each sample has a gradient of its own for a shared parameter.
        if name in _REPEATED or f"d{name}" in call.outputs or _PARTNERS.get(name) in mapped:
            return batching.broadcast(array, model.shape[0], 0, model.sharding.spec[0])
        return array[None]

    moved = tuple(1 + axis for axis in call.reduced_axes(arrays[0].ndim - (axes[0] is not None)))
    wider = call.with_options(axis=moved if isinstance(call.options["axis"], tuple) else moved[0])
    results = kernel.bind(*map(with_axis, call.inputs, arrays), call=wider)
    return results, [0] * len(results)


def _map_push(arrays: Sequence[Array], axes: Sequence[int | None], *, call: Call) -> Any:
    results = jax.vmap(partial(derivatives.push_by_formula, call=call), tuple(axes))(*arrays)
    return results, [0] * len(results)


batching.primitive_batchers[kernel] = _map_kernel
batching.primitive_batchers[push] = _map_push
