"""Races the table operators' own choice of variant against each fixed one."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from polars import col

from sunward import tables
from turns import best_of, interleaved, speed

Cases = Iterator[tuple[str, pl.LazyFrame]]
SPACINGS = ("dense", 1, 1), ("gapped", 40, 4), ("sparse", 10**9 + 7, 1)


def swept_keys(rows: int) -> Iterator[tuple[int, str, Any]]:
    for count in (1000, 100_000, rows // 2):
        rng = np.random.default_rng(count)
        uniform = rng.integers(0, count, rows)
        zipf = rng.permutation(count)[(count ** rng.random(rows)).astype(np.int64) - 1]
        for order, keys in ("uniform", uniform), ("skewed", zipf), ("sorted", np.sort(uniform)):
            yield count, order, keys


def keyed_frames(rows: int) -> Iterator[tuple[str, pl.LazyFrame, Any]]:
    """Also gives all the keys that there may be, which are in order if the frame's are."""
    for count, order, keys in swept_keys(rows):
        shuffled = np.random.default_rng(1).permutation(count)
        each = np.arange(count) if order == "sorted" else shuffled
        for spacing, step, width in SPACINGS:
            frame = pl.LazyFrame({"k": keys * step, **{f"v{i}": keys + i for i in range(width)}})
            yield f"{count:8} keys, {order:7}, {spacing:6}, {width} wide", frame, each * step


def joins(rows: int) -> Cases:
    for label, frame, keys in keyed_frames(rows):
        other = pl.LazyFrame({"k": keys, "w": keys + 1})
        yield label, frame.join(other, on="k").select(pl.all().sum())


def groups(rows: int) -> Cases:
    for label, frame, _ in keyed_frames(rows):
        yield label, frame.group_by("k").agg(pl.all().sum()).select(pl.all().max())


def payloads(rows: int) -> Cases:
    """The indexed side is filtered, or comes in chunks as from a file. Otherwise it is in place."""
    rng, count = np.random.default_rng(0), rows // 4
    for width, form in itertools.product((1, 8), ("chunked", "filtered")):
        keys = rng.permutation(count * (4 if form == "filtered" else 1))
        values = {f"w{i}": keys + i for i in range(width)}
        whole = pl.DataFrame({"k": keys, "kept": keys < count} | values)
        chunks = pl.concat(whole.iter_slices(1 << 16), rechunk=False)
        build = whole.lazy().filter("kept") if form == "filtered" else chunks.lazy()
        for rate in (0.01, 0.1, 0.5, 1, 4):
            probe = pl.LazyFrame({"k": rng.integers(0, int(rows / rate), rows)})
            label = f"{rate:4} pairs a row, {width} wide, {form:8}"
            yield label, probe.join(build.drop("kept"), on="k").select(pl.all().sum())


def sorts(rows: int) -> Cases:
    """By swept keys as numbers (a) or strings (s), narrow numbers (b, c), and floats (f)."""
    rng = np.random.default_rng(0)
    rest = {"b": rng.integers(0, 100, rows), "c": rng.integers(0, 100, rows), "f": rng.random(rows)}
    for count, order, keys in swept_keys(rows):
        frame = pl.DataFrame({"a": keys, **rest}).with_columns(s=col("a").cast(pl.String)).lazy()
        limits = {"abc": rows, "sb": rows, "fab": rows, "af": rows // 100, "ab": rows // 5}
        for by, limit in limits.items():
            query = frame.sort(*by, maintain_order=True).select("c")
            label = f"{count:8} keys, {order:7}, by {by:3}, {limit:8} kept"
            yield label, query if limit == rows else query.head(limit)


def expressions(rows: int) -> Cases:
    rng = np.random.default_rng(0)
    numbers = pl.DataFrame({name: rng.integers(1, 10**5, rows) for name in "abc"})
    a, b, c = col("a"), col("b"), col("c")
    formulas = {
        "short": a * b + c,
        "long": (a + 1) * (b - 2) + (a - b) * (c + 3) - (c - a) * 4,
        "branches": pl.when(a < b).then(a * 2).when(b < c).then(b - c).otherwise(c + 1),
    }
    types: list[pl.DataType] = [pl.Int32(), pl.Float64(), pl.Decimal(15, 2)]
    for dtype, nulls in itertools.product(types, (0, 10)):
        frame = numbers.with_columns(pl.when(b > 1000 * nulls).then(a)).cast(dtype).lazy()
        for name, formula in formulas.items():
            yield f"{str(dtype)[:7]:7}, {name:8}, {nulls:2}% nulls", frame.select(formula.sum())


class Sweep(NamedTuple):
    cases: Callable[[int], Cases]
    #: Those that run on all data, and so could be a fixed choice.
    fixed: list[str]
    #: These give way to another where they cannot run.
    special: list[str]


SWEEPS = {
    "join": Sweep(joins, ["hashed", "partitioned"], ["direct", "ranked", "merged"]),
    "payloads": Sweep(payloads, ["early", "late"], []),
    "group_by": Sweep(groups, ["hashed", "partitioned"], ["direct", "sorted"]),
    "sort": Sweep(sorts, ["packed", "prefix"], ["top-k"]),
    "expressions": Sweep(expressions, ["interpreted", "fused"], []),
}


class Outcome(NamedTuple):
    seconds: dict[str, float]
    #: The choice's time over the best variant's, and over its own.
    behind: float
    noise: float
    statistics_share: float
    variant: str


def variants_in(report: tables.Report) -> str:
    return "; ".join(
        one.variant + one.statistics.partition("; payload")[2].partition(", for")[0] or one.name
        for one in report.operators
        if one.variant or one.name == "top-k filter"
    )


def race_variants(query: pl.LazyFrame, engines: dict[str, tables.Engine], rounds: int) -> Outcome:
    """The best of several is partly the luckiest, so it then meets the choice in new rounds."""
    reports: list[Any] = []

    def run_and_keep() -> None:
        query.collect(engine=engines["chosen"])
        reports.append(engines["chosen"].report)

    runs = {name: partial(query.collect, engine=own) for name, own in engines.items()}
    seconds = best_of(runs, rounds)
    winner = min(list(engines)[1:], key=seconds.__getitem__)
    times = interleaved(
        {"again": run_and_keep, "chosen": runs["chosen"], "winner": runs[winner]}, 2 * rounds + 1, 0
    )
    shares = [own.operators[-1].seconds / sum(o.seconds for o in own.operators) for own in reports]
    return Outcome(
        seconds,
        speed(times["winner"], times["chosen"]),
        speed(times["again"], times["chosen"]),
        statistics.median(shares),
        variants_in(reports[-1]),
    )


def run(name: str, rows: int, rounds: int) -> None:
    cases, fixed, special = SWEEPS[name]
    choices: dict[str, dict[str, Any]] = {own: {name: own} for own in special + fixed}
    engines = {"chosen": tables.Engine(True)}
    engines |= {own: tables.Engine(True, **how) for own, how in choices.items()}
    outcomes = []
    for label, query in cases(rows):
        outcomes.append(one := race_variants(query, engines, rounds))
        figures = "  ".join(f"{own} {1e3 * seconds:5.1f}" for own, seconds in one.seconds.items())
        verdict = f"{one.behind:.2f}x, statistics {one.statistics_share:4.1%}"
        print(f"{label}  {figures} ms  {verdict}  {one.variant}", flush=True)
    print_summary(name, outcomes, fixed)


def print_summary(name: str, outcomes: list[Outcome], fixed: list[str]) -> None:
    mean = statistics.geometric_mean
    behind, shares = [one.behind for one in outcomes], [one.statistics_share for one in outcomes]
    gain = min(mean(one.seconds[own] / one.seconds["chosen"] for one in outcomes) for own in fixed)
    print(f"{name}: the choice takes {mean(behind):.2f}x the best, at worst {max(behind):.2f}x")
    print(f"it is within 10% in {sum(ratio <= 1.1 for ratio in behind)} cases of {len(outcomes)}")
    print(f"against itself, in {sum(one.noise <= 1.1 for one in outcomes)}")
    print(f"it is {gain:.2f}x as fast as the best fixed choice")
    print(f"statistics take {statistics.mean(shares):.1%}, at most {max(shares):.1%}", flush=True)
