"""The dimensions of a PyTorch model's inputs that have a size or a range."""

from collections.abc import Callable
from typing import Any

import torch

from sunward._errors import InputError

Place = tuple[int, int]  # An input's position, and one of its dimensions.


def _places(name: str, inputs: dict[str, Any]) -> list[Place]:
    """`batch` and `seq` are dimensions 0 and 1 of every input that agrees there with the first."""
    shapes = [tensor.shape for tensor in inputs.values()]
    if name in ("batch", "seq"):
        dim = ("batch", "seq").index(name)
        having = [i for i, shape in enumerate(shapes) if len(shape) > dim]
        if having:
            return [(i, dim) for i in having if shapes[i][dim] == shapes[having[0]][dim]]
    known = {f"{n}.{dim}": (i, dim) for i, n in enumerate(inputs) for dim in range(len(shapes[i]))}
    if missing := [part for part in name.split(",") if part not in known]:
        raise InputError(
            f"the model has no dimension {missing[0]!r}; "
            f"use batch, seq or some of {', '.join(known)}"
        )
    return [known[part] for part in name.split(",")]


class Dimensions:
    """Those that the caller gave a size or a range."""

    def __init__(self, ranges: dict[str, tuple[int, int]], inputs: dict[str, Any]) -> None:
        self._ranges = ranges
        self._tensors = list(inputs.values())
        self._places = {name: _places(name, inputs) for name in ranges}
        self.varying = {name: ends for name, ends in ranges.items() if ends[0] < ends[1]}

    def inputs(self, choose: Callable[[int], int]) -> list[Any]:
        """The given tensors, repeated or cut to the sizes that `choose` makes of theirs."""
        tensors = [tensor.detach().contiguous() for tensor in self._tensors]
        for name, (least, most) in self._ranges.items():
            first, first_dim = self._places[name][0]
            size = min(max(choose(self._tensors[first].shape[first_dim]), least), most)
            for i, dim in self._places[name]:
                positions = torch.arange(size, device=tensors[i].device) % tensors[i].shape[dim]
                tensors[i] = tensors[i].index_select(dim, positions)
        return tensors

    def edge_inputs(self) -> list[list[Any]]:
        """Inputs at the other sizes where the result should be compared with PyTorch's."""
        return [self.inputs(lambda _: 1)] if self.varying else []

    def for_export(self) -> Any:
        shapes: list[dict[int, Any]] = [{} for _ in self._tensors]
        for number, (name, (least, most)) in enumerate(self.varying.items()):
            size = torch.export.Dim(
                name if name.isidentifier() else f"size{number}", min=least, max=most
            )
            for i, dim in self._places[name]:
                shapes[i][dim] = size
        return (tuple(shapes),) if self.varying else None

    def symbols(self, program: Any) -> dict[Any, int]:
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        inputs = [nodes[name].meta["val"] for name in program.graph_signature.user_inputs]
        return {
            inputs[i].shape[dim].node.expr: number
            for number, name in enumerate(self.varying)
            for i, dim in self._places[name]
        }
