"""Finds how fast a neural network could run on this machine, and compiles it to get close."""

import importlib
from typing import TYPE_CHECKING, Any

from sunward import _core
from sunward._bound import Bound, bound
from sunward._errors import Error, InputError, VerificationError
from sunward._kernel import kernel
from sunward._model import Model, Tensor, load, optimize
from sunward._profile import Profile, profile

if TYPE_CHECKING:
    from sunward.llm import LLM

__version__ = _core.version

__all__ = [
    "LLM",
    "Bound",
    "Error",
    "InputError",
    "Model",
    "Profile",
    "Tensor",
    "VerificationError",
    "bound",
    "kernel",
    "load",
    "optimize",
    "profile",
]


def __getattr__(name: str) -> Any:
    if name == "LLM":
        return importlib.import_module("sunward.llm").LLM
    if name in ("agent", "checkpoint"):
        return importlib.import_module(f"sunward.{name}")
    if name == "onnx_backend":  # It needs onnx, which is optional.
        return importlib.import_module("sunward.onnx_backend")
    raise AttributeError(f"module 'sunward' has no attribute {name!r}")
