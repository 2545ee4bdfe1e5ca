"""Spares torch.export from stepping through recurrent layers, which Sunward imports whole."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch


def _by_first_step(layer: Callable[..., Any]) -> Callable[..., Any]:
    def shapes(sequence: Any, *rest: Any) -> Any:
        time = 1 if rest[-1] else 0  # The last argument is batch_first.
        first, *states = layer(sequence.narrow(time, 0, 1), *rest)
        outputs = first.new_empty(sequence.shape[time], *first.select(time, 0).shape)
        return outputs.transpose(0, time), *states

    return shapes


@contextmanager
def shapes_from_first_step() -> Iterator[None]:
    """Export learns their shapes by running every step in Python, which takes 10 ms for each."""
    with ExitStack() as stack:
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            operator = getattr(torch.ops.aten, name).input
            rules = {key: _by_first_step(rule) for key, rule in operator.py_kernels.items()}
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(patch.dict(operator.py_kernels, rules))
            # A tensor whose sizes have ranges gets its shapes from this table instead.
            table = torch._decomp.decomposition_table
            stack.enter_context(patch.dict(table, {operator: _by_first_step(table[operator])}))
            operator._dispatch_cache.clear()
        yield
