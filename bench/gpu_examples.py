"""Checks the examples of the two kernel languages for gpu_check.py, through the `sunward` program.

A `.gemm` file is compared with the fp64 interpreter, and a `.tile` file with the PyTorch module of
the same name.
"""

import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

OUT_OF_TIME = "ran out of time"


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
        except subprocess.TimeoutExpired:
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
        with subprocess.Popen(
            [self.program, *arguments, "--target", self.target, "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                report, log = process.communicate(timeout=max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return json.loads(report or "{}"), log[-2000:]


def _passed(report: Json, *keys: str) -> Json:
    return {"status": "passed", "times": {key: report[key] for key in keys}}
