"""Calls of a norm with its neighbours: seeded random ones, and how any is run and judged."""

from dataclasses import dataclass, field

import numpy as np
import oracle
import pytest
from libraries import numpy_dtype

import normkit
from normkit import Operand, Quantize, Rope, _native

VALUE_TYPES = ["float8_e4m3fn", "float8_e5m2", "int8"]
NORMS = [name for name, extras in _native.EXTRAS.items() if "scale" in extras[0]]
NORMS = [name for name in NORMS if not name.endswith("_backward")]
CHANNEL_NORMS = ("group_norm", "instance_norm", "batch_norm")
#: For a test with many or large shaders, each of which takes a software adapter seconds.
slow_on_webgpu = pytest.mark.parametrize(
    "backend",
    [*normkit.instruction_sets(), "cuda", pytest.param("webgpu", marks=pytest.mark.slow)],
    indirect=True,
)


def same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(each.view(f"u{each.itemsize}") for each in (found, expected)))


def seeds(more):
    """On WebGPU, nearly every call compiles a shader."""
    usual, most = (1, 2) if oracle.Expected.backend == "webgpu" else (20, 200)
    return range(usual, most) if more else range(usual)


def as_tuple(results):
    return results if type(results) is tuple else (results,)


@dataclass
class Call:
    name: str
    #: By name, with NumPy's arrays.
    arguments: dict = field(repr=False)

    def run(self, library, **more):
        return as_tuple(library.run(getattr(normkit, self.name), **self.arguments | more))

    def expected(self, results):
        more = {"returned_sum": results[1]} if "residual" in self.arguments else {}
        return as_tuple(getattr(oracle, self.name)(**self.arguments, **more))

    def check(self, library):
        """Judges every result, and returns them."""
        has_statistics = None in _native.OPERATORS[self.name][2].values()
        results = self.run(library, **{"return_stats": True} if has_statistics else {})
        source = self.arguments.get("residual", self.arguments["x"])
        assert results[0].dtype == numpy_dtype(self.arguments.get("dtype", source.dtype.name))
        oracle.check_all(self.expected(results), results)
        return results

    def check_quantized(self, library, how):
        """The values are those of the y without `quantize`, and no other result changes."""
        y, *others = self.run(library)
        quantized, *beside = self.run(library, quantize=how)
        oracle.check_quantized(y, how, quantized)
        assert (quantized.unquantized is not None) == how.keep
        if how.keep:
            same_bits(quantized.unquantized, y)
        for found, expected in zip(beside, others, strict=True):
            same_bits(found, expected)
        return quantized

    def check_gradients(self, library, dice):
        results = self.run(library)
        arguments = dict(self.arguments)
        given = {"dy": dice.array(results[0].shape, results[0].dtype.name)}
        wanted = [each for each in ("weight", "bias", "scale", "shift") if each in arguments]
        wanted += ["x_scale"] if "x_scale" in arguments else []
        if "residual" in arguments:
            given["dsum"] = dice.array(results[1].shape, arguments.pop("residual").dtype.name)
            arguments |= {"sum": results[1], "addend": arguments.pop("x")}
            wanted += ["residual"] if "x_scale" in arguments else []
        asked = {f"d{each}": True for each in ("x", *wanted)}
        found = library.run(getattr(_native, f"{self.name}_backward"), **arguments | given | asked)
        exact = self.expected(results)[0].gradients(*given.values())
        for expected, result in zip(exact, as_tuple(found), strict=True):
            expected.check(result)


class Dice:
    """Draws the arguments of a call."""

    def __init__(self, seed, float_types):
        self._random = np.random.default_rng(seed)
        self.dtype = self.one_of(float_types)

    def one_of(self, choices):
        return choices[self._random.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self._random.random() < probability)

    def laid_out(self, array):
        """The same values: dense, with gaps or reversed axes, or in another order."""
        if array.ndim == 0 or self.chance(0.55):
            return array
        order = self._random.permutation(array.ndim) if self.chance() else np.arange(array.ndim)
        steps = [self.one_of([1, 1, 1, 2, -1]) for _ in order]
        shape = np.array(array.shape)[order]
        room = np.zeros(shape * np.abs(steps) + self.one_of([0, 1]), array.dtype)
        view = room[tuple(np.s_[::step] for step in steps)][tuple(map(slice, shape))]
        view = view.transpose(np.argsort(order))
        view[...] = array
        return view

    def array(self, shape, dtype=None, mean=0.5):
        values = np.asarray(self._random.normal(mean, 1.5, shape))
        return self.laid_out(values.astype(numpy_dtype(dtype or self.dtype)))

    def parameter(self, shape):
        return self.array(shape, self.one_of([self.dtype, self.dtype, "float32"]))

    def broadcast_shape(self, shape):
        kept = tuple(length if self.chance(0.65) else 1 for length in shape)
        return kept[self.one_of([0, 0, *range(len(shape) + 1)]) :]

    def operand(self, shape):
        array = self.parameter(self.broadcast_shape(shape))
        if self.chance(0.4):
            return array
        activation = self.one_of([*oracle.ACTIVATIONS]) if self.chance() else None
        return Operand(array, self.one_of([0.0, 1.0, -0.3]), activation)

    def rope(self, shape):
        half = self.one_of([shape[-1] // 2] * 2 + [shape[-1] // 4])
        rows, positions = self.broadcast_shape(shape[:-1]), None
        if self.chance():
            integers = self._random.integers(7, size=rows, dtype=self.one_of(["int32", "int64"]))
            rows, positions = (7,), self.laid_out(np.asarray(integers))
        angles = self._random.uniform(0, 7, (*rows, half))
        dtype = numpy_dtype(self.one_of([self.dtype, "float32"]))
        cos, sin = (self.laid_out(of(angles).astype(dtype)) for of in (np.cos, np.sin))
        return Rope(cos, sin, positions, self.chance())

    def quantize(self):
        dtype, block = self.one_of(VALUE_TYPES), self.one_of(["row", "row", 32, 64, 128, None])
        if block is None:
            scale = np.full((1,) * self.one_of([0, 1]), self.one_of([0.003, 0.5]), np.float32)
            return Quantize(dtype, None, scale, keep=self.chance(0.3))
        scale_dtype, min_amax = self.one_of(["float32", "e8m0"]), self.one_of([1e-10, 0.0, 3.1])
        return Quantize(dtype, block, None, scale_dtype, min_amax, self.chance(0.3))

    def call(self, name, *, over_rows=False):
        inputs, options, _ = _native.OPERATORS[name]
        extras, arguments = _native.EXTRAS[name][0], {}
        if name in CHANNEL_NORMS:
            spatial = self.one_of([(5,), (3, 8), (9, 31)])
            shape = (self.one_of([1, 3]), self.one_of([2, 6, 32]), *spatial)
            parameter_shape = statistic_shape = shape[1:2]
            arguments |= {"groups": 2} if "groups" in options else {}
        else:
            width = self.one_of([1, 2, 7, 33, 64, 128, 200, 768, 1031, 4104])
            shape = (*self.one_of([(), (2,), (2, 3), (3, 1, 4)][: 2 if width > 1000 else 4]), width)
            axes = (len(shape) - 1,)
            if not over_rows and self.chance(0.3):
                axes = tuple(a for a in range(len(shape)) if self.chance()) or (0,)
            arguments["axis"], over_rows = axes, axes == (len(shape) - 1,)
            parameter_shape = tuple(shape[a] for a in axes)
            statistic_shape = tuple(1 if a in axes else n for a, n in enumerate(shape))

        arguments["x"], sum_type = self.array(shape, mean=self.one_of([0, 0.5, 20])), self.dtype
        if "residual" in inputs:
            sum_type = "float32" if "16" in self.dtype and self.chance() else self.dtype
            arguments["residual"] = self.array(shape, sum_type)
        if "mean" in inputs and (inputs["mean"] is ... or self.chance()):
            arguments["mean"] = self.array(statistic_shape, "float32")
            arguments["variance"] = 0.5 + self.array(statistic_shape, "float32") ** 2
        for parameter in ("weight", "bias"):
            if parameter in inputs and self.chance(0.7):
                arguments[parameter] = self.parameter(parameter_shape)
        for operand in ("x_scale", "scale", "shift"):
            if operand in extras and self.chance():
                arguments[operand] = self.operand(shape)
        if "cos" in extras and over_rows and self.chance():
            arguments["rope"] = self.rope(shape)
        for option, value in {"weight_offset": 1.0, "p": 1, "negative_slope": -1.5}.items():
            if option in options and self.chance(0.3):
                arguments[option] = value
        if self.chance(0.4):
            arguments["activation"] = self.one_of([*oracle.ACTIVATIONS])
        if sum_type != "float64" and self.chance(0.3):
            narrow = self.one_of(["float16", "bfloat16"])
            arguments["dtype"] = narrow if sum_type == "float32" else "float32"
        return Call(name, arguments)
