"""Tells Dynamo what will stay the same from call to call, and what will not."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import TensorVariable
from torch._dynamo.variables.builder import record_automatic_dynamic
from torch.fx import Graph, Node

from sunward._fx.values import element_count, typical, value_of

_TOKENS = 2  # In a cache of the shape [batch, heads, tokens, width].


def _got(found: Any) -> Any:
    """Older releases of PyTorch have methods for a source's properties."""
    return found() if callable(found) else found


def _source(node: Node, attribute: str) -> Any:
    return _got(getattr(node.meta["grapharg"].source, attribute))


def fix_settings(graph: Graph) -> None:
    """With dynamic=True, Dynamo passes even a norm's epsilon as an input. This has it guard the
    floats that modules hold instead."""
    for node in graph.find_nodes(op="call_method", target="item"):
        argument = node.args[0].meta.get("grapharg")
        is_float = isinstance(value_of(node), torch.SymFloat)
        is_input = is_float and argument and argument.pass_arg_as_tensor
        if is_input and _source(node.args[0], "guard_source").is_unspecialized_nn_module():
            float(value_of(node))


def _caches(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each result that is an input or nothing with more tokens appended, and that first part."""
    for node in graph.output_node().all_input_nodes:
        if node.target is torch.cat and node.args and value_of(node).ndim == 4:
            dim = node.kwargs.get("dim", (*node.args, 0)[1])
            old = node.args[0][0]
            is_start = old.op == "placeholder" or element_count(value_of(old)) == 0
            if dim in (_TOKENS, _TOKENS - 4) and is_start:
                yield node, old


def _lengths(graph: Graph, weights: Collection[Node]) -> Iterator[tuple[Node, int]]:
    """The fixed dimensions of inputs that count a cache's tokens, old or new."""
    caches = dict(_caches(graph))
    olds = {old for old in caches.values() if old.op == "placeholder"}
    totals = {value_of(cache).shape[_TOKENS] for cache in caches if _is_fixed(cache, _TOKENS)}
    for node in graph.find_nodes(op="placeholder") if len(caches) > 1 else ():
        if node in weights or not torch.is_tensor(value := value_of(node)):
            continue
        for dim in [dim for dim in range(1, value.ndim) if _is_fixed(node, dim)]:
            is_length = dim == _TOKENS if node in olds else value.shape[dim] in totals
            if is_length and value.shape[dim] > 1:
                yield node, dim


def _is_fixed(node: Node, dim: int) -> bool:
    return isinstance(value_of(node).shape[dim], int)


def _kept_caches(graph: Graph, tracer: Any) -> Iterator[tuple[str, Node]]:
    """The attributes that the model leaves its caches in, where the next call will find them."""
    caches = dict(_caches(graph))
    for holder, attributes in tracer.output.side_effects.store_attr_mutations.items():
        for attribute, value in attributes.items() if holder.source else ():
            if type(value) is TensorVariable and value.proxy.node in caches:
                yield _got(AttrSource(holder.source, attribute).name), value.proxy.node


def _show_growth(tracer: Any, name: str, node: Node, dim: int) -> bool:
    """Whether Dynamo did not know that this size changes."""
    shape = list(map(typical, value_of(node).shape))
    now = torch.empty(shape, device="meta")
    is_news = not record_automatic_dynamic(tracer, name, now).is_size_dynamic(dim)
    shape[dim] += 1
    record_automatic_dynamic(tracer, name, now.new_empty(shape))
    return is_news


def foresee_lengths(graph: Graph, weights: Collection[Node]) -> None:
    """Dynamo fixes a size until it has seen it change. A decoder's lengths change with the next
    token or prompt, so this shows it that call now, and has it trace the model again."""
    lengths = list(_lengths(graph, weights))
    if not lengths or not torch._dynamo.config.automatic_dynamic_shapes:
        return
    tracer = InstructionTranslator.current_tx()
    news = [_show_growth(tracer, _source(node, "name"), node, dim) for node, dim in lengths]
    for name, node in _kept_caches(graph, tracer):
        _show_growth(tracer, name, node, _TOKENS)
    if any(news):  # Otherwise the model itself fixes those sizes.
        raise TensorifyScalarRestartAnalysis  # The only such request that a backend may make.
