"""One run of a function on deferred tensors, and its operator list."""

from collections.abc import Sequence
from typing import Any

import torch

from sunward._errors import InputError
from sunward._trace.deferred.lister import Lister
from sunward._trace.deferred.recorder import Recorder, TooLongError
from sunward._trace.deferred.tensors import Deferred, Memory
from sunward._trace.deferred.values import Call, Evaluator, Origin, Value, calls_behind
from sunward._trace.listing import LARGEST_COUNTED, Listing
from sunward._trace.pytorch_module import split
from sunward._trace.structure import Arguments, Flat

aten = torch.ops.aten

MOST_CALLS = 20_000
# The place of the positions among their arguments.
_GATHERS = {aten.embedding.default: 1, aten.index.Tensor: 1, aten.index_select.default: 2}
# They give their first argument with some elements changed.
_UPDATES = {
    aten.clone.default,
    aten.index_add.default,
    aten.index_copy.default,
    aten.index_put.default,
    aten.scatter.src,
    aten.scatter_add.default,
    aten.slice_scatter.default,
    aten.view.default,
}


class Run:
    """`arguments` may have deferred tensors, which a Drawer made."""

    def __init__(self, function: Any, arguments: Arguments, evaluate: Evaluator) -> None:
        self._recorder = recorder = Recorder(evaluate, MOST_CALLS)
        self.names = list(arguments.flat.arrays)
        with torch.inference_mode():
            tensors = list(map(self._input, arguments.flat.arrays.values(), range(len(self.names))))
        self.inputs = [tensor.memory.value for tensor in tensors]
        call = arguments.with_arrays(tensors)
        self.result: Flat | None = None  # Unless it took too many calls.
        with recorder.following():
            try:
                self.result = Flat(function(*call.args, **call.kwargs), split)
            except TooLongError as error:
                self._unfinished = error.unread
        given = self.result.arrays if self.result else {}
        self._returned = {name or "output": recorder.deferred(y) for name, y in given.items()}
        self._updates = {
            place: tensor.memory.value
            for place, tensor in enumerate(tensors)
            if tensor.memory.value is not self.inputs[place]
        }

    def _input(self, tensor: Any, place: int) -> Deferred:
        given = self._recorder.deferred(tensor)
        source = self._recorder.value_of(given)
        # Not one of the program's calls, which would make one input of two that are made alike.
        call = Call(aten.alias.default, (source,), {}, Origin("input", "input", ""), [source])
        is_float = source.dtype.is_floating_point
        value = Value(source.shape, source.dtype, call, None, frozenset([place]), is_float)
        call.results.append(value)
        return Deferred.of(given.form, Memory(value))

    @property
    def questions(self) -> dict[Value, Origin]:
        return self._recorder.questions

    def fixed_inputs(self) -> list[int]:
        """Those that decide what it does, with no help from floats."""
        return sorted({i for value in self.questions if not value.is_drawn for i in value.inputs})

    def list_to_count(self, listing: Listing, declared: Sequence[Value]) -> None:
        """`declared` are the outputs that it would have given, if it took too many calls."""
        lister = self._lister(listing)
        if self.result is None:
            self._list_unfinished(lister, listing, declared)
            return
        outputs = {
            f"{name}.{i}" if i else name: part
            for name, tensor in self._returned.items()
            for i, part in enumerate(self._new_parts(self._stored(tensor)))
        }
        updates = dict(self._updates)
        for value in outputs.values():
            if (place := self._updated_input(value)) is not None:
                updates.setdefault(place, value)
        self._fix_positions(lister, [*outputs.values(), *updates.values()])
        self._list_outputs(lister, listing, outputs, updates)

    def list_to_compile(self, listing: Listing) -> None:
        """With checks that a call takes the same path."""
        if self.result is None:
            raise InputError(
                f"its loops call PyTorch over {MOST_CALLS} times, which is past the limit; "
                "use smaller sizes"
            )
        lister = self._lister(listing, checks=True)
        for value, origin in self.questions.items():
            if not value.is_drawn:
                continue
            if value.dtype != torch.bool or value.numel != 1:
                raise InputError(
                    f"the sizes or the steps at {origin.source} depend on the values of floats, "
                    "which is not supported; compute with masks, or pass the choices as integers"
                )
            lister.add_calls([value])
            message = f"the branch at {origin.source} goes another way than when it was compiled"
            lister.require(lister.reference(value), value, message)
        outputs = {name: self._recorder.value_of(y) for name, y in self._returned.items()}
        self._list_outputs(lister, listing, outputs, self._updates)
        if lister.is_random:
            raise InputError(
                "it both reads its inputs in Python and draws random numbers, which is not "
                "supported; pass the numbers as an input"
            )

    def _lister(self, listing: Listing, *, checks: bool = False) -> Lister:
        lister = Lister(listing)
        references = list(map(lister.add_input, self.names, self.inputs))
        for place in self.fixed_inputs():
            name, value = self.names[place], self.inputs[place]
            self._recorder.evaluate(value)
            lister.fix(value)
            if checks:
                message = f"{name!r} has other values than those that it was compiled for"
                lister.require(references[place], value, message)
        return lister

    def _list_outputs(
        self, lister: Lister, listing: Listing, outputs: dict[str, Value], updates: dict[int, Value]
    ) -> None:
        lister.add_calls([*outputs.values(), *updates.values()])
        for name, value in outputs.items():
            listing.add_output(name, lister.reference(value))
        for place, value in updates.items():
            listing.add_output(f"{self.names[place]}.next", lister.reference(value), updates=place)

    def _list_unfinished(self, lister: Lister, listing: Listing, declared: Sequence[Value]) -> None:
        """The rest is one operator that is left out, and that needs all the work so far."""
        self._fix_positions(lister, self._unfinished)
        lister.add_calls(self._unfinished)
        results = listing.add_operation(
            "the remaining calls",
            {"operands": list(map(lister.reference, self._unfinished))},
            [listing.declare(value.dtype, value.shape) for value in declared],
            layer="loops",
            source=self._recorder.program.origin.source,
            why=f"only the first {MOST_CALLS} are followed",
        )
        for place, result in enumerate(results):
            listing.add_output(str(place), result)

    def _fix_positions(self, lister: Lister, results: list[Value]) -> None:
        """A gather at known positions counts its distinct rows, and any other counts one."""
        inputs = set(self.inputs)
        for call in calls_behind(results, lambda call: set(call.operands) - inputs):
            if call.op not in _GATHERS:
                continue
            given = call.args[_GATHERS[call.op]]
            for value in given if isinstance(given, tuple) else [given]:
                if value and value.inputs and not value.is_drawn and value.numel <= LARGEST_COUNTED:
                    self._recorder.evaluate(value)
                    lister.fix(value)

    def _stored(self, tensor: Deferred) -> Value:
        """A result that repeats its elements by strides needs only those that are behind it."""
        value = self._recorder.value_of(tensor)
        return min(value, tensor.memory.value, key=lambda own: own.numel)

    def _new_parts(self, value: Value) -> list[Value]:
        """An input that is returned with more appended is a cache, which can grow where it lies."""
        if value.call is None or value.call.op is not aten.cat.default:
            return [value]
        first, *rest = value.call.operands
        return rest if rest and first in self.inputs and first.dtype == value.dtype else [value]

    def _updated_input(self, value: Value) -> int | None:
        """The position of the input that this is a copy of, with some elements changed."""
        base, has_changes = value, False
        while base not in self.inputs and (call := base.call) is not None:
            is_slice = call.op is aten.slice.Tensor and has_changes
            if call.op is aten.cat.default:  # As a write to a slice is kept.
                ends = call.operands[0], call.operands[-1]
                base = next((x for x in ends if x.call and x.call.op is aten.slice.Tensor), ends[0])
            elif call.op in _UPDATES or is_slice:
                base = call.operands[0]
            else:
                return None
            has_changes |= call.op not in (aten.clone.default, aten.view.default)
        is_same = (base.shape, base.dtype) == (value.shape, value.dtype)
        return self.inputs.index(base) if has_changes and is_same and base in self.inputs else None
