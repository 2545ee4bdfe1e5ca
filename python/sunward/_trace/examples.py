"""Asks a framework for its answers on the user's example, and on troublesome inputs."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from sunward import _core
from sunward._arrays import Array, bits_of, from_pairs, is_pair
from sunward._errors import InputError, UnsupportedError
from sunward._trace.listing import Json, Listing

_ORDINARY = "random values"
_CALLS_IN_A_ROW = 3
_OPEN_ENDED = ("bincount.default", "repeat_interleave.Tensor")


def _typed(bits: Array, dtype: str) -> Any:
    return from_pairs(bits, dtype) if is_pair(dtype) else bits.view(dtype)


class Oracle(Protocol):
    """A model in its framework, as a function of the listing's inputs."""

    name: str
    # A GPU does not recover from a failed check of an index, so it must be given none.
    survives_refusals: bool

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def run_in_fp64(self, inputs: Sequence[Array]) -> list[Array]: ...


def _is_open_ended(part: Json) -> bool:
    """Whether the data decides how long a call takes or how much memory, without any limit."""
    if isinstance(part, dict):
        if "goes_on" in part or "element" in part or part.get("op") in _OPEN_ENDED:
            return True
        part = list(part.values())
    return isinstance(part, list) and any(map(_is_open_ended, part))


class Examples:
    """Adds examples to a listing that is otherwise complete."""

    def __init__(self, listing: Listing, oracle: Oracle) -> None:
        self._listing = listing
        self._oracle = oracle
        try:
            self._graph = _core.ListedGraph(listing.text(), listing.buffers)
        except InputError as error:
            raise UnsupportedError(*error.args) from None
        outputs = enumerate(listing.json["outputs"])
        self._updates = {own["updates"]: i for i, own in outputs if "updates" in own}
        self._runs_in_fp64 = True
        # On drawn inputs, the framework might never return or might fill the memory.
        self._takes_draws = not _is_open_ended(listing.json["operations"])

    def add_all(self, inputs: list[Array], held: list[Array]) -> None:
        """`held` is never drawn: the model's own state, which calls reach, and then its seed."""
        trials = _core.Trials(self._graph, list(map(bits_of, inputs)))
        outputs = self._add([*inputs, *held], "", trials)
        troubles = trials.troubles() if self._takes_draws else []
        for call in range(1, _CALLS_IN_A_ROW if self._updates and troubles else 0):
            state = {place: outputs[i] for place, i in self._updates.items()}
            if (later := self._try(trials, _ORDINARY, call, held, state)) is None:
                break
            held = [state.get(len(inputs) + i, old) for i, old in enumerate(held)]
            outputs = later
        for trouble in troubles:
            self._try(trials, trouble, 0, held, {})

    def add_at_other_sizes(self, inputs: list[Array], held: list[Array]) -> None:
        trials = _core.Trials(self._graph, list(map(bits_of, inputs)))
        if self._takes_draws:
            self._try(trials, _ORDINARY, 0, held, {})
            return
        with suppress(Exception):  # The example need not stretch to these sizes.
            self._add([*inputs, *held], _ORDINARY, trials)

    def _try(
        self,
        trials: _core.Trials,
        trouble: str,
        seed: int,
        held: list[Array],
        state: Mapping[int, Array],
    ) -> list[Array] | None:
        """Gives the outputs, or None if the framework refuses such inputs."""
        attempts = [False] if self._oracle.survives_refusals else []
        attempts += [True] if trials.has_constraints() or not attempts else []
        for cautious in attempts:
            drawn = zip(
                trials.draw(trouble, seed, cautious), self._listing.json["inputs"], strict=False
            )
            inputs = [*(_typed(bits, port["type"]) for bits, port in drawn), *held]
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                return self._add([state.get(i, x) for i, x in enumerate(inputs)], trouble, trials)
        return None

    def _add(self, inputs: list[Array], trouble: str, trials: _core.Trials) -> list[Array]:
        outputs = self._oracle.run(inputs)
        exact = self._exact(inputs, outputs, trouble) if trials.in_fp64() else []
        self._listing.add_example(self._oracle.name, inputs, outputs, exact, trouble)
        return outputs

    def _exact(self, inputs: list[Array], outputs: list[Array], trouble: str) -> list[Array]:
        """Nothing for code that cannot run in fp64, such as that which reads a float's bits."""
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            exact = self._oracle.run_in_fp64(inputs) if self._runs_in_fp64 else []
            if list(map(np.shape, exact)) == list(map(np.shape, outputs)):
                return exact
        self._runs_in_fp64 &= bool(trouble)
        return []
