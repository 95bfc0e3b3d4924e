"""`patch` knows a norm by what it computes, and a patched module follows its original."""

import copy
import functools
import inspect
import pickle
import types

import pytest
from needs import require_package
from spelled_norms import (
    NEAR_MISSES,
    NORMS,
    SHAPE,
    WIDTH,
    Formula,
    assert_as_original,
    module_of,
    normkit_steps,
    rms,
)
from torch_cases import F, torch

import normkit.torch as nt
from normkit.torch import _handover, _spelled

nn = torch.nn

pytestmark = pytest.mark.filterwarnings("error:normkit.torch")


@pytest.fixture(autouse=True)
def _warns_anew():
    _handover.warn_once.cache_clear()


def patched(original):
    module = copy.deepcopy(original)
    assert nt.patch(module) == nt.PatchReport(replaced={"": type(original).__name__})
    return module


@pytest.mark.parametrize("name", NORMS)
def test_a_spelled_out_norm_is_replaced(torch_device, name):
    original = module_of(NORMS[name][0])
    exact = copy.deepcopy(original).double()
    module = patched(original.to(torch_device))
    dense = torch.randn(SHAPE, device=torch_device) + 0.5
    for x in (dense, dense.contiguous(memory_format=torch.channels_last), dense[:1] / 64):
        if name == "in_float32":
            exact.forward = lambda x: F.layer_norm(x, (WIDTH,), exact.w, exact.b, exact.eps)
        assert len(normkit_steps(assert_as_original(module, module, original, exact, x))) == 1


@pytest.mark.parametrize("name", ["llama", "gemma", "t5", "in_float32", "frozen", "group", "wan"])
def test_the_result_has_the_originals_type_after_any_cast(torch_device, name):
    original = module_of(NORMS[name][0]).to(torch_device)
    module = patched(original)
    x = torch.randn(SHAPE, device=torch_device, requires_grad=True)
    low, single = torch.bfloat16, torch.float32
    for x_type, own_type, is_autocast in [
        (low, low, False),
        (low, single, False),
        (low, single, True),
        (single, low, False),
        (torch.float16, low, False),
        (torch.float64, torch.float64, False),
    ]:
        with torch.autocast(torch_device, low, enabled=is_autocast):
            try:
                expected = original.to(own_type)(x.to(x_type))
            except RuntimeError:  # PyTorch's own calls take few mixtures.
                module.to(own_type)
                continue
            found = module.to(own_type)(x.to(x_type))
        assert normkit_steps(found)
        assert found.dtype == expected.dtype
        torch.testing.assert_close(
            found, expected, rtol=0, atol=2**-6 * expected.abs().max().item()
        )


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_and_reported(name):
    module = type("AlmostNorm", (Formula,), {"forward": NEAR_MISSES[name]})()
    kind, report = type(module), nt.patch(module)
    assert type(module) is kind
    assert (report.replaced, list(report.left)) == ({}, [""])
    assert "raises" not in report.left[""]


def test_a_near_miss_is_reported_whatever_its_name_and_other_layers_are_not():
    others = [module_of(lambda m, x: x * m.w), nn.Linear(8, 8), nn.GELU()]
    report = nt.patch(nn.Sequential(module_of(NEAR_MISSES["eps_outside"]), *others))
    assert (report.replaced, list(report.left)) == ({}, ["0"])


def test_the_probe_catches_a_replacement_that_differs(monkeypatch):
    right = _spelled.rms_norm

    @functools.wraps(right)
    def without_eps(x, **options):
        return right(x, **options | {"eps": 0.0})

    monkeypatch.setattr(_spelled, "rms_norm", without_eps)
    module = module_of(NORMS["textbook"][0])
    module.eps = 1e-8
    assert nt.patch(module).left == {"": "Formula: its replacement gives other results on a probe"}


SWITCHES = types.SimpleNamespace(doubles=False)
SHIFT = 0.0


class Configurable(Formula):
    def __init__(self):
        super().__init__()
        self.config = types.SimpleNamespace(axis=-1)

    def forward(self, input, gate=None, *, scale=1.0):
        if gate is not None:
            input = input * F.silu(gate)
        y = input * torch.rsqrt(input.pow(2).mean(self.config.axis, keepdim=True) + self.eps)
        if self.w is not None:
            y = y * self.w
        if input.shape[0] > 2 or not self.training:
            y = -y
        return self.act(y * (2 if SWITCHES.doubles else 1) * scale + SHIFT)


CHANGES = {
    "eps": lambda m, _: setattr(m, "eps", 0.5),
    "eval": lambda m, _: m.eval(),
    "no weight": lambda m, _: setattr(m, "w", None),
    "new weight": lambda m, _: setattr(m, "w", nn.Parameter(torch.full((3, WIDTH), 2.0))),
    "configuration": lambda m, _: setattr(m.config, "axis", 1),
    "activation": lambda m, _: setattr(m, "act", nn.LeakyReLU(0.3)),
    "global attribute": lambda _, patcher: patcher.setattr(SWITCHES, "doubles", True),
    "global": lambda _, patcher: patcher.setitem(globals(), "SHIFT", 1.0),
    "method": lambda _, patcher: patcher.setattr(Configurable, "forward", NORMS["gemma"][0]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_patched_module_follows_a_later_change(change, monkeypatch):
    original, x = Configurable(), torch.randn(SHAPE, requires_grad=True)
    module = patched(original)
    before = module(x)
    for each in (original, module):
        CHANGES[change](each, monkeypatch)
    assert not torch.allclose(before, original(x))
    assert normkit_steps(module(x))
    torch.testing.assert_close(module(x), original(x))


def test_a_patched_module_takes_the_originals_arguments_and_branches():
    original = Configurable()
    module = patched(original)
    assert inspect.signature(module.forward) == inspect.signature(original.forward)
    for shape in [(2, 8), (5, 8), (1, 8), (2, 1), (0, 8), (2, 3, 8)]:
        x, gate = torch.randn(2, *shape)
        for arguments, named in [
            ((), {"input": x}),
            ((x, gate), {}),
            ((x,), {"gate": gate, "scale": 3.0}),
            ((x, None), {"scale": -1.0}),
        ]:
            torch.testing.assert_close(module(*arguments, **named), original(*arguments, **named))
    with pytest.raises(TypeError, match="unexpected keyword argument 'x'"):
        module(x=x)
    with pytest.raises(RuntimeError, match="must match the size"):
        module(torch.randn(2, 7))


def test_new_lengths_are_not_traced_again():
    module = patched(module_of(NORMS["grouped"][0]))
    for tokens in range(1, 50):  # It would warn once it had too many graphs.
        assert normkit_steps(module(torch.randn(tokens, WIDTH, requires_grad=True)))


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: torch.cat([rms(part, m.eps) for part in x.split(2)]),
        lambda m, x: rms(x, m.eps) * x.squeeze(0).dim(),
        lambda m, x: rms(x, m.eps) * x.shape[0] ** -0.5,
        lambda m, x: x * torch.rsqrt(x.square().sum(0, True) / len(x) + m.eps),
        lambda m, x: x * torch.rsqrt(x.square().sum(0, True) / x.size(0) + m.eps),
        lambda m, x: x / x.norm(dim=0, keepdim=True),
        lambda m, x: F.layer_norm(x, x.shape) * 2,
        lambda m, x: rms(x, m.eps) if x.is_contiguous() else -rms(x, m.eps),
    ],
)
def test_what_depends_on_lengths_or_strides_follows_them(formula):
    original = module_of(formula)
    module = patched(original)
    for rows in (1, 4, 6, 1):
        for x in (torch.randn(rows, 3, WIDTH), torch.randn(rows, WIDTH, 3).mT):
            torch.testing.assert_close(module(x), original(x))


def test_a_module_whose_settings_keep_changing_runs_its_original():
    module, x = patched(module_of(NORMS["textbook"][0])), torch.randn(2, WIDTH)

    def anneal():
        for step in range(40):
            module.eps = step / 8
            torch.testing.assert_close(module(x), module.w * rms(x, step / 8))

    with pytest.warns(UserWarning, match="its calls keep changing"):
        anneal()


SEEN = []


def appending(m, x):
    SEEN.append(x.shape)
    return rms(x, m.eps)


def printing(m, x):
    print("called")
    return rms(x, m.eps)


def remembering(m, x):
    m.last = x.abs().max()
    return rms(x, m.eps)


def caching(m, x):
    m.notes["largest"] = x.abs().max()
    return rms(x, m.eps)


def by_value(m, x):
    return rms(x, m.eps) if x.abs().max() < 100 else x


@pytest.mark.parametrize("formula", [appending, printing, remembering, caching, by_value])
def test_a_norm_that_a_graph_cant_repeat_is_left_untouched(formula, capsys):
    module = type("BusyNorm", (Formula,), {"forward": formula})()
    module.notes = {}
    assert list(nt.patch(module).left) == [""]
    assert (SEEN, module.notes, capsys.readouterr().out) == ([], {}, "")
    assert not hasattr(module, "last")


def test_a_hook_on_an_inner_module_is_called():
    module, x, seen = patched(module_of(NORMS["frozen"][0])), torch.randn(SHAPE), []
    expected = module(x)
    handle = module.act.register_forward_hook(lambda _, inputs, y: seen.append(y))
    with pytest.warns(UserWarning, match="has hooks"):
        module(x)
    torch.testing.assert_close(seen, [expected])
    handle.remove()
    assert normkit_steps(module(x))


def test_the_first_call_is_like_any_other():
    """It is traced, which a checkpoint, inference mode or a transform around it must not see."""
    from torch.utils.checkpoint import checkpoint

    def in_inference_mode(module, x):
        with torch.inference_mode():
            return module(x)

    def gradient_of_checkpoint(module, x):
        y = checkpoint(module, x.requires_grad_(), use_reentrant=False)
        return torch.autograd.grad(y.sin().sum(), x)

    def per_sample_gradients(module, x):
        return torch.vmap(torch.func.grad(lambda x: module(x).sin().sum()))(x)

    for use in (in_inference_mode, gradient_of_checkpoint, per_sample_gradients):
        original, x = module_of(NORMS["llama"][0]), torch.randn(SHAPE)
        torch.testing.assert_close(use(patched(original), x), use(original, x))


@pytest.mark.parametrize("name", ["llama", "gemma", "in_float32", "over_channels", "frozen_plain"])
def test_a_result_can_be_added_to_the_input_in_place(name):
    original = module_of(NORMS[name][0]).bfloat16()
    gradients, x = [], torch.randn(SHAPE).bfloat16().requires_grad_()
    for module in (patched(original), original):
        h = x * 1
        h += module(h)
        gradients += torch.autograd.grad(h, x, x.detach())
    torch.testing.assert_close(*gradients, rtol=0, atol=2**-6 * gradients[1].abs().max().item())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_frozen_batch_norm_keeps_no_more_for_backward_than_the_original(torch_device):
    original = module_of(NORMS["frozen"][0]).requires_grad_(False).to(torch_device, torch.float64)
    module, x = patched(original), torch.randn(SHAPE).to(original.w).requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        y = module(x)
    assert normkit_steps(y)
    assert [each.numel() for each in saved] == [WIDTH, y.numel()]  # The second is ReLU's.

    def derivatives(module):
        gradient = torch.func.grad(lambda x: module(x).sin().sum())
        return module(x), torch.vmap(gradient)(x[:, None]), torch.func.jvp(gradient, (x,), (x,))

    torch.testing.assert_close(derivatives(module), derivatives(original))


def test_an_fp8_weight_is_widened_as_the_original_does():
    original = module_of(NORMS["gemma"][0])
    original.w = nn.Parameter(original.w.to(torch.float8_e4m3fn), requires_grad=False)
    x = torch.randn(SHAPE, requires_grad=True)
    y = patched(original)(x)
    assert normkit_steps(y)
    torch.testing.assert_close(y, original(x))


def test_patching_leaves_the_random_numbers_and_the_state():
    module = module_of(lambda m, x: F.dropout(NORMS["batch"][0](m, x), 0.5))
    before = [torch.get_rng_state(), copy.deepcopy(module.state_dict()), list(vars(module))]
    assert nt.patch(module).replaced
    torch.testing.assert_close([torch.get_rng_state(), module.state_dict()], before[:2])
    module(torch.randn(SHAPE))
    assert list(vars(module)) == before[2]


def test_tracing_gives_pytorch_no_device_guard_that_would_end_with_its_thread(monkeypatch):
    calls = []
    monkeypatch.setattr(torch._C, "_ensureCUDADeviceGuardSet", lambda: calls.append(1), False)
    patched(module_of(NORMS["textbook"][0]))
    assert not calls


class KernelNorm(Formula):
    """Its kernel is out of a tracer's sight."""

    def forward(self, x):
        return _Kernel.apply(x)


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return rms(x, 0.01)

    @staticmethod
    def backward(ctx, dy):
        return torch.func.vjp(lambda x: rms(x, 0.01), *ctx.saved_tensors)[1](dy)


def test_a_registered_class_is_probed_and_replaced(monkeypatch):
    monkeypatch.setattr(nt._patch, "REGISTRATIONS", registrations := {})
    monkeypatch.setattr(nt._classes, "REGISTRATIONS", registrations)
    module, x = KernelNorm(), torch.randn(SHAPE, requires_grad=True)
    expected = module(x)
    assert list(nt.patch(module).left) == [""]
    nt.register(KernelNorm, lambda m, x: nt.rms_norm(x, (WIDTH,), None, 1e-6))
    assert "gives other results" in nt.patch(module).left[""]
    nt.register(KernelNorm, lambda m, x: nt.rms_norm(x, (WIDTH,), eps=m.eps), example=lambda m: x)
    assert nt.patch(module).replaced == {"": "KernelNorm"}
    for each in (module, pickle.loads(pickle.dumps(module))):
        assert normkit_steps(each(x=x))
        torch.testing.assert_close(each(x), expected)
    nt.unpatch(module)
    assert type(module) is KernelNorm


def test_register_refuses_bad_arguments():
    with pytest.raises(TypeError, match="must be a subclass"):
        nt.register(KernelNorm(), rms)
    with pytest.raises(TypeError, match="forward is None"):
        nt.register(KernelNorm, None)
    with pytest.raises(ValueError, match="must have a forward of its own"):
        nt.register(nn.LayerNorm, rms)


@pytest.fixture
def census():
    for library in ("transformers", "timm", "diffusers"):
        require_package(library)
    import norm_census

    return norm_census


SAMPLE = {
    "transformers.models.t5.modeling_t5": "T5LayerNorm",
    "transformers.models.mamba2.modeling_mamba2": "Mamba2RMSNormGated",
    "transformers.models.qwen3_next.modeling_qwen3_next": "Qwen3NextRMSNormGated",
    "timm.layers.norm": "LayerNorm2d",
    "timm.layers.norm_act": "BatchNormAct2d",
    "diffusers.models.normalization": "RMSNorm",
}


def test_a_sample_of_the_libraries_norms_is_taken(census):
    taken, left = census.take_census(SAMPLE.items())
    assert (len(taken), left) == (len(SAMPLE), {})


@pytest.mark.slow
def test_nine_in_ten_of_the_libraries_norms_are_taken(census):
    taken, left = census.take_census(census.class_names())
    assert len(taken) >= 0.9 * (len(taken) + len(left)) > 300, left
