"""A fleet's file, with what follows from it alone."""

import functools
import math
from pathlib import Path

from sunward._commands import read_bytes
from sunward._errors import InputError
from sunward._fleet import core
from sunward._lag.fitting import Fit


class Declared:
    def __init__(self, file: Path) -> None:
        self.text, self.folder = read_bytes(file, 1 << 20), file.resolve().parent
        try:
            self.fleet = core.parse_fleet(self.text)
        except InputError as error:
            raise InputError(f"{str(file)!r} {error}") from None
        self.tasks, self.models = self.fleet.tasks, self.fleet.models
        self.streams = core.streams_of(self.fleet)
        # For each server, its place among the file's sections.
        self.groups = [
            place for place, own in enumerate(self.fleet.servers) for _ in range(own.count)
        ]
        self.server_names = [
            f"{own.name}-{number}" for own in self.fleet.servers for number in range(own.count)
        ]
        fit_of = functools.cache(Fit)
        self.worth = [
            _worth_of(task, fit_of(self.folder / task.lag.results) if task.lag else None)
            for task in self.tasks
        ]

    def models_of(self, group: int) -> list[int]:
        """Those that it loads, and that some task uses."""
        used = {stream.stage.model for stream in self.streams}
        return sorted(used & set(self.fleet.servers[group].models))

    def streams_of(self, task: int) -> dict[core.Role, int]:
        return {own.stage.role: place for place, own in enumerate(self.streams) if own.task == task}


def _worth_of(task: core.Task, fit: Fit | None) -> list[float]:
    """An action is taken to come at its deadline, and a chunk to last until the next."""
    if fit is None or task.lag is None:
        return [task.weight] * core.RATE_LEVELS
    action, given, worth = task.stages[0], task.lag.setting, []
    for level in range(core.RATE_LEVELS):
        horizon = math.ceil(given.rate / core.rate_at(action, level) - 1e-9)
        setting = core.Setting(given.speed, given.mode, action.deadline, horizon, given.rate)
        worth.append(task.weight * fit.task(task.lag.task).predict(setting).mean)
    return worth
