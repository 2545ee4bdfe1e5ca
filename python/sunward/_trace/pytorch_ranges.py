"""The dimensions of a PyTorch model's inputs that have a size or a range."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from sunward._errors import InputError

Place = tuple[int, int]  # An input's position, and one of its dimensions.

_MOST_BLANK_ELEMENTS = 1 << 26
# The far end of a range is compared with PyTorch if its inputs have this many times the example's
# elements or fewer, or few in all.
_MOST_GROWTH = 4
_FEW_ELEMENTS = 1 << 8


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
        for name, (least, most) in ranges.items():
            if least > most or least < min(most, 1):
                raise InputError(f"the range of {name!r} must start at 1 or more, and not fall")
        self._ranges = dict(ranges)
        self._tensors = list(inputs.values())
        self._places = {name: _places(name, inputs) for name in ranges}
        self._branch_sizes: Sequence[Sequence[int]] = ()
        self.varying = {name: ends for name, ends in ranges.items() if ends[0] < ends[1]}

    def inputs(self, choose: Callable[[int], int]) -> list[Any]:
        """The given tensors, repeated or cut to the sizes that `choose` makes of theirs."""
        return self._resized(self._chosen(choose))

    def _chosen(self, choose: Callable[[int], int]) -> dict[str, int]:
        sizes = {}
        for name, (least, most) in self._ranges.items():
            first, dim = self._places[name][0]
            sizes[name] = min(max(choose(self._tensors[first].shape[dim]), least), most)
        return sizes

    def _at(self, point: Sequence[int]) -> dict[str, int]:
        """`point` has a size for each dimension that varies."""
        return self._chosen(int) | dict(zip(self.varying, point, strict=True))

    def _resized(self, sizes: Mapping[str, int]) -> list[Any]:
        tensors = [tensor.detach() for tensor in self._tensors]
        for name, size in sizes.items():
            for i, dim in self._places[name]:
                positions = torch.arange(size, device=tensors[i].device) % tensors[i].shape[dim]
                tensors[i] = tensors[i].index_select(dim, positions).contiguous()
        return tensors

    def _shapes(self, point: Sequence[int]) -> list[list[int]]:
        shapes = [list(tensor.shape) for tensor in self._tensors]
        for name, size in self._at(point).items():
            for i, dim in self._places[name]:
                shapes[i][dim] = size
        return shapes

    def _elements(self, point: Sequence[int]) -> int:
        """Of the inputs whose shapes vary."""
        shapes = self._shapes(point)
        return sum(
            math.prod(shapes[i]) for i in {i for own in self.varying_places() for i, _ in own}
        )

    def blank_inputs(self, point: Sequence[int]) -> tuple[Any, ...]:
        """For export, which reads no values. Those that keep their sizes keep their strides."""
        resized = {i for places in self._places.values() for i, _ in places}
        return tuple(
            x.new_empty(shape) if i in resized else x.new_empty_strided(shape, x.stride())
            for i, (x, shape) in enumerate(zip(self._tensors, self._shapes(point), strict=True))
        )

    def example_sizes(self) -> tuple[int, ...]:
        """But not 1, where operators take shortcuts."""
        sizes = self._chosen(lambda size: max(size, 2))
        return tuple(sizes[name] for name in self.varying)

    def large_sizes(self) -> tuple[int, ...]:
        """The ends of the ranges, or as near to them as blank inputs can be allocated."""
        least, point = self.example_sizes(), tuple(most for _, most in self.varying.values())
        while point != least and self._elements(point) > _MOST_BLANK_ELEMENTS:
            point = tuple(max(size // 2, low) for size, low in zip(point, least, strict=True))
        return point

    def settle(self, ends: Sequence[tuple[int, int]], branches: Sequence[Sequence[int]]) -> None:
        """Takes the ranges that export found to hold, and sizes at which it took other branches."""
        self.varying = dict(zip(self.varying, ends, strict=True))
        self._ranges |= self.varying
        self._branch_sizes = branches

    def edge_inputs(self) -> list[list[Any]]:
        """Inputs at the other sizes where the result should be compared with PyTorch's."""
        if not self.varying:
            return []
        ends = list(self.varying.values())
        example = tuple(self._chosen(int)[name] for name in self.varying)
        points = [tuple(least for least, _ in ends), *map(tuple, self._branch_sizes)]
        points += [
            (*example[:i], end, *example[i + 1 :]) for i, own in enumerate(ends) for end in own
        ]
        most = max(_MOST_GROWTH * self._elements(example), _FEW_ELEMENTS)
        return [
            self._resized(self._at(point))
            for point in dict.fromkeys(points)
            if point != example
            and self._elements(point) <= most
            and all(a <= size <= b for size, (a, b) in zip(point, ends, strict=True))
        ]

    def varying_places(self) -> list[list[Place]]:
        return [self._places[name] for name in self.varying]

    def for_export(self) -> Any:
        shapes: list[dict[int, Any]] = [{} for _ in self._tensors]
        for number, (name, (least, most)) in enumerate(self.varying.items()):
            size = torch.export.Dim(f"size{number}", min=least, max=most)
            for i, dim in self._places[name]:
                shapes[i][dim] = size
        return (tuple(shapes),)
