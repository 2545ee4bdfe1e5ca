"""Splits a CSV file, as people save them, into columns of text."""

import csv
import io
import re
import warnings
from collections.abc import Iterator

import polars as pl

from sunward._errors import InputError
from sunward._tables.errors import InputWarning

_SEPARATORS = ",\t;|"
_START_BYTES = 1 << 16


def read_texts(data: bytes, name: str) -> tuple[pl.DataFrame, str]:
    """Also gives the separator."""
    # Excel may write such a first line.
    lead = re.match(rb"[\r\n]*(?:sep=([,\t;|])(?:\r\n|\r|\n))?", data)
    assert lead is not None
    data = data[lead.end() :]
    if not data:
        raise InputError(f"{name!r} is empty; a CSV file needs at least its header")
    start = data[:_START_BYTES].decode(errors="replace")
    separator = lead[1].decode() if lead[1] else _separator(start, name)
    _check_header(start, separator, name)
    line_end = "\n" if "\n" in start or "\r" not in start else "\r"
    try:
        texts = pl.read_csv(data, separator=separator, eol_char=line_end, infer_schema=False)
    except pl.exceptions.ComputeError:
        _find_bad_line(data.decode(), separator, name, len(lead[0].splitlines()))
        raise
    return _tidied(texts, name), separator


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator)


def _tidied(texts: pl.DataFrame, name: str) -> pl.DataFrame:
    """Without empty rows, empty columns with no name, and spaces that only lay the file out."""
    # Polars would take a name such as ^a$ for a pattern.
    names, texts.columns = texts.columns, [str(place) for place in range(texts.width)]
    is_filled = texts.select((pl.all().str.strip_chars() != "").fill_null(False))
    texts = texts.filter(is_filled.select(pl.any_horizontal(pl.all())).to_series())
    if len(names) > 1 and all(own.startswith(" ") for own in names[1:]):
        texts = texts.select(pl.all().str.strip_chars_start(" ").replace("", None))
    columns: dict[str, pl.Series] = {}
    for place, (own, cells, filled) in enumerate(zip(names, texts, is_filled, strict=True)):
        if re.fullmatch(r"\s*(_duplicated_\d+)?", own) and place > 0:
            if not filled.any():
                continue
            message = f"column {place + 1} of {name!r} has no name; a header must be one line"
            warnings.warn(message, InputWarning, stacklevel=1)
        columns[own if own.strip() in {*names, *columns} else own.strip()] = cells
    if texts.height > 1 and re.fullmatch(r"(?i)\s*(grand )?totals?:?\s*", texts[-1, 0] or ""):
        message = f"the last row of {name!r} looks like a total, and is counted as a row"
        warnings.warn(message, InputWarning, stacklevel=1)
    return pl.DataFrame(columns)


def _check_header(start: str, separator: str, name: str) -> None:
    rows = _rows(start, separator)
    header, below = next(rows, []), next(filter(any, rows), [])
    if header[:1] != [""] and not any(header[1:]) and any(below[1:]):
        raise InputError(
            f"the first line of {name!r} names only one of its columns; if it is a title, remove it"
        )


def _find_bad_line(text: str, separator: str, name: str, skipped: int) -> None:
    """Polars names no line."""
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    line, width = skipped + 1, 0
    try:
        for row in rows:
            if len(row) > (width := width or len(row)):
                raise InputError(
                    f"line {line} of {name!r} has {len(row)} fields, and its header {width}; put "
                    f"quotes around a value with {separator!r}, or remove lines above the header"
                ) from None
            line = skipped + rows.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line} of {name!r} has a quote that does not end with its field ({error})"
        ) from None


def _separator(start: str, name: str) -> str:
    """The one that splits the header, and the first rows into as many fields."""
    splitting, regular = [], []
    for separator in _SEPARATORS:
        rows = [row for row in _rows(start, separator) if row]
        rows = rows[:-1] if len(start) > _START_BYTES // 4 and len(rows) > 1 else rows
        if rows and len(rows[0]) > 1:
            splitting.append(separator)
            regular += [separator] * all(len(row) == len(rows[0]) for row in rows)
    found = regular or splitting or [","]
    if len(found) > 1:
        choices = " or ".join(map(repr, found))
        raise InputError(f"{name!r} may be separated by {choices}; begin it with a line like sep=;")
    return found[0]
