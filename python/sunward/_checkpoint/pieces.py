"""Tensors as the store's pieces, and back."""

import ctypes
import functools
import json
from typing import Any, NamedTuple

import torch

from sunward import _core
from sunward._errors import InputError

Tensor = Any
Piece = tuple[str, int, int, int, int, int | None]

EXACT, BF16, F16, WITNESS = range(4)
ENCODING_OF = {torch.bfloat16: BF16, torch.float16: F16}
TYPE_OF = {encoding: dtype for dtype, encoding in ENCODING_OF.items()}
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}
_DIGEST_ELEMENTS = 1 << 20


class Part(NamedTuple):
    """Elements of a dense tensor, in the order of its memory."""

    name: str
    tensor: Tensor
    begin: int
    end: int
    encoding: int = EXACT


def whole(name: str, tensor: Tensor) -> Part:
    return Part(name, tensor, 0, tensor.numel())


def text_part(name: str, text: str) -> Part:
    return whole(name, torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8))


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a DTensor."""
    return getattr(tensor, "_local_tensor", tensor)


def plain(tensor: Tensor) -> Tensor:
    """The same memory, without a subclass's behaviour or a gradient."""
    with torch._C.DisableTorchFunctionSubclass():
        own = local(tensor).detach()
        return own if type(own) is torch.Tensor else own.as_subclass(torch.Tensor)


def flat(tensor: Tensor) -> Tensor:
    return plain(tensor).as_strided((local(tensor).numel(),), (1,))


def is_on_host(tensor: Tensor) -> bool:
    return bool(tensor.is_cpu)


@functools.cache
def _digest_factors(device: Any) -> Tensor:
    """Odd, so that a change of any one element changes the sum."""
    factors = torch.arange(1, _DIGEST_ELEMENTS + 1, device=device) * 0x1E3779B97F4A7C15
    return (factors ^ (factors >> 29)) | 1


def digest(elements: Tensor) -> Tensor:
    """A fingerprint that a GPU computes itself. Integer sums are the same in any order."""
    integers, factors = (
        elements.view(_INTEGERS[elements.itemsize]),
        _digest_factors(elements.device),
    )
    total = factors.new_zeros(())
    for chunk in integers.split(_DIGEST_ELEMENTS):
        total = total * 3 + (chunk * factors[: len(chunk)]).sum()
    return total


def fingerprint(tensor: Tensor, begin: int, end: int) -> int:
    if is_on_host(tensor):
        size = tensor.itemsize
        return _core.checksum(tensor.data_ptr() + begin * size, (end - begin) * size)
    return int(digest(flat(tensor)[begin:end])) % 2**64


def host_piece(part: Part) -> Piece:
    name, tensor, begin, end, encoding = part
    size = tensor.itemsize
    return (
        name,
        begin * size,
        (end - begin) * size,
        encoding,
        tensor.data_ptr() + begin * size,
        None,
    )


def _view(address: int, size: int, dtype: Any) -> Tensor:
    if size == 0:
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=dtype)


def _elements_of(piece: Piece, tensor: Tensor) -> tuple[int, int]:
    name, begin, size, encoding, *_ = piece
    fits = encoding not in TYPE_OF or tensor.dtype is torch.float32
    if (
        not fits
        or begin % tensor.itemsize
        or size % tensor.itemsize
        or begin + size > tensor.nbytes
    ):
        raise InputError(f"the checkpoint's {name!r} does not fit the tensor of that name")
    return begin // tensor.itemsize, (begin + size) // tensor.itemsize


def load(piece: Piece, tensor: Tensor) -> None:
    begin, end = _elements_of(piece, tensor)
    _, _, _, encoding, address, _ = piece
    dtype = TYPE_OF.get(encoding, tensor.dtype)
    flat(tensor)[begin:end].copy_(_view(address, (end - begin) * dtype.itemsize, dtype))


def matches(piece: Piece, tensor: Tensor) -> bool:
    return fingerprint(tensor, *_elements_of(piece, tensor)) == piece[5]


class Reader:
    """The whole tensors of a window's snapshots. One that has not changed is in an earlier one."""

    def __init__(self, *snapshots: _core.Snapshot) -> None:
        self._latest: dict[str, tuple[Piece, _core.Snapshot]] = {}
        self.pieces: list[Piece] = []  # Of the last snapshot.
        for snapshot in snapshots:
            self.add(snapshot)

    def add(self, snapshot: _core.Snapshot) -> None:
        self.pieces = snapshot.pieces()
        self._latest.update((piece[0], (piece, snapshot)) for piece in self.pieces)

    def piece(self, name: str) -> Piece:
        if name not in self._latest or self._latest[name][0][3] != EXACT:
            raise InputError(f"the checkpoint lacks {name!r}")
        return self._latest[name][0]

    def view(self, name: str, dtype: Any = torch.uint8) -> Tensor:
        """It is valid while this reader lives, and must not be written."""
        _, _, size, _, address, _ = self.piece(name)
        return _view(address, size, dtype)

    def document(self, name: str) -> Any:
        return json.loads(self.view(name).numpy().tobytes())


def load_gradient(parameter: Tensor, is_present: bool, pending: Tensor | None) -> None:
    if not is_present:
        parameter.grad = None
    elif pending is not None and pending.is_sparse:
        parameter.grad = pending.to(parameter.device, copy=True)
    elif pending is None and parameter.grad is not None:
        plain(parameter.grad).zero_()
    else:
        if parameter.grad is None or parameter.grad.is_sparse:
            parameter.grad = torch.zeros_like(parameter)
        if pending is not None:
            plain(parameter.grad).copy_(pending)
