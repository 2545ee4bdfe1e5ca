"""A PyTorch model as a module from tensors to tensors, which export always takes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import (
    free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)
from torch.utils import _pytree as pytree

from sunward._errors import InputError, UnsupportedError
from sunward._layouts import SharedMemory, formula, sharing_memory, storage_of
from sunward._trace.aten_numbers import is_from_data
from sunward._trace.data_branches import Script
from sunward._trace.listing import Request
from sunward._trace.python_state import Path, Snapshot, name_of, read, roots_of, unreproducible
from sunward._trace.pytorch_effects import Effects, ViewStep
from sunward._trace.pytorch_state import (
    Change,
    Holdings,
    State,
    TraceAgainError,
    is_registered,
    like,
)
from sunward._trace.stand_ins import StandIns
from sunward._trace.structure import Arguments, Flat


def split(tree: Any) -> tuple[Any, Callable[[list[Any]], Any]]:
    leaves, structure = pytree.tree_flatten_with_path(tree)
    return leaves, structure.unflatten


class Store(NamedTuple):
    """Where a call leaves results that no later call reads, such as an attention map."""

    path: Path
    value: Flat
    kept: int  # As in State. Past the path's length, the container there is filled again.


class View(NamedTuple):
    """A result that is a view of an input, given by its position, or of a held tensor, by key."""

    source: int | str
    steps: tuple[ViewStep, ...]


@dataclass
class Plan:
    """What a call does that its graph does not say.

    Its results are the outputs' tensors, then the stores', then the new values of `replaced`.
    """

    outputs: Flat
    stores: list[Store] = field(default_factory=list)
    replaced: dict[str, State] = field(default_factory=dict)
    written: set[int | str] = field(default_factory=set)
    views: dict[int, View] = field(default_factory=dict)
    shared: list[SharedMemory] = field(default_factory=list)
    symbols: dict[Any, tuple[int, int]] = field(default_factory=dict)
    depends_on_strides: bool = False
    depends_on_offsets: bool = False
    left: dict[Path, Any] = field(default_factory=dict)  # Plain values or types, where it changes.

    def output_names(self) -> list[str]:
        names = [name or "output" for name in self.outputs.arrays]
        for store in self.stores:
            names += [f"{name_of(store.path)}.{name}".strip(".") for name in store.value.arrays]
        return names

    def outline(self) -> Any:
        """The part that is the same at all sizes, unless the model branches on them."""
        sources = {place: view.source for place, view in self.views.items()}
        others = {name: repr(value) for name, value in self.outputs.others.items()}
        return self.output_names(), others, self.replaced, self.written, sources

    def join(self, other: "Plan") -> None:
        """Makes it hold for another path that the data may take, too."""
        if (self.outline()[:3], self.left) != (other.outline()[:3], other.left):
            raise InputError(
                "the model branches on a tensor's data, and the sides return other kinds of "
                "things or leave other values in Python; make them alike, or use "
                "torch.compile(backend='sunward')"
            )
        if (self.views, self.shared) != (other.views, other.shared):
            raise UnsupportedError(
                "the model branches on a tensor's data, and a result shares memory with another "
                "tensor on one side only; clone it there, or use torch.compile(backend='sunward')"
            )
        self.written |= other.written
        self.depends_on_offsets |= other.depends_on_offsets


def _have_one_form(a: Any, b: Any) -> bool:
    if not (torch.is_tensor(a) and torch.is_tensor(b)):
        return False
    is_alike = (a.dtype, a.device, a.ndim) == (b.dtype, b.device, b.ndim)
    return is_alike and statically_known_true(sym_eq(tuple(a.shape), tuple(b.shape)))


def _metadata(tensor: Any) -> Any:
    return storage_of(tensor), tensor.shape, tensor.stride(), tensor.storage_offset()


def _kept(path: Path, before: Snapshot, after: Snapshot) -> int:
    prefixes = (path[:n] for n in range(1, len(path) + 1))
    are_kept = (before.values.get(p) is after.values.get(p) for p in prefixes)
    return next((n for n, is_kept in enumerate(are_kept, 1) if not is_kept), len(path) + 1)


class Runner:
    """Calls the model so that all it changes in tensors is in place, and nothing else lasts."""

    def __init__(self, model: Any, arguments: Arguments, request: Request, owner: Any) -> None:
        self.holdings = Holdings(roots_of(model, arguments.flat.others), owner)
        self.arguments = arguments
        self.request = request
        self.strides: list[Any] = []  # Those that the inputs are traced with, unless contiguous.
        self.plan: Any = None  # That of the first export.
        self.last_plan: Any = None
        self.changes: list[Path] = []  # What a call changes besides its tensors of state.
        self.script = Script()  # For the model's questions about its data.
        self.stand_ins = StandIns()
        self._was_run = False

    def call(self, model: Any, tensors: Sequence[Any]) -> Flat:
        snapshot, refuses = self.holdings.snapshot, not self.request.only_counted
        if refuses:
            snapshot.guard_iterators()
        call = self.arguments.with_arrays(tensors)
        advice = (
            "it may change its arguments only by writing into their tensors, so in place of a "
            "cache that grows, use one such as transformers' StaticCache"
        )
        with snapshot.unchanged(call.arguments, advice, refuses=refuses):
            return Flat(model(*call.args, **call.kwargs), split)

    def run(self, model: Any, tensors: Sequence[Any]) -> list[Any]:
        """With real tensors, as planned."""
        owned, plan = self.holdings.owned(), self.plan
        given = self.as_traced(tensors)
        with torch._C.DisableTorchFunction():  # Setting `.data` must not reach the user's tensors.
            lent = {key: like(tensor, tensor.detach()) for key, tensor in owned.items()}
        with self.holdings.lent(lent):
            before = None if self._was_run else Snapshot(self.holdings.roots)
            results = list(self.call(model, given).arrays.values())
            if before:  # Code may act otherwise when it is not being exported.
                self._note(before.changes_in(Snapshot(self.holdings.roots)), plan)
                self._was_run = True
            for store in plan.stores:
                results += Flat(read(self.holdings.roots, store.path), split).arrays.values()
            new = list(map(self.holdings.now, plan.replaced))
        for place, (tensor, copy) in enumerate(zip(tensors, given, strict=True)):
            if copy is not tensor and place in plan.written:
                tensor.copy_(copy)
        return _updating([owned[key] for key in plan.replaced], new, results)

    def trace(self, model: Any, tensors: Sequence[Any]) -> list[Any]:
        """With export's fake tensors. It makes the plan."""
        owned = self.holdings.owned()
        sources: dict[Any, Any] = dict(enumerate(tensors)) | owned
        metadata = list(map(_metadata, sources.values()))
        effects = Effects(list(sources.values()))
        with self.holdings.lent(owned):
            before = Snapshot(self.holdings.roots)
            with self.stand_ins.in_place(), effects:
                outputs = self.call(model, tensors)
            after = Snapshot(self.holdings.roots)
            planner = _Planner(self, effects, sources, before, after)
            if not self.request.only_counted:
                planner.refuse_changed_metadata(metadata)
            plan, results, new = planner.plan(outputs)
        self._note(planner.changes, plan)
        self.plan, self.last_plan = self.plan or plan, plan
        self.plan.depends_on_strides |= plan.depends_on_strides
        return _updating([owned[key] for key in plan.replaced], new, results)

    def as_traced(self, tensors: Sequence[Any]) -> list[Any]:
        """Each itself, or a copy with the strides of the example."""
        if not self.strides:
            return list(tensors)
        return [
            x if x.stride() == strides else x.new_empty_strided(x.shape, strides).copy_(x)
            for x, strides in zip(tensors, self.strides, strict=True)
        ]

    def _note(self, changes: list[Path], plan: Plan) -> None:
        known = {p for key in plan.replaced for p in self.holdings.held[key].paths}
        known |= {*self.changes, *self.holdings.snapshot.iterators}
        self.changes += [path for path in changes if path not in known]


def _updating(olds: list[Any], news: list[Any], results: list[Any]) -> list[Any]:
    """Export forgets `self.state = new`, but follows `self.state.copy_(new)`."""
    if olds:
        results, news = [y.clone() for y in results], [y.clone() for y in news]
    for old, new in zip(olds, news, strict=True):
        old.copy_(new)
    return results


class _Planner:
    """Works out a plan from what a traced call left behind."""

    def __init__(
        self, runner: Runner, effects: Effects, sources: Any, before: Snapshot, after: Snapshot
    ) -> None:
        self._runner, self._holdings, self._effects = runner, runner.holdings, effects
        self._sources, self._before, self._after = sources, before, after
        self._keys = list(sources)
        self._bits = {key: 1 << i for i, key in enumerate(sources)}
        self._input_names = list(runner.arguments.flat.arrays)
        self._replaced_paths: list[tuple[str, Path]] = []
        self.changes = before.changes_in(after)

    def refuse_changed_metadata(self, metadata: list[Any]) -> None:
        for (key, tensor), old in zip(self._sources.items(), metadata, strict=True):
            new = _metadata(tensor)
            is_moved = isinstance(key, int) and self._effects.current(tensor) is not tensor
            if is_moved or new[0] is not old[0] or repr(new[1:]) != repr(old[1:]):
                raise InputError(
                    f"the model changes the shape, strides or memory of {self._name(key)!r} in "
                    "place; use an operation that gives a new tensor, such as t() for t_()"
                )

    def plan(self, outputs: Flat) -> tuple[Plan, list[Any], list[Any]]:
        """With the tensors of the outputs and stores, and the new values of replaced state."""
        self._refuse_varying_numbers(outputs)
        plan = Plan(outputs, written={self._keys[i] for i in self._effects.written})
        for path in self.changes:
            value = self._after.values.get(path)
            plan.left[path] = repr(value) if isinstance(value, int | float | str) else type(value)
        new = self._find_replaced(plan)
        self._set_shared_state_apart(plan)
        if self._runner.request.keeps_stores:
            self._find_stores(plan)
        flats = [outputs, *(store.value for store in plan.stores)]
        results = [self._effects.current(y) for flat in flats for y in flat.arrays.values()]
        if not self._runner.request.only_counted:
            self._find_views(plan, [*results, *new])
        for tensor in [*results, *new, *self._sources.values()]:
            self._effects.observe(tensor)
        plan.depends_on_strides = self._effects.depends_on_strides
        plan.depends_on_offsets = self._effects.depends_on_offsets
        for place in range(len(self._input_names)):
            for dim, size in enumerate(map(formula, self._sources[place].shape)):
                if getattr(size, "is_Symbol", False):
                    plan.symbols[size] = place, dim
        return plan, results, new

    def _name(self, key: int | str) -> str:
        return self._input_names[key] if isinstance(key, int) else self._holdings.held[key].name

    def _refuse_varying_numbers(self, outputs: Flat) -> None:
        if any(isinstance(value, torch.types.py_sym_types) for value in outputs.others.values()):
            raise InputError("the model returns a number that varies; return it as a tensor")
        from_data = [
            path
            for path, value in self._after.values.items()
            if isinstance(value, torch.types.py_sym_types) and free_unbacked_symbols(value)
        ]
        if from_data and not self._runner.request.only_counted:
            raise unreproducible(from_data, "keep that number in a tensor")

    def _left_at(self, path: Path) -> list[Any]:
        return [
            self._effects.current(value)
            for where, value in self._after.values.items()
            if torch.is_tensor(value) and where[: len(path)] == path
        ]

    def _find_replaced(self, plan: Plan) -> list[Any]:
        used = self._effects.read
        moved = (self._after.values.get(path) for path in self.changes)
        for tensor in filter(torch.is_tensor, [*plan.outputs.arrays.values(), *moved]):
            used |= self._effects.memory_of(self._effects.current(tensor)).sources
        changed, new = set(self.changes), []
        for key, held in self._holdings.held.items():
            old = self._sources[key]
            paths = [
                path
                for path in held.paths
                if path in changed and _have_one_form(old, self._after.values.get(path))
                if used & self._bits[key] or (is_registered(path) and path[-2].key == "_buffers")
            ]
            self._replaced_paths += [(key, path) for path in paths]
            if paths:
                kept = _kept(paths[0], self._before, self._after)
                plan.replaced[key] = State(Change.REPLACED, kept)
                new.append(self._effects.current(self._after.values[paths[0]]))
            elif (data := self._effects.current(old)) is not old:
                if not _have_one_form(old, data):
                    raise unreproducible(held.paths[:1], "keep its shape and type the same")
                plan.replaced[key] = State(Change.DATA_REPLACED)
                new.append(data)
        return new

    def _set_shared_state_apart(self, plan: Plan) -> None:
        """A trace cannot tell apart two names for one tensor, nor write one of two views."""
        holdings = self._holdings
        counts = Counter(id(storage_of(self._sources[key])) for key in holdings.held)
        paths = [(k, path) for k, path in self._replaced_paths if len(holdings.held[k].paths) > 1]
        keys = [
            key
            for key in holdings.held
            if (key in plan.written or key in plan.replaced) and not holdings.is_private(key)
            if counts[id(storage_of(self._sources[key]))] > 1
            or (key in plan.replaced and 0 in self._sources[key].stride())
        ]

        def repair() -> None:
            for key, path in paths:
                holdings.set_apart(key, path)
            for key in keys:
                holdings.private(key)

        if paths or keys:
            raise TraceAgainError(repair)

    def _find_stores(self, plan: Plan) -> None:
        varying = (1 << len(self._input_names)) - 1
        for key in [*plan.written, *plan.replaced]:
            varying |= self._bits[key]
        states = {path for _, path in self._replaced_paths}
        for path in (path for path in self.changes if path not in states):
            if any(self._effects.memory_of(y).sources & varying for y in self._left_at(path)):
                value = Flat(self._after.values[path], split)
                if any(isinstance(x, torch.types.py_sym_types) for x in value.others.values()):
                    raise unreproducible([path], "keep no size that varies there")
                plan.stores.append(Store(path, value, _kept(path, self._before, self._after)))

    def _find_views(self, plan: Plan, results: list[Any]) -> None:
        first_new = len(results) - len(plan.replaced)
        rest = []
        for place, tensor in enumerate(results):
            if is_from_data(tensor):  # Only the artifact knows where such a view would lie.
                continue
            source = self._effects.viewed(tensor)
            key: Any = None if source is None else self._keys[source]
            # Weights are copied, and replaced state keeps no writes that came before.
            is_state = (key in plan.written) != (key in plan.replaced)
            if not (isinstance(key, int) or is_state):
                rest.append(place)
                continue
            if place >= first_new and isinstance(key, str) and key in plan.written:
                state = self._holdings.held[list(plan.replaced)[place - first_new]]
                raise unreproducible(state.paths[:1], f"give it a clone of {self._name(key)!r}")
            plan.views[place] = View(key, self._effects.lineage(tensor).steps)
        for group in sharing_memory([results[place] for place in rest]):
            if len(group) > 1:
                plan.shared.append(SharedMemory.of(results, [rest[i] for i in group]))
        for shared in plan.shared:
            keys = [list(plan.replaced)[i - first_new] for i in shared.places if i >= first_new]
            self._refuse_joined(plan, keys, [results[i] for i in shared.places if i >= first_new])

    def _refuse_joined(self, plan: Plan, keys: list[str], values: list[Any]) -> None:
        """The next call would write to one state, and change another too."""
        if len(set(map(id, values))) < len(values) and plan.written.intersection(keys):
            paths = [self._holdings.held[key].paths[0] for key in keys]
            raise unreproducible(paths, "give each a tensor of its own")


class OnTensors(torch.nn.Module):  # type: ignore[misc]
    """It owns all of the model's tensors. Call it only within `runner.holdings.taken()`."""

    def __init__(self, model: Any, arguments: Arguments, request: Request) -> None:
        super().__init__()
        self.model = model
        # Export undoes changes to a module's own attributes, but cannot see into this.
        self.runner = Runner(model, arguments, request, self)

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        if not torch.compiler.is_exporting():
            return tuple(self.runner.run(self.model, tensors))
        return tuple(self.runner.script.follow(lambda: self.runner.trace(self.model, tensors)))
