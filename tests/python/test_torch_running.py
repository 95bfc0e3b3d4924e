"""Running statistics: their values at the ends of the range, checkpoints, and refused updates."""

import contextlib
import copy
import io
import math
from fractions import Fraction

import pytest
from torch_cases import exact_moments, torch

import normkit.torch as nt

nn = torch.nn

# PyTorch's compiler uses parts of PyTorch that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
each_function = pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
each_kind = pytest.mark.parametrize("kind", ["BatchNorm1d", "SyncBatchNorm", "InstanceNorm1d"])


@each_kind
def test_an_infinite_running_variance_stays_infinite(torch_device, kind):
    module = getattr(nt, kind)(1, track_running_stats=True, device=torch_device).half()
    for values in ([-900, 900], [1, 3, 8]):
        x = module.running_var.new_tensor([[values]])
        module(x)
    assert module.running_var.item() == math.inf
    assert not module.eval()(x).any()


#: The type, one sample's values, the running mean and variance before, and the momentum.
EXTREMES = [
    ("float32", [-1e18, 1e18] * 250, (0, 1), 0.1),
    ("float32", [-3e19, 3e19], (0, 1), 0.1),
    ("bfloat16", [-3e19, 3e19], (0, 1), 0.1),
    ("float32", [3e38, 3e38], (-3e38, 3e38), 0.25),
    ("float32", [-3e38, 3e38], (5, 7), 0.0),
    ("float32", [1, 3, 8], (-math.inf, math.inf), 1.0),
    ("float32", [1, 3, 8], (math.inf, math.inf), 0.75),
    ("float16", [-300, 300], (0, 1), 0.1),
    ("float64", [-2e154, 2e154], (0, 1), 0.1),
    ("float64", [-9e153, 9e153], (0, 1), 0.75),
    ("float64", [1.7e308, 1.7e308], (-1.7e308, 1.7e308), 0.75),
    ("float64", [-1e308, 1e308], (5, 7), 0.0),
]


class Update(nn.Module):
    def __init__(self, name, momentum):
        super().__init__()
        self.function, self.momentum = getattr(nt, name), momentum

    def forward(self, x, mean, variance):
        return self.function(x, mean, variance, None, None, True, self.momentum)


def by_route(route, update, x, *running):
    if route == "compiled":
        torch.compiler.reset()
        update = torch.compile(update, fullgraph=True, backend="aot_eager")
    elif route == "exported":
        update = torch.export.export(update, (x, *[each.clone() for each in running])).module()
    update(x.requires_grad_(route == "autograd"), *running)


@each_function
@pytest.mark.parametrize(
    "route", ["plain", "autograd", "exported", pytest.param("compiled", marks=pytest.mark.slow)]
)
def test_a_running_value_comes_out_if_it_is_representable(torch_device, name, route):
    for dtype, values, before, momentum in EXTREMES:
        x = torch.tensor([[values]] * 2, dtype=getattr(torch, dtype), device=torch_device)
        running = [x.new_full((1,), each) for each in before]
        group = (x if name == "batch_norm" else x[0]).flatten().tolist()
        mean, variance = exact_moments(group)
        expected = []
        for old, new in zip(running, (mean, variance * len(group) / (len(group) - 1)), strict=True):
            share, kept = Fraction(momentum), 0 if momentum == 1 else old.item()
            exact = kept if math.isinf(kept) else (1 - share) * Fraction(kept) + share * new
            expected.append(x.new_tensor([float(exact)]))
        by_route(route, Update(name, momentum), x, *running)
        tolerance = 4e-15 if dtype == "float64" else 2e-6
        torch.testing.assert_close(running, expected, rtol=tolerance, atol=0)


def train_in_checkpoints(module, device, **options):
    for values in ([1.0, 3.0], [2.0, 8.0], [10.0, 12.0]):
        x = torch.tensor([[values]], device=device, requires_grad=True)
        y = torch.utils.checkpoint.checkpoint(module, x, use_reentrant=False, **options)
        y.sum().backward()
    return module.state_dict()


@each_kind
@pytest.mark.parametrize("momentum", [None, 0.1])
@pytest.mark.parametrize("is_selective", [False, True])
def test_a_checkpoint_that_ends_with_a_norm_updates_as_pytorchs(
    torch_device, kind, momentum, is_selective
):
    from torch.utils.checkpoint import create_selective_checkpoint_contexts

    options = {"context_fn": lambda: create_selective_checkpoint_contexts([])}
    own, theirs = (
        train_in_checkpoints(
            getattr(source, kind)(1, momentum=momentum, track_running_stats=True).to(torch_device),
            torch_device,
            **(options if is_selective else {}),
        )
        for source in (nt, nn)
    )
    torch.testing.assert_close(own, theirs)
    if momentum is None and kind != "InstanceNorm1d":
        assert [own["running_mean"].item(), own["running_var"].item()] == pytest.approx([6, 22 / 3])


def as_inference_tensor(tensor):
    with torch.inference_mode():
        return tensor.clone()


#: From x, the running mean and the weight, a running variance that can't be updated.
UNWRITABLE = {
    "is expanded": lambda x, mean, weight: x.new_ones(1).expand(3),
    "is an inference tensor": lambda x, mean, weight: as_inference_tensor(mean),
    "shares memory with running_mean": lambda x, mean, weight: mean[:],
    "shares memory with input": lambda x, mean, weight: x.detach()[1, :, 2],
    "shares memory with weight": lambda x, mean, weight: weight,
}


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm", "sync_batch_norm"])
@pytest.mark.parametrize("complaint", UNWRITABLE)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_refused_update_writes_nothing(torch_device, name, complaint, requires_grad):
    x = torch.randn(2, 3, 4, device=torch_device, requires_grad=requires_grad)
    mean, weight = x.new_zeros(3), x.new_ones(3)
    tensors = [x, mean, UNWRITABLE[complaint](x, mean, weight), weight]
    before = [each.clone() for each in tensors]
    with pytest.raises(ValueError, match=f"^{name}: running_var {complaint}"):
        getattr(nt, name)(*tensors, **({"training": True} if name == "batch_norm" else {}))
    torch.testing.assert_close(tensors, before, rtol=0, atol=0)


@each_function
def test_running_statistics_may_be_interleaved_with_each_other_and_the_input(torch_device, name):
    own = torch.rand(3, 6, device=torch_device)
    theirs = own.clone()
    getattr(nt, name)(own[None, :, 2:], own[:, 0], own[:, 1], None, None, True)
    running = theirs[:, 0].clone(), theirs[:, 1].clone()
    getattr(nn.functional, name)(theirs[None, :, 2:], *running, None, None, True)
    torch.testing.assert_close((own[:, 0], own[:, 1]), running)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_updates_both_or_neither():
    x, means, variances = torch.randn(2, 5, 3), torch.zeros(2, 3), torch.ones(2, 3)
    update = Update("batch_norm", 1.0)
    with pytest.raises(RuntimeError, match="vmap"):
        torch.vmap(update, (0, 0, None))(x, means, variances[0])
    assert not means.any()
    torch.vmap(update)(x, means, variances)
    torch.testing.assert_close((variances, means), torch.var_mean(x, 1))


@pytest.mark.parametrize("fault", ["running_var", "num_batches_tracked", "input"])
def test_a_refused_batch_is_not_counted(torch_device, fault):
    module = nt.BatchNorm1d(3, device=torch_device)
    x = torch.randn(1 if fault == "input" else 4, 3, device=torch_device)
    if fault != "input":
        setattr(module, fault, as_inference_tensor(getattr(module, fault)))
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(ValueError, match=f"batch_norm: {fault} "):
        module(x)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def as_graph(route, module, *examples):
    if route in ("aot_eager", "inductor"):
        torch.compiler.reset()
        return torch.compile(module, fullgraph=True, backend=route)
    program, saved = torch.export.export(module, examples), io.BytesIO()
    torch.export.save(program.run_decompositions() if route == "decomposed" else program, saved)
    saved.seek(0)
    return torch.export.load(saved).module()


INDUCTOR = pytest.param("inductor", marks=pytest.mark.slow)


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@each_function
@pytest.mark.parametrize("route", ["aot_eager", INDUCTOR, "exported", "decomposed"])
def test_a_graph_refuses_an_update_in_any_call_and_writes_nothing(torch_device, name, route):
    x, memory = torch.randn(2, 4, 4, device=torch_device), torch.ones(12, device=torch_device)
    update = as_graph(route, Update(name, 0.1), x, x.new_ones(4), x.new_ones(4))
    update(x, x.new_ones(4), x.new_ones(4))
    before, frozen = x.clone(), as_inference_tensor(memory[:4])
    for complaint, variance in [
        ("shares memory with running_mean", memory[:4]),
        ("shares memory with input", x[1, 0]),
        ("is expanded", memory[5:6].expand(4)),
        ("is an inference tensor", frozen),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=f"{name}: running_var {complaint}"):
            update(x, memory[:4], variance)
        assert (memory == 1).all()
        assert (frozen == 1).all()
        assert torch.equal(x, before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["BatchNorm1d", "InstanceNorm1d"])
@pytest.mark.parametrize("training", [False, True])
def test_a_traced_module_follows_batches_of_any_shape(torch_device, kind, training):
    own, theirs = (
        getattr(source, kind)(3, track_running_stats=True)
        .to(torch_device, torch.float64)
        .train(training)
        for source in (nt, nn)
    )
    first, second = (torch.randn(n, 3, n, device=torch_device).double() for n in (3, 7))
    traced = torch.jit._trace.trace(own, first, check_trace=False)
    theirs(first)
    torch.testing.assert_close(traced(second), theirs(second), rtol=1e-13, atol=1e-13)
    torch.testing.assert_close(traced.state_dict(), theirs.state_dict(), rtol=1e-14, atol=1e-15)


@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("is_intercepted", [False, True])
def test_a_graph_that_saved_a_running_statistic_still_runs(
    torch_device, kind, dtype, is_intercepted
):
    module = getattr(nt, kind)(3, track_running_stats=True, device=torch_device, dtype=dtype)
    x = torch.randn(2, 3, 3, device=torch_device, dtype=dtype, requires_grad=True)
    scaled = x * module.running_var + x * module.running_mean
    with torch.device(torch_device) if is_intercepted else contextlib.nullcontext():
        module(x)
    assert module.running_mean.any()
    scaled.sum().backward()


def test_a_later_update_leaves_the_gradients_of_given_statistics(torch_device):
    module = nt.BatchNorm1d(3, eps=0.0, device=torch_device)
    x = torch.randn(4, 3, device=torch_device, requires_grad=True)
    y = module.eval()(x)
    module.train()(x * 100)
    y.sum().backward()
    assert (x.grad == 1).all()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("route", ["interleaved", "cloned", "vmap"])
@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_a_compiled_update_takes_statistics_that_only_seem_to_overlap(route, backend):
    x, memory, update = torch.randn(4, 3), torch.ones(3, 2), Update("batch_norm", 1.0)

    def train(x, *running):
        if route == "cloned":
            running = running[0].clone(), running[0].clone()
        if route == "vmap":
            torch.vmap(update.forward)(x[None], *[each[None] for each in running])
        else:
            update(x, *running)
        return running[0] + 0

    torch.compiler.reset()
    mean = torch.compile(train, fullgraph=True, backend=backend)(x, *memory.unbind(1))
    torch.testing.assert_close(mean, x.double().mean(0).float())


@pytest.mark.parametrize(
    ("route", "fault", "momentum"),
    [
        ("exported", "running_var", 0.1),
        ("compiled", "running_var", 0.1),
        ("compiled", "running_var", None),
        ("compiled", "input", 0.1),
    ],
)
def test_a_graph_does_not_count_a_refused_batch(torch_device, route, fault, momentum):
    module = nt.BatchNorm1d(3, momentum=momentum, device=torch_device)
    x = torch.randn(1 if fault == "input" else 4, 3, device=torch_device)
    if route == "exported":
        module = torch.export.export(module, (x,)).module()
    else:
        torch.compiler.reset()
        module.compile(backend="aot_eager")
    if fault == "running_var":
        module.running_var = x.new_ones(1).expand(3)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises((ValueError, RuntimeError), match=f"batch_norm: {fault} "):
        module(x)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
