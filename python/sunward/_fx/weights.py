"""Watches the weights that were copied into an artifact."""

from collections.abc import Sequence
from typing import Any

from sunward import _core


class PackedWeights:
    """`places` has the positions of those of a piece's inputs that have not changed so far."""

    def __init__(self, places: Sequence[int], *, trusts_versions: bool) -> None:
        self.places = list(places)
        self._trusts_versions = trusts_versions
        self._marks: list[Any] | None = None

    def release_changed(self, inputs: Sequence[Any]) -> bool:
        """Whether any had changed."""
        weights = [inputs[i] for i in self.places]
        if self._trusts_versions:
            marks: list[Any] = [(w.data_ptr(), w.is_inference() or w._version) for w in weights]
        else:  # A write through .data or NumPy leaves no trace but the values.
            marks = _core.fingerprints(weights)
        before, self._marks = self._marks, marks
        if before is None or before == marks:
            return False
        kept = [k for k, mark in enumerate(marks) if mark == before[k]]
        self.places, self._marks = [self.places[k] for k in kept], [marks[k] for k in kept]
        return True
