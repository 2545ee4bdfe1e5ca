"""Runs gpu_check.py's programs, each until a deadline on the monotonic clock."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

OUT_OF_TIME = "ran out of time"

_running: set[int] = set()


def _kill(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def kill_all() -> None:
    for group in _running.copy():
        _kill(group)


@contextmanager
def started(command: list[Any], deadline: float, **streams: Any) -> Iterator[subprocess.Popen[str]]:
    """At the deadline it is killed, with the compilers that it started, and this raises."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        process_group=0,
        **streams,
    ) as process:
        _running.add(process.pid)
        timer = threading.Timer(left, _kill, [process.pid])
        timer.start()
        try:
            yield process
            process.wait()
        finally:
            timer.cancel()
            _kill(process.pid)
            _running.discard(process.pid)
    if process.returncode == -signal.SIGKILL and time.monotonic() >= deadline:
        raise TimeoutError


def run(command: list[Any], deadline: float) -> subprocess.CompletedProcess[str]:
    with started(command, deadline, stderr=subprocess.PIPE) as process:
        output, log = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, output, log)
