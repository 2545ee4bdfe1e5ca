"""Gradients under torch.compile. Backwards, PyTorch runs the graph again to differentiate it."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from sunward._layouts import copy_of


class _Copy(torch.autograd.Function):  # type: ignore[misc]
    """Unlike `clone`, it keeps all strides."""

    @staticmethod
    def forward(_: Any, tensor: Any) -> Any:
        return copy_of(tensor)

    @staticmethod
    def backward(_: Any, gradient: Any) -> Any:
        return gradient


class _Forward(NamedTuple):
    graph: Any
    outputs: Sequence[Any]
    are_differentiable: Sequence[bool]


def _autocast_now() -> list[Any]:
    devices = ["cpu", "cuda"] if torch.cuda.is_initialized() else ["cpu"]
    return [(d, torch.get_autocast_dtype(d), torch.is_autocast_enabled(d), False) for d in devices]


def _rerun(context: Any, inputs: list[Any]) -> Any:
    """In the modes of the forward pass."""
    with torch.enable_grad(), ExitStack() as modes:
        for settings in context.autocast:
            modes.enter_context(torch.autocast(*settings))
        modes.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(context.default_type)
        return context.graph(*inputs)


class _Gradients(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, done: _Forward, *inputs: Any) -> Any:
        context.graph, context.autocast = done.graph, _autocast_now()
        context.default_type = torch.get_default_dtype()
        context.others = [None if torch.is_tensor(x) else x for x in inputs]
        context.save_for_backward(*(x if torch.is_tensor(x) else None for x in inputs))
        context.set_materialize_grads(False)
        outputs = [y.detach() if torch.is_tensor(y) else y for y in done.outputs]
        pairs = zip(outputs, done.are_differentiable, strict=True)
        context.mark_non_differentiable(*(y for y, has in pairs if torch.is_tensor(y) and not has))
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        needed = context.needs_input_grad[1:]
        with torch.enable_grad():  # The views end the inner pass short of the inputs' hooks.
            saved = zip(context.saved_tensors, context.others, strict=True)
            inputs = [other if x is None else x.view_as(x) for x, other in saved]
        results = zip(_rerun(context, inputs), gradients, strict=True)
        pairs = [(y, g) for y, g in results if g is not None and y.requires_grad]
        if not pairs:
            return (None,) * (1 + len(needed))
        found = iter(
            torch.autograd.grad(
                [y for y, _ in pairs],
                [x for x, wanted in zip(inputs, needed, strict=True) if wanted],
                [g for _, g in pairs],
                allow_unused=True,
                create_graph=torch.is_grad_enabled(),
            )
        )
        return None, *(next(found) if wanted else None for wanted in needed)


def with_gradients(
    graph: Any, inputs: Sequence[Any], outputs: Sequence[Any], are_differentiable: Sequence[bool]
) -> list[Any]:
    """The graph's outputs for these inputs, joined to autograd's record."""
    # Later code may write to an input, if PyTorch's own backward pass would not have needed it.
    kept = [
        _Copy.apply(x) if torch.is_tensor(x) and not isinstance(x, torch.nn.Parameter) else x
        for x in inputs
    ]
    return list(_Gradients.apply(_Forward(graph, outputs, are_differentiable), *kept))
