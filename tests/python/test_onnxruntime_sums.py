"""The Skip forms normalize x + skip + bias without first rounding it to x's type."""

import numpy as np
import oracle
import pytest
from needs import require_package
from onnx_models import CONTRIB, Model, element_type, exact_sum, random

BFLOAT16 = require_package("ml_dtypes").bfloat16
EPS = 2.0**-20
ROW_FORMS = ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"]
FORMS_AND_TYPES = [
    *((form, dtype) for form in ROW_FORMS for dtype in (np.float16, BFLOAT16, np.float32)),
    *((form, dtype) for form in ("channels last", "channels first") for dtype in ("f2", "f4")),
]
every_form = pytest.mark.parametrize(("form", "dtype"), FORMS_AND_TYPES)


def run(form, dtype, x, skip, bias, groups=2):
    """Return y, the oracle's y, the sum and the exact sum. Channels are last in all of them."""
    x, skip = (each.astype(dtype) for each in np.broadcast_arrays(x, skip))
    biases = [] if bias is None else [bias.astype(dtype)]
    gamma, beta = (random(x.shape[-1], dtype=dtype, seed=seed) for seed in (5, 6))
    total = exact_sum(x, skip, *biases)
    with np.errstate(over="ignore"):
        rounded = total.astype(np.float32)
    kept = np.where(np.isinf(rounded).any(-1, keepdims=True), total, rounded)
    model = Model()

    def stored(array):
        return array.swapaxes(1, 2) if form == "channels first" else array

    def given(array):  # The runtime takes no bfloat16 from NumPy, and gives it none.
        if dtype != BFLOAT16:
            return model.input(stored(array).copy())
        return model.Cast(model.input(array.astype(np.float32)), to=element_type(dtype))

    attributes = {"epsilon": EPS, "domain": CONTRIB, "outputs": (1, 0, 0, 1)}
    if form == "SkipLayerNormalization":
        names = model.node(form, given(x), given(skip), gamma, beta, *biases, **attributes)
        expected = oracle.layer_norm(kept, gamma, beta, eps=EPS)[0]
    elif form == "SkipSimplifiedLayerNormalization":
        names = model.node(form, given(x), given(skip), gamma, *biases, **attributes)
        expected = oracle.rms_norm(kept, gamma, eps=EPS)[0]
    else:
        attributes |= {"outputs": (1, 1), "groups": groups, "activation": 0}
        attributes["channels_last"] = int(form == "channels last")
        operands = (given(x), gamma, beta, given(skip), *biases)
        names = model.node("SkipGroupNorm", *operands, **attributes)
        first = oracle.group_norm(kept.swapaxes(1, 2), groups, gamma, beta, eps=EPS)[0]
        expected = oracle.Expected(first.value.swapaxes(1, 2), first.scale.swapaxes(1, 2))
    takes = [[model.nodes[-1].op_type]]
    if dtype == BFLOAT16:
        names = [model.Cast(name, to=element_type(np.float32)) for name in names]
    y, actual_sum = (stored(each).astype(dtype) for each in model.run(*names, takes=takes))
    return y, expected, actual_sum, rounded


def check(form, dtype, *terms, **options):
    y, expected, actual_sum, rounded = run(form, dtype, *terms, **options)
    expected.check(y)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(oracle.widen(actual_sum), oracle.widen(rounded.astype(dtype)))


def largest(dtype):
    return 65504.0 if np.dtype(dtype) == np.float16 else 3.38e38


@every_form
@pytest.mark.parametrize("survivor", ["x", "skip", "bias"])
@pytest.mark.parametrize("is_extreme", [False, True])
def test_any_two_terms_may_cancel(form, dtype, survivor, is_extreme):
    large = random(38, mean=1000, dtype=np.float64) * (largest(dtype) / 1010 if is_extreme else 1)
    small, rows = random(2, 3, 38, mean=1) / 10, np.ones((2, 3, 1))
    terms = {
        "x": (small, large, -large),
        "skip": (large, small, -large),
        "bias": (large * rows, -large, small[0, 0]),
    }
    check(form, dtype, *terms[survivor])


@every_form
def test_a_sum_keeps_what_sixteen_bits_would_lose(form, dtype):
    check(form, dtype, random(2, 3, 38, mean=1000), random(2, 3, 38, seed=1) / 10, None)


@every_form
@pytest.mark.parametrize("bias_sign", [None, 1, -1])
def test_a_sum_may_overflow(form, dtype, bias_sign):
    x, skip = random(2, 3, 38), random(2, 3, 38, seed=1)
    x[1, 1] = skip[1, 1] = np.linspace(0.55, 1, 38) * largest(dtype)
    bias = bias_sign and bias_sign * np.linspace(1, 0.1, 38) * largest(dtype)
    check(form, dtype, x, skip, bias)


@every_form
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_reaches_the_sum_and_stays_in_its_group(form, dtype, special):
    x, skip, bias = random(1, 4, 38), random(1, 4, 38, seed=1), random(38)
    expected = run(form, dtype, x, skip, bias)[1]
    x[0, 0, 0] = special
    with np.errstate(invalid="ignore"):
        y, _, actual_sum, rounded = run(form, dtype, x, skip, bias)
    np.testing.assert_array_equal(oracle.widen(actual_sum), oracle.widen(rounded.astype(dtype)))
    others = np.s_[:, 1:] if form in ROW_FORMS else np.s_[..., 19:]
    oracle.Expected(expected.value[others], expected.scale[others]).check(y[others])


@every_form
def test_threads_share_many_tiles(form, dtype):
    shape = (2, 301, 110)
    check(form, dtype, random(*shape), random(*shape, seed=1), random(110), groups=11)


@pytest.mark.parametrize("skip_shape", [(3, 70, 200), (2, 70, 200), (1, 1, 200)])
def test_each_tile_writes_its_own_statistics(skip_shape):
    x, skip, gamma = random(3, skip_shape[1], 200), random(*skip_shape, seed=1), random(200)
    model = Model()
    operands = (model.input(x), model.input(skip), gamma)
    names = model.node(ROW_FORMS[0], *operands, outputs=(1, 1, 1), epsilon=EPS, domain=CONTRIB)
    exact = oracle.layer_norm(x + np.resize(skip, x.shape), gamma, eps=EPS)
    oracle.check_all(exact, model.run(*names))


@pytest.mark.parametrize("form", [*ROW_FORMS, "SkipGroupNorm"])
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4)])
def test_an_empty_input_gives_an_empty_result(form, shape):
    model, row = Model(), random(4)
    x = model.input(random(*shape))
    if form in ROW_FORMS:
        names = model.node(form, x, x, row, domain=CONTRIB)
    else:
        names = model.node(form, x, row, row, x, groups=2, activation=0, domain=CONTRIB)
    assert model.run(*names)[0].shape == shape
