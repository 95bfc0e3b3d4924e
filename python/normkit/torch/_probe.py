"""Checks what would replace a module's `forward` against the original, on numbers.

Both run on copies of the module with random parameters, since the weights of ones and the biases of
zeros in a new model would hide most differences. The module itself is only read.
"""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from normkit.torch._specialization import apart, specialize

Forward = Callable[..., Any]

#: Of the root mean square. A ReLU that flips on a last bit changes a gradient by far more.
_TOLERANCE, _GRADIENT_TOLERANCE = 1e-4, 2e-2
#: The small one makes eps count.
_SCALES = (1.0, 2.0**-10)
_WIDEST = 1 << 16


@dataclass(frozen=True)
class Verdict:
    #: Why the module must be left, if it must.
    reason: str | None
    #: Whether it was seen to compute a norm, or something near one.
    has_statistic: bool


def probe_recognized(module: nn.Module) -> Verdict:
    """Look for inputs on which the module computes a norm that the recognizer knows."""
    try:
        return apart(lambda: _probe_recognized(module))
    except Exception as error:  # Any layer may come here, and none may stop `patch`.
        return Verdict(f"probing it raises {error!r}", False)


def probe_registered(module: nn.Module, forward: Forward, example: Any) -> Verdict:
    """Compare a user's `forward` with the module's own, on the module's device."""
    return Verdict(apart(lambda: _probe_registered(module, forward, example)), True)


def _probe_recognized(module: nn.Module) -> Verdict:
    kind, twin = type(module), _twin(module, "cpu")
    failures, is_confirmed = [], False
    for guesses in _guesses(module, "cpu"):
        for inputs in guesses:
            found = specialize(kind, twin, inputs, {})
            if found.reason is not None:
                failures.append(found)
                if found.is_complete and not found.has_statistic:
                    break
                continue
            try:
                if reason := _compare(module, lambda m, *x, run=found.run: run(m, x, {}), inputs):
                    return Verdict(reason, True)
            except _Unusable:
                continue
            is_confirmed = True
            break
    if is_confirmed:
        return Verdict(None, True)
    # An error most likely comes from a wrong guess, so any other reason says more.
    failures.sort(key=lambda each: (not each.has_statistic, "raises" in str(each.reason)))
    if not failures:
        return Verdict("no input was found on which to check it", False)
    return Verdict(failures[0].reason, failures[0].has_statistic)


def _probe_registered(module: nn.Module, forward: Forward, example: Any) -> str | None:
    devices = [each.device for each in _tensors(module) if not each.is_meta]
    if example is None:
        guesses: Any = itertools.chain(*_guesses(module, devices[0] if devices else "cpu"))
    else:
        inputs = example(module)
        guesses = [inputs if isinstance(inputs, tuple) else (inputs,)]
    reason = "no input was found on which to check it"
    for inputs in guesses:
        try:
            return _compare(module, forward, inputs)
        except _Unusable as error:
            reason = f"its own forward fails on the probe ({error}); register it with an `example`"
    return reason


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _guesses(module: nn.Module, device: Any) -> Iterator[Iterator[tuple[Tensor, ...]]]:
    """Yield the inputs to try without the optional tensors, such as a gate, and then with them."""
    signature = inspect.signature(type(module).forward)
    positional = [each for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
    required = sum(each.default is each.empty for each in positional[1:]) or 1
    optional = itertools.takewhile(lambda each: each.default is None, positional[1 + required :])
    conditions = [(2, each.in_features) for each in module.modules() if isinstance(each, nn.Linear)]

    def inputs(count: int) -> Iterator[tuple[Tensor, ...]]:
        for shape in _shapes(module):
            for other in [shape, *conditions[:1]] if count > 1 else [shape]:
                shapes = [shape, *[other] * (count - 1)]
                yield tuple(
                    _random(each, device, i).requires_grad_() for i, each in enumerate(shapes)
                )

    return map(inputs, sorted({required, required + len(list(optional))}))


def _shapes(module: nn.Module) -> Iterator[tuple[int, ...]]:
    settings = [value for name, value in vars(module).items() if not name.startswith("_")]
    shapes = [tuple(each.shape) for each in _tensors(module)]
    shapes += [tuple(each) for each in settings if isinstance(each, (tuple, list))]
    shapes += [(each,) for each in settings]
    shapes = [each for each in shapes if each and all(type(n) is int and n > 0 for n in each)]
    whole = [each for each in shapes if 1 < math.prod(each) <= _WIDEST]
    yield from ((2, 3, *shape) for shape in whole[:1] if min(shape) > 1)
    for width in list(dict.fromkeys([*map(math.prod, whole), 32]))[:3]:
        yield from ((2, 3, width), (2, width, 3, 5), (2, 3, 5, width), (2, width, 7))
        yield from ((2, width, 2, 3, 5), (5, width))


def _random(shape: Any, device: Any, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    return (values + 0.5).to(device)


def _twin(module: nn.Module, device: Any, dtype: Any = torch.float32, seeds: Any = None) -> Any:
    """Return a copy of `module` with no hooks, and always the same positive random tensors."""
    seeds = seeds or itertools.count(100)

    def anew(value: Any) -> Any:
        if isinstance(value, nn.Module):
            return _twin(value, device, dtype, seeds)
        if not isinstance(value, Tensor):
            return value
        if not value.is_floating_point():
            return torch.ones(value.shape, dtype=value.dtype, device=device)
        tensor = (_random(value.shape, device, next(seeds)).sigmoid() + 0.5).to(dtype)
        return nn.Parameter(tensor) if isinstance(value, nn.Parameter) else tensor

    state = {name: anew(value) for name, value in vars(module).items() if name != "forward"}
    state |= {name: value for name, value in vars(nn.Module()).items() if "hook" in name}
    for table in ("_parameters", "_buffers", "_modules"):
        state[table] = {name: anew(value) for name, value in state[table].items()}
    twin = object.__new__(type(module))
    vars(twin).update(state)
    return twin


class _Unusable(Exception):
    """The original `forward` doesn't take the inputs."""


def _compare(module: nn.Module, forward: Forward, inputs: tuple[Any, ...]) -> str | None:
    """Return how `forward` differs from the module's own, if it does."""
    for scale in _SCALES:
        try:
            expected = _observe(module, type(module).forward, inputs, scale)
        except Exception as error:
            raise _Unusable(repr(error)) from error
        try:
            found = _observe(module, forward, inputs, scale)
        except Exception as error:
            return f"its replacement raises {error!r} on a probe"
        for what, tensors in expected.items():
            tolerance = _GRADIENT_TOLERANCE if what == "gradients" else _TOLERANCE
            if len(found[what]) != len(tensors) or not all(
                _is_close(*pair, tolerance) for pair in zip(found[what], tensors, strict=True)
            ):
                return f"its replacement gives other {what} on a probe"
    return None


def _observe(module: nn.Module, forward: Forward, given: Any, scale: float) -> dict[str, list[Any]]:
    def is_float(value: Any) -> bool:
        return isinstance(value, Tensor) and value.is_floating_point()

    inputs = [
        (each.detach() * scale).requires_grad_() if is_float(each) else each for each in given
    ]
    leaves = list(filter(is_float, inputs))
    twin = _twin(module, leaves[0].device, leaves[0].dtype)
    with torch.random.fork_rng(devices=[]):  # For dropout.
        torch.default_generator.manual_seed(0)
        # Copies, since a leaf can't be written to.
        results = tree_leaves(forward(twin, *[x.clone() if is_float(x) else x for x in inputs]))
    flowing = [each for each in results if is_float(each) and each.requires_grad]
    upstream = [_random(each.shape, each.device, 1 << 20).to(each.dtype) for each in flowing]
    sources = [*leaves, *twin.parameters()]
    gradients = (
        torch.autograd.grad(flowing, sources, upstream, allow_unused=True) if flowing else ()
    )
    return {"results": results, "gradients": list(gradients), "buffers": list(twin.buffers())}


def _is_close(found: Any, expected: Any, tolerance: float) -> bool:
    if not isinstance(found, Tensor) or not isinstance(expected, Tensor):
        return type(found) is type(expected) and found == expected
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.is_floating_point():
        tolerance = max(tolerance, 4 * torch.finfo(expected.dtype).eps)
    found, expected = (each.detach().to("cpu", torch.float64) for each in (found, expected))
    return bool((found - expected).norm() <= tolerance * expected.norm())
