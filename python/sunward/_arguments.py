"""Turns what a caller gives into what the extension takes, or raises InputError."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sunward._errors import InputError

if TYPE_CHECKING:
    from sunward._core import _Request

AnyPath: TypeAlias = str | os.PathLike[str]
Dims: TypeAlias = Mapping[str, int | tuple[int, int]]

_ELEMENT_CODES = "?bhilqBHILQefd"


def dense(value: object) -> NDArray[Any]:
    """The same values and type, row-major, aligned and in native byte order; copied only if not."""
    try:
        array = np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"an input is not an array ({error}); give a NumPy array") from error
    dtype, flags = array.dtype, array.flags
    if dtype.char not in _ELEMENT_CODES:
        raise InputError(
            f"an input of type {type(value).__name__} holds {dtype}; "
            "give a NumPy array of floats, integers or booleans"
        )
    if flags.c_contiguous and flags.aligned and dtype.isnative:
        return array
    return array.astype(dtype.newbyteorder("="), order="C")


def split_inputs(
    inputs: tuple[object, ...], named: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """Those in order and those by name. A mapping in last place holds more of the latter."""
    if not inputs or not isinstance(inputs[-1], Mapping):
        return inputs, named
    mapping = {text("an input's name", name): value for name, value in inputs[-1].items()}
    if twice := mapping.keys() & named.keys():
        raise InputError(f"the input {min(twice)!r} was given twice; give it once")
    return inputs[:-1], mapping | named


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be a string, not {value!r}")
    return value.encode(errors="replace").decode()


def integer(what: str, value: object, bits: int = 64) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise InputError(f"{what} must be an integer, not {value!r}")
    if int(value).bit_length() >= bits:
        raise InputError(f"{what} is out of range: {value}")
    return int(value)


def seconds(what: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise InputError(f"{what} must be a number of seconds, not {value!r}")
    return float(integer(what, value) if isinstance(value, int) else value)


def thread_count(value: object) -> int | None:
    return None if value is None else integer("threads", value, bits=32)


def path(what: str, value: object) -> bytes:
    if not isinstance(value, str | bytes | os.PathLike):
        raise InputError(f"{what} must be a path, not of type {type(value).__name__}")
    try:
        encoded = os.fsencode(value)
    except UnicodeEncodeError as error:
        raise InputError(f"{what} must be a path that the file system can hold: {error}") from error
    if b"\0" in encoded:
        raise InputError(f"{what} must be a path, which cannot hold a null character")
    return encoded


def _range(name: object, size: object) -> tuple[int, int]:
    least, most = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return integer(f"the dimension {name!r}", least), integer(f"the dimension {name!r}", most)


def _ranges(dims: object) -> dict[str, tuple[int, int]]:
    if not isinstance(dims, Mapping):
        raise InputError(f"dims must map names to sizes, such as {{'seq': 128}}, not {dims!r}")
    return {text("a dimension's name", name): _range(name, size) for name, size in dims.items()}


def model_request(
    model: object, dims: object, inputs: tuple[object, ...], named: dict[str, object]
) -> _Request:
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"a model of type {type(model).__name__} is not supported yet; "
            "export it to ONNX and give the file's path"
        )
    inputs, named = split_inputs(inputs, named)
    return (
        path("the model", model),
        {} if dims is None else _ranges(dims),
        [dense(value) for value in inputs],
        {text("an input's name", name): dense(value) for name, value in named.items()},
    )
