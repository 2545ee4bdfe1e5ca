"""The work of `sunward query`."""

import argparse
import contextlib
import functools
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from sunward._errors import InputError
from sunward._tables.engine import Engine
from sunward._tables.errors import FallbackWarning, InputWarning
from sunward._tables.sources import open_table

_WRITERS: dict[str, Callable[[pl.DataFrame, Any], object]] = {
    ".parquet": pl.DataFrame.write_parquet,
    ".csv": pl.DataFrame.write_csv,
    ".tsv": functools.partial(pl.DataFrame.write_csv, separator="\t"),
    ".arrow": pl.DataFrame.write_ipc,
    ".feather": pl.DataFrame.write_ipc,
    ".json": pl.DataFrame.write_json,
    ".ndjson": pl.DataFrame.write_ndjson,
}
_SHOWN_ROWS = 40
#: How a cell begins that a spreadsheet would compute.
_FORMULA = r"^\s*[=+\-@]"


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (InputError, BrokenPipeError):
        raise
    except OSError as error:
        raise InputError(f"{what}: {error.strerror or error}") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).strip().partition("\n")[0]  # Plans and hints for Python follow.
        raise InputError(f"{what}: {cause}") from error


def _tables(pairs: list[str]) -> dict[str, pl.LazyFrame]:
    tables = {}
    for pair in pairs:
        name, _, file = pair.partition("=")
        if not name or not file:
            raise InputError(f"--table takes NAME=FILE, and not {pair!r}")
        if name in tables:
            raise InputError(f"two tables are named {name!r}")
        with _explained(f"cannot read {file!r}"):
            tables[name] = open_table(file)
            tables[name].collect_schema()
    return tables


def _inputs_of(options: argparse.Namespace) -> list[Path]:
    """A query may also name files itself, as in read_csv('a*.csv')."""
    names = [pair.partition("=")[2] for pair in options.table]
    for text in re.findall(r"(?i)read_\w+\s*\(\s*'([^']*[^'/])", options.sql):
        pattern = Path(text).expanduser().absolute()
        names += [pattern, *Path("/").glob(str(pattern.relative_to("/")))]
    return [path for name in names if (path := Path(name).expanduser()).exists()]


def _check_output(name: str, inputs: list[Path]) -> None:
    path = Path(name)
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"cannot write {name!r}: it must be a file in a folder that exists")
    if path.exists() and any(map(path.samefile, inputs)):
        raise InputError(f"{name!r} is also an input; write to another file")
    if any(one.resolve() in path.resolve().parents for one in inputs):
        raise InputError(f"{name!r} lies in a folder that is an input; write somewhere else")


def _write_whole(name: str, write: Callable[[Path], object]) -> None:
    """A failure leaves what was there before."""
    path = Path(name).resolve()
    with _explained(f"cannot write {name!r}"):
        if path.exists() and not path.is_file():
            write(path)
            return
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sunward-") as folder:
            draft = Path(folder, path.name)
            write(draft)
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)


def _print_text(text: str) -> None:
    """For people, whose terminal may lack some characters."""
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))


def _warn(message: object) -> None:
    print(f"sunward: warning: {message}", file=sys.stderr)


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe in front keeps such a cell text, as in our other CSV files."""
    marked = 0

    def as_text(cells: pl.Series) -> pl.Series:
        nonlocal marked
        if not isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
            return cells
        texts = cells.cast(pl.String)
        count = int(texts.str.contains(_FORMULA).sum())
        marked += count
        return texts.str.replace(_FORMULA, "'$0") if count else cells

    names = as_text(pl.Series(frame.columns, dtype=pl.String))
    safe = pl.DataFrame([as_text(cells).alias(n) for n, cells in zip(names, frame, strict=True)])
    if marked:
        _warn(
            f"{marked} of the cells got a leading ', since a spreadsheet would take their text "
            "for a formula; --verbatim writes them as they are"
        )
    return safe


def _print_rows(frame: pl.DataFrame, as_json: bool, is_verbatim: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(f"{frame.write_json()}\n".encode())
    elif os.isatty(sys.stdout.fileno()):
        escaped = frame.with_columns(pl.col(pl.String).str.replace_all(r"\p{Cc}", "\ufffd"))
        with pl.Config(tbl_rows=_SHOWN_ROWS, tbl_cols=-1, fmt_str_lengths=60):
            _print_text(f"{escaped}\n")
    else:
        frame = frame if is_verbatim else _without_formulas(frame)
        for first in range(0, max(frame.height, 1), 1 << 16):
            sys.stdout.buffer.write(
                frame.slice(first, 1 << 16).write_csv(include_header=first == 0).encode()
            )


@contextlib.contextmanager
def _warnings_as_lines() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        for kind in (FallbackWarning, InputWarning):
            warnings.simplefilter("always", kind)
        yield
    for warning in caught:
        _warn(warning.message)


def run(options: argparse.Namespace) -> None:
    writer = _WRITERS.get(Path(options.output).suffix.lower()) if options.output else None
    if options.output and not writer:
        raise InputError(f"the name of the output must end in one of {', '.join(_WRITERS)}")
    for name in filter(None, (options.output, options.html)):
        _check_output(name, _inputs_of(options))
    if options.html and Path(options.html).suffix.lower() in _WRITERS:
        raise InputError(f"{options.html!r} names a table, and --html writes a page")
    if (
        options.output
        and options.html
        and Path(options.output).resolve() == Path(options.html).resolve()
    ):
        raise InputError("the output and the page need different files")
    engine = Engine(
        options.no_fallback,
        target=options.target,
        threads=options.threads,
        memory_limit=options.memory_limit,
        spill_folder=options.spill_folder,
    )
    with _warnings_as_lines():
        context = pl.SQLContext(_tables(options.table))
    with _explained("the query failed"), _warnings_as_lines():
        frame = context.execute(options.sql).collect(engine=engine)
    report = engine.report
    assert report is not None
    if writer:
        is_sheet = Path(options.output).suffix.lower() in (".csv", ".tsv") and not options.verbatim
        _write_whole(
            options.output,
            lambda path: writer(_without_formulas(frame) if is_sheet else frame, path),
        )
    if options.html:
        _write_whole(options.html, lambda path: path.write_text(report.html(), "utf-8"))
    if options.explain and options.json:
        sys.stdout.buffer.write(report.json().encode())
    elif options.explain:
        _print_text(str(report))
    elif not writer:
        with _explained("cannot print the rows"):
            _print_rows(frame, options.json, options.verbatim)
