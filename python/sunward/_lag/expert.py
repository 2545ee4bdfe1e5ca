"""A script that solves the tasks, by planning each chunk as if the target went straight on."""

from typing import Any

import numpy as np

from sunward._lag.tasks import OPEN, RATE

CHUNK = 20
_LAG = 0.024  # The seconds by which the servos trail a moving aim.
# The descent slows as it ends, so that chunks from different observations come to agree.
_DESCENT_SECONDS = 0.35
_ASCENT = 0.25  # In m/s.
# How low the tip goes, in the order of the tasks. Below a surface, it presses on it.
_DEPTHS = np.array([-0.03, 0.0, 0.002, 0.002])
_PICK = 2
# From this opening on, a grasp goes on by itself. Were it the full one, a clone's least error would
# start a grasp in the air.
_CLOSING = 0.8 * OPEN


def plan(states: Any) -> Any:
    """From [batch, 12] to [batch, CHUNK, 4]."""
    hand, opening, target, velocity, kind = np.split(states[:, None], [3, 4, 6, 8], axis=2)
    ahead = np.arange(1, CHUNK + 1)[:, None] / RATE
    place = target + velocity * (ahead + _LAG)
    depth, picks = kind @ _DEPTHS[:, None], kind[..., _PICK, None]
    above = (hand[..., 2:] - depth) * np.exp(-ahead / _DESCENT_SECONDS)
    # It lifts only what it sees that it holds, since an earlier chunk may still be running.
    closed = picks * np.clip((_CLOSING - opening) / (_CLOSING - 0.018), 0, 1)
    rises = np.clip(5 * closed - 4, 0, 1)
    height = (1 - rises) * (depth + np.maximum(above, 0)) + rises * (
        hand[..., 2:] + _ASCENT * ahead
    )
    grip = OPEN * (1 - picks * np.clip((0.012 - above) / 0.006 + 3 * closed, 0, 1))
    return np.concatenate([place, np.minimum(height, 0.2), grip], axis=2).astype(np.float32)


def expert(observation: dict[str, Any]) -> Any:
    return plan(observation["state"][None])[0]
