"""`sunward mapping exam`, sat by examinees whose marks are known beforehand."""

import json
import pathlib
import random
import re
import runpy

import pytest

import walking_model
from scripted_llm import Ended, Raw, serving
from support import PROGRAM, call, refusal, sunward_json

RIGHT = pathlib.Path(walking_model.__file__).read_text()
# Supposes that a tile stays in the buffer for good.
REUSE_BUG = RIGHT.replace("if tile != held:", "if tile not in seen:")


def fenced(program):
    return f"Here it is.\n```python\n{program}```\n"


def index_of(text):
    return {axis: int(stride or 1) for stride, axis in re.findall(r"(?:(\d+)\*)?([a-z])", text)}


def solve(turns):
    prompt = turns[0]
    if "Python function" in prompt:
        return fenced(RIGHT)
    tensors = [
        {"is_output": i == 0, "indices": [index_of(index) for index in indices.split(",")]}
        for i, indices in enumerate(re.findall(r"\[(.*?)\]", prompt))
    ]
    workload = {"tensors": tensors, "sizes": json.loads(re.search("Sizes: (.*)", prompt)[1])}
    costs = {
        name: walking_model.cost(
            {**workload, "tiles": json.loads(tiles), "order": order.split(",")}
        )
        for name, tiles, order in re.findall(r"(\w+): tiles (\{.*\}), order (.*)", prompt)
    }
    if "Which mapping" in prompt:
        return "ANSWER: " + min(costs, key=lambda name: costs[name]["traffic_bytes"])
    key = "traffic_bytes" if "What is the traffic" in prompt else "buffer_bytes"
    return f"So the answer: comes next.\n**Answer:** {costs['Mapping'][key]:,} bytes."


def sit(script, *flags, route="/v1"):
    with serving(script, route) as server:
        return sunward_json("mapping", "exam", *server.flags, *flags)


def score(result, kind, difficulty=None, revision=0):
    (found,) = (
        row
        for row in result["scores"]
        if (row["kind"], row["difficulty"], row["revision"]) == (kind, difficulty, revision)
    )
    return found


FEW = ("--track", "questions", "--runs", "1", "--questions", "6")


@pytest.mark.parametrize("route", ["/v1", "/v1/messages"])
def test_a_right_solver_gets_everything(route):
    result = sit(solve, "--runs", "1", "--questions", "90", route=route)
    assert {row["accuracy"] for row in result["scores"]} == {1}
    assert score(result, "construction")["attempts"] == 3
    assert score(result, "questions")["interval"] == pytest.approx([90 / (90 + 1.96**2), 1])
    assert result["tokens"] == 93_000


@pytest.mark.parametrize("always_first", [False, True])
def test_a_guesser_gets_chance(always_first):
    generator = random.Random(0)

    def guess(turns):
        letters = re.findall(r"^([A-D]): tiles", turns[0], re.MULTILINE) or ["4096"]
        return letters[0] if always_first else generator.choice(letters)

    result = sit(guess, "--track", "questions", "--runs", "1", "--questions", "900")
    for row in [score(result, "questions"), *(score(result, "compare", d) for d in (1, 2, 3))]:
        assert row["accuracy"] == pytest.approx(row["chance"], abs=1.5 / row["attempts"] ** 0.5)
    assert [score(result, "compare", d)["chance"] for d in (1, 2, 3)] == pytest.approx(
        [1 / 2, 1 / 3, 1 / 4]
    )


@pytest.mark.parametrize("feedback", [[], ["--feedback"]])
def test_a_reuse_bug_fails_until_feedback_shows_it(feedback):
    def mend_when_told(turns):
        return fenced(RIGHT if "but the right result is" in turns[-1] else REUSE_BUG)

    result = sit(
        mend_when_told, "--track", "construction", "--runs", "1", "--revisions", "1", *feedback
    )
    assert score(result, "construction")["right"] == 0
    assert score(result, "construction", revision=1)["right"] == (3 if feedback else 0)


def test_a_program_sees_none_of_our_files(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("hidden words")
    reply = fenced(f"def cost(_):\n    raise ValueError(open({str(secret)!r}).read())\n")
    with serving(lambda _: reply) as server:
        flags = ["--track", "construction", "--runs", "1", "--revisions", "1", "--feedback"]
        sunward_json("mapping", "exam", *server.flags, *flags)
    assert "FileNotFoundError" in server.requests[1]["body"]["messages"][-1]["content"]


def test_an_interrupted_exam_goes_on(tmp_path):
    log = tmp_path / "réponses log.jsonl"
    with serving(solve) as server:
        stopped = call(
            PROGRAM, "mapping", "exam", *server.flags, *FEW, "--log", log, "--llm-tokens", "8000"
        )
    assert "8000 tokens is spent" in stopped.stderr
    assert len(server.requests) == 4
    log.write_bytes(log.read_bytes()[:-9])
    result = sit(solve, *FEW, "--log", log)
    assert (result["resumed"], result["tokens"], score(result, "questions")["right"]) == (
        3,
        3000,
        6,
    )
    assert "not a log of this exam" in refusal(
        "mapping", "exam", *server.flags, *FEW, "--log", log, "--seed", "2"
    )


def test_broken_replies_are_wrong_and_counted():
    replies = iter([Raw(200, "<html>"), Raw(200, '{"choices": []}'), Ended("", "content_filter")])
    result = sit(lambda turns: next(replies, None) or Ended(solve(turns), "length"), *FEW)
    assert (result["incomplete"], score(result, "questions")["right"]) == (6, 0)


def test_a_busy_server_is_asked_again():
    replies = iter([Raw(429), Raw(503)])
    result = sit(lambda turns: next(replies, None) or solve(turns), *FEW)
    assert score(result, "questions")["right"] == 6


@pytest.mark.parametrize(
    ("route", "header"), [("", "Authorization"), ("/v1/messages", "x-api-key")]
)
def test_the_key_goes_to_the_server_and_nowhere_else(tmp_path, monkeypatch, route, header):
    key = "made-up-key-123"
    monkeypatch.setenv("SUNWARD_LLM_KEY", key)
    replies = iter([f"your key is {key}", Raw(401, f"{key} is wrong")])
    files = ["--llm-transcript", tmp_path / "transcript", "--log", tmp_path / "log"]
    with serving(lambda _: next(replies), route) as server:
        ended = call(PROGRAM, "mapping", "exam", *server.flags, *FEW, *files)
    assert [key in request["headers"][header] for request in server.requests] == [True, True]
    assert "status 401: [key] is wrong" in ended.stderr
    assert all("your key is [key]" in file.read_text() for file in files[1::2])


def test_a_vendors_key_is_not_sent_to_others(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-123")
    with serving(solve) as server:
        sunward_json("mapping", "exam", *server.flags, *FEW)
    assert "Authorization" not in server.requests[0]["headers"]


def test_the_exported_reward_marks_as_the_exam_does(tmp_path):
    sunward_json("mapping", "exam", "--export", tmp_path, "--questions", "6")
    records = [json.loads(line) for line in (tmp_path / "questions.jsonl").read_text().splitlines()]
    reward = runpy.run_path(tmp_path / "reward.py")["reward"]
    by_prompt = {record["prompt"]: record for record in records}
    forms = {"{}": 1, "Answer:\n`{}`.\r\nBye": 1, "ANSWER: {} or B": 0, "ANSWER: {0}\nANSWER: 7": 0}
    for form, expected in forms.items():
        assert {reward(record, form.format(record["answer"])) for record in records} == {expected}
        result = sit(lambda turns, form=form: form.format(by_prompt[turns[0]]["answer"]), *FEW)
        assert score(result, "questions")["accuracy"] == expected
    assert "other contents" in refusal("mapping", "exam", "--export", tmp_path, "--seed", "2")
