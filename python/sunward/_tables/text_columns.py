"""Finds the types of a CSV file's columns. All rows decide, so that a late "1.5" does no harm."""

import polars as pl

# What R, databases and spreadsheets write for a missing value. Among other text they stay text.
_MISSING = r"^(?:(?i:n/?a|null|none)|-|#(?:N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!))?$"
_WHOLE = r"[+-]?(?:0|[1-9]\d*)"
_NUMBER = rf"(?:{_WHOLE}(?:\.\d*)?|[+-]?\.\d+)(?:[eE][+-]?\d+)?|(?i:[+-]?inf(?:inity)?|nan)"
_TELEPHONE = r"^\+\d{7,}$"


def _grouped(thousands: str, point: str) -> str:
    """Such as 1,234.5, or 1.234,5."""
    return rf"(?:{_WHOLE}|[+-]?[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)(?:[{point}]\d+)?"


def _all_are(values: pl.Series, pattern: str) -> bool:
    return all(part.str.contains(f"^(?:{pattern})$").all() for part in (values.head(64), values))


def _candidates(values: pl.Series) -> list[pl.Series]:
    if _all_are(values, _WHOLE):
        if values.str.contains(_TELEPHONE).any():
            return []
        return [values.cast(pl.Int64, strict=False), values.cast(pl.Decimal(38, 0), strict=False)]
    if _all_are(values, _NUMBER):
        return [values.cast(pl.Float64, strict=False)]
    if _all_are(values, "(?i:true|false)"):
        return [values.str.to_lowercase() == "true"]
    if _all_are(values, r"\d{4}-\d\d-\d\d"):
        return [values.str.to_date("%F", strict=False)]
    if _all_are(values, r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?"):
        stamps = values.str.replace(" ", "T")
        return [stamps.str.to_datetime("%FT%T%.f", time_unit="us", strict=False)]
    return []


def _typed(texts: pl.Series, values: pl.Series, marks: tuple[str, str] | None) -> pl.Series:
    """The first type that holds every value. Codes such as 007, and integers of over 38 digits,
    stay text, since a number would lose something."""
    if values.null_count() == len(values):
        return texts
    if marks and _all_are(values, _grouped(*marks)):
        thousands, point = marks
        values = values.str.replace_all(thousands, "", literal=True)
        values = values.str.replace(point, ".", literal=True)
    fitting = (own for own in _candidates(values) if own.null_count() == values.null_count())
    return next(fitting, texts)


def typed_columns(texts: pl.DataFrame, separator: str) -> list[pl.Series]:
    """A decimal comma anywhere in a file with semicolons makes 1.200 twelve hundred."""
    stripped = pl.all().str.strip_chars()
    values = texts.select(pl.when(~stripped.str.contains(_MISSING)).then(stripped))
    has_decimal_commas = separator == ";" and any(
        _all_are(own, _grouped(".", ",")) and own.str.contains(",").any() for own in values
    )
    # Between tabs or bars, 1,250 is as likely to have a decimal comma, so it stays text.
    marks = (".", ",") if has_decimal_commas else (",", ".") if separator == "," else None
    return [_typed(*pair, marks) for pair in zip(texts, values, strict=True)]
