"""Bounds, compiles and checks the problems of a KernelBench checkout against PyTorch.

Each runs in a process of its own, in the mode that its file leaves it in. The exit status is 1
unless every problem gets a bound, and every one without random numbers compiles and matches. With
--arch and no such GPU it need only compile, with no spills in a product or an attention kernel.
On the CPU no time may beat the cache-aware bound for its algorithm: Sunward's, PyTorch eager's or,
with --compile, torch.compile's. Run it with a retained heap, as bench/contenders.py sets one.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import signal
import time
from collections import Counter
from pathlib import Path
from typing import Any

import sunward
from sunward._trace import files

PEER_SECONDS = 0.1
# Imported once, since they take longer than most problems do.
PRELOADED = ["torch", "torch._dynamo", "torch._inductor.compile_fx", "sunward._trace.pytorch"]


def summary(report: dict[str, Any]) -> dict[str, Any]:
    found = {
        key: report[key]
        for key in ("timing", "seconds", "bound_seconds", "framework_error", "warnings")
    }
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


def fastest_seconds(model: Any, inputs: tuple[Any, ...]) -> float:
    """The fastest of some calls, since that is the hardest on a bound."""
    import torch

    times: list[float] = []
    with torch.no_grad():
        while sum(times[1:]) < PEER_SECONDS:  # The first call may compile.
            start = time.perf_counter()
            model(*inputs)
            times.append(time.perf_counter() - start)
    return min(times)


def compiled_seconds(model: Any, inputs: tuple[Any, ...]) -> float:
    import torch

    return fastest_seconds(torch.compile(model, dynamic=False), inputs)


def against_bounds(
    report: dict[str, Any], model: Any, inputs: tuple[Any, ...], options: argparse.Namespace
) -> dict[str, Any]:
    bounds = sunward.bound(model, *inputs).to_dict()["seconds"]
    # Winograd convolution has a bound of its own.
    is_direct = report["bound_seconds"] == report["direct_bound_seconds"]
    shares = {
        "sunward": (bounds["cache_aware"] if is_direct else report["bound_seconds"])
        / report["seconds"],
        "eager": bounds["cache_aware"] / fastest_seconds(model, inputs),
    }
    if options.compile:
        shares["compile"] = bounds["cache_aware"] / compiled_seconds(model, inputs)
    beaten = {"status": "beats its bound"} if max(shares.values()) > 1 else {}
    return {"bounds": bounds, "shares_of_bound": shares} | beaten


def attempt(path: Path, options: argparse.Namespace) -> dict[str, Any]:
    found: dict[str, Any] = {"problem": f"{path.parent.name}/{path.stem}", "status": "no bound"}
    start = time.perf_counter()
    try:
        model, inputs, _ = files.load(str(path))
        report = sunward.optimize(
            model, *inputs, budget=options.budget, target=options.target, arch=options.arch
        ).report
        assert report is not None
        found |= summary(report)
        if options.target == "cpu":
            found |= against_bounds(report, model, inputs, options)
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
            sender.send(attempt(path, options))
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
    importlib.import_module("sunward._trace.aten").decompositions()
    statuses = []
    for path in paths:
        found = attempt_apart(path, options)
        print(json.dumps(found), flush=True)
        statuses.append(found["status"])
    print(json.dumps({status: statuses.count(status) for status in sorted(set(statuses))}))
    passing = {"matches", "random"} | ({"only compiled"} if options.arch else set())
    raise SystemExit(0 if set(statuses) <= passing else 1)


if __name__ == "__main__":
    main()
