"""Builds the graph that PyTorch runs: the pieces, and in their order the nodes that are left."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from sunward._fx.piece import Piece
from sunward._fx.section import Section
from sunward._fx.survey import Survey
from sunward._fx.values import Form, element_count, expression, value_of


class Partition:
    """`weights` are among the placeholders of `graph`."""

    def __init__(
        self,
        survey: Survey,
        weights: Collection[Node],
        device: Any,
        make: Callable[[Section], Piece],
    ) -> None:
        self._survey, self._weights, self._device, self._make = survey, weights, device, make
        self._outer = Graph()
        self._known: dict[Node, Any] = {}
        self._numbers: dict[Any, Any] = {}  # By their formulas.
        self.own_memory: set[Node] = set()  # The nodes of the new graph that artifacts give.

    def of(self, graph: Graph) -> Graph:
        run: list[Node] = []
        for node in graph.find_nodes(op="placeholder"):
            self._known[node] = self._outer.placeholder(node.name)
        for node in graph.nodes:
            if node in self._survey.compiled:
                run.append(node)
            elif node.op == "get_attr":
                self._copy(node)
            elif node.op != "placeholder" and node not in self._survey.formulas:
                self._add_run(run)
                run = []
                self._copy(node)
        return self._outer

    def _copy(self, node: Node) -> None:
        self._known[node] = self._outer.node_copy(node, self._outer_value)

    def _outer_value(self, node: Node) -> Any:
        if node not in self._survey.formulas:
            return self._known[node]
        if isinstance(value := value_of(node), tuple | list):
            return self._outer.call_function(torch.Size, (list(map(self._number, value)),))
        return self._number(value)

    def _number(self, value: Any) -> Any:
        """It is computed from the symbols, so that no piece has to give a tensor for its shape."""
        if isinstance(value, int):
            return value
        if (formula := expression(value)).free_symbols:
            return self._formula(formula)
        return value.node.pytype(formula)

    def _formula(self, formula: Any) -> Node:
        if formula in self._numbers:
            return self._numbers[formula]
        if formula.is_Symbol:
            source, dim = self._survey.sources[formula]
            own = self._known[source]
            own = own if dim is None else self._outer.call_method("size", (own, dim))
        else:
            tracer = GraphAppendingTracer(self._outer)
            symbols = {s: Proxy(self._formula(s), tracer) for s in formula.free_symbols}
            own = sympy_interp(PythonReferenceAnalysis, symbols, formula).node
        return self._numbers.setdefault(formula, own)

    def _add_run(self, run: list[Node]) -> None:
        outputs, views = self._borders(run)
        if outputs:
            self._add_piece(run, outputs)
        for node in views if outputs else run:  # Without outputs it has only views and checks.
            self._copy(node)

    def _borders(self, run: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """What the artifact gives, and the views that PyTorch then takes of that or of inputs."""
        inside, bases = set(run), self._survey.bases
        ignored = inside | self._survey.formulas
        seen = {node for node in run if not ignored.issuperset(node.users)}
        roots: dict[Node, Node] = {}
        for node in run:
            roots[node] = roots.get(bases[node], bases[node]) if node in bases else node
        counts = Counter(roots[node] for node in seen)

        def stands_for_its_root(node: Node) -> bool:
            view, root = value_of(node), roots[node]
            is_alone = node in seen and root in inside and counts[root] == 1
            is_whole = is_alone and element_count(view) == element_count(value_of(root))
            return is_whole and Form.of(view).is_dense

        wanted, views = set(seen), []
        for node in reversed(run):
            if node in wanted and node in bases and not stands_for_its_root(node):
                views.append(node)
                wanted.update(node.all_input_nodes)
        wanted.difference_update(views)
        return [node for node in run if node in wanted], views[::-1]

    def _add_piece(self, run: list[Node], outputs: list[Node]) -> None:
        inside = set(run)
        inputs = dict.fromkeys(x for node in run for x in node.all_input_nodes if x not in inside)
        tensors = [x for x in inputs if torch.is_tensor(value_of(x))]
        tensors.sort(key=self._weights.__contains__)
        numbers = [x for x in inputs if not torch.is_tensor(value_of(x))]
        weight_count = sum(x in self._weights for x in tensors)
        lowered = self._survey.lowered
        section = Section(run, lowered, tensors, weight_count, numbers, outputs, self._device)
        arguments = (
            tuple(map(self._outer_value, tensors)),
            tuple(map(self._outer_value, numbers)),
            tuple(map(self._formula, section.symbols.loose)),
        )
        results = self._outer.call_function(self._make(section).run, arguments)
        for i, node in enumerate(outputs):
            self._known[node] = self._outer.call_function(getitem, (results, i))
            self.own_memory.add(self._known[node])
