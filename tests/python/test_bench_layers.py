"""The benchmark's sets of fused and of served layers."""

import dataclasses
import math

import numpy as np
import pytest
from needs import require_package

import normkit
from normkit.bench import accuracy, timing, workloads
from normkit.bench.cpu import Cpu
from normkit.bench.cuda import open_cuda
from normkit.bench.fused.arrays import make_buffers
from normkit.bench.fused.calls import bind_normkit
from normkit.bench.fused.reference import FusedReference
from normkit.bench.interfaces import UnavailableError
from normkit.bench.measure import measure
from normkit.bench.peers import open_peer

torch = require_package("torch")


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("normkit.bench.cpu._wait_for_idle_threads", lambda: None)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(accuracy, "_SAMPLE_ON_CPU", 1000)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def layers(device, *patterns, chosen_set="fused"):
    return workloads.standard(device, list(patterns), chosen_set)[0]


def shrunk(workload):
    first, *others = workload.shape
    if workload.options.get("axis") == -1:
        shape = (min(first, 12), *[min(n, 5) for n in others[:-1]], min(others[-1], 256))
    else:
        shape = (min(first, 4), min(others[0], 32), *[3] * (len(others) - 1))
    return dataclasses.replace(workload, shape=shape)


@pytest.mark.parametrize("chosen_set", ["fused", "inference"])
def test_on_the_cpu_a_layer_has_at_most_50_mb(chosen_set):
    for workload in layers("cpu", chosen_set=chosen_set):
        assert math.prod(workload.shape) * getattr(torch, workload.dtype).itemsize <= 50e6


def test_webgpu_leaves_out_only_the_training_layers():
    chosen, left_out = workloads.standard("webgpu", [], "fused")
    assert set(left_out) == {each.name for each in layers("cuda") if each.training}
    assert len(chosen) + len(left_out) == len(layers("cuda"))


SMALL = [*layers("cuda"), *layers("cuda", "rms-[qg]*", "gn-sdxl-32*", chosen_set="inference")]
SMALL = [shrunk(each) for each in SMALL if not each.name.endswith("decode")]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("peer", ["torch", pytest.param("torch-compile", marks=pytest.mark.slow)])
@pytest.mark.parametrize("workload", SMALL, ids=lambda workload: workload.name)
def test_every_kind_of_layer_is_checked_and_timed(torch_device, peer, workload):
    device = Cpu(threads=1) if torch_device == "cpu" else open_cuda()
    peers = {peer: open_peer(peer, torch_device, normkit.get_num_threads())}
    result = measure(workload, device, peers, 1e-4, lambda _: None)
    assert (result.failure, result.untimed) == (None, {})
    assert all(ratio > 0 for ratio in result.ratios().values())
    assert list(result.kernels) == ["forward", "backward"][: 1 + workload.training]
    assert bool(result.fresh) == (torch_device == "cuda" and not workload.training)


@pytest.mark.parametrize("wrong", range(4))
def test_the_values_the_scales_y_and_the_sum_are_each_checked(wrong):
    workload, cpu = shrunk(*layers("cuda", "fp8-deepseek")), Cpu(threads=1)
    buffers = make_buffers(workload, cpu)
    reference = FusedReference(workload, buffers, cpu)
    bind_normkit(workload, "out", buffers)()
    reference.check(buffers.outputs)
    result = buffers.outputs[wrong]
    result.view(f"u{result.itemsize}")[-1, -1] ^= 2**18 if result.dtype == np.float32 else 2
    with pytest.raises(UnavailableError, match="wrong result"):
        reference.check(buffers.outputs)


@pytest.mark.parametrize(
    ("name", "bytes_an_element"),
    [
        ("fp8-llama", 3),
        ("fp8-deepseek", 9),
        ("adaln-wan", 8),
        ("adaln-dit-train", 8 + 12),
        ("stream-mamba2-train", 12 + 16),
        ("relu-resnet-7-train", 6 + 8),
    ],
)
def test_the_copy_moves_the_fewest_bytes(name, bytes_an_element):
    (workload,) = layers("cuda", name)
    shape = (2, 256, 128) if len(workload.shape) == 3 else (256, 128, 1, 1)[: len(workload.shape)]
    buffers = make_buffers(dataclasses.replace(workload, shape=shape), Cpu(threads=1))
    moved = sum(array.nbytes for move in buffers.traffic for array in move)
    assert moved / math.prod(shape) == pytest.approx(bytes_an_element, abs=0.25)
