"""Operators that this tracer writes in terms of others, before PyTorch's own decompositions."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch

aten = torch.ops.aten

_FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_BYTES = torch.arange(256)
# The two floats in each byte, the one in the low bits first. It is listed in their own type.
FP4_PAIRS = _FP4_VALUES[torch.stack([_BYTES % 16, _BYTES // 16], 1)]


def _full_like(x: Any, value: Any, *, dtype: Any = None, **_: Any) -> Any:
    """It must not depend on the values of `x`."""
    return torch.full(x.shape, value, dtype=dtype or x.dtype)


def _zeros(size: Any, *_: Any, dtype: Any = None, **__: Any) -> Any:
    return torch.full(size, 0, dtype=dtype or torch.get_default_dtype())


def _split(x: Any, sizes: list[int], dim: int = 0) -> list[Any]:
    if sum(sizes) != x.shape[dim]:
        raise RuntimeError(f"the sizes {list(sizes)} do not add up to {x.shape[dim]}")
    ends = accumulate(sizes)
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def _transpose(x: Any, first: int, second: int) -> Any:
    dims = list(range(x.dim()))
    if dims:
        dims[first], dims[second] = dims[second], dims[first]
    return x.permute(dims)


def _copy(x: Any, source: Any, non_blocking: bool = False) -> Any:
    return torch.as_tensor(source).to(x.dtype).expand(x.shape)


def _one_hot(x: Any, num_classes: int = -1) -> Any:
    count = int(x.max()) + 1 if num_classes == -1 else num_classes
    return (x.unsqueeze(-1) == torch.arange(count)).long()


def _dequantized(rows: Any, scale: Any) -> Any:
    """An operand of a scaled product, with the summed dimension last."""
    count = rows.shape[0]
    if is_packed := rows.dtype == torch.float4_e2m1fn_x2:
        rows = torch.embedding(FP4_PAIRS, rows.view(torch.uint8).long())
    values = rows.float().reshape(count, -1)
    if scale.dtype.itemsize > 1:
        scale = scale.reshape(1, 1) if scale.numel() == 1 else scale.reshape(scale.shape[0], -1)
        scale = scale.repeat_interleave(128, 0)[:count] if 1 < len(scale) < count else scale
    else:
        # The scales of small blocks come in tiles of 128 rows by 4, each stored as 32 by 4 by 4.
        blocks = values.shape[1] // (16 if is_packed and scale.dtype == torch.float8_e4m3fn else 32)
        tiles = scale.float().reshape(-(-count // 128), -1, 32, 4, 4).permute(0, 3, 2, 1, 4)
        scale = tiles.reshape(len(tiles) * 128, -1)[:count, :blocks]
    return (values.reshape(count, scale.shape[1], -1) * scale[:, :, None]).reshape(count, -1)


def _scaled_mm(
    a: Any,
    b: Any,
    scale_a: Any,
    scale_b: Any,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Any:
    if scale_result is not None:
        return NotImplemented
    scale_b = scale_b.t() if scale_b.dim() == 2 and scale_b.dtype.itemsize > 1 else scale_b
    product = _dequantized(a, scale_a) @ _dequantized(b.t(), scale_b).t()
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


RULES: dict[Any, Callable[..., Any]] = {
    aten._assert_tensor_metadata.default: lambda *_, **__: None,
    aten._scaled_mm.default: _scaled_mm,
    aten.copy.default: _copy,
    aten.detach_.default: lambda x: x,
    aten.empty.memory_format: _zeros,
    aten.empty_like.default: lambda x, **options: _full_like(x, 0, **options),
    aten.empty_permuted.default: _zeros,
    aten.empty_strided.default: _zeros,
    aten.fill.Scalar: _full_like,
    aten.fill.Tensor: _copy,
    aten.full_like.default: _full_like,
    aten.one_hot.default: _one_hot,
    aten.reshape.default: aten.reshape.default.decompose,
    aten.split_with_sizes.default: _split,
    aten.t.default: lambda x: _transpose(x, 0, -1),
    aten.transpose.int: _transpose,
    aten.unbind.int: lambda x, dim=0: [x.select(dim, i) for i in range(x.shape[dim])],
    aten.zero.default: lambda x: _full_like(x, 0),
}
