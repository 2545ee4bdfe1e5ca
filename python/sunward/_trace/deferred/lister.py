"""Lists the operators of a followed function."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import torch

from sunward._trace.aten_operators import evenly_spaced, implied_arguments, is_random, operator_name
from sunward._trace.deferred.rules import FP4_PAIRS
from sunward._trace.deferred.values import Call, Value, calls_behind, mapped
from sunward._trace.listing import Json, Listing, number


class Lister:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._references: dict[Value, Json] = {}
        self._graph = torch.fx.Graph()
        self.is_random = False

    def add_input(self, name: str, value: Value) -> Json:
        self._references[value] = self._listing.add_input(name, value.dtype, value.shape)
        return self._references[value]

    def fix(self, value: Value, name: str = "") -> None:
        """From now on it is the constant that it was evaluated to."""
        self._references[value] = self._constant(name, value.data)

    def require(self, reference: Json, value: Value, message: str) -> None:
        """Makes a call fail unless that tensor has the elements of `value`."""
        labels = {"layer": "check", "call": "check", "called": "check"}
        arguments = {"self": reference, "other": self._constant("", value.data)}
        arguments["promoted"] = self._listing.declare(value.dtype, (), used=False)["type"]
        flags = [self._listing.declare(torch.bool, value.shape)]
        (equal,) = self._listing.add_operation("eq.Tensor", arguments, flags, **labels)
        assertion = {"self": equal, "assert_msg": message}
        self._listing.add_operation("_assert_async.msg", assertion, [], **labels)

    def add_calls(self, values: Iterable[Value]) -> None:
        """Those that these values need."""

        def unlisted(some: Iterable[Value]) -> list[Value]:
            return [value for value in some if value not in self._references]

        wanted = unlisted(values)
        calls = calls_behind(wanted, lambda call: unlisted(call.operands))
        used = {*wanted, *(operand for call in calls for operand in call.operands)}
        for call in calls:
            self._add_call(call, used)

    def reference(self, value: Value) -> Json:
        if value not in self._references:
            self.fix(value)
        return self._references[value]

    def _constant(self, name: str, data: Any) -> Json:
        array = data.numpy().astype(ml_dtypes.float4_e2m1fn) if data is FP4_PAIRS else data
        return self._listing.add_constant(name, array, frozen=True)

    def _add_call(self, call: Call, used: set[Value]) -> None:
        node = self._node_of(call)
        if (spaced := evenly_spaced(node)) is not None:
            self._references[call.results[0]] = self._constant(call.origin.name, spaced)
            return
        schema = call.op._schema.arguments
        given = dict(zip((a.name for a in schema), call.args, strict=False)) | call.kwargs
        named = {a.name: given.get(a.name, a.default_value) for a in schema}
        self.is_random |= is_random(node, named)
        name, called, source = call.origin
        references = self._listing.add_operation(
            operator_name(call.op),
            {key: self._argument(value) for key, value in named.items()} | implied_arguments(node),
            [self._listing.declare(x.dtype, x.shape, used=x in used) for x in call.results],
            layer=name,
            call=name,
            called=called,
            source=source,
        )
        for result, reference in zip(call.results, references, strict=True):
            if reference is not None:
                self._references.setdefault(result, reference)

    def _node_of(self, call: Call) -> Any:
        """The call as export would have it, which is what the rules for operators take."""

        def node(value: Value, target: Any = "operand", args: Any = (), kwargs: Any = None) -> Any:
            kind = "placeholder" if isinstance(target, str) else "call_function"
            made = torch.fx.Node(self._graph, "node", kind, target, args, kwargs or {})
            made.meta["val"] = torch.empty(value.shape, dtype=value.dtype, device="meta")
            return made

        return node(call.results[0], call.op, *mapped((call.args, call.kwargs), Value, node))

    def _argument(self, value: Any) -> Json:
        if isinstance(value, Value):
            return self.reference(value)
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, complex):
            return self._constant("", torch.tensor(value, dtype=torch.complex128))
        if isinstance(value, float):
            return number(value)
        return value if value is None or isinstance(value, int | str) else str(value)
