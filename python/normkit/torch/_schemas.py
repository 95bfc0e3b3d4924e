"""Joins the schema of an operator in `torch.ops.normkit` to a kernel in normkit's table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from normkit import _native

_TYPES = {float: "float", int: "int", type(None): "str?"}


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
    in it nor `fixed` are appended with their defaults, and so is the bias that a gradient reads for
    an activation. `aliases` has the table's names for arguments that it spells differently.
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
    added = {own: text for own, text in optional.items() if own not in names}
    names += added
    fixed["stream"] = _native.AS_PYTORCH
    text = f"{name}({', '.join([*declarations, *added.values()])}) -> {results}"
    return Schema(text, operation, tuple(names), tuple(map(options.get, names)), fixed)
