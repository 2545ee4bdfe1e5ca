"""Speaks openpi's protocol to robots, and shows the metrics and the live page."""

import asyncio
import base64
import hmac
import logging
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from html import escape
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qs, urlsplit

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from sunward._errors import Error
from sunward._fleet.page import page_html, table_html
from sunward._fleet.planning import describe, tables_of
from sunward._fleet.service import Service
from sunward._fleet.session import Session
from sunward._serve.listening import objection_to

MOST_MESSAGE_BYTES = 16 << 20
MOST_CONNECTIONS = 4096


def metrics_text(service: Service) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    pool, names = service.pool, [task.name for task in service.declared.tasks]
    groups: dict[str, dict[str, float]] = {
        "requests_total": {
            f'{{task={quoted(task)},role="{role}",outcome="{outcome}"}}': count
            for (task, role, outcome), count in sorted(service.counts.items())
        },
        "robots": {
            f"{{task={quoted(name)}}}": len(own)
            for name, own in zip(names, service.robots, strict=True)
        },
        "workers": {"": sum(pool.is_up)},
        "planned_work": {"": service.plan.work},
    }
    for name in "batches", "refused_robots", "lost_workers", "model_errors":
        groups[f"{name}_total"] = {"": pool.counts[name]}
    lines = []
    for name, values in groups.items():
        lines.append(
            f"# TYPE sunward_fleet_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        )
        lines += [f"sunward_fleet_{name}{labels} {value}\n" for labels, value in values.items()]
    return "".join(lines)


def live_page(service: Service) -> str:
    pool, tables = service.pool, tables_of(describe(service.declared, service.plan))
    workers = zip(service.declared.server_names, pool.is_up, pool.links, strict=True)
    tables["Servers"] = [["Server", "State", "Process"]]
    for name, is_up, link in workers:
        tables["Servers"].append([name, "up" if is_up else "down", link.pid])
    tables["Requests"] = [["Task", "Role", "Outcome", "Count"]]
    for key, count in sorted(service.counts.items()):
        tables["Requests"].append([*key, count])
    body = "".join(f"<h2>{escape(title)}</h2>{table_html(rows)}" for title, rows in tables.items())
    return page_html("The fleet now", body, is_live=True)


class Front:
    def __init__(self, service: Service, key: str | None, patience: float) -> None:
        self._service, self._key, self._patience = service, key, patience
        self._connections = 0
        self._sessions: set[Session] = set()
        self._is_ending = False

    def _has_key(self, given: str) -> bool:
        """openpi's client says Api-Key, and a browser asks its user for a password."""
        scheme, _, key = given.partition(" ")
        secret = key.encode(errors="replace")
        if scheme == "Basic":
            with suppress(ValueError):
                secret = base64.b64decode(key).partition(b":")[2]
        return not self._key or hmac.compare_digest(secret, self._key.encode())

    def _screen(self, connection: ServerConnection, request: Request) -> Response | None:
        """None lets a robot in."""
        host, origin, key = (
            ",".join(request.headers.get_all(own)) for own in ("Host", "Origin", "Authorization")
        )
        path = request.path.partition("?")[0]
        if objection := objection_to(host, origin or None, bool(self._key)):
            return connection.respond(HTTPStatus.FORBIDDEN, objection + "\n")
        if self._is_ending:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "The server is ending\n")
        if path in ("/health", "/healthz"):
            if any(self._service.pool.is_up):
                return connection.respond(HTTPStatus.OK, "OK\n")
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "No server is up\n")
        if not self._has_key(key):
            response = connection.respond(
                HTTPStatus.UNAUTHORIZED, "the API key is missing or wrong\n"
            )
            response.headers["WWW-Authenticate"] = 'Basic realm="sunward"'
            return response
        if "Upgrade" in request.headers:
            is_full = self._connections >= MOST_CONNECTIONS
            return (
                connection.respond(HTTPStatus.TOO_MANY_REQUESTS, "too many robots\n")
                if is_full
                else None
            )
        if path == "/metrics":
            return connection.respond(HTTPStatus.OK, metrics_text(self._service))
        if path != "/":
            return connection.respond(
                HTTPStatus.NOT_FOUND, "there are only /, /health and /metrics\n"
            )
        response = connection.respond(HTTPStatus.OK, live_page(self._service))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html; charset=utf-8"
        return response

    async def _talk(self, connection: ServerConnection) -> None:
        assert connection.request
        [task, *_] = parse_qs(urlsplit(connection.request.path).query).get("task", [None])
        self._connections += 1
        try:
            with suppress(ConnectionClosed):
                await self._admit_and_answer(connection, task)
        finally:
            self._connections -= 1

    async def _admit_and_answer(self, connection: ServerConnection, task: str | None) -> None:
        try:
            robot = await self._service.admit(self._service.pipeline_for(task))
        except Error as error:  # openpi's client takes the first message for its metadata.
            return await connection.close(1013, str(error).encode()[:120].decode(errors="ignore"))
        self._sessions.add(session := Session(connection, robot, self._patience))
        try:
            return await session.run()
        finally:
            self._sessions.remove(session)
            self._service.release(robot)

    async def _finish_requests(self) -> None:
        self._is_ending = True
        for session in self._sessions:
            session.takes_requests = False
        while any(session.in_flight for session in self._sessions):
            await asyncio.sleep(0.01)

    async def serve(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        """Until SIGINT or SIGTERM, after which it answers the requests in hand."""
        ending = asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, ending.set)
        silent = logging.getLogger(__name__)
        silent.setLevel(logging.CRITICAL)  # Its lines quote requests.
        # The usual limit of 1,024 open files is less than our own on robots.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        planning = asyncio.create_task(self._service.keep_planning())
        # openpi's client may compute for long between its calls, and then answers no ping.
        options: dict[str, Any] = {
            "compression": None,
            "max_size": MOST_MESSAGE_BYTES,
            "ping_interval": None,
            "close_timeout": 1,
        }
        async with serve(
            self._talk,
            sock=listener,
            process_request=self._screen,
            logger=silent,
            server_header=None,
            **options,
        ):
            on_ready()
            await ending.wait()
            await self._finish_requests()
        planning.cancel()
