"""One browser context: what its page shows, what it sends, and how to get back there."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Awaitable, Callable
from typing import Any

from sunward._agent.site import Body

# Runs in every document before the page's own scripts.
NOTE_TOUCHES = """for (const type of ["click", "input", "keydown"])
  addEventListener(type, () => { window[Symbol.for("sunward.touched")] = location.href; }, true);"""

LOOK = """async () => {
  if (document.readyState === "loading")
    await new Promise((go) => addEventListener("DOMContentLoaded", go));
  const fields = [...document.querySelectorAll("input:not([type=hidden]), textarea, select")];
  const typed = fields.map((field) => [field.value, field.checked]);
  const text = [location.href, scrollY, document.body?.innerText, typed].join();
  let [low, high] = [1, 2];
  for (let i = 0; i < text.length; ++i) {
    low = Math.imul(low ^ text.charCodeAt(i), 16777619);
    high = Math.imul(high ^ text.charCodeAt(i), 2654435761) ^ (high >>> 15);
  }
  const stored = (name) => {
    try { return Object.entries(window[name]).sort(); } catch { return []; }
  };
  return JSON.stringify({
    url: location.href,
    load: `${performance.timeOrigin} ${location.href}`,
    status: performance.getEntriesByType("navigation")[0]?.responseStatus ?? 0,
    fingerprint: `${text.length} ${low} ${high}`,
    is_touched: window[Symbol.for("sunward.touched")] === location.href,
    storage: [stored("localStorage"), stored("sessionStorage")],
  });
}"""

STORE = """(storage) => [localStorage, sessionStorage].forEach((store, i) => {
  store.clear();
  for (const [key, value] of storage[i]) store.setItem(key, value);
})"""


class PageError(Exception):
    """The page is not what it should be."""


class SiteDownError(PageError):
    """It may be right if it is tried again."""


@dataclasses.dataclass
class Snapshot:
    """It holds cookies, so it never leaves this process's memory."""

    url: str
    load: str  # It changes with the document or its address.
    status: int
    fingerprint: str
    is_touched: bool
    storage: list[Any]
    cookies: list[Any]
    state: dict[str, Any]
    can_open: bool
    is_as_loaded: bool = False


class Tab:
    def __init__(self, context: Any, page: Any, read_state: Body | None) -> None:
        self.context, self.page, self._read_state = context, page, read_state
        self.last: Snapshot | None = None
        self.goes_on_from: Snapshot | None = None  # What it has just opened or looked at again.
        self.is_acting = False  # Whether its latest call may change the site.
        self.requests = 0  # Since its latest call began.
        self.has_socket = False
        self.has_stored = False
        self.is_dead = False
        self._can_open = True
        self._guard: Callable[[Any], Awaitable[None]] | None = None
        context.on("request", self._note_request)
        page.on("websocket", lambda _: setattr(self, "has_socket", True))
        for event in "crash", "close":
            page.on(event, lambda _: setattr(self, "is_dead", True))

    async def begin_call(self, guard: Callable[[Any], Awaitable[None]] | None) -> None:
        """Only an action has a guard. Routes cost time, and turn the browser's cache off."""
        was_routed, self._guard = self._guard is not None, guard
        if guard and not was_routed:
            await self.context.route("**", self._route)
        elif was_routed and not guard:
            await self.context.unroute("**")
        self.requests, self.is_acting = 0, guard is not None

    async def _route(self, route: Any) -> None:
        await (self._guard(route) if self._guard else route.fallback())

    def _note_request(self, request: Any) -> None:
        self.requests += 1
        if request.is_navigation_request() and self._is_main(request):
            # A link may place an order. The page that an action redirects to only shows its result.
            is_landing = request.redirected_from is not None
            self._can_open = request.method == "GET" and (is_landing or not self.is_acting)

    def _is_main(self, request: Any) -> bool:
        with contextlib.suppress(Exception):  # A new window's first request has no frame yet.
            return bool(request.frame == self.page.main_frame)
        return False

    async def look(self) -> Snapshot:
        try:
            return await self._look()
        except Exception as error:
            if "context was destroyed" not in str(error):
                raise
            await self.page.wait_for_load_state("domcontentloaded")
            return await self._look()

    async def _look(self) -> Snapshot:
        text, cookies = await asyncio.gather(self.page.evaluate(LOOK), self.context.cookies())
        seen = json.loads(text)
        if not seen["url"].startswith("http"):
            raise SiteDownError("the page did not load, or is outside the site's origins")
        state = (
            await self._read_state(self.page) if self._read_state and seen["status"] < 500 else {}
        )
        if not isinstance(state, dict):
            raise PageError(f"read_state must give a dict, and not {state!r}")
        now, last = (
            Snapshot(**seen, cookies=cookies, state=state, can_open=self._can_open),
            self.last,
        )
        now.is_as_loaded = not now.is_touched and (
            last is None
            or last.load != now.load
            or (last.is_as_loaded and last.fingerprint == now.fingerprint)
        )
        self.last = now
        self.has_stored |= any(now.storage)
        return now

    async def wait_until_idle(self, seconds: float) -> None:
        with contextlib.suppress(Exception):  # A page that polls never is.
            await self.page.wait_for_load_state("networkidle", timeout=1000 * seconds)

    async def take_session(self, wanted: Snapshot) -> None:
        """Of another context, which may have been given cookies on its way."""
        if self.last and self.last.storage == wanted.storage:
            await self._take_cookies(wanted)
        else:
            await self.return_to(wanted)

    async def _take_cookies(self, snapshot: Snapshot) -> None:
        if snapshot.cookies != (self.last.cookies if self.last else []):
            await self.context.clear_cookies()
            await self.context.add_cookies(snapshot.cookies)

    async def start_at(self, url: str) -> Snapshot:
        """A task gets no cookies from the one before it, so the site's `start` holds each time."""
        await self.context.clear_cookies()
        return await self._visit(url)

    async def _visit(self, url: str) -> Snapshot:
        self.is_acting = False
        is_there = self.page.url.partition("#")[0] == url.partition("#")[0]
        await self.page.goto(url)
        if is_there and "#" in url:  # Then `goto` only scrolls.
            await self.page.reload()
        return await self.look()

    async def return_to(self, wanted: Snapshot) -> Snapshot:
        await self._take_cookies(wanted)
        now = await self._visit(wanted.url)
        if now.storage != wanted.storage:
            await self.page.evaluate(STORE, wanted.storage)
            now = await self._visit(wanted.url)
        # A clock on a page changes its text, but nothing that a tool did there is lost.
        is_alike = wanted.is_as_loaded and (now.url, now.state) == (wanted.url, wanted.state)
        if now.status < 500 and now.fingerprint != wanted.fingerprint and not is_alike:
            raise PageError("its address no longer gives the same page")
        return now

    async def close(self) -> None:
        self.is_dead = True
        with contextlib.suppress(Exception):  # The browser may have died.
            await self.context.close()
