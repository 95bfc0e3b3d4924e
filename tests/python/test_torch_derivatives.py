"""Second derivatives, forward mode and `torch.func`, against PyTorch's formulas in float64."""

from functools import partial

import pytest
from torch_cases import (
    ACTIVATIONS,
    CASES,
    NORMS,
    SPELLED_OUT,
    as_tuple,
    fused,
    pattern_like,
    torch,
    with_activation,
)

import normkit.torch as nt

func, forward_ad = torch.func, torch.autograd.forward_ad

# PyTorch's compiler and its forward mode use parts of PyTorch that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def directions(tensors, seed=3):
    return tuple(pattern_like(each, seed + place) for place, each in enumerate(tensors))


def gradients_of(function):
    """dy depends on y, so that it has derivatives too."""

    def gradients(*tensors):
        results, pull = func.vjp(lambda *own: as_tuple(function(*own)), *tensors)
        return pull(tuple(each * pattern_like(each) for each in results))

    return gradients


def penalty(function, tensors):
    results = as_tuple(function(*tensors))
    dy = [each.requires_grad_() for each in directions(results, 7)]
    first = torch.autograd.grad(results, tensors, dy, create_graph=True)
    wanted = [*tensors, *dy]
    return torch.autograd.grad(first, wanted, directions(first), materialize_grads=True)


def by_duals(function, tensors):
    """The tangents of the results, and of their gradients."""
    with forward_ad.dual_level():
        duals = list(map(forward_ad.make_dual, tensors, directions(tensors)))
        results = as_tuple(function(*duals))
        dy = list(map(forward_ad.make_dual, directions(results, 7), directions(results, 5)))
        first = torch.autograd.grad(results, duals, dy)
        return [forward_ad.unpack_dual(each).tangent for each in (*results, *first)]


def tangents_of(function):
    return lambda *tensors: as_tuple(func.jvp(function, tensors, directions(tensors))[1])


def per_sample(function, tensors, shared=True):
    mapped = [0] + [None if shared else 0] * (len(tensors) - 1)
    samples = [
        each if axis is None else torch.stack([each, each * 2, each + pattern_like(each)])
        for each, axis in zip(tensors, mapped, strict=True)
    ]
    return func.vmap(gradients_of(function), tuple(mapped))(*samples)


TRANSFORMS = {
    "jvp": lambda f, tensors: tangents_of(f)(*tensors),
    "jvp of jvp": lambda f, tensors: tangents_of(tangents_of(f))(*tensors),
    "jvp of vjp": lambda f, tensors: tangents_of(gradients_of(f))(*tensors),
    "vjp of jvp": lambda f, tensors: gradients_of(tangents_of(f))(*tensors),
    "third": lambda f, tensors: gradients_of(gradients_of(gradients_of(f)))(*tensors),
    "per sample": per_sample,
    "ensemble": partial(per_sample, shared=False),
    "vmap of vmap": lambda f, tensors: per_sample(lambda *own: per_sample(f, own), tensors),
}


def assert_agree(differentiate, own, theirs, tensors, exact_tensors=None):
    """Within the gradients' tolerance of the largest value, and the rounding of a narrow type."""
    wide = [each.detach().cpu().double().requires_grad_() for each in exact_tensors or tensors]
    for found, exact in zip(differentiate(own, tensors), differentiate(theirs, wide), strict=True):
        tolerance = {2: torch.finfo(found.dtype).eps, 4: 1e-5, 8: 1e-13}[found.element_size()]
        largest = max(float(exact.detach().abs().max()), 1)
        torch.testing.assert_close(found.cpu().double(), exact, rtol=0, atol=tolerance * largest)


@each_case
@pytest.mark.parametrize("differentiate", [penalty, by_duals])
def test_autograd_gives_second_derivatives_and_tangents(torch_device, case, differentiate):
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        tensors = case.tensors(torch_device, dtype)
        own, theirs = partial(case.call, nt), partial(case.call, SPELLED_OUT)
        assert_agree(differentiate, own, theirs, tensors)


@each_case
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_compose(torch_device, case, transform):
    own, theirs = partial(case.call, nt), partial(case.call, SPELLED_OUT)
    assert_agree(TRANSFORMS[transform], own, theirs, case.tensors(torch_device, torch.float64))


@pytest.mark.parametrize("name", NORMS)
def test_every_activation_has_them(torch_device, name):
    case = NORMS[name]
    # Off the eighths, so that no value lies on ReLU's corner.
    tensors = [t + torch.rand_like(t) / 16 for t in case.tensors(torch_device, torch.float64)]
    for activation in ACTIVATIONS:
        own = partial(case.call, fused(activation))
        theirs = with_activation(case, activation, SPELLED_OUT)
        for differentiate in (penalty, by_duals):
            assert_agree(differentiate, own, theirs, tensors)


@pytest.mark.parametrize("name", NORMS)
def test_y_may_have_its_own_type(torch_device, name):
    case = NORMS[name]
    for x_type, dtype in ((torch.bfloat16, torch.float32), (torch.float32, torch.float16)):
        own = partial(case.call, fused("tanh", dtype))
        theirs = with_activation(case, "tanh", SPELLED_OUT)
        for differentiate in (penalty, by_duals):
            assert_agree(differentiate, own, theirs, case.tensors(torch_device, x_type))


@each_case
def test_any_one_tensor_may_vary_alone(torch_device, case):
    tensors = [each.detach() for each in case.tensors(torch_device, torch.float64)]

    def hessian_of(place, function, own):
        def loss(tensor):
            y, *others = as_tuple(function(*own[:place], tensor, *own[place + 1 :]))
            return sum(((each**3) * pattern_like(each)).sum() for each in (y, *others))

        vectorized = torch.autograd.functional.hessian(loss, own[place], vectorize=True)
        return func.hessian(loss)(own[place]), vectorized

    for place in range(len(tensors)):
        own, theirs = partial(case.call, nt), partial(case.call, SPELLED_OUT)
        assert_agree(partial(hessian_of, place), own, theirs, tensors)


CENTRED = ["layer_norm", "group_norm-silu-nhwc", "instance_norm", "batch_norm-training"]


@pytest.mark.parametrize("name", [*CENTRED, "add_layer_norm"])
@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e7), ("float64", 1e15)])
def test_they_keep_the_centring(torch_device, name, dtype, mean):
    case = CASES[name]
    tensors = [(each * 2).round() for each in case.tensors(torch_device, getattr(torch, dtype))]
    own, theirs = partial(case.call, nt), partial(case.call, SPELLED_OUT)
    for differentiate in (penalty, by_duals, TRANSFORMS["jvp of jvp"]):
        assert_agree(differentiate, own, theirs, [tensors[0] + mean, *tensors[1:]], tensors)


SCALE_FREE = {
    "layer_norm": lambda f, x: f.layer_norm(x, (16,), None, None, 0.0),
    "rms_norm": lambda f, x: f.rms_norm(x, (16,), None, 0.0),
    "l2": lambda f, x: f.normalize(x, 2, -1, 0.0),
    "l1": lambda f, x: f.normalize(x, 1, -1, 0.0),
}


@pytest.mark.parametrize("name", SCALE_FREE)
@pytest.mark.parametrize(("dtype", "power"), [("float32", 100), ("float64", 900)])
def test_they_hold_where_the_squares_are_out_of_range(torch_device, name, dtype, power):
    x = torch.randn(3, 16, dtype=getattr(torch, dtype), device=torch_device, requires_grad=True)
    call = SCALE_FREE[name]
    for factor in (2.0**power, 2.0**-power):
        for differentiate in (penalty, by_duals):
            own = partial(lambda factor, x: call(nt, x * factor), factor)
            assert_agree(differentiate, own, partial(call, SPELLED_OUT), [x])


@pytest.mark.parametrize("name", SCALE_FREE)
def test_zero_over_zero_has_no_slope(torch_device, name):
    x = torch.full((2, 16), 777.7 * (name == "layer_norm"), device=torch_device, requires_grad=True)
    for differentiate in (penalty, by_duals):
        assert not any(each.any() for each in differentiate(partial(SCALE_FREE[name], nt), [x]))


def test_a_huge_constant_group_has_the_slope_of_eps(torch_device):
    x, call = torch.zeros(2, 7, device=torch_device), lambda f, x: f.layer_norm(x, (7,))
    for value in (777.7, 3e38):
        moved = (x + value).requires_grad_()
        assert_agree(by_duals, partial(call, nt), partial(call, SPELLED_OUT), [moved], [x])


def test_a_result_can_be_changed_in_place_under_a_transform(torch_device):
    def block(f, x, weight):
        return f.batch_norm(
            f.layer_norm(x, (4,), weight).relu_(), None, None, training=True
        ).relu_()

    tensors = [torch.randn(shape, device=torch_device).double() for shape in ((5, 3, 4), 4)]
    for name in ("per sample", "jvp"):
        assert_agree(TRANSFORMS[name], partial(block, nt), partial(block, SPELLED_OUT), tensors)


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_forward_mode_can_be_traced(torch_device):
    def linearized(function, tensors):
        return [func.linearize(function, *tensors)[1](*directions(tensors))]

    case = CASES["rms_norm"]
    own, theirs = partial(case.call, nt), partial(case.call, SPELLED_OUT)
    assert_agree(linearized, own, theirs, case.tensors(torch_device, torch.float64))


@each_case
def test_vmap_takes_no_samples(torch_device, case):
    x, *others = case.tensors(torch_device, torch.float32)
    y = as_tuple(torch.vmap(lambda x: case.call(nt, x, *others))(x[None][:0]))[0]
    assert y.shape == (0, *as_tuple(case.call(nt, x, *others))[0].shape)


def test_a_running_statistic_can_have_no_tangent():
    x, mean = torch.randn(4, 3), torch.zeros(3)
    with pytest.raises(ValueError, match="a running statistic has a tangent"):
        func.jvp(lambda variance: nt.batch_norm(x, mean, variance), (mean + 1,), (mean + 1,))


def test_a_penalty_passes_through_a_checkpoint(torch_device):
    case = CASES["add_layer_norm"]
    own = partial(torch.utils.checkpoint.checkpoint, case.call, nt, use_reentrant=False)
    tensors = case.tensors(torch_device, torch.float64)
    assert_agree(penalty, own, partial(case.call, SPELLED_OUT), tensors)


def two_norms(f, x, weight, bias):
    y, total = f.add_layer_norm(x, x.sin(), (4,), weight, bias)
    return f.group_norm(y, 2, weight, bias, activation="silu") + total


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("transform", ["grad", "per sample", "jvp"])
def test_transforms_compile(torch_device, backend, transform):
    def differentiate(function, tensors):
        if transform == "jvp":
            return func.jvp(function, tensors, tuple(each.cos() for each in tensors))
        gradient = func.grad(lambda *own: function(*own).sin().sum(), (0, 1, 2))
        if transform == "grad":
            return gradient(*tensors)
        return func.vmap(gradient, (0, None, None))(tensors[0][:, None], *tensors[1:])

    torch.compiler.reset()
    tensors = tuple(torch.randn(n, device=torch_device).double() for n in ((3, 4, 4), 4, 4))
    compiled = torch.compile(differentiate, fullgraph=True, backend=backend)
    exact = differentiate(partial(two_norms, SPELLED_OUT), tensors)
    torch.testing.assert_close(compiled(partial(two_norms, nt), tensors), exact)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_dual_tensors_compile(torch_device, backend, monkeypatch):
    def tangent_of(f, x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.cos())
            return forward_ad.unpack_dual(dual + f.layer_norm(dual, (8,))).tangent

    torch.compiler.reset()
    monkeypatch.setattr("normkit.torch._routing._ForwardMode.was_entered", False)
    x = torch.randn(3, 8, device=torch_device)
    found = torch.compile(tangent_of, fullgraph=True, backend=backend)(nt, x)
    torch.testing.assert_close(found, tangent_of(SPELLED_OUT, x))


class Residual(torch.nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_or_traced_model_has_them(torch_device):
    model = Residual(torch.nn.LayerNorm(8), torch.nn.Tanh()).to(torch_device, torch.float64)
    x = torch.randn(3, 8, device=torch_device, dtype=torch.float64, requires_grad=True)
    ways = (penalty, by_duals, TRANSFORMS["jvp"], per_sample)
    expected = [differentiate(model, [x]) for differentiate in ways]
    nt.patch(model)
    for graph in (torch.export.export(model, (x,)).module(), torch.jit._trace.trace(model, x)):
        # On CUDA, TorchScript's fuser takes no tensor of torch.func's, whatever the model.
        with torch.jit.optimized_execution(False):
            found = [differentiate(graph, [x]) for differentiate in ways]
        torch.testing.assert_close(found, expected)
