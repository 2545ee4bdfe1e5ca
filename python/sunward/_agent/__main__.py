"""Compiles a web task into a checked plan, and runs it in a browser."""

import argparse
import asyncio
import importlib.util
import json
import signal
import sys
from pathlib import Path
from typing import Any

from sunward import _core
from sunward._commands import (
    add_command,
    find_function,
    print_json,
    printable,
    progress,
    read_bytes,
    run_command,
    write_whole,
)
from sunward._errors import InputError
from sunward.agent import Agent, Report
from sunward.agent import check as check_plan

LONGEST_PLAN = 1 << 20
AGENT_OPTIONS = (
    "url", "llm", "llm_model", "llm_tokens", "llm_reply_tokens", "llm_transcript", "temperature",
    "candidates", "schedule", "contexts", "timeout", "max_seconds", "max_calls", "max_steps",
    "headed",
)  # fmt: skip


def _read_plan(file: Path) -> str:
    try:
        return importlib.util.decode_source(read_bytes(file, LONGEST_PLAN))
    except (SyntaxError, UnicodeError):
        raise InputError(
            f"{str(file)!r} is not in UTF-8, as Python's source is; save it so"
        ) from None


def _plan_in(options: argparse.Namespace) -> str | None:
    if options.plan and options.plan_text is not None:
        raise InputError("give the plan as a file or as --plan-text, and not both")
    text: str | None = _read_plan(options.plan) if options.plan else options.plan_text
    return text


def _needed_plan(options: argparse.Namespace) -> str:
    if (plan := _plan_in(options)) is None:
        raise InputError("give the plan's file")
    return plan


def _confirm(what: str) -> bool:
    print(f"Go ahead with {printable(what)}? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _agent(options: argparse.Namespace) -> Agent:
    given = {
        key: value for key in AGENT_OPTIONS if (value := getattr(options, key, None)) is not None
    }
    confirm = getattr(options, "yes", False) or (sys.stdin.isatty() and _confirm)
    return Agent(options.site, confirm=confirm, progress=progress, **given)


def _print(report: Report, options: argparse.Namespace) -> None:
    print(json.dumps(report.json, indent=2) if options.json else report.text.rstrip("\n"))


def tools(options: argparse.Namespace) -> None:
    """Lists a site's tools, and says how a plan is written"""
    with _agent(options) as agent:
        _print(agent.tools(), options)


def check(options: argparse.Namespace) -> int:
    """Checks a plan's types, and its tools' conditions along every path"""
    _print(report := check_plan(_needed_plan(options), options.site), options)
    return int(report.verdict != "valid")


def estimate(options: argparse.Namespace) -> int:
    """Checks a plan, and models its time under each schedule"""
    with _agent(options) as agent:
        _print(report := agent.estimate(_needed_plan(options)), options)
    return int(report.verdict != "valid")


def _show_run(report: Report, options: argparse.Namespace) -> None:
    if options.json:
        _print(report, options)
    else:
        progress(report.text.rstrip("\n"))
        if report.status == "done":
            is_plain = isinstance(report.result, str) and report.result.isprintable()
            text = report.result if is_plain else json.dumps(report.result, ensure_ascii=False)
            print(printable(text))
    if options.html:
        write_whole(options.html, report.html.encode())


def run(options: argparse.Namespace) -> int:
    """Does a task: by a given plan, a cached one, or one that a language model writes"""
    if options.html and not options.html.resolve().parent.is_dir():
        raise InputError(f"cannot write {str(options.html)!r}: there is no such folder")
    plan = _plan_in(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _agent(options) as agent:
        try:
            report = agent.run(
                options.task,
                plan,
                stepwise=options.stepwise,
                fresh=options.fresh,
                keep=options.keep,
            )
        except KeyboardInterrupt as interruption:
            for unfinished in interruption.args:
                _show_run(unfinished, options)
            raise
        _show_run(report, options)
    return int(report.status != "done")


async def _by_a_person(_page: Any) -> None:
    progress("Show it in the browser's window, and then press Enter here")
    await asyncio.to_thread(sys.stdin.readline)


def _pairs(texts: list[str], flag: str) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise InputError(f"{flag} needs a name, '=' and a value")
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


def record(options: argparse.Namespace) -> None:
    """Makes a new tool of a demonstration or a stepwise run, and keeps it once it replays"""
    script = find_function(options.script, Path()) if options.script else None
    options.headed = options.headed or not (script or options.task)
    with _agent(options) as agent:
        file = agent.record(
            options.name,
            script or options.task or _by_a_person,
            arguments=_pairs(options.argument, "--argument"),
            reads=_pairs(options.read, "--read"),
            after=_read_plan(options.after) if options.after else "",
            description=options.description,
            read_only=options.read_only,
            destructive=options.destructive,
        )
    if options.json:
        print_json({"file": str(file)})
    else:
        print(f"It replays, and is kept in {file}")


def _seconds(text: str) -> float:
    return _core.parse_quantity(text, "s") or float(text)


def _add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--site",
        "--tools",
        type=Path,
        required=True,
        metavar="PATH",
        help="a site's folder, or a tools file",
    )


def _add_plan(parser: argparse.ArgumentParser, name: str, **more: Any) -> None:
    parser.add_argument(name, type=Path, metavar="PLAN.py", **more)
    parser.add_argument("--plan-text", metavar="TEXT", help="the plan itself, in place of its file")


def _add_schedule(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--schedule", choices=["auto", "serial", "parallel", "hedged"], type=str.lower
    )
    parser.add_argument(
        "--contexts", type=int, metavar="N", help="the most that work at once; default: 4"
    )


def _add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--url", help="the site's first page, in place of the declared one")
    add("--yes", action="store_true", help="allow destructive tools without asking")
    add("--headed", action="store_true", help="show the browser")
    add("--llm", metavar="URL", help="an OpenAI-compatible or Anthropic server")
    add("--llm-model", metavar="NAME", help="the model to ask there")
    add("--llm-tokens", type=int, metavar="N", help="tokens to spend in all; default: 1000000")
    add("--llm-reply-tokens", type=int, metavar="N", help="the longest reply, with reasoning")
    add("--llm-transcript", metavar="FILE", help="add every exchange to this file")
    add("--temperature", type=float, metavar="T", help="default: the server's")
    add("--timeout", type=_seconds, metavar="TIME", help="for one call of a tool; default: 30s")
    add("--max-seconds", type=_seconds, metavar="TIME", help="for the task; default: 600s")
    add("--max-calls", type=int, metavar="N", help="of tools and the model; default: 1000")
    add("--max-steps", type=int, metavar="N", help="of the interpreter; default: 10000000")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sunward agent", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    own = {
        command: add_command(commands, command) for command in (check, estimate, run, record, tools)
    }
    for command in own.values():
        _add_site(command)
    _add_plan(own[check], "plan", nargs="?")
    _add_plan(own[estimate], "plan", nargs="?")
    _add_schedule(own[estimate])
    add = own[run].add_argument
    add("task", nargs="?", default="", metavar="TASK")
    _add_plan(own[run], "--plan", help="run this plan")
    add("--keep", action="store_true", help="cache the given plan for tasks of this form")
    add("--fresh", action="store_true", help="plan anew, and replace a cached plan")
    add("--stepwise", action="store_true", help="ask the model before each call")
    add("--candidates", type=int, metavar="N", help="plans to ask for at once; default: 4")
    add("--html", type=Path, metavar="FILE", help="write the plan and a timeline as a page")
    _add_schedule(own[run])
    _add_running(own[run])
    add = own[record].add_argument
    add("name", metavar="NAME")
    source = own[record].add_mutually_exclusive_group().add_argument
    source("--script", metavar="FILE.py:NAME", help="an async function that shows it on a page")
    source("--task", help="what the model does step by step; with neither, you show it")
    add("--after", type=Path, metavar="PLAN.py", help="start where this plan ends")
    add(
        "--argument",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a value that becomes a parameter",
    )
    add(
        "--read", action="append", default=[], metavar="NAME=SELECTOR", help="a field of the answer"
    )
    add("--description", default="", metavar="TEXT")
    add("--read-only", action="store_true")
    add("--destructive", action="store_true")
    _add_running(own[record])
    return parser


if __name__ == "__main__":
    sys.exit(run_command(_parser()))
