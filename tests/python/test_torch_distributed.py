"""Groups that are split over two Gloo processes, each of which runs this file."""

import subprocess
import sys
import warnings
from datetime import timedelta

from torch_cases import F, assert_within_rounding, torch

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
    check_data_parallel_training(device)
    if device == "cpu":
        check_sequence_parallel()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
