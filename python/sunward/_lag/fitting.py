"""Fits each task of a table of results, and chooses settings by the fit."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sunward._errors import InputError
from sunward._fleet import core
from sunward._lag.results import read_rows

_WORTHWHILE = 0.02  # A smaller gain in success is no reason to make a model faster.
_MOST_STEPS = 200


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


class TaskFit:
    def __init__(self, name: str, trials: list[core.Trial]) -> None:
        self.name, self.trials = name, trials
        self.settings = [trial.setting for trial in trials]

    @functools.cached_property
    def model(self) -> core.SuccessModel:
        try:
            return core.SuccessModel(self.trials)
        except InputError as error:
            raise InputError(f"for the task {self.name!r}, {error}") from None

    def predict(self, setting: core.Setting) -> core.Estimate:
        if setting.steps() > 0 and not any(own.steps() for own in self.settings):
            raise InputError(f"the task {self.name!r} has no trial with latency; add a few")
        return self.model.predict(setting)

    def doubts(self, asked: Iterable[core.Setting] = ()) -> list[str]:
        """What the trials leave open, in general and for these settings."""
        modes, rates = {own.mode for own in self.settings}, {own.rate for own in self.settings}
        tried = sorted(own.horizon for own in self.settings)
        untried = {}
        for own in asked:
            if own.mode is core.Mode.continuous:
                untried["no trial is in continuous mode"] = own.mode not in modes
            elif not tried[0] <= own.horizon <= tried[-1]:
                side = f"over {tried[-1]}" if own.horizon > tried[-1] else f"under {tried[0]}"
                untried[f"no trial has a horizon {side}"] = True
            untried[f"no trial is at {own.rate:g} Hz"] = own.rate not in rates
        late = {own.mode is core.Mode.sync for own in self.settings if own.steps()}
        speeds = {own.speed for own in self.settings}
        return [
            *["no trial is in sync mode with latency"] * (True not in late),
            *["no trial is in lazy or continuous mode with latency"] * (False not in late),
            *["the trials have fewer than three speeds"] * (len(speeds) < 3),
            *(doubt for doubt, holds in untried.items() if holds),
        ]

    def error(self) -> float:
        """The root mean square, over its own trials."""
        squares = [
            (self.model.predict(own.setting).mean - own.successes / own.episodes) ** 2
            for own in self.model.trials()
        ]
        return float((sum(squares) / len(squares)) ** 0.5)


class Fit:
    """Tasks' names are matched in any letter case."""

    def __init__(self, file: Path) -> None:
        rows = sorted(
            (row for row in read_rows(file) if row.episodes), key=lambda row: _key(row.task)
        )
        if not rows:
            raise InputError(f"{str(file)!r} has no results")
        self.rows, self.tasks = rows, {}
        for key, group in itertools.groupby(rows, lambda row: _key(row.task)):
            own = list(group)
            if len(policies := {row.cells.get("policy") for row in own} - {None, ""}) > 1:
                names = " and ".join(sorted(map(repr, policies)))
                raise InputError(f"{str(file)!r} mixes the policies {names}; give each a file")
            trials = [core.Trial(row.setting, row.episodes, row.successes) for row in own]
            self.tasks[key] = TaskFit(own[0].task, trials)

    def task(self, name: str) -> TaskFit:
        if _key(name) not in self.tasks:
            known = ", ".join(repr(own.name) for own in self.tasks.values())
            raise InputError(f"the results have no task {name!r}; they have {known}")
        return self.tasks[_key(name)]


def estimate_json(estimate: core.Estimate, name: str = "success") -> dict[str, float]:
    return {name: estimate.mean, "low": estimate.low, "high": estimate.high}


class Chooser:
    """Success is the mean over the tasks, each at the given speed or else at all of its own."""

    def __init__(
        self,
        tasks: list[TaskFit],
        speed: float | None,
        horizons: Iterable[int],
        most_requests: float,
    ) -> None:
        settings = [own for task in tasks for own in task.settings]
        rates = {own.rate for own in settings}
        if len(rates) > 1:
            raise InputError("the results have several rates of control; keep the rows of one")
        self.rate, self._tasks, self._speed, self._most_requests = (
            rates.pop(),
            tasks,
            speed,
            most_requests,
        )
        self._horizons = sorted(set(horizons) or {own.horizon for own in settings})

    def _option(self, mode: core.Mode, horizon: int, latency: float) -> dict[str, Any] | None:
        setting = core.Setting(0, mode, latency, horizon, self.rate)
        # A lazy robot would need a second request in flight.
        if setting.requests_per_second() > self._most_requests * (1 + 1e-9) or (
            mode is core.Mode.lazy and setting.steps() > horizon
        ):
            return None
        means = []
        for task in self._tasks:
            speeds = {own.speed for own in task.settings} if self._speed is None else {self._speed}
            each = [
                task.predict(core.Setting(own, mode, latency, horizon, self.rate))
                for own in sorted(speeds)
            ]
            means.append(
                [
                    sum(getattr(own, end) for own in each) / len(each)
                    for end in ("mean", "low", "high")
                ]
            )
        success, low, high = (sum(column) / len(means) for column in zip(*means, strict=True))
        figures = {"success": success, "low": low, "high": high}
        return {
            "mode": mode.name,
            "horizon": horizon,
            **figures,
            "requests_per_second": setting.requests_per_second(),
        }

    def options(self, latency: float) -> list[dict[str, Any]]:
        """The best first, and of equals the one that asks least often."""
        pairs = itertools.product(core.Mode, self._horizons)
        found = [own for pair in pairs if (own := self._option(*pair, latency))]
        return sorted(
            found, key=lambda own: (-round(own["success"], 3), own["requests_per_second"])
        )

    def staircase(self, latency: float) -> list[dict[str, Any]]:
        """The best setting at the end of each step of control, from this latency's down."""
        steps = core.Setting(0, core.Mode.sync, latency, 1, self.rate).steps()
        if steps > _MOST_STEPS:
            raise InputError(f"a latency of {latency:g} s is over {_MOST_STEPS} steps of control")
        ends = [step / self.rate for step in range(max(steps, 1), 0, -1)]
        return [
            {"latency_ms": 1000 * end} | found[0] for end in ends if (found := self.options(end))
        ]


def worthwhile_deadline(staircase: list[dict[str, Any]]) -> dict[str, Any]:
    """The nearest step down that gains enough, or else the present one."""
    enough = staircase[0]["success"] + _WORTHWHILE
    return next((step for step in staircase if step["success"] >= enough), staircase[0])
