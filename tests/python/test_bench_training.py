"""The benchmark's training set."""

import dataclasses
import math

import pytest
from needs import require_package

import normkit
from normkit.bench import training, workloads
from normkit.bench.accuracy import Reference
from normkit.bench.cpu import Cpu
from normkit.bench.cuda import open_cuda
from normkit.bench.interfaces import UnavailableError
from normkit.bench.measure import Normkit, measure
from normkit.bench.peers import open_peer
from normkit.bench.results import Report
from normkit.bench.tables import format_report

torch = require_package("torch")


@pytest.fixture(autouse=True)
def _keep_pytorchs_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def layers(device, *patterns):
    return workloads.standard(device, list(patterns), "training")[0]


def shrunk(workload):
    batch, channels, *image = workload.shape
    shape = (min(batch, 6), min(channels, 64), *[3] * len(image))
    return dataclasses.replace(workload, shape=shape)


def test_on_the_cpu_a_layer_has_1_to_50_mb_and_its_own_width():
    on_gpu = {workload.name: workload for workload in layers("cuda")}
    for workload in layers("cpu"):
        assert 1e6 <= math.prod(workload.shape) * getattr(torch, workload.dtype).itemsize <= 50e6
        assert workload.shape[1] == on_gpu[workload.name].shape[1]
    with pytest.raises(UnavailableError, match="gradients need cpu or cuda"):
        layers("webgpu")


KINDS = ["bn-resnet-7*", "gn-unet-8*", "in-nnunet-8*", "ln-convnext-14*", "ln-vit-dy-*"]
KINDS += ["rms-llama-8b", "add-*", "l2-normals", "lrn-*"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("peer", ["torch", pytest.param("torch-compile", marks=pytest.mark.slow)])
def test_every_kind_of_layer_is_checked_and_timed(torch_device, peer, monkeypatch):
    monkeypatch.setattr("normkit.bench.cpu._wait_for_idle_threads", lambda: None)
    device = Cpu(threads=1) if torch_device == "cpu" else open_cuda()
    peers = {peer: open_peer(peer, torch_device, normkit.get_num_threads())}
    report = Report("cuda", {"device": ""}, {"normkit": ""}, {}, 1e-4)
    for workload in layers(torch_device, *KINDS):
        result = measure(shrunk(workload), device, peers, report.seconds, lambda _: None)
        assert (result.failure, result.untimed) == (None, {})
        assert all(ratio > 0 for ratio in result.ratios().values())
        assert set(result.passes) == set(result.kernels) == {"forward", "backward"}
        report.results.append(result)
    assert "% of x |" in format_report(report)


@pytest.mark.parametrize("wrong", range(4))
def test_each_result_is_held_to_its_own_bound(wrong):
    workload, cpu = shrunk(*layers("cpu", "ln-vit")), Cpu(threads=1)
    buffers = training.make_buffers(workload, cpu)
    reference = Reference(workload, buffers, cpu)
    (contender,) = Normkit(cpu.modes).contenders(workload)
    results = contender.bind(buffers)()
    reference.check(results)
    results[wrong].mul_(1.001 if wrong else 1 + 4e-6)
    with pytest.raises(UnavailableError, match="wrong result"):
        reference.check(results)


@pytest.mark.parametrize(
    ("name", "strides", "tensors"),
    [
        ("ln-vit", (64, 1), 5),
        ("ln-vit-dy-transposed", (1, 6), 5),
        ("ln-vit-dy-of-sum", (0, 0), 4),
        ("add-rms-deepseek", (64, 1), 8),
    ],
)
def test_dy_has_its_layout_and_the_copy_moves_the_fewest_tensors(name, strides, tensors):
    workload, cpu = shrunk(*layers("cpu", name)), Cpu(threads=1)
    buffers = training.make_buffers(workload, cpu)
    dy = training.upstream(workload, buffers, cpu.xp)[0]
    assert tuple(stride // dy.itemsize for stride in dy.strides) == strides
    assert sum(map(len, buffers.traffic)) == tensors
