"""The backend of torch.compile(model, backend="sunward")."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.exc import RestartAnalysis
from torch.fx._lazy_graph_module import _LazyGraphModule

from sunward._compile_fx import compile_fx
from sunward._fx.dynamo import fix_settings, foresee_lengths
from sunward._fx.session import Session, checked_options
from sunward._fx.values import name_of, tensors_in, value_of
from sunward._left import Left

# The tensors between such calls are wrapped, and their fakes do not show what a kernel would get.
_TRANSFORMS = ("_increment_nesting", "_enter_dual_level")


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _wants_gradients(graph: Any) -> bool:
    calls = (node for node in graph.graph.nodes if node.op.startswith("call"))
    return any(y.grad_fn is not None for node in calls for y in tensors_in(value_of(node)))


def _obstacle(graph: Any, inputs: Sequence[Any]) -> str | None:
    """Why no part of the graph can be compiled."""
    is_transformed = (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or any(name_of(node).endswith(_TRANSFORMS) for node in graph.graph.nodes)
    )
    if is_transformed:
        return "it runs under a transform of torch.func, or forward differentiation"
    for x in filter(torch.is_tensor, inputs):
        if type(x) not in (torch.Tensor, torch.nn.Parameter):
            return f"an input is a {type(x).__name__}"
    return None


def _compile(graph: Any, inputs: Sequence[Any], session: Session) -> Callable[..., Any]:
    weights = [i for i, x in enumerate(inputs) if _is_weight(x)]
    placeholders = graph.graph.find_nodes(op="placeholder")
    foresee_lengths(graph.graph, {placeholders[i] for i in weights})
    fix_settings(graph.graph)
    # What follows a break may resize an output, which only PyTorch's own memory allows.
    ends_at_break = getattr(getattr(graph, "compile_subgraph_reason", None), "graph_break", False)
    return compile_fx(graph, session, weights, packs_weights=True, resizable=ends_at_break)


def compile_graph(graph: Any, inputs: Sequence[Any], session: Session) -> Callable[..., Any]:
    """For inference with one of Dynamo's graphs."""
    reason = "it turns gradients on" if _wants_gradients(graph) else None
    if not (reason := _obstacle(graph, inputs) or reason):
        try:
            return _compile(graph, inputs, session)
        except RestartAnalysis:
            raise
        except Exception as error:  # PyTorch still runs whatever it holds.
            reason = repr(error)
    session.left.append(Left("a whole graph", "its top level", reason))
    _LazyGraphModule.force_recompile(graph)
    forward: Callable[..., Any] = graph.forward
    return forward


def backend(
    graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Any:
    options = checked_options(options)
    if _wants_gradients(graph) and not _obstacle(graph, example_inputs):
        from sunward._training import compile_training

        return compile_training(graph, example_inputs, options)
    session = Session(options)
    compiled = compile_graph(graph, example_inputs, session)
    session.warn()
    return compiled
