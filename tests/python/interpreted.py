"""Runs what the importers build in the interpreter, so that a sweep waits for no compiler."""

import json
import os
import random

import ml_dtypes
import numpy as np

from sunward import _core
from sunward._arrays import as_numpy, bits_of
from sunward._trace import trace
from sunward._trace.listing import Request

WHOLE = os.environ.get("SUNWARD_TEST_FULL") == "1"
NON_FINITE = [np.nan, np.inf, -np.inf]
MAGNITUDES = [0, 1e-42, 1e-30, 1e-7, 1e-3, 0.3, 0.5, 1, 1.5, 2, 2.5, 2.999, 3, 6, 8, 9.5, 17, 30]
MAGNITUDES += [87, 100, 300, 1000, 6e4, 2**24, 3e9, 1e20, 3e38]
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def sampled(cases, count):
    cases = list(cases)
    return cases if WHOLE else random.Random(1).sample(cases, min(count, len(cases)))


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        # Dividing the very lowest by -1 would end the framework's process.
        low, high = np.iinfo(dtype).min + 1, np.iinfo(dtype).max
        small = [n for n in (-100, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 64, 100) if n >= low - 1]
        return np.array([low, *small, high - 1, high], dtype)
    with np.errstate(over="ignore"):
        return np.array([*NON_FINITE, *MAGNITUDES, *(-float(x) for x in MAGNITUDES)]).astype(dtype)


def all_pairs(dtype):
    return [side.copy() for side in np.meshgrid(special_values(dtype), special_values(dtype))]


def _bits(arrays):
    return [bits_of(array) for array in arrays]


def interpret_file(path, inputs):
    return _core.interpret((os.fsencode(path), {}, [], {}, "", []), _bits(inputs))


def _tensors_in(value):
    if isinstance(value, dict):
        return {value["tensor"]} if "tensor" in value else _tensors_in(list(value.values()))
    return set().union(*map(_tensors_in, value)) if isinstance(value, list) else set()


class Traced:
    """Many calls traced as one model, since each trace costs much. Each is imported alone."""

    def __init__(self, calls):
        """A call is a function that gives a list of arrays, and its arrays."""

        def model(*groups):
            pairs = enumerate(zip(calls, groups, strict=True))
            return {f"call{i}_": function(*group) for i, ((function, _), group) in pairs}

        arguments = tuple(list(arrays) for _, arrays in calls)
        listing = trace(model, arguments, {}, Request(only_counted=True)).listing
        self._json, self._buffers = listing.json, listing.buffers
        self._input_counts = list(map(len, arguments))
        self._operations = [
            (
                _tensors_in(operation["arguments"]),
                {result["value"] for result in operation["results"] if "value" in result},
                operation,
            )
            for operation in self._json["operations"]
        ]

    def _part(self, number):
        first = sum(self._input_counts[:number])
        inputs = self._json["inputs"][first : first + self._input_counts[number]]
        outputs = [port for port in self._json["outputs"] if f"call{number}_" in port["name"]]
        reached = {port["value"] for port in inputs}
        for reads, writes, _ in self._operations:
            if reads & reached:
                reached |= writes
        needed, kept = reached | {port["value"] for port in outputs}, []
        for reads, writes, operation in reversed(self._operations):
            if reads & reached or writes & needed:
                needed |= reads
                kept.insert(0, operation)
        constants = [weight for weight in self._json["constants"] if weight["value"] in needed]
        parts = {"inputs": inputs, "constants": constants, "operations": kept, "outputs": outputs}
        return json.dumps(self._json | parts)

    def run(self, number, arrays):
        request = (b"model", {}, [], {}, self._part(number), self._buffers)
        return _core.interpret(request, _bits(arrays))


def difference(bits, want, exact=None, *, alone=False, signed_zeros=False, inputs=()):
    """How the interpreter's output differs from the framework's, or None.

    It may also be as near to `exact`, the answer in float64, as the framework is. With `alone` an
    element is judged by its own size, and otherwise by the largest.
    """
    want = as_numpy(want)
    if (bits.shape, bits.itemsize) != (want.shape, want.itemsize):
        return f"{bits.itemsize} bytes in {bits.shape}, not {want.dtype} in {want.shape}"
    got = bits.view(want.dtype)
    wrong = got != want
    if want.dtype.name in TOLERANCES:
        with np.errstate(all="ignore"):
            wrong = _far_apart(
                got, want, None if exact is None else as_numpy(exact), alone, signed_zeros
            )
    if not wrong.any():
        return None
    shown = [np.broadcast_to(as_numpy(x), want.shape)[wrong][:4] for x in inputs if alone]
    return f"{wrong.sum()} of {want.size}: {got[wrong][:4]}, not {want[wrong][:4]} for {shown}"


def _far_apart(got, want, exact, alone, signed_zeros):
    tolerance, tiny = TOLERANCES[want.dtype.name], float(ml_dtypes.finfo(want.dtype).tiny)
    found, wanted = got.astype(float), want.astype(float)
    size = np.nan_to_num(np.abs(wanted), posinf=0)
    slack = tolerance * (size if alone else size.max(initial=1e-2)) + tiny
    right = (found == wanted) | (np.abs(found - wanted) <= slack)
    # NaN also comes of zero times infinity, or of an overflow, where there is a better answer.
    right |= np.isnan(wanted) & (np.isnan(found) if alone else ~np.isfinite(found))
    if exact is not None and exact.shape == want.shape:
        rounded = exact.astype(want.dtype).astype(float)
        own_error = np.nan_to_num(np.abs(wanted - rounded), posinf=0)
        slack = np.maximum(slack, tolerance * np.nan_to_num(np.abs(rounded), posinf=0))
        right |= (found == rounded) | (np.abs(found - rounded) <= slack + 2 * own_error)
        right |= np.isnan(wanted) & np.isfinite(exact)
        right |= np.isinf(wanted) & np.isnan(found) & np.isnan(exact)
    if signed_zeros:
        right &= (wanted != 0) | (found != 0) | (np.signbit(found) == np.signbit(wanted))
    return ~right
