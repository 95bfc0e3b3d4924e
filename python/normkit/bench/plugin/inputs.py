"""What a model is run on: the user's arrays, and random ones for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from normkit.bench.interfaces import Array, UnavailableError, explain

_FLOATS = {"float": "float32", "double": "float64", "float16": "float16"}
_WHOLE = {"bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def make_feed(
    wanted: Sequence[Any], file: Path | None, lengths: Mapping[str, int]
) -> dict[str, Array]:
    """`wanted` is a session's `get_inputs()`, and `lengths` are those of dynamic axes."""
    feed = _load(file) if file else {}
    names = [each.name for each in wanted]
    for name in feed:
        if name not in names:
            raise UnavailableError(f"{file} holds {name!r}, but the inputs are {', '.join(names)}")
    axes = sorted({axis for each in wanted for axis in each.shape if isinstance(axis, str)})
    for name in lengths:
        if name not in axes:
            known = ", ".join(axes) or "none"
            raise UnavailableError(f"--dim names {name!r}, but the dynamic axes are: {known}")

    chosen = dict(lengths)
    for each in wanted:
        if each.name in feed:
            pairs = zip(each.shape, feed[each.name].shape, strict=False)
            chosen |= {axis: length for axis, length in pairs if isinstance(axis, str)}
    generator = np.random.default_rng(0)
    for each in wanted:
        if each.name not in feed:
            feed[each.name] = _random(each, _shape(each.shape, chosen), generator)
    return feed


def _load(file: Path) -> dict[str, Array]:
    try:
        with np.load(file) as arrays:
            return dict(arrays)
    except (OSError, EOFError, TypeError, ValueError, BadZipFile) as error:
        raise UnavailableError(f"{file} can't be read as an .npz file: {explain(error)}") from error


def _shape(declared: Sequence[int | str | None], chosen: dict[str, int]) -> list[int]:
    shape = []
    for position, axis in enumerate(declared):
        default = 1 if position == 0 else 128
        if isinstance(axis, str):
            shape.append(chosen.setdefault(axis, default))
        else:
            shape.append(default if axis is None else axis)
    return shape


def _random(wanted: Any, shape: list[int], generator: np.random.Generator) -> Array:
    element = wanted.type.removeprefix("tensor(").removesuffix(")")
    if element in _FLOATS:
        return generator.standard_normal(shape).astype(_FLOATS[element])
    if element in _WHOLE:  # 0 and 1 are valid as tokens, as masks and as indices.
        return generator.integers(0, 2, shape).astype(element)
    raise UnavailableError(f"input {wanted.name!r} is a {wanted.type}; give it in --inputs")
