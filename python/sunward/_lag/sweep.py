"""Runs episodes for many settings, on cores or on Ray, and keeps each setting's result at once."""

import contextlib
import fcntl
import functools
import hashlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from sunward._errors import Error, InputError
from sunward._fleet import core
from sunward._lag import results
from sunward._lag.episode import play
from sunward._lag.policies import find_policy
from sunward._lag.tasks import RATE, VERSION, World
from sunward._serve import need

_policy_of, _world_of = functools.cache(find_policy), functools.cache(World)


class Job(NamedTuple):
    """Some episodes of one setting."""

    task: str
    speed: float
    mode: str
    latency_ms: float
    horizon: int
    policy: str
    seed: int
    latencies: tuple[float, ...]  # In seconds, if they are drawn.
    episodes: range

    def setting(self) -> core.Setting:
        mode = core.find_mode(self.mode)
        return core.Setting(self.speed, mode, self.latency_ms / 1000, self.horizon, RATE)


def count_successes(job: Job) -> int:
    world, policy, setting = _world_of(job.task), _policy_of(job.policy), job.setting()
    return sum(play(world, policy, setting, [job.seed, own], job.latencies) for own in job.episodes)


def _on_cores(jobs: list[Job], workers: int) -> Generator[int, None, None]:
    if workers == 1:
        yield from map(count_successes, jobs)
        return
    # Only this process hears Ctrl-C, and it ends the others.
    calm = signal.SIGINT, signal.SIG_IGN
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), signal.signal, calm)
    try:
        yield from pool.map(count_successes, jobs)
    except BrokenProcessPool:
        raise Error("a worker has died; run the command again to go on") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _on_ray(jobs: list[Job], address: str) -> Generator[int, None, None]:
    ray = need("ray", "ray")
    try:
        ray.init(address, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach Ray at {address!r}: {error}") from None
    remote = ray.remote(count_successes)
    yield from map(ray.get, [remote.remote(job) for job in jobs])


def _fingerprint(job: Job) -> str:
    """Of all that decides the results, beside the setting."""
    path = Path(job.policy.rpartition(":")[0] if ".py:" in job.policy else job.policy)
    file = path / "weights.safetensors" if path.is_dir() else path
    contents = file.read_bytes() if file.is_file() else b""
    rest = repr((VERSION, job.seed, job.latencies)).encode()
    return "r" + hashlib.sha256(contents + rest).hexdigest()[:8]


def _key(task: str, setting: core.Setting) -> tuple[object, ...]:
    figures = round(setting.speed, 9), round(setting.latency, 9), setting.horizon, setting.rate
    return task.casefold(), setting.mode, *figures


def _read_own(file: Path, origin: dict[str, str]) -> tuple[results.Heading, list[results.Row]]:
    if not file.exists() or not file.stat().st_size:
        return results.Heading([], {}), []
    heading, rows = results.read_table(file)
    if other := next((row for row in rows if not origin.items() <= row.cells.items()), None):
        raise InputError(
            f"line {other.line} of {str(file)!r} is from another policy, seed, latencies or "
            "version of the tasks, or was not written by this command; choose another file"
        )
    return heading, rows


@contextlib.contextmanager
def _editing(file: Path, origin: dict[str, str]) -> Iterator[list[results.Row]]:
    """Its rows as they are now, since a person or another sweep may have changed them."""
    try:  # The file is replaced at each save, so its folder holds the lock.
        folder = os.open(file.resolve().parent, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot write {str(file)!r}: {error.strerror}") from None
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no such locks.
            fcntl.flock(folder, fcntl.LOCK_EX)
        heading, rows = _read_own(file, origin)
        yield rows
        results.write_table(file, heading, [row.cells for row in rows])
    finally:
        os.close(folder)


def _save(file: Path, origin: dict[str, str], job: Job, successes: int) -> dict[str, str]:
    """`successes` are among all of the setting's episodes, up to the job's last."""
    key, episodes = _key(job.task, job.setting()), job.episodes.stop
    with _editing(file, origin) as rows:
        row = next((own for own in rows[::-1] if _key(own.task, own.setting) == key), None)
        if row is None:
            cells = dict(zip(results.SETTING, map(str, (*job[:5], RATE)), strict=True))
            rows.append(row := results.Row(0, job.task, job.setting(), cells))
        if episodes > row.episodes:
            row.cells.update({"episodes": str(episodes), "successes": str(successes)} | origin)
    return row.cells


def sweep(
    jobs: list[Job],
    file: Path,
    workers: int,
    ray: str | None,
    report: Callable[[dict[str, str]], None],
) -> list[dict[str, str]]:
    """Runs only the episodes that the file lacks. Gives the jobs' rows."""
    origin = {"policy": results.as_text(jobs[0].policy), "run": _fingerprint(jobs[0])}
    known = {_key(row.task, row.setting): row for row in _read_own(file, origin)[1]}
    earlier = [known.get(_key(job.task, job.setting())) for job in jobs]
    left = [
        job._replace(episodes=job.episodes[row.episodes if row else 0 :])
        for job, row in zip(jobs, earlier, strict=True)
    ]
    if runs := [job for job in left if job.episodes]:
        # A policy that cannot be loaded, or a file that cannot be saved, is refused at the start.
        find_policy(jobs[0].policy)
        with _editing(file, origin):
            pass
    counts = _on_ray(runs, ray) if ray else _on_cores(runs, min(workers, len(runs)) or 1)
    own = []
    with contextlib.closing(counts):
        for job, row in zip(left, earlier, strict=True):
            if row and not job.episodes:
                own.append(row.cells)
                continue
            own.append(_save(file, origin, job, next(counts) + (row.successes if row else 0)))
            report(own[-1])
    return own
