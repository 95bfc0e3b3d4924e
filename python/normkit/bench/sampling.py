"""Chooses the groups of a large workload that are checked against the oracle."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace

from normkit.bench.gradients import GRADIENTS
from normkit.bench.interfaces import Array, Workload


@dataclass(frozen=True)
class Sample:
    """Whole groups, at some indices of one axis of x. Without indices it is everything."""

    whole: Workload
    axis: int = 0
    indices: tuple[int, ...] = ()

    @property
    def workload(self) -> Workload:
        """The workload of the sample alone."""
        if not self.indices:
            return self.whole
        shape, options = list(self.whole.shape), dict(self.whole.options)
        if "groups" in options:
            options["groups"] = options["groups"] * len(self.indices) // shape[1]
        shape[self.axis] = len(self.indices)
        return replace(self.whole, shape=tuple(shape), options=options)

    def of(self, array: Array, missing_axes: int = 0) -> Array:
        """Its part of an input or a result, which may lack some of x's last axes."""
        if not self.indices:
            return array
        if "axis" not in self.whole.options and array.ndim == 1:
            return array[list(self.indices)]
        if "axis" in self.whole.options and tuple(array.shape) == self.whole.normalized_shape:
            return array
        axis = self.axis + array.ndim + missing_axes - len(self.whole.shape)
        if axis < 0 or array.shape[axis] == 1:
            return array
        return array[(*[slice(None)] * axis, list(self.indices))]


def choose_sample(workload: Workload, most_elements: int) -> Sample:
    """The first groups, the last, and random ones between."""
    shape, share = workload.shape, most_elements / math.prod(workload.shape)
    if "axis" not in workload.options:
        axis, count = 1, workload.options.get("groups", shape[1])
    else:
        others = [axis for axis in range(len(shape)) if axis not in workload.axes]
        # A weight's gradient is a sum over all the groups.
        if not others or ((workload.backward or workload.training) and GRADIENTS[workload.op]):
            return Sample(workload)
        axis = max(others, key=shape.__getitem__)
        count = shape[axis]
    if share >= 1 or count <= 2:
        return Sample(workload)
    between = random.Random(0).sample(range(1, count - 1), max(int(share * count) - 2, 0))
    size = shape[axis] // count
    starts = (size * each for each in sorted([0, *between, count - 1]))
    return Sample(workload, axis, tuple(i for start in starts for i in range(start, start + size)))
