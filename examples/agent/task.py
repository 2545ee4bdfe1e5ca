"""A task on an example site has a plan, and a test of the site's data."""

import copy
import dataclasses
import importlib
import textwrap
from collections.abc import Callable
from typing import Any

from web import Data

Solver = Callable[[Data], Any]


@dataclasses.dataclass(frozen=True)
class Task:
    site: str
    text: str
    plan: str
    # Does the task straight on a copy of the site's data, and gives the answer.
    solve: Solver

    def is_done(self, before: Data, after: Data, result: Any) -> bool:
        """The data must be just as the task leaves it, so an action too many fails too."""
        answer = self.solve(wanted := copy.deepcopy(before))
        is_answered = answer is None or result == answer
        return is_answered and wanted | {"sessions": 0} == after | {"sessions": 0}


_declared: list[Task] = []


def task(site: str, text: str, plan: str) -> Callable[[Solver], None]:
    return lambda solve: _declared.append(Task(site, text, textwrap.dedent(plan).lstrip(), solve))


def tasks_of(site: str) -> list[Task]:
    importlib.import_module(f"{site}.tasks")
    return [own for own in _declared if own.site == site]


def having(items: list[Data], **wanted: Any) -> list[Data]:
    """Text only has to contain what is wanted."""
    return [
        item
        for item in items
        if all(
            own in item[key] if isinstance(own, str) else item[key] == own
            for key, own in wanted.items()
        )
    ]
