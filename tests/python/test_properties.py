"""Seeded random shapes, axes, layouts, types and options, against the oracle."""

import numpy as np
import oracle
from libraries import numpy_dtype
from needs import require_package

import normkit

hypothesis = require_package("hypothesis")
st = hypothesis.strategies


def for_random_draws(test):
    def run_examples(backend):
        # On WebGPU, the back end without float64, most examples compile a shader or two.
        count = 60 if "float64" in backend.float_types else 4

        @hypothesis.settings(
            max_examples=count,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=[hypothesis.HealthCheck.too_slow],
        )
        @hypothesis.seed(test.__name__)
        @hypothesis.given(data=st.data())
        def run_example(data):
            test(backend, Draws(data, backend.float_types))

        run_example()

    return run_examples


class Draws:
    def __init__(self, data, float_types):
        self.draw = data.draw
        self.float_types = float_types

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def shape(self, min_rank=1):
        lengths = self.draw(st.lists(st.integers(1, 5), min_size=min_rank - 1, max_size=3))
        lengths.insert(self.draw(st.integers(0, len(lengths))), self.one_of(1, 3, 16, 33, 130))
        return tuple(lengths)

    def axis(self, x):
        axes = self.draw(st.lists(st.integers(0, x.ndim - 1), min_size=1, unique=True))
        axes = tuple(axis - self.one_of(0, x.ndim) for axis in axes)
        return self.one_of(axes[0], axes)

    def array(self, shape, dtype=None, centre=0.0):
        """Return a view with permuted axes and any steps into a larger array."""
        dtype = numpy_dtype(dtype or self.one_of(*self.float_types))
        order = self.draw(st.permutations(range(len(shape))))
        steps = [self.one_of(1, 1, -1, 2) for _ in shape]
        stored = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        generator = np.random.default_rng(self.draw(st.integers(0, 2**16)))
        whole = np.asarray(generator.normal(centre, 1.0, stored)).astype(dtype)
        view = whole[(*(slice(None, None, step) for step in steps), ...)]
        return view.transpose(np.argsort(order))

    def x(self, min_rank=1):
        return self.array(self.shape(min_rank), centre=self.one_of(0.0, 1000.0))

    def parameter(self, x, axis):
        along_axes = tuple(x.shape[a] for a in sorted(np.atleast_1d(axis) % x.ndim))
        broadcast = tuple(self.one_of(1, length) for length in x.shape)
        shape = self.one_of(None, along_axes, broadcast)
        return None if shape is None else self.array(shape, self.one_of(x.dtype.name, "float32"))

    def channel_parameter(self, x):
        dtype = self.one_of(None, x.dtype.name, "float32")
        return None if dtype is None else self.array(x.shape[1:2], dtype)


def run_on_views(backend, operator, *arguments, **options):
    """NumPy's views reach the operator as they are; `Library.run` would make them dense."""
    if backend.array_type is np.ndarray:
        return operator(*arguments, **options)
    return backend.run(operator, *arguments, **options)


def statistics_dtype(*arrays):
    return "float64" if any(array.dtype == np.float64 for array in arrays) else "float32"


@for_random_draws
def test_lp_normalize(backend, draws):
    x = draws.x()
    options = {"p": draws.one_of(1, 2), "axis": draws.axis(x), "eps": draws.one_of(0.0, 3.0)}
    y = run_on_views(backend, normkit.lp_normalize, x, **options)
    assert y.dtype == x.dtype
    oracle.lp_normalize(x, **options).check(y)


@for_random_draws
def test_layer_norm(backend, draws):
    x = draws.x()
    options = {"axis": draws.axis(x), "eps": draws.one_of(1e-5, 0.5)}
    inputs = (x, draws.parameter(x, options["axis"]), draws.parameter(x, options["axis"]))
    results = run_on_views(backend, normkit.layer_norm, *inputs, return_stats=True, **options)
    assert [result.dtype for result in results] == [x.dtype, *[statistics_dtype(x)] * 2]
    oracle.check_all(oracle.layer_norm(*inputs, **options), results)


@for_random_draws
def test_lrn(backend, draws):
    x = draws.x(min_rank=2)
    size = draws.one_of(1, 2, 3, 4, 5, 40)
    options = {
        "alpha": draws.one_of(0.0, 1e-4, 2.0),
        "beta": draws.one_of(0.5, 0.75, 1.0, 0.3, 1.5),
        "bias": draws.one_of(1.0, 2.0),
        "axis": draws.one_of(*range(-x.ndim, x.ndim)),
        "even_window": draws.one_of("onnx", "torch"),
    }
    y = run_on_views(backend, normkit.lrn, x, size, **options)
    assert y.dtype == x.dtype
    oracle.lrn(x, size, **options).check(y)


@for_random_draws
def test_normalize(backend, draws):
    x = draws.x()
    axis = draws.axis(x)
    shape = np.zeros(x.shape).sum(axis, keepdims=draws.one_of(True, False)).shape
    mean, variance = draws.array(shape), draws.array(shape, centre=10.0)
    inputs = (x, mean, variance, draws.parameter(x, axis), draws.parameter(x, axis))
    results = run_on_views(backend, normkit.normalize, *inputs, axis=axis, return_stats=True)
    assert [result.dtype for result in results] == [x.dtype, statistics_dtype(x)]
    oracle.check_all(oracle.normalize(*inputs, axis=axis), results)


@for_random_draws
def test_moments(backend, draws):
    x = draws.x()
    axis, dtype = draws.axis(x), draws.one_of(None, statistics_dtype(x))
    results = run_on_views(backend, normkit.moments, x, axis=axis, dtype=dtype)
    for exact, result in zip(oracle.moments(x, axis=axis), results, strict=True):
        assert result.dtype == (dtype or backend.float_types[-1])
        exact.check(result, computed_in=x.dtype.name)


@for_random_draws
def test_merge_moments(backend, draws):
    shape = draws.shape()
    means, variances = draws.array(shape), draws.array(shape, centre=10.0)
    counts = [7] + [draws.one_of(0, 1, 1000, 2**40) for _ in range(shape[0] - 1)]
    as_floats = np.array(counts, backend.float_types[-1])
    given = draws.one_of(counts, tuple(counts), np.array(counts), as_floats)
    results = run_on_views(backend, normkit.merge_moments, means, variances, given)
    assert [result.dtype for result in results] == [statistics_dtype(means, variances)] * 2
    oracle.check_all(oracle.merge_moments(means, variances, counts), results)


@for_random_draws
def test_rms_norm(backend, draws):
    x = draws.x()
    options = {"axis": draws.axis(x), "eps": draws.one_of(1e-5, 0.5)}
    options["weight_offset"] = draws.one_of(0.0, 1.0, -0.3)
    inputs = (x, draws.parameter(x, options["axis"]))
    results = run_on_views(backend, normkit.rms_norm, *inputs, return_stats=True, **options)
    assert [result.dtype for result in results] == [x.dtype, statistics_dtype(x)]
    oracle.check_all(oracle.rms_norm(*inputs, **options), results)


def check_fused_add(backend, draws, name, parameter_count, **options):
    x = draws.x()
    residual = draws.array(x.shape, x.dtype.name)
    options["axis"] = draws.axis(x)
    parameters = [draws.parameter(x, options["axis"]) for _ in range(parameter_count)]
    fused = getattr(normkit, f"add_{name}")
    y, total, *statistics = run_on_views(
        backend, fused, x, residual, *parameters, return_stats=True, **options
    )
    assert y.dtype == total.dtype == x.dtype
    assert total.tobytes() == oracle.rounded_sum(x, residual).tobytes()
    oracle.check_all(getattr(oracle, name)(total, *parameters, **options), (y, *statistics))
    plain = run_on_views(backend, getattr(normkit, name), total, *parameters, **options)
    assert y.tobytes() == plain.tobytes()


@for_random_draws
def test_add_layer_norm(backend, draws):
    check_fused_add(backend, draws, "layer_norm", 2)


@for_random_draws
def test_add_rms_norm(backend, draws):
    check_fused_add(backend, draws, "rms_norm", 1, weight_offset=draws.one_of(0.0, 1.0))


@for_random_draws
def test_group_norm(backend, draws):
    x = draws.x(min_rank=2)
    channels = x.shape[1]
    groups = draws.one_of(*(n for n in range(1, channels + 1) if channels % n == 0))
    inputs = (x, groups, draws.channel_parameter(x), draws.channel_parameter(x))
    options = {"eps": draws.one_of(1e-5, 0.5), "activation": draws.one_of(None, "silu")}
    results = run_on_views(backend, normkit.group_norm, *inputs, return_stats=True, **options)
    assert [result.dtype for result in results] == [x.dtype, *[statistics_dtype(x)] * 2]
    oracle.check_all(oracle.group_norm(*inputs, **options), results)


@for_random_draws
def test_instance_norm(backend, draws):
    x = draws.x(min_rank=2)
    inputs = (x, draws.channel_parameter(x), draws.channel_parameter(x))
    results = run_on_views(backend, normkit.instance_norm, *inputs, return_stats=True)
    assert [result.dtype for result in results] == [x.dtype, *[statistics_dtype(x)] * 2]
    oracle.check_all(oracle.instance_norm(*inputs), results)


@for_random_draws
def test_batch_norm(backend, draws):
    x = draws.x(min_rank=2)
    given = (None, None)
    if draws.one_of(False, True):
        given = (draws.array(x.shape[1:2]), draws.array(x.shape[1:2], centre=10.0))
    inputs = (x, *given, draws.channel_parameter(x), draws.channel_parameter(x))
    results = run_on_views(backend, normkit.batch_norm, *inputs, return_stats=True)
    assert [result.dtype for result in results] == [x.dtype, *[statistics_dtype(x)] * 2]
    oracle.check_all(oracle.batch_norm(*inputs), results)


@for_random_draws
def test_mean_variance_normalize(backend, draws):
    x = draws.x()
    axis = draws.axis(x)
    y = run_on_views(backend, normkit.mean_variance_normalize, x, axis=axis)
    assert y.dtype == x.dtype
    oracle.mean_variance_normalize(x, axis=axis).check(y)
