"""`torch.compile(model, backend="normkit")`. Most tests run the rewritten graph as it is."""

import copy
import importlib.metadata
import re

import pytest
from manual import ROOT
from spelled_norms import (
    NEAR_MISSES,
    NORMS,
    SHAPE,
    WIDTH,
    assert_as_original,
    module_of,
    normkit_steps,
    observe,
    rms,
)
from torch_cases import F, torch

import normkit.torch as nt

nn = torch.nn

# PyTorch's compiler uses parts of PyTorch that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _compiles_anew():
    torch.compiler.reset()


def compiled(model, compiler="eager", **options):
    backend = nt.CompilerBackend(compiler)
    return torch.compile(model, backend=backend, fullgraph=True, **options), backend.report


@pytest.mark.parametrize("name", NORMS)
def test_a_spelled_out_norm_is_taken(torch_device, name):
    formula, expected = NORMS[name]
    original = module_of(formula)
    exact = copy.deepcopy(original).double()
    if name == "in_float32":
        exact.forward = lambda x: F.layer_norm(x, (WIDTH,), exact.w, exact.b, exact.eps)
    module = copy.deepcopy(original.to(torch_device))
    call, report = compiled(module)
    x = torch.randn(SHAPE, device=torch_device).contiguous(memory_format=torch.channels_last)
    assert len(normkit_steps(assert_as_original(module, call, original, exact, x))) == 1
    assert (list(report.replaced.values()), report.left) == ([expected], {})


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_and_reported(name):
    module, x = module_of(NEAR_MISSES[name]), torch.randn(SHAPE)
    call, report = compiled(module)
    assert torch.equal(call(x), module(x))
    assert (report.replaced, len(report.left)) == ({}, 1)


def pre_norm(m, x):
    total = x + x.sin()
    return total + (m.w * rms(total, m.eps)).cos()


def post_norm(m, x):
    return F.layer_norm(x + x.sin(), (WIDTH,), m.w, m.b)


def sum_needed_first(m, x):
    total = x + x.sin()
    return total.cos() + m.w * rms(total, m.eps)


def addend_overwritten(m, x):
    addend = x * 2
    total = x + addend
    addend.zero_()
    return m.w * rms(total, m.eps) + addend


def input_overwritten(m, x):
    h = x + x.sin()
    h += m.w * rms(h.double(), m.eps).float()
    return h


def statistic_kept(m, x):
    variance = x.pow(2).mean(-1, keepdim=True)
    return x * torch.rsqrt(variance + m.eps) * m.w + variance


def checkpointed(m, x):
    return torch.utils.checkpoint.checkpoint(lambda x: pre_norm(m, x), x, use_reentrant=False)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (pre_norm, "add + rms_norm"),
        (post_norm, "add + layer_norm"),
        (checkpointed, "add + rms_norm"),
        (lambda m, x: rms(x + m.b, m.eps), "rms_norm"),
        (sum_needed_first, "rms_norm"),
        (addend_overwritten, "rms_norm"),
        (input_overwritten, "rms_norm"),
        (statistic_kept, "rms_norm"),
    ],
)
def test_a_neighbour_is_folded_only_where_nothing_else_can_tell(torch_device, formula, expected):
    module = module_of(formula)
    call, report = compiled(module.to(torch_device), "aot_eager")
    x = torch.randn(SHAPE, device=torch_device)
    found, wanted = observe(module, call, x), observe(module, module, x)
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-5)
    assert list(report.replaced.values()) == [expected]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.BatchNorm2d(WIDTH), nn.ReLU(inplace=True))
        self.mix, self.norm = nn.Linear(WIDTH, WIDTH), module_of(NORMS["llama"][0])

    def forward(self, x):
        x = self.stem(x)
        x = x + self.mix(x)
        return self.norm(x) + x


def assert_trains_as_eager(call, model, original, device):
    for batch in (3, 5):
        x = torch.randn(batch, WIDTH, batch + 1, WIDTH, device=device)
        found, expected = observe(model, call, x), observe(original, original, x)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_model_trains_with_dynamic_shapes_in_one_graph(torch_device):
    original = Block().to(torch_device)
    model = copy.deepcopy(original)
    call, report = compiled(model, "aot_eager", dynamic=True)
    assert_trains_as_eager(call, model, original, torch_device)
    with torch._dynamo.config.patch(error_on_recompile=True):
        call(torch.randn(7, WIDTH, 2, WIDTH, device=torch_device, requires_grad=True))
    modules = {place.split(":")[1]: what for place, what in report.replaced.items()}
    assert (modules, report.left) == ({"stem.0": "batch_norm + relu", "norm": "add + rms_norm"}, {})


def test_autocast_gives_the_types_that_it_did(torch_device):
    def model(x, weight):
        with torch.autocast(torch_device, torch.bfloat16):
            h = F.linear(x, weight)
            return F.layer_norm(h, (WIDTH,)), weight[0] * rms(h.float(), 0.01).to(h.dtype)

    inputs = torch.randn(2, WIDTH, WIDTH, device=torch_device)
    call, report = compiled(model, "aot_eager")
    torch.testing.assert_close(call(*inputs), model(*inputs), rtol=2**-6, atol=2**-6)
    assert (len(report.replaced), report.left) == (2, {})


def test_what_normkit_lacks_stays_with_pytorch():
    call, report = compiled(nn.LayerNorm(WIDTH, device="meta"))
    assert call(torch.empty(SHAPE, device="meta")).shape == SHAPE
    assert list(report.left.values()) == ["its input is a tensor on meta"]

    def tangent(x):
        return torch.func.jvp(lambda x: rms(x, 0.01), (x,), (x,))[1]

    call, report = compiled(tangent)
    torch.testing.assert_close(call(x := torch.randn(SHAPE)), tangent(x))
    assert (report.replaced, len(report.left)) == ({}, 1)


def test_a_patched_module_compiles_with_any_back_end():
    module, x = module_of(NORMS["llama"][0]), torch.randn(SHAPE)
    expected = module(x)
    nt.patch(module)
    assert torch.equal(torch.compile(module, backend="eager", fullgraph=True)(x), expected)
    call, report = compiled(module)
    torch.testing.assert_close(call(x), expected)
    assert list(report.replaced.values()) == ["rms_norm"]


def test_the_entry_point_names_the_back_end():
    table = r'\[project.entry-points.torch_dynamo_backends\]\nnormkit = "(.*)"'
    (value,) = re.findall(table, (ROOT / "pyproject.toml").read_text())
    assert importlib.metadata.EntryPoint("normkit", value, "").load() is nt.compiler_backend


def test_inductor_gets_the_mode_and_the_options(monkeypatch):
    from torch._inductor import compile_fx

    seen = []

    def record(graph, inputs, config_patches):
        seen.append(config_patches)
        return graph

    monkeypatch.setattr(compile_fx, "compile_fx", record)
    for settings in ({"mode": "reduce-overhead"}, {"options": {"max-autotune": True}}):
        torch.compile(nn.LayerNorm(WIDTH), backend=nt.CompilerBackend(), **settings)(
            torch.ones(WIDTH)
        )
    assert seen == [{"triton.cudagraphs": True}, {"max_autotune": True}]


@pytest.mark.slow
def test_a_model_trains_under_inductor(torch_device):
    original = Block().to(torch_device)
    model = copy.deepcopy(original)
    call, report = compiled(model, "inductor", dynamic=True)
    assert_trains_as_eager(call, model, original, torch_device)
    assert set(report.replaced.values()) == {"batch_norm + relu", "add + rms_norm"}
