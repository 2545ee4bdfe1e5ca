"""Lists the operators of an exported PyTorch program."""

import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from sunward._errors import InputError, UnsupportedError
from sunward._trace.aten_operators import (
    evenly_spaced,
    implied_arguments,
    is_dropped,
    is_random,
    operator_name,
    refuse_opaque_types,
)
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


class ProgramLister:
    """`formula` writes one of the program's sizes. `holdings` knows the model's own tensors."""

    def __init__(
        self, program: Any, listing: Listing, formula: Callable[[Any], Json], holdings: Holdings
    ) -> None:
        self._program = program
        self._listing = listing
        self._formula = formula
        self._holdings = holdings
        self._references: dict[Any, Json] = {}
        self._input_places: dict[str, int] = {}
        # The keys of held tensors: those that are updated, which become inputs, and the others.
        self.states: list[str] = []
        self.weights: list[str] = []
        self.held: list[Any] = []  # Copies of the states, which a call of the module updates.
        self.updated: list[int] = []  # The positions of the inputs that it updates.
        self.is_random = False

    def add_all(self, input_names: list[str], output_names: list[str]) -> None:
        self._add_inputs(input_names)
        for node in self._program.graph.nodes:
            if node.op == "call_function":
                self._add_call(node)
        self._add_outputs(output_names)

    def _add_inputs(self, names: list[str]) -> None:
        signature = self._program.graph_signature
        nodes = {node.name: node for node in self._program.graph.find_nodes(op="placeholder")}
        for name, argument in zip(names, signature.user_inputs, strict=True):
            self._add_input(name, argument, nodes[argument])
        tensors = {**self._program.state_dict, **self._program.constants}
        changed = {spec.target for spec in signature.output_specs}
        by_memory: dict[Any, Json] = {}
        for spec in signature.input_specs:
            node = nodes[spec.arg.name]
            if spec.kind == InputKind.USER_INPUT or not (node.users or spec.target in changed):
                continue
            tensor, name = tensors[spec.target].detach(), spec.target.removeprefix("model.")
            held = self._holdings.held.get(spec.target)
            name = held.name if held else name
            if spec.target in changed:
                if not held:
                    raise InputError(f"the model updates {name!r}; make that a buffer of a module")
                self.states.append(spec.target)
                self.held.append(self._holdings.private(spec.target))
                self._add_input(name, spec.target, node)
                continue
            if held:
                self.weights.append(spec.target)
            # Tied weights are one constant.
            key = (
                tensor.untyped_storage()._cdata,
                tensor.storage_offset(),
                tensor.shape,
                tensor.stride(),
                tensor.dtype,
            )
            if key not in by_memory:
                trains = spec.kind == InputKind.PARAMETER and tensors[spec.target].requires_grad
                by_memory[key] = self._listing.add_constant(
                    name, tensor, has_data=not tensor.is_meta, frozen=not trains
                )
            self._references[node] = by_memory[key]

    def _add_input(self, name: str, target: str, node: Any) -> None:
        value = node.meta["val"]
        self._input_places[target] = len(self._input_places)
        self._references[node] = self._listing.add_input(
            name, value.dtype, self._argument(value.shape)
        )

    def _add_call(self, node: Any) -> None:
        value = node.meta.get("val")
        if node.target is operator.getitem:
            results = self._references.get(node.args[0])
            self._references[node] = results[node.args[1]] if results else None
        elif (spaced := evenly_spaced(node)) is not None:
            self._references[node] = self._listing.add_constant(node.name, spaced, frozen=True)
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
        named = named_arguments(node)
        labels: Json = {"layer": _layer(node)}
        self.is_random |= is_random(node, named)
        labels["call"], labels["called"] = _call(node)
        if source := source_of(node):
            labels["source"] = source
        try:
            refuse_opaque_types(node)
            arguments = {name: self._argument(value) for name, value in named.items()}
            declared = [
                self._listing.declare(v.dtype, self._argument(v.shape), used=used)
                for v, used in results
                if isinstance(v, torch.Tensor)
            ]
        except InputError as error:
            raise UnsupportedError(
                f"{operator_name(node.target)!r} at {source or labels['layer']}: {error}"
            ) from None
        arguments |= implied_arguments(node)
        return self._listing.add_operation(
            operator_name(node.target), arguments, declared, **labels
        )

    def _argument(self, value: Any) -> Json:
        if isinstance(value, torch.fx.Node):
            return (
                self._references[value]
                if value in self._references
                else self._argument(value.meta.get("val"))
            )
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return self._formula(value.node.expr)
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, complex):
            return self._listing.add_constant(
                "", torch.tensor(value, dtype=torch.complex128), frozen=True
            )
        if isinstance(value, float):
            return number(value)
        return value if value is None or isinstance(value, int | str) else str(value)

    def _add_outputs(self, names: list[str]) -> None:
        (nodes,) = self._program.graph.output_node().args
        pairs = list(zip(self._program.graph_signature.output_specs, nodes, strict=True))
        results = [node for spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT]
        for name, node in zip(names, results, strict=True):
            self._listing.add_output(name, self._references[node])
        for spec, node in pairs:
            if spec.target in self._input_places:
                self.updated.append(place := self._input_places[spec.target])
                name = self._listing.json["inputs"][place]["name"] + ".next"
                self._listing.add_output(name, self._references[node], updates=place)
