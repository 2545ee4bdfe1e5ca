"""Finds the types of a CSV file's columns. All rows decide, so that a late "1.5" does no harm."""

import itertools
import warnings

import polars as pl

from sunward._tables.errors import InputWarning

# What R, databases and spreadsheets write for a missing value. Among other text they stay text.
_MISSING = r"^(?:(?i:n/?a|null|none)|-|#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!))?$"
_WHOLE = r"[+-]?(?:0|[1-9]\d*)"
_NUMBER = rf"(?:{_WHOLE}(?:\.\d*)?|[+-]?\.\d+)(?:[eE][+-]?\d+)?|(?i:[+-]?inf(?:inity)?|nan)"
_TELEPHONE = r"^\+\d{7,}$"
_FULL_WIDTH = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,+-"}
#: Each way to write a date, with the formats that it may have.
_DATES = {
    r"\d{4}-\d\d-\d\d": ["%F"],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %B %Y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%B %d, %Y"],
}
_TIMES = {"": "", r"[T ]\d\d?:\d\d": " %R", r"[T ]\d\d?:\d\d:\d\d(?:\.\d{1,6})?": " %T%.f"}
_FIRST_ROWS = 64


def _grouped(thousands: str, point: str) -> str:
    """Such as 1,234.5, or 1.234,5."""
    return rf"(?:{_WHOLE}|[+-]?[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)(?:[{point}]\d+)?"


def _are(values: pl.Series, pattern: str) -> pl.Series:
    return values.str.contains(f"^(?:{pattern})$")


def _all_are(values: pl.Series, pattern: str) -> bool:
    """The first rows settle it for most patterns."""
    return all(_are(part, pattern).all() for part in (values.head(_FIRST_ROWS), values))


def _in_plain_digits(values: pl.Series) -> pl.Series:
    """Undoes the ways of ledgers and typesetters: (4), 4-, a true minus, and thin spaces."""
    digits = r"\d[\d.,\uff0c\uff0e \u00a0\u2009\u202f]*"
    spelled = rf"\({digits}\)|{digits}-?|[\u2212\uff0b\uff0d]{digits}|[+-]{digits}|{_NUMBER}"
    # A column of nothing but (1), (2) and so on holds labels.
    if (
        not _all_are(values, spelled)
        or _all_are(values, r"\(.*")
        or _all_are(values, "[*-~]*[0-9]")
    ):
        return values
    spellings = _FULL_WIDTH | {"\u2212": "-", "\u00a0": " ", "\u2009": " ", "\u202f": " "}
    return values.str.replace_many(spellings).str.replace(r"^\((.*)\)$|^([^-].*)-$", "-${1}${2}")


def _numbers(values: pl.Series, marks: tuple[str, str] | None) -> list[pl.Series]:
    if marks and _all_are(values, _grouped(*marks)):
        thousands, point = marks
        values = values.str.replace_all(f"[{thousands}]", "").str.replace(point, ".", literal=True)
    if _all_are(values, _WHOLE):
        if values.str.contains(_TELEPHONE).any():
            return []
        return [values.cast(pl.Int64, strict=False), values.cast(pl.Decimal(38, 0), strict=False)]
    return [values.cast(pl.Float64, strict=False)] if _all_are(values, _NUMBER) else []


def _moments(values: pl.Series) -> list[pl.Series]:
    for (date, forms), (time, clock) in itertools.product(_DATES.items(), _TIMES.items()):
        if not _all_are(values, date + time):
            continue
        if not clock:
            return [values.str.to_date(form, strict=False) for form in forms]
        stamps = values.str.replace(r"(\d)T(\d)", "${1} ${2}")
        return [stamps.str.to_datetime(own + clock, time_unit="us", strict=False) for own in forms]
    return []


def _typed(values: pl.Series, marks: tuple[str, str] | None) -> pl.Series | str:
    """The first type that holds every value. Codes such as 007, and integers of over 38 digits,
    stay text, since a number would lose something. For text it gives what may be amiss, or ''."""
    known = values.drop_nulls()
    if known.is_empty():
        return ""
    if _all_are(known, "(?i:true|false)"):
        return values.str.to_lowercase() == "true"
    numbers = _numbers(values, marks)
    moments = [] if numbers else _moments(values)
    fitting = [own for own in numbers + moments if own.null_count() == values.null_count()]
    if moments and len(fitting) == 2 and not fitting[0].equals(fitting[1]):
        odd = values.filter(fitting[0] != fitting[1])[0]
        return f"{odd!r} may have its day or its month first; write dates as 2024-12-31"
    if fitting:
        return fitting[0]
    if moments:
        best = min(moments, key=pl.Series.null_count)
        return f"{values.filter(best.is_null()).drop_nulls()[0]!r} is no date"
    return _doubt(known)


def _doubt(known: pl.Series) -> str:
    """Names the value that keeps a column of numbers or dates from being one."""
    numbers = f"{_NUMBER}|{_grouped(',', '.')}|{_grouped('.', ',')}"
    date, first = next(iter(_DATES)), known.head(_FIRST_ROWS)
    for usual, plain, kind in (numbers, _NUMBER, "number"), (date, date, "date"):
        if 2 * _are(first, usual).sum() > len(first) and not _are(known, r"0\d+").any():
            odd = known.filter(~_are(known, plain))
            return f"{odd[0][:40]!r} is not plainly a {kind}" if len(odd) else ""
    return ""


def typed_columns(texts: pl.DataFrame, separator: str, file: str) -> pl.DataFrame:
    """A decimal comma anywhere in a file with semicolons makes 1.200 twelve hundred."""
    stripped = pl.first().str.strip_chars()
    present = pl.when(~stripped.str.contains(_MISSING)).then(stripped)
    values = [_in_plain_digits(own.to_frame("").select(present).to_series()) for own in texts]
    has_decimal_commas = separator == ";" and any(
        _all_are(own, _grouped(". ", ",")) and own.str.contains(",").any() for own in values
    )
    # Between tabs or bars, 1,250 is as likely to have a decimal comma, so it stays text.
    marks = (". ", ",") if has_decimal_commas else (",", ".") if separator == "," else None
    columns = {}
    for cells, own in zip(texts, values, strict=True):
        typed = _typed(own, marks)
        if isinstance(typed, str) and typed:
            message = f"the column {cells.name!r} of {file!r} stays text, since {typed}"
            warnings.warn(message, InputWarning, stacklevel=1)
        columns[cells.name] = cells if isinstance(typed, str) else typed
    return pl.DataFrame(columns)
