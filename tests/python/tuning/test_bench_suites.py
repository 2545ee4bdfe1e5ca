"""Folders of problems: their scores, resuming, a cluster, and our own suite."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from judging import AFFINE, bench, cpp, graph_file, needs_sandbox, write
from support import PATIENCE, PROGRAM, ROOT, call, output_of

pytestmark = needs_sandbox

OUR_PROBLEMS = sorted(path.parent for path in (ROOT / "problems").glob("*/definition.json"))


def make_suite(folder, **bodies):
    for name, body in bodies.items():
        graph_file(folder / "problems" / f"{name}.graph", AFFINE)
        if body is not None:
            write(folder / "solutions" / f"{name}.cpp", cpp(body))
    return folder / "problems", "--solution", folder / "solutions"


def start(*arguments):
    command = [PROGRAM, "bench", *arguments, "--json", "--seconds=0"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_failures_count_in_a_suites_scores(tmp_path):
    suite = bench(
        *make_suite(tmp_path, a="solve(x, y);", b="", c=None, d="solve(x, y); usleep(20000);")
    )
    a, _, missing, d = suite["problems"]
    assert missing["message"] == "there is no solution"
    assert (suite["passed"], suite["failed"], suite["fast_p"]["0"]) == (2, 2, 0.5)
    assert suite["fast_p"]["1"] == (a["speedup"] > 1) / 4
    assert suite["speedup"] == pytest.approx((a["speedup"] * d["speedup"]) ** 0.5)
    assert suite["sol_score"] == pytest.approx((a["sol_score"] + d["sol_score"]) / 4)


def test_a_killed_suite_resumes(tmp_path):
    arguments = make_suite(tmp_path, a="solve(x, y);", b="pause();")
    with start(*arguments) as first:
        next(line for line in first.stderr if "1 of 2: PASSED" in line)
        first.kill()
    write(tmp_path / "solutions" / "b.cpp", cpp("solve(x, y);"))
    with start(*arguments) as second:
        result, progress = second.communicate(timeout=PATIENCE)
    assert json.loads(result)["passed"] == 2
    assert "judging 'a'" not in progress and "judging 'b'" in progress


@pytest.mark.full
def test_a_cluster_finishes_a_suite_though_a_worker_is_killed(tmp_path):
    arguments = make_suite(tmp_path, a="solve(x, y); usleep(200000);", b="", c="solve(x, y);")
    only_loopback = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    trial = [sys.executable, Path(__file__).parents[1] / "cluster_trial.py"]
    suite = [PROGRAM, "bench", *arguments, "--json", "--seconds=0"]
    done = call(*only_loopback, *trial, *suite, env=os.environ | {"HOME": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    statuses = [problem["status"] for problem in json.loads(done.stdout)["problems"]]
    assert statuses == ["PASSED", "INCORRECT_NUMERICAL", "PASSED"], done.stdout


# What a node does with a job, without Ray, and with a `sunward` that lists the files that it finds.
NODE = """
import json, runpy, sys
cluster = runpy.run_path(sys.argv[1])
cluster["judge"].__globals__["_program"] = lambda: sys.argv[2]
job = {"files": {"problem": sys.argv[3], "solution": sys.argv[4]}}
print(json.dumps(cluster["judge"](job, cluster["_packed"](job), [])))
"""


@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["ours", "system"])
def test_a_job_reaches_a_node_in_any_python(python, tmp_path):
    """Debian 12 has Python 3.11.2, whose tarfile has no filters."""
    if not Path(python).exists():
        pytest.skip("there is no such Python")
    program = write(tmp_path / "sunward", '#!/bin/sh\necho "[$(cat "$2"/a "$2"/in/b solution/s)]"')
    program.chmod(0o755)
    write(tmp_path / "p" / "a", "1,")
    write(tmp_path / "linked" / "b", "2,")
    (tmp_path / "p" / "in").symlink_to(tmp_path / "linked")
    module = ROOT / "python" / "sunward" / "_judge" / "cluster.py"
    files = tmp_path / "p", write(tmp_path / "s", "3")
    printed = output_of(python, "-c", NODE, module, program, *files)
    assert json.loads(printed) == {"result": [1, 2, 3]}


def test_each_of_our_problems_has_a_workload_for_a_cpu_and_one_for_a_gpu():
    assert len(OUR_PROBLEMS) >= 40
    for problem in OUR_PROBLEMS:
        lines = (problem / "workload.jsonl").read_text().splitlines()
        assert {json.loads(line)["device"] for line in lines} == {"cpu", "cuda"}


@pytest.mark.parametrize(
    "problem",
    OUR_PROBLEMS[:: 1 if os.environ.get("SUNWARD_TEST_FULL") else 22],
    ids=lambda p: p.name,
)
@pytest.mark.full
def test_sunward_solves_our_problems(problem):
    result = bench(problem, "--optimize=0", "--no-compile")
    assert result["status"] == "PASSED", result["message"]
    assert not {"degenerate", "traffic_bound"} & set(result["workloads"][0]["labels"])
