"""A run of a graph's nodes, and what crosses its border."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from sunward._fx.lister import Lister, stored_shape, values_in
from sunward._fx.lowering import operands_of
from sunward._fx.ranges import Symbols
from sunward._fx.values import Form, name_of, value_of


@dataclass
class Section:
    nodes: list[Node]
    lowered: Mapping[Node, Graph]
    tensors: list[Node]  # Its inputs, with the weights last.
    weight_count: int
    numbers: list[Node]  # Its other inputs.
    outputs: list[Node]
    device: Any

    @cached_property
    def input_forms(self) -> list[Form]:
        return [Form.of(value_of(node)) for node in self.tensors]

    @cached_property
    def output_forms(self) -> list[Form]:
        return [Form.of(value_of(node)) for node in self.outputs]

    @cached_property
    def values(self) -> list[Any]:
        distinct = dict.fromkeys(self.lowered[n] for n in self.nodes if n in self.lowered)
        return [value for graph in distinct for value in values_in(graph)]

    @cached_property
    def symbols(self) -> Symbols:
        pairs = zip(self.tensors, self.input_forms, strict=True)
        inputs = list(map(value_of, self.tensors))
        return Symbols([stored_shape(value_of(x), form) for x, form in pairs], inputs + self.values)

    @cached_property
    def in_pytorch(self) -> Callable[..., Any]:
        """It takes the tensors and then the numbers."""
        graph = Graph()
        known = {x: graph.placeholder(x.name) for x in (*self.tensors, *self.numbers)}
        for node in self.nodes:
            known[node] = graph.node_copy(node, known.__getitem__)
        graph.output([known[node] for node in self.outputs])
        forward: Callable[..., Any] = GraphModule({}, graph).forward
        return forward

    def has_convolutions(self) -> bool:
        calls = (
            call for node in self.nodes if node in self.lowered for call in self.lowered[node].nodes
        )
        return any(call.target is torch.ops.aten.convolution.default for call in calls)

    def list_in(self, lister: Lister, constants: Mapping[int, Any]) -> None:
        """`constants` has the tensors that become part of the artifact, by their positions."""
        for symbol in self.symbols.loose:
            lister.add_size(symbol)
        known: dict[Node, Any] = {}
        for i, (node, form) in enumerate(zip(self.tensors, self.input_forms, strict=True)):
            if i in constants:
                known[node] = lister.listing.add_constant(node.name, constants[i].detach())
            else:
                known[node] = lister.add_input(node.name, value_of(node), form)
        for node in self.nodes:
            if node.target is getitem and node not in self.lowered:
                known[node] = known[node.args[0]].get(node.args[1])
                continue
            labels = {"layer": node.name, "call": node.name, "called": name_of(node)}
            results = lister.add_calls(
                self.lowered[node], [known[x] for x in operands_of(node)], labels
            )
            known[node] = results[0] if torch.is_tensor(value_of(node)) else results
        for node, form in zip(self.outputs, self.output_forms, strict=True):
            lister.add_output(node.name, known[node], value_of(node), form.order)
