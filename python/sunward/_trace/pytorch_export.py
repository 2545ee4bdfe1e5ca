"""Exports a PyTorch model as one program that holds for all sizes in its ranges.

A trace follows the model at one point of the ranges, and records the answers about sizes that it
relied on. The model is traced again at a point where one of its own branches goes the other way,
until every point is covered. Traces that differ are joined, and what cannot be is refused.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import sympy

from sunward._errors import InputError
from sunward._trace.aten_checks import decompose_with_checks
from sunward._trace.aten_operators import decompositions
from sunward._trace.pytorch_ranges import Dimensions
from sunward._trace.size_branches import Comparison, Junction, UnjoinableError
from sunward._trace.size_formulas import Formulas
from sunward._trace.size_operators import Obstacle, OperatorCheck
from sunward._trace.size_questions import Asker, Questions, general_shapes
from sunward._trace.size_search import Ends, Point, SizeSpace, replaced

# Calls torch.export.export on inputs and their dynamic shapes, and leaves the model as it was. It
# gives the program, and whatever else the call decided, which must compare equal for all sizes.
ExportOnce: TypeAlias = Callable[[tuple[Any, ...], Any], tuple[Any, Any]]

_MOST_TRACES = 12
# What a model or an operator raises for sizes that it does not take. Export has its own subclasses.
_MODELS_ERRORS = (AssertionError, IndexError, RuntimeError, ValueError, ZeroDivisionError)


class Exported(NamedTuple):
    program: Any
    formulas: Formulas  # Writes one of the program's SymPy expressions.


class _ObstacleError(Exception):
    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


@dataclass(eq=False)
class _Branch:
    """A trace, and the sizes that it stands for."""

    questions: Questions
    region: Any
    summary: Any
    program: Any
    _decomposed: Any = None

    def decomposed(self) -> Any:
        if self._decomposed is None:
            self._decomposed = decompose_with_checks(self.program, decompositions())
        return self._decomposed

    def obstacles(self, space: SizeSpace, region: Any) -> Iterator[Obstacle | None]:
        """The later checks make sense only once the earlier ones have passed."""

        def check() -> OperatorCheck:
            return OperatorCheck(space, region, list(self.questions.answers.values()))

        yield check().obstacle_in(self.program.graph_module)
        module = self.decomposed().graph_module
        yield check().obstacle_in_demands()
        yield check().obstacle_in_decompositions()
        yield check().obstacle_in(module)

    def obstacle(self, space: SizeSpace, region: Any) -> Obstacle | None:
        return next(filter(None, self.obstacles(space, region)), None)


class _Cover:
    """Traces that together hold for all sizes. The first is made at `start`."""

    def __init__(self, module: Any, dimensions: Dimensions, once: ExportOnce, start: Point) -> None:
        self._module = module
        self._dimensions = dimensions
        self._once = once
        self.space = SizeSpace(list(dimensions.varying), tuple(dimensions.varying.values()), {})
        self._first = self._trace(Questions(self.space, start))
        self._own_region = self._first.region
        self._branches = [self._first]
        self.points: list[Point] = []  # Where the other traces were made.

    def export(self) -> Exported:
        self._check(self._first)
        while point := self.space.find(~sympy.Or(*(branch.region for branch in self._branches))):
            self._add_branch(point)
        formulas = Formulas(self.space)
        if self.points:
            self._join(formulas)
        return Exported(self._branches[0].decomposed(), formulas)

    def _trace(self, questions: Questions) -> _Branch:
        inputs = self._dimensions.blank_inputs(questions.point)
        with questions.of_calls(self._module, self._dimensions.varying_places()):
            program, summary = self._once(inputs, self._dimensions.for_export())
        return _Branch(questions, questions.region(), summary, program)

    def _check(self, branch: _Branch) -> None:
        for answer in branch.questions.asked_by(Asker.MODEL):
            if answer.fixes_a_size and (point := self.space.find(~answer.condition)):
                what = f"it takes {self.space.text(answer.condition.lhs)} as a Python number"
                raise _ObstacleError(Obstacle(answer.condition, answer.place, what, point))
        while obstacle := branch.obstacle(self.space, branch.region):
            self._leave_out(obstacle)

    def _leave_out(self, obstacle: Obstacle) -> None:
        """Drops a range's least size if PyTorch raises there, so that our call raises there too."""
        ends = self.space.ends
        for i, (least, most) in enumerate(ends):
            corners = product(*replaced(ends, i, (least,)))
            if obstacle.raises_at and least < most and all(map(obstacle.raises_at, corners)):
                self.space.ends = replaced(ends, i, (least + 1, most))
                return
        raise _ObstacleError(obstacle)

    def _parting(self, point: Point, what: str) -> Obstacle:
        """The first branch of the model that goes another way at `point`."""
        answers = self._first.questions.asked_by(Asker.MODEL)
        answer = next(a for a in answers if not self.space.evaluate(a.condition, point))
        return Obstacle(answer.condition, answer.place, what, point)

    def _add_branch(self, point: Point) -> None:
        if len(self.points) == _MOST_TRACES:
            what = f"it takes yet another branch, after {_MOST_TRACES} others"
            raise _ObstacleError(self._parting(point, what))
        questions = Questions(self.space, point)
        try:
            branch = self._trace(questions)
        except Exception as error:
            self._leave_out(self._failure(questions, error))
            return
        self.points.append(point)
        if branch.summary != self._first.summary:
            what = "it takes another branch, which returns or keeps other things"
            raise _ObstacleError(self._parting(point, what))
        self._check(branch)
        if self.space.find(branch.region) and not any(
            self._absorbs(known, branch) for known in self._branches
        ):
            self._branches.append(branch)

    def _failure(self, questions: Questions, error: Exception) -> Obstacle:
        message = str(error).partition("\n")[0]
        obstacle = self._parting(questions.point, f"it raises {type(error).__name__}: {message}")
        if type(error) not in _MODELS_ERRORS:
            return obstacle
        last = list(questions.answers.values())[-1:]
        fails = sympy.And(questions.region(), *(answer.condition for answer in last))
        return obstacle._replace(raises_at=lambda point: bool(self.space.evaluate(fails, point)))

    def _absorbs(self, known: _Branch, new: _Branch) -> bool:
        """Lets one stand for both, if it does the same as the other in that one's region."""
        if not self.space.find(known.region):
            return False
        in_new, in_known = (Comparison(self.space, branch.region) for branch in (new, known))
        if not in_new.have_same_calls(known.program, new.program):
            programs = known.decomposed(), new.decomposed()
            if not in_new.have_same_results(*programs):
                if not in_known.have_same_results(*programs):
                    return False
                self._branches[self._branches.index(known)] = new
                known, new = new, known
        known.region |= new.region
        return True

    def _join(self, formulas: Formulas) -> None:
        """The joined program makes the calls of every branch at every size."""
        self._branches = [branch for branch in self._branches if self.space.find(branch.region)]
        for branch in self._branches:
            if obstacle := branch.obstacle(self.space, sympy.true):
                what = "it takes another branch, and the two cannot be compiled as one: "
                what += f"at {obstacle.place} and {self.space.text_of_sizes(obstacle.point)}, "
                raise _ObstacleError(self._parting(self.points[0], what + obstacle.what))
        program = self._branches[0].decomposed()
        for branch in self._branches[1:]:
            try:
                Junction(program, branch.decomposed(), branch.region, formulas).join()
            except UnjoinableError as error:
                point = self.space.find(branch.region, ~self._own_region) or self.points[0]
                what = f"it takes another branch, and the two {error}"
                raise _ObstacleError(self._parting(point, what)) from None

    def refusal(self, obstacle: Obstacle) -> InputError:
        text = f"the model does not hold for these ranges: at {obstacle.place} "
        text += f"it relies on {self.space.text(obstacle.needs)}, and at "
        text += f"{self.space.text_of_sizes(obstacle.point)} {obstacle.what}; "
        ends = self._working_ranges()
        dims = {
            n: a if a == b else (a, b) for n, (a, b) in zip(self.space.names, ends, strict=True)
        }
        return InputError(
            text + f"dims={dims} would work, and the other sizes can be compiled apart"
        )

    def _working_ranges(self) -> Ends:
        """The widest around the first trace in which that holds by itself."""
        point, needed = self._first.questions.point, self._own_region
        while self.space.evaluate(needed, point):
            ends = self.space.widest_around(point, needed)
            obstacle = self._first.obstacle(self.space.within(ends), sympy.true)
            if obstacle is None:
                return ends
            needed &= obstacle.needs
        return tuple((size, size) for size in point)


def export(module: Any, dimensions: Dimensions, once: ExportOnce) -> Exported:
    """The decomposed program. Sizes at which PyTorch raises are taken out of `dimensions`."""
    if not dimensions.varying:
        program, _ = once(dimensions.blank_inputs(()), None)
        formulas = Formulas(SizeSpace([], (), {}))
        return Exported(decompose_with_checks(program, decompositions()), formulas)
    with general_shapes():
        # Large sizes are the general case. A failure is told from the example's, which must work.
        if (large := dimensions.large_sizes()) != dimensions.example_sizes():
            with suppress(Exception):
                return _export_from(_Cover(module, dimensions, once, large), dimensions)
        cover = _Cover(module, dimensions, once, dimensions.example_sizes())
        try:
            return _export_from(cover, dimensions)
        except _ObstacleError as error:
            raise cover.refusal(error.obstacle) from None


def _export_from(cover: _Cover, dimensions: Dimensions) -> Exported:
    exported = cover.export()
    dimensions.settle(cover.space.ends, cover.points)
    return exported
