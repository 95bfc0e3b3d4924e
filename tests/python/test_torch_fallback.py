"""What ran before `patch` runs after it."""

import copy
import warnings

import pytest
from needs import require_package
from spelled_norms import NORMS, SHAPE, WIDTH, module_of, normkit_steps
from torch_cases import torch

import normkit
import normkit.torch as nt
from normkit.torch import _handover

nn = torch.nn


@pytest.fixture(autouse=True)
def _warns_anew():
    _handover.warn_once.cache_clear()


def every_kind():
    return nn.Sequential(
        nn.BatchNorm2d(WIDTH),
        nn.GroupNorm(2, WIDTH),
        nn.InstanceNorm2d(WIDTH, affine=True),
        nn.LocalResponseNorm(3),
        nn.LayerNorm(WIDTH),
        nn.RMSNorm(WIDTH, 1e-5),
        module_of(NORMS["llama"][0]),
    ).eval()


def pair(original):
    model = copy.deepcopy(original)
    assert not nt.patch(model).left
    return original, model


def warned_once(call, text):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        call()
        result = call()
    messages = [str(each.message) for each in said if "normkit" in str(each.message)]
    assert len(messages) == 1
    assert text in messages[0]
    return result


def test_another_device_goes_to_pytorch():
    _, model = pair(every_kind().to("meta"))
    x = torch.empty(SHAPE, device="meta")
    assert not normkit_steps(warned_once(lambda: model(x), "a tensor on meta"))
    assert torch.compile(model, backend="eager", fullgraph=True)(x).shape == SHAPE
    model.to_empty(device="cpu").load_state_dict(every_kind().state_dict())
    assert len(normkit_steps(model(torch.randn(SHAPE)))) == len(model)


def test_a_device_is_usable_only_if_a_kernel_runs_there(monkeypatch):
    def unavailable(x):
        raise RuntimeError("this build has no code for the device")

    with torch._subclasses.FakeTensorMode(), torch.device("meta"):
        assert _handover._try_device.__wrapped__(torch.device("cpu")) is None
    monkeypatch.setattr(normkit, "rms_norm", unavailable)
    assert "has no code" in _handover._try_device.__wrapped__(torch.device("cpu"))


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_other_types_go_to_pytorch():
    original, model = pair(nn.RMSNorm(WIDTH, 1e-5, elementwise_affine=False))
    x = torch.randn(SHAPE, dtype=torch.complex64)
    assert torch.equal(warned_once(lambda: model(x), "torch.complex64"), original(x))
    original, model = pair(module_of(NORMS["gemma"][0]))
    for x in (torch.randint(9, SHAPE), torch.randn(SHAPE).to(torch.float8_e4m3fn)):
        found = warned_once(lambda x=x: model(x), str(x.dtype))
        assert torch.equal(found.float(), original(x).float())


def test_another_p_goes_to_pytorch():
    original = module_of(lambda m, x: nn.functional.normalize(x, m.p))
    original.p = 2
    original, model = pair(original)
    original.p = model.p = 3
    x = torch.randn(SHAPE)
    assert torch.equal(warned_once(lambda: model(x), "must be 1 or 2"), original(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_export_writes_the_originals_nodes(dynamo, tmp_path):
    onnx, _ = require_package("onnx"), require_package("onnxscript")
    original = every_kind()
    if not dynamo:
        del original[5], original[3]  # That exporter lacks RMSNorm, and LRN takes it long.
    x, graphs = torch.randn(SHAPE), []
    for model in pair(original):
        model(x)
        torch.onnx.export(model, (x,), path := tmp_path / "model.onnx", dynamo=dynamo)
        graphs.append([(node.domain, node.op_type) for node in onnx.load(path).graph.node])
    assert graphs[0] == graphs[1]
    assert ("", "LayerNormalization") in graphs[1]


def test_fx_folds_a_batch_norm_into_its_convolution():
    from torch.fx.experimental.optimization import fuse

    stage = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1), nn.BatchNorm2d(WIDTH))
    stage(x := torch.randn(SHAPE))
    original, model = pair(nn.Sequential(stage, nn.ReLU(), nn.BatchNorm2d(WIDTH)).eval())
    fused = fuse(model)
    assert [node.target for node in fused.graph.nodes][1:-1] == ["0.0", "1", "2"]
    torch.testing.assert_close(fused(x), original(x))

    traced = torch.fx.symbolic_trace(model)
    assert type(model[0][1]) is nt.BatchNorm2d
    assert traced.get_submodule("0.1").weight is model[0][1].weight
    assert list(traced.state_dict()) == list(model.state_dict())


@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_a_model_with_accelerates_hooks_is_patched(place, tmp_path):
    accelerate = require_package("accelerate")
    model, x = every_kind(), torch.randn(SHAPE, requires_grad=True)
    expected = model(x)
    places = {name: place if int(name) % 2 else "cpu" for name, _ in model.named_children()}
    places["6"] = place
    accelerate.dispatch_model(model, places, "cpu", offload_dir=tmp_path, force_hooks=True)
    assert "forward" in vars(model[6])
    report = nt.patch(model)
    assert (len(report.replaced), report.left) == (len(model), {})
    assert len(normkit_steps(model(x))) == len(model)
    torch.testing.assert_close(model(x), expected)
    assert not nt.unpatch(model).left
    assert torch.equal(model(x), expected)


@pytest.fixture
def mesh(tmp_path):
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{tmp_path}/ranks", world_size=1, rank=0)
    yield dist.device_mesh.init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@pytest.mark.filterwarnings("error:normkit.torch")
@pytest.mark.parametrize("is_patched_first", [True, False])
def test_unpatch_undoes_what_fsdp2_wrapped(mesh, is_patched_first):
    from torch.distributed.fsdp import FSDPModule, fully_shard

    model = nn.Sequential(nn.LayerNorm(WIDTH), module_of(NORMS["llama"][0]))
    kinds, x = list(map(type, model)), torch.randn(SHAPE, requires_grad=True)
    expected = model(x)
    steps = [nt.patch, lambda model: [fully_shard(each, mesh=mesh) for each in (*model, model)]]
    for step in steps if is_patched_first else reversed(steps):
        step(model)
    y = model(x)
    assert len(normkit_steps(y)) == 2
    y.sum().backward()
    report = nt.unpatch(model)
    assert (list(report.replaced), report.left) == (["0", "1"], {})
    assert [type(each).__bases__ for each in model] == [(FSDPModule, kind) for kind in kinds]
    y = model(x)
    assert torch.equal(y, expected)
    assert not normkit_steps(y)
    y.sum().backward()


def test_per_sample_gradients_of_expanded_weights():
    from torch.nn.utils._per_sample_grad import call_for_per_sample_grads

    models, x = pair(nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(8))), torch.randn(3, 4, 8)
    results = [call_for_per_sample_grads(models[0])(x)]
    with pytest.warns(UserWarning, match="call_for_per_sample_grads"):
        results.append(call_for_per_sample_grads(models[1])(x))
    torch.stack(results).sin().sum().backward()
    torch.testing.assert_close(*([p.grad_sample for p in each.parameters()] for each in models))
