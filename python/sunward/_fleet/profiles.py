"""Starts a worker, and finds how long each of its models takes for a batch."""

import time
from typing import Any, NamedTuple

import numpy as np

import sunward
from sunward._errors import Error, InputError
from sunward._fleet import core, wire
from sunward._fleet.backends import Fields
from sunward._fleet.declared import Declared
from sunward._fleet.links import Link, LostError

_ROUNDS, _SECONDS_FOR_A_MODEL = 9, 2
# A bound is never reached, so a plan that took it for a prediction would admit too much.
_SHARE_OF_THE_BOUND = 0.5


class Profile(NamedTuple):
    times: list[float]  # For batches from 1 up.
    timing: str  # measured, stated or modelled
    inputs: Fields
    example: dict[str, Any]  # Of one answer.
    scatter: float | None = None  # The median share by which a measured batch is off its time.


def _batches(most: int) -> list[int]:
    return sorted({min(1 << power, most) for power in range(most.bit_length() + 1)})


async def _ask(link: Link, order: dict[str, Any], name: str) -> dict[str, Any]:
    try:
        reply = wire.unpack(await link.call(wire.pack(order)))
    except LostError:
        raise Error(f"a worker died over the model {name!r}") from None
    if "error" in reply:
        raise (Error if reply["kind"] == "Error" else InputError)(
            f"the model {name!r} fails: {reply['error']}"
        )
    return reply


def _blank(field: dict[str, Any]) -> Any:
    return (
        "What comes next?" if field["dtype"] == "str" else np.zeros(field["shape"], field["dtype"])
    )


async def measure(link: Link, declared: Declared, group: int, model: int) -> Profile:
    """It loads the model. The times are the front's, so they count the way to the worker too."""
    name = declared.models[model].name
    place = {"text": declared.text, "folder": str(declared.folder), "group": group, "model": model}
    loaded = await _ask(link, {"load": place}, name)
    request = {key: _blank(field) for key, field in loaded["inputs"].items()}
    seconds: dict[int, list[float]] = {batch: [] for batch in _batches(loaded["most_batch"])}
    for turn in range(_ROUNDS + 1):
        for batch, own in seconds.items():
            start = time.perf_counter()
            reply = await _ask(link, {"model": model, "requests": [request] * batch}, name)
            own += [time.perf_counter() - start] * (turn > 0)  # The first call may compile.
        if turn >= 3 and sum(map(sum, seconds.values())) > _SECONDS_FOR_A_MODEL:
            break
    usual = {batch: float(np.median(own)) for batch, own in seconds.items()}
    return Profile(
        core.interpolated(usual, loaded["most_batch"]),
        "measured",
        loaded["inputs"],
        reply["answers"][0],
        float(
            np.median([abs(one / usual[batch] - 1) for batch in usual for one in seconds[batch]])
        ),
    )


def predict(declared: Declared, group: int, model: int) -> Profile | None:
    """None if it must be measured on this computer."""
    own, machine = declared.models[model], declared.fleet.servers[group].machine
    if own.seconds:
        return Profile(core.interpolated(own.seconds, own.most_batch), "stated", {}, {})
    if not machine or own.backend == "openai":
        return None
    path = declared.folder / own.source
    if own.backend != "sunward" or path.is_dir():
        raise InputError(
            f"to predict {own.name!r} on {machine!r}, "
            f"give it as an .onnx or .graph file, or state its times"
        )
    where = declared.folder / machine if machine.endswith(".toml") else machine
    bounds = {
        batch: sunward.bound(path, machine=where, cache="cold", dims={"batch": batch}).to_dict()[
            "seconds"
        ]["unfused"]
        for batch in _batches(own.most_batch)
    }
    times = core.interpolated(
        {batch: own / _SHARE_OF_THE_BOUND for batch, own in bounds.items()}, own.most_batch
    )
    return Profile(times, "modelled", {}, {})


def problem_of(declared: Declared, servers: list[dict[int, Profile]]) -> core.Problem:
    """A server that is down has no profiles."""
    models = range(len(declared.models))
    times = [[own[model].times if model in own else [] for model in models] for own in servers]
    return core.Problem(declared.streams, times)
