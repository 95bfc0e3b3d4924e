"""`normkit.torch` under torch.compile, in CUDA graphs and on streams."""

from functools import partial

import pytest
from needs import require_torch_with_cuda
from torch_cases import CASES, results_and_gradients, torch
from torch_fused_cases import FUSED

import normkit.torch as nt

# PyTorch's compiler uses parts of PyTorch that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class OperatorCalls(torch.utils._python_dispatch.TorchDispatchMode):
    """Keeps the first call of each of normkit's operators."""

    def __init__(self):
        super().__init__()
        self.first = {}

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "normkit":
            self.first.setdefault(operator, arguments)
        return operator(*arguments, **(options or {}))


def a_call_of_every_operator(device):
    with OperatorCalls() as calls:
        for case in (*CASES.values(), *FUSED.values()):
            results_and_gradients(partial(case.call, nt), case.tensors(device, torch.float32))
        x = torch.randn(3, 8, device=device)
        operators = torch.ops.normkit
        mean, variance = operators.moments(x, [1])
        operators.batch_norm_training(x, None, None, 1e-5)
        operators.require_updatable("batch_norm", x.device, x, x[0] + 1, x[0] + 2, None, None)
        operators.merge_moments(mean, variance, mean.new_ones(3))
        operators.normalize(x, x[0], None, mean, variance, [1], 1e-5)
        operators.normalize_backward_sums(x, x, x[0], mean, variance, [1], 1e-5, [True] * 4)
        operators.normalize_backward(x, x, None, mean, variance, mean, mean, [1], 1e-5)
        quantize = nt.Quantize("int8", keep=True)
        nt.normalize(x, quantize=quantize)
        for name in ("layer_norm", "rms_norm"):
            getattr(nt, name)(x, (8,), quantize=quantize)
            getattr(nt, f"add_{name}")(x, x + 1, (8,), quantize=quantize)
        parameters, running = [None] * 6, (x[0] + 1, x[0] + 2)
        options = (1e-5, None, 0.01, None, 0.0, None, 0.0, None)
        operators.updating_batch_norm(x, *parameters, *options, True, *running, 0.1, None)
    registered = {name for name in torch._C._dispatch_get_all_op_names() if "normkit::" in name}
    assert {operator.name() for operator in calls.first} == registered
    return calls.first.items()


@pytest.mark.parametrize(
    "checks",
    [
        ("test_schema", "test_autograd_registration", "test_faketensor"),
        pytest.param(("test_aot_dispatch_dynamic",), marks=pytest.mark.slow),
    ],
    ids=["eager", "traced"],
)
def test_every_operator_passes_opcheck(torch_device, checks):
    for operator, arguments in a_call_of_every_operator(torch_device):
        is_forward = "backward" not in operator.name()
        torch.library.opcheck(
            operator,
            [
                each.detach().requires_grad_(each.requires_grad and is_forward)
                if isinstance(each, torch.Tensor)
                else each
                for each in arguments
            ],
            test_utils=checks,
        )


@pytest.mark.parametrize("name", ["moments", "normalize"])
def test_an_operator_without_derivatives_drops_no_tangent(torch_device, name):
    x = torch.randn(3, 8, device=torch_device)
    others = (None, None, x[:, :1].double(), x[:, :1].double().abs(), [1], 1e-5)
    operator = getattr(torch.ops.normkit, name)
    with pytest.raises(NotImplementedError, match="has no derivative"):
        torch.func.jvp(lambda x: operator(x, *([[1]] if name == "moments" else others)), (x,), (x,))


def every_case(*tensors):
    remaining = list(tensors)
    results = []
    for case in CASES.values():
        found = case.call(nt, *[remaining.pop(0) for _ in case.shapes])
        results += found if isinstance(found, tuple) else [found]
    return tuple(results)


def tensors_of_every_case(device):
    return [each for case in CASES.values() for each in case.tensors(device, torch.float32)]


def test_every_function_compiles_into_one_graph(torch_device):
    tensors = tensors_of_every_case(torch_device)
    compiled = torch.compile(every_case, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        results_and_gradients(compiled, tensors), results_and_gradients(every_case, tensors)
    )


def test_compiled_autograd_takes_what_eager_calls_have_recorded(torch_device):
    case = CASES["add_layer_norm"]
    tensors = case.tensors(torch_device, torch.float32)
    loss = case.call(nt, *tensors)[0].sum()
    expected = torch.autograd.grad(loss, tensors, retain_graph=True)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    torch.testing.assert_close([each.grad for each in tensors], list(expected))


def test_a_patched_model_trains_under_inductor_with_dynamic_shapes(torch_device):
    def build():
        torch.manual_seed(1)
        layers = torch.nn.BatchNorm1d(4), torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)
        return torch.nn.Sequential(*layers).to(torch_device)

    original, patched = build(), build()
    nt.patch(patched)
    compiled = torch.compile(patched, fullgraph=True, dynamic=True)
    for batch in (3, 5):
        x = torch.randn(batch, 4, 8, device=torch_device, requires_grad=True)
        torch.testing.assert_close(
            results_and_gradients(compiled, [x]), results_and_gradients(original, [x])
        )
    torch.testing.assert_close(patched.state_dict(), original.state_dict())


def test_a_patched_model_can_be_exported():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(8), torch.nn.LayerNorm(8)).eval()
    x = torch.randn(3, 8)
    expected = model(x)
    nt.patch(model)
    program = torch.export.export(model, (x,))
    assert "normkit.layer_norm" in str(program.graph)
    torch.testing.assert_close(program.module()(x), expected)


def test_both_directions_replay_from_a_cuda_graph():
    require_torch_with_cuda()
    tensors = tensors_of_every_case("cuda")

    def step():
        results = every_case(*tensors)
        gradients = torch.autograd.grad(results, tensors, [each.detach() for each in results])
        return [each.detach() for each in (*results, *gradients)]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    with torch.no_grad():
        for each in tensors:
            each.normal_()
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)


def test_both_directions_run_on_the_current_stream():
    require_torch_with_cuda()
    values, dy = torch.randn(2, 64, 256, device="cuda")

    def step(delay):
        """On any other stream, a kernel would read zeros."""
        x, upstream = torch.zeros_like(values), torch.zeros_like(dy)
        torch.cuda.synchronize()
        torch.cuda._sleep(delay)
        y = nt.layer_norm(x.copy_(values).requires_grad_(), (256,))
        torch.cuda._sleep(delay)
        (dx,) = torch.autograd.grad(y, x, upstream.copy_(dy))
        torch.cuda.synchronize()
        return y, dx

    expected = step(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.testing.assert_close(step(100_000_000), expected, rtol=0, atol=0)
