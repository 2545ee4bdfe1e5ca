"""Chromium, kept to a site's origins."""

import asyncio
import contextlib
import os
import shutil
import socket
from typing import Any
from urllib.parse import urlsplit

from sunward._errors import Error
from sunward._serve import need

# The browser gets no other variable, and so no secret or key.
PASSED_ON = (
    "PATH",
    "HOME",
    "TMPDIR",
    "LANG",
    "TZ",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
)


def find_chromium(is_headed: bool = False) -> str:
    """The build without windows needs a third of the processor's time for a page."""
    usual = ["chromium"] if is_headed else ["chromium-headless-shell", "chromium"]
    for name in [own] if (own := os.getenv("SUNWARD_BROWSER")) else usual:
        if program := shutil.which(name):
            return program
    raise Error(f"this needs Chromium; run `apt install {usual[0]}`, or set SUNWARD_BROWSER to one")


def confining_flags(origins: list[str], closed_port: int) -> list[str]:
    """All but the origins go to a proxy that refuses them.

    That holds for redirects, workers, sockets and Chromium's own traffic, which Playwright's routes
    do not all see, and it costs the site's own requests nothing.
    """
    allowed = [*origins, *("ws" + origin.removeprefix("http") for origin in origins)]
    hosts = {"127.0.0.1", *(str(urlsplit(origin).hostname) for origin in origins)}
    names = ["MAP * ~NOTFOUND", *(f"EXCLUDE {host}" for host in sorted(hosts))]
    return [
        f"--proxy-server=http://127.0.0.1:{closed_port}",
        f"--proxy-bypass-list={';'.join(['<-loopback>', *allowed])}",
        f"--host-resolver-rules={', '.join(names)}",
        "--webrtc-ip-handling-policy=disable_non_proxied_udp",
        "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    ]


class Browser:
    """It starts when a context is first wanted, and again after it has died."""

    def __init__(self, origins: list[str], is_headed: bool) -> None:
        self._api = need("playwright.async_api", "agent")
        self._program, self._origins, self._is_headed = find_chromium(is_headed), origins, is_headed
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))  # It never listens, and nothing else can take its port.
        self._lock = asyncio.Lock()
        self._driver: Any = None
        self._browser: Any = None

    async def new_context(self) -> Any:
        # A job that is cancelled must not leave a browser half started.
        await asyncio.shield(self._start())
        return await self._browser.new_context(accept_downloads=False, service_workers="block")

    async def _start(self) -> None:
        async with self._lock:
            if self._browser is not None and self._browser.is_connected():
                return
            self._driver = self._driver or await self._api.async_playwright().start()
            self._browser = await self._driver.chromium.launch(
                executable_path=self._program,
                headless=not self._is_headed,
                args=confining_flags(self._origins, self._closed.getsockname()[1]),
                env={name: os.environ[name] for name in PASSED_ON if name in os.environ},
                chromium_sandbox=os.geteuid() != 0,  # Chromium has none for root.
                handle_sigint=False,
            )

    async def close(self) -> None:
        async with self._lock:
            with contextlib.suppress(Exception):  # Either may have died already.
                if self._browser is not None:
                    await self._browser.close()
            with contextlib.suppress(Exception):
                if self._driver is not None:
                    await self._driver.stop()
        self._closed.close()
