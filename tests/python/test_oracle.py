"""The other tests mean something only if the oracle is right and its judge is strict."""

import numpy as np
import oracle
import pytest
from libraries import numpy_dtype
from torch_cases import PYTORCH, F, torch

ACTIVATIONS = {
    None: lambda z: z,
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "leaky_relu": lambda z: F.leaky_relu(z, -2.5),
    "gelu": F.gelu,
    "gelu_tanh": lambda z: F.gelu(z, approximate="tanh"),
}
X, MEAN, VARIANCE = (2, 6, 5), torch.arange(6.0).double() / 4, torch.arange(1.0, 7.0).double()
#: The shapes of x and of the parameters, the oracle's call, and the same in PyTorch.
NORMS = {
    "layer_norm": (
        (X, (6, 5), (5,)),
        lambda x, w, b, **more: oracle.layer_norm(x, w, b, axis=(1, 2), **more)[0],
        lambda x, w, b: F.layer_norm(x, (6, 5)) * w + b,
    ),
    "rms_norm": (
        (X, (5,)),
        lambda x, w, **more: oracle.rms_norm(x, w, weight_offset=1.0, **more)[0],
        lambda x, w: PYTORCH.rms_norm(x, (5,), w, 1e-5, weight_offset=1.0),
    ),
    "normalize": (
        ((6, 5), (5,), (5,)),
        lambda x, w, b, **more: oracle.normalize(x, MEAN, VARIANCE, w, b, **more)[0],
        lambda x, w, b: F.batch_norm(x.T, MEAN, VARIANCE).T * w + b,
    ),
    "l1": (
        (X,),
        lambda x, **more: oracle.lp_normalize(x, p=1, axis=1, **more),
        lambda x: F.normalize(x, 1, 1),
    ),
    "l2, some clamped": (
        (X,),
        lambda x, **more: oracle.lp_normalize(x, eps=6.0, **more),
        lambda x: F.normalize(x, 2, -1, 6.0),
    ),
    "group_norm": (
        (X, (6,), (6,)),
        lambda x, w, b, **more: oracle.group_norm(x, 3, w, b, **more)[0],
        lambda x, w, b: F.group_norm(x, 3, w, b),
    ),
    "instance_norm": (
        (X, (6,)),
        lambda x, b, **more: oracle.instance_norm(x, None, b, **more)[0],
        lambda x, b: F.instance_norm(x) + b[:, None],
    ),
    "batch_norm": (
        (X, (6,), (6,)),
        lambda x, w, b, **more: oracle.batch_norm(x, None, None, w, b, **more)[0],
        lambda x, w, b: F.batch_norm(x, None, None, w, b, True),
    ),
}


@pytest.fixture(params=["numpy", "torch"])
def _computing_in(request, monkeypatch):
    """The oracle computes in PyTorch only for tensors on a GPU, so the second poses as one."""
    torch.manual_seed(0)
    if request.param == "torch":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)


def draw(*shapes):
    return [(3 * torch.randn(shape, dtype=torch.float64)).requires_grad_() for shape in shapes]


def assert_same(expected, tensors):
    for exact, tensor in zip(expected, tensors, strict=True):
        assert exact.errors(tensor, "float64").max() < 1e-14


@pytest.mark.usefixtures("_computing_in")
@pytest.mark.parametrize("activation", [None, *oracle.ACTIVATIONS])
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_and_its_gradients_are_pytorchs(norm, activation):
    shapes, exact, theirs = NORMS[norm]
    dy, *inputs = draw(shapes[0], *shapes)
    expected = exact(*inputs, activation=activation, negative_slope=-2.5)
    y = ACTIVATIONS[activation](theirs(*inputs))
    assert_same([expected, *expected.gradients(dy)], [y, *torch.autograd.grad(y, inputs, dy)])


@pytest.mark.usefixtures("_computing_in")
def test_a_fused_add_and_lrn_are_pytorchs():
    x, residual, dy, dsum, weight = draw(X, X, X, X, 5)
    exact_y, exact_sum, _ = oracle.add_rms_norm(x, residual, weight)
    results = PYTORCH.add_rms_norm(x, residual, (5,), weight, 1e-5)
    gradients = torch.autograd.grad(results, (x, weight), (dy, dsum))
    assert_same([exact_y, exact_sum, *exact_y.gradients(dy, dsum)], [*results, *gradients])

    exact_y = oracle.lrn(x, 4, alpha=0.5, beta=0.6, even_window="torch")
    y = F.local_response_norm(x, 4, 0.5, 0.6)
    assert_same([exact_y, *exact_y.gradients(dy)], [y, *torch.autograd.grad(y, x, dy)])


@pytest.mark.parametrize(
    ("backend", "dtype", "direction", "bound"),
    [
        ("cpu", "float64", "forward", 2e-15),
        ("cpu", "float32", "forward", 1e-6),
        ("cuda", "float16", "forward", 2**-11 + 1e-6),
        ("webgpu", "bfloat16", "forward", 2**-8 + 4e-6),
        ("cpu", "float64", "gradient", 1e-13),
        ("cuda", "float32", "gradient", 1e-5),
    ],
)
def test_the_judge_draws_the_line_at_each_bound(monkeypatch, backend, dtype, direction, bound):
    monkeypatch.setattr(oracle.Expected, "backend", backend)
    one, margin = np.ones(1, np.longdouble), min(bound / 10, 1e-7)
    result = np.ones(1, numpy_dtype(dtype))
    oracle.Expected(one + bound - margin, one, direction=direction).check(result)
    with pytest.raises(AssertionError, match="expected"):
        oracle.Expected(one + bound + margin, one, direction=direction).check(result)


@pytest.mark.parametrize(("exact", "found"), [(1, np.nan), (np.nan, 1), (1, np.inf), (np.inf, 1)])
def test_the_judge_wants_nan_and_infinity_exactly_where_they_are_due(exact, found):
    expected = oracle.Expected(np.array([exact], float), np.array([exact], float))
    expected.check(np.array([exact], np.float32))
    with pytest.raises(AssertionError):
        expected.check(np.array([found], np.float32))


def test_a_sum_gets_no_allowance_for_rounding():
    half = np.full(1, 0.5, np.float16)
    total = oracle.add_layer_norm(half, half)[1]
    total.check(half + half)
    with pytest.raises(AssertionError):
        total.check(np.nextafter(half + half, 0))


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({}, [0.6, 0.8]),
        ({"activation": "relu"}, [2.4, 3.2]),
        ({"activation": "leaky_relu", "negative_slope": -3}, [7.2, 9.6]),
        ({"activation": "sigmoid"}, [4 * (0.6 + 0.645656), 4 * (0.8 + 0.310026)]),
    ],
)
def test_an_activation_is_judged_on_the_scale_before_it(options, allowed):
    y = oracle.lp_normalize(np.array([3, -4], np.float32), **options)
    assert y.tolerance("cpu", "float32") * y.scale * 1e6 == pytest.approx(allowed)


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float16"), torch.float16])
def test_y_must_have_the_type_that_was_asked_for(dtype):
    y = oracle.mean_variance_normalize(np.array([1, 2, 4], np.float32), axis=0, dtype=dtype)
    y.check(y.value.astype(np.float16))
    with pytest.raises(AssertionError, match="float32, not float16"):
        y.check(y.value.astype(np.float32))


def test_either_slope_is_right_only_at_relus_corner():
    x, dy = np.array([[-1, 0, 1]], np.float32), np.ones((1, 3), np.float32)
    y = oracle.layer_norm(x, None, np.zeros(3, np.float32), activation="relu")[0]
    dbias = y.gradients(dy)[1]
    dbias.check(np.array([0, 0, 1], np.float32))
    dbias.check(np.array([0, 1, 1], np.float32))
    with pytest.raises(AssertionError):
        dbias.check(np.array([0.001, 0, 1], np.float32))
