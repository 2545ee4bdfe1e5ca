"""Seeded random queries over awkward data, with Polars as the oracle.

`python random_queries.py FIRST COUNT [TARGET [EXPRESSIONS]]` runs those seeds, and prints any that
disagree.
"""

import datetime
import math
import operator
import random
import sys
import warnings
from collections import Counter
from decimal import Decimal

import polars as pl
from polars.testing import assert_frame_equal

from sunward import tables

WORDS = [
    *(
        "",
        "a",
        "A",
        "ab",
        "a\0",
        "abc",
        "b%c",
        "a_c",
        "x\ny",
        "seven77",
        "eight888",
        "twelve bytes",
    ),
    *("thirteen byte", "thirteen bytf", "a rather long string, special for its requests"),
    *(
        "a rather long string, special\nfor its requests",
        "héllo",
        "Straße",
        "ΟΔΟΣ ΣΑΣ.",
        "İi",
        "日本語のテキスト🙂",
    ),
]
PARTS = ["", "a", "b", "c", "%", "_", "é", "special", "requests", "thirteen", "本", "byte", "\n"]
COLORS = pl.Enum(["red", "green", "a rather long blue"])
INTEGERS = [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64]
TYPES = [
    *INTEGERS,
    *(
        pl.Int64,
        pl.Int64,
        pl.Int32,
        pl.Float32,
        pl.Float64,
        pl.Float64,
        pl.Boolean,
        pl.String,
        pl.String,
    ),
    *(
        pl.Decimal(10, 2),
        pl.Decimal(18, 0),
        pl.Decimal(38, 4),
        pl.Date,
        pl.Datetime("us"),
        pl.Datetime("ns"),
    ),
    *(pl.Duration("us"), pl.Time, pl.Categorical, COLORS),
]
TYPES = [dtype() if isinstance(dtype, type) else dtype for dtype in TYPES]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def value_of(r, dtype, spread):
    """Floats are multiples of a quarter, so that their sums do not depend on the order."""
    is_odd = r.random() < 0.08
    small = r.randint(-spread, spread)
    if dtype.is_integer():
        low, high = (
            pl.select(low=dtype.min(), high=dtype.max()).row(0)
            if is_odd or spread > 99
            else (0, 99)
        )
        if is_odd:
            return r.choice([low, high, low + 1, high - 1, r.randint(low, high)])
        return min(max(small if dtype.is_signed_integer() else abs(small), -high), high)
    if dtype.is_float():
        return (
            r.choice([math.nan, math.inf, -math.inf, -0.0, 0.0]) if is_odd else small % 64 / 4 - 3
        )
    if dtype.is_decimal():
        units = (
            r.randint(-(10 ** min(dtype.precision, 27)) + 1, 10 ** min(dtype.precision, 27) - 1)
            if is_odd
            else small * 25
        )
        return Decimal(f"{units}e-{dtype.scale}")
    if dtype == pl.Boolean:
        return r.random() < 0.5
    if dtype == COLORS:
        return r.choice(list(COLORS.categories))
    if dtype in (pl.String, pl.Categorical):
        return r.choice(WORDS[: spread + 2]) + (str(small) if spread > 99 else "")
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(
        days=small * 11 % 60000 - 9000 * is_odd, seconds=small * 977, microseconds=small
    )
    if dtype == pl.Duration:
        return moment - datetime.datetime(1980, 1, 1)
    return moment.date() if dtype == pl.Date else moment.time() if dtype == pl.Time else moment


def series_of(r, dtype, rows):
    spread = r.choice([1, 3, 20, 20, 5000])
    nulls = r.choice([0, 0, 0.1, 0.5, 1 if r.random() < 0.2 else 0])
    pool = [
        None if r.random() < nulls else value_of(r, dtype, spread)
        for _ in range(min(rows, 300) + 1)
    ]
    series = pl.Series(pool, dtype=dtype).sample(
        rows + 3, with_replacement=True, seed=r.getrandbits(32)
    )
    if dtype == pl.Int64 and r.random() < 0.4:
        series = pl.int_range(rows + 3, eager=True) // r.choice([1, 3]) * r.choice([1, 7, 10**10])
        series = series if r.random() < 0.6 else series.shuffle(r.getrandbits(32))
    series = series.slice(r.randint(0, 3), rows)
    cut = r.randint(0, rows)
    return pl.concat([series[:cut], series[cut:]], rechunk=False) if r.random() < 0.4 else series


class Writer:
    """Adds operators to a query, and knows whether Polars promises the order of its rows."""

    def __init__(self, seed):
        self.r = r = random.Random(seed)
        self.rows = r.choice(
            [0, 1, 2, 9, 70, 70, 600, 600, 5000, 5000, 90000 if seed % 8 == 0 else 30]
        )
        self.query = self.frame([r.choice(TYPES) for _ in range(r.randint(2, 6))], self.rows, "c")
        self.is_ordered, self.is_last, self.names = True, False, 0
        steps = [
            self.filter,
            self.compute,
            self.compute,
            self.group,
            self.group,
            self.reduce,
            self.join,
            self.join,
        ]
        steps += [self.sort, self.top, self.unique, self.union, self.slice, self.window]
        count = r.randint(1, 4)
        for step in range(count):
            self.is_last = step == count - 1
            self.schema = dict(self.query.collect_schema())
            r.choice(steps)()

    def frame(self, types, rows, prefix):
        return pl.LazyFrame(
            {f"{prefix}{i}": series_of(self.r, dtype, rows) for i, dtype in enumerate(types)}
        )

    def name(self):
        self.names += 1
        return f"n{self.names}"

    def some(self, most=3):
        return self.r.sample(list(self.schema), self.r.randint(1, min(most, len(self.schema))))

    def constant(self, dtype):
        return pl.lit(
            value_of(self.r, dtype, 20), pl.String if dtype in (pl.Categorical, COLORS) else dtype
        )

    def operand(self, dtype):
        alike = [name for name, own in self.schema.items() if own == dtype]
        return (
            pl.col(self.r.choice(alike))
            if alike and self.r.random() < 0.6
            else self.constant(dtype)
        )

    def dtype_of(self, expression):
        return self.query.select(x=expression).collect_schema()["x"]

    def value(self, depth=2):
        r = self.r
        if depth == 0 or r.random() < 0.25:
            return pl.col(r.choice(list(self.schema)))
        x = self.value(depth - 1)
        dtype = self.dtype_of(x)
        y = self.operand(dtype)
        choices = [lambda: self.predicate(depth - 1)]
        if dtype not in (pl.Categorical, COLORS):
            choices += [
                lambda: x.fill_null(y),
                lambda: pl.when(self.predicate(0)).then(x).otherwise(r.choice([y, None])),
            ]
        return r.choice(choices + self.functions(x, y, dtype) * 2)()

    def functions(self, x, y, dtype):
        r = self.r
        basic = [
            lambda: x + y,
            lambda: x - y,
            lambda: y * x,
            x.abs,
            lambda: x * x + y,
            lambda: x - x * y,
            lambda: x * y - x,
        ]
        if dtype.is_integer():
            target = r.choice(INTEGERS)
            return [
                *basic,
                lambda: x // y,
                lambda: x % y,
                lambda: x & y,
                lambda: x ^ y,
                lambda: pl.max_horizontal(x, y),
                lambda: x.clip(1, 9),
                lambda: x.cast(target, strict=r.random() < 0.1),
                lambda: x.cast(target, wrap_numerical=True),
                lambda: x.cast(pl.String),
                lambda: x.cast(pl.Decimal(12, 3), strict=False),
                lambda: x.cast(pl.Boolean),
                *[lambda: x / y, lambda: x.cast(pl.Float32)] * self.is_last,
            ]
        if dtype.is_float():
            inexact = [
                lambda: x / y,
                x.sqrt,
                lambda: x // y,
                lambda: x % y,
                lambda: (x / y).round(2),
                lambda: x**2,
            ]
            return [
                *basic,
                x.neg,
                x.floor,
                x.ceil,
                x.round,
                x.is_nan,
                x.is_finite,
                lambda: x.cast(pl.Int8, strict=False),
                *inexact * self.is_last,
            ]
        if dtype.is_decimal():
            return [
                *basic,
                x.neg,
                lambda: x * Decimal("0.125"),
                lambda: x + 1,
                lambda: x / Decimal("0.7"),
                lambda: x.round(1),
                lambda: x.cast(pl.Decimal(9, 1), strict=False),
                lambda: x.cast(pl.Int32, strict=False),
                lambda: x > 0.25,
                lambda: x <= 0.1,
                lambda: x >= Decimal("0.251"),
                *[lambda: x.cast(pl.Float64), lambda: x / y] * self.is_last,
            ]
        if dtype == pl.String:
            return [
                x.str.to_uppercase,
                x.str.to_lowercase,
                x.str.len_chars,
                x.str.len_bytes,
                lambda: pl.concat_str(x, y, ignore_nulls=True),
                lambda: x + y,
                lambda: x.str.slice(r.randint(-15, 15), r.choice([None, 0, 1, 3, 14])),
                lambda: x.str.head(r.randint(0, 14)),
                lambda: x.str.tail(r.randint(-3, 14)),
            ]
        if dtype == pl.Date:
            return [
                x.dt.year,
                x.dt.month,
                x.dt.day,
                x.dt.quarter,
                lambda: x.dt.truncate(r.choice(["1d", "5d", "1mo"])),
                x.dt.weekday,
                lambda: x - y,
                lambda: x + datetime.timedelta(days=r.randint(-9, 9), hours=r.choice([0, 5])),
                lambda: x.cast(pl.Datetime("us")),
            ]
        if dtype == pl.Datetime:
            return [
                x.dt.year,
                x.dt.date,
                x.dt.hour,
                x.dt.minute,
                x.dt.second,
                x.dt.weekday,
                lambda: x - y,
                lambda: x.cast(pl.Datetime("ms")),
                lambda: x.dt.truncate(r.choice(["7s", "15m", "1h", "3d", "1mo"])),
                lambda: x.cast(pl.Int64),
            ]
        if dtype == pl.Duration:
            return [x.dt.total_days, x.dt.total_seconds, lambda: x + x]
        if dtype == pl.Boolean:
            return [x.not_, lambda: x ^ y, lambda: x.cast(pl.Int8)]
        return [x.dt.hour] if dtype == pl.Time else [lambda: x.cast(pl.String)]

    def predicate(self, depth=2):
        r = self.r
        if depth > 0 and r.random() < 0.5:
            a, b = self.predicate(depth - 1), self.predicate(depth - 1)
            return r.choice([a & b, a & b, a | b, ~a])
        x = self.value(depth)
        dtype = self.dtype_of(x)
        y = self.operand(dtype)
        choices = [r.choice(COMPARISONS)(x, y)] * 4 + [
            x.is_null(),
            x.is_not_null(),
            x.eq_missing(y),
        ]
        if dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Categorical):
            members = pl.Series(
                [value_of(r, dtype, 20) for _ in range(r.choice([0, 2, 20, 70]))]
                + [None] * r.randint(0, 1),
                dtype=pl.String if dtype == pl.Categorical else dtype,
            )
            choices += [
                x.is_in(members.implode(), nulls_equal=r.random() < 0.3),
                x.is_between(y, self.constant(dtype), r.choice(["both", "left", "right", "none"])),
            ]
        if dtype == pl.String:
            a, b = r.choice(PARTS), r.choice(PARTS[:-1])
            regex = (
                r.choice(["", "(?s)"])
                + r.choice(["", "^"])
                + a.strip()
                + r.choice([".*", ".", "|", "..*"])
                + b
                + r.choice(["", "$"])
            )
            choices += [
                x.str.starts_with(a),
                x.str.ends_with(a),
                x.str.contains(a, literal=True),
                x.str.contains(regex),
                x.str.contains(regex),
                x.str.contains("(?i)SS|a.C"),
            ]
        return r.choice(choices)

    def aggregate(self):
        r = self.r
        was_last, self.is_last = self.is_last, False
        x = self.value(1)
        self.is_last = was_last
        dtype = self.dtype_of(x)
        choices = [pl.len(), x.count(), x.n_unique(), x.drop_nulls().n_unique(), x.null_count()]
        if dtype != pl.Categorical:
            choices += [x.min(), x.max()] * 2
        if self.is_ordered:
            choices += [x.first(), x.last(), x.drop_nulls().first()]
        if dtype.is_numeric() or dtype == pl.Boolean:
            choices += [x.sum(), x.sum(), x.sum(), x.filter(self.predicate(0)).sum()]
        if dtype == pl.Boolean:
            choices += [x.any(), x.all(ignore_nulls=False), x.any(ignore_nulls=False)]
        if dtype.is_float():
            choices += [x.nan_max(), x.nan_min()]
        # Sums of huge integers as floats depend on their order by more than any tolerance.
        if self.is_last and (
            dtype.is_float() or dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt32, pl.Decimal(10, 2))
        ):
            choices += [x.mean(), x.mean(), x.std(), x.var(ddof=0), x.median()]
            choices += [x.quantile(0.3), x.quantile(0.7, "linear")] * (not dtype.is_decimal())
        return r.choice(choices).alias(self.name())

    def filter(self):
        self.query = self.query.filter(self.predicate())

    def compute(self):
        self.query = self.query.with_columns(
            self.value().alias(self.name()) for _ in range(self.r.randint(1, 3))
        )

    def group(self):
        keeps_order = self.is_ordered and self.r.random() < 0.4
        aggregates = [self.aggregate() for _ in range(self.r.randint(0, 4))]
        self.query = self.query.group_by(self.some(), maintain_order=keeps_order).agg(aggregates)
        self.is_ordered = keeps_order

    def reduce(self):
        self.query = self.query.select(self.aggregate() for _ in range(3))
        self.is_ordered = True

    def window(self):
        aggregate = self.aggregate()
        self.query = self.query.with_columns(
            aggregate.over(self.some(2)) if self.r.random() < 0.6 else aggregate
        )

    def join(self):
        r = self.r
        keys = self.some(2)
        how = r.choice(["inner", "inner", "left", "right", "full", "semi", "anti", "cross"])
        rows = r.choice(
            [0, 1, 8]
            if how == "cross" or self.rows > 20000
            else [0, 3, 40]
            if self.rows > 600
            else [0, 3, 40, 3000]
        )
        if how in ("semi", "anti"):
            rows = r.choice([rows, 30000])
        self.rows *= 1 if how in ("semi", "anti") else max(rows // 2, 1)
        prefix = self.name() + "r"
        other = self.frame([*(self.schema[key] for key in keys), r.choice(TYPES)], rows, prefix)
        orders = {
            "inner": "left_right",
            "left": "left_right",
            "cross": "left_right",
            "right": "right_left",
            "semi": "left",
            "anti": "left",
        }
        order = orders.get(how, "none") if self.is_ordered and r.random() < 0.4 else "none"
        options = {
            "left_on": keys,
            "right_on": [f"{prefix}{i}" for i in range(len(keys))],
            "nulls_equal": r.random() < 0.3,
        }
        if how in ("inner", "left", "right", "full"):
            options["coalesce"] = r.choice([None, True, False])
        self.query = self.query.join(
            other, how=how, maintain_order=order, **{} if how == "cross" else options
        )
        self.is_ordered = order != "none"

    def sort(self):
        keys = self.some() if self.is_ordered else self.some(1) + list(self.schema)
        keys = list(dict.fromkeys(keys))
        flags = {
            option: [self.r.random() < 0.5 for _ in keys] for option in ("descending", "nulls_last")
        }
        self.query = self.query.sort(keys, maintain_order=True, **flags)
        self.is_ordered = True

    def top(self):
        self.sort()
        self.query = self.query.head(self.r.choice([0, 1, 5, 100]))

    def unique(self):
        keep = self.r.choice(["first", "last", "none"]) if self.is_ordered else "none"
        keeps_order = self.is_ordered and self.r.random() < 0.6
        self.query = self.query.unique(self.some(), keep=keep, maintain_order=keeps_order)
        self.is_ordered = keeps_order

    def union(self):
        self.query = pl.concat([self.query.filter(self.predicate(1)), self.query])

    def slice(self):
        if self.is_ordered:
            self.query = self.query.with_row_index(self.name(), self.r.randint(0, 2)).slice(
                self.r.randint(-80, 80), self.r.choice([0, 3, 4000, None])
            )


def assert_same(ours, theirs, is_ordered):
    assert ours.schema == theirs.schema
    assert ours.height == theirs.height
    if not is_ordered:
        keys = [name for name, dtype in ours.schema.items() if not dtype.is_float()]
        keys += [
            pl.col(name).cast(pl.Float32).round_sig_figs(4)
            for name, dtype in ours.schema.items()
            if dtype.is_float()
        ]
        ours, theirs = (
            frame.sort(*keys, *[pl.col(n).alias(f"{n} exactly") for n in frame.columns])
            for frame in (ours, theirs)
        )
    for name, dtype in ours.schema.items():
        tolerance = 1e-4 if dtype == pl.Float32 else 1e-9
        assert_frame_equal(
            ours.select(name), theirs.select(name), rel_tol=tolerance, abs_tol=tolerance
        )


def outcome(seed, target="cpu", expressions=None):
    """Raises if Sunward disagrees with both of Polars' engines, which may differ themselves."""
    writer = Writer(seed)
    r = writer.r
    engine = tables.Engine(
        raise_on_fail=target == "cpu",
        target=target,
        threads=r.choice([1, 2, 2, 3, 6]),
        join=r.choice([None, None, None, "direct", "ranked", "hashed", "partitioned", "merged"]),
        group_by=r.choice([None, None, None, "hashed", "partitioned", "sorted"]),
        payloads=r.choice([None, "early", "late", "late"]),
        sort=r.choice([None, None, "packed", "prefix", "top-k"]),
        expressions=expressions,
    )
    try:
        with warnings.catch_warnings(action="ignore", category=tables.FallbackWarning):
            ours = writer.query.collect(engine=engine)
        if engine.report.lacks:
            return f"unsupported: {engine.report.lacks}"
    except tables.UnsupportedError as error:
        return f"unsupported: {error}"
    except pl.exceptions.PolarsError as error:
        ours = error
    failure = None
    for name in ("in-memory", "streaming"):
        try:
            theirs = writer.query.collect(engine=name)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return "both refuse" if isinstance(ours, Exception) else "only Polars refuses"
        try:
            if isinstance(ours, Exception):
                raise AssertionError(f"only Sunward refuses: {ours}")
            assert_same(ours, theirs, writer.is_ordered)
            if any(one.variant == "fused" for one in engine.report.operators):
                return "agree, with a fused kernel" if expressions else "agree"
            return "agree, with the CPU's help" if engine.report.on_cpu else "agree"
        except AssertionError as error:
            failure = failure or error
    raise AssertionError(f"seed {seed}: {failure}\n{writer.query.explain(optimized=False)}")


def main():
    first, count = map(int, sys.argv[1:3])
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcomes[outcome(seed, *sys.argv[3:])] += 1
        except Exception as error:
            outcomes["disagree"] += 1
            print(seed, type(error).__name__, error, flush=True)
    print(*outcomes.most_common(), sep="\n")


if __name__ == "__main__":
    main()
