"""Polars' types and values, as the operators take them."""

import datetime
import decimal
import functools
from typing import Any

import polars as pl

from sunward._tables.errors import UnsupportedError

BOOLEAN, INT64, FLOAT64, STRING = pl.Boolean(), pl.Int64(), pl.Float64(), pl.String()
TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_DAY = 86400

_FORMATS: dict[Any, str] = {
    pl.Boolean: "b",
    pl.Int8: "c",
    pl.Int16: "s",
    pl.Int32: "i",
    pl.Int64: "l",
    pl.UInt8: "C",
    pl.UInt16: "S",
    pl.UInt32: "I",
    pl.UInt64: "L",
    pl.Float32: "f",
    pl.Float64: "g",
    pl.String: "vu",
    pl.Date: "tdD",
    pl.Time: "ttn",
}
_EPOCH = datetime.datetime(1970, 1, 1)
_EXACT = decimal.Context(prec=80)


def is_coded(dtype: pl.DataType) -> bool:
    """Whether the operators see the codes of its values."""
    return isinstance(dtype, pl.Categorical | pl.Enum)


def is_opaque(dtype: pl.DataType) -> bool:
    """Whether the operators can only pass its values on."""
    known = pl.Decimal | pl.Datetime | pl.Duration | pl.Categorical | pl.Enum
    return type(dtype) not in _FORMATS and not isinstance(dtype, known)


def carried_format(dtype: pl.DataType) -> str:
    """Of a column that is not computed with. An opaque one holds numbers: see passengers.py."""
    return "l" if is_opaque(dtype) else arrow_format(dtype)


def require_known(name: str, dtype: pl.DataType) -> None:
    if is_opaque(dtype):
        raise UnsupportedError(f"computing with the column {name!r}, whose type is {dtype}")


def arrow_format(dtype: pl.DataType) -> str:
    if found := _FORMATS.get(type(dtype)):
        return found
    if isinstance(dtype, pl.Decimal):
        return f"d:{dtype.precision},{dtype.scale}"
    if isinstance(dtype, pl.Datetime):
        return f"ts{dtype.time_unit[0]}:{dtype.time_zone or ''}"
    if isinstance(dtype, pl.Duration):
        return f"tD{dtype.time_unit[0]}"
    if is_coded(dtype):
        return _code_format(dtype)
    raise UnsupportedError(f"the type {dtype}")


@functools.lru_cache(64)
def _code_format(dtype: pl.DataType) -> str:
    return arrow_format(pl.Series(dtype=dtype).to_physical().dtype)


def categories(dtype: Any) -> list[str]:
    """The name that each code has now."""
    names = dtype.categories if isinstance(dtype, pl.Enum) else dtype.categories.to_series()
    return list(names.fill_null(""))


def ticks_per_second(dtype: Any) -> int:
    return TICKS_PER_SECOND["ns" if isinstance(dtype, pl.Time) else dtype.time_unit]


def has_nanoseconds(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Time) or getattr(dtype, "time_unit", None) == "ns"


def physical(value: Any, dtype: pl.DataType) -> Any:
    """A literal of a plan, as a number or a string."""
    if value is None or (isinstance(value, str) and isinstance(dtype, pl.String)):
        return value
    if isinstance(value, str) and is_coded(dtype) and value in (names := categories(dtype)):
        return names.index(value)
    if isinstance(value, int | float) and dtype.is_float():
        return float(value)
    if isinstance(value, int) and not isinstance(dtype, pl.Decimal):
        return int(value)
    if isinstance(value, decimal.Decimal) and isinstance(dtype, pl.Decimal):
        return int(value.scaleb(dtype.scale, _EXACT))
    if isinstance(value, datetime.date) and isinstance(dtype, pl.Date):
        return value.toordinal() - _EPOCH.toordinal()
    if isinstance(value, datetime.datetime | datetime.time | datetime.timedelta):
        return _microseconds(value) * ticks_per_second(dtype) // 10**6
    raise UnsupportedError(f"a literal {type(value).__name__} of the type {dtype}")


def _microseconds(value: datetime.datetime | datetime.time | datetime.timedelta) -> int:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    if isinstance(value, datetime.datetime):
        value = value - (_EPOCH.replace(tzinfo=datetime.UTC) if value.tzinfo else _EPOCH)
    return value // datetime.timedelta(microseconds=1)
