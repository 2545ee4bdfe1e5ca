"""What the commands that are written in Python share."""

import argparse
import importlib.util
import io
import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from sunward._errors import Error, InputError

Run = Callable[[argparse.Namespace], int | None]


def printable(text: object) -> str:
    """A user's text, without what a terminal would obey."""
    return "".join(own if own.isprintable() else ascii(own)[1:-1] for own in str(text))


def exit_status(run: Callable[[], int | None], shown: Callable[[str], str] = str) -> int:
    """What `run` gives, or that of its failure, whose message is printed through `shown`."""
    try:
        return run() or 0
    except Error as error:
        print(f"sunward: {shown(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    except BrokenPipeError:  # A reader such as `head` has had enough.
        os._exit(0)
    except KeyboardInterrupt:
        return 130


def add_command(commands: Any, run: Run) -> argparse.ArgumentParser:
    """It has the function's name and description."""
    parser: argparse.ArgumentParser = commands.add_parser(
        run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)
    return parser


def run_command(parser: argparse.ArgumentParser) -> int:
    options = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return exit_status(lambda: options.run(options), printable)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps({"schema": 1} | fields, indent=2))


def table_text(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def read_bytes(file: Path, most: int) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(most + 1)
    except OSError as error:
        raise InputError(f"cannot read {str(file)!r}: {error.strerror}") from None
    if len(data) > most:
        raise InputError(f"{str(file)!r} is past the limit of {most} bytes")
    return data


def write_whole(file: Path, data: bytes) -> None:
    """A reader, or a crash, sees the old file or the new one."""
    try:
        with tempfile.TemporaryDirectory(dir=file.resolve().parent, prefix=".sunward-") as folder:
            (staged := Path(folder, "file")).write_bytes(data)
            staged.replace(file.resolve())
    except OSError as error:
        raise InputError(f"cannot write {str(file)!r}: {error.strerror}") from None


def load_module(file: Path) -> ModuleType:
    """It runs the user's file, which may import its neighbours."""
    spec = importlib.util.spec_from_file_location(f"sunward_user_{file.stem}", file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{str(file)!r} is no Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {str(file)!r}: {type(error).__name__}: {error}") from None
    return module


def find_function(source: str, folder: Path) -> Any:
    """Of `file.py:name`."""
    path, _, name = source.rpartition(":")
    if not (folder / path).is_file():
        raise InputError(f"{source!r} must be a Python file and a name in it, as in model.py:make")
    try:
        return getattr(load_module(folder / path), name)
    except AttributeError as error:
        raise InputError(f"cannot load {source!r}: {error!r}") from None
