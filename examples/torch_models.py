"""Times small calls and whole models in eager PyTorch, with normkit and without.

Needs `transformers`. The models have their real architectures and random weights, so nothing is
downloaded. Usage: torch_models.py [cpu|cuda] [SECONDS]
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

import normkit.torch

Call = Callable[[], object]
#: A name, the call on PyTorch and the call on normkit.
Pair = tuple[str, Call, Call]


def small_calls(device: str) -> Iterator[Pair]:
    rows, row = torch.randn(8, 768, device=device), torch.randn(768, device=device)
    image, channels = torch.randn(1, 32, 8, 8, device=device), torch.ones(32, device=device)
    arguments = {
        "layer_norm": (rows, (768,), row, row),
        "rms_norm": (rows, (768,), row),
        "normalize": (rows,),
        "group_norm": (image, 8, channels, channels),
        "instance_norm": (image, None, None, channels, channels),
        "batch_norm": (image, channels, channels, channels, channels),
        "local_response_norm": (image, 5),
    }
    for name, given in arguments.items():
        theirs, own = getattr(torch.nn.functional, name), getattr(normkit.torch, name)
        yield name, partial(theirs, *given), partial(own, *given)


def models(device: str) -> Iterator[Pair]:
    minilm = transformers.BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6)
    llama = transformers.LlamaConfig(
        hidden_size=512, intermediate_size=1408, num_hidden_layers=8, num_attention_heads=8
    )
    resnet = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
    )
    for name, configuration in (("MiniLM-L6", minilm), ("Llama", llama), ("ResNet-18", resnet)):
        original = transformers.AutoModel.from_config(configuration).to(device).eval()
        if device == "cuda":
            original.bfloat16()
        patched = copy.deepcopy(original)
        normkit.torch.patch(patched)
        for batch in (1, 256 if device == "cuda" else 4):
            x: Any = torch.randint(1000, (batch, 128), device=device)
            if configuration is resnet:
                x = torch.randn(batch, 3, 224, 224, device=device, dtype=original.dtype)
            yield f"{name}, batch {batch}", partial(original, x), partial(patched, x)


def seconds_per_call(call: Call, count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def compare(calls: tuple[Call, Call], device: str, seconds: float) -> list[float]:
    """Return each call's median time over short turns, in which each goes first equally often."""
    for call in calls:
        seconds_per_call(call, 2, device)
    count = max(1, round(0.005 / seconds_per_call(calls[0], 2, device)))
    times: tuple[list[float], list[float]] = ([], [])
    deadline = time.perf_counter() + seconds
    while not times[0] or time.perf_counter() < deadline:
        for which in (0, 1, 1, 0):
            times[which].append(seconds_per_call(calls[which], count, device))
    return [statistics.median(each) for each in times]


def main(device: str = "cpu", seconds: str = "3") -> None:
    print(f"PyTorch {torch.__version__} on {device}, {torch.get_num_threads()} threads\n")
    print("| call | PyTorch µs | normkit µs | × PyTorch |\n| --- | ---: | ---: | ---: |")
    with torch.no_grad():
        for pairs, share in ((small_calls(device), 0.1), (models(device), 1.0)):
            for name, theirs, own in pairs:
                before, after = compare((theirs, own), device, float(seconds) * share)
                print(f"| {name} | {before * 1e6:.1f} | {after * 1e6:.1f} | {before / after:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
