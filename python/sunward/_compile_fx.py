"""Compiles an FX graph for all the sizes that its symbols allow, and splits it where it must."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from sunward._fx.partition import Partition
from sunward._fx.piece import Piece
from sunward._fx.session import Session
from sunward._fx.survey import Survey
from sunward._fx.values import symbols_in, tensors_in, value_of

__all__ = ["Session", "compile_fx"]


def compile_fx(
    module: GraphModule,
    session: Session,
    weights: Sequence[int] = (),
    *,
    packs_weights: bool = False,
    resizable: bool = False,
) -> Callable[..., Any]:
    """A function that takes and gives what `module` does, with its strides, views and errors.

    The graph may be Dynamo's or of ATen's operators. Its nodes need their fake values, and it must
    be called as they describe, in the present modes, and where no gradient is wanted of it.
    `weights` has the positions of inputs that checks need not vary. With `packs_weights` they may
    be copied into an artifact until they change. `resizable` gives outputs memory of PyTorch's.
    Each piece is compiled at its first call. `session.warn()` tells of the nodes that are left.
    """
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    placeholders = graph.find_nodes(op="placeholder")
    devices = [x.device for node in graph.nodes for x in tensors_in(value_of(node))]
    device = next((own for own in devices if own.type == "cuda"), torch.device("cpu"))
    survey = Survey(graph, device)
    session.left += survey.left
    fixed = {placeholders[i] for i in weights if not symbols_in(value_of(placeholders[i]))}
    make = partial(Piece, session=session, packs_weights=packs_weights)
    partition = Partition(survey, fixed, device, make)
    outer = partition.of(graph)
    for node in partition.own_memory if resizable and device.type == "cpu" else ():
        with outer.inserting_after(node):
            copy = outer.call_method("clone", (node,))
        node.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
    # Calling the module, and not its `forward`, would print each error that PyTorch raises.
    forward: Callable[..., Any] = GraphModule(module, outer).forward
    return forward
