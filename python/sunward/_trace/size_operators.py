"""Checks that each operator of a traced program does at every size what its formulas say.

An operator's own code asks about sizes too, and a size of 0 or 1 can change its rank, its
broadcasting, or whether it gives a view. So each is run by itself in PyTorch, at sizes on the other
side of each such question.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import sympy
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map

from sunward._trace.size_questions import Answer, Asker, place_of
from sunward._trace.size_search import Point, SizeSpace, UndecidedError

# Up to here an operator runs on real tensors, since only then does PyTorch make all of its checks.
_MOST_REAL_ELEMENTS = 1 << 20
# They decompose by layout or by what is fastest, to the same values in every case.
_CHOOSE_ONLY_A_METHOD = {
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("contiguous", "flatten", "linear", "matmul", "reshape", "reshape_as", "to", "unflatten"),
}


class Obstacle(NamedTuple):
    """Why a trace does not hold at some sizes."""

    needs: Any  # The condition under which it would not arise.
    place: str
    what: str
    point: Point
    # Whether PyTorch itself raises at given sizes, if it does at these.
    raises_at: Callable[[Point], bool] | None = None


def calls_in(module: Any) -> Iterator[Any]:
    """In order, with those of nested graphs such as a region of autocast."""
    for node in module.graph.nodes:
        if node.op == "get_attr" and hasattr(inner := getattr(module, node.target), "graph"):
            yield from calls_in(inner)
        elif node.op in ("call_function", "output"):
            yield node


def _value(node: Any) -> Any:
    return node.meta.get("val")


def _operands(node: Any) -> Any:
    return map_arg((node.args, node.kwargs), _value)


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _formulas(tree: Any) -> list[Any]:
    """Of all the sizes and other numbers that vary."""
    numbers = [n for x in tree_leaves(tree) for n in (x.shape if torch.is_tensor(x) else [x])]
    return [n.node.expr for n in numbers if isinstance(n, torch.types.py_sym_types)]


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def _name(operator: Any) -> str:
    return str(getattr(operator, "overloadpacket", operator)).removeprefix("aten.")


def _written(node: Any) -> list[Any]:
    schema = getattr(node.target, "_schema", None)
    args, kwargs = _operands(node)
    parameters = schema.arguments if schema and schema.is_mutable else []
    given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
    return _tensors(
        [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
    )


class OperatorCheck:
    """Of one program, at the sizes where `region` holds."""

    def __init__(self, space: SizeSpace, region: Any, answers: Sequence[Answer]) -> None:
        self._space = space
        self._region = region
        self._answers = answers

    def obstacle_in(self, module: Any) -> Obstacle | None:
        """The first in the program's order, so that it is a cause and not a consequence."""
        calls = list(calls_in(module))
        seen = set()
        with torch.random.fork_rng(devices=[]):
            for node in filter(self._varies, calls):
                signature = (node.target, str(tree_map(self._description, _operands(node))))
                if signature not in seen and (obstacle := self._check(node)):
                    return obstacle
                seen.add(signature)
            return self._changed_view(module, calls)

    def obstacle_in_decompositions(self) -> Obstacle | None:
        for answer in self._answers:
            is_general = _is_no_special_case(answer.condition)
            if answer.asker is not Asker.DECOMPOSITION or is_general:
                continue
            name = _name(answer.operator)
            if name not in _CHOOSE_ONLY_A_METHOD and (point := self._find(~answer.condition)):
                what = f"PyTorch decomposes {name!r} in another way"
                return Obstacle(answer.condition, answer.place, what, point)
        return None

    def _varies(self, node: Any) -> bool:
        if not isinstance(node.target, torch._ops.OpOverload) or not _tensors(_value(node)):
            return False
        formulas = _formulas((_operands(node), _value(node)))
        return bool(formulas) and all(map(self._space.knows, formulas))

    @staticmethod
    def _description(value: Any) -> Any:
        return (value.dtype, *value.shape) if isinstance(value, torch.Tensor) else value

    def _find(self, condition: Any) -> Point | None:
        return self._space.find(condition, self._region)

    def _doubts(self, node: Any) -> list[Any]:
        """Conditions that the node may rely on."""
        tensors = _tensors((_operands(node), _value(node)))
        sizes = dict.fromkeys(_formulas(tensors))
        doubts = [c for size in sizes for c in (size > 0, sympy.Ne(size, 1))]
        symbols = {s for size in _formulas((_operands(node), tensors)) for s in size.free_symbols}
        for answer in self._answers:
            if answer.operator is node.target and answer.condition.free_symbols <= symbols:
                doubts.append(answer.condition)
        return doubts

    def _check(self, node: Any) -> Obstacle | None:
        doubts = self._doubts(node)
        witnesses = [(c, point) for c in doubts if (point := self._witness(c))]
        difference_at = cache(partial(self._difference, node))
        if not any(difference_at(point) for _, point in witnesses):
            return None
        # The least sizes break several conditions at once, so blame one that is enough by itself.
        for condition, _ in reversed(witnesses):
            kept = [c for c in doubts if not c.free_symbols & condition.free_symbols]
            if alone := self._witness(condition, *kept):
                witnesses = [(condition, alone), *witnesses]
        condition, point = next(pair for pair in witnesses if difference_at(pair[1]))
        what, is_error = difference_at(point) or ("", False)
        raises_at = partial(self._raises_at, node) if is_error else None
        return Obstacle(condition, place_of(node), what, point, raises_at)

    def _witness(self, broken: Any, *kept: Any) -> Point | None:
        with suppress(UndecidedError):
            return self._space.find(~broken, self._region, *kept)
        return None

    def _raises_at(self, node: Any, point: Point) -> bool:
        difference = self._difference(node, point)
        is_reached = bool(self._space.evaluate(self._region, point))
        return is_reached and difference is not None and difference[1]

    def obstacle_in_demands(self) -> Obstacle | None:
        """Those that are left where PyTorch raises nothing: it broadcasts a size of 1 there."""
        for answer in self._answers:
            is_demand = answer.is_demanded and answer.asker is not Asker.MODEL
            if is_demand and (point := self._find(~answer.condition)):
                what = f"{_name(answer.operator)!r} treats its operands in another way"
                return Obstacle(answer.condition, answer.place, what, point)
        return None

    def _difference(self, node: Any, point: Point) -> tuple[str, bool] | None:
        """What PyTorch does that the trace does not, and whether that is to raise."""
        name = _name(node.target)
        try:
            _, results = self._run(node, point)
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            return f"{name!r} raises {str(error).partition(chr(10))[0]!r}", True
        found = [list(result.shape) for result in _tensors(results)]
        traced = [self._at(list(result.shape), point) for result in _tensors(_value(node))]
        if found == traced:
            return None
        texts = (" and ".join(map(str, shapes)) for shapes in (found, traced))
        return "{!r} gives the shape {}, not {}".format(name, *texts), False

    def _at(self, tree: Any, point: Point) -> Any:
        def number(value: Any) -> Any:
            if not isinstance(value, torch.types.py_sym_types):
                return value
            return value.node.pytype(self._space.evaluate(value.node.expr, point))

        return tree_map(number, tree)

    def _run(self, node: Any, point: Point) -> tuple[Any, Any]:
        """The operands that it made, and the results."""
        operands = _operands(node)
        tensors = _tensors((operands, _value(node)))
        count = sum(math.prod(self._at(list(x.shape), point)) for x in tensors)
        is_real = count <= _MOST_REAL_ELEMENTS and all(x.device.type == "cpu" for x in tensors)

        def run(fill: int) -> tuple[Any, Any]:
            def made(x: Any) -> Any:
                if not isinstance(x, torch.Tensor):
                    return self._at(x, point)
                shape, strides = self._at((list(x.shape), list(x.stride())), point)
                strides = [max(stride, 0) for stride in strides]
                return torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device).fill_(
                    fill
                )

            args, kwargs = tree_map(made, operands)
            return args, node.target(*args, **kwargs)

        with nullcontext() if is_real else FakeTensorMode():
            with suppress(RuntimeError):  # Zero is always an index, but not a divisor.
                return run(0)
            return run(1)

    def _changed_view(self, module: Any, calls: Sequence[Any]) -> Obstacle | None:
        """`reshape` and `contiguous` copy at some sizes only, which matters after a write."""
        if not any(map(_written, calls)):
            return None
        changes = [change for node in calls if (change := self._view_change(node))]
        ends = Counter(
            _memory(x) for node, *_ in changes for x in (_value(node), _value(node.args[0]))
        )
        inputs = _tensors([_value(node) for node in module.graph.find_nodes(op="placeholder")])
        lasting = {*map(_memory, inputs), *(memory for memory in ends if ends[memory] > 1)}
        for node, condition, point in changes:
            pair = {_memory(_value(node)), _memory(_value(node.args[0]))}
            if _sees_a_write(calls[calls.index(node) + 1 :], pair, lasting):
                what = f"{_name(node.target)!r} gives a view and not a copy, which is then written"
                return Obstacle(condition, place_of(node), what, point)
        return None

    def _view_change(self, node: Any) -> tuple[Any, Any, Point] | None:
        """For a node traced as a copy: a condition, and sizes without it that give a view."""
        if not self._varies(node) or not node.target.is_view or not torch.is_tensor(_value(node)):
            return None
        if _memory(_value(node)) == _memory(_value(node.args[0])):
            return None
        for condition in (*self._doubts(node), sympy.false):
            if point := self._find(~condition):
                args, result = self._run(node, point)
                if result.numel() > 0 and _memory(result) == _memory(args[0]):
                    return node, condition, point
        return None


def _sees_a_write(calls: Sequence[Any], pair: set[int], lasting: set[int]) -> bool:
    """Whether one of two tensors is written, and the other is read afterwards."""
    stale: set[int] = set()
    for node in calls:
        if stale & set(map(_memory, _tensors(_operands(node)))):
            return True
        for memory in pair & set(map(_memory, _written(node))):
            stale |= pair - {memory}
    return bool(stale & lasting)


def _is_no_special_case(condition: Any) -> bool:
    """A rule that found a size not to be 0 or 1 has only passed over a shortcut."""
    if isinstance(condition, sympy.Ge):
        return condition.rhs in (1, 2)
    return isinstance(condition, sympy.Ne | sympy.Gt) and condition.rhs in (0, 1)
