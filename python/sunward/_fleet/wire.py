"""openpi's messages: MessagePack, with a map for each NumPy array."""

import functools
from typing import Any

import msgpack
import numpy as np

from sunward._errors import InputError


def _as_map(value: Any) -> dict[bytes, Any]:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "VOc":
        raise TypeError(f"a {getattr(value, 'dtype', type(value).__name__)} cannot be sent")
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    # An array that was received is the whole of its bytes, which need no copy.
    base: Any = value.base
    is_whole = type(base) is bytes and value.flags.c_contiguous and value.nbytes == len(base)
    data = base if is_whole else value.tobytes()
    return {b"__ndarray__": True, b"data": data, b"dtype": value.dtype.str, b"shape": value.shape}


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
    data = fields[b"data"]
    if is_array:
        # Without a buffer, NumPy would make an array of any size and contents.
        array = np.ndarray(fields[b"shape"], dtype, data) if type(data) is bytes else None
        if array is None or array.nbytes != len(data):
            raise ValueError("an array's data must be bytes that fill its shape")
        return array
    if not isinstance(data, int | float | str | bytes):
        raise ValueError("a scalar must be a number or text")
    return data if dtype.kind in "US" else dtype.type(data)


def pack(message: Any) -> bytes:
    return bytes(msgpack.packb(message, default=_as_map))


def _limits(most_values: int) -> dict[str, Any]:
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

    hooks = {"object_hook": counted, "list_hook": counted}
    return hooks | {"max_array_len": most_values, "max_map_len": most_values}


def unpack(data: bytes | str, most_values: int | None = None) -> dict[Any, Any]:
    options = _limits(most_values) if most_values else {"object_hook": _from_map}
    try:
        message = msgpack.unpackb(data, **options)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise InputError(
            f"the message is not MessagePack as openpi sends it: {error!r:.200}"
        ) from None
    if not isinstance(message, dict):
        raise InputError("a message must be a map from names to values")
    return message
