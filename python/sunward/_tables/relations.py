"""Plans whose columns have names, and the operators that are built of several simpler ones."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from sunward import _core
from sunward._tables.dtypes import INT64, is_coded, is_opaque
from sunward._tables.errors import UnsupportedError
from sunward._tables.numbers import as_text
from sunward._tables.passengers import Passengers
from sunward._tables.terms import Binder, Term, aggregates_in, call, column, describe, literal, test

ALL_ROWS = 2**63 - 1
JOIN_TYPES = ("inner", "left", "full", "semi", "anti")  # In the operators' order.


def _label(terms: Iterable[Term]) -> str:
    return ", ".join(describe(term) for term in itertools.islice(terms, 8))


def _as_seen(series: pl.Series, passengers: Passengers) -> pl.Series:
    """What the operators get of a column."""
    if series.dtype == pl.Object:
        raise UnsupportedError(f"the column {series.name!r}, which holds Python's objects")
    if is_opaque(series.dtype):
        return passengers.numbers_of(series)
    return series.to_physical() if is_coded(series.dtype) else series


@dataclasses.dataclass(frozen=True)
class Relation:
    plan: _core.TablePlan
    width: int
    #: The column that holds each of these terms. The plan may have other columns too.
    places: dict[Term, int]
    schema: dict[str, pl.DataType]
    has_one_row: bool = False
    #: The columns that are still the user's own, row for row, and so need no copy.
    untouched: dict[str, pl.Series] = dataclasses.field(default_factory=dict)

    @staticmethod
    def named(plan: _core.TablePlan, schema: dict[str, pl.DataType], **facts: Any) -> "Relation":
        places = {column(name, dtype): i for i, (name, dtype) in enumerate(schema.items())}
        return Relation(plan, len(schema), places, schema, **facts)

    @staticmethod
    def of(columns: list[pl.Series], rows: int, passengers: Passengers) -> "Relation":
        schema = {series.name: series.dtype for series in columns}
        # Not every name is one of Arrow's.
        streams = [_as_seen(series, passengers).alias("") for series in columns]
        plan = _core.TablePlan.scan(streams, rows, ", ".join(schema))
        return Relation.named(plan, schema, untouched=dict(zip(schema, columns, strict=True)))

    def columns(self, names: Iterable[str] | None = None) -> dict[str, Term]:
        return {
            name: column(name, self.schema[name])
            for name in (self.schema if names is None else names)
        }

    def _with_plan(self, plan: _core.TablePlan) -> "Relation":
        return Relation(plan, self.width, self.places, self.schema)

    def _project(self, terms: Iterable[Term], label: str = "") -> _core.TablePlan:
        return self.plan.project(list(map(Binder(self.places), terms)), label)

    def select(self, outputs: dict[str, Term]) -> "Relation":
        """It keeps the rows, and spreads any aggregate over them."""
        source = self._with_aggregates(outputs.values())
        copied = {
            name: term.constants[0] for name, term in outputs.items() if term.function == "column"
        }
        untouched = {
            name: self.untouched[old] for name, old in copied.items() if old in self.untouched
        }
        schema = {name: term.dtype for name, term in outputs.items()}
        if len(copied) == len(outputs):
            places = {column(name, term.dtype): self.places[term] for name, term in outputs.items()}
            return Relation(self.plan, self.width, places, schema, self.has_one_row, untouched)
        plan = source._project(
            outputs.values(), ", ".join(name for name in outputs if name not in copied)
        )
        return Relation.named(plan, schema, has_one_row=self.has_one_row, untouched=untouched)

    def packed(self) -> _core.TablePlan:
        """A plan of just the schema's columns, in their order."""
        return self._project(self.columns().values())

    def holding(self, terms: Sequence[Term]) -> "Relation":
        """The same, with a column for each of the terms."""
        source = self._with_aggregates(terms)
        if all(term in source.places for term in terms):
            return source
        held = list(dict.fromkeys([*source.places, *terms]))
        plan = source._project(held, _label(term for term in terms if term not in source.places))
        return Relation(plan, len(held), {term: i for i, term in enumerate(held)}, self.schema)

    def filter(self, predicate: Term) -> "Relation":
        if predicate.is_literal and predicate.value:
            return self
        source = self._with_aggregates([predicate])
        plan = source.plan.filter(Binder(source.places)(predicate), describe(predicate))
        # What was an aggregate of all rows is not one of these.
        return Relation(
            plan,
            source.width,
            {term: source.places[term] for term in self.columns().values()},
            self.schema,
        )

    def slice(self, offset: int, length: int) -> "Relation":
        return self._with_plan(self.plan.slice(offset, min(length, ALL_ROWS)))

    def sort(self, keys: Sequence[tuple[Term, bool, bool]], limit: int = ALL_ROWS) -> "Relation":
        """Each key comes with whether it descends, and whether its nulls come last."""
        terms = [
            as_text(term) if isinstance(term.dtype, pl.Categorical) else term for term, _, _ in keys
        ]
        source = self.holding(terms)
        fields = [(source.places[term], *key[1:]) for term, key in zip(terms, keys, strict=True)]
        plan = source.plan.sort(fields, min(limit, ALL_ROWS), _label(terms))
        return Relation(
            plan,
            source.width,
            {term: source.places[term] for term in self.columns().values()},
            self.schema,
        )

    def with_row_index(self, name: str) -> "Relation":
        places = self.places | {column(name, INT64): self.width}
        return Relation(
            self.plan.with_row_index(), self.width + 1, places, self.schema | {name: INT64}
        )

    def join(
        self,
        right: "Relation",
        how: str,
        keys: Sequence[tuple[Term, Term]],
        *,
        predicate: Term | None = None,
        nulls_equal: bool = False,
        keeps_order: bool = False,
    ) -> "Relation":
        """The two sides must have no name in common."""
        left = self.holding([pair[0] for pair in keys])
        right = right.holding([pair[1] for pair in keys])
        places = {term: left.places[term] for term in left.columns().values()}
        paired = places | {
            term: left.width + right.places[term] for term in right.columns().values()
        }
        plan = left.plan.join(
            right.plan,
            JOIN_TYPES.index(how),
            [left.places[pair[0]] for pair in keys],
            [right.places[pair[1]] for pair in keys],
            Binder(paired)(predicate) if predicate else None,
            nulls_equal,
            keeps_order,
            _label(pair[0] for pair in keys),
        )
        if how in ("semi", "anti"):
            return Relation(plan, left.width, places, left.schema)
        return Relation(plan, left.width + right.width, paired, left.schema | right.schema)

    def _group(
        self, keys: Sequence[Term], aggregates: Sequence[Term], keeps_order: bool = False
    ) -> "Relation":
        """Its columns hold the keys and the aggregates, and have no names."""
        values = [aggregate.arguments[0] for aggregate in aggregates]
        if keys and any(term.has_aggregate for term in [*keys, *values]):
            raise UnsupportedError("an aggregate within a key or another aggregate")
        source = self._with_aggregates(values)
        bind = Binder(source.places)
        fields = [
            (
                a.constants[0],
                None if a.constants[0] == "len" else bind(a.arguments[0]),
                a.constants[1],
            )
            for a in aggregates
        ]
        plan = source.plan.group_by(
            [bind(key) for key in keys], fields, keeps_order, _label(keys or aggregates)
        )
        places = {term: i for i, term in enumerate([*keys, *aggregates])}
        return Relation(plan, len(keys) + len(aggregates), places, {})

    def group_by(
        self, keys: dict[str, Term], outputs: dict[str, Term], keeps_order: bool = False
    ) -> "Relation":
        if any(term.has_rows for term in outputs.values()):
            raise UnsupportedError("an aggregation that gives a list for each group")
        groups = self._group(
            list(dict.fromkeys(keys.values())), aggregates_in(outputs.values()), keeps_order
        )
        plan = groups._project([*keys.values(), *outputs.values()])
        return Relation.named(
            plan,
            {name: term.dtype for name, term in (keys | outputs).items()},
            has_one_row=not keys,
        )

    def _with_aggregates(self, terms: Iterable[Term]) -> "Relation":
        """Joins each row to the aggregates of its window, or of all rows."""
        by_keys: dict[tuple[Term, ...], list[Term]] = {}
        for aggregate in aggregates_in(terms):
            if aggregate not in self.places:
                by_keys.setdefault(tuple(dict.fromkeys(aggregate.arguments[1:])), []).append(
                    aggregate
                )
        if not by_keys:
            return self
        source = rows = self.holding([key for keys in by_keys for key in keys])
        for keys, aggregates in by_keys.items():
            groups = source._group(keys, aggregates)
            plan = rows.plan.join(
                groups.plan,
                0,
                [rows.places[key] for key in keys],
                list(range(len(keys))),
                None,
                True,
                True,
                _label(aggregates),
            )
            places = rows.places | {term: rows.width + groups.places[term] for term in aggregates}
            rows = Relation(plan, rows.width + groups.width, places, self.schema)
        return rows

    def _distinct_by_number(self, subset: Sequence[str], keep: str) -> "Relation":
        """For a frame, which can be read twice. Only the rows that are kept have their other
        columns read, and they stay in order."""
        name = max(self.schema, key=len) + "."
        number, kept = column(name, INT64), column(name + ".", INT64)
        rows = self.with_row_index(name)
        chosen = rows.select(rows.columns([*subset, name])).distinct(subset, keep, False)
        found = rows.join(
            chosen.select({name + ".": number}), "semi", [(number, kept)], keeps_order=True
        )
        return found.select(self.columns())

    def distinct(self, subset: Sequence[str], keep: str, keeps_order: bool) -> "Relation":
        def aggregate(function: str, value: Term) -> Term:
            return call(
                "aggregate",
                INT64 if function == "len" else value.dtype,
                value,
                constants=(function, 0.0),
            )

        keys = self.columns(subset)
        if len(self.schema) > len(keys) + 1 and self.untouched.keys() >= self.schema.keys():
            return self._distinct_by_number(subset, keep)
        pick = "last" if keep == "last" else "first"
        # A float key is picked too, since its zeros and NaNs are equal but not the same.
        outputs = {
            name: term if name in keys and not term.dtype.is_float() else aggregate(pick, term)
            for name, term in self.columns().items()
        }
        position = aggregate("max" if keep == "last" else "min", call("position", INT64))
        size = aggregate("len", literal(0, INT64))
        wanted = [*outputs.values(), *[position] * keeps_order, *[size] * (keep == "none")]
        groups = self._group(list(keys.values()), aggregates_in(wanted))
        if keep == "none":
            is_alone = Binder(groups.places)(test("equal", size, literal(1, INT64)))
            groups = groups._with_plan(groups.plan.filter(is_alone, "unique rows"))
        if keeps_order:
            groups = groups._with_plan(
                groups.plan.sort([(groups.places[position], False, False)], ALL_ROWS, "first order")
            )
        return Relation.named(groups._project(outputs.values()), self.schema)
