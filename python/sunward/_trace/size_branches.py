"""Compares the programs of a model's branches on sizes, and joins those that differ into one."""

import difflib
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from sunward._trace.aten_checks import MAY_FAIL
from sunward._trace.aten_numbers import is_from_data, reads_an_element
from sunward._trace.aten_operators import is_dropped
from sunward._trace.listing import Json
from sunward._trace.size_search import SizeSpace

aten = torch.ops.aten

# Where the result has the first operand's shape, these leave its values where they are.
_MOVE_ONLY_WITH_THE_SHAPE = {
    *(aten.alias, aten.clone, aten.expand, aten.repeat, aten.slice),
    *(aten.reshape, aten.view, aten._unsafe_view),
}


class UnjoinableError(Exception):
    """Says how two programs differ."""


def _value(node: Any) -> Any:
    return node.meta.get("val")


def _is_number(node: Any) -> bool:
    return isinstance(_value(node), int | float | torch.SymInt | torch.SymFloat | torch.SymBool)


def _is_step(node: Any) -> bool:
    """It gives tensors or checks them, where other calls work out sizes."""
    if node.op != "call_function" or _is_number(node):
        return False
    return any(map(torch.is_tensor, tree_leaves(_value(node)))) or not is_dropped(node)


def _arguments(node: Any) -> dict[Any, Any]:
    """By name and with their defaults, where the operator has a schema."""
    parameters = node.target._schema.arguments if hasattr(node.target, "_schema") else []
    names = [parameter.name for parameter in parameters] or range(len(node.args))
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    return {parameter.name: parameter.default_value for parameter in parameters} | given


def _sources(program: Any) -> dict[Any, Hashable]:
    """For each placeholder, what stays the same from one trace to the next."""
    nodes = program.graph.find_nodes(op="placeholder")
    sources: dict[Any, Hashable] = {}
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        sources[node] = spec.target or node.name
        if spec.kind == InputKind.CONSTANT_TENSOR and "lifted_tensor" in spec.target:
            tensor = program.constants[spec.target].detach()
            data = tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
            sources[node] = (tensor.dtype, tensor.shape, data)
    return sources


def _effects(program: Any) -> list[Any]:
    return [(spec.kind, spec.target) for spec in program.graph_signature.output_specs]


class Comparison:
    """Numbers the values of programs, so that those equal within `region` get one number."""

    def __init__(self, space: SizeSpace, region: Any) -> None:
        self._space = space
        self._region = region
        self._sizes: dict[Any, Hashable] = {}
        self._numbers: dict[Hashable, int] = {}

    def have_same_calls(self, first: Any, second: Any) -> bool:
        """Of programs that may still write in place, where the order of the calls matters."""
        calls = [list(self._calls(p.graph_module, _sources(p))) for p in (first, second)]
        return calls[0] == calls[1]

    def have_same_results(self, first: Any, second: Any) -> bool:
        """Of decomposed programs."""
        return _effects(first) == _effects(second) and self._results(first) == self._results(second)

    def _calls(self, module: Any, sources: dict[Any, Hashable]) -> Iterator[Hashable]:
        names = dict(sources)
        position = 0
        for node in module.graph.nodes:
            if node.op == "get_attr":
                yield tuple(self._calls(getattr(module, node.target), {}))
            elif node.op == "output" or _is_step(node) or reads_an_element(node):
                yield self._call(node, names)
            elif node in names or node.op != "placeholder" or _is_number(node):
                continue
            names[node] = position = position + 1

    def _results(self, program: Any) -> Hashable:
        names, checks = _sources(program), set()
        for node in program.graph.find_nodes(op="get_attr"):
            names[node] = tuple(self._calls(getattr(program.graph_module, node.target), {}))
        for node in filter(_is_step, program.graph.nodes):
            if self._is_copy(node):
                names[node] = names[node.args[0]]
                continue
            names[node] = self._numbers.setdefault(self._call(node, names), len(self._numbers))
            if not node.users:
                checks.add(names[node])
        return self._call(program.graph.output_node(), names), frozenset(checks)

    def _call(self, node: Any, names: dict[Any, Hashable]) -> Hashable:
        arguments = _arguments(node)
        if node.target is aten.scaled_dot_product_attention.default:
            has_one_key = self._size(_value(arguments["key"]).shape[-2]) == 1
            arguments["is_causal"] &= not has_one_key  # Every query sees the first key.
        return node.target, _described(arguments, lambda n: ("tensor", names.get(n)), self._size)

    def _is_copy(self, node: Any) -> bool:
        kind = getattr(node.target, "overloadpacket", None)
        if kind in (aten.pad, aten.constant_pad_nd):
            amounts = (_value(n) if isinstance(n, Node) else n for n in node.args[1])
            return all(self._size(amount) == 0 for amount in amounts)
        if kind not in _MOVE_ONLY_WITH_THE_SHAPE:
            return False
        before, after = (list(map(self._size, _value(n).shape)) for n in (node.args[0], node))
        return before == after

    def _size(self, size: Any) -> Hashable:
        """A constant, or the first formula that was seen to be equal to it in the region."""
        formula = size.node.expr if isinstance(size, torch.types.py_sym_types) else None
        if formula is None or not (isinstance(size, torch.SymInt) and self._space.knows(formula)):
            return size if formula is None else formula  # type: ignore[no-any-return]
        if formula not in self._sizes:
            somewhere = int(self._space.evaluate(formula, self._space.find(self._region) or ()))
            self._sizes[formula] = next(
                other
                for other in (somewhere, *self._sizes.values(), formula)
                if self._space.always(sympy.Eq(formula, other), self._region)
            )
        return self._sizes[formula]


def _described(value: Any, tensor: Callable[[Any], Hashable], size: Callable[[Any], Any]) -> Any:
    """Arguments in a form that can be compared."""
    if isinstance(value, dict):
        return tuple((name, _described(item, tensor, size)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(_described(item, tensor, size) for item in value)
    if isinstance(value, Node):
        return repr(size(_value(value))) if _is_number(value) else tensor(value)
    return repr(value)  # Which tells 1 from 1.0 and 0.0 from -0.0.


class Junction:
    """Changes `program` so that it does what `other` does where `condition` holds.

    The calls that both make are made once. Where such a call reads different tensors in the two, it
    reads a choice between them. So only the calls in which they differ are made for both branches.
    """

    def __init__(
        self, program: Any, other: Any, condition: Any, formula: Callable[[Any], Json]
    ) -> None:
        self._program = program
        self._graph = program.graph
        self._other = other
        self._condition = condition
        self._formula = formula
        self._own: dict[Any, Any] = {}  # For each of the other's nodes.

    def join(self) -> None:
        if _effects(self._program) != _effects(self._other):
            raise UnjoinableError("write to different tensors")
        for node in (*self._graph.nodes, *self._other.graph.nodes):
            if node.op == "get_attr" or (_is_step(node) and is_from_data(_value(node))):
                raise UnjoinableError("have sizes, branches or loops that depend on data")
        self._share_placeholders()
        ours, theirs = (
            [n for n in p.graph.nodes if _is_step(n) and n.target is not operator.getitem]
            for p in (self._program, self._other)
        )
        kinds = [list(map(self._kind, steps)) for steps in (ours, theirs)]
        ours.append(self._graph.output_node())
        matcher = difflib.SequenceMatcher(None, kinds[0], kinds[1], autojunk=False)
        for tag, i, i_end, j, j_end in matcher.get_opcodes():
            if tag == "equal":
                for own, node in zip(ours[i:i_end], theirs[j:j_end], strict=True):
                    self._share(own, node)
                continue
            for node in (*ours[i:i_end], *theirs[j:j_end]):
                if node.target in MAY_FAIL or _value(node) is None:
                    raise UnjoinableError("check or look up different data")
            for node in theirs[j:j_end]:
                self._copy(node, ours[i_end])
        if self._kind(ours[-1]) != self._kind(self._other.graph.output_node()):
            raise UnjoinableError("give results of different shapes or types")
        self._share(ours[-1], self._other.graph.output_node())

    def _size(self, size: Any) -> Any:
        return self._formula(size.node.expr) if isinstance(size, torch.types.py_sym_types) else size

    def _type(self, node: Any) -> Hashable:
        tensors = filter(torch.is_tensor, tree_leaves(_value(node)))
        return repr([(x.dtype, *map(self._size, x.shape)) for x in tensors])

    def _kind(self, node: Any) -> Hashable:
        """All but which tensors it reads."""
        return node.target, _described(_arguments(node), self._type, self._size)

    def _share_placeholders(self) -> None:
        ours = {source: node for node, source in _sources(self._program).items()}
        specs = self._other.graph_signature.input_specs
        for (node, source), spec in zip(_sources(self._other).items(), specs, strict=True):
            self._own[node] = ours.get(source) or self._add_constant(node, spec)

    def _add_constant(self, node: Any, spec: Any) -> Any:
        if spec.kind != InputKind.CONSTANT_TENSOR:
            raise UnjoinableError("use different state")
        with self._graph.inserting_before(next(iter(self._graph.nodes))):
            own = self._graph.placeholder(f"branch_{node.name}")
        own.meta = dict(node.meta)
        self._program.constants[own.name] = self._other.constants[spec.target]
        added = InputSpec(spec.kind, TensorArgument(own.name), own.name)
        self._program.graph_signature.input_specs.insert(0, added)
        return own

    def _add(self, target: Any, args: Any, value: Any, before: Any) -> Any:
        with self._graph.inserting_before(before):
            node = self._graph.call_function(target, args)
        node.meta = {"val": value}
        return node

    def _own_tensor(self, node: Any) -> Any:
        if node.target is not operator.getitem:
            return self._own[node]
        arguments = (self._own[node.args[0]], node.args[1])
        known = (user for user in arguments[0].users if user.args == arguments)
        return next(known, None) or self._add(
            node.target, arguments, _value(node), arguments[0].next
        )

    def _copy(self, node: Any, before: Any) -> None:
        def own(operand: Any) -> Any:
            if _is_number(operand):  # The list takes its formula, and not how it is computed.
                return self._add(torch.sym_int, (0,), _value(operand), before)
            return self._own_tensor(operand)

        with self._graph.inserting_before(before):
            self._own[node] = self._graph.node_copy(node, own)

    def _share(self, own: Any, node: Any) -> None:
        self._own[node] = own
        theirs = map(self._own_tensor, _tensors_read(node))
        chosen = iter([self._choice(a, next(theirs), own) for a in _tensors_read(own)])
        arguments = torch.fx.node.map_arg(
            (own.args, own.kwargs), lambda n: n if _is_number(n) else next(chosen)
        )
        own.args, own.kwargs = arguments

    def _choice(self, ours: Any, theirs: Any, reader: Any) -> Any:
        if ours is theirs:
            return ours
        holds = self._environment().create_symboolnode(self._condition)
        number = self._add(torch.sym_int, (0,), holds, reader)
        flag = torch.empty((), dtype=torch.bool, device="meta")
        condition = self._add(aten.scalar_tensor.default, (number,), flag, reader)
        return self._add(aten.where.self, (condition, theirs, ours), _value(ours), reader)

    def _environment(self) -> Any:
        return _value(self._graph.find_nodes(op="placeholder")[-1]).fake_mode.shape_env


def _tensors_read(node: Any) -> list[Any]:
    found: list[Any] = []
    torch.fx.node.map_arg((node.args, node.kwargs), found.append)
    return [operand for operand in found if not _is_number(operand)]
