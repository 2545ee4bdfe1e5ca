"""Finds how fast a neural network could run on this machine, and compiles it to get close."""

from sunward import _core
from sunward._bound import Bound, bound
from sunward._errors import Error, InputError, VerificationError
from sunward._model import Model, Tensor, load, optimize

__version__ = _core.version

__all__ = [
    "Bound",
    "Error",
    "InputError",
    "Model",
    "Tensor",
    "VerificationError",
    "bound",
    "load",
    "optimize",
]
