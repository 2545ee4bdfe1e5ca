"""Checks the examples of the two kernel languages for gpu_check.py, through the `sunward` program.

A `.gemm` file is compared with the fp64 interpreter, and a `.tile` file with the PyTorch module of
the same name.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_processes import OUT_OF_TIME, run

Json = dict[str, Any]


def find_examples(folder: Path) -> dict[str, Path]:
    files = [*folder.glob("gemm/*.gemm"), *folder.glob("kernels/*_cuda.tile")]
    return {file.name: file for file in sorted(files)}


@dataclass(frozen=True)
class ExampleChecker:
    program: Path
    target: str

    def check(self, file: Path, deadline: float) -> Json:
        """Its `status`, and its `times` if it passed. `deadline` is on the monotonic clock."""
        try:
            return (self._gemm if file.suffix == ".gemm" else self._tile)(file, deadline)
        except TimeoutError:
            return {"status": OUT_OF_TIME}

    def _gemm(self, file: Path, deadline: float) -> Json:
        with tempfile.TemporaryDirectory() as folder:
            command = ["optimize", file, "--budget=0", "-o", folder]
            report, log = self._run(command, deadline)
            # TF32 widens the tolerance, so only a file that is refused without it gets it.
            if not report and "--tf32" in log:
                report, log = self._run([*command, "--tf32"], deadline)
        if not report:
            return {"status": "failed", "message": log}
        if not report["verified"]:
            return {"status": "skipped", "message": report["not_run"]}
        return _passed(report, "seconds", "bound_seconds")

    def _tile(self, file: Path, deadline: float) -> Json:
        # These are our own kernels, and a GPU's container may forbid the sandbox.
        flags = ["--solution", file, "--no-sandbox", "--no-compile", "--seconds=2"]
        report, log = self._run(["bench", file.with_suffix(".py"), *flags], deadline)
        if report.get("status") != "PASSED":
            return {"status": "failed", "message": report.get("message", log)}
        return _passed(report, "seconds", "bound_seconds", "baseline_seconds", "speedup")

    def _run(self, arguments: list[Any], deadline: float) -> tuple[Json, str]:
        """The command's report, which is empty if it gave none, and the end of its log."""
        done = run([self.program, *arguments, "--target", self.target, "--json"], deadline)
        return json.loads(done.stdout or "{}"), done.stderr[-2000:]


def _passed(report: Json, *keys: str) -> Json:
    return {"status": "passed", "times": {key: report[key] for key in keys}}
