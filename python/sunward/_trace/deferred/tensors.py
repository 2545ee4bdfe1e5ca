"""Tensors that hold a value of the program, and no elements."""

from dataclasses import dataclass
from typing import Any

import torch

from sunward._trace.deferred.program import Program, View
from sunward._trace.deferred.values import Value

aten = torch.ops.aten

_RESHAPES = {
    aten._reshape_alias.default,
    aten._unsafe_view.default,
    aten.alias.default,
    aten.detach.default,
    aten.lift_fresh.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    aten.view.default,
}
_WHOLE_SLICE: tuple[Any, ...] = (0, None, None, 1)
VIEWS = _RESHAPES | {
    aten.diagonal.default,
    aten.expand.default,
    aten.permute.default,
    aten.select.int,
    aten.slice.Tensor,
    aten.unfold.default,
    aten.view.dtype,
}


def listed_type(dtype: Any) -> Any:
    """Pairs of 4-bit floats are bytes, until a product takes them apart."""
    return torch.uint8 if dtype == torch.float4_e2m1fn_x2 else dtype


@dataclass(eq=False, slots=True)
class Memory:
    """What a tensor and its views share."""

    value: Value


def _steps(op: Any, args: tuple[Any, ...], before: Any, after: Any) -> tuple[View, ...]:
    """A view in few forms: a slice has plain ends, and a selection is a slice and a reshape."""
    shape, dtype = tuple(after.shape), listed_type(after.dtype)
    reshape = View(aten.view.default, (), shape, dtype)
    if op in _RESHAPES or (op is aten.view.dtype and dtype == listed_type(before.dtype)):
        return (reshape,)
    if op is aten.select.int:
        dim = args[0] % before.dim()
        start = args[1] % before.shape[dim]
        kept = (*shape[:dim], 1, *shape[dim:])
        return View(aten.slice.Tensor, (dim, start, start + 1, 1), kept, dtype), reshape
    if op is aten.slice.Tensor:
        dim, start, end, step = [*args, *_WHOLE_SLICE[len(args) :]]
        start, end, step = slice(start, end, step).indices(before.shape[dim])
        return (View(op, (dim % before.dim(), start, max(start, end), step), shape, dtype),)
    return (View(op, args, shape, dtype),)


class Deferred(torch.Tensor):  # type: ignore[misc]
    """It says that it is on the CPU, since one on the meta device would turn constants to meta."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    form: Any  # A tensor on the meta device.
    memory: Memory
    _views: tuple[View, ...]
    _known: tuple[Value, Value] | None  # The memory's value when it was last read, and its own.

    @classmethod
    def of(cls, form: Any, memory: Memory, views: tuple[View, ...] = ()) -> "Deferred":
        tensor: Deferred = torch.Tensor._make_wrapper_subclass(
            cls, form.shape, form.stride(), form.storage_offset(), dtype=form.dtype, device="cpu"
        )
        tensor.form, tensor.memory, tensor._views, tensor._known = form, memory, views, None
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise RuntimeError(f"{op} was given a tensor that is left over from a trace")

    def __repr__(self) -> str:
        return f"Deferred({self.dtype}, {list(self.shape)})"

    def tolist(self) -> Any:
        return aten._to_cpu([self])[0].tolist()

    def numpy(self) -> Any:
        return aten._to_cpu([self])[0].numpy()

    def viewed(self, op: Any, args: tuple[Any, ...]) -> "Deferred":
        form = op(self.form, *args)
        return Deferred.of(form, self.memory, self._views + _steps(op, args, self.form, form))

    def read(self, program: Program) -> Value:
        if self._known is None or self._known[0] is not self.memory.value:
            self._known = self.memory.value, self._through(program, self._views)[-1]
        return self._known[1]

    def write(self, program: Program, value: Value) -> None:
        wholes = self._through(program, self._views[:-1])
        for whole, view in reversed(list(zip(wholes, self._views, strict=False))):
            value = program.write(whole, view, value)
        self.memory.value = value

    def _through(self, program: Program, views: tuple[View, ...]) -> list[Value]:
        values = [self.memory.value]
        for view in views:
            values.append(program.read(values[-1], view))
        return values
