"""What a process does with models: it builds and compiles some, and later times them on request."""

from __future__ import annotations

import gc
import os
import pkgutil
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters
from torch._inductor.runtime.runtime_utils import cache_dir

import normkit.torch
from normkit.bench.interfaces import Array, UnavailableError
from normkit.bench.models.builders import Built, MixedPrecision, with_dtype
from normkit.bench.models.catalog import COMPILED_MODES, Model
from normkit.bench.models.results import Run

_SAMPLE = 2**16  # Elements of the output.
_WARM_STEPS = 2  # A CUDA graph is recorded in the second.


class Worker:
    def __init__(self, device: str, threads: int) -> None:
        self._device, self._cache = device, Path(cache_dir())
        self._steps: dict[tuple[str, str], _Step] = {}
        self._has_compiled = False
        sys.path.append(str(Path.cwd()))  # For the user's own model.
        torch.set_num_threads(threads)
        # Models share code, and past the limit Dynamo would leave that uncompiled.
        torch._dynamo.config.cache_size_limit = 256
        gc.freeze()  # Or each release would walk all of PyTorch's modules.

    def reference(self, model: Model) -> tuple[Array, Array]:
        """Samples of the output in float32, and of PyTorch's own in the model's types."""
        module, inputs = self._build(model)
        with torch.no_grad():
            own = _sample(_call(module, inputs))
            module = nn.Module.float(module.model if isinstance(module, MixedPrecision) else module)
            exact = _sample(_call(module, with_dtype(inputs, torch.float32)))
        del module, inputs
        self.release()
        return exact, own

    def prepare(self, model: Model, mode: str) -> tuple[Run, Array]:
        """Makes the first steps, and returns a sample of the first output too."""
        module, inputs = self._build(model)
        run, backend = Run(), normkit.torch.CompilerBackend()
        report = normkit.torch.patch(module) if mode.startswith("patched") else backend.report
        if mode in COMPILED_MODES:
            self._start_compiler(mode)
            compiler = backend if mode == "normkit" else "inductor"
            module = torch.compile(module, backend=compiler, mode=model.compile_mode, dynamic=False)
        step, start = _Step(module, inputs, not model.is_one_call), time.perf_counter()
        output = _sample(step())
        if mode in COMPILED_MODES:
            run.compile_seconds = time.perf_counter() - start
            run.was_cached = counters["inductor"]["fxgraph_cache_hit"] > 0
        for _ in range(_WARM_STEPS):
            step()
        if not all(each.grad is None or each.grad.isfinite().all() for each in module.parameters()):
            raise UnavailableError("wrong result: a gradient is not finite")
        module.zero_grad()
        run.report = str(report).splitlines() if report.replaced or report.left else []
        self._steps[model.name, mode] = step
        self.release()
        return run, output

    def turn(self, name: str, mode: str, seconds: float) -> float:
        """Seconds a step by the wall clock. The host runs ahead of a GPU, as it does in use."""
        if not (step := self._steps.get((name, mode))):
            raise UnavailableError("another model's failure ended its process")
        estimate = self._time(step, 1)
        if self._device == "cpu" and estimate > seconds:
            return estimate
        # The first step also woke the threads, or allocated the memory.
        return self._time(step, max(int(seconds / min(estimate, self._time(step, 1))), 3))

    def release(self, name: str = "") -> None:
        """Forgets the model of this name, and returns unused memory for the other processes."""
        self._steps = {key: step for key, step in self._steps.items() if key[0] != name}
        gc.collect()
        if self._device == "cuda":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    def _time(self, step: _Step, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if self._device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    def _build(self, model: Model) -> Built:
        build = pkgutil.resolve_name(model.builder)
        torch.manual_seed(0)
        with torch.device(self._device):
            built: Built = build(self._device)
        match built:
            case (nn.Module(), tuple() | dict()):
                return built
        raise UnavailableError("its function must return a module, and a tuple or dict of inputs")

    def _start_compiler(self, mode: str) -> None:
        """Keeps the compiler's own start, and other modes' kernels, out of a compile time."""
        folder = self._cache / f"normkit-bench-{mode}"
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
        os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
        if not self._has_compiled:
            torch.compile(lambda x: x + 1)(torch.ones(8, device=self._device))
            self._has_compiled = True
        counters.clear()


class _Step:
    """A forward pass. If the module is in training, the backward pass and an update follow."""

    def __init__(self, module: nn.Module, inputs: Any, updates: bool) -> None:
        self._module, self._inputs, self._dy = module, inputs, None
        given = inputs.values() if isinstance(inputs, dict) else inputs
        parameters = list(module.parameters())
        self._leaves = [
            each for each in (*parameters, *given) if getattr(each, "requires_grad", False)
        ]
        updates = updates and module.training
        self._optimizer = torch.optim.SGD(parameters, lr=1e-9) if updates else None

    def __call__(self) -> Tensor:
        if not self._module.training:
            with torch.no_grad():
                return _call(self._module, self._inputs)
        for leaf in self._leaves:
            leaf.grad = None
        output = _call(self._module, self._inputs)
        if self._dy is None:
            self._dy = torch.randn_like(output) / output.numel() ** 0.5
        output.backward(self._dy)
        if self._optimizer:
            self._optimizer.step()
        return output


def _call(module: nn.Module, inputs: Any) -> Tensor:
    """The module's first output."""
    output = module(**inputs) if isinstance(inputs, dict) else module(*inputs)
    while not isinstance(output, Tensor):
        if not isinstance(output, Mapping | tuple | list):
            raise UnavailableError(f"the model's first output is a {type(output).__name__}")
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output


def _sample(output: Tensor) -> Array:
    flat = output.detach().flatten()
    return flat[:: len(flat) // _SAMPLE | 1].cpu().double().numpy()
