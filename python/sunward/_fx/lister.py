"""Writes lowered nodes as an operator list."""

from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.types import py_sym_types

from sunward import _core
from sunward._errors import InputError
from sunward._fx.lowering import LeftError
from sunward._fx.ranges import Ranges, Symbols
from sunward._fx.values import Form, leaves, tensors_in
from sunward._trace.aten import named_arguments
from sunward._trace.aten_operators import evenly_spaced, implied_arguments, operator_name
from sunward._trace.listing import Json, Listing, Request, number

MOST_RESERVED_BYTES = 1 << 38  # For one tensor, in addresses that take memory only once touched.


def values_in(lowered: Graph) -> list[Any]:
    """Its tensors, and the numbers that its calls take."""
    nodes = [node for node in lowered.nodes if node.op != "output"]
    results = [x for node in nodes for x in leaves(node.meta["val"])]
    return [*results, *((*node.args, *node.kwargs.values()) for node in nodes)]


def stored_shape(tensor: Any, form: Form) -> list[Any]:
    return [1 if dim in form.expanded else tensor.shape[dim] for dim in form.order]


class Lister:
    def __init__(self, ranges: Ranges) -> None:
        self.listing = Listing("aten", Request())
        self.listing.json["symbols"], self._size = ranges.listed()
        self._ranges = ranges

    def request(self) -> Any:
        return b"model", {}, [], {}, self.listing.text(), self.listing.buffers

    def add_size(self, symbol: Any) -> None:
        """An input without elements, whose shape shows a number that no other's does."""
        size = self._size(symbol + self._ranges.shift(symbol))
        self.listing.add_input(str(symbol), torch.uint8, [size, 0])

    def add_input(self, name: str, tensor: Any, form: Form) -> Json:
        shape = stored_shape(tensor, form)
        own = self.listing.add_input(name, tensor.dtype, self._plain(shape))
        if form.is_plain():
            return own
        shape = [shape[dim] for dim in form.inverse()]
        own = self._view("permute", own, {"dims": form.inverse()}, tensor.dtype, shape)
        return self._view("expand", own, {"size": tensor.shape}, tensor.dtype, tensor.shape)

    def add_output(self, name: str, own: Json, tensor: Any, order: Sequence[int]) -> None:
        if list(order) != sorted(order):
            shape = [tensor.shape[dim] for dim in order]
            own = self._view("permute", own, {"dims": order}, tensor.dtype, shape)
        self.listing.add_output(name, own)

    def add_calls(self, lowered: Graph, operands: Sequence[Json], labels: Json) -> dict[int, Json]:
        """Gives the results by their places."""
        known = dict(zip(lowered.find_nodes(op="placeholder"), operands, strict=True))
        for node in lowered.nodes:
            if node.op == "get_attr":
                known[node] = self.listing.add_constant("", node.meta["val"], frozen=True)
            elif node.target is getitem:
                known[node] = known[node.args[0]].get(node.args[1])
            elif node.op == "call_function":
                known[node] = self._add_call(node, known, labels)
        return {i: known[result] for i, result in lowered.output_node().args[0].items()}

    def _add_call(self, node: Node, known: Mapping[Node, Json], labels: Json) -> Json:
        if (spaced := evenly_spaced(node)) is not None:
            return self.listing.add_constant("", spaced, frozen=True)
        value = node.meta["val"]
        is_single = isinstance(value, torch.Tensor)
        used = {0} if is_single else {user.args[1] for user in node.users}
        # A backward operator gives None for a gradient that is not wanted.
        tensors = {i: x for i, x in enumerate(leaves(value)) if isinstance(x, torch.Tensor)}
        results = [
            self.listing.declare(x.dtype, self._plain(x.shape), used=i in used)
            for i, x in tensors.items()
        ]
        arguments = {name: self._plain(x, known) for name, x in named_arguments(node).items()}
        arguments |= implied_arguments(node)
        own = self.listing.add_operation(operator_name(node.target), arguments, results, **labels)
        return own[0] if is_single else dict(zip(tensors, own, strict=True))

    def _view(self, name: str, own: Json, arguments: Json, dtype: Any, shape: Any) -> Json:
        plain = {"self": own} | {key: self._plain(x) for key, x in arguments.items()}
        result = self.listing.declare(dtype, self._plain(shape))
        return self.listing.add_operation(f"{name}.default", plain, [result], layer=name)[0]

    def _plain(self, value: Any, known: Mapping[Node, Json] | None = None) -> Json:
        if known and isinstance(value, Node):
            return known[value]
        if isinstance(value, list | tuple):
            return [self._plain(item, known) for item in value]
        if isinstance(value, torch.SymFloat | float):
            return number(float(value))
        if isinstance(value, py_sym_types):
            return self._size(value.node.expr)
        return value if value is None or isinstance(value, int | str) else str(value)


def check_alone(lowered: Graph) -> None:
    """Raises LeftError if the importer refuses these calls, as it does some uses of an operator."""
    operands = [node.meta["val"] for node in lowered.find_nodes(op="placeholder")]
    values = values_in(lowered)
    symbols = Symbols([x.shape for x in operands], values)
    # Dynamo does not always know that keys and values are as many, so equal sizes count as one.
    ranges = Ranges(symbols, [symbols.as_traced()], {})
    ranges.fit(tensors_in(values), MOST_RESERVED_BYTES)
    try:
        lister = Lister(ranges)
        inputs = [lister.add_input(f"x{i}", x, Form.of(x)) for i, x in enumerate(operands)]
        for place, result in lister.add_calls(lowered, inputs, {"layer": "it"}).items():
            lister.listing.add_output(f"y{place}", result)
        if not lister.listing.json["outputs"]:  # A graph must have one.
            lister.listing.add_output("y", inputs[0])
        _core.check_import(lister.request())
    except InputError as error:
        raise LeftError(str(error).replace(" at it:", ":")) from None
