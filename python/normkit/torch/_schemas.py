"""Joins the schema of an operator in `torch.ops.normkit` to a kernel in normkit's table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from normkit import _native

_TYPES = {float: "float", int: "int", str: "str", type(None): "str?"}
#: Where neither the table's default nor its being a tensor tells.
_DECLARED_TYPES = {
    "axis": "int[]",
    "groups": "int",
    "dtype": "ScalarType?",
    "running_mean": "Tensor(a!)",
    "running_variance": "Tensor(b!)",
    "checked": "Tensor?",
    **dict.fromkeys(("interleaved", "keep", "wanted"), "bool"),
}


@dataclass(frozen=True)
class Schema:
    text: str
    #: The table's name for the kernel.
    operation: str
    #: The arguments, by the table's names for them.
    names: tuple[str, ...]
    #: One for each name.
    defaults: tuple[object, ...]
    #: The kernel's other arguments.
    fixed: dict[str, object]

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """A last argument "checked" only keeps the check that made it ahead of the call."""
        return self.names[:-1] if self.names[-1] == "checked" else self.names

    def complete(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Return them with the defaults of the trailing ones that were left out."""
        return (*arguments, *self.defaults[len(arguments) :])

    def by_name(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.names, self.complete(arguments), strict=True))


def bind(
    stored: str, operation: str = "", aliases: dict[str, str] | None = None, **fixed: object
) -> Schema:
    """Bind `stored` to the table's `operation`, which is by default the one of the same name.

    Exported programs depend on `stored`, so it never changes. Options of the table that are neither
    in it nor `fixed` are appended with their defaults, and so are the bias and the saved statistics
    that a gradient may read. `aliases` has the table's names for those that it spells otherwise.
    """
    name, listed, results = re.split(r"\(|\) -> ", stored, maxsplit=2)
    operation = operation or name
    inputs, options, _ = _native.OPERATORS[operation]
    aliases = {"axes": "axis", **(aliases or {})}
    declarations = listed.split(", ")
    names = [aliases.get(own, own) for own in (each.split()[1] for each in declarations)]
    optional = {"bias": "Tensor? bias=None"} if "bias" in inputs else {}
    for option, default in options.items():
        if option not in names and option not in fixed:
            kind = "ScalarType?" if option == "dtype" else _TYPES[type(default)]
            optional[option] = f"{kind} {option}={default}"
    if "axis" not in options and "saved_mean" in _native.EXTRAS[operation][0]:
        optional["saved_mean"] = "Tensor? statistics=None"
    added = {own: text for own, text in optional.items() if own not in names}
    names += added
    fixed["stream"] = _native.AS_PYTORCH
    text = f"{name}({', '.join([*declarations, *added.values()])}) -> {results}"
    return Schema(text, operation, tuple(names), tuple(map(options.get, names)), fixed)


def declare(name: str, operation: str, names: Sequence[str], results: int | None) -> Schema:
    """Return the schema that has these of the table's arguments, and that many results or a list.

    One that is named after an output of the table's says whether that is wanted.
    """
    inputs, options, _ = (
        usual | extra
        for usual, extra in zip(
            _native.OPERATORS[operation], _native.EXTRAS[operation], strict=True
        )
    )

    def type_of(own: str) -> str:
        if own in _DECLARED_TYPES:
            return _DECLARED_TYPES[own]
        if own in inputs:
            return "Tensor" if inputs[own] is ... else "Tensor?"
        return _TYPES[type(options[own])] if own in options else "bool"

    listed = ", ".join(f"{type_of(own)} {own}" for own in names)
    returned = "Tensor[]" if results is None else f"({', '.join(['Tensor'] * results)})"
    defaults = tuple(False if type_of(own) == "bool" else options.get(own) for own in names)
    fixed: dict[str, object] = {"stream": _native.AS_PYTORCH}
    return Schema(f"{name}({listed}) -> {returned}", operation, tuple(names), defaults, fixed)
