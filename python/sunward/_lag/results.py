"""Reads and writes the tables of settings and results."""

import csv
import io
import re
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


class Heading(NamedTuple):
    above: list[list[str]]  # The lines before the header.
    titles: dict[str, str]  # The header as it is spelled, by the columns' names.


class Row(NamedTuple):
    line: int
    task: str
    setting: core.Setting
    cells: dict[str, str]  # All of them, by their columns.
    episodes: int = 0
    successes: int = 0


def _name_of(header: str) -> str:
    return re.sub(r"[\W_]+", "_", header.lower()).strip("_")


def _names_of(titles: list[str], columns: tuple[str, ...]) -> list[str]:
    """Every column gets a name of its own, so that none is lost when the file is saved again."""
    with_units = {_name_of(f"{name} {own.unit}"): name for name, own in _NUMBERS.items()}
    names: dict[str, None] = {}
    for place, name in enumerate(map(_name_of, titles)):
        name = with_units.get(name, name)
        if name in names and name in columns:
            raise InputError(f"there are two columns {name}")
        names[f"#{place}" if name in names else name] = None
    return list(names)


def _records(text: str, columns: tuple[str, ...]) -> tuple[Heading, dict[int, dict[str, str]]]:
    """By line. The header is the first line that has the columns, and it shows the separator."""
    missing = list(columns)
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        above: list[list[str]] = []
        for titles in reader:
            names = _names_of(titles, ())
            missing = min(missing, [one for one in columns if one not in names], key=len)
            if missing:
                above.append(titles)
                continue
            records = {}
            try:
                names = _names_of(titles, columns)
                for cells in reader:
                    if "".join(cells[len(names) :]).strip():
                        raise InputError("there are more cells than columns")
                    if "".join(cells).strip():
                        own = dict(zip(names, map(str.strip, cells), strict=False))
                        records[reader.line_num] = own
            except InputError as error:
                raise InputError(f"line {reader.line_num}: {error}") from None
            return Heading(above, dict(zip(names, titles, strict=True))), records
    raise InputError(f"has no column {missing[0]}; it needs {', '.join(columns)}")


def _is_total(cells: dict[str, str]) -> bool:
    return bool(
        re.fullmatch(r"(grand )?(totals?|sum):?", cells.get("task", "").lower())
    ) and not cells.get("mode")


def _only_gives_units(cells: dict[str, str]) -> bool:
    """A row with any other unit is read as data, and so is refused."""
    given = {name: cells.get(name, "").strip("-()[] ").lower() for name in RESULT}
    units = {name: own.unit for name, own in _NUMBERS.items()}
    return any(given.values()) and all(own in ("", units.get(name)) for name, own in given.items())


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


def read_table(file: Path, columns: tuple[str, ...] = RESULT) -> tuple[Heading, list[Row]]:
    data, rows = read_bytes(file, _MOST_BYTES), []
    try:
        heading, lines = _records(data.decode("utf-8-sig"), columns)
        records = [
            own for own in lines.items() if not (_is_total(own[1]) or _only_gives_units(own[1]))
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
    return heading, rows


def read_rows(file: Path, columns: tuple[str, ...] = RESULT) -> list[Row]:
    return read_table(file, columns)[1]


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


def write_table(file: Path, heading: Heading, rows: list[dict[str, str]]) -> None:
    text = io.StringIO()
    names = dict.fromkeys([*heading.titles, *RESULT, *(name for row in rows for name in row)])
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([*heading.above, [heading.titles.get(name, name) for name in names]])
    writer.writerows([row.get(name, "") for name in names] for row in rows)
    write_whole(file, text.getvalue().encode(errors="replace"))


def refuse_to_overwrite(page: Path | None, *others: Path | None) -> None:
    if page and any(own and own.resolve() == page.resolve() for own in others):
        raise InputError(f"--html would overwrite {str(page)!r}; give the page a file of its own")
