"""Runs a model in PyTorch, for the answers that its artifact must give."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from sunward._arrays import Array, as_numpy, to_torch
from sunward._trace import aten
from sunward._trace.examples import Examples
from sunward._trace.listing import Listing
from sunward._trace.pytorch_draws import with_our_draws
from sunward._trace.pytorch_fp64 import InFp64
from sunward._trace.pytorch_ranges import Dimensions
from sunward._trace.pytorch_ties import StableSorts

_EXAMPLE_SEED = 0x5EED_0123_4567_89AB


def _restore_precision(operation: Any, precision: str) -> None:
    """One that was inherited from a wider setting goes on following that. cuDNN's are TF32 of
    their own accord, and export fails if they are left at "none"."""
    operation.fp32_precision = "none"
    cudnn = torch.backends.cudnn
    if operation.fp32_precision != precision or operation in (cudnn.conv, cudnn.rnn):
        operation.fp32_precision = precision


@contextmanager
def as_traced() -> Iterator[None]:
    """Turns off what export does not follow, and a user's settings that round fp32 more coarsely.

    The fused path of transformers writes zeros at padded positions, and cuDNN uses TF32 by default.
    """
    backends = torch.backends
    with ExitStack() as stack:
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        on_gpu = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
        for operation in *on_gpu, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn:
            if (precision := operation.fp32_precision) not in ("ieee", "none"):
                stack.callback(_restore_precision, operation, precision)
                operation.fp32_precision = "ieee"
        yield


class _Oracle:
    """Each run starts from the state that it is given, and leaves the module's as it was."""

    name = "PyTorch"

    def __init__(self, module: Any, example: Sequence[Any], lister: aten.ProgramLister) -> None:
        self._module = module
        self._devices = [tensor.device for tensor in example]
        self._types = [tensor.dtype for tensor in example]
        self._held = lister.held
        self._updated = lister.updated
        self._is_random = lister.is_random
        tensors = *example, *module.parameters(), *module.buffers()
        self.survives_refusals = not any(tensor.is_cuda for tensor in tensors)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._loaded(inputs) as tensors:
            with self._drawing(inputs):
                outputs = self._module(*tensors)
            return self._results(outputs, [*tensors, *self._held])

    def run_in_fp64(self, inputs: Sequence[Array]) -> list[Array]:
        with self._loaded(inputs) as tensors:
            mode = InFp64(self._held)
            wide = mode.widened(tensors)
            # The fused kernels give zeros for some rows of NaN scores, which is no rule to keep.
            with sdpa_kernel(SDPBackend.MATH), self._drawing(inputs), mode:
                outputs = self._module(*wide)
            return self._results(mode.widened(outputs), mode.widened([*wide, *self._held]))

    def _drawing(self, inputs: Sequence[Array]) -> AbstractContextManager[None]:
        return with_our_draws(int(inputs[-1])) if self._is_random else nullcontext()

    @contextmanager
    def _loaded(self, inputs: Sequence[Array]) -> Iterator[list[Any]]:
        """Puts the state in its place, and gives the other inputs."""
        before = [tensor.clone() for tensor in self._held]
        try:
            for tensor, array in zip(self._held, inputs[len(self._devices) :], strict=False):
                tensor.copy_(to_torch(array))
            yield [
                to_torch(array).view(self._types[i]).to(device, copy=i in self._updated)
                for i, (array, device) in enumerate(zip(inputs, self._devices, strict=False))
            ]
        finally:
            for tensor, old in zip(self._held, before, strict=True):
                tensor.copy_(old)

    def _results(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> list[Array]:
        tensors = [*outputs, *(inputs[i] for i in self._updated)]
        # They may be views of the state.
        return [as_numpy(tensor.clone() if self._held else tensor) for tensor in tensors]


def add_examples(
    module: Any, dimensions: Dimensions, lister: aten.ProgramLister, listing: Listing
) -> None:
    example = dimensions.inputs(lambda size: size)
    held = [as_numpy(tensor.clone()) for tensor in lister.held]
    if lister.is_random:
        held.append(np.array(_EXAMPLE_SEED, np.int64))
    examples = Examples(listing, _Oracle(module, example, lister))
    with as_traced(), StableSorts() if lister.sorts else nullcontext():
        examples.add_all(list(map(as_numpy, example)), held)
        for inputs in dimensions.edge_inputs():
            examples.add_at_other_sizes(list(map(as_numpy, inputs)), held)
