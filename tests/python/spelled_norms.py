"""Norms as models spell them out, and things that only look like norms.

Each formula takes a `Formula` module and x, of shape (2, 8, 3, 8), so either axis can be channels.
"""

from torch_cases import F, assert_within_rounding, torch

nn = torch.nn
WIDTH = 8
SHAPE = (2, WIDTH, 3, WIDTH)


class Formula(nn.Module):
    """Its name doesn't say that it is a norm."""

    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.rand(WIDTH) + 0.5)
        self.b = nn.Parameter(torch.randn(WIDTH))
        self.register_buffer("mean", torch.randn(WIDTH))
        self.register_buffer("var", torch.rand(WIDTH) + 0.5)
        self.eps, self.act = 0.01, nn.ReLU(inplace=True)


def module_of(formula):
    return type("Formula", (Formula,), {"forward": formula})()


def channels(vector):
    return vector[:, None, None]


def rstd(x, eps):
    return torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)


def rms(x, eps):
    return x * rstd(x, eps)


def t5(m, x):
    x = x * rstd(x.to(torch.float32), m.eps)
    if m.w.dtype in (torch.float16, torch.bfloat16):
        x = x.to(m.w.dtype)
    return m.w * x


def in_place(m, x):
    y = x * x.square().mean(-1, keepdim=True).add_(m.eps).rsqrt_()
    y *= m.w
    return y


def grouped(m, x):
    *others, width = x.shape
    return rms(x.reshape(*others, 2, width // 2), m.eps).reshape(x.shape) * m.w


def over_channels(m, x):
    mean = x.mean(1, keepdim=True)
    variance = (x - mean).pow(2).mean(1, keepdim=True)
    return channels(m.w) * ((x - mean) / torch.sqrt(variance + m.eps)) + channels(m.b)


def by_var_mean(m, x):
    variance, mean = torch.var_mean(x, dim=-1, correction=0, keepdim=True)
    return (x - mean) * (variance + m.eps) ** -0.5 * m.w + m.b


def by_squares(m, x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt((x * x).mean(-1, keepdim=True) - mean * mean + m.eps)


def frozen(m, x):
    scale = m.w * (m.var + m.eps).rsqrt()
    shift = m.b - m.mean * scale
    return m.act(x * scale.reshape(1, -1, 1, 1) + shift.reshape(1, -1, 1, 1))


def in_float32(m, x):
    return F.layer_norm(x.float(), (WIDTH,), m.w.float(), m.b.float(), m.eps).to(x.dtype)


def used_twice(m, x):
    y = rms(x, m.eps)
    return y * m.w + y


#: Each with what the compiler's back end reports.
NORMS = {
    "textbook": (lambda m, x: m.w * rms(x, m.eps), "rms_norm"),
    "llama": (lambda m, x: m.w * rms(x.float(), m.eps).to(x.dtype), "rms_norm"),
    "gemma": (lambda m, x: (rms(x.float(), m.eps) * (1 + m.w.float())).type_as(x), "rms_norm"),
    "t5": (t5, "rms_norm"),
    "weightless": (lambda m, x: x / (x * x).mean(-1, True).add(m.eps).sqrt(), "rms_norm"),
    "weight_first": (lambda m, x: m.w * x * rstd(x, m.eps), "rms_norm"),
    "weighted_rstd": (lambda m, x: x * (m.w * rstd(x, m.eps)), "rms_norm"),
    "summed": (lambda m, x: x * (1 / (x.square().sum(-1, True) + m.eps).sqrt()), "rms_norm"),
    "by_length": (lambda m, x: x / x.norm(dim=-1, keepdim=True) * 8**0.5 * m.w, "rms_norm"),
    "squared_length": (
        lambda m, x: x * torch.rsqrt(torch.linalg.vector_norm(x, 2, -1, True) ** 2 / 8 + m.eps),
        "rms_norm",
    ),
    "axis_put_back": (lambda m, x: x * (x.pow(2).mean(-1)[..., None] + m.eps).rsqrt(), "rms_norm"),
    "in_place": (in_place, "rms_norm"),
    "grouped": (grouped, "rms_norm"),
    "gate_last": (lambda m, x: m.w * rms(x, m.eps) * F.silu(x.flip(0)), "rms_norm + scale"),
    "gate_first": (lambda m, x: m.w * rms(x * F.silu(x.flip(0)), m.eps), "x_scale + rms_norm"),
    "modulated": (
        lambda m, x: F.layer_norm(x, (WIDTH,)) * (1 + x[:, :1, :1]) + x[:, :1, 1:2],
        "layer_norm + scale + shift",
    ),
    "then_add": (lambda m, x: x.flip(0) + rms(x, m.eps) * m.w, "rms_norm + shift"),
    "instance": (lambda m, x: F.instance_norm(x, eps=m.eps).tanh(), "instance_norm + tanh"),
    "with_silu": (lambda m, x: F.silu(rms(x, m.eps) * m.w), "rms_norm + silu"),
    "used_twice": (used_twice, "rms_norm"),
    "over_channels": (over_channels, "layer_norm"),
    "by_var_mean": (by_var_mean, "layer_norm"),
    "by_squares": (by_squares, "layer_norm"),
    "unbiased": (
        lambda m, x: (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + m.eps).sqrt() * m.w,
        "layer_norm",
    ),
    "in_float32": (in_float32, "layer_norm"),
    "permuted": (
        lambda m, x: F.layer_norm(x.permute(0, 2, 3, 1), (WIDTH,), m.w, m.b).permute(0, 3, 1, 2),
        "layer_norm",
    ),
    "affine_apart": (
        lambda m, x: F.gelu(F.layer_norm(x, (WIDTH,)) * m.w + m.b, approximate="tanh"),
        "layer_norm + gelu_tanh",
    ),
    "offset_call": (lambda m, x: F.rms_norm(x, (WIDTH,), m.w + 1, m.eps), "rms_norm"),
    "group": (
        lambda m, x: F.leaky_relu(F.group_norm(x, 2, m.w, m.b), 0.2),
        "group_norm + leaky_relu",
    ),
    "frozen": (frozen, "batch_norm + relu"),
    "frozen_plain": (
        lambda m, x: (x - channels(m.mean)) / channels(m.var + m.eps).sqrt() * channels(m.w),
        "batch_norm",
    ),
    "batch": (
        lambda m, x: m.act(F.batch_norm(x, m.mean, m.var, m.w, m.b, m.training)),
        "batch_norm + relu",
    ),
    "wan": (lambda m, x: F.normalize(x, dim=1) * 8**0.5 * channels(m.w), "normalize + scale"),
    "clamped": (lambda m, x: x / x.norm(1, -1, True).clamp(min=m.eps), "normalize"),
}


def overwritten(m, x):
    x = x * 1
    factor = rstd(x, m.eps)
    x.add_(1)
    return x * factor


def without_gradient(m, x):
    with torch.no_grad():
        factor = rstd(x, m.eps)
    return x * factor


NEAR_MISSES = {
    "eps_outside": lambda m, x: x / (x.pow(2).mean(-1, True).sqrt() + m.eps),
    "by_std": lambda m, x: (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + m.eps),
    "fourth_power": lambda m, x: x * torch.rsqrt(x.pow(4).mean(-1, True) + m.eps),
    "multiplied": lambda m, x: x * torch.sqrt(x.pow(2).mean(-1, True) + m.eps),
    "other_tensor": lambda m, x: x * rstd(x.flip(0), m.eps),
    "detached": lambda m, x: x * rstd(x.detach(), m.eps),
    "uncentred": lambda m, x: x * torch.rsqrt(x.var(-1, keepdim=True) + m.eps),
    "centred_late": lambda m, x: (x - x.mean(-1, True)) * rstd(x, m.eps),
    "two_axes": lambda m, x: (x - x.mean(-2, True)) / (x.var(-1, False, True) + m.eps).sqrt(),
    "dropped_axis": lambda m, x: x * torch.rsqrt(x.pow(2).mean((0, 1, 2)) + m.eps).flip(0),
    "scaled_eps": lambda m, x: x * torch.rsqrt(torch.add(x.pow(2).mean(-1, True), 0.1, alpha=2)),
    "learned_eps": lambda m, x: x * rstd(x, m.w),
    "rounded": lambda m, x: torch.div(x, x.pow(2).mean(-1, True).sqrt(), rounding_mode="floor"),
    "third_norm": lambda m, x: F.normalize(x, p=3, dim=-1),
    "overwritten": overwritten,
    "without_gradient": without_gradient,
}


def normkit_steps(*results):
    """Return the names of normkit's steps in the backward pass."""
    waiting, seen = [each.grad_fn for each in results], set()
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    return [type(step).__name__ for step in seen if "normkit" in type(step).__name__.lower()]


def observe(module, call, x):
    """Return the result of `call`, which runs `module`, and the gradients and buffers after it."""
    x = x.detach().requires_grad_()
    y = call(x)
    dy = ((torch.arange(y.numel()) * 7 % 11 - 4) / 4).view(y.shape).to(y)
    sources = [x, *module.parameters()]
    return [y, *torch.autograd.grad(y, sources, dy, materialize_grads=True), *module.buffers()]


def assert_as_original(module, call, original, exact, x):
    """`exact` is `original` in float64."""
    found, theirs = observe(module, call, x), observe(original, original, x)
    assert (found[0].dtype, found[0].stride()) == (theirs[0].dtype, theirs[0].stride())
    assert_within_rounding(found, observe(exact, exact, x.to("cpu", torch.float64)))
    return found[0]
