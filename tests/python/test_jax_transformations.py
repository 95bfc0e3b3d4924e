"""The operators under jit, grad, vmap and JAX's other transformations."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from jax_cases import CASES, DIFFERENTIABLE, ROWS, WITH_BACKWARD
from libraries import open_library, random_array
from needs import require_package

import normkit
from normkit import Quantize

jax = require_package("jax")


def for_each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


@pytest.fixture(params=["cpu", "cuda"])
def run(request, monkeypatch):
    """Calls a function of NumPy's arrays under jit, on the device."""
    library = open_library("jax", request.param)
    monkeypatch.setattr(oracle.Expected, "backend", request.param)

    def run(function, *arguments):
        with jax.default_device(jax.devices(request.param)[0]):
            results = jax.jit(function)(*jax.tree.map(library.put, arguments))
        return jax.tree.map(library.get, results)

    return run


def kernels_in(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return text.count("custom_call @normkit"), "while" in text


def upstream_for(case, arrays):
    results = jax.eval_shape(case, arrays)[: 1 + ("residual" in arrays)]
    return tuple(random_array(each.shape, each.dtype.name, 7 + i) for i, each in enumerate(results))


def gradients_of(case, names=DIFFERENTIABLE):
    def gradients(arrays, upstream):
        leaves = {name: arrays[name] for name in names if name in arrays}
        return jax.vjp(lambda own: case(arrays | own)[: len(upstream)], leaves)[1](upstream)[0]

    return gradients


def check_gradients(case, arrays, upstream, found):
    results = case(arrays) if "residual" in arrays else None
    exact = case.expected(arrays, results)[0].gradients(*upstream)
    names = [name for name in DIFFERENTIABLE if name in arrays]
    # Without x_scale, one gradient serves x and the residual.
    expected = dict.fromkeys(names, exact[0]) | dict(zip(names, exact, strict=False))
    assert found
    for name, gradient in found.items():
        assert gradient.dtype == arrays[name].dtype
        expected[name].check(gradient)


def test_the_cases_have_every_operator():
    forward = {name for name in normkit._native.OPERATORS if not name.endswith("_backward")}
    assert {case.name for case in CASES.values()} == forward


@for_each(CASES)
def test_jit(run, case):
    arrays = case.arrays()
    results = run(case, arrays)
    case.check(arrays, results)
    assert [each.dtype for each in results] == [each.dtype for each in case(arrays)]


@for_each(WITH_BACKWARD)
def test_grad_runs_the_backward_kernel(run, case):
    arrays = case.arrays()
    upstream = upstream_for(case, arrays)
    check_gradients(case, arrays, upstream, run(gradients_of(case), arrays, upstream))
    assert kernels_in(gradients_of(case), arrays, upstream)[0] == 1 + ("residual" in arrays)


@pytest.mark.parametrize(
    ("label", "name"),
    [("layer_norm", "bias"), ("l1", "scale"), ("adaln", "x_scale"), ("add_rms_norm", "residual")],
)
def test_the_gradient_of_one_argument(run, label, name):
    case = CASES[label]
    arrays = case.arrays()
    upstream = upstream_for(case, arrays)
    check_gradients(case, arrays, upstream, run(gradients_of(case, [name]), arrays, upstream))


def samples_of(case, names):
    """Two calls' arrays, which differ in `names`, and those stacked on their last axis."""
    first, other = case.arrays(), case.arrays(seed=1)
    stacked = {name: np.stack([first[name], other[name]], -1) for name in names}
    axes = {name: -1 if name in names else None for name in first}
    return [first, first | {name: other[name] for name in names}], first | stacked, axes


@for_each(CASES)
def test_vmap_over_each_argument_and_all(run, case):
    choices = [samples_of(case, names) for names in [*zip(case.shapes), case.shapes]]

    def run_all(inputs):
        return [jax.vmap(case, (c[2],))(own) for c, own in zip(choices, inputs, strict=True)]

    for (samples, *_), found in zip(choices, run(run_all, [c[1] for c in choices]), strict=True):
        for i, arrays in enumerate(samples):
            results = [each[i] for each in found]
            case.check(arrays, results)


@for_each(WITH_BACKWARD)
def test_vmap_of_grad_gives_each_sample_its_own(run, case):
    samples, stacked, axes = samples_of(case, ["x"])
    upstream = upstream_for(case, samples[0])
    found = run(jax.vmap(gradients_of(case), (axes, None)), stacked, upstream)
    for i, arrays in enumerate(samples):
        check_gradients(case, arrays, upstream, {name: each[i] for name, each in found.items()})


def test_grad_of_nested_vmaps_is_one_kernel_each_way(run):
    case = CASES["layer_norm"]
    arrays, dy = case.arrays(), random_array(ROWS, seed=9)

    def both_ways(arrays):
        def mapped(own):
            return jax.vmap(jax.vmap(lambda row: case(own | {"x": row})[0]))(own["x"])

        y, pull = jax.vjp(mapped, arrays)
        return y, pull(dy)[0]

    check_gradients(case, arrays, [dy], run(both_ways, arrays)[1])
    assert kernels_in(both_ways, arrays) == (2, False)


def slopes(function, arrays, along):
    """Of the oracle's values, by central differences."""
    step = 2.0**-12

    def at(distance):
        moved = {name: arrays[name] + distance * along[name] for name in along}
        return [each.value for each in function(arrays | moved)]

    # Of the fourth order, since the arguments have only float64's digits.
    values = zip(*(at(step * k) for k in (-2, -1, 1, 2)), strict=True)
    return [(a - 8 * b + 8 * c - d) / (12 * step) for a, b, c, d in values]


def in_float64(case):
    """Returns the case, its arrays, and a direction for each that has derivatives."""
    options = {name: value for name, value in case.options.items() if name != "dtype"}
    case = type(case)(case.name, case.shapes, options)
    along = case.arrays(2, "float64")
    along = {name: each for name, each in along.items() if each.dtype.kind == "f"}
    return case, case.arrays(dtype="float64"), along


def assert_close(found, expected):
    """Within the error of the differences."""
    for result, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            result, exact.astype(float), atol=1e-8 * abs(exact).max() + 1e-10
        )


def tangents_of(function):
    def tangents(arrays, along):
        leaves = {name: arrays[name] for name in along}
        return jax.jvp(lambda own: function(arrays | own), (leaves,), (along,))[1]

    return tangents


@for_each(CASES)
def test_forward_mode_reaches_every_argument_and_result(run, case):
    case, arrays, along = in_float64(case)
    assert_close(run(tangents_of(case), arrays, along), slopes(case.expected, arrays, along))


@pytest.mark.parametrize("label", ["gated", "adaln", "add_rms_norm", "lrn", "batch_norm"])
def test_second_derivatives(run, label):
    case, arrays, along = in_float64(CASES[label])
    upstream = upstream_for(case, arrays)
    names = [name for name in DIFFERENTIABLE if name in arrays]
    along = {name: along[name] for name in names}

    def gradients(own):
        return gradients_of(case)(arrays | own, upstream)

    def both_orders(leaves, along):
        return tangents_of(gradients)(leaves, along), jax.vjp(gradients, leaves)[1](along)[0]

    exact = slopes(lambda own: case.expected(own)[0].gradients(*upstream), arrays, along)
    # The Hessian is symmetric.
    for found in run(both_orders, {name: arrays[name] for name in names}, along):
        assert_close([found[name] for name in names[: len(exact)]], exact)


def test_gradients_pass_through_moments_and_their_merging(run):
    x, dy = random_array((4, 6), "float64"), random_array((4, 6), "float64", 1)

    def in_halves(x):
        means, variances = jax.vmap(normkit.moments, 1)(x.reshape(4, 2, 3))
        return normkit.normalize(x, *normkit.merge_moments(means, variances, [3, 3]))

    found = run(lambda x: jax.vjp(in_halves, x)[1](dy), x)
    oracle.check_all(oracle.layer_norm(x)[0].gradients(dy), found)


@pytest.mark.parametrize(("mean", "spread"), [(1e7, 1.0), (0.0, 1e30), (0.0, 1e-30)])
def test_hard_rows_in_both_modes(run, mean, spread):
    x, dy = random_array((2, 64)) * spread + mean, random_array((2, 64), seed=1)

    def derivatives(x, dy):
        def norm(x):
            return normkit.layer_norm(x, eps=0.0)

        y, pull = jax.vjp(norm, x)
        return y, *pull(dy), jax.jvp(norm, (x,), (dy,))[1]  # The Jacobian is symmetric.

    y = oracle.layer_norm(x, eps=0.0)[0]
    oracle.check_all([y, *y.gradients(dy) * 2], run(derivatives, x, dy))


def test_a_jacobian_in_both_modes_without_jit():
    x = jax.device_put(random_array((5,)), jax.devices("cpu")[0])
    exact = oracle.rms_norm(np.tile(x, (5, 1)))[0].gradients(np.eye(5, dtype=np.float32))[0]
    exact.check(np.asarray(jax.jacfwd(normkit.rms_norm)(x)))
    with jax.disable_jit():
        exact.check(np.asarray(jax.jacrev(normkit.rms_norm)(x)))


def test_scan_and_checkpoint(run):
    case = CASES["layer_norm"]
    arrays, dy = case.arrays(), random_array(ROWS, seed=9)

    def scanned(own):
        layer = jax.checkpoint(lambda _, x: (None, case(own | {"x": x})[0]))
        return jax.lax.scan(layer, None, own["x"])[1]

    check_gradients(case, arrays, [dy], run(lambda own: jax.vjp(scanned, own)[1](dy)[0], arrays))


def test_a_call_with_scratch_memory_can_be_repeated(run):
    """Few long rows are summed in pieces, and a weight's gradient always has partial sums."""
    x, weight = random_array((2, 400_000)), random_array((400_000,), seed=1)

    def both_ways(x, weight):
        def step(total, _):
            y, pull = jax.vjp(normkit.layer_norm, x + 0 * total, weight)
            return y[0, 0], (y, *pull(x))

        return jax.lax.scan(step, np.float32(0), length=3)[1]

    y = oracle.layer_norm(x, weight)[0]
    oracle.check_all([y, *y.gradients(x)], [each[-1] for each in run(both_ways, x, weight)])


@pytest.mark.parametrize(
    "quantize",
    [
        Quantize("float8_e4m3fn", 32, scale_dtype="e8m0", keep=True),
        Quantize("int8"),
        Quantize("float8_e5m2", None, scale=0.25),
    ],
    ids=["blocks", "rows", "given"],
)
def test_quantizing(run, quantize):
    x = random_array((2, 3, 64), "bfloat16")

    def both(x):
        return normkit.rms_norm(x), jax.vmap(lambda one: normkit.rms_norm(one, quantize=quantize))(
            x
        )

    y, found = run(both, x)
    assert isinstance(found, normkit.Quantized)
    assert (found.unquantized is not None) == quantize.keep
    oracle.check_quantized(y, quantize, found[:2])


def test_a_kept_y_has_its_gradient(run):
    x, dy = random_array((3, 8)), random_array((3, 8), seed=1)

    def kept(x):
        return normkit.rms_norm(x, quantize=Quantize("int8", keep=True)).unquantized

    found = run(lambda x: jax.vjp(kept, x)[1](dy), x)
    oracle.check_all(oracle.rms_norm(x)[0].gradients(dy), found)


def test_other_arguments_are_converted_as_in_an_eager_call(run):
    x, weight = random_array((3, 4)), [1.0, 2.0, 3.0, 4.0]
    y = run(lambda: jax.jit(lambda shift: normkit.rms_norm(x, weight, scale=2, shift=shift))(0.5))
    assert y.dtype == np.float32
    exact = oracle.rms_norm(x, np.array(weight), scale=np.array(2.0), shift=np.array(0.5))
    exact[0].check(y)


def test_an_empty_batch(run):
    x, weight = random_array((0, 4)), random_array((4,))
    dx, dweight = run(jax.grad(lambda *both: normkit.layer_norm(*both).sum(), (0, 1)), x, weight)
    assert (dx.shape, dweight.tolist()) == ((0, 4), [0] * 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: normkit.layer_norm(x, x[0, :3]), ValueError, r"weight has shape \(3,\)"),
        (lambda x: normkit.group_norm(x, 3), ValueError, "group_norm: groups is 3"),
        (lambda x: normkit.rms_norm(x.astype("int32")), TypeError, "x has dtype int32"),
        (lambda x: normkit.rms_norm(x, eps=x[0, 0]), TypeError, "eps is .* a real number"),
        (lambda x: normkit.rms_norm(x, out=x), TypeError, "out .* immutable"),
        (lambda x: normkit.rms_norm(x, stream=0), TypeError, "XLA chooses the stream"),
        (lambda x: normkit.batch_norm(x, running_mean=x[0]), TypeError, "from return_stats"),
    ],
)
def test_errors_come_while_tracing(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, jax.ShapeDtypeStruct((2, 4), "float32"))


def test_a_bad_value_fails_the_computation():
    ones = np.ones(2, np.float32)
    on_cpu = jax.device_put(np.array([1, -1], np.int32), jax.devices("cpu")[0])
    with pytest.raises(Exception, match="merge_moments: counts holds -1"):
        jax.block_until_ready(jax.jit(normkit.merge_moments)(ones, ones, on_cpu))


def test_sharded_arrays():
    subprocess.run([sys.executable, Path(__file__).with_name("jax_meshes.py")], check=True)
