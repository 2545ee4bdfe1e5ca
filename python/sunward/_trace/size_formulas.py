"""Writes PyTorch's formulas of sizes in the operator list's form, as simply as the ranges allow."""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy
from torch.utils._sympy.functions import FloorDiv, Max, Min

from sunward._errors import InputError
from sunward._trace.listing import Json
from sunward._trace.size_search import SizeSpace, UndecidedError

_SIZE_FUNCTIONS = {
    "Add": "add",
    "Mul": "multiply",
    "FloorDiv": "divide",
    "CleanDiv": "divide",
    "Mod": "remainder",
    "PythonMod": "remainder",
    "Min": "min",
    "Max": "max",
    "And": "min",
    "Or": "max",
}
_ROUNDINGS = {"FloorToInt", "TruncToInt", "CeilToInt"}


def _applied(function: str, *operands: Json) -> Json:
    return reduce(lambda a, b: {"apply": function, "to": [a, b]}, operands)


def _exact(formula: Any) -> Any:
    """A formula of floats as one of fractions."""
    operands = [_exact(operand) for operand in formula.args]
    match type(formula).__name__:
        case "Float":
            return sympy.Rational(Fraction(float(formula)).limit_denominator(1000))
        case "ToFloat":
            return formula.args[0]
        case "IntTrueDiv" | "FloatTrueDiv":
            return operands[0] / operands[1]
        case "Add" | "Mul":
            return formula.func(*operands)
    return formula


class Formulas:
    """Formulas that are equal throughout the ranges come out the same. A condition gives 0 or 1."""

    def __init__(self, space: SizeSpace) -> None:
        self._space = space
        choose = random.Random(0).randint
        self._samples = [[*ends, *(choose(*ends) for _ in range(30))] for ends in space.ends]
        self._by_values: dict[bytes, Any] = {}
        self._written: dict[Any, Json] = {}
        for symbol in space.symbols:
            self._first_equal(symbol)

    def __call__(self, formula: Any) -> Json:
        if formula not in self._written:
            if not self._space.knows(formula):
                raise InputError(
                    "a size here depends on a tensor's data in a way that is not supported"
                )
            simple = self._simplified(formula)
            is_size = getattr(simple, "is_integer", False) and simple.free_symbols
            self._written[formula] = self._write(self._first_equal(simple) if is_size else simple)
        return self._written[formula]

    def with_data(self, formula: Any, known: Mapping[Any, Json]) -> Json:
        """`known` has the sizes from data that it may use."""
        if formula in known:
            return known[formula]
        if formula.is_Symbol or self._space.knows(formula):
            return self(formula)
        return self._write(formula, lambda part: self.with_data(part, known))

    def _is_always(self, condition: Any) -> bool:
        with suppress(UndecidedError):
            return self._space.always(condition)
        return False

    def _first_equal(self, size: Any) -> Any:
        values = np.asarray(self._space.evaluate(size, self._samples)) + 0.0  # No negative zero.
        if (values == values[0]).all():
            first = sympy.Integer(values[0])
        else:
            first = self._by_values.setdefault(values.tobytes(), size)
        return first if self._is_always(sympy.Eq(first, size)) else size

    def _simplified(self, formula: Any) -> Any:
        if not formula.args or not formula.free_symbols:
            return formula
        formula = formula.func(*map(self._simplified, formula.args))
        if isinstance(formula, Min | Max):
            return self._without_idle_operands(formula)
        if type(formula).__name__ in _ROUNDINGS:
            return self._in_integers(formula)
        return self._with_extremum_outermost(formula) if formula.is_Add else formula

    def _without_idle_operands(self, extremum: Any) -> Any:
        for operand in extremum.args:
            rest = extremum.func(*(other for other in extremum.args if other is not operand))
            if self._is_always(sympy.Eq(rest, extremum)):
                return self._simplified(rest)
        return extremum

    def _with_extremum_outermost(self, total: Any) -> Any:
        """Intervals cannot show that n - max(n - 2, 0) is positive, but min(2, n) plainly is."""
        for term in total.args:
            factor, extremum = term.as_coeff_Mul()
            rest = total - term
            if isinstance(extremum, Min | Max) and extremum.free_symbols & rest.free_symbols:
                kind = Max if isinstance(extremum, Max) == bool(factor > 0) else Min
                return self._simplified(kind(*(rest + factor * x for x in extremum.args)))
        return total

    def _in_integers(self, rounded: Any) -> Any:
        """A size such as int(1.5 * n), if integers give the same as floats throughout."""
        top, bottom = sympy.fraction(sympy.together(_exact(rounded.args[0])))
        if top.is_integer and bottom.is_integer:
            for size in (FloorDiv(top, bottom), FloorDiv(top + bottom - 1, bottom)):
                if self._is_always(sympy.Eq(size, rounded)):
                    return size
        return rounded

    def _write(self, formula: Any, write_part: Callable[[Any], Json] | None = None) -> Json:
        write = write_part or self._write
        if formula.is_Symbol:
            return {"symbol": self._space.symbols[formula]}
        if formula in (sympy.true, sympy.false):
            return int(bool(formula))
        if formula.is_Integer:
            return int(formula)
        if formula.is_Relational:
            return self._write_comparison(formula, write)
        if isinstance(formula, sympy.Not):
            return _applied("add", 1, _applied("multiply", -1, write(formula.args[0])))
        if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
            return _applied("multiply", *[write(formula.base)] * int(formula.exp))
        if function := _SIZE_FUNCTIONS.get(type(formula).__name__):
            return _applied(function, *map(write, formula.args))
        raise InputError(
            f"the formula {self._space.text(formula)} is not supported; "
            "give its dimensions one size each"
        )

    @staticmethod
    def _write_comparison(comparison: Any, write: Callable[[Any], Json]) -> Json:
        excess = comparison.lhs - comparison.rhs
        # The comparison holds where its margin is 1 or more.
        margin = {
            ">": excess,
            ">=": excess + 1,
            "<": -excess,
            "<=": 1 - excess,
            "==": Min(excess + 1, 1 - excess, evaluate=False),
            "!=": Max(excess, -excess, evaluate=False),
        }[comparison.rel_op]
        return _applied("min", _applied("max", write(margin), 0), 1)
