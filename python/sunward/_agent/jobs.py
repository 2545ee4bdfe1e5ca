"""Opens pages, looks at them and calls tools, and says how each of those ended."""

import asyncio
import contextlib
import json
from typing import Any

from sunward._agent import actions
from sunward._agent.browser import Browser
from sunward._agent.core import Toolset
from sunward._agent.guard import Confirm, Guard
from sunward._agent.servers import Servers
from sunward._agent.site import Site, spelling_of
from sunward._agent.tab import NOTE_TOUCHES, SiteDownError, Snapshot, Tab

# How long a page's scripts get to reach a call's postcondition, or to send what a click began.
SETTLING_SECONDS = 2.0
LONGEST_ELEMENT_WAIT = 10.0
LONGEST_MESSAGE = 400
OUTSIDE_ORIGINS = "ERR_PROXY_CONNECTION_FAILED"
# A site of served tools alone has this one page.
NO_PAGE = Snapshot("", "", 0, "", False, [], [], {}, can_open=True, is_as_loaded=True)


def _is_playwright_timeout(error: Exception) -> bool:
    return type(error).__name__ == "TimeoutError" and not isinstance(error, TimeoutError)


def _int64(digits: str) -> int:
    if not -(2**63) <= int(digits) < 2**63:
        raise ValueError("an int in the answer does not fit in 64 bits")
    return int(digits)


def _end_for(error: Exception, tab: Tab | None) -> str:
    text = str(error)
    if tab is not None and tab.is_dead:
        return "lost"
    if OUTSIDE_ORIGINS in text:
        return "failed"
    if isinstance(error, SiteDownError) or "net::ERR_" in text or "has been closed" in text:
        return "lost"
    # Playwright's also ends the wait for an element, which is no reason to try again.
    is_waiting = _is_playwright_timeout(error) and tab is not None and tab.requests > 0
    return "timed_out" if isinstance(error, TimeoutError) or is_waiting else "failed"


class Jobs:
    """All but `begin_task` and `message_for` run on the host's event loop."""

    def __init__(self, site: Site, timeout: float, is_headed: bool) -> None:
        self.site, self._timeout, self._is_headed = site, timeout, is_headed
        self.tabs: dict[int, Tab] = {}
        self.performed: list[actions.Step] = []  # The page actions of this task.
        self._guard = Guard([], None)
        self._snapshots: list[Snapshot] = []  # A bookmark is a place in this list.
        self._browser: Browser | None = None
        self._servers = Servers()
        self._tools = Toolset("[]")
        self._is_loaded = False
        self._closing: set[asyncio.Task[None]] = set()

    async def connect(self) -> Toolset:
        await self._servers.connect(self.site)
        self._tools = self.site.toolset()
        return self._tools

    def begin_task(self, confirm_requests: Confirm | None, stays: bool) -> None:
        if not self._is_loaded:
            self.site.load_bodies(set(self._servers.clients))
            self._browser = Browser(self.site.origins, self._is_headed) if self.site.url else None
            self._is_loaded = True
        self._guard, self.performed = Guard(self.site.origins, confirm_requests), []
        if not stays:
            self._snapshots.clear()

    async def close(self) -> None:
        await self._servers.close()
        if self._browser:
            await self._browser.close()

    def message_for(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"it took over {self._timeout:g} s"
        text = self.site.secrets.masked(str(error))  # Before it is cut, which might cut a secret.
        if OUTSIDE_ORIGINS in text:
            return f"it goes outside the site's origins: {text.splitlines()[0].split(' at ')[-1]}"
        first, _, log = text.partition("Call log:")
        name = f"{type(error).__name__}:" if type(error).__module__ == "builtins" else ""
        return (
            " ".join([name, first, log.strip().partition("\n")[0]])
            .strip()
            .replace("\n", " ")[:LONGEST_MESSAGE]
        )

    async def new_tab(self) -> Tab:
        assert self._browser
        context = await self._browser.new_context()
        try:
            context.set_default_timeout(1000 * min(self._timeout / 2, LONGEST_ELEMENT_WAIT))
            context.set_default_navigation_timeout(1000 * self._timeout)
            await context.add_init_script(NOTE_TOUCHES)
            return Tab(context, await context.new_page(), self.site.read_state)
        except asyncio.CancelledError:
            await asyncio.shield(context.close())
            raise

    async def _provide_tab(self, context: int, must_be_clean: bool) -> None:
        """Playwright has its own limit for a browser's start."""
        tab = self.tabs.get(context)
        if tab is None or tab.is_dead or (must_be_clean and tab.has_stored):
            self.drop_tab(context)
            self.tabs[context] = await self.new_tab()

    def drop_tab(self, context: int) -> None:
        """Playwright would go on with a click that nobody waits for, so the page has to go."""
        if tab := self.tabs.pop(context, None):
            self._closing.add(task := asyncio.create_task(tab.close()))
            task.add_done_callback(self._closing.discard)

    async def do(
        self, work: str, context: int, bookmark: int | None, tool: str, arguments: Any
    ) -> str:
        """Gives the JSON of an `Outcome`, as systems/agent/run/host.h has it."""
        wanted = None if bookmark is None else self._snapshots[bookmark]
        outcome: dict[str, Any] = {"context": context, "end": "done", "message": ""}
        self._guard.ending = {}
        try:
            if work == "open" and self.site.url:
                await self._provide_tab(context, must_be_clean=wanted is None)
            async with asyncio.timeout(self._timeout):
                value, snapshot = await self._work(work, context, wanted, tool, arguments)
            if snapshot.status >= 500:
                raise SiteDownError(f"the site answered with status {snapshot.status}")
            outcome |= {"value": self._as_json(value), "snapshot": self._published(snapshot)}
            outcome["has_sent"] = self._has_sent(context, tool)
        except Exception as error:
            outcome |= await self._failure(error, context, tool)
        return json.dumps(
            outcome | self.site.secrets.masked(self._guard.ending if work == "call" else {})
        )

    def _as_json(self, value: Any) -> Any:
        return self.site.secrets.masked(
            json.loads(json.dumps(value, allow_nan=False), parse_int=_int64)
        )

    async def _failure(self, error: Exception, context: int, tool: str) -> dict[str, Any]:
        tab, snapshot = self.tabs.get(context), None
        end = _end_for(error, tab)
        if tab and end == "failed":
            if tab.is_acting and not _is_playwright_timeout(error):
                await asyncio.sleep(SETTLING_SECONDS / 4)
            with contextlib.suppress(Exception):  # Then there is no page to go on from.
                snapshot = self._published(await asyncio.wait_for(tab.look(), SETTLING_SECONDS))
        # Of a browser that has died, the last requests may never have been reported.
        has_sent = end == "lost" or self._has_sent(context, tool)
        if snapshot is None:
            self.drop_tab(context)
        return {
            "end": end,
            "message": self.message_for(error),
            "has_sent": has_sent,
            "snapshot": snapshot,
        }

    def _has_sent(self, context: int, tool: str) -> bool:
        tab = self.tabs.get(context)
        return tool in self._servers.clients or tab is None or tab.requests > 0 or tab.has_socket

    def _published(self, snapshot: Snapshot) -> dict[str, Any]:
        self._snapshots.append(snapshot)
        return {
            "state": self._as_json(snapshot.state),
            "fingerprint": snapshot.fingerprint,
            "bookmark": len(self._snapshots) - 1,
            "can_open": snapshot.can_open,
            "is_as_loaded": snapshot.is_as_loaded,
        }

    async def _work(
        self, work: str, context: int, wanted: Snapshot | None, tool: str, arguments: Any
    ) -> tuple[Any, Snapshot]:
        if not self.site.url:
            return await self._servers.call(tool, arguments) if work == "call" else None, NO_PAGE
        tab = self.tabs[context]
        is_there = wanted is tab.last or wanted is tab.goes_on_from
        tab.goes_on_from = None if work == "call" else wanted
        if work == "open":
            return None, await (tab.return_to(wanted) if wanted else tab.start_at(self.site.url))
        if work == "look":
            return None, await tab.look()
        if wanted and not is_there:
            await tab.take_session(wanted)
        value = await self._call(tab, tool, arguments)
        return value, await self._settled(tab, tool, arguments)

    async def _call(self, tab: Tab, tool: str, arguments: Any) -> Any:
        site = self.site
        is_declared = any(entry["name"] == tool for entry in site.entries)
        is_read = is_declared and site.hint(tool, "readOnlyHint")
        await tab.begin_call(
            None if is_read else lambda route: self._guard.route(route, not is_declared)
        )
        if tool in self._servers.clients:
            return await self._servers.call(tool, arguments)
        if tool in site.steps:
            return await actions.replay(tab.page, site.steps[tool], arguments, site.secrets)
        if is_declared:
            named = {spelling_of(name): value for name, value in arguments.items()}
            try:
                return await site.bodies[tool](tab.page, **named)
            except SystemExit as error:  # It would stop the event loop.
                raise RuntimeError(f"the tool called sys.exit({error.code!r})") from None
        await actions.perform(tab.page, step := {"do": tool} | arguments, site.secrets)
        await tab.wait_until_idle(SETTLING_SECONDS)
        if not self._guard.ending:
            self.performed.append(step)
        return None

    async def _settled(self, tab: Tab, tool: str, arguments: Any) -> Snapshot:
        """An action is over only once the site has answered what it sent."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + min(SETTLING_SECONDS, self._timeout / 4)
        while True:
            snapshot = await tab.look()
            state = json.dumps(self._as_json(snapshot.state))
            if tab.is_acting and self._guard.unanswered:
                deadline = clock() + SETTLING_SECONDS
            elif self._tools.holds_after(tool, json.dumps(arguments), state) or clock() > deadline:
                return snapshot
            await asyncio.sleep(0.03)
