"""Does the jobs that the C++ agent asks for, on an event loop in a thread of its own."""

import asyncio
import concurrent.futures
import contextlib
import json
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from sunward._agent import actions
from sunward._agent.browser import Browser
from sunward._agent.core import Toolset
from sunward._agent.guard import Confirm, Guard
from sunward._agent.servers import Servers
from sunward._agent.site import Site
from sunward._agent.tab import NOTE_TOUCHES, SiteDownError, Snapshot, Tab

T = TypeVar("T")

# How long a page's scripts get to reach a call's postcondition, or to send what a click began.
SETTLING_SECONDS = 2.0
LONGEST_MESSAGE = 400


def _end_for(error: Exception, tab: Tab | None) -> str:
    text = str(error)
    if tab is not None and tab.is_dead:
        return "lost"
    if "ERR_PROXY_CONNECTION_FAILED" in text:
        return "failed"
    if isinstance(error, SiteDownError) or "net::ERR_" in text or "has been closed" in text:
        return "lost"
    # Playwright's also ends the wait for an element, which is no reason to try again.
    is_waiting = type(error).__name__ == "TimeoutError" and tab is not None and tab.requests > 0
    return "timed_out" if isinstance(error, TimeoutError) or is_waiting else "failed"


def _message_for(error: Exception, masked: Callable[[str], str]) -> str:
    text = masked(str(error))  # Before it is cut, which might cut a secret too.
    if "ERR_PROXY_CONNECTION_FAILED" in text:
        return f"it goes outside the site's origins: {text.splitlines()[0].rpartition(' at ')[2]}"
    if isinstance(error, TimeoutError):
        return "it timed out"
    first, _, log = text.partition("Call log:")
    name = f"{type(error).__name__}: " if type(error).__module__ == "builtins" else ""
    return " ".join(f"{name}{first} {log.strip().partition(chr(10))[0]}".split())[:LONGEST_MESSAGE]


class Host:
    def __init__(
        self,
        site: Site,
        timeout: float,
        is_headed: bool,
        confirm: Confirm | None,
        progress: Callable[[str], None],
    ) -> None:
        self.site, self._timeout, self._is_headed = site, timeout, is_headed
        self._confirm, self.progress = confirm, progress
        self.tabs: dict[int, Tab] = {}
        self.performed: list[actions.Step] = []  # The page actions of this task.
        self.was_interrupted = False
        self._guard = Guard([], None)
        self._snapshots: list[Snapshot] = []
        self._outcomes: queue.SimpleQueue[tuple[int, concurrent.futures.Future[str]]] = (
            queue.SimpleQueue()
        )
        self._jobs: dict[int, concurrent.futures.Future[str]] = {}
        self._browser: Browser | None = None
        self._servers = Servers()
        self._tools = Toolset("[]")
        self._is_ready = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="sunward.agent", daemon=True
        )
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def connect(self) -> Toolset:
        self.run(self._servers.connect(self.site))
        self._tools = self.site.toolset()
        return self._tools

    def begin_task(self, confirm_requests: Confirm | None, stays: bool) -> None:
        if not self._is_ready:
            self.site.load_bodies(set(self._servers.clients))
            self._browser = Browser(self.site.origins, self._is_headed) if self.site.url else None
            self._is_ready = True
        self._guard = Guard(self.site.origins, confirm_requests)
        self.performed, self.was_interrupted = [], False
        if not stays:
            self._snapshots.clear()

    def close(self) -> None:
        if not self._loop.is_closed():
            self.run(self._close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _close(self) -> None:
        await self._servers.close()
        if self._browser:
            await self._browser.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    # What python/agent.cpp calls, with `progress`.

    def start(
        self, work: str, context: int, bookmark: int | None, tool: str, arguments: str
    ) -> None:
        wanted = None if bookmark is None else self._snapshots[bookmark]
        job = self._job(work, context, wanted, tool, json.loads(arguments))
        self._jobs[context] = future = asyncio.run_coroutine_threadsafe(job, self._loop)
        future.add_done_callback(lambda done: self._outcomes.put((context, done)))

    def wait(self, seconds: float) -> str | None:
        with contextlib.suppress(queue.Empty):
            context, done = self._outcomes.get(timeout=seconds)
            if self._jobs.get(context) is done:
                return self._jobs.pop(context).result()
        return None

    def cancel(self, context: int) -> None:
        if job := self._jobs.pop(context, None):
            job.cancel()
        self._loop.call_soon_threadsafe(self._drop_tab, context)

    def describe(self, context: int) -> str:
        if context not in self.tabs:
            return "There is none."
        page = self.tabs[context].page
        return str(
            self.site.secrets.masked(
                f"{page.url}\n{self.run(page.locator('body').aria_snapshot())}"
            )
        )

    def confirm(self, call: str) -> bool:
        return bool(self._confirm and self._confirm(call))

    def explain(self, error: BaseException) -> str:
        self.was_interrupted |= not isinstance(error, Exception)
        return (
            _message_for(error, self.site.secrets.masked)
            if isinstance(error, Exception)
            else "it was interrupted"
        )

    # The jobs.

    async def new_tab(self) -> Tab:
        assert self._browser
        context = await self._browser.new_context()
        try:
            context.set_default_timeout(1000 * min(self._timeout / 2, 10))  # For an element.
            context.set_default_navigation_timeout(1000 * self._timeout)
            await context.add_init_script(NOTE_TOUCHES)
            return Tab(context, await context.new_page(), self.site.read_state)
        except asyncio.CancelledError:
            await asyncio.shield(context.close())
            raise

    def _drop_tab(self, context: int) -> None:
        """Playwright would go on with a click that nobody waits for, so the page has to go."""
        if tab := self.tabs.pop(context, None):
            self._closing = self._loop.create_task(tab.close())

    async def _job(
        self, work: str, context: int, wanted: Snapshot | None, tool: str, arguments: Any
    ) -> str:
        outcome: dict[str, Any] = {"context": context, "end": "done", "message": ""}
        guard = self._guard
        guard.ending = {}
        try:
            async with asyncio.timeout(
                self._timeout * (1 if self.tabs else 2)
            ):  # The browser starts too.
                value, snapshot = await self._work(work, context, wanted, tool, arguments)
            if snapshot and snapshot.status >= 500:
                raise SiteDownError(f"the site answered with status {snapshot.status}")
            outcome |= {
                "value": self.site.secrets.masked(value),
                "snapshot": self._published(snapshot),
            }
            outcome["has_sent"] = self._has_sent(context, tool)
            text = json.dumps(outcome, allow_nan=False)
        except Exception as error:
            outcome |= await self._failure(error, context, tool) | {"value": None}
            text = json.dumps(outcome)
        if guard.ending and work == "call":
            text = json.dumps(outcome | self.site.secrets.masked(guard.ending))
        return text

    async def _failure(self, error: Exception, context: int, tool: str) -> dict[str, Any]:
        tab, snapshot = self.tabs.get(context), None
        end = _end_for(error, tab)
        if tab and end == "failed":
            if tab.is_acting and type(error).__name__ != "TimeoutError":
                await asyncio.sleep(SETTLING_SECONDS / 4)
            with contextlib.suppress(Exception):  # Then there is no page to go on from.
                snapshot = self._published(await asyncio.wait_for(tab.look(), SETTLING_SECONDS))
        # Of a browser that has died, the last requests may never have been reported.
        has_sent = end == "lost" or self._has_sent(context, tool)
        if snapshot is None:
            self._drop_tab(context)
        message = _message_for(error, self.site.secrets.masked)
        return {"end": end, "message": message, "has_sent": has_sent, "snapshot": snapshot}

    def _has_sent(self, context: int, tool: str) -> bool:
        tab = self.tabs.get(context)
        return tool in self._servers.clients or tab is None or tab.requests > 0 or tab.has_socket

    def _published(self, snapshot: Snapshot | None) -> dict[str, Any]:
        if snapshot is None:  # A site of served tools alone has one page, which is empty.
            snapshot = Snapshot("", "", 0, "", False, [], [], {}, can_open=True, is_as_loaded=True)
        self._snapshots.append(snapshot)
        return {
            "state": json.loads(
                json.dumps(self.site.secrets.masked(snapshot.state), allow_nan=False)
            ),
            "fingerprint": snapshot.fingerprint,
            "bookmark": len(self._snapshots) - 1,
            "can_open": snapshot.can_open,
            "is_as_loaded": snapshot.is_as_loaded,
        }

    async def _work(
        self, work: str, context: int, wanted: Snapshot | None, tool: str, arguments: Any
    ) -> tuple[Any, Snapshot | None]:
        if not self.site.url:
            return await self._servers.call(tool, arguments) if work == "call" else None, None
        if work == "open":
            if context not in self.tabs or self.tabs[context].is_dead:
                self.tabs[context] = await self.new_tab()
            tab = self.tabs[context]
            return None, await (tab.return_to(wanted) if wanted else tab.visit(self.site.url))
        tab = self.tabs[context]
        if work == "look":
            return None, await tab.look()
        assert wanted and tab.last
        # Another context may have taken the plan here, and have been given cookies on its way.
        await (
            tab.take_cookies(wanted)
            if tab.last.storage == wanted.storage
            else tab.return_to(wanted)
        )
        value = await self._call(tab, tool, arguments)
        return value, await self._settled(tab, tool, arguments)

    async def _call(self, tab: Tab, tool: str, arguments: Any) -> Any:
        is_declared = any(entry["name"] == tool for entry in self.site.entries)
        is_read = is_declared and self.site.hint(tool, "readOnlyHint")
        await tab.begin_call(
            None if is_read else lambda route: self._guard.route(route, not is_declared)
        )
        if tool in self._servers.clients:
            return await self._servers.call(tool, arguments)
        if tool in self.site.steps:
            return await actions.replay(
                tab.page, self.site.steps[tool], arguments, self.site.secrets
            )
        if is_declared:
            named = {
                name.replace("-", "_").replace(".", "_"): value for name, value in arguments.items()
            }
            return await self.site.bodies[tool](tab.page, **named)
        await actions.perform(tab.page, step := {"do": tool} | arguments, self.site.secrets)
        with contextlib.suppress(Exception):  # A page that polls is never idle.
            await tab.page.wait_for_load_state("networkidle", timeout=1000 * SETTLING_SECONDS)
        if not self._guard.ending:
            self.performed.append(step)
        return None

    async def _settled(self, tab: Tab, tool: str, arguments: Any) -> Snapshot:
        deadline = self._loop.time() + min(SETTLING_SECONDS, self._timeout / 4)
        while True:
            snapshot = await tab.look()
            state = json.dumps(self.site.secrets.masked(snapshot.state))
            if (
                self._tools.holds_after(tool, json.dumps(arguments), state)
                or self._loop.time() > deadline
            ):
                return snapshot
            await asyncio.sleep(0.03)
