"""The tensors that a PyTorch model holds, wherever they are, and how a call changes them."""

import enum
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from sunward._layouts import copy_of
from sunward._trace.python_state import Path, Snapshot, assign, name_of, read


class Change(enum.Enum):
    IN_PLACE = enum.auto()  # self.state += x
    REPLACED = enum.auto()  # self.state = self.state + x
    DATA_REPLACED = enum.auto()  # self.state.data = self.state + x


@dataclass
class Held:
    """One of the user's tensors, and all the places that have it."""

    tensor: Any
    paths: list[Path]

    @property
    def name(self) -> str:
        return name_of(self.paths[0])


class State(NamedTuple):
    """`kept` counts the holders on the path that outlive a call. The rest are made anew."""

    change: Change
    kept: int = 0


class TraceAgainError(Exception):
    """The trace showed that some tensors must first be set apart, which `repair` does."""

    def __init__(self, repair: Callable[[], None]) -> None:
        super().__init__()
        self.repair = repair


def is_registered(path: Path) -> bool:
    return len(path) > 1 and path[-2].key in ("_parameters", "_buffers")


def like(model: Any, tensor: Any) -> Any:
    """A parameter if the model is."""
    is_parameter = isinstance(model, torch.nn.Parameter)
    return torch.nn.Parameter(tensor, model.requires_grad) if is_parameter else tensor


def _is_ordinary(value: Any) -> bool:
    is_tensor = type(value) in (torch.Tensor, torch.nn.Parameter)
    return (
        is_tensor and value.layout == torch.strided and not (value.is_nested or value.is_quantized)
    )


def _traceable(tensor: Any) -> Any:
    """On the same memory, but with no history, and with a count of its versions."""
    if tensor.is_inference():
        return like(tensor, tensor.new_empty(0).set_(tensor))
    return tensor if tensor.is_leaf else tensor.detach()


class Holdings:
    """Moves each of a model's tensors to `owner`, so that export sees all, and each only once.

    They are lent back for the length of a call.
    """

    def __init__(self, roots: dict[str, Any], owner: Any) -> None:
        self.roots = roots
        self.snapshot = Snapshot(roots)
        self.held: dict[str, Held] = {}
        self._owner = owner
        self._private: set[str] = set()
        places = defaultdict(list)
        for path, value in self.snapshot.values.items():
            if _is_ordinary(value):
                places[id(value)].append(path)
        for paths in places.values():
            self._add(Held(self.snapshot.values[paths[0]], paths))

    def owned(self) -> dict[str, Any]:
        """By their keys. During an export they are fake."""
        return {key: getattr(self._owner, key) for key in self.held}

    def now(self, key: str) -> Any:
        """What the model has in that tensor's place."""
        return read(self.roots, self.held[key].paths[0])

    def is_private(self, key: str) -> bool:
        return key in self._private

    def private(self, key: str) -> Any:
        """From now on the model gets a copy, so that the user's tensor is not written."""
        if key not in self._private:
            self._private.add(key)
            tensor = getattr(self._owner, key)
            copy = tensor.detach().clone() if 0 in tensor.stride() else copy_of(tensor)
            setattr(self._owner, key, like(tensor, copy))
        return getattr(self._owner, key).detach()

    def set_apart(self, key: str, path: Path) -> None:
        """Gives one place a tensor of its own."""
        if len((shared := self.held[key]).paths) > 1:
            shared.paths.remove(path)
            key = self._add(Held(shared.tensor, [path]))
        self.private(key)

    @contextmanager
    def taken(self) -> Iterator[None]:
        try:
            self._take()
            yield
        finally:
            self.snapshot.restore()

    @contextmanager
    def lent(self, tensors: Mapping[str, Any]) -> Iterator[None]:
        """Whatever the model does meanwhile to Python's objects is undone."""
        self.snapshot.restore()
        try:
            for key, tensor in tensors.items():
                self.put(key, tensor)
            yield
        finally:
            self.snapshot.restore()
            self._take()

    def put(self, key: str, tensor: Any) -> None:
        for path in self.held[key].paths:
            if read(self.roots, path) is not tensor:
                assign(self.roots, path, tensor)

    def _take(self) -> None:
        for held in self.held.values():
            for path in filter(is_registered, held.paths):
                assign(self.roots, path, None)

    def _add(self, held: Held) -> str:
        self.held[key := f"held{len(self.held)}"] = held
        tensor = _traceable(held.tensor)
        if isinstance(tensor, torch.nn.Parameter):
            self._owner.register_parameter(key, tensor)
        else:
            self._owner.register_buffer(key, tensor)
        return key
