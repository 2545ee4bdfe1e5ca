"""The immutable values of a followed function, and their evaluation on demand."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from sunward._errors import InputError

aten = torch.ops.aten

# A product or a reduction of more elements than this may be drawn, and not computed.
LARGEST_COMPUTED = 1 << 20
_MOST_BYTES = 2 << 30
_PRODUCTS = {
    aten.addmm.default,
    aten.bmm.default,
    aten.convolution.default,
    aten.einsum.default,
    aten.linear.default,
    aten.matmul.default,
    aten.mm.default,
    aten.scaled_dot_product_attention.default,
}
_REDUCTIONS = {
    aten.amax.default,
    aten.max.default,
    aten.mean.default,
    aten.mean.dim,
    aten.sum.default,
    aten.sum.dim_IntList,
}
_PLAIN = {int, float, bool, str, type(None)}
_SEQUENCES = (list, tuple)
_serials = itertools.count()


class Origin(NamedTuple):
    """The function's own call of PyTorch that an operator is, or is a part of."""

    name: str
    operator: str
    source: str


@dataclass(eq=False, slots=True)
class Value:
    """An input, a constant, or one result of a call."""

    shape: tuple[int, ...]
    dtype: Any
    call: "Call | None" = None
    data: Any = None  # Its elements, once they are known.
    inputs: frozenset[int] = frozenset()  # The positions of those that it depends on.
    is_drawn: bool = False  # Whether it depends on random numbers or on an input of floats.
    is_read: bool = False

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False, slots=True)
class Call:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    origin: Origin
    operands: list[Value]
    results: list[Value] = field(default_factory=list)
    serial: int = field(default_factory=_serials.__next__)


def mapped(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Of an operator's arguments. It is several times as fast as PyTorch's trees."""
    own = type(tree)
    if own in _PLAIN:
        return tree
    if own is dict:
        return {key: mapped(item, kind, change) for key, item in tree.items()}
    if issubclass(own, _SEQUENCES):
        return tuple([x if type(x) in _PLAIN else mapped(x, kind, change) for x in tree])
    return change(tree) if issubclass(own, kind) else tree


def leaves(tree: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(tree, kind, found.append)
    return found


def calls_behind(
    values: Iterable[Value], operands_of: Callable[[Call], Iterable[Value]]
) -> list[Call]:
    """In the order in which they were made."""
    calls: set[Call] = set()
    pending = list(values)
    while pending:
        call = pending.pop().call
        if call is not None and call not in calls:
            calls.add(call)
            pending += operands_of(call)
    return sorted(calls, key=lambda call: call.serial)


class Evaluator:
    """With `draws`, a large product or reduction of random floats is itself a random draw."""

    def __init__(self, *, draws: bool) -> None:
        self._draws = draws
        self.has_drawn = False

    def __call__(self, value: Value) -> Any:
        if value.data is not None:
            return value.data
        calls = calls_behind([value], self._unknown_operands)
        last_use = {operand: call for call in calls for operand in self._unknown_operands(call)}
        for call in calls:
            for result, data in zip(call.results, self._results(call), strict=True):
                result.data = data
            for operand in call.operands:
                if last_use.get(operand) is call and _is_better_forgotten(operand):
                    operand.data = None
        return value.data

    def _is_drawn(self, call: Call) -> bool:
        return (
            self._draws
            and (call.op in _PRODUCTS or call.op in _REDUCTIONS)
            and call.results[0].is_drawn
            and call.results[0].dtype.is_floating_point
            and any(operand.numel > LARGEST_COMPUTED for operand in call.operands)
        )

    def _unknown_operands(self, call: Call) -> Iterator[Value]:
        return (x for x in (() if self._is_drawn(call) else call.operands) if x.data is None)

    def _results(self, call: Call) -> list[Any]:
        first = call.results[0]
        if self._draws and first.numel * first.dtype.itemsize > _MOST_BYTES:
            raise InputError(
                f"what it does depends on the values of {first.numel} elements, computed at "
                f"{call.origin.source}, which are too many; use smaller sizes"
            )
        if self._is_drawn(call):
            self.has_drawn = True
            drawn = torch.randn(first.shape, dtype=torch.float32)
            return [(drawn if call.op in _PRODUCTS else drawn.abs()).to(first.dtype)]
        # A value has no strides, so its tensor may not have those that a view needs.
        op = aten.reshape.default if call.op is aten.view.default else call.op
        args, kwargs = mapped((call.args, call.kwargs), Value, lambda value: value.data)
        return leaves(op(*args, **kwargs), torch.Tensor)


def is_random(op: Any) -> bool:
    is_attention = op is aten.scaled_dot_product_attention.default
    return torch.Tag.nondeterministic_seeded in op.tags and not is_attention


def _is_better_forgotten(value: Value) -> bool:
    """Large floats, unless computing them again would give others."""
    call = value.call
    return (
        value.dtype.is_floating_point
        and value.numel > LARGEST_COMPUTED
        and call is not None
        and not (is_random(call.op) or call.op in _PRODUCTS or call.op in _REDUCTIONS)
    )
