"""PyTorch's gradients and its unusual tensors."""

import warnings

import numpy as np
import pytest
from libraries import run_script

import normkit


@pytest.mark.parametrize("name", ["x", "mean", "variance", "weight", "bias", "out"])
def test_a_tensor_that_needs_a_gradient_is_refused(torch, name):
    shapes = {"x": (2, 4), "mean": 2, "variance": 2, "weight": 4, "bias": 4, "out": (2, 4)}
    tensors = {key: torch.ones(shape, requires_grad=key == name) for key, shape in shapes.items()}
    with pytest.raises(ValueError, match=f"normalize: {name} requires a gradient"):
        normkit.normalize(**tensors)


def test_a_gradient_is_not_dropped_beside_numpy_or_by_asarray(torch):
    weight = torch.nn.Parameter(torch.ones(4))
    with pytest.raises(ValueError, match="weight requires a gradient"):
        normkit.layer_norm(np.ones((2, 4), np.float32), weight)
    with pytest.raises(ValueError, match="asarray: a requires a gradient"):
        normkit.asarray(weight, device="cpu")


def test_a_forward_mode_gradient_is_refused(torch):
    forward_ad = torch.autograd.forward_ad
    x = torch.ones(4)
    with warnings.catch_warnings(), forward_ad.dual_level():
        warnings.simplefilter("ignore")  # PyTorch's own deprecations.
        with pytest.raises(ValueError, match="x carries a forward-mode gradient"):
            normkit.lp_normalize(forward_ad.make_dual(x, x))
        assert normkit.lp_normalize(x).tolist() == [0.5] * 4


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_parameters_work_without_grad_mode(torch, mode):
    layer = torch.nn.LayerNorm(8)
    x = torch.nn.Parameter(torch.arange(24.0).reshape(3, 8))
    with getattr(torch, mode)():
        y = normkit.layer_norm(x, layer.weight, layer.bias)
        assert type(y) is torch.Tensor
        assert not y.requires_grad
        torch.testing.assert_close(y, layer(x))
        assert normkit.layer_norm(x, out=y) is y


def test_autograd_notices_that_out_was_overwritten(torch):
    saved = torch.ones(4)
    loss = (torch.ones(4, requires_grad=True) * saved).sum()
    normkit.lp_normalize(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_fused_add_overwrites_both_and_refuses_a_gradient(torch):
    x, residual = torch.ones(2, 4), torch.ones(2, 4)
    normkit.add_rms_norm(x, residual, out=(x, residual))
    assert (x._version, residual._version) == (1, 1)
    with pytest.raises(ValueError, match="add_layer_norm: residual requires a gradient"):
        normkit.add_layer_norm(x, residual.requires_grad_())


def test_the_family_means_what_pytorch_means(torch):
    functional, close = torch.nn.functional, torch.testing.assert_close
    x = torch.arange(360.0).sin().reshape(3, 6, 4, 5)
    weight, bias = torch.arange(1.0, 7.0), torch.arange(6.0).cos()
    close(normkit.rms_norm(x, weight[:5]), functional.rms_norm(x, (5,), weight[:5], 1e-5))
    close(
        normkit.group_norm(x, 3, weight, bias, activation="silu"),
        functional.silu(functional.group_norm(x, 3, weight, bias)),
    )
    close(normkit.instance_norm(x, weight, bias), functional.group_norm(x, 6, weight, bias))
    close(normkit.batch_norm(x), functional.batch_norm(x, None, None, training=True))
    arguments = (x, bias, weight, weight, bias)
    close(normkit.batch_norm(*arguments), functional.batch_norm(*arguments))


def test_reading_and_refusing_keep_the_version(torch):
    x = torch.ones(2, 4)
    normkit.layer_norm(x)
    with pytest.raises(ValueError, match="eps"):
        normkit.layer_norm(x, eps=-1, out=x)
    assert x._version == 0


@pytest.mark.parametrize("rows", [2, 2**19])
def test_results_are_ordinary_tensors(torch, rows):
    y = normkit.lp_normalize(torch.ones(rows, 4))
    assert y.resize_(2 * rows, 4)[rows - 1].tolist() == [0.5] * 4


def test_views_with_an_offset_and_channels_last(torch):
    x = torch.arange(360.0).reshape(3, 6, 4, 5).contiguous(memory_format=torch.channels_last)[1:]
    y = normkit.lrn(x, 4, even_window="torch")
    assert y.stride() == x.stride()
    torch.testing.assert_close(y, torch.nn.functional.local_response_norm(x, 4))


def test_pytorchs_spellings_of_options(torch):
    x = torch.arange(8.0).reshape(2, 4)
    assert normkit.moments(x, dtype=torch.float64)[0].dtype == torch.float64
    torch.testing.assert_close(normkit.lp_normalize(x, p=2.0), torch.nn.functional.normalize(x))


def test_a_plain_subclass_works(torch):
    class Tagged(torch.Tensor):
        pass

    assert normkit.lp_normalize(torch.ones(4).as_subclass(Tagged)).tolist() == [0.5] * 4


def test_the_default_device_is_ignored(torch):
    x = torch.ones(2, 4)
    with torch.device("meta"):
        results = normkit.layer_norm(x, return_stats=True)
    assert [result.device.type for result in results] == ["cpu"] * 3


def fake_tensor(torch):
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode():
        return torch.ones(3, 4)[1:]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "error", "complaint"),
    [
        (lambda t: t.ones(4, dtype=t.cfloat).conj().imag, ValueError, "a lazily negated view"),
        (lambda t: t.ones(4, device="meta"), ValueError, "on device meta"),
        (lambda t: t.ones(2, 4).to_sparse(), TypeError, "a tensor with layout torch.sparse_coo"),
        (lambda t: t.nested.nested_tensor([t.ones(2), t.ones(3)]), TypeError, "a nested tensor"),
        (lambda t: t._efficientzerotensor(4), TypeError, "a tensor with no memory"),
        (fake_tensor, TypeError, "a FakeTensor"),
    ],
)
def test_a_tensor_that_is_not_just_its_memory_is_refused(torch, make, error, complaint):
    with pytest.raises(error, match=f"layer_norm: x is {complaint}"):
        normkit.layer_norm(make(torch))


@pytest.mark.parametrize("transform", ["vmap", "functionalize"])
def test_function_transforms_are_refused(torch, transform):
    transformed = getattr(torch.func, transform)(lambda x: normkit.layer_norm(x[1:]))
    with pytest.raises(TypeError, match="x is a tensor with no memory"):
        transformed(torch.ones(3, 4))


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused(torch):
    with pytest.raises(TypeError, match="x is being traced"):
        torch.jit._trace.trace(lambda x: normkit.layer_norm(x), torch.ones(3, 4))


@pytest.mark.parametrize("rows", [2**50, 2**60])
def test_exhausted_memory_is_a_memory_error(torch, rows):
    with pytest.raises(MemoryError, match="layer_norm: "):
        normkit.layer_norm(torch.ones(4).expand(rows, 4))


@pytest.mark.usefixtures("torch")
def test_releases_without_the_exchange_table():
    run_script("""
        import normkit, torch
        torch.Tensor.__dlpack_c_exchange_api__ = None

        layer = torch.nn.LayerNorm(8)
        x = torch.arange(48.0).reshape(8, 6).T[1:]
        with torch.no_grad():
            expected = layer(x)
            assert normkit.layer_norm(x, layer.weight, layer.bias, out=x) is x
        torch.testing.assert_close(x, expected)
        assert x._version == 1
    """)
