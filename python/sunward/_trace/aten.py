"""Lists the operators of an exported PyTorch program."""

import operator
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch.utils._pytree import tree_leaves

from sunward._arrays import as_numpy
from sunward._errors import InputError, UnsupportedError
from sunward._trace.aten_control import FLOWS
from sunward._trace.aten_operators import (
    evenly_spaced,
    implied_arguments,
    is_dropped,
    is_random,
    operator_name,
    refuse_opaque_types,
)
from sunward._trace.data_branches import Failure, Fork, Paths, whole_calls
from sunward._trace.data_sizes import DataSizes
from sunward._trace.listing import Json, Listing, number
from sunward._trace.pytorch_state import Holdings
from sunward._trace.source import is_users_file


def source_of(node: Any) -> str | None:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return next(
        (f"{path}:{line}" for path, line in reversed(frames) if is_users_file(path, torch)), None
    )


def _call(node: Any) -> tuple[str, str]:
    """The name of the model's own call that a node was decomposed from, and its operator."""
    origins = [own for own in node.meta.get("from_node") or () if own.target.startswith("aten.")]
    name, target = (origins[0].name, origins[0].target) if origins else (node.name, node.target)
    return str(name), operator_name(target).split(".")[-2:][0]  # Without a namespace or overload.


def _layer(node: Any) -> str:
    """The module's path, and the operation's name too unless the module is one of PyTorch's."""
    path, kind = next(reversed((node.meta.get("nn_module_stack") or {"": ("", "")}).values()))
    path = path.partition(".")[2]  # The first part is our wrapper's.
    if path and str(kind).startswith("torch.nn."):
        return str(path)
    return f"{path}.{_call(node)[0]}" if path else _call(node)[0]


def named_arguments(node: Any) -> dict[str, Any]:
    """All of the schema's, in its order."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {}
    schema = node.target._schema.arguments
    given = dict(zip((a.name for a in schema), node.args, strict=False)) | dict(node.kwargs)
    return {a.name: given.get(a.name, a.default_value) for a in schema}


def _placeholders(program: Any) -> dict[int | str, Any]:
    """Those of the model's inputs by position, and the others by their keys."""
    signature = program.graph_signature
    pairs = zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    return {s.target or signature.user_inputs.index(s.arg.name): node for s, node in pairs}


def _updates(program: Any) -> dict[int | str, int]:
    """For each placeholder that is updated, the place of its next value among the outputs."""
    inputs = {name: i for i, name in enumerate(program.graph_signature.user_inputs)}
    specs = enumerate(program.graph_signature.output_specs)
    return {inputs.get(spec.target, spec.target): i for i, spec in specs if spec.target}


def _as_tensor(result: Any) -> Any:
    """A branch or a loop may give integers too."""
    return result if torch.is_tensor(result) else torch.empty((), dtype=torch.int64, device="meta")


class ProgramLister:
    """Of a model's programs, one for each path. `holdings` knows the model's own tensors."""

    def __init__(self, paths: Paths, listing: Listing, holdings: Holdings) -> None:
        self._paths = paths
        self._listing = listing
        self._holdings = holdings
        self._references: dict[Any, Json] = {}
        self._inputs: dict[Any, Json] = {}  # By position, and states by their keys.
        self._constants: dict[Any, Json] = {}
        self._sizes = DataSizes(next(whole_calls(paths)).formulas)  # Of the current program.
        # The programs of all paths start alike. These are the results of what is listed already.
        self._listed: ChainMap[str, list[Json]] = ChainMap()
        # The keys of held tensors: those that are updated, which become inputs, and the others.
        self.states: list[str] = []
        self.weights: list[str] = []
        self.held: list[Any] = []  # Copies of the states, which a call of the module updates.
        self.updated: list[int] = []  # The positions of the inputs that it updates.
        self.is_random = False
        self.sorts = False

    def add_all(self, input_names: list[str], output_names: list[str]) -> None:
        calls = [exported.program for exported in whole_calls(self._paths)]
        changed = list(dict.fromkeys(key for program in calls for key in _updates(program)))
        self._add_inputs(calls[0], input_names, changed)
        results = self._add_paths(self._paths, changed)
        for name, result in zip(output_names, results[: len(results) - len(changed)], strict=True):
            self._listing.add_output(name, result)
        for key, result in zip(changed, results[len(output_names) :], strict=True):
            self.updated.append(place := list(self._inputs).index(key))
            name = self._listing.json["inputs"][place]["name"] + ".next"
            self._listing.add_output(name, result, updates=place)

    def _add_inputs(self, program: Any, names: list[str], changed: list[Any]) -> None:
        for key, node in _placeholders(program).items():
            if isinstance(key, int):
                self._add_input(names[key], key, node)
        for key, node in _placeholders(program).items():
            if isinstance(key, str) and key in changed:
                if key not in self._holdings.held:
                    name = key.removeprefix("model.")
                    raise InputError(f"the model updates {name!r}; make that a buffer of a module")
                self.states.append(key)
                self.held.append(self._holdings.private(key))
                self._add_input(self._holdings.held[key].name, key, node)

    def _add_input(self, name: str, key: Any, node: Any) -> None:
        value = node.meta["val"]
        self._inputs[key] = self._listing.add_input(name, value.dtype, self._argument(value.shape))

    def _weight(self, program: Any, key: str) -> Json:
        tensor = program.state_dict.get(key, program.constants.get(key))
        held = self._holdings.held.get(key)
        if held and key not in self.weights:
            self.weights.append(key)
        trains = key in program.graph_signature.parameters and tensor.requires_grad
        name = held.name if held else key.removeprefix("model.")
        return self._constant(name, tensor.detach(), frozen=not trains, is_held=bool(held))

    def _constant(self, name: str, tensor: Any, *, frozen: bool, is_held: bool = False) -> Json:
        """Tied weights are one constant, and so are those that each path's trace makes anew."""
        if is_held or tensor.is_meta or not isinstance(self._paths, Fork):
            contents: Any = tensor.untyped_storage(), tensor.storage_offset(), tensor.stride()
        else:
            contents = as_numpy(tensor).tobytes()
        key = (contents, tensor.shape, tensor.dtype)
        if key not in self._constants:
            self._constants[key] = self._listing.add_constant(
                name, tensor, has_data=not tensor.is_meta, frozen=frozen
            )
        return self._constants[key]

    def _add_paths(self, paths: Paths, changed: list[Any]) -> list[Json]:
        """Gives the model's results, and then the next values of the inputs that are `changed`."""
        if not isinstance(paths, Fork):
            results, updates = self._add_program(paths)
            return results + [updates.get(key, self._inputs[key]) for key in changed]
        (condition,), _ = self._add_program(paths.question)
        labels = {"layer": "if", "source": paths.place}
        sides = paths.if_false, paths.if_true
        for answer, side in enumerate(sides):
            if isinstance(side, Failure):
                check = {"condition": condition, "is": 1 - answer, "message": side.message}
                self._listing.add_operation("expect", check, [], **labels)
                return self._add_paths(sides[1 - answer], changed)
        bodies = [self.body(0, partial(self._add_side, side, changed)) for side in sides]
        results = [self._listing.declare_any() for _ in bodies[0]["outputs"]]
        arguments = {"condition": condition}
        return self._listing.add_operation("branch", arguments, results, bodies=bodies, **labels)

    def _add_side(self, paths: Paths, changed: list[Any], _: list[Json]) -> list[Json]:
        return self._add_paths(paths, changed)

    def _add_program(self, exported: Any) -> tuple[list[Json], dict[Any, Json]]:
        """Gives its results, and the next values of what it updates."""
        program, self._sizes = exported.program, DataSizes(exported.formulas)
        for key, node in _placeholders(program).items():
            if key in self._inputs:
                self._references[node] = self._inputs[key]
            elif node.users:
                self._references[node] = self._weight(program, str(key))
        outputs = self._add_calls(program.graph)
        kinds = (spec.kind for spec in program.graph_signature.output_specs)
        results = [
            y for y, kind in zip(outputs, kinds, strict=True) if kind == OutputKind.USER_OUTPUT
        ]
        return results, {key: outputs[place] for key, place in _updates(program).items()}

    def _add_calls(self, graph: Any) -> list[Json]:
        for node in graph.nodes:
            if node.op == "call_function":
                self._add_call(node)
            if "number" in node.meta:
                self._sizes.note_number(node.meta["number"], self._references[node])
        return self.tensors(tree_leaves(graph.output_node().args))

    def inline(self, graph: Any, operands: Sequence[Json]) -> list[Json]:
        inner = getattr(graph.graph.owning_module, graph.target).graph
        for node, operand in zip(inner.find_nodes(op="placeholder"), operands, strict=True):
            if torch.is_tensor(node.meta["val"]):
                self._references[node] = operand
        with self._sizes.in_body():
            return self._add_calls(inner)

    def body(self, inputs: int, build: Callable[[list[Json]], list[Json]]) -> Json:
        self._listed = self._listed.new_child()
        body = self._listing.body(inputs, build)
        self._listed = self._listed.parents
        return body

    def tensors(self, values: Sequence[Any]) -> list[Json]:
        def tensor(value: Json) -> Json:
            if isinstance(value, dict) and "tensor" in value:
                return value
            result = self._listing.declare(torch.int64, [])
            op, arguments = "scalar_tensor.default", {"s": value}
            return self._listing.add_operation(op, arguments, [result], layer="number")[0]

        return list(map(tensor, self._argument(values)))

    def _add_call(self, node: Any) -> None:
        value = node.meta.get("val")
        if node.target is operator.getitem:
            results = self._references.get(node.args[0])
            self._references[node] = results[node.args[1]] if results else None
        elif (spaced := evenly_spaced(node)) is not None:
            self._references[node] = self._constant(node.name, spaced, frozen=True)
        elif isinstance(value, torch.Tensor):
            (self._references[node],) = self._add_operation(node, [(value, True)])
        elif isinstance(value, list | tuple):
            used = {user.args[1] for user in node.users if user.users}
            self._references[node] = self._add_operation(
                node, [(v, i in used) for i, v in enumerate(value)]
            )
        elif not is_dropped(node):
            self._add_operation(node, [])

    def _add_operation(self, node: Any, results: Any) -> Any:
        op, named = operator_name(node.target), named_arguments(node)
        self.sorts |= op.startswith(("sort.", "topk.", "sunward.batched_nms"))
        labels: Json = {"layer": _layer(node)}
        labels["call"], labels["called"] = _call(node)
        if source := source_of(node):
            labels["source"] = source
        tensors = [(_as_tensor(value), used) for value, used in results if value is not None]
        try:
            refuse_opaque_types(node)
            self._note_draws(node, named)
            arguments = {name: self._argument(value) for name, value in named.items()}
            if op in FLOWS:
                op, arguments, labels["bodies"] = FLOWS[op](self, *node.args)
            shapes = [self._sizes.shape_of_result(op, y.shape) for y, _ in tensors]
        except InputError as error:
            raise UnsupportedError(f"{op!r} at {source or labels['layer']}: {error}") from None
        forms = [(y.dtype, shape, used) for (y, used), shape in zip(tensors, shapes, strict=True)]
        references = self._add_once(op, arguments | implied_arguments(node), forms, labels)
        for (y, used), shape, reference in zip(tensors, shapes, references, strict=True):
            if used:
                self._sizes.note_result(y.shape, shape, reference)
        return references

    def _add_once(self, op: str, arguments: Json, forms: Any, labels: Json) -> list[Json]:
        key = repr((op, arguments, forms, labels.get("bodies")))
        if key not in self._listed or not isinstance(self._paths, Fork):
            results = [self._listing.declare(t, shape, used=used) for t, shape, used in forms]
            self._listed[key] = self._listing.add_operation(op, arguments, results, **labels)
        return self._listed[key]

    def _note_draws(self, node: Any, named: dict[str, Any]) -> None:
        """Draws are numbered as a call meets them, which only a straight program fixes."""
        if is_random(node, named):
            self.is_random = True
            if isinstance(self._paths, Fork) or len(self._listed.maps) > 1:
                raise InputError(
                    "random numbers are not supported in a loop, or where a model branches on "
                    "data; draw them outside it, or pass them as an input"
                )

    def _argument(self, value: Any) -> Json:
        if isinstance(value, torch.fx.Node):
            return (
                self._references[value]
                if value in self._references
                else self._argument(value.meta.get("val"))
            )
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return self._sizes.write(value.node.expr)
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, complex):
            return self._listing.add_constant(
                "", torch.tensor(value, dtype=torch.complex128), frozen=True
            )
        if isinstance(value, float):
            return number(value)
        return value if value is None or isinstance(value, int | str) else str(value)
