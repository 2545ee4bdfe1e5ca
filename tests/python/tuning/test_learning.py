"""Tuning with a store and with a scripted language model.

Choices are made for a RISC-V core, whose times are modelled, so that no outcome rests on a clock.
"""

import contextlib
import json
import re
import shutil
import sqlite3

import pytest

import sunward
from scripted_llm import Ended, Raw, serving
from support import refusal, sunward_json, sunward_text

MODEL = """sunward graph 1
input x: f32[24, 64]
layer "dense" MatMul
  const w: f32[64, 40] = random(1, -0.1, 0.1)
  y: f32[m < 24, n < 40] = sum(k < 64) x[m, k] * w[k, n]
output y
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("learning") / "dense.graph"
    file.write_text(MODEL)
    return file


def tune(model, store, *flags):
    output = store.with_name("artifact")
    options = ["--target", "rvv", "--threads", 1, "--budget", 200, "--knowledge", store]
    return sunward_json("optimize", model, "-o", output, *options, *flags)


def schedules(report):
    return [kernel["schedule"] for kernel in report["kernels"]]


@pytest.fixture(scope="module")
def first_run(model):
    store = model.with_name("first störe.sqlite")
    return store, tune(model, store)


@pytest.fixture
def store(first_run, tmp_path):
    """A store in which the model is tuned to the end."""
    return shutil.copyfile(first_run[0], tmp_path / "copy.sqlite")


def shown(store):
    return sunward_json("knowledge", "--knowledge", store)


@pytest.mark.full
def test_a_model_tuned_to_the_end_needs_no_trials(model, first_run, store):
    first, second = first_run[1], tune(model, store)
    assert first["kept"] > 0
    assert shown(store)["local_trials"] == first["trials"]
    assert (second["trials"], second["recalled"]) == (0, 1)
    assert schedules(second) == schedules(first)


def test_stores_merge_once(store, tmp_path):
    shared, theirs = tmp_path / "shared.db", tmp_path / "theirs.db"
    export = ["knowledge", "export", shared, "--knowledge", store]
    merge = ["knowledge", "import", shared, "--knowledge", theirs]
    changes = [sunward_json(*command)["changed"] for command in (export, export, merge, merge)]
    assert changes == [changes[0], 0, changes[0], 0]
    assert shown(theirs)["imported_trials"] == shown(store)["local_trials"] > 0


def test_a_stored_schedule_is_only_advice(model, store):
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE winners SET schedule = 'rows=-5' WHERE schedule != ''")
    report = tune(model, store)
    assert report["recalled"] == 0
    assert any("ignored the stored schedule" in warning for warning in report["warnings"])


def test_a_damaged_store_is_reported_and_kept(model, tmp_path, monkeypatch):
    monkeypatch.setenv("SUNWARD_HOME", str(tmp_path))
    own = tmp_path / sunward_json("knowledge")["store"]
    own.write_text("not a database, but dear to someone")
    assert "left as it is" in refusal("knowledge")
    command = ["optimize", model, "-o", tmp_path / "out", "--target", "rvv", "--budget", 0.1]
    assert "left as it is" in refusal(*command, "--knowledge", own)
    assert any("left as it is" in warning for warning in sunward_json(*command)["warnings"])
    assert own.read_text() == "not a database, but dear to someone"


def kernel_in(turns):
    return re.search(r"```tile\n(.*?)```", turns[0], re.DOTALL)[1]


def is_critic(turns):
    return turns[0].startswith("These trials")


def block(language, text):
    return f"My plan.\nRATIO: 0.5\n```{language}\n{text}\n```"


def with_actor(model, store, script):
    with serving(script) as server:
        return tune(model, store, *server.flags), [r["body"]["messages"] for r in server.requests]


def test_refusals_cut_offs_and_nonsense_cost_one_trial_each(model, first_run, store):
    replies = iter([Ended("No.", "content_filter"), Ended("```tile\nker", "length"), "Bananas."])
    report, requests = with_actor(model, store, lambda _: next(replies, "{"))
    assert [report["llm"][key] for key in ("trials", "valid", "notes")] == [3, 0, 0]
    assert len(requests) == 4
    assert schedules(report) == schedules(first_run[1])


def test_python_takes_a_store_and_an_actor(model, tmp_path):
    store = tmp_path / "from python.sqlite"
    with serving(lambda _: Raw(400, "enough")) as server:
        flags = dict(zip(server.flags[::2], server.flags[1::2], strict=True))
        actor = {"llm": flags["--llm"], "llm_model": flags["--llm-model"]}
        fast = sunward.optimize(model, target="rvv", budget=200, knowledge=store, **actor)
        assert server.requests[0]["body"]["model"] == actor["llm_model"]
    assert shown(store)["local_trials"] == fast.report["trials"] > 0


def test_objections_go_back_for_three_repairs(model, store):
    def script(turns):
        if is_critic(turns) or '"written kernel": dropped' in turns[0]:
            return Raw(400, "enough")
        kernel = kernel_in(turns)
        return [
            block("tile", kernel.replace("kernel", "kernal", 1)),
            block("schedule", "rows=900"),
            block("tile", kernel.replace("<- x0[", "<- x0[1 + ")),
            block("tile", kernel),
        ][len(turns) // 2]

    report, requests = with_actor(model, store, script)
    objections = [turn["content"] for turn in requests[3][3::2]]
    assert "kernel.tile" in objections[0]
    assert "no series of moves" in objections[1]
    assert "touches x0[1536], outside" in objections[2]
    assert [report["llm"][key] for key in ("trials", "valid", "kept")] == [1, 1, 0]
    assert any("status 400: enough" in warning for warning in report["warnings"])


def test_a_better_schedule_is_kept_and_remembered(model, first_run, store):
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        database.execute("DELETE FROM winners WHERE schedule != ''")
    [best] = schedules(first_run[1])
    replies = iter([block("schedule", best)])
    report, _ = with_actor(model, store, lambda _: next(replies, "No more."))
    assert (report["llm"]["kept"], schedules(report)) == (1, [best])
    assert tune(model, store)["recalled"] == 1


def test_the_critics_notes_have_evidence_and_can_be_undone(model, store):
    def critic_saying(edit):
        return lambda turns: block("json", json.dumps([edit])) if is_critic(turns) else "Pass."

    with_actor(model, store, critic_saying({"text": "Old lesson", "avoid": "never tried"}))
    [old] = shown(store)["notes"]
    assert (old["avoid"], old["author"], len(old["evidence"])) == (None, "scripted", 3)
    _, requests = with_actor(model, store, critic_saying({"text": "New", "replaces": old["id"]}))
    assert "Old lesson" in requests[0][1]["content"]
    notes = shown(store)["notes"]
    assert [note["status"] for note in notes] == ["replaced", "standing"]
    sunward_text("knowledge", "retract", notes[1]["id"], "--knowledge", store)
    assert [note["status"] for note in shown(store)["notes"]] == ["standing", "retracted"]
