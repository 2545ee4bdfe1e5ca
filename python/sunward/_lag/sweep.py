"""Runs episodes for many settings, on cores or on Ray, and keeps each setting's result at once."""

import functools
import hashlib
import multiprocessing
import signal
from collections.abc import Callable, Generator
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


def sweep(
    jobs: list[Job],
    file: Path,
    workers: int,
    ray: str | None,
    report: Callable[[dict[str, str]], None],
) -> list[dict[str, str]]:
    """Runs only the episodes that the file lacks. Gives the jobs' rows."""
    origin = {"policy": results.as_text(jobs[0].policy), "run": _fingerprint(jobs[0])}
    earlier = results.read_rows(file) if file.exists() and file.stat().st_size else []
    if other := next((row for row in earlier if not origin.items() <= row.cells.items()), None):
        raise InputError(
            f"line {other.line} of {str(file)!r} is from another policy, seed, latencies or "
            "version of the tasks, or was not written by this command; choose another file"
        )
    rows = [row.cells for row in earlier]
    known = {_key(row.task, row.setting): row for row in earlier}
    left = []
    for job in jobs:
        row = known.get(_key(job.task, job.setting()))
        left.append(job._replace(episodes=job.episodes[row.episodes if row else 0 :]))
    if any(job.episodes for job in left):
        find_policy(
            jobs[0].policy
        )  # One that cannot be loaded is refused before any worker starts.
        results.write_rows(file, rows)
    runs = [job for job in left if job.episodes]
    counts = _on_ray(runs, ray) if ray else _on_cores(runs, min(workers, len(runs)) or 1)
    own = []
    for job in left:
        row = known.get(_key(job.task, job.setting()))
        cells = (
            row.cells
            if row
            else dict(zip(results.SETTING, map(str, (*job[:5], RATE)), strict=True))
        )
        if job.episodes:
            successes = next(counts) + (row.successes if row else 0)
            cells |= {"episodes": str(job.episodes.stop), "successes": str(successes)} | origin
            rows += [] if row else [cells]
            results.write_rows(file, rows)
            report(cells)
        own.append(cells)
    counts.close()
    return own
