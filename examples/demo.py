"""normkit on a real model's data: its error against float64, and its speed beside NumPy and a copy.

`./dev demo` runs this. It needs huggingface_hub and safetensors to fetch the model (90 MB).
"""

from __future__ import annotations

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import normkit
from normkit.bench.cpu import Cpu
from normkit.bench.interfaces import Buffers, explain
from normkit.bench.tables import format_table
from normkit.bench.timing import interleave, shortlist

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SECONDS_PER_TIMING = 0.15

Floats = NDArray[Any]


@dataclass
class Embeddings:
    table: Floats
    weight: Floats
    bias: Floats
    eps: float


@dataclass
class Step:
    """An operator from normkit and the same in NumPy; both take `inputs`."""

    operator: partial[Any]
    formula: Callable[..., Floats]
    inputs: tuple[Floats, ...]


def download_embeddings() -> Embeddings:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), framework="numpy") as model:
        return Embeddings(
            model.get_tensor("embeddings.word_embeddings.weight"),
            model.get_tensor("embeddings.LayerNorm.weight"),
            model.get_tensor("embeddings.LayerNorm.bias"),
            config["layer_norm_eps"],
        )


def load_embeddings(random: np.random.Generator) -> Embeddings:
    try:
        embeddings = download_embeddings()
    except Exception as error:  # The hub's client raises its HTTP library's errors as well.
        print(f"Using generated data, because {MODEL} can't be loaded ({explain(error)})")
        table, weight, bias = (
            random.standard_normal(shape, dtype=np.float32) for shape in ((30522, 384), 384, 384)
        )
        return Embeddings(table, weight, bias, eps=1e-12)
    print(f"Using the token table and the embedding LayerNorm of {MODEL}")
    return embeddings


def make_steps() -> list[Step]:
    random = np.random.default_rng(0)
    model = load_embeddings(random)

    def normalize(
        x: Floats, mean: Floats, variance: Floats, weight: Floats, bias: Floats
    ) -> Floats:
        return np.asarray((x - mean) / np.sqrt(variance + model.eps) * weight + bias)

    def layer_norm(x: Floats, weight: Floats, bias: Floats) -> Floats:
        return normalize(x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True), weight, bias)

    def l2_normalize(x: Floats) -> Floats:
        return np.asarray(x / np.linalg.norm(x, axis=-1, keepdims=True))

    def lrn(x: Floats) -> Floats:
        squares = np.pad(x * x, [(0, 0), (2, 2), (0, 0), (0, 0)])
        window = sum(squares[:, offset : offset + x.shape[1]] for offset in range(5))
        return np.asarray(x / (1 + 1e-4 / 5 * window) ** 0.75)

    affine = model.weight, model.bias
    normalized = normkit.layer_norm(model.table, *affine, eps=model.eps)
    # With float64 statistics, NumPy's version would do all of its arithmetic in float64.
    mean, variance = normkit.moments(model.table, dtype=np.float32)
    print("LRN runs on generated activations, shaped like those of AlexNet's first layer")
    activations = 30 * random.standard_normal((8, 96, 55, 55), dtype=np.float32).clip(min=0)
    return [
        Step(partial(normkit.layer_norm, eps=model.eps), layer_norm, (model.table, *affine)),
        Step(partial(normkit.lp_normalize, p=2), l2_normalize, (normalized,)),
        Step(partial(normkit.lrn, size=5), lrn, (activations,)),
        Step(
            partial(normkit.normalize, eps=model.eps),
            normalize,
            (model.table, mean, variance, *affine),
        ),
    ]


def accuracy_row(step: Step, has_gpu: bool) -> list[str]:
    exact = step.formula(*(array.astype(np.float64) for array in step.inputs))
    results = [step.operator(*step.inputs), step.formula(*step.inputs)]
    if has_gpu:
        on_gpu = (normkit.asarray(array, device="cuda") for array in step.inputs)
        results.append(step.operator(*on_gpu).numpy())
    errors = (np.max(np.abs(y - exact) / np.maximum(np.abs(exact), 1)) for y in results)
    shape = "x".join(map(str, step.inputs[0].shape))
    return [step.operator.func.__name__, shape, *(f"{error:.1e}" for error in errors)]


def speed_row(step: Step, cpu: Cpu) -> list[str]:
    out = np.empty_like(step.inputs[0])
    copies = shortlist(cpu.copies([Buffers(step.inputs, (out,))]), SECONDS_PER_TIMING)
    turns = {
        "numpy": cpu.turn([partial(step.formula, *step.inputs)]),
        "allocating": cpu.turn([partial(step.operator, *step.inputs)]),
        "out": cpu.turn([partial(step.operator, *step.inputs, out=out)]),
    }
    times = {}
    for name, outcome in interleave(turns | copies, SECONDS_PER_TIMING).items():
        if isinstance(outcome, Exception):
            raise outcome
        times[name] = 1000 * statistics.median(outcome)
    numpy, allocating, into_out = (times[name] for name in turns)
    copy = min(times[name] for name in copies)
    figures = (numpy, allocating, numpy / allocating, copy, into_out, copy / into_out)
    return [step.operator.func.__name__, *(f"{figure:.2f}" for figure in figures)]


def main() -> None:
    threads = normkit.get_num_threads()
    cpu = Cpu(threads)
    has_gpu = any(backend.name == "cuda" and backend.devices for backend in normkit.backends())
    print(
        f"normkit {normkit.__version__} on {cpu.name} "
        f"({normkit.get_instruction_set()}, threads: {threads})",
        flush=True,
    )
    steps = make_steps()

    print("\nLargest error of float32 against float64 (relative, for values above 1):\n")
    header = ["operator", "shape", "normkit", "NumPy", *(["normkit on CUDA"] if has_gpu else [])]
    print(format_table(header, (accuracy_row(step, has_gpu) for step in steps)))

    print("\nMilliseconds a call on the CPU, allocating and with out=:\n", flush=True)
    header = ["operator", "NumPy", "normkit", "× NumPy", "copy", "normkit out=", "of copy"]
    print(format_table(header, (speed_row(step, cpu) for step in steps)))
    print(f"\nTo compare with other libraries: ./dev bench{' --device cuda' if has_gpu else ''}")


if __name__ == "__main__":
    main()
