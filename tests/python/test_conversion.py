"""Whatever `np.asarray` takes gives the bits that the clean array gives."""

import array
import tracemalloc
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import normkit

X = np.array([[3, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8]], np.float64)
X32 = X.astype(np.float32)


def misaligned(clean):
    records = np.zeros(clean.shape, [("flag", np.uint8), ("value", clean.dtype)])
    records["value"] = clean
    return records["value"]


HELD = {
    "lists": (X.tolist(), X),
    "tuples of ints": (tuple(map(tuple, X.astype(int).tolist())), X),
    "a list of float32 rows": (list(X32), X32),
    "a range": (range(4), np.arange(4.0)),
    "uint8": (X.astype(np.uint8), X),
    "int64": (X.astype(np.int64), X),
    "bool": (X > 3, (X > 3) * 1.0),
    "big-endian": (X.astype(">f4"), X32),
    "big-endian ints": (X.astype(">i2"), X),
    "a field of packed records": (misaligned(X32), X32),
    "objects": (X.astype(object), X),
    "decimals": ([Decimal("0.5"), Decimal(2)], np.array([0.5, 2])),
    "a buffer": (array.array("f", X[0]), X32[0]),
    "a DataFrame": (pd.DataFrame(X32), X32),
    "a DataFrame of mixed types": (pd.DataFrame(X).astype({0: "Int64", 1: "Float32"}), X),
    "a Series of vectors": (pd.Series(list(X32)), X32),
    "an Arrow column": (pa.chunked_array([X32[0], X32[1]]), X32[:2].ravel()),
    "an Arrow column of vectors": (pa.FixedSizeListArray.from_arrays(X32.ravel(), 4), X32),
    "an Arrow table": (pa.table(dict(zip("abcd", X.T, strict=True))), X),
}


def assert_same(result, expected):
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("name", HELD)
def test_x_as_it_is_held(name):
    held, clean = HELD[name]
    assert_same(normkit.layer_norm(held), normkit.layer_norm(clean))
    assert normkit.explain(normkit.layer_norm, held).passes == 1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("held", [list, np.float64, np.float16, np.int8, pd.Series, misaligned])
def test_a_weight_of_any_type_leaves_y_the_type_of_x(dtype, held):
    x = X.astype(dtype)
    expected = normkit.layer_norm(x, x[1], x[2])
    assert_same(normkit.layer_norm(x, held(X[1]), held(X[2])), expected)


def test_a_float64_weight_is_rounded_no_further_than_float32():
    x, weight = X.astype(np.float16), X[0] / 7 - 1
    expected = normkit.rms_norm(x, weight.astype(np.float32), weight_offset=1, dtype="float32")
    assert_same(normkit.rms_norm(x, weight, weight_offset=1, dtype="float32"), expected)


def test_a_number_is_a_weight_for_every_element():
    assert_same(
        normkit.layer_norm(X32, 2, 0.5), normkit.layer_norm(X32, X32[0] * 0 + 2, X32[0] * 0 + 0.5)
    )


def test_statistics_residuals_and_counts():
    expected = normkit.batch_norm(X32, X[0], X[1])
    assert_same(normkit.batch_norm(X32, [3, 1, 4, 1], X[1].astype(np.uint8)), expected)
    for residual in (X.tolist(), X.astype(int), X.astype(">f4")):
        assert_same(normkit.add_rms_norm(X32, residual)[0], normkit.add_rms_norm(X32, X32)[0])
    merged = normkit.merge_moments(X.tolist(), X.astype(int), pd.Series([1, 2, 3], dtype="uint8"))
    assert_same(merged[1], normkit.merge_moments(X, X, [1, 2, 3])[1])


def test_a_missing_value_is_nan_in_its_own_row():
    rows = [[1, None], [1, 3]]
    for held in (rows, pd.DataFrame(rows, dtype="Int64")):
        assert_same(normkit.layer_norm(held, eps=0), np.array([[np.nan, np.nan], [-1, 1]]))


def test_an_empty_table_keeps_its_columns():
    assert normkit.layer_norm(pd.DataFrame({"a": [1.0], "b": [True]})[:0]).shape == (0, 2)


def test_a_frame_of_one_float_type_is_not_copied():
    x = np.ones((1000, 1000))
    frame, out = pd.DataFrame(x), np.empty_like(x)
    normkit.lp_normalize(frame[:1])
    tracemalloc.start()
    normkit.lp_normalize(frame, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
