"""Spreads the problems of a suite over a Ray cluster, one at a time on each device.

It reads the jobs from a JSON file, and prints a line of JSON for each as it ends.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

_ATTEMPTS = 3


def _packed(job: Any) -> dict[str, bytes]:
    """The job's files by their relative paths, since nodes need not share a file system.

    Not a tar archive, which Python cannot unpack safely before 3.11.4.
    """
    files = {}
    for role, name in job["files"].items():
        path = Path(name)
        walk = os.walk(path, followlinks=True)
        inside = [Path(folder, file) for folder, _, names in walk for file in names]
        for file in filter(Path.is_file, [path, *inside]):
            files[f"{role}/{file.relative_to(path.parent)}"] = file.read_bytes()
    return files


def _program() -> str:
    """This node's. After `pip install --user` it is not among Python's own scripts."""
    return shutil.which("sunward", path=sysconfig.get_path("scripts")) or "sunward"


def judge(job: Any, files: dict[str, bytes], options: list[str]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(contents)
        paths = [f"--{role}={role}/{Path(path).name}" for role, path in job["files"].items()]
        # If this worker is killed, the job must not stay on the device.
        command = ["setpriv", "--pdeathsig", "KILL", _program()]
        arguments = [path.removeprefix("--problem=") for path in paths]
        result = subprocess.run(
            [*command, "bench", *arguments, "--json", *options], cwd=folder, capture_output=True
        )
    if result.stdout:
        return {"result": json.loads(result.stdout)}
    return {"error": result.stderr.decode(errors="replace")[-2000:].strip()}


class Scheduler:
    def __init__(self, ray: Any, plan: Any) -> None:
        self._ray, self._plan = ray, plan
        self._task = ray.remote(max_retries=0)(judge)
        self._waiting = deque((job, 1) for job in plan["jobs"])
        self._running: dict[Any, tuple[str, Any, int]] = {}

    def run(self, report: Any) -> None:
        while self._waiting or self._running:
            self._fill_free_devices()
            if not self._running:
                raise SystemExit("no node of the cluster has a device for this target")
            for done in self._ray.wait(list(self._running), timeout=5)[0]:
                _, job, attempt = self._running.pop(done)
                try:
                    report({"job": job["job"]} | self._ray.get(done))
                except self._ray.exceptions.RayError as error:
                    if attempt == _ATTEMPTS:
                        report({"job": job["job"], "error": f"its worker was lost: {error}"})
                    else:
                        self._waiting.append((job, attempt + 1))

    def _fill_free_devices(self) -> None:
        """A job for the CPU takes a whole node."""
        strategies = self._ray.util.scheduling_strategies
        for node in filter(lambda node: node["Alive"], self._ray.nodes()):
            name, cpus = node["NodeID"], node["Resources"].get("CPU", 0)
            on_gpu = self._plan["on_gpu"]
            devices = int(node["Resources"].get("GPU", 0)) if on_gpu else int(cpus > 0)
            busy = sum(where == name for where, _, _ in self._running.values())
            task = self._task.options(
                num_cpus=0 if on_gpu else cpus,
                num_gpus=int(on_gpu),
                scheduling_strategy=strategies.NodeAffinitySchedulingStrategy(name, soft=False),
            )
            for _ in range(min(devices - busy, len(self._waiting))):
                job, attempt = self._waiting.popleft()
                started = task.remote(job, _packed(job), self._plan["options"])
                self._running[started] = (name, job, attempt)


def main() -> None:
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise SystemExit("Ray is not installed; pip install 'sunward[ray]'") from None
    plan = json.loads(Path(sys.argv[1]).read_bytes())
    ray.init(plan["address"], log_to_driver=False, logging_level="ERROR")
    Scheduler(ray, plan).run(lambda line: print(json.dumps(line), file=results, flush=True))


if __name__ == "__main__":
    main()
