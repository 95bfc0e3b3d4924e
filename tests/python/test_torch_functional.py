"""`normkit.torch`'s functions and their gradients, against PyTorch's in float64."""

import inspect
import itertools
import sys
from functools import partial

import numpy as np
import pytest
from libraries import run_script
from torch_cases import (
    CASES,
    PYTORCH,
    F,
    as_tuple,
    assert_within_rounding,
    exactly,
    results_and_gradients,
    torch,
)

import normkit.torch as nt

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
NAMES = [name for name in vars(PYTORCH) if hasattr(F, name)]


@pytest.mark.parametrize("name", NAMES)
def test_the_signatures_are_pytorchs(name):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind != each.KEYWORD_ONLY]

    assert positional(getattr(nt, name)) == positional(getattr(F, name))


@each_case
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_results_and_gradients_are_pytorchs(torch_device, case, dtype):
    tensors = case.tensors(torch_device, getattr(torch, dtype))
    found = results_and_gradients(partial(case.call, nt), tensors)
    assert {each.dtype for each in found} == {tensors[0].dtype}
    assert_within_rounding(found, exactly(partial(case.call, PYTORCH), tensors))


@each_case
def test_gradcheck(torch_device, case):
    tensors = case.tensors(torch_device, torch.float64)
    assert torch.autograd.gradcheck(partial(case.call, nt), tensors, fast_mode=True)


@each_case
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_a_call_without_gradients_gives_the_same_bits(torch_device, case, mode):
    tensors = case.tensors(torch_device, torch.float32)
    recorded = as_tuple(case.call(nt, *tensors))
    with getattr(torch, mode)():
        plain = as_tuple(case.call(nt, *tensors))
    for one, other in zip(plain, recorded, strict=True):
        assert not one.requires_grad
        assert torch.equal(one, other)
        assert one.stride() == other.stride()


@each_case
def test_any_one_gradient_can_be_asked_for_alone(torch_device, case):
    tensors = case.tensors(torch_device, torch.float32)
    whole = torch.autograd.grad(as_tuple(case.call(nt, *tensors))[0].square().sum(), tensors)
    for place, expected in enumerate(whole):
        alone = [each.detach().requires_grad_(i == place) for i, each in enumerate(tensors)]
        as_tuple(case.call(nt, *alone))[0].square().sum().backward()
        torch.testing.assert_close(alone[place].grad, expected)


@each_case
def test_dy_may_have_any_layout_and_is_not_overwritten(torch_device, case):
    tensors = case.tensors(torch_device, torch.float32)
    y = as_tuple(case.call(nt, *tensors))[0]
    order = list(reversed(range(y.dim())))
    for dy in (
        torch.randn(y.shape[::-1], device=torch_device).permute(order),
        torch.randn((*y.shape, 3), device=torch_device)[..., 1],
        torch.tensor(1.5, device=torch_device).expand(y.shape),
    ):
        before = dy.clone(memory_format=torch.contiguous_format)
        found = torch.autograd.grad(y, tensors, dy, retain_graph=True)
        assert torch.equal(dy, before)
        torch.testing.assert_close(
            found, torch.autograd.grad(y, tensors, before, retain_graph=True)
        )


@each_case
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_autocast_gives_pytorchs_types(torch_device, case, dtype):
    tensors = case.tensors(torch_device, getattr(torch, dtype))
    with torch.autocast(torch_device, torch.bfloat16):
        found = results_and_gradients(partial(case.call, nt), tensors)
        expected = as_tuple(case.call(PYTORCH, *tensors))
    assert [each.dtype for each in found] == [each.dtype for each in (*expected, *tensors)]
    assert_within_rounding(found, exactly(partial(case.call, PYTORCH), tensors))


@each_case
def test_an_empty_batch_has_zero_parameter_gradients(torch_device, case):
    first = case.shapes[0]
    tensors = [
        each.detach()[:, :0] if case is CASES["layer_norm-transposed"] else each.detach()[:0]
        for each in case.tensors(torch_device, torch.float32)[: case.shapes.count(first)]
    ]
    parameters = case.tensors(torch_device, torch.float32)[len(tensors) :]
    y = as_tuple(case.call(nt, *[each.requires_grad_() for each in tensors], *parameters))[0]
    y.sum().backward()
    assert y.numel() == 0
    assert all(not each.grad.any() for each in (*tensors, *parameters))


def test_float32_parameters_serve_16_bit_input(torch_device):
    case = CASES["layer_norm"]
    x, weight, bias = case.tensors(torch_device, torch.float32)
    tensors = [x.detach().bfloat16().requires_grad_(), weight, bias]
    found = results_and_gradients(partial(case.call, nt), tensors)
    assert [each.dtype for each in found] == [torch.bfloat16] * 2 + [torch.float32] * 2
    assert_within_rounding(found, exactly(partial(case.call, PYTORCH), tensors))


def test_bfloat16_bias_gradients_count_every_row(torch_device):
    x = torch.randn(8192, 64, device=torch_device, dtype=torch.bfloat16)
    bias = x.new_zeros(64, requires_grad=True)
    nt.layer_norm(x, (64,), x.new_ones(64), bias).sum().backward()
    assert bias.grad.tolist() == [8192] * 64


def test_rows_of_one_element_have_a_zero_weight_gradient(torch_device):
    x = (torch.randn(100, 1, device=torch_device) * 1e4).requires_grad_()
    weight = x.new_ones(1, requires_grad=True)
    nt.layer_norm(x, (1,), weight).backward(torch.randn_like(x))
    assert not weight.grad.any()
    assert not x.grad.any()


@pytest.mark.parametrize("name", ["layer_norm", "group_norm", "batch_norm-training"])
def test_gradients_stay_accurate_at_a_mean_of_a_million(torch_device, name):
    case = CASES[name]
    x, *parameters = case.tensors(torch_device, torch.float32)
    moved = (x.detach() + 1e6).requires_grad_()
    found = results_and_gradients(partial(case.call, nt), [moved, *parameters])
    assert_within_rounding(found, exactly(partial(case.call, PYTORCH), [x, *parameters]))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_the_default_rms_eps_is_pytorchs(torch_device, dtype):
    x = torch.full((2, 8), 2.0**-12, dtype=getattr(torch, dtype), device=torch_device)
    torch.testing.assert_close(nt.rms_norm(x, (8,)), F.rms_norm(x, (8,)))
    torch.testing.assert_close(nt.rms_norm(x.requires_grad_(), (8,)), F.rms_norm(x, (8,)))


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_running_statistics_follow_pytorchs_rule(torch_device, name):
    x = torch.randn(4, 3, 5, device=torch_device) + 2
    own, theirs = ([x.new_ones(3), x.new_ones(3)] for _ in range(2))
    getattr(nt, name)(x, *own, None, None, True, 0.3)
    getattr(F, name)(x, *theirs, None, None, True, 0.3)
    torch.testing.assert_close(own, theirs)


def test_the_sum_of_a_fused_add_can_be_used_alone(torch_device):
    x, residual = (torch.randn(2, 8, device=torch_device, requires_grad=True) for _ in range(2))
    nt.add_rms_norm(x, residual, (8,))[1].sum().backward()
    assert x.grad.tolist() == residual.grad.tolist() == [[1] * 8] * 2


def test_an_input_changed_before_the_backward_pass_is_noticed():
    x = torch.randn(2, 8, requires_grad=True) * 2
    y = nt.layer_norm(x, (8,))
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nt.layer_norm(x, (5,)), ValueError, r"normalized_shape is \(5,\)"),
        (lambda x: nt.layer_norm(x, (4,), x[0]), ValueError, r"weight has shape \(6, 4\)"),
        (lambda x: nt.rms_norm(x.long(), (4,)), TypeError, "input has dtype torch.int64"),
        (lambda x: nt.layer_norm(x.numpy(), (4,)), TypeError, "input has type ndarray"),
        (lambda x: nt.layer_norm(x, (4,), eps=-1), ValueError, "eps"),
        (lambda x: nt.add_rms_norm(x, x[0], (4,)), ValueError, "residual has shape"),
        (lambda x: nt.group_norm(x, 4), ValueError, "groups"),
        (lambda x: nt.batch_norm(x, None, None), ValueError, "running_var are None"),
        (lambda x: nt.batch_norm(x[:1, :, 0], None, None, training=True), ValueError, "than 1"),
        (lambda x: nt.normalize(x, 3), ValueError, "p is 3"),
        (lambda x: nt.normalize(x, dim=3), ValueError, "^normalize: dim is 3"),
        (lambda x: nt.normalize(x, dim=(0, -3)), ValueError, "^normalize: dim is"),
        (lambda x: nt.normalize(x, dim=0.0), TypeError, "^normalize: dim has type float"),
        (lambda x: nt.normalize(x, eps=-1), ValueError, "^normalize: eps is -1"),
        (lambda x: nt.local_response_norm(x, 2, k=-1), ValueError, "^local_response_norm: k is"),
        (lambda x: nt.layer_norm(x.to_sparse(), (4,)), TypeError, "input is .*sparse"),
        (lambda x: nt.rms_norm(x, (4,), x[0, 0].to_sparse()), TypeError, "weight is .*sparse"),
        (
            lambda x: torch.ops.normkit.instance_norm(x, x[0, :, 0].to("meta"), None, 0.1),
            ValueError,
            "on cpu and meta",
        ),
    ],
)
def test_bad_input_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(2, 6, 4))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if len(case.shapes) > 1])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_meta_tensor_among_real_ones_is_refused(name, requires_grad):
    *real, last = CASES[name].tensors("cpu", torch.float32, requires_grad)
    with pytest.raises(ValueError, match="is on meta, but input is on cpu"):
        CASES[name].call(nt, *real, last.to("meta"))


def test_numbers_may_be_numpys_or_tensors():
    x, eps = torch.randn(2, 6, 4), torch.tensor(0.5)
    for call in (
        lambda f: f.normalize(x, dim=np.int64(0), eps=eps),
        lambda f: f.normalize(x, dim=[np.int32(0), 2]),
        lambda f: f.layer_norm(x, (4,), eps=eps),
        lambda f: f.rms_norm(x, (4,), eps=eps),
        lambda f: f.group_norm(x, np.int64(2), eps=eps),
        lambda f: f.instance_norm(x, eps=eps),
        lambda f: f.batch_norm(x, x.new_zeros(6), x.new_ones(6), eps=eps),
        lambda f: f.batch_norm(x, x.new_zeros(6), x.new_ones(6), None, None, True, eps, eps),
        lambda f: f.local_response_norm(x, 3, eps, eps, eps),
    ):
        torch.testing.assert_close(call(nt), call(F))


LAYOUT_CALLS = {
    "layer_norm": lambda f, x: f.layer_norm(x, (5,)),
    "group_norm": lambda f, x: f.group_norm(x, 2),
    "instance_norm": lambda f, x: f.instance_norm(x),
    "batch_norm-training": lambda f, x: f.batch_norm(x, None, None, training=True),
    "batch_norm-given": lambda f, x: f.batch_norm(x, x.new_zeros(4), x.new_ones(4)),
    "rms_norm": lambda f, x: f.rms_norm(x, (5,)),
}


@pytest.mark.parametrize("name", ["group_norm", "batch_norm-training"])
@pytest.mark.parametrize("shape", [(1, 4, 3, 5), (2, 4, 1, 5)])
def test_an_axis_of_one_element_counts_for_the_layout_as_in_pytorch(name, shape):
    for order in itertools.permutations(range(4)):
        x = torch.randn([shape[axis] for axis in order]).permute([*map(order.index, range(4))])
        ours, theirs = (LAYOUT_CALLS[name](f, x).squeeze().stride() for f in (nt, F))
        assert ours == theirs, x.stride()


@pytest.mark.parametrize("name", LAYOUT_CALLS)
def test_results_have_pytorchs_strides_on_either_route(torch_device, name):
    call, shape = LAYOUT_CALLS[name], (2, 4, 3, 5)
    # In the other orders, PyTorch's choice depends on its release and on the kernel that it picks.
    is_settled = torch_device == "cpu" and name != "rms_norm"
    orders = itertools.permutations(range(4)) if is_settled else [(0, 1, 2, 3), (0, 2, 3, 1)]
    for order, step in itertools.product(orders, (1, 2)):
        stored = torch.randn(*[shape[axis] for axis in order], step, device=torch_device)[..., 0]
        x = stored.permute([order.index(axis) for axis in range(4)])
        plain, expected, recorded = call(nt, x), call(F, x), call(nt, x.requires_grad_())
        assert plain.stride() == recorded.stride() == expected.stride()
        assert torch.equal(plain, recorded)


@pytest.mark.parametrize("name", ["layer_norm", "instance_norm", "group_norm", "batch_norm"])
def test_a_large_permuted_input_is_not_copied(torch_device, name):
    shape = (4, 24, 19, 40) if name.startswith(("layer", "inst")) else (8, 181, 40)
    stored = torch.randn(shape, device=torch_device)
    x = stored.movedim(*((1, -1) if name == "layer_norm" else (-1, 1))).requires_grad_()

    def call(f, x):
        if name == "batch_norm":
            return f.batch_norm(x, None, None, training=True)
        return getattr(f, name)(x, *{"layer_norm": [(24,)], "group_norm": [2]}.get(name, []))

    found = results_and_gradients(partial(call, nt), [x])
    assert found[0].is_contiguous()
    assert torch_device != "cpu" or call(F, x).is_contiguous()
    assert found[0].grad_fn.next_functions[0][0].variable is x
    assert found[1].stride() == x.stride()
    assert_within_rounding(found, exactly(partial(call, F), [x]))


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 3), (2, 3, 0)])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_takes_any_empty_input(torch_device, shape, training):
    x, weight = (torch.ones(n, device=torch_device, requires_grad=True) for n in (shape, 3))
    mean, variance = x.new_zeros(3), x.new_ones(3)
    y = nt.batch_norm(x, mean, variance, weight, None, training, dtype=torch.float16)
    y.sum().backward()
    assert (y.shape, y.dtype, x.grad.shape) == (shape, torch.float16, shape)
    assert [each.tolist() for each in (weight.grad, mean, variance)] == [[0] * 3, [0] * 3, [1] * 3]


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("name", ["rms_norm", "add_rms_norm"])
def test_rms_norm_has_pytorchs_type_beside_any_weight(torch_device, name):
    types = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    for x_type, weight_type in itertools.product(types, repeat=2):
        x = torch.randn(2, 8, device=torch_device, dtype=x_type)
        arguments = (*[x] * (1 + ("add" in name)), (8,), x.new_ones(8, dtype=weight_type))
        found, expected = (as_tuple(getattr(f, name)(*arguments)) for f in (nt, PYTORCH))
        assert [each.dtype for each in found] == [each.dtype for each in expected]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_16_bit_input_of_rms_norm_may_be_changed_in_place(dtype, order):
    def block(f, x, weight, add):
        h = x.permute(order) * 1
        return add(h, f.rms_norm(h, (8,), weight, 1e-6))

    tensors = [torch.randn(n, dtype=dtype, requires_grad=True) for n in ((8, 8), 8)]
    results_and_gradients(partial(block, F, add=torch.Tensor.add_), tensors)
    found, expected = (
        results_and_gradients(partial(block, nt, add=add), tensors)
        for add in (torch.Tensor.add_, torch.add)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("kept_as", ["bfloat16", "float32", "float64"])
def test_running_statistics_have_the_same_bits_on_either_route(torch_device, name, dtype, kept_as):
    x = torch.randn(4, 9, 5, device=torch_device).to(getattr(torch, dtype))
    outcomes = []
    for requires_grad in (False, True):
        running = [x.new_ones(9, dtype=getattr(torch, kept_as)) for _ in range(2)]
        y = getattr(nt, name)(x.requires_grad_(requires_grad), *running, None, None, True, 0.7)
        assert all(each._version == 0 for each in running)
        outcomes.append([y, *running])
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    mean = 0.3 + 0.7 * x.detach().double().mean((0, 2))
    torch.testing.assert_close(running[0].double(), mean, rtol=0, atol=0.01)


def test_a_refused_batch_leaves_the_running_statistics():
    mean, variance = torch.zeros(6), torch.ones(6)
    with pytest.raises(ValueError, match="weight"):
        nt.batch_norm(torch.randn(2, 6, 4), mean, variance, torch.ones(5), training=True)
    assert (mean.tolist(), variance.tolist()) == ([0] * 6, [1] * 6)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's list of a process's threads")
def test_cpu_calls_start_no_threads_beside_pytorchs():
    finished = run_script("""
        import os, torch, normkit, normkit.torch as nt
        normkit.set_num_threads(8)
        torch.set_num_threads(1)
        x = torch.randn(1024, 1024, requires_grad=True)
        gradients = []
        for threads in (1, 3):
            torch.set_num_threads(threads)
            dy = x.detach() + 1
            x.sum().backward()
            before = len(os.listdir("/proc/self/task"))
            gradients += torch.autograd.grad(nt.layer_norm(x, (1024,)), x, dy)
            print(len(os.listdir("/proc/self/task")) - before)
        print(torch.equal(*gradients))
    """)
    assert finished.stdout.split() == ["0", "0", "True"]
