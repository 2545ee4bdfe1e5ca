"""Answers the questions that PyTorch asks about sizes while it traces, and records the answers.

Left to itself, PyTorch takes every size for 2 or more, and simplifies what follows a branch by the
branch's condition. Here it learns only what is true over the whole ranges. So its formulas hold for
all sizes, and each answer that does not is on record, with the place that asked for it.
"""

import enum
import inspect
import re
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from traceback import StackSummary
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

import sympy
import torch
from torch import _meta_registrations
from torch._subclasses import fake_impls
from torch.fx.experimental import _config
from torch.fx.proxy import TracerBase

from sunward._trace.aten_operators import decompositions
from sunward._trace.size_search import Point, SizeSpace, UndecidedError
from sunward._trace.source import is_users_file


class Asker(enum.Enum):
    MODEL = enum.auto()  # Python code, which would call other operators on another answer.
    OPERATOR = enum.auto()  # An operator that is recorded whole, for its result's shape.
    DECOMPOSITION = enum.auto()  # A rule that chooses the operators to put in the place of one.


class Answer(NamedTuple):
    """A condition that the trace relies on, and that is false somewhere in the ranges."""

    condition: Any
    asker: Asker
    operator: Any  # The one that was running, unless the model asked.
    place: str
    is_demanded: bool  # By torch._check, which raises otherwise.
    fixes_a_size: bool  # It was taken as a Python number.


def _is_export(path: str) -> bool:
    return path.endswith("_trace/pytorch_export.py")


def _frames() -> Iterator[FrameType]:
    """From the inside out, as far as the call of export."""
    frame = inspect.currentframe()
    while frame is not None and not _is_export(frame.f_code.co_filename):
        yield frame
        frame = frame.f_back


@cache
def _is_models_file(path: str) -> bool:
    is_standard = path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path
    return is_users_file(path, torch) and not is_standard


def _models_line(lines: Sequence[tuple[str, Any]]) -> str:
    """The first that is the model's own, or else in one of PyTorch's layers."""
    own = [line for line in lines if _is_models_file(line[0])]
    own += [line for line in lines if "/torch/nn/" in line[0]]
    return "{}:{}".format(*own[0]) if own else "its top level"


def place_of(node: Any) -> str:
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")[::-1]
    return _models_line(lines)


class Questions:
    """Those of one trace, which follows the model at the sizes `point`."""

    def __init__(self, space: SizeSpace, point: Point) -> None:
        self.space = space
        self.point = point
        self.answers: dict[tuple[Any, Asker, Any], Answer] = {}
        self._is_in_model = False

    def asked_by(self, *askers: Asker) -> list[Answer]:
        return [answer for answer in self.answers.values() if answer.asker in askers]

    def region(self) -> Any:
        """Where the model takes the same branches."""
        return sympy.And(*(answer.condition for answer in self.asked_by(Asker.MODEL)))

    @contextmanager
    def of_calls(self, module: Any, places: Sequence[Sequence[tuple[int, int]]]) -> Iterator[None]:
        """`places` has the positions and dimensions of the inputs that have each range."""

        def enter(_: Any, inputs: Sequence[Any]) -> None:
            self._take_over([[inputs[i].shape[dim] for i, dim in own] for own in places])
            self.answers.clear()  # The tracer may have started again.
            self._is_in_model = True

        def leave(*_: Any) -> None:
            self._is_in_model = False

        with module.register_forward_pre_hook(enter), module.register_forward_hook(leave):
            yield

    def _take_over(self, sizes: Sequence[Sequence[Any]]) -> None:
        for number, equals in enumerate(sizes):
            self.space.symbols |= {size.node.expr: number for size in equals}
            for size in equals[1:]:
                torch._check(size == equals[0])
        environment = sizes[0][0].node.shape_env
        own_answer, own_proof = environment.evaluate_expr, environment._maybe_evaluate_static

        def answer(formula: Any, *rest: Any, **options: Any) -> Any:
            if formula.free_symbols and self.space.knows(formula):
                return self._answer(formula)
            return own_answer(formula, *rest, **options)

        def prove(formula: Any, **options: Any) -> Any:
            is_plain = not options.get("compute_hint") and not options.get("unbacked_only")
            if is_plain and _is_condition(formula) and self.space.knows(formula):
                with suppress(UndecidedError):
                    return self._truth(formula)
            return own_proof(formula, **options)

        environment.evaluate_expr, environment._maybe_evaluate_static = answer, prove

    def _truth(self, condition: Any) -> Any:
        """None unless it is the same for all sizes."""
        if self.space.always(condition):
            return sympy.true
        return sympy.false if self.space.find(condition) is None else None

    def _answer(self, formula: Any) -> Any:
        value = formula.xreplace(
            {s: sympy.Integer(self.point[i]) for s, i in self.space.symbols.items()}
        )
        if _is_condition(formula):
            condition = formula if value else ~formula
        else:
            condition = sympy.Eq(formula, value)
        with suppress(UndecidedError):
            if self.space.always(condition):
                return value
        self._record(condition, fixes_a_size=not _is_condition(formula))
        return value

    def _record(self, condition: Any, *, fixes_a_size: bool) -> None:
        frames = list(_frames())
        outermost = {frame.f_code.co_name: frame for frame in frames}
        nodes = [frame.f_locals["n"] for frame in frames if frame.f_code.co_name == "run_node"]
        place = _models_line([(frame.f_code.co_filename, frame.f_lineno) for frame in frames])
        if self._is_in_model and "proxy_call" in outermost:
            asker, operator = Asker.OPERATOR, outermost["proxy_call"].f_locals["func"]
        elif self._is_in_model:
            asker, operator = Asker.MODEL, None
        elif nodes:  # The first program is being run, to decompose it.
            operator, place = nodes[0].target, place_of(nodes[0])
            asker = Asker.DECOMPOSITION if _is_in_rule(frames, operator) else Asker.OPERATOR
        else:  # Export's own bookkeeping.
            return
        answer = Answer(condition, asker, operator, place, "expect_true" in outermost, fixes_a_size)
        key = (condition, asker, operator)
        if key not in self.answers or answer.is_demanded:
            self.answers[key] = answer


def _is_in_rule(frames: Sequence[FrameType], operator: Any) -> bool:
    """As opposed to a kernel that gives shapes, or the replay of a view after a write."""
    paths = [frame.f_code.co_filename for frame in frames]
    if any(path.endswith("fake_tensor.py") for path in paths):
        return False
    return operator in decompositions() or any("/torch/_decomp/" in path for path in paths)


def _is_condition(formula: Any) -> bool:
    return bool(formula.is_Relational or formula.is_Boolean)


def _models_lines_in_nodes() -> Any:
    """Export keeps only the lines of functions that are named `forward`."""
    own_filter = TracerBase._filter_traceback_frames

    def kept(tracer: Any, stack: StackSummary) -> Any:
        inside = list(takewhile(lambda frame: not _is_export(frame.filename), reversed(stack)))
        own = [frame for frame in reversed(inside) if _is_models_file(frame.filename)]
        return StackSummary.from_list(own) if own else own_filter(tracer, stack)

    return patch.object(TracerBase, "_filter_traceback_frames", kept)


@contextmanager
def general_shapes() -> Iterator[None]:
    """Has PyTorch's operators take no size for 1 or for more, and give formulas for all sizes."""
    pooled_size = _meta_registrations.pooling_output_shape_pad_lr
    slice_index = fake_impls._compute_slice_index

    def pooled_size_without_branch(*settings: Any) -> Any:
        size, taps, before, after, stride, dilation, ceil_mode = settings
        if not ceil_mode:
            return pooled_size(*settings)
        overhanging = pooled_size(size, taps, before, after + stride - 1, stride, dilation, False)
        return torch.sym_min(overhanging, (size + before + stride - 1) // stride)

    def slice_index_of_known_sign(size: Any, index: Any) -> Any:
        """PyTorch would take an index that can have either sign for one that depends on data."""
        if (found := slice_index(size, index)) is not None or not index.node.has_hint():
            return found
        torch._check(index >= 0 if index.node.hint >= 0 else index < 0)
        return torch.sym_min(index, size) if index >= 0 else torch.sym_max(index + size, 0)

    with (
        _models_lines_in_nodes(),
        _config.patch(backed_size_oblivious=True),
        patch.object(
            _meta_registrations, "pooling_output_shape_pad_lr", pooled_size_without_branch
        ),
        patch.object(fake_impls, "_compute_slice_index", slice_index_of_known_sign),
    ):
        yield
