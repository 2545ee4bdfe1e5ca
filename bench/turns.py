"""Times contenders in turn, since a shared machine's speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping


def interleaved(
    calls: Mapping[str, Callable[[], object]], rounds: int, pause: float = 0.02
) -> dict[str, list[float]]:
    """Each one's seconds in each round, after a round that warms up. In the pause, the last
    contender's threads stop spinning."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            time.sleep(pause)
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: own[1:] for name, own in seconds.items()}


def best_of(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    return {name: min(own) for name, own in interleaved(calls, rounds, 0.005).items()}


def speed(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
