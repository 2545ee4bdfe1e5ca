"""Lists PyTorch's higher-order operators as the operator list's branches and loops."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from sunward._trace.listing import Flow, Json


class Lister(Protocol):
    def inline(self, graph: Any, operands: Sequence[Json]) -> list[Json]:
        """Lists the calls of the graph that a node names, and gives its results."""

    def body(self, inputs: int, build: Callable[[list[Json]], list[Json]]) -> Json: ...

    def tensors(self, values: Sequence[Any]) -> list[Json]:
        """References to these arguments, of which numbers become tensors."""


def _cond(lister: Lister, condition: Any, if_true: Any, if_false: Any, operands: Any) -> Flow:
    choice, *given = lister.tensors([condition, *operands])
    sides = [
        lister.body(0, lambda _, side=side: lister.inline(side, given))  # type: ignore[misc]
        for side in (if_false, if_true)
    ]
    return Flow("branch", {"condition": choice}, sides)


def _while_loop(lister: Lister, test: Any, step: Any, carried: Any, fixed: Any) -> Flow:
    start, given = lister.tensors(carried), lister.tensors(fixed)

    def turn(state: list[Json]) -> list[Json]:
        state = lister.inline(step, [*state, *given])
        return [*state, *lister.inline(test, [*state, *given])]

    (goes_on,) = lister.inline(test, [*start, *given])
    return Flow("loop", {"carried": start, "goes_on": goes_on}, [lister.body(len(start), turn)])


def _scan(lister: Lister, step: Any, carried: Any, scanned: Any, fixed: Any) -> Flow:
    start, stacks, given = map(lister.tensors, (carried, scanned, fixed))
    body = lister.body(len(start + stacks), lambda own: lister.inline(step, [*own, *given]))
    return Flow("loop", {"carried": start, "scanned": stacks}, [body])


def _map(lister: Lister, step: Any, scanned: Any, fixed: Any) -> Flow:
    return _scan(lister, step, [], scanned, fixed)


# By the names of the operators.
FLOWS: dict[str, Callable[..., Flow]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
}
