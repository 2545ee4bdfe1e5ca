"""Polars' optimised plans, as relations. Whatever is not named here is refused."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from sunward import _core
from sunward._errors import InputError
from sunward._tables import files
from sunward._tables.dtypes import INT64, carried_format, require_known
from sunward._tables.errors import UnsupportedError
from sunward._tables.expressions import Expressions
from sunward._tables.numbers import STRICT, by_integer, cast
from sunward._tables.queries import Query
from sunward._tables.relations import ALL_ROWS, JOIN_TYPES, Relation
from sunward._tables.terms import Term, call, coalesce, column

Schema = dict[str, pl.DataType]

_NODES = {
    "Cache",
    "DataFrameScan",
    "Distinct",
    "Filter",
    "GroupBy",
    "HConcat",
    "HStack",
    "Join",
    "MapFunction",
    "Scan",
    "Select",
    "SimpleProjection",
    "Slice",
    "Sort",
    "Union",
}


class Translation:
    """Walks a plan, and lists in `lacks` all of it that has no operator here."""

    def __init__(self, query: Query, traverser: Any, reads_files: bool) -> None:
        self.lacks: list[str] = []
        self.has_files = False
        #: The nodes that we can compute from the bottom up.
        self.whole: set[int] = set()
        self._traverser = traverser
        self._reads_files = reads_files
        self._query = query
        self._cached: dict[int, tuple[Relation, bool]] = {}

    def __call__(self, index: int) -> Relation:
        try:
            return self._node(index)
        except RecursionError:
            self.lacks.append("a plan that is nested too deeply")
            self.whole.clear()
            return _stand_in({})

    def _node(self, index: int) -> Relation:
        """Where a node is refused, an empty stand-in lets the nodes above it be checked too."""
        self._traverser.set_node(index)
        below, schema = self._traverser.get_inputs(), self._traverser.get_schema()
        try:
            node = self._traverser.view_current_node()
        except NotImplementedError as error:
            node = error
        kind = type(node).__name__
        if kind == "Cache":
            if node.id_ not in self._cached:
                self._cached[node.id_] = self._node(below[0]), below[0] in self.whole
            relation, is_whole = self._cached[node.id_]
            self.whole |= {index} if is_whole else set()
            return relation
        inputs = [self._node(one) for one in below]
        lacks = len(self.lacks)
        try:
            if kind not in _NODES:
                raise UnsupportedError(
                    str(node) if isinstance(node, Exception) else f"the operator {kind}"
                )
            self._traverser.set_node(index)
            relation = _checked(getattr(self, f"_{kind.lower()}")(node, schema, *inputs), schema)
            self.whole |= {index} if self.whole.issuperset(below) else set()
            return relation
        except InputError as error:
            self.lacks += [str(error)] * (len(self.lacks) == lacks)
        return _stand_in(schema)

    def _terms(
        self,
        expressions: Sequence[Any],
        index: int,
        schema: Schema,
        has_one_row: bool = False,
        are_outputs: bool = False,
    ) -> list[Term]:
        self._traverser.set_node(index)
        translator = Expressions(self._query, self._traverser, schema, has_one_row)
        translate = translator.output if are_outputs else translator
        terms = []
        for expression in expressions:
            try:
                terms.append(translate(expression.node))
            except UnsupportedError as error:
                self.lacks.append(str(error))
        if len(terms) < len(expressions):
            raise UnsupportedError(self.lacks[-1])
        return terms

    def _named(self, expressions: Sequence[Any], index: int, source: Relation) -> dict[str, Term]:
        terms = self._terms(expressions, index, source.schema, source.has_one_row, are_outputs=True)
        return {e.output_name: term for e, term in zip(expressions, terms, strict=True)}

    def _dataframescan(self, node: Any, schema: Schema) -> Relation:
        if node.selection is not None:
            raise UnsupportedError("a selection within a frame's scan")
        return Relation.of(
            [pl.Series._from_pyseries(node.df.get_column(name)) for name in schema],
            node.df.height(),
            self._query.passengers,
        )

    def _scan(self, node: Any, schema: Schema) -> Relation:
        self.has_files = True
        predicates = self._terms(
            [node.predicate] if node.predicate else [], self._traverser.get_node(), schema
        )
        reader = files.scanner(node, schema)
        for bound in files.for_reader(predicates[0]) if predicates else []:
            reader = reader.filter(bound)
        frame = reader.collect() if self._reads_files else pl.DataFrame(schema=schema)
        source = Relation.of(
            [frame.get_column(name) for name in schema], frame.height, self._query.passengers
        )
        if not predicates:
            return source
        # Reading may have added categories.
        return source.filter(self._terms([node.predicate], self._traverser.get_node(), schema)[0])

    def _simpleprojection(self, _: Any, schema: Schema, source: Relation) -> Relation:
        return source.select(source.columns(schema))

    def _select(self, node: Any, _: Schema, source: Relation) -> Relation:
        outputs = self._named(node.expr, node.input, source)
        if not outputs:
            raise UnsupportedError("a selection of no columns")
        if any(term.has_rows for term in outputs.values()):
            return source.select(outputs)
        return source.group_by({}, outputs)

    def _hstack(self, node: Any, _: Schema, source: Relation) -> Relation:
        if not source.schema:
            raise UnsupportedError("adding columns to a frame that has none")
        return source.select(source.columns() | self._named(node.exprs, node.input, source))

    def _filter(self, node: Any, _: Schema, source: Relation) -> Relation:
        return source.filter(self._terms([node.predicate], node.input, source.schema)[0])

    def _groupby(self, node: Any, _: Schema, source: Relation) -> Relation:
        if node.options.dynamic or node.options.rolling or node.apply or not node.keys:
            raise UnsupportedError("a dynamic, rolling or mapped group-by")
        named = self._terms([*node.keys, *node.aggs], node.input, source.schema)
        pairs = [
            (e.output_name, term) for e, term in zip([*node.keys, *node.aggs], named, strict=True)
        ]
        keys, outputs = dict(pairs[: len(node.keys)]), dict(pairs[len(node.keys) :])
        return _sliced(source.group_by(keys, outputs, node.maintain_order), node.options.slice)

    def _distinct(self, node: Any, _: Schema, source: Relation) -> Relation:
        keep, subset, keeps_order, which = node.options
        names = list(source.schema) if subset is None else subset
        if keep not in ("first", "last", "any", "none") or not names:
            raise UnsupportedError(f"unique that keeps {keep}, by {len(names)} columns")
        for name in names:
            require_known(name, source.schema[name])
        return _sliced(source.distinct(names, keep, keeps_order), which)

    def _sort(self, node: Any, _: Schema, source: Relation) -> Relation:
        _stable, nulls_last, descending = node.sort_options
        terms = self._terms(node.by_column, node.input, source.schema)
        flags = [each * len(terms) if len(each) == 1 else each for each in (descending, nulls_last)]
        limit = node.slice[0] + node.slice[1] if node.slice and node.slice[0] >= 0 else ALL_ROWS
        return _sliced(source.sort(list(zip(terms, *flags, strict=True)), limit), node.slice)

    def _slice(self, node: Any, _: Schema, source: Relation) -> Relation:
        return source.slice(node.offset, node.len)

    def _union(self, node: Any, schema: Schema, *sources: Relation) -> Relation:
        plans = [_checked(source, schema).packed() for source in sources]
        return _sliced(Relation.named(_core.TablePlan.concatenate(plans), schema), node.slice)

    def _hconcat(self, node: Any, _: Schema, first: Relation, *others: Relation) -> Relation:
        _parallel, _strict, broadcasts = node.options
        if not all(other.has_one_row for other in others) or not (broadcasts or first.has_one_row):
            raise UnsupportedError("a horizontal concatenation")
        for other in others:
            first = first.join(other, "inner", [], keeps_order=True)
        return first

    def _mapfunction(self, node: Any, schema: Schema, source: Relation) -> Relation:
        function, *options = node.function
        if function in ("hint_sorted", "rechunk"):
            return source
        if function != "row_index":
            raise UnsupportedError(f"the operator {function}")
        name, offset = options
        index = cast(by_integer("add", column(name, INT64), offset or 0), schema[name], STRICT)
        return source.with_row_index(name).select({name: index} | source.columns())

    def _join(self, node: Any, schema: Schema, left: Relation, right: Relation) -> Relation:
        kind, nulls_equal, which, suffix, coalesces, order = node.options
        name, *detail = [kind] if isinstance(kind, str) else kind
        how = {"Cross": "inner", "Right": "left"}.get(name, name.lower())
        if how not in JOIN_TYPES or detail not in ([], ["fused_predicate"], ["cross_and_filter"]):
            raise UnsupportedError(f"the join {name}")
        if name in ("Inner", "Left", "Right", "Full") and self._query.may_validate_joins:
            raise UnsupportedError("a join that validates its keys")
        index = self._traverser.get_node()
        left_keys = self._terms(node.left_on, node.input_left, left.schema)
        right_keys = self._terms(node.right_on, node.input_right, right.schema)
        join = _Join(left, right, left_keys, right_keys)
        dropped = [key.output_name for key in node.left_on] if name == "Right" and coalesces else []
        outputs = join.outputs(schema, suffix, dropped)
        predicate = None
        if node.predicate is not None:
            if name not in ("Inner", "Cross", "Left"):
                raise UnsupportedError(f"the join {name} with a predicate")
            predicate = _renamed(self._terms([node.predicate], index, schema)[0], outputs)
        if how == "full" and coalesces:
            for key, (mine, theirs) in zip(node.left_on, join.keys, strict=True):
                if mine.function != "column" or theirs.function != "column":
                    raise UnsupportedError("a full join that coalesces computed keys")
                outputs |= (
                    {key.output_name: coalesce(mine, theirs)} if key.output_name in outputs else {}
                )
        swaps = name == "Right" or (how == "inner" and order.startswith("right"))
        if order != "none" and (how == "full" or order.startswith("right") != swaps):
            raise UnsupportedError(f"the join {name} in the order {order}")
        joined = join.run(
            how, swaps, predicate=predicate, nulls_equal=nulls_equal, keeps_order=order != "none"
        )
        return _sliced(joined.select(outputs), which)


class _Join:
    """The sides of a join, under names that cannot clash."""

    def __init__(
        self, left: Relation, right: Relation, left_keys: list[Term], right_keys: list[Term]
    ) -> None:
        self._names: list[dict[str, Term]] = []
        self._sides = []
        for mark, side in (("left.", left), ("right.", right)):
            self._names.append(
                {name: column(mark + name, dtype) for name, dtype in side.schema.items()}
            )
            self._sides.append(
                side.select({mark + name: term for name, term in side.columns().items()})
            )
        self.keys = [
            (_renamed(a, self._names[0]), _renamed(b, self._names[1]))
            for a, b in zip(left_keys, right_keys, strict=True)
        ]
        if any(a.dtype != b.dtype for a, b in self.keys):
            raise UnsupportedError("a join on keys of different types")

    def outputs(self, schema: Schema, suffix: str, dropped_left: list[str]) -> dict[str, Term]:
        left = {name: term for name, term in self._names[0].items() if name not in dropped_left}
        right = self._names[1]
        known = {name + suffix: term for name, term in right.items() if name in left} | right | left
        if not known.keys() >= schema.keys():
            raise UnsupportedError("a join whose columns have other names")
        return {name: known[name] for name in schema}

    def run(self, how: str, swaps: bool, **options: Any) -> Relation:
        first, second = reversed(self._sides) if swaps else self._sides
        return first.join(
            second, how, [(b, a) for a, b in self.keys] if swaps else self.keys, **options
        )


def _renamed(term: Term, columns: dict[str, Term], done: dict[Term, Term] | None = None) -> Term:
    if term.function == "column":
        return columns[term.constants[0]]
    done = {} if done is None else done
    if term not in done:
        arguments = (_renamed(argument, columns, done) for argument in term.arguments)
        done[term] = call(term.function, term.dtype, *arguments, constants=term.constants)
    return done[term]


def _sliced(relation: Relation, which: Sequence[int] | None) -> Relation:
    return relation.slice(which[0], which[1]) if which else relation


def _checked(relation: Relation, schema: Schema) -> Relation:
    if relation.schema != schema:
        odd = [
            f"{name!r} as {dtype}"
            for name, dtype in schema.items()
            if relation.schema.get(name) != dtype
        ]
        raise UnsupportedError(f"giving {', '.join(odd) or 'these columns'}")
    return (
        relation
        if list(relation.schema) == list(schema)
        else relation.select(relation.columns(schema))
    )


def _stand_in(schema: Schema) -> Relation:
    """No rows."""
    plan = _core.TablePlan.scan([], 0, "")
    nulls = [
        _core.TableExpression.literal(None, carried_format(dtype)) for dtype in schema.values()
    ]
    return Relation.named(plan.project(nulls, ""), schema)
