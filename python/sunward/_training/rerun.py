"""A backward pass in PyTorch, which runs the graph again. It can be differentiated in its turn."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils.checkpoint import checkpoint

from sunward._layouts import copy_of
from sunward._training.draws import Generators
from sunward._training.fx import copy_of_graph
from sunward._training.joint import Joint


def for_pytorch(module: GraphModule) -> Callable[..., Any]:
    """One of Dynamo's graphs as a function. Its own checkpoints would draw new random numbers when
    they compute their parts again."""
    graph = copy_of_graph(module)
    marked = torch.ops.higher_order.tag_activation_checkpoint
    for node in graph.find_nodes(op="call_function", target=marked):
        node.target, node.kwargs = _checkpointed, {}
    # Calling the module, and not its `forward`, would print each error that PyTorch raises.
    forward: Callable[..., Any] = GraphModule(module, graph).forward
    return forward


def _checkpointed(part: GraphModule, *inputs: Any) -> Any:
    return checkpoint(for_pytorch(part), *inputs, use_reentrant=False)


class Copy(torch.autograd.Function):  # type: ignore[misc]
    """Unlike `clone`, it keeps all strides."""

    @staticmethod
    def forward(context: Any, tensor: Any) -> Any:
        context.set_materialize_grads(False)
        return copy_of(tensor)

    @staticmethod
    def backward(_: Any, gradient: Any) -> Any:
        return gradient


class Rerun:
    """Made before a forward pass, whose modes and random numbers it can then bring back."""

    def __init__(self, graph: Callable[..., Any], joint: Joint) -> None:
        self._graph, self._joint = graph, joint
        devices = ["cpu", "cuda"] if torch.cuda.is_initialized() else ["cpu"]
        self._autocast = [
            (d, torch.get_autocast_dtype(d), torch.is_autocast_enabled(d), False) for d in devices
        ]
        self._default_type = torch.get_default_dtype()
        self._generators = Generators() if joint.draws else None

    def gradients(self, inputs: Sequence[Any], tangents: Sequence[Any]) -> dict[int, Any]:
        """As `Backward` gives them."""
        with torch.enable_grad():  # The views end the inner pass short of the inputs' hooks.
            inputs = [x.view_as(x) if torch.is_tensor(x) else x for x in inputs]
            results = self._results(inputs)
        pairs = zip((results[i] for i in self._joint.differentiable), tangents, strict=True)
        outputs, given = zip(*((y, g) for y, g in pairs if g is not None), strict=True)
        wanted = {i: x for i, x in enumerate(inputs) if torch.is_tensor(x) and x.requires_grad}
        found = torch.autograd.grad(
            outputs,
            list(wanted.values()),
            given,
            allow_unused=True,
            create_graph=torch.is_grad_enabled(),
        )
        return dict(zip(wanted, found, strict=True))

    def _results(self, inputs: list[Any]) -> list[Any]:
        written = {i: Copy.apply(inputs[i]) for i in self._joint.written}
        with ExitStack() as modes:
            for settings in self._autocast:
                modes.enter_context(torch.autocast(*settings))
            if self._generators:
                modes.enter_context(self._generators.replayed())
            modes.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self._default_type)
            outputs = self._graph(*(written.get(i, x) for i, x in enumerate(inputs)))
        return [*written.values(), *outputs, *(outputs[i]._base for i in self._joint.viewed_by)]
