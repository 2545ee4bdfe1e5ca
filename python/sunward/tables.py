"""Relational operators that adapt to their data: an engine for Polars, and each one alone.

The functions take a LazyFrame, or any object with Arrow's `__arrow_c_stream__` or
`__arrow_c_array__`. They give a Polars frame, which has that interface too. Their other options are
Polars' own.
"""

from collections.abc import Iterable
from typing import Any

from sunward._errors import Error, InputError

try:
    import polars as pl
except ImportError as error:
    raise Error("this needs polars; run: pip install 'sunward[tables]'") from error

from sunward._tables.engine import Engine
from sunward._tables.errors import (
    BadValueError,
    FallbackWarning,
    MemoryLimitError,
    UnsupportedError,
)
from sunward._tables.report import Operator, Report

__all__ = [
    "BadValueError",
    "Engine",
    "FallbackWarning",
    "MemoryLimitError",
    "Operator",
    "Report",
    "UnsupportedError",
    "distinct",
    "filter",
    "group_by",
    "join",
    "select",
    "sort",
    "union",
]


def _lazy(data: Any) -> pl.LazyFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy()
    try:
        return pl.DataFrame(data).lazy()
    except TypeError as error:
        kind = type(data).__name__
        raise InputError(f"an operator takes a frame or Arrow data, and not this {kind}") from error


def _run(query: pl.LazyFrame, engine: Engine | None) -> pl.DataFrame:
    return query.collect(engine=engine or Engine(raise_on_fail=True))


def filter(data: Any, predicate: pl.Expr, *, engine: Engine | None = None) -> pl.DataFrame:
    return _run(_lazy(data).filter(predicate), engine)


def select(data: Any, *outputs: str | pl.Expr, engine: Engine | None = None) -> pl.DataFrame:
    return _run(_lazy(data).select(outputs), engine)


def join(
    left: Any,
    right: Any,
    on: Any = None,
    how: Any = "inner",
    *,
    engine: Engine | None = None,
    **options: Any,
) -> pl.DataFrame:
    return _run(_lazy(left).join(_lazy(right), on, how, **options), engine)


def group_by(
    data: Any,
    keys: Any,
    *aggregates: pl.Expr,
    maintain_order: bool = False,
    engine: Engine | None = None,
) -> pl.DataFrame:
    return _run(_lazy(data).group_by(keys, maintain_order=maintain_order).agg(aggregates), engine)


def sort(
    data: Any, keys: Any, *, limit: int | None = None, engine: Engine | None = None, **options: Any
) -> pl.DataFrame:
    """It is stable. With `limit`, it gives the top rows."""
    query = _lazy(data).sort(keys, **{"maintain_order": True} | options)
    return _run(query if limit is None else query.head(limit), engine)


def distinct(
    data: Any, subset: Any = None, *, engine: Engine | None = None, **options: Any
) -> pl.DataFrame:
    return _run(_lazy(data).unique(subset, **options), engine)


def union(parts: Iterable[Any], *, engine: Engine | None = None) -> pl.DataFrame:
    return _run(pl.concat([_lazy(part) for part in parts]), engine)
