"""Reads and writes the tables of settings and results."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sunward._commands import read_bytes, write_whole
from sunward._errors import InputError
from sunward._fleet import core
from sunward._lag.numerals import bare, decimal_mark, plain_number

SETTING = "task", "speed", "mode", "latency_ms", "horizon", "rate_hz"
RESULT = *SETTING, "episodes", "successes"
_MOST_BYTES = 16 << 20


class _Column(NamedTuple):
    least: float
    most: float
    unit: str = ""  # Those without one are whole numbers.


_NUMBERS = {
    "speed": _Column(0, 1000, "m/s"),
    "latency_ms": _Column(0, 1e6, "ms"),
    "horizon": _Column(1, 1e6),
    "rate_hz": _Column(0.01, 1e5, "hz"),
    "episodes": _Column(0, 1e9),
    "successes": _Column(0, 1e9),
}


class Row(NamedTuple):
    line: int
    task: str
    setting: core.Setting
    cells: dict[str, str]  # All of them, by their columns.
    episodes: int = 0
    successes: int = 0


def _name_of(header: str) -> str:
    return re.sub(r"[\W_]+", "_", header.lower()).strip("_")


def _records(text: str, columns: tuple[str, ...]) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the first line that has the columns, and it shows the separator."""
    missing, header = list(columns), None
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        for cells in reader:
            if header is None:
                names = [_name_of(cell) for cell in cells]
                missing = min(missing, [one for one in columns if one not in names], key=len)
                header = None if missing else names
                if twice := header and [one for one in columns if names.count(one) > 1]:
                    raise InputError(f"line {reader.line_num}: there are two columns {twice[0]}")
            elif "".join(cells).strip():
                if "".join(cells[len(header) :]).strip():
                    raise InputError(f"line {reader.line_num}: there are more cells than columns")
                yield reader.line_num, dict(zip(header, map(str.strip, cells), strict=False))
        if header:
            return
    raise InputError(f"has no column {missing[0]}; it needs {', '.join(columns)}")


def _is_total(cells: dict[str, str]) -> bool:
    return bool(
        re.fullmatch(r"(grand )?(totals?|sum):?", cells.get("task", "").lower())
    ) and not cells.get("mode")


def _number(
    cells: dict[str, str], column: str, mark: str | None, most: float | None = None
) -> float:
    """It leaves the cell in its plain form, which is how a sweep saves it again."""
    least, usual_most, unit = _NUMBERS[column]
    text, most = cells.get(column, ""), usual_most if most is None else most
    given = bare(text, unit)
    if column == "speed":  # It is never in the thousands.
        given, mark = given.replace(",", "."), "."
    plain = plain_number(given, mark, not unit)
    if not plain or not least <= float(plain) <= most or not (unit or float(plain).is_integer()):
        kind = "number" if unit else "whole number"
        raise InputError(f"{column} must be a {kind} from {least:g} to {most:g}, and not {text!r}")
    cells[column] = plain if unit else str(int(float(plain)))
    return float(plain)


def _row(line: int, cells: dict[str, str], mark: str | None, has_results: bool) -> Row:
    if not cells.get("task"):
        raise InputError("the task is empty")
    setting = core.Setting(
        _number(cells, "speed", mark),
        core.find_mode(bare(cells.get("mode", ""))),
        _number(cells, "latency_ms", mark) / 1000,
        int(_number(cells, "horizon", mark)),
        _number(cells, "rate_hz", mark),
    )
    if not has_results:
        return Row(line, cells["task"], setting, cells)
    episodes = int(_number(cells, "episodes", mark))
    successes = int(_number(cells, "successes", mark, episodes))
    return Row(line, cells["task"], setting, cells, episodes, successes)


def read_rows(file: Path, columns: tuple[str, ...] = RESULT) -> list[Row]:
    data, rows = read_bytes(file, _MOST_BYTES), []
    try:
        records = [
            own for own in _records(data.decode("utf-8-sig"), columns) if not _is_total(own[1])
        ]
        mark = decimal_mark(
            bare(cells.get(name, ""), own.unit)
            for _, cells in records
            for name, own in _NUMBERS.items()
        )
        for line, cells in records:
            try:
                rows.append(_row(line, cells, mark, columns == RESULT))
            except InputError as error:
                raise InputError(f"line {line}: {error}") from None
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{str(file)!r} is not CSV in UTF-8; save it as that") from None
    except InputError as error:
        raise InputError(f"{str(file)!r} {error}") from None
    return rows


def read_latencies(file: Path) -> tuple[float, ...]:
    """In seconds, from one in ms on each line. The first line may be a header."""
    lines = read_bytes(file, 1 << 20).decode("utf-8-sig", "replace").splitlines()
    cells = {
        number: bare(own.strip('"'), "ms") for number, own in enumerate(lines, 1) if own.strip()
    }
    mark, latencies = decimal_mark(cells.values()), []
    for number, text in cells.items():
        if number == 1 and _name_of(lines[0]) == "latency_ms":
            continue
        try:
            latencies.append(_number({"latency_ms": text}, "latency_ms", mark, 60_000) / 1000)
        except InputError as error:
            raise InputError(f"{str(file)!r} line {number}: {error}") from None
    if not latencies:
        raise InputError(f"{str(file)!r} has no latencies")
    return tuple(latencies)


def as_text(text: str) -> str:
    """A spreadsheet would take some texts for formulas."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def write_rows(file: Path, rows: list[dict[str, str]]) -> None:
    text = io.StringIO()
    columns = dict.fromkeys([*RESULT, *(name for row in rows for name in row)])
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_whole(file, text.getvalue().encode(errors="replace"))
