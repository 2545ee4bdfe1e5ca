"""Makes values from other values, and keeps views and writes into them simple."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from sunward._errors import InputError
from sunward._trace.deferred.values import Call, Origin, Value, is_random, leaves

aten = torch.ops.aten


class View(NamedTuple):
    """One step from a tensor to another that shares its memory."""

    op: Any
    args: tuple[Any, ...]  # After the tensor. For a slice, its dimension, start, end and step.
    shape: tuple[int, ...]
    dtype: Any


def _made_by(value: Value, op: Any) -> tuple[Any, ...] | None:
    return value.call.args if value.call is not None and value.call.op is op else None


def _resized(shape: Sequence[int], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


class Program:
    """A call that repeats an earlier one gives that one's values."""

    def __init__(self) -> None:
        self.origin = Origin("input", "input", "")
        self._calls: dict[Any, Call] = {}

    def call(
        self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], forms: Sequence[Any]
    ) -> list[Value]:
        """`forms` have the shape and the dtype of each result."""
        # The text tells 1 from 1.0, and 0.0 from -0.0.
        key = (
            op,
            args,
            *kwargs.items(),
            *[repr(x) for x in args if not isinstance(x, Value | tuple)],
        )
        if not (draws := is_random(op)) and key in self._calls:
            return self._calls[key].results
        operands = leaves((args, kwargs), Value)
        call = self._calls[key] = Call(op, args, kwargs, self.origin, operands)
        inputs = frozenset().union(*[operand.inputs for operand in operands])
        for operand in operands:
            operand.is_read = True
            draws |= operand.is_drawn
        call.results = [Value(tuple(x.shape), x.dtype, call, None, inputs, draws) for x in forms]
        return call.results

    def _one(self, op: Any, args: tuple[Any, ...], shape: tuple[int, ...], dtype: Any) -> Value:
        return self.call(op, args, {}, [Value(shape, dtype)])[0]

    def reshape(self, value: Value, shape: tuple[int, ...]) -> Value:
        value = (_made_by(value, aten.view.default) or [value])[0]
        if value.shape == shape:
            return value
        return self._one(aten.view.default, (value, shape), shape, value.dtype)

    def narrow(self, value: Value, dim: int, start: int, end: int) -> Value:
        if end - start == value.shape[dim]:
            return value
        if (inner := _made_by(value, aten.slice.Tensor)) and (inner[1], inner[4]) == (dim, 1):
            return self.narrow(inner[0], dim, inner[2] + start, inner[2] + end)
        if start < end and len(self._parts(value, dim)) > 1:
            return self._join(self._parts_between(value, dim, start, end), dim)
        shape = _resized(value.shape, dim, end - start)
        return self._one(aten.slice.Tensor, (value, dim, start, end, 1), shape, value.dtype)

    def read(self, whole: Value, view: View) -> Value:
        if view.op is aten.view.default:
            return self.reshape(whole, view.shape)
        if view.op is aten.slice.Tensor and view.args[3] == 1:
            return self.narrow(whole, *view.args[:3])
        return self._one(view.op, (whole, *view.args), view.shape, view.dtype)

    def write(self, whole: Value, view: View, part: Value) -> Value:
        """`whole`, with `part` in the place of that view of it."""
        if view.op is aten.slice.Tensor:
            return self._write_slice(whole, view, part)
        if view.op is aten.permute.default:
            dims = [dim % len(view.shape) for dim in view.args[0]]
            back = tuple(map(dims.index, range(len(dims))))
            return self._one(view.op, (part, back), whole.shape, whole.dtype)
        is_reshape = view.op in (aten.view.default, aten.expand.default)
        if is_reshape and math.prod(view.shape) == whole.numel:
            return self.reshape(part, whole.shape)
        raise InputError(
            f"it writes through {view.op} at {self.origin.source}, which is not supported; "
            "write to a slice, or compute a new tensor"
        )

    def _write_slice(self, whole: Value, view: View, part: Value) -> Value:
        """A tensor that a loop fills piece by piece becomes one concatenation of the pieces."""
        dim, start, end, step = view.args
        if part.numel == 0:
            return whole
        if step != 1:
            args = (whole, part, *view.args)
            return self._one(aten.slice_scatter.default, args, whole.shape, whole.dtype)
        before = self._parts_between(whole, dim, 0, start)
        after = self._parts_between(whole, dim, end, whole.shape[dim])
        return self._join([*before, part, *after], dim)

    def _parts(self, value: Value, dim: int) -> Sequence[Value]:
        args = _made_by(value, aten.cat.default)
        if not args or (args[1] if len(args) > 1 else 0) % len(value.shape) != dim:
            return [value]
        rank = len(value.shape)
        is_plain = all(x.dtype == value.dtype and len(x.shape) == rank for x in args[0])
        return args[0] if is_plain else [value]

    def _parts_between(self, value: Value, dim: int, start: int, end: int) -> list[Value]:
        parts = []
        for part in self._parts(value, dim):
            size = part.shape[dim]
            if max(start, 0) < min(end, size):
                parts.append(self.narrow(part, dim, max(start, 0), min(end, size)))
            start, end = start - size, end - size
        return parts

    def _join(self, parts: list[Value], dim: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        shape = _resized(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
        return self._one(aten.cat.default, (tuple(parts), dim), shape, parts[0].dtype)
