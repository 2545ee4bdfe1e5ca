"""Races the table operators against DuckDB and Polars, and their variants against each other.

tpch     the 22 queries, from SQL and from LazyFrames, checked against DuckDB's answers
scaling  their time at --scale beside that at scale 1, checked in the same way
others   groups, joins, sorts and strings on made-up data
shapes   LazyFrames as analysts write them, against Polars alone
memory   each engine's peak over the 22 queries, in a process of its own
sweeps   the choice of variant against each fixed one
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import table_sweeps
from sunward import tables
from table_shapes import SHAPES, events
from tpch_frames import FRAMES
from tpch_sql import SQL
from turns import best_of

NAMES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
POLARS_ENGINES = ["streaming", "in-memory"]
OTHERS = {
    "few groups": "select tag, sum(v) as v from x group by tag",
    "two string keys": "select tag, city, sum(v) as v from x group by tag, city",
    "many strings": "select name, sum(v) as v, avg(f) as f from x group by name",
    "many integers": "select id, sum(v) as v, min(f) as low, max(f) as high from x group by id",
    "sparse keys": "select wide, count(*) as n from x group by wide",
    "all distinct": "select id, name, tag, sum(f) as f from x group by id, name, tag",
    "median": "select small, median(f) as m, stddev(f) as s from x group by small",
    "count distinct": "select tag, count(distinct id) as n from x group by tag",
    "distinct": "select distinct city, small from x",
    "join small": "select x.id, x.f, y.w from x join y on x.small = y.id",
    "join sparse": "select sum(x.f * y.w) as s from x join y on x.wide = y.wide",
    "join strings": "select count(*) as n, sum(y.w) as w from x join y on x.name = y.name",
    "left join": "select x.v, y.w from x left join y on x.id = y.id",
    "sort numbers": "select f, id from x order by f, id",
    "sort strings": "select name, v from x order by name, v",
    "top-k": "select f, id, name from x order by f desc, id limit 100",
    "filter": "select id, f, city from x where v < 3 and f > 50",
    "like": "select count(*) as n from x where city like '%town 1%' or name like 'id00001%'",
    "arithmetic": "select sum(case when v > 2 then f * f + 1 else f / 3 end) as s from x",
    "case": "select upper(city) as c, count(*) as n from x group by upper(city)",
}


def generate(scale: float, folder: Path) -> None:
    program = shutil.which("tpchgen-cli", path=Path(sys.executable).parent) or "tpchgen-cli"
    if not (folder / "supplier.parquet").exists():
        subprocess.run(
            [program, "parquet", "-s", str(scale), "--output-dir", folder],
            check=True,
            capture_output=True,
        )


def read(folder: Path, text: str = "".join(SQL.values())) -> dict[str, pl.DataFrame]:
    """The columns that the text names."""
    scans = {name: pl.scan_parquet(folder / f"{name}.parquet") for name in NAMES}
    used = {name: [c for c in scan.collect_schema() if c in text] for name, scan in scans.items()}
    return {
        name: scans[name].select(columns).collect() for name, columns in used.items() if columns
    }


def database_of(frames: dict[str, pl.DataFrame]) -> Any:
    """DuckDB is at its best on tables of its own."""
    database = duckdb.connect()
    for name, frame in frames.items():
        database.from_arrow(frame).create(name)
    return database


def assert_same_answer(ours: pl.DataFrame, theirs: pl.DataFrame) -> None:
    """The engines give other types. Decimals and integers must be equal, and quotients close."""
    assert ours.columns == theirs.columns
    types = {
        name: pl.Float64() if ours[name].dtype.is_float() else dtype
        for name, dtype in theirs.schema.items()
    }
    keys = [name for name, dtype in types.items() if not dtype.is_float()]
    keys += [name for name in types if name not in keys]
    ours, theirs = (frame.cast(pl.Schema(types)).sort(keys) for frame in (ours, theirs))
    assert_frame_equal(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)


def race_query(
    label: str,
    sql: str,
    frames: dict[str, pl.DataFrame],
    database: Any,
    options: argparse.Namespace,
    lazy: pl.LazyFrame | None = None,
) -> dict[str, float]:
    """Every time includes parsing and planning."""
    engine, context = tables.Engine(raise_on_fail=True), pl.SQLContext(frames)

    def from_sql(engine: Any) -> pl.DataFrame:
        return context.execute(sql).collect(engine=engine)

    contenders: dict[str, Callable[[], object]] = {
        "sunward": partial(from_sql, engine),
        "duckdb": lambda: database.sql(sql).to_arrow_table(),
    }
    contenders |= {name: partial(from_sql, name) for name in options.polars}
    answer = database.sql(sql).pl()
    assert_same_answer(from_sql(engine), answer)
    if lazy is not None:
        assert_same_answer(lazy.collect(engine=engine), answer)
        contenders["sunward lazy"] = partial(lazy.collect, engine=engine)
        contenders |= {
            f"{name} lazy": partial(lazy.collect, engine=name) for name in options.polars[:1]
        }
    times = best_of(contenders, options.rounds)
    print_times(label, times)
    return times


def print_times(label: str, times: dict[str, float]) -> None:
    figures = "  ".join(f"{name} {1e3 * seconds:6.1f}" for name, seconds in times.items())
    ratios = f"{times['duckdb'] / times['sunward']:.2f}x DuckDB" if "duckdb" in times else ""
    if polars := [times[name] for name in POLARS_ENGINES if name in times]:
        ratios += f"  {min(polars) / times['sunward']:.2f}x Polars"
    print(f"{label:16} {figures} ms  {ratios}", flush=True)


def print_total(rows: list[dict[str, float]]) -> None:
    print_times("total", {name: sum(row[name] for row in rows) for name in rows[0]})


def both_forms(number: int, frames: dict[str, pl.DataFrame]) -> dict[str, pl.LazyFrame]:
    lazy = {name: frame.lazy() for name, frame in frames.items()}
    return {"SQL": pl.SQLContext(lazy).execute(SQL[number]), "LazyFrames": FRAMES[number](lazy)}


def tpch(options: argparse.Namespace) -> None:
    """Each query loads only its own columns, so that a large scale fits in memory."""
    rows = []
    for number in options.queries or SQL:
        frames = read(options.data, SQL[number])
        lazy = both_forms(number, frames)["LazyFrames"]
        with database_of(frames) as database:
            rows.append(race_query(f"Q{number}", SQL[number], frames, database, options, lazy))
    print_total(rows)


def time_scales(number: int, folders: dict[float, Path], rounds: int) -> dict[str, float]:
    engine, runs = tables.Engine(raise_on_fail=True), {}
    for scale, folder in folders.items():
        with duckdb.connect() as database:
            for name in NAMES:
                database.read_parquet(str(folder / f"{name}.parquet")).create_view(name)
            answer = database.sql(SQL[number]).pl()
        for form, query in both_forms(number, read(folder, SQL[number])).items():
            assert_same_answer(query.collect(engine=engine), answer)
            runs[f"scale {scale:g} from {form}"] = partial(query.collect, engine=engine)
    return best_of(runs, rounds)


def scaling(options: argparse.Namespace) -> None:
    folders = {scale: options.data / f"{scale:g}" for scale in (1.0, options.scale)}
    for scale, folder in folders.items():
        generate(scale, folder)
    rows = [time_scales(number, folders, options.rounds) for number in options.queries or SQL]
    for name in rows[0]:
        print(f"{name}: {sum(row[name] for row in rows):.3f} s")


def scattered(keys: Any) -> Any:
    """Distinct integers, spread over 64 bits."""
    return (keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)


def others(options: argparse.Namespace) -> None:
    rng, rows = np.random.default_rng(0), options.rows

    def words(form: str, numbers: Any) -> pl.Series:
        return pl.select(
            pl.format(
                form, pl.lit(pl.Series(numbers)).cast(pl.String).str.zfill(form.count("id") * 10)
            )
        ).to_series()

    def draw(count: int) -> Any:
        return rng.integers(0, count, rows)

    keys = rng.permutation(rows // 10)
    x = {
        "tag": words("t{}", draw(100)),
        "city": words("the old town {}", draw(100)),
        "name": words("id{}", draw(rows // 20)),
    }
    numbers = {
        "small": draw(1000),
        "id": draw(rows // 5),
        "wide": scattered(draw(rows // 5)),
        "v": draw(5),
        "f": rng.random(rows) * 100,
    }
    y = {
        "id": keys,
        "wide": scattered(keys),
        "name": words("id{}", keys),
        "w": rng.random(len(keys)),
    }
    frames = {"x": pl.DataFrame(x | numbers), "y": pl.DataFrame(y)}
    database = database_of(frames)
    chosen = [item for i, item in enumerate(OTHERS.items(), 1) if i in (options.queries or [i])]
    print_total([race_query(label, sql, frames, database, options) for label, sql in chosen])


def shapes(options: argparse.Namespace) -> None:
    frames, engine, rows = events(options.rows), tables.Engine(raise_on_fail=True), []
    for number, (label, write) in enumerate(SHAPES.items(), 1):
        if number not in (options.queries or [number]):
            continue
        query = write(*frames)
        assert_same_rows(query.collect(engine=engine), query.collect())
        engines: dict[str, Any] = {"sunward": engine} | {name: name for name in options.polars}
        runs = {name: partial(query.collect, engine=own) for name, own in engines.items()}
        rows.append(best_of(runs, options.rounds))
        print_times(label, rows[-1])
    print_total(rows)


def assert_same_rows(ours: pl.DataFrame, theirs: pl.DataFrame) -> None:
    """In any order. Their hashes settle that quickly, unless floats differ in their last bits."""
    assert ours.schema == theirs.schema
    if not ours.hash_rows().sort().equals(theirs.hash_rows().sort()):
        assert_same_answer(ours, theirs)


def memory(options: argparse.Namespace) -> None:
    if not options.engine:
        for name in ("none", "sunward", *options.polars):
            subprocess.run(
                [sys.executable, __file__, "memory", "--data", options.data, "--engine", name],
                check=True,
            )
        return
    context = pl.SQLContext(read(options.data))
    for sql in SQL.values() if options.engine != "none" else []:
        context.execute(sql).collect(
            engine=tables.Engine(True) if options.engine == "sunward" else options.engine
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{options.engine:10} {peak} MiB, with the tables")


def sweeps(options: argparse.Namespace) -> None:
    for name in [options.operator] if options.operator else table_sweeps.SWEEPS:
        table_sweeps.run(name, options.rows, options.rounds)


def main() -> None:
    commands = {
        command.__name__: command for command in (tpch, scaling, others, shapes, memory, sweeps)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--data", type=Path, help="a folder that keeps TPC-H's tables between runs")
    parser.add_argument("--queries", type=int, nargs="+", help="their numbers; default: all")
    parser.add_argument("--rows", type=int, default=5_000_000, help="of made-up data")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--polars", nargs="*", default=POLARS_ENGINES, help="its engines to race")
    parser.add_argument("--operator", choices=table_sweeps.SWEEPS, help="to sweep; default: all")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.data = options.data or Path(folder)
        if options.command in ("tpch", "memory"):
            generate(options.scale, options.data)
        commands[options.command](options)


if __name__ == "__main__":
    main()
