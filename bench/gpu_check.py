"""Checks the CUDA target on a real GPU, and writes each result as it comes.

First the table of cases runs plainly. Then the Python package and the examples are checked, the
races' kernels are compiled into the caches, and the cases run under compute-sanitizer. Then, with
the GPU otherwise idle, the host link and single kernels are measured, each race is run against
PyTorch eager and torch.compile, the systems race their peers, and the examples are timed in what
time is left. The exit status is 1 if anything failed, was skipped or ran out of time.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpu_examples import ExampleChecker, find_examples
from gpu_processes import OUT_OF_TIME, kill_all, run, started
from gpu_results import Json, Results

BUNDLE = Path(__file__).resolve().parent
PYTHON_TESTS = BUNDLE / "test_on_gpu.py"
LINK_TEST = BUNDLE / "gpu_link"
PARTS = "cases", "python", "sanitizer", "examples", "link", "kernels", "races", "systems"
NEED_A_GPU = "python", "sanitizer", "link", "kernels", "systems"
SYSTEMS = {
    name: [BUNDLE / "gpu_systems.py", name] for name in ("experts", "serving", "checkpoints")
}
SYSTEMS["tables"] = [BUNDLE / "gpu_tables.py"]
PLAIN_CASES = "RealGpu*Matches*:RealGpuModule*"
SANITIZED_CASES = "RealGpu*Sanitizer*"
REHEARSED_CASES = "OpenCl/OpenCl.Matches*"
# As shares of the whole time: when races start, and when they end.
CHECKS_END, RACES_END = 0.6, 0.93
LONGEST_MESSAGE = 3000

Job = Callable[[], None]


def shortened(text: str) -> str:
    half = LONGEST_MESSAGE // 2
    return text if len(text) <= LONGEST_MESSAGE else f"{text[:half]}\n...\n{text[-half:]}"


def list_cases(program: Path, pattern: str, deadline: float) -> list[str]:
    listed = run([program, "--gtest_list_tests", f"--gtest_filter={pattern}"], deadline)
    names, suite = [], ""
    for line in listed.stdout.splitlines():
        if line.startswith("  "):
            names.append(suite + line.split()[0])
        else:
            suite = line.partition(" ")[0]
    if not names:
        raise RuntimeError(f"{program} lists no {pattern}: {shortened(listed.stderr)}")
    return names


def run_case(program: Path, name: str, deadline: float) -> Json:
    """In a process of its own, so that a crash or a hang costs only this result."""
    done = run([program, f"--gtest_filter={name}"], deadline)
    if done.returncode == 0 and "[       OK ]" in done.stdout:
        return {"status": "passed"}
    status = "skipped" if done.returncode == 0 else "crashed" if done.returncode < 0 else "failed"
    return {"status": status, "message": shortened(done.stdout + done.stderr)}


def run_pytest(*arguments: str, deadline: float) -> subprocess.CompletedProcess[str]:
    options = ["-q", "--tb=short", "-rs", "-p", "no:cacheprovider", f"--rootdir={BUNDLE}"]
    return run([sys.executable, "-m", "pytest", *options, *arguments], deadline)


def list_python_tests(deadline: float) -> list[str]:
    listed = run_pytest("--collect-only", str(PYTHON_TESTS), deadline=deadline)
    if listed.returncode != 0:
        raise RuntimeError(shortened(listed.stdout + listed.stderr))
    return [line.partition("::")[2] for line in listed.stdout.splitlines() if "::" in line]


def run_python_test(name: str, deadline: float) -> Json:
    done = run_pytest(f"{PYTHON_TESTS}::{name}", deadline=deadline)
    if done.returncode == 0 and "1 passed" in done.stdout:
        return {"status": "passed"}
    status = "skipped" if done.returncode == 0 else "failed"
    return {"status": status, "message": shortened(done.stdout + done.stderr)}


def build_link_test(deadline: float) -> Json | None:
    source = LINK_TEST.with_suffix(".cu")
    done = run(["nvcc", "-O2", "-arch=native", source, "-lcuda", "-o", LINK_TEST], deadline)
    return {"status": "failed", "message": shortened(done.stderr)} if done.returncode else None


def measure(command: list[Any], deadline: float) -> Json:
    """Runs a program that prints lines of JSON, which are kept even if it then fails or hangs."""
    figures: list[Json] = []
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            with started(command, deadline, stderr=log) as program:
                figures.extend(json.loads(line) for line in program.stdout or () if line[0] == "{")
        except TimeoutError:
            return {"status": OUT_OF_TIME, "figures": figures}
        if program.returncode == 0:
            return {"status": "passed", "figures": figures}
        log.seek(0)
        return {"status": "failed", "message": shortened(log.read()), "figures": figures}


def prepend(variable: str, folders: list[Path]) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.getenv(variable)]))


def set_environment(home: Path) -> None:
    """Lets the programs that are started find the bundle, and the CUDA that PyTorch came with."""
    os.environ.setdefault("SUNWARD_HOME", str(home))
    os.environ["GPU_CHECK_FOLDER"] = str(home / "races")
    os.environ.setdefault("CUTLASS_DIR", str(BUNDLE / "cutlass"))
    os.environ["SUNWARD_PYTHON"] = sys.executable
    prepend("PYTHONPATH", [BUNDLE])
    nvidia = find_spec("nvidia")
    roots = map(Path, (nvidia.submodule_search_locations or []) if nvidia else [])
    files = [file for root in roots for file in root.glob("*/lib/*.so.*")]
    wanted = {file.parent for file in files if file.name.startswith(("libnvrtc", "libcublasLt"))}
    prepend("LD_LIBRARY_PATH", sorted(wanted))


class Check:
    def __init__(self, options: argparse.Namespace, results: Results) -> None:
        self._options = options
        self._results = results
        self._began = time.monotonic()
        self._checks_end = self._at(CHECKS_END if "races" in options.parts else 1)
        self._racer = [sys.executable, BUNDLE / "gpu_races.py", *["--rehearse"] * options.rehearse]
        self._races: list[str] = []
        self._examples = find_examples(BUNDLE / "examples")
        target = "opencl" if options.rehearse else "cuda"
        self._checker = ExampleChecker(BUNDLE / "bin" / "sunward", target)

    def run(self) -> None:
        rehearse, end = self._options.rehearse, self._checks_end
        parts = set(self._options.parts) - (set(NEED_A_GPU) if rehearse else set())
        plain = REHEARSED_CASES if rehearse else PLAIN_CASES
        first = self._case_jobs(plain) if "cases" in parts else []
        tests = self._python_jobs() if "python" in parts else {}
        later = [job for name, job in tests.items() if not name.endswith("idle_gpu")]
        later += self._example_jobs() if "examples" in parts else []
        last = self._case_jobs(SANITIZED_CASES) if "sanitizer" in parts else []
        if "link" in parts:
            later.append(partial(self._record, "link", "host", partial(build_link_test, end)))
        self._run_all([self._find_races, *first] if "races" in parts else first)
        self._run_all([*later, *(partial(self._warm, name) for name in self._races), *last])
        for name, job in tests.items():
            if name.endswith("idle_gpu"):
                job()
        if "link" in parts and LINK_TEST.exists():
            self._record("link", "host", partial(measure, [LINK_TEST], self._at(1)))
        if "kernels" in parts:
            kernels = partial(measure, [BUNDLE / "gpu_kernels"], self._at(RACES_END))
            self._record("kernels", "defaults", kernels)
        self._race_all()
        if "systems" in parts:
            self._race_systems()
        self._time_examples()
        known = {*self._results["races"], *self._examples, *SYSTEMS}
        for name in sorted(set(self._options.only or []) - known):
            self._results.add("races", name, {"status": "failed", "message": "no such name"})

    def _at(self, share: float) -> float:
        return self._began + share * float(self._options.seconds)

    def _is_chosen(self, name: str) -> bool:
        return not self._options.only or name in self._options.only

    def _run_all(self, jobs: list[Job]) -> None:
        with ThreadPoolExecutor(self._options.jobs) as pool:
            list(pool.map(lambda job: job(), jobs))

    def _record(self, section: str, name: str, find: Callable[[], Json | None]) -> None:
        """Whatever goes wrong with one result must not cost the others."""
        start = time.monotonic()
        try:
            result = find()
        except TimeoutError:
            result = {"status": OUT_OF_TIME}
        except Exception:
            result = {"status": "failed", "message": shortened(traceback.format_exc())}
        if result is not None:
            self._results.add(section, name, result | {"wall_seconds": time.monotonic() - start})

    def _case_jobs(self, pattern: str) -> list[Job]:
        program, end = self._options.cases, self._checks_end
        names: list[str] = []
        self._record("cases", pattern, lambda: names.extend(list_cases(program, pattern, end)))
        labels = {name.partition(".")[2]: name for name in names}
        self._results.expect("cases", labels)
        return [
            partial(self._record, "cases", label, partial(run_case, program, name, end))
            for label, name in labels.items()
        ]

    def _python_jobs(self) -> dict[str, Job]:
        end = self._checks_end
        names: list[str] = []
        self._record("python", "listing", lambda: names.extend(list_python_tests(end)))
        self._results.expect("python", names)
        return {
            n: partial(self._record, "python", n, partial(run_python_test, n, end)) for n in names
        }

    def _example_jobs(self) -> list[Job]:
        names = list(filter(self._is_chosen, self._examples))
        self._results.expect("examples", names)
        return [partial(self._record, "examples", n, partial(self._verdict, n)) for n in names]

    def _verdict(self, example: str) -> Json:
        """Times from a shared GPU mean nothing, so they are left out."""
        result = self._checker.check(self._examples[example], self._checks_end)
        return {key: value for key, value in result.items() if key != "times"}

    def _time_examples(self) -> None:
        def again(name: str) -> Json | None:
            result = self._checker.check(self._examples[name], self._at(1))
            return None if result["status"] == OUT_OF_TIME else result

        for name, verdict in self._results["examples"].items():
            if verdict["status"] == "passed":
                self._record("examples", name, partial(again, name))

    def _race_systems(self) -> None:
        names = list(filter(self._is_chosen, SYSTEMS))
        self._results.expect("systems", names)
        for name in names:
            command = [sys.executable, *SYSTEMS[name]]
            self._record("systems", name, partial(measure, command, self._at(RACES_END)))

    def _find_races(self) -> None:
        def describe() -> Json | None:
            done = run([*self._racer, "describe"], self._checks_end)
            if done.returncode != 0:
                return {"status": "failed", "message": shortened(done.stderr)}
            facts = json.loads(done.stdout.splitlines()[-1])
            self._races = list(filter(self._is_chosen, facts.pop("names")))
            self._results.note(**facts)
            self._results.expect("races", self._races)
            return None

        self._record("races", "starting PyTorch", describe)

    def _warm(self, race: str) -> None:
        """What fails here fails again in the race, which reports it."""
        with suppress(TimeoutError):
            run([*self._racer, "warm", race], self._checks_end)

    def _race_all(self) -> None:
        waiting = list(self._races)
        while waiting:
            try:
                failure = {"status": "failed", "message": self._race_until_one_fails(waiting)}
            except TimeoutError:
                failure = {"status": OUT_OF_TIME}
            if waiting:
                self._results.add("races", waiting.pop(0), failure)

    def _race_until_one_fails(self, waiting: list[str]) -> str:
        """Takes those that end from the list, and gives the end of the log."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with started(
                [*self._racer, "race", *waiting], self._at(RACES_END), stderr=log
            ) as racer:
                for line in racer.stdout or ():
                    if line.startswith('{"race"'):
                        self._results.add("races", waiting.pop(0), json.loads(line)["result"])
            log.seek(0)
            return f"status {racer.returncode}: {log.read()[-LONGEST_MESSAGE:]}"


def stop(number: int, _: Any) -> None:
    kill_all()
    os._exit(128 + number)  # The results are written, and the pool's threads would start more.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="of the races, systems and examples"
    )
    parser.add_argument("--seconds", type=float, default=1500, help="for the whole check")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cases", type=Path, default=BUNDLE / "test_devices")
    parser.add_argument("--rehearse", action="store_true", help="on OpenCL, without a GPU")
    options = parser.parse_args()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    results = Results(options.output)
    with tempfile.TemporaryDirectory() as home:
        set_environment(Path(home))
        Check(options, results).run()
    raise SystemExit(0 if results.finish() else 1)


if __name__ == "__main__":
    main()
