"""What `optimize` gives for a model of which a part runs in its source's runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sunward import _core
from sunward._arguments import AnyPath
from sunward._arrays import type_name
from sunward._errors import InputError
from sunward._left import Left
from sunward._model import Model, Tensor


def described(arrays: Mapping[str, Any]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(name or "output", type_name(x.dtype), tuple(x.shape)) for name, x in arrays.items()
    )


class SplitModel(Model):
    """`left` and `reports` may grow, as later calls take other paths through the model."""

    def __init__(
        self,
        call: Callable[..., Any],
        ports: tuple[tuple[Tensor, ...], tuple[Tensor, ...]],
        runtime: str,
        left: Sequence[Left],
        reports: Sequence[dict[str, Any]],
        options: Mapping[str, Any],
    ) -> None:
        self._call, self._reports = call, reports
        self._html = None
        self.inputs, self.outputs = ports
        self.runtime, self.left = runtime, left
        self.target, self.threads = options["target"], _core.thread_count(options["threads"])
        self.states = ()

    @property
    def report(self) -> dict[str, Any]:  # type: ignore[override]
        left = [own._asdict() for own in dict.fromkeys(self.left)]
        return {"runtime": self.runtime, "left": left, "parts": list(self._reports)}

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        return self._call(*inputs, **named)

    def save(self, folder: AnyPath) -> None:
        first = self.left[0]
        raise InputError(
            f"an artifact holds a whole model, and this one leaves {first.operator!r} at "
            f"{first.source} to {self.runtime}: {first.reason}; optimize the parts before and "
            "after that as models of their own, and save those"
        )
