"""Stands in for the functions that export cannot follow when a size comes from data."""

import builtins
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_tb
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from sunward._trace.aten_numbers import is_from_data
from sunward._trace.source import is_users_file

torch.library.define(
    "sunward::batched_nms",
    "(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
)


@torch.library.register_fake("sunward::batched_nms")  # type: ignore[untyped-decorator]
def _kept_boxes(boxes: Any, *_: Any) -> Any:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """torchvision's own has a Python loop over the classes that the data holds."""
    return torch.ops.sunward.batched_nms(boxes, scores, idxs, iou_threshold)


def counts_from_zero() -> Any:
    """torchvision asks for the size of nms's result by a call that takes it for 2 or more."""
    context = torch._library.fake_impl.FakeImplCtx
    return patch.object(context, "create_unbacked_symint", context.new_dynamic_size)


def _one_hot(tensor: Any, num_classes: Any = -1) -> Any:
    if isinstance(num_classes, int) and num_classes == -1:
        num_classes = tensor.max().item() + 1
    if not is_from_data(num_classes) or tensor.dtype != torch.int64:
        return torch.nn.functional.one_hot(tensor, num_classes)
    is_class = (tensor >= 0) & (tensor < num_classes)
    torch._assert_async(is_class.all(), "a class of one_hot is out of range")
    return (tensor[..., None] == torch.arange(num_classes, device=tensor.device)).long()


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.one_hot and not torch.compiler.is_dynamo_compiling():
            function = _one_hot
        return function(*args, **kwargs or {})


def _length(value: Any) -> Any:
    is_counted = torch.is_tensor(value) and is_from_data([*value.shape[:1]])
    return value.shape[0] if is_counted else len(value)


class _Conversion(type):
    """Acts as `int` or `float`, but leaves a number from data a symbol."""

    own: Any
    of_symbol: Any

    def __call__(cls, *args: Any, **options: Any) -> Any:
        number = args[0].item() if args and torch.is_tensor(args[0]) else args[:1] and args[0]
        if not is_from_data(number):
            return cls.own(*args, **options)
        return cls.of_symbol(
            torch.sym_ite(number, 1, 0) if type(number) is torch.SymBool else number
        )

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.own)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.own

    def __hash__(cls) -> int:
        return hash(cls.own)


def _truncated(number: Any) -> Any:
    return number if isinstance(number, torch.SymInt) else torch.sym_int(number)


_BUILTINS = {
    "len": _length,
    "int": _Conversion("int", (int,), {"own": int, "of_symbol": _truncated}),
    "float": _Conversion("float", (float,), {"own": float, "of_symbol": torch.sym_float}),
}


class StandIns:
    """Python makes `len`, `int` and `float` give plain numbers, so those are hidden, but only in
    the modules where a trace has failed without that."""

    def __init__(self) -> None:
        self._hidden: list[tuple[dict[str, Any], str]] = []

    def learn_from(self, error: BaseException) -> bool:
        """Whether another trace may get further."""
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        own = [frame for frame in frames if is_users_file(frame.f_code.co_filename, torch)]
        known = {(id(scope), name) for scope, name in self._hidden}
        new = [
            (frame.f_globals, name)
            for frame in own[-1:]
            for name in _BUILTINS.keys() & frame.f_code.co_names
            if frame.f_globals.get(name, vars(builtins)[name]) is vars(builtins)[name]
            if (id(frame.f_globals), name) not in known
        ]
        self._hidden += new
        return bool(new)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with ExitStack() as stack:
            for scope, name in self._hidden:
                scope[name] = _BUILTINS[name]
                stack.callback(scope.pop, name)
            # Its users have imported the function itself, under any name.
            if boxes := sys.modules.get("torchvision.ops.boxes"):
                stack.callback(setattr, boxes.batched_nms, "__code__", boxes.batched_nms.__code__)
                boxes.batched_nms.__code__ = _batched_nms.__code__
            with _Functions():
                yield
