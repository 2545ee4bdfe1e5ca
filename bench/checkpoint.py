"""Sparse checkpoints of a mixture of experts in two stages, against dense ones.

kills      kills a stage at random moments, and compares the result with an undisturbed run's
overhead   the size of a snapshot, and what one at every step adds to a step
useful     useful time under failures, measured and as the simulator predicts it
scale      time and memory for one and for ten times the parameters
model      the simulator's useful time for a model of 671B parameters
"""

import argparse
import contextlib
import itertools
import os
import random
import resource
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from checkpoint_job import AsyncSave, DenseInMemory, Journal, NoSaver, Stage, batch_of, make_mixture
from restarts import Attempt
from sunward import _core, _heap
from sunward.checkpoint import Checkpointer

METHODS = "sunward", "dense", "async_save"
WARMING = {"none": 3, "sunward": 22, "dense": 10, "async_save": 5}
FOR_EVER = 10**9
Event = dict[str, Any]


@dataclass
class Site:
    folder: Path
    memory: Path
    journal: Journal

    def saver(self, method: str, stage: Stage, setting: int | None) -> Any:
        """`setting` is Sunward's window, or another method's interval."""
        if method == "sunward":
            os.environ["SUNWARD_CHECKPOINT_MEMORY"] = str(self.memory / method)
            extra = {"scheduler": stage.scheduler}
            return Checkpointer(self.folder / method, stage.model, stage.optimizer, setting, extra)
        if method == "dense":
            return DenseInMemory(stage, self.memory / method, setting or 1)
        return (
            AsyncSave(stage, self.folder / method, setting or 1)
            if method == "async_save"
            else NoSaver()
        )


@contextlib.contextmanager
def new_site() -> Iterator[Site]:
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory(dir="/dev/shm") as shm,
    ):
        yield Site(Path(folder), Path(shm), Journal(Path(folder, "journal")))


def train(site: Site, method: str, setting: int | None, steps: int, rank: int) -> None:
    stage, note = Stage(rank), partial(site.journal.note, rank=rank)

    def train_step(step: int) -> None:
        began = time.monotonic()
        stage.train_step(step)
        note("step", step=step, began=began)

    saver = site.saver(method, stage, setting)
    start = saver.resume(train_step)
    note("resumed", step=start)
    for step in range(start, steps):
        train_step(step)
        saver.step()
        note("saved", step=step + 1, window=getattr(saver, "window", 1))
    saver.close()
    note("ended", digest=stage.digest(), loss=stage.losses[-1].item() if stage.losses else None)


def run_whole(body: Any, ranks: int = 2) -> None:
    attempt = Attempt(body, ranks)
    attempt.run_for(3600)
    if not attempt.end():
        raise SystemExit(f"the job failed: {attempt.statuses}")


def events_of(site: Site, event: str) -> list[Event]:
    return [own for own in site.journal.read() if own["event"] == event]


# Kills.


def redone_steps(events: list[Event]) -> tuple[int, int]:
    """Those that a rank had finished and took again: while it was healthy, and after its death."""
    finished: list[set[int]] = [set(), set()]
    has_died, redone = [False, False], [0, 0]
    for own in events:
        rank = own["rank"]
        if own["event"] == "step":
            redone[has_died[rank]] += own["step"] in finished[rank]
            finished[rank].add(own["step"])
        # A rank that was killed has recovered once it has saved a step again.
        has_died[rank] = own["event"] == "kill" or (has_died[rank] and own["event"] != "saved")
    return redone[False], redone[True]


def kills(options: argparse.Namespace) -> None:
    chance = random.Random(options.seed)
    with new_site() as site, new_site() as undisturbed:
        for number in range(options.kills):
            attempt = Attempt(partial(train, site, "sunward", options.window, FOR_EVER), 2)
            # The first start gets past its first step, before which there is nothing to keep.
            while number == 0 and len(events_of(site, "saved")) < 2 and attempt.run_for(0.1):
                pass
            if not attempt.run_for(chance.uniform(0, options.longest)):
                raise SystemExit(f"the job failed by itself: {attempt.statuses}")
            attempt.signal(victim := chance.randrange(2))
            attempt.end()
            site.journal.note("kill", rank=victim)
        steps = max(own["step"] for own in events_of(site, "saved")) + 3
        run_whole(partial(train, site, "sunward", options.window, steps))
        run_whole(partial(train, undisturbed, "none", None, steps))
        ours, expected = (
            {own["rank"]: own for own in events_of(one, "ended")} for one in (site, undisturbed)
        )
        is_identical = all(ours[rank]["digest"] == expected[rank]["digest"] for rank in (0, 1))
        healthy, failed = redone_steps(site.journal.read())
        recoveries = len(events_of(site, "resumed")) // 2 - 2
    early = options.kills - 1 - recoveries
    print(f"{options.kills} kills, of which {early} came before a recovery had ended")
    print(f"{steps} steps, to a loss of {expected[1]['loss']:.2f}; bit-identical: {is_identical}")
    print(f"steps redone by the healthy stage: {healthy}; by the killed one: {failed}")
    raise SystemExit(0 if is_identical and not healthy else 1)


# Overhead.


def time_blocks(
    site: Site, methods: list[tuple[str, int | None]], rounds: int, steps: int, rank: int
) -> None:
    """Each method has its own copy of the job, and they take turns."""
    stages = [Stage(rank) for _ in methods]
    savers = [
        site.saver(name, own, setting) for (name, setting), own in zip(methods, stages, strict=True)
    ]
    for saver, stage in zip(savers, stages, strict=True):
        saver.resume(stage.train_step)
    for turn, ((name, _), stage, saver) in itertools.product(
        range(rounds + 1), zip(methods, stages, savers, strict=True)
    ):
        dist.barrier()
        began, used, stalled, sizes = time.monotonic(), time.process_time(), 0.0, []
        # The first turn warms the memory, of which Sunward takes two windows.
        for step in range(turn * steps, turn * steps + (steps if turn else WARMING[name])):
            stage.train_step(step)
            stalled -= time.monotonic()
            saver.step()
            stalled += time.monotonic()
            sizes.append(getattr(saver, "snapshot_bytes", 0))
        seconds = (time.monotonic() - began) / steps
        # What it has left in the background must not slow the next one.
        time.sleep(0.15) if name == "sunward" else saver.close()
        if turn:
            facts = {
                "window": getattr(saver, "window", 1),
                "processor": (time.process_time() - used) / steps,
                "stalled": stalled / steps,
                "sizes": sizes,
                "commits": getattr(saver, "commit_seconds", [0]),
            }
            parameters = sum(own.numel() for own in stage.model.parameters())
            site.journal.note(
                "block", rank=rank, method=name, seconds=seconds, parameters=parameters, **facts
            )
    for saver in savers:
        saver.close()


def measure_blocks(
    methods: list[tuple[str, int | None]], rounds: int, steps: int
) -> dict[str, list[Event]]:
    with new_site() as site:
        run_whole(partial(time_blocks, site, [("none", None), *methods], rounds, steps))
        blocks = events_of(site, "block")
    return {
        own["method"]: [one for one in blocks if one["method"] == own["method"]] for own in blocks
    }


def added_seconds(blocks: dict[str, list[Event]], method: str, clock: str = "seconds") -> float:
    pairs = zip(blocks[method], blocks["none"], strict=True)
    return float(statistics.median(own[clock] - bare[clock] for own, bare in pairs))


def overhead(options: argparse.Namespace) -> None:
    methods = [(name, options.window if name == "sunward" else 1) for name in options.methods]
    blocks = measure_blocks(methods, options.rounds, 8)
    step = statistics.median(own["seconds"] for own in blocks["none"])
    parameters = {own["rank"]: own["parameters"] for own in blocks["none"]}
    print(f"{sum(parameters.values()):,} parameters; a step takes {step * 1e3:.0f} ms")
    for name in options.methods:
        added = added_seconds(blocks, name)
        busy = f"{added_seconds(blocks, name, 'processor') * 1e3:.1f} ms of each stage's core"
        print(f"{name:>10} adds {added * 1e3:6.1f} ms, {added / step:6.1%}, and {busy}")
    if ours := blocks.get("sunward"):
        shares = [size / (12 * own["parameters"]) for own in ours for size in own["sizes"]]
        print(
            f"windows of {sorted({own['window'] for own in ours})}; a snapshot with its log is "
            f"{1 / statistics.mean(shares):.2f}x smaller than a dense one, "
            f"and the heaviest {1 / max(shares):.2f}x"
        )


# Useful time.


@dataclass
class Costs:
    step: float
    snapshot: float
    interval: int
    window: int
    commit: float
    restart: float
    replayed_step: float

    def useful(self, failures: list[float], duration: float) -> float:
        return _core.simulate_failures(failures, duration, **asdict(self))


def random_failures(mean: float, duration: float, seed: int) -> list[float]:
    """A Poisson process, given that it has its expected number of events."""
    chance = random.Random(seed)
    return sorted(chance.uniform(0, duration) for _ in range(round(duration / mean)))


def run_with_failures(
    method: str, setting: int | None, failures: list[float], duration: float
) -> tuple[list[Event], float]:
    """The events, and when the clock started, which is after the job's first step."""
    with new_site() as site:
        body = partial(train, site, method, setting, FOR_EVER)
        attempt = Attempt(body, 2)
        while len(events_of(site, "saved")) < 2 and attempt.run_for(0.02):
            pass
        began = time.monotonic()
        for number, moment in enumerate([*failures, duration]):
            if not attempt.run_for(began + moment - time.monotonic()):
                raise SystemExit(f"the job failed by itself: {attempt.statuses}")
            site.journal.note("kill", rank=number % 2)
            attempt.signal(number % 2)
            attempt.end()
            attempt = Attempt(body, 2) if moment < duration else attempt
        return site.journal.read(), began


def recovery_costs(events: list[Event]) -> tuple[float, float]:
    """The median times from a kill to the next new step's end, less replay, and of a replay's."""
    restarts, replayed = [], []
    for at, kill in enumerate(events):
        later = events[at:]
        saved = [own for own in later if own["event"] == "saved"]
        resumed = [
            own for own in later if own["event"] == "resumed" and own["rank"] == kill["rank"]
        ]
        if kill["event"] != "kill" or not resumed or saved[-1]["time"] < resumed[0]["time"]:
            continue
        steps = [own for own in later if own["event"] == "step" and own["rank"] == kill["rank"]]
        replay = [own for own in steps if own["time"] < resumed[0]["time"]]
        gaps = [b["time"] - a["time"] for a, b in itertools.pairwise(replay)]
        replayed += gaps
        first = next(own for own in saved if own["time"] > resumed[0]["time"])
        restarts.append((first["time"] - kill["time"], len(replay)))
    each = statistics.median(replayed) if replayed else 0.0
    return statistics.median(seconds - count * each for seconds, count in restarts), each


def calibrate(method: str, window: int | None) -> Costs:
    """From short runs of its own, and not from the one that is to be predicted."""
    spacing = 1 if method == "sunward" else 5
    setting = window if method == "sunward" else spacing
    blocks = measure_blocks([(method, setting)], rounds=2, steps=10)
    step = statistics.median(own["seconds"] for own in blocks["none"])
    added = max(added_seconds(blocks, method, clock) for clock in ("seconds", "stalled"))
    last = blocks[method][-1]
    events, _ = run_with_failures(method, setting, [2.5, 6], 9)
    restart, replayed = recovery_costs(events)
    commit = statistics.median(last["commits"] or [0])
    return Costs(step, added * spacing, 1, last["window"], commit, restart - step, replayed)


def with_best_interval(costs: Costs, mean: float) -> Costs:
    failures, shortest = random_failures(mean, 2000 * mean, 0), int(costs.commit / costs.step) + 1
    candidates = [replace(costs, interval=own) for own in range(shortest, 200)]
    return max(candidates, key=lambda own: own.useful(failures, 2000 * mean))


def useful(options: argparse.Namespace) -> None:
    failures = random_failures(options.between, options.seconds, options.seed)
    for method in options.methods:
        costs = None
        if method != "sunward":
            costs = with_best_interval(calibrate(method, None), options.between)
        setting = costs.interval if costs else options.window
        events, began = run_with_failures(method, setting, failures, options.seconds)
        saved = [
            own
            for own in events
            if own["event"] == "saved" and own["time"] < began + options.seconds
        ]
        # Sunward shortens its window as it meets failures, so that is known only now.
        costs = costs or calibrate(method, statistics.median_low(own["window"] for own in saved))
        measured = (saved[-1]["step"] - 1) * costs.step / options.seconds
        predicted = costs.useful(failures, options.seconds)
        # Where this is far from the calibration's, other work has changed the machine's speed.
        taken = [own["time"] - own["began"] for own in events if own["event"] == "step"]
        figures = ", ".join(f"{name} {value:.3g}" for name, value in asdict(costs).items())
        print(
            f"{method:>10}: {saved[-1]['step'] - 1} steps, useful {measured:.3f}, "
            f"predicted {predicted:.3f} ({predicted / measured - 1:+.1%}); {figures}; "
            f"a step of this run {statistics.median(taken):.3g}",
            flush=True,
        )


# Scale.


def measure_size(site: Site, layers: int, _: int) -> None:
    os.environ["SUNWARD_CHECKPOINT_MEMORY"] = str(site.memory)
    torch.manual_seed(0)
    model = make_mixture(layers, inner=256)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def train_step(step: int) -> None:
        ids = batch_of(step)[0][:1]
        with torch.autocast("cpu", torch.bfloat16):
            model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    saver, times, held = Checkpointer(site.folder, model, optimizer, 4), [], 0
    for step in range(saver.resume(train_step), 24):
        train_step(step)
        began = time.perf_counter()
        saver.step()
        times.append(time.perf_counter() - began)
        held = max(held, sum(own.stat().st_size for own in site.memory.glob("*/*.s*")))
    del saver
    began = time.perf_counter()
    Checkpointer(site.folder, model, optimizer, 4).resume(train_step)
    figures = {
        "parameters": model.num_parameters(),
        "snapshot seconds": statistics.median(times[-12:]),
        "recovery seconds": time.perf_counter() - began,
        "store bytes": held,
        "peak resident bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    site.journal.note("size", figures=figures)


def scale(_: argparse.Namespace) -> None:
    sizes = []
    for layers in 2, 21:
        with new_site() as site:
            run_whole(partial(measure_size, site, layers), ranks=1)
            sizes.append(events_of(site, "size")[0]["figures"])
    for name, small in sizes[0].items():
        print(f"{name:>20}: {small:10.4g} {sizes[1][name]:10.4g} {sizes[1][name] / small:6.2f}x")


# A large model.


def model(_: argparse.Namespace) -> None:
    """DeepSeek-V3's size and step, with all its state spread over its 2,048 GPUs."""
    step, elements, month = 20.0, int(671e9 / 2048), 30 * 86400.0
    operators = [(0, 0, elements, 12, 2, 0.0)]
    failures = random_failures(600, month, 0)
    print("modelled, with a failure every ten minutes; the published figure is 0.94")
    print("GB/s for snapshots  window  restart  sparse  dense at its best interval")
    for rate, restart in itertools.product([5e9, 0.1e9], [10.0, 30.0, 60.0]):
        window = _core.choose_window(operators, rate * step, 0)
        heaviest = max(_core.schedule_window(operators, window, 0)[1])
        stall = 12 * elements / 500e9  # To pack and fingerprint it on the GPU.
        sparse = Costs(step, stall, 1, window, heaviest / rate, restart, step)
        dense = with_best_interval(replace(sparse, window=1, commit=12 * elements / rate), 600)
        shares = [own.useful(failures, month) for own in (sparse, dense)]
        print(f"{rate / 1e9:18g}  {window:6}  {restart:5g} s  {shares[0]:6.3f}  {shares[1]:5.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {own.__name__: own for own in (kills, overhead, useful, scale, model)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--window", type=int, help="by default, Sunward chooses")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--longest", type=float, default=5, help="seconds from a start to its kill")
    parser.add_argument("--rounds", type=int, default=3, help="of eight steps, for overhead")
    parser.add_argument("--seconds", type=float, default=300, help="of each run, for useful")
    parser.add_argument("--between", type=float, default=15, help="mean seconds between failures")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch.distributed.checkpoint")
    torch.set_num_threads(1)
    _heap.retain()
    torch.optim.AdamW(make_mixture(1, 2).parameters())  # The forks find all their imports done.
    parts[options.part](options)


if __name__ == "__main__":
    main()
