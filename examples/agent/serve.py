"""Serves the example sites on loopback, at the addresses that their tools files declare."""

import argparse
import contextlib
import functools
import importlib
import importlib.metadata
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import web

SITES = ("shop", "forum", "mail", "bookings", "tracker")


def server_of(site: str, port: int = 0) -> web.Server:
    return web.Server(importlib.import_module(f"{site}.app").app, port)


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def miniwob_server(port: int = 0) -> ThreadingHTTPServer:
    """It serves the pages of the package `miniwob`, and has been started."""
    package = importlib.metadata.distribution("miniwob")
    handler = functools.partial(QuietFiles, directory=str(package.locate_file("miniwob/html")))
    server = ThreadingHTTPServer(("127.0.0.1", port), handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server


def tools_of(site: str) -> web.Data:
    return json.loads((Path(__file__).parent / site / "tools.json").read_text())


def _declared_port(site: str) -> int:
    return urlsplit(tools_of(site)["url"]).port or 80


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.1, help="of a request, in seconds")
    parser.add_argument("--slow-share", type=float, default=0, help="that take ten times as long")
    parser.add_argument("--miniwob", action="store_true", help="needs `pip install miniwob`")
    options = parser.parse_args()
    with contextlib.ExitStack() as running, contextlib.suppress(KeyboardInterrupt):
        for site in SITES:
            server = running.enter_context(server_of(site, _declared_port(site)))
            server.latency = web.latency_of(options.latency, options.slow_share)
            print(f"{site}: {server.url}", flush=True)
        if options.miniwob:
            running.enter_context(miniwob_server(_declared_port("wob")))
        threading.Event().wait()


if __name__ == "__main__":
    main()
