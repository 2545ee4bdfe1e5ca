"""`sunward query`."""

import json
from datetime import date, datetime

import polars as pl
import pytest

from sunward import InputError
from sunward._tables.errors import InputWarning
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
        CLEAN.replace(",", ", ").encode(),
        CLEAN.replace("\n", ",\n").replace("city", "city ").encode(),
        SALES.write_ndjson().encode("utf-8-sig"),
        json.dumps(SALES.to_dicts(), indent=1).encode(),
    ],
    ids=range(15),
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
        ("a;b\n1 234,5;2\u00a0000\n", [(1234.5, 2000)]),
        ("a,b\n(4),(1)\n5-,(2)\n\u22126,(3)\n", [(-4, "(1)"), (-5, "(2)"), (-6, "(3)")]),
        ("a\n\uff11\uff0e\uff15\n", [(1.5,)]),
        ('a,b,c,d\n29/2/2024,2/29/2024,29.02.2024,"Feb 29, 2024"\n', [(date(2024, 2, 29),) * 4]),
        ("a,b\n2024/02/29 9:05,29-Feb-2024 09:05:00\n", [(datetime(2024, 2, 29, 9, 5),) * 2]),
        ("kg;m\n1.200;0.5\n", [(1.2, 0.5)]),
        ('cents,land\n"1,200",NA\n#DIV/0!,NO\n', [(1200, "NA"), (None, "NO")]),
        ("^a$,change\n+4712345678,+3\n", [("+4712345678", 3)]),
    ],
)
def test_values_as_spreadsheets_write_them(text, rows, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert open_table(str(tmp_path / "a.csv")).collect().rows() == rows


@pytest.mark.parametrize(
    ("text", "words", "first"),
    [
        ("kg\tm\n1,250\t2\n", "'kg' .* '1,250' is not plainly a number", "1,250"),
        ("kg\n1\nabout 2\n3\n", "'about 2' is not plainly a number", "1"),
        ("day\n01/02/2024\n", "'01/02/2024' may have its day or its month first", "01/02/2024"),
        ("day\n2024-01-01\n2023-02-29\n", "'2023-02-29' is no date", "2024-01-01"),
        ("city,kg\nOslo,1\nTotal,1\n", "looks like a total", "Oslo"),
        ("Place,Sales,\ncity,cents,kg\n", "column 3 .* has no name", "city"),
    ],
)
def test_what_is_in_doubt_stays_as_it_is_and_is_named(text, words, first, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.warns(InputWarning, match=words):
        assert open_table(str(tmp_path / "a.csv")).collect()[0, 0] == first


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN.encode("cp1252"), "line 2 .* 0xf6, which is not UTF-8"),
        (b'\na,b\n"x\ny",1\n1,2,3\n', "line 5 .* 3 fields, and its header 2"),
        (b'a,b\n1,2\n"x,3\n4,5\n', "line 3 .* quote"),
        (b"a,b\n1,\0\n", "line 2 has a zero byte"),
        (b'{"a": 1}\n\n{"a": }\n', "line 3 .* not a whole JSON object"),
        (b'[{"a": 1},\n{"a" 2}]', "line 2 .* not JSON"),
        (b"", "is empty"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(data, words, tmp_path):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match=words):
        open_table(str(tmp_path / "a"))


def test_a_folder_is_one_table(tmp_path):
    (tmp_path / "1.csv").write_text("city,cents,kg\nKöln,1,0.5\nLima,2,\n")
    (tmp_path / "2.CSV").write_text("kg,city,cents\n1,Köln,4\n")
    (tmp_path / "_SUCCESS").write_text("done")
    assert open_table(str(tmp_path)).collect().equals(SALES)
    (tmp_path / "3.csv").write_text("city,cents\nOslo,1\n")
    with pytest.raises(InputError, match=r"3\.csv' has the column 'kg'"):
        open_table(str(tmp_path))
    (tmp_path / "parts" / "year=2024").mkdir(parents=True)
    SALES.write_parquet(tmp_path / "parts" / "year=2024" / "0.parquet")
    assert open_table(str(tmp_path / "parts")).collect().equals(SALES.with_columns(year=2024))
    with pytest.raises(InputError, match=r"0\.parquet', which is Parquet"):
        open_table(str(tmp_path))


def test_text_is_never_written_as_a_formula(tmp_path):
    texts = ["=1+1", " @x", "-a", "a=b", None]
    frame = pl.DataFrame({"=h": texts, "c": pl.Series(texts, dtype=pl.Categorical), "n": -1})
    frame.write_parquet(tmp_path / "in.parquet")
    query = ("query", "select * from t", f"--table=t={tmp_path}/in.parquet")
    safe = "'=h,c,n\n'=1+1,'=1+1,-1\n' @x,' @x,-1\n'-a,'-a,-1\na=b,a=b,-1\n,,-1\n"
    piped = call(PROGRAM, *query)
    assert piped.stdout == safe and "7 of the cells" in piped.stderr
    call(PROGRAM, *query, "-o", tmp_path / "out.TSV")
    assert (tmp_path / "out.TSV").read_text() == safe.replace(",", "\t")
    assert sunward_text(*query, "--verbatim") == frame.write_csv()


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
