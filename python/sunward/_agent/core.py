"""The C++ of systems/agent, whose types core.pyi gives."""

from sunward._core.agent import *  # noqa: F403
