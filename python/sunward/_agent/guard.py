"""Sees to it that a request which may change the site is sent once at most."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from typing import Any

from sunward._agent.site import origin_of
from sunward._errors import InputError

Confirm = Callable[[str], bool]

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def key_of(request: Any) -> tuple[str, str, bytes | None]:
    """The same for a request that is sent again, though a form's parts get a new boundary."""
    body = request.post_data_buffer
    _, is_multipart, boundary = request.headers.get("content-type", "").partition("boundary=")
    if body and is_multipart:
        body = body.replace(boundary.encode(), b"")
    return request.method, request.url, body


def _lacks_its_files(request: Any) -> bool:
    """Playwright may not see the contents of an upload."""
    if (body := request.post_data_buffer) is not None:
        return re.search(b'; filename="[^"]', body) is not None
    kind = request.headers.get("content-type", "")
    return bool(kind) and not re.search("urlencoded|json", kind)


class Guard:
    """For one task. `confirm` is None if a click may send anything but a repeat."""

    def __init__(self, origins: list[str], confirm: Confirm | None) -> None:
        self._origins, self._confirm = origins, confirm
        self._sent: set[tuple[str, str, bytes | None]] = set()
        self.unanswered = 0
        self.ending: dict[str, Any] = {}  # What it has to say of the latest action's outcome.

    async def route(self, route: Any, is_click: bool) -> None:
        """A tool declares what it does. A click does not, so its requests are looked at."""
        request = route.request
        what = f"{request.method} {request.url}"
        if request.method in SAFE_METHODS or not self._is_to_site(request):
            await route.fallback()
        elif is_click and key_of(request) in self._sent:
            await self._stop(route, "failed", f"it would send {what} a second time")
        elif is_click and self._confirm and not await asyncio.to_thread(self._confirm, what):
            why = f"{what} may be destructive; confirm it at a terminal, or give --yes"
            await self._stop(route, "refused", why)
        else:
            # A script's own requests may be reads, which a page repeats.
            if not is_click or request.is_navigation_request():
                self._sent.add(key_of(request))
            await (route.fallback() if _lacks_its_files(request) else self._send_once(route, what))

    def _is_to_site(self, request: Any) -> bool:
        with contextlib.suppress(InputError):
            return origin_of(request.url) in self._origins
        return False

    async def _stop(self, route: Any, end: str, message: str) -> None:
        self.ending = {"end": end, "message": message, "has_sent": False}
        await route.abort("aborted")

    async def _send_once(self, route: Any, what: str) -> None:
        """Chromium would send it again by itself if a reused connection closed with no answer."""
        self.unanswered += 1
        try:
            response = await route.fetch(max_redirects=0, max_retries=0, timeout=0)
            if response.status >= 500:  # The page may show nothing of a script's failure.
                why = f"{what} got status {response.status}"
                self.ending = {"end": "lost", "message": why, "has_sent": True}
            await route.fulfill(response=response)
        except Exception:
            self.ending = {"end": "lost", "message": f"{what} got no answer", "has_sent": True}
            with contextlib.suppress(Exception):  # The page may be gone too.
                await route.abort("aborted")
        finally:
            self.unanswered -= 1
