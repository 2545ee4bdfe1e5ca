"""A LazyFrame's plan, with the two facts that Polars' visitor does not show."""

import datetime
import functools
import re
from typing import Any

import polars as pl

from sunward._errors import Error
from sunward._tables.errors import UnsupportedError
from sunward._tables.passengers import Passengers

#: Polars raises the first number for a change that breaks readers, and the second for an addition.
PLAN_VERSION = (16, 2)


class Query:
    def __init__(self, lf: pl.LazyFrame, optimizations: pl.QueryOptFlags) -> None:
        self.frame = lf._ldf.with_optimizations(optimizations._pyoptflags)
        self.passengers = Passengers()

    def visit(self) -> Any:
        traverser = self.frame.visit()
        if traverser.version() != PLAN_VERSION:
            known, found = (".".join(map(str, v)) for v in (PLAN_VERSION, traverser.version()))
            raise Error(
                f"Polars {pl.__version__} has plans of version {found}, and Sunward reads {known}; "
                "run: pip install 'sunward[tables]'"
            )
        return traverser

    @functools.cached_property
    def may_validate_joins(self) -> bool:
        """A join's `validate` shows only in that the streaming engine leaves it to the other.
        The plan as it was written is quicker to draw, but has more such joins."""
        drawings = map(self.frame.to_dot_streaming_phys, (False, True))
        return all('label="in-memory-join' in drawing for drawing in drawings)

    @functools.cached_property
    def _text(self) -> str:
        return self.frame.describe_optimized_plan()

    def nanoseconds_of(self, value: datetime.datetime | datetime.time) -> int:
        """A literal comes cut to microseconds, but the plan's text has the rest."""
        clock = f"{value:%H:%M:%S}"
        start = f"{value.date()} {clock}" if isinstance(value, datetime.datetime) else clock
        fractions = re.findall(rf"{start}(?:\.(\d{{1,9}}))?", self._text)
        parts = {divmod(int(fraction.ljust(9, "0")), 1000) for fraction in fractions}
        rests = [rest for microseconds, rest in parts if microseconds == value.microsecond]
        if len(rests) != 1:
            raise UnsupportedError("literals that differ only in their nanoseconds")
        return rests[0]
