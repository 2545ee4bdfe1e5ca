"""What the five small sites share: pages, forms, and a server on loopback with injected latency."""

import dataclasses
import random
import re
import threading
import time
from collections.abc import Callable, Iterable
from html import escape
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

Data = dict[str, Any]


@dataclasses.dataclass
class Page:
    """Its name and `state` are attributes of its body."""

    name: str
    html: str
    state: Data = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Redirect:
    path: str
    session: str | None = None


def link(path: str, text: object) -> str:
    return f'<a href="{escape(path)}">{escape(str(text))}</a> '


def table(items: Iterable[Data], fields: str, last: Callable[[Data], str] = lambda _: "") -> str:
    def cells(item: Data) -> str:
        return "".join(f'<td class="{key}">{escape(str(item[key]))}</td>' for key in fields.split())

    rows = (f"<tr>{cells(item)}<td>{last(item)}</td></tr>" for item in items)
    return f"<table>{''.join(rows)}</table>"


def facts(item: Data, fields: str) -> str:
    rows = (
        f'<dt>{key}</dt><dd class="{key}">{escape(str(item[key]))}</dd>' for key in fields.split()
    )
    return f"<dl>{''.join(rows)}</dl>"


def form(path: str, button: str, *labels: str, method: str = "post") -> str:
    def field(label: str) -> str:
        kind = "password" if label == "Password" else "text"
        return f'<label>{label} <input type="{kind}" name="{label.lower()}"></label> '

    fields = "".join(map(field, labels))
    return (
        f'<form method="{method}" action="{path}">{fields}<button>{escape(button)}</button></form>'
    )


def by_id(items: list[Data], number: str) -> Data:
    return {item["id"]: item for item in items}[int(number)]


class App:
    """A handler gets the data, the form's fields with the `session`, and its pattern's groups."""

    def __init__(self, make_data: Callable[[], Data], menu: str) -> None:
        self.make_data, self.menu = make_data, menu
        self.routes: list[tuple[str, Callable[..., Page | Redirect]]] = []

    def route(self, pattern: str) -> Callable[[Any], None]:
        return lambda handler: self.routes.append((pattern, handler))


def latency_of(seconds: float, slow_share: float = 0, seed: int = 0) -> Callable[[str], float]:
    """Within a fifth of `seconds`, but that share of requests take ten times as long."""
    draws = random.Random(seed)
    return lambda _: seconds * draws.uniform(0.8, 1.2) * (10 if draws.random() < slow_share else 1)


class Server(ThreadingHTTPServer):
    """Tests read `data` and `requests`, and may replace `latency` and `rewrite`."""

    request_queue_size = 64

    def __init__(self, app: App, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.app, self.lock = app, threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.reset()

    def reset(self) -> None:
        self.data = self.app.make_data()
        self.requests: list[str] = []
        self.latency = latency_of(0)  # It comes after a request's effect, and before its answer.
        self.rewrite: Callable[[str], str] = str

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A browser that leaves is no news."""


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def do_GET(self) -> None:
        self._answer(urlsplit(self.path).query)

    def do_POST(self) -> None:
        self._answer(
            self.rfile.read(min(int(self.headers["Content-Length"] or 0), 1 << 16)).decode()
        )

    def _answer(self, query: str) -> None:
        own = self.server.url[:-1]
        if f"http://{self.headers['Host']}" != own or self.headers.get("Origin", own) != own:
            return self.send_error(403)
        request = f"{self.command} {urlsplit(self.path).path}"
        cookie = SimpleCookie(self.headers.get("Cookie", "")).get("session")
        fields = dict(parse_qsl(query, keep_blank_values=True)) | {
            "session": cookie and cookie.value
        }
        with self.server.lock:
            self.server.requests.append(request)
            answer = self._handle(request, fields)
        time.sleep(self.server.latency(request))
        return self._send(answer, fields["session"] in self.server.data.get("sessions", ()))

    def _handle(self, request: str, fields: Data) -> Page | Redirect:
        for pattern, handler in self.server.app.routes:
            if match := re.fullmatch(pattern, request):
                try:
                    return handler(self.server.data, fields, *match.groups())
                except (LookupError, ValueError) as error:
                    return Page("error", f"<p>That cannot be done: {escape(str(error))}</p>")
        return Page("error", "<p>There is no such page.</p>")

    def _send(self, answer: Page | Redirect, is_signed_in: bool) -> None:
        body = b""
        self.send_response(303 if isinstance(answer, Redirect) else 200)
        if isinstance(answer, Redirect):
            self.send_header("Location", answer.path)
            if answer.session:
                self.send_header("Set-Cookie", f"session={answer.session}; HttpOnly; Path=/")
        else:
            state = {"page": answer.name, "signed_in": is_signed_in} | answer.state
            attributes = " ".join(
                f'data-{key}="{escape(str(value))}"' for key, value in state.items()
            )
            body = self.server.rewrite(
                f'<!DOCTYPE html><link rel="icon" href="data:,"><body {attributes}>'
                f"<nav>{self.server.app.menu}</nav><h1>{answer.name}</h1>{answer.html}</body>"
            ).encode()
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
