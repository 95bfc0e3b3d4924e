"""ONNX Runtime's own nodes, which ONNX's node tests lack, with the oracle's results."""

import itertools
from typing import NamedTuple

import numpy as np
import oracle

SKIP_EPS = float(np.float32(1e-12))


class Case(NamedTuple):
    name: str
    domain: str
    op_type: str
    attributes: dict
    inputs: dict  #: In the operator's order, with None for an omitted one.
    outputs: dict  #: An `Expected` and a dtype for each.


def draw(generator, dtype, *shape, mean=0.0):
    return generator.normal(mean, 1.0, shape).astype(dtype)


def skip_case(is_centred, dtype, skip_shape, has_bias):
    generator = np.random.default_rng(len(skip_shape))
    # A sum that was rounded to 16 bits would be off by a tenth of the spread.
    x, skip = draw(generator, dtype, 3, 5, 48), draw(generator, dtype, *skip_shape, mean=300)
    gamma, beta, bias = (draw(generator, dtype, 48) for _ in range(3))
    total = x.astype(np.float32) + skip + (bias if has_bias else np.float32(0))
    inputs = {"input": x, "skip": skip, "gamma": gamma}
    if is_centred:
        inputs["beta"] = None if has_bias else beta
        y, mean, rstd = oracle.layer_norm(total, gamma, inputs["beta"], eps=SKIP_EPS)
    else:
        y, rstd = oracle.rms_norm(total, gamma, eps=SKIP_EPS)
        mean = oracle.Expected(np.zeros((3, 5, 1)), np.zeros((3, 5, 1)))
    inputs["bias"] = bias if has_bias else None
    outputs = {
        "output": (y, dtype),
        "mean": (mean, "float32"),
        "inv_std_var": (rstd, "float32"),
        "input_skip_bias_sum": (oracle.Expected(oracle.widen(total), np.zeros(x.shape)), dtype),
    }
    op_type = "SkipLayerNormalization" if is_centred else "SkipSimplifiedLayerNormalization"
    name = f"{op_type}-{dtype}-{len(skip_shape)}-{'bias' if has_bias else 'plain'}"
    return Case(name, "com.microsoft", op_type, {}, inputs, outputs)


def simplified_case(dtype, stash_type, stash_dtype):
    generator = np.random.default_rng(0)
    x, scale = draw(generator, dtype, 3, 4, 10), draw(generator, dtype, 4, 10)
    y, rstd = oracle.rms_norm(x, scale, axis=(1, 2), eps=0.5)
    return Case(
        f"SimplifiedLayerNormalization-{dtype}",
        "ai.onnx",
        "SimplifiedLayerNormalization",
        {"axis": 1, "epsilon": 0.5, "stash_type": stash_type},
        {"X": x, "scale": scale},
        {"Y": (y, dtype), "inv_std_var": (rstd, stash_dtype)},
    )


def runtime_node_cases():
    forms = itertools.product((True, False), ("float32", "float16"), (False, True))
    skip_shapes = itertools.cycle([(3, 5, 48), (5, 48), (1, 5, 48)])
    cases = [skip_case(form, dtype, next(skip_shapes), bias) for form, dtype, bias in forms]
    return [
        *cases,
        simplified_case("float32", 1, "float32"),
        simplified_case("float16", 10, "float16"),
    ]
