"""Bounds the problems of SOL-ExecBench beside their published B200 times, or compiles them.

    python bench/sol_execbench.py bounds FOLDER [NAME...] --results bounds.jsonl
    python bench/sol_execbench.py compile FOLDER [NAME...] --results compiled.jsonl

FOLDER has a folder for each problem, whose metadata.json has the times. A problem that is already
in the results is not run again, unless it failed or is named.
"""

import argparse
import contextlib
import gc
import io
import json
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import sunward
from sunward import _core
from sunward._judge import sol
from sunward._trace import files, trace
from sunward._trace.listing import Request

Result = dict[str, Any]
MOST_BYTES = 4 << 30


def traced(folder: Path, axes: dict[str, int], request: Request) -> Any:
    """What the commands' tracer hands on, but without a process that imports PyTorch again."""
    settings = [f"{name}={size}" for name, size in axes.items()]
    listing = trace(*files.load(str(folder), settings), request).listing
    return os.fsencode(folder), {}, [], {}, listing.text(), listing.buffers


def workloads_of(folder: Path) -> list[Result]:
    """With their published times, the quickest first."""
    published = json.loads((folder / "metadata.json").read_bytes())["sol"]["per_workload"]
    workloads = sol.Definition(folder).workloads
    found = [
        {"axes": workloads[own["index"]]["axes"], "published": own["baseline_latency_ms"] / 1e3}
        for own in published
    ]
    return sorted(found, key=lambda workload: workload["published"])


def bound_problem(folder: Path, most: int) -> Result:
    workloads = workloads_of(folder)
    if 1 < most < len(workloads):
        workloads = [workloads[i * (len(workloads) - 1) // (most - 1)] for i in range(most)]
    for workload in workloads:
        request = traced(folder, workload["axes"], Request(only_counted=True))
        found = json.loads(_core.bound(request, [b"b200"], "cold", None, False, "", "", "")[0])
        workload["bound"] = found["seconds"]["cache_aware"]
        if workload["bound"] == 0:
            raise ValueError(f"the bound at {workload['axes']} is zero")
        workload["left_out"] = sorted({own["operation"] for own in found["left_out"]})
    return {"workloads": workloads}


class ProofSkipper(io.StringIO):
    """Takes the lines of progress, and ends the proofs at once, as Ctrl-C does."""

    def write(self, line: str) -> int:
        if "proving" in line:
            raise KeyboardInterrupt
        return len(line)


def compile_problem(folder: Path, *, proves: bool) -> Result:
    """Its quickest workload, untuned. With a GPU it is checked there too."""
    wanted = Request(only_compiled=not torch.cuda.is_available())
    request = traced(folder, workloads_of(folder)[0]["axes"], wanted)
    settings = _core.OptimizeSettings(
        target="cuda",
        arch="sm_90",
        budget=0,
        knowledge=b"none",
        threads=None,
        cpu="native",
        prefix="problem",
        direct=False,
        tf32=False,
        runner="",
        kernels={},
        llm="",
        llm_model="",
        precision="fp32",
    )
    with contextlib.redirect_stderr(ProofSkipper()):
        report = json.loads(_core.optimize(request, settings, not proves)[1])
    return {"kernels": len(report["kernels"])}


def in_fork(work: Callable[[], Result], seconds: int) -> Result:
    """So that each problem's memory is measured, and PyTorch is imported once."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as file:
        if (child := os.fork()) == 0:
            signal.alarm(seconds)
            try:
                result = work()
            except Exception as error:
                result = {"error": f"{type(error).__name__}: {error}"[:400]}
            json.dump(result, file)
            file.flush()
            os._exit(0)
        _, status, usage = os.wait4(child, 0)
        file.seek(0)
        result = json.load(file) if status == 0 else {"error": f"ended by signal {status & 127}"}
    return result | {"bytes": usage.ru_maxrss * 1024, "seconds": time.monotonic() - start}


def ratios_of(result: Result) -> list[float]:
    return [own["bound"] / own["published"] for own in result.get("workloads", [])]


def line_of(result: Result) -> str:
    text = f"{result['name']:>6} {result['seconds']:6.1f} s {result['bytes'] / 2**30:5.2f} GiB "
    if ratios := ratios_of(result):
        left_out = {name for own in result["workloads"] for name in own["left_out"]}
        text += (
            f"bound/published {statistics.geometric_mean(ratios):.3f}, at most {max(ratios):.3f}"
        )
        text += f"; left out: {', '.join(sorted(left_out))}" if left_out else ""
    text += f"{result['kernels']} kernels" if "kernels" in result else ""
    return text + str(result.get("error", ""))


def summarize(results: list[Result]) -> None:
    done = [own for own in results if "error" not in own and own["bytes"] < MOST_BYTES]
    print(f"{len(done)} of {len(results)} problems are done in under {MOST_BYTES >> 30} GiB")
    if not (ratios := [ratios_of(own) for own in done if "workloads" in own]):
        return
    in_part = sum(any(workload["left_out"] for workload in own["workloads"]) for own in done)
    mean = statistics.geometric_mean(map(statistics.geometric_mean, ratios))
    print(f"{in_part} leave something out, and {sum(map(len, ratios))} workloads were bounded")
    print(f"{sum(max(own) > 1 for own in ratios)} are beaten by a published time")
    print(f"bound over published time: {mean:.3f}, as a geometric mean over the problems")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["bounds", "compile"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--workloads", type=int, default=0, help="bound only this many, 2 or more")
    parser.add_argument("--no-proofs", action="store_true", help="compile without proving")
    parser.add_argument("--timeout", type=int, default=600, help="seconds for each problem")
    options = parser.parse_args()
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    results = {own["name"]: own for own in map(json.loads, lines)}
    found = [path.name for path in options.folder.iterdir() if sol.is_problem(path)]
    left = [name for name in found if "error" in results.get(name, {"error": ""})]
    torch.set_num_threads(1)  # A pool of threads would not survive a fork.
    sunward.bound(torch.relu, torch.ones(1), machine="b200")  # Each fork finds the tracer loaded.
    gc.freeze()
    for name in options.names or sorted(left, key=lambda name: (len(name), name)):
        folder = options.folder / name
        work = (
            partial(bound_problem, folder, options.workloads)
            if options.part == "bounds"
            else partial(compile_problem, folder, proves=not options.no_proofs)
        )
        results[name] = {"name": name} | in_fork(work, options.timeout)
        print(line_of(results[name]), flush=True)
        with options.results.open("a") as file:
            print(json.dumps(results[name]), file=file)
    summarize(list(results.values()))


if __name__ == "__main__":
    main()
