"""What the pieces of one model share: the options, their artifacts and the account of the rest."""

import ctypes
import json
import time
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from sunward import _core
from sunward._errors import Error
from sunward._left import Left, warning_text
from sunward._model import settings_for

DEFAULTS: dict[str, Any] = {
    "budget": 0,
    "threads": None,
    "direct": False,
    "tf32": False,
    "target": None,
    "frozen": False,
}


def checked_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    if unknown := (options or {}).keys() - DEFAULTS.keys():
        raise Error(f"the backend has no option {min(unknown)!r}; it has {', '.join(DEFAULTS)}")
    return dict(options or {})


class Session:
    """`options` are those of `optimize`, and `frozen`. The budget is for all the pieces."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = DEFAULTS | dict(options)
        self.is_frozen = bool(self._options.pop("frozen"))
        self._budget = self._options.pop("budget")
        self._target = self._options.pop("target")
        self.tunes = self._budget != 0
        self.left: list[Left] = []
        self.reports: list[dict[str, Any]] = []
        self.artifacts: dict[str, _core.Artifact] = {}  # By what they compute.
        self.waiting = 0  # Pieces that have not been compiled yet.
        self.is_quiet = False

    def target_for(self, device: Any) -> str:
        return str(self._target or device.type)

    def stop_tuning(self) -> None:
        self._budget, self.tunes = 0, False

    def warn(self) -> None:
        """Once, of all that has been left so far."""
        if self.left and not self.is_quiet:
            self.is_quiet = True
            warnings.warn(warning_text(self.left, "PyTorch"), stacklevel=3)

    def build(self, request: Any, device: Any, weight_count: int) -> _core.Artifact:
        options = self._options | {"target": self.target_for(device)}
        if options["target"] == "cpu" and options["threads"] is None:
            options["threads"] = torch.get_num_threads()
        share = self._budget / max(self.waiting, 1)
        if share == 0:  # A language model would have no time to work.
            options["llm"] = None
        settings = settings_for(**options, budget=share, just_in_time=weight_count)
        start = time.monotonic()
        artifact, report, _ = _core.optimize(request, settings, False)
        self._budget -= min(share, time.monotonic() - start)
        self.reports.append(json.loads(report))
        if options["target"] == "cpu" and artifact.threads() > 1:
            # Threads of our own would share the cores with PyTorch's, which spin between its calls.
            team = ctypes.CDLL(torch._C.__file__).GOMP_parallel
            artifact.borrow_threads(ctypes.cast(team, ctypes.c_void_p).value or 0)
        return artifact
