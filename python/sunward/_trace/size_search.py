"""Searches the ranges for sizes at which conditions hold. Conditions are SymPy's, from PyTorch."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from sunward._errors import InputError

Point: TypeAlias = tuple[int, ...]  # A size for each range.
Ends: TypeAlias = tuple[tuple[int, int], ...]  # The least and the most of each range.

_MOST_POINTS_AT_ONCE = 1 << 16
_MOST_STEPS = 2000


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


# By the names of SymPy's and PyTorch's classes. Sizes are doubles, which hold them exactly.
_FUNCTION_ROWS: dict[str, Callable[..., Any]] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Min": _folded(np.minimum),
    "Max": _folded(np.maximum),
    "And": _folded(np.logical_and),
    "Or": _folded(np.logical_or),
    "Not": np.logical_not,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "LessThan": np.less_equal,
    "StrictLessThan": np.less,
    "GreaterThan": np.greater_equal,
    "StrictGreaterThan": np.greater,
    "FloorDiv CleanDiv": np.floor_divide,
    "Mod PythonMod": np.mod,
    "IntTrueDiv FloatTrueDiv": np.divide,
    "Pow PowByNatural FloatPow": np.power,
    "Abs": np.abs,
    "FloorToInt floor": np.floor,
    "CeilToInt ceiling": np.ceil,
    "TruncToInt TruncToFloat": np.trunc,
    "RoundToInt": np.round,
    "ToFloat Identity": lambda x: x,
    "OpaqueUnaryFn_sqrt": np.sqrt,
    "OpaqueUnaryFn_log2": np.log2,
    "ExprCondPair": lambda value, condition: (value, condition),
    "Piecewise": lambda *pairs: np.select([c for _, c in pairs], [v for v, _ in pairs], np.nan),
}
_FUNCTIONS = {name: rule for names, rule in _FUNCTION_ROWS.items() for name in names.split()}


class UndecidedError(InputError):
    """The search could neither find such sizes nor rule them out."""


class SizeSpace:
    """All combinations of the sizes in some ranges. `symbols` gives each symbol's range."""

    def __init__(self, names: Sequence[str], ends: Ends, symbols: Mapping[Any, int]) -> None:
        self.names = names
        self.ends = ends
        self.symbols = dict(symbols)
        self._found: dict[Any, Point | None] = {}

    def within(self, ends: Ends) -> "SizeSpace":
        return SizeSpace(self.names, ends, self.symbols)

    def knows(self, formula: Any) -> bool:
        """It uses no other symbol, such as one for a number that is read from a tensor."""
        return bool(formula.free_symbols <= self.symbols.keys())

    def evaluate(self, formula: Any, sizes: Sequence[Any]) -> Any:
        """`sizes` has a number or an array for each range."""
        with np.errstate(all="ignore"):
            return self._evaluate(formula, [np.asarray(size, np.float64) for size in sizes])

    def _evaluate(self, formula: Any, sizes: Sequence[Any]) -> Any:
        if formula.is_Symbol:
            return sizes[self.symbols[formula]]
        if not formula.args:
            return bool(formula) if formula.is_Boolean else np.float64(formula)
        if (function := _FUNCTIONS.get(type(formula).__name__)) is None:
            raise UndecidedError(f"the formula {self.text(formula)} is not supported")
        return function(*(self._evaluate(operand, sizes) for operand in formula.args))

    def find(self, *conditions: Any) -> Point | None:
        """Sizes at which all of them hold, as small as it can find, or None if there are none."""
        key = (conditions, self.ends)
        if key not in self._found:
            self._found[key] = self._search(conditions)
        return self._found[key]

    def always(self, condition: Any, where: Any = sympy.true) -> bool:
        return condition is sympy.true or self.find(~condition, where) is None

    def _search(self, conditions: Sequence[Any]) -> Point | None:
        """Halves the ranges until a part can be ruled out by intervals, or tried whole."""
        used = {self.symbols[symbol] for c in conditions for symbol in c.free_symbols}
        parts = [tuple((a, b if i in used else a) for i, (a, b) in enumerate(self.ends))]
        for _ in range(_MOST_STEPS):
            ends = parts.pop()
            counts = [most - least + 1 for least, most in ends]
            if math.prod(counts) <= _MOST_POINTS_AT_ONCE:
                if point := self._try_all(conditions, ends):
                    return point
            elif not any(self._is_ruled_out(condition, ends) for condition in conditions):
                widest = counts.index(max(counts))
                least, most = ends[widest]
                middle = (least + most) // 2
                parts += [replaced(ends, widest, e) for e in ((middle + 1, most), (least, middle))]
            if not parts:
                return None
        raise UndecidedError(
            f"the ranges are too wide to decide whether {self.text(conditions[0])}; narrow them"
        )

    def _try_all(self, conditions: Sequence[Any], ends: Ends) -> Point | None:
        grid = np.ix_(*(np.arange(least, most + 1) for least, most in ends))
        holds = np.ones([axis.size for axis in grid], bool)
        for condition in conditions:
            holds &= self.evaluate(condition, grid)
        first = np.unravel_index(holds.argmax(), holds.shape)
        point = tuple(least + int(offset) for (least, _), offset in zip(ends, first, strict=True))
        return point if holds[first] else None

    def _is_ruled_out(self, condition: Any, ends: Ends) -> bool:
        ranges = {symbol: ValueRanges(*ends[i]) for symbol, i in self.symbols.items()}
        return bound_sympy(condition, ranges).upper is sympy.false

    def widest_around(self, point: Point, condition: Any) -> Ends:
        """Ranges that contain `point`, and in all of which the condition holds as it does there."""
        ends = tuple((size, size) for size in point)
        for i, limits in enumerate(self.ends):
            for side in (1, 0):
                good, bad = ends[i][side], limits[side] + (1 if side else -1)
                while abs(bad - good) > 1:
                    middle = (good + bad) // 2
                    wider = replaced(ends, i, replaced(ends[i], side, middle))
                    if self.within(wider).always(condition):
                        good, ends = middle, wider
                    else:
                        bad = middle
        return ends

    def text(self, formula: Any) -> str:
        names = {symbol: sympy.Symbol(self.names[i]) for symbol, i in self.symbols.items()}
        if isinstance(formula, sympy.Rel):
            return f"{self.text(formula.lhs)} {formula.rel_op} {self.text(formula.rhs)}"
        return str(formula.xreplace(names))

    def text_of_sizes(self, point: Point) -> str:
        return ", ".join(f"{name} = {size}" for name, size in zip(self.names, point, strict=True))


def replaced(items: tuple[Any, ...], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
