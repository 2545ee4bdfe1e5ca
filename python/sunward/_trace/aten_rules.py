"""Decompositions in the place of PyTorch's own, where those differ from its kernels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch

aten = torch.ops.aten

_LEFT_OUT = [
    aten.addmv.default,
    aten.cauchy.default,
    aten.geometric.default,
    aten.log_normal.default,
]


def _require_between(indices: Any, low: int, high: Any, what: str) -> None:
    inside = (indices >= low) & (indices < high)
    aten._assert_async.msg(inside.all(), f"{what} is out of range")


def _unpool(rule: Any, x: Any, indices: Any, size: list[int], *rest: Any) -> Any:
    """Unchecked, an index would write to another channel."""
    _require_between(indices, 0, math.prod(size), "an index of max_unpool")
    return rule(x, indices, size, *rest)


def _linspace(rule: Any, start: Any, end: Any, *rest: Any, **options: Any) -> Any:
    """The ends of an integer result are truncated first."""
    dtype = options.get("dtype")
    if dtype is not None and not dtype.is_floating_point and not dtype.is_complex:
        start, end = (x.to(dtype) if torch.is_tensor(x) else int(x) for x in (start, end))
    return rule(start, end, *rest, **options)


def _summary(losses: Any, reduction: int, shape: Any) -> Any:
    if reduction == 0:
        return losses.reshape(shape)
    return losses.mean() if reduction == 1 else losses.sum()


def _multi_margin_loss(
    x: Any, target: Any, p: int = 1, margin: float = 1, weight: Any = None, reduction: int = 1
) -> Any:
    """A margin that is NaN counts as met, here and for several labels."""
    rows, labels = torch.atleast_2d(x), target.reshape(-1, 1)
    gaps = margin - rows.gather(1, labels) + rows
    terms = gaps**p if weight is None else gaps**p * weight.reshape(-1)[labels]
    others = torch.arange(rows.shape[1], device=x.device) != labels
    return _summary(torch.where(others & (gaps > 0), terms, 0).mean(1), reduction, target.shape)


def _multilabel_margin_loss(x: Any, target: Any, reduction: int) -> tuple[Any, Any]:
    rows, labels = torch.atleast_2d(x), torch.atleast_2d(target)
    count = rows.shape[1]
    _require_between(labels, -1, count, "a target")
    listed = (labels < 0).cumsum(1) == 0  # The first -1 ends a row's labels.
    classes = torch.arange(count, device=x.device)
    is_target = (listed[:, :, None] & (labels[:, :, None] == classes)).any(1)
    gaps = 1 - rows.gather(1, labels.clamp(min=0))[:, :, None] + rows[:, None]
    counted = listed[:, :, None] & ~is_target[:, None] & (gaps > 0)
    losses = torch.where(counted, gaps, 0).sum((1, 2)) / count
    return _summary(losses, reduction, x.shape[:-1]), is_target.to(x.dtype).reshape(target.shape)


def _take(x: Any, index: Any) -> Any:
    """A subscript would read an index without dimensions as a number."""
    return aten.index.Tensor(x.reshape(-1), [index])


@contextmanager
def preferred(rules: dict[Any, Any]) -> Iterator[None]:
    """PyTorch decomposes this loss in its dispatcher, before any table is consulted."""
    op, key = aten.multi_margin_loss.default, torch._C.DispatchKey.Autograd
    try:
        with mock.patch.dict(op.py_kernels, {key: rules[op]}):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


def corrected(table: dict[Any, Any]) -> dict[Any, Any]:
    """PyTorch's table for export, with these rules and those that it leaves out."""
    wrappers: dict[Any, Any] = {
        aten.max_unpool2d.default: _unpool,
        aten.max_unpool3d.default: _unpool,
        aten.linspace.Tensor_Tensor: _linspace,
        aten.linspace.Tensor_Scalar: _linspace,
        aten.linspace.Scalar_Tensor: _linspace,
    }
    return {
        **table,
        **torch._decomp.get_decompositions(_LEFT_OUT),
        **{op: partial(wrapper, table[op]) for op, wrapper in wrappers.items()},
        aten.take.default: _take,
        aten.multi_margin_loss.default: _multi_margin_loss,
        aten.multilabel_margin_loss_forward.default: _multilabel_margin_loss,
    }
