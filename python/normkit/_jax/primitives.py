"""The two primitives. Each has a `Call` as its one parameter."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from normkit._jax.calls import Array, Call


def _primitive(name: str, describe: Callable[..., Sequence[Any]]) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(describe)
    compiled = jax.jit(primitive.bind, static_argnames="call")

    def run(*arrays: Array, call: Call) -> Any:
        with jax.disable_jit(False):
            return compiled(*arrays, call=call)

    primitive.def_impl(run)
    return primitive


def _describe_results(*avals: Any, call: Call) -> list[Any]:
    """A gradient has its input's sharding, and any other result x's, along the axes that it has."""
    x, results = avals[0], call.results(avals)
    if call.is_gradient:
        return [each.update(weak_type=False) for each in call.differentiated(call.name(avals))]
    split = dict(zip(enumerate(x.shape), x.sharding.spec, strict=False))

    def describe(name: str, shape: tuple[int, ...], dtype: str) -> Any:
        first = call.first_axis(name)
        spec = () if first is None else map(split.get, enumerate(shape, first))
        sharding = x.sharding.update(spec=jax.sharding.PartitionSpec(*spec))
        return x.update(shape=shape, dtype=np.dtype(dtype), weak_type=False, sharding=sharding)

    return [describe(name, *each) for name, each in zip(call.outputs, results, strict=True)]


def _describe_tangents(*avals: Any, call: Call) -> list[Any]:
    x = avals[0].update(weak_type=False)
    y = x.update(dtype=np.dtype(call.options.get("dtype") or x.dtype))
    return [y, x] if "sum" in call.inputs else [y]


#: Runs the call's kernels.
kernel = _primitive("normkit", _describe_results)

#: The linear map whose transpose is a backward call. It takes that call's inputs without dy and
#: dsum, and then a tangent for each of its outputs. It gives those of y and of a fused add's sum.
push = _primitive("normkit_tangents", _describe_tangents)
