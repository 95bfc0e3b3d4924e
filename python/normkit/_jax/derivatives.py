"""Reverse mode runs the backward kernels. Every other derivative is JAX's own, of the formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, mlir

from normkit import _native
from normkit._jax import formulas
from normkit._jax.calls import OPERANDS, STATISTICS, Array, Arrays, Call, input_names
from normkit._jax.primitives import kernel, push

#: The inputs whose gradients the kernels give, each under its name with a d.
_OF_KERNELS = ("x", "residual", "weight", "bias", *OPERANDS)
_UPSTREAM = ("dy", "dsum")


def _tangents(function: Callable[[Arrays], Any], given: Arrays, along: Mapping[str, Array]) -> Any:
    moved = {name: given[name] for name in along}
    return jax.jvp(lambda own: function(given | own), (moved,), (dict(along),))[1]


def _live(names: Sequence[Any], tangents: Sequence[Any]) -> dict[Any, Array]:
    pairs = zip(names, tangents, strict=True)
    return {name: tangent for name, tangent in pairs if not isinstance(tangent, ad.Zero)}


def _zero_like(array: Array) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def push_by_formula(*arrays: Array, call: Call) -> list[Array]:
    """What the primitive `push` computes."""
    given = call.name(arrays[: len(call.inputs)])
    along = dict(zip((name[1:] for name in call.outputs), arrays[len(given) :], strict=True))
    if "sum" not in given:
        return [_tangents(lambda own: formulas.evaluate(call, own)["out"], given, along)]

    given["x"] = total = given.pop("sum")
    dsum = along.pop("residual", jnp.zeros_like(total))
    of_product: Arrays = {name: along.pop(name) for name in ("x", "x_scale") if name in along}
    if "x_scale" in given:
        factors = {"x": given.pop("addend"), "x_scale": given.pop("x_scale")}
        if of_product:
            product = _tangents(partial(formulas.scaled, call), factors, of_product)
            dsum = (dsum + product).astype(total.dtype)
    else:
        dsum = of_product.get("x", dsum)
    dy = _tangents(lambda own: formulas.evaluate(call, own)["out"], given, along | {"x": dsum})
    return [dy, dsum]


def _pull_by_formula(call: Call, given: Arrays) -> list[Array]:
    """What a backward call computes."""
    point = {name: array for name, array in given.items() if name not in _UPSTREAM}
    linear = replace(call, inputs=tuple(point))
    zeros = map(jnp.zeros_like, call.differentiated(given))
    found, pull = jax.vjp(partial(push_by_formula, *point.values(), call=linear), *zeros)
    upstream = zip(_UPSTREAM, found, strict=False)
    return list(pull([given.get(name, jnp.zeros_like(like)) for name, like in upstream]))


def _push_through_kernels(call: Call, given: Arrays, results: Arrays, along: Arrays) -> Arrays:
    """Return the tangents of y and the sum, in the form whose transpose is one backward call."""
    operation = f"{call.operation}_backward"
    point = dict(given)
    if "residual" in given:
        point |= {"sum": results["sum"], "addend": point.pop("x")}
        if "x_scale" not in given:  # One gradient then serves x and the residual.
            del point["addend"]
            terms = [along.pop(name) for name in ("x", "residual") if name in along]
            if terms:
                along["x"] = sum(terms[1:], terms[0].astype(results["sum"].dtype))
    options = _native.OPERATORS[operation][1] | _native.EXTRAS[operation][1]
    backward = Call(
        operation,
        tuple(name for name in input_names(operation) if name in point),
        tuple(f"d{name}" for name in along),
        tuple(setting for setting in call.settings if setting[0] in options),
    )
    found = push.bind(*map(point.get, backward.inputs), *along.values(), call=backward)
    return dict(zip(("out", "sum"), found, strict=False))


def _differentiate_kernel(arrays: Sequence[Array], tangents: Sequence[Any], *, call: Call) -> Any:
    results = kernel.bind(*arrays, call=call)
    given, along = call.name(arrays), _live(call.inputs, tangents)
    if call.is_gradient:
        return results, _tangents(partial(_pull_by_formula, call), given, along)

    named = dict(zip(call.outputs, results, strict=True))
    along.pop("given_scale", None)
    has_kernels = f"{call.operation}_backward" in _native.OPERATORS
    usual = {name: along[name] for name in along if has_kernels and name in _OF_KERNELS}
    others = {name: along[name] for name in along if name not in usual}
    found = _push_through_kernels(call, given, named, usual) if usual else {}

    def by_formula(names: Sequence[str], along: Arrays) -> Arrays:
        def evaluate(own: Arrays) -> Arrays:
            wide = formulas.evaluate(call, own)
            return {name: wide[name].astype(named[name].dtype) for name in names}

        return dict(_tangents(evaluate, given, along)) if names and along else {}

    if rest := by_formula(["out"] if "out" in named else [], others):
        found["out"] = rest["out"] + found["out"] if "out" in found else rest["out"]
    found |= by_formula([name for name in named if name in STATISTICS], along)
    return results, [found[name] if name in found else _zero_like(named[name]) for name in named]


def _differentiate_push(arrays: Sequence[Array], tangents: Sequence[Any], *, call: Call) -> Any:
    def evaluate(own: Arrays) -> list[Array]:
        return push_by_formula(*own.values(), call=call)

    names = call.inputs + call.outputs
    given = dict(zip(names, arrays, strict=True))
    return push.bind(*arrays, call=call), _tangents(evaluate, given, _live(names, tangents))


def _transpose_push(upstream: Sequence[Any], *arrays: Any, call: Call) -> list[Array | None]:
    given = call.name(arrays[: len(call.inputs)]) | _live(_UPSTREAM[: len(upstream)], upstream)
    given.setdefault("dy", ad.instantiate_zeros(upstream[0]))
    tangents = zip(call.outputs, arrays[len(call.inputs) :], strict=True)
    wanted = [name for name, tangent in tangents if ad.is_undefined_primal(tangent)]
    required = [name for name, use in _native.OPERATORS[call.operation][2].items() if use is ...]
    backward = replace(
        call,
        inputs=tuple(name for name in input_names(call.operation) if name in given),
        outputs=tuple(dict.fromkeys(wanted + required)),
    )
    found = kernel.bind(*map(given.get, backward.inputs), call=backward)
    gradients = dict(zip(wanted, found, strict=False))
    return [None] * len(call.inputs) + [gradients.get(name) for name in call.outputs]


ad.primitive_jvps[kernel] = _differentiate_kernel
ad.primitive_jvps[push] = _differentiate_push
ad.primitive_transposes[push] = _transpose_push
mlir.register_lowering(push, mlir.lower_fun(push_by_formula, multiple_results=True))
