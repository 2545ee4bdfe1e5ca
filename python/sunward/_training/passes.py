"""The forward and the backward pass, as compiled graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from sunward._compile_fx import Session, compile_fx
from sunward._fx.values import Form, value_of
from sunward._layouts import storage_of
from sunward._training.fx import copy_of_graph, inputs_of, is_tensor, outputs_of, set_outputs
from sunward._training.joint import Joint
from sunward._training.layouts import copy_in_order, order_of, orders_in_kernels, receive_as

aten = torch.ops.aten


class Forward:
    """Gives the results at `places`, and then what the backward pass needs besides inputs."""

    def __init__(self, joint: Joint, places: Sequence[int], session: Session) -> None:
        graph = copy_of_graph(joint.forward)
        inputs, outputs = inputs_of(graph), outputs_of(graph)
        results, saved = [outputs[i] for i in places], outputs[joint.result_count :]
        self.saved_inputs = {node.name: inputs.index(node) for node in saved if node in inputs}
        self.saved = _as_saved(graph, [node for node in saved if node not in inputs], results)
        set_outputs(graph, [*results, *self.saved.values()])
        graph.eliminate_dead_code()
        module = GraphModule(joint.forward, graph)
        self.run = compile_fx(module, session, joint.weights, resizable=joint.ends_at_break)
        session.warn()


def _as_saved(graph: Graph, nodes: Sequence[Node], results: Sequence[Any]) -> dict[str, Node]:
    """By their names: laid out as in the kernels, and apart from what callers may write to."""
    orders = orders_in_kernels(graph)
    exposed = {id(storage_of(value_of(node))) for node in results if is_tensor(node)}
    saved = {node.name: node for node in nodes}
    with graph.inserting_before(graph.output_node()):
        for node in filter(is_tensor, nodes):
            if node in orders or id(storage_of(value_of(node))) in exposed:
                saved[node.name] = copy_in_order(graph, node, orders.get(node, order_of(node)))
    return saved


class Backward:
    """For the calls in which just these of the differentiable results have gradients."""

    def __init__(
        self, joint: Joint, forward: Forward, present: Sequence[bool], session: Session
    ) -> None:
        graph = copy_of_graph(joint.backward)
        inputs = inputs_of(graph)
        saved, tangents = inputs[: -len(present)], inputs[-len(present) :]
        self._names = [node.name for node in saved]
        self._forms = [Form.of(value_of(node)) for node in tangents]
        _drop_absent(graph, dict(zip(tangents, present, strict=True)))
        gradients = {i: node for i, node in enumerate(outputs_of(graph)) if node is not None}
        self._places = list(gradients)
        # A gradient that is laid out as its parameter is becomes its `grad` without a copy.
        primals = inputs_of(joint.forward.graph)
        with graph.inserting_before(graph.output_node()):
            copies = [copy_in_order(graph, y, order_of(primals[i])) for i, y in gradients.items()]
        set_outputs(graph, copies)
        for node in filter(is_tensor, saved):
            given = forward.saved.get(node.name)
            if given is not None and order_of(given) != order_of(node):
                receive_as(graph, node, given)
        self._run = compile_fx(GraphModule(joint.backward, graph), session, range(len(saved)))
        session.warn()

    def __call__(self, saved: Mapping[str, Any], tangents: Sequence[Any]) -> dict[int, Any]:
        """The gradients, by the places of their inputs."""
        pairs = zip(tangents, self._forms, strict=True)
        given = (form.pack(x).permute(form.inverse()) for x, form in pairs if x is not None)
        gradients = self._run(*map(saved.__getitem__, self._names), *given)
        return dict(zip(self._places, gradients, strict=True))


def _drop_absent(graph: Graph, tangents: Mapping[Node, bool]) -> None:
    """Leaves out what only absent gradients reach, as autograd does.

    Zeros in their place would cost time, turn an infinity into NaN, and give an optimizer a
    gradient for a parameter that has none.
    """
    is_live = dict(tangents)
    for node in graph.nodes:
        reached = [is_live[x] for x in node.all_input_nodes if x in is_live]
        if reached and isinstance(value_of(node), torch.Tensor | list | tuple):
            is_live[node] = any(reached)
    set_outputs(graph, [y if is_live.get(y, True) else None for y in outputs_of(graph)])
    for node in filter(is_tensor, is_live):
        if not is_live[node] and node.users:
            fake = value_of(node)
            with graph.inserting_before(min(node.users)):
                like = {"dtype": fake.dtype, "device": fake.device}
                sizes = [n if isinstance(n, int) else _size_node(graph, n) for n in fake.shape]
                zeros = graph.call_function(aten.full.default, (sizes, 0), like)
            zeros.meta["val"] = fake.new_empty(fake.shape)
            node.replace_all_uses_with(zeros)
    graph.eliminate_dead_code()
    for node in (node for node, is_present in tangents.items() if not is_present):
        graph.erase_node(node)


def _size_node(graph: Graph, size: Any) -> Node:
    """`compile_fx` computes a size from its formula, and never makes this call."""
    node = graph.call_function(torch.sym_int)
    node.meta["val"] = size
    return node
