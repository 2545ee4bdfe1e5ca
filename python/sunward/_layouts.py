"""Gives an artifact's outputs, each dense and apart, the layouts that they have in PyTorch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from sunward._errors import InputError


def storage_of(tensor: Any) -> Any:
    """The one object that stands for its memory. A tensor that has none stands for itself."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # Within torch.vmap.
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else tensor


def formula(size: Any) -> Any:
    """A size that has a range as an expression, which can be compared without fixing it."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


class Sizes:
    """Evaluates formulas for one call. `places` has an input and a dimension for each symbol."""

    def __init__(self, places: dict[Any, tuple[int, int]], inputs: Sequence[Any]) -> None:
        self._values = {s: inputs[i].shape[d] for s, (i, d) in places.items()}

    def __call__(self, size: Any) -> Any:
        return int(size.xreplace(self._values)) if hasattr(size, "xreplace") else size


class Layout(NamedTuple):
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any

    @staticmethod
    def of(tensor: Any) -> "Layout":
        shape, strides = (tuple(map(formula, sizes)) for sizes in (tensor.shape, tensor.stride()))
        return Layout(shape, strides, formula(tensor.storage_offset()))

    def at(self, sizes: Sizes) -> "Layout":
        shape, strides = (tuple(map(sizes, part)) for part in (self.shape, self.strides))
        return Layout(shape, strides, sizes(self.offset))

    def end(self) -> int:
        steps = ((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return int(self.offset + (0 if 0 in self.shape else 1 + sum(steps)))


def unexpanded(tensor: Any, model: Any) -> Any:
    """Its first element along each dimension in which the model is expanded."""
    return tensor[tuple(slice(1) if stride == 0 else slice(None) for stride in model.stride())]


def fill(view: Any, values: Any) -> None:
    """`copy_` refuses an expanded tensor."""
    unexpanded(view, view).copy_(unexpanded(values, view))


def copy_of(tensor: Any) -> Any:
    """Unlike `clone`, it keeps the strides of a tensor that has gaps or is expanded."""
    fill(copy := tensor.new_empty_strided(tensor.shape, tensor.stride()), tensor.detach())
    return copy


def sharing_memory(tensors: Sequence[Any]) -> list[list[int]]:
    """The positions of the tensors in each storage."""
    groups = defaultdict(list)
    for i, tensor in enumerate(tensors):
        groups[id(storage_of(tensor))].append(i)
    if any(len({tensors[i].dtype for i in group}) > 1 for group in groups.values()):
        raise InputError("the model returns one memory as two types; return a clone of one")
    return list(groups.values())


def in_one_memory(tensors: Sequence[Any], layouts: Sequence[Layout]) -> list[Any]:
    """Their values in a new storage with these layouts. Gradients flow through it."""
    first = min(layout.offset for layout in layouts)
    layouts = [layout._replace(offset=layout.offset - first) for layout in layouts]
    memory = tensors[0].new_empty(max(layout.end() for layout in layouts))
    # Of two writes to an element, only the later gets its gradient.
    for tensor, layout in sorted(zip(tensors, layouts, strict=True), key=_wants_gradient):
        fill(memory.as_strided(*layout), tensor)
    return [
        (memory if tensor.requires_grad else memory.detach()).as_strided(*layout)
        for tensor, layout in zip(tensors, layouts, strict=True)
    ]


def _wants_gradient(pair: tuple[Any, Layout]) -> bool:
    return bool(pair[0].requires_grad)


class SharedMemory(NamedTuple):
    """Results that lie in one storage, by their positions."""

    places: list[int]
    layouts: list[Layout]
    twins: list[int]  # For each, the first of them that is the very same tensor.

    @staticmethod
    def of(results: Sequence[Any], places: list[int]) -> "SharedMemory":
        tensors = [results[i] for i in places]
        twins = [next(k for k, other in enumerate(tensors) if other is y) for y in tensors]
        return SharedMemory(places, list(map(Layout.of, tensors)), twins)

    def restore(self, results: Sequence[Any], layouts: Sequence[Layout]) -> list[Any]:
        tensors = [results[i] for i in self.places]
        if any(self.twins) or tensors[0].stride() != layouts[0].strides:
            tensors = in_one_memory(tensors, layouts)
        return [tensors[k] for k in self.twins]
