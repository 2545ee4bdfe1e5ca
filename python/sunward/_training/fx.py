"""Small tools for FX graphs of ATen operators, whose nodes have fake values."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.types import py_sym_types

from sunward._fx.values import value_of


def is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and torch.is_tensor(value_of(node))


def inputs_of(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def outputs_of(graph: Graph) -> list[Any]:
    return list(graph.output_node().args[0])


def set_outputs(graph: Graph, nodes: Sequence[Any]) -> None:
    graph.output_node().args = (list(nodes),)


def call(graph: Graph, op: Any, *args: Any, **kwargs: Any) -> Node:
    """Adds a node where the graph is inserting."""
    node = graph.call_function(op, args, kwargs)
    values, keywords = map_arg((args, kwargs), value_of)
    node.meta["val"] = op(*values, **keywords)
    return node


def copy_of_graph(module: GraphModule) -> Graph:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return graph


class Symbols:
    """The values that the sizes with ranges have in one call."""

    def __init__(self, values: Mapping[Any, int]) -> None:
        self._values = values

    def __call__(self, argument: Any) -> Any:
        """Evaluates the sizes in an argument of a node."""
        return map_aggregate(argument, self._evaluate)

    def _evaluate(self, item: Any) -> Any:
        value = value_of(item) if isinstance(item, Node) else item
        if not isinstance(value, py_sym_types):
            return value
        return value.node.pytype(value.node.expr.xreplace(self._values))


class SymbolFinder:
    """Knows which input gives each symbol its value."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        self._places: dict[Any, tuple[int, int | None]] = {}
        for place, value in enumerate(map(value_of, inputs)):
            sizes = enumerate(value.shape) if torch.is_tensor(value) else [(None, value)]
            for dim, size in sizes:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self._places.setdefault(size.node.expr, (place, dim))

    def __call__(self, inputs: Sequence[Any]) -> Symbols:
        places = self._places.items()
        return Symbols({s: inputs[i] if d is None else inputs[i].shape[d] for s, (i, d) in places})
