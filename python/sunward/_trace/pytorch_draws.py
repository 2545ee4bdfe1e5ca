"""Gives PyTorch the random numbers that an artifact draws, so that the two can be compared.

This is a second implementation of docs/compiler/random.md, in NumPy.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from sunward._arrays import Array
from sunward._errors import InputError


def _split_mix(state: int, count: int) -> Array:
    z = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(state % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return z


class _Draw:
    """The numbers of one operator, as fp64 tensors in the shape and on the device of `like`."""

    def __init__(self, seed: int, number: int, like: Any) -> None:
        self._state = seed + int(_split_mix(0, number + 1)[-1])
        self.like = like

    def words(self, like: Any = None) -> Array:
        shape = (self.like if like is None else like).shape
        return _split_mix(self._state, math.prod(shape)).reshape(shape)

    def fractions(self, digits: int, offset: float = 0, skipped: int = 0, like: Any = None) -> Any:
        top = self.words(like) << np.uint64(skipped) >> np.uint64(64 - digits)
        return torch.as_tensor((top + float(offset)) / 2**digits, device=self.like.device)

    def waits(self, like: Any) -> Any:
        return -self.fractions(52 if like.dtype == torch.float64 else 23, 0.5, like=like).log()


def _uniform(draw: _Draw, given: dict[str, Any]) -> Any:
    low, high = given.get("from", 0), given.get("to", 1)
    digits = 1 - round(math.log2(torch.finfo(draw.like.dtype).eps))
    return draw.fractions(digits) * (high - low) + low


def _normal(draw: _Draw, given: dict[str, Any]) -> Any:
    digits = 32 if draw.like.dtype == torch.float64 else 24
    radius = (-2 * draw.fractions(digits, 1).log()).sqrt()
    standard = radius * (math.tau * draw.fractions(digits, skipped=32)).cos()
    return standard * given.get("std", 1) + given.get("mean", 0)


def _bernoulli(draw: _Draw, given: dict[str, Any]) -> Any:
    probability = torch.as_tensor(given.get("p", given["self"]), dtype=torch.float32)
    return draw.fractions(24) < probability.double().to(draw.like.device)


def _integers(draw: _Draw, given: dict[str, Any]) -> Any:
    low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to"))
    return torch.as_tensor(np.asarray(draw.words() % np.uint64(high - low)).view(np.int64)) + low


def _multinomial(draw: _Draw, given: dict[str, Any]) -> Any:
    weights = given["self"].double()
    if not given.get("replacement"):
        order = (weights / draw.waits(given["self"])).argsort(descending=True, stable=True)
        return order[..., : given["num_samples"]]
    sums = weights.cumsum(-1)
    return torch.searchsorted(sums, draw.fractions(53) * sums[..., -1:], right=True)


_DISTRIBUTIONS: dict[str, Callable[[_Draw, dict[str, Any]], Any]] = {
    **dict.fromkeys(("rand", "rand_like", "uniform"), _uniform),
    **dict.fromkeys(("randn", "randn_like", "normal", "normal_functional"), _normal),
    **dict.fromkeys(("randint", "randint_like", "random"), _integers),
    "bernoulli": _bernoulli,
    "exponential": lambda draw, given: draw.waits(draw.like) / given.get("lambd", 1),
    "multinomial": _multinomial,
    "randperm": lambda draw, _: draw.fractions(53).argsort(stable=True),
}


def _dropout(x: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    """A GPU's fused operator, as a CPU computes it."""
    if train is False or p in (0, 1):
        kept = torch.full_like(x, train is False or p == 0)
        return x * kept, kept.bool()
    kept = torch.empty_like(x).bernoulli_(1 - p)
    return x * (kept / (1 - p)), kept.bool()


class _OurDraws(TorchDispatchMode):  # type: ignore[misc]
    """Lets each random operator run, for its checks and its result's form, and overwrites that."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._count = seed, 0
        self._generator_state = torch.get_rng_state()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        distribution = _DISTRIBUTIONS.get(op.overloadpacket.__name__.removesuffix("_"))
        if distribution is None:
            return self._decomposed(op, args, kwargs)
        schema = op._schema.arguments
        given = {a.name: a.default_value for a in schema if a.has_default_value()}
        given |= dict(zip((a.name for a in schema), args, strict=False)) | kwargs
        self._refuse_own_generator(given.get("generator"))
        result = op(*args, **kwargs)
        self._generator_state = torch.get_rng_state()
        self._count += 1
        return result.copy_(distribution(_Draw(self._seed, self._count - 1, result), given))

    def _decomposed(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Export writes the other distributions in terms of those above, too."""
        rules = {
            **torch._decomp.decomposition_table,
            torch.ops.aten.native_dropout.default: _dropout,
        }
        if op not in rules:
            return op(*args, **kwargs)
        with self:
            return rules[op](*args, **kwargs)

    def _refuse_own_generator(self, generator: Any) -> None:
        if generator is not None or not torch.equal(torch.get_rng_state(), self._generator_state):
            raise InputError(
                "the model seeds or rewinds a generator of random numbers, or has its own, which "
                "is not supported; seed PyTorch outside it, or pass the numbers as an input"
            )


@contextmanager
def with_our_draws(seed: int) -> Iterator[None]:
    """Fused attention and cuDNN's recurrent layers would draw where nobody can see it."""
    with (
        torch.random.fork_rng(devices=[]),
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.cudnn.flags(enabled=False) if torch.cuda.is_initialized() else nullcontext(),
    ):
        torch.rand(1, device="cpu")  # No seed gives the state that this leaves.
        with _OurDraws(seed):
            yield
