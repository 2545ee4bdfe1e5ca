"""Expressions in the operators' own functions, over columns that still have their names."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl

from sunward import _core
from sunward._errors import InputError
from sunward._tables.dtypes import BOOLEAN, arrow_format, carried_format
from sunward._tables.errors import UnsupportedError


class Term:
    """Equal terms are one object, so the operators compute them once.

    An "aggregate" or a "window" has its function and parameter as constants. Its first argument is
    the value, and a window's others are its keys.
    """

    def __init__(
        self,
        function: str,
        dtype: pl.DataType,
        arguments: tuple["Term", ...],
        constants: tuple[Any, ...],
    ) -> None:
        self.function, self.dtype = function, dtype
        self.arguments, self.constants = arguments, constants
        self.is_aggregate = function in ("aggregate", "window")
        self.has_aggregate: bool = self.is_aggregate or any(a.has_aggregate for a in arguments)
        self.has_rows: bool = function in ("column", "window", "position") or (
            function != "aggregate" and any(a.has_rows for a in arguments)
        )

    @property
    def is_literal(self) -> bool:
        return self.function == "literal"

    @property
    def value(self) -> Any:
        if not self.is_literal:
            raise UnsupportedError("an expression where only a literal is known")
        return self.constants[0]


_TERMS: weakref.WeakValueDictionary[Any, Term] = weakref.WeakValueDictionary()


def call(
    function: str, dtype: pl.DataType, *arguments: Term, constants: tuple[Any, ...] = ()
) -> Term:
    key = (function, dtype, arguments, repr(constants))  # Unlike ==, repr tells 0.0 from -0.0.
    term = _TERMS.get(key)
    if term is None:
        term = _TERMS[key] = Term(function, dtype, arguments, constants)
    return term


def column(name: str, dtype: pl.DataType) -> Term:
    return call("column", dtype, constants=(name,))


def literal(value: Any, dtype: pl.DataType) -> Term:
    return call("literal", dtype, constants=(value,))


def test(function: str, *arguments: Term, constants: tuple[Any, ...] = ()) -> Term:
    return call(function, BOOLEAN, *arguments, constants=constants)


def is_not_null(value: Term) -> Term:
    return test("not", test("is_null", value))


def choose(condition: Term, first: Term, second: Term) -> Term:
    return call("choose", first.dtype, condition, first, second)


def null_unless(condition: Term, value: Term) -> Term:
    return choose(condition, value, literal(None, value.dtype))


def coalesce(first: Term, second: Term) -> Term:
    return choose(test("is_null", first), second, first)


def balanced(combine: Callable[[Term, Term], Term], terms: list[Term]) -> Term:
    """Folds an associative function, with little depth."""
    half = len(terms) // 2
    return (
        combine(balanced(combine, terms[:half]), balanced(combine, terms[half:]))
        if half
        else terms[0]
    )


def aggregates_in(terms: Iterable[Term]) -> list[Term]:
    """The outermost ones, each once."""
    seen: dict[Term, None] = {}
    unseen = list(terms)
    while unseen:
        term = unseen.pop()
        if term.has_aggregate and term not in seen:
            seen[term] = None
            unseen += () if term.is_aggregate else term.arguments
    return [term for term in reversed(seen) if term.is_aggregate]


def describe(term: Term, depth: int = 3) -> str:
    """A short form for reports."""
    if term.function in ("column", "literal"):
        return str(term.constants[0]).removeprefix("left.")[:40]
    name = term.constants[0] if term.is_aggregate else term.function
    return (
        f"{name}({', '.join(describe(a, depth - 1) for a in term.arguments) if depth else '...'})"
    )


class Binder:
    """Gives terms to the operators, for one input whose columns hold the terms in `places`."""

    def __init__(self, places: Mapping[Term, int]) -> None:
        self._places = places
        self._bound: dict[Term, _core.TableExpression] = {}

    def __call__(self, term: Term) -> _core.TableExpression:
        if term not in self._bound:
            try:
                self._bound[term] = self._bind(term)
            except UnsupportedError:
                raise
            except InputError as error:
                types = ", ".join(str(argument.dtype) for argument in term.arguments)
                raise UnsupportedError(f"{term.function} of ({types}) to {term.dtype}") from error
        return self._bound[term]

    def _bind(self, term: Term) -> _core.TableExpression:
        if term in self._places:
            return _core.TableExpression.column(self._places[term], carried_format(term.dtype))
        arrow = arrow_format(term.dtype)
        if term.is_literal:
            return _core.TableExpression.literal(term.value, arrow)
        if term.function == "column" or term.is_aggregate:
            raise UnsupportedError(f"{describe(term)} in this place")
        arguments = [self(argument) for argument in term.arguments]
        return _core.TableExpression.call(term.function, arrow, arguments, term.constants)
