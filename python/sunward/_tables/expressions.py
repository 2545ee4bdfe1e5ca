"""Polars' expressions, as terms. Whatever is not named here is refused."""

import functools
import math
from collections.abc import Callable
from typing import Any

import polars as pl

from sunward._tables import dtypes, numbers
from sunward._tables.dtypes import BOOLEAN, FLOAT64, INT64, is_coded
from sunward._tables.errors import UnsupportedError
from sunward._tables.numbers import arithmetic, cast, compare
from sunward._tables.queries import Query
from sunward._tables.strings import string_function
from sunward._tables.terms import (
    Term,
    balanced,
    call,
    choose,
    coalesce,
    column,
    is_not_null,
    literal,
    null_unless,
    test,
)

_NODES = {
    "Agg",
    "BinaryExpr",
    "Cast",
    "Column",
    "Function",
    "Len",
    "Literal",
    "Slice",
    "Ternary",
    "Window",
}
_COMPARISONS = {
    "Eq": "equal",
    "NotEq": "not_equal",
    "Lt": "less",
    "LtEq": "less_equal",
    "Gt": "greater",
    "GtEq": "greater_equal",
}
_ARITHMETIC = {
    "Plus": "add",
    "Minus": "subtract",
    "Multiply": "multiply",
    "TrueDivide": "divide",
    "FloorDivide": "floor_divide",
    "Modulus": "modulo",
    "TruncDivide": "truncate_divide",
}
_LOGIC = {"And": "and", "LogicalAnd": "and", "Or": "or", "LogicalOr": "or", "Xor": "xor"}
_NAMED_ARITHMETIC = {"decimal_mul": "multiply", "decimal_div": "divide", "trunc_rem": "remainder"}
_PICKS = {
    "first": "first",
    "last": "last",
    "first_non_null": "first_valid",
    "last_non_null": "last_valid",
}
_TRUE, _FALSE = literal(1, BOOLEAN), literal(0, BOOLEAN)


class Expressions:
    """Translates the expressions over the node that the traverser is at."""

    def __init__(
        self, query: Query, traverser: Any, schema: dict[str, pl.DataType], has_one_row: bool
    ) -> None:
        self._traverser = traverser
        self._schema = schema
        self._has_one_row = has_one_row
        self._query = query
        self._window_keys: tuple[Term, ...] = ()
        #: The one row, 0 or -1, that the enclosing aggregate takes, if it takes only one.
        self._picked_row: int | None = None

    def __call__(self, index: int) -> Term:
        node = self._view(index)
        kind = type(node).__name__
        if kind not in _NODES:
            raise UnsupportedError(f"the expression {kind}")
        term: Term = getattr(self, f"_{kind.lower()}")(node, index)
        return term

    def output(self, index: int) -> Term:
        """The same, but it may also be a column of any type, which is only passed on."""
        node = self._view(index)
        if type(node).__name__ == "Column" and node.name in self._schema:
            return column(node.name, self._schema[node.name])
        return self(index)

    def _view(self, index: int) -> Any:
        try:
            return self._traverser.view_expression(index)
        except (NotImplementedError, ValueError, OverflowError) as error:
            raise UnsupportedError(f"the expression {error}") from error

    def _dtype(self, index: int) -> pl.DataType:
        try:
            dtype: pl.DataType = self._traverser.get_dtype(index)
        except pl.exceptions.PolarsError as error:
            raise UnsupportedError("an expression whose type Polars does not give") from error
        dtypes.arrow_format(dtype)
        return dtype

    def _column(self, node: Any, _: int) -> Term:
        if node.name not in self._schema:
            raise UnsupportedError(f"the column {node.name!r} in this place")
        dtypes.require_known(node.name, self._schema[node.name])
        return column(node.name, self._schema[node.name])

    def _literal(self, node: Any, _: int) -> Term:
        value = dtypes.physical(node.value, node.dtype)
        if dtypes.has_nanoseconds(node.dtype) and not isinstance(node.value, int | None):
            if isinstance(node.dtype, pl.Duration):
                raise UnsupportedError("a duration whose nanoseconds Polars does not show")
            value += self._query.nanoseconds_of(node.value)
        return literal(value, node.dtype)

    def _cast(self, node: Any, _: int) -> Term:
        dtypes.arrow_format(node.dtype)
        return cast(self(node.expr), node.dtype, node.options)

    def _ternary(self, node: Any, index: int) -> Term:
        dtype = self._dtype(index)
        return choose(
            cast(self(node.predicate), BOOLEAN),
            cast(self(node.truthy), dtype),
            cast(self(node.falsy), dtype),
        )

    def _binaryexpr(self, node: Any, index: int) -> Term:
        name = str(node.op).rpartition(".")[2]
        left, right = self(node.left), self(node.right)
        if name in _COMPARISONS:
            return compare(_COMPARISONS[name], left, right)
        if name in ("EqValidity", "NotEqValidity"):
            same = numbers.equal_or_both_null(left, right)
            return same if name == "EqValidity" else test("not", same)
        if name in _ARITHMETIC:
            return arithmetic(_ARITHMETIC[name], self._dtype(index), left, right)
        if name not in _LOGIC:
            raise UnsupportedError(f"the operator {name}")
        if left.dtype.is_integer() and not name.startswith("Logical"):
            return arithmetic(f"bit_{_LOGIC[name]}", self._dtype(index), left, right)
        return test(
            "not_equal" if name == "Xor" else _LOGIC[name],
            cast(left, BOOLEAN),
            cast(right, BOOLEAN),
        )

    def _function(self, node: Any, index: int) -> Term:
        function, *options = node.function_data
        family, _, name = str(function).rpartition(".")
        if name == "dynamic_pred":  # It only spares Polars' own top-k some rows.
            return _TRUE
        if name == "IsIn":
            return self._is_in(self(node.input[0]), node.input[1], *options)
        if name in ("Any", "All", "HasNulls", "IsEmpty", "null_count", "quantile"):
            return self._reduction(name, options, node.input, self._dtype(index))
        inputs = [self(argument) for argument in node.input]
        if family == "BooleanFunction":
            return _boolean_function(name, options, inputs)
        if family == "StringFunction":
            return string_function(name, options, inputs, self._dtype(index))
        if family == "TemporalFunction" and name == "Truncate":
            return numbers.truncate(inputs[0], inputs[1].value)
        if family == "TemporalFunction" and not any(options) and len(inputs) == 1:
            return numbers.temporal_part(name, inputs[0], self._dtype(index))
        if family:
            raise UnsupportedError(f"the function {function}")
        return _plain_function(name, options, inputs, lambda: self._dtype(index))

    def _is_in(self, value: Term, index: int, nulls_equal: bool) -> Term:
        node = self._view(index)
        if (
            type(node).__name__ != "Literal"
            or not isinstance(node.dtype, pl.List)
            or node.value is None
        ):
            raise UnsupportedError("is_in of anything but a literal list")
        inner: Any = node.dtype.inner
        members = node.value
        if not isinstance(members, list):
            lists = pl.Series._from_pyseries(members)
            if len(lists) != 1 or lists.has_nulls():
                raise UnsupportedError("is_in of several lists")
            members = lists[0].to_list()
        if dtypes.has_nanoseconds(inner):
            raise UnsupportedError("is_in of times whose nanoseconds Polars does not show")
        known = [member for member in members if member is not None]
        if isinstance(value.dtype, pl.Categorical) and (inner == pl.String or inner == value.dtype):
            codes = {name: code for code, name in enumerate(dtypes.categories(value.dtype))}
            constants = [codes[member] for member in known if member in codes]
        elif (
            not known
            or inner == value.dtype
            or (is_coded(value.dtype) and inner == pl.String)
            or (inner.is_integer() and value.dtype.is_integer())
        ):
            constants = [dtypes.physical(member, value.dtype) for member in known]
        else:
            raise UnsupportedError(f"is_in of {value.dtype} among {inner}")
        found = test("is_in", value, constants=tuple(constants))
        return (
            coalesce(found, _TRUE if len(known) < len(members) else _FALSE)
            if nulls_equal
            else found
        )

    def _window(self, node: Any, _: int) -> Term:
        if node.order_by is not None or node.options.kind != "groups_to_rows" or self._window_keys:
            raise UnsupportedError("a window that is ordered, exploded or nested")
        keys = tuple(self(key) for key in node.partition_by)
        if not keys or any(key.has_aggregate for key in keys):
            raise UnsupportedError("a window over aggregates")
        self._window_keys = keys
        try:
            term = self(node.function)
        finally:
            self._window_keys = ()
        if not term.has_rows:
            raise UnsupportedError("a window of a single value")
        return term

    def _aggregate(
        self, function: str, dtype: pl.DataType, value: Term = _TRUE, parameter: float = 0
    ) -> Term:
        kind = "window" if self._window_keys else "aggregate"
        return call(kind, dtype, value, *self._window_keys, constants=(function, float(parameter)))

    def _len(self, _: Any, index: int) -> Term:
        return cast(self._aggregate("len", INT64), self._dtype(index), numbers.STRICT)

    def _slice(self, node: Any, _: int) -> Term:
        """Polars cuts the columns under `first` and `last` to one row, which changes no result."""
        if (self(node.offset).value, self(node.length).value) != (self._picked_row, 1):
            raise UnsupportedError("the expression Slice")
        return self(node.input)

    def _argument(self, index: int, picked_row: int | None = None) -> tuple[Term, Term | None]:
        """An aggregate's values, and the condition under which it takes one."""
        outer, self._picked_row = self._picked_row, None
        try:
            return self._filtered(index, picked_row)
        finally:
            self._picked_row = outer

    def _filtered(self, index: int, picked_row: int | None) -> tuple[Term, Term | None]:
        node = self._view(index)
        if type(node).__name__ == "Filter":
            value, kept = self(node.input), self(node.by)
        elif type(node).__name__ == "Function" and node.function_data[0] == "drop_nulls":
            value = self(node.input[0])
            kept = is_not_null(value)
        else:
            self._picked_row = picked_row
            value, kept = self(index), None
        if not value.has_rows or (self._window_keys and value.has_aggregate):
            raise UnsupportedError("an aggregate of a single value, or of another in a window")
        return value, kept

    def _agg(self, node: Any, index: int) -> Term:
        name, dtype = node.name, self._dtype(index)
        whole, kept = self._argument(node.arguments[0], {"first": 0, "last": -1}.get(name))
        drops_nulls = kept is is_not_null(whole)
        value = whole if kept is None or drops_nulls else null_unless(kept, whole)
        is_number = value.dtype.is_numeric() or value.dtype == BOOLEAN
        if name == "count" and node.options:
            counted = self._aggregate("sum", INT64, kept) if kept else self._aggregate("len", INT64)
            return cast(counted, dtype, numbers.STRICT)
        if name == "count" or (name == "n_unique" and (drops_nulls or kept is None)):
            return cast(
                self._aggregate(name, INT64, value, name == "n_unique" and drops_nulls),
                dtype,
                numbers.STRICT,
            )
        if name == "sum" and (is_number or isinstance(dtype, pl.Duration)):
            total = self._sum(value, dtype)
            has_values = compare(
                "greater", self._aggregate("count", INT64, value), literal(0, INT64)
            )
            return null_unless(has_values, total) if node.options else total
        if name in ("mean", "median", "std", "var") and is_number and dtype.is_float():
            parameter = 0.5 if name == "median" else node.options or 0
            return cast(
                self._aggregate(name.replace("median", "quantile"), FLOAT64, value, parameter),
                dtype,
            )
        if name in ("min", "max") and not isinstance(dtype, pl.Categorical):
            return self._aggregate(f"nan_{name}" if node.options else name, dtype, value)
        if name in _PICKS and (kept is None or drops_nulls):
            return self._aggregate(
                name.split("_")[0] + "_valid" if drops_nulls else _PICKS[name], dtype, value
            )
        if name == "item" and self._has_one_row and kept is None:
            return self._aggregate("first", dtype, value)
        raise UnsupportedError(
            f"the aggregate {name} of {value.dtype}" + " with a filter" * (kept is not None)
        )

    def _sum(self, value: Term, dtype: pl.DataType) -> Term:
        if isinstance(value.dtype, pl.Decimal):
            return cast(
                self._aggregate("sum", pl.Decimal(38, value.dtype.scale), value),
                dtype,
                numbers.STRICT,
            )
        if dtype.is_float():
            return cast(self._aggregate("sum", FLOAT64, value), dtype)
        return numbers.retyped(
            self._aggregate("sum", dtype if dtype == pl.UInt64 else INT64, value), dtype
        )

    def _reduction(
        self, name: str, options: list[Any], inputs: list[int], dtype: pl.DataType
    ) -> Term:
        value, kept = self._argument(inputs[0])
        if kept is not None:
            raise UnsupportedError(f"the aggregate {name} with a filter")
        if name == "quantile":
            share = self(inputs[1]).value
            if (
                options[0] not in ("linear", "nearest")
                or not dtype.is_float()
                or share is None
                or not 0 <= share <= 1
            ):
                raise UnsupportedError(f"the {options[0]} quantile {share} of {value.dtype}")
            return cast(
                self._aggregate(
                    "quantile" if options[0] == "linear" else "nearest_quantile",
                    FLOAT64,
                    value,
                    share,
                ),
                dtype,
            )
        if name == "IsEmpty":
            count = (
                self._aggregate("count", INT64, value)
                if options[0]
                else self._aggregate("len", INT64)
            )
            return compare("equal", count, literal(0, INT64))
        nulls = call(
            "subtract", INT64, self._aggregate("len", INT64), self._aggregate("count", INT64, value)
        )
        has_nulls = compare("greater", nulls, literal(0, INT64))
        if name in ("null_count", "HasNulls"):
            return has_nulls if name == "HasNulls" else cast(nulls, dtype, numbers.STRICT)
        known = coalesce(
            self._aggregate("max" if name == "Any" else "min", BOOLEAN, value),
            _FALSE if name == "Any" else _TRUE,
        )
        is_settled = known if name == "Any" else test("not", known)
        return (
            known
            if options[0]
            else null_unless(test("or", is_settled, test("not", has_nulls)), known)
        )


def _boolean_function(name: str, options: list[Any], inputs: list[Term]) -> Term:
    value = inputs[0]
    if name in ("IsNull", "IsNotNull"):
        return test("is_null", value) if name == "IsNull" else is_not_null(value)
    if name == "Not":
        return test("not", value)
    if name in ("IsNan", "IsNotNan"):
        return numbers.is_nan(value) if name == "IsNan" else test("not", numbers.is_nan(value))
    if name in ("IsFinite", "IsInfinite") and value.dtype.is_float():
        return test(
            "less" if name == "IsFinite" else "equal",
            call("abs", value.dtype, value),
            literal(math.inf, value.dtype),
        )
    if name == "IsBetween":
        above = compare(
            "greater_equal" if options[0] in ("both", "left") else "greater", value, inputs[1]
        )
        return test(
            "and",
            above,
            compare("less_equal" if options[0] in ("both", "right") else "less", value, inputs[2]),
        )
    if name in ("AllHorizontal", "AnyHorizontal"):
        return balanced(
            functools.partial(test, "and" if name == "AllHorizontal" else "or"),
            [cast(term, BOOLEAN) for term in inputs],
        )
    raise UnsupportedError(f"the function {name}")


def _fused(kind: str, dtype: pl.DataType, a: Term, b: Term, c: Term) -> Term:
    """Polars saves a pass by these, but still rounds twice."""
    if kind == "fsm":
        return arithmetic("subtract", dtype, a, arithmetic("multiply", dtype, b, c))
    return arithmetic(
        "add" if kind == "fma" else "subtract", dtype, arithmetic("multiply", dtype, a, b), c
    )


def _better(beats: str, a: Term, b: Term) -> Term:
    return choose(compare(beats, b, a), b, coalesce(a, b))


def _plain_function(
    name: str, options: list[Any], inputs: list[Term], result: Callable[[], pl.DataType]
) -> Term:
    if name in _NAMED_ARITHMETIC:
        return arithmetic(_NAMED_ARITHMETIC[name], result(), *inputs)
    if name == "fused" and options[0] in ("fma", "fms", "fsm"):
        return _fused(options[0], result(), *inputs)
    if name in ("min_horizontal", "max_horizontal") and result().is_integer():
        beats = "less" if name == "min_horizontal" else "greater"
        return balanced(
            functools.partial(_better, beats), [cast(term, result()) for term in inputs]
        )
    if name in ("fill_null", "coalesce"):
        return balanced(coalesce, [cast(term, result()) for term in inputs])
    if name in ("negate", "abs", "pow"):
        is_span = name != "pow" and isinstance(inputs[0].dtype, pl.Duration)
        if not (inputs[0].dtype.is_numeric() or is_span):
            raise UnsupportedError(f"the function {name} of {inputs[0].dtype}")
    if name in ("negate", "abs"):
        return call(name, result(), inputs[0])
    if name in ("floor", "ceil") and inputs[0].dtype.is_integer():
        return inputs[0]
    if name in ("floor", "ceil", "sqrt", "exp"):
        return call(name, result(), cast(inputs[0], result()))
    if name == "log" and inputs[1].value == math.e:
        return call(name, result(), cast(inputs[0], result()))
    if name == "clip" and options == [True, True] and result().is_integer():
        value, low, high = inputs[0], *(cast(end, result(), numbers.STRICT) for end in inputs[1:])
        if inputs[1].is_literal and inputs[2].is_literal:
            below, above = compare("less", value, low), compare("greater", value, high)
            return choose(below, low, choose(above, high, value))
    if name == "pow":
        return numbers.power(inputs[0], inputs[1], result())
    if name == "round":
        return numbers.round_number(inputs[0], options[0], options[1], result())
    if name == "sum_horizontal" and (result().is_integer() or result().is_float()):
        dtype = result()
        zero = literal(0.0 if dtype.is_float() else 0, dtype)
        terms = [
            coalesce(cast(term, dtype), zero) if options[0] else cast(term, dtype)
            for term in inputs
        ]
        return functools.reduce(functools.partial(call, "add", dtype), terms)
    raise UnsupportedError(f"the function {name}")
