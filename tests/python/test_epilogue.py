"""`activation` and `dtype`, on every operator that has them, and on its gradient."""

import numpy as np
import oracle
import pytest
from libraries import numpy_dtype, open_library, random_array

import normkit
from normkit import _native

SHAPE = (3, 6, 5, 8)
NORMS = [
    name
    for name, (inputs, options, _) in _native.OPERATORS.items()
    if "activation" in options and "dy" not in inputs
]
CHANNEL_NORMS = ("group_norm", "instance_norm", "batch_norm")
CONVERSIONS = [("float32", "float16"), ("float32", "bfloat16")]
CONVERSIONS += [pair[::-1] for pair in CONVERSIONS]
each_norm = pytest.mark.parametrize("name", [*NORMS, "batch_norm-training"])


def call_of(name, dtype="float32"):
    """The operator's name, its arrays by name, and its other arguments."""
    name, _, training = name.partition("-")
    length = SHAPE[1] if name in CHANNEL_NORMS else SHAPE[-1]
    groups = (length,) if name in CHANNEL_NORMS else (*SHAPE[:-1], 1)
    arrays = {
        "x": random_array(SHAPE, dtype),
        "residual": random_array(SHAPE, dtype, 1),
        "weight": random_array((length,), dtype, 2),
        "bias": random_array((length,), dtype, 3),
    }
    if not training:
        arrays |= {"mean": random_array(groups, seed=4), "variance": 1 + random_array(groups) ** 2}
    taken = {key: array for key, array in arrays.items() if key in _native.OPERATORS[name][0]}
    return name, taken, {"groups": 2} if name == "group_norm" else {}


def first(results):
    return results[0] if isinstance(results, tuple) else results


def put_all(library, arrays):
    return {key: library.put(array) for key, array in arrays.items()}


def check_forward(library, name, x_type, **epilogue):
    name, arrays, options = call_of(name, x_type)
    results = getattr(normkit, name)(**put_all(library, arrays), **options, **epilogue)
    first(getattr(oracle, name)(**arrays, **options, **epilogue)).check(library.get(first(results)))
    if "residual" in arrays:
        total = oracle.rounded_sum(arrays["x"], arrays["residual"])
        np.testing.assert_array_equal(library.get(results[1]), total, strict=True)


@each_norm
def test_every_activation(backend, name):
    for activation in oracle.ACTIVATIONS:
        check_forward(backend, name, "float32", activation=activation, negative_slope=-1.5)


@each_norm
def test_every_conversion(backend, name):
    for x_type, dtype in CONVERSIONS:
        check_forward(backend, name, x_type, dtype=dtype)
        check_forward(backend, name, x_type, dtype=dtype, activation="leaky_relu")


@each_norm
def test_every_library_makes_the_result(library, name):
    for x_type, dtype in CONVERSIONS:
        check_forward(library, name, x_type, dtype=dtype, activation="gelu")
    check_forward(library, name, "float64", dtype="float64", activation="gelu")


@each_norm
def test_out_has_the_type_of_y(mutable_library, name):
    name, arrays, options = call_of(name)
    options |= {"activation": "tanh", "dtype": np.float16}
    given = put_all(mutable_library, arrays)

    def run(out):
        return getattr(normkit, name)(
            **given, **options, out=(out, None) if "residual" in arrays else out
        )

    with pytest.raises(TypeError, match=f"^{name}: out has dtype float32, but must be float16"):
        run(given["x"])
    out = mutable_library.put(np.zeros(SHAPE, np.float16))
    assert first(run(out)) is out
    first(getattr(oracle, name)(**arrays, **options)).check(mutable_library.get(out))


def test_a_converted_result_keeps_the_memory_order(mutable_library):
    x = random_array((2, 4, 4, 6), "float16").transpose(0, 3, 1, 2)
    y = normkit.group_norm(mutable_library.put(x), 3, dtype="float32")
    assert mutable_library.get(y).transpose(0, 2, 3, 1).flags.c_contiguous


def test_dtype_has_any_spelling(torch):
    x = random_array((2, 8))
    for dtype in ("float16", "f2", np.float16, np.dtype("float16"), torch.float16):
        assert normkit.rms_norm(x, dtype=dtype).dtype == np.float16
    for dtype in ("bfloat16", numpy_dtype("bfloat16"), torch.bfloat16):
        assert normkit.rms_norm(torch.from_numpy(x), dtype=dtype).dtype == torch.bfloat16


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "name", [*(n for n in NORMS if f"{n}_backward" in _native.OPERATORS), "batch_norm-training"]
)
def test_the_gradients(device, name, monkeypatch):
    library = open_library("normkit", device)
    monkeypatch.setattr(oracle.Expected, "backend", device)
    cases = [("float32", "float32", activation) for activation in oracle.ACTIVATIONS]
    cases += [(*pair, activation) for pair in CONVERSIONS for activation in (None, "silu")]
    for x_type, dtype, activation in cases:
        operation, arrays, options = call_of(name, x_type)
        options |= {"activation": activation, "negative_slope": 0.25, "dtype": dtype}
        dy = random_array(SHAPE, dtype, 5)
        exact = first(getattr(oracle, operation)(**arrays, **options)).gradients(dy)
        if "residual" in arrays:
            arrays["sum"] = oracle.rounded_sum(arrays.pop("x"), arrays.pop("residual"))
        wanted = {f"d{key}": True for key in ("weight", "bias") if key in arrays}
        found = getattr(_native, f"{operation}_backward")(
            **put_all(library, {**arrays, "dy": dy}), **options, dx=True, **wanted
        )
        oracle.check_all(exact, map(library.get, found if wanted else [found]))
