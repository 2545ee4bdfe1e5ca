"""Calls a CUDA model on PyTorch's CUDA tensors, in their own memory and on the current stream."""

import math
import sys
from typing import Any

from sunward import _core
from sunward._arrays import is_cuda, type_name
from sunward._errors import InputError

_ALIGNMENT = 16


def _usable(tensor: Any) -> Any:
    """Itself if it is dense and aligned, and otherwise a copy."""
    if tensor.is_contiguous() and tensor.data_ptr() % _ALIGNMENT == 0:
        return tensor
    return tensor.clone(memory_format=sys.modules["torch"].contiguous_format)


def _described(tensors: list[Any]) -> list[tuple[int, str, list[int]]]:
    return [(t.data_ptr(), type_name(t.dtype), list(t.shape)) for t in tensors]


def run(artifact: _core.Artifact, inputs: list[Any]) -> list[Any]:
    """Gives the outputs that are not states."""
    torch = sys.modules["torch"]
    if artifact.target() != "cuda":
        raise InputError("an input is on a GPU; move it to the CPU, or optimize with target='cuda'")
    if not all(map(is_cuda, inputs)):
        raise InputError("some inputs are CUDA tensors and some are not; put all in one place")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        raise InputError("an input requires gradients; use torch.no_grad()")
    device = inputs[0].device
    given = [_usable(tensor) for tensor in inputs]
    described = _described(given)
    updates = artifact.updates()
    outputs = [
        given[updates[i]]
        if i in updates
        else torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        for i, (_, dtype, shape) in enumerate(artifact.outputs_for(described))
    ]
    # PyTorch hands this memory out again only to later work on the same stream.
    workspace = torch.empty(artifact.workspace_bytes(), dtype=torch.uint8, device=device)
    stream = torch.cuda.current_stream(device).cuda_stream
    shapes = artifact.run_on_device(described, _described(outputs), workspace.data_ptr(), stream)
    for i, shape in enumerate(shapes):
        if list(outputs[i].shape) != shape:
            outputs[i] = outputs[i].view(-1)[: math.prod(shape)].view(shape).clone()
    for i in updates.values():
        if given[i] is not inputs[i]:
            inputs[i].copy_(given[i])
        torch.autograd.graph.increment_version(inputs[i])
    return [tensor for i, tensor in enumerate(outputs) if i not in updates]
