"""Writes the calls that js/test makes, and their exact results: javascript_cases.py FILE."""

import base64
import itertools
import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import oracle
from hard_cases import HARD_CASES, read_inputs
from onnx_cases import node_cases
from runtime_node_cases import runtime_node_cases

DRAWS_PER_OPERATOR = 48
FUSED_DRAWS = 16
FLOAT_TYPES = ("float32", "float16", "bfloat16", "float64")

# For each operator, its positional arguments after x and its results, by JavaScript's names.
SIGNATURES = {
    "lp_normalize": ("", "y"),
    "layer_norm": ("weight bias", "y mean rstd"),
    "lrn": ("size", "y"),
    "normalize": ("mean variance weight bias", "y rstd"),
    "moments": ("", "mean variance"),
    "merge_moments": ("variances counts", "mean variance"),
    "rms_norm": ("weight", "y rstd"),
    "add_layer_norm": ("residual weight bias", "y sum mean rstd"),
    "add_rms_norm": ("residual weight", "y sum rstd"),
    "group_norm": ("groups weight bias", "y mean rstd"),
    "instance_norm": ("weight bias", "y mean rstd"),
    "batch_norm": ("mean variance weight bias", "y mean variance"),
    "mean_variance_normalize": ("", "y"),
}


class Operand(NamedTuple):
    array: np.ndarray
    offset: float
    activation: str | None


class Rope(NamedTuple):
    cos: np.ndarray
    sin: np.ndarray
    positions: np.ndarray | None
    interleaved: bool


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def camel_case(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def encode(value):
    """A view keeps its strides, and comes with all the memory that it lies in."""
    if isinstance(value, Operand | Rope):
        return {field: encode(each) for field, each in value._asdict().items()}
    if not isinstance(value, np.ndarray):
        return value
    whole = value.base if isinstance(value.base, np.ndarray) else value
    tensor = {"dtype": value.dtype.name, "shape": value.shape}
    tensor["base64"] = base64.b64encode(whole.tobytes("A")).decode()
    if whole.size != value.size or not value.flags.c_contiguous:
        tensor["strides"] = [stride // value.itemsize for stride in value.strides]
        tensor["byteOffset"] = value.ctypes.data - whole.ctypes.data
    return tensor


def encode_exact(exact, dtype):
    """Two float64 hold a long double."""
    value = exact.value.astype(np.float64, order="C")
    parts = {"value": value, "rest": exact.value - value, "scale": exact.factor * exact.scale}
    tensors = {name: encode(np.array(part, np.float64, order="C")) for name, part in parts.items()}
    return {"dtype": dtype, **tensors}


def exact_results(operator, x, options):
    results = getattr(oracle, operator)(x, **options)
    return results if isinstance(results, tuple) else (results,)


def describe_call(name, operator, x, options):
    options = {key: value for key, value in options.items() if value is not None}
    names = SIGNATURES[operator][1].split()
    statistics = "float64" if x.dtype == np.float64 else "float32"
    dtypes = dict.fromkeys(["y", "sum"], options.get("residual", x).dtype.name)
    dtypes["y"] = options.get("dtype", dtypes["y"])
    expected = {
        result: encode_exact(exact, dtypes.get(result, statistics))
        for result, exact in zip(names, exact_results(operator, x, options), strict=True)
    }
    encoded = {camel_case(key): encode(value) for key, value in options.items()}
    if "y" in names and len(names) > 1:
        encoded["returnStats"] = True
    if operator == "moments":
        encoded["dtype"] = statistics
    call = {"name": name, "method": camel_case(operator), "x": encode(x), "options": encoded}
    return {**call, "expected": expected}


def hard_cases():
    for case in HARD_CASES:
        x, *others = read_inputs(case, numpy_dtype)
        options = dict(zip(SIGNATURES[case["op"]][0].split(), others, strict=False))
        yield describe_call(case["name"], case["op"], x, options | case["options"])


class Draws:
    def __init__(self, seed, dtype):
        self.generator = np.random.default_rng(seed)
        self.dtype = dtype

    def one_of(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def array(self, shape, dtype=None, centre=0.0):
        """Dense, or a view with permuted axes and any steps into a larger array."""
        order, steps = range(len(shape)), [1] * len(shape)
        if self.one_of(False, True):
            order = self.generator.permutation(len(shape))
            steps = [self.one_of(1, 1, -1, 2) for _ in shape]
        stored = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        values = np.asarray(self.generator.normal(centre, 1.0, stored))
        whole = values.astype(numpy_dtype(dtype or self.dtype))
        view = whole[(*(slice(None, None, step) for step in steps), ...)]
        return view.transpose(np.argsort(order))

    def x(self, min_rank):
        others = self.generator.integers(min_rank - 1, 4)
        lengths = [self.one_of(1, 2, 3, 4) for _ in range(others)]
        longest = self.one_of(1, 3, 16, 33, 130, 768 if others < 2 else 12)
        lengths.insert(self.one_of(others, self.generator.integers(others + 1)), longest)
        return self.array(lengths, centre=self.one_of(0.0, 1000.0))

    def axis(self, x):
        some = self.generator.permutation(x.ndim)[: self.generator.integers(x.ndim) + 1]
        axes = tuple(int(axis) - self.one_of(0, x.ndim) for axis in some)
        return self.one_of(-1, axes[0], axes)

    def parameter(self, *shapes):
        shape = self.one_of(None, *shapes)
        return None if shape is None else self.array(shape, self.one_of(self.dtype, "float32"))

    def options(self, operator, x):
        one_of, axis = self.one_of, self.axis(x)
        if operator == "merge_moments":
            counts = [7, *(one_of(0, 1, 1000, 2**40) for _ in x[1:])]
            return {"variances": self.array(x.shape, centre=10.0), "counts": counts}
        if operator in ("moments", "mean_variance_normalize"):
            return {"axis": axis}
        if operator == "lp_normalize":
            return {"axis": axis, "p": one_of(1, 2), "eps": one_of(0.0, 3.0)}
        if operator == "lrn":
            return {
                "size": one_of(1, 2, 3, 4, 5, 40),
                "alpha": one_of(0.0, 1e-4, 2.0),
                "beta": one_of(0.5, 0.75, 1.0, 0.3, 1.5),
                "bias": one_of(1.0, 2.0),
                "axis": one_of(*range(-x.ndim, x.ndim)),
                "even_window": one_of("onnx", "torch"),
            }
        if operator in ("group_norm", "instance_norm", "batch_norm"):
            return self.channel_options(operator, x)
        return self.axis_options(operator, x, axis)

    def axis_options(self, operator, x, axis):
        along = [x.shape[a] for a in sorted(np.atleast_1d(axis) % x.ndim)]
        shapes = (along, along, [self.one_of(1, length) for length in x.shape])
        options = {"axis": axis, "eps": self.one_of(1e-5, 0.5), "weight": self.parameter(*shapes)}
        if "rms" in operator:
            options["weight_offset"] = self.one_of(0.0, 1.0, -0.3)
        else:
            options["bias"] = self.parameter(*shapes)
        if operator.startswith("add_"):
            options["residual"] = self.array(x.shape)
        if operator == "normalize":
            shape = np.zeros(x.shape).sum(axis, keepdims=self.one_of(True, False)).shape
            options |= {"mean": self.array(shape), "variance": self.array(shape, centre=10.0)}
        return options

    def channel_options(self, operator, x):
        shape = (channels,) = x.shape[1:2]
        options = {"weight": self.parameter(shape, shape), "bias": self.parameter(shape, shape)}
        options["eps"] = self.one_of(1e-5, 0.5)
        if operator == "group_norm":
            options["groups"] = self.one_of(*(n for n in range(1, 17) if channels % n == 0))
            options["activation"] = self.one_of(None, "silu")
        if operator == "batch_norm" and self.one_of(False, True):
            options |= {"mean": self.array(shape), "variance": self.array(shape, centre=10.0)}
        return options

    def operand(self, x):
        shape = [self.one_of(1, length, length) for length in x.shape][self.one_of(0, 0, 1) :]
        array = self.array(shape, self.one_of(self.dtype, "float32"))
        activation = self.one_of(None, *oracle.ACTIVATIONS)
        return self.one_of(None, array, Operand(array, self.one_of(0.0, 1.0), activation))

    def rope(self, x):
        rows, positions = x.shape[:-1], None
        if self.one_of(False, True):
            integers = self.generator.integers(6, size=rows, dtype=self.one_of("int32", "int64"))
            rows, positions = (5,), np.array(integers)
        shape = (*rows, x.shape[-1] // self.one_of(2, 4))
        return Rope(self.array(shape), self.array(shape), positions, self.one_of(False, True))

    def neighbours(self, operator, x):
        """The options of a call over the last axis, if it has a choice of axes."""
        if "layer_norm" in operator or "rms_norm" in operator:
            options = self.axis_options(operator, x, -1) | {"x_scale": self.operand(x)}
        else:
            options = self.options(operator, x) | ({"axis": -1} if "lp_" in operator else {})
        if operator in ("layer_norm", "rms_norm") and x.shape[-1] >= 4:
            options["rope"] = self.one_of(None, self.rope(x), self.rope(x))
        if "residual" in options and "16" in self.dtype and self.one_of(False, True):
            options |= {"residual": self.array(x.shape, "float32"), "dtype": self.dtype}
        return options | {"scale": self.operand(x), "shift": self.operand(x)}


def fused_cases():
    norms = [name for name, (_, results) in SIGNATURES.items() if "y" in results.split()]
    norms.remove("lrn")
    for (number, operator), draw in itertools.product(enumerate(norms), range(FUSED_DRAWS)):
        draws = Draws((number, draw, 1), FLOAT_TYPES[draw % len(FLOAT_TYPES)])
        x = draws.x(min_rank=2)
        yield describe_call(f"draw {draw}", operator, x, draws.neighbours(operator, x))


def random_cases():
    for (number, operator), draw in itertools.product(
        enumerate(SIGNATURES), range(DRAWS_PER_OPERATOR)
    ):
        draws = Draws((number, draw), FLOAT_TYPES[draw % len(FLOAT_TYPES)])
        has_channels = operator in ("lrn", "group_norm", "instance_norm", "batch_norm")
        x = draws.x(min_rank=2 if has_channels else 1)
        case = describe_call(f"draw {draw}", operator, x, draws.options(operator, x))
        yield {**case, "inPlace": "y" in case["expected"] and draws.one_of(False, False, True)}


def long_cases():
    """More scratch memory, passes and texture rows than the random shapes need."""
    draws = Draws(0, "float32")
    for operator, shape, options in [
        ("layer_norm", (1, 70001), {}),
        ("lp_normalize", (9001, 3), {"axis": 0}),
        ("lrn", (1, 3, 9001), {"size": 3, "alpha": 1.0}),
    ]:
        x = draws.generator.normal(1000.0, 1.0, shape).astype(np.float32)
        yield describe_call("a long axis", operator, x, options)


def subnormal_cases():
    """Results that are normal numbers, although an input or an intermediate value is not."""

    def row(*values):
        return np.array([values], np.float32)

    x, one = row(1.2e-38, 1.1e-38, -3e-42, 0), row(1)
    for operator, values, options in [
        ("lp_normalize", x, {}),
        ("lp_normalize", row(1e-44, -3e-45, 0, 0), {}),
        ("lp_normalize", row(1e-5, 1e-40, -3e-42, 0), {}),
        ("layer_norm", x, {"eps": 0.0}),
        ("lrn", x, {"size": 3, "bias": 0.0, "beta": 0.5}),
        ("lrn", row(1e-5, 1e-40, -3e-42, 0), {"size": 3, "bias": 1e-9}),
        ("normalize", x, {"mean": row(5e-39), "variance": row(0), "eps": 1e-76}),
        ("normalize", row(1e-20, 0, 3, 4), {"mean": row(0), "variance": row(1e-42), "eps": 0.0}),
        ("normalize", row(1e9, 1e30, 3, 4), {"mean": one, "variance": one, "weight": x[0]}),
        ("rms_norm", row(1e30, 1e-20), {"weight": row(1, 1e30)[0]}),
    ]:
        yield describe_call("subnormal numbers", operator, values, options)


def edge_cases():
    yield from hard_cases()
    yield from subnormal_cases()


def by_formal_name(formals, used, arrays):
    names = [formal.name for formal, name in zip(formals, used, strict=False) if name]
    dense = (np.array(array, order="C") for array in arrays)
    return {name: encode(array) for name, array in zip(names, dense, strict=True)}


def onnx_cases():
    for case, node, opset, data_sets in node_cases():
        schema = onnx.defs.get_schema(node.op_type, opset)
        attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        for inputs, outputs in data_sets:
            yield {
                **{"name": case.name, "opType": node.op_type, "opset": opset, "attrs": attrs},
                **{"rtol": case.rtol, "atol": case.atol},
                "inputs": by_formal_name(schema.inputs, node.input, inputs),
                "outputs": by_formal_name(schema.outputs, node.output, outputs),
            }


def runtime_cases():
    for name, domain, op_type, attrs, inputs, outputs in runtime_node_cases():
        yield {
            **{"name": name, "id": f"{domain}.{op_type}", "attrs": attrs},
            "inputs": {key: encode(array) for key, array in inputs.items() if array is not None},
            "outputs": {key: encode_exact(*output) for key, output in outputs.items()},
        }


if __name__ == "__main__":
    kinds = {"hard": edge_cases, "random": random_cases, "long": long_cases, "onnx": onnx_cases}
    kinds |= {"runtime": runtime_cases, "fused": fused_cases}
    Path(sys.argv[1]).write_text(json.dumps({kind: list(make()) for kind, make in kinds.items()}))
