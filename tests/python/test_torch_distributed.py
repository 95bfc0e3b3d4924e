"""Groups that are split over two Gloo processes, each of which runs this file."""

import itertools
import subprocess
import sys
import warnings
from datetime import timedelta
from decimal import Decimal, localcontext
from functools import partial

import numpy as np
from torch_cases import SPELLED_OUT, F, assert_within_rounding, torch

import normkit.torch as nt

dist, nn = torch.distributed, torch.nn
#: The lengths of the two ranks' shards.
SPLITS = [(6, 6), (9, 3), (1, 11), (12, 0), (0, 12)]


def test_two_processes_compute_what_one_would(torch_device, tmp_path):
    command = [sys.executable, __file__, (tmp_path / "store").as_uri(), torch_device]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in (0, 1)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def own_part(whole, split, axis, device):
    return whole.detach().split(split, axis)[dist.get_rank()].to(device)


def draw(shape, mean=0.0):
    """Float32 numbers, in float64."""
    return (torch.randn(shape) + mean).double().requires_grad_()


def check_sharded_rows(kind, function, split, mean, device):
    module = kind(split[dist.get_rank()], eps=1e-5, device=device)
    x, dy = draw((5, 12), mean), draw((5, 12))
    parameters = [draw(12) for _ in module.parameters()]
    # PyTorch's float64 gradients lose digits at a large mean, which LayerNorm doesn't depend on.
    y = function(x - mean if kind is nt.ShardedLayerNorm else x, (12,), *parameters, eps=1e-5)
    exact = [y, *torch.autograd.grad(y, [x, *parameters], dy)]

    for own, whole in zip(module.parameters(), parameters, strict=True):
        own.data.copy_(own_part(whole, split, -1, device))
    shard = own_part(x, split, -1, device).float().requires_grad_()
    y = module(shard)
    upstream = own_part(dy, split, -1, device).float()
    found = [y, *torch.autograd.grad(y, [shard, *module.parameters()], upstream)]
    assert_within_rounding(found, [own_part(each, split, -1, "cpu") for each in exact])


def check_sync_batch_norm(split, mean, device):
    whole, module = nn.BatchNorm2d(3).double(), nt.SyncBatchNorm(3, device=device)
    x, dy = draw((12, 3, 2, 2), mean), draw((12, 3, 2, 2))
    y = whole(x - mean)
    dx, *exact = torch.autograd.grad(y, [x, *whole.parameters()], dy)
    exact += [whole.running_mean + 0.1 * mean, whole.running_var]
    exact += [own_part(each, split, 0, "cpu") for each in (y, dx)]

    shard = own_part(x, split, 0, device).float().requires_grad_()
    y = module(shard)
    upstream = own_part(dy, split, 0, device).float()
    dx, *found = torch.autograd.grad(y, [shard, *module.parameters()], upstream)
    for gradient in found:
        dist.all_reduce(gradient)
    assert_within_rounding([*found, module.running_mean, module.running_var, y, dx], exact)


def check_epilogue(split, device):
    x, weight, bias = draw((12, 12)), draw(12), draw(12)
    dy = torch.randn(12, 12).half()
    for function, whole, axis, parameters in [
        (nt.sharded_layer_norm, F.layer_norm(x, (12,), weight, bias), 1, [weight, bias]),
        (nt.sharded_rms_norm, F.rms_norm(x, (12,), weight, 1e-5), 1, [weight]),
        (nt.sync_batch_norm, F.batch_norm(x, None, None, weight, bias, True), 0, [weight, bias]),
    ]:
        exact = [F.gelu(whole), *torch.autograd.grad(F.gelu(whole), x, dy.double())]
        shard = own_part(x, split, axis, device).float().requires_grad_()
        own = [own_part(p, split, 0, device) if axis else p.to(device) for p in parameters]
        before = [shard.shape[1:]] if axis else [None, None]
        y = function(shard, *before, *own, eps=1e-5, activation="gelu", dtype=torch.float16)
        assert y.dtype == torch.float16
        found = [y, *torch.autograd.grad(y, shard, own_part(dy, split, axis, device))]
        expected = [own_part(each, split, axis, "cpu") for each in exact]
        assert_within_rounding(found, expected)
        wide = own_part(x, split, axis, device).requires_grad_()
        y = function(wide, *before, *own, eps=1e-5, activation="gelu")
        (dx,) = torch.autograd.grad(y, wide, own_part(dy, split, axis, device).double())
        assert_within_rounding([y, dx], expected)


def check_higher_derivatives(split, dtype, mean, device):
    x, dy, along = ((torch.randn(12, 12) * 4).round().double() for _ in range(3))
    weight, bias = draw(12), draw(12)

    def derivatives(function, x, dy, along):
        x.requires_grad_(), dy.requires_grad_()
        (dx,) = torch.autograd.grad(function(x), x, dy, create_graph=True)
        with torch.autograd.forward_ad.dual_level():
            dual = function(torch.autograd.forward_ad.make_dual(x, along))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        gradient = torch.func.grad(lambda x: (function(x) ** 2 * dy).sum())
        curved = torch.func.jvp(gradient, (x,), (along,))
        samples = torch.vmap(gradient)(torch.stack([x, x + along]))
        return [*torch.autograd.grad(dx, (x, dy), along), tangent, *curved, *samples]

    def norm(function, weight, bias, x):
        if function in (nt.sync_batch_norm, SPELLED_OUT.batch_norm):
            training = {} if function is nt.sync_batch_norm else {"training": True}
            return partial(function, x, None, None, weight, bias, **training)
        is_rms = function in (nt.sharded_rms_norm, SPELLED_OUT.rms_norm)
        return partial(function, x, x.shape[1:], weight, *([1e-5] if is_rms else [bias]))

    for own, whole, axis, offset in [
        (nt.sharded_layer_norm, SPELLED_OUT.layer_norm, 1, mean),
        (nt.sharded_rms_norm, SPELLED_OUT.rms_norm, 1, 0),
        (nt.sync_batch_norm, SPELLED_OUT.batch_norm, 0, mean),
    ]:
        exact = derivatives(lambda x, f=whole: norm(f, weight, bias, x)().tanh(), x, dy, along)
        parts = [own_part(each, split, axis, device).to(dtype) for each in (x + offset, dy, along)]
        kept = [own_part(p, split, 0, device) if axis else p.to(device) for p in (weight, bias)]
        bound = partial(norm, own, *[each.to(dtype) for each in kept])
        found = derivatives(lambda x, bound=bound: bound(x)(activation="tanh"), *parts)
        assert_within_rounding(found, [own_part(each, split, axis, "cpu") for each in exact])


def extreme_rows(dtype):
    """Each is normalized by itself, so one call has them all."""
    noise, limits = torch.randn(12, dtype=torch.float64), torch.finfo(dtype)
    huge, tiny = (1e160, 1e-170) if dtype == torch.float64 else (1e20, 1e-30)
    first = torch.arange(12) < 6
    rows = [noise * size for size in (1, huge, tiny, huge**0.75, tiny**0.5, limits.tiny / 64)]
    rows += [noise + 1e7, (noise + 1e5) * huge, (noise + 1e5) * tiny]
    rows += [noise.sign() * limits.max, (noise > -1).double().mul(2).sub(1) * limits.max]
    rows += [(noise * huge).where(first, noise * other) for other in (1, tiny)]
    rows += [(noise * tiny).where(first, 0), 1 + (noise == noise.max()).double() * limits.eps]
    rows += [torch.full_like(noise, value) for value in (0, 777.7, tiny, huge, limits.max)]
    return torch.stack(rows).to(dtype)


def as_decimals(tensor):
    return np.vectorize(Decimal, [object])(tensor.detach().cpu().double().numpy())


def exact_rows(x, dy, eps, is_centred):
    """y and dx, each with the scale of its bound, and the mean and variance."""
    mean = x.mean(1, keepdims=True) * is_centred
    variance = ((x - mean) ** 2).mean(1, keepdims=True)
    rstd = np.vectorize(lambda each: 1 / each.sqrt() if each else each)(variance + Decimal(eps))
    y = (x - mean) * rstd
    size = np.maximum(1, abs(y))
    dx = rstd * (dy - dy.mean(1, keepdims=True) * is_centred - y * (dy * y).mean(1, keepdims=True))
    dx_scale = rstd * (abs(dy) + size * (abs(dy) * size).mean(1, keepdims=True))
    return (y, size if is_centred else abs(y)), (dx, dx_scale), mean[:, 0], variance[:, 0]


def assert_within_bound(found, exact, scale, tolerance):
    limits = torch.finfo(found.dtype)
    is_held = abs(exact) + scale * Decimal(tolerance) <= Decimal(limits.max)
    error = abs(as_decimals(found)[is_held] - exact[is_held])
    assert (error <= scale[is_held] * Decimal(tolerance) + Decimal(limits.tiny)).all()


def check_extremes(name, split, dtype, eps, device):
    x = extreme_rows(dtype)
    dy, is_centred = torch.randn_like(x), name != "sharded_rms_norm"
    shard = own_part(x, split, 1, device).requires_grad_()
    weight, running = shard.new_ones(shard.shape[1], requires_grad=True), shard.new_zeros(2, len(x))
    if name == "sync_batch_norm":
        y = nt.sync_batch_norm(shard.T, *running, momentum=2.0**-60, eps=eps).T
    else:
        y = getattr(nt, name)(shard, weight.shape, weight, eps=eps)
    y.backward(own_part(dy, split, 1, device))

    forward, backward = (2e-15, 1e-13) if dtype == torch.float64 else (1e-6, 1e-5)
    own = np.split(np.arange(12), split[:1])[dist.get_rank()]
    with localcontext(prec=800):  # The sum of any row is exact.
        upstream = as_decimals(dy)
        exact_y, exact_dx, mean, variance = exact_rows(as_decimals(x), upstream, eps, is_centred)
        assert_within_bound(y, *[each[:, own] for each in exact_y], forward)
        # The range within which gradients have a bound.
        reach = Decimal("1e290" if dtype == torch.float64 else "1e25")
        rows = [all(each == 0 or 1 / reach < each < reach for each in row) for row in exact_dx[1]]
        assert_within_bound(shard.grad[rows], *[each[rows][:, own] for each in exact_dx], backward)
        if name == "sync_batch_norm":
            share = Decimal(2.0**-60)
            spread, unbiased = np.sqrt(variance), variance * share * 12 / 11
            assert_within_bound(running[0], mean * share, (abs(mean) + spread) * share, forward)
            assert_within_bound(running[1], unbiased, 2 * unbiased, forward)
        else:
            terms = upstream * exact_y[0], abs(upstream) * np.maximum(1, abs(exact_y[0]))
            assert_within_bound(weight.grad, *[each.sum(0)[own] for each in terms], backward)


def check_extreme_products(name, split, dtype, device):
    """g = dy · weight is out of range, or so on one rank, but dx is not."""
    is_wide = dtype == torch.float64
    tiny, least = (1e-170, 1e-320) if is_wide else (1e-25, 1e-43)
    sizes = [(tiny, tiny, tiny), (tiny, least, 1), (tiny, 1, least), (1, tiny, 1 / tiny)]
    sizes += [(1 / tiny, 1 / tiny, 1 / tiny)] * is_wide
    is_batch, own = name == "sync_batch_norm", np.split(np.arange(12), split[:1])[dist.get_rank()]
    for x_size, dy_size, weight_size in sizes:
        x, dy = (torch.randn(3, 12, dtype=torch.float64) * size for size in (x_size, dy_size))
        dy[1, :6] = 0
        dy[2, 6:] /= 1000
        weight = (1 + torch.rand((3, 1) if is_batch else (1, 12), dtype=x.dtype)) * weight_size
        x, dy, weight = (each.to(dtype) for each in (x, dy, weight))
        shard = own_part(x, split, 1, device).requires_grad_()
        if is_batch:
            y = nt.sync_batch_norm(shard.T, None, None, weight[:, 0].to(device), eps=0.0).T
        else:
            y = getattr(nt, name)(shard, (len(own),), weight[0, own].to(device), eps=0.0)
        y.backward(own_part(dy, split, 1, device))
        with localcontext(prec=100):
            g = as_decimals(dy) * as_decimals(weight)
            exact = exact_rows(as_decimals(x), g, 0, name != "sharded_rms_norm")[1]
            tolerance = 1e-13 if is_wide else 1e-5
            assert_within_bound(shard.grad, *[each[:, own] for each in exact], tolerance)


def check_a_weight_brings_back_an_underflow(split, dtype, device):
    tiny, huge = (1e-170, 1e160) if dtype == torch.float64 else (1e-30, 1e20)
    x = torch.logspace(np.log10(tiny), np.log10(huge), 12, dtype=torch.float64).to(dtype)[None]
    shard = own_part(x, split, 1, device)
    y = nt.sharded_rms_norm(shard, shard.shape[1:], torch.full_like(shard[0], huge), eps=0.0)
    tolerance = 2e-15 if dtype == torch.float64 else 1e-6
    own = np.split(np.arange(12), split[:1])[dist.get_rank()]
    with localcontext(prec=100):
        rows, weight = as_decimals(x), Decimal(x.new_tensor(huge).item())
        exact = exact_rows(rows, rows, 0, False)[0][0][:, own]
        assert_within_bound(y, exact * weight, exact * weight, tolerance)


def check_running_statistics(device):
    from torch.utils.checkpoint import checkpoint

    module = nt.SyncBatchNorm(1, device=device).half()
    for values in ([-900, 900], [1, 3]):
        module(module.weight.new_tensor([[values[dist.get_rank()]]]))
    assert module.running_var.isinf()

    module = nt.SyncBatchNorm(1, momentum=None, device=device)
    for values in ([1, 3], [2, 8], [10, 12]):
        x = module.weight.new_tensor([[values[dist.get_rank()]]])
        checkpoint(module, x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(
        torch.cat([module.running_mean, module.running_var]).cpu(), torch.tensor([6, 22 / 3])
    )


def check_data_parallel_training(device):
    def build():
        torch.manual_seed(1)
        return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).to(device, torch.float64)

    whole = build()
    shared = nn.parallel.DistributedDataParallel(nt.SyncBatchNorm.convert_sync_batchnorm(build()))
    x = draw((12, 4))
    whole(x.to(device)).exp().mean().backward()
    shared(own_part(x, (6, 6), 0, device)).exp().mean().backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (shared, whole)))


def check_sequence_parallel():
    from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module

    model, x = nn.Sequential(nn.LayerNorm(8)), torch.randn(2, 4, 8)
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    parallelize_module(model, mesh, {"0": SequenceParallel()})
    nt.patch(model)
    with warnings.catch_warnings(record=True) as said:
        torch.testing.assert_close(model(x).to_local(), F.layer_norm(x, (8,)))
    assert any("given a DTensor" in str(each.message) for each in said)


def main(store, device, rank):
    dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=int(rank))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for split in SPLITS:
        for mean in (0.0, 1e6):
            check_sharded_rows(nt.ShardedLayerNorm, F.layer_norm, split, mean, device)
            check_sharded_rows(nt.ShardedRMSNorm, F.rms_norm, split, mean, device)
            check_sync_batch_norm(split, mean, device)
        check_epilogue(split, device)
        for options in itertools.product((torch.float64, torch.float32), (1e-5, 0.0)):
            for name in ("sharded_layer_norm", "sharded_rms_norm", "sync_batch_norm"):
                check_extremes(name, split, *options, device)
        for dtype in (torch.float64, torch.float32):
            check_a_weight_brings_back_an_underflow(split, dtype, device)
            for name in ("sharded_layer_norm", "sharded_rms_norm", "sync_batch_norm"):
                check_extreme_products(name, split, dtype, device)
    check_higher_derivatives((9, 3), torch.float32, 1e7, device)
    check_higher_derivatives((0, 12), torch.float32, 1e7, device)
    check_higher_derivatives((1, 11), torch.float64, 1e15, device)
    check_running_statistics(device)
    check_data_parallel_training(device)
    if device == "cpu":
        check_sequence_parallel()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
