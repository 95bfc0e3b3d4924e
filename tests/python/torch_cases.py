"""Calls that `normkit.torch` and `torch.nn.functional` must agree on."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace

from needs import require_package

torch = require_package("torch")
F = torch.nn.functional


def _add_layer_norm(x, residual, *others):
    return F.layer_norm(x + residual, *others), x + residual


def _add_rms_norm(x, residual, *others):
    return F.rms_norm(x + residual, *others), x + residual


def _rms_norm(x, shape, weight=None, eps=None, *, weight_offset=0.0):
    return F.rms_norm(x, shape, weight + weight_offset if weight_offset else weight, eps)


def _group_norm(*arguments, activation=None):
    y = F.group_norm(*arguments)
    return F.silu(y) if activation else y


#: `torch.nn.functional`, with normkit's additions spelled out.
PYTORCH = SimpleNamespace(
    layer_norm=F.layer_norm,
    rms_norm=_rms_norm,
    add_layer_norm=_add_layer_norm,
    add_rms_norm=_add_rms_norm,
    group_norm=_group_norm,
    instance_norm=F.instance_norm,
    batch_norm=F.batch_norm,
    local_response_norm=F.local_response_norm,
    normalize=F.normalize,
)


@dataclass(frozen=True)
class Case:
    #: Takes the functions' namespace and then the tensors.
    call: Callable
    shapes: tuple

    def tensors(self, device, dtype, requires_grad=True):
        """Eighths, so that every type holds them and a fused add's sum exactly."""
        drawn = [(torch.randn(shape) * 8).round() / 8 + 0.5 for shape in self.shapes]
        return [each.to(device, dtype).requires_grad_(requires_grad) for each in drawn]


def _running(x):
    channels = torch.arange(x.shape[1], device=x.device).to(x.dtype)
    return channels / 4, channels / 2 + 1


def _channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


ROWS, IMAGE = (3, 2, 16), (2, 6, 3, 2)
CASES = {
    "layer_norm": Case(lambda f, x, w, b: f.layer_norm(x, (16,), w, b), (ROWS, 16, 16)),
    "layer_norm-bare": Case(lambda f, x: f.layer_norm(x, (2, 16), None, None, 0.1), (ROWS,)),
    "layer_norm-bias": Case(lambda f, x, b: f.layer_norm(x, (2, 16), None, b), (ROWS, (2, 16))),
    "layer_norm-transposed": Case(lambda f, x, w: f.layer_norm(x.mT, (5,), w), ((5, 7), 5)),
    "rms_norm": Case(lambda f, x, w: f.rms_norm(x, (16,), w, 1e-6), (ROWS, 16)),
    "rms_norm-offset": Case(
        lambda f, x, w: f.rms_norm(x, (16,), w, 1e-6, weight_offset=1.0), (ROWS, 16)
    ),
    "add_layer_norm": Case(
        lambda f, x, r, w, b: f.add_layer_norm(x, r, (16,), w, b), (ROWS, ROWS, 16, 16)
    ),
    "add_rms_norm": Case(lambda f, x, r, w: f.add_rms_norm(x, r, (16,), w, 1e-6), (ROWS, ROWS, 16)),
    "group_norm": Case(lambda f, x, w, b: f.group_norm(x, 2, w, b), (IMAGE, 6, 6)),
    "group_norm-silu-nhwc": Case(
        lambda f, x, w, b: f.group_norm(_channels_last(x), 3, w, b, activation="silu"),
        (IMAGE, 6, 6),
    ),
    "instance_norm": Case(lambda f, x, w, b: f.instance_norm(x, None, None, w, b), (IMAGE, 6, 6)),
    "batch_norm-training": Case(
        lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True), (IMAGE, 6, 6)
    ),
    "batch_norm-given": Case(lambda f, x, w, b: f.batch_norm(x, *_running(x), w, b), (IMAGE, 6, 6)),
    "lrn-odd": Case(lambda f, x: f.local_response_norm(x, 3, 0.5), (IMAGE,)),
    "lrn-even": Case(lambda f, x: f.local_response_norm(x, 4, 0.5, 0.6, 2.0), ((2, 7, 3),)),
    "normalize": Case(lambda f, x: f.normalize(x), (IMAGE,)),
    # Moved off the eighths, since |x| has no slope at 0.
    "normalize-l1": Case(lambda f, x: f.normalize(x + 0.0625, 1, (0, -1)), (ROWS,)),
    "normalize-clamped": Case(lambda f, x: f.normalize(x, 2, -1, 100.0), (ROWS,)),
}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def results_and_gradients(function, tensors):
    """With a dy that depends only on the shape, and that every type holds."""
    results = as_tuple(function(*tensors))
    upstream = [
        ((torch.arange(each.numel()) * 7 % 11 - 4) / 4).view(each.shape).to(each)
        for each in results
    ]
    return [*results, *torch.autograd.grad(results, tensors, upstream)]


def exactly(function, tensors):
    wide = [each.detach().to("cpu", torch.float64).requires_grad_() for each in tensors]
    return results_and_gradients(function, wide)


def assert_within_rounding(found, exact):
    """A few roundings of the largest value; the C++ suite holds the kernels to their bound."""
    for one, other in zip(found, exact, strict=True):
        epsilon = torch.finfo(one.dtype).eps
        tolerance = epsilon * (0.51 if one.element_size() == 2 else 32)
        largest = float(other.detach().abs().max()) if other.numel() else 0.0
        torch.testing.assert_close(
            one.to("cpu", torch.float64), other, rtol=0, atol=tolerance * max(largest, 1)
        )


def exact_moments(values):
    """The mean and the variance, as fractions."""
    mean = sum(map(Fraction, values)) / len(values)
    return mean, sum((Fraction(each) - mean) ** 2 for each in values) / len(values)
