"""Takes nested inputs and outputs apart into arrays, and puts them together again."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from sunward._arrays import is_array
from sunward._errors import InputError

Rebuild: TypeAlias = Callable[[Iterator[Any]], Any]
# A framework's way to list a tree's leaves with their paths, and to make the tree of new leaves.
Splitter: TypeAlias = Callable[
    [Any], tuple[list[tuple[Sequence[Any], Any]], Callable[[list[Any]], Any]]
]


def _key_text(key: object) -> str:
    return str(next(getattr(key, a) for a in ("key", "name", "idx") if hasattr(key, a)))


class Flat:
    """The arrays of a tree by name, and everything else in it."""

    def __init__(self, tree: Any, split: Splitter) -> None:
        self.arrays: dict[str, Any] = {}
        self.others: dict[str, Any] = {}
        self.names: list[str] = []  # Of both, in the tree's order.
        self._split = split
        self._open: set[int] = set()
        self._rebuild = self._add_tree(tree, "")

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        return self._rebuild(iter(arrays))

    def _add_tree(self, tree: Any, prefix: str) -> Rebuild:
        if is_array(tree):
            return self._add_leaf(tree, prefix)
        leaves, join = self._split(tree)
        paths = (".".join(filter(None, [prefix, *map(_key_text, path)])) for path, _ in leaves)
        parts = [self._add_leaf(leaf, name) for name, (_, leaf) in zip(paths, leaves, strict=True)]
        return lambda arrays: join([part(arrays) for part in parts])

    def _add_leaf(self, leaf: Any, name: str) -> Rebuild:
        while name in self.arrays:
            name += "_"
        self.names.append(name)
        if is_array(leaf):
            self.arrays[name] = leaf
            return next
        if callable(leaf) or not hasattr(leaf, "__dict__") or id(leaf) in self._open:
            self.others[name] = leaf
            return lambda _: leaf
        # A plain object that may hold arrays, as a KV cache does.
        self._open.add(id(leaf))
        count = len(self.arrays)
        fields = self._add_tree(vars(leaf), name)
        self._open.remove(id(leaf))
        if len(self.arrays) == count:
            return lambda _: leaf
        blank = copy.copy(leaf)
        vars(blank).clear()

        def rebuild(arrays: Iterator[Any]) -> Any:
            fresh = copy.copy(blank)
            vars(fresh).update(fields(arrays))
            return fresh

        return rebuild


def _as_it_is_now(value: Any) -> Any:
    """A copy, where a set or the like could be changed after the trace."""
    with suppress(Exception):
        if not callable(value) and (same := copy.deepcopy(value)) == value:
            return same
    return value


class Arguments:
    """The arguments that a function was traced with. Those that are not arrays are fixed."""

    def __init__(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], split: Splitter
    ) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # A built-in function.
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        self._split = split
        self.flat = self.flatten(args, kwargs)
        self._fixed = {name: _as_it_is_now(value) for name, value in self.flat.others.items()}
        # Whether the function's results go by the order of a dict, or by `a is b`.
        self.heeds_order = self.heeds_identity = False
        places = list(map(id, args))
        in_order = places == list(map(id, self.flat.arrays.values())) and not kwargs
        # Another call with just as many arrays then needs no taking apart.
        self.plain_count = len(args) if in_order and len(set(places)) == len(args) else None

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flat:
        try:
            named = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"the inputs do not fit the model's parameters: {error}") from error
        return Flat(named, self._split)

    def with_arrays(self, arrays: Sequence[Any]) -> inspect.BoundArguments:
        return inspect.BoundArguments(self._signature, self.flat.rebuild(arrays))

    def arrays_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Those of another call, in the traced order."""
        if len(args) == self.plain_count and not kwargs and all(map(is_array, args)):
            arrays = list(args)
        else:
            arrays = self._matched(self.flatten(args, kwargs))
        if self.heeds_identity and len(set(map(id, arrays))) < len(arrays):
            raise InputError(
                "one tensor is given twice, and the model acts otherwise when two of its inputs "
                "are the same object; optimize a function that takes it once, or pass a clone"
            )
        return arrays

    def _matched(self, given: Flat) -> list[Any]:
        traced = self.flat
        if given.arrays.keys() != traced.arrays.keys():
            raise InputError(
                f"the model was optimized for the arrays {list(traced.arrays)}, "
                f"and was given {list(given.arrays)}"
            )
        for name in given.others.keys() | self._fixed.keys():
            now, then = given.others.get(name), self._fixed.get(name)
            if now is not then and (type(now) is not type(then) or now != then):
                raise InputError(
                    f"{name!r} is {now!r}, but the model was optimized for {then!r}; "
                    "optimize it again, or make that input an array"
                )
        if self.heeds_order and given.names != traced.names:
            raise InputError(
                f"the model's results depend on the order of its inputs, which was {traced.names} "
                f"when it was optimized, and is {given.names}; give them in the first order"
            )
        return [given.arrays[name] for name in traced.arrays]
