"""What the operators of a forward and a backward pass are decomposed into."""

from functools import cache, partial
from operator import truediv
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from sunward import _core
from sunward._trace.aten_operators import decompositions, operator_name
from sunward._training.fx import call

aten = torch.ops.aten

_MEAN = 1  # Of a loss's reductions.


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


def _nll_loss_backward(
    gradient: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: int, total: Any
) -> Any:
    """A choice, which joins the softmax's backward pass, where PyTorch scatters into zeros."""
    counts = target != ignored
    share = -gradient / total if reduction == _MEAN else -gradient
    if weight is not None:
        share = share * weight[torch.where(counts, target, 0)]
    dim = min(x.dim() - 1, 1)
    classes = torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.dim() - 1 - dim))
    is_target = classes == target.unsqueeze(dim)
    return torch.where(is_target, torch.where(counts, share, 0).unsqueeze(dim), 0)


def _norm_in_fp32(op: Any, rule: Any, x: Any, *args: Any) -> Any:
    """PyTorch's fake tensors round the statistics of short floats, which its kernels keep whole."""
    if x.dtype not in (torch.float16, torch.bfloat16):
        return rule(x, *args) if rule else NotImplemented
    y, mean, factor, *running = op(
        x.float(), *(a.float() if torch.is_tensor(a) else a for a in args)
    )
    return y.to(x.dtype), mean, factor, *(new.to(args[2].dtype) for new in running)


_NORMS = (
    aten.native_layer_norm.default,
    aten.native_group_norm.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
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
        aten.nll_loss_backward.default: _nll_loss_backward,
        aten.nll_loss2d_backward.default: _nll_loss_backward,
        aten.adaptive_max_pool2d.default: _adaptive_max_pool,
        aten.adaptive_max_pool2d_backward.default: _adaptive_max_pool_backward,
    }
    table |= {op: partial(_norm_in_fp32, op, table.get(op)) for op in _NORMS}
    # A decomposition would draw other numbers than PyTorch's kernel does.
    return {op: rule for op, rule in table.items() if not draws_numbers(op)}


def draws_numbers(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def divide_by_sizes(graph: Graph) -> None:
    """x * (a / b)  ->  x / b * a, and so for a quotient. A kernel takes sizes, but no float that
    changes from call to call, such as the reciprocal of a batch's size."""
    for ratio in reversed(graph.find_nodes(op="call_function", target=truediv)):
        for user in list(ratio.users):
            is_product = user.target in (aten.mul.Tensor, aten.mul.Scalar)
            if not is_product and user.target not in (aten.div.Tensor, aten.div.Scalar):
                continue
            first, second = map(_unconverted, reversed(ratio.args) if is_product else ratio.args)
            with graph.inserting_before(user):
                user.args = call(graph, aten.div.Tensor, user.args[0], first), second
            user.target = aten.mul.Tensor


def _unconverted(number: Any) -> Any:
    is_converted = isinstance(number, Node) and number.target is torch.sym_float
    return _unconverted(number.args[0]) if is_converted else number
