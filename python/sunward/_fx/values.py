"""What the fake values of a graph's nodes tell. Nothing here adds a guard."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.types import py_sym_types

UNKNOWN: Any = object()
_SIZE_FROM_DATA = 7  # What such a size counts as, where any that is not 0 or 1 will do.


def value_of(node: Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val", UNKNOWN))


def name_of(node: Node) -> str:
    """Of the function or method that it calls."""
    function = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(function, "__name__", function))


def leaves(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, py_sym_types) else sympy.sympify(number)


def symbolic_numbers(value: Any) -> Iterator[Any]:
    """Those among the numbers and the shapes of a value, however it is nested."""
    if isinstance(value, py_sym_types):
        yield value
    elif isinstance(value, torch.Tensor):
        yield from symbolic_numbers(value.shape)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from symbolic_numbers(item)


def symbols_in(value: Any) -> set[Any]:
    return {symbol for n in symbolic_numbers(value) for symbol in n.node.expr.free_symbols}


def typical(size: Any) -> int:
    """Its value in the call that was traced."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.has_hint():
        return int(size.node.hint)
    formula = size.node.expr
    return int(formula.xreplace(dict.fromkeys(formula.free_symbols, _SIZE_FROM_DATA)))


def element_count(tensor: Any) -> int:
    return prod(map(typical, tensor.shape))


class Form(NamedTuple):
    """How a tensor lies in memory, and so how to pass it to or from an artifact without a copy."""

    order: tuple[int, ...]  # Its dimensions, from the outermost.
    expanded: tuple[int, ...]
    is_dense: bool

    @staticmethod
    def of(tensor: Any) -> "Form":
        sizes, strides = (list(map(typical, part)) for part in (tensor.shape, tensor.stride()))
        dims = range(len(sizes))
        expanded = tuple(d for d in dims if strides[d] == 0 and sizes[d] > 1 and 0 not in sizes)
        order = sorted(dims, key=lambda d: (-strides[d], sizes[d] == 1))
        if all(strides[d] == prod(max(n, 1) for n in sizes[d + 1 :]) for d in dims):
            order = list(dims)
        inner = (prod(sizes[d] for d in order[i + 1 :]) for i in dims)
        is_dense = all(sizes[d] == 1 or strides[d] == n for d, n in zip(order, inner, strict=True))
        return Form(tuple(order), expanded, is_dense or 0 in sizes)

    def inverse(self) -> tuple[int, ...]:
        return tuple(map(self.order.index, range(len(self.order))))

    def is_plain(self) -> bool:
        return self.is_dense and self.order == tuple(range(len(self.order)))

    def pack(self, tensor: Any) -> Any:
        for dim in self.expanded:
            tensor = tensor.narrow(dim, 0, 1)
        return tensor.permute(self.order).contiguous()
