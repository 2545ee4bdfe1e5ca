"""Has PyTorch order equal keys by position, as an artifact does.

Unless it is asked for a stable sort it may take any order. Verification can excuse that only in a
model without counts, branches and loops.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_SORTS = (torch.sort, torch.argsort, torch.Tensor.sort, torch.Tensor.argsort)


def _top_k(input: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    own = input.topk(k, dim, largest, sorted)  # For its checks and its shape.
    if input.ndim == 0:
        return own
    ordered = input.sort(dim=dim, descending=largest, stable=True)
    return type(own)([part.narrow(dim, 0, own.values.size(dim)).contiguous() for part in ordered])


class StableSorts(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or "out" in kwargs:
            return function(*args, **kwargs)
        if function in (torch.topk, torch.Tensor.topk):
            return _top_k(*args, **kwargs)
        if function in _SORTS:
            named = dict(zip(("dim", "descending"), args[1:], strict=False))
            return function(*args[:1], **(named | kwargs | {"stable": True}))
        return function(*args, **kwargs)
