"""Fused expressions, against the interpreter and Polars."""

import itertools
import json
import math
import os
import sys
from decimal import Decimal

import polars as pl
import pytest
from polars import col

from sunward import tables
from support import output_of

A, B = col("a"), col("b")
FLOATS = [0.0, -0.0, 0.1, -2.5, 3.5, 1 / 3, 1e30, 5e-324, math.inf, -math.inf, math.nan, None]
MONEY = [*map(Decimal, ["0", "0.05", "-0.15", "0.50", "2.50", "-99999.99"]), None]
COMPARISONS = [A < B, A <= B, A == B, A != B, A > B, A >= B]
LOGIC = [(A > 0) & (B > 0), (A > 0) | ~(B > 0), A.fill_null(B), pl.when(A < B).then(A)]
OF_FLOATS = [
    *(A * B + A, A * A - B * B, A / B, A / 3, A // B, A % B, -A, A * -0.0, A.abs().sqrt()),
    *(A.floor(), A.ceil(), A.round(), A.round(1), A.cast(pl.Float32) * 3, A.is_nan()),
    (A > B).cast(pl.Float64),
]
OF_INTEGERS = [
    *(A * B + A, A - B, (A & B) ^ (A | 5), A.abs(), A // 7, A % 7, A // B + 1, A / B),
    *(A.cast(pl.Int8, wrap_numerical=True), A.cast(pl.Float32), A.is_in([1, 7]), A.clip(1, 9)),
]
OF_DECIMALS = [
    *(A * B, A * (1 - B) + A, A - Decimal("0.125"), -A, A.abs(), A.cast(pl.Float64)),
    *(A.cast(pl.Decimal(12, 4)), A.is_between(0, 1)),
]


def pairs(values, dtype):
    return pl.DataFrame(
        list(itertools.product(values, values)), {"a": dtype, "b": dtype}, orient="row"
    )


def integers(dtype):
    low, high = pl.select(low=dtype.min(), high=dtype.max()).row(0)
    return [low, low + 1, max(low, -8), 0, 1, 7, high - 1, high, None]


def fused(frame, outputs):
    """Gives the report's row, once all three agree. `repr` tells the zeros apart."""
    query = frame.lazy().select(own.alias(str(i)) for i, own in enumerate(outputs))
    engine = tables.Engine(True, expressions="fused", threads=1)
    ours = query.collect(engine=engine)
    for other in tables.Engine(True, expressions="interpreted"), "in-memory":
        theirs = query.collect(engine=other)
        assert ours.schema == theirs.schema
        for output, mine, expected in zip(outputs, ours, theirs, strict=True):
            assert list(map(repr, mine)) == list(map(repr, expected)), (output, other)
    return next(one for one in engine.report.operators if one.name == "expressions")


def in_full(*case):
    return pytest.param(*case, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("dtype", "values", "outputs"),
    [
        (pl.Float64, FLOATS, OF_FLOATS),
        (pl.Int64, integers(pl.Int64), OF_INTEGERS),
        (pl.Decimal(9, 2), MONEY, OF_DECIMALS),
        in_full(pl.Float64, FLOATS[:-1], OF_FLOATS),
        in_full(pl.Float32, FLOATS, OF_FLOATS),
        *(in_full(own, integers(own), OF_INTEGERS) for own in (pl.Int8, pl.Int32, pl.UInt16)),
    ],
)
def test_a_kernel_has_the_interpreters_bits(dtype, values, outputs):
    report = fused(pairs(values, dtype), outputs + COMPARISONS + LOGIC)
    assert report.variant == "fused" and "interpreter" not in report.statistics


@pytest.mark.parametrize(
    ("dtype", "large", "output"),
    [
        (pl.Decimal(38, 2), Decimal(10**15), A * B + A),
        (pl.Decimal(38, 2), Decimal(10**17), A * B + A),
        (pl.Int64, 300, pl.when(A < 100).then(A.cast(pl.Int8))),
        in_full(pl.UInt64, 2**62, A * 3 - B),
        in_full(pl.Float64, math.nan, (A * 2).cast(pl.Int32, strict=False)),
    ],
)
def test_a_batch_that_a_kernel_cannot_do_goes_to_the_interpreter(dtype, large, output):
    frame = pl.DataFrame({"a": pl.Series([3] * 30_000 + [large], dtype=dtype, strict=False)})
    report = fused(frame.with_columns(b="a"), [output])
    assert report.variant == "fused" and "need the interpreter" in report.statistics


def test_a_fused_cast_still_fails():
    engine = tables.Engine(True, expressions="fused")
    with pytest.raises(tables.BadValueError, match="300"):
        tables.select(pl.DataFrame({"a": [1, 299]}), (A + 1).cast(pl.Int8), engine=engine)


#: Repeats one query, with a new literal each time, until its report has the given words.
SESSION = """
import json, sys, time
import polars as pl
from sunward import tables

frame = pl.LazyFrame({"a": pl.int_range(400_000, eager=True)})
engine, seen, deadline = tables.Engine(True, threads=1), [], time.monotonic() + 120
while not (seen and sys.argv[1] in seen[-1]) and time.monotonic() < deadline:
    query = frame.select(((pl.col("a") + len(seen) + 1) // 7 % 1000).sum())
    assert query.collect(engine=engine).item() == query.collect().item()
    seen += [one.statistics for one in engine.report.operators if one.name == "expressions"]
print(json.dumps(seen))
"""


def session(until, folder, **variables):
    (folder / "tmp").mkdir(exist_ok=True)
    places = {"SUNWARD_HOME": str(folder), "TMPDIR": str(folder / "tmp")}
    seen = json.loads(
        output_of(sys.executable, "-c", SESSION, until, env=os.environ | places | variables)
    )
    assert until in seen[-1]
    return seen


def test_a_kernel_is_compiled_in_the_background_and_kept(tmp_path):
    session("being compiled", tmp_path)  # It exits at once, and leaves nothing half done.
    assert len(list(tmp_path.rglob("expressions/*.so"))) == 1
    assert not list((tmp_path / "tmp").iterdir())
    session("ns fused", tmp_path, SUNWARD_CXX="no-such-compiler")


@pytest.mark.full
def test_without_a_compiler_the_report_says_so(tmp_path):
    assert "no-such-compiler" in session("no kernel", tmp_path, SUNWARD_CXX="no-such-compiler")[-1]
