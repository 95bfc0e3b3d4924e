"""Sets a fused workload's results beside the oracle's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from normkit.bench import oracle
from normkit.bench.accuracy import require_within, sample_for
from normkit.bench.fused import calls
from normkit.bench.fused.arrays import input_names, named, result_names
from normkit.bench.interfaces import Array, Buffers, Device, Workload

#: The share of a peer's gradients that may take the other slope at a corner, since it rounds more.
_PAST_A_CORNER = 0.01


class FusedReference:
    def __init__(self, workload: Workload, buffers: Buffers, device: Device) -> None:
        self._workload, self._device, self._sample = workload, device, sample_for(workload, device)
        arrays = named(input_names(workload), buffers.inputs)
        tables = ("cos", "sin") if "positions" in arrays else ()
        self._arrays = {
            name: array if name in tables else self._sample.of(array, int(name == "positions"))
            for name, array in arrays.items()
        }
        self._upstream = [self._sample.of(each) for each in buffers.gradients]
        self._gradient_names = [f"d{name}" for name in arrays] if workload.training else []
        names = [*result_names(workload), *self._gradient_names]
        self._dtypes = named(names, map(oracle.dtype_of, buffers.outputs))
        # A gated sum may round either way, and y is judged on the one that is returned.
        self._expected = {} if {"x_scale", "residual"} <= set(arrays) else self._expect()

    def check(self, results: Sequence[Array], tolerance: float | None = None) -> float:
        """The worst error, if each is within `tolerance`, or without one within its own bound."""
        whole = [_comparable(self._device.readable(each)) for each in _flattened(results)]
        # An output is filled with NaN beforehand, so this finds what is unwritten.
        if len(whole) != len(self._dtypes) or any((each != each).any() for each in whole):
            require_within(math.inf, 0)
        found = named(list(self._dtypes), map(self._sample.of, whole))
        expected, worst = self._expected or self._expect(returned_sum=found["sum"]), 0.0
        has_corner = self._workload.neighbours.get("activation") in ("relu", "leaky_relu")
        for name in (name for name in found if name != "scales"):
            exact, errors = self._errors(name, found, expected)
            if tolerance and has_corner and name in self._gradient_names:
                is_wrong = errors > tolerance
                if is_wrong.sum() <= _PAST_A_CORNER * math.prod(errors.shape):
                    errors = errors[~is_wrong]
            own = exact.tolerance(self._device.backend, self._workload.dtype)
            require_within(error := float(errors.max()), tolerance or own)
            worst = max(worst, error)
        return worst

    def _errors(
        self, name: str, found: dict[str, Array], expected: dict[str, oracle.Expected]
    ) -> tuple[oracle.Expected, Array]:
        if name != "values":
            return expected[name], expected[name].errors(found[name], self._dtypes[name])
        y, how = expected["y"], calls.quantizing(self._workload, self._arrays)
        quantized = found["values"], found.get("scales")
        return y, oracle.quantized_errors(y, how, quantized, self._workload.dtype)

    def _expect(self, **more: Any) -> dict[str, oracle.Expected]:
        results = calls.bind(oracle, self._sample.workload, self._arrays, **more)()
        results = results if isinstance(results, tuple) else (results,)
        expected = named(["y", "sum"] if "residual" in self._arrays else ["y"], results)
        if self._gradient_names:
            gradients = results[0].gradients(*self._upstream)
            # Without an x_scale, the residual's gradient is dx.
            expected |= named(self._gradient_names, (*gradients, gradients[0]))
        return {name: replace(each, gradients=None) for name, each in expected.items()}


def _flattened(results: Sequence[Array]) -> Iterator[Array]:
    for result in results:
        if isinstance(result, tuple):
            yield from _flattened(result)
        elif result is not None:
            yield result


def _comparable(array: Array) -> Array:
    """Few of a library's functions take fp8."""
    if array.dtype.itemsize > 1:
        return array
    return array.float() if hasattr(array, "float") else array.astype("float32")
