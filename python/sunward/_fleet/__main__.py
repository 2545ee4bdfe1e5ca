"""Plans and serves one pool of servers for many robots."""

import argparse
import asyncio
import json
import os
import signal
import socket
import sys
from html import escape
from pathlib import Path

from sunward import _core
from sunward._commands import (
    add_command,
    print_json,
    progress,
    run_command,
    table_text,
    write_whole,
)
from sunward._errors import InputError
from sunward._fleet.declared import Declared
from sunward._fleet.page import page_html, table_html
from sunward._lag.results import refuse_to_overwrite
from sunward._serve import need
from sunward._serve.listening import reserve


def plan(options: argparse.Namespace) -> None:
    """Says how many robots fit, how often they act, and where"""
    declared = Declared(options.fleet)
    lags = [task.lag.results for task in declared.tasks if task.lag]
    sources = [model.source.split(":")[0] for model in declared.models]
    refuse_to_overwrite(
        options.html, options.fleet, *(declared.folder / own for own in (*lags, *sources))
    )
    need("msgpack", "robots")
    from sunward._fleet.planning import plan_file, tables_of, verdict

    planned = asyncio.run(plan_file(declared))
    tables = tables_of(planned).items()
    if options.html:
        body = "".join(f"<h2>{title}</h2>{table_html(rows)}" for title, rows in tables)
        write_whole(
            options.html,
            page_html(
                options.fleet.name, f"<p>{escape(' '.join(verdict(planned)))}</p>{body}"
            ).encode(errors="replace"),
        )
    if options.json:
        print_json(planned)
    else:
        print(
            "\n".join(verdict(planned)),
            *(table_text(rows) for _, rows in tables),
            sep="\n\n",
        )


async def _serve(
    options: argparse.Namespace, declared: Declared, listener: socket.socket, patience: float
) -> None:
    from sunward._fleet.links import links_for
    from sunward._fleet.pool import Pool
    from sunward._fleet.server import Front
    from sunward._fleet.service import Service

    is_controlled = not options.uncontrolled
    pool = Pool(
        declared,
        await asyncio.to_thread(links_for, declared.fleet, declared.groups, options.ray),
        is_controlled,
    )

    def announce() -> None:
        host = f"[{options.host}]" if ":" in options.host else options.host
        url, tasks = (
            f"ws://{host}:{listener.getsockname()[1]}",
            [task.name for task in declared.tasks],
        )
        facts = {"url": url, "tasks": tasks, "workers": [link.pid for link in pool.links]}
        print(json.dumps(facts) if options.json else f"Serving {tasks} at {url}", flush=True)

    try:
        progress("Loading and timing the models")
        starting = asyncio.create_task(pool.start())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, starting.cancel)
        await asyncio.wait([starting])
        if starting.cancelled():
            return
        starting.result()
        await Front(Service(declared, pool, is_controlled), options.api_key, patience).serve(
            listener, announce
        )
    finally:
        await pool.stop()


def serve(options: argparse.Namespace) -> None:
    """Serves robots through openpi's protocol"""
    declared = Declared(options.fleet)
    patience = _core.parse_quantity(options.client_timeout, "s")
    if not patience or patience < 0:
        raise InputError(
            f"--client-timeout must be a time such as 60s, and not {options.client_timeout!r}"
        )
    for module in "msgpack", "websockets":
        need(module, "robots")
    if options.ray is None and any(own.machine for own in declared.fleet.servers):
        progress("The servers run on this computer, whatever machine the file names")
    asyncio.run(
        _serve(options, declared, reserve(options.host, options.port, options.api_key), patience)
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sunward fleet", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add = add_command(commands, plan).add_argument
    add("fleet", type=Path, metavar="FLEET.toml")
    add("--html", type=Path, metavar="FILE", help="write the plan as a page")
    add = add_command(commands, serve).add_argument
    add("fleet", type=Path, metavar="FLEET.toml")
    add("--host", default="127.0.0.1", help="any other than loopback needs a key")
    add("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    add("--api-key", default=os.getenv("SUNWARD_API_KEY"), metavar="KEY", help="or SUNWARD_API_KEY")
    add("--ray", nargs="?", const="auto", metavar="ADDRESS", help="run the workers on this cluster")
    add(
        "--client-timeout",
        default="60s",
        metavar="TIME",
        help="a silent robot then loses its place",
    )
    add(
        "--uncontrolled",
        action="store_true",
        help="for comparison: admit all, in the order of arrival",
    )
    return parser


if __name__ == "__main__":
    sys.exit(run_command(_parser()))
