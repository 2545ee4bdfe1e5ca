"""openpi's messages: MessagePack, with a map for each NumPy array."""

import functools
import sys
from typing import Any

import msgpack
import numpy as np

from sunward._errors import InputError


def _as_map(value: Any) -> dict[bytes, Any]:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "VOc":
        raise TypeError(f"a {getattr(value, 'dtype', type(value).__name__)} cannot be sent")
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    fields = {b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}
    return {b"__ndarray__": True, **fields}


@functools.lru_cache(64)
def dtype_named(name: str) -> np.dtype[Any]:
    dtype = np.dtype(name)
    if dtype.kind not in "biufUS":  # The bytes of an array of objects would be taken for pointers.
        raise ValueError(f"arrays of {dtype} are not taken")
    return dtype


def _from_map(fields: dict[Any, Any]) -> Any:
    is_array = b"__ndarray__" in fields
    if not is_array and b"__npgeneric__" not in fields:
        return fields
    dtype = dtype_named(str(fields[b"dtype"])[:32])
    if is_array:
        return np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])
    if not isinstance(fields[b"data"], int | float | str | bytes):
        raise ValueError("a scalar must be a number or text")
    return fields[b"data"] if dtype.kind in "US" else dtype.type(fields[b"data"])


def pack(message: Any) -> bytes:
    return bytes(msgpack.packb(message, default=_as_map))


def unpack(data: bytes | str, most_values: int = sys.maxsize) -> dict[Any, Any]:
    """An array is one value. Lists are slow to decode, and every other robot would wait."""
    values = 0

    def counted(container: Any) -> Any:
        nonlocal values
        values += len(container) + 1
        if values > most_values:
            raise InputError(
                f"the message has over {most_values} values in lists; send NumPy arrays instead"
            )
        return _from_map(container) if type(container) is dict else container

    try:
        longest = min(most_values, len(data))
        message = msgpack.unpackb(
            data, object_hook=counted, list_hook=counted, max_array_len=longest, max_map_len=longest
        )
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise InputError(
            f"the message is not MessagePack as openpi sends it: {error!r:.200}"
        ) from None
    if not isinstance(message, dict):
        raise InputError("a message must be a map from names to values")
    return message
