"""What the runner, the devices and the peers expect of each other."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Self

#: A NumPy, PyTorch, CuPy or normkit array.
Array: TypeAlias = Any
#: Runs an implementation once, on buffers chosen beforehand.
Call: TypeAlias = Callable[[], Any]
#: Times an implementation for about so many seconds, and returns its median seconds a call.
Turn: TypeAlias = Callable[[float], float]
#: The source and the target of each copy, or two sources and the target of their sum.
Traffic: TypeAlias = Sequence[tuple[Array, ...]]
#: Whether a call writes into the caller's buffer or allocates its result.
Mode: TypeAlias = Literal["out", "allocating"]
MODES: tuple[Mode, ...] = ("out", "allocating")

#: What `--verbose` shows.
LOG = logging.getLogger("normkit.bench")


class UnavailableError(Exception):
    """Something can't run here, for the reason that the message gives."""


def explain(error: Exception) -> str:
    """One line about `error`, for a report. The log gets the traceback of an unexpected one."""
    without_colours = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    first_line = without_colours.strip().partition("\n")[0]
    if isinstance(error, UnavailableError):
        return first_line
    LOG.debug("failed", exc_info=error)
    if isinstance(error, ModuleNotFoundError):
        return f"the package {error.name} is not installed"
    return f"{type(error).__name__}: {first_line}"


def in_sequence(calls: Sequence[Call]) -> Call:
    """One call that makes all of them. A lone call gets no wrapper, whose cost would be timed."""
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


@dataclass(frozen=True)
class Workload:
    """One operator on one shape. `options` are the keyword arguments of normkit's function."""

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    options: Mapping[str, Any]
    #: Whether axis 1 is the fastest in memory.
    channels_last: bool = False
    #: Whether it is the operator's gradients that are computed.
    backward: bool = False
    #: Whether both passes run, through PyTorch's autograd.
    training: bool = False
    #: In training: laid out as x is, or transposed, or expanded from one value as `sum()` gives it.
    dy: Literal["like x", "transposed", "expanded"] = "like x"
    #: What is fused with the operator. `fused` lists the members.
    neighbours: Mapping[str, Any] = field(default_factory=dict)

    @property
    def form(self) -> str:
        """The operator with the names of its neighbours, by which a peer finds its kernel."""
        return "+".join([self.op, *sorted(self.neighbours)])

    @property
    def axes(self) -> tuple[int, ...]:
        """The normalized axes, counted from the front, in ascending order."""
        axis = self.options["axis"]
        return tuple(sorted(a % len(self.shape) for a in ([axis] if type(axis) is int else axis)))

    @property
    def normalized_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def trailing(self) -> bool:
        """Whether the normalized axes are the last ones."""
        return self.axes[0] == len(self.shape) - len(self.axes)

    def describe(self) -> str:
        settings = {**self.options, **self.neighbours}
        options = "".join(f", {key}={value}" for key, value in settings.items())
        order = ", channels-last" if self.channels_last else ""
        op = f"{self.op}'s backward pass" if self.backward else self.op
        op = f"both passes of {op}" if self.training else op
        options += "" if self.dy == "like x" else f", dy {self.dy}"
        return f"{op} on {'x'.join(map(str, self.shape))} {self.dtype}{order}{options}"


@dataclass(frozen=True)
class Buffers:
    """The arrays that all implementations share."""

    #: x first, then the residual of a fused add.
    inputs: tuple[Array, ...]
    #: y, then the sum of a fused add. In a backward pass, dx and then the parameters' gradients.
    outputs: tuple[Array, ...]
    #: In a backward pass: dy, then the gradient of a fused add's sum, which has the same values.
    gradients: tuple[Array, ...] = ()

    @property
    def streamed(self) -> int:
        """How many of the inputs, the first ones, have x's size."""
        return 1 if self.gradients else len(self.outputs)

    @property
    def rotating(self) -> Sequence[int]:
        """The indices of the inputs of which each set of a rotation has its own."""
        return range(self.streamed)

    @property
    def bytes_read(self) -> int:
        """From the arrays that rotate."""
        arrays = (*(self.inputs[index] for index in self.rotating), *self.gradients)
        return sum(each.nbytes for each in arrays)

    def twin(self, copy: Callable[[Array], Array], blank: Callable[[Array], Array]) -> Self:
        """Another set for a rotation."""
        own = self.rotating
        inputs = tuple(copy(each) if i in own else each for i, each in enumerate(self.inputs))
        outputs, gradients = tuple(map(blank, self.outputs)), tuple(map(copy, self.gradients))
        return replace(self, inputs=inputs, outputs=outputs, gradients=gradients)

    @property
    def traffic(self) -> Traffic:
        """The arrays of x's size: what a copy must move to do as much."""
        if len(self.gradients) == 1:
            return [(self.inputs[0], self.gradients[0], self.outputs[0])]
        if self.gradients:
            return [(self.inputs[0], self.outputs[0]), self.gradients]
        return list(zip(self.inputs, self.outputs, strict=False))


def fill_outputs_with_nan(buffers: Buffers) -> Buffers:
    for out in buffers.outputs:
        out[...] = -128 if str(out.dtype).endswith("int8") else math.nan
    return buffers


@dataclass(frozen=True)
class Contender:
    """One way to call one implementation. An allocating call returns the outputs, or a lone one."""

    mode: Mode
    bind: Callable[[Buffers], Call]
    #: Tells apart a peer's kernels for one mode. The fastest counts.
    variant: str = ""
    #: In training: like `bind`, for the forward and the backward pass alone.
    passes: Mapping[str, Callable[[Buffers], Call]] = field(default_factory=dict)


class Peer(Protocol):
    """Another library's implementation of the operators."""

    version: str

    def contenders(self, workload: Workload) -> list[Contender]:
        """Raises UnavailableError for a workload that the library has no operator for."""


class Device(Protocol):
    """Where the arrays live, and how calls on them are timed."""

    name: str
    #: The array library's module.
    xp: Any
    #: normkit's name for it, which selects the tolerance.
    backend: str
    #: The ways in which normkit is timed.
    modes: tuple[Mode, ...]

    def random(self, shape: Sequence[int]) -> Array:
        """Standard normal float32 values."""

    def cast(self, array: Array, dtype: str) -> Array:
        """A new array with the same values, in the same memory order."""

    def readable(self, result: Array) -> Array:
        """The same values, where the inputs were made and in an array that the oracle takes."""

    def rotation(self, buffers: Buffers) -> list[Buffers]:
        """The sets of buffers that timed calls cycle through, `buffers` first."""

    def with_blank_outputs(self, buffers: Buffers) -> Buffers:
        """The same inputs, with outputs that hold no earlier result."""

    def turn(self, calls: Sequence[Call]) -> Turn:
        """Prepares to time an implementation, given a call for each set of the rotation."""

    def copies(self, rotation: Sequence[Buffers]) -> dict[str, Turn]:
        """The ways to copy the buffers' traffic that may be the fastest, by name."""

    def recover(self) -> bool:
        """Clears up after a workload. False if a failure has left it of no use to this process."""
