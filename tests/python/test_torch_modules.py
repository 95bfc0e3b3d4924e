"""`normkit.torch`'s modules, and `patch`."""

import copy
import functools
import pickle

import pytest
from needs import require_package
from stored_model import SpelledRMSNorm
from torch_cases import torch

import normkit.torch as nt

nn = torch.nn

MODULES = [
    ("LayerNorm", (8,), {}, (3, 8)),
    ("LayerNorm", ((3, 8),), {"bias": False, "eps": 0.1}, (2, 3, 8)),
    ("RMSNorm", (8,), {}, (3, 8)),
    ("RMSNorm", (8,), {"elementwise_affine": False}, (3, 8)),
    ("GroupNorm", (2, 6), {}, (2, 6, 5)),
    ("LocalResponseNorm", (2, 0.5), {}, (2, 6, 5)),
    ("BatchNorm1d", (6,), {"momentum": None}, (7, 6)),
    ("BatchNorm2d", (6,), {}, (2, 6, 3, 3)),
    ("BatchNorm3d", (6,), {"track_running_stats": False}, (2, 6, 2, 2, 2)),
    ("SyncBatchNorm", (6,), {}, (2, 6, 3)),
    ("InstanceNorm1d", (6,), {}, (6, 9)),
    ("InstanceNorm2d", (6,), {"affine": True, "track_running_stats": True}, (2, 6, 3, 3)),
    ("InstanceNorm3d", (6,), {"affine": True}, (2, 6, 2, 2, 2)),
]


def randomized(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module


@pytest.mark.parametrize("made_by", ["constructor", "patch"])
@pytest.mark.parametrize(("name", "arguments", "options", "shape"), MODULES)
def test_a_module_matches_pytorchs(torch_device, made_by, name, arguments, options, shape):
    theirs = randomized(getattr(nn, name)(*arguments, **options)).to(torch_device, torch.float64)
    if made_by == "patch":
        own = copy.deepcopy(theirs)
        assert nt.patch(own).replaced == {"": name}
    else:
        own = getattr(nt, name)(*arguments, **options).to(torch_device, torch.float64)
        own.load_state_dict(theirs.state_dict())

    for training in (True, True, False):
        x, dy = torch.randn(2, *shape, device=torch_device, dtype=torch.float64) + 1
        outcomes = []
        for module in (own, theirs):
            y = module.train(training)(x.requires_grad_())
            gradients = torch.autograd.grad(y, [x, *module.parameters()], dy)
            outcomes.append([y, gradients, module.state_dict()])
        torch.testing.assert_close(*outcomes)


def test_patch_keeps_the_objects_and_their_hooks():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
    norm, parameters, seen = model[1], list(model.parameters()), []
    norm.register_forward_hook(lambda module, inputs, y: seen.append(type(y.grad_fn).__name__))
    norm.weight.register_hook(lambda gradient: seen.append("weight"))
    nt.patch(model)
    model(torch.randn(2, 8)).sum().backward()
    assert model[1] is norm
    assert isinstance(norm, nn.LayerNorm)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert seen == ["NormkitLayerNormBackward", "weight"]


class Renamed(nn.LayerNorm):
    def describe(self):
        return "mine"


class ChannelsFirstNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.mT).mT


class LlamaNorm(SpelledRMSNorm):
    def __init__(self, width):
        super().__init__(width)
        randomized(self)


class EpsOutsideNorm(LlamaNorm):
    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * (torch.rsqrt((wide**2).mean(-1, True)) + self.eps)).type_as(x)


class GatedNorm(LlamaNorm):
    def forward(self, x, gate=None):
        return super().forward(x if gate is None else x * gate)


def test_the_report_says_what_was_replaced_and_what_was_left():
    wrapped = nn.LayerNorm(8)
    wrapped.forward = lambda x: x
    known = {
        "plain": nn.LayerNorm(8),
        "renamed": Renamed(8),
        "llama": LlamaNorm(8),
        "transposing": ChannelsFirstNorm(8),
        "gated": GatedNorm(8),
    }
    others = {"near_miss": EpsOutsideNorm(8), "wrapped": wrapped, "lazy": nn.LazyBatchNorm1d()}
    classes = [type(module) for module in others.values()]
    model = nn.ModuleDict({**known, **others, "linear": nn.Linear(8, 8)})
    report = nt.patch(model)
    assert report.replaced == {name: type(module).__name__ for name, module in known.items()}
    assert list(report.left) == list(others)
    assert [type(module) for module in others.values()] == classes
    assert "left 1 × EpsOutsideNorm: it takes a mean of squares, but" in str(report)
    assert model["renamed"].describe() == "mine"

    again = nt.patch(model)
    assert not again.replaced
    assert again.left["llama"] == "LlamaNorm: it runs on normkit already"


@pytest.mark.parametrize("kind", [nn.LayerNorm, Renamed, LlamaNorm])
def test_a_patched_module_survives_pickling_and_copying(kind):
    module, x = randomized(kind(8)), torch.randn(2, 8)
    expected = module(x)
    nt.patch(module)
    for restored in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert type(restored(x).grad_fn).__name__.startswith("Normkit")
        torch.testing.assert_close(restored(x), expected)


def test_patch_refuses_what_is_no_module():
    with pytest.raises(TypeError, match="model has type dict"):
        nt.patch({})


class AnyRankNorm(nn.modules.batchnorm._BatchNorm):
    def _check_input_dim(self, x):
        pass


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.SyncBatchNorm, Renamed, LlamaNorm, AnyRankNorm])
def test_unpatch_gives_the_class_back(kind):
    module, x = randomized(kind(8)), torch.randn(4, 8)
    expected = module(x)
    assert nt.patch(module).replaced == {"": kind.__name__}
    torch.testing.assert_close(module(x), expected)
    assert nt.unpatch(module).replaced == {"": kind.__name__}
    assert type(module) is kind
    assert list(nt.unpatch(nt.ShardedRMSNorm(8)).left) == [""]


def runs_on_normkit(call, x):
    return type(call(x).grad_fn).__name__.startswith("Normkit")


@pytest.mark.parametrize("kind", [nn.LayerNorm, Renamed, LlamaNorm, nn.BatchNorm1d])
@pytest.mark.parametrize("keeps_hooks", [True, False])
def test_unpatch_restores_a_model_that_accelerate_offloads(torch_device, kind, keeps_hooks):
    accelerate = require_package("accelerate")
    model, x = nn.Sequential(randomized(kind(8))), torch.randn(4, 8, device=torch_device)
    expected = copy.deepcopy(model).to(torch_device)(x.requires_grad_())
    nt.patch(model)
    accelerate.cpu_offload(model, torch.device(torch_device))
    assert runs_on_normkit(model, x)
    if not keeps_hooks:
        accelerate.hooks.remove_hook_from_module(model, recurse=True)
        model.to(torch_device)
    assert nt.unpatch(model) == nt.PatchReport(replaced={"0": kind.__name__})
    assert not runs_on_normkit(model, x)
    assert torch.equal(model(x), expected)


@pytest.mark.parametrize(
    "keep",
    [
        lambda norm: norm.forward,
        lambda norm: functools.partial(norm.forward),
        lambda norm: functools.partial(type(norm).forward, norm),
        lambda norm: functools.partial(lambda x, inner: inner(x), inner=norm.forward),
    ],
)
def test_unpatch_restores_methods_that_the_model_keeps(keep):
    model, x = nn.Sequential(nn.LayerNorm(8)), torch.randn(4, 8)
    nt.patch(model)
    model.normalize, model[0].forward = keep(model[0]), keep(model[0])
    assert nt.unpatch(model) == nt.PatchReport(replaced={"0": "LayerNorm"})
    assert not runs_on_normkit(model, x)
    assert not runs_on_normkit(model.normalize, x)


@pytest.mark.parametrize(
    "wrap", [lambda inner: lambda x: inner(x), lambda inner: functools.cache(inner).__call__]
)
def test_unpatch_leaves_a_module_whose_method_is_out_of_reach(wrap):
    model, x = nn.Sequential(LlamaNorm(8), LlamaNorm(8)), torch.randn(4, 8)
    expected = model(x)
    nt.patch(model)
    model[0].forward = wrap(model[0].forward)
    report = nt.unpatch(model)
    assert (list(report.left), list(report.replaced)) == (["0"], ["1"])
    torch.testing.assert_close(model(x), expected)
    del model[0].forward
    assert nt.unpatch(model) == nt.PatchReport(replaced={"0": "LlamaNorm"})


def test_a_training_call_leaves_the_gradients_of_an_earlier_evaluation():
    module, x = nt.BatchNorm1d(3), (torch.randn(5, 3) * 4).requires_grad_()
    inputs = [x, *module.parameters()]
    expected = torch.autograd.grad(module.eval()(x).square().sum(), inputs)
    y = module(x)
    module.train()(x)
    torch.testing.assert_close(torch.autograd.grad(y.square().sum(), inputs), expected)


@pytest.mark.filterwarnings("ignore:Lazy modules")
def test_a_lazy_batch_norm_is_not_converted():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.LazyBatchNorm1d())
    with pytest.raises(ValueError, match="'1' is lazy"):
        nt.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(model[0]) is nn.BatchNorm1d


@pytest.mark.filterwarnings("ignore:.*nested tensor")
def test_nested_tensors_go_to_the_original_forward():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    model.layers[0].linear1.register_forward_hook(lambda *_: None)  # Leaves the fused path.
    x, mask = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=mask)
        nt.patch(model)
        assert torch.equal(model(x, src_key_padding_mask=mask), expected)
    with pytest.raises(TypeError, match="input is a nested tensor"):
        nt.layer_norm(torch.nested.nested_tensor(list(x)), (8,))


def test_a_patched_model_can_be_traced_by_fx():
    model = nn.Sequential(nn.BatchNorm1d(8), nn.InstanceNorm1d(8), nn.BatchNorm1d(8), LlamaNorm(8))
    model[2].register_forward_hook(lambda module, inputs, y: y + 1)
    x = torch.randn(2, 8, 8)
    expected = model(x)
    nt.patch(model)
    traced = torch.fx.symbolic_trace(model)
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == [
        "0",
        "1",
        "3",
    ]
    torch.testing.assert_close(traced(x), expected)
