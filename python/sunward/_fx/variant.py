"""Passes a call's tensors to an artifact, and gives its results their strides."""

from collections.abc import Sequence
from typing import Any

import torch

from sunward import _core, _cuda
from sunward._errors import Error
from sunward._fx.ranges import Ranges
from sunward._fx.section import Section


class Variant:
    """A section's artifact for some ranges, and with some weights inside it."""

    artifact: _core.Artifact

    def __init__(self, section: Section, ranges: Ranges, packed: Sequence[int]) -> None:
        self.ranges = ranges
        self.given = sorted({*range(len(section.tensors))} - {*packed})
        self._device = section.device
        self._is_on_cpu = section.device.type == "cpu"
        self._shifts = list(map(ranges.shift, section.symbols.loose))
        forms = enumerate(section.input_forms)
        self._packings = [(i, f.pack) for i, f in forms if not f.is_plain() and i not in packed]
        self._has_packed = bool(packed)
        self._is_plain = not (packed or self._shifts or self._packings)
        forms = enumerate(section.output_forms)
        self._unpackings = [(i, f.inverse()) for i, f in forms if list(f.order) != sorted(f.order)]

    def inputs_of(self, tensors: tuple[Any, ...], sizes: Sequence[int]) -> tuple[Any, ...]:
        own = list(tensors)
        for i, pack in self._packings:
            own[i] = pack(own[i])
        blanks = [
            torch.empty(size + shift, 0, dtype=torch.uint8, device=self._device)
            for size, shift in zip(sizes, self._shifts, strict=True)
        ]
        return *blanks, *(map(own.__getitem__, self.given) if self._has_packed else own)

    def run(self, tensors: tuple[Any, ...], sizes: Sequence[int]) -> list[Any]:
        inputs = tensors if self._is_plain else self.inputs_of(tensors, sizes)
        outputs = self.artifact.run_tensors(inputs, True) if self._is_on_cpu else None
        if outputs is None:
            outputs = self._run_unusual(inputs)
        for i, inverse in self._unpackings:
            outputs[i] = outputs[i].permute(inverse)
        return outputs

    def _run_unusual(self, inputs: tuple[Any, ...]) -> list[Any]:
        """A PyTorch kernel may have given other strides than its fake did."""
        if not self._is_on_cpu:
            return _cuda.run(self.artifact, [x.detach() for x in inputs])
        dense = (x if x.is_contiguous() else x.contiguous() for x in inputs)
        aligned = tuple(x.clone() if x.data_ptr() % x.element_size() else x for x in dense)
        if (outputs := self.artifact.run_tensors(aligned, True)) is None:
            raise Error("an input is no plain tensor")
        return outputs
