"""Traces each way that a model's Python code can take on its data, as in `if x.sum() > 0`.

A trace that meets such a question ends there, and gives the condition as its only result. The model
is then traced again from the start for each answer. So nothing is assumed about what Python does
after a branch, but the number of traces can double with each.
"""

from collections.abc import Callable, Iterator, Sequence
from traceback import extract_stack
from typing import Any, NamedTuple, TypeAlias
from unittest.mock import patch

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from sunward._errors import InputError
from sunward._trace.source import is_users_file

MOST_QUESTIONS = 15
_MODELS_ERRORS = (AssertionError, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)


class Fork(NamedTuple):
    """`question` is the program that gives the condition."""

    question: Any
    place: str
    if_false: "Paths"
    if_true: "Paths"


class Failure(NamedTuple):
    """The model raises an exception on this path."""

    message: str


Paths: TypeAlias = Any  # A fork, a failure, or what the export of a whole call gives.


class _Question(BaseException):
    """Ends a trace. The model's own `except Exception` must not catch it."""

    def __init__(self, condition: Any) -> None:
        self.condition = condition


def _users_line() -> str:
    frames = extract_stack()
    own = (f for f in reversed(frames) if is_users_file(f.filename, torch))
    return next((f"{frame.filename}:{frame.lineno}" for frame in own), "its top level")


class _TruthOfTensors(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, answer: Callable[[Any], bool]) -> None:
        super().__init__()
        self._answer = answer

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__bool__ and not torch.compiler.is_dynamo_compiling():
            return self._answer(args[0].bool().item())
        return function(*args, **kwargs or {})


class Script:
    """The answers that one path gives, in order."""

    def __init__(self, answers: Sequence[bool] = ()) -> None:
        self._answers = answers
        self._given: dict[Any, bool] = {}
        self.places: list[str] = []  # Of the questions that the last trace met.

    def is_cut_short(self) -> bool:
        return len(self.places) > len(self._answers)

    def follow(self, call: Callable[[], list[Any]]) -> list[Any]:
        self._given, self.places = {}, []
        open_modules = get_proxy_mode().tracer.module_stack
        depth = len(open_modules)
        try:
            with (
                _TruthOfTensors(self._answer),
                patch.object(torch.SymBool, "__bool__", lambda asked: self._answer(asked)),
                patch.object(torch.SymFloat, "__bool__", lambda asked: self._answer(asked != 0)),
            ):
                return call()
        except _Question as question:
            while len(open_modules) > depth:  # Export closes only those that return.
                open_modules.popitem()
            return [torch.scalar_tensor(question.condition, dtype=torch.bool)]

    def _answer(self, condition: Any) -> bool:
        if isinstance(condition, bool):
            return condition
        formula = condition.node.expr
        if formula in self._given:
            return self._given[formula]
        try:
            return bool(condition.node.bool_())
        except GuardOnDataDependentSymNode:
            # Within an operator, the condition is no value of the model's own graph.
            if get_proxy_mode() is None:
                raise
        self.places.append(_users_line())
        if self.is_cut_short():
            raise _Question(condition)
        answer = self._given[formula] = self._answers[len(self.places) - 1]
        # Export would take the opposite of x > 0 for x <= 0, which does not hold for a NaN.
        if all(symbol.is_integer for symbol in formula.free_symbols):
            torch._check(condition if answer else torch.sym_not(condition))
        return answer


def explore(export: Callable[[Script], Any]) -> Paths:
    """`export` traces the model by a script."""
    asked = 0

    def after(answers: tuple[bool, ...]) -> Paths:
        nonlocal asked
        try:
            exported = export(script := Script(answers))
        except _MODELS_ERRORS as error:
            is_exports_own = type(error).__module__.startswith("torch.")
            if not answers or is_exports_own:
                raise
            first_line = str(error).partition("\n")[0]
            return Failure(f"the model raises {type(error).__name__}: {first_line}".strip(": "))
        if not script.is_cut_short():
            return exported
        if (asked := asked + 1) > MOST_QUESTIONS:
            raise InputError(
                f"the model's Python code branches on a tensor's data at {script.places[-1]}, "
                f"after {MOST_QUESTIONS} other times on all its paths; use torch.where, "
                "torch.cond or torch.while_loop, or torch.compile(backend='sunward')"
            )
        if_true, if_false = after((*answers, True)), after((*answers, False))
        if isinstance(if_true, Failure) and isinstance(if_false, Failure):
            return if_true
        return Fork(exported, script.places[-1], if_false, if_true)

    paths = after(())
    if isinstance(paths, Failure):
        raise InputError(paths.message)
    return paths


def whole_calls(paths: Paths) -> Iterator[Any]:
    if isinstance(paths, Fork):
        yield from whole_calls(paths.if_true)
        yield from whole_calls(paths.if_false)
    elif not isinstance(paths, Failure):
        yield paths
