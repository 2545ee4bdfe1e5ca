"""A run of a graph's nodes that becomes one artifact, when it is first called."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.nn.attention import SDPBackend, sdpa_kernel

from sunward import _core, _cuda
from sunward._arrays import Array, as_numpy, to_torch
from sunward._errors import Error
from sunward._fx.lister import MOST_RESERVED_BYTES, Lister, stored_shape, values_in
from sunward._fx.lowering import operands_of
from sunward._fx.ranges import Ranges, Symbols
from sunward._fx.session import Session
from sunward._fx.values import Form, name_of, tensors_in, value_of
from sunward._fx.weights import PackedWeights
from sunward._left import Left
from sunward._trace.aten import source_of
from sunward._trace.examples import Examples
from sunward._trace.pytorch import without_traces
from sunward._trace.pytorch_fp64 import InFp64
from sunward._trace.pytorch_oracle import as_traced

_MOST_ALLOCATED_BYTES = 1 << 28  # For one tensor, where the whole workspace takes memory.


@dataclass
class Section:
    """Nodes of a graph in their order, and what crosses their border."""

    nodes: list[Node]
    lowered: Mapping[Node, Graph]
    tensors: list[Node]  # Its inputs, with the weights last.
    weight_count: int
    numbers: list[Node]  # Its other inputs.
    outputs: list[Node]
    device: Any

    @cached_property
    def input_forms(self) -> list[Form]:
        return [Form.of(value_of(node)) for node in self.tensors]

    @cached_property
    def output_forms(self) -> list[Form]:
        return [Form.of(value_of(node)) for node in self.outputs]

    @cached_property
    def values(self) -> list[Any]:
        distinct = dict.fromkeys(self.lowered[n] for n in self.nodes if n in self.lowered)
        return [value for graph in distinct for value in values_in(graph)]

    @cached_property
    def symbols(self) -> Symbols:
        pairs = zip(self.tensors, self.input_forms, strict=True)
        inputs = list(map(value_of, self.tensors))
        return Symbols([stored_shape(value_of(x), form) for x, form in pairs], inputs + self.values)

    @cached_property
    def in_pytorch(self) -> Callable[..., Any]:
        """It takes the tensors and then the numbers."""
        graph = Graph()
        known = {x: graph.placeholder(x.name) for x in (*self.tensors, *self.numbers)}
        for node in self.nodes:
            known[node] = graph.node_copy(node, known.__getitem__)
        graph.output([known[node] for node in self.outputs])
        forward: Callable[..., Any] = GraphModule({}, graph).forward
        return forward

    def has_convolutions(self) -> bool:
        calls = (
            call for node in self.nodes if node in self.lowered for call in self.lowered[node].nodes
        )
        return any(call.target is torch.ops.aten.convolution.default for call in calls)

    def list_in(self, lister: Lister, constants: Mapping[int, Any]) -> None:
        """`constants` has the tensors that become part of the artifact, by their positions."""
        for symbol in self.symbols.loose:
            lister.add_size(symbol)
        known: dict[Node, Any] = {}
        for i, (node, form) in enumerate(zip(self.tensors, self.input_forms, strict=True)):
            if i in constants:
                known[node] = lister.listing.add_constant(node.name, constants[i].detach())
            else:
                known[node] = lister.add_input(node.name, value_of(node), form)
        for node in self.nodes:
            if node.target is getitem and node not in self.lowered:
                known[node] = known[node.args[0]].get(node.args[1])
                continue
            labels = {"layer": node.name, "call": node.name, "called": name_of(node)}
            results = lister.add_calls(
                self.lowered[node], [known[x] for x in operands_of(node)], labels
            )
            known[node] = results[0] if torch.is_tensor(value_of(node)) else results
        for node, form in zip(self.outputs, self.output_forms, strict=True):
            lister.add_output(node.name, known[node], value_of(node), form.order)


class _Oracle:
    """A section in PyTorch, as a function of its artifact's inputs."""

    name = "PyTorch"

    def __init__(self, section: Section, inputs: Sequence[Any], given: Sequence[int]) -> None:
        self._section, self._inputs, self._given = section, inputs, given
        self.survives_refusals = section.device.type == "cpu"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._results(self._section.in_pytorch(*self._arguments(inputs)))

    def run_in_fp64(self, inputs: Sequence[Array]) -> list[Array]:
        arguments = self._arguments(inputs)
        with sdpa_kernel(SDPBackend.MATH), InFp64() as mode:
            outputs = self._section.in_pytorch(*arguments)
        return self._results(mode.widened(outputs))

    def _arguments(self, inputs: Sequence[Array]) -> list[Any]:
        section, arguments = self._section, list(self._inputs)
        for i, array in zip(self._given, inputs[len(section.symbols.loose) :], strict=True):
            if i < len(section.tensors) - section.weight_count:
                stored = to_torch(array).to(section.device)
                arguments[i] = stored.permute(section.input_forms[i].inverse()).expand_as(
                    arguments[i]
                )
        return arguments

    def _results(self, outputs: Sequence[Any]) -> list[Array]:
        pairs = zip(outputs, self._section.output_forms, strict=True)
        return [as_numpy(y.permute(form.order)) for y, form in pairs]


def _identity(lister: Lister) -> str:
    """Equal for operator lists that compute the same, whatever their layers are called."""
    listed = lister.listing.json
    inputs = [(x["type"], x["shape"]) for x in listed["inputs"]]
    calls = [(x["op"], x["arguments"], x["results"]) for x in listed["operations"]]
    constants = [(x["type"], x["shape"], x["value"]) for x in listed["constants"]]
    data = _core.fingerprints([to_torch(bits) for bits, _ in lister.listing.buffers])
    outputs = [x["value"] for x in listed["outputs"]]
    return json.dumps([listed["symbols"], inputs, calls, constants, data, outputs])


class _Variant:
    """A section's artifact for some ranges, and with some weights inside it."""

    artifact: _core.Artifact

    def __init__(self, section: Section, ranges: Ranges, packed: Sequence[int]) -> None:
        self.ranges = ranges
        self.given = sorted({*range(len(section.tensors))} - {*packed})
        self._device = section.device
        self._is_on_cpu = section.device.type == "cpu"
        self._shifts = list(map(ranges.shift, section.symbols.loose))
        forms = enumerate(section.input_forms)
        self._packings = [(i, f.pack) for i, f in forms if not f.is_plain() and i not in packed]
        self._has_packed = bool(packed)
        self._is_plain = not (packed or self._shifts or self._packings)
        forms = enumerate(section.output_forms)
        self._unpackings = [(i, f.inverse()) for i, f in forms if list(f.order) != sorted(f.order)]

    def inputs_of(self, tensors: tuple[Any, ...], sizes: Sequence[int]) -> tuple[Any, ...]:
        own = list(tensors)
        for i, pack in self._packings:
            own[i] = pack(own[i])
        blanks = [
            torch.empty(size + shift, 0, dtype=torch.uint8, device=self._device)
            for size, shift in zip(sizes, self._shifts, strict=True)
        ]
        return *blanks, *(map(own.__getitem__, self.given) if self._has_packed else own)

    def run(self, tensors: tuple[Any, ...], sizes: Sequence[int]) -> list[Any]:
        inputs = tensors if self._is_plain else self.inputs_of(tensors, sizes)
        outputs = self.artifact.run_tensors(inputs, True) if self._is_on_cpu else None
        if outputs is None:
            outputs = self._run_unusual(inputs)
        for i, inverse in self._unpackings:
            outputs[i] = outputs[i].permute(inverse)
        return outputs

    def _run_unusual(self, inputs: tuple[Any, ...]) -> list[Any]:
        """A PyTorch kernel may have given other strides than its fake did."""
        if not self._is_on_cpu:
            return _cuda.run(self.artifact, [x.detach() for x in inputs])
        dense = (x if x.is_contiguous() else x.contiguous() for x in inputs)
        aligned = tuple(x.clone() if x.data_ptr() % x.element_size() else x for x in dense)
        if (outputs := self.artifact.run_tensors(aligned, True)) is None:
            raise Error("an input is no plain tensor")
        return outputs


class Piece:
    """It writes to no input, so PyTorch can always start afresh, and raise its own error."""

    def __init__(self, section: Section, session: Session, *, packs_weights: bool) -> None:
        self._section, self._session = section, session
        self._weights = PackedWeights(
            self._worth_packing() if packs_weights else [], trusts_versions=session.is_frozen
        )
        self._variant: _Variant | None = None
        self._calls: list[dict[Any, int]] = []  # The sizes at which it was compiled.
        self._is_refused = False
        self._lock = threading.Lock()
        session.waiting += 1

    def _worth_packing(self) -> list[int]:
        """A check of a matrix would take as long as the product that reads it in place. But a
        convolution does less work with weights that it has transformed."""
        section = self._section
        places = range(len(section.tensors) - section.weight_count, len(section.tensors))
        if self._session.is_frozen:
            return list(places)
        if section.device.type != "cpu" or not section.has_convolutions():
            return []
        return [i for i in places if value_of(section.tensors[i]).ndim != 2]

    def run(
        self, tensors: tuple[Any, ...], numbers: tuple[Any, ...], sizes: tuple[int, ...]
    ) -> Any:
        """`sizes` has the values of the section's loose symbols."""
        if self._weights.places:
            self._forget_if_stale(tensors)
        if (variant := self._variant) is not None:
            try:
                return variant.run(tensors, sizes)
            except Exception:  # Such as for a size past its range.
                pass
        return self._run_slowly(tensors, numbers, sizes)

    def _forget_if_stale(self, tensors: tuple[Any, ...]) -> None:
        with self._lock:
            if self._weights.release_changed(tensors):
                self._variant = None

    def _run_slowly(self, tensors: tuple[Any, ...], numbers: Any, sizes: Any) -> Any:
        section = self._section
        shapes = [stored_shape(*pair) for pair in zip(tensors, section.input_forms, strict=True)]
        call = {symbol: shapes[i][dim] for symbol, (i, dim) in section.symbols.places.items()}
        if self._is_refused or 0 in call.values():  # No range takes in an empty tensor.
            return section.in_pytorch(*tensors, *numbers)
        call |= dict(zip(section.symbols.loose, sizes, strict=True))
        variant = None
        try:
            with self._lock:
                if self._variant is None or not self._variant.ranges.cover(call):
                    self._variant = self._compile(tensors, numbers, call)
                variant = self._variant
            return variant.run(tensors, sizes)
        except Exception as error:
            reason = str(error) if isinstance(error, Error) else repr(error)
        # If the inputs are at fault, PyTorch raises its own error, and the next call tries again.
        outputs = section.in_pytorch(*tensors, *numbers)
        self._give_up(reason, for_good=variant is None)
        return outputs

    def _give_up(self, reason: str, *, for_good: bool) -> None:
        if for_good:
            self._is_refused, self._weights.places = True, []
        first = self._section.nodes[0]
        what = f"{name_of(first)} and what follows"
        if (left := Left(what, source_of(first) or first.name, reason)) not in self._session.left[
            -1:
        ]:
            self._session.left.append(left)
        self._session.warn()

    def _compile(self, tensors: tuple[Any, ...], numbers: Any, call: dict[Any, int]) -> _Variant:
        section, session = self._section, self._session
        variant = _Variant(section, self._ranges_for(tensors, call), self._weights.places)
        lister = Lister(variant.ranges)
        section.list_in(lister, {i: tensors[i] for i in self._weights.places})
        if (identity := _identity(lister)) not in session.artifacts:
            with ExitStack() as modes:
                modes.enter_context(torch.no_grad())
                if section.device.type == "cuda":
                    modes.enter_context(torch.cuda.device(section.device))
                inputs = variant.inputs_of(tensors, [call[s] for s in section.symbols.loose])
                weights = section.weight_count - len(self._weights.places)
                oracle = _Oracle(section, [*tensors, *numbers], variant.given)
                _add_examples(lister, oracle, inputs, weights)
                session.artifacts[identity] = session.build(
                    lister.request(), section.device, weights
                )
        variant.artifact = session.artifacts[identity]
        session.waiting -= not self._calls
        self._calls.append(call)
        return variant

    def _ranges_for(self, tensors: Sequence[Any], call: dict[Any, int]) -> Ranges:
        section, session = self._section, self._session
        kinds = {s: (tensors[i].shape, dim) for s, (i, dim) in section.symbols.places.items()}
        ranges = Ranges(section.symbols, [*self._calls, call], kinds)
        is_reserved = session.target_for(section.device) == "cpu" and not session.tunes
        most_bytes = MOST_RESERVED_BYTES if is_reserved else _MOST_ALLOCATED_BYTES
        ranges.fit(tensors_in(section.values), most_bytes)
        return ranges


def _add_examples(lister: Lister, oracle: _Oracle, inputs: Sequence[Any], weights: int) -> None:
    arrays = [as_numpy(x.detach()) for x in inputs]
    first_weight = len(arrays) - weights
    with as_traced(), without_traces(inputs):
        Examples(lister.listing, oracle).add_all(arrays[:first_weight], arrays[first_weight:])
