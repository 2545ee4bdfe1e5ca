"""Follows a call of a PyTorch model, for what its exported graph does not say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from sunward._arrays import as_numpy
from sunward._layouts import Layout, Sizes, formula, storage_of

_STRIDE_QUERIES = {"stride", "is_contiguous", "storage_offset", "dim_order"}
_QUERIES = {
    *_STRIDE_QUERIES,
    *("__get__", "__len__", "__hash__", "size", "dim", "ndimension", "numel", "nelement"),
    *("is_floating_point", "is_complex", "element_size", "get_device", "data_ptr"),
}
# They give a view where the strides allow one, and otherwise a copy.
_MAY_COPY = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_CASTS = {"to", "cpu", "cuda", "float", "double", "half", "bfloat16"}  # Likewise, given a format.
_FIRST_IS_DATA = {"to", "type_as", "view_as", "expand_as", "reshape_as"}
_IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__"}
_RESHAPES_IN_PLACE = {"t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_"}
_DATA = torch._C.TensorBase.data


def _tensors_in(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(tree, lambda x: found.append(x) if isinstance(x, torch.Tensor) else None)
    return found


def _version(tensor: Any) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


@dataclass
class _Memory:
    """What is in a storage."""

    sources: int = 0  # A bit for each source that its values depend on.
    digest: int = 0  # Equal for values that were computed alike.


class _Call(NamedTuple):
    function: Any
    name: str
    arguments: tuple[Any, Any]
    operands: list[Any]  # The tensors whose values it takes.
    written: list[Any]
    results: list[Any]


class _Flow(TorchFunctionMode):  # type: ignore[misc]
    """Knows which sources each tensor depends on. `read` has those whose values were used."""

    def __init__(self) -> None:
        super().__init__()
        self._memory: Any = WeakIdKeyDictionary()
        self.read = 0

    def memory_of(self, tensor: Any) -> _Memory:
        return self._memory.setdefault(storage_of(tensor), _Memory())  # type: ignore[no-any-return]

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "").partition(".")[0]
        with torch._C.DisableTorchFunction():
            operands = _tensors_in((args, kwargs))
            versions = list(map(_version, operands))
        result = function(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            results = _tensors_in(result)
            if name in _QUERIES and not results:
                return result
            written = [x for x, v in zip(operands, versions, strict=True) if _version(x) != v]
            in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
            if in_place and versions[:1] == [None]:  # An inference tensor counts no versions.
                written.append(operands[0])
            if name in _FIRST_IS_DATA:
                operands = operands[:1]
            elif name.startswith("new_") or name.endswith("_like"):
                operands = operands[1:]
            self._record(_Call(function, name, (args, kwargs), operands, written, results))
        return result

    def _record(self, call: _Call) -> None:
        sources = 0
        for tensor in call.operands:
            sources |= self.memory_of(tensor).sources
        self.read |= sources
        for tensor in self._filled(call):
            self.memory_of(tensor).sources |= sources

    def _filled(self, call: _Call) -> list[Any]:
        """The tensors that got new values, which a view does not."""
        old = {id(storage_of(x)) for x in call.operands}
        return [*call.written, *(y for y in call.results if id(storage_of(y)) not in old)]


class Provenance(_Flow):
    """For real tensors: two that have one digest are equal whatever the sources' values."""

    def add_source(self, tensor: Any, name: str, bit: int) -> Any:
        self._memory[storage_of(tensor)] = _Memory(bit, hash(name))
        return tensor

    def digest(self, value: Any) -> int:
        if not isinstance(value, torch.Tensor):
            return hash(value.tobytes() if hasattr(value, "tobytes") else repr(value))
        memory = self.memory_of(value)
        if not memory.digest:  # It was made out of sight, as by torch.from_numpy.
            memory.digest = hash(as_numpy(value).tobytes())
        return hash((memory.digest, Layout.of(value), value.dtype))

    def _record(self, call: _Call) -> None:
        described = map_aggregate(call.arguments, self.digest)
        for place, tensor in enumerate(self._filled(call)):
            self.memory_of(tensor).digest = hash((call.name, repr(described), place))
        super()._record(call)


class _Shaped(NamedTuple):
    shape: tuple[Any, ...]
    dtype: Any


@dataclass(frozen=True)
class _Operand:
    """An argument of a view's call: the viewed tensor, or another that gives its shape."""

    other: _Shaped | None


class ViewStep(NamedTuple):
    """A call that gave a view, or may have."""

    function: Callable[..., Any]
    arguments: Any
    place: int

    def replay(self, tensor: Any, sizes: Sizes) -> Any:
        def real(value: Any) -> Any:
            if not isinstance(value, _Operand):
                return sizes(value)
            if value.other is None:
                return tensor
            blank = tensor.new_empty((), dtype=value.other.dtype)
            return blank.expand(list(map(sizes, value.other.shape)))

        args, kwargs = map_aggregate(self.arguments, real)
        return _tensors_in(self.function(*args, **kwargs))[self.place]


@dataclass(frozen=True)
class Lineage:
    """How a tensor came from another by views, which is `source` if it is one.

    Tensors of one family share memory for some strides. Those of one side do for all.
    """

    source: int | None = None
    steps: tuple[ViewStep, ...] = ()
    side: object = field(default_factory=object)
    written_sides: set[object] = field(default_factory=set)  # The family's.


class Effects(_Flow):
    """For a traced call. The sources are its inputs and the tensors that the model holds."""

    def __init__(self, sources: Sequence[Any]) -> None:
        super().__init__()
        self._lineages: Any = WeakIdKeyDictionary()
        self._moved: Any = WeakIdKeyDictionary()
        self._storages = list(map(storage_of, sources))
        self.written: set[int] = set()
        self.depends_on_strides = self.depends_on_offsets = False
        for i, tensor in enumerate(sources):
            self.memory_of(tensor).sources |= 1 << i
            self._lineages[tensor] = Lineage(i)

    def current(self, value: Any) -> Any:
        """What `value.data` was last set to, which export would not notice, or else itself."""
        return self._moved.get(value, value) if isinstance(value, torch.Tensor) else value

    def lineage(self, tensor: Any) -> Lineage:
        return self._lineages.setdefault(tensor, Lineage())  # type: ignore[no-any-return]

    def viewed(self, tensor: Any) -> int | None:
        """The source of which the steps of its lineage, taken after the call, give this tensor."""
        lineage = self.lineage(tensor)
        if lineage.source is None:
            return None
        is_outdated = lineage.written_sides and self._is_copy(tensor, lineage.source)
        return None if is_outdated else lineage.source

    def observe(self, tensor: Any) -> None:
        """Notes that its values are seen now."""
        lineage = self.lineage(tensor)
        self.depends_on_strides |= bool(lineage.written_sides - {lineage.side})

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # It reads the bodies of torch.cond and the like.
            return function(*args, **kwargs or {})
        name = getattr(function, "__name__", "").partition(".")[0]
        if getattr(function, "__self__", None) is _DATA:
            if name == "__set__":
                return self._move(*args)
            function = torch.Tensor.detach  # Unlike `data`, it shares the count of versions.
        if self._moved:
            args, kwargs = torch.utils._pytree.tree_map(self.current, (args, kwargs))
        self.depends_on_strides |= name in _STRIDE_QUERIES or name.startswith("as_strided")
        self.depends_on_offsets |= name == "storage_offset" or name.startswith("as_strided")
        result = super().__torch_function__(function, _, args, kwargs)
        if args and (name in _MAY_COPY or (name in _CASTS and "memory_format" in (kwargs or ()))):
            return self._on_a_new_side(function, args, kwargs or {}, result)
        return result

    def _is_copy(self, tensor: Any, source: int) -> bool:
        return storage_of(tensor) is not self._storages[source]

    def _move(self, tensor: Any, data: Any) -> None:
        old, new = self.current(tensor), self.current(data)
        if storage_of(old) is not storage_of(new) or Layout.of(old) != Layout.of(new):
            self._moved[tensor] = super().__torch_function__(torch.Tensor.detach, (), (new,))

    def _on_a_new_side(self, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
        parent = self.lineage(args[0])
        if result.dtype != args[0].dtype:
            return result
        if result is args[0]:
            result = torch.ops.aten.alias(result)
        steps = self._steps(args[0], function, (args, kwargs), 0)
        self._lineages[result] = Lineage(parent.source, steps, object(), parent.written_sides)
        return result

    def _steps(self, parent: Any, function: Any, arguments: Any, place: int) -> Any:
        def described(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return formula(value)
            shaped = _Shaped(tuple(map(formula, value.shape)), value.dtype)
            return _Operand(None if value is parent else shaped)

        lineage = self.lineage(parent)
        if lineage.source is None:
            return ()
        return *lineage.steps, ViewStep(function, map_aggregate(arguments, described), place)

    def _record(self, call: _Call) -> None:
        super()._record(call)
        for tensor in call.operands:
            self.observe(tensor)
        for tensor in () if call.name in _RESHAPES_IN_PLACE else call.written:
            lineage = self.lineage(tensor)
            lineage.written_sides.add(lineage.side)
            if lineage.source is not None and not self._is_copy(tensor, lineage.source):
                self.written.add(lineage.source)
        for place, result in enumerate(call.results):
            parent = next((x for x in call.operands if storage_of(x) is storage_of(result)), None)
            is_new = not any(result is x for x in call.operands)
            if parent is not None and (is_new or call.name in _RESHAPES_IN_PLACE):
                old = self.lineage(parent)
                steps = self._steps(parent, call.function, call.arguments, place)
                self._lineages[result] = Lineage(old.source, steps, old.side, old.written_sides)
