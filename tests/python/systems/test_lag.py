"""`sunward lag`: the simulated tasks, and the model of success."""

import csv
import itertools
import json
import math

import numpy as np
import pytest

from running_fleet import serving_fleet, write_fleet
from sunward._errors import InputError
from sunward._fleet import core
from sunward._lag.fitting import Fit
from sunward._lag.results import read_rows
from support import PROGRAM, call, output_of

HEADER = "task,speed,mode,latency_ms,horizon,rate_hz,episodes,successes"
MODES = "sync", "lazy", "continuous"
CURVES = {
    "logistic": lambda v: 0.97 / (1 + math.exp((v - 0.3) / 0.06)),
    "bell": lambda v: 0.9 * math.exp(-((v / 0.3) ** 2)),
    "decay": lambda v: math.exp(-v / 0.35),
}


def lag(*arguments):
    return json.loads(output_of(PROGRAM, "lag", *arguments, "--json"))


def truth(task, speed, mode, latency_ms, horizon, rate=20):
    late = -(-latency_ms * rate // 1000)
    # The mean action is half a period older than the latency. The curves are for a horizon of 8.
    age = late + ((late if mode == "continuous" else horizon) - 8) / 2
    return CURVES[task](speed * (1 + 0.12 * age + 0.9 * (late / horizon if mode == "sync" else 0)))


def write(file, rows, header=HEADER):
    file.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return file


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """One curve and a few probes for each task."""
    settings = [(speed / 20, "sync", 0, 8, 20) for speed in range(1, 13)]
    settings += itertools.product([0.1, 0.2], MODES[:2], [100, 200], [8], [20])
    random = np.random.default_rng(0)
    rows = [
        (task, *own, 400, random.binomial(400, truth(task, *own)))
        for task in CURVES
        for own in settings
    ]
    return write(tmp_path_factory.mktemp("lag") / "results.csv", rows)


def test_other_settings_are_predicted_within_their_intervals(results, tmp_path):
    wanted = [*itertools.product(CURVES, [0.25, 0.08, 0.15], MODES, [150, 30, 250], [5, 10], [20])]
    settings = write(tmp_path / "settings.csv", wanted, HEADER.rsplit(",", 2)[0])
    found = lag("fit", results, "--predict", settings, "--html", tmp_path / "page.html")[
        "predictions"
    ]
    exact = np.array([truth(*own) for own in wanted])
    mean, low, high = (
        np.array([own[name] for own in found]) for name in ("success", "low", "high")
    )
    assert np.sqrt(np.mean((mean - exact) ** 2)) < 0.025
    assert np.mean((low <= exact) & (exact <= high)) > 0.8 and np.mean(high - low) < 0.15
    assert (tmp_path / "page.html").read_text().count("<svg") == 6


@pytest.mark.parametrize("most", [100, 3])
def test_the_chosen_setting_is_the_best_that_the_throughput_allows(results, most):
    options = (
        "--latency=120ms",
        "--task=Bell",
        "--speed=0.15",
        "--horizon=4,8",
        f"--throughput={most}",
    )
    chosen = lag("choose", results, *options)
    periods = {
        (mode, horizon): {"sync": horizon + 3, "lazy": horizon, "continuous": 3}[mode]
        for mode in MODES
        for horizon in (4, 8)
    }
    allowed = [own for own, period in periods.items() if 20 / period <= most]
    assert (chosen["mode"], chosen["horizon"]) == max(
        allowed, key=lambda own: truth("bell", 0.15, own[0], 120, own[1])
    )
    assert chosen["deadline_ms"] == 100


def test_a_spreadsheets_copy_reads_the_same(results, tmp_path):
    header, *rows = [
        line for line in results.read_text().splitlines() if line[:4] in ("task", "bell")
    ]
    (tmp_path / "clean.csv").write_text("\n".join([header, *rows]))
    lines = [
        "Trials;;",
        header.title().replace("_", " "),
        ",,,",
        *(row.replace("sync", " SYNC") for row in rows[::-1]),
        "",
    ]
    text = "\r\n".join(line.replace(",", ";").replace(".", ",") + ";" for line in lines)
    (tmp_path / "saved.csv").write_text(text, encoding="utf-8-sig")
    assert lag("fit", tmp_path / "saved.csv") == lag("fit", tmp_path / "clean.csv")


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a,0.1,sync,0,8,20,10,11", "line 2: successes must be a whole number from 0 to 10"),
        ("a,0.1,eager,0,8,20,10,1", "line 2: the mode 'eager'"),
        ('a,1,sync,0,8,20,"1,000",1', "comma that may mean two things"),
        ("a,0,1,sync,0,8,20,10,1", "line 2: there are more cells"),
        ("a,nan,sync,0,8,20,10,1", "line 2: speed must be"),
        ("a,0.1,sync,0,8,20,10,1", "has no trial with latency"),
    ],
)
def test_bad_results_are_refused(tmp_path, row, words):
    done = call(PROGRAM, "lag", "choose", write(tmp_path / "r.csv", [[row]]), "--latency=99ms")
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    "row",
    [
        "a;0,5;sync;1.250;8;20;1.200;7",
        "a;0.5;sync;1,250;8.000;20;1,200;7",
        "a;0,5 m/s;sync;1\xa0250,0 ms;8;20 Hz;1\u202f200;7\nTotal;;;;;;1200;7",
    ],
)
def test_a_files_decimal_mark_tells_what_its_thousands_are(tmp_path, row):
    (tmp_path / "r.csv").write_text(f"{HEADER.replace(',', ';')}\n{row}")
    [own] = read_rows(tmp_path / "r.csv")
    assert (own.setting.speed, own.setting.latency, own.setting.horizon) == (0.5, 1.25, 8)
    assert (own.episodes, own.successes) == (1200, 7)


def fitted_to(success, settings):
    random = np.random.default_rng(0)
    made = [core.Setting(v, core.Mode[mode], ms / 1000, h, 20) for v, mode, ms, h in settings]
    wins = [random.binomial(400, success(*own)) for own in settings]
    return core.SuccessModel([core.Trial(own, 400, n) for own, n in zip(made, wins, strict=True)])


def test_the_model_departs_from_the_plain_one_only_where_the_trials_do():
    def with_a_cliff(speed, mode, ms, _):
        cliff = 1 + (speed * ms / 15) ** 6 * (mode == "sync")
        return CURVES["decay"](speed * (1 + ms / 300)) / cliff

    settings = [
        *itertools.product([0.02, 0.03, 0.05, 0.08, 0.12, 0.2, 0.3], MODES[:2], [0, 100, 200], [8])
    ]
    assert fitted_to(lambda *own: truth("logistic", *own), settings).chance_of_plain() > 0.5
    model = fitted_to(with_a_cliff, settings)
    assert model.chance_of_plain() < 0.1
    between = model.predict(core.Setting(0.1, core.Mode.sync, 0.15, 8, 20))
    assert between.mean == pytest.approx(with_a_cliff(0.1, "sync", 150, 8), abs=0.06)


def test_a_horizon_that_the_model_misses_is_predicted_by_its_own_trials():
    def success(speed, mode, ms, horizon):
        return truth("decay", speed, mode, ms, 8) - 0.2 * (horizon == 6)

    model = fitted_to(success, [*itertools.product([0.1, 0.2], ["lazy"], [0, 100, 200], [4, 6, 8])])
    four, six, eight = (
        model.predict(core.Setting(0.2, core.Mode.lazy, 0.15, h, 20)).mean for h in (4, 6, 8)
    )
    assert six < min(four, eight) - 0.12


def test_an_untried_horizon_is_not_free(results):
    model = Fit(results).task("decay")
    continuous, lazy = (
        [model.predict(core.Setting(0.15, mode, 0.1, h, 20)) for h in (8, 50)]
        for mode in (core.Mode.continuous, core.Mode.lazy)
    )
    assert continuous[1].mean == pytest.approx(continuous[0].mean, abs=0.01)
    assert lazy[1].low < truth("decay", 0.15, "lazy", 100, 50) < lazy[1].high < lazy[0].mean + 0.05
    options = "--task=decay", "--latency=100ms", "--horizon=50", "--throughput=1"
    assert (
        "no trial has a horizon over 8" in call(PROGRAM, "lag", "choose", results, *options).stderr
    )


def test_units_may_be_in_the_header_or_below_it(tmp_path):
    header = HEADER.replace("speed", "Speed (m/s)")
    rows = [[",m/s,,(ms),-,Hz,,"], ["a,0.5,sync,0,8,20,10,1"]]
    [own] = read_rows(write(tmp_path / "r.csv", rows, header))
    assert own.setting.speed == 0.5
    with pytest.raises(InputError, match="line 2"):
        read_rows(write(tmp_path / "r.csv", [[",cm/s,,ms,,Hz,,"], rows[1]]))


def test_a_page_never_replaces_what_it_is_made_from(results, tmp_path):
    fleet = write_fleet(tmp_path)
    for file, command in (
        (results, ("lag", "fit", results)),
        (results, ("lag", "run", "press", "--policy=expert", "-o", results)),
        (fleet, ("fleet", "plan", fleet)),
    ):
        before = file.read_bytes()
        assert "would overwrite" in call(PROGRAM, *command, "--html", file).stderr
        assert file.read_bytes() == before


def test_a_sweep_keeps_what_others_write_before_and_during_it(tmp_path):
    from sunward._lag.sweep import Job, sweep

    file = write(tmp_path / "r.csv", [[f"{HEADER},policy,run,Who?,,"]], "Cell 4,Tuesday")
    jobs = [Job("press", v, "sync", 0, 5, "expert", 0, (), range(1)) for v in (0.01, 0.02, 0.03)]

    def meanwhile(row):
        if row["speed"] == "0.01":
            file.write_text(file.read_text().removesuffix(",,\n") + "me,a,b\n")
            sweep(jobs[2:], file, 1, None, lambda _: None)

    sweep(jobs[:2], file, 1, None, meanwhile)
    title, header, *rows = csv.reader(file.read_text().splitlines())
    assert (title, header[-3:]) == (["Cell 4", "Tuesday"], ["Who?", "", ""])
    assert [own[1] for own in rows] == ["0.01", "0.03", "0.02"] and rows[0][-3:] == ["me", "a", "b"]
    with pytest.raises(InputError, match="gave 20 actions"):
        sweep([jobs[0]._replace(horizon=21)], file, 1, None, meanwhile)


def successes_in(file):
    rows = csv.DictReader(file.read_text().splitlines())
    return {(own["task"], own["speed"], own["latency_ms"]): int(own["successes"]) for own in rows}


def test_episodes_resume_and_replay_and_latency_costs_success(tmp_path):
    run = "run", "all", "--policy=expert", "--mode=sync", "--speed=0.02,0.25", "-o"
    lag(*run, tmp_path / "parts.csv", "--latency=200ms", "--episodes=3", "--jobs=1")
    lag(*run, tmp_path / "parts.csv", "--latency=0,200ms", "--episodes=8", "--jobs=1")
    lag(*run, tmp_path / "whole.csv", "--latency=0,200ms", "--episodes=8", "--jobs=2")
    found = successes_in(tmp_path / "whole.csv")
    assert found == successes_in(tmp_path / "parts.csv")
    for task in "press", "insert", "pick", "polish":
        assert found[task, "0.02", "200.0"] == 8
        assert found[task, "0.25", "0.0"] >= found[task, "0.25", "200.0"] + 3
    before = (tmp_path / "whole.csv").read_bytes()
    done = call(PROGRAM, "lag", *run, tmp_path / "whole.csv", "--seed=1")
    assert "choose another file" in done.stderr and (tmp_path / "whole.csv").read_bytes() == before


SEEING = """
from sunward._lag.expert import expert, plan

def policy(observation):
    red, green = (observation["image"][..., own].astype(int) for own in (0, 1))
    assert observation["prompt"] == "press the red button" and (red > 2 * green).any()
    return {"actions": expert(observation)}

def batched():
    return lambda state: plan(state)
"""
SERVED = """version = 1
servers = [{ name = "cell" }]
robots = [{ task = "press" }]
[[models]]
name = "expert"
backend = "numpy"
source = "models.py:batched"
inputs.state = { shape = [12], dtype = "float32" }
[[tasks]]
name = "press"
action = { model = "expert", rate = 4, deadline = "60s", on_miss = "error" }
"""


def test_a_function_and_a_server_are_policies_too(tmp_path):
    (tmp_path / "latencies.txt").write_text("\ufeff40\r\n\r\n160 ms\r\n")
    run = "run", "press", "--mode=sync", "--speed=0.3", "--episodes=6", "--jobs=1"
    with serving_fleet(write_fleet(tmp_path, SERVED, SEEING)) as fleet:
        for place, policy in enumerate([fleet.url, f"{tmp_path}/models.py:policy", "expert"]):
            page = ["--html", tmp_path / "page.html"] * (policy == "expert")
            drawn = "--latencies", tmp_path / "latencies.txt"
            lag(*run, "--policy", policy, "-o", tmp_path / f"{place}.csv", *drawn, *page)
    first, *others = (successes_in(tmp_path / f"{place}.csv") for place in range(3))
    assert others == [first] * 2 and 0 < first["press", "0.3", "100.0"] < 6
    assert (tmp_path / "page.html").read_text().count("data:image/png") == 8


@pytest.mark.full
@pytest.mark.parametrize("name", ["tracker", "follower"])
def test_a_clone_solves_the_tasks(tmp_path, name):
    assert lag("clone", name, "-o", tmp_path / name)["mean_error_metres"] < 0.002
    slow = "--speed=0.02", "--latency=0", "--mode=lazy,continuous", "--episodes=10"
    assert (
        lag("run", "all", "--policy", tmp_path / name, "-o", tmp_path / "r.csv", *slow)["successes"]
        >= 76
    )
