"""The operators' signatures and documentation. The extension module does all their work."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from normkit import _native

_Declared = TypeVar("_Declared", bound=Callable[..., Any])


def from_table(declared: _Declared) -> _Declared:
    """Return the table's operator of this name, with this signature and docstring.

    It is a built-in function, since a Python frame would be a quarter of a small call's time.
    """
    parameters = inspect.signature(declared).parameters
    untyped = inspect.Signature([p.replace(annotation=p.empty) for p in parameters.values()])
    operator = _native.publish(
        declared.__name__,
        parameters,
        sum(p.default is p.empty for p in parameters.values()),
        sum(p.kind is not p.KEYWORD_ONLY for p in parameters.values()),
        f"{declared.__name__}{untyped}\n--\n\n{inspect.getdoc(declared) or ''}",
    )
    operator.__module__ = declared.__module__
    return cast("_Declared", operator)
