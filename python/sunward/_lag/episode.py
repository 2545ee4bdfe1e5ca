"""One episode under virtual latency: physics runs on while a chunk is held back."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sunward._errors import InputError
from sunward._fleet import core
from sunward._lag.policies import Policy
from sunward._lag.tasks import World

_REACH = 10  # In metres. An aim beyond it would only make the simulation unstable.


def chunk_from(policy: Policy, world: World) -> Any:
    observation = {"state": world.state(), "prompt": world.task.instruction}
    if policy.sees:
        observation["image"] = world.image()
    answer = policy.infer(observation)
    chunk = np.asarray(answer.get("actions") if isinstance(answer, dict) else answer)
    if chunk.ndim != 2 or chunk.shape[1] != 4 or not len(chunk) or chunk.dtype.kind not in "fiu":
        found = f"{chunk.dtype} of {list(chunk.shape)}"
        raise InputError(f"a policy must give actions of [steps, 4], and this one gave {found}")
    if not (np.abs(chunk) < _REACH).all():
        raise InputError(f"the policy gave an action that is not a number within {_REACH} m")
    return chunk.astype(np.float64)


def play(
    world: World,
    policy: Policy,
    setting: core.Setting,
    seed: Sequence[int],
    latencies: Sequence[float] = (),
    watch: Callable[[World], None] = lambda _: None,
) -> bool:
    """Each request's latency is drawn from `latencies`, if there are any.

    The target's path depends on the seed and not on the setting, so settings meet the same paths.
    """
    random = np.random.default_rng([*seed, zlib.crc32(world.name.encode())])
    world.reset(setting.speed, random)
    controller, chunks, outcome = core.Controller(setting), [], None
    while outcome is None:
        watch(world)
        if controller.should_ask():
            chunks.append(chunk_from(policy, world))
            if len(chunks[-1]) < setting.horizon and setting.mode is not core.Mode.continuous:
                raise InputError(
                    f"the policy gave {len(chunks[-1])} actions, and the robot is to run "
                    f"{setting.horizon} of them; shorten --horizon"
                )
            controller.ask(
                latencies[int(random.integers(len(latencies)))] if latencies else setting.latency
            )
        action = controller.act()
        is_left = action is not None and action.index < len(chunks[action.chunk])
        outcome = world.step(chunks[action.chunk][action.index] if action and is_left else None)
    watch(world)
    return outcome
