"""The seed that a model with random operators takes as its last input."""

import secrets
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from sunward._arrays import is_cuda, is_torch

SEED_NAME = "sunward.seed"  # As in core/base/seed.h.


def seed_for(inputs: Sequence[Any], chosen: int | None, *, from_torch: bool) -> Any:
    """As an array of the inputs' kind. Beside PyTorch, a new one comes from its generator."""
    if not from_torch and not any(map(is_torch, inputs)):
        return np.array(secrets.randbits(63) if chosen is None else chosen, np.int64)
    torch = sys.modules["torch"]
    seed = torch.empty((), dtype=torch.int64, device="cpu")
    seed = seed.random_() if chosen is None else seed.fill_(chosen)
    if inputs and not any(map(is_torch, inputs)):
        return seed.numpy()
    return next((seed.to(x.device, non_blocking=True) for x in inputs if is_cuda(x)), seed)
