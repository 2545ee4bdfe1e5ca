"""The files of `sunward query`, known by their contents and not by their names."""

import codecs
import csv
import io
import re
from pathlib import Path

import polars as pl

from sunward._errors import InputError
from sunward._tables.text_columns import typed_columns

_SEPARATORS = ",\t;|"
_START_BYTES = 1 << 16


def open_table(name: str) -> pl.LazyFrame:
    path = Path(name).expanduser()
    if path.is_dir():
        return pl.scan_parquet(path)
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
        # A pipe can be read only once.
        source = path if path.is_file() else start + file.read()
    if start.startswith(b"PAR1"):
        return (
            pl.scan_parquet(source, glob=False)
            if isinstance(source, Path)
            else pl.read_parquet(source).lazy()
        )
    if start.startswith(b"ARROW1"):
        return pl.read_ipc(source if isinstance(source, bytes) else path.read_bytes()).lazy()
    if start.startswith(b"\xff\xff\xff\xff"):
        return pl.read_ipc_stream(source).lazy()
    return _read_csv(source if isinstance(source, bytes) else path.read_bytes(), name).lazy()


def _read_csv(data: bytes, name: str) -> pl.DataFrame:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    if b"\0" in data[:_START_BYTES]:
        raise InputError(
            f"{name!r} is not a Parquet, CSV or Arrow file; unpack it if it is compressed"
        )
    line_end = "\n" if b"\n" in data[:_START_BYTES] or b"\r" not in data[:_START_BYTES] else "\r"
    hint = re.match(rb"sep=([,\t;|])(\r\n|\r|\n)", data)  # Excel's first line.
    data = data[hint.end() :] if hint else data
    separator = (
        hint[1].decode() if hint else _separator(data[:_START_BYTES].decode(errors="replace"), name)
    )
    _check_header(data[:_START_BYTES].decode(errors="replace"), separator, name)
    texts = pl.read_csv(data, separator=separator, eol_char=line_end, infer_schema=False)
    # Polars would take a name such as ^a$ for a pattern.
    names, texts.columns = texts.columns, [str(place) for place in range(texts.width)]
    texts = texts.filter(pl.any_horizontal(pl.all().str.strip_chars() != "").fill_null(False))
    return pl.DataFrame(dict(zip(names, typed_columns(texts, separator), strict=True)))


def _check_header(start: str, separator: str, name: str) -> None:
    rows = csv.reader(io.StringIO(start, newline=""), delimiter=separator)
    header, below = next(rows, []), next(filter(any, rows), [])
    if header[:1] != [""] and not any(header[1:]) and any(below[1:]):
        raise InputError(
            f"the first line of {name!r} names only one of its columns; if it is a title, remove it"
        )


def _separator(start: str, name: str) -> str:
    """The one that splits the header, and the first rows into as many fields."""
    splitting, regular = [], []
    for separator in _SEPARATORS:
        rows = [
            row for row in csv.reader(io.StringIO(start, newline=""), delimiter=separator) if row
        ]
        rows = rows[:-1] if len(start) > _START_BYTES // 4 and len(rows) > 1 else rows
        if rows and len(rows[0]) > 1:
            splitting.append(separator)
            regular += [separator] * all(len(row) == len(rows[0]) for row in rows)
    found = regular or splitting or [","]
    if len(found) > 1:
        choices = " or ".join(map(repr, found))
        raise InputError(f"{name!r} may be separated by {choices}; begin it with a line like sep=;")
    return found[0]
