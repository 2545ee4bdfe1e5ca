"""Calls an artifact as its PyTorch model is called: with the model's state, and giving views."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from sunward._errors import InputError
from sunward._layouts import Layout, Sizes
from sunward._overlap import Extent, overlap_error, refuse_overlaps
from sunward._trace.python_state import MISSING, Path, assign, name_of, read, refill
from sunward._trace.pytorch_module import Plan, Runner, Store
from sunward._trace.pytorch_state import Change, Held, State, like

_DEVICES = ("cpu", "cuda")


def current_modes() -> tuple[Any, ...]:
    """The default type, and autocast's for each device if it is on there."""
    if not torch._C._is_any_autocast_enabled():
        return torch.get_default_dtype(), False, False
    casts = (torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d) for d in _DEVICES)
    return torch.get_default_dtype(), *casts


def _modes_text(modes: tuple[Any, ...]) -> str:
    casts = [f"autocast to {t} on {d}" for d, t in zip(_DEVICES, modes[1:], strict=True) if t]
    return f"{' and '.join(casts) or 'no autocast'} and the default type {modes[0]}"


def _strides(array: Any) -> list[int]:
    """In elements, and only those that matter."""
    if torch.is_tensor(array):
        strides = array.stride()
    else:
        array = np.asarray(array)
        strides = [stride // array.itemsize for stride in array.strides]
    return [stride for stride, size in zip(strides, array.shape, strict=True) if size > 1]


def _are_equal(a: Any, b: Any) -> bool:
    if a.shape != b.shape:
        return False
    return torch.equal(a, b) or bool(((a == b) | ((a != a) & (b != b))).all())


class _Weights:
    """The memory of the tensors that were copied into the artifact, for as long as it lives."""

    def __init__(self, weights: Sequence[Held]) -> None:
        self._names = [held.name for held in weights]
        self._storages = [weakref.ref(held.tensor.untyped_storage()) for held in weights]
        self._extents = [Extent.of(held.tensor) for held in weights]
        self._starts = np.array([extent.start for extent in self._extents], np.uint64)
        self._ends = np.array([extent.end for extent in self._extents], np.uint64)

    def refuse_overlap(self, name: str, written: Any) -> None:
        extent = Extent.of(written)
        for i in ((self._starts < extent.end) & (self._ends > extent.start)).nonzero()[0]:
            storage, weight = self._storages[i](), self._extents[i]
            is_there = storage is not None and 0 <= weight.start - storage.data_ptr() < len(storage)
            if is_there and extent.overlaps(weight):
                raise overlap_error(name, self._names[i])


class _Flags:
    """The plain values that lie beside a model's state, such as `self.first`.

    Resetting the state may set them too, and the artifact has only what they were.
    """

    def __init__(self, runner: Runner, states: Sequence[str]) -> None:
        paths = [path for key in states for path in runner.holdings.held[key].paths]
        holders = {path[:n] for path in paths for n in range(1, len(path))}
        ignored = {*vars(torch.nn.Module()), "__name__"}
        self._values = {
            path: value
            for path, value in runner.holdings.snapshot.values.items()
            if isinstance(value, bool | int | float | str | None) and value == value
            if (path[:-1] in holders or path[:-2] in holders) and path[-1].key not in ignored
            if not any(path[: len(changed)] == changed for changed in runner.changes)
        }

    def refuse_changes(self, roots: dict[str, Any]) -> None:
        for path, then in self._values.items():
            now = read(roots, path)
            if now is not then and (type(now) is not type(then) or now != then):
                raise InputError(
                    f"the model's {name_of(path)!r} was {then!r} when it was optimized, and a "
                    "compiled model cannot follow its change; set it back and reset only "
                    "tensors, or optimize the model again"
                )


class _Place(NamedTuple):
    """Where the model keeps a tensor of its state."""

    key: str
    paths: list[Path]
    state: State


class Caller:
    """`states` and `weights` have the keys of held tensors, the former in the artifact's order.

    `updated` has the positions of the artifact's inputs that it updates.
    """

    def __init__(
        self, runner: Runner, states: Sequence[str], weights: Sequence[str], updated: Sequence[int]
    ) -> None:
        held = runner.holdings.held
        self._plan: Plan = runner.plan
        self._modes = current_modes()
        self._has_ranges = bool(runner.request.dims)
        # A model without state can then be freed.
        self._roots = runner.holdings.roots if states or self._plan.stores else {}
        self._places = [
            _Place(key, held[key].paths, self._plan.replaced.get(key, State(Change.IN_PLACE)))
            for key in states
        ]
        self._flags = _Flags(runner, states)
        self._input_count = len(runner.arguments.flat.arrays)
        self._names = [*runner.arguments.flat.arrays, *(held[key].name for key in states)]
        self._keys: list[int | str] = [*range(self._input_count), *states]
        self._written = {
            i
            for i in updated
            if self._keys[i] in self._plan.written or self._keys[i] not in self._plan.replaced
        }
        self._weights = _Weights([held[key] for key in weights] if self._written else [])
        self._traced_strides: list[list[int] | None] = []
        if self._plan.depends_on_strides:
            examples = zip(runner.arguments.flat.arrays.values(), runner.strides, strict=False)
            self._traced_strides = [
                [stride for stride, size in zip(strides, x.shape, strict=True) if size > 1]
                for x, strides in examples
            ] or [None] * self._input_count
            self._traced_strides += [_strides(runner.holdings.private(key)) for key in states]
        plan = self._plan
        self._is_plain = not (updated or plan.stores or plan.views or plan.shared)
        self._is_plain &= not plan.depends_on_strides
        takes_any = runner.arguments.plain_count and not runner.arguments.heeds_identity
        self.has_shortcut = self._is_plain and bool(takes_any) and not any(self._modes[1:])
        if not runner.request.only_counted:
            self._refuse_overlaps([*[None] * self._input_count, *(held[k].tensor for k in states)])

    def shortcut(self, artifact: Any) -> Callable[[tuple[Any, ...]], Any]:
        """A tiny model's time is its call's, so all that can be is looked up ahead."""
        run, count, dtype = artifact.run_tensors, self._input_count, self._modes[0]
        is_casting, default_dtype = torch._C._is_any_autocast_enabled, torch.get_default_dtype
        outputs = self._plan.outputs
        rebuild = itemgetter(0) if outputs.names == [""] else outputs.rebuild

        def call(inputs: tuple[Any, ...]) -> Any:
            if len(inputs) != count or is_casting() or default_dtype() is not dtype:
                return None
            results = run(inputs, False)
            return results and rebuild(results)

        return call

    def __call__(self, run: Callable[[list[Any]], list[Any]], inputs: list[Any]) -> list[Any]:
        if current_modes() != self._modes:
            raise InputError(
                f"the model was optimized with {_modes_text(self._modes)}, and is called with "
                f"{_modes_text(current_modes())}; optimize it as it will be called"
            )
        if self._is_plain:
            return run(inputs)
        sources = [*inputs, *map(self._read, self._places)]
        self._flags.refuse_changes(self._roots)
        self._refuse_other_layouts(sources)
        self._refuse_overlaps(sources)
        states = {
            place.key: self._to_update(place, tensor)
            for place, tensor in zip(self._places, sources[self._input_count :], strict=True)
        }
        results = run([*inputs, *states.values()])
        results += [states[key] for key in self._plan.replaced]
        self._restore_aliases(results, sources)
        return self._keep(results)

    def _read(self, place: _Place) -> Any:
        """The model's own tensor, as it is now: the user may have reset it."""
        tensor, *others = (read(self._roots, path) for path in place.paths)
        if not torch.is_tensor(tensor):
            found = "gone" if tensor is MISSING else f"of type {type(tensor).__name__}"
            raise InputError(
                f"the model's state {name_of(place.paths[0])!r} is {found}; "
                "reset it to a tensor of the same shape, or optimize the model again"
            )
        for path, other in zip(place.paths[1:], others, strict=True):
            if other is not tensor:
                raise InputError(
                    f"{name_of(place.paths[0])!r} and {name_of(path)!r} were one tensor when the "
                    "model was optimized, and no longer are; optimize it again"
                )
        return tensor

    @staticmethod
    def _to_update(place: _Place, tensor: Any) -> Any:
        """A tensor that is replaced keeps its values for whoever else has it."""
        return tensor.detach() if place.state.change is Change.IN_PLACE else tensor.detach().clone()

    def _refuse_overlaps(self, sources: list[Any]) -> None:
        if self._written and self._plan.replaced:  # Otherwise the run itself sees them all.
            refuse_overlaps(self._names, sources, self._written)
        for i in self._written:
            self._weights.refuse_overlap(self._names[i], sources[i])

    def _refuse_other_layouts(self, sources: list[Any]) -> None:
        for name, array, traced in zip(self._names, sources, self._traced_strides, strict=False):
            wanted = _strides(torch.empty(array.shape, device="meta")) if traced is None else traced
            is_offset = torch.is_tensor(array) and array.storage_offset() != 0
            if _strides(array) != wanted or (is_offset and self._plan.depends_on_offsets):
                raise InputError(
                    f"what the model computes depends on how {name!r} lies in memory, as when it "
                    "writes to the result of reshape() or contiguous(); give a tensor of its own "
                    "with the strides that the model was optimized for"
                )

    def _restore_aliases(self, results: list[Any], sources: list[Any]) -> None:
        if not all(map(torch.is_tensor, results)):
            return
        sizes = Sizes(self._plan.symbols, sources)
        for place, view in self._plan.views.items():
            tensor = sources[self._keys.index(view.source)] if view.source in self._keys else None
            with suppress(RuntimeError):  # These strides allow no such view, so the copy stays.
                if torch.is_tensor(tensor):
                    for step in view.steps:
                        tensor = step.replay(tensor, sizes)
                    self._exchange(results, [place], [tensor])
        for shared in self._plan.shared:
            layouts: list[Layout] = [layout.at(sizes) for layout in shared.layouts]
            if all(
                results[i].shape == x.shape for i, x in zip(shared.places, layouts, strict=True)
            ):
                self._exchange(results, shared.places, shared.restore(results, layouts))

    def _exchange(self, results: list[Any], places: list[int], views: list[Any]) -> None:
        """At another size of a range, the model may take a branch that gives no views."""
        pairs = list(zip(places, views, strict=True))
        if not self._has_ranges or all(_are_equal(results[i], view) for i, view in pairs):
            for place, view in pairs:
                results[place] = view

    def _keep(self, results: list[Any]) -> list[Any]:
        """Gives the model what is its own, and the caller the rest."""
        count = len(self._plan.outputs.arrays)
        rest = iter(results[count:])
        for store in self._plan.stores:
            self._store(store, store.value.rebuild([next(rest) for _ in store.value.arrays]))
        places = {place.key: place for place in self._places}
        for key, tensor in zip(self._plan.replaced, rest, strict=True):
            path, state = places[key].paths[0], places[key].state
            if state.change is Change.DATA_REPLACED:
                read(self._roots, path).data = tensor
            else:
                is_parameter = len(path) > 1 and path[-2].key == "_parameters"
                new = like(read(self._roots, path), tensor) if is_parameter else tensor
                assign(self._roots, path, new, state.kept)
        return results[:count]

    def _store(self, store: Store, value: Any) -> None:
        if read(self._roots, store.path[: store.kept - 1]) is MISSING:  # As after a hook's removal.
            return
        if store.kept > len(store.path):
            refill(read(self._roots, store.path), value)
        else:
            assign(self._roots, store.path, value, store.kept)
