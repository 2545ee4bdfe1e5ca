"""Checks the CUDA target on a real GPU within nine minutes, and writes one file of results.

First the table of cases runs, plainly and under compute-sanitizer, and the examples are checked,
while every kernel is compiled into the caches. Then, with the GPU otherwise idle, each is raced
against PyTorch eager and torch.compile, and the examples are timed in what time is left. The exit
status is 1 if anything failed, was skipped or ran out of time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import sunward
from gpu_examples import OUT_OF_TIME, ExampleChecker, find_examples
from gpu_work import Work, all_work

Json = dict[str, Any]

BUNDLE = Path(__file__).resolve().parent
EXAMPLES = find_examples(BUNDLE / "examples")
CASES_END, RACES_END, KILLED_AT = 240, 490, 525  # Seconds from the start.
ROUNDS = 21
TUNING_SECONDS = 4


class Arena:
    """A rehearsal runs small sizes on OpenCL and the CPU, to try this script without a GPU."""

    def __init__(self, rehearse: bool) -> None:
        self.on_gpu = not rehearse
        self.device, self.target = ("cuda", "cuda") if self.on_gpu else ("cpu", "opencl")
        self.work = all_work(1 if self.on_gpu else 32)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32 for all.

    def prepare(self, work: Work) -> tuple[Any, list[Any]]:
        torch.manual_seed(0)
        model = work.make()
        if isinstance(model, torch.nn.Module):
            model = model.eval().to(self.device, work.dtype)
        return model, [torch.randn(s, dtype=work.dtype, device=self.device) for s in work.shapes]

    def seconds(self, call: Callable[[], Any]) -> float:
        if not self.on_gpu:
            started = time.perf_counter()
            call()
            return time.perf_counter() - started
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # This empties L2, and keeps the GPU busy while Python makes the call.
        torch.zeros(1 << 30, dtype=torch.uint8, device="cuda")
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


def race(arena: Arena, work: Work) -> Json:
    model, inputs = arena.prepare(work)
    optimize = partial(sunward.optimize, model, *inputs, target=arena.target)
    # The default schedules are always our own kernels, and tuning may choose cuBLASLt.
    ours = {"sunward": optimize(budget=0), "sunward_tuned": optimize(budget=TUNING_SECONDS)}
    contenders = ours | {"eager": model, "compile": torch.compile(model)}
    calls = {name: partial(contender, *inputs) for name, contender in contenders.items()}
    expected = calls["eager"]().float()
    errors = {
        name: float((call().float() - expected).abs().max() / expected.abs().max())
        for name, call in calls.items()
    }
    if work.kind == "streaming":  # A copy that moves as many bytes.
        source = torch.zeros(
            (len(inputs) + 1) * inputs[0].nbytes // 2, dtype=torch.uint8, device=arena.device
        )
        calls["copy"] = partial(torch.empty_like(source).copy_, source)
    rounds = [
        {name: arena.seconds(call) for name, call in calls.items()} for _ in range(ROUNDS + 3)
    ][3:]
    tolerance = 5e-2 if work.dtype == torch.bfloat16 else 1e-3
    return {
        "status": "passed" if all(errors[name] <= tolerance for name in ours) else "wrong",
        "kind": work.kind,
        "errors": errors,
        "seconds": {name: statistics.median(r[name] for r in rounds) for name in calls},
        "speed_over": {
            own: {
                peer: statistics.median(r[peer] / r[own] for r in rounds)
                for peer in calls
                if peer not in ours
            }
            for own in ours
        },
        "schedules": {
            name: [kernel["schedule"] for kernel in (own.report or {})["kernels"]]
            for name, own in ours.items()
        },
    }


def start(command: list[Any], **environment: Any) -> subprocess.Popen[bytes]:
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)


def wait_until(processes: list[subprocess.Popen[bytes]], deadline: float) -> None:
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()


def case_results(report: Path) -> Json:
    if not report.exists():
        return {report.stem: {"status": "crashed or ran out of time"}}
    found = {}
    for suite in json.loads(report.read_text())["testsuites"]:
        for test in suite["testsuite"]:
            failures = [failure["failure"][:2000] for failure in test.get("failures", [])]
            status = (
                "failed" if failures else "skipped" if test["result"] == "SKIPPED" else "passed"
            )
            found[test["name"]] = {"status": status, "failures": failures}
    return found


def set_environment(folder: Path) -> None:
    """Lets the programs that are started find the bundle's package and CUTLASS's headers."""
    os.environ.setdefault("SUNWARD_HOME", str(folder))
    os.environ["SUNWARD_PYTHON"] = sys.executable
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BUNDLE), os.getenv("PYTHONPATH")]))
    with tarfile.open(BUNDLE / "cutlass.tar.xz") as headers:
        headers.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4 on.
        headers.extractall(folder / "cutlass")
    os.environ.setdefault("CUTLASS_DIR", str(folder / "cutlass"))


def with_idle_times(checker: ExampleChecker, verdicts: Json, deadline: float) -> Json:
    """Times from a shared GPU mean nothing, so each example that passed runs again, alone."""
    results = {}
    for name, verdict in verdicts.items():
        again = checker.check(EXAMPLES[name], deadline) if "times" in verdict else verdict
        results[name] = {"status": verdict["status"]} if again["status"] == OUT_OF_TIME else again
    return results


def run_races(myself: list[str], names: list[str], folder: Path, began: float) -> Json:
    if not names:
        return {}
    races = folder / "races.jsonl"
    races.touch()
    seconds = str(began + RACES_END - time.monotonic())
    wait_until(
        [start([*myself, "--race-for", seconds, "-o", races, "--only", *names])], began + KILLED_AT
    )
    raced: Json = {name: {"status": "crashed or ran out of time"} for name in names}
    return raced | dict(json.loads(line) for line in races.read_text().splitlines())


def check_all(options: argparse.Namespace, arena: Arena, folder: Path) -> Json:
    began = time.monotonic()
    chosen = options.only or [*arena.work, *EXAMPLES]
    names = [name for name in chosen if name in arena.work]
    examples = [name for name in chosen if name in EXAMPLES]
    myself = [sys.executable, __file__, *(["--rehearse"] if options.rehearse else [])]
    shards = min(os.cpu_count() or 1, 8)
    reports = [folder / f"shard{i}.json" for i in range(shards)]
    cases = [
        start(
            [options.cases, "--gtest_filter=RealGpu*", f"--gtest_output=json:{report}"],
            GTEST_TOTAL_SHARDS=shards,
            GTEST_SHARD_INDEX=i,
        )
        for i, report in enumerate(reports)
    ]
    warming = [start([*myself, "--warm", "--only", name]) for name in names]
    checker = ExampleChecker(BUNDLE / "bin" / "sunward", arena.target)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda name: checker.check(EXAMPLES[name], began + CASES_END), examples)
        wait_until(cases + warming, began + CASES_END)
        verdicts = dict(zip(examples, found, strict=True))

    raced = run_races(myself, names, folder, began)
    verdicts = with_idle_times(checker, verdicts, began + KILLED_AT)
    return {
        "schema": 1,
        "device": torch.cuda.get_device_name() if arena.on_gpu else "none: this was a rehearsal",
        "versions": {"sunward": sunward.__version__, "torch": torch.__version__},
        "wall_seconds": time.monotonic() - began,
        "cases": {name: case for report in reports for name, case in case_results(report).items()},
        "races": raced,
        "examples": verdicts,
    }


def race_all(arena: Arena, names: list[str], seconds: float, output: Path) -> None:
    deadline = time.monotonic() + seconds
    for name in names:
        if time.monotonic() > deadline:
            return
        try:
            result = race(arena, arena.work[name])
        except (sunward.Error, RuntimeError) as error:
            result = {"status": "failed", "message": str(error)[:2000]}
        with output.open("a") as lines:
            print(json.dumps([name, result]), file=lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=BUNDLE / "test_devices")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument(
        "--only", nargs="+", choices=[*all_work(1), *EXAMPLES], help="of the races and examples"
    )
    parser.add_argument("--rehearse", action="store_true", help=Arena.__doc__)
    parser.add_argument("--warm", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--race-for", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    arena = Arena(options.rehearse)
    if arena.on_gpu and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU; run this on a machine with an NVIDIA driver")
    if options.warm:
        model, inputs = arena.prepare(arena.work[options.only[0]])
        torch.compile(model)(*inputs)
        sunward.optimize(model, *inputs, target=arena.target, budget=0)
    elif options.race_for is not None:
        race_all(arena, options.only, options.race_for, options.output)
    else:
        with tempfile.TemporaryDirectory() as folder:
            set_environment(Path(folder))
            results = check_all(options, arena, Path(folder))
        options.output.write_text(json.dumps(results, indent=1) + "\n")
        sections = (results[key] for key in ("cases", "races", "examples"))
        statuses = [part["status"] for section in sections for part in section.values()]
        print(f"{statuses.count('passed')} of {len(statuses)} passed; see {options.output}")
        raise SystemExit(0 if set(statuses) == {"passed"} else 1)


if __name__ == "__main__":
    main()
