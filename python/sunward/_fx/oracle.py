"""Asks PyTorch for the answers that a section's artifact must give."""

from collections.abc import Sequence
from typing import Any

from torch.nn.attention import SDPBackend, sdpa_kernel

from sunward._arrays import Array, as_numpy, to_torch
from sunward._fx.lister import Lister
from sunward._fx.section import Section
from sunward._trace.examples import Examples
from sunward._trace.pytorch import without_traces
from sunward._trace.pytorch_fp64 import InFp64
from sunward._trace.pytorch_oracle import as_traced


class Oracle:
    """A section in PyTorch, as a function of its artifact's inputs."""

    name = "PyTorch"

    def __init__(self, section: Section, inputs: Sequence[Any], given: Sequence[int]) -> None:
        self._section, self._inputs, self._given = section, inputs, given
        self.survives_refusals = section.device.type == "cpu"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._results(self._section.in_pytorch(*self._arguments(inputs)))

    def run_in_fp64(self, inputs: Sequence[Array]) -> list[Array]:
        arguments = self._arguments(inputs)
        with sdpa_kernel(SDPBackend.MATH), InFp64() as mode:
            outputs = self._section.in_pytorch(*arguments)
        return self._results(mode.widened(outputs))

    def _arguments(self, inputs: Sequence[Array]) -> list[Any]:
        section, arguments = self._section, list(self._inputs)
        for i, array in zip(self._given, inputs[len(section.symbols.loose) :], strict=True):
            if i < len(section.tensors) - section.weight_count:
                stored = to_torch(array).to(section.device)
                arguments[i] = stored.permute(section.input_forms[i].inverse()).expand_as(
                    arguments[i]
                )
        return arguments

    def _results(self, outputs: Sequence[Any]) -> list[Array]:
        pairs = zip(outputs, self._section.output_forms, strict=True)
        return [as_numpy(y.permute(form.order)) for y, form in pairs]


def add_examples(lister: Lister, oracle: Oracle, inputs: Sequence[Any], weights: int) -> None:
    """The last `weights` of the artifact's `inputs` are never drawn anew."""
    arrays = [as_numpy(x.detach()) for x in inputs]
    first_weight = len(arrays) - weights
    with as_traced(), without_traces(inputs):
        Examples(lister.listing, oracle).add_all(arrays[:first_weight], arrays[first_weight:])
