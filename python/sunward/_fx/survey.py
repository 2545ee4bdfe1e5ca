"""Decides for each node of a graph whether it is compiled, and what memory its result shares."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from operator import getitem
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.types import py_sym_types

from sunward._fx.lister import check_alone
from sunward._fx.lowering import LeftError, Lowerer, WriteError, function_of, operands_of
from sunward._fx.values import UNKNOWN, Form, leaves, name_of, symbols_in, tensors_in, value_of
from sunward._layouts import storage_of
from sunward._left import Left
from sunward._trace.aten import source_of

_ABOUT_SHAPES = {"Size", "size", "sym_size", "numel", "dim", "stride", "storage_offset", "getitem"}


@cache
def _on_a_copy(op: str, target: Any) -> Callable[..., Any]:
    function = function_of(Graph().create_node(op, target))

    def written_copy(x: Any, *args: Any, **kwargs: Any) -> Any:
        function(copy := x.clone(), *args, **kwargs)
        return copy

    return written_copy


def _reshaped_in_place(node: Node) -> list[Any]:
    """Such a fake tensor shows only its last shape and strides."""
    name = name_of(node)
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") and name[0] != "_" else None
    overloads = [getattr(packet, own) for own in packet.overloads()] if packet else []
    is_view = any(torch.Tag.inplace_view in op.tags for op in overloads)
    changed = node.args[0] if is_view or name == "setattr" else node.kwargs.get("out")
    return [value_of(x) for x in leaves(changed) if isinstance(x, Node)]


@contextmanager
def _modes_restored() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
        for device in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            stack.callback(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
        yield


class Survey:
    """It rewrites `graph`, so that a write to a tensor that nothing else sees gives a new one."""

    def __init__(self, graph: Graph, device: Any) -> None:
        self.lowered: dict[Node, Graph] = {}
        self.compiled: set[Node] = set()  # Those, and the items of their results.
        self.bases: dict[Node, Node] = {}  # What each view is of.
        self.formulas: set[Node] = set()  # Numbers that follow from the symbols.
        self.sources: dict[Any, tuple[Node, int | None]] = {}  # A number, or a tensor's dimension.
        self.left: list[Left] = []
        self._device = device
        self._lowerer = Lowerer(check_alone)
        self._holders: dict[int, list[Node]] = defaultdict(list)  # Of each memory, in order.
        self._settings: dict[Node, Any] = {}
        self._tidy(graph)
        self._places = {node: i for i, node in enumerate(graph.nodes)}
        calls = [node for node in graph.nodes if node.op.startswith("call")]
        self._unstable = {id(x) for node in calls for x in _reshaped_in_place(node)}
        with _modes_restored():
            for node in graph.nodes:
                self._visit(node)

    @staticmethod
    def _tidy(graph: Graph) -> None:
        for node in list(graph.nodes):
            if node.target is torch._C._log_api_usage_once:
                graph.erase_node(node)
            elif (
                node.target is getitem
                and _is_list(node.args[0])
                and node.args[0].op != "placeholder"
            ):
                node.args[0].append(node)  # So that no border falls between them.

    def _visit(self, node: Node) -> None:
        if self._is_formula(node):
            self.formulas.add(node)
            return
        if node.target is getitem and _is_list(node.args[0]):
            self._add_item(node)
        elif node.op in ("call_function", "call_method", "call_module"):
            self._add_call(node)
        if node not in self.compiled:
            self._note_sources(node)
        if isinstance(value := value_of(node), torch.Tensor):
            self._holders[id(storage_of(value))].append(node)

    def _is_formula(self, node: Node) -> bool:
        numbers = leaves(value_of(node))
        if not node.op.startswith("call") or not all(
            isinstance(n, (int, *py_sym_types)) for n in numbers
        ):
            return False
        is_pure = name_of(node) in _ABOUT_SHAPES or any(
            isinstance(n, py_sym_types) for n in numbers
        )
        return is_pure and symbols_in(numbers) <= self.sources.keys()

    def _note_sources(self, node: Node) -> None:
        value = value_of(node)
        is_tensor = isinstance(value, torch.Tensor) and id(value) not in self._unstable
        for dim, size in enumerate(value.shape) if is_tensor else [(None, value)]:
            if isinstance(size, py_sym_types) and size.node.expr.is_Symbol:
                self.sources.setdefault(size.node.expr, (node, dim))

    def _add_item(self, node: Node) -> None:
        if (whole := node.args[0]) in self.compiled:
            self.compiled.add(node)
            if whole in self.bases:
                self.bases[node] = whole

    def _add_call(self, node: Node) -> None:
        if not tensors_in(value_of(node)) and not operands_of(node):
            self._follow_setting(node)
            return
        try:
            self._refuse_unusual(node)
            self.lowered[node] = self._lowerer.lower(node)
            self._find_base(node)
        except WriteError:
            self._make_pure(node)
        except LeftError as error:
            self.left.append(Left(name_of(node), source_of(node) or node.name, str(error)))
        if node in self.lowered:
            self.compiled.add(node)

    def _follow_setting(self, node: Node) -> None:
        """The nodes after one that switches autocast are lowered as they will run."""
        if "autocast" in name_of(node) or name_of(node) == "_set_grad_enabled":
            args = (self._settings.get(x, x) for x in node.args)
            self._settings[node] = node.target(*args, **node.kwargs)

    def _refuse_unusual(self, node: Node) -> None:
        value, operands = value_of(node), list(map(value_of, node.all_input_nodes))
        if node.op == "call_module" or any(x is UNKNOWN or callable(x) for x in operands):
            raise LeftError("it takes something other than tensors and numbers")
        if node.kwargs.get("requires_grad"):
            raise LeftError("it makes a tensor that requires gradients")
        if _is_list(node) and any(user.target is not getitem for user in node.users):
            raise LeftError("its results are used as one list")
        for x in tensors_in([*leaves(value), *operands]):
            is_plain = isinstance(x, FakeTensor) and x.layout == torch.strided and not x.is_nested
            if not is_plain or x.is_neg() or x.is_conj() or x.is_complex():
                raise LeftError("a tensor there is complex, sparse or of a subclass")
            if x.device != self._device:
                raise LeftError(f"a tensor there is on {x.device}, and not on {self._device}")
            if id(x) in self._unstable:
                raise LeftError("the shape or the strides of a tensor there are changed in place")
        is_number = not tensors_in(value) and value is not None and value is not UNKNOWN
        if is_number or not symbols_in([value, operands]) <= self.sources.keys():
            raise LeftError("a size or a number there depends on a tensor's data")

    def _find_base(self, node: Node) -> None:
        memories = {id(storage_of(y)) for y in tensors_in(value_of(node))}
        for operand in reversed(operands_of(node)):
            if id(storage_of(value_of(operand))) in memories:
                self.bases[node] = operand

    def _make_pure(self, node: Node) -> None:
        """Any other write is PyTorch's to do, between two pieces."""
        if not node.args or not isinstance(written := node.args[0], Node):
            return
        tensor = value_of(written)
        holders = self._holders[id(storage_of(tensor))] if torch.is_tensor(tensor) else []
        if not holders or not holders[0].op.startswith("call") or not Form.of(tensor).is_dense:
            return
        if tensors_in(value_of(node)) and value_of(node) is not tensor:
            return
        later = [(x, y) for x in holders for y in x.users if self._places[y] > self._places[node]]
        if any(value_of(x) is not tensor for x, _ in later):
            return
        before = node.op, node.target, node.meta
        node.op, node.target = "call_function", _on_a_copy(node.op, node.target)
        node.meta = node.meta | {"example_value": tensor}
        try:
            self.lowered[node] = self._lowerer.lower(node)
        except (LeftError, WriteError):
            node.op, node.target, node.meta = before
            return
        for holder, user in later:
            user.replace_input_with(holder, node)
        holders.clear()


def _is_list(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(value_of(node), list | tuple)
