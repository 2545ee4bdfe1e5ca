"""Finds arrays that share memory, which an artifact takes to be apart."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from sunward._arrays import is_torch
from sunward._errors import InputError

_MOST_WORK = 100_000  # The exact test is NP-hard. Past this, the arrays count as overlapping.


class Extent(NamedTuple):
    """The addresses of an array, on the host or a device. Strides are in bytes."""

    start: int
    end: int
    address: int
    shape: Sequence[int]
    strides: Sequence[int]
    itemsize: int

    @staticmethod
    def of(array: Any) -> "Extent":
        if is_torch(array):
            itemsize, address = array.element_size(), array.data_ptr()
            strides = [stride * itemsize for stride in array.stride()]
        elif isinstance(array, np.ndarray):
            itemsize, address, strides = array.itemsize, array.ctypes.data, list(array.strides)
        else:  # It cannot be written, or is copied first.
            return Extent(0, 0, 0, (0,), (1,), 1)
        start, end, shape = address, address + itemsize, array.shape
        for size, stride in zip(shape, strides, strict=True):
            if stride < 0:
                start += (size - 1) * stride
            else:
                end += (size - 1) * stride
        is_empty = 0 in shape or not address
        return Extent(start, start if is_empty else end, address, shape, strides, itemsize)

    def overlaps(self, other: "Extent") -> bool:
        if max(self.start, other.start) >= min(self.end, other.end):
            return False
        try:
            return bool(np.shares_memory(self._unread(), other._unread(), _MOST_WORK))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def repeats(self) -> bool:
        """Whether two of its own elements may be at one address."""
        reach = self.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride < reach:
                return 0 not in self.shape
            reach += (size - 1) * stride
        return False

    def _unread(self) -> Any:
        """An array at these addresses, whose elements nobody may touch."""
        interface = {
            "version": 3,
            "data": (self.address, True),
            "shape": tuple(self.shape),
            "strides": tuple(self.strides),
            "typestr": f"|V{self.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlap_error(written: str, other: str) -> InputError:
    return InputError(
        f"the model updates {written!r} in place, and that shares memory with {other!r}; "
        "give each its own copy"
    )


def refuse_overlaps(names: Sequence[str], arrays: Sequence[Any], written: Collection[int]) -> None:
    """No array that is written may share an element with another, or with itself."""
    extents = list(map(Extent.of, arrays))
    reaching: list[int] = []
    for i in sorted(range(len(extents)), key=lambda i: extents[i].start):
        if i in written and extents[i].repeats():
            raise InputError(
                f"the model updates {names[i]!r} in place, and several of its elements are at "
                "one address; give a contiguous copy"
            )
        reaching = [j for j in reaching if extents[j].end > extents[i].start]
        for j in reaching:
            if (i in written or j in written) and extents[i].overlaps(extents[j]):
                first, second = (j, i) if j in written else (i, j)
                raise overlap_error(names[first], names[second])
        reaching.append(i)
