"""A run of a graph's nodes that becomes one artifact, when it is first called."""

import json
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from sunward import _core
from sunward._arrays import to_torch
from sunward._errors import Error
from sunward._fx.lister import MOST_RESERVED_BYTES, Lister, stored_shape
from sunward._fx.oracle import Oracle, add_examples
from sunward._fx.ranges import Ranges
from sunward._fx.section import Section
from sunward._fx.session import Session
from sunward._fx.values import name_of, tensors_in, value_of
from sunward._fx.variant import Variant
from sunward._fx.weights import PackedWeights
from sunward._left import Left
from sunward._trace.aten import source_of

_MOST_ALLOCATED_BYTES = 1 << 28  # For one tensor, where the whole workspace takes memory.


def _identity(lister: Lister) -> str:
    """Equal for operator lists that compute the same, whatever their layers are called."""
    listed = lister.listing.json
    inputs = [(x["type"], x["shape"]) for x in listed["inputs"]]
    calls = [(x["op"], x["arguments"], x["results"]) for x in listed["operations"]]
    constants = [(x["type"], x["shape"], x["value"]) for x in listed["constants"]]
    data = _core.fingerprints([to_torch(bits) for bits, _ in lister.listing.buffers])
    outputs = [x["value"] for x in listed["outputs"]]
    return json.dumps([listed["symbols"], inputs, calls, constants, data, outputs])


class Piece:
    """It writes to no input, so PyTorch can always start afresh, and raise its own error."""

    def __init__(self, section: Section, session: Session, *, packs_weights: bool) -> None:
        self._section, self._session = section, session
        self._weights = PackedWeights(
            self._worth_packing() if packs_weights else [], trusts_versions=session.is_frozen
        )
        self._variant: Variant | None = None
        self._calls: list[dict[Any, int]] = []  # The sizes at which it was compiled.
        self._is_refused = False
        self._lock = threading.Lock()
        session.waiting += 1

    def _worth_packing(self) -> list[int]:
        """A check of a matrix would take as long as the product that reads it in place. But a
        convolution does less work with weights that it has transformed."""
        section = self._section
        places = range(len(section.tensors) - section.weight_count, len(section.tensors))
        if self._session.is_frozen:
            return list(places)
        if section.device.type != "cpu" or not section.has_convolutions():
            return []
        return [i for i in places if value_of(section.tensors[i]).ndim != 2]

    def run(
        self, tensors: tuple[Any, ...], numbers: tuple[Any, ...], sizes: tuple[int, ...]
    ) -> Any:
        """`sizes` has the values of the section's loose symbols."""
        if self._weights.places:
            self._forget_if_stale(tensors)
        if (variant := self._variant) is not None:
            try:
                return variant.run(tensors, sizes)
            except Exception:  # Such as for a size past its range.
                pass
        return self._run_slowly(tensors, numbers, sizes)

    def _forget_if_stale(self, tensors: tuple[Any, ...]) -> None:
        with self._lock:
            if self._weights.release_changed(tensors):
                self._variant = None

    def _run_slowly(self, tensors: tuple[Any, ...], numbers: Any, sizes: Any) -> Any:
        section = self._section
        shapes = [stored_shape(*pair) for pair in zip(tensors, section.input_forms, strict=True)]
        call = {symbol: shapes[i][dim] for symbol, (i, dim) in section.symbols.places.items()}
        if self._is_refused or 0 in call.values():  # No range takes in an empty tensor.
            return section.in_pytorch(*tensors, *numbers)
        call |= dict(zip(section.symbols.loose, sizes, strict=True))
        variant = None
        try:
            with self._lock:
                if self._variant is None or not self._variant.ranges.cover(call):
                    self._variant = self._compile(tensors, numbers, call)
                variant = self._variant
            return variant.run(tensors, sizes)
        except Exception as error:
            reason = str(error) if isinstance(error, Error) else repr(error)
        # If the inputs are at fault, PyTorch raises its own error, and the next call tries again.
        outputs = section.in_pytorch(*tensors, *numbers)
        self._give_up(reason, for_good=variant is None)
        return outputs

    def _give_up(self, reason: str, *, for_good: bool) -> None:
        if for_good:
            self._is_refused, self._weights.places = True, []
        first = self._section.nodes[0]
        what = f"{name_of(first)} and what follows"
        if (left := Left(what, source_of(first) or first.name, reason)) not in self._session.left[
            -1:
        ]:
            self._session.left.append(left)
        self._session.warn()

    def _compile(self, tensors: tuple[Any, ...], numbers: Any, call: dict[Any, int]) -> Variant:
        section, session = self._section, self._session
        variant = Variant(section, self._ranges_for(tensors, call), self._weights.places)
        lister = Lister(variant.ranges)
        section.list_in(lister, {i: tensors[i] for i in self._weights.places})
        build = partial(self._build, lister, variant, [*tensors, *numbers], call)
        if self._weights.places:
            variant.artifact = build()
        else:  # The layers between a model's unsupported operators are often alike.
            if (identity := _identity(lister)) not in session.artifacts:
                session.artifacts[identity] = build()
            variant.artifact = session.artifacts[identity]
        session.waiting -= not self._calls
        self._calls.append(call)
        return variant

    def _build(
        self, lister: Lister, variant: Variant, arguments: list[Any], call: dict[Any, int]
    ) -> _core.Artifact:
        section, device = self._section, self._section.device
        weights = section.weight_count - len(self._weights.places)
        with torch.no_grad(), torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            sizes = [call[symbol] for symbol in section.symbols.loose]
            inputs = variant.inputs_of(tuple(arguments[: len(section.tensors)]), sizes)
            add_examples(lister, Oracle(section, arguments, variant.given), inputs, weights)
            return self._session.build(lister.request(), device, weights)

    def _ranges_for(self, tensors: Sequence[Any], call: dict[Any, int]) -> Ranges:
        section, session = self._section, self._session
        kinds = {s: (tensors[i].shape, dim) for s, (i, dim) in section.symbols.places.items()}
        ranges = Ranges(section.symbols, [*self._calls, call], kinds)
        is_reserved = session.target_for(section.device) == "cpu" and not session.tunes
        most_bytes = MOST_RESERVED_BYTES if is_reserved else _MOST_ALLOCATED_BYTES
        ranges.fit(tensors_in(section.values), most_bytes)
        return ranges
