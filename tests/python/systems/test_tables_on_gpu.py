"""The table operators with `target="cuda"`, on the imitation of a GPU.

A process keeps the first driver that it loads, so each test starts its own.
"""

import json
import os
import sys
from pathlib import Path

import polars as pl
import pytest

from support import CUDA_HOST, IMITATED_GPU, PROGRAM, ROOT, call, output_of, refusal

pytestmark = pytest.mark.skipif(not CUDA_HOST.exists(), reason="the C++ tests are not built")

ON_GPU = os.environ | IMITATED_GPU
SHOUTED = "select upper(city) as city, cents * 2 as cents from sales where cents > 1"
HERE = Path(__file__).parent


@pytest.fixture
def sales(tmp_path):
    frame = pl.DataFrame({"city": ["Köln", "Lima", "Köln"], "cents": [1, 2, 4]})
    frame.write_parquet(tmp_path / "sales.parquet")
    return f"--table=sales={tmp_path}/sales.parquet", "--target=CUDA"


def test_what_the_cpu_runs_is_named(sales, tmp_path):
    rows = tmp_path / "rows.json"
    done = call(PROGRAM, "query", SHOUTED, *sales, "--explain", "--json", "-o", rows, env=ON_GPU)
    assert done.stderr.count("warning") == 1
    assert "CUDA operators lack: the function upper" in done.stderr
    assert pl.read_json(rows).rows() == [("LIMA", 4), ("KÖLN", 8)]
    report = json.loads(done.stdout)
    assert (report["gpu"], report["on_cpu"]) == ("Emulated H100", ["the function upper"])
    targets = {one["operator"]: one["target"] for one in report["operators"]}
    assert (targets["filter"], targets["compute"]) == ("cuda", "cpu")
    assert "the function upper" in refusal("query", SHOUTED, *sales, "--no-fallback", env=ON_GPU)


def test_an_unknown_target_is_refused(sales):
    assert "choose from cpu, cuda" in refusal("query", SHOUTED, sales[0], "--target=gpu")


def test_limits_give_an_answer_or_a_clear_error():
    program = """
import polars as pl, pytest
from sunward import tables

big = pl.LazyFrame({"x": [2**62] * 3}).cast(pl.Decimal(38, 0)).collect().lazy()
engine = tables.Engine(target="cuda")
with pytest.warns(tables.FallbackWarning, match="Polars runs .* The CPU runs") as caught:
    big.group_by("x").agg(y=pl.sum("x")).select(pl.col("y").cum_sum()).collect(engine=engine)
assert len(caught) == 1
with pytest.warns(tables.FallbackWarning, match="beyond 64 bits"):
    assert tables.select(big.collect(), pl.sum("x"), engine=engine).item() == 3 * 2**62

many = pl.DataFrame({"x": [3, 1] * 10**5})
with pytest.raises(tables.MemoryLimitError, match="on the GPU"):
    tables.sort(many, "x", engine=tables.Engine(target="cuda", memory_limit="100KiB"))
"""
    output_of(sys.executable, "-c", program, env=ON_GPU)


@pytest.mark.full
def test_random_queries_agree_with_polars():
    printed = output_of(
        sys.executable, HERE.parent / "random_queries.py", 0, 150, "cuda", env=ON_GPU
    )
    assert "disagree" not in printed
    assert printed.startswith("('agree', 1")


@pytest.mark.full
def test_tpch_equals_duckdb_with_no_fallback(tmp_path):
    program = """
import sys, pathlib
import polars as pl, tables as benchmark, sunward.tables
from tpch_sql import SQL

benchmark.generate(0.01, folder := pathlib.Path(sys.argv[1]))
frames = benchmark.read(folder)
database, context = benchmark.database_of(frames), pl.SQLContext(frames)
for sql in SQL.values():
    ours = context.execute(sql).collect(engine=sunward.tables.Engine(True, target="cuda"))
    benchmark.assert_same_answer(ours, database.sql(sql).pl())
"""
    output_of(sys.executable, "-c", program, tmp_path, env=ON_GPU, cwd=ROOT / "bench")


@pytest.mark.full
def test_the_races_check_their_answers():
    flags = "--device=cpu", "--rows=4000", "--rounds=1", "--seconds=250"
    printed = output_of(sys.executable, ROOT / "bench" / "gpu_tables.py", *flags, env=ON_GPU)
    assert {json.loads(line)["status"] for line in printed.splitlines()} == {"passed"}
