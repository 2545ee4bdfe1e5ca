"""PyTorch draws a step's random numbers, before the compiled graph runs.

They are then the numbers of eager mode, and a part that is computed again sees the same ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate

from sunward._errors import InputError
from sunward._fx.values import value_of
from sunward._trace.aten_operators import operator_name
from sunward._training.decompositions import draws_numbers
from sunward._training.fx import Symbols, call, is_tensor

aten = torch.ops.aten

# Of a tensor that they take, these read nothing but the shape.
_BY_SHAPE = {"native_dropout", "rand_like", "randn_like", "randint_like", "uniform", "exponential"}
_BY_SHAPE |= {"normal_functional", "bernoulli.p", "cauchy", "geometric", "log_normal", "random"}


class Draw(NamedTuple):
    op: Any
    args: Any
    kwargs: Any

    def __call__(self, symbols: Symbols) -> Any:
        def real(item: Any) -> Any:
            if not is_tensor(item):
                return symbols(item)
            fake = value_of(item)
            layout = symbols([list(fake.shape), fake.stride()])
            return torch.empty_strided(*layout, dtype=fake.dtype, device=fake.device)

        args, kwargs = map_aggregate((self.args, self.kwargs), real)
        drawn = self.op(*args, **kwargs)
        return drawn[1] if self.op is aten.native_dropout.default else drawn


def hoist_draws(graph: Any, last_input: Any) -> list[Draw]:
    """Makes an input of each random tensor, after `last_input`."""
    draws: list[Draw] = []
    for node in list(graph.nodes):
        if not draws_numbers(node.target) or "scaled_dot_product" in str(node.target):
            continue
        name = operator_name(node.target)
        tensors = list(filter(is_tensor, node.all_input_nodes))
        if tensors and (len(tensors) > 1 or not {name, name.partition(".")[0]} & _BY_SHAPE):
            raise InputError(f"{name!r} draws random numbers that depend on data")
        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"drawn_{len(draws)}")
        draws.append(Draw(node.target, node.args, node.kwargs))
        if node.target is aten.native_dropout.default:
            last_input.meta["val"] = value_of(node)[1]
            _drop_by_mask(graph, node, last_input)
        else:
            last_input.meta["val"] = value_of(node)
            node.replace_all_uses_with(last_input)
        graph.erase_node(node)
    return draws


def _drop_by_mask(graph: Any, dropout: Any, mask: Any) -> None:
    x, share, is_on = dropout.args
    scale = 1 if is_on is False else 0 if share == 1 else 1 / (1 - share)
    with graph.inserting_before(dropout):
        result = call(graph, aten.mul.Tensor, call(graph, aten.mul.Tensor, x, mask), scale)
    for user in list(dropout.users):
        user.replace_all_uses_with((result, mask)[user.args[1]])
        graph.erase_node(user)


class Generators:
    """The state of PyTorch's generators when it was made."""

    def __init__(self) -> None:
        self._devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        self._states = torch.get_rng_state(), list(map(torch.cuda.get_rng_state, self._devices))

    @contextmanager
    def replayed(self) -> Iterator[None]:
        with torch.random.fork_rng(self._devices):
            torch.set_rng_state(self._states[0])
            for state, device in zip(self._states[1], self._devices, strict=True):
                torch.cuda.set_rng_state(state, device)
            yield
