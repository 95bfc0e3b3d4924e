"""Tensors that reach past their storage, as sharding and offloading leave them."""

import pytest
from torch_cases import CASES, as_tuple, torch

import normkit
import normkit.torch as nt

FREED = "has a storage of .* the storage was freed or shrunk"
each_loss = pytest.mark.parametrize("loss", ["everything", "the last element"])


def cut_off(tensor, loss):
    """A tensor with the same layout, of whose storage `loss` is gone. It must never be printed."""
    flat = tensor.new_ones(4096 + tensor.numel())
    view = flat[4096:].as_strided(tensor.shape, tensor.stride())
    storage = flat.untyped_storage()
    storage.resize_(0 if loss == "everything" else storage.nbytes() - flat.element_size())
    return view.requires_grad_(tensor.requires_grad)


@each_loss
@pytest.mark.parametrize("name", ["x", "mean", "variance", "weight", "bias", "out"])
def test_the_plain_operators_refuse_it(torch_device, name, loss):
    shapes = {"x": (2, 4), "mean": 2, "variance": 2, "weight": 4, "bias": 4, "out": (2, 4)}
    tensors = {key: torch.ones(shape, device=torch_device) for key, shape in shapes.items()}
    with pytest.raises(ValueError, match=f"normalize: {name} {FREED}"):
        normkit.normalize(**tensors | {name: cut_off(tensors[name], loss)})


@each_loss
@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_functions_refuse_it_in_any_place(torch_device, loss, requires_grad):
    for name, case in CASES.items():
        tensors = case.tensors(torch_device, torch.float32, requires_grad)
        # These cases give x to PyTorch first.
        skipped = name in ("group_norm-silu-nhwc", "normalize-l1", "layer_norm-transposed")
        for place in range(int(skipped), len(tensors)):
            with pytest.raises(ValueError, match=FREED):
                case.call(
                    nt, *tensors[:place], cut_off(tensors[place], loss), *tensors[place + 1 :]
                )


@each_loss
def test_it_is_refused_before_a_copy_or_a_cast(torch_device, loss):
    x = torch.ones(4, 4, device=torch_device)
    with pytest.raises(ValueError, match=f"input {FREED}"):
        nt.layer_norm(cut_off(x.T, loss), (4,))
    with pytest.raises(ValueError, match=f"weight {FREED}"):
        nt.layer_norm(x, (4,), cut_off(x[0].double(), loss))


@each_loss
@pytest.mark.parametrize("name", ["running_mean", "running_var", "num_batches_tracked"])
def test_a_module_refuses_it_as_a_buffer(torch_device, name, loss):
    module, x = nt.BatchNorm1d(4, device=torch_device), torch.ones(2, 4, device=torch_device)
    setattr(module, name, cut_off(getattr(module, name), loss))
    for training in (True, name == "num_batches_tracked"):
        with pytest.raises(ValueError, match=f"{name} {FREED}"):
            module.train(training)(x)


@pytest.mark.parametrize("name", ["layer_norm", "add_rms_norm", "batch_norm-training", "lrn-odd"])
def test_the_backward_pass_refuses_it_as_dy_or_as_a_saved_tensor(torch_device, name):
    tensors = CASES[name].tensors(torch_device, torch.float32)
    y = as_tuple(CASES[name].call(nt, *tensors))[0]
    with pytest.raises(ValueError, match=f"dy {FREED}"):
        y.backward(cut_off(y.detach(), "the last element"), retain_graph=True)
    y.grad_fn.saved_tensors[0].untyped_storage().resize_(4)
    with pytest.raises(ValueError, match=FREED):
        y.backward(torch.ones_like(y))


def test_a_storage_that_is_filled_again_serves(torch_device):
    weight = cut_off(torch.ones(4, device=torch_device), "everything")
    weight.untyped_storage().resize_(4100 * weight.element_size())
    x = weight.new_ones(1, 4)
    assert nt.rms_norm(x, (4,), weight.fill_(3), 0.0).tolist() == [[3] * 4]
