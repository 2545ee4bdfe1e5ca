"""`sunward fleet`, with openpi's own client for the robots."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import sunward
from judging import needs_sandbox
from running_fleet import FLEET, MODELS, STATE, serving_fleet, write_fleet
from running_server import serving
from sunward._fleet import wire
from sunward._fleet.observations import is_finite
from support import PATIENCE, PROGRAM, ROOT, call, output_of

FACTORY = ROOT / "examples/fleet/factory.toml"
pytestmark = pytest.mark.filterwarnings("ignore:connect.. must be used as a context manager")


def state(*values):
    return {"state": np.float32(values)}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with serving_fleet(write_fleet(tmp_path_factory.mktemp("fleet"))) as own:
        yield own


def test_the_factory_runs_as_it_is():
    model = sunward.optimize(FACTORY.with_name("policy.graph"), budget=0, dims={"batch": 1})
    random = np.random.default_rng(0)
    given = {"state": random.normal(size=12), "image": random.integers(256, size=(64, 64, 3))}
    with serving_fleet(FACTORY) as own:
        robot = own.robot()
        assert robot.get_server_metadata()["inputs"] == {
            "state": {"shape": [12], "dtype": "float32"},
            "image": {"shape": [64, 64, 3], "dtype": "uint8"},
        }
        # A busy machine may miss a deadline.
        reply = next(one for one in map(robot.infer, [given] * 100) if not one["fallback"])
    exact = model(np.float32(given["state"])[None], np.uint8(given["image"])[None])[0]
    np.testing.assert_allclose(reply["actions"], exact, atol=1e-5)


def test_each_robot_gets_its_own_actions(fleet):
    def work(number):
        robot = fleet.robot()
        for turn in range(20):
            reply = robot.infer(state(number, 0.001, turn))
            assert reply["fallback"] is None and 0 <= reply["next_request_ms"] <= 625
            assert reply["actions"][:, ::2].tolist() == [[number, turn], [2 * number, 2 * turn]]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("observation", "words"),
    [
        ({"State": [1, 0, 0]}, "no field 'state'"),
        (state(1, 0), r"'state' must be float32 of \[3\], and not float32 of \[2\]"),
        ({"state": "text"}, "'state' must be"),
        ({"state": [1, [0], 0]}, "'state' must be"),
        (state(np.nan, 0, 0), "'state' has a value that is not a finite"),
        ({"state": [1e300, 0, 0]}, "'state' has a value that is not a finite"),
        (state(0, -np.inf, 0), "'state' has a value that is not a finite"),
        (state(1, 0, 0) | {"image": [[0] * 300] * 300}, "send NumPy arrays instead"),
        (state(1, 0, 0) | {"stage": "safety"}, "'stage' must be one of action"),
    ],
)
def test_a_wrong_observation_is_named_and_the_robot_goes_on(fleet, observation, words):
    robot = fleet.robot()
    with pytest.raises(RuntimeError, match=words):
        robot.infer(observation)
    assert robot.infer({"state": [4, 0, 0]})["actions"][1, 0] == 8


def test_nothing_but_plain_arrays_is_decoded(fleet):
    pointers = {b"__ndarray__": True, b"data": b"\1" * 24, b"dtype": "|O", b"shape": [3]}
    with connect(fleet.url) as connection:
        connection.recv()
        empty, long = (pointers | {b"dtype": "<f4", b"data": own} for own in (None, b"\1" * 16))
        for message in (
            *(msgpack.packb({"state": own}) for own in (pointers, empty, long)),
            b"\xc1",
            "text",
            msgpack.packb([1]),
        ):
            connection.send(message)
            assert "message" in connection.recv()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
def test_finiteness_is_judged_as_numpy_judges_it(dtype):
    limits = np.finfo(dtype)
    for value in 0, limits.max, limits.min, limits.smallest_subnormal, np.inf, -np.inf, np.nan:
        assert is_finite(np.array([1] * 40 + [value], dtype)) == np.isfinite(value)


def test_three_requests_may_be_in_flight_and_no_more(fleet):
    with connect(fleet.url) as connection:
        connection.recv()
        for x in range(3):
            connection.send(wire.pack(state(x, 0, 0)))
        assert [wire.unpack(connection.recv())["actions"][0, 0] for _ in range(3)] == [0, 1, 2]
        with pytest.raises(ConnectionClosed, match="3 requests in flight"):
            for _ in range(1000):
                connection.send(wire.pack(state(0, 0.1, 0)))
            while True:
                connection.recv()


def test_a_model_that_raises_fails_only_that_robot(fleet):
    robots = [fleet.robot() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(
            lambda robot, x: robot.infer(state(x, 0.05, 0)), robots, [1, 2, 3, -1, 4, 5]
        )
        assert [own["fallback"] for own in replies] == [None] * 3 + ["failed"] + [None] * 2


def test_a_late_answer_is_never_delivered(fleet):
    robot = fleet.robot("brisk")
    reply = robot.infer(state(7, 1.3, 0))
    assert reply["fallback"] == "late" and not reply["actions"].any()
    reply = robot.infer(state(8, 0, 0))
    assert reply["actions"][0, 0] == (0 if reply["fallback"] else 8)


def test_a_planner_feeds_the_policy_and_safety_stops_it(fleet):
    robot = fleet.robot("piped")
    assert set(robot.get_server_metadata()["inputs"]) == {"state", "prompt"}
    for x in 1, 2:
        reply = robot.infer(state(x, 0, 0) | {"prompt": "seven!!"})
        assert reply["actions"].tolist() == [[x + 7, 7, 7]] and reply["planner"]["goal"][0] == 7
    assert robot.infer(state(0, 0, 500) | {"stage": "safety"})["safety"]["output"]
    reply = robot.infer(state(3, 0, 0) | {"prompt": ""})
    assert reply["fallback"] == "unsafe" and reply["actions"].tolist() == [[9, 7, 7]]
    robot.infer(state(0, 0, 0) | {"stage": "safety"})
    assert robot.infer(state(3, 0, 0) | {"prompt": ""})["fallback"] is None
    with pytest.raises(RuntimeError, match="no actions: unsafe"):  # It has none to hold yet.
        fleet.robot("piped").infer(state(0, 0, 500) | {"prompt": ""})


def test_a_robot_holds_where_it_is_and_never_moves_unchecked(tmp_path):
    text = f"""{FLEET[: FLEET.index("[[tasks]]")].replace("count = 2", "count = 1")}
        [[tasks]]
        name = "plain"
        action = {{ model = "echo", rate = 2, deadline = "60s", on_miss = "hold" }}
        safety = {{ model = "fence", rate = 1e-6, deadline = "60s", on_miss = "skip" }}"""
    models = MODELS.replace("state[:, 2] > 100", "[1 // (int(own[2]) - 7) > 1 for own in state]")
    with serving_fleet(write_fleet(tmp_path, text, models)) as own:
        robot = own.robot()
        with pytest.raises(RuntimeError, match="no actions: safety failed"):
            robot.infer(state(3, 0, 7))
        robot.infer(state(3, 0, 0) | {"stage": "safety"})
        assert robot.infer(state(3, 0, 7))["actions"][:, 0].tolist() == [3, 6]
        for run in 1, 2:  # The second counts the fallback's own actions.
            reply = robot.infer(state(-1, 0, 0) | {"actions_run": run})
            assert reply["fallback"] == "failed" and reply["actions"][:, 0].tolist() == [3, 3]


def test_a_robot_that_does_not_fit_is_refused(fleet):
    for task, words in ("greedy", "the fleet is full"), ("other", "no such task"):
        with pytest.raises(ConnectionClosed, match=words):
            fleet.robot(task)


def test_a_killed_worker_costs_only_what_it_held(tmp_path):
    with serving_fleet(write_fleet(tmp_path), stderr=subprocess.PIPE) as own:
        robot = own.robot()
        assert robot.infer(state(-1, 0, 0))["fallback"] == "failed"
        os.kill(own.workers[0], signal.SIGKILL)
        wait_until(lambda: own.figure("lost_workers") == 1 and own.figure("workers") == 2)
        assert robot.infer(state(-2, 0, 0))["fallback"] == "lost"
        assert [robot.infer(state(x, 0, 0))["actions"][0, 0] for x in range(20)] == [*range(20)]
        with connect(own.url) as other:
            other.recv()
            for x, seconds in (3, 0.5), (4, 0):
                other.send(wire.pack(state(x, seconds, 0)))
            other.ping().wait()  # The server has read both by then.
            assert own.get("/health").status == 200
            own.process.terminate()
            assert [wire.unpack(other.recv())["actions"][0, 0] for _ in range(2)] == [3, 4]
        assert own.process.wait() == 0 and "a secret" not in own.process.stderr.read()


def test_it_is_guarded(fleet, tmp_path):
    assert fleet.get("/health").status == 200 and b"<table>" in fleet.get("/").read()
    assert fleet.get("/", Host="example.com").status == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(fleet.url, origin="http://example.com")
    file = write_fleet(tmp_path)
    # No such port can be bound, were the guard to fail.
    assert (
        "give a key" in call(PROGRAM, "fleet", "serve", file, "--host=0.0.0.0", "--port=-1").stderr
    )
    with serving_fleet(file, "--api-key=secret", "--client-timeout=300ms") as own:
        assert own.get("/metrics").status == 401
        with pytest.raises(InvalidStatus, match="401"):
            own.robot(api_key="wrong")
        with pytest.raises(ConnectionClosed):
            own.robot(api_key="secret")._ws.recv()


def planned(folder, text):
    return json.loads(output_of(PROGRAM, "fleet", "plan", write_fleet(folder, text), "--json"))


STATED = """version = 1
[[servers]]
name = "gpu"
count = 2
machine = "h100"
[[models]]
name = "policy"
backend = "sunward"
source = "policy.graph"
max_batch = 1
times = { 1 = "10ms" }
[[tasks]]
name = "a"
action = { model = "policy", rate = "10Hz", min_rate = "2Hz", deadline = "100ms", on_miss = "zero" }
[[tasks]]
name = "b"
weight = 1.5
action = { model = "policy", rate = "10Hz", min_rate = "2Hz", deadline = "100ms", on_miss = "zero" }
[[robots]]
task = "a"
count = 10
[[robots]]
task = "b"
count = 10
"""


def test_a_plan_favours_what_is_worth_more(tmp_path):
    # Two servers have room for 160 requests a second.
    plan = planned(tmp_path, "\ufeff" + STATED.replace("\n", "\r\n"))
    assert [own["rate_hz"] for own in plan["stages"]] == [6, 10] and plan["useful_work"] == 210
    assert (plan["robots_that_fit"], plan["robots_at_full_rates"]) == (80, 16)
    rows = [
        f"b,{v},lazy,{ms},2,20,100,{wins}"  # At 10 Hz, it runs two actions of each chunk.
        for v, ms, wins in [(0.1, 0, 95), (0.2, 0, 70), (0.4, 0, 20), (0.2, 100, 30)]
    ]
    (tmp_path / "b.csv").write_text(
        "\n".join(["task,speed,mode,latency_ms,horizon,rate_hz,episodes,successes", *rows])
    )
    lag = 'lag = { results = "b.csv", speed = 0.2, mode = "lazy", control_rate = 20 }'
    plan = planned(tmp_path, STATED.replace("weight = 1.5", f"weight = 1.5\n{lag}"))
    assert [own["rate_hz"] for own in plan["stages"]] == [10, 6]


def test_a_plan_for_another_machine_is_modelled(tmp_path):
    text = STATED.replace('times = { 1 = "10ms" }', "").replace(
        "policy.graph", str(FACTORY.with_name("policy.graph"))
    )
    [profile] = planned(tmp_path, text)["profiles"]
    bound = sunward.bound(FACTORY.with_name("policy.graph"), machine="h100", dims={"batch": 1})
    assert (
        profile["timing"] == "modelled"
        and profile["seconds"][0] > bound.to_dict()["seconds"]["fused"]
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("weight", "wieght", "line 17: 'wieght' is not a known key"),
        ('"100ms"', "100", "line 14: deadline must be a time with its unit"),
        ('task = "b"', 'task = "c"', "line 23: no task is named 'c'"),
        ('name = "b"', 'name = "a"', "line 16: name must be"),
        ('"zero"', '"skip"', "line 14: on_miss must be one of zero, hold, error"),
        ("version = 1", "version = 2", "line 1: version must be 1"),
    ],
)
def test_a_wrong_file_gets_its_line(tmp_path, old, new, words):
    done = call(PROGRAM, "fleet", "plan", write_fleet(tmp_path, STATED.replace(old, new)))
    assert done.returncode == 2 and words in done.stderr


OTHER_MODELS = """
def in_torch():
    import torch
    class Double(torch.nn.Module):
        def forward(self, state):
            return {"actions": 2 * state}
    return Double()

def in_jax():
    return lambda state: 2 * state
"""


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = body["messages"][0]["content"][0]["text"].upper()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())


@pytest.mark.parametrize("backend", [pytest.param("torch", marks=pytest.mark.full), "jax"])
def test_other_backends(tmp_path, backend):
    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        text = f"""{FLEET[: FLEET.index("[[models]]")].replace("count = 2", "count = 1")}
            [[models]]
            name = "own"
            backend = "{backend}"
            source = "models.py:in_{backend}"
            {STATE}
            [[models]]
            name = "chat"
            backend = "openai"
            source = "http://127.0.0.1:{chat.server_port}/v1"
            max_batch = 2
            [[tasks]]
            name = "plain"
            action = {{ model = "own", rate = 2, deadline = "60s", on_miss = "error" }}
            planner = {{ model = "chat", rate = 1, deadline = "60s", on_miss = "skip" }}"""
        with serving_fleet(write_fleet(tmp_path, text, OTHER_MODELS)) as own:
            robot = own.robot()
            assert robot.infer({"stage": "planner", "prompt": "go"})["planner"]["text"] == "GO"
            assert robot.infer(state(1, 2, 3) | {"prompt": ""})["actions"].tolist() == [2, 4, 6]
        chat.shutdown()


@pytest.mark.full
def test_our_own_server_is_a_backend(tmp_path, chat_model):
    with serving(chat_model[1]) as chat:
        text = f"""{FLEET}
            [[models]]
            name = "chat"
            backend = "openai"
            source = "http://{chat.address}/v1"
            served_name = "tiny"
            max_batch = 2
            max_tokens = 4
            [[tasks]]
            name = "talk"
            action = {{ model = "echo", rate = 2, deadline = "60s", on_miss = "error" }}
            monitor = {{ model = "chat", rate = 0.1, deadline = "60s", on_miss = "skip" }}"""
        with serving_fleet(write_fleet(tmp_path, text)) as own:
            reply = own.robot("talk").infer({"stage": "monitor", "prompt": "go"})
        direct = chat.chat(messages=[{"role": "user", "content": "go"}], max_tokens=4)
        assert reply["monitor"]["text"] == direct.choices[0].message.content


@needs_sandbox
@pytest.mark.full
def test_the_same_file_runs_on_ray(tmp_path):
    only_loopback = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    trial = [sys.executable, ROOT / "tests/python/fleet_on_ray_trial.py", tmp_path]
    subprocess.check_call(
        [*only_loopback, *trial], env=os.environ | {"HOME": str(tmp_path)}, timeout=PATIENCE
    )
