"""Everything in Python that a model can reach, so that what a call changes is seen and undone."""

import array
import contextlib
import copy
import functools
import io
import os
import pickle
import random
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from sunward._arrays import is_jax, is_torch
from sunward._errors import InputError

MISSING: Any = type("Missing", (), {})()
_SCALARS = (type(None), bool, int, str, bytes, type(MISSING))
_LARGEST_WATCHED = 64 << 20  # The bytes of a NumPy array. A larger one is taken for a weight.
_FRAMEWORKS = {"torch", "jax", "jaxlib", "numpy", "sympy", *sys.stdlib_module_names}
# The parts of those whose objects hold a user's values, and not the framework's own workings.
_HOLDERS = (
    "types",
    "collections",
    "argparse",
    "queue",
    "_thread",
    "torch.nn",
    "torch.distributions",
)
_UNSPOKEN = {"__dict__", "_modules", "_parameters", "_buffers"}


class Step(NamedTuple):
    """From an object to one of its items or attributes. The label is its part of a name."""

    is_item: bool
    key: Any
    label: str = ""


Path: TypeAlias = tuple[Step, ...]
_VARIABLES = Step(False, "__dict__")


def name_of(path: Path) -> str:
    return ".".join(step.label for step in path if step.label)


def _item(key: Any) -> Step:
    spoken = isinstance(key, int) or (isinstance(key, str) and key not in _UNSPOKEN)
    return Step(True, key, str(key) if spoken else "")


def _child(holder: Any, step: Step) -> Any:
    try:
        if not step.is_item:
            return getattr(holder, step.key)
        return dict.get(holder, step.key, MISSING) if isinstance(holder, dict) else holder[step.key]
    except (AttributeError, LookupError, TypeError, ValueError):
        return MISSING


def read(root: Any, path: Path) -> Any:
    """MISSING if nothing is there."""
    return functools.reduce(_child, path, root)


def _set_attribute(holder: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(holder, type) else object  # Past a frozen dataclass's refusal.
    if value is MISSING:
        base.__delattr__(holder, name)
    else:
        base.__setattr__(holder, name, value)


def assign(holder: Any, path: Path, value: Any, kept: int = sys.maxsize) -> Any:
    """Changes the first `kept` holders on the path in place, and copies of the others."""
    step = path[0]
    if len(path) > 1:
        child = _child(holder, step)
        value = assign(child, path[1:], value, kept - 1)
        if value is child:
            return holder
    if isinstance(holder, tuple):
        items = [*holder[: step.key], value, *holder[step.key + 1 :]]
        return getattr(holder, "_make", type(holder))(items)
    holder = holder if kept > 0 else copy.copy(holder)
    if step.is_item:
        holder[step.key] = value
    else:
        _set_attribute(holder, step.key, value)
    return holder


def refill(holder: Any, items: Any) -> None:
    """Gives a dict, set or sequence other contents, past any methods of a subclass."""
    if isinstance(holder, dict):
        base: Any = OrderedDict if isinstance(holder, OrderedDict) else dict
        base.clear(holder)
        for key, value in items.items():
            base.__setitem__(holder, key, value)
    else:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(items)


def _set_variable(variables: dict[str, Any], name: str, value: Any) -> None:
    if value is MISSING:
        del variables[name]
    else:
        variables[name] = value


@functools.cache
def _is_users(module: str | None) -> bool:
    """An installed library's globals are its registries and caches, which are not ours to undo."""
    file = os.path.realpath(getattr(sys.modules.get(module or ""), "__file__", None) or "/")
    package = (module or "").partition(".")[0]
    is_installed = "site-packages" in file or "dist-packages" in file
    return package not in {*_FRAMEWORKS, "sunward"} and not is_installed


@functools.cache
def _is_opaque(module: str) -> bool:
    return module.partition(".")[0] in _FRAMEWORKS and not module.startswith(_HOLDERS)


def _names_in(code: types.CodeType) -> dict[str, None]:
    inner = (_names_in(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return dict.fromkeys([*code.co_names, *(name for names in inner for name in names)])


def _is_iterator(value: Any) -> bool:
    """One of Python's own, whose position can be neither read nor set."""
    is_opaque = _is_opaque(str(type(value).__module__)) and not isinstance(value, io.IOBase)
    return is_opaque and isinstance(value, Iterator)


def _generator_access(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to get and set the state of a generator of random numbers."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate, value.setstate
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.get_state, legacy=False), value.set_state
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return lambda: bits.state, functools.partial(setattr, bits, "state")
    if (torch := sys.modules.get("torch")) and type(value) is torch.Generator:
        return lambda: value.get_state().numpy(), lambda old: value.set_state(torch.tensor(old))
    return None


def _are_identical(now: Any, then: Any) -> bool:
    if len(now) != len(then):
        return False
    if isinstance(now, dict):
        return all(a is b and now[a] is then[b] for a, b in zip(now, then, strict=True))
    return now == then if isinstance(now, set) else all(map(lambda a, b: a is b, now, then))


def _are_equal(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b) or is_torch(a) or is_jax(a):
        return a is b
    if type(a).__module__ == "torch" and hasattr(a, "node"):  # Comparing sizes would fix them.
        return str(a) == str(b)
    with contextlib.suppress(Exception):
        return bool(a == b)
    return False


class _Tripwire:
    """Stands in for an iterator, which could not be wound back."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __next__(self, *_: Any) -> NoReturn:
        raise InputError(
            f"the model takes from the iterator {self._name!r}, which a compiled model cannot; "
            "pass that value as an input"
        )

    __iter__ = __call__ = send = __next__


class Snapshot:
    """What is reachable from `roots` now, each thing by its path from there.

    `values` has the things, and `summaries` what is compared of each, without its children.
    """

    def __init__(self, roots: dict[str, Any], outside: "Snapshot | None" = None) -> None:
        self.roots = roots
        self.values: dict[Path, Any] = {}
        self.summaries: dict[Path, Any] = {}
        self.iterators: list[Path] = []
        self._undo: list[Callable[[], None]] = []
        self._seen: dict[Any, Path] = dict(outside._seen) if outside else {}
        # Data goes first, so that a thing is known by the model's own path to it.
        self._data: deque[tuple[Path, Any]] = deque(((_item(k),), v) for k, v in roots.items())
        self._code: deque[tuple[Path, Any]] = deque()
        while self._data or self._code:
            path, value = (self._data or self._code).popleft()
            self.values[path] = value
            self.summaries[path] = self._visit(path, value)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def guard_iterators(self) -> None:
        """Until `restore`, taking from one is refused."""
        for path in self.iterators:
            assign(self.roots, path, _Tripwire(name_of(path)))

    @contextlib.contextmanager
    def unchanged(self, arguments: dict[str, Any], advice: str, *, refuses: bool) -> Iterator[None]:
        """A model gets copies of its arguments' containers, so a change to one would be lost."""
        before = Snapshot(arguments, outside=self)
        try:
            yield
            changes = before.changes_in(Snapshot(arguments, outside=self))
        finally:
            before.restore()
        if changes and refuses:
            raise unreproducible(changes, advice)

    def changes_in(self, later: "Snapshot") -> list[Path]:
        """The paths at which they differ, but none that lies under another."""
        now, then = later.summaries, self.summaries
        changed = {
            path: None
            for path in then | now
            if not _are_equal(now.get(path, MISSING), then.get(path, MISSING))
        }
        return [p for p in changed if not any(p[:n] in changed for n in range(1, len(p)))]

    def _visit(self, path: Path, value: Any) -> Any:
        if type(value) in _SCALARS or is_torch(value) or is_jax(value):
            return value
        if isinstance(value, float | np.generic):
            return repr(value)  # NaN is then equal to itself.
        if isinstance(value, weakref.ref):
            return weakref.ref
        if isinstance(value, tuple):
            labels = getattr(value, "_fields", None) or range(len(value))
            for i, (label, item) in enumerate(zip(labels, value, strict=False)):
                self._data.append(((*path, Step(True, i, str(label))), item))
            return type(value), len(value)
        if _is_iterator(value) or (
            isinstance(value, types.MethodWrapperType | types.BuiltinMethodType)
            and _is_iterator(value.__self__)
        ):
            self.iterators.append(path)
            return type(value)
        if (first := self._seen.setdefault(id(value), path)) != path:
            return "the same as", first
        return self._open(path, value)

    def _open(self, path: Path, value: Any) -> Any:
        if isinstance(value, dict | list | deque | set):
            return self._open_container(path, value)
        if isinstance(value, np.ndarray | bytearray | array.array):
            return self._open_array(value if isinstance(value, np.ndarray) else np.asarray(value))
        if access := _generator_access(value):
            return self._open_generator(*access)
        if isinstance(value, types.FunctionType):
            return self._open_function(path, value)
        if isinstance(value, type):
            return self._open_class(path, value)
        if isinstance(value, types.ModuleType):
            return value
        if isinstance(value, types.CellType):
            self._watch_attribute(path, value, "cell_contents")
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._follow(path, value, "__self__", "__func__")
            return value.__name__ if hasattr(value, "__name__") else None
        elif isinstance(value, functools.partial):
            self._follow(path, value, "func", "args", "keywords")
        elif isinstance(value, property):
            self._follow(path, value, "fget", "fset")
        elif not all(_is_opaque(str(kind.__module__)) for kind in type(value).__mro__):
            return self._open_object(path, value)
        elif callable(value) and hasattr(value, "__wrapped__"):
            self._follow(path, value, "__wrapped__")
            if hasattr(value, "cache_info"):
                return self._open_memo(value)
        else:
            return value
        return type(value)

    def _follow(self, path: Path, holder: Any, *names: str) -> None:
        for step in (Step(False, name) for name in names):
            self._data.append(((*path, step), _child(holder, step)))

    def _watch(self, get: Callable[[], Any], put: Callable[[Any], None]) -> Any:
        old = get()
        self._undo.append(lambda: None if get() is old else put(old))
        return old

    def _watch_attribute(self, path: Path, holder: Any, name: str, label: str = "") -> None:
        step = Step(False, name, label)
        old = self._watch(lambda: _child(holder, step), lambda v: _set_attribute(holder, name, v))
        self._data.append(((*path, step), old))

    def _open_container(self, path: Path, holder: Any) -> Any:
        is_dict = isinstance(holder, dict)
        old: Any = dict(holder.items()) if is_dict else copy.copy(holder)
        self._undo.append(lambda: None if _are_identical(holder, old) else refill(holder, old))
        if isinstance(holder, set):
            return old
        for key, item in old.items() if is_dict else enumerate(old):
            self._data.append(((*path, _item(key)), item))
        return type(holder) if is_dict else (type(holder), len(old))

    def _open_array(self, data: Any) -> Any:
        if not data.flags.writeable or data.dtype.hasobject or data.nbytes > _LARGEST_WATCHED:
            return id(data)
        old = data.tobytes()

        def undo() -> None:
            if data.tobytes() != old:
                data[...] = np.frombuffer(old, data.dtype).reshape(data.shape)

        self._undo.append(undo)
        return data.dtype, data.shape, old

    def _open_generator(self, get: Callable[[], Any], put: Callable[[Any], Any]) -> Any:
        old = get()
        summary = pickle.dumps(old)
        self._undo.append(lambda: None if pickle.dumps(get()) == summary else put(old))
        return summary

    def _open_memo(self, function: Any) -> Any:
        """Nothing but clearing it takes a trace's stand-ins out of `functools.lru_cache`."""
        misses = function.cache_info().misses

        def undo() -> None:
            nonlocal misses
            if function.cache_info().misses != misses:
                function.cache_clear()
                misses = 0

        self._undo.append(undo)
        return misses

    def _open_object(self, path: Path, value: Any) -> Any:
        kind = type(value)
        if isinstance(variables := _child(value, _VARIABLES), dict):
            self._data.appendleft(((*path, _VARIABLES), variables))
        for base in kind.__mro__:
            if "__slots__" in vars(base):
                for name, member in vars(base).items():
                    if isinstance(member, types.MemberDescriptorType):
                        self._watch_attribute(path, value, name, name)
        if _is_users(kind.__module__):
            self._code.append(((*path, Step(False, "__class__")), kind))
        return kind

    def _open_class(self, path: Path, kind: type) -> Any:
        if not _is_users(kind.__module__):
            return kind
        members = dict(vars(kind))

        def remove_new() -> None:
            for name in vars(kind).keys() - members.keys():
                delattr(kind, name)

        self._undo.append(remove_new)
        for name, member in members.items():
            step = Step(False, name, name)
            if isinstance(member, types.FunctionType | property | classmethod | staticmethod):
                self._code.append(((*path, step._replace(label="")), _child(kind, step)))
            elif not name.startswith(("__", "_abc_")):
                self._watch_attribute(path, kind, name, name)
        self._code.append(((*path, Step(False, "__bases__")), kind.__bases__))
        return kind

    def _open_function(self, path: Path, function: Any) -> Any:
        code = function.__code__
        for i, cell in enumerate(function.__closure__ or ()):
            steps = Step(False, "__closure__"), Step(True, i, code.co_freevars[i])
            self._code.append(((*path, *steps), cell))
        if _is_users(function.__globals__.get("__name__")):
            self._watch_attribute(path, function, "__defaults__", "defaults")
            self._follow(path, function, "__kwdefaults__", "__dict__")
            where = (*path, Step(False, "__globals__"))
            self._open_globals(where, function.__globals__, _names_in(code), set())
        return code

    def _open_globals(
        self, path: Path, variables: dict[str, Any], names: dict[str, None], modules: set[str]
    ) -> None:
        """Only those that the code names, in the user's own modules that it names too."""
        for name in names:
            value, where = variables.get(name, MISSING), (*path, _item(name))
            if isinstance(value, types.ModuleType):
                if _is_users(value.__name__) and value.__name__ not in modules:
                    modules.add(value.__name__)
                    self._open_globals((*where, _VARIABLES), vars(value), names, modules)
            elif self._seen.setdefault((id(variables), name), where) == where:
                get = functools.partial(variables.get, name, MISSING)
                self._watch(get, functools.partial(_set_variable, variables, name))
                self._code.append((where, value))


def roots_of(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """All that a call starts from, besides the arguments that are data."""
    return {
        "": model,
        **{name: value for name, value in arguments.items() if name and callable(value)},
        "Python's random generator": random.random.__self__,  # type: ignore[attr-defined]
        "NumPy's random generator": np.random.random.__self__,  # type: ignore[attr-defined]
    }


def unreproducible(paths: list[Path], advice: str) -> InputError:
    names = list(dict.fromkeys(repr(name_of(path)) for path in paths))
    listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
    return InputError(f"a call changes {listed}, which a compiled model cannot follow; {advice}")
