"""Results of a forward operator that its backward operator takes, and that are not worth saving.

They are cut off before the graph is partitioned, and then computed again in the backward pass. Only
PyTorch ever runs that: Sunward's backward operators do without them.
"""

from collections.abc import Mapping
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph

from sunward._trace.aten import named_arguments
from sunward._training.fx import call

aten = torch.ops.aten

# For each backward operator, the forward one, and the arguments by their places among its results.
_RECOMPUTED: Mapping[Any, tuple[Any, Mapping[str, int]]] = {
    aten.max_pool2d_with_indices_backward.default: (
        aten.max_pool2d_with_indices.default,
        {"indices": 1},
    ),
    aten.max_pool3d_with_indices_backward.default: (
        aten.max_pool3d_with_indices.default,
        {"indices": 1},
    ),
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: (
        aten._scaled_dot_product_flash_attention_for_cpu.default,
        {"out": 0, "logsumexp": 1},
    ),
}


def _place_of(op: Any, name: str) -> int:
    return [argument.name for argument in op._schema.arguments].index(name)


def cut_off_recomputed(joint: Graph) -> None:
    for op, (_, results) in _RECOMPUTED.items():
        for node in joint.find_nodes(op="call_function", target=op):
            for name in results:
                node.update_arg(_place_of(op, name), None)


def recompute(backward: Graph) -> None:
    for op, (forward, results) in _RECOMPUTED.items():
        for node in backward.find_nodes(op="call_function", target=op):
            given, wanted = named_arguments(node), forward._schema.arguments
            args = [given[own.name] for own in wanted if not own.kwarg_only]
            kwargs = {own.name: given[own.name] for own in wanted if own.kwarg_only}
            with backward.inserting_before(node):
                again = call(backward, forward, *args, **kwargs)
                for name, place in results.items():
                    node.update_arg(_place_of(op, name), call(backward, getitem, again, place))
