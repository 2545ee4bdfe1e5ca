"""The table operators, against Polars and DuckDB."""

import datetime
import os
import signal
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars import col
from polars.testing import assert_frame_equal

import random_queries
import sunward
import tables as benchmark
from judging import needs_sandbox
from sunward import tables
from sunward._tables import queries
from support import ROOT, output_of
from tpch_frames import FRAMES
from tpch_sql import SQL

ROWS = 300_000
RANDOM = np.random.default_rng(0)
SHUFFLED = RANDOM.permutation(ROWS)


def check(query, is_ordered=True, **options):
    """Gives the report of a query that must agree with Polars exactly, and need none of it."""
    engine = tables.Engine(raise_on_fail=True, **options)
    ours, theirs = query.collect(engine=engine), query.collect(engine="in-memory")
    assert_frame_equal(ours, theirs, check_row_order=is_ordered, check_exact=True)
    return engine.report


def variant_of(report, name):
    return next(one.variant for one in report.operators if one.name == name)


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    benchmark.generate(0.05, folder)
    frames = benchmark.read(folder)
    return folder, frames, benchmark.database_of(frames)


@pytest.mark.parametrize("number", SQL)
def test_tpch_equals_duckdb(tpch, number):
    folder, frames, database = tpch
    answer = database.sql(SQL[number]).pl()
    assert answer.height > 0
    files = {name: pl.scan_parquet(folder / f"{name}.parquet") for name in frames}
    lazy = {name: frame.lazy() for name, frame in frames.items()}
    for query in (
        *(pl.SQLContext(t).execute(SQL[number]) for t in (lazy, files)),
        FRAMES[number](lazy),
    ):
        benchmark.assert_same_answer(query.collect(engine=tables.Engine(True)), answer)


@pytest.mark.parametrize(
    "seeds", [range(400), pytest.param(range(400, 6000), marks=pytest.mark.full)]
)
def test_random_queries_agree_with_polars(seeds):
    outcomes = Counter(map(random_queries.outcome, seeds))
    assert outcomes["agree"] > 0.95 * len(seeds), outcomes


@pytest.mark.full
def test_random_queries_agree_when_they_are_fused():
    outcomes = Counter(random_queries.outcome(seed, expressions="fused") for seed in range(1000))
    assert outcomes["agree, with a fused kernel"] > 100, outcomes


def test_the_oracle_sees_a_wrong_row():
    frame = pl.DataFrame({"a": [1, 2], "b": [0.5, None]})
    for wrong in (frame.with_columns(b=col("b").reverse()), frame.fill_null(0), frame.head(1)):
        with pytest.raises(AssertionError):
            random_queries.assert_same(frame, wrong, is_ordered=False)


@pytest.mark.parametrize(
    ("probe", "build", "variant"),
    [
        (SHUFFLED, SHUFFLED[:100_000], "direct"),
        (SHUFFLED * 3, SHUFFLED[:50_000] * 3, "ranked"),
        # A sample misses the second key, which is far outside the range of the others.
        (np.r_[SHUFFLED, 10**15], np.r_[0, 10**15, SHUFFLED[:100_000]], "partitioned"),
        (SHUFFLED * 10**9, SHUFFLED[:100] * 10**9, "hashed"),
        (SHUFFLED * 10**9, SHUFFLED[:280_000] * 10**9, "partitioned"),
        (np.arange(ROWS) * 10**9, np.arange(280_000) // 2 * 10**9, "merged"),
        (
            np.r_[np.arange(ROWS), SHUFFLED[:9000]] * 10**9,
            np.arange(280_000) * 10**9,
            "merged, then hashed",
        ),
    ],
)
def test_a_join_follows_its_keys(probe, build, variant):
    left, right = (
        pl.LazyFrame({"k": keys}).with_row_index().collect().lazy() for keys in (probe, build)
    )
    assert variant_of(check(left.join(right, on="k"), is_ordered=False), "join") == variant


@pytest.fixture(scope="module")
def in_chunks():
    """Only one of its chunks has nulls, and only one a decimal of over 64 bits."""
    frame = pl.DataFrame({"k": SHUFFLED[:60_000]}).with_columns(
        s="a long string " + col("k").cast(pl.String), d=col("k").cast(pl.Decimal(30, 1))
    )
    odd = frame[:9].with_columns(s=pl.lit(None, pl.String), d=col("d") * 10**20)
    return pl.concat([frame[9:30_000], odd.cast(frame.schema), frame[30_000:]], rechunk=False)


def payload_of(report):
    join = next(one for one in report.operators if one.name.endswith("join"))
    return join.statistics.partition("; payload ")[2].partition(", for")[0]


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize(
    ("matches", "variant"),
    [
        (np.arange(ROWS) % 100 == 0, "late"),
        (np.ones(ROWS, bool), "early"),
        # The sample is from the middle of each sixteenth.
        (abs(np.arange(ROWS) % (ROWS // 16) - ROWS // 32) > 200, "late, then early"),
    ],
)
def test_a_joins_payload_follows_its_match_rate(in_chunks, matches, variant, is_filtered):
    build = in_chunks.lazy().filter(col("k") % 8 != 0) if is_filtered else in_chunks.lazy()
    keys = np.where(matches, np.resize(SHUFFLED[:60_000], ROWS), -1)
    query = pl.LazyFrame({"key": keys}).join(build, left_on=col("key") + 0, right_on="k")
    assert payload_of(check(query, is_ordered=False)) == variant


@pytest.mark.parametrize("payloads", ["early", "late"])
@pytest.mark.parametrize("how", ["left", "full", "semi", "anti"])
def test_each_join_takes_either_payload(in_chunks, how, payloads):
    query = in_chunks.lazy().join(pl.LazyFrame({"k": SHUFFLED[50_000:]}), on="k", how=how)
    assert payload_of(check(query, is_ordered=False, payloads=payloads)) == payloads


def test_a_result_shares_its_inputs_strings_and_outlives_it():
    def words(letter):
        texts = pl.format(letter * 300 + "{}", "i")
        numbers = pl.select(i=pl.int_range(200_000))
        return numbers.with_columns(s=pl.when(col("i") % 7 > 0).then(texts)).rechunk()

    engine = tables.Engine(True, threads=1)
    result = tables.filter(words("a"), col("i") % 2 == 0, engine=engine)
    assert engine.report.peak_bytes < result["s"].str.len_bytes().sum() / 2
    words("b")  # It would reuse the input's memory.
    assert_frame_equal(result, words("a").filter(col("i") % 2 == 0))


@pytest.mark.parametrize("how", ["anti", "left"])
def test_a_join_keeps_its_values_when_its_numpy_input_changes(how):
    x = np.arange(50_000)
    query = pl.LazyFrame({"x": x}).join(pl.LazyFrame({"x": [1, 2]}), on="x", how=how)
    result = query.filter(col("x") > 0).collect(engine=tables.Engine(True))
    total = result["x"].sum()
    x[:] = 0
    assert result["x"].sum() == total > 0


def test_consecutive_rows_are_not_copied():
    frame = pl.select(i=pl.int_range(ROWS)).with_columns(
        b=pl.when(col("i") % 5 > 0).then(col("i") % 3 == 0), s=pl.format("a long string {}", "i")
    )
    for query in pl.concat([frame[3:].lazy(), frame.lazy()]), frame.lazy().filter(col("i") > 9):
        assert check(query, threads=2).peak_bytes < frame.estimated_size() / 2
    check(frame.lazy().filter(col("i") > 70_001, col("i") % 50_000 != 0), threads=2)


@pytest.mark.parametrize("groups", [None, 1, 3])
def test_aggregates_of_long_runs(groups):
    """Quantiles of so many values are found between two of a sample's."""
    frame = pl.LazyFrame({"k": np.arange(ROWS) // 700 % (groups or 1), "x": SHUFFLED / 4})
    values = [col("x"), pl.when(col("x") % 7 > 1).then(col("x") // 9000), col("x").sort()]
    frame = frame.with_columns(x.alias(f"x{i}") for i, x in enumerate(values)).collect().lazy()
    x = col("x0", "x1", "x2")
    totals = [x.sum(), x.min(), x.last(), x.count(), x.var(), x.median()]
    totals += [x.quantile(share) for share in (0, 0.001, 0.9, 1)]
    named = [own.name.suffix(f" {i}") for i, own in enumerate(totals)]
    query = frame.group_by("k").agg(named).sort("k") if groups else frame.select(named)
    assert_frame_equal(query.collect(engine=tables.Engine(True)), query.collect(), rel_tol=1e-12)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("keys", "variant"),
    [
        (SHUFFLED % 2, "small"),
        (SHUFFLED % 900, "direct"),
        (SHUFFLED % 900 * 10**12, "hashed"),
        (np.arange(ROWS) // 3, "sorted"),
        (np.r_[SHUFFLED % 50, 10**15, SHUFFLED % 70], None),
        (np.r_[np.arange(ROWS), np.arange(ROWS)], None),
        (np.r_[SHUFFLED, SHUFFLED // 2, SHUFFLED + ROWS] * 10**9, None),
    ],
)
def test_groups_are_right_whatever_their_keys_turn_into(keys, variant, threads):
    frame = pl.DataFrame({"k": keys}).with_row_index("v").lazy()
    money = col("v").cast(pl.Decimal(20, 2))
    groups = frame.group_by("k")
    query = groups.agg(pl.len(), s=money.sum(), f=pl.first("v"), x=money.max())
    report = check(query, is_ordered=False, threads=threads)
    assert variant is None or variant_of(report, "group by") == variant
    check(groups.agg(pl.median("v")), is_ordered=False, threads=threads)


def test_a_group_by_partitions_once_its_table_stops_paying():
    keys = np.r_[np.zeros(ROWS, np.int64), RANDOM.integers(0, 2**62, 2 * ROWS)]
    report = check(pl.LazyFrame({"k": keys}).group_by("k").len(), is_ordered=False, threads=1)
    assert variant_of(report, "group by") == "hashed, then partitioned"


def test_a_joins_keys_filter_the_other_side_below_its_group_by():
    totals = pl.LazyFrame({"k": SHUFFLED // 3}).group_by("k").len()
    report = check(totals.join(pl.LazyFrame({"k": [5, 70]}), on="k"), is_ordered=False)
    assert next(one.rows_in for one in report.operators if one.name == "group by") == 6


@pytest.mark.parametrize("how", ["semi", "anti"])
@pytest.mark.parametrize("key", [7, "one long string for every row"])
def test_one_key_in_every_row_makes_no_pairs(how, key):
    """All pairs would be 3e10 steps."""
    small, large = (pl.DataFrame({"k": [key] * rows}).lazy() for rows in (ROWS // 3, ROWS))
    check(small.join(large, on="k", how=how))
    check(large.join(small, on="k", how=how))


@pytest.mark.parametrize(
    "clause", ["and a.v < b.v", "where a.v < b.v", "where b.v is null or a.v < b.v"]
)
@pytest.mark.parametrize("rows", [5, 500])
def test_a_left_joins_condition_is_not_a_filter(clause, rows):
    frames = {
        name: pl.DataFrame({"k": SHUFFLED[:size] % 20, "v": SHUFFLED[-size:]})
        for name, size in (("a", 50), ("b", rows))
    }
    sql = f"select a.k, a.v, b.k as other, b.v as w from a left join b on a.k = b.k {clause}"
    check(pl.SQLContext(frames).execute(sql), is_ordered=False)


def test_large_sorts_and_their_tops():
    texts = pl.Series(SHUFFLED % 5000).cast(pl.String)
    frame = pl.DataFrame(
        {"f": RANDOM.normal(size=ROWS), "s": "the same long start " + texts, "i": SHUFFLED % 3}
    )
    frame = frame.with_columns(short=texts)
    for keys, variant, other in (
        (["f"], "prefix", "packed"),
        (["f", "i"], "prefix", "packed"),
        (["i", "short"], "packed", "prefix"),
        (["s", "i"], "packed", "prefix"),
    ):
        query = frame.lazy().sort(keys, descending=True, maintain_order=True)
        assert variant_of(check(query, threads=3), "sort") == variant
        assert variant_of(check(query.head(1000), sort=other), "sort") == other
        check(query.slice(10, 1000), threads=3)


def test_a_head_stops_a_huge_cross_join():
    side = pl.LazyFrame({"a": range(ROWS)})
    query = side.join(side, how="cross", maintain_order="left_right").filter(
        col("a") != col("a_right")
    )
    assert query.head(2).collect(engine=tables.Engine(True)).rows() == [(0, 1), (0, 2)]


@pytest.mark.full
def test_streams_count_past_32_bits():
    side = pl.LazyFrame({"a": pl.Series([1] * 66_000, dtype=pl.Int64)})
    query = side.join(side, on="a").select(pl.sum("a"))
    assert query.collect(engine=tables.Engine(True)).item() == 66_000**2


def test_decimals_round_and_overflow_as_in_polars():
    big = Decimal("123456789012345678901234.5678901235")
    frame = pl.LazyFrame(
        {
            "a": [big, big.copy_negate(), Decimal("0.0000000005")],
            "b": [Decimal("9876543210.5"), Decimal("0.5"), Decimal("0.5")],
        }
    )
    check(frame.select(q=col("a") / col("b"), s=col("a").sum()))
    check(frame.select((col("a") / 1000000) * col("b")))
    for wrong in (col("a") * col("a"), col("a") / 0, col("a").cast(pl.Int32)):
        for engine in ("in-memory", tables.Engine(True)):
            with pytest.raises((pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError)):
                frame.select(wrong).collect(engine=engine)


def test_a_branch_that_is_not_taken_cannot_fail():
    frame = pl.LazyFrame({"a": [1, 1000]})
    check(frame.select(pl.when(col("a") < 100).then(col("a").cast(pl.Int8))))


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_floats_have_polars_bits(dtype):
    values = np.r_[RANDOM.normal(size=500) * 100, np.arange(50) / 10, 0.0, -0.0]
    frame = pl.DataFrame({"a": values, "b": values[::-1] + 0.3}).cast(dtype).lazy()
    a, b = col("a"), col("b")
    outputs = [
        a / 3,
        a / b,
        3 / b,
        a // 0.1,
        a % 0.1,
        a // b,
        a % b,
        a * b + a,
        -a,
        a.round(1),
        a**2,
        a * 0,
        a.abs().sqrt(),
        a.cast(pl.Int32) / 7,
        a / b.max(),
    ]
    query = frame.select(output.alias(str(i)) for i, output in enumerate(outputs))
    ours, theirs = query.collect(engine=tables.Engine(True)), query.collect()
    for name in ours.columns:
        assert list(map(repr, ours[name])) == list(map(repr, theirs[name])), outputs[int(name)]


def test_case_follows_polars_for_every_character():
    characters = [chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000]
    frame = pl.LazyFrame({"s": [f"{c}\u03a3 a{c}\u03a3{c}" for c in characters]})
    check(frame.select(low=col("s").str.to_lowercase(), high=col("s").str.to_uppercase()))


def test_dates_over_many_centuries():
    days = pl.Series(
        np.r_[np.arange(-200_000, 200_000, 3), -96465293, -96465292, 95026236, 95026237]
    )
    day = col("d").dt
    check(
        pl.LazyFrame({"d": days.cast(pl.Date)}).select(
            y=day.year(), m=day.month(), n=day.day(), w=day.weekday()
        )
    )
    moment = (col("d").cast(pl.Int64) * 86_400_000 + 4_000_000).cast(pl.Datetime("ms")).dt
    check(pl.LazyFrame({"d": days}).select(y=moment.year(), h=moment.hour(), w=moment.weekday()))


def test_any_text_names_a_column():
    names = ["", "a\0b", "left.x", "x", "0"]
    frame = pl.LazyFrame({name: [i, -i] for i, name in enumerate(names)})
    check(frame.join(frame, on="x").sort("x"))


def test_literals_keep_their_nanoseconds():
    frame = pl.LazyFrame({"t": pl.Series([0, 1, 1000, 1001, 1002]).cast(pl.Datetime("ns"))})
    check(frame.filter(col("t") > pl.lit(1001).cast(pl.Datetime("ns"))))
    check(frame.filter(col("t") > datetime.datetime(1970, 1, 1)))


def test_one_warning_lists_all_that_polars_runs():
    frame = pl.LazyFrame({"k": [1, 1, 2], "s": ["a", "b", "c"]})
    grouped = frame.group_by("k").agg(pl.max("s"))
    query = grouped.sort("k").with_columns(col("k").cum_sum(), col("s").str.reverse()).unpivot()
    engine = tables.Engine()
    with pytest.warns(tables.FallbackWarning) as caught:
        assert_frame_equal(query.collect(engine=engine), query.collect(), check_row_order=False)
    assert [warning.filename for warning in caught] == [__file__]
    assert all(word in str(caught[0].message) for word in ("cum_sum", "Reverse", "unpivot"))
    assert "group by" in [one.name for one in engine.report.operators]
    with pytest.raises(tables.UnsupportedError, match="cum_sum"):
        query.collect(engine=tables.Engine(raise_on_fail=True))


@pytest.mark.parametrize(
    "write",
    [
        lambda f: f.group_by("k").agg("v"),
        lambda f: f.with_columns(l=pl.concat_list("k", "v")).sort("v"),
        lambda f: f.select(pl.lit(2).sum(), pl.sum("v")),
        lambda f: f.select(col("v").head(1).sum(), col("k").sort().first()),
        lambda f: f.join_where(f, col("v") < col("v_right")),
        lambda f: f.filter(col("v").cast(pl.String).str.contains("[12]+")),
        lambda f: f.join(f.unique("k").sort("k").with_row_index().shift(), on="k", how="semi"),
        lambda f: f.with_columns(n=None).sort("n", "v"),
    ],
)
def test_what_is_not_known_runs_in_polars(write):
    query = write(pl.LazyFrame({"k": [1, 1, 2], "v": [3, 2, 1]}))
    with pytest.warns(tables.FallbackWarning):
        assert_frame_equal(
            query.collect(engine=tables.Engine()), query.collect(), check_row_order=False
        )


def test_a_join_is_still_validated():
    frame = pl.LazyFrame({"k": [1, 1]})
    with (
        pytest.warns(tables.FallbackWarning),
        pytest.raises(pl.exceptions.ComputeError, match="validation"),
    ):
        frame.join(frame, on="k", validate="1:1").collect(engine=tables.Engine())


def test_an_unknown_plan_format_is_refused(monkeypatch):
    monkeypatch.setattr(queries, "PLAN_VERSION", (15, 0))
    with pytest.raises(sunward.Error, match=r"Sunward reads 15\.0"):
        pl.LazyFrame({"a": [1]}).collect(engine=tables.Engine())


@pytest.mark.parametrize(
    "write",
    [lambda f: f.sort("k"), lambda f: f.group_by("k").len(), lambda f: f.join(f, on="k")],
)
def test_past_the_memory_limit_a_query_spills_or_fails(write, tmp_path):
    query = write(pl.LazyFrame({"k": SHUFFLED * 10**9}))
    with pytest.raises(tables.MemoryLimitError, match="more than its 2 MiB"):
        query.collect(engine=tables.Engine(memory_limit="2MiB"))
    report = check(query, is_ordered=False, memory_limit="2MiB", spill_folder=tmp_path)
    assert report.peak_bytes <= 2 << 20 < report.spilled_bytes
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        {"memory_limit": "lots"},
        {"memory_limit": 0},
        {"threads": 0},
        {"spill_folder": "/nowhere"},
        {"join": "fast"},
        {"payloads": "soon"},
        {"sort": "bubble"},
        {"expressions": "quick"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(sunward.InputError, match=next(iter(options))):
        pl.LazyFrame({"a": [1]}).sort("a").collect(engine=tables.Engine(**options))


@pytest.mark.parametrize(("limit", "shown"), [("2M", "2 MiB"), ("2 mib", "2 MiB"), ("2mb", "1.91")])
def test_a_memory_limit_is_read_as_people_type_it(limit, shown):
    with pytest.raises(tables.MemoryLimitError, match=f"more than its {shown}"):
        tables.sort(pl.DataFrame({"k": SHUFFLED}), "k", engine=tables.Engine(memory_limit=limit))


def test_a_strict_cast_names_its_value_and_types():
    frame = pl.DataFrame({"i": [1, 300], "f": [0.5, np.nan], "d": [Decimal("-12.05")] * 2})
    for name, dtype, words in (
        ("i", pl.Int8, "int64 value 300 does not fit int8"),
        ("f", pl.UInt32, "float64 value nan does not fit uint32"),
        ("d", pl.Decimal(3, 2), r"value -12\.05 does not fit decimal\(3, 2\)"),
    ):
        with pytest.raises(tables.BadValueError, match=words):
            tables.select(frame, col(name).cast(dtype))


def test_lists_and_structs_pass_through():
    frame = pl.LazyFrame(
        {
            "k": [3, 1, 2, 1],
            "l": [[1, 2], None, [], [4]],
            "s": [{"a": b"x"}, {"a": b""}, None, None],
        }
    )
    other = pl.LazyFrame({"k": [1, 5], "l": [[7], [8, 9]]})
    check(
        frame.filter(col("k") < 3)
        .with_columns(m="l", n=col("k") + 1)
        .sort("k", maintain_order=True)
    )
    check(frame.join(other, on="k", how="full").sort("k", "k_right", maintain_order=True), False)
    check(pl.concat([other, frame.drop("s")]).unique("k", keep="last", maintain_order=True))
    for query in frame.sort("l"), frame.unique(), frame.filter(col("l").is_null()):
        with pytest.raises(tables.UnsupportedError, match="column 'l', whose type is List"):
            query.collect(engine=tables.Engine(True))


def test_a_signal_stops_a_query():
    def interrupt(*_):
        raise TimeoutError

    side = pl.LazyFrame({"a": range(10 * ROWS)})
    query = side.join(side, how="cross").select((col("a") ^ col("a_right")).sum())
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(TimeoutError):
            query.collect(engine=tables.Engine(True))
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_queries_run_from_several_threads():
    query = pl.LazyFrame({"k": SHUFFLED % 5000}).group_by("k").len().sort("k")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, [query] * 12))


def test_sinks_and_several_queries(tmp_path):
    query, engine = pl.LazyFrame({"a": [2, 1]}).sort("a"), tables.Engine(True)
    query.sink_parquet(tmp_path / "a.parquet", engine=engine)
    assert pl.read_parquet(tmp_path / "a.parquet")["a"].to_list() == [1, 2]
    assert [frame.height for frame in pl.collect_all([query, query.head(1)], engine=engine)] == [
        2,
        1,
    ]


def test_scans_keep_their_options(tmp_path):
    frame = pl.DataFrame({"a": range(9), "^s$": list("abcdefghi"), "c": list("xyzxyzxyz")})
    frame.cast({"c": pl.Categorical(pl.Categories.random())}).write_parquet(
        tmp_path / "[a].parquet"
    )
    frame.write_csv(tmp_path / "a.csv", separator=";")
    for scan in (
        pl.scan_parquet(tmp_path / "[a].parquet", glob=False),
        pl.scan_csv(tmp_path / "a.csv", separator=";"),
    ):
        check(scan.filter(col("a") > 2, col("c") != "y").sort("c", "a"))
        check(scan.slice(2, 4).filter(col("a") > 3))


def test_operators_take_any_arrow_data():
    names = pa.array(["x", None, "y", "x"]).dictionary_encode()
    table = pa.table(
        {"k": [1, 2, 3, 4], "name": names, "note": pa.array(list("abcd"), pa.large_string())}
    )
    joined = tables.join(table.to_reader(), pa.record_batch({"k": [4, 1], "w": [0.5, 2.0]}), "k")
    assert pa.table(tables.group_by(joined, "name", pl.sum("w"))).to_pylist() == [
        {"name": "x", "w": 2.5}
    ]
    assert tables.sort(table, "note", descending=True, limit=1)["k"].to_list() == [4]
    assert tables.distinct(tables.union([table, table]), "name").height == 3
    assert tables.select(tables.filter(table, col("k") > 3), col("k") * 2).item() == 8
    assert tables.sort(pl.LazyFrame({"a": [2, 1]}), "a")["a"].to_list() == [1, 2]
    with pytest.raises(sunward.InputError, match="not this int"):
        tables.sort(5, "a")


@pytest.mark.parametrize(
    "dtype",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
)
def test_the_core_reads_each_layout_of_strings(dtype):
    words = ["skipped", "a string that is not inline", None, "", "short"]
    plan = sunward._core.TablePlan.scan([pa.chunked_array([pa.array(words, dtype)[1:]])], 0, "")
    result = pa.table(plan.execute(["s"], sunward._core.TableThreads(1), 0, "", "", ""))
    result.validate(full=True)
    assert result["s"].to_pylist() == words[1:]


def test_an_outside_project_calls_the_installed_operators(tmp_path):
    source = ROOT / "examples" / "tables"
    output_of("cmake", "-S", source, "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={sys.prefix}")
    output_of("cmake", "--build", tmp_path)
    sale = np.arange(1_000_000)
    cents = np.where(sale % 10 > 2, sale % 10, 0) * np.array([100, 250, 30, 0])[sale % 4]
    odd, even = cents[1::2].sum(), cents[::2].sum()
    printed = output_of(tmp_path / "totals")
    assert printed.endswith(f"region 9: {odd}\nregion 7: {even}\n") and "join: direct" in printed


@pytest.mark.full
@needs_sandbox
def test_the_ray_data_example(tmp_path):
    only_loopback = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    example = ROOT / "examples/tables/ray_data.py"
    printed = output_of(
        *only_loopback, sys.executable, example, env=os.environ | {"HOME": str(tmp_path)}
    )
    for place, city in enumerate(["Oslo", "Lima", "Pune"]):
        assert f"{city} {sum(i % 1000 for i in range(place, 600_000, 3))}\n" in printed
