"""One robot's requests: its turns, its models' latest answers, and its fallback."""

import asyncio
import time
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from sunward._errors import Error, InputError
from sunward._fleet import core
from sunward._fleet.observations import checked, is_finite
from sunward._fleet.pipeline import ACTION, PLANNER, SAFETY, Pipeline
from sunward._fleet.pool import Answer, Pool

Counts = Counter[tuple[str, str, str]]  # By the task, the role and the outcome.


class Robot:
    def __init__(self, pipeline: Pipeline, pool: Pool, counts: Counts) -> None:
        self.pipeline, self._pool, self._counts = pipeline, pool, counts
        self.rates: dict[core.Role, float] = {}
        self.has_a_place = True
        self._pacers = {role: core.Pacer() for role in pipeline.streams}
        self._place: tuple[object, ...] = ()
        self._latest: dict[core.Role, tuple[float, dict[str, Any]]] = {}  # With when it was asked.
        self._stops: dict[
            core.Role, tuple[float, str]
        ] = {}  # Why each stage stops the robot, if it does.
        self._pending: dict[core.Role, asyncio.Future[Answer]] = {}
        self._last_actions: Any = None
        self._held: Any = None  # The one of them that `hold` repeats.
        self._is_holding = False

    def pace(self, rates: list[float], place: int, robots: int) -> None:
        self.rates = {role: rates[stream] for role, stream in self.pipeline.streams.items()}
        if self._place != (now := (*self.rates.values(), place, robots)):
            self._place = now
            for role, pacer in self._pacers.items():
                pacer.plan(self.rates[role], place, robots)

    def _submit(
        self, role: core.Role, inputs: dict[str, Any], arrival: float, is_planned: bool
    ) -> asyncio.Future[Answer]:
        is_planned = is_planned and self.has_a_place
        own = {name: inputs[name] for name in self.pipeline.inputs[role]}
        answer = self._pool.submit(self.pipeline.streams[role], own, arrival, is_planned)
        answer.add_done_callback(partial(self._note, role, arrival, is_planned))
        return answer

    def _note(
        self, role: core.Role, asked: float, is_planned: bool, done: asyncio.Future[Answer]
    ) -> None:
        answer = "abandoned" if done.cancelled() else done.result()
        outcome = answer if isinstance(answer, str) else "timely"
        # A request out of its turn was promised nothing.
        self._counts[self.pipeline.name, role.name, outcome if is_planned else "unplanned"] += 1
        if role is ACTION or asked < self._stops.get(role, (0, ""))[0]:
            return
        if not isinstance(answer, str):
            self._latest[role] = asked, answer
            self._stops[role] = (
                asked,
                "unsafe" if role is SAFETY and self.pipeline.is_unsafe(answer) else "",
            )
        elif self.pipeline.stages[role].on_miss == "stop" or (
            role is SAFETY and role not in self._latest  # There is no last answer to keep.
        ):
            self._stops[role] = asked, f"{role.name} {answer}"

    def _start_side_stages(self, inputs: dict[str, Any], arrival: float) -> None:
        for role, pacer in self._pacers.items():
            if role is not ACTION and pacer.take_turn(arrival):
                self._pending[role] = self._submit(role, inputs, arrival, True)

    async def answer(self, observation: dict[Any, Any], arrival: float) -> dict[str, Any]:
        if (
            "stage" in observation
            and "stage" not in self.pipeline.observed
            and str(observation["stage"]) != "action"
        ):
            return await self._answer_stage(observation, arrival)
        inputs = checked(observation, self.pipeline.observed)
        self._note_progress(observation)
        self._start_side_stages(inputs, arrival)
        is_planned = self._pacers[ACTION].take_turn(arrival)
        due = arrival + self.pipeline.stages[ACTION].deadline
        answer = await self._act(inputs, arrival, is_planned, due)
        reason = answer if isinstance(answer, str) else await self._objection(answer, due)
        if reason == "late" and not is_planned:  # Its next request then falls in its turn.
            reason = "paced"
            await asyncio.sleep(self._pacers[ACTION].next_turn(arrival) - time.monotonic())
        if isinstance(answer, str) or reason:
            self._counts[self.pipeline.name, "robot", "fallback"] += 1
            return self._with_news(
                {"actions": self._fallback(reason), "fallback": reason}, ACTION, arrival
            )
        last = self._last_actions = self.pipeline.actions_in(answer)
        self._held, self._is_holding = last[-1] if last.ndim > 1 else last, False
        return self._with_news({"actions": self._last_actions, "fallback": None}, ACTION, arrival)

    def _note_progress(self, observation: dict[Any, Any]) -> None:
        """To hold the end of a chunk that it has run only in part, a robot would jump there."""
        if "actions_run" not in observation or "actions_run" in self.pipeline.observed:
            return
        run = observation["actions_run"]
        if not isinstance(run, int | np.integer) or run < 0:
            raise InputError("the field 'actions_run' must be a whole number, and not negative")
        last = self._last_actions
        if last is not None and last.ndim > 1 and not self._is_holding:
            self._held = last[min(max(int(run), 1), len(last)) - 1]

    async def _await_stage(self, role: core.Role, due: float) -> bool:
        """Whether its last request has ended by then, and been noted."""
        if role in self._pending:
            await asyncio.wait([self._pending[role]], timeout=due - time.monotonic())
        return role not in self._pending or self._pending[role].done()

    async def _act(
        self, inputs: dict[str, Any], arrival: float, is_planned: bool, due: float
    ) -> Answer:
        if self.pipeline.planned and PLANNER not in self._latest:
            # The first plan may take longer than an action, and the robot has not moved yet.
            self._pool.dispatch()
            await self._await_stage(PLANNER, due)
            if PLANNER not in self._latest:
                return "no plan"
        plans = {name: self._latest[PLANNER][1][name] for name in self.pipeline.planned}
        answer = self._submit(ACTION, inputs | plans, arrival, is_planned)
        self._pool.dispatch()
        return await answer

    async def _objection(self, answer: dict[str, Any], due: float) -> str:
        """Why these actions must not be run, or nothing."""
        if (
            not await self._await_stage(SAFETY, due)
            and self.pipeline.stages[SAFETY].on_miss == "stop"
        ):
            return "safety late"
        if not is_finite(self.pipeline.actions_in(answer)):
            return "failed"
        stops = (reason for _, reason in self._stops.values() if reason)
        return next(stops, "late" if time.monotonic() > due else "")

    def _fallback(self, reason: str) -> Any:
        on_miss, last = self.pipeline.stages[ACTION].on_miss, self._last_actions
        if on_miss == "zero":
            return self.pipeline.zeros
        if on_miss == "error" or last is None:
            raise Error(f"there are no actions: {reason}")
        self._is_holding = True
        return np.broadcast_to(self._held, last.shape) if last.ndim > 1 else last

    async def _answer_stage(self, observation: dict[Any, Any], arrival: float) -> dict[str, Any]:
        """For a robot that asks one of its other models itself, as often as that model's rate."""
        role = next((own for own in self._pacers if own.name == str(observation["stage"])), None)
        if role is None:
            names = ", ".join(own.name for own in self._pacers)
            raise InputError(f"the field 'stage' must be one of {names}")
        inputs = checked(observation, self.pipeline.inputs[role])
        pending = self._submit(role, inputs, arrival, self._pacers[role].take_turn(arrival))
        self._pool.dispatch()
        answer = await pending
        return self._with_news(
            {"fallback": answer if isinstance(answer, str) else None}, role, arrival
        )

    def _with_news(self, reply: dict[str, Any], role: core.Role, arrival: float) -> dict[str, Any]:
        now = time.monotonic()
        for own, (asked, outputs) in self._latest.items():
            reply[own.name] = outputs | {"age_ms": 1000 * (now - asked)}
        wait = max(self._pacers[role].next_turn(arrival) - now, 0)
        return reply | {
            "age_ms": 1000 * (now - arrival),
            "rate_hz": self.rates[role],
            "next_request_ms": 1000 * wait,
        }
