"""One robot's connection: its requests in their order, and the limits on them."""

import asyncio
import time

from websockets.asyncio.server import ServerConnection

from sunward._errors import Error
from sunward._fleet import wire
from sunward._fleet.pipeline import ACTION
from sunward._fleet.robot import Robot

_MOST_IN_FLIGHT = 3
_MOST_REQUESTS_A_SECOND = 1000
_MOST_VALUES = 1 << 16


class Session:
    def __init__(self, connection: ServerConnection, robot: Robot, patience: float) -> None:
        self._connection, self._robot, self._patience = connection, robot, patience
        self.in_flight = 0
        self.takes_requests = True
        # A request that waits behind another of its robot's must not seem the younger for it.
        self._arrived: asyncio.Queue[tuple[float, bytes | str]] = asyncio.Queue()
        self._awaited_since: float | None = time.monotonic()  # None while the robot waits for us.

    async def run(self) -> None:
        """Until the robot leaves, stalls or breaks a limit. What it still waits for is dropped."""
        jobs = self._listen(), self._answer_all(), self._watch()
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
        finally:
            for task in tasks:
                task.cancel()

    async def _watch(self) -> None:
        """One timer for the connection is much cheaper than one for each request."""
        while (
            waited := time.monotonic() - (self._awaited_since or time.monotonic())
        ) < self._patience:
            await asyncio.sleep(self._patience - waited)
        self._connection.transport.abort()

    async def _listen(self) -> None:
        allowance, counted_at, most = 0.0, 0.0, _MOST_REQUESTS_A_SECOND
        async for message in self._connection:
            now = time.monotonic()
            allowance, counted_at = min(allowance + (now - counted_at) * most, most) - 1, now
            if self.in_flight == _MOST_IN_FLIGHT:
                return await self._connection.close(
                    1008, f"a robot may have {_MOST_IN_FLIGHT} requests in flight"
                )
            if self.takes_requests:
                self.in_flight += 1
                self._arrived.put_nowait((now, message))
            if allowance < 0:
                await asyncio.sleep(-allowance / most)
        return None

    async def _answer_all(self) -> None:
        robot, pipeline = self._robot, self._robot.pipeline
        facts = {"task": pipeline.name, "inputs": pipeline.observed, "rate_hz": robot.rates[ACTION]}
        await self._connection.send(
            wire.pack(facts | {"deadline_ms": 1000 * pipeline.stages[ACTION].deadline})
        )
        while True:
            arrival, message = await self._arrived.get()
            self._awaited_since = None
            reply: bytes | str
            try:
                reply = wire.pack(await robot.answer(wire.unpack(message, _MOST_VALUES), arrival))
            except Error as error:
                reply = str(error)  # The client raises text as an error.
            self._awaited_since = time.monotonic()
            await self._connection.send(reply)
            self.in_flight -= 1
