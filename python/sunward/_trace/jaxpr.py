"""Traces a JAX function, and lists its primitives with calls inlined."""

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

from sunward._arrays import type_name
from sunward._errors import InputError
from sunward._trace.jax_oracle import add_examples, fixed_and_carried, is_key, operands_of_while
from sunward._trace.jax_state import PythonState
from sunward._trace.listing import Flow, Json, Listing, Request, Trace, number
from sunward._trace.source import depends_on_data
from sunward._trace.structure import Arguments, Flat

CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "core_call",
    "checkpoint",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
}


def _split(tree: Any) -> tuple[Any, Callable[[list[Any]], Any]]:
    leaves, structure = jax.tree_util.tree_flatten_with_path(tree)
    return leaves, structure.unflatten


def _plain(value: Any) -> Json:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return _plain(value.item())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return number(value)
    return value if isinstance(value, int | str) else None


def _parameters(equation: Any) -> dict[str, Json]:
    named = dict(equation.params)
    numbers = named.pop("dimension_numbers", None)
    if equation.primitive.name == "dot_general":
        names = ("lhs_contracting", "rhs_contracting", "lhs_batch", "rhs_batch")
        named |= dict(zip(names, (*numbers[0], *numbers[1]), strict=True))
    elif numbers is not None:
        named |= numbers._asdict()
    if "update_jaxpr" in named:
        named["has_function"] = named["update_jaxpr"] is not None
    if equation.invars:
        named["promoted"] = type_name(equation.invars[0].aval.dtype)
    return {name: _plain(value) for name, value in named.items()}


def _labels(equation: Any, scope: str) -> dict[str, str]:
    path = "/".join(
        filter(None, [scope, str(equation.source_info.name_stack), equation.primitive.name])
    )
    source = source_info_util.summarize(equation.source_info)
    return {"layer": path, "source": source} if source else {"layer": path}


def _pixels_from_xla(jaxpr: Any) -> dict[Any, Any]:
    """The positions that a nearest resize reads, by their variables.

    XLA turns their division into a product, whose rounding can choose another pixel.
    """
    fixed, equations, positions = set(), [], []
    for equation in jaxpr.eqns:
        if all(isinstance(atom, core.Literal) or atom in fixed for atom in equation.invars):
            fixed.update(equation.outvars)
            equations.append(equation)
            if equation.primitive.name == "convert_element_type":
                positions += [v for v in equation.outvars if v.aval.dtype.kind == "i"]
    if not positions:
        return {}
    part = jaxpr.replace(constvars=[], invars=[], outvars=positions, eqns=equations)
    values = jax.jit(core.jaxpr_as_fun(core.ClosedJaxpr(part, [])))()
    return dict(zip(positions, values, strict=True))


class _Lister:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._constants: dict[int, tuple[Any, Json]] = {}
        self._flows = {"cond": self._cond, "scan": self._scan, "while": self._while}

    def run(self, closed: Any, inputs: Sequence[Json], scope: str = "") -> list[Json]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        known |= {
            v: self._constant(c, v.aval) for v, c in zip(jaxpr.constvars, constants, strict=True)
        }

        def read(atom: Any) -> Json:
            return (
                self._constant(atom.val, atom.aval)
                if isinstance(atom, core.Literal)
                else known[atom]
            )

        pixels = _pixels_from_xla(jaxpr) if scope.endswith("_resize") else {}
        for equation in jaxpr.eqns:
            if equation.outvars and (variable := equation.outvars[0]) in pixels:
                known[variable] = self._constant(pixels[variable], variable.aval)
                continue
            results = self._equation(equation, [read(atom) for atom in equation.invars], scope)
            known.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _constant(self, value: Any, form: Any) -> Json:
        key = hash((id(value), form.dtype))
        if key not in self._constants:  # The value is kept, so that no other gets its id.
            array = value if is_key(form) else np.asarray(value, form.dtype)
            self._constants[key] = value, self._listing.add_constant("", array)
        return self._constants[key][1]

    def _equation(self, equation: Any, operands: list[Json], scope: str) -> list[Json]:
        name, parameters = equation.primitive.name, equation.params
        labels = _labels(equation, scope)
        if name in CALLS:
            inner = "/".join(
                filter(None, [scope, str(equation.source_info.name_stack), parameters.get("name")])
            )
            return self.run(parameters.get("jaxpr") or parameters["call_jaxpr"], operands, inner)
        forms = [variable.aval for variable in equation.outvars]
        if name in ("random_bits", "random_split") and not jax.config.jax_threefry_partitionable:
            raise InputError("random numbers need jax_threefry_partitionable, which is the default")
        if name in self._flows:
            op, arguments, bodies = self._flows[name](parameters, operands, labels["layer"])
            results = [self._listing.declare(form.dtype, form.shape) for form in forms]
            return self._listing.add_operation(op, arguments, results, bodies=bodies, **labels)
        return self._add(name, operands, forms, labels, _parameters(equation))

    def _add(
        self, op: str, operands: list[Json], forms: Sequence[Any], labels: Json, named: Json = None
    ) -> list[Json]:
        arguments = {str(i): operand for i, operand in enumerate(operands)} | {"operands": operands}
        results = [self._listing.declare(form.dtype, form.shape) for form in forms]
        return self._listing.add_operation(op, arguments | (named or {}), results, **labels)

    def _cond(self, parameters: Any, operands: list[Json], scope: str) -> Flow:
        def body(branch: Any) -> Json:
            return self._listing.body(0, lambda _: self.run(branch, operands[1:], scope))

        return Flow("branch", {"index": operands[0]}, list(map(body, parameters["branches"])))

    def _scan(self, parameters: Any, operands: list[Json], scope: str) -> Flow:
        fixed, carried = fixed_and_carried(parameters)
        body = self._listing.body(
            len(operands) - fixed,
            lambda own: self.run(parameters["jaxpr"], [*operands[:fixed], *own], scope),
        )
        arguments = {
            "carried": operands[fixed : fixed + carried],
            "scanned": operands[fixed + carried :],
            "turns": parameters["length"],
            "reverse": parameters["reverse"],
        }
        return Flow("loop", arguments, [body])

    def _while(self, parameters: Any, operands: list[Json], scope: str) -> Flow:
        for_test, for_step, start = operands_of_while(parameters, operands)

        def goes_on(state: list[Json]) -> Json:
            return self.run(parameters["cond_jaxpr"], [*for_test, *state], scope)[0]

        def turn(state: list[Json]) -> list[Json]:
            state = self.run(parameters["body_jaxpr"], [*for_step, *state], scope)
            return [*state, goes_on(state)]

        arguments = {"carried": start, "goes_on": goes_on(start)}
        return Flow("loop", arguments, [self._listing.body(len(start), turn)])


class Traced:
    """A function's jaxpr, whose inputs and outputs are the arrays of `arguments` and `results`."""

    def __init__(self, function: Any, args: Any, kwargs: Any, request: Request) -> None:
        self._function = function
        self.arguments = Arguments(function, args, kwargs, _split)
        self.state = PythonState(function, self.arguments, refuses=not request.only_counted)
        self._seen: list[Flat] = []
        try:
            self.closed = self.state.trace(
                self.on_arrays, list(self.arguments.flat.arrays.values())
            )
        except jax.errors.ConcretizationTypeError as error:
            raise depends_on_data(error, jax, "use jnp.where or lax.cond") from None
        self.results = self._seen[0]

    def on_arrays(self, *arrays: Any) -> list[Any]:
        call = self.arguments.with_arrays(arrays)
        with self.state.unchanged(call.arguments):
            self._seen.append(Flat(self._function(*call.args, **call.kwargs), _split))
        return list(self._seen[-1].arrays.values())


def list_in(listing: Listing, closed: Any, inputs: Iterable[str], outputs: Iterable[str]) -> None:
    given = [
        listing.add_input(n, a.dtype, a.shape) for n, a in zip(inputs, closed.in_avals, strict=True)
    ]
    for name, result in zip(outputs, _Lister(listing).run(closed, given), strict=True):
        listing.add_output(name or "output", result)


def trace(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> Trace:
    if request.dims:
        raise InputError(
            "a JAX model has the sizes of its example inputs; leave the dimensions out"
        )
    traced = Traced(function, args, kwargs, request)
    given = traced.arguments.flat.arrays
    listing = Listing("jaxpr", request)
    list_in(listing, traced.closed, given, traced.results.arrays)
    if not request.only_counted:
        arrays = [jax.numpy.asarray(array) for array in given.values()]
        add_examples(traced.state.undone()(traced.on_arrays), traced.closed, arrays, listing)
    return Trace(listing, traced.arguments.arrays_of, traced.results.rebuild)
