"""Chooses how the tensors between the two passes lie in memory, so that none is transposed."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch.fx import Graph, Node

from sunward._fx.values import Form, value_of
from sunward._training.fx import call, is_tensor

aten = torch.ops.aten

Order: TypeAlias = Sequence[int]  # The dimensions of a tensor in memory, from the outermost.


def order_of(node: Node) -> Order:
    return Form.of(value_of(node)).order


def orders_in_kernels(graph: Graph) -> dict[Node, Order]:
    """From a convolution on, the channels are innermost. Other nodes have PyTorch's order."""
    ranks: dict[Node, int] = {}
    for node in graph.nodes:
        if node.target is aten.convolution.default:
            ranks[node] = value_of(node).dim()
        elif node.op == "call_function" and not getattr(node.target, "is_view", False):
            rank = next((ranks[x] for x in node.all_input_nodes if x in ranks), None)
            if rank and (not is_tensor(node) or value_of(node).dim() == rank):
                ranks[node] = rank
    return {node: (0, *range(2, rank), 1) for node, rank in ranks.items()}


def copy_in_order(graph: Graph, node: Node, order: Order) -> Node:
    """Adds a copy where the graph is inserting. The compiler folds it into its neighbours."""
    permuted = call(graph, aten.permute.default, node, list(order))
    copy = call(graph, aten.clone.default, permuted, memory_format=torch.contiguous_format)
    return call(graph, aten.permute.default, copy, list(map(order.index, range(len(order)))))


def receive_as(graph: Graph, placeholder: Node, given: Node) -> None:
    """Makes the input one with the strides of `given`. Its readers still see the old ones."""
    readers, order = list(placeholder.users), order_of(placeholder)
    placeholder.meta["val"] = value_of(given)
    if readers:
        with graph.inserting_before(min(readers)):
            copy = copy_in_order(graph, placeholder, order)
        for reader in readers:
            reader.replace_input_with(placeholder, copy)
