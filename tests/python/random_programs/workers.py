"""Runs trials in long-lived processes, since importing PyTorch takes longer than most of them."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

FAULTS = ("wrong", "crash", "false alarm")
OUTCOMES = ("right", "refused", *FAULTS)


class Result(NamedTuple):
    program: int | str  # A seed or a file.
    outcome: str
    detail: str
    source: str
    seconds: float | None = None

    def __str__(self):
        head = f"{self.program}: {self.outcome}\n{self.detail}".strip()
        return f"{head}\n\n{self.source}" if self.outcome in FAULTS else head


def _in_worker(function, program):
    from random_programs import trial  # Only the workers need PyTorch.

    return getattr(trial, function)(program)


class Worker:
    """One process, which is replaced when a program kills it."""

    def __init__(self):
        self._start()

    def _start(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def source_of(self, program):
        return self._pool.submit(_in_worker, "source_of", program).result()

    def run(self, program):
        try:
            return Result(program, *self._pool.submit(_in_worker, "run", program).result())
        except BrokenProcessPool:
            self._start()
            return Result(program, "crash", "the process died or hung", self.source_of(program))
