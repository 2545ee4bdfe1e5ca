import itertools
import json
import os
import random
import textwrap

import pytest

from plan_mutations import breaks_contract, mutations
from serve import SITES, tools_of
from support import PROGRAM, call
from task import tasks_of
from web_agents import verdict_on


def tool(name, pre=None, post=None, takes=None, gives=None, **more):
    schema = {"type": "object", "properties": takes or {}, "required": list(takes or {})}
    entry = {"name": name, "pre": pre or {}, "post": post or {}, "inputSchema": schema}
    return (
        entry | ({"outputSchema": {"type": "object", "properties": gives}} if gives else {}) | more
    )


TEXT, COUNT = {"type": "string"}, {"type": "integer", "minimum": 1}
TOOLS = {
    "start": {"page": "home"},
    "tools": [
        tool(
            "shops",
            {"page": "home"},
            gives={"names": {"type": "array", "items": TEXT}, "best": {"type": ["string", "null"]}},
            annotations={"readOnlyHint": True},
        ),
        tool(
            "open_shop",
            {"page": "home"},
            {"page": "shop", "shop": "$name"},
            {"name": TEXT},
            {"open": {"type": "boolean"}, "owner": TEXT},
        ),
        tool("buy", {"page": "shop", "shop": "$at"}, takes={"at": TEXT, "count": COUNT}),
        tool("home", {"page": "*"}, {"page": "home"}),
        tool("back", {"page": ["shop", "paid"]}, {"page": "home"}),
        tool("pay", {"page": "shop"}, {"page": ["paid", "shop"]}),
        tool("wander", post={"page": "*"}),
        tool("sort-by", takes={"key": {"enum": ["price", "name"]}}),
    ],
}
OPEN = 'open_shop(name="a")'
NAMES = 'names = shops()["names"]'

VALID = [
    "",
    f'{OPEN}\nbuy(at="a", count=1)\npay()\nback()',
    f"{NAMES}\nfor n in names:\n  open_shop(name=n)\n  buy(at=n, count=2)\n  back()",
    f"{NAMES}\nopen_shop(name=names[0].lower())\nbuy(at=names[0].lower(), count=1)",
    f"{NAMES}\nif names:\n  {OPEN}\nx = 1\nif len(names) > 0:\n  back()",
    f"{NAMES}\nfor n in names:\n  last = n\nif names:\n  result = last",
    f"{NAMES}\nfor n in names:\n  open_shop(name=n)\n  break",
    f"{NAMES}\nis_in = False\nfor n in names:\n  if not is_in:\n    {OPEN}\n"
    f"    is_in = True\n  pay()\n  back()\n  {OPEN}",
    f"{NAMES}\nfound = None\nfor n in names:\n  if open_shop(name=n)['open']:\n"
    "    found = n\n    break\n  back()\nif found is not None:\n  buy(at=found, count=1)",
    "best = shops()['best']\nif best:\n  open_shop(name=best)",
    "open_shop(name=shops()['best'] or 'a')",
    f"who = {OPEN}['owner']\nif who in ['price', 'name']:\n  sort_by(key=who)",
    f"who = {OPEN}['owner']\nif who == 'a':\n  buy(at=who, count=1)",
    f"for n in ['a']:\n  {OPEN}\nback()",
    "wander()\nhome()\nsort_by(key=ask('Which?', choices=['price', 'name']))",
    f"{NAMES}\nopen_shop(name=max([n for n in names if n][:1] + [n for n in names], key=len))",
    "xs = []\nys = list(xs)\nxs.append(1)\nresult = xs",
]

INVALID = [
    ("back()", 1, "needs page to be 'shop' or 'paid', but it is 'home'"),
    (f"{OPEN}\nbuy(at='b', count=1)", 2, "needs shop to be 'b'"),
    (f"{NAMES}\nopen_shop(name=names[0])\nbuy(at=names[1], count=1)", 3, "the argument at"),
    (f"{NAMES}\nfor n in names:\n  open_shop(name=n)", 3, "but it is 'shop'"),
    (f"{NAMES}\nfor n in names:\n  home()\n  open_shop(name=n)\nback()", 5, "but it is 'home'"),
    (
        f"{NAMES}\nfor n in names:\n  if not open_shop(name=n)['open']:\n    continue\n  back()",
        3,
        "'shop'",
    ),
    (
        f"{NAMES}\nold = 'a'\nfor n in names:\n  open_shop(name=n)\n  "
        "buy(at=old, count=1)\n  old = n\n  back()",
        5,
        "shop",
    ),
    (f"{NAMES}\nx = [open_shop(name=n) for n in names]", 2, "but it is 'shop'"),
    (f"{NAMES}\nx = names and {OPEN}\nback()", 3, "but it is 'home'"),
    (f"{NAMES}\nn = 0\nfor x in names:\n  n += 1\n  if n == 40:\n    back()", 6, "'home'"),
    (f"{OPEN}\npay()\npay()", 3, "'paid' or 'shop'"),
    ("wander()\nback()", 2, "anything"),
    (f"{NAMES}\nif names:\n  x = 1\nresult = x", 4, "no value"),
    ("open_shop(name=shops()['best'])", 1, "None"),
    (f"{OPEN}\nbuy(at='a', count=0)", 2, "minimum"),
    (f"{OPEN}\nbuy(at='a', count=True)", 2, "integer"),
    (f"{NAMES}\n{OPEN}\nbuy(at='a', count=len(names) / 2)", 3, "float"),
    (f"sort_by(key={OPEN}['owner'])", 1, "one of"),
    (f"x = {OPEN}['closed']", 1, "no field 'closed'"),
    (f"x = {OPEN}['owner'] + 1", 1, "str and int"),
    (f"for x in {OPEN}['open']:\n  pass", 1, "cannot go over"),
    ("x = [1, 2]\ny = x[2]", 2, "no item 2"),
    ("x = home()['page']", 1, "no outputSchema"),
    ("x = 1 in (home() for i in [1, 2])", 1, "not a generator"),
    ("open_shop('a')", 1, "by name"),
    ("open_shop()", 1, "needs the argument"),
    ("open_shop(name='a', town='b')", 1, "no parameter"),
    ("xs = []\nys = xs\nxs.append(1)", 3, "in place"),
    ("for n in parallel(['a']):\n  open_shop(name=n)", 2, "not read-only"),
    ("x = 1\nimport os", 2, "import"),
    ("while True:\n  pass", 1, "while"),
    ("x = ().__class__", 1, "attributes"),
    ("eval('1')", 1, "no tool or function"),
    ("x = " + "(" * 5000, 1, "never closed"),
    ("x = " + "-" * 5000 + "1", 1, "nested"),
    ("x = 1" + " + 1" * 5000, 1, "parts"),
    ("x = “a”", 1, "curly"),
]


@pytest.mark.parametrize("plan", VALID)
def test_valid(plan):
    report = verdict_on(plan, TOOLS)
    assert (report["verdict"], report["message"], report["line"]) == ("valid", None, None)


@pytest.mark.parametrize(("plan", "line", "words"), INVALID, ids=range(len(INVALID)))
def test_invalid(plan, line, words):
    report = verdict_on(plan, TOOLS)
    assert (report["verdict"], report["line"]) == ("invalid", line), report["message"]
    assert words in report["message"]


def test_an_error_gives_its_path_and_both_states():
    report = verdict_on(f"{NAMES}\nfor n in names:\n  open_shop(name=n)", TOOLS)
    assert (report["key"], report["expected"], report["found"]) == ("page", "'home'", "'shop'")
    assert [step["line"] for step in report["path"]][-3:] == [2, 3, 2]
    assert "another pass" in report["path"][-1]["step"]


def test_cost():
    plan = f"{NAMES}\nfor a in names:\n  for b in names:\n    home()\n  x = ask('?', a)"
    assert verdict_on(plan, TOOLS)["cost_seconds"] == pytest.approx(0.1 + 10 * (1 + 10))


def test_many_paths_and_deep_loops_are_followed():
    branches = "".join(f"if names[{i}]:\n  {OPEN}\n  x{i} = 1\n  back()\n" for i in range(300))
    loops = "".join(f"{' ' * i}for n{i} in names:\n" for i in range(8)) + " " * 8 + "total += 1\n"
    plan = f"{NAMES}\ntotal = 0\n{branches}{loops}"
    assert verdict_on(plan, TOOLS)["verdict"] == "valid"
    assert verdict_on(plan + "back()", TOOLS)["line"] == plan.count("\n") + 1


def test_mutations_are_rejected_just_where_they_break_a_contract_in_cpython():
    plans = [(task.plan, tools_of(site)) for site in SITES for task in tasks_of(site)]
    assert all(verdict_on(*plan)["verdict"] == "valid" for plan in plans)
    count, broken = 3000 if os.getenv("SUNWARD_TEST_FULL") else 150, 0
    for plan, tools in itertools.islice(mutations(plans, seed=0), count):
        report = verdict_on(plan, tools)
        is_invalid = report["verdict"] == "invalid"
        assert breaks_contract(plan, tools, 3000 if is_invalid else 30) == is_invalid, (
            plan,
            report["message"],
        )
        broken += is_invalid
    assert count / 4 < broken < count * 0.9


def check_files(folder, plan, tools):
    (folder / "plan.py").write_bytes(plan)
    (folder / "tools.json").write_bytes(tools)
    return call(
        PROGRAM, "agent", "check", folder / "plan.py", "--tools", folder / "tools.json", "--json"
    )


def test_files_as_windows_saves_them(tmp_path):
    plan = f"\ufeff# é\r\n\r\nif True:\r\n\t{OPEN}\r\n\t{OPEN}".encode()
    done = check_files(tmp_path, plan, json.dumps(TOOLS, indent=1).encode("utf-16"))
    assert (done.returncode, json.loads(done.stdout)["line"]) == (1, 5)


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ('{"tools": [}', "not JSON"),
        ('{"tools": [{"name": "a", "Pre": {}}]}', "spelt pre"),
        ('{"tools": [{"name": "a", "pre": {}, "pre": {}}]}', "twice"),
        ('{"tools": [{"name": "a"}, {"name": "a"}]}', "another has that name"),
        ('{"tools": [{"name": "a", "post": {"k": "$x"}}]}', "no such property"),
        ('{"tools": [{"name": "a", "inputSchema": {"$ref": "#"}}]}', "refers to itself"),
        ('{"version": 2, "tools": []}', "version 1"),
    ],
)
def test_bad_tools_files(tmp_path, tools, words):
    done = check_files(tmp_path, b"", tools.encode())
    assert done.returncode == 2
    assert words in done.stderr


def random_block(draws, depth, is_in_loop):
    name = draws.choice(["a", "b", "'x'"])
    lines = []
    for _ in range(draws.randint(1, 3)):
        simple = [f"home()\nopen_shop(name={name})", f"buy(at={name}, count=1)", "back()", "home()"]
        simple += [f"a = {name}", f"b = {name}", "flag = not flag", "pass", "pay()\nhome()"]
        heads = ["if flag:", "if a == b:", "if names:", "for a in names:", "for b in ['x', 'y']:"]
        if depth == 0 or draws.random() < 0.6:
            lines.append(draws.choice(simple + ["break", "continue"] * is_in_loop))
        else:
            head = draws.choice(heads)
            body = random_block(draws, depth - 1, is_in_loop or head.startswith("for"))
            lines.append(f"{head}\n{textwrap.indent(body, '  ')}")
    return "\n".join(lines)


def test_random_control_flow_against_cpython():
    draws, valid = random.Random(0), 0
    start = f"{NAMES}\nshop = open_shop(name='x')\na, flag = shop['owner'], shop['open']\nb = a\n"
    for _ in range(count := 3000 if os.getenv("SUNWARD_TEST_FULL") else 60):
        plan = start + random_block(draws, 2, False)
        report = verdict_on(plan, TOOLS)
        is_valid = report["verdict"] == "valid"
        assert breaks_contract(plan, TOOLS, 60 if is_valid else 5000) != is_valid, (plan, report)
        valid += is_valid
    assert count / 5 < valid < count * 0.8
