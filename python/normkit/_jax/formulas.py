"""The operators in JAX's operations. Only their derivatives are used, never their values."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from normkit._jax.calls import Array, Arrays, Call

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
}
_BESIDE_ROOT = 1e-9


def evaluate(call: Call, given: Arrays) -> Arrays:
    """Return y as "out", in its own type, and any statistics, of `call` or of its forward call."""
    if call.forward == "merge_moments":
        return _merged(*(given[name] for name in ("means", "variances", "counts")))
    options = call.options
    x = scaled(call, given)
    dtype = given["x"].dtype
    if "residual" in given:
        dtype = given["residual"].dtype
        # The kernels normalize the rounded sum. XLA may leave out a pair of casts.
        limits = jnp.finfo(dtype)
        x = jax.lax.reduce_precision(x + given["residual"], limits.nexp, limits.nmant)
    if call.forward == "moments":
        x = x.astype(jnp.promote_types(x.dtype, options["dtype"] or "float64"))

    def laid_out(name: str) -> Array:
        array = given[name].astype(jnp.promote_types(x.dtype, given[name].dtype))
        return array.reshape(-1, *[1] * (x.ndim - 2)) if call.first_axis(name) else array

    if "mean" in given:
        rstd = _inverse_root(laid_out("variance") + options["eps"])
        y = (x - laid_out("mean")) * rstd
        found = {"mean": given["mean"], "variance": given["variance"], "rstd": rstd}
    elif call.forward == "lrn":
        y, found = _local_response(call, x), {}
    else:
        y, found = _normalized(call, x)
    if call.forward == "batch_norm":
        found = {f"used_{name}": found[name].ravel() for name in ("mean", "variance")}

    if "weight" in given:
        y = y * (laid_out("weight") + options.get("weight_offset", 0.0))
    if "bias" in given:
        y = y + laid_out("bias")
    if "scale" in given:
        y = y * _operand(call, given, "scale")
    if "shift" in given:
        y = y + _operand(call, given, "shift")
    y = _activated(call, y, options.get("activation"))
    if "cos" in given:
        y = _rotated(call, y, given)
    return found | {"out": y.astype(options.get("dtype") or dtype)}


def scaled(call: Call, given: Arrays) -> Array:
    """Return x · x_scale, in the type of the arithmetic."""
    x = _widened(given["x"])
    return x * _operand(call, given, "x_scale") if "x_scale" in given else x


def _widened(array: Array) -> Array:
    return array.astype(jnp.promote_types(array.dtype, "float32"))


def _activated(call: Call, z: Array, name: str | None) -> Array:
    if name == "leaky_relu":  # JAX's own has the other slope at 0.
        return jnp.where(z > 0, z, z * call.options["negative_slope"])
    return _ACTIVATIONS[name](z) if name else z


def _operand(call: Call, given: Arrays, name: str) -> Array:
    wide = jnp.result_type(given[name].dtype, given["x"].dtype, "float32")
    array = given[name].astype(wide) + call.options[f"{name}_offset"]
    return _activated(call, array, call.options[f"{name}_activation"])


def _inverse(value: Array, invert: Callable[[Array], Array] = jnp.reciprocal) -> Array:
    """0/0 normalizes to 0, and has no slope."""
    return jnp.where(value == 0, 0, invert(jnp.where(value == 0, 1, value)))


_inverse_root = partial(_inverse, invert=jax.lax.rsqrt)


def _frame(x: Array, axes: tuple[int, ...], floor: float, is_centred: bool) -> tuple[Array, Array]:
    """Return a pivot, and a power of two that brings x − pivot, or else `floor`, near 1.

    No result depends on either, so they are constants. They keep the centring at a large mean, and
    the powers of the divisor in range.
    """
    x = jax.lax.stop_gradient(x)
    least = x.min(axes, keepdims=True, initial=jnp.inf)
    most = x.max(axes, keepdims=True, initial=-jnp.inf)
    pivot = jnp.zeros_like(least)
    if is_centred:
        pivot = jnp.clip(jnp.nan_to_num(x.mean(axes, keepdims=True)), least, most)
    tiny = float(jnp.finfo(x.dtype).tiny)
    size = jnp.maximum(jnp.maximum(most - pivot, pivot - least), abs(pivot) * (4 * tiny))
    size = jnp.clip(size, min(max(floor, tiny), 0.25 / tiny), 0.25 / tiny)
    # From the bits of its exponent, since JAX's ldexp is a power, which needn't be exact.
    limits = jnp.finfo(x.dtype)
    exponent = size.view(f"int{limits.bits}") >> limits.nmant
    return pivot, ((2 * (limits.maxexp - 1) - exponent) << limits.nmant).view(x.dtype)


def _normalized(call: Call, x: Array) -> tuple[Array, Arrays]:
    """Return x̂, and its statistics."""
    axes, operation = call.reduced_axes(x.ndim), call.forward
    eps = call.options.get("eps", _BESIDE_ROOT if operation == "mean_variance_normalize" else 0.0)
    floor = eps if operation in ("lp_normalize", "mean_variance_normalize") else eps**0.5
    is_centred = operation != "lp_normalize" and "rms" not in operation
    pivot, scale = _frame(x, axes, floor, is_centred)
    framed, least = x * scale - pivot * scale, floor * scale

    if operation == "lp_normalize":
        if call.options["p"] == 1:
            square = (framed * jnp.sign(framed)).sum(axes, keepdims=True) ** 2
        else:
            square = (framed * framed).sum(axes, keepdims=True)
        return framed * _inverse_root(jnp.where(square >= least**2, square, least**2)), {}
    mean = framed.mean(axes, keepdims=True) if is_centred else jnp.zeros_like(pivot)
    framed = framed - mean
    square = (framed * framed).mean(axes, keepdims=True)
    if operation == "mean_variance_normalize":
        rstd = _inverse(square * _inverse_root(square) + least)
    else:
        rstd = _inverse_root(square + least**2)
    found = {"mean": pivot + mean / scale, "variance": square / scale / scale, "rstd": rstd * scale}
    return framed * rstd, found


def _local_response(call: Call, x: Array) -> Array:
    options, (axis,) = call.options, call.reduced_axes(x.ndim)
    size, channels = options["size"], x.shape[axis]
    below = size // 2 if options["even_window"] == "torch" else (size - 1) // 2
    reach = min(below, channels), min(size - 1 - below, channels)
    window = [1 + sum(reach) if each == axis else 1 for each in range(x.ndim)]
    padding = [reach if each == axis else (0, 0) for each in range(x.ndim)]
    sums = jax.lax.reduce_window(x * x, 0.0, jax.lax.add, window, [1] * x.ndim, padding)
    base = options["bias"] + options["alpha"] / size * sums
    return x * _inverse(base, lambda positive: positive ** -options["beta"])


def _rotated(call: Call, y: Array, given: Arrays) -> Array:
    cos, sin = given["cos"].astype(y.dtype), given["sin"].astype(y.dtype)
    if "positions" in given:
        # One outside the tables gives NaN, and JAX would count a negative one from their end.
        rows = jnp.where(given["positions"] < 0, len(cos), given["positions"])
        cos, sin = jnp.take(cos, rows, 0, mode="fill"), jnp.take(sin, rows, 0, mode="fill")
    half = cos.shape[-1]
    turned, rest = y[..., : 2 * half], y[..., 2 * half :]
    pairs, axis = ((half, 2), -1) if call.options["interleaved"] else ((2, half), -2)
    a, b = jnp.unstack(turned.reshape(*y.shape[:-1], *pairs), axis=axis)
    turned = jnp.stack([a * cos - b * sin, a * sin + b * cos], axis).reshape(turned.shape)
    return jnp.concatenate([turned, rest], -1)


def _merged(means: Array, variances: Array, counts: Array) -> Arrays:
    dtype = jnp.result_type(means.dtype, variances.dtype, "float32")
    counts = counts.astype(dtype).reshape(*counts.shape, *[1] * (means.ndim - counts.ndim))
    # An empty part's statistics are NaN.
    means, variances = (jnp.where(counts > 0, each.astype(dtype), 0) for each in (means, variances))
    shares = counts / counts.sum(0)
    pivot = jax.lax.stop_gradient((shares * means).sum(0))
    mean = (shares * (means - pivot)).sum(0)
    variance = (shares * (variances + (means - pivot - mean) ** 2)).sum(0)
    return {"mean": pivot + mean, "variance": variance}
