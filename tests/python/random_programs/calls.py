"""The inputs that a program is called on, and what a series of calls leaves to compare."""

import itertools
from typing import NamedTuple

import torch

from random_programs.writer import shape_at

# The values that would stay in a state for good come last.
FINITE = ["normal", "small", "large", "zero rows", "flat", "ties", "sorted", "zeros", "offset"]
LASTING = ["huge", "infinity", "nan"]


class Call(NamedTuple):
    kind: str
    inputs: list


def _floats(kind, shape, dtype, generator):
    x = torch.randn(shape, generator=generator)
    flat, half = x.view(-1), x.numel() // 2
    place = int(torch.randint(x.numel(), (), generator=generator))
    match kind:
        case "small" | "large":
            x *= 1e-4 if kind == "small" else 60
        case "zeros":
            x.zero_()
        case "zero rows":
            x[torch.rand(shape[:-1], generator=generator) < 0.5] = 0
            x[..., : shape[-1] // 2] = 0
        case "flat":
            flat[:half], flat[half:] = 255, 0.1
        case "ties":
            x.round_()
        case "sorted":
            flat.copy_(flat.sort().values)
        case "offset":
            x += 1000
        case "huge":
            flat[place] = min(1e8, torch.finfo(dtype).max / 4)
        case "infinity":
            flat[place] = torch.inf * flat[place].sign()
        case "nan":
            flat[place] = torch.nan
    return x.to(dtype)


def _tensor(kind, shape, dtype, generator):
    if dtype.is_floating_point:
        return _floats(kind, shape, dtype, generator)
    if dtype == torch.bool:
        return _floats(kind, shape, torch.float32, generator) > 0
    return torch.randint(1 if kind in ("zeros", "flat") else 40, shape, generator=generator).to(
        dtype
    )


def _call(program, kind, sizes, generator):
    inputs = [
        _tensor(kind, shape_at(shape, sizes), getattr(torch, dtype), generator)
        for dtype, shape in program.INPUTS.values()
    ]
    return Call(f"{kind} inputs" + (f" at {sizes}" if sizes else ""), inputs)


def example_of(program):
    generator = torch.Generator().manual_seed(program.SEED)
    return _call(program, program.EXAMPLE, program.SIZES[0], generator)


def calls_of(program):
    """Ordinary inputs at every size, and then each kind of trouble at one size after another."""
    generator = torch.Generator().manual_seed(program.SEED + 1)
    plan = [("normal", sizes) for sizes in program.SIZES]
    plan += zip(FINITE + LASTING, itertools.cycle(program.SIZES))
    return [_call(program, kind, sizes, generator) for kind, sizes in plan]


def arguments(program, call, convert=torch.clone):
    """Fresh tensors, laid out as the program asks."""
    inputs = [convert(x) for x in call.inputs]
    if program.STRIDED:
        inputs[0] = inputs[0].transpose(0, -1).contiguous().transpose(0, -1)
    if program.ALIASED and program.INPUTS.get("y") == program.INPUTS["x"]:
        inputs[1] = inputs[0].view_as(inputs[0])
    return inputs


def state_of(model):
    held = dict(model.named_buffers()) | vars(model)
    return {name: value for name, value in held.items() if torch.is_tensor(value)}


def observe(program, model, run, calls, convert=torch.clone):
    """The outputs, the inputs and the state after each call of `run`, by a description."""
    seen = {}
    held = list(state_of(model))
    for number, call in enumerate(calls):
        inputs = arguments(program, call, convert)
        tensors = {f"output {i}": y for i, y in enumerate(run(*inputs))}
        tensors |= {f"input {name}": x for name, x in zip(program.INPUTS, inputs, strict=True)}
        tensors |= {f"state {name}": getattr(model, name) for name in held}
        for name, tensor in tensors.items():
            seen[f"{name} after call {number}, on {call.kind}"] = tensor.clone()
    return seen
