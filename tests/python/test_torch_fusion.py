"""The keywords for a norm's neighbours, against the formula spelled out in float64."""

import io
from functools import partial

import pytest
from torch_cases import (
    CASES,
    F,
    as_tuple,
    assert_within_rounding,
    exactly,
    pattern_like,
    results_and_gradients,
    torch,
)
from torch_fused_cases import COMPOSED, FUSED

import normkit
import normkit.torch as nt

# PyTorch's compiler uses parts of PyTorch that are deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
each_case = pytest.mark.parametrize("case", FUSED.values(), ids=FUSED)


class OperatorNames(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "normkit":
            self.names.append(operator.name().removeprefix("normkit::"))
        return operator(*arguments, **(options or {}))


@pytest.fixture
def saving_everywhere():
    """The CPU's kernels check saved statistics, although they don't read them."""
    normkit._native.TORCH_SAVING_DEVICES.append("cpu")
    yield
    normkit._native.TORCH_SAVING_DEVICES.remove("cpu")


@each_case
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_results_and_gradients_are_the_formulas(torch_device, case, dtype):
    tensors = case.tensors(torch_device, getattr(torch, dtype))
    found = results_and_gradients(partial(case.call, nt), tensors)
    assert {each.dtype for each in found} == {tensors[0].dtype}
    assert_within_rounding(found, exactly(partial(case.call, COMPOSED), tensors))


@each_case
def test_each_direction_is_one_call_on_any_route(torch_device, case):
    tensors = case.tensors(torch_device, torch.float32)
    direct = results_and_gradients(partial(case.call, nt), tensors)
    with OperatorNames() as calls:
        dispatched = results_and_gradients(partial(case.call, nt), tensors)
    assert [name.endswith("_backward") for name in calls.names] == [False, True]
    torch.testing.assert_close(dispatched, direct)
    with torch.inference_mode():
        torch.testing.assert_close(as_tuple(case.call(nt, *tensors))[0], direct[0])


@each_case
def test_any_one_gradient_of_any_one_result_can_be_asked_for(torch_device, case):
    tensors = case.tensors(torch_device, torch.float64)
    for place in range(len(tensors)):
        alone = [each.detach().requires_grad_(i == place) for i, each in enumerate(tensors)]
        pairs = zip(*[as_tuple(case.call(f, *alone)) for f in (nt, COMPOSED)], strict=True)
        for pair in pairs:
            if pair[1].requires_grad:
                dy, leaf = pattern_like(pair[1]), alone[place]
                found = [torch.autograd.grad(y, leaf, dy, retain_graph=True) for y in pair]
                torch.testing.assert_close(*found)


@each_case
def test_gradcheck_of_both_modes_and_two_orders(torch_device, case):
    call, tensors = partial(case.call, nt), case.tensors(torch_device, torch.float64)
    tensors = [(each.detach() + 1 / 32).requires_grad_() for each in tensors]  # Off the corners.
    options = {"fast_mode": True, "check_undefined_grad": False}
    assert torch.autograd.gradcheck(call, tensors, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(call, tensors, check_fwd_over_rev=True, **options)


@each_case
def test_transforms_are_the_formulas(torch_device, case):
    tensors = tuple(case.tensors(torch_device, torch.float64, requires_grad=False))
    stacked = [torch.stack([each, each.flip(-1) / 2]) for each in tensors]

    def outcomes(functions):
        def loss(*tensors):
            return sum(each.sin().sum() for each in as_tuple(case.call(functions, *tensors)))

        gradient = torch.func.grad(loss, tuple(range(len(tensors))))
        leaves = [each.clone().requires_grad_() for each in tensors]
        y = as_tuple(case.call(functions, *leaves))[0]
        upstream = torch.stack([pattern_like(y), pattern_like(y, 3)])
        return (
            torch.vmap(loss)(*stacked),
            torch.vmap(gradient)(*stacked),
            torch.func.jvp(gradient, tensors, tuple(map(pattern_like, tensors))),
            torch.vmap(lambda dy: torch.autograd.grad(y, leaves, dy, retain_graph=True))(upstream),
        )

    torch.testing.assert_close(outcomes(nt), outcomes(COMPOSED))


def test_a_tensor_in_several_places_has_each_gradient_once(torch_device):
    def derivatives(functions, x):
        y, total = functions.add_rms_norm(x, x, (8,), x[0], 1e-6, x_scale=x, scale=x, shift=x)
        (dx,) = torch.autograd.grad((y * total).sum(), x, create_graph=True)
        return dx, torch.autograd.grad(dx.square().sum(), x)

    x = torch.randn(3, 8, device=torch_device, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(derivatives(nt, x), derivatives(COMPOSED, x))


@pytest.mark.parametrize("name", ["add_layer_norm", "add_rms_norm"])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_float32_stream_beside_16_bits(torch_device, name, dtype):
    x, residual, weight = CASES["add_rms_norm"].tensors(torch_device, torch.float32, False)
    tensors = [each.requires_grad_() for each in (x.bfloat16(), residual + 1000, weight.bfloat16())]

    def call(functions, x, residual, weight, **keywords):
        eps = (None, 1e-6) if name == "add_layer_norm" else (1e-6,)
        return getattr(functions, name)(x, residual, (16,), weight, *eps, **keywords)

    found = results_and_gradients(partial(call, nt, dtype=dtype), tensors)
    types = [dtype or torch.float32, torch.float32, *[each.dtype for each in tensors]]
    assert [each.dtype for each in found] == types
    assert found[0].grad_fn.next_functions[0][0].variable is tensors[0]  # No cast came first.
    assert_within_rounding(found, exactly(partial(call, COMPOSED), tensors))


@pytest.fixture
def one_rank():
    distributed = torch.distributed
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("name", ["sharded_layer_norm", "sharded_rms_norm", "sync_batch_norm"])
def test_a_split_norm_takes_operands(name):
    torch.manual_seed(0)

    def call(functions, x, scale, shift):
        keywords = {"scale": nt.Operand(scale, 1), "shift": shift, "activation": "silu"}
        arguments = (None, None) if "batch" in name else ((16,), None)
        if functions is nt:
            return getattr(nt, name)(x, *arguments, eps=0.01, **keywords)
        keywords |= {"training": True} if "batch" in name else {}
        return getattr(COMPOSED, name.partition("_")[2])(x, *arguments, eps=0.01, **keywords)

    tensors = FUSED["gate-first"].tensors("cpu", torch.bfloat16)
    found = results_and_gradients(partial(call, nt), tensors)
    assert_within_rounding(found, exactly(partial(call, COMPOSED), tensors))


def test_autocast_gives_the_plain_calls_type(torch_device):
    x = torch.randn(2, 8, 8, device=torch_device).bfloat16()
    with torch.autocast(torch_device, torch.bfloat16):
        for name, argument in (("layer_norm", (8,)), ("group_norm", 2), ("normalize", 2)):
            expected = getattr(F, name)(x, argument)
            torch.testing.assert_close(getattr(nt, name)(x, argument, scale=1.0), expected)


class EveryCase(torch.nn.Module):
    def forward(self, *tensors):
        remaining, results = list(tensors), []
        for case in FUSED.values():
            results += as_tuple(case.call(nt, *[remaining.pop(0) for _ in case.shapes]))
        return tuple(results)


@pytest.mark.usefixtures("saving_everywhere")
@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@pytest.mark.parametrize(
    "route",
    [
        "exported",
        *[pytest.param(each, marks=pytest.mark.slow) for each in ("aot_eager", "inductor")],
    ],
)
def test_every_case_is_one_graph(torch_device, route):
    tensors = [
        each for case in FUSED.values() for each in case.tensors(torch_device, torch.float32)
    ]
    if route == "exported":
        torch.export.save(torch.export.export(EveryCase(), tuple(tensors)), saved := io.BytesIO())
        graph = torch.export.load(io.BytesIO(saved.getvalue())).module()
    else:
        graph = torch.compile(EveryCase(), fullgraph=True, backend=route)
    found, expected = (results_and_gradients(each, tensors) for each in (graph, EveryCase()))
    torch.testing.assert_close(found, expected)


def test_new_lengths_need_no_new_graph(torch_device):
    def block(functions, x, residual, gate):
        return functions.add_layer_norm(x, residual, (8,), x_scale=gate, scale=nt.Operand(gate, 1))

    compiled = torch.compile(partial(block, nt), fullgraph=True, dynamic=True, backend="aot_eager")
    for samples, tokens in ((2, 3), (5, 7)):
        shapes = [(samples, tokens, 8)] * 2 + [(samples, 1, 8)]
        tensors = [torch.randn(each, device=torch_device, requires_grad=True) for each in shapes]
        with torch._dynamo.config.patch(error_on_recompile=samples == 5):
            found = results_and_gradients(compiled, tensors)
        assert_within_rounding(found, exactly(partial(block, COMPOSED), tensors))


@pytest.mark.usefixtures("saving_everywhere")
@pytest.mark.parametrize(
    "name", ["group_norm", "group_norm-silu-nhwc", "instance_norm", "batch_norm-training", "resnet"]
)
def test_the_backward_pass_gets_the_forward_calls_statistics(torch_device, name):
    case = (CASES | FUSED)[name]
    x, *others = case.tensors(torch_device, torch.float32)
    tensors = [(x.detach() + 1e6).requires_grad_(), *others]
    found = results_and_gradients(partial(case.call, nt), tensors)
    assert_within_rounding(found, exactly(partial(case.call, COMPOSED), [x, *others]))

    y = case.call(nt, *tensors)  # It keeps its step's tensors alive.
    step = y.grad_fn
    statistics = step.saved_tensors[-1] if name in FUSED else step.options[-1]
    groups = tensors[0].detach().double()
    is_of_batch = statistics.dim() == 2
    groups = (groups.transpose(0, 1) if is_of_batch else groups).reshape(*statistics.shape[1:], -1)
    variance, mean = torch.var_mean(groups, -1, correction=0)
    expected = torch.stack([mean, variance if is_of_batch else (variance + 1e-5).rsqrt()])
    torch.testing.assert_close(statistics, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("route", ["plain", "intercepted", "compiled", "float64"])
def test_running_statistics_follow_a_batch_with_neighbours(torch_device, route):
    dtype = torch.float64 if route == "float64" else torch.float32
    x, shortcut = torch.randn(2, 4, 3, 5, device=torch_device, dtype=dtype, requires_grad=True)
    own, theirs = ([x.new_ones(3), x.new_ones(3)] for _ in range(2))
    call = partial(nt.batch_norm, training=True, shift=shortcut, activation="relu")
    if route == "compiled":
        call = torch.compile(call, fullgraph=True, backend="aot_eager")
    with OperatorNames() if route == "intercepted" else torch.enable_grad():
        y = call(x, *own)
    expected = (F.batch_norm(x, *theirs, training=True) + shortcut).relu()
    torch.testing.assert_close([y, *own], [expected, *theirs])


def test_a_graph_leaves_running_statistics_to_the_kernel(torch_device):
    x = torch.randn(4, 3, device=torch_device)
    graph = torch.export.export(nt.BatchNorm1d(3, device=torch_device), (x,)).graph
    called = [str(node.target) for node in graph.nodes if node.op == "call_function"]
    assert [name.split(".")[1] for name in called if "getitem" not in name] == [
        *("require_updatable", "updating_batch_norm", "add_")
    ]


QUANTIZERS = [
    nt.Quantize("int8", keep=True),
    nt.Quantize(torch.float8_e4m3fn, block=32),
    nt.Quantize("float8_e5m2", block=None, scale=0.25),
]


def quantized_calls(functions, x, residual, weight, quantize):
    shape = [(40,)] if functions is nt else []
    pair = functions.add_rms_norm(x, residual, *shape, weight, eps=1e-6, quantize=quantize)
    rows = functions.layer_norm(x, *shape, weight, shift=residual, quantize=quantize)
    normalize = partial(nt.normalize, dim=-1) if functions is nt else normkit.lp_normalize
    return [*pair[0], pair[1], *rows, *normalize(x, quantize=quantize)]


@pytest.mark.parametrize("quantize", QUANTIZERS, ids=["rows", "blocks", "given"])
@pytest.mark.parametrize("route", ["plain", pytest.param("compiled", marks=pytest.mark.slow)])
def test_quantizing_has_the_bits_of_the_plain_operators(torch_device, quantize, route):
    x, residual = torch.randn(2, 3, 40, device=torch_device).bfloat16()
    tensors, call = (x, residual, x[0] + 1), partial(quantized_calls, nt)
    if route == "compiled":
        call = torch.compile(call, fullgraph=True, backend="aot_eager")
    found = call(*tensors, quantize)
    if quantize.scale is not None:
        quantize = quantize._replace(scale=torch.tensor(quantize.scale, device=torch_device))
    for one, other in zip(found, quantized_calls(normkit, *tensors, quantize), strict=True):
        assert (one is None and other is None) or (
            one.dtype == other.dtype and torch.equal(one.float(), other.float())
        )


def test_quantizing_says_that_it_has_no_gradient():
    x, weight, quantize = torch.ones(2, 8), torch.ones(8, requires_grad=True), nt.Quantize("int8")
    with pytest.raises(ValueError, match="quantize has no gradient, but weight requires one"):
        nt.rms_norm(x, (8,), weight, quantize=quantize)
    with pytest.raises(NotImplementedError, match="has no derivative"):
        torch.func.jvp(lambda x: nt.rms_norm(x, (8,), quantize=quantize).scales, (x,), (x,))
    with torch.no_grad():
        assert nt.rms_norm(x, (8,), weight, quantize=quantize).values.tolist() == [[127] * 8] * 2


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"scale": torch.ones(3, 2, 8)}, ValueError, r"scale has shape \(3, 2, 8\)"),
        ({"shift": "1"}, TypeError, "shift has type str"),
        ({"x_scale": torch.ones(8).long()}, TypeError, "x_scale has dtype torch.int64"),
        ({"scale": torch.ones(8, device="meta")}, ValueError, "scale is on meta"),
        ({"scale": nt.Operand(1.0, activation="elu")}, ValueError, "scale_activation is 'elu'"),
        ({"rope": (1, 2)}, TypeError, "rope has type tuple"),
        ({"rope": nt.Rope(torch.ones(5), torch.ones(5))}, ValueError, "at most half"),
        ({"quantize": nt.Quantize("int4")}, ValueError, "quantize.dtype is 'int4'"),
        ({"quantize": nt.Quantize("int8", block=None)}, ValueError, "quantize.block is None"),
        ({"quantize": nt.Quantize("int8", block=48)}, ValueError, "block is 48"),
    ],
)
def test_a_bad_keyword_is_refused_by_name(keywords, error, message):
    with pytest.raises(error, match=message):
        nt.layer_norm(torch.ones(2, 8), (8,), **keywords)


@pytest.mark.parametrize("name", ["layer_norm", "batch_norm"])
def test_float64_sums_keep_their_bound_over_many_equal_terms(torch_device, name):
    x = torch.randn(200_000, 16, dtype=torch.float64, device=torch_device, requires_grad=True)
    weight, bias = (x.new_ones(16).requires_grad_() for _ in range(2))
    arguments = [(16,), weight, bias] if name == "layer_norm" else [None, None, weight, bias, True]
    getattr(nt, name)(x, *arguments, scale=x.new_full((), 2)).backward(torch.full_like(x, 0.1))
    torch.testing.assert_close(bias.grad, torch.full_like(bias, 40_000), rtol=2e-15, atol=0)
    if name == "batch_norm":  # Equal terms cancel against their mean.
        assert x.grad.abs().max() < 2e-15
