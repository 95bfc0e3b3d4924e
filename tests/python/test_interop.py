"""What holds for the arrays of every library, on every device."""

import numpy as np
import oracle
import pytest
from libraries import FLOAT_TYPES, random_array

import normkit

TRANSFORMS = {
    "lp_normalize": lambda x, _statistic, **options: normkit.lp_normalize(x, **options),
    "layer_norm": lambda x, _statistic, **options: normkit.layer_norm(x, **options),
    "lrn": lambda x, _statistic, **options: normkit.lrn(x, 3, **options),
    "normalize": lambda x, given, **options: normkit.normalize(x, given, given, **options),
    "rms_norm": lambda x, _statistic, **options: normkit.rms_norm(x, **options),
    "group_norm": lambda x, _statistic, **options: normkit.group_norm(x, 3, **options),
    "instance_norm": lambda x, _statistic, **options: normkit.instance_norm(x, **options),
    "batch_norm": lambda x, _statistic, **options: normkit.batch_norm(x, **options),
    "mean_variance_normalize": lambda x, _statistic, **options: normkit.mean_variance_normalize(
        x, axis=0, **options
    ),
}


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_every_operator_returns_the_same_kind_of_array(library, dtype):
    x, weight, bias = (random_array(s, dtype, seed) for seed, s in enumerate([(3, 20), 20, 20]))
    results = library.run(normkit.layer_norm, x, weight, bias, return_stats=True)
    assert results[0].dtype == x.dtype
    oracle.check_all(oracle.layer_norm(x, weight, bias), results)
    oracle.lp_normalize(x).check(library.run(normkit.lp_normalize, x))
    oracle.lrn(x, 5).check(library.run(normkit.lrn, x, 5))

    given = library.run(normkit.moments, x)
    for exact, result in zip(oracle.moments(x), given, strict=True):
        exact.check(result, computed_in=dtype)
    results = library.run(normkit.normalize, x, *given, return_stats=True)
    oracle.check_all(oracle.normalize(x, *given), results)
    results = library.run(normkit.merge_moments, *given, [20, 20, 20])
    oracle.check_all(oracle.merge_moments(*given, [20, 20, 20]), results)


@pytest.mark.parametrize(("mean", "spread"), [(1e7, 1), (0, 1e20), (0, 1e-30)])
def test_the_default_moments_give_layer_norm(library, mean, spread):
    x = random_array((3, 20)) * np.float32(spread) + np.float32(mean)
    given = library.run(normkit.moments, x)
    assert [each.dtype for each in given] == [np.float64] * 2
    oracle.layer_norm(x, eps=0)[0].check(library.run(normkit.normalize, x, *given, eps=0))
    assert library.run(normkit.moments, x, dtype="float32")[0].dtype == np.float32


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_the_rest_of_the_family_does_too(library, dtype):
    x, residual = (random_array((2, 6, 3, 6), dtype, seed) for seed in (0, 1))
    weight, bias = (random_array((6,), dtype, seed) for seed in (2, 3))
    for name, arguments in [
        ("rms_norm", (x, weight)),
        ("group_norm", (x, 2, weight, bias)),
        ("instance_norm", (x, weight, bias)),
        ("batch_norm", (x, None, None, weight, bias)),
        ("batch_norm", (x, bias, np.abs(weight), weight, bias)),
    ]:
        results = library.run(getattr(normkit, name), *arguments, return_stats=True)
        assert results[0].dtype == x.dtype
        oracle.check_all(getattr(oracle, name)(*arguments), results)
    oracle.mean_variance_normalize(x).check(library.run(normkit.mean_variance_normalize, x))

    for name in ("layer_norm", "rms_norm"):
        fused = getattr(normkit, f"add_{name}")
        y, total, *statistics = library.run(fused, x, residual, weight, return_stats=True)
        assert total.tobytes() == oracle.rounded_sum(x, residual).tobytes()
        oracle.check_all(getattr(oracle, name)(total, weight), (y, *statistics))


@pytest.mark.parametrize("where", ["list", "host", "device", "device, one for each mean"])
def test_counts_may_be_anywhere_and_empty_parts_are_ignored(library, where):
    means, variances = random_array((3, 4)), np.abs(random_array((3, 4), seed=1))
    means[1] = variances[1] = np.nan
    counts = [5, 0, 11]
    given = {
        "list": counts,
        "host": np.array(counts, np.int32),
        "device": library.put(np.array(counts)),
        "device, one for each mean": library.put(np.repeat(counts, 4).reshape(3, 4)),
    }[where]
    results = normkit.merge_moments(library.put(means), library.put(variances), given)
    expected = oracle.merge_moments(means, variances, counts)
    oracle.check_all(expected, tuple(map(library.get, results)))


def test_merging_scalar_moments_gives_rank_zero(library):
    mean, variance = library.run(normkit.merge_moments, np.array([1.0, 3.0]), np.ones(2), [4, 4])
    assert (mean.shape, float(mean), float(variance)) == ((), 2.0, 2.0)


def test_empty_input_gives_empty_results_and_nan_statistics(library):
    y, mean, rstd = library.run(normkit.layer_norm, random_array((2, 0)), return_stats=True)
    assert y.shape == (2, 0)
    np.testing.assert_array_equal(np.stack([mean, rstd]), np.full((2, 2, 1), np.nan))
    assert library.run(normkit.lp_normalize, random_array((0, 5))).shape == (0, 5)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)], ids=str)
def test_empty_channel_input(library, shape):
    x = random_array(shape)
    for operator, arguments, statistics_shape in [
        (normkit.group_norm, (x, 2), (shape[0], 2)),
        (normkit.instance_norm, (x,), shape[:2]),
        (normkit.batch_norm, (x,), shape[1:2]),
    ]:
        y, *statistics = library.run(operator, *arguments, return_stats=True)
        assert y.shape == shape
        for statistic in statistics:
            assert statistic.shape == statistics_shape
            assert np.isnan(statistic).all()
    assert [result.shape for result in library.run(normkit.add_rms_norm, x, x)] == [shape] * 2


def test_large_results_are_right_and_independent(library):
    inputs = [random_array((1100, 1000), seed=seed) for seed in range(2)]
    results = [normkit.lp_normalize(library.put(x)) for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        expected = x / np.linalg.norm(x, axis=-1, keepdims=True)
        np.testing.assert_allclose(library.get(y), expected, rtol=1e-5)


def test_the_input_is_left_alone(library):
    x = random_array((4, 9))
    given = library.put(x)
    normkit.layer_norm(given)
    np.testing.assert_array_equal(library.get(given), x)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_out_is_written_and_returned(mutable_library, transform, in_place):
    x = mutable_library.put(random_array((4, 9)))
    statistic = mutable_library.put(np.full(4, 2, np.float32))
    expected = mutable_library.get(transform(x, statistic))
    out = x if in_place else mutable_library.put(np.zeros((4, 9), np.float32))
    assert transform(x, statistic, out=out) is out
    np.testing.assert_array_equal(mutable_library.get(out), expected)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("places", ["xr", "rx", "ab", "ar", "xb"])
@pytest.mark.parametrize("fused", [normkit.add_layer_norm, normkit.add_rms_norm])
def test_a_pair_of_outputs_is_written_and_returned(mutable_library, fused, places, axis):
    arrays = {key: mutable_library.put(random_array((4, 9), seed=ord(key))) for key in "xrab"}
    expected = [
        mutable_library.get(result) for result in fused(arrays["x"], arrays["r"], axis=axis)
    ]
    out = tuple(arrays[key] for key in places)
    results = fused(arrays["x"], arrays["r"], axis=axis, out=out)
    for result, given, values in zip(results, out, expected, strict=True):
        assert result is given
        np.testing.assert_array_equal(mutable_library.get(given), values)


def test_none_in_a_pair_of_outputs_is_a_new_array(mutable_library):
    values = random_array((4, 9))
    x, residual = mutable_library.put(values), mutable_library.put(values)
    y, total = normkit.add_rms_norm(x, residual, out=(None, residual))
    assert total is residual
    np.testing.assert_array_equal(mutable_library.get(x), values)
    oracle.rms_norm(2 * values)[0].check(mutable_library.get(y))


def test_channels_last_is_kept(mutable_library):
    x = random_array((2, 5, 7, 12)).transpose(0, 3, 1, 2)
    for name, arguments in [("group_norm", (x, 3)), ("instance_norm", (x,)), ("batch_norm", (x,))]:
        y = mutable_library.run(getattr(normkit, name), *arguments)
        assert y.strides == x.strides
        getattr(oracle, name)(*arguments)[0].check(y)
    assert mutable_library.run(normkit.mean_variance_normalize, x).strides == x.strides
    for result in mutable_library.run(normkit.add_rms_norm, x, x, axis=1):
        assert result.strides == x.strides


def test_out_comes_first_among_the_statistics(mutable_library):
    x = mutable_library.put(random_array((4, 9)))
    y, mean, rstd = normkit.layer_norm(x, return_stats=True, out=x)
    assert y is x
    assert tuple(mean.shape) == tuple(rstd.shape) == (4, 1)


def test_a_new_result_keeps_the_memory_order(mutable_library):
    x = np.asfortranarray(random_array((3, 4, 5)))
    y = mutable_library.run(normkit.layer_norm, x)
    assert y.flags.f_contiguous
    oracle.layer_norm(x)[0].check(y)


@pytest.mark.parametrize("dtype", ["int8", "int32", "bool", "complex64"])
def test_other_dtypes_are_refused(library, dtype):
    if library.array_type is np.ndarray and dtype != "complex64":
        dtype = "complex128"  # NumPy's integers and booleans are converted.
    with pytest.raises(TypeError, match=rf" has dtype (torch\.)?{dtype}, but"):
        normkit.layer_norm(library.put(np.ones((2, 3), dtype)))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_asarray_takes_every_library_to_the_cpu(library, dtype):
    x = random_array((3, 5), dtype)
    copy = normkit.asarray(library.put(x), device="cpu").numpy()
    assert (copy.dtype, copy.tobytes()) == (x.dtype, x.tobytes())
