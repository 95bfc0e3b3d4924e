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


def gated_stream(m, x):
    total = x + x[:, :1, :1] * x.sin()
    return F.layer_norm(total, (WIDTH,)) * (1 + x[:, 1:2]) @ total.mT


def float32_stream(m, x):
    total = x + x.detach().sin().bfloat16()
    return F.rms_norm(total, (WIDTH,), m.w, m.eps) @ total.mT


def gate_overwritten(m, x):
    gate = x * 2
    factor = 1 + gate
    gate.zero_()
    return rms(x, m.eps) * factor + gate.sum()


def resnet_block(m, x):
    y = F.batch_norm(x.sin(), m.mean, m.var, m.w, m.b, True)
    y += F.batch_norm(x.cos(), None, None, None, None, True).flip(0)
    return m.act(y)


def running_mean_read(m, x):
    y = F.batch_norm(x, m.mean, m.var, m.w, m.b, True)
    return y + m.mean * 2


def rotated(m, x, repeats=True):
    q = (m.w * rms(x, m.eps)).transpose(1, 2)
    angles = x.detach()[:, :, 0, :4]
    angles = torch.cat((angles, angles if repeats else -angles), dim=-1)
    turned = torch.cat((-q[..., 4:], q[..., :4]), dim=-1)
    return q * (angles.cos() * 1.5).unsqueeze(1) + turned * angles.sin().unsqueeze(1)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (pre_norm, "add + rms_norm"),
        (post_norm, "add + layer_norm"),
        (checkpointed, "add + rms_norm"),
        (lambda m, x: rms(x + m.b, m.eps), "rms_norm"),
        (gated_stream, "x_scale + add + layer_norm + scale"),
        (float32_stream, "add + rms_norm"),
        (gate_overwritten, "rms_norm"),
        (resnet_block, "batch_norm + shift + relu"),
        (running_mean_read, "batch_norm"),
        (rotated, "rms_norm + rope"),
        (lambda m, x: rotated(m, x, repeats=False), "rms_norm"),
        (sum_needed_first, "rms_norm + shift"),
        (addend_overwritten, "rms_norm + shift"),
        (input_overwritten, "rms_norm"),
        (statistic_kept, "rms_norm + shift"),
    ],
)
def test_a_neighbour_is_folded_only_where_nothing_else_can_tell(torch_device, formula, expected):
    module = module_of(formula).to(torch_device)
    original = copy.deepcopy(module)
    call, report = compiled(module, "aot_eager")
    x = torch.randn(SHAPE, device=torch_device)
    found, wanted = observe(module, call, x), observe(original, original, x)
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-5)
    assert next(iter(report.replaced.values())) == expected


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.BatchNorm2d(WIDTH), nn.ReLU(inplace=True))
        self.mix, self.norm = nn.Linear(WIDTH, WIDTH), module_of(NORMS["llama"][0])

    def forward(self, x):
        x = self.stem(x)
        x = x + self.mix(x)
        return self.mix(self.norm(x)) + x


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


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Returns the graphs that Inductor is given, which then run as they are."""
    from torch._inductor import compile_fx

    graphs = []
    monkeypatch.setattr(
        compile_fx, "compile_fx", lambda graph, *_, **__: graphs.append(graph) or graph
    )
    for module in (nt._inductor, nt._compiled_modules):
        monkeypatch.setattr(module, "DEVICES", ["cpu"])
    return graphs


def between_products(m, x):
    return F.layer_norm(x @ x.mT @ x + x, (WIDTH,)) @ x.mT


def read_twice(m, x):
    y = F.layer_norm(x, (WIDTH,))
    return x @ y.mT, y @ x.mT


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize(
    ("formula", "trains", "reason"),
    [
        (between_products, False, None),
        (between_products, True, None),
        (between_products, False, "too small"),
        (lambda m, x: rms(x, m.eps).view(-1).cos(), False, "steps after it"),
        (lambda m, x: rms(x.cos(), m.eps) @ x.mT, False, "step before it"),
        (lambda m, x: F.group_norm(x.cos(), 1) @ x.mT, False, None),
        (lambda m, x: F.group_norm(x.cos(), 1) @ x.mT, True, "step before it"),
        (read_twice, False, None),
        (read_twice, True, "readers' gradients"),
        (lambda m, x: F.batch_norm(x, m.mean, m.var), False, "given statistics"),
    ],
)
def test_inductor_keeps_a_norm_that_it_does_better(formula, trains, reason, monkeypatch):
    if reason != "too small":
        monkeypatch.setattr(nt._inductor, "_FEWEST_ELEMENTS", 0)
    module, x = module_of(formula), torch.randn(SHAPE, requires_grad=trains)
    call, report = compiled(module, "inductor")
    torch.testing.assert_close(call(x), module(x), rtol=1e-5, atol=1e-5)
    assert len(report.replaced) == (reason is None)
    assert [reason in each for each in report.left.values()] == [True] * (reason is not None)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LayerNorm((3, WIDTH)),
        lambda: nn.GroupNorm(2, WIDTH),
        lambda: nn.InstanceNorm2d(WIDTH),
        lambda: nn.BatchNorm2d(WIDTH),
    ],
)
@pytest.mark.parametrize("backend", ["inductor", nt.CompilerBackend()], ids=["inductor", "normkit"])
def test_inductor_gets_a_patched_modules_steps_and_keeps_the_centre(as_on_a_gpu, make, backend):
    module, exact, x = make(), make().double(), torch.randn(SHAPE) + 1e6
    nt.patch(module)
    y, *others = observe(module, torch.compile(module, fullgraph=True, backend=backend), x)
    assert "normkit" not in as_on_a_gpu[0].code
    expected = observe(exact, exact, x.double())
    torch.testing.assert_close([y, *others], expected, rtol=1e-5, atol=1e-5, check_dtype=False)


def test_the_back_end_folds_the_neighbours_of_a_patched_module():
    model, x = nn.Sequential(nn.GroupNorm(2, WIDTH), nn.SiLU()), torch.randn(SHAPE)
    expected = model(x)
    nt.patch(model)
    call, report = compiled(model)
    torch.testing.assert_close(call(x), expected)
    assert list(report.replaced.values()) == ["group_norm + silu"]


def test_a_norm_gives_what_autocast_would_round_it_to(torch_device):
    def model(x, weight):
        with torch.autocast(torch_device, torch.bfloat16):
            return F.linear(F.layer_norm(x, (WIDTH,)).view(-1, WIDTH), weight)

    graphs, inputs = [], torch.randn(2, WIDTH, WIDTH, device=torch_device)
    call, _ = compiled(model, lambda graph, _: graphs.append(graph) or graph)
    torch.testing.assert_close(call(*inputs), model(*inputs))
    assert "dtype = torch.bfloat16" in graphs[0].code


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
def test_a_model_trains_under_inductor(torch_device, monkeypatch):
    original = Block().to(torch_device)
    model = copy.deepcopy(original)
    monkeypatch.setattr(nt._inductor, "DEVICES", [])
    call, report = compiled(model, "inductor", dynamic=True)
    assert_trains_as_eager(call, model, original, torch_device)
    assert set(report.replaced.values()) == {"batch_norm + relu", "add + rms_norm"}
