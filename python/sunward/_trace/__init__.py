"""Turns PyTorch and JAX models into operator lists. A framework is imported only for its models."""

import re
import sys
from dataclasses import replace
from typing import Any

from sunward._arrays import is_jax, is_torch
from sunward._errors import InputError
from sunward._trace.listing import Request, Trace


def _leaves(value: object) -> list[object]:
    items = value.values() if isinstance(value, dict) else value
    nested = isinstance(value, dict | list | tuple)
    return [leaf for item in items for leaf in _leaves(item)] if nested else [value]  # type: ignore[attr-defined]


def _is_pytorch(model: object, inputs: list[object]) -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and (isinstance(model, torch.nn.Module) or any(map(is_torch, inputs))):
        return True
    return "jax" not in sys.modules and not any(map(is_jax, inputs))


def trace(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> Trace:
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
    # Capacities are for the importer, which numbers the counts.
    dims = {
        name: ends for name, ends in request.dims.items() if not re.fullmatch(r"count\d+", name)
    }
    request = replace(request, dims=dims)
    if _is_pytorch(model, _leaves([args, kwargs])):
        from sunward._trace import pytorch

        return pytorch.trace(model, args, kwargs, request)
    from sunward._trace import jaxpr

    return jaxpr.trace(model, args, kwargs, request)
