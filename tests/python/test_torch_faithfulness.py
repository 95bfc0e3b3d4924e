"""Code that a graph of tensors could get wrong: it is followed, or left as it was."""

import contextlib
import copy
import functools
import gc
import itertools
import types

import numpy as np
import pytest
from spelled_norms import NORMS, SHAPE, WIDTH, Formula, module_of, normkit_steps, rms
from torch_cases import F, torch

import normkit.torch as nt

nn = torch.nn
assert_close = torch.testing.assert_close

pytestmark = pytest.mark.filterwarnings(
    "ignore:normkit.torch", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


@pytest.fixture
def x():
    return torch.randn(SHAPE, requires_grad=True)


def named_norm(formula):
    return type("SomeNorm", (Formula,), {"forward": formula, "FLOOR": 0.01})()


def patched(original):
    module = copy.deepcopy(original)
    assert nt.patch(module).replaced
    return module


NESTED = {"norm": {"eps": [0.01]}}
CONFIGURATION = types.SimpleNamespace(eps=0.01)
FLAGS = set()
ACTIVATION = F.silu
LAYER = nn.LeakyReLU(0.1)


def configuration():
    return CONFIGURATION


OUTER_STATE = {
    "nested": (
        lambda m, x: rms(x, NESTED["norm"]["eps"][0]),
        lambda _, patcher: patcher.setitem(NESTED["norm"], "eps", [1.0]),
    ),
    "returned": (
        lambda m, x: rms(x, configuration().eps),
        lambda _, patcher: patcher.setattr(CONFIGURATION, "eps", 1.0),
    ),
    "set": (
        lambda m, x: rms(x, 1.0 if "wide" in FLAGS else 0.01),
        lambda _, patcher: patcher.setitem(globals(), "FLAGS", {"wide"}),
    ),
    "function": (
        lambda m, x: ACTIVATION(rms(x, m.eps)),
        lambda _, patcher: patcher.setitem(globals(), "ACTIVATION", F.gelu),
    ),
    "layer": (
        lambda m, x: LAYER(rms(x, m.eps)),
        lambda _, patcher: patcher.setattr(LAYER, "negative_slope", 0.5),
    ),
    "class": (
        lambda m, x: rms(x, type(m).FLOOR),
        lambda kind, patcher: patcher.setattr(kind, "FLOOR", 1.0),
    ),
}


@pytest.mark.parametrize("name", OUTER_STATE)
def test_a_change_beyond_the_module_is_followed(name, x, monkeypatch):
    formula, change = OUTER_STATE[name]
    original = named_norm(formula)
    module = patched(original)
    before = module(x)
    change(type(original), monkeypatch)
    assert not torch.allclose(before, original(x))
    assert normkit_steps(module(x))
    assert_close(module(x), original(x))


def test_a_dict_of_settings_may_become_none(x):
    module = named_norm(lambda m, x: rms(x, m.options["eps"] if m.options else 1.0))
    module.options = {"eps": 0.01}
    module = patched(module)
    module(x)
    module.options = None
    assert_close(module(x), rms(x, 1.0))


class Shifted(nn.ReLU):
    def __call__(self, x):
        return super().__call__(x) + 1


@pytest.mark.parametrize("make", [Shifted, lambda: patched(module_of(NORMS["weightless"][0]))])
def test_an_inner_module_with_a_call_of_its_own_is_called(make, x):
    original = module_of(NORMS["frozen"][0])
    module = patched(original)
    module.act = original.act = make()
    assert_close(module(x), original(x))


def test_a_global_pre_hook_reaches_an_inner_module(x):
    original = module_of(NORMS["frozen"][0])
    module = patched(original)
    module(x)
    with nn.modules.module.register_module_forward_pre_hook(lambda _, inputs: inputs[0] + 1):
        assert_close(module(x), original(x))


@functools.cache
def positions(length, device):
    return torch.arange(length, device=device)


def with_default_cache(m, x, cache={}):  # noqa: B006
    if WIDTH not in cache:
        cache[WIDTH] = x.new_ones(WIDTH)
    return x + cache[WIDTH]


class WithClassCache(nn.Module):
    tables = {}  # noqa: RUF012

    def forward(self, x):
        if WIDTH not in type(self).tables:
            type(self).tables[WIDTH] = x.new_ones(WIDTH)
        return x + type(self).tables[WIDTH]


def test_patching_leaves_no_fake_tensor_in_a_cache(x):
    cached = module_of(lambda m, x: x + positions(x.shape[-1], x.device))
    model = nn.Sequential(cached, module_of(with_default_cache), WithClassCache())
    nt.patch(model)
    assert type(model(x)) is torch.Tensor
    assert_close(model(x), x + torch.arange(WIDTH) + 2)


STEPS = itertools.count()
GENERATOR = np.random.default_rng(0)


def seeding(m, x):
    torch.manual_seed(3)
    return F.dropout(rms(x, m.eps))


def catching(m, x):
    with contextlib.suppress(BaseException):
        print("called")
    return rms(x, m.eps)


@pytest.mark.parametrize(
    "formula",
    [
        seeding,
        catching,
        lambda m, x: x if GENERATOR.random() < 1e-3 else rms(x, m.eps),
        lambda m, x: x if next(STEPS) > 1000 else rms(x, m.eps),
        lambda m, x: rms(x, m.eps) * (m.w + getattr(m.w, "offset", 0)),
        lambda m, x: rms(x, m.eps if torch.are_deterministic_algorithms_enabled() else 1.0),
        torch.enable_grad()(lambda m, x: rms(x, m.eps) * m.w),
    ],
)
def test_a_norm_with_state_that_no_guard_sees_is_left_untouched(formula):
    def state():
        return torch.get_rng_state().tolist(), GENERATOR.bit_generator.state, repr(STEPS)

    module = named_norm(formula)
    before = state()
    assert list(nt.patch(module).left) == [""]
    assert state() == before


def test_a_garbage_collection_is_no_side_effect_of_the_norms():
    def allocating(m, x):
        rows = [[] for _ in range(5000)]
        return rms(x, m.eps) * (len(rows) > 0)

    phases = []
    gc.callbacks.append(lambda phase, _: phases.append(phase))
    try:
        assert nt.patch(named_norm(allocating)).replaced
    finally:
        gc.callbacks.pop()
    assert phases
    assert gc.isenabled()


def test_a_registry_of_subclasses_sees_none_of_normkits():
    registry = {}

    class Registered:
        def __init_subclass__(cls, *, name=None):
            registry[cls.__name__] = cls, name

    class Inherited(Registered, nn.LayerNorm, name="inherited"):
        pass

    class Spelled(Registered, Formula, name="spelled"):
        forward = NORMS["textbook"][0]

    before = dict(registry)
    assert len(nt.patch(nn.Sequential(Inherited(WIDTH), Spelled())).replaced) == 2
    assert registry == before


def test_a_returned_residual_can_be_added_to_in_place(x):
    def with_residual(m, x):
        total = x * 2
        return m.w * rms(total.float(), m.eps).to(total.dtype), total

    original, gradients = module_of(with_residual), []
    for module in (patched(original), original):
        y, total = module(x.bfloat16())
        total += y
        gradients += torch.autograd.grad(total.sum(), x)
    assert_close(*gradients, rtol=0, atol=2**-6 * gradients[1].abs().max().item())


def test_a_weight_broadcasts_and_orders_the_result_as_it_did(x):
    original = module_of(NORMS["weight_first"][0])
    module = patched(original)
    for each in (x, x[..., :1]):
        assert_close(module(each), original(each))
    original = named_norm(lambda m, x: m.w * (x * (x.pow(2).mean((2, 3), True) + m.eps).rsqrt()))
    original.w = nn.Parameter(torch.rand(SHAPE[2:]))
    module = patched(original)
    for each in (x, x.mT.contiguous().mT):
        assert_close(module(each), original(each), check_stride=True)


def addend_clipped(m, x):
    addend = x * 4
    total = addend + x
    clipped = F.hardtanh(addend, 0.0, 6.0, True)  # As `nn.ReLU6(inplace=True)` calls it.
    return F.layer_norm(total, (WIDTH,)) + clipped


def statistics_read(m, x):
    y = F.batch_norm(x, m.mean, m.var, training=True)
    mean = m.mean * 1
    return y.relu() + mean


@pytest.mark.parametrize(
    "formula",
    [
        addend_clipped,
        statistics_read,
        lambda m, x: torch.vmap(lambda w: rms(x, m.eps) * w)(x[0, 0]),
        lambda m, x: torch.vmap(lambda w: F.layer_norm(x, (WIDTH,), w))(x[0, 0]),
    ],
)
def test_the_back_end_keeps_a_graphs_meaning(formula, x):
    torch.compiler.reset()
    original = module_of(formula)
    call = torch.compile(copy.deepcopy(original), backend=nt.CompilerBackend("eager"))
    assert_close(call(x.detach()), original(x.detach()))
