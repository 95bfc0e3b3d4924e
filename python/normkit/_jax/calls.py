"""A call of a row of the table, without its arrays, and how those lie against x."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

from normkit import _native
from normkit._explain import Spec

Array: TypeAlias = Any
Arrays: TypeAlias = dict[str, Array]
#: A shape, and the name of a dtype.
Result: TypeAlias = tuple[tuple[int, ...], str]

OPERANDS = ("x_scale", "scale", "shift")
STATISTICS = ("mean", "variance", "rstd", "used_mean", "used_variance")
_BY_CHANNEL = ("weight", "bias", "dweight", "dbias", *STATISTICS)


@dataclass(frozen=True)
class Call:
    """A tensor that lies along x has x's rank, but for the positions and batch_norm's (C,).

    Group and instance normalization have become layer_norm.
    """

    operation: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: tuple[tuple[str, Any], ...]

    def __repr__(self) -> str:
        return f"{self.operation}({', '.join(self.inputs)} -> {', '.join(self.outputs)})"

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.settings)

    @property
    def forward(self) -> str:
        return self.operation.removesuffix("_backward")

    @property
    def is_gradient(self) -> bool:
        return self.operation != self.forward

    def with_options(self, **options: Any) -> "Call":
        return replace(self, settings=tuple((self.options | options).items()))

    def name(self, arrays: Sequence[Array]) -> Arrays:
        return dict(zip(self.inputs, arrays, strict=True))

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        """The axes of x along which one element's result depends on another's."""
        if self.forward == "merge_moments":
            return tuple(range(rank))  # Or the counts would have to follow their shape.
        if self.forward == "batch_norm":
            return () if "mean" in self.inputs else (0, *range(2, rank))
        axis = self.options["axis"]
        return tuple(sorted(a % rank for a in (axis if isinstance(axis, tuple) else (axis,))))

    def first_axis(self, tensor: str) -> int | None:
        """The axis of x along which the tensor's first lies, if there is one."""
        is_table = tensor in ("cos", "sin") and "positions" in self.inputs
        if is_table or tensor == "given_scale" or self.forward == "merge_moments":
            return None
        return 1 if self.forward == "batch_norm" and tensor in _BY_CHANNEL else 0

    def differentiated(self, given: Arrays) -> list[Array]:
        """For each result of a backward call, the input that it is like."""
        if "sum" in given:
            given = given | {"x": given.get("addend", given["sum"]), "residual": given["sum"]}
        return [given[name.removeprefix("d")] for name in self.outputs]

    def results(self, arrays: Sequence[Array]) -> tuple[Result, ...]:
        return _results(self, tuple(Spec(each.shape, each.dtype) for each in arrays))


def describe(operation: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Result]]:
    """Check a call whose arrays are `Spec`s, and return its options and its results."""
    return _native.DESCRIBERS[operation](**given, stream=_native.Explainer("cpu", 0, ""))


def input_names(operation: str) -> list[str]:
    return [*_native.OPERATORS[operation][0], *_native.EXTRAS[operation][0]]


@lru_cache(1024)
def _results(call: Call, specs: tuple[Spec, ...]) -> tuple[Result, ...]:
    # The core takes one object for one array.
    given = call.options | call.name([Spec(each.shape, each.dtype) for each in specs])
    if call.is_gradient:
        given |= dict.fromkeys(call.outputs, True)
    elif "out" in _native.OPERATORS[call.operation][2]:
        if not set(STATISTICS).isdisjoint(call.outputs):
            given["return_stats"] = True
        if "values" in call.outputs:
            given["keep"] = "out" in call.outputs
    results = describe(call.operation, given)[1]
    return tuple(results[name] for name in call.outputs)
