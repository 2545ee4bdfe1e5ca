"""Runs a model in PyTorch, for the answers that its artifact must give."""

from contextlib import nullcontext
from typing import Any

import torch

from sunward._trace import aten
from sunward._trace.listing import Listing


def _without_tf32(inputs: list[Any]) -> Any:
    """By default cuDNN rounds fp32 convolutions to TF32, which would make a poor oracle."""
    on_gpu = any(tensor.is_cuda for tensor in inputs)
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if on_gpu else nullcontext()


def add_example(
    module: Any, inputs: list[Any], lister: aten.ProgramLister, listing: Listing
) -> None:
    """Runs the model in PyTorch, and leaves its state as it was."""
    before = [*inputs, *(tensor.clone() for tensor in lister.held)]
    inputs = [x.clone() if i in lister.updated else x.detach() for i, x in enumerate(inputs)]
    try:
        with _without_tf32(inputs):
            outputs = [*module(*inputs), *([*inputs, *lister.held][i] for i in lister.updated)]
            if lister.held:  # They may be views of the state.
                outputs = [tensor.clone() for tensor in outputs]
    finally:
        for tensor, old in zip(lister.held, before[len(inputs) :], strict=True):
            tensor.copy_(old)
    listing.add_example("PyTorch", before, outputs)
