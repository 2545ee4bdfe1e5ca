"""The state beside the model and its optimizer: the user's objects, and random generators."""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from sunward._checkpoint import pieces
from sunward._checkpoint.pieces import Tensor
from sunward._errors import InputError

Path = tuple[Any, ...]  # The keys that lead from `extra` to something in it.

_GENERATORS = torch.Generator, np.random.RandomState, np.random.Generator, random.Random
_HOLDERS = torch.Tensor, np.ndarray, dict, list


def _is_live(value: Any) -> bool:
    """Whether it gives and takes its own state."""
    has_methods = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_methods or isinstance(value, _GENERATORS)


def _state_of(live: Any) -> Any:
    if isinstance(live, torch.Generator | np.random.RandomState):
        return live.get_state()
    if isinstance(live, np.random.Generator):
        return live.bit_generator.state
    return live.getstate() if isinstance(live, random.Random) else live.state_dict()


def _load(live: Any, state: Any) -> None:
    if isinstance(live, torch.Generator | np.random.RandomState):
        live.set_state(state)
    elif isinstance(live, np.random.Generator):
        live.bit_generator.state = state
    elif isinstance(live, random.Random):
        live.setstate(state)
    else:
        live.load_state_dict(state)


def _items_of(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return [*value.items()]
    return [*enumerate(value)] if isinstance(value, list) or type(value) is tuple else []


def _with_items(container: Any, items: list[tuple[Any, Any]]) -> Any:
    """The same container, unless it is a tuple."""
    if isinstance(container, tuple):
        return tuple(own for _, own in items)
    if isinstance(container, list):
        container[:] = [own for _, own in items]
        return container
    container.clear()
    for key, own in items:  # A Counter's `update` would count them.
        container[key] = own
    return container


def _members(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if _is_live(value) or isinstance(value, _HOLDERS):
        yield path, value
    for key, own in [] if _is_live(value) else _items_of(value):
        yield from _members(own, (*path, key))


def _fill(old: Any, stored: Any) -> Any:
    """`old` with the stored elements, or else `stored` if `old` cannot be written to."""
    if isinstance(old, np.ndarray):
        if not old.flags.writeable:
            return stored
        old[...] = stored
    elif old.is_sparse or old.is_inference() or (0 in old.stride() and old.numel() > 1):
        return stored
    elif pieces.local(old).shape == stored.shape:
        pieces.plain(old).copy_(stored)
    else:
        old.data = stored
    return old


def _parameters_of(member: Any) -> dict[str, Tensor]:
    if isinstance(member, torch.nn.Module):
        return dict(member.named_parameters())
    return {"": member} if isinstance(member, torch.nn.Parameter) else {}


def _modules_of(member: Any) -> dict[str, Any]:
    return dict(member.named_modules()) if isinstance(member, torch.nn.Module) else {}


class Extras:
    """What the loop has left where it was at the start is restored in place, at any depth, since
    others may hold it too. What it has replaced is replaced again, and the first object left alone.
    """

    def __init__(self, given: dict[str, Any]) -> None:
        for name, own in given.items():
            if not (_is_live(own) or isinstance(own, _HOLDERS)):
                raise InputError(
                    f"extra[{name!r}] is a {type(own).__name__}, which cannot be restored in "
                    "place; give an object with state_dict and load_state_dict, a generator, a "
                    "tensor, a dict or a list"
                )
        self.given = given
        self.members = dict(_members(given, ()))
        self._lead_to_live = {
            path[:end]
            for path, own in self.members.items()
            if _is_live(own)
            for end in range(len(path))
        }

    def _kept(self) -> dict[str, Any]:
        kept = {}
        for path, member in self.members.items():
            with contextlib.suppress(LookupError, TypeError):
                value = self.given
                for key in path:
                    value = value.get(key) if isinstance(value, dict) else value[key]  # type: ignore[assignment]
                if value is member:
                    kept[repr(path)] = member
        return kept

    def state(self) -> Any:
        return self._state_at((), self.given)

    def _state_at(self, path: Path, value: Any) -> Any:
        if _is_live(value) and self.members.get(path) is value:
            return _state_of(value)
        if path not in self._lead_to_live or not _items_of(value):
            return value
        items = [(key, self._state_at((*path, key), own)) for key, own in _items_of(value)]
        return _with_items(copy.copy(value), items)

    def details(self) -> dict[str, Any]:
        """For each member that is still in its place, what a `state_dict` leaves out."""
        return {
            place: {
                "parameters": {
                    name: [own.requires_grad, own.grad]
                    for name, own in _parameters_of(member).items()
                },
                "training": {name: own.training for name, own in _modules_of(member).items()},
            }
            if isinstance(member, torch.nn.Module | torch.nn.Parameter)
            else None
            for place, member in self._kept().items()
        }

    def restore(self, stored: dict[str, Any], details: dict[str, Any]) -> None:
        for name, own in stored.items():
            self._restored((name,), own, details)
        for path, member in self.members.items():
            if known := details.get(repr(path)):
                for name, parameter in _parameters_of(member).items():
                    needs_gradient, gradient = known["parameters"][name]
                    parameter.requires_grad_(needs_gradient)
                    pieces.load_gradient(parameter, gradient is not None, gradient)
                for name, module in _modules_of(member).items():
                    module.training = known["training"][name]

    def _restored(self, path: Path, stored: Any, details: dict[str, Any]) -> Any:
        is_kept = len(path) == 1 or repr(path) in details
        old = self.members.get(path) if is_kept else None
        if _is_live(old):
            _load(old, stored)
            return old
        if isinstance(old, torch.Tensor | np.ndarray):
            return _fill(old, stored)
        if old is None and not _items_of(stored):
            return stored
        items = [
            (key, self._restored((*path, key), own, details)) for key, own in _items_of(stored)
        ]
        return _with_items(stored if old is None else old, items)


def random_state(gpus: list[Any]) -> dict[str, Any]:
    version, words, gaussian = random.getstate()
    return {
        "torch": torch.get_rng_state(),
        "gpus": [torch.get_device_module(gpu).get_rng_state(gpu) for gpu in gpus],
        "python": (version, np.array(words, np.uint32), gaussian),
        "numpy": np.random.get_state(legacy=False),
    }


def restore_random(state: dict[str, Any], gpus: list[Any]) -> None:
    torch.set_rng_state(state["torch"])
    for gpu, own in zip(gpus, state["gpus"], strict=False):
        torch.get_device_module(gpu).set_rng_state(own, gpu)
    version, words, gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), gaussian))
    np.random.set_state(state["numpy"])
