"""Calls with a norm's neighbours, and the same spelled out in PyTorch's elementary operations."""

from types import SimpleNamespace

from torch_cases import ACTIVATIONS, IMAGE, ROWS, SPELLED_OUT, Case, _channels_last, _running, torch

from normkit import Operand, Rope


def _operand(given, default):
    if not isinstance(given, Operand):
        return default if given is None else given
    return ACTIVATIONS[given.activation](given.array + given.offset)


def _rotate(y, rope):
    cos, sin = (each if rope.positions is None else each[rope.positions] for each in rope[:2])
    half, columns = cos.shape[-1], list(y.unbind(-1))
    for pair in range(half):
        i, j = (2 * pair, 2 * pair + 1) if rope.interleaved else (pair, pair + half)
        a, b, c, s = columns[i], columns[j], cos[..., pair], sin[..., pair]
        columns[i], columns[j] = a * c - b * s, a * s + b * c
    return torch.stack(columns, -1)


def _spelled(name):
    def call(x, *arguments, x_scale=None, scale=None, shift=None, rope=None, **options):
        activation, _ = options.pop("activation", None), options.pop("negative_slope", None)
        n = getattr(SPELLED_OUT, name)(x * _operand(x_scale, 1), *arguments, **options)
        n, *total = n if isinstance(n, tuple) else (n,)
        y = ACTIVATIONS[activation](n * _operand(scale, 1) + _operand(shift, 0))
        y = y if rope is None else _rotate(y, rope)
        return (y, *total) if total else y

    return call


COMPOSED = SimpleNamespace(**{name: _spelled(name) for name in vars(SPELLED_OUT)})


def _tables(x, *shape):
    """Eighths, as the cases' tensors are."""
    steps = torch.arange(torch.Size(shape).numel(), device=x.device).view(shape)
    return [((steps * step % 17 - 8) / 8).to(x.dtype) for step in (3, 5)]


def _by_position(x):
    return Rope(*_tables(x, 5, 6), torch.arange(3, device=x.device)[:, None] * 2)


def _gate(z):
    return Operand(z, activation="silu")


#: One for each sample of `ROWS` or `IMAGE`.
OF_SAMPLES, OF_IMAGES = (3, 1, 16), (2, 6, 1, 1)
#: Sums and products of eighths stay exact in every type where a sum is returned.
FUSED = {
    "adaLN": Case(
        lambda f, x, r, g, s, t: f.add_layer_norm(
            x.clamp(-1, 1), r, (16,), x_scale=g.clamp(-1, 1), scale=Operand(s, 1), shift=t
        ),
        (ROWS, ROWS, OF_SAMPLES, OF_SAMPLES, OF_SAMPLES),
    ),
    "gate-last": Case(
        lambda f, x, w, z: f.rms_norm(x, (16,), w, 1e-6, scale=_gate(z[..., 16:])),
        (ROWS, 16, (3, 2, 32)),
    ),
    "gate-first": Case(
        lambda f, x, w, z: f.rms_norm(x, (16,), w, 1e-6, x_scale=_gate(z)), (ROWS, 16, ROWS)
    ),
    "then-add": Case(
        lambda f, x, w, r: f.rms_norm(x, (16,), w, 1e-6, weight_offset=1.0, shift=r),
        (ROWS, 16, ROWS),
    ),
    "add-then-gate": Case(
        lambda f, x, r, w, s: f.add_rms_norm(x, r, (16,), w, 1e-6, scale=Operand(s, 0.5, "tanh")),
        (ROWS, ROWS, 16, (2, 1)),
    ),
    "rope-positions": Case(
        lambda f, x, w: f.rms_norm(x, (16,), w, 1e-6, weight_offset=1.0, rope=_by_position(x)),
        (ROWS, (2, 16)),
    ),
    "rope-interleaved": Case(
        lambda f, x, w, b, t: f.layer_norm(
            x, (16,), w, b, x_scale=2, shift=t, rope=Rope(*_tables(x, 3, 1, 8), None, True)
        ),
        (ROWS, 16, 16, ROWS),
    ),
    "learned-rope": Case(
        lambda f, x, c, s: f.rms_norm(x, (16,), None, 1e-6, rope=Rope(c, s)), (ROWS, 4, 4)
    ),
    "group": Case(
        lambda f, x, w, b, s, t: f.group_norm(
            _channels_last(x), 2, w, b, scale=Operand(s, 1), shift=t, activation="silu"
        ),
        (IMAGE, 6, 6, OF_IMAGES, OF_IMAGES),
    ),
    "instance": Case(
        lambda f, x, s, t: f.instance_norm(
            x, None, None, scale=s, shift=Operand(t, 0, "leaky_relu"), negative_slope=0.25
        ),
        (IMAGE, OF_IMAGES, IMAGE),
    ),
    "resnet": Case(
        lambda f, x, w, b, r: f.batch_norm(x, None, None, w, b, True, shift=r, activation="relu"),
        (IMAGE, 6, 6, IMAGE),
    ),
    "batch-given": Case(
        lambda f, x, w, b, s: f.batch_norm(x, *_running(x), w, b, scale=s), (IMAGE, 6, 6, (3, 2))
    ),
    "normalize": Case(lambda f, x, s, t: f.normalize(x, scale=s, shift=t), (IMAGE, (6, 1, 1), ())),
}
