"""What the commands `lag` and `fleet` have in common."""

import argparse
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sunward._commands import exit_status, printable
from sunward._errors import InputError

Run = Callable[[argparse.Namespace], None]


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


def find_function(source: str, folder: Path) -> Any:
    """Of `file.py:name`. It runs the user's file."""
    path, _, name = source.rpartition(":")
    file = folder / path
    spec = importlib.util.spec_from_file_location(f"sunward_user_{file.stem}", file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{source!r} must be a Python file and a name in it, as in model.py:make")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))
    try:
        spec.loader.exec_module(module)
        return getattr(module, name)
    except Exception as error:
        raise InputError(f"cannot load {source!r}: {error!r}") from None
