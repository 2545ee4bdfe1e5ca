"""Keeps the workers alive, and gives them requests in the batcher's order."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sunward._commands import printable, progress
from sunward._fleet import core, wire
from sunward._fleet.declared import Declared
from sunward._fleet.links import Link, LostError
from sunward._fleet.profiles import Profile, measure, problem_of

# A worker has hung once a batch has taken this many times its profile, and at least these seconds.
_HUNG_FACTOR, _HUNG_SECONDS = 20, 5

Answer = dict[str, Any] | str  # A model's outputs, or why there are none: late, lost or failed.


@dataclass
class _Request:
    stream: int
    inputs: dict[str, Any]
    due: float
    answer: asyncio.Future[Answer]
    timer: asyncio.TimerHandle | None = None


class _Sent(NamedTuple):
    """A batch that a worker has."""

    stream: int
    numbers: list[int]
    reply: Awaitable[bytes]


class Pool:
    def __init__(self, declared: Declared, links: list[Link], is_controlled: bool) -> None:
        self._declared, self.links, self._is_controlled = declared, links, is_controlled
        self.profiles: list[dict[int, Profile]] = []
        self.is_up = [False] * len(links)
        self.counts: Counter[str] = Counter()
        self.on_change: Callable[[], None] = lambda: None
        self._requests: dict[int, _Request] = {}
        self._ids = itertools.count()
        self._idle: dict[int, asyncio.Future[_Sent | None]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._models = [stream.stage.model for stream in declared.streams]
        self._deadlines = [stream.stage.deadline for stream in declared.streams]

    async def _bring_up(self, server: int) -> dict[int, Profile]:
        group, link = self._declared.groups[server], self.links[server]
        await link.start()
        return {
            own: await measure(link, self._declared, group, own)
            for own in self._declared.models_of(group)
        }

    async def start(self) -> None:
        """All are timed at once, as they will run."""
        ends = await asyncio.gather(
            *map(self._bring_up, range(len(self.links))), return_exceptions=True
        )
        for end in ends:
            if isinstance(end, BaseException):
                raise end
            self.profiles.append(end)
        self.is_up = [True] * len(self.links)
        self.batcher = core.Batcher(self.problem(), self._is_controlled)
        self._tasks = [asyncio.create_task(self._keep(own)) for own in range(len(self.links))]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(link.stop() for link in self.links))

    def problem(self) -> core.Problem:
        pairs = zip(self.profiles, self.is_up, strict=True)
        return problem_of(self._declared, [own if is_up else {} for own, is_up in pairs])

    def follow(self, plan: core.Plan) -> None:
        self.batcher.follow(plan.placement)
        self.dispatch()

    def submit(
        self, stream: int, inputs: dict[str, Any], arrival: float, is_planned: bool
    ) -> asyncio.Future[Answer]:
        """The answer comes by the deadline. `dispatch` must follow."""
        loop, number = asyncio.get_running_loop(), next(self._ids)
        own = self._requests[number] = _Request(
            stream, inputs, arrival + self._deadlines[stream], loop.create_future()
        )
        if self._is_controlled:
            own.timer = loop.call_at(own.due, self._expire, number)
        self.batcher.add(number, stream, arrival, is_planned)
        return own.answer

    def dispatch(self) -> None:
        for server in list(self._idle):
            if sent := self._send_next(server):
                self._idle.pop(server).set_result(sent)

    def _send_next(self, server: int) -> _Sent | None:
        while batch := self.batcher.next(server, time.monotonic()):
            if sent := self._send(server, batch.stream, batch.requests):
                return sent
        return None

    def _send(self, server: int, stream: int, numbers: list[int]) -> _Sent | None:
        """Only those whose robots still wait."""
        for number in numbers:
            if number in self._requests and self._requests[number].answer.cancelled():
                self._finish(number, "abandoned")
        if not (numbers := [own for own in numbers if own in self._requests]):
            return None
        requests = [self._requests[own].inputs for own in numbers]
        order = wire.pack({"model": self._models[stream], "requests": requests})
        return _Sent(stream, numbers, self.links[server].call(order))

    def _expire(self, number: int) -> None:
        self.batcher.cancel(self._requests[number].stream, number)
        self._finish(number, "late")

    def _finish(self, number: int, answer: Answer) -> None:
        if own := self._requests.pop(number, None):
            if own.timer:
                own.timer.cancel()
            if not own.answer.done():
                own.answer.set_result("late" if time.monotonic() > own.due else answer)

    async def _keep(self, server: int) -> None:
        name = self._declared.server_names[server]
        while True:
            await self._serve(server)
            progress(f"The server {name!r} is lost, and starts again")
            self.counts["lost_workers"] += 1
            self._set_up(server, False)
            for attempt in itertools.count():
                await self.links[server].stop()
                await asyncio.sleep(min(2**attempt - 1, 30))
                try:
                    await self._bring_up(server)  # Its first times stand, which no load disturbed.
                    break
                except Exception as error:
                    progress(f"The server {name!r} did not start: {printable(error)}")
            self._set_up(server, True)

    def _set_up(self, server: int, is_up: bool) -> None:
        self.is_up[server] = is_up
        self.on_change()

    async def _serve(self, server: int) -> None:
        """Until the worker is lost."""

        def wake(_: object) -> None:
            if idle := self._idle.pop(server, None):
                idle.set_result(None)

        (ended := asyncio.ensure_future(self.links[server].ended())).add_done_callback(wake)
        try:
            while not ended.done():
                if not (sent := self._send_next(server)):
                    self._idle[server] = asyncio.get_running_loop().create_future()
                    sent = await self._idle[server]
                await self._receive(server, sent)
        except (LostError, TimeoutError):
            return
        finally:
            ended.remove_done_callback(wake)
            ended.cancel()
            self._idle.pop(server, None)

    async def _receive(self, server: int, sent: _Sent | None) -> None:
        if sent is None:
            return
        model, numbers = self._models[sent.stream], sent.numbers
        try:
            async with asyncio.timeout(
                max(_HUNG_FACTOR * self.profiles[server][model].times[-1], _HUNG_SECONDS)
            ):
                reply = wire.unpack(await sent.reply)
        except (LostError, TimeoutError):
            for number in numbers:
                self._finish(number, "lost")
            raise
        self.counts["batches"] += 1
        if "error" not in reply:
            for number, answer in zip(numbers, reply["answers"], strict=True):
                self._finish(number, answer)
        elif len(numbers) > 1:  # One robot's observation must not fail the others'.
            for number in numbers:
                await self._receive(server, self._send(server, sent.stream, [number]))
        else:
            self.counts["model_errors"] += 1
            if self.counts["model_errors"].bit_count() == 1:  # Its text may quote an observation.
                progress(f"The model {self._declared.models[model].name!r} raised {reply['kind']}")
            self._finish(numbers[0], "failed")
