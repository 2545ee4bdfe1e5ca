"""A click says nothing of what it will do, so the requests that it sends are looked at."""

import asyncio
from collections.abc import Callable
from typing import Any

Confirm = Callable[[str], bool]

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def key_of(request: Any) -> tuple[str, str, bytes | None]:
    """The same for a request that is sent again, though a form's parts get a new boundary."""
    body = request.post_data_buffer
    _, is_multipart, boundary = request.headers.get("content-type", "").partition("boundary=")
    return (
        request.method,
        request.url,
        body.replace(boundary.encode(), b"") if body and is_multipart else body,
    )


class Guard:
    """For one task. `confirm` is None if every request that is no repeat may go."""

    def __init__(self, confirm: Confirm | None) -> None:
        self._confirm = confirm
        self._sent: set[tuple[str, str, bytes | None]] = set()
        self.blocked: tuple[str, str] | None = None  # How the latest action ends, and why.

    def note(self, request: Any) -> None:
        """Of a request that one of the site's tools has sent."""
        if request.method not in SAFE_METHODS:
            self._sent.add(key_of(request))

    async def route(self, route: Any) -> None:
        request = route.request
        what = f"{request.method} {request.url}"
        if request.method in SAFE_METHODS:
            await route.fallback()
        elif key_of(request) in self._sent:
            self.blocked = "failed", f"it would send {what} a second time, so that was stopped"
            await route.abort("aborted")
        elif self._confirm and not await asyncio.to_thread(self._confirm, what):
            self.blocked = (
                "refused",
                f"{what} may be destructive; confirm it at a terminal, or give --yes",
            )
            await route.abort("aborted")
        else:
            # A script's own requests may be reads, which a page repeats.
            if request.is_navigation_request():
                self.note(request)
            await route.fallback()
