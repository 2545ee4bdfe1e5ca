"""Passes NumPy, PyTorch and JAX arrays to the extension and back, without copies.

A framework is never imported here: one that is not loaded has made no arrays.
"""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  (it teaches NumPy the names of bfloat16 and the smaller types)
import numpy as np
from numpy.typing import NDArray

from sunward._errors import InputError

Array: TypeAlias = NDArray[Any]
Bits: TypeAlias = tuple[Array, str]  # Unsigned integers, and the name of the real type.

# An artifact holds each element of these types as two of another, in a further last dimension.
_PAIRS = {"complex64": "float32", "complex128": "float64", "key<fry>": "uint32"}
# PyTorch's types that the graph has only as bytes, for _scaled_mm to read.
OPAQUE_TYPES = ("torch.float4_e2m1fn_x2", "torch.float8_e8m0fnu")


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_cuda(value: Any) -> bool:
    return is_torch(value) and bool(value.is_cuda)


def is_jax(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, (jax.Array, jax.ShapeDtypeStruct))


def is_array(value: object) -> bool:
    return is_torch(value) or isinstance(value, np.ndarray | np.generic) or is_jax(value)


@cache
def type_name(dtype: Any) -> str:
    """NumPy's name for the element type of any of the three."""
    if isinstance(dtype, np.dtype):
        return dtype.name
    return "uint8" if str(dtype) in OPAQUE_TYPES else str(dtype).removeprefix("torch.")


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(
            "an input requires gradients, which a compiled model does not give; "
            "use torch.no_grad(), or torch.compile(backend='sunward')"
        )
    if tensor.is_cuda:  # Weights and examples, while a model is being compiled.
        tensor = tensor.cpu()
    tensor = tensor.resolve_conj().resolve_neg()
    if not tensor.dtype.is_floating_point or tensor.dtype.itemsize > 2:
        return np.asarray(tensor.detach().numpy())
    bits = tensor.detach().view(torch.int16 if tensor.dtype.itemsize == 2 else torch.int8)
    return np.asarray(bits.numpy()).view(type_name(tensor.dtype))


def is_pair(dtype: Any) -> bool:
    return type_name(dtype) in _PAIRS


def as_pairs(value: Any) -> Any:
    """Complex numbers as their parts and JAX's keys as their words, in the same kind of array."""
    if not is_array(value) or not is_pair(value.dtype):
        return value
    if is_torch(value):
        return sys.modules["torch"].view_as_real(value.resolve_conj())
    if type_name(value.dtype).startswith("key"):
        return sys.modules["jax"].random.key_data(value)
    return np.asarray(value)[..., None].view(_PAIRS[type_name(value.dtype)])


def from_pairs(pairs: Any, dtype: str) -> Any:
    """The inverse, for the type of this name. An array of another type stays as it is."""
    if dtype not in _PAIRS:
        return pairs
    if is_torch(pairs):
        return sys.modules["torch"].view_as_complex(pairs)
    if dtype.startswith("key"):
        return sys.modules["jax"].random.wrap_key_data(pairs, impl="threefry2x32")
    return converter_like([pairs])(np.asarray(pairs).view(dtype)[..., 0])


def as_numpy(value: object) -> Array:
    try:
        return _from_torch(value) if is_torch(value) else np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"an input is not an array in the CPU's memory ({error})") from error


def is_dense(array: Array) -> bool:
    return bool(array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative)


def bits_of(value: object) -> Bits:
    """Row-major, aligned and in native byte order; copied only if it is not."""
    array = as_numpy(as_pairs(value))
    if array.dtype.kind not in "biufV" or array.itemsize not in (1, 2, 4, 8):
        raise InputError(
            f"an input of type {type(value).__name__} holds {array.dtype}; "
            "give a NumPy array of floats, integers or booleans"
        )
    if not is_dense(array):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array.view(f"u{array.itemsize}"), type_name(array.dtype)


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.kind == "c":
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, type_name(array.dtype)))


def converter_like(values: Iterable[object]) -> Callable[[Array], Any]:
    """Makes arrays of the framework that the first of `values` to have one is from."""
    for value in values:
        if is_torch(value):
            return to_torch
        if is_jax(value):
            device_put: Callable[[Array], Any] = sys.modules["jax"].device_put
            return device_put
    return lambda array: array
