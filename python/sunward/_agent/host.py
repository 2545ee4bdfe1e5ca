"""What the C++ agent sees of the browser, whose event loop runs in a thread of its own."""

import asyncio
import contextlib
import json
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from sunward._agent.guard import Confirm
from sunward._agent.jobs import Jobs

T = TypeVar("T")


class Host:
    def __init__(
        self, jobs: Jobs, confirm: Confirm | None, progress: Callable[[str], None]
    ) -> None:
        self.jobs, self._confirm, self.progress = jobs, confirm, progress
        self.was_interrupted = False
        self._running: dict[int, Future[str]] = {}
        self._ended: queue.SimpleQueue[tuple[int, Future[str]]] = queue.SimpleQueue()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="sunward.agent", daemon=True
        )
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    def close(self) -> None:
        if not self.is_closed:
            self.run(self._close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _close(self) -> None:
        await self.jobs.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    # python/agent.cpp calls the rest, and `progress`.

    def start(
        self, work: str, context: int, bookmark: int | None, tool: str, arguments: str
    ) -> None:
        job = self.jobs.do(work, context, bookmark, tool, json.loads(arguments))
        self._running[context] = future = asyncio.run_coroutine_threadsafe(job, self._loop)
        future.add_done_callback(lambda done: self._ended.put((context, done)))

    def wait(self, seconds: float) -> str | None:
        with contextlib.suppress(queue.Empty):
            context, done = self._ended.get(timeout=seconds)
            if self._running.get(context) is done:
                return self._running.pop(context).result()
        return None

    def cancel(self, context: int) -> None:
        if job := self._running.pop(context, None):
            job.cancel()
        self._loop.call_soon_threadsafe(self.jobs.drop_tab, context)

    def describe(self, context: int) -> str:
        if (tab := self.jobs.tabs.get(context)) is None:
            return "There is none."
        tree = self.run(tab.page.locator("body").aria_snapshot())
        return str(self.jobs.site.secrets.masked(f"{tab.page.url}\n{tree}"))

    def confirm(self, call: str) -> bool:
        return bool(self._confirm and self._confirm(call))

    def explain(self, error: BaseException) -> str:
        if isinstance(error, Exception):
            return self.jobs.message_for(error)
        self.was_interrupted = True
        return "it was interrupted"
