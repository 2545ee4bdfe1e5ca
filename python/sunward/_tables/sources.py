"""The files of `sunward query`, known by their contents and not by their names."""

import codecs
import io
import json
import re
from pathlib import Path

import polars as pl

from sunward._errors import InputError
from sunward._tables import csv_files
from sunward._tables.text_columns import typed_columns

_START_BYTES = 1 << 16
#: How each kind of file begins. Any other is taken for CSV.
_STARTS = {
    "Parquet": rb"PAR1",
    "Arrow": rb"ARROW1|\xff\xff\xff\xff",
    "JSON": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]',
}


def _kind_of(start: bytes) -> str:
    return next((kind for kind, pattern in _STARTS.items() if re.match(pattern, start)), "CSV")


def open_table(name: str) -> pl.LazyFrame:
    path = Path(name).expanduser()
    if path.is_dir():
        return _open_folder(path)
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
        kind = _kind_of(start)
        if kind == "Parquet" and path.is_file():
            return pl.scan_parquet(path, glob=False)
        data = start + file.read()  # A pipe can be read only once.
    if kind == "Parquet":
        return pl.read_parquet(data).lazy()
    if kind == "Arrow":
        return (pl.read_ipc if data.startswith(b"ARROW1") else pl.read_ipc_stream)(data).lazy()
    if kind == "JSON":
        return _read_json(_as_utf8(data, name), name).lazy()
    return typed_columns(*csv_files.read_texts(_as_utf8(data, name), name), name).lazy()


def _open_folder(folder: Path) -> pl.LazyFrame:
    """Writers leave files such as _SUCCESS and .crc beside the parts."""
    kinds: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        is_hidden = any(
            part[0] in "._" for part in path.relative_to(folder).parts if "=" not in part
        )
        if path.is_file() and not is_hidden and path.stat().st_size:
            with path.open("rb") as file:
                kinds.setdefault(_kind_of(file.read(64)), []).append(path)
    if list(kinds) == ["Parquet"]:
        parts = kinds["Parquet"]
        has_keys = "=" in str(parts[0].parent.relative_to(folder))  # As in year=2024.
        return pl.scan_parquet(parts, glob=False, hive_partitioning=has_keys)
    if list(kinds) == ["CSV"]:
        return _read_csv_parts(kinds["CSV"], str(folder)).lazy()
    found = " and ".join(f"{str(paths[0])!r}, which is {kind}" for kind, paths in kinds.items())
    raise InputError(
        f"a folder must hold only Parquet files or only CSV files, and {str(folder)!r} has "
        + (found.replace("is CSV", "is CSV or some other file") or "none")
    )


def _read_csv_parts(paths: list[Path], name: str) -> pl.DataFrame:
    """The rows of all parts decide the columns' types."""
    parts = [csv_files.read_texts(_as_utf8(p.read_bytes(), str(p)), str(p)) for p in paths]
    first, separator = parts[0]
    for path, (texts, own) in zip(paths, parts, strict=True):
        if odd := sorted(set(texts.columns) ^ set(first.columns)):
            raise InputError(
                f"only one of {str(paths[0])!r} and {str(path)!r} has the column {odd[0]!r}"
            )
        if own != separator:
            raise InputError(
                f"{str(paths[0])!r} is separated by {separator!r}, but {str(path)!r} by {own!r}"
            )
    return typed_columns(pl.concat([texts for texts, _ in parts], how="diagonal"), separator, name)


def _as_utf8(data: bytes, name: str) -> bytes:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide and b"\0" in data[:_START_BYTES]:
        line = len(data[: data.index(b"\0") + 1].splitlines())
        raise InputError(
            f"{name!r} is not a Parquet, CSV, Arrow or JSON file: line {line} has a zero byte; "
            "unpack it if it is compressed, or save it as CSV if it is a workbook"
        )
    try:
        if is_wide:
            return data.decode("utf-16").encode()
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        before = (data[: error.start].decode("utf-16" if is_wide else "utf-8") + "x").encode()
        raise InputError(
            f"line {len(before.splitlines())} of {name!r} has the byte {data[error.start]:#04x}, "
            f"which is not {'UTF-16' if is_wide else 'UTF-8'} there; save the file as UTF-8, or "
            "convert one from Windows with: iconv -f windows-1252 -t utf-8"
        ) from None
    return data.removeprefix(codecs.BOM_UTF8)


def _read_json(data: bytes, name: str) -> pl.DataFrame:
    """A list of objects, or an object on each line."""
    is_list = data.lstrip().startswith(b"[")
    try:
        read = pl.read_json if is_list else pl.read_ndjson
        return read(io.BytesIO(data), infer_schema_length=None)
    except (pl.exceptions.PolarsError, RuntimeError):
        # Polars counts bytes, or names no place at all.
        for skipped, text in enumerate([data] if is_list else data.splitlines()):
            try:
                if text.strip() and not isinstance(json.loads(text), list if is_list else dict):
                    raise InputError(f"line {skipped + 1} of {name!r} is not an object") from None
            except json.JSONDecodeError as error:
                raise InputError(
                    f"line {skipped + error.lineno} of {name!r} is not "
                    f"{'JSON' if is_list else 'a whole JSON object'}: "
                    f"{error.msg} at column {error.colno}"
                ) from None
        raise
