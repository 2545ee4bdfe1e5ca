"""Runs PyTorch code in fp64, whatever floats it asks for. Those of 8 bits or fewer stay."""

from collections.abc import Sequence
from typing import Any

import torch

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
# These read no values, so a weight need not be copied for them.
_ABOUT_A_TENSOR = {"__get__", "__set__", "size", "dim", "numel", "stride", "untyped_storage"}


class InFp64(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Widens each tensor as it is used, so a model's weights are never all in fp64 at once.

    A write to such a copy would be lost. So the memory of `state` gets a lasting copy, which
    `widened` shows afterwards, and is itself left as it was.
    """

    def __init__(self, state: Sequence[Any] = ()) -> None:
        super().__init__()
        self._shadows = {
            _memory_of(tensor): tensor.new_empty(0).set_(tensor.untyped_storage()).double()
            for tensor in state
            if tensor.dtype in _NARROW
        }

    def widened(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.widened, value))
        if isinstance(value, torch.dtype) and value in _NARROW:
            return torch.float64
        if not isinstance(value, torch.Tensor) or value.dtype not in _NARROW:
            return value
        if self._shadows and (shadow := self._shadows.get(_memory_of(value))) is not None:
            return shadow.as_strided(value.shape, value.stride(), value.storage_offset())
        return value.double()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") not in _ABOUT_A_TENSOR:
            args, kwargs = self.widened(args), {k: self.widened(v) for k, v in kwargs.items()}
        function = torch.Tensor.double if function in _CASTS else function
        return self.widened(function(*args, **kwargs))


def _memory_of(tensor: Any) -> tuple[int, Any]:
    return tensor.untyped_storage().data_ptr(), tensor.dtype
