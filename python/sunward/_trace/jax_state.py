"""Refuses a JAX function that keeps state in Python, and leaves its objects as they were."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from sunward._trace.python_state import Snapshot, roots_of, unreproducible
from sunward._trace.structure import Arguments

_ADVICE = "take the state as an argument, and return its next value"


def _are_alike(a: Any, b: Any) -> bool:
    return str(a) == str(b) and all(map(np.array_equal, a.consts, b.consts))


class PythonState:
    def __init__(self, function: Any, arguments: Arguments, *, refuses: bool) -> None:
        self._start = Snapshot(roots_of(function, arguments.flat.others))
        self._refuses = refuses

    @contextmanager
    def undone(self) -> Iterator[None]:
        try:
            if self._refuses:
                self._start.guard_iterators()
            yield
        finally:
            self._start.restore()

    def unchanged(self, arguments: dict[str, Any]) -> Any:
        return self._start.unchanged(arguments, _ADVICE, refuses=self._refuses)

    def trace(self, on_arrays: Callable[..., Any], arrays: list[Any]) -> Any:
        """A cache is harmless if a second call changes nothing more, and computes the same."""

        def once() -> Any:  # JAX would remember the trace of a function that it has seen.
            return jax.make_jaxpr(lambda *given: on_arrays(*given))(*arrays)

        with self.undone():
            before = Snapshot(self._start.roots)
            closed, after = once(), Snapshot(self._start.roots)
            if not self._refuses or not (changes := before.changes_in(after)):
                return closed
            try:
                is_harmless = _are_alike(closed, once())
            except Exception as error:
                raise unreproducible(changes, _ADVICE) from error
            if not is_harmless or after.changes_in(Snapshot(self._start.roots)):
                raise unreproducible(changes, _ADVICE)
            return closed
