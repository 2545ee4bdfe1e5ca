"""Runs a function in JAX, for the answers that its artifact must give."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from sunward._arrays import Array
from sunward._trace.examples import Examples
from sunward._trace.listing import Listing

_WIDE: dict[Any, Any] = {
    np.dtype(t): np.dtype(float) for t in (jnp.float32, jnp.float16, jnp.bfloat16)
}
_WIDE[np.dtype(np.complex64)] = np.dtype(complex)
_ON_BITS = ("bitcast_convert_type", "nextafter")  # They keep their own types.


def is_key(value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _on_host(array: Any) -> Any:
    """NumPy has no type for keys."""
    return array if is_key(array) else np.asarray(array)


def _widened(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return _WIDE.get(value, value)
    wide = _WIDE.get(getattr(value, "dtype", None))
    return value if wide is None else jnp.asarray(value, wide)


def _apply(equation: Any, operands: list[Any]) -> Sequence[Any]:
    name, parameters = equation.primitive.name, equation.params
    if name == "scan":
        return _scan(equation, operands)
    if name == "while":
        raise NotImplementedError("in fp64 a loop may take another number of turns")
    if name == "cond":
        branches = [lambda *xs, b=b: _in_fp64(b, xs) for b in parameters["branches"]]
        return list(jax.lax.switch(operands[0], branches, *operands[1:]))
    if inner := parameters.get("jaxpr") or parameters.get("call_jaxpr"):
        return _in_fp64(inner, operands)
    if name in _ON_BITS:
        pairs = zip(operands, equation.invars, strict=True)
        return [
            equation.primitive.bind(*(jnp.asarray(x, v.aval.dtype) for x, v in pairs), **parameters)
        ]
    wide = {k: _widened(v) if isinstance(v, np.dtype) else v for k, v in parameters.items()}
    results = equation.primitive.bind(*operands, **wide)
    return list(results) if equation.primitive.multiple_results else [results]


def _scan(equation: Any, operands: list[Any]) -> list[Any]:
    parameters = equation.params
    fixed, carried = fixed_and_carried(parameters)

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _in_fp64(parameters["jaxpr"], [*operands[:fixed], *carry, *slices])
        return results[:carried], results[carried:]

    start, stacks = operands[fixed : fixed + carried], operands[fixed + carried :]
    carry, stacked = jax.lax.scan(step, start, stacks, parameters["length"], parameters["reverse"])
    return [*carry, *stacked]


def operands_of_while(loop: dict[str, Any], operands: list[Any]) -> tuple[Any, Any, Any]:
    """The constants of its condition, those of its body, and what it carries."""
    first, second = loop["cond_nconsts"], loop["cond_nconsts"] + loop["body_nconsts"]
    return operands[:first], operands[first:second], operands[second:]


def fixed_and_carried(scan: dict[str, Any]) -> tuple[int, int]:
    """How many operands a scan has of each kind. JAX 0.10 gives counts, and 0.12 groups."""
    if "num_consts" in scan:
        return scan["num_consts"], scan["num_carry"]
    fixed, carried, _ = scan["ft_in"].unpack()
    return len(fixed), len(carried)


def _in_fp64(closed: Any, inputs: Sequence[Any]) -> list[Any]:
    """Evaluates a jaxpr with every float of 16 or 32 bits widened."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
    known = dict(zip([*jaxpr.invars, *jaxpr.constvars], [*inputs, *constants], strict=True))

    def read(atom: Any) -> Any:
        is_literal = isinstance(atom, core.Literal)
        return _widened(np.asarray(atom.val, atom.aval.dtype) if is_literal else known[atom])

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars])
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


class _Oracle:
    name = "JAX"
    survives_refusals = True

    def __init__(self, function: Callable[..., list[Any]], closed: Any) -> None:
        # Outside jit, every call would compile its loops and branches again.
        has_loops = any(
            equation.primitive.name in ("scan", "cond", "while") for equation in closed.eqns
        )
        self._function = jax.jit(function) if has_loops else function
        # The constants are arguments, so that XLA does not fold and widen a whole model's weights.
        self._constants = closed.consts
        self._wide = jax.jit(
            lambda constants, inputs: _in_fp64(core.ClosedJaxpr(closed.jaxpr, constants), inputs)
        )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with jax.default_matmul_precision("highest"):  # A GPU's default is TF32.
            return list(map(_on_host, self._function(*map(jnp.asarray, inputs))))

    def run_in_fp64(self, inputs: Sequence[Array]) -> list[Array]:
        with jax.enable_x64():
            return list(map(_on_host, self._wide(self._constants, inputs)))


def add_examples(
    function: Callable[..., list[Any]], closed: Any, arrays: Sequence[Any], listing: Listing
) -> None:
    """`closed` is the function's jaxpr."""
    Examples(listing, _Oracle(function, closed)).add_all(list(map(_on_host, arrays)), [])
