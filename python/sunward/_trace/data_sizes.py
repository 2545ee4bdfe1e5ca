"""Says what export's symbols for sizes from data stand for, in the operator list's terms."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from sunward import _core
from sunward._errors import InputError
from sunward._trace.aten_numbers import is_from_data
from sunward._trace.listing import Json
from sunward._trace.size_formulas import Formulas

# The builders of all other operators take their results' shapes from the list.
_DECIDE_THEIR_SIZES = {
    *("nonzero.default", "masked_select.default", "index.Tensor", "slice.Tensor", "cat.default"),
    *("_unique2.default", "unique_dim.default", "unique_consecutive.default", "bincount.default"),
    *("repeat_interleave.Tensor", "torchvision.nms.default", "sunward.batched_nms.default"),
    *("branch", "loop"),
}
# Their results are no larger than an operand, which limits a size better than its number does.
_LIMIT_THEIR_SIZES = {"split_with_sizes.default", "topk.default"}
_MOST_SYMBOLS = 3  # A longer formula would slow every proof about its readers.
_LARGEST_LIMIT = 1 << 40


def _may_decide_sizes(operator: str) -> bool:
    """The importer names an operator that it lacks, which is the better message."""
    is_missing = operator not in _core.supported_operators("aten")
    return is_missing or operator in _DECIDE_THEIR_SIZES | _LIMIT_THEIR_SIZES


class DataSizes:
    """Each is an element of a tensor, or a size of the result that first has it."""

    def __init__(self, formulas: Formulas) -> None:
        self._formulas = formulas
        self._known: ChainMap[Any, Json] = ChainMap()

    @contextmanager
    def in_body(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def write(self, formula: Any) -> Json:
        return self._formulas.with_data(formula, self._known)

    def note_number(self, number: Any, reference: Json) -> None:
        """The tensor holds this number. Formulas of known symbols need no such note."""
        if isinstance(number, torch.SymInt) and self._written(number) is None:
            size = {"element": reference["tensor"]}
            most = number.node.shape_env.bound_sympy(number.node.expr).upper
            is_limited = 0 < most < _LARGEST_LIMIT
            self._known[number.node.expr] = size | ({"most": int(most)} if is_limited else {})

    def shape_of_result(self, operator: str, shape: Sequence[Any]) -> list[Json]:
        """With None for each size that the operator itself decides."""
        return [self._size_of_result(operator, size) for size in shape]

    def note_result(self, shape: Sequence[Any], listed: Sequence[Json], reference: Json) -> None:
        for dim, size in enumerate(shape):
            if listed[dim] is None:
                self._known[size.node.expr] = {"size_of": reference["tensor"], "dim": dim}

    def _size_of_result(self, operator: str, size: Any) -> Json:
        if not isinstance(size, torch.SymInt):
            return size
        if not is_from_data(size):
            return self.write(size.node.expr)
        is_long = len(size.node.expr.free_symbols) > _MOST_SYMBOLS
        if is_long and operator == "cat.default":
            return None
        written = self._written(size)
        if written is None and not _may_decide_sizes(operator):
            return self.write(size.node.expr)  # It raises, with the reason.
        is_a_number = isinstance(written, dict) and "element" in written
        return None if is_a_number and operator in _LIMIT_THEIR_SIZES else written

    def _written(self, size: Any) -> Json:
        with suppress(InputError):
            return self.write(size.node.expr)
        return None
