"""Streams, graphs and allocators on CUDA.

A captured graph replays only the work that went on its stream, and capture fails if anything
synchronizes. So a replay on new data proves both, with no timing.
"""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from libraries import random_array
from needs import require_gpu, require_package, require_torch_with_cuda

import normkit

# Ordinary rows, and a few rows so long that they need scratch memory.
SHAPES = [(64, 768), (2, 2**20)]

# A node that needs temporaries.
TRAINING_NODE = SimpleNamespace(
    op_type="BatchNormalization",
    domain="",
    input=["x", "scale", "bias", "mean", "variance"],
    output=["y", "running_mean", "running_variance"],
    attribute=[],
)


@pytest.fixture
def torch():
    return require_torch_with_cuda()


@pytest.fixture
def cupy():
    require_gpu()
    return require_package("cupy")


class ProtocolStream:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


def spell_stream(spelling, stream, handle):
    return {"current": None, "object": stream, "handle": handle}.get(
        spelling, ProtocolStream(handle)
    )


each_spelling = pytest.mark.parametrize("spelling", ["current", "object", "handle", "protocol"])


def run_every_operator(x, stream=None):
    mean, variance = normkit.moments(x, stream=stream)
    image, given = x.reshape(2, 4, 8, -1), x[0, :4]
    return [
        *normkit.layer_norm(x, return_stats=True, stream=stream),
        normkit.lp_normalize(x, stream=stream),
        normkit.lrn(x, 5, stream=stream),
        normkit.normalize(x, mean, variance, stream=stream),
        *normkit.merge_moments(mean, variance, [3] * x.shape[0], stream=stream),
        normkit.rms_norm(x, stream=stream),
        *normkit.add_layer_norm(x, x, stream=stream),
        *normkit.add_rms_norm(x, x, axis=0, stream=stream),
        normkit.group_norm(image, 2, activation="silu", stream=stream),
        normkit.instance_norm(image, stream=stream),
        *normkit.batch_norm(image, return_stats=True, stream=stream),
        normkit.mean_variance_normalize(image, stream=stream),
        *normkit.onnx.run_node(TRAINING_NODE, [image, *[given] * 4], 9, stream=stream),
    ]


@each_spelling
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_pytorch_graph_replays_on_new_data(torch, shape, spelling):
    x = torch.zeros(shape, device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    current = stream if spelling == "current" else torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream), torch.cuda.stream(current):
        captured = run_every_operator(x, spell_stream(spelling, stream, stream.cuda_stream))
    x.copy_(torch.from_numpy(random_array(shape)))
    graph.replay()
    for replayed, direct in zip(captured, run_every_operator(x), strict=True):
        assert torch.equal(replayed, direct)


@each_spelling
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_cupy_graph_replays_on_new_data(cupy, shape, spelling):
    x = cupy.asarray(np.zeros(shape, np.float32))
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream if spelling == "current" else cupy.cuda.Stream.null:
        stream.begin_capture()
        try:
            captured = run_every_operator(x, spell_stream(spelling, stream, stream.ptr))
        finally:
            graph = stream.end_capture()
    x.set(random_array(shape))
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    for replayed, direct in zip(captured, run_every_operator(x), strict=True):
        np.testing.assert_array_equal(replayed.get(), direct.get())


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_threads_on_their_own_streams_get_the_bits_of_lone_calls(torch, shape):
    inputs = [torch.from_numpy(random_array(shape, seed=seed)).cuda() for seed in range(6)]
    alone = [run_every_operator(x) for x in inputs]
    torch.cuda.synchronize()
    start = threading.Barrier(len(inputs))

    def call_repeatedly(x):
        start.wait()
        with torch.cuda.stream(torch.cuda.Stream()):
            return [run_every_operator(x) for _ in range(5)]

    with ThreadPoolExecutor(len(inputs)) as pool:
        together = list(pool.map(call_repeatedly, inputs))
    torch.cuda.synchronize()
    for rounds, expected in zip(together, alone, strict=True):
        for results in rounds:
            for found, wanted in zip(results, expected, strict=True):
                torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("default", [False, True])
def test_pytorch_allocates_for_the_given_stream(torch, default):
    x = torch.ones(8, 4, device="cuda")
    torch.cuda.synchronize()
    stream = torch.cuda.default_stream() if default else torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        y = normkit.lp_normalize(x, stream=stream)
    stream.synchronize()
    assert y[-1].tolist() == [0.5] * 4
    (segment,) = [
        segment
        for segment in torch.cuda.memory_snapshot()
        if 0 <= y.data_ptr() - segment["address"] < segment["total_size"]
    ]
    assert segment["stream"] == stream.cuda_stream


def test_pytorch_allocates_the_result_and_no_copy(torch):
    x = torch.ones(512, 1024, device="cuda")[:, ::2]
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    y = normkit.layer_norm(x)
    normkit.layer_norm(x, out=y)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1


def test_pytorch_lends_the_scratch_memory(torch):
    x = torch.ones(SHAPES[1], device="cuda")
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    normkit.layer_norm(x, out=x)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1


def test_cupy_lends_the_scratch_memory_or_its_error(cupy):
    x = cupy.asarray(random_array(SHAPES[1]))
    before, pool = x.get(), cupy.cuda.MemoryPool()
    pool.set_limit(size=512)
    with cupy.cuda.using_allocator(pool.malloc):
        with pytest.raises(MemoryError):
            normkit.layer_norm(x, out=x)
        np.testing.assert_array_equal(x.get(), before)
        pool.set_limit(size=0)
        normkit.layer_norm(x, out=x)
    assert pool.total_bytes() > 512
    oracle.layer_norm(before)[0].check(x.get())


def test_cupy_allocates_the_result_and_no_copy(cupy):
    x = cupy.asarray(random_array((512, 1024)))[:, ::2]
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        y = normkit.layer_norm(x)
    assert pool.total_bytes() == y.nbytes


def test_cupy_views_with_negative_steps(cupy):
    host = random_array((6, 40))
    view = cupy.asarray(host)[::-1, ::-2]
    oracle.layer_norm(host[::-1, ::-2])[0].check(normkit.layer_norm(view).get())
    np.testing.assert_array_equal(normkit.asarray(view, device="cuda").numpy(), host[::-1, ::-2])


def test_mixed_devices_are_refused(torch):
    on_host, on_gpu = torch.ones(4), torch.ones(4, device="cuda")
    with pytest.raises(ValueError, match=r"layer_norm: weight is on cpu, .* cuda:0"):
        normkit.layer_norm(on_gpu, on_host)
    with pytest.raises(ValueError, match=r"layer_norm: out is on cuda:0, .* cpu"):
        normkit.layer_norm(on_host, out=on_gpu)


def test_pinned_memory_is_on_the_cpu(torch):
    y = normkit.lp_normalize(torch.ones(4).pin_memory())
    assert (y.device.type, y.tolist()) == ("cpu", [0.5] * 4)


def test_exhausted_device_memory_is_survived(torch):
    x = torch.ones(4, device="cuda")
    with pytest.raises(MemoryError, match="lp_normalize: no memory on cuda:0") as caught:
        normkit.lp_normalize(x.expand(2**40, 4))
    assert isinstance(caught.value, torch.cuda.OutOfMemoryError)
    with pytest.raises(MemoryError, match="asarray: "):
        normkit.asarray(np.broadcast_to(np.ones(4), (2**40, 4)), device="cuda")
    assert normkit.lp_normalize(x).tolist() == [0.5] * 4


def test_results_and_failed_calls_leave_no_memory_with_pytorch(torch):
    x = torch.from_numpy(random_array(SHAPES[1])).cuda()
    gc.collect()
    before = torch.cuda.memory_allocated()
    for _ in range(100):
        run_every_operator(x)
        with pytest.raises(ValueError, match="eps is -1"):
            normkit.layer_norm(x, eps=-1, return_stats=True)
    gc.collect()
    assert torch.cuda.memory_allocated() == before


def test_an_array_is_shared_through_dlpack(torch):
    array = normkit.lp_normalize(normkit.asarray(np.ones((3, 4), np.float32), device="cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        shared = torch.from_dlpack(array)
        assert (shared.device.type, shared[2].tolist()) == ("cuda", [0.5] * 4)
        shared.fill_(2)
        copy = array.numpy(stream=torch.cuda.current_stream())
    np.testing.assert_array_equal(copy, np.full((3, 4), 2))
