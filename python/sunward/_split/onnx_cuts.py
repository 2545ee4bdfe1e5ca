"""Cuts runs of nodes out of an ONNX model, as models of their own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

_DRAW = ("Random", "Bernoulli", "Multinomial", "Dropout")


def names_read(node: Any) -> Iterator[str]:
    """With those that its branches and bodies take from outside."""
    yield from filter(None, node.input)
    for graph in (g for own in node.attribute for g in (own.g, *own.graphs)):
        local = {x.name for x in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        yield from (n for n in (*read, *(y.name for y in graph.output)) if n not in local)


def type_of(value: Any, shape: Sequence[int | str | None] | None) -> Any:
    """Of an array, or of a list of them."""
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0] if value else np.float32(0), None))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Cut(NamedTuple):
    nodes: list[Any]
    reads: list[str]
    gives: list[str]


class Source:
    """`nodes` leaves out what follows from constants and shapes. Each cut computes that itself, so
    that the importer knows it."""

    def __init__(self, path: str) -> None:
        self._model = onnx.load(path)
        if self._model.functions:
            self._model = onnx.inliner.inline_local_functions(self._model)
        graph = self._model.graph
        self._weights = {weight.name: weight for weight in graph.initializer}
        self.inputs = [port for port in graph.input if port.name not in self._weights]
        self.outputs = list(graph.output)
        self.nodes: list[Any] = []
        self._known: dict[str, Any] = {}
        self._last_reads = dict.fromkeys((port.name for port in graph.output), len(graph.node) + 1)
        for node in self._needed(graph):
            self._add(node)
        for port in self.outputs:
            if port.name in self._weights or port.name in self._known:
                self._add_copy(port.name)
        for place, node in enumerate(self.nodes):
            for name in self._with_known([node])[1]:
                self._last_reads[name] = max(self._last_reads.get(name, 0), place)

    @staticmethod
    def _needed(graph: Any) -> list[Any]:
        wanted, nodes = {port.name for port in graph.output}, []
        for node in reversed(graph.node):
            if wanted.intersection(node.output):
                nodes.append(node)
                wanted.update(names_read(node))
        return nodes[::-1]

    def _add(self, node: Any) -> None:
        is_fixed = all(name in self._weights or name in self._known for name in names_read(node))
        is_output = any(name in self._last_reads for name in node.output)
        draws = node.op_type.startswith(_DRAW)
        if (is_fixed or node.op_type in ("Shape", "Size")) and not is_output and not draws:
            self._known.update(dict.fromkeys(node.output, node))
        else:
            self.nodes.append(node)

    def _add_copy(self, name: str) -> None:
        """Of a weight that is an output."""
        self.nodes.append(helper.make_node("Identity", [name], [copy := f"{name}.copy"]))
        self._last_reads[copy] = self._last_reads[name]
        next(port for port in self.outputs if port.name == name).name = copy

    def _with_known(self, nodes: Sequence[Any]) -> tuple[list[Any], list[str]]:
        """All the nodes that they need, in order, and the names that come from elsewhere."""
        ordered: list[Any] = []
        defined: set[str] = set()
        outside: dict[str, None] = {}
        pending = list(reversed(nodes))
        while pending:
            missing = [name for name in names_read(pending[-1]) if name not in defined]
            if (known := next((n for n in missing if n in self._known), None)) is not None:
                pending.append(self._known[known])
                continue
            outside.update(dict.fromkeys(missing))
            ordered.append(pending.pop())
            defined.update(ordered[-1].output)
        return ordered, list(outside)

    def cut(self, start: int, end: int) -> Cut:
        nodes, outside = self._with_known(self.nodes[start:end])
        given = (name for node in self.nodes[start:end] for name in node.output)
        gives = [name for name in given if self._last_reads.get(name, 0) >= end]
        return Cut(nodes, [name for name in outside if name not in self._weights], gives)

    def model_of(self, cut: Cut, types: Mapping[str, Any]) -> Any:
        """`types` has those of its inputs."""
        read = dict.fromkeys(name for node in cut.nodes for name in names_read(node))
        graph = helper.make_graph(
            cut.nodes,
            "part",
            [helper.make_value_info(name, types[name]) for name in cut.reads],
            [helper.make_empty_tensor_value_info(name) for name in cut.gives],
            [self._weights[name] for name in read if name in self._weights],
        )
        version = max(self._model.ir_version, 4)  # Before that, weights had to be inputs too.
        return helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=version)
