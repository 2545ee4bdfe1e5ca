"""The interpreter of plans, against CPython."""

import json
import os
import random
import warnings

import pytest

from web_agents import interpreter

PROGRAMS = r'''
result = [x * y for x in range(4) if x % 2 for y in (1, 2.5)]
---
x = 5
ys = [x for x in "aé😀"]
result = [x, ys, {k: len(k) for k in ys}]
---
a, (b, c) = 1, [2, 3]
a, b = b, a
result = {"a": a, "b": b, "c": c}
---
result = []
for i, word in enumerate("one two  three".split(), 1):
    if i == 1: continue
    elif word.startswith(("x", "th")):
        result += [word.upper()]; break
    result.append(f"{i:02d}: {{{word}}}")
---
counts = {}
for word in "a b a".split(" "):
    counts[word] = counts.get(word, 0)
    counts[word] += 1
result = sorted(counts.items(), key=lambda kv: (-kv[1], kv[0]))
---
rows = [{"n": "a", "p": 2}, {"n": "b", "p": 1}, {"n": "c", "p": 2}]
result = [max(rows, key=lambda r: r["p"]), min([], default=3),
          sorted(rows, key=lambda r: r["p"], reverse=True)]
---
result = [next((x for x in [1, 2, 3] if x > 1), None),
          any(1 / x for x in [1, 0]), all(x for x in [])]
---
result = [f"{1234567.891:,.2f}", f"{0.256:.1%}", f"{-1234:,}",
          str(1e16), str(1e-5), str([1.0, "it's", None])]
---
result = [round(2.5), round(2.675, 2), -7 // 2, -7 % 3, 7.5 % -2, 2 ** 10, -2 ** 2,
          int(" -12 "), float("1e3")]
---
result = "tab\t" 'quote\'' r"\n" "\x41\u00e9\101" """two
lines"""
---
best, prices = float('inf'), {'b': 2, 'A': 3}
result = [min(best, 4), str(best), max(prices, key=prices.get), sorted(prices, key=str.lower)]
---
result: int = 1 < 2 < 3 != 4 and 2 not in {1, 3} and len(set([1, 1.0, True])) or None
'''

ATOMS = [
    0,
    1,
    -3,
    7,
    2.5,
    -0.5,
    True,
    None,
    "",
    "ab",
    "É b",
    "12",
    [],
    [3, 1, 2],
    ["b", "a"],
    {"a": 1},
]
MARKS = ["+", "-", "*", "/", "//", "<", "<=", "==", "!=", "in", "and", "or"]
FUNCTIONS = ["len", "str", "int", "float", "abs", "round", "sum", "sorted", "min", "list", "any"]
FORMS = [
    *(f"({{}} {mark} {{}})" for mark in MARKS),
    *(f"{name}({{}})" for name in FUNCTIONS),
    *(f"({{}}).{name}()" for name in ["lower", "strip", "split"]),
    *(f"({{}}).{name}({{}})" for name in ["split", "join", "get", "strip"]),
    "(-{})", "(not {})", "({})[{}]", "({})[{}:{}]", "({})[::{}]", "[{}, {}]", "max({}, {})",
    "({} if {} else {})", "[x for x in {} if x != {}]", "list(reversed({}))", "list(range({}))",
]  # fmt: skip


@pytest.fixture(scope="module")
def run():
    return interpreter()


def in_cpython(plan):
    names = {"echo": lambda value: value}
    with warnings.catch_warnings(action="ignore"):
        exec(plan, names)
    return json.dumps(names["result"])


@pytest.mark.parametrize("plan", PROGRAMS.split("---"))
def test_programs_give_what_python_gives(run, plan):
    report = run(plan)
    assert report["status"] == "done", report["message"]
    assert json.dumps(report["result"]) == in_cpython(plan)


def expression(draws, depth):
    if depth == 0 or draws.random() < 0.2:
        return draws.choice(["{!r}", "echo(value={!r})"]).format(draws.choice(ATOMS))
    form = draws.choice(FORMS)
    return form.format(*(expression(draws, depth - 1) for _ in range(form.count("{}"))))


def test_random_expressions_give_what_python_gives_or_fail_where_it_does(run):
    draws, agreed, refused = random.Random(0), 0, 0
    for _ in range(30_000 if os.getenv("SUNWARD_TEST_FULL") else 2000):
        report = run(plan := f"result = {expression(draws, 2)}")
        try:
            expected = in_cpython(plan)
        except (TypeError, ValueError, LookupError, AttributeError, ZeroDivisionError):
            assert report["status"] != "done", plan
            continue
        if report["status"] == "invalid":  # A path that these values do not take is wrong.
            assert "echo" in plan
            refused += 1
        else:
            assert json.dumps(report["result"]) == expected, (plan, report["message"])
            agreed += 1
    assert agreed > 20 * refused


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ("for i in range(9999):\n  for j in range(9999):\n    x = i", "limit of 200000 steps"),
        ("for i in range(999):\n  echo(value=i)", "limit of 100 calls"),
        ("x = echo(value='ab') * 3_000_000\nx = x + x", "MiB"),
        ("x = echo(value=[1])\nfor i in range(99):\n  x = [x]", "nested over 64"),
        ("x = echo(value=3)\nfor i in range(99):\n  x = x * x", "64 bits"),
        ("result = [float('inf')]", "infinite"),
        ("x = 'a' * echo(value=10**15)", "MiB"),
    ],
)
def test_limits_end_a_plan(run, plan, words):
    report = run(plan)
    assert report["status"] == "failed"
    assert words in report["message"]


def test_text_from_a_page_stays_text(run):
    text = "'); echo(value=1) #{1/0}"
    report = run(f"x = echo(value={text!r})\nresult = f'{{x}}'")
    assert (report["result"], len(report["actions"])) == (text, 1)
