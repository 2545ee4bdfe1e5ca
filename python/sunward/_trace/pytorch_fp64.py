"""Runs PyTorch code in fp64, whatever floats it asks for. Those of 8 bits or fewer stay."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten

_WIDE = dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64)
_WIDE[torch.complex64] = torch.complex128
# These read no values, so a weight need not be copied for them.
_ABOUT_A_TENSOR = {"__get__", "__set__", "size", "dim", "numel", "stride", "untyped_storage"}
_CAN_LOOK_INSIDE = hasattr(torch.overrides, "redispatch_function")  # Older releases lack it.


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """PyTorch multiplies hidden keys by zero. If one is not finite, a query gets only its own."""
    attend = partial(functional.scaled_dot_product_attention, dropout_p=dropout_p, **options)
    hides = is_causal if attn_mask is None else attn_mask.dtype == torch.bool
    if not hides or not query.numel() or (key.isfinite().all() and value.isfinite().all()):
        return attend(query, key, value, attn_mask, is_causal=is_causal)
    if options.get("enable_gqa"):
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    seen = query.new_ones(query.size(-2), key.size(-2), dtype=torch.bool)
    seen = seen.tril() if attn_mask is None else seen & attn_mask
    rows = [
        attend(row, key.where(own.mT, 0), value.where(own.mT, 0), own)
        for row, own in zip(query.split(1, -2), seen.split(1, -2), strict=True)
    ]
    return torch.cat(rows, -2)


def _cpu_attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> tuple[Any, None]:
    """Only the backward kernel, which is replaced too, would read its second result."""
    result = _attention(
        query,
        key,
        value,
        options.pop("attn_mask", None),
        dropout_p,
        is_causal,
        enable_gqa=True,
        **options,
    )
    return result, None


def _cpu_attention_backward(
    *args: Any, attn_mask: Any = None, scale: Any = None
) -> tuple[Any, ...]:
    """By the formula. What PyTorch's kernel makes of a NaN depends on its blocks."""
    gradient, query, key, value, *_, is_causal = args
    scale = query.size(-1) ** -0.5 if scale is None else scale
    heads = key.size(1)
    key, value = (x.repeat_interleave(query.size(1) // heads, 1) for x in (key, value))
    scores = query @ key.mT * scale + (0 if attn_mask is None else attn_mask)
    if is_causal:
        scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -torch.inf)
    weights, of_weights = torch._safe_softmax(scores, -1), gradient @ value.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    shared = of_scores.mT @ query, weights.mT @ gradient
    return of_scores @ key, *(x.unflatten(1, (heads, -1)).sum(2) for x in shared)


_REPLACEMENTS: dict[Any, Any] = {
    torch.Tensor.float: torch.Tensor.double,
    torch.Tensor.cfloat: torch.Tensor.cdouble,
    torch.Tensor.half: torch.Tensor.double,
    torch.Tensor.bfloat16: torch.Tensor.double,
    functional.scaled_dot_product_attention: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _cpu_attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _cpu_attention_backward,
}


class InFp64(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Widens each tensor as it is used, so a model's weights are never all in fp64 at once.

    A write to such a copy would be lost. So the memory of `state` gets a lasting copy, which
    `widened` shows afterwards, and is itself left as it was.
    """

    def __init__(self, state: Sequence[Any] = ()) -> None:
        super().__init__()
        self._shadows = {
            _memory_of(tensor): tensor.new_empty(0)
            .set_(tensor.untyped_storage())
            .to(_WIDE[tensor.dtype])
            for tensor in state
            if tensor.dtype in _WIDE
        }

    def widened(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.widened, value))
        if isinstance(value, torch.dtype) and value in _WIDE:
            return _WIDE[value]
        if not isinstance(value, torch.Tensor) or value.dtype not in _WIDE:
            return value
        if self._shadows and (shadow := self._shadows.get(_memory_of(value))) is not None:
            return shadow.as_strided(value.shape, value.stride(), value.storage_offset())
        return value.to(_WIDE[value.dtype])

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") not in _ABOUT_A_TENSOR:
            args, kwargs = self.widened(args), {k: self.widened(v) for k, v in kwargs.items()}
        if function is functional.multi_head_attention_forward and _CAN_LOOK_INSIDE:
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        return self.widened(_REPLACEMENTS.get(function, function)(*args, **kwargs))


def _memory_of(tensor: Any) -> tuple[int, Any]:
    return tensor.untyped_storage().data_ptr(), tensor.dtype
