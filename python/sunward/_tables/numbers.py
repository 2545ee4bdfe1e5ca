"""Polars' casts, comparisons and arithmetic, as terms."""

import math
import re
from typing import Any

import polars as pl

from sunward._tables import dtypes
from sunward._tables.dtypes import FLOAT64, INT64, SECONDS_PER_DAY, STRING, is_coded
from sunward._tables.errors import UnsupportedError
from sunward._tables.terms import Term, call, choose, coalesce, literal, null_unless, test

STRICT, LENIENT, WRAPPING = 0, 1, 2  # Polars' options for a cast.
_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_MIRRORED |= {after: before for before, after in _MIRRORED.items()}


def as_text(value: Term) -> Term:
    if not is_coded(value.dtype):
        return value
    return call("decode", STRING, value, constants=tuple(dtypes.categories(value.dtype)))


def retyped(value: Term, dtype: pl.DataType) -> Term:
    """The same integers, which must fit, with another meaning."""
    return value if value.dtype == dtype else call("wrap", dtype, value)


def by_integer(function: str, value: Term, number: int) -> Term:
    return call(function, INT64, retyped(value, INT64), literal(number, INT64))


def is_naive(dtype: pl.DataType) -> bool:
    """Whether it is a datetime whose ticks show its clock time."""
    return isinstance(dtype, pl.Datetime) and dtype.time_zone in (None, "UTC")


def cast(value: Term, dtype: pl.DataType, mode: int = LENIENT) -> Term:
    source = value.dtype
    if source == dtype:
        return value
    if value.is_literal and value.value is None:
        return literal(None, dtype)
    if value.is_literal and source.is_integer() and dtype == FLOAT64:
        return literal(float(value.value), dtype)
    if is_coded(source) and dtype == STRING:
        return as_text(value)
    if is_coded(dtype) and value.is_literal and source == STRING:
        return literal(dtypes.physical(value.value, dtype), dtype)
    if source.is_temporal() or dtype.is_temporal():
        return _cast_temporal(value, dtype, mode)
    if isinstance(dtype, pl.Boolean) and (source.is_integer() or source.is_float()):
        return test("not_equal", value, literal(0.0 if source.is_float() else 0, source))
    wraps = mode == WRAPPING and dtype.is_integer() and not isinstance(source, pl.Boolean)
    if is_coded(source) or is_coded(dtype) or (wraps and not source.is_integer()):
        raise UnsupportedError(f"a cast from {source} to {dtype}")
    return call("wrap" if wraps else "cast" if mode == STRICT else "try_cast", dtype, value)


def _cast_temporal(value: Term, dtype: pl.DataType, mode: int) -> Term:
    source = value.dtype
    is_plain = isinstance(dtype, pl.Date | pl.Datetime | pl.Duration)
    if (source.is_temporal() and dtype.is_integer()) or (source.is_integer() and is_plain):
        return call(("cast", "try_cast", "wrap")[mode], dtype, value)
    if is_naive(source) and isinstance(dtype, pl.Date):
        per_day = SECONDS_PER_DAY * dtypes.ticks_per_second(source)
        return retyped(by_integer("floor_divide", value, per_day), dtype)
    if isinstance(source, pl.Date) and is_naive(dtype):
        return _scaled_up(value, SECONDS_PER_DAY * dtypes.ticks_per_second(dtype), dtype, mode)
    if type(source) is type(dtype) and (
        isinstance(dtype, pl.Duration) or (is_naive(source) and is_naive(dtype))
    ):
        before, after = dtypes.ticks_per_second(source), dtypes.ticks_per_second(dtype)
        if after >= before:
            return _scaled_up(value, after // before, dtype, mode)
        if isinstance(dtype, pl.Datetime):
            return retyped(by_integer("floor_divide", value, before // after), dtype)
    raise UnsupportedError(f"a cast from {source} to {dtype}")


def _scaled_up(value: Term, factor: int, dtype: pl.DataType, mode: int) -> Term:
    product = call("multiply", pl.Decimal(38, 0), value, literal(factor, INT64))
    return call("cast" if mode == STRICT else "try_cast", dtype, product)


def _kind(dtype: pl.DataType) -> Any:
    """Types of one kind compare by their values as the operators hold them."""
    if dtype.is_integer() or dtype.is_decimal():
        return int
    if isinstance(dtype, pl.Datetime):
        return dtype.time_unit
    return float if dtype.is_float() else dtype


def compare(function: str, left: Term, right: Term) -> Term:
    if left.is_literal and not right.is_literal:
        function, left, right = _MIRRORED.get(function, function), right, left
    if any(side.is_literal and side.value is None for side in (left, right)):
        return literal(None, dtypes.BOOLEAN)
    _require_comparable(left.dtype, right.dtype)
    is_enum = isinstance(left.dtype, pl.Enum) or isinstance(right.dtype, pl.Enum)
    by_code = is_enum or function in ("equal", "not_equal")
    if by_code and is_coded(left.dtype) and right.is_literal and right.dtype == STRING:
        names = dtypes.categories(left.dtype)
        if right.value in names:
            right = literal(names.index(right.value), left.dtype)
    if not is_enum and not (by_code and left.dtype == right.dtype):
        left, right = as_text(left), as_text(right)
    if _kind(left.dtype) != _kind(right.dtype):
        raise UnsupportedError(f"a comparison of {left.dtype} with {right.dtype}")
    if function == "not_equal" and right.is_literal:
        return test("not", compare("equal", left, right))
    return _compare_before_cast(function, left, right) or test(function, left, right)


def _require_comparable(left: pl.DataType, right: pl.DataType) -> None:
    """Polars refuses these only when it runs, so it is left to say so."""
    are_times = isinstance(left, pl.Datetime) and isinstance(right, pl.Datetime)
    zones = {getattr(side, "time_zone", None) for side in (left, right)}
    if (are_times and len(zones) > 1) or (is_coded(left) and is_coded(right) and left != right):
        raise UnsupportedError(f"an operator on {left} and {right}")


def _compare_before_cast(function: str, left: Term, right: Term) -> Term | None:
    """Polars compares a decimal with a float as floats. Below 10^15 that keeps distinct decimals
    apart and in order, so the float marks a range of them."""
    if left.function not in ("cast", "try_cast") or not right.is_literal or left.dtype != FLOAT64:
        return None
    value, bound = left.arguments[0], right.value
    if (
        not isinstance(value.dtype, pl.Decimal)
        or value.dtype.scale > 15
        or not abs(bound) * 10**value.dtype.scale < 1e15
    ):
        return None
    unit = 10.0**value.dtype.scale
    near = range(math.floor(bound * unit) - 2, math.floor(bound * unit) + 4)
    first, after = (
        next(n for n in near if passes(n / unit)) for passes in (bound.__le__, bound.__lt__)
    )
    low = {"greater": after, "greater_equal": first, "equal": first}.get(function, -(10**38))
    high = {"less": first - 1, "less_equal": after - 1, "equal": after - 1}.get(function, 10**38)
    return test("between", value, constants=(low, high))


def equal_or_both_null(left: Term, right: Term) -> Term:
    both_null = test("and", test("is_null", left), test("is_null", right))
    return coalesce(compare("equal", left, right), both_null)


def is_nan(value: Term) -> Term:
    if not value.dtype.is_float():
        raise UnsupportedError(f"a test for NaN in {value.dtype}")
    return test("equal", value, literal(math.nan, value.dtype))


def arithmetic(function: str, dtype: pl.DataType, left: Term, right: Term) -> Term:
    if left.dtype.is_temporal() or right.dtype.is_temporal():
        return _temporal_arithmetic(function, dtype, left, right)
    if function == "add" and left.dtype == right.dtype == STRING:
        return call("concatenate", dtype, left, right)
    if not dtype.is_numeric():
        raise UnsupportedError(f"arithmetic on {dtype}")
    if dtype.is_decimal():
        return call(function, dtype, left, right)
    left, right = cast(left, dtype), cast(right, dtype)
    if not dtype.is_float() or function not in ("divide", "floor_divide", "modulo"):
        return call(function, dtype, left, right)
    quotient = call("divide", dtype, left, right)
    if right.is_literal or (left.has_rows and not right.has_rows):  # Polars rounds twice here.
        reciprocal = call("divide", dtype, literal(1.0, dtype), right)
        if right.is_literal and right.value and dtype == FLOAT64:
            reciprocal = literal(1 / right.value, dtype)
        quotient = call("multiply", dtype, left, reciprocal)
    if function == "divide":
        return quotient
    floor = call("floor", dtype, quotient)
    return (
        floor
        if function == "floor_divide"
        else call("subtract", dtype, left, call("multiply", dtype, right, floor))
    )


def _temporal_arithmetic(function: str, dtype: pl.DataType, left: Term, right: Term) -> Term:
    sides = [left, right]
    _require_comparable(left.dtype, right.dtype)
    is_from_span = function == "subtract" and isinstance(left.dtype, pl.Duration)
    if is_from_span and not isinstance(right.dtype, pl.Duration):
        raise UnsupportedError(f"a {right.dtype} taken from a duration")
    if function in ("add", "subtract") and dtype.is_temporal():
        units = {getattr(side.dtype, "time_unit", None) for side in sides}
        if units == {getattr(dtype, "time_unit", "")}:
            return call(function, dtype, left, right)
        if function == "subtract" and left.dtype == right.dtype == pl.Date:
            days = call(function, INT64, retyped(left, INT64), retyped(right, INT64))
            return retyped(
                by_integer("multiply", days, SECONDS_PER_DAY * dtypes.ticks_per_second(dtype)),
                dtype,
            )
        if left.dtype == dtype == pl.Date and right.is_literal and right.value is not None:
            ticks = right.value if function == "add" else -right.value
            return retyped(
                by_integer(
                    "add", left, ticks // (SECONDS_PER_DAY * dtypes.ticks_per_second(right.dtype))
                ),
                dtype,
            )
    raise UnsupportedError(f"{function} of {left.dtype} and {right.dtype}")


def round_number(value: Term, digits: int, mode: str, dtype: pl.DataType) -> Term:
    if value.dtype.is_integer():
        return value
    if mode == "half_to_even" and isinstance(value.dtype, pl.Decimal):
        return cast(cast(value, pl.Decimal(38, min(digits, value.dtype.scale))), dtype, STRICT)
    if mode != "half_to_even" or digits > 22:
        raise UnsupportedError(f"rounding {mode} to {digits} digits")
    if digits == 0:
        return call("round", dtype, value)
    unit = literal(10.0**digits, FLOAT64)
    rounded = cast(
        call(
            "divide",
            FLOAT64,
            call("round", FLOAT64, call("multiply", FLOAT64, cast(value, FLOAT64), unit)),
            unit,
        ),
        dtype,
    )
    return choose(
        test("less", call("abs", dtype, rounded), literal(math.inf, dtype)), rounded, value
    )


def power(base: Term, exponent: Term, dtype: pl.DataType) -> Term:
    if dtype.is_float() and exponent.is_literal and exponent.value == 0.5:
        return call("sqrt", dtype, cast(base, dtype))
    if exponent.is_literal and exponent.value in (1, 2):
        base = cast(base, dtype)
        return base if exponent.value == 1 else call("multiply", dtype, base, base)
    return call("power", dtype, cast(base, dtype), cast(exponent, dtype))


def temporal_part(name: str, value: Term, dtype: pl.DataType) -> Term:
    source = value.dtype
    seconds = {"Days": SECONDS_PER_DAY, "Hours": 3600, "Minutes": 60, "Seconds": 1}
    clock = {"Hour": (3600, 24), "Minute": (60, 60), "Second": (1, 60)}
    if isinstance(source, pl.Duration) and (span := seconds.get(name.removeprefix("Total"))):
        return by_integer("truncate_divide", value, span * dtypes.ticks_per_second(source))
    if name in clock and (is_naive(source) or isinstance(source, pl.Time)):
        unit, count = clock[name]
        part = by_integer(
            "modulo",
            by_integer("floor_divide", value, unit * dtypes.ticks_per_second(source)),
            count,
        )
        return _in_calendar(value, retyped(part, dtype))
    if isinstance(source, pl.Date) or is_naive(source):
        days = cast(value, pl.Date())
        if name == "Date":
            return days
        if name in ("Year", "Month", "Day"):
            return call(name.lower(), dtype, days)
        if name == "Quarter":
            return retyped(
                by_integer("floor_divide", by_integer("add", call("month", INT64, days), 2), 3),
                dtype,
            )
        if name == "WeekDay":  # 1970 began on a Thursday.
            since_monday = by_integer("modulo", by_integer("add", days, 3), 7)
            return retyped(by_integer("add", since_monday, 1), dtype)
    raise UnsupportedError(f"dt.{name} of {source}")


def truncate(value: Term, every: str | None) -> Term:
    """To a multiple of a fixed span since 1970, or to the start of the month."""
    source = value.dtype
    span = re.fullmatch(r"([1-9]\d{0,3})(s|m|h|d)", every or "")
    is_date = isinstance(source, pl.Date)
    if not (is_date or is_naive(source)) or not (every == "1mo" or span):
        raise UnsupportedError(f"dt.truncate of {source} to {every}")
    if span is None:
        days = cast(value, pl.Date())
        before = call("subtract", INT64, retyped(days, INT64), call("day", INT64, days))
        return cast(retyped(by_integer("add", before, 1), pl.Date()), source)
    if is_date and span[2] != "d":
        raise UnsupportedError(f"dt.truncate of {source} to {every}")
    seconds = int(span[1]) * {"s": 1, "m": 60, "h": 3600, "d": SECONDS_PER_DAY}[span[2]]
    ticks = int(span[1]) if is_date else seconds * dtypes.ticks_per_second(source)
    return retyped(by_integer("multiply", by_integer("floor_divide", value, ticks), ticks), source)


def _in_calendar(value: Term, part: Term) -> Term:
    """A date beyond the years that Polars' calendar has gives null for each of its parts."""
    if isinstance(value.dtype, pl.Time):
        return part
    per_day = (
        1
        if isinstance(value.dtype, pl.Date)
        else SECONDS_PER_DAY * dtypes.ticks_per_second(value.dtype)
    )
    return null_unless(
        test("between", value, constants=(-96465292 * per_day, 95026237 * per_day - 1)), part
    )
