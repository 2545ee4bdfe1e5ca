"""Bounds, compiles and checks the problems of a KernelBench checkout against PyTorch.

Each runs in a process of its own, in the mode that its file leaves it in. The exit status is 1
unless every problem gets a bound, and every one without random numbers compiles and matches. With
--arch and no such GPU it need only compile, with no spills in a product or an attention kernel.
On the CPU no time may beat the cache-aware bound for its algorithm: Sunward's, PyTorch eager's or,
with --compile, torch.compile's. They take turns, and each level's speedups are printed at the end.
All keep freed memory, unless a problem then runs out of it.
"""

import argparse
import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import sunward
from sunward import _heap
from sunward._trace import files

TURN_SECONDS = 0.02
PAUSE_SECONDS = 0.03  # The last contender's threads spin for a while.
RACE_SECONDS = 1.5
MOST_ROUNDS = 7
# Imported once, since they take longer than most problems do.
PRELOADED = ["torch", "torch._dynamo", "torch._inductor.compile_fx", "sunward._trace.pytorch"]
# Their outputs do not depend on their inputs, so they stay out of the means. The judge flags all
# but 23 and 41, whose outputs are the rounding noise of a zero.
DEGENERATE = tuple(f"level2/{number}_" for number in (13, 23, 36, 41, 58, 66, 80, 83))


def summary(report: dict[str, Any]) -> dict[str, Any]:
    found = {
        key: report[key]
        for key in ("timing", "seconds", "bound_seconds", "framework_error", "warnings")
    }
    found["compile_seconds"] = report["compile_seconds"]
    found["slowest"] = [
        {key: kernel[key] for key in ("operations", "family", "seconds", "bound_seconds")}
        for kernel in sorted(report["kernels"], key=lambda own: -(own["seconds"] or 0))[:3]
    ]
    found["verdicts"] = Counter(kernel["verdict"] for kernel in report["kernels"])
    spills = [
        {key: kernel[key] for key in ("name", "family", "schedule", "spill_bytes")}
        for kernel in report["kernels"]
        if kernel["spill_bytes"]
    ]
    if any(kernel["family"] in ("contraction", "attention") for kernel in spills):
        return found | {"spills": spills, "status": "spills"}
    status = "matches" if "PyTorch" in report["verified_against"] else "only compiled"
    return found | {"spills": spills, "status": status}


def turn(call: Callable[[], Any]) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def take_turns(models: dict[str, Any], inputs: tuple[Any, ...]) -> list[dict[str, list[float]]]:
    """The time of each call, by round and contender."""
    import torch

    calls = {name: functools.partial(model, *inputs) for name, model in models.items()}
    rounds: list[dict[str, list[float]]] = []
    with torch.no_grad():
        for call in calls.values():
            call()
        deadline = time.perf_counter() + RACE_SECONDS
        while not rounds or (len(rounds) < MOST_ROUNDS and time.perf_counter() < deadline):
            order = list(calls)[:: -1 if len(rounds) % 2 else 1]
            rounds.append({name: turn(calls[name]) for name in order})
    return rounds


def compiled(model: Any, inputs: tuple[Any, ...]) -> Any:
    import torch

    peer = torch.compile(model, dynamic=False, options={"freezing": True, "compile_threads": 1})
    with torch.no_grad():
        peer(*inputs)
    return peer


def warm_up_torch_compile() -> None:
    """Its first use takes seconds. One thread does it, since OpenMP's do not survive a fork."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    compiled(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), (torch.ones(4, 4),))
    torch.set_num_threads(threads)


def race(
    fast: Any, model: Any, inputs: tuple[Any, ...], options: argparse.Namespace
) -> dict[str, Any]:
    peers = {"eager": model}
    if options.compile:
        peers["compile"] = compiled(model, inputs)
    rounds = take_turns({"sunward": fast} | peers, inputs)
    speedups = {
        name: median(median(times[name]) / median(times["sunward"]) for times in rounds)
        for name in peers
    }
    bounds = sunward.bound(model, *inputs).to_dict()["seconds"]
    floors = dict.fromkeys(rounds[0], bounds["cache_aware"])
    # A rewrite that does less work has a bound of its own.
    if fast.report["bound_seconds"] != fast.report["direct_bound_seconds"]:
        floors["sunward"] = fast.report["bound_seconds"]
    # The fastest call is the hardest on a bound.
    shares = {name: floors[name] / min(min(times[name]) for times in rounds) for name in floors}
    beaten = {"status": "beats its bound"} if max(shares.values()) > 1 else {}
    return {"speedups": speedups, "bounds": bounds, "shares_of_bound": shares} | beaten


def level_summary(problems: list[dict[str, Any]]) -> dict[str, Any]:
    """A problem that was not raced counts as 1x, since its user stays with PyTorch."""
    found: dict[str, Any] = {"statuses": Counter(problem["status"] for problem in problems)}
    problems = [problem for problem in problems if not problem["problem"].startswith(DEGENERATE)]
    for peer in sorted({name for problem in problems for name in problem.get("speedups", {})}):
        ratios = [problem.get("speedups", {}).get(peer, 1.0) for problem in problems]
        found[peer] = {
            "geometric_mean": geometric_mean(ratios),
            "median": median(ratios),
            "slower": sum(ratio < 1 for ratio in ratios),
        }
    return found


def attempt(path: Path, options: argparse.Namespace) -> dict[str, Any]:
    found: dict[str, Any] = {"problem": f"{path.parent.name}/{path.stem}", "status": "no bound"}
    start = time.perf_counter()
    try:
        model, inputs, _ = files.load(str(path))
        fast = sunward.optimize(
            model,
            *inputs,
            budget=options.budget,
            target=options.target,
            arch=options.arch,
            whole=True,
        )
        assert fast.report is not None
        found |= summary(fast.report) | {"optimize_seconds": time.perf_counter() - start}
        if options.target == "cpu":
            found |= race(fast, model, inputs, options)
    except sunward.Error as error:
        found["message"] = str(error)
        with contextlib.suppress(sunward.Error):
            found["bound_seconds"] = sunward.bound(path).to_dict()["seconds"]["fused"]
            found["status"] = "random" if "draws random numbers" in str(error) else "failed"
    return found | {"wall_seconds": time.perf_counter() - start}


def attempt_apart(
    path: Path, options: argparse.Namespace, *, retains_heap: bool = True
) -> dict[str, Any]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(options.timeout)
            (_heap.retain if retains_heap else _heap.release)()
            sender.send(attempt(path, options))
        finally:
            os._exit(0)
    sender.close()
    try:
        found: dict[str, Any] = receiver.recv()
    except EOFError:
        found = {"problem": f"{path.parent.name}/{path.stem}", "status": "crashed or timed out"}
    # Blocks of gigabytes fragment a retained heap, until the system kills the process.
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL and retains_heap:
        return attempt_apart(path, options, retains_heap=False)
    return found | {"retained_heap": retains_heap}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of ScalingIntelligence/KernelBench, branch v0")
    parser.add_argument(
        "patterns", nargs="*", default=["level[123]/*"], help="such as 'level1/5_*'"
    )
    parser.add_argument("--budget", type=float, default=0)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--arch", help="for cuda, such as sm_90")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--timeout", type=int, default=900, help="seconds for each problem")
    options = parser.parse_args()
    root = options.checkout / "KernelBench"
    paths = sorted(
        {p for pattern in options.patterns for p in root.glob(pattern) if p.suffix == ".py"}
    )
    if not paths:
        parser.error(f"no problem in {root} matches")
    for name in PRELOADED:
        importlib.import_module(name)
    importlib.import_module("sunward._trace.aten_operators").decompositions()
    if options.compile:
        warm_up_torch_compile()
    levels: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for path in paths:
        levels[path.parent.name].append(attempt_apart(path, options))
        print(json.dumps(levels[path.parent.name][-1]), flush=True)
    print(json.dumps({level: level_summary(problems) for level, problems in levels.items()}))
    statuses = [problem["status"] for problems in levels.values() for problem in problems]
    passing = {"matches", "random"} | ({"only compiled"} if options.arch else set())
    raise SystemExit(0 if set(statuses) <= passing else 1)


if __name__ == "__main__":
    main()
