"""Checks the model of success, and the fleet's planner and server, against real runs."""

import argparse
import asyncio
import csv
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed
from websockets.sync import client

from sunward._fleet import core, wire

PROGRAM = Path(sys.executable).with_name("sunward")
# The least and the most of five speeds, which span a task's fall from success to failure.
SPEEDS = {
    "tracker": {
        "press": (0.16, 1),
        "insert": (0.05, 0.6),
        "pick": (0.1, 0.9),
        "polish": (0.1, 0.6),
    },
    "follower": {
        "press": (0.06, 0.2),
        "insert": (0.02, 0.09),
        "pick": (0.05, 0.2),
        "polish": (0.07, 0.2),
    },
}


def sunward(*arguments: object) -> Any:
    command = [str(PROGRAM), *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def cloned(folder: Path, name: str) -> Path:
    if not (folder / name).exists():
        sunward("lag", "clone", name, "-o", folder / name)
    return folder / name


def rates_in(file: Path) -> list[tuple[dict[str, str], float]]:
    rows = csv.DictReader(file.read_text().splitlines())
    return [(own, int(own["successes"]) / int(own["episodes"])) for own in rows]


def check_predictions(name: str, known: Path, blind: Path) -> None:
    predictions = sunward("lag", "fit", known, "--predict", blind)["predictions"]
    rows, rates = zip(*rates_in(blind), strict=True)
    measured, episodes = np.array(rates), int(rows[0]["episodes"])
    squares = np.square([own["success"] for own in predictions] - measured)
    is_open = (measured > 0.05) & (measured < 0.95)
    noise = measured * (1 - measured) / (episodes - 1)
    whole, hard, luck = (100 * np.sqrt(own.mean()) for own in (squares, squares[is_open], noise))
    print(
        f"{name}: {whole:.1f} points RMS, where the blind episodes' luck alone gives {luck:.1f}; "
        f"{hard:.1f} in the {is_open.mean():.0%} of settings between 5% and 95%",
        flush=True,
    )


def check_choice(known: Path, late: Path, task: str, speed: float) -> None:
    """A limit of five requests a second rules out continuous mode, which usually wins."""
    for most in 100, 5:
        limits = "--latency=150ms", f"--throughput={most}", "--task", task, "--speed", speed
        best = sunward("lag", "choose", known, *limits)
        allowed = {(own["mode"], own["horizon"]) for own in best["options"]}
        rows = [(own, rate) for own, rate in rates_in(late) if own["task"] == task]
        rates = {(own["mode"], int(own["horizon"])): rate for own, rate in rows}
        chosen, top = (best["mode"], best["horizon"]), max(rates[own] for own in allowed)
        print(
            f"  {task}, up to {most} Hz: {chosen} has {rates[chosen]:.1%}, and the best {top:.1%}"
        )


def check_lag(folder: Path, options: argparse.Namespace) -> None:
    """The blind episodes have a seed of their own."""
    for name, tasks in SPEEDS.items():
        known, blind, horizons, late = (folder / f"{name}-{own}.csv" for own in "abcd")
        run = "lag", "run", "--policy", cloned(folder, name), "--episodes", options.episodes
        jobs = ["--jobs", options.jobs] * bool(options.jobs)
        seen, unseen = ((*run, *jobs, "--seed", options.seed + own) for own in (0, 1))
        speeds = {task: np.geomspace(*ends, 5).round(3) for task, ends in tasks.items()}
        for task, each in speeds.items():
            where = task, "--speed", ",".join(map(str, each))
            sunward(*seen, *where, "-o", known)
            sunward(*unseen, *where, "--latency=50ms,150ms,250ms", "-o", blind)
        check_predictions(name, known, blind)
        if not horizons.exists():
            horizons.write_bytes(known.read_bytes())
        for task, each in speeds.items():
            where = task, "--speed", each[2]
            sunward(*seen, *where, "--horizon=3,10", "-o", horizons)
            sunward(*unseen, *where, "--horizon=3,5,10", "--latency=150ms", "-o", late)
            check_choice(horizons, late, task, each[2])


MODELS = """
import time

def emulated_gpu():
    return lambda state: time.sleep(0.02 + 0.008 * len(state)) or state

def instant():
    return lambda state, **others: state
"""
STATE = 'inputs.state = { shape = [12], dtype = "float32" }'
IMAGE = 'inputs.image = { shape = [224, 224, 3], dtype = "uint8" }'
FLEET = """version = 1
servers = [{{ name = "cell", count = {servers} }}]
robots = [{{ task = "work", count = {robots} }}]
[[models]]
name = "policy"
{model}
[[tasks]]
name = "work"
[tasks.action]
model = "policy"
rate = {rate}
min_rate = 2
deadline = "{deadline}ms"
on_miss = "zero"
"""


def fleet_file(
    folder: Path, model: str, robots: int, servers: int = 2, rate: float = 20, deadline: int = 120
) -> Path:
    (folder / "models.py").write_text(MODELS)
    if ":" in model:
        model = f'backend = "numpy"\nsource = "{model}"\n{STATE}'
    else:
        model = f'backend = "sunward"\nsource = "{model}"'
    (file := folder / "fleet.toml").write_text(FLEET.format(**locals()))
    return file


@contextmanager
def serving(file: Path, *flags: str) -> Iterator[str]:
    command = [str(PROGRAM), "fleet", "serve", str(file), "--port=0", "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield json.loads(process.stdout.readline() if process.stdout else "")["url"]
        finally:
            process.terminate()


WARM_UP, PERIOD = 2, 0.05
# Whether the server controls the robots, and the share of a period in which they first ask.
WAYS = {"pooled": (True, 0), "together": (False, 0), "apart": (False, 1)}


async def run_robots(
    url: str, robots: int, seconds: float, period: float | None, stagger: float = 0
) -> tuple[float, float]:
    """The requests in a second, and those whose actions came in time, by the robots' own clocks.

    Without a period of their own, they ask when the server says.
    """
    counts, message = [0, 0], wire.pack({"state": np.zeros(12, np.float32)})
    first = time.monotonic() + 0.5  # All have connected by then.
    start = first + WARM_UP

    async def robot() -> None:
        async with connect(url, compression=None) as connection:
            deadline = wire.unpack(await connection.recv())["deadline_ms"] / 1000
            await asyncio.sleep(first + random.uniform(0, stagger * PERIOD) - time.monotonic())
            while (asked := time.monotonic()) < start + seconds:
                await connection.send(message)
                reply = wire.unpack(await connection.recv())
                taken = time.monotonic() - asked
                counts[0] += asked >= start
                counts[1] += asked >= start and not reply["fallback"] and taken <= deadline
                await asyncio.sleep(
                    reply["next_request_ms"] / 1000 if period is None else period - taken
                )

    for end in await asyncio.gather(*(robot() for _ in range(robots)), return_exceptions=True):
        if end and not isinstance(end, ConnectionClosed):  # That is how a robot is refused.
            raise end
    return counts[0] / seconds, counts[1] / seconds


def time_the_way(folder: Path) -> tuple[float, float]:
    """The simulator's handling and transit, from a model that takes no time."""
    file = fleet_file(folder, "models.py:instant", 16)
    with serving(file, "--uncontrolled") as url:
        handling = 1 / asyncio.run(run_robots(url, 16, 1, 0))[0]
    in_profiles = sunward("fleet", "plan", file)["profiles"][0]["seconds"][0]
    return handling, time_round_trips(file, {"state": np.zeros(12, np.float32)}) - in_profiles


def simulated(
    file: Path, profile: dict[str, Any], way: str, seconds: float, delays: tuple[float, float]
) -> list[float]:
    """Timely actions a second, in each of many runs. Nothing here comes from the real ones."""
    fleet, (is_controlled, stagger) = core.parse_fleet(file.read_bytes()), WAYS[way]
    problem = core.Problem(core.streams_of(fleet), [[profile["seconds"]]] * fleet.servers[0].count)
    plan = core.plan_fleet(problem, [[1.0] * core.RATE_LEVELS], [fleet.tasks[0].robots])
    given = seconds, WARM_UP, 2 * profile["scatter"], *delays, is_controlled, True, stagger
    runs = (core.SimulationOptions(*given, seed) for seed in range(200))
    return [core.simulate(problem, plan, options)[0].timely for options in runs]


def spread_of(values: Sequence[float], tail: float = 0) -> str:
    low, high = np.quantile(values, [tail, 1 - tail])
    return f"{statistics.mean(values):.0f} ({low:.0f} to {high:.0f})"


def race_sharing(folder: Path, options: argparse.Namespace) -> None:
    delays, seconds = time_the_way(folder), options.seconds
    for robots in options.robots:
        file = fleet_file(folder, "models.py:emulated_gpu", robots)
        plan = sunward("fleet", "plan", file)
        print(f"{robots} robots: {plan['useful_work']:.0f} planned")
        for way in options.ways:
            is_controlled, stagger = WAYS[way]
            period = None if is_controlled else PERIOD
            with serving(file, *["--uncontrolled"] * (not is_controlled)) as url:
                runs = [
                    asyncio.run(run_robots(url, robots, seconds, period, stagger))
                    for _ in range(options.runs)
                ]
            asked, timely = zip(*runs, strict=True)
            modelled = simulated(file, plan["profiles"][0], way, seconds, delays)
            print(
                f"  {way}: {spread_of(timely)} measured, {sum(timely) / sum(asked):.1%} in time; "
                f"{spread_of(modelled, 0.05)} modelled",
                flush=True,
            )


def race_dedicated(folder: Path, seconds: float) -> None:
    with serving(fleet_file(folder, "models.py:emulated_gpu", 2)) as url:
        timely = asyncio.run(run_robots(url, 2, seconds, None))[1]
    print(f"a worker for each of two robots: {timely:.0f} timely actions a second")


ECHO = """
import asyncio
from websockets.asyncio.server import serve

async def echo(connection):
    await connection.send(b"")
    async for message in connection:
        await connection.send(message[:100])

async def main():
    async with serve(echo, "127.0.0.1", 0, compression=None) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()

asyncio.run(main())
"""


def time_the_front(folder: Path) -> None:
    """Over a bare echo: the check of the observation, the batcher, and the way to a worker."""
    state = {"state": np.zeros(12, np.float32)}
    time_round_trips(fleet_file(folder, "models.py:instant", 1, servers=1), state)
    file = fleet_file(folder, "models.py:instant", 1, servers=1)
    file.write_text(file.read_text().replace(STATE, f"{STATE}\n{IMAGE}"))
    time_round_trips(file, state | {"image": np.zeros((224, 224, 3), np.uint8)})


def time_round_trips(file: Path, observation: dict[str, Any]) -> float:
    """Prints ours beside a bare echo's, and gives ours in seconds."""
    message, times = wire.pack(observation), []
    with ExitStack() as held:
        echo = subprocess.Popen([sys.executable, "-c", ECHO], stdout=subprocess.PIPE)
        held.callback(echo.kill)
        port = int(echo.stdout.readline() if echo.stdout else "")
        urls = held.enter_context(serving(file)), f"ws://127.0.0.1:{port}"
        both = [held.enter_context(client.connect(url, compression=None)) for url in urls]
        for connection in both:
            connection.recv()
        for connection in both * 1000:
            time.sleep(0.002)
            start = time.perf_counter()
            connection.send(message)
            connection.recv()
            times.append(time.perf_counter() - start)
    ours, bare = 1000 * np.median(np.reshape(times, (-1, 2)), 0)
    print(f"{' and '.join(observation)}: a measured {ours:.2f} ms, and a bare echo {bare:.2f} ms")
    return float(ours) / 1000


def drive(url: str, task: str, seed: int, seconds: float) -> list[tuple[bool, list[bool]]]:
    """Episodes in real time, in lazy mode. Each has its outcome, and its requests' timeliness."""
    from sunward._lag.tasks import RATE, World

    world, end = World(task), time.monotonic() + seconds
    episodes: list[tuple[bool, list[bool]]] = []
    with client.connect(url, compression=None) as connection, ThreadPoolExecutor(1) as pool:
        connection.recv()

        def ask(state: Any) -> tuple[dict[str, Any], float]:
            connection.send(wire.pack({"state": state}))
            reply = wire.unpack(connection.recv())
            return reply, time.monotonic() + reply["next_request_ms"] / 1000

        while (start := time.monotonic()) < end:
            world.reset(0.06, np.random.default_rng([seed, len(episodes)]))
            outcome, step, turn, pending, timely = None, 0, 0.0, None, []
            chunk: tuple[int, Any] = 0, []  # With the step at which it was asked for.
            while outcome is None:
                if pending is None and time.monotonic() >= turn:
                    pending = step, pool.submit(ask, world.state())
                time.sleep(max(start + (step + 1) / RATE - time.monotonic(), 0))
                index = step - chunk[0]
                outcome = world.step(chunk[1][index] if index < len(chunk[1]) else None)
                step += 1
                if pending and pending[1].done():
                    reply, turn = pending[1].result()
                    timely.append(not reply["fallback"])
                    chunk, pending = (pending[0], reply["actions"]) if timely[-1] else chunk, None
            episodes.append((outcome, timely))
    return episodes


def close_the_loop(folder: Path, seconds: float) -> None:
    file = fleet_file(folder, cloned(folder, "tracker").name, 16, rate=5, deadline=50)
    tasks = ["press", "insert", "pick", "polish"] * 4
    with serving(file) as url, ThreadPoolExecutor(16) as pool:
        each = pool.map(drive, [url] * 16, tasks, range(16), [seconds] * 16)
        outcomes, timely = zip(*(episode for own in each for episode in own), strict=True)
    requests = [one for own in timely for one in own]
    print(
        f"16 robots in MuJoCo: {sum(outcomes)} of {len(outcomes)} episodes succeed, "
        f"and {statistics.mean(requests):.1%} of {len(requests)} requests are in time"
    )


# Assumed milliseconds on a GPU, for one request and for sixteen.
ASSUMED = {"action": (55, 190), "planner": (160, 420), "safety": (6, 20), "monitor": (25, 90)}
STAGES = """
action = { model = "action", rate = 5, min_rate = 1, deadline = "400ms", on_miss = "zero" }
planner = { model = "planner", rate = 0.2, deadline = "2s", on_miss = "skip" }
safety = { model = "safety", rate = 5, deadline = "300ms", on_miss = "stop" }
monitor = { model = "monitor", rate = 0.5, deadline = "1s", on_miss = "skip" }
"""


def on_gpus(
    gpus: int, mix: list[int], is_controlled: bool = True
) -> tuple[core.Plan, float, float]:
    """The plan, the seconds that planning took, and the timely actions in a second."""
    text = 'version = 1\nservers = [{ name = "gpu" }]\nrobots = [{ task = "0" }]\n'
    text += "".join(
        f'[[models]]\nname = "{own}"\nbackend = "sunward"\nsource = ""\n' for own in ASSUMED
    )
    text += "".join(f'[[tasks]]\nname = "{task}"{STAGES}' for task in range(len(mix)))
    times = [
        core.interpolated({1: one / 1000, 16: all / 1000}, 16) for one, all in ASSUMED.values()
    ]
    problem = core.Problem(core.streams_of(core.parse_fleet(text.encode())), [times] * gpus)
    start = time.perf_counter()
    plan = core.plan_fleet(
        problem, [[1.0 + task] * core.RATE_LEVELS for task in range(len(mix))], mix
    )
    seconds = time.perf_counter() - start
    outcomes = core.simulate(problem, plan, core.SimulationOptions(20, is_controlled=is_controlled))
    return plan, seconds, sum(own.timely for own in outcomes[:: len(ASSUMED)])


def model_gpus() -> None:
    plan, seconds, _ = on_gpus(100, [400, 300, 200, 100])
    print(f"{sum(plan.robots)} of 1,000 robots fit on 100 servers, in a measured {seconds:.2f} s")
    for robots in 8, 32, 64:
        pooled, shared = (on_gpus(8, [robots], own)[2] for own in (True, False))
        each, four = (8 // gpus * on_gpus(gpus, [1])[2] for gpus in (1, 4))
        print(
            f"8 GPUs, {robots} robots: a modelled {pooled:.0f} actions a second, "
            f"against {shared:.0f} uncontrolled, {each:.0f} with a GPU for each robot "
            f"and {four:.0f} with one for each model"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("part", choices=["lag", "sharing", "dedicated", "front", "loop", "gpus"])
    add("--folder", type=Path, help="keeps the policies and the episodes")
    add("--episodes", type=int, default=200)
    add("--seed", type=int, default=200, help="of the known episodes; the blind ones have the next")
    add("--jobs", type=int, help="the processes that run episodes; default: one for each core")
    add("--seconds", type=float, default=10)
    add("--robots", type=int, nargs="+", default=[8, 16, 32])
    add("--ways", choices=WAYS, nargs="+", default=WAYS, help="the last two are uncontrolled")
    add("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        parts: dict[str, Callable[[], None]] = {
            "lag": lambda: check_lag(folder, options),
            "sharing": lambda: race_sharing(folder, options),
            "dedicated": lambda: race_dedicated(folder, options.seconds),
            "front": lambda: time_the_front(folder),
            "loop": lambda: close_the_loop(folder, options.seconds),
            "gpus": model_gpus,
        }
        parts[options.part]()


if __name__ == "__main__":
    main()
