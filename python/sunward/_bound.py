"""How fast a model could be."""

import json
from typing import Any

from sunward import _arguments, _core
from sunward._arguments import AnyPath, Dims


class Bound:
    """A model's work, and the times that no implementation of it beats."""

    def __init__(self, document: str) -> None:
        self._document = document

    def to_dict(self) -> dict[str, Any]:
        """What `sunward bound --json` prints."""
        document: dict[str, Any] = json.loads(self._document)
        return document

    def __repr__(self) -> str:
        found = self.to_dict()
        return f"<sunward.Bound {found['seconds']['fused']:.3g} s, limit: {found['limit']}>"


def bound(
    model: object,
    /,
    *inputs: object,
    machine: AnyPath | None = None,
    cache: str = "warm",
    threads: int | None = None,
    dims: Dims | None = None,
    **named: object,
) -> Bound:
    """Bounds a model on this machine, or on that of a machine file.

    Example inputs are given as to `optimize`. Of a range `(least, most)` in `dims` it takes `most`.
    """
    request, _ = _arguments.model_request(model, dims, inputs, named, only_counted=True)
    return Bound(
        _core.bound(
            request,
            _arguments.path("machine", "host" if machine is None else machine),
            _arguments.text("cache", cache),
            _arguments.thread_count(threads),
        )
    )
