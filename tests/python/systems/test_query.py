"""`sunward query`."""

import json
from datetime import datetime

import polars as pl
import pytest

from sunward import InputError
from sunward._tables.sources import open_table
from sunward.tables import Engine, UnsupportedError
from support import PROGRAM, call, refusal, sunward_json, sunward_text

SALES = pl.DataFrame({"city": ["Köln", "Lima", "Köln"], "cents": [1, 2, 4], "kg": [0.5, None, 1.0]})
CLEAN = "city,cents,kg\nKöln,1,0.5\nLima,2,\nKöln,4,1\n"
TOTALS = "select city, sum(cents) as cents from sales group by city order by city"


@pytest.fixture
def sales(tmp_path):
    SALES.write_parquet(tmp_path / "a=b [1].parquet")
    return f"--table=sales={tmp_path}/a=b [1].parquet"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.strip().replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        ("sep=|\n" + CLEAN.replace(",", "|")).encode(),
        ("\n" + CLEAN.replace("\n", "\n\n") + ",,\n").encode(),
        CLEAN.replace("2,", "2,NA").replace("Lima", "   \nLima").encode(),
        CLEAN.replace("Lima,2", '"Lima", 2').encode(),
        *(getattr(SALES, write)(None).getvalue() for write in ("write_ipc", "write_ipc_stream")),
    ],
    ids=range(11),
)
def test_files_as_people_save_them(data, tmp_path):
    (tmp_path / "SALES.DAT").write_bytes(data)
    assert open_table(str(tmp_path / "SALES.DAT")).collect().equals(SALES)


def test_every_row_decides_a_columns_type(tmp_path):
    rows = (
        "01234,1,2020-02-29,9007199254740993\n" * 500
        + "99999,1.5,2021-01-01,99999999999999999999\n"
    )
    (tmp_path / "a.csv").write_text("zip,size,day,id\n" + rows)
    frame = open_table(str(tmp_path / "a.csv")).collect()
    assert frame.dtypes == [pl.String, pl.Float64, pl.Date, pl.Decimal(38, 0)]
    assert (frame["zip"][0], frame["id"][0]) == ("01234", 9007199254740993)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("price;count\n1.234,5;1.200\n9,5;7\n", [(1234.5, 1200), (9.5, 7)]),
        ("kg\tm\n1,250\t2\n", [("1,250", 2)]),
        ("kg;m\n1.200;0.5\n", [(1.2, 0.5)]),
        ('cents,land\n"1,200",NA\n#DIV/0!,NO\n', [(1200, "NA"), (None, "NO")]),
        ("^a$,change\n+4712345678,+3\n", [("+4712345678", 3)]),
    ],
)
def test_values_as_spreadsheets_write_them(text, rows, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert open_table(str(tmp_path / "a.csv")).collect().rows() == rows


def test_a_title_is_not_taken_for_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("Sales,,\n" + CLEAN)
    with pytest.raises(InputError, match="title"):
        open_table(str(tmp_path / "a.csv"))


def test_what_polars_refuses_gets_no_answer():
    zoned = pl.Series("t", [0], pl.Datetime("us", "Europe/Oslo")).to_frame().lazy()
    for expression in pl.col("t") >= datetime(1970, 1, 1), pl.col("t").abs():
        with pytest.raises(pl.exceptions.PolarsError):
            zoned.select(expression).collect()
        with pytest.raises(UnsupportedError):
            zoned.select(expression).collect(engine=Engine(True))


def test_an_ambiguous_separator_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("a;b,c\n1;2,3\n")
    with pytest.raises(InputError, match="',' or ';'"):
        open_table(str(tmp_path / "a.csv"))


def test_rows_are_printed_or_written(sales, tmp_path):
    assert sunward_text("query", TOTALS, sales) == "city,cents\nKöln,5\nLima,2\n"
    printed = sunward_text("query", TOTALS, "--table=sales=/dev/stdin", "--json", input=CLEAN)
    assert sunward_text("query", TOTALS, sales, "-o", tmp_path / "out.PARQUET") == ""
    assert json.loads(printed) == pl.read_parquet(tmp_path / "out.PARQUET").to_dicts()


def test_explain_gives_each_operators_variant_time_bound_and_cause(sales, tmp_path):
    sql = TOTALS.replace("from sales", "from sales where city <> '<script>x'")
    report = sunward_json("query", sql, sales, "--explain", "--html", tmp_path / "page.html")
    by_name = {one["operator"]: one for one in report["operators"]}
    group = by_name["group by"]
    assert (group["variant"], group["rows_in"], group["rows_out"]) == ("small", 3, 2)
    assert "2 groups" in group["statistics"]
    assert 0 < group["bound_seconds"] < group["seconds"] and group["cause"] == "overhead"
    assert by_name["sort"]["variant"] == "prefix"
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;x" in page and "<script>x" not in page


def test_a_fallback_is_one_line_on_standard_error(sales):
    sql = "select reverse(city) as r from sales limit 1"
    done = call(PROGRAM, "query", sql, sales)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "r\nnlöK\n", 1)
    assert "Reverse" in done.stderr


def test_bad_input_is_explained_and_loses_nothing(sales, tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("kept")
    assert "price" in refusal("query", "select price from sales", sales, "-o", output)
    assert "also an input" in refusal("query", "select 1", f"--table=t={output}", "-o", output)
    assert "also an input" in refusal("query", f"select * from read_csv('{output}')", "-o", output)
    assert "is an input" in refusal("query", "select 1", f"--table=t={tmp_path}", "-o", output)
    assert "No such file" in refusal("query", TOTALS, "--table=sales=missing.csv")
    assert output.read_text() == "kept"
