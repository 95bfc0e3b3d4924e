"""Bad input: the exception's class, and a message with the operator, the argument and its value."""

import re

import numpy as np
import pytest
from libraries import random_array

import normkit

X = random_array((2, 8))
STATISTIC = np.ones((2, 1), np.float32)
GOOD_ARGUMENTS = {
    "lp_normalize": {"x": X},
    "layer_norm": {"x": X},
    "lrn": {"x": X, "size": 3},
    "normalize": {"x": X, "mean": STATISTIC, "variance": STATISTIC},
    "moments": {"x": X},
    "merge_moments": {"means": X, "variances": np.abs(X), "counts": [1, 2]},
    "rms_norm": {"x": X},
    "add_layer_norm": {"x": X, "residual": X},
    "add_rms_norm": {"x": X, "residual": X},
    "group_norm": {"x": X, "groups": 2, "return_stats": True},
    "instance_norm": {"x": X, "return_stats": True},
    "batch_norm": {"x": X, "mean": X[0], "variance": np.abs(X[0]), "return_stats": True},
    "mean_variance_normalize": {"x": X, "axis": 0},
    "asarray": {"a": X, "device": "cpu"},
    "set_num_threads": {},
    "set_instruction_set": {},
}

# The function, the one bad argument, its value, and what the message says after naming both.
WRONG_TYPES = [
    ("layer_norm", "x", "1, 2", "has type str, but must hold real numbers"),
    ("layer_norm", "x", None, "has type NoneType"),
    ("layer_norm", "x", {"a": 1}, "has type dict"),
    ("layer_norm", "x", X.astype(str).astype(object), "can't be read as an array of numbers"),
    ("layer_norm", "x", ["1.5", None], "can't be read as an array of numbers: it holds a str"),
    ("layer_norm", "x", [np.datetime64("2020-01-01"), 2.0], "can't be read"),
    ("layer_norm", "x", [np.ma.masked_less(X[0], 0)], "holds a masked array"),
    ("layer_norm", "x", [1.0, object()], "can't be read as an array of numbers"),
    ("layer_norm", "x", X.astype(complex), "has dtype complex128"),
    ("layer_norm", "weight", (8,), "is (8,), which looks like a shape"),
    ("layer_norm", "weight", [2, 8], "is [2, 8], which looks like a shape"),
    ("layer_norm", "weight", 1j * X[0], "has dtype complex"),
    ("layer_norm", "bias", np.zeros(8, "datetime64[s]"), "has dtype datetime64"),
    ("layer_norm", "out", X.tolist(), "has type list, but must be a NumPy, PyTorch, CuPy, JAX or"),
    ("layer_norm", "out", X.astype(X.dtype.newbyteorder()), "has the byte-swapped dtype"),
    ("layer_norm", "axis", 1.0, "is 1.0, but must be an integer or a tuple of integers"),
    ("layer_norm", "axis", True, "is True"),
    ("layer_norm", "axis", None, "is None"),
    ("layer_norm", "axis", (0, "1"), "is (0, '1')"),
    ("layer_norm", "eps", "1e-5", "is '1e-5', but must be a real number"),
    ("layer_norm", "eps", False, "is False"),
    ("layer_norm", "return_stats", "no", "is 'no', but must be True or False"),
    ("layer_norm", "out", X.astype(np.float64), "has dtype float64"),
    ("layer_norm", "out", (X,), "has type tuple"),
    ("layer_norm", "out", np.float32(1), "is a NumPy scalar"),
    ("layer_norm", "stream", "default", "is 'default', but must be an integer handle"),
    ("layer_norm", "stream", True, "is True"),
    ("lp_normalize", "p", "fro", "is 'fro'"),
    ("lrn", "size", 3.0, "is 3.0, but must be an integer"),
    ("lrn", "size", True, "is True"),
    ("lrn", "axis", (1,), "is (1,), but must be an integer"),
    ("lrn", "beta", 1j, "is 1j"),
    ("lrn", "even_window", 0, "is 0, but must be 'onnx' or 'torch'"),
    ("normalize", "mean", None, "has type NoneType"),
    ("moments", "dtype", np.float16, "is float16, but must be float32, float64 or None"),
    ("moments", "dtype", "wide", "is 'wide'"),
    ("merge_moments", "counts", np.ones(2, bool), "has dtype bool, but must be int32, int64"),
    ("rms_norm", "weight_offset", None, "is None, but must be a real number"),
    ("add_layer_norm", "residual", None, "has type NoneType"),
    ("add_layer_norm", "residual", X.astype(np.float16), "has dtype float16, but must be float32"),
    ("add_rms_norm", "out", X, "has type numpy.ndarray, but must be a pair"),
    ("group_norm", "groups", 2.0, "is 2.0, but must be an integer"),
    ("group_norm", "activation", True, "is True, but must be None, 'silu', 'sigmoid', "),
    ("rms_norm", "negative_slope", None, "is None, but must be a real number"),
    ("rms_norm", "dtype", np.int8, "is int8, but must be float16, bfloat16, float32, float64 or"),
    ("rms_norm", "dtype", "float64", "is float64, but for x of float32 must be the same"),
    ("mean_variance_normalize", "axis", None, "is None"),
    ("asarray", "device", 0, "is 0"),
    ("set_num_threads", "n", 2.0, "is 2.0, but must be an integer"),
    ("set_instruction_set", "name", None, "is None, but must be a string"),
]
WRONG_VALUES = [
    ("layer_norm", "x", np.ones((1,) * 17), "has 17 axes, but rank is limited to 16"),
    ("layer_norm", "weight", X[0, :5], "has shape (5,), but the normalized axes of x (2, 8) have"),
    ("layer_norm", "x", [[1.0], [1.0, 2.0]], "can't be read as an array of numbers"),
    ("layer_norm", "x", [10**400, 1], "can't be read as an array of numbers"),
    ("layer_norm", "weight", np.full(8, 1e39), "has a value beyond float32"),
    ("layer_norm", "axis", 2, ""),
    ("layer_norm", "axis", (1, -1), ""),
    ("layer_norm", "axis", 2**70, "is 1180591620717411303424, but must be within 64 bits"),
    ("layer_norm", "axis", (0,) * 17, "is (0, 0, "),
    ("layer_norm", "eps", -1, "is -1"),
    ("layer_norm", "eps", float("nan"), "is nan"),
    ("layer_norm", "eps", 10**400, "is 1000"),
    ("layer_norm", "out", X.T.copy(), "has shape (8, 2)"),
    ("layer_norm", "out", np.broadcast_to(X.copy(), X.shape), "is read-only"),
    ("layer_norm", "out", X[::-1], "overlaps x"),
    ("layer_norm", "stream", -1, "is -1"),
    ("layer_norm", "stream", 0, "is 0, but must be None, since x is on the CPU"),
    ("lp_normalize", "p", 3, "is 3, but must be 1 or 2"),
    ("lp_normalize", "p", 1.5, "is 1.5, but must be 1 or 2"),
    ("lp_normalize", "p", float("inf"), "is inf"),
    ("lp_normalize", "p", 2**32 + 2, "is 4294967298"),
    ("lrn", "x", X[0], "has shape (8,)"),
    ("lrn", "size", 0, "is 0"),
    ("lrn", "alpha", -1.0, "is -1"),
    ("lrn", "even_window", "caffe", "is 'caffe', but must be 'onnx' or 'torch'"),
    ("normalize", "mean", X[0], "has shape (8,)"),
    ("moments", "axis", -3, ""),
    ("merge_moments", "means", np.array(1.0), "has shape ()"),
    ("merge_moments", "variances", STATISTIC, "has shape (2, 1)"),
    ("merge_moments", "counts", [1, 2, 3], "has shape (3,)"),
    ("merge_moments", "counts", [1, -2], "holds -2"),
    ("rms_norm", "weight_offset", float("inf"), "is inf, but must be finite"),
    ("rms_norm", "eps", -1, "is -1"),
    ("add_layer_norm", "residual", X[0], "has shape (8,), but must have the shape of x, (2, 8)"),
    ("add_layer_norm", "out", (X,), "has length 1, but must be a pair"),
    ("add_rms_norm", "out", (X.copy(),) * 2, "overlaps sum"),
    ("group_norm", "x", X[0], "has shape (8,), but must have rank 2 or more"),
    ("group_norm", "groups", 3, "is 3, but must be at least 1 and divide the 8 channels"),
    ("group_norm", "groups", 0, "is 0"),
    ("group_norm", "groups", -2, "is -2"),
    ("group_norm", "groups", 2**60, "is 1152921504606846976"),
    ("group_norm", "weight", X[0, :2], "has shape (2,), but the channels of x (2, 8) have shape"),
    ("group_norm", "activation", "swish", "is 'swish', but must be None, 'silu', 'sigmoid', "),
    ("instance_norm", "x", np.array(1.0), "has shape (), but must have rank 2 or more"),
    ("batch_norm", "mean", X[:1], "has shape (1, 8)"),
    ("mean_variance_normalize", "axis", (0, 2, 3), "is 2, but x (2, 8) has only the axes"),
    ("asarray", "device", "gpu", "is 'gpu', but must be 'cpu', 'cuda', 'cuda:N' or 'webgpu'"),
    ("asarray", "device", "cuda:-1", "is 'cuda:-1'"),
    ("set_num_threads", "n", 2**32 + 1, "is 4294967297"),
]


@pytest.mark.parametrize(
    ("error", "function", "argument", "value", "complaint"),
    [(TypeError, *case) for case in WRONG_TYPES] + [(ValueError, *case) for case in WRONG_VALUES],
)
def test_a_bad_argument_is_named(error, function, argument, value, complaint):
    with pytest.raises(error, match="^" + re.escape(f"{function}: {argument} {complaint}")):
        getattr(normkit, function)(**{**GOOD_ARGUMENTS[function], argument: value})


def test_a_listed_count_must_be_an_integer():
    with pytest.raises(TypeError, match=r"merge_moments: an element of counts is 1\.5"):
        normkit.merge_moments(X, np.abs(X), [1, 1.5])


def test_a_refused_call_leaves_out_untouched(mutable_library):
    x, weight, out = map(mutable_library.put, (X, X[0, :5], np.zeros_like(X)))
    with pytest.raises(ValueError, match="weight has shape"):
        normkit.layer_norm(x, weight, out=out)
    assert not mutable_library.get(out).any()


def test_batch_statistics_are_given_together():
    with pytest.raises(ValueError, match="batch_norm: mean is given without variance"):
        normkit.batch_norm(X, X[0])
    with pytest.raises(ValueError, match="batch_norm: variance is given without mean"):
        normkit.batch_norm(X, variance=X[0])


def test_a_bad_member_of_a_pair_of_outputs_is_named():
    with pytest.raises(TypeError, match=r"add_rms_norm: out\[0\] has type float"):
        normkit.add_rms_norm(X, X, out=(0.0, X.copy()))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_refused_fused_add_writes_no_sum(mutable_library, axis):
    x, residual = mutable_library.put(X), mutable_library.put(X)
    with pytest.raises(ValueError, match="eps is -1"):
        normkit.add_layer_norm(x, residual, axis=axis, eps=-1, out=(x, residual))
    np.testing.assert_array_equal(mutable_library.get(residual), X)


def test_exhausted_memory_is_survived():
    with pytest.raises(MemoryError, match=r"^asarray: no memory on cpu"):
        normkit.asarray(np.broadcast_to(X[0], (2**50, 8)), device="cpu")
    empty = normkit.asarray(np.ones((2**55, 0), np.float32), device="cpu")
    with pytest.raises(MemoryError, match=r"^group_norm: no memory on cpu"):
        normkit.group_norm(empty, 1, return_stats=True)
    with pytest.raises(MemoryError, match=r"^lp_normalize: no memory on cpu"):
        normkit.lp_normalize(np.broadcast_to(X[0], (2**50, 8)))
    np.testing.assert_array_equal(normkit.lp_normalize(np.ones(4)), [0.5] * 4)
