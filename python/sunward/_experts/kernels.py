"""Finds the compiled layer for one of transformers' modules of experts."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import torch
from transformers.integrations import moe

from sunward import _core
from sunward._errors import InputError

Tensor = Any
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_new",
    "NewGELUActivation": "gelu_new",
    "ReLU": "relu",
}
_TYPES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}


def address(tensor: Tensor | None) -> int:
    if tensor is not None and type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise InputError(f"Sunward's experts need plain tensors, and not a {type(tensor).__name__}")
    return 0 if tensor is None else int(tensor.data_ptr())


def refuse_second_derivatives() -> None:
    """A backward pass records a graph only when it is to be differentiated."""
    if torch.is_grad_enabled():
        raise InputError("Sunward's experts have no second derivatives, so no create_graph=True")


class Kernels:
    """A compiled layer. `dtype` is that of its activations, and of the gradients that it gives."""

    needs_sums = False  # In a pass that neither trains nor stops half way.

    def __init__(self, layer: _core.ExpertLayer, dtype: Any) -> None:
        self._layer, self.dtype = layer, dtype

    def room_for_sums(self, x: Tensor, rows: int) -> Tensor:
        return x.new_empty(rows, self._layer.sums_length)

    def call(
        self, jobs: Sequence[Any], fields: dict[str, Any], stream: int = 0
    ) -> _core.ExpertCall:
        words = {name: one if type(one) is int else address(one) for name, one in fields.items()}
        return _core.ExpertCall(jobs, stream=stream, **words)

    def run(self, jobs: Sequence[Any] = (), **fields: Any) -> None:
        """`fields` are those of experts/call.h, as counts and contiguous tensors."""
        self._layer.run(self.call(jobs, fields), 0)


class CudaKernels(Kernels):
    needs_sums = True

    def __init__(self, shape: _core.ExpertShape, dtype: Any, device: Any) -> None:
        with torch.cuda.device(device):
            torch.cuda.synchronize()  # It makes the device's context this thread's.
            super().__init__(_core.cuda_experts(shape), dtype)
        self._device = device

    def run(self, jobs: Sequence[Any] = (), **fields: Any) -> None:
        call = self.call(jobs, fields, torch.cuda.current_stream(self._device).cuda_stream)
        size = self._layer.scratch_bytes(call)
        scratch = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._layer.run(call, address(scratch))


@functools.cache
def _compiled(
    width: int,
    inner: int,
    dtype: Any,
    activation: str,
    is_transposed: bool,
    device: Any,
    threads: int,
) -> Kernels:
    shape = _core.expert_shape(width, inner, _TYPES[dtype], activation, is_transposed)
    if device.type == "cuda":
        return CudaKernels(shape, dtype, device)
    # Threads of our own would have to share the cores with PyTorch's, which spin between its calls.
    team = ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p).value
    return Kernels(_core.cpu_experts(shape, threads, team), torch.float32)


def _why_not(module: Any) -> str | None:
    plain_gate = getattr(module._apply_gate, "__func__", None) is moe._default_apply_gate
    if not (module.has_gate and module.is_concatenated and plain_gate):
        return "a gate other than activation(gate) * up"
    if module.has_bias or getattr(module, "has_post_expert_norm", False):
        return "biases or a norm"
    if type(module.act_fn).__name__ not in _ACTIVATIONS:
        return f"the activation {type(module.act_fn).__name__}"
    if getattr(module, "_is_expert_parallel", False):
        return "transformers' own expert parallelism"
    for weights in module.gate_up_proj, module.down_proj:
        if type(weights) not in (torch.Tensor, torch.nn.Parameter):
            return f"weights of the class {type(weights).__name__}"
        if not (weights.is_cpu or weights.is_cuda) or weights.dtype not in _TYPES:
            return f"weights of {weights.dtype} on {weights.device}"
    return None


def check(module: Any) -> None:
    if reason := _why_not(module):
        name = type(module).__name__
        raise InputError(f"Sunward's experts cannot run {name}, which has {reason}")


def kernels_for(module: Any, x: Tensor, chosen: Tensor, shares: Tensor) -> Kernels:
    check(module)
    gate_up, down = module.gate_up_proj, module.down_proj
    width, inner = down.shape[:0:-1] if module.is_transposed else down.shape[1:]
    expected = (width, 2 * inner) if module.is_transposed else (2 * inner, width)
    fits = gate_up.shape == (len(down), *expected) and gate_up.dtype is down.dtype
    fits = fits and chosen.ndim == 2 and chosen.shape == shares.shape
    if not x.device == chosen.device == shares.device == gate_up.device == down.device:
        raise InputError(f"the input is on {x.device}, and the experts are on {down.device}")
    if not (fits and x.shape == (len(chosen), width)):
        shapes = ", ".join(str(list(one.shape)) for one in (x, chosen, shares, gate_up, down))
        raise InputError(f"the input, choices, shares and weights do not fit together: {shapes}")
    activation = _ACTIVATIONS[type(module.act_fn).__name__]
    threads = torch.get_num_threads()
    return _compiled(width, inner, down.dtype, activation, module.is_transposed, x.device, threads)


def jobs_of(runs: list[_core.Run], first: int, *stacks: Tensor | None) -> list[Any]:
    """`stacks` are both matrices and their gradients, of the experts from `first` on."""
    starts = [address(stack) for stack in stacks]
    steps = [0 if stack is None else stack.nbytes // max(len(stack), 1) for stack in stacks]
    places = list(zip(starts, steps, strict=True))
    return [(run, *[start + (run.expert - first) * step for start, step in places]) for run in runs]
