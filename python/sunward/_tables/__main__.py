"""`sunward query`."""

import argparse
import importlib
import sys

from sunward._commands import exit_status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sunward query", allow_abbrev=False)
    add = parser.add_argument
    add("sql", metavar="SQL", help="a query in Polars' dialect")
    add(
        "--table",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="Parquet, CSV, Arrow or JSON",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="write .parquet, .csv, .tsv, .arrow, .json or .ndjson",
    )
    add(
        "--verbatim", action="store_true", help="in CSV, do not mark text that looks like a formula"
    )
    add("--explain", action="store_true", help="print what each operator did, in place of the rows")
    add("--html", metavar="FILE", help="write that as a page")
    add("--json", action="store_true", help="print JSON")
    add("--target", default="cpu", metavar="NAME", help="cpu, or cuda for an NVIDIA GPU")
    add("--threads", type=int, metavar="N", help="default: one for each usable core")
    add("--memory-limit", metavar="SIZE", help="such as 2GiB; default: most of what is free")
    add("--spill-folder", metavar="FOLDER", help="for what does not fit that limit")
    add("--no-fallback", action="store_true", help="fail rather than run a part elsewhere")
    return parser


def _run() -> None:
    options = _parser().parse_args()
    importlib.import_module("sunward.tables")  # It says how to install Polars.
    importlib.import_module("sunward._tables.command").run(options)
    sys.stdout.flush()


if __name__ == "__main__":
    sys.exit(exit_status(_run))
