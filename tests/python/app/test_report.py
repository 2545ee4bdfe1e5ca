"""The HTML report in a real browser, and the CSV export."""

import csv
import html
import json
import re
import shutil

import pytest

import sunward
from support import DEMO, output_of, sunward_json, sunward_text

NAMES = ["=1+1", "<img src=x onerror=alert(1)>", 'a "b", c', "@é"]
# Runs after the page's own script, and leaves what it finds in the title.
PROBE = """<script>
const table = document.querySelector("table");
const column = (place) => [...table.tBodies[0].rows].map((row) => row.cells[place]);
const header = [...table.tHead.rows[0].cells].find((cell) => cell.textContent === TITLE);
const sorted = () => {
  header.click();
  return column(header.cellIndex).map((cell) => +cell.dataset.value);
};
const shown = (selector) =>
  [...document.querySelectorAll(selector)].filter((own) => own.getBoundingClientRect().width > 0);
document.title = JSON.stringify({
  first: sorted(), second: sorted(), names: column(0).map((cell) => cell.textContent),
  dots: shown("svg circle").length, bars: shown(".bars div").length, images: document.images.length,
  verdict: document.querySelector(".verdict").textContent,
  sources: [...document.querySelectorAll("pre")].map((pre) => pre.textContent),
  fetched: performance.getEntriesByType("resource").length,
  overflows: document.documentElement.scrollWidth > innerWidth,
});
</script>"""


def in_browser(page, column, folder):
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("chromium is missing")
    probed = folder / "probed.html"
    probe = PROBE.replace("TITLE", json.dumps(column))
    probed.write_text(
        page.read_text(encoding="utf-8").replace("</body>", probe + "</body>"), encoding="utf-8"
    )
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags = [
        "--headless",
        "--no-sandbox",
        "--window-size=1200,900",
        f"--user-data-dir={folder}/profile",
    ]
    dom = output_of(browser, *flags, *quiet, "--dump-dom", probed.as_uri())
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom, re.DOTALL)[1]))
    assert seen["first"] == sorted(seen["first"], reverse=True)
    assert seen["second"] == sorted(seen["first"])
    assert (seen["images"], seen["fetched"], seen["overflows"]) == (0, 0, False)
    return seen


@pytest.fixture
def awkward(tmp_path):
    lines = ["sunward graph 1", "input t0: f32[4096]"]
    for i, name in enumerate(NAMES):
        lines += [
            f"layer {json.dumps(name, ensure_ascii=False)} Exp",
            f"t{i + 1}: f32[i < {4096 >> i}] = exp(t{i}[i])",
        ]
    file = tmp_path / "awkward.graph"
    file.write_text("\n".join([*lines, f"output t{len(NAMES)}"]), encoding="utf-8")
    return file


def test_the_bounds_page_sorts_and_keeps_names_as_text(awkward, tmp_path):
    sunward_text("bound", awkward, "--html", tmp_path / "page.html")
    seen = in_browser(tmp_path / "page.html", "Traffic", tmp_path)
    assert seen["names"] == NAMES[::-1]
    assert (seen["dots"], seen["bars"]) == (4, 4)
    assert seen["verdict"].startswith("Nothing runs this in less than")


def test_an_artifact_and_its_profile_show_each_kernels_source(classifier, tmp_path):
    sources = {file.read_text() for file in (classifier.folder / "kernels").glob("*.cpp")}
    sunward_text("profile", classifier.folder, "--html", tmp_path / "page.html")
    for page in (classifier.folder / "report.html", tmp_path / "page.html"):
        seen = in_browser(page, "Time", tmp_path)
        assert set(seen["sources"]) == sources
        assert seen["dots"] == seen["bars"] == len(classifier.report["kernels"])


def test_the_judges_page_shows_the_solution(tmp_path):
    problem, solution = tmp_path / "double.graph", tmp_path / "double.cpp"
    problem.write_text(
        "sunward graph 1\ninput x: f32[999]\ny: f32[i < 999] = x[i] + x[i]\noutput y"
    )
    solution.write_text(
        'extern "C" void run(const float* x, float* y) {\n'
        "  for (int i = 0; i < 999; ++i) y[i] = 2 * x[i];\n}\n"
    )
    sunward_text(
        "bench",
        problem,
        "--solution",
        solution,
        "--seconds=0",
        "--no-sandbox",
        "--html",
        tmp_path / "page.html",
    )
    seen = in_browser(tmp_path / "page.html", "Time", tmp_path)
    assert (seen["sources"], seen["dots"]) == ([solution.read_text()], 1)
    assert "passes" in seen["verdict"]


def test_csv_has_plain_numbers_and_no_formula(awkward, tmp_path):
    document = sunward_json("bound", awkward, "--csv", tmp_path / "layers.csv")
    with (tmp_path / "layers.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["Layer"] for row in rows] == ["'=1+1", NAMES[1], NAMES[2], "'@é"]
    assert [float(row["Bound (s)"]) for row in rows] == [
        own["seconds"] for own in document["layers"]
    ]


def test_results_are_tables_in_a_notebook(awkward):
    fragment = sunward.bound(awkward)._repr_html_()
    assert "<table>" in fragment
    assert "<img" not in fragment
    assert "<table>" in sunward.optimize(DEMO, budget=0)._repr_html_()
