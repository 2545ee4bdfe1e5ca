"""What the operators of a forward and a backward pass are decomposed into."""

from functools import cache
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from sunward import _core
from sunward._trace.aten_operators import decompositions, operator_name

aten = torch.ops.aten


def _even_window(x: Any, size: Any) -> list[int] | None:
    pairs = list(zip(x.shape[-2:], size, strict=True))
    is_even = all(isinstance(n, int) and statically_known_true(n % k == 0) for n, k in pairs)
    return [n // k for n, k in pairs] if is_even else None


def _adaptive_max_pool(x: Any, size: Any) -> Any:
    window = _even_window(x, size)
    return aten.max_pool2d_with_indices(x, window) if window else NotImplemented


def _adaptive_max_pool_backward(gradient: Any, x: Any, indices: Any) -> Any:
    window = _even_window(x, gradient.shape[-2:])
    backward = aten.max_pool2d_with_indices_backward
    return (
        backward(gradient, x, window, window, [0, 0], [1, 1], False, indices)
        if window
        else NotImplemented
    )


@cache
def training_decompositions() -> dict[Any, Any]:
    """Those of inference, and PyTorch's own for the backward operators that Sunward lacks."""
    supported = set(_core.supported_operators("aten"))
    every = torch._decomp.decomposition_table
    backward = {op: rule for op, rule in every.items() if "_backward" in operator_name(op)}
    table = {
        **{op: rule for op, rule in backward.items() if operator_name(op) not in supported},
        **decompositions(),
        # Sunward's own builder does not give the statistics.
        aten.native_group_norm.default: every[aten.native_group_norm.default],
        aten.adaptive_max_pool2d.default: _adaptive_max_pool,
        aten.adaptive_max_pool2d_backward.default: _adaptive_max_pool_backward,
    }
    # A decomposition would draw other numbers than PyTorch's kernel does.
    return {op: rule for op, rule in table.items() if not draws_numbers(op)}


def draws_numbers(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
