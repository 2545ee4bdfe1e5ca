"""Draws a module's parameters afresh, and gives them to a solution's module."""

from typing import Any

import torch


def tensors_of(root: Any) -> dict[str, Any]:
    """Parameters, buffers and plain attributes, by name."""
    found: dict[int, tuple[str, Any]] = {}
    for prefix, module in root.named_modules() if root is not None else ():
        plain = {name: value for name, value in vars(module).items() if torch.is_tensor(value)}
        for name, tensor in (module._parameters | module._buffers | plain).items():
            if tensor is not None:
                found.setdefault(id(tensor), (f"{prefix}.{name}".lstrip("."), tensor))
    return dict(found.values())


def _constant_of(tensor: Any) -> float | None:
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return None
    least, most = torch.aminmax(tensor)
    return float(least) if least == most else None


def redraw_constants(module: Any) -> dict[str, float]:
    """A new seed changes all but those that start as one value, such as a norm's scale and shift.

    Gives that value for each one that is changed here.
    """
    starts = {}
    for name, tensor in tensors_of(module).items():
        is_learned = isinstance(tensor, torch.nn.Parameter) or "running_" in name
        if is_learned and (start := _constant_of(tensor)) is not None:
            noise = torch.randn_like(tensor)
            tensor.copy_(start * torch.exp(0.3 * noise) if start else 0.1 * noise)
            starts[name] = start
    return starts


def copy_into(module: Any, values: dict[str, Any], starts: dict[str, float]) -> str:
    """Says whether names sufficed. Where they do not, the two modules had the same seed.

    A redrawn constant then goes to the next tensor of its size that still has its starting value.
    """
    own = tensors_of(module)
    unnamed = []
    for name, value in values.items():
        if name in own and own[name].shape == value.shape:
            own.pop(name).copy_(value)
        else:
            unnamed.append(name)
    for name in filter(starts.__contains__, unnamed):
        for other, tensor in own.items():
            if tensor.numel() == values[name].numel() and _constant_of(tensor) == starts[name]:
                own.pop(other).copy_(values[name].reshape(tensor.shape))
                break
    return "seed" if unnamed else "name"
