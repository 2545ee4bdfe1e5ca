"""Tells a model's harmless caches from Python state that a later call would depend on."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from sunward._layouts import copy_of
from sunward._trace.python_state import Path, Snapshot, unreproducible
from sunward._trace.pytorch_effects import Provenance
from sunward._trace.pytorch_module import OnTensors
from sunward._trace.pytorch_ranges import Dimensions
from sunward._trace.pytorch_state import like

_FIRST, _SECOND = 1, 2  # The bits of each call's sources.


class _Calls:
    """Calls in a row that keep Python's changes, and each start from the same tensors of state."""

    def __init__(self, module: OnTensors, states: Sequence[str]) -> None:
        self._module, self._runner, self._states = module, module.runner, states
        self._holdings = module.runner.holdings
        self._owned = self._holdings.owned()

    def lent(self, provenance: Provenance) -> Any:
        """Copies, since a second call may write what the first does not."""
        tensors = {key: self._source(key, t, provenance, 0) for key, t in self._owned.items()}
        return self._holdings.lent(tensors)

    def call(self, inputs: Sequence[Any], provenance: Provenance, bit: int) -> tuple[Any, Any]:
        """All the tensors that it gives or updates, and its other outputs."""
        for key in self._states:
            self._holdings.put(key, self._source(key, self._owned[key], provenance, bit))
        given = [self._source(str(i), x, provenance, bit) for i, x in enumerate(inputs)]
        with torch.random.fork_rng(devices=[]), provenance:
            outputs = self._runner.call(self._module.model, self._runner.as_traced(given))
        states = map(self._holdings.now, self._states)
        return [*outputs.arrays.values(), *given, *states], outputs.others

    @staticmethod
    def _source(name: str, tensor: Any, provenance: Provenance, bit: int) -> Any:
        return provenance.add_source(like(tensor, copy_of(tensor)), name, bit)


def _described(roots: dict[str, Any], provenance: Provenance) -> Snapshot:
    snapshot = Snapshot(roots)
    for path, value in snapshot.values.items():
        if torch.is_tensor(value) and value.layout == torch.strided:
            snapshot.summaries[path] = provenance.digest(value)
    return snapshot


def _unsettled(module: OnTensors, calls: _Calls, inputs: Sequence[Any]) -> list[Path]:
    """If a second call computes alike, reads nothing of the first's data and leaves the model as
    the first did, then so does every later call.
    """
    provenance, seen, left = Provenance(), [], []
    with calls.lent(provenance):
        for bit in (_FIRST, _SECOND):
            provenance.read = 0
            tensors, others = calls.call(inputs, provenance, bit)
            seen.append((list(map(provenance.digest, tensors)), repr(others)))
            left.append(_described(module.runner.holdings.roots, provenance))
    causes = module.runner.changes
    if changes := left[0].changes_in(left[1]):  # Some may only follow from others.
        return [path for path in changes if path in causes] or causes
    return causes if provenance.read & _FIRST or seen[0] != seen[1] else []


def _depends_on_earlier_sizes(calls: _Calls, dimensions: Dimensions) -> bool:
    """A table that was made for one size may serve another, or give it other answers."""

    def last_of(*sequence: Sequence[Any]) -> Any:
        with calls.lent(provenance := Provenance()):
            return [calls.call(inputs, provenance, 0)[0] for inputs in sequence][-1]

    ends = [dimensions.inputs(lambda _: 1), dimensions.inputs(lambda _: sys.maxsize)]
    for earlier, later in (ends, ends[::-1]):
        with suppress(RuntimeError, IndexError):  # The example does not stretch to that size.
            expected = last_of(later)
            last_of(earlier)
            try:
                torch.testing.assert_close(last_of(earlier, later), expected, equal_nan=True)
            except Exception:
                return True
    return False


def refuse_python_state(module: OnTensors, dimensions: Dimensions, states: Sequence[str]) -> None:
    """`states` has the keys of the tensors whose changes the artifact reproduces."""
    if not (changes := module.runner.changes):
        return
    calls = _Calls(module, states)
    advice = (
        "keep state in tensors that have one shape from the start, call the model once first if "
        "only its first call differs, or use torch.compile(backend='sunward')"
    )
    try:
        unsettled = _unsettled(module, calls, dimensions.inputs(lambda size: size))
    except Exception as error:
        raise unreproducible(changes, advice) from error
    if unsettled:
        raise unreproducible(unsettled, advice)
    if dimensions.varying and _depends_on_earlier_sizes(calls, dimensions):
        raise unreproducible(changes, "its answers depend on the sizes of earlier calls")
