"""The account of what a split model leaves to the runtime that it came from."""

from collections.abc import Sequence
from typing import NamedTuple

_MOST_NAMED = 8


class Left(NamedTuple):
    operator: str
    source: str  # A line of the model's code, or a node's name.
    reason: str


def warning_text(left: Sequence[Left], runtime: str) -> str:
    """It gives the first place for each operator and reason."""
    firsts = {(own.operator, own.reason): own for own in reversed(left)}.values()
    lines = [f"{own.operator!r} at {own.source}: {own.reason}" for own in left if own in firsts]
    lines = list(dict.fromkeys(lines))
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED:] = [f"and {len(lines) - _MOST_NAMED} more"]
    return f"Sunward leaves a part of this model to {runtime}:\n  " + "\n  ".join(lines)
