"""Computes as tensors the Python numbers that a model takes from its data, as with `.item()`.

Export gives each such number a symbol. As a tensor it may have any sign and type, and it becomes a
count only where it is used as a size.
"""

import math
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from sunward._errors import InputError

aten = torch.ops.aten

_READS = {aten._local_scalar_dense.default, aten.item.default}
_FUNCTIONS = ("sqrt", "cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "log2")
_ROUNDINGS = {math.floor: aten.floor, math.ceil: aten.ceil, round: aten.round}
_ON_TENSORS = {
    **{
        getattr(operator, name): getattr(aten, name).Tensor
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul")
    },
    **{getattr(torch, f"_sym_{name}"): getattr(aten, name).default for name in _FUNCTIONS},
    **dict.fromkeys(
        (torch.sym_float, torch.sym_int, math.trunc, operator.pos), aten._to_copy.default
    ),
    math.sqrt: aten.sqrt.default,
    operator.abs: aten.abs.default,
    operator.neg: aten.neg.default,
    operator.truediv: aten.div.Tensor,
    operator.floordiv: aten.floor_divide.default,
    operator.mod: aten.remainder.Tensor,
    operator.pow: aten.pow.Tensor_Tensor,
    operator.and_: aten.bitwise_and.Tensor,
    operator.or_: aten.bitwise_or.Tensor,
    operator.xor: aten.bitwise_xor.Tensor,
    operator.lshift: aten.bitwise_left_shift.Tensor,
    operator.rshift: aten.bitwise_right_shift.Tensor,
    operator.not_: aten.logical_not.default,
    torch.sym_not: aten.logical_not.default,
    torch.sym_max: aten.maximum.default,
    torch.sym_min: aten.minimum.default,
    torch.sym_ite: aten.where.self,
}


def is_from_data(value: Any) -> bool:
    """Whether data decides a number, or a tensor's layout."""
    kinds = (torch.Tensor, *torch.types.py_sym_types)
    return any(free_unbacked_symbols(x) for x in tree_leaves(value) if isinstance(x, kinds))


def reads_an_element(node: Any) -> bool:
    return node.target in _READS


def number_of(node: Any) -> Any:
    """The number that a node gives or stands for, or else its tensor."""
    return node.meta.get("number", node.meta.get("val"))


def _is_number(node: Any) -> bool:
    return isinstance(node.meta.get("val"), (int, float, *torch.types.py_sym_types))


def _type_of(number: Any) -> Any:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64


def _scalar(dtype: Any) -> Any:
    return torch.empty((), dtype=dtype, device="meta")


class _Conversion:
    """Of one graph. A number that integers alone give from sizes stays a formula."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._tensors: dict[Any, Any] = {}

    def run(self) -> None:
        for node in list(self._graph.nodes):
            with self._graph.inserting_before(node):
                if not _is_number(node):
                    self._give_tensors_to(node)
                elif self._needs_tensor(node):
                    self._tensors[node] = self._converted(node)

    def _needs_tensor(self, node: Any) -> bool:
        value = node.meta["val"]
        if reads_an_element(node) or any(n in self._tensors for n in node.all_input_nodes):
            return True
        crosses_a_body = node.op == "placeholder" or node.target is operator.getitem
        return (crosses_a_body or isinstance(value, torch.SymFloat)) and is_from_data(value)

    def _converted(self, node: Any) -> Any:
        number = node.meta["val"]
        if node.op == "placeholder" or node.target is operator.getitem:
            tensor = node
            node.meta["val"] = _scalar(_type_of(number))
        else:
            tensor = self._computed(node, _type_of(number))
        tensor.meta["number"] = number
        return tensor

    def _computed(self, node: Any, dtype: Any) -> Any:
        if reads_an_element(node):
            return self._add(aten.reshape.default, (node.args[0], []), dtype, node)
        operands = [self._as_tensor(x, node) for x in tree_leaves(node.args)]
        if node.target is torch.sym_sum:
            for term in operands[1:]:
                operands[0] = self._add(aten.add.Tensor, (operands[0], term), dtype, node)
            return self._add(aten.alias.default, operands[:1], dtype, node)
        if node.target in _ROUNDINGS and len(operands) == 1:
            whole = self._add(_ROUNDINGS[node.target].default, operands, torch.float64, node)
            return self._add(aten._to_copy.default, (whole,), dtype, node)
        if node.target not in _ON_TENSORS:
            name = getattr(node.target, "__name__", node.target)
            raise InputError(f"{name!r} of a number from data is not supported; use a tensor")
        if node.target in (operator.truediv, operator.floordiv, operator.mod):
            self._require(operands[1], "a number is divided by zero", node)
        return self._add(_ON_TENSORS[node.target], operands, dtype, node)

    def _as_tensor(self, value: Any, reader: Any) -> Any:
        if isinstance(value, Node) and value in self._tensors:
            return self._tensors[value]
        dtype = _type_of(value.meta["val"] if isinstance(value, Node) else value)
        return self._add(aten.scalar_tensor.default, (value,), dtype, reader)

    def _add(self, target: Any, operands: Any, dtype: Any, origin: Any) -> Any:
        node = self._graph.call_function(target, tuple(operands))
        node.meta = origin.meta | {"val": dtype and _scalar(dtype)}
        return node

    def _require(self, tensor: Any, message: str, origin: Any) -> None:
        self._add(aten._assert_async.msg, (tensor, message), None, origin)

    def _give_tensors_to(self, node: Any) -> None:
        if node.target is aten._assert_scalar.default and node.args[0] in self._tensors:
            self._require(self._tensors[node.args[0]], node.args[1], node)
            self._graph.erase_node(node)
            return
        for operand in node.all_input_nodes:
            if operand in self._tensors and not _is_plain_size(operand, node):
                node.replace_input_with(operand, self._tensors[operand])


def _is_plain_size(number: Any, reader: Any) -> bool:
    """A check has told export that it equals a size that does not depend on data."""
    value = number_of(number)
    is_integer = isinstance(value, int | torch.SymInt)
    return is_integer and not is_from_data(value) and reader.op != "output"


def compute_numbers_as_tensors(module: Any) -> None:
    """Changes the graph and its bodies. Each new node has the `number` that it stands for."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            _Conversion(part.graph).run()
