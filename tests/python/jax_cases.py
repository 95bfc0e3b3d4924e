"""Calls for JAX to trace. Between them they have every operator and every neighbour."""

from dataclasses import dataclass

import numpy as np
import oracle
from libraries import random_array
from neighbour_cases import as_tuple

import normkit
from normkit import Operand, Rope

ROWS, IMAGES = (3, 2, 8), (2, 6, 3, 2)
#: Those of the oracle's gradients, in its order.
DIFFERENTIABLE = ("x", "weight", "bias", "scale", "shift", "x_scale", "residual")


@dataclass(eq=False)
class Case:
    name: str
    #: Each array's shape, or its shape and dtype.
    shapes: dict
    options: dict

    def arrays(self, seed=0, dtype=None):
        def make(number, name, shape):
            shape, own = shape if shape and isinstance(shape[-1], str) else (shape, "float32")
            values = random_array(shape, dtype or own, 100 * seed + number)
            if name in ("counts", "positions"):
                return abs(values).astype(np.int32) % 3 + 1
            return abs(values) + 0.5 if name.startswith("variance") else values

        return {name: make(i, name, shape) for i, (name, shape) in enumerate(self.shapes.items())}

    def arguments(self, arrays):
        """An option with an operand's name is its offset and activation."""
        given = self.options | arrays
        for name in arrays.keys() & self.options.keys():
            given[name] = Operand(arrays[name], *self.options[name])
        if "cos" in given:
            members = (given.pop(name, None) for name in ("cos", "sin", "positions"))
            given["rope"] = Rope(*members, given.pop("interleaved", False))
        return given

    def __call__(self, arrays):
        """Returns every result."""
        has_statistics = None in normkit._native.OPERATORS[self.name][2].values()
        more = {"return_stats": True} if has_statistics else {}
        return as_tuple(getattr(normkit, self.name)(**self.arguments(arrays), **more))

    def check(self, arrays, results):
        # Moments are wider than their arithmetic.
        computed_in = arrays["x"].dtype.name if self.name == "moments" else None
        for exact, result in zip(self.expected(arrays, results), results, strict=True):
            exact.check(result, computed_in=computed_in)

    def expected(self, arrays, results=None):
        more = {"returned_sum": results[1]} if results and "residual" in arrays else {}
        return as_tuple(getattr(oracle, self.name)(**self.arguments(arrays), **more))


def case(name, options=None, **shapes):
    return Case(name, shapes, options or {})


def typed(shape, dtype):
    return shape, dtype


CASES = {
    "layer_norm": case("layer_norm", {"eps": 0.1}, x=ROWS, weight=(8,), bias=(8,)),
    "inner_axes": case("layer_norm", {"axis": (0, 2)}, x=ROWS, weight=(3, 8), bias=(1, 2, 1)),
    "rope_by_position": case(
        "layer_norm",
        {"interleaved": True, "activation": "gelu"},
        x=ROWS,
        cos=(5, 3),
        sin=(5, 3),
        positions=(3, 1),
    ),
    "gated": case(
        "rms_norm",
        {"weight_offset": 1.0, "x_scale": (0.5, "silu"), "scale": (0.0, "sigmoid")},
        x=ROWS,
        weight=(2, 8),
        x_scale=ROWS,
        scale=(8,),
        cos=(2, 4),
        sin=(2, 4),
    ),
    "add_rms_norm": case(
        "add_rms_norm",
        {"dtype": "bfloat16"},
        x=typed(ROWS, "bfloat16"),
        residual=ROWS,
        weight=(8,),
    ),
    "adaln": case(
        "add_layer_norm",
        {"scale": (1.0,)},
        x=ROWS,
        residual=ROWS,
        x_scale=(3, 1, 8),
        scale=(3, 1, 8),
        shift=(),
    ),
    "l1": case("lp_normalize", {"p": 1, "axis": 1, "activation": "tanh"}, x=ROWS, scale=(8,)),
    "l2": case("lp_normalize", {"eps": 6.0}, x=typed(ROWS, "float64")),
    "lrn": case("lrn", {"size": 4, "alpha": 0.5, "bias": 2.0, "even_window": "torch"}, x=IMAGES),
    "normalize": case("normalize", x=ROWS, mean=(3, 2), variance=(3, 2, 1), weight=(8,)),
    "group_norm": case(
        "group_norm",
        {"groups": 3, "activation": "leaky_relu", "negative_slope": 0.2},
        x=IMAGES,
        weight=(6,),
        bias=(6,),
        scale=(2, 6, 1, 1),
        shift=(3, 2),
    ),
    "instance_norm": case("instance_norm", x=typed(IMAGES, "float16"), weight=(6,)),
    "batch_norm": case("batch_norm", {"activation": "gelu_tanh"}, x=IMAGES, weight=(6,), bias=(6,)),
    "inference": case(
        "batch_norm", {"activation": "relu"}, x=IMAGES, mean=(6,), variance=(6,), shift=IMAGES
    ),
    "mean_variance_normalize": case("mean_variance_normalize", x=IMAGES, shift=(6, 1, 1)),
    "moments": case("moments", {"axis": (1, 2)}, x=ROWS),
    "merge_moments": case("merge_moments", means=(3, 4), variances=(3, 4), counts=(3,)),
}
WITH_BACKWARD = {
    label: each
    for label, each in CASES.items()
    if f"{each.name}_backward" in normkit._native.OPERATORS
}
