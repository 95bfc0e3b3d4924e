"""Calls that `normkit.torch` and `torch.nn.functional` must agree on."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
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


def _standardize(x, axes, eps):
    centred = x - x.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + eps).sqrt()


def _affine(unit, weight, bias, shape=None):
    if weight is not None:
        unit = unit * weight.view(shape or weight.shape)
    return unit if bias is None else unit + bias.view(shape or bias.shape)


def _spelled_layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    return _affine(_standardize(x, tuple(range(-len(shape), 0)), eps), weight, bias)


def _spelled_rms_norm(x, shape, weight, eps, *, weight_offset=0.0):
    unit = x / (x.square().mean(tuple(range(-len(shape), 0)), keepdim=True) + eps).sqrt()
    return unit if weight is None else unit * (weight + weight_offset)


def _spelled_group_norm(x, groups, weight=None, bias=None, eps=1e-5, *, activation=None):
    unit = _standardize(x.reshape(len(x), groups, -1), -1, eps).reshape(x.shape)
    y = _affine(unit, weight, bias, (-1, *[1] * (x.dim() - 2)))
    return y * y.sigmoid() if activation else y


def _spelled_batch_norm(x, mean, variance, weight=None, bias=None, training=False, eps=1e-5):
    shape = (-1, *[1] * (x.dim() - 2))
    if training:
        return _affine(_standardize(x, (0, *range(2, x.dim())), eps), weight, bias, shape)
    return _affine(
        (x - mean.view(shape)) / (variance.view(shape) + eps).sqrt(), weight, bias, shape
    )


#: The same in elementary operations. Some of the higher derivatives of PyTorch's norms are wrong.
SPELLED_OUT = SimpleNamespace(
    layer_norm=_spelled_layer_norm,
    rms_norm=_spelled_rms_norm,
    add_layer_norm=lambda x, r, *others: (_spelled_layer_norm(x + r, *others), x + r),
    add_rms_norm=lambda x, r, *others: (_spelled_rms_norm(x + r, *others), x + r),
    group_norm=_spelled_group_norm,
    instance_norm=lambda x, _, __, *others: _spelled_group_norm(x, x.shape[1], *others),
    batch_norm=_spelled_batch_norm,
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
    return x.movedim(1, -1).contiguous().movedim(-1, 1)  # vmap takes no memory_format.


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


ACTIVATIONS = {
    None: lambda y: y,
    "silu": lambda y: y * y.sigmoid(),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "leaky_relu": partial(F.leaky_relu, negative_slope=0.25),
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}
FUNCTIONS = [name for name in vars(PYTORCH) if name != "local_response_norm"]
NORMS = {name: case for name, case in CASES.items() if "lrn" not in name and "silu" not in name}


def fused(activation, dtype=None):
    import normkit.torch as nt

    keywords = {"activation": activation, "negative_slope": 0.25, "dtype": dtype}
    return SimpleNamespace(**{name: partial(getattr(nt, name), **keywords) for name in FUNCTIONS})


def with_activation(case, activation, functions=PYTORCH):
    def call(*tensors):
        y, *others = as_tuple(case.call(functions, *tensors))
        return (ACTIVATIONS[activation](y), *others)

    return call


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def pattern_like(tensor, step=7):
    """Values that depend only on the shape, and that every type holds."""
    values = (torch.arange(tensor.numel(), device=tensor.device) * step % 11 - 4) / 4
    return values.view(tensor.shape).to(tensor.dtype)


def results_and_gradients(function, tensors):
    results = as_tuple(function(*tensors))
    upstream = list(map(pattern_like, results))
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
