"""Takes turns between implementations, so that a change in the machine's speed hits all alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from normkit.bench.interfaces import Turn

ROUNDS = 5

Key = TypeVar("Key")


def interleave(turns: Mapping[Key, Turn], seconds: float) -> dict[Key, list[float] | Exception]:
    """Gives each implementation's seconds a call in every round, or what it raised."""
    outcomes: dict[Key, list[float] | Exception] = {key: [] for key in turns}
    order = list(turns)
    for _ in range(ROUNDS):
        for key in order:
            rounds = outcomes[key]
            if isinstance(rounds, list):
                try:
                    rounds.append(turns[key](seconds / ROUNDS))
                except Exception as error:
                    outcomes[key] = error
        order.reverse()  # Nobody always follows the same neighbour.
    return outcomes


def shortlist(turns: Mapping[str, Turn], seconds: float) -> dict[str, Turn]:
    """The two fastest after one turn each: one turn is too noisy to name the winner."""
    if len(turns) <= 2:
        return dict(turns)
    ranking = sorted(turns, key=lambda name: turns[name](seconds / ROUNDS))
    return {name: turns[name] for name in ranking[:2]}
