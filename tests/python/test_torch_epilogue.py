"""`activation` and `dtype` in `normkit.torch`."""

import io
from functools import partial

import pytest
from torch_cases import (
    ACTIVATIONS,
    NORMS,
    F,
    as_tuple,
    assert_within_rounding,
    exactly,
    fused,
    results_and_gradients,
    torch,
    with_activation,
)

import normkit.torch as nt

# PyTorch's compiler and loader use parts of PyTorch that are deprecated, and read-only buffers.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:The given buffer is not writable"
)

each_case = pytest.mark.parametrize("case", NORMS.values(), ids=NORMS)


@each_case
def test_every_activation_has_its_gradients(torch_device, case):
    tensors = case.tensors(torch_device, torch.float64)
    # Off the eighths, so that no value lies on ReLU's corner.
    tensors = [each + torch.rand_like(each) / 16 for each in tensors]
    for activation in ACTIVATIONS:
        found = results_and_gradients(partial(case.call, fused(activation)), tensors)
        assert_within_rounding(found, exactly(with_activation(case, activation), tensors))


@each_case
@pytest.mark.parametrize("types", ["bfloat16 float32", "float32 float16"])
def test_y_has_its_own_type_on_every_route(torch_device, case, types):
    x_type, dtype = (getattr(torch, name) for name in types.split())
    tensors = case.tensors(torch_device, x_type)
    function = partial(case.call, fused("silu", dtype))
    found = results_and_gradients(function, tensors)
    assert [each.dtype for each in found] == [dtype] + [x_type] * (len(found) - 1)
    assert_within_rounding(found, exactly(with_activation(case, "silu"), tensors))

    with torch.no_grad():
        direct = as_tuple(function(*tensors))[0]
        with torch.autocast(torch_device):
            under_autocast = as_tuple(function(*tensors))[0]
    for other in (direct, under_autocast):
        torch.testing.assert_close(other, found[0], rtol=0, atol=0, check_stride=True)
    with torch._subclasses.FakeTensorMode() as mode:
        fakes = results_and_gradients(function, list(map(mode.from_tensor, tensors)))
    assert [(f.shape, f.dtype) for f in fakes] == [(f.shape, f.dtype) for f in found]
    assert fakes[0].stride() == found[0].stride()


class Block(torch.nn.Module):
    def forward(self, x, weight, bias):
        y, total = nt.add_layer_norm(x, x, (8,), weight, bias, activation="gelu", dtype=torch.half)
        y = nt.rms_norm(y, (8,), weight, activation="leaky_relu", negative_slope=2, dtype=x.dtype)
        return nt.batch_norm(y, None, None, weight, bias, True, activation="tanh"), total


def test_the_keywords_are_compiled_and_exported(torch_device):
    tensors = [torch.randn(n, device=torch_device, requires_grad=True) for n in ((4, 8), 8, 8)]
    archive = io.BytesIO()
    torch.export.save(torch.export.export(Block(), tuple(tensors)), archive)
    archive.seek(0)
    expected = results_and_gradients(Block(), tensors)
    compiled = torch.compile(Block(), fullgraph=True, backend="aot_eager")
    for model in (compiled, torch.export.load(archive).module()):
        torch.testing.assert_close(results_and_gradients(model, tensors), expected, rtol=0, atol=0)


def test_the_keywords_reach_a_subclass():
    class Marked(torch.Tensor):
        pass

    for case in NORMS.values():
        x, *others = case.tensors("cpu", torch.float32, requires_grad=False)
        function = partial(case.call, fused("leaky_relu", torch.float16))
        y = as_tuple(function(x.as_subclass(Marked), *others))[0]
        assert isinstance(y, Marked)
        torch.testing.assert_close(y.as_subclass(torch.Tensor), as_tuple(function(x, *others))[0])


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("error", "keyword", "value"),
    [
        (ValueError, "activation", "swish"),
        (TypeError, "activation", F.silu),
        (TypeError, "negative_slope", "steep"),
        (TypeError, "dtype", torch.int8),
        (TypeError, "dtype", torch.float64),
    ],
)
def test_a_bad_keyword_is_named_before_anything_is_updated(error, keyword, value, requires_grad):
    x, mean, variance = torch.randn(4, 3, requires_grad=requires_grad), *torch.ones(2, 3)
    with pytest.raises(error, match=f"^batch_norm: {keyword} "):
        nt.batch_norm(x, mean, variance, training=True, **{keyword: value})
    assert mean.tolist() == variance.tolist() == [1, 1, 1]
