"""Turns what a caller gives into what the extension takes, or raises InputError."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from sunward._arrays import bits_of
from sunward._errors import Error, InputError, UnsupportedError
from sunward._trace import files, trace
from sunward._trace.listing import Request, Trace

if TYPE_CHECKING:
    from sunward._core import _Request

AnyPath: TypeAlias = str | os.PathLike[str]
Dims: TypeAlias = Mapping[str, int | tuple[int, int]]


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


def optional_text(what: str, value: object) -> str:
    return "" if value is None else text(what, value)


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


def sparsity(
    sparse_tokens: object, resident_tokens: object, shared_layers: object, kv_folder: object
) -> dict[str, Any]:
    counts = {"sparse_tokens": sparse_tokens, "resident_tokens": resident_tokens}
    settings: dict[str, Any] = {}
    for name, value in (counts | {"shared_layers": shared_layers}).items():
        is_absent = value is None and name in counts
        settings[name] = 0 if is_absent else integer(name, value, bits=32)
        if settings[name] < 1 and not is_absent:
            raise InputError(f"{name} must be at least 1, and not {value}")
    if kv_folder is None:
        return settings | {"kv_folder": None}
    folder = Path(os.fsdecode(path("kv_folder", kv_folder)))
    return settings | {"kv_folder": folder.expanduser().absolute()}


def paths(what: str, value: object) -> list[bytes]:
    """Of none, one or a list."""
    given = () if value is None else value if isinstance(value, list | tuple) else (value,)
    return [path(what, item) for item in given]


def named_paths(what: str, value: object) -> dict[str, bytes]:
    if not isinstance(value, Mapping | None):
        raise InputError(f"{what} must map names to paths, not be {value!r}")
    return {text(f"a name in {what}", k): path(what, file) for k, file in (value or {}).items()}


def _range(name: object, size: object) -> tuple[int, int]:
    least, most = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return integer(f"the dimension {name!r}", least), integer(f"the dimension {name!r}", most)


def ranges(dims: object) -> dict[str, tuple[int, int]]:
    if dims is None:
        return {}
    if not isinstance(dims, Mapping):
        raise InputError(f"dims must map names to sizes, such as {{'seq': 128}}, not {dims!r}")
    return {text("a dimension's name", name): _range(name, size) for name, size in dims.items()}


def _traced(
    model: Any, inputs: tuple[object, ...], named: dict[str, object], request: Request
) -> Trace:
    try:
        if isinstance(model, str):
            model, own_inputs, own_named = files.load(model)
            if not inputs and not named:
                inputs, named = own_inputs, own_named
        return trace(model, inputs, named, request)
    except Error:
        raise
    except Exception as error:
        raise UnsupportedError(f"the model raised {type(error).__name__}: {error}") from error


def model_request(
    model: object,
    dims: object,
    inputs: tuple[object, ...],
    named: dict[str, object],
    *,
    only_counted: bool = False,
) -> tuple[_Request, Trace | None]:
    """For a PyTorch or JAX model, with its trace."""
    sizes = ranges(dims)
    file = path("the model", model) if isinstance(model, str | os.PathLike) else None
    if file is not None and not files.is_for_python(os.fsdecode(file)):
        inputs, named = split_inputs(inputs, named)
        by_name = {text("an input's name", name): bits_of(value) for name, value in named.items()}
        return (file, sizes, [bits_of(value) for value in inputs], by_name, "", []), None
    request = Request(sizes, only_counted, keeps_stores=not only_counted)
    traced = _traced(model if file is None else os.fsdecode(file), inputs, named, request)
    return (file or b"model", sizes, [], {}, traced.listing.text(), traced.listing.buffers), traced
