"""A neighbour of the wrong shape, type or combination is refused by name, with nothing written."""

import re

import numpy as np
import pytest
from libraries import random_array

import normkit
from normkit import Operand, Quantize, Quantized, Rope

X = random_array((2, 8))
TABLE, ONE, ROWS = np.ones((2, 4), np.float32), np.ones(1, np.float32), np.array([0, 1])
VALUES, SCALES, INT8 = np.zeros((2, 8), np.int8), np.zeros((2, 1), np.float32), Quantize("int8")
RUNNING = {"running_mean": np.zeros(8), "running_variance": np.zeros(8)}

WRONG_TYPES = [
    ("lrn", {"scale": X}, " has no argument named 'scale'"),
    ("group_norm", {"x_scale": X}, " has no argument named 'x_scale'"),
    ("add_rms_norm", {"rope": None}, " has no argument named 'rope'"),
    ("rms_norm", {"scale_offset": 1}, " has no argument named 'scale_offset'"),
    ("rms_norm", {"scale": "2"}, ": scale has type str"),
    ("rms_norm", {"shift": 1j * X}, ": shift has dtype complex"),
    ("rms_norm", {"x_scale": Operand(None, 1)}, ": x_scale has None as its array"),
    ("rms_norm", {"scale": Operand(Operand(X))}, ": scale is a normkit.Operand, but must be an"),
    ("rms_norm", {"weight": Operand(1.0)}, ": weight is a normkit.Operand, but must be an array"),
    ("rms_norm", {"scale": Operand(X, "1")}, ": scale_offset is '1', but must be a real number"),
    ("rms_norm", {"rope": (TABLE, TABLE)}, ": rope has type tuple, but must be a normkit.Rope"),
    ("rms_norm", {"rope": Rope(None, None)}, ": rope has None as its cos"),
    ("rms_norm", {"rope": Rope(TABLE, TABLE, 1.0 * ROWS)}, ": positions has dtype float64, but"),
    ("rms_norm", {"rope": Rope(TABLE, TABLE, ROWS > 0)}, ": positions has dtype bool, but must be"),
    ("rms_norm", {"rope": Rope(TABLE, TABLE, None, "yes")}, ": interleaved is 'yes', but must be"),
    ("rms_norm", {"quantize": "int8"}, ": quantize has type str, but must be a normkit.Quantize"),
    ("rms_norm", {"quantize": Quantize(np.half)}, ": quantize.dtype is <class 'numpy.float16'>"),
    ("rms_norm", {"quantize": Quantize(None)}, ": quantize has None as its dtype"),
    ("rms_norm", {"quantize": Quantize("int8", 32.0)}, ": quantize.block is 32.0, but must be"),
    ("rms_norm", {"quantize": Quantize("int8", keep="no")}, ": keep is 'no', but must be True or"),
    ("rms_norm", {"quantize": INT8, "out": VALUES}, ": out has type numpy.ndarray, but with quan"),
    ("rms_norm", {"out": Quantized(VALUES)}, ": out has type Quantized, but must be a NumPy"),
    ("rms_norm", {"quantize": INT8, "out": Quantized(X.copy())}, ": values has dtype float32, but"),
    (
        "rms_norm",
        {"quantize": INT8, "out": Quantized(VALUES, SCALES.astype(float))},
        ": scales has dtype float64, but must be float32",
    ),
    ("add_rms_norm", {"x": X.astype(float)}, ": residual has dtype float32, but must be float64"),
    ("batch_norm", RUNNING | {"running_mean": [0.0] * 8}, ": running_mean has type list"),
    ("batch_norm", RUNNING | {"momentum": None}, ": momentum is None, but must be a real number"),
]
WRONG_VALUES = [
    ("rms_norm", {"scale": X[:, :3]}, ": scale has shape (2, 3)"),
    ("rms_norm", {"x_scale": X[None]}, ": x_scale has shape (1, 2, 8)"),
    ("batch_norm", {"shift": X[:, 0]}, ": shift has shape (2,)"),
    ("rms_norm", {"shift": 1e39}, ": shift has a value beyond float32"),
    ("rms_norm", {"shift": Operand(X, np.inf)}, ": shift_offset is inf"),
    ("rms_norm", {"scale": Operand(X, 0, "swish")}, ": scale_activation is 'swish', but must be"),
    ("rms_norm", {"rope": Rope(TABLE, None)}, ": cos is given without sin"),
    ("rms_norm", {"rope": Rope(TABLE, TABLE[:1])}, ": sin has shape (1, 4), but must have the"),
    ("rms_norm", {"rope": Rope(X, X)}, ": cos has shape (2, 8), but its last axis must be at most"),
    ("rms_norm", {"rope": Rope(*[np.ones((3, 4))] * 2)}, ": cos without its last axis has shape"),
    ("rms_norm", {"rope": Rope(TABLE[0], TABLE[0], ROWS)}, ": cos has shape (4,), but with posit"),
    ("rms_norm", {"rope": Rope(TABLE, TABLE, [0, 1, 1])}, ": positions has shape (3,)"),
    ("rms_norm", {"rope": Rope(TABLE, TABLE), "axis": 0}, ": rope "),
    ("rms_norm", {"quantize": INT8, "axis": (0, 1)}, ": quantize "),
    ("rms_norm", {"quantize": Quantize("uint8")}, ": quantize.dtype is 'uint8', but must be 'flo"),
    ("rms_norm", {"quantize": Quantize("int8", 16)}, ": block is 16, but must be 32, 64, 128 or"),
    ("rms_norm", {"quantize": Quantize("int8", 0)}, ": quantize.block is 0, but must be 'row', 32"),
    ("rms_norm", {"quantize": Quantize("int8", "rows")}, ": quantize.block is 'rows', but must be"),
    ("rms_norm", {"quantize": Quantize("int8", None)}, ": quantize.block is None, but must be 'ro"),
    ("rms_norm", {"quantize": Quantize("int8", scale=ONE)}, ": quantize.block is 'row', but must"),
    ("rms_norm", {"quantize": Quantize("int8", None, X[0])}, ": given_scale has shape (8,), but"),
    ("rms_norm", {"quantize": Quantize("int8", None, ONE, "e8m0")}, ": scale_dtype is e8m0, but"),
    ("rms_norm", {"quantize": Quantize("int8", scale_dtype="float16")}, ": scale_dtype is 'float1"),
    ("rms_norm", {"quantize": Quantize("int8", min_amax=-1)}, ": min_amax is -1, but must be"),
    (
        "rms_norm",
        {"quantize": INT8, "out": Quantized(VALUES, SCALES[:, 0])},
        ": scales has shape (2,), but the blocks of x (2, 8) have shape (2, 1)",
    ),
    (
        "rms_norm",
        {"quantize": Quantize("int8", None, ONE), "out": Quantized(VALUES, SCALES)},
        ": scales is given, but must be None under a given scale",
    ),
    (
        "rms_norm",
        {"quantize": INT8, "out": Quantized(VALUES, SCALES, np.zeros_like(X))},
        ": unquantized is given, but must be None unless keep is True",
    ),
    (
        "rms_norm",
        {"quantize": INT8, "out": Quantized(X.view(np.int8)[:, :8], SCALES)},
        ": values overlaps x",
    ),
    ("batch_norm", {"running_mean": np.zeros(8)}, ": running_mean is given without running_var"),
    ("batch_norm", RUNNING | {"mean": X[0], "variance": X[1]}, ": running_mean is given, but can"),
    ("batch_norm", RUNNING | {"momentum": np.nan}, ": momentum is nan, but must be finite"),
]


@pytest.mark.parametrize(
    ("error", "name", "arguments", "complaint"),
    [(TypeError, *case) for case in WRONG_TYPES] + [(ValueError, *case) for case in WRONG_VALUES],
)
def test_a_bad_neighbour_is_named(error, name, arguments, complaint):
    y, total = np.zeros((2, *X.shape), X.dtype)
    out = Quantized(VALUES, SCALES) if arguments.get("quantize") else y
    if isinstance(how := arguments.get("quantize"), Quantize) and how.scale is not None:
        out = Quantized(VALUES)
    usual = {"residual": X, "out": (out, total)} if name.startswith("add_") else {"out": out}
    with pytest.raises(error, match="^" + re.escape(name + complaint)):
        getattr(normkit, name)(**{"x": X, **usual, **arguments})
    assert not any(each.any() for each in (y, total, VALUES, SCALES, *RUNNING.values()))


def test_y_may_not_replace_an_operand_that_it_only_overlaps_or_that_a_sum_precedes():
    x = X.copy()
    with pytest.raises(ValueError, match="rms_norm: out overlaps scale"):
        normkit.rms_norm(X, scale=x[0], out=x)
    with pytest.raises(ValueError, match="add_rms_norm: out overlaps shift"):
        normkit.add_rms_norm(X, X, shift=x, out=(x, None))
    np.testing.assert_array_equal(x, X)


def test_a_tensor_of_another_library_is_not_converted(torch):
    x = torch.from_numpy(X)
    with pytest.raises(TypeError, match="rms_norm: scale has dtype float64, but must be float32"):
        normkit.rms_norm(x, scale=x.double())
    with pytest.raises(ValueError, match="rms_norm: shift requires a gradient"):
        normkit.rms_norm(x, shift=Operand(x.clone().requires_grad_()))
    with pytest.raises(TypeError, match="rms_norm: x has dtype float8_e4m3fn, but must be float16"):
        normkit.rms_norm(x.to(torch.float8_e4m3fn))
