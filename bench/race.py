"""Races Sunward against ONNX Runtime, OpenVINO, torch.compile and PyTorch eager on the CPU.

A shared machine's speed drifts, so contenders take turns in short rounds and every ratio is taken
within a round. All get the same threads, fp32, NumPy arrays in and out, and a retained heap.
The exit status is 1 if any result differs from ONNX Runtime's, or any time beats its bound.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import contenders
import models
import results
from contenders import TITLES, Contender, Job
from results import REFERENCE, Build, Result

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
PAUSE_SECONDS = 0.25  # Thread pools spin for up to 0.2 s after their last work.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Entry:
    """A model, ready to be raced."""

    name: str
    title: str
    onnx: Path
    inputs: models.Inputs
    dims: dict[str, int]
    contenders: list[str]


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def standard_entry(name: str, options: argparse.Namespace) -> Entry:
    model = models.MODELS[name]
    onnx = models.prepare(name, options.folder, options.batch)
    names = [each for each in options.contenders if each != "fused" or model.transformer]
    inputs = model.make_inputs(options.batch)
    return Entry(name, model.title, onnx, inputs, model.dims(options.batch), names)


def file_entry(onnx: Path, options: argparse.Namespace) -> Entry:
    named = models.named_dims(onnx)
    dims = {name: size for name, size in options.dim if name in named}
    sit_out = {"fused", *contenders.NEED_PYTORCH_MODEL}
    names = [name for name in options.contenders if name not in sit_out]
    return Entry(onnx.stem, onnx.stem, onnx, models.made_up_inputs(onnx, dims), dims, names)


def run_sunward(entry: Entry, job: Job, command: str, *flags: str) -> tuple[Any, float]:
    """A command's JSON document, and how long it took from an empty SUNWARD_HOME."""
    program = Path(sysconfig.get_path("scripts")) / "sunward"
    arguments = [str(program), command, job.onnx, "--json", "--threads", str(job.threads), *flags]
    for name, size in entry.dims.items():
        arguments += ["--dim", f"{name}={size}"]
    with tempfile.TemporaryDirectory(dir=job.folder) as home:
        start = time.perf_counter()
        done = subprocess.run(
            arguments, stdout=subprocess.PIPE, env=os.environ | {"SUNWARD_HOME": home}, check=False
        )
        seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise SystemExit(f"sunward {command} failed on {entry.title}")
    return json.loads(done.stdout), seconds


def build_artifact(entry: Entry, job: Job, budget: float) -> Build:
    optimize = ("optimize", "-o", str(job.artifact), "--budget")
    bound, bound_command_seconds = run_sunward(entry, job, "bound")
    report, compile_seconds = run_sunward(entry, job, *optimize, "0")
    if budget > 0:
        report, _ = run_sunward(entry, job, *optimize, f"{budget:g}")
    return Build(
        bound_command_seconds,
        compile_seconds,
        report["bound_seconds"],
        report["trials"],
        bound["seconds"]["cache_aware"],
        is_direct=report["bound_seconds"] == report["direct_bound_seconds"],
    )


def peak_bytes(name: str, job: Job) -> float:
    with contenders.start(name, job, retain_heap=False) as contender:
        contender.seconds_per_call()
        return contender.peak_bytes()


def time_rounds(field: dict[str, Contender], rounds: int) -> dict[str, list[float]]:
    names = list(field)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(PAUSE_SECONDS)
            times[name].append(field[name].seconds_per_call())
    return times


def race(entry: Entry, job: Job, options: argparse.Namespace) -> Result:
    result = Result(entry.title)
    arrays: dict[str, Any] = entry.inputs
    np.savez(job.inputs_file, **arrays)
    if "sunward" in entry.contenders:
        progress(f"{entry.title}: optimizing")
        result.build = build_artifact(entry, job, options.budget)
        result.peak_bytes = {name: peak_bytes(name, job) for name in ("sunward", REFERENCE)}
    with ExitStack() as running:
        field, outputs = {}, {}
        for name in entry.contenders:
            progress(f"{entry.title}: loading in {TITLES[name]}")
            field[name] = running.enter_context(contenders.start(name, job))
            outputs[name] = field[name].outputs()
        for name, actual in outputs.items():
            pairs = zip(actual, outputs[REFERENCE], strict=True)
            result.errors[name] = float(np.max([models.relative_error(*pair) for pair in pairs]))
        progress(f"{entry.title}: racing")
        result.times = time_rounds(field, options.rounds)
    return result


def race_in_scratch_folder(entry: Entry, options: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory(prefix="sunward-bench-") as folder:
        return race(entry, Job(entry.name, str(entry.onnx), folder, options.threads), options)


def conditions(options: argparse.Namespace) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {contenders.PACKAGES.get(name, name) for name in options.contenders}
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in sorted(packages))
    return (
        f"{cpu[1] if cpu else platform.machine()}, {options.threads} threads, fp32, "
        f"batch {options.batch}, "
        f"{options.rounds} rounds, `--budget {options.budget:g}`.\nVersions: {versions}."
    )


def dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name, int(size)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE.onnx", help="other models; PyTorch sits out")
    add("--dim", action="append", type=dimension, default=[], metavar="NAME=SIZE", help="of those")
    add("--models", nargs="+", choices=models.MODELS, help="default: the seven networks, or files")
    add("--contenders", nargs="+", choices=TITLES, default=TITLES, help="besides ONNX Runtime")
    add("--budget", type=float, default=60, help="Sunward's seconds of tuning for each model")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--batch", type=int, default=1, help="of the standard models")
    add("--rounds", type=int, default=15)
    add("--folder", type=Path, default=models.default_folder(), help="keeps the ONNX files")
    add("--write", nargs="?", type=Path, const=PAGE, help="put the tables in docs/performance.md")
    options = parser.parse_args()
    if options.rounds < 2 or min(options.threads, options.batch) < 1 or options.budget < 0:
        parser.error("the least are 2 --rounds, 1 of --threads and --batch, and a --budget of 0")
    if missing := [str(file) for file in options.files if not file.is_file()]:
        parser.error(f"there is no file {', '.join(missing)}")
    options.models = options.models or ([] if options.files else list(models.NETWORKS))
    options.contenders = [name for name in TITLES if name in {REFERENCE, *options.contenders}]
    return options


def main() -> None:
    options = parse_options()
    if options.write:
        results.around_markers(options.write)  # Fails now, and not after the race.
    heading = conditions(options)
    entries = [standard_entry(name, options) for name in options.models]
    entries += [file_entry(onnx, options) for onnx in options.files]
    found = [race_in_scratch_folder(entry, options) for entry in entries]
    tables = results.markdown(heading, found)
    print(tables)
    wrong = [
        f"{result.title}: {TITLES[name]} differs from ONNX Runtime by {error:.1e}"
        for result in found
        for name, error in result.errors.items()
        if not error <= TOLERANCE
    ]
    wrong += [
        f"{result.title}: {TITLES[name]} beats the bound"
        for result in found
        for name in result.times
        if result.build and result.share_of_bound(name) > 1
    ]
    if wrong:
        raise SystemExit("\n".join(wrong))
    if options.write:
        results.rewrite(options.write, tables)


if __name__ == "__main__":
    main()
