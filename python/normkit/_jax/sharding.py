"""Runs a call on each device's part of x, where the axes that it reduces are not split."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from normkit._jax.calls import Array, Call, Result

#: For each axis of a tensor, the axis of x with which it may be split.
_Axes = tuple[int | None, ...]


def _shared_axes(call: Call, arrays: Sequence[Array]) -> tuple[list[_Axes], list[_Axes]]:
    """Those of the inputs, and of the results."""
    x = arrays[0].shape
    reduced = call.reduced_axes(len(x))

    def of(name: str, shape: tuple[int, ...]) -> _Axes:
        first = call.first_axis(name)
        if first is None:
            return (None,) * len(shape)
        own = enumerate(shape, first)
        return tuple(None if a in reduced or n != x[a] or n == 1 else a for a, n in own)

    results = zip(call.outputs, call.results(arrays), strict=True)
    inputs = [of(name, array.shape) for name, array in call.name(arrays).items()]
    return inputs, [of(name, shape) for name, (shape, _) in results]


def varying_alike(arrays: Sequence[Array]) -> Sequence[Array]:
    """Within `shard_map`, the transpose of this sums a shared parameter's gradient."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    own = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    axes = frozenset().union(*own)
    pairs = zip(arrays, own, strict=True)
    return [jax.lax.pcast(array, tuple(axes - has), to="varying") for array, has in pairs]


def partitioned(
    emit: Callable[[Call, Sequence[Array], Sequence[Result]], Sequence[Array]],
    call: Call,
    arrays: Sequence[Array],
) -> Any:
    """Tell the compiler how to split the custom call. It would otherwise gather every array."""
    inputs, results = _shared_axes(call, arrays)

    def partition(mesh: Any, operands: Any, _results: Any) -> Any:
        x, split = operands[0], dict[Any, tuple[str, ...]]()
        for axis, entry in enumerate(x.sharding.spec):
            names = (entry,) if isinstance(entry, str) else entry or ()
            parts = math.prod(mesh.shape[name] for name in names)
            if parts > 1 and axis in inputs[0] and x.shape[axis] % parts == 0:
                split[axis] = names
        # A parameter's gradient is a sum over the axes that it lacks.
        summed = [[n for a, own in split.items() if a not in axes for n in own] for axes in results]
        manual = mesh.abstract_mesh.update_axis_types(dict.fromkeys(mesh.shape, AxisType.Manual))

        def run(*parts: Array) -> tuple[Array, ...]:
            described = list(zip(call.results(parts), summed, strict=True))
            wide = [(s, "float32" if over and t != "float64" else t) for (s, t), over in described]
            # The compiler calls this within the user's mesh, whose explicit axes would put a
            # constraint into the sum's reduction, which XLA refuses.
            with jax.sharding.use_abstract_mesh(manual):
                found = zip(emit(call, parts, wide), described, strict=True)
                return tuple(jax.lax.psum(part, over).astype(t) for part, ((_, t), over) in found)

        def shardings(tensors: Sequence[_Axes]) -> tuple[Any, ...]:
            return tuple(NamedSharding(mesh, PartitionSpec(*map(split.get, a))) for a in tensors)

        return mesh, run, shardings(results), shardings(inputs)

    def run_whole(*whole: Array) -> tuple[Array, ...]:
        return tuple(emit(call, whole, call.results(whole)))

    function = custom_partitioning(run_whole)
    function.def_partition(partition, **_rule(inputs, results))
    return function(*arrays)


def _rule(inputs: Sequence[_Axes], results: Sequence[_Axes]) -> dict[str, Any]:
    """In einsum's notation. An axis that can't be split has a factor of its own."""
    whole: list[str] = []

    def factor(axis: int | None) -> str:
        if axis is None:
            whole.append(f"w{len(whole)}")
        return whole[-1] if axis is None else f"x{axis}"

    sides = (", ".join(" ".join(map(factor, axes)) for axes in side) for side in (inputs, results))
    return {"sharding_rule": " -> ".join(sides), "need_replication_factors": tuple(whole)}
