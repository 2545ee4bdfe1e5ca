"""Measures the web agent on the example sites, in Chromium.

checker    mutates the tasks' plans, and compares each verdict with runs in CPython
tasks      runs every task's plan, and episodes of each MiniWoB page
compiled   races a compiled plan against the stepwise loop, with a scripted model
cached     races a cached plan against a plain Playwright script
schedules  races the chosen schedule against fixed ones, with and without a slow tail
model      has a real model plan the tasks
"""

import argparse
import asyncio
import collections
import contextlib
import copy
import functools
import importlib
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from playwright.async_api import async_playwright

from plan_mutations import breaks_contract, mutations
from sunward._agent.browser import find_chromium
from sunward._agent.core import Toolset
from sunward._commands import load_module
from sunward.agent import Agent, Report

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples/agent"
sys.path += [str(EXAMPLES), str(ROOT / "tests/python")]
miniwob_plans, scripted_llm, serve, tasks_module, web = map(
    importlib.import_module, ["miniwob_plans", "scripted_llm", "serve", "task", "web"]
)


def succeeds(task: Any, server: Any, run: Callable[[], Any]) -> tuple[bool, float]:
    """From the site's first data, under its present latency. Gives the seconds too."""
    server.data = server.app.make_data()
    before, start = copy.deepcopy(server.data), time.perf_counter()
    result = run()
    seconds = time.perf_counter() - start
    if isinstance(result, Report):
        return result.status == "done" and task.is_done(before, server.data, result.result), seconds
    return task.is_done(before, server.data, result), seconds


def timed(task: Any, server: Any, run: Callable[[], Any]) -> float:
    is_right, seconds = succeeds(task, server, run)
    if not is_right:
        raise SystemExit(f"the task failed: {task.text}")
    return seconds


class Script:
    """CPython runs a plan, and its calls go straight to the tools' bodies on one open page."""

    def __init__(self, site: str, url: str) -> None:
        self._wait, self._url = asyncio.new_event_loop().run_until_complete, url
        self._bodies, self._names = (
            load_module(EXAMPLES / site / "tools.py"),
            [tool["name"] for tool in serve.tools_of(site)["tools"]],
        )
        self._driver = self._wait(async_playwright().start())
        self._page = self._wait(
            self._wait(self._driver.chromium.launch(executable_path=find_chromium())).new_page()
        )
        self.calls: list[str] = []

    def run(self, plan: str) -> Any:
        self.calls = []
        self._wait(self._page.context.clear_cookies())
        self._wait(self._page.goto(self._url))
        names: dict[str, Any] = {name: functools.partial(self._call, name) for name in self._names}
        exec(plan, scope := names | {"parallel": list, "result": None})
        return scope["result"]

    def _call(self, tool: str, /, **arguments: Any) -> Any:
        self.calls.append(
            f"{tool}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
        )
        return self._wait(getattr(self._bodies, tool)(self._page, **arguments))

    def close(self) -> None:
        self._wait(self._driver.stop())


def long_tasks(
    site: str, server: Any, script: Script, most: int
) -> Iterator[tuple[Any, list[str]]]:
    """The first tasks of five calls or more, each with its steps."""

    def with_steps() -> Iterator[tuple[Any, list[str]]]:
        for task in tasks_module.tasks_of(site):
            server.data = server.app.make_data()
            result = script.run(task.plan)
            if len(script.calls) >= 5:
                yield task, [*script.calls, f"result = {result!r}"]

    return itertools.islice(with_steps(), most)


def each_site(options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    for site in options.sites:
        with serve.server_of(site) as server:
            server.latency = web.latency_of(options.latency)
            yield site, server


def summary(name: str, ratios: list[float]) -> None:
    mean = statistics.geometric_mean(ratios)
    print(f"{name}: {mean:.2f}x over {len(ratios)} tasks, {min(ratios):.2f} to {max(ratios):.2f}")


def checker(options: argparse.Namespace) -> None:
    plans = [
        (task.plan, serve.tools_of(site))
        for site in options.sites
        for task in tasks_module.tasks_of(site)
    ]
    counts, times = dict.fromkeys(itertools.product([True, False], repeat=2), 0), []
    for plan, tools in [*plans, *itertools.islice(mutations(plans, options.seed), 500)]:
        reports = [json.loads(Toolset(json.dumps(tools)).check(plan)[0]) for _ in range(3)]
        report = min(reports, key=lambda one: one["check_seconds"])
        is_rejected = report["verdict"] == "invalid"
        is_broken = breaks_contract(plan, tools, 3000 if is_rejected else 100)
        counts[is_broken, is_rejected] += 1
        times.append(1000 * report["check_seconds"])
        if is_broken != is_rejected:
            print(f"{plan}\n  line {report['line']}: {report['message']}\n")
    print(f"{len(plans)} plans, and 500 mutations of them.")
    print(f"Broken: {counts[True, True]} rejected, {counts[True, False]} passed.")
    print(f"Sound: {counts[False, False]} passed, {counts[False, True]} rejected.")
    print(f"A check's median is {statistics.median(times):.2f} ms, and its most {max(times):.2f}.")


def tasks(options: argparse.Namespace) -> None:
    for site, server in each_site(options):
        with Agent(EXAMPLES / site, url=server.url, confirm=True) as agent:
            own = tasks_module.tasks_of(site)
            done = sum(
                succeeds(task, server, functools.partial(agent.run, task.text, task.plan))[0]
                for task in own
            )
            print(f"{site}: {done} of {len(own)}", flush=True)
    with (
        serve.miniwob_server() as server,
        Agent(EXAMPLES / "wob", url=f"http://127.0.0.1:{server.server_port}/") as agent,
    ):
        episodes = list(itertools.product(miniwob_plans.PLANS.items(), range(options.rounds)))
        reports = [
            agent.run(plan=f'text = begin(name="{page}", seed={seed})["instruction"]\n{plan}')
            for (page, plan), seed in episodes
        ]
        print("MiniWoB:", sum(one.result == {"reward": 1} for one in reports), "of", len(reports))


def compiled(options: argparse.Namespace) -> None:
    replies: list[str] = []

    def model(_turns: list[str]) -> str:
        time.sleep(options.model_seconds)
        return replies.pop(0)

    ratios = []
    for site, server in each_site(options):
        with (
            scripted_llm.serving(model) as llm,
            contextlib.closing(Script(site, server.url)) as script,
            Agent(
                EXAMPLES / site,
                url=server.url,
                llm=llm.url,
                llm_model="scripted",
                candidates=1,
                confirm=True,
            ) as agent,
        ):
            agent.run(plan="")
            for task, steps in long_tasks(site, server, script, options.tasks):
                replies[:] = [task.plan, *steps]
                planned = timed(task, server, functools.partial(agent.run, task.text, fresh=True))
                stepwise = timed(
                    task, server, functools.partial(agent.run, task.text, stepwise=True)
                )
                ratios.append(stepwise / planned)
                print(
                    f"{len(steps) - 1:3} calls {planned:6.2f} s, stepwise {stepwise:6.2f} s",
                    task.text,
                    flush=True,
                )
    summary("Speed over the stepwise loop", ratios)


def race(
    task: Any, server: Any, runs: dict[str, Callable[[], Any]], rounds: int
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(timed(task, server, run))
    return times


def cached(options: argparse.Namespace) -> None:
    ratios: dict[str, list[float]] = {"serial": [], "auto": []}
    for site, server in each_site(options):
        with contextlib.ExitStack() as stack:
            script = stack.enter_context(contextlib.closing(Script(site, server.url)))
            agents = {
                name: stack.enter_context(
                    Agent(EXAMPLES / site, url=server.url, schedule=name, confirm=True)
                )
                for name in ratios
            }
            for task, _ in long_tasks(site, server, script, options.tasks):
                for agent in agents.values():
                    timed(
                        task, server, functools.partial(agent.run, task.text, task.plan, keep=True)
                    )
                runs: dict[str, Callable[[], Any]] = {
                    name: functools.partial(agent.run, task.text) for name, agent in agents.items()
                }
                times = race(
                    task,
                    server,
                    runs | {"script": functools.partial(script.run, task.plan)},
                    options.rounds,
                )
                medians = {name: statistics.median(own) for name, own in times.items()}
                for name, own in ratios.items():
                    own.append(medians[name] / medians["script"])
                print(
                    "  ".join(f"{name} {own:.2f} s" for name, own in medians.items()),
                    task.text,
                    flush=True,
                )
    for name, own in ratios.items():
        summary(f"Time of a cached plan over the script's, with the schedule {name}", own)


SCHEDULES = {
    "serial": ("serial", 1),
    "2 wide": ("parallel", 2),
    "4 wide": ("parallel", 4),
    "hedged": ("hedged", 4),
    "chosen": ("auto", 4),
}
# Two tasks that fan out, and a chain that does not.
SCHEDULED = [("shop", 3), ("bookings", 3), ("tracker", 4)]


def same_luck(options: argparse.Namespace, round_number: int) -> Callable[[str], float]:
    """In one round, each schedule's nth request for a page takes as long as the others'."""
    counts: collections.Counter[str] = collections.Counter()

    def latency(request: str) -> float:
        counts[request] += 1
        seed = zlib.crc32(f"{options.seed} {round_number} {request} {counts[request]}".encode())
        return float(web.latency_of(options.latency, options.slow_share, seed)(request))

    return latency


def schedules(options: argparse.Namespace) -> None:
    for site, number in (case for case in SCHEDULED if case[0] in options.sites):
        task = tasks_module.tasks_of(site)[number]
        with serve.server_of(site) as server, contextlib.ExitStack() as stack:
            runs: dict[str, Callable[[], Any]] = {}
            for name, (style, contexts) in SCHEDULES.items():  # Each has the history so far.
                agent = Agent(EXAMPLES / site, url=server.url, schedule=style, contexts=contexts)
                runs[name] = functools.partial(stack.enter_context(agent).run, task.text, task.plan)
                server.latency = same_luck(options, -len(runs))
                timed(task, server, runs[name])
            times: dict[str, list[float]] = {name: [] for name in runs}
            for round_number, name in itertools.product(range(options.rounds), runs):
                server.latency = same_luck(options, round_number)
                times[name].append(timed(task, server, runs[name]))
            means = {name: statistics.mean(own) for name, own in times.items()}
            estimate = agent.estimate(task.plan)
        chosen = means.pop("chosen")
        print(
            task.text, "  ".join(f"{name} {own:.2f} s" for name, own in means.items()), sep="\n  "
        )
        over_best, over_serial = chosen / min(means.values()), means["serial"] / chosen
        print(f"  chosen ({estimate.schedule}) {chosen:.2f} s", end=": ")
        print(f"{over_best:.2f}x the best's time, {over_serial:.2f}x serial's speed", flush=True)


def model(options: argparse.Namespace) -> None:
    reports: list[Report] = []
    done = 0

    def attempt(agent: Agent, task: Any) -> Report:
        reports.append(agent.run(task.text, fresh=True))
        return reports[-1]

    for site, server in each_site(options):
        with Agent(
            EXAMPLES / site,
            url=server.url,
            llm=options.llm,
            llm_model=options.llm_model,
            llm_reply_tokens=options.reply_tokens,
            temperature=options.temperature,
            confirm=True,
            max_seconds=options.model_seconds,
            timeout=6,
        ) as agent:
            for task in tasks_module.tasks_of(site)[: options.tasks]:
                is_right, seconds = succeeds(task, server, functools.partial(attempt, agent, task))
                done += is_right
                own = reports[-1]
                print(
                    f"{is_right!s:5} {own.status:7} {seconds:5.1f} s",
                    f"{own.plans_valid} of {own.plans_written} valid",
                    task.text,
                    flush=True,
                )
    valid, written = (
        sum(getattr(report, key) for report in reports) for key in ("plans_valid", "plans_written")
    )
    print(f"{valid} of {written} plans are valid, and {done} of {len(reports)} tasks are done")


def main() -> None:
    parts = {part.__name__: part for part in (checker, tasks, compiled, cached, schedules, model)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("part", choices=parts)
    add("--sites", nargs="+", default=serve.SITES, choices=serve.SITES)
    add("--tasks", type=int, default=8, help="the most on each site")
    add("--rounds", type=int, default=5)
    add("--seed", type=int, default=1)
    add("--latency", type=float, default=0.3, help="of a request to a site, in seconds")
    add("--slow-share", type=float, default=0, help="of requests, which take ten times as long")
    add(
        "--model-seconds",
        type=float,
        default=10,
        help="the scripted model's latency, or a real one's limit for a task",
    )
    add("--llm", metavar="URL")
    add("--llm-model", metavar="NAME")
    add("--reply-tokens", type=int)
    add("--temperature", type=float)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(SUNWARD_HOME=home, SHOP_PASSWORD="for the benchmark")
        parts[options.part](options)


if __name__ == "__main__":
    main()
