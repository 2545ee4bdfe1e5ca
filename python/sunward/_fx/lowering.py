"""Lowers one node of a graph to the ATen calls that Sunward has builders for.

The node is run on its fake operands. Nodes that do the same to tensors of the same forms share the
result, so a model's repeated layers cost almost nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from operator import getitem
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import TorchDispatchMode

from sunward import _core
from sunward._fx.values import leaves, symbolic_numbers, tensors_in, value_of
from sunward._layouts import storage_of
from sunward._trace.aten import named_arguments
from sunward._trace.aten_checks import MAY_FAIL
from sunward._trace.aten_operators import decompositions, is_random, operator_name
from sunward._trace.pytorch_call import current_modes

aten = torch.ops.aten


class LeftError(Exception):
    """The node must run in PyTorch, for this reason."""


class WriteError(Exception):
    """The node writes into one of its operands."""


class _InnerWriteError(Exception):
    """The node writes into a tensor of its own."""


@cache
def _supported() -> frozenset[str]:
    return frozenset(_core.supported_operators("aten"))


def _depends_on_data(op: Any, args: Sequence[Any]) -> bool:
    if op is aten.index.Tensor:
        return any(x.dtype in (torch.bool, torch.uint8) for x in tensors_in(args[1]))
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags))


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Decomposes what is run, and notes the calls that remain in `graph`."""

    def __init__(self, operands: Sequence[Any]) -> None:
        super().__init__()
        self.graph = Graph()
        self._nodes: dict[int, Node] = {}  # By the tensors' ids. The nodes keep those alive.
        self._memories = {id(storage_of(x)) for x in operands}
        for x in operands:
            self._note(self.graph.placeholder("operand"), x)

    def node_for(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._nodes:
            if isinstance(value, FakeTensor):
                raise LeftError("it takes a tensor from outside PyTorch's dispatcher")
            self._note(self.graph.create_node("get_attr", "constant"), value)
        return self._nodes[id(value)]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.__name__.startswith(("sym_", "is_contiguous")):
            return op(*args, **kwargs)
        if op._schema.is_mutable and op.namespace == "aten":
            self._refuse_write(op, args, kwargs)
        op = aten.lift_fresh_copy.default if op is aten.lift_fresh.default else op
        if operator_name(op) in _supported():
            return self._record(op, args, kwargs)
        for rule in filter(None, [decompositions().get(op), op.decompose]):
            with self:
                if (result := rule(*args, **kwargs)) is not NotImplemented:
                    return result
        if _depends_on_data(op, args) or op in (aten.linspace.default, aten.logspace.default):
            return self._record(op, args, kwargs)
        raise LeftError(f"{operator_name(op)!r} is not supported")

    def _refuse_write(self, op: Any, args: Any, kwargs: Any) -> None:
        parameters = op._schema.arguments
        given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
        written = [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
        if any(id(storage_of(x)) in self._memories for w in written for x in tensors_in(w)):
            raise WriteError
        raise _InnerWriteError

    def _record(self, op: Any, args: Any, kwargs: Any) -> Any:
        if _depends_on_data(op, args):
            raise LeftError("a size or a number there depends on a tensor's data")
        numbers = symbolic_numbers([*args, *kwargs.values()])
        if any(isinstance(n, torch.SymFloat) and n.node.expr.free_symbols for n in numbers):
            raise LeftError("it takes a Python float that changes from call to call")
        arguments = map_aggregate((args, kwargs), self.node_for)
        node = self.graph.call_function(op)
        node.args, node.kwargs = arguments  # Given at once, symbolic numbers would raise a warning.
        if is_random(node, named_arguments(node)):
            raise LeftError("it draws from PyTorch's random numbers")
        result = op(*args, **kwargs)
        if any(
            x.is_complex() for own in (*args, *kwargs.values(), result) for x in tensors_in(own)
        ):
            raise LeftError("it works on complex numbers")
        self._note(node, result)
        for i, item in enumerate(result if isinstance(result, list | tuple) else ()):
            self._note(self.graph.call_function(getitem, (node, i)), item)
        return result

    def _note(self, node: Node, value: Any) -> None:
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = node


def function_of(node: Node) -> Callable[..., Any]:
    if node.op == "call_method":
        name = node.target
        return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)
    function: Callable[..., Any] = node.target
    return function


def operands_of(node: Node) -> list[Node]:
    return [x for x in node.all_input_nodes if isinstance(value_of(x), torch.Tensor)]


def _used_results(node: Node) -> list[int]:
    if isinstance(value_of(node), list | tuple):
        return sorted({user.args[1] for user in node.users if user.users})
    return [0] if isinstance(value_of(node), torch.Tensor) else []


def _has_effect(node: Node) -> bool:
    is_check = node.op == "call_function" and node.meta["val"] is None and node.target != getitem
    return node.op in ("placeholder", "output") or node.target in MAY_FAIL or is_check


def _trace(node: Node, *, functionalized: bool = False) -> Graph:
    """Its placeholders stand for the node's operands, and its output has the results by place."""
    operands = operands_of(node)
    tensors = list(map(value_of, operands))

    def call(*given: Any) -> Any:
        known = dict(zip(operands, given, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: known.get(x, value_of(x)))
        return function_of(node)(*args, **kwargs)

    recorder = _Recorder(tensors)
    with ExitStack() as modes:
        modes.enter_context([*tensors, *tensors_in(value_of(node))][0].fake_mode)
        modes.enter_context(enable_python_dispatcher())
        # Autograd would take `linear` and attention apart before the recorder saw them.
        modes.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
        modes.enter_context(recorder)
        results = leaves((torch.func.functionalize(call) if functionalized else call)(*tensors))
    for found, wanted in zip(tensors_in(results), tensors_in(value_of(node)), strict=True):
        if found.dtype != wanted.dtype:
            raise LeftError(f"its decomposition gives {found.dtype} for {wanted.dtype}")
    recorder.graph.output({i: recorder.node_for(results[i]) for i in _used_results(node)})
    recorder.graph.eliminate_dead_code(_has_effect)
    return recorder.graph


class Lowerer:
    """`check` raises LeftError for a lowering that cannot be compiled."""

    def __init__(self, check: Callable[[Graph], None]) -> None:
        self._check = check
        self._known: dict[Any, Graph | LeftError | WriteError] = {}
        self._descriptions: dict[Node, int] = {}
        self._numbers: dict[Any, int] = {}

    def lower(self, node: Node) -> Graph:
        """Raises LeftError or WriteError."""
        tensors = [id(value_of(x)) for x in operands_of(node)]
        places = {x: i for i, x in enumerate(node.all_input_nodes)}
        arguments = map_arg((node.args, node.kwargs), lambda x: [places[x], self._description(x)])
        twins = list(map(tensors.index, tensors))
        key = node.target, repr((arguments, twins, _used_results(node))), current_modes()
        if key not in self._known:
            self._known[key] = self._attempt(node)
        if isinstance(known := self._known[key], Exception):
            raise known.with_traceback(None)
        return known

    def _attempt(self, node: Node) -> Graph | LeftError | WriteError:
        try:
            try:
                graph = _trace(node)
            except _InnerWriteError:
                graph = _trace(node, functionalized=True)
            self._check(graph)
        except (LeftError, WriteError) as error:
            return error
        except Exception as error:  # PyTorch still runs whatever it does.
            return LeftError(f"it cannot be traced ({error!r})")
        return graph

    def _description(self, node: Node) -> int:
        """Equal for nodes whose values differ in nothing but data."""

        def plain(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.dtype, value.device, plain(value.shape), plain(value.stride())
            if isinstance(value, list | tuple):
                return tuple(map(plain, value))
            return value.node.expr if hasattr(value, "node") else repr(value)

        if node not in self._descriptions:
            own = type(value_of(node)), plain(value_of(node))
            self._descriptions[node] = self._numbers.setdefault(own, len(self._numbers))
        return self._descriptions[node]
