"""Checks a robot's observation against what its models take."""

from typing import Any

import numpy as np

from sunward._errors import InputError
from sunward._fleet import core, wire
from sunward._fleet.backends import Fields

_MOST_TEXT = 1 << 16


def is_finite(value: Any) -> bool:
    """NumPy's own check takes 0.1 ms once a pause between requests has left the caches cold."""
    if type(value) is np.ndarray and value.dtype.char in "efd" and value.dtype.isnative:
        return core.are_finite(value.tobytes(), value.itemsize)
    return bool(np.isfinite(value).all())


def _converted(name: str, value: Any, shape: list[int], dtype: np.dtype[Any]) -> Any:
    """Numbers of another type are taken if this one holds them, floats to its own precision."""
    expected = f"the field {name!r} must be {dtype} of {shape}"
    try:
        given = np.asarray(value)
    except ValueError:
        raise InputError(f"{expected}, and not a ragged list") from None
    if list(given.shape) != shape or given.dtype.kind not in (
        "biuf" if dtype.kind == "f" else "biu"
    ):
        raise InputError(f"{expected}, and not {given.dtype} of {list(given.shape)}")
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    if dtype.kind != "f" and (array != given).any():
        raise InputError(f"{expected}, and has a value outside that type")
    return array


def _array(name: str, value: Any, shape: list[int], dtype: np.dtype[Any]) -> Any:
    if type(value) is not np.ndarray or value.dtype != dtype or list(value.shape) != shape:
        value = _converted(name, value, shape, dtype)
    if dtype.kind == "f" and not is_finite(value):
        raise InputError(f"the field {name!r} has a value that is not a finite {dtype}")
    return value


def checked(observation: dict[Any, Any], fields: Fields) -> dict[str, Any]:
    """Only the fields that were asked for."""
    inputs = {}
    for name, field in fields.items():
        if name not in observation:
            raise InputError(f"the observation has no field {name!r}; it needs {', '.join(fields)}")
        value = observation[name]
        if field["dtype"] != "str":
            value = _array(name, value, field["shape"], wire.dtype_named(field["dtype"]))
        elif not isinstance(value, str) or len(value) > _MOST_TEXT:
            raise InputError(f"the field {name!r} must be text of up to {_MOST_TEXT} characters")
        inputs[name] = value
    return inputs
