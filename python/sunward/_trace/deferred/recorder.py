"""The dispatch mode that turns PyTorch's calls into a program."""

import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sunward import _core
from sunward._errors import InputError
from sunward._trace.aten_operators import decompositions, operator_name
from sunward._trace.deferred.program import Program
from sunward._trace.deferred.rules import RULES
from sunward._trace.deferred.tensors import VIEWS, Deferred, Memory, listed_type
from sunward._trace.deferred.values import Evaluator, Origin, Value, leaves, mapped
from sunward._trace.source import is_users_file

aten = torch.ops.aten

# They give Python a value, or a tensor whose size depends on values.
_QUESTIONS = {
    aten._assert_async,
    aten._local_scalar_dense,
    aten._to_cpu,
    aten._unique,
    aten._unique2,
    aten.allclose,
    aten.bincount,
    aten.equal,
    aten.nonzero,
    aten.unique_consecutive,
    aten.unique_dim,
}
_FUNCTIONAL_NAMES = {"normal_": "normal_functional"}


class TooLongError(BaseException):
    """Ends a trace. A function's own `except Exception` must not catch it."""

    def __init__(self, unread: list[Value]) -> None:
        self.unread = unread  # What the function has computed and kept, and not yet used.


@cache
def _is_supported(op: Any) -> bool:
    return operator_name(op) in _core.supported_operators("aten")


@cache
def _is_users_file(path: str) -> bool:
    return is_users_file(path, torch)


def _users_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back is not None and not _is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _form(tensor: Any) -> Any:
    if isinstance(tensor, Deferred):
        return tensor.form
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Enter it with `following`. Past `most_calls` calls it raises TooLongError."""

    def __init__(self, evaluate: Evaluator, most_calls: int = sys.maxsize) -> None:
        super().__init__()
        self.program = Program()
        self.evaluate = evaluate
        self.questions: dict[Value, Origin] = {}  # The values that Python was told.
        self._alive: weakref.WeakValueDictionary[int, Deferred] = weakref.WeakValueDictionary()
        self._calls_left = most_calls
        self._counts: Counter[str] = Counter()
        self._forms: dict[Any, Any] = {}
        self._constants: dict[int, tuple[Any, Deferred]] = {}
        self._depth = 0

    @contextmanager
    def following(self) -> Iterator[None]:
        """Without autograd's layer, operators such as `linear` arrive whole."""
        with torch.inference_mode(), self:
            yield

    def deferred(self, tensor: Any) -> Deferred:
        """A real tensor is a constant."""
        if isinstance(tensor, Deferred):
            return tensor
        if id(tensor) not in self._constants:
            dtype = listed_type(tensor.dtype)
            data = tensor if dtype == tensor.dtype else tensor.view(dtype)
            memory = Memory(Value(tuple(tensor.shape), dtype, data=data))
            self._constants[id(tensor)] = tensor, Deferred.of(_form(tensor), memory)
        return self._constants[id(tensor)][1]

    def value_of(self, tensor: Any) -> Value:
        return self.deferred(tensor).read(self.program)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._depth == 0:
            self._begin(op)
        self._depth += 1
        try:
            return self._dispatch(op, args, kwargs or {})
        finally:
            self._depth -= 1

    def _begin(self, op: Any) -> None:
        self._calls_left -= 1
        if self._calls_left < 0:
            kept = [tensor.memory.value for tensor in self._alive.values()]
            raise TooLongError([value for value in kept if not value.is_read])
        name = op.overloadpacket.__name__
        count, self._counts[name] = self._counts[name], self._counts[name] + 1
        self.program.origin = Origin(f"{name}_{count}" if count else name, name, _users_line())

    def _dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op in VIEWS:
            return self.deferred(args[0]).viewed(
                op, tuple(tuple(x) if isinstance(x, list) else x for x in args[1:])
            )
        if op.overloadpacket in _QUESTIONS or op is aten.repeat_interleave.Tensor:
            return self._answer(op, args, kwargs)
        with self:
            result = self._rewritten(op, args, kwargs)
        return self._record(op, args, kwargs) if result is NotImplemented else result

    def _rewritten(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The result by way of other operators, or NotImplemented."""
        if op in RULES:
            return RULES[op](*args, **kwargs)
        if op in (aten.index.Tensor, aten.index_put.default) and any(map(_is_mask, args[1])):
            return self._with_positions(op, args, kwargs)
        if op._schema.is_mutable:
            return self._mutate(op, args, kwargs)
        if _is_supported(op):
            return NotImplemented
        if op.is_view and (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        return decompositions().get(op, op.decompose)(*args, **kwargs)

    def _with_positions(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Masks become positions, unless a single number is written under one."""
        x, indices, *rest = args
        if rest and rest[0].numel() == 1 and len(indices) == 1:
            return NotImplemented
        positions = [i.nonzero().unbind(1) if _is_mask(i) else [i] for i in indices]
        return op(x, [index for some in positions for index in some], *rest, **kwargs)

    def _mutate(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        in_place = name.endswith("_") and torch.Tag.inplace_view not in op.tags
        functional = _FUNCTIONAL_NAMES.get(name, name[:-1]) if in_place else name
        if not hasattr(aten, functional) or not (in_place or "out" in kwargs):
            if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
            raise InputError(
                f"{operator_name(op)!r} at {self.program.origin.source} changes a tensor in a way "
                "that is not supported; use an operator that gives a new tensor"
            )
        target = args[0] if in_place else kwargs.pop("out")
        result = getattr(aten, functional)(*args, **kwargs).to(target.dtype)
        if result.shape != target.shape:
            raise RuntimeError(f"{name} cannot put {result.shape} in {target.shape}")
        self.deferred(target).write(self.program, self.value_of(result))
        return target

    def _answer(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def elements(tensor: Any) -> Any:
            value = self.value_of(tensor)
            self.questions.setdefault(value, self.program.origin)
            return self.evaluate(value)

        args, kwargs = mapped((args, kwargs), torch.Tensor, elements)
        if op is aten._to_cpu.default:
            return list(args[0])
        return mapped(op(*args, **kwargs), torch.Tensor, self.deferred)

    def forms_of(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The results on the meta device. Loops repeat the same few, which are slow to work out."""
        described = mapped((args, kwargs), torch.Tensor, lambda x: (x.shape, x.stride(), x.dtype))
        if (key := (op, repr(described))) not in self._forms:
            args, kwargs = mapped((args, kwargs), torch.Tensor, _form)
            if any(argument.name == "device" for argument in op._schema.arguments):
                kwargs["device"] = "meta"
            self._forms[key] = op(*args, **kwargs)
        return self._forms[key]

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        forms = self.forms_of(op, args, kwargs)
        listed = [Value(x.shape, listed_type(x.dtype)) for x in leaves(forms, torch.Tensor)]
        args, kwargs = mapped((args, kwargs), torch.Tensor, self.value_of)
        values = iter(self.program.call(op, args, kwargs, listed))

        def tensor(form: Any) -> Deferred:
            made = Deferred.of(form, Memory(next(values)))
            self._alive[id(made)] = made
            return made

        return mapped(forms, torch.Tensor, tensor)


class Drawer(Recorder):
    """For code that makes inputs. It computes small tensors at once, and defers the others."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_real = not leaves((args, kwargs), Deferred)
        changes_real = op._schema.is_mutable and not isinstance(
            kwargs.get("out", args[0]), Deferred
        )
        if changes_real or (is_real and (op.is_view or self._is_small(op, args, kwargs))):
            args, kwargs = mapped((args, kwargs), Deferred, self._elements)
            return op(*args, **kwargs)
        # A real tensor may still change, so the program gets a copy.
        args, kwargs = mapped((args, kwargs), torch.Tensor, self._as_it_is_now)
        return super().__torch_dispatch__(op, types, args, kwargs)

    def _elements(self, tensor: Deferred) -> Any:
        return self.evaluate(self.value_of(tensor))

    def _as_it_is_now(self, tensor: Any) -> Any:
        return tensor if isinstance(tensor, Deferred) else tensor.clone()

    def _is_small(self, op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        try:
            forms = leaves(self.forms_of(op, args, kwargs), torch.Tensor)
        except (NotImplementedError, RuntimeError, TypeError):
            return True  # It depends on the values of tensors that are themselves small.
        return all(x.numel() <= (1 << 16 if x.is_floating_point() else 1 << 20) for x in forms)
