"""The inputs and outputs of an ONNX model that is split, and examples of them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from sunward._arrays import as_numpy
from sunward._errors import InputError
from sunward._model import Tensor
from sunward._split.onnx_cuts import Source


def described(port: Any) -> Tensor:
    tensor = port.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.STRING)
    shape = (d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim)
    return Tensor(port.name, dtype.name, tuple(shape))


def checked(port: Tensor, value: Any) -> Any:
    array = as_numpy(value)
    array = array.astype(object) if array.dtype.kind == "U" else array
    fits = array.ndim == len(port.shape) and all(
        wanted in (None, size) for wanted, size in zip(port.shape, array.shape, strict=True)
    )
    if array.dtype.name != port.dtype or (port.shape and not fits):
        raise InputError(
            f"{port.name!r} must be {port.dtype}{list(port.shape)}, "
            f"and is {array.dtype.name}{list(array.shape)}"
        )
    return array


def _dimensions(port: Any) -> list[int | str]:
    """An open one has the name that `dims` knows it by."""
    return [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or f"{port.name}.{i}"
        for i, dim in enumerate(port.type.tensor_type.shape.dim)
    ]


def examples_for(source: Source, given: Mapping[str, Any], ranges: Any) -> Iterator[dict[str, Any]]:
    """One for the given or typical sizes. With ranges, a second shows which sizes follow those."""
    shapes = {port.name: _dimensions(port) for port in source.inputs}
    sizes = {name: round((least * most**2) ** (1 / 3)) for name, (least, most) in ranges.items()}
    for name, array in given.items():
        sizes.update(zip(shapes[name], array.shape, strict=False))

    def made_up(port: Tensor) -> Any:
        blank = np.array("", object) if port.dtype == "object" else np.ones((), port.dtype)
        shape = [size if isinstance(size, int) else sizes[size] for size in shapes[port.name]]
        return np.resize(given.get(port.name, blank), shape)

    ports = list(map(described, source.inputs))
    yield {port.name: made_up(port) for port in ports} | dict(given)
    if varying := {name: most for name, (least, most) in ranges.items() if least < most}:
        sizes |= {n: sizes[n] + (1 if sizes[n] < most else -1) for n, most in varying.items()}
        yield {port.name: made_up(port) for port in ports}
