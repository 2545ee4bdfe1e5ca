"""`sunward checkpoint`."""

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any, NoReturn

from sunward import _core
from sunward._checkpoint.survey import Survey
from sunward._commands import exit_status, printable
from sunward._errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("sunward checkpoint", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in [
        ("show", "list the windows, and the step that a job would resume at"),
        ("verify", "check every checksum; the exit status is 1 if anything is damaged"),
        ("export", "write safetensors, or a folder for torch.distributed.checkpoint"),
    ]:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.add_argument("folder", type=Path, metavar="FOLDER")
        command.add_argument("--json", action="store_true", help="print one JSON document")
    command.add_argument("-o", "--output", required=True, metavar="PATH")
    command.add_argument("--format", help="safetensors or dcp; by default, as PATH ends")
    command.add_argument("--step", type=int, metavar="N", help="default: the latest")
    return parser


def _lines_of(report: dict[str, Any]) -> list[str]:
    if report["step"] is None:
        lines = ["No window is whole on all ranks."]
    else:
        replay = max(report["replay"])
        lines = [f"A job resumes at step {report['step']}, after replaying {replay} of them."]
    lines += ["A job is using it, so its memory is not listed."] * report["in_use"]
    for own in report["models"]:
        extra = f", with {', '.join(own['extra'])}" if own["extra"] else ""
        model = f"{own['model']}, {own['parameters']:,} parameters"
        lines.append(f"Rank {own['rank']}: {model}, {own['optimizer']}{extra}")
    row = "{:>4}  {:<8}  {:>15}  {:>9}  {:>9}".format
    lines += ["", row("rank", "place", "steps", "snapshots", "size")]
    for own in report["windows"]:
        steps, count = (
            f"{own['first']}-{own['last']}",
            f"{own['snapshots']} of {own['last'] - own['first'] + 1}",
        )
        lines.append(row(own["rank"], own["place"], steps, count, _core.bytes_text(own["bytes"])))
    return lines + [f"{own['file']}: {own['fault']}" for own in report["faults"]]


def _run(options: argparse.Namespace) -> int:
    if options.command == "export":
        export = importlib.import_module("sunward.checkpoint").export
        step = export(options.folder, options.output, options.format, options.step)
        report = {"schema": 1, "step": step, "output": options.output}
        lines, is_wrong = [f"Wrote step {step} to {options.output}"], False
    else:
        verifies = options.command == "verify"
        report = Survey(options.folder, verifies).report()
        lines, is_wrong = (
            _lines_of(report),
            verifies and (report["faults"] or report["step"] is None),
        )
        lines += ["Every checksum matches."] * (verifies and not is_wrong)
    print(json.dumps(report) if options.json else "\n".join(map(printable, lines)), flush=True)
    return 1 if is_wrong else 0


if __name__ == "__main__":
    sys.exit(exit_status(lambda: _run(_parser().parse_args()), printable))
