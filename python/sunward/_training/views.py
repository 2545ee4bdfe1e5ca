"""Results that autograd must know as views are made after the compiled pass, from their bases."""

from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any, NamedTuple

from torch._functorch._aot_autograd.schemas import OutputType
from torch.fx import Node

from sunward._errors import InputError
from sunward._training.fx import Symbols, inputs_of, outputs_of
from sunward._training.joint import Joint

_OF_INPUTS = OutputType.alias_of_input, OutputType.is_input
_OF_LAST_RESULTS = OutputType.alias_of_intermediate, OutputType.alias_of_intermediate_save_as_output


class View(NamedTuple):
    base: int
    is_of_input: bool  # Or else of a result.
    steps: list[Node]
    has_gradient: bool

    def __call__(self, inputs: Sequence[Any], results: Mapping[int, Any], symbols: Symbols) -> Any:
        tensor = inputs[self.base] if self.is_of_input else results[self.base]
        for step in self.steps:
            tensor = step.target(tensor, *symbols(step.args[1:]), **symbols(step.kwargs))
        return tensor.detach() if tensor.requires_grad and not self.has_gradient else tensor


def find_views(joint: Joint) -> dict[int, View]:
    """By their places among the results."""
    results, first = outputs_of(joint.forward.graph), len(joint.written)
    latest = dict(enumerate(inputs_of(joint.forward.graph)))
    latest |= zip(joint.written, results, strict=False)
    views = {}
    for place, info in enumerate(joint.outputs, first):
        if is_of_input := info.output_type in _OF_INPUTS:
            base = info.base_idx
        elif info.output_type in _OF_LAST_RESULTS:
            base = first + len(joint.outputs) + info.base_idx
        elif info.output_type == OutputType.alias_of_intermediate_base_is_user_output:
            base = first + info.base_idx
        else:
            continue
        steps = _steps_between(latest[base] if is_of_input else results[base], results[place])
        views[place] = View(base, is_of_input, steps, info.requires_grad)
    return views


def _steps_between(base: Node, view: Node) -> list[Node]:
    steps = []
    while view is not base:
        if not _is_view(view):
            raise InputError("it returns a view that cannot be made again")
        steps.append(view)
        view = view.args[0]
    return steps[::-1]


def _is_view(node: Node) -> bool:
    if node.target is getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))
