"""Bounds, compiles and checks the problems of a KernelBench checkout against PyTorch.

Each runs in a process of its own, in the mode that its file leaves it in. The exit status is 1
unless every problem gets a bound, and every one without random numbers compiles and matches.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import signal
import time
from pathlib import Path
from typing import Any

import sunward

# Imported once, since they take longer than most problems do.
PRELOADED = ["torch", "torch._dynamo", "sunward._trace.pytorch"]


def attempt(path: Path, budget: float) -> dict[str, Any]:
    found: dict[str, Any] = {"problem": f"{path.parent.name}/{path.stem}", "status": "no bound"}
    start = time.perf_counter()
    try:
        report = sunward.optimize(path, budget=budget).report
        assert report is not None and "PyTorch" in report["verified_against"]
        keys = ("seconds", "bound_seconds", "framework_error", "warnings")
        found |= {key: report[key] for key in keys} | {"status": "matches"}
    except sunward.Error as error:
        found["message"] = str(error)
        with contextlib.suppress(sunward.Error):
            found["bound_seconds"] = sunward.bound(path).to_dict()["seconds"]["fused"]
            found["status"] = "random" if "draws random numbers" in str(error) else "failed"
    return found | {"wall_seconds": time.perf_counter() - start}


def attempt_apart(path: Path, options: argparse.Namespace) -> dict[str, Any]:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(options.timeout)
            sender.send(attempt(path, options.budget))
        finally:
            os._exit(0)
    sender.close()
    try:
        found: dict[str, Any] = receiver.recv()
    except EOFError:
        found = {"problem": f"{path.parent.name}/{path.stem}", "status": "crashed or timed out"}
    os.waitpid(child, 0)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of ScalingIntelligence/KernelBench, branch v0")
    parser.add_argument(
        "patterns", nargs="*", default=["level[123]/*"], help="such as 'level1/5_*'"
    )
    parser.add_argument("--budget", type=float, default=0)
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
    importlib.import_module("sunward._trace.aten").decompositions()
    statuses = []
    for path in paths:
        found = attempt_apart(path, options)
        print(json.dumps(found), flush=True)
        statuses.append(found["status"])
    print(json.dumps({status: statuses.count(status) for status in sorted(set(statuses))}))
    raise SystemExit(0 if set(statuses) <= {"matches", "random"} else 1)


if __name__ == "__main__":
    main()
