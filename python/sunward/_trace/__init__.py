"""Turns PyTorch and JAX models into operator lists. A framework is imported only for its models."""

import re
import sys
from dataclasses import replace
from typing import Any

from sunward._arrays import is_jax, is_torch
from sunward._errors import InputError
from sunward._trace.files import ProblemFolder
from sunward._trace.listing import Request, Trace


def _leaves(value: object) -> list[object]:
    items = value.values() if isinstance(value, dict) else value
    nested = isinstance(value, dict | list | tuple)
    return [leaf for item in items for leaf in _leaves(item)] if nested else [value]  # type: ignore[attr-defined]


def is_pytorch(model: object, arguments: object) -> bool:
    inputs = _leaves(arguments)
    torch = sys.modules.get("torch")
    if torch is not None and (isinstance(model, torch.nn.Module) or any(map(is_torch, inputs))):
        return True
    return "jax" not in sys.modules and not any(map(is_jax, inputs))


def runnable(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """An exported program becomes a module, and may bring its own example."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.export.ExportedProgram):
        if not args and not kwargs:
            args, kwargs = model.example_inputs or ((), {})
        model = model.module()
    if not callable(model) or not (torch or "jax" in sys.modules):
        raise InputError(
            f"a model of type {type(model).__name__} is not supported; "
            "give a file's path, a PyTorch module, or a PyTorch or JAX function"
        )
    return model, args, kwargs


def trace(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> Trace:
    if isinstance(model, ProblemFolder):
        from sunward._trace import problem

        return problem.trace(model, args, kwargs, request)
    model, args, kwargs = runnable(model, args, kwargs)
    # Capacities are for the importer, which numbers the counts.
    dims = {
        name: ends for name, ends in request.dims.items() if not re.fullmatch(r"count\d+", name)
    }
    request = replace(request, dims=dims)
    if is_pytorch(model, [args, kwargs]):
        from sunward._trace import pytorch

        return pytorch.trace(model, args, kwargs, request)
    from sunward._trace import jaxpr

    return jaxpr.trace(model, args, kwargs, request)
