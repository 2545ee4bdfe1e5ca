"""Chooses ranges for PyTorch's size symbols, which mostly have no upper end."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any

import sympy
import torch

from sunward._fx.values import expression, symbolic_numbers, symbols_in, typical
from sunward._trace.listing import Json
from sunward._trace.size_formulas import Formulas
from sunward._trace.size_search import SizeSpace

# A sum over many more terms is done in two levels, which would cost attention its fused kernel.
_USUAL_END = 8192
_USUAL_BATCH = 256  # Beside other sizes, with which it multiplies.
_GROWTH = 16


class _WideSpace(SizeSpace):
    """A search through several such ranges would take seconds, and would only simplify."""

    def always(self, condition: Any, where: Any = sympy.true) -> bool:
        return len(condition.free_symbols) <= 1 and super().always(condition, where)


class Symbols:
    """The symbols of some values, and where a call shows them: in the shapes of its `inputs`, or
    else as numbers, in the order of `loose`."""

    def __init__(self, inputs: Sequence[Sequence[Any]], values: Iterable[Any]) -> None:
        """`inputs` has shapes."""
        numbers = list(symbolic_numbers([*inputs, *values]))
        self._environment: Any = numbers[0].node.shape_env if numbers else None
        self.all = sorted({s for n in numbers for s in n.node.expr.free_symbols}, key=str)
        self.places: dict[Any, tuple[int, int]] = {}
        for i, shape in enumerate(inputs):
            for dim, size in enumerate(shape):
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self.places.setdefault(size.node.expr, (i, dim))
        self.loose = [symbol for symbol in self.all if symbol not in self.places]

    def limits(self, symbol: Any) -> tuple[float, float]:
        """What Dynamo's guards allow."""
        allowed = self._environment.var_to_range[symbol]
        return float(allowed.lower), float(allowed.upper)

    def as_traced(self) -> dict[Any, int]:
        return {s: typical(self._environment.create_symintnode(s, hint=None)) for s in self.all}


class Ranges:
    """Ranges that take in all of `calls`, each of which has a value for every symbol.

    Symbols that have the same of `kinds`, or none, share a range if they were equal in all the
    calls, so that the layers of a cache share their kernels. Ranges start at 1, so a number that
    can be less is shifted.
    """

    def __init__(
        self, symbols: Symbols, calls: Sequence[Mapping[Any, int]], kinds: Mapping[Any, Any]
    ) -> None:
        self._symbols = symbols
        first: dict[Any, Any] = {}
        self._leaders = {
            s: first.setdefault((kinds.get(s), *(call[s] for call in calls)), s)
            for s in symbols.all
        }
        self._seen = {s: max(1, *(abs(call[s]) for call in calls)) for s in first.values()}
        self._ends = {s: self._generous(s, min(call[s] for call in calls)) for s in self._seen}

    def _generous(self, symbol: Any, least_seen: int) -> tuple[int, int]:
        least, most = self._symbols.limits(symbol)
        place = self._symbols.places.get(symbol)
        is_batch = place is not None and place[1] == 0 and len(self._seen) > 1
        end = max(_USUAL_BATCH if is_batch else _USUAL_END, _GROWTH * self._seen[symbol])
        start = 1 if place else 0 if least_seen >= 0 else -end
        return int(max(least, start)), int(min(most, end))

    def fit(self, tensors: Iterable[Any], most_bytes: int) -> None:
        """Narrows them until none of these fake tensors is larger, or twice the calls' sizes."""
        sizes = {
            x.element_size() * prod(map(expression, x.shape), start=sympy.Integer(1))
            for x in {id(x): x for x in tensors}.values()
            if symbols_in(x)
        }
        while True:
            ends = {s: sympy.Integer(self._ends[own][1]) for s, own in self._leaders.items()}
            large = (size for size in sizes if size.xreplace(ends) > most_bytes)
            wide = {self._leaders[s] for size in large for s in size.free_symbols}
            room = {s: self._ends[s][1] / self._seen[s] for s in sorted(wide, key=str)}
            if max(room.values(), default=0) < 4:
                return
            least, most = self._ends[widest := max(room, key=room.__getitem__)]
            self._ends[widest] = least, max(most // 2, least)

    def cover(self, call: Mapping[Any, int]) -> bool:
        return all(
            call[s] == call[own] and self._ends[own][0] <= call[s] <= self._ends[own][1]
            for s, own in self._leaders.items()
        )

    def shift(self, symbol: Any) -> int:
        return max(1 - self._ends[self._leaders[symbol]][0], 0)

    def listed(self) -> tuple[list[Json], "SizeWriter"]:
        """The ranges as the operator list has them, and what writes its sizes."""
        ends = tuple((a + self.shift(s), b + self.shift(s)) for s, (a, b) in self._ends.items())
        names = [f"size{i}" for i in range(len(ends))]
        own = {s: sympy.Symbol(n, integer=True) for s, n in zip(self._ends, names, strict=True)}
        space = _WideSpace(names, ends, {symbol: i for i, symbol in enumerate(own.values())})
        shifted = {s: own[leader] - self.shift(s) for s, leader in self._leaders.items()}
        listed = [{"name": n, "min": a, "max": b} for n, (a, b) in zip(names, ends, strict=True)]
        return listed, SizeWriter(Formulas(space), shifted)


class SizeWriter:
    def __init__(self, formulas: Formulas, replacements: Mapping[Any, Any]) -> None:
        self._formulas, self._replacements = formulas, replacements
        self._written: dict[Any, Json] = {}

    def __call__(self, formula: Any) -> Json:
        if formula not in self._written:
            self._written[formula] = self._formulas(formula.xreplace(self._replacements))
        return self._written[formula]
