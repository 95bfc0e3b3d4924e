"""The other tests mean something only if the oracle is right and its judge is strict."""

import numpy as np
import oracle
import pytest
from libraries import numpy_dtype, random_array
from torch_cases import PYTORCH, F, torch

from normkit import Operand, Quantize, Rope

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


@pytest.mark.usefixtures("_computing_in")
@pytest.mark.parametrize("interleaved", [False, True])
def test_operands_and_a_rotation_are_pytorchs(interleaved):
    dy, cos, sin, *inputs = draw(X, (7, 2), (7, 2), X, 5, 5, (2, 1, 5), (6, 1), X)
    (x, weight, bias, scale, shift, gate), positions = inputs, torch.tensor([[6], [2]])
    expected, *_ = oracle.layer_norm(
        *(x, weight, bias),
        x_scale=Operand(gate, 0.5, "silu"),
        scale=Operand(scale, 1.0),
        shift=Operand(shift, 0.0, "tanh"),
        activation="gelu",
        rope=Rope(cos, sin, positions, interleaved),
    )
    n = F.layer_norm(x * F.silu(gate + 0.5), (5,), weight, bias)
    z = F.gelu(n * (1 + scale) + shift.tanh())
    order = [0, 2, 1, 3, 4] if interleaved else [0, 1, 2, 3, 4]
    a, b, rest = z[..., order].split(2, -1)
    turned = torch.complex(a, b) * torch.complex(cos, sin)[positions]
    y = torch.cat([turned.real, turned.imag, rest], -1)[..., order]
    assert_same([expected, *expected.gradients(dy)], [y, *torch.autograd.grad(y, inputs, dy)])


@pytest.mark.usefixtures("_computing_in")
def test_a_gated_sum_is_pytorchs():
    dy, dsum, *inputs = draw(X, X, X, (2, 1, 5), X)
    x, gate, residual = inputs
    total = x * gate + residual
    results = F.rms_norm(total, (5,), eps=1e-5), total
    gradients = torch.autograd.grad(results, inputs, (dy, dsum))
    for returned in (total, None):
        y, exact_sum, _ = oracle.add_rms_norm(x, residual, x_scale=gate, returned_sum=returned)
        assert_same([y, exact_sum, *y.gradients(dy, dsum)], [*results, *gradients])


def test_running_statistics_are_pytorchs():
    (x,), running = draw(X), (MEAN.clone(), VARIANCE.clone())
    F.batch_norm(x, *running, training=True, momentum=0.3)
    assert_same(oracle.running_statistics(x, MEAN, VARIANCE, 0.3), running)


@pytest.mark.usefixtures("_computing_in")
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8])
@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.float8_e8m0fnu])
def test_the_quantizer_is_pytorchs_division_and_cast(dtype, scale_dtype):
    largest = torch.finfo(dtype).max if dtype.is_floating_point else 127

    def cast(quotient):
        saturated = quotient.clamp(-largest, largest)
        return (saturated if dtype.is_floating_point else saturated.round()).to(dtype)

    y = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float().nan_to_num()
    oracle.check_quantized(y, Quantize(dtype, None, torch.ones(())), (cast(y), None))
    d = y.view(-1, 32).abs().amax(-1).clamp(1e-10) / largest
    d = d if scale_dtype == torch.float32 else d.double().log2().ceil().exp2().float()
    how = Quantize(dtype, 32, scale_dtype=scale_dtype)
    values, scales = cast(y / d.repeat_interleave(32)), d.to(scale_dtype)
    oracle.check_quantized(y, how, (values, scales))
    values.view(torch.int8)[1000] ^= 1
    with pytest.raises(AssertionError, match="values are"):
        oracle.check_quantized(y, how, (values, scales))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "int8"])
@pytest.mark.parametrize("scale_dtype", ["float32", "e8m0"])
def test_a_quantized_result_is_judged_on_its_values_and_its_scales(dtype, scale_dtype):
    exact = oracle.rms_norm(random_array((50, 80), "bfloat16"))[0]
    y, how = exact.value.astype(numpy_dtype("bfloat16")), Quantize(dtype, 32, None, scale_dtype)

    def error(y, how_made=how):
        return oracle.quantized_errors(exact, how, oracle.quantize(y, how_made), "bfloat16").max()

    assert error(y) < 1e-6
    assert error(y, how._replace(min_amax=10)) > 0.1
    y[7, np.abs(y[7]).argsort()[-10]] *= 0.7
    assert error(y) > 0.05


def test_operands_and_a_rotation_join_the_scale():
    x, scale, shift = (np.array(each, np.float32) for each in ([3, -4], [2, -3], [-1, 0.5]))
    assert oracle.lp_normalize(x, scale=scale, shift=shift).scale == pytest.approx([2.2, 2.9])
    y = oracle.lp_normalize(x, scale=scale, shift=shift, rope=Rope([0.6], [-0.8]))
    assert y.scale == pytest.approx([0.6 * 2.2 + 0.8 * 2.9, 0.8 * 2.2 + 0.6 * 2.9])
    y = oracle.lp_normalize(x, scale=Operand(scale, activation="relu"))
    assert y.scale == pytest.approx([0.6 * (2 + 4 * 2), 0.8 * 4 * 3])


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
