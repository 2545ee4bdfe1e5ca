"""Splits a JAX function between its primitives. What is left runs under `jax.jit`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import core, source_info_util

from sunward import _core
from sunward._errors import InputError
from sunward._left import Left
from sunward._model import optimize
from sunward._split.model import SplitModel, described
from sunward._trace import jaxpr
from sunward._trace.listing import Listing, Request


class _Step(NamedTuple):
    """An equation, and the numbers of the values that it reads and gives."""

    equation: Any
    reads: list[int]
    gives: list[int]

    def run(self, values: dict[int, Any]) -> None:
        function = self.equation.primitive
        with source_info_util.user_context(self.equation.source_info.traceback):
            results = function.bind(*map(values.__getitem__, self.reads), **self.equation.params)
        values.update(
            zip(self.gives, results if function.multiple_results else [results], strict=True)
        )


class _Program:
    """A jaxpr with its calls inlined."""

    def __init__(self, closed: Any) -> None:
        self.steps: list[_Step] = []
        self.constants: dict[int, Any] = {}
        self._numbers = itertools.count()
        self.inputs = [next(self._numbers) for _ in closed.in_avals]
        self.outputs = self._inline(closed, self.inputs)

    def _constant(self, value: Any) -> int:
        self.constants[number := next(self._numbers)] = value
        return number

    def _inline(self, closed: Any, inputs: Sequence[int]) -> list[int]:
        body, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        known = dict(zip(body.invars, inputs, strict=True))
        known.update(zip(body.constvars, map(self._constant, constants), strict=True))

        def read(atom: Any) -> int:
            return self._constant(atom.val) if isinstance(atom, core.Literal) else known[atom]

        for equation in body.eqns:
            reads = list(map(read, equation.invars))
            # A resize is listed as a whole, so that it takes XLA's own choice of pixels.
            if equation.primitive.name in jaxpr.CALLS and equation.params.get("name") != "_resize":
                gives = self._inline(
                    equation.params.get("jaxpr") or equation.params["call_jaxpr"], reads
                )
            else:
                gives = [next(self._numbers) for _ in equation.outvars]
                self.steps.append(_Step(equation, reads, gives))
            known.update(zip(equation.outvars, gives, strict=True))
        return list(map(read, body.outvars))

    def function(self, steps: Sequence[_Step], reads: list[int], gives: list[int]) -> Any:
        def part(*arrays: Any) -> tuple[Any, ...]:
            values = self.constants | dict(zip(reads, arrays, strict=True))
            for step in steps:
                step.run(values)
            return tuple(values[number] for number in gives)

        return part

    def refusal(self, step: _Step) -> Left | None:
        forms = {n: x.aval for n, x in zip(step.reads, step.equation.invars, strict=True)}
        reads = [number for number in forms if number not in self.constants]
        try:
            if step.equation.effects:
                raise InputError("it has an effect besides its results")
            examples = (jax.ShapeDtypeStruct(forms[n].shape, forms[n].dtype) for n in reads)
            closed = jax.make_jaxpr(self.function([step], reads, step.gives))(*examples)
            listing = Listing("jaxpr", Request())
            jaxpr.list_in(listing, closed, map(str, reads), map(str, step.gives))
            _core.check_import((b"model", {}, [], {}, listing.text(), listing.buffers))
        except InputError as error:
            reason = "it is not supported" if "\n" in str(error) else str(error)
            source = source_info_util.summarize(step.equation.source_info)
            return Left(step.equation.primitive.name, source, reason)
        return None


class _Part(NamedTuple):
    run: Callable[..., Any]
    reads: list[int]
    gives: list[int]

    def apply(self, values: dict[int, Any]) -> None:
        results = self.run(*map(values.__getitem__, self.reads))
        values.update(zip(self.gives, results, strict=True))


def _runs(program: _Program, is_left: Sequence[bool]) -> list[tuple[bool, _Part]]:
    runs, wanted = [], set(program.outputs)
    pairs = zip(program.steps, is_left, strict=True)
    groups = [(key, [s for s, _ in own]) for key, own in itertools.groupby(pairs, lambda p: p[1])]
    for left, steps in reversed(groups):
        own = {number for step in steps for number in step.gives}
        reads = sorted({n for step in steps for n in step.reads} - own - program.constants.keys())
        gives = sorted(own & wanted)
        if gives or left:
            runs.append(
                (left or not reads, _Part(program.function(steps, reads, gives), reads, gives))
            )
            wanted.update(reads)
    return runs[::-1]


def split(function: Any, args: Any, kwargs: Any, options: Mapping[str, Any]) -> SplitModel:
    traced = jaxpr.Traced(function, args, kwargs, Request())
    program = _Program(traced.closed)
    refusals = list(map(program.refusal, program.steps))
    runs = _runs(program, list(map(bool, refusals)))
    budget = options["budget"] / max(sum(not left for left, _ in runs), 1)
    example = {n: jax.numpy.asarray(x) for n, x in traced.arguments.flat.arrays.items()}
    values = dict(zip(program.inputs, example.values(), strict=True))
    parts, reports = [], []
    for left, part in runs:
        if left:
            parts.append(part._replace(run=jax.jit(part.run)))
        else:
            arrays = map(values.__getitem__, part.reads)
            model = optimize(part.run, *arrays, **{**options, "budget": budget, "whole": True})
            parts.append(part._replace(run=model))
            reports.append(model.report or {})
        parts[-1].apply(values)

    def call(*args: Any, **kwargs: Any) -> Any:
        arrays = list(map(jax.numpy.asarray, traced.arguments.arrays_of(args, kwargs)))
        for (name, wanted), given in zip(example.items(), arrays, strict=True):
            if (given.dtype, given.shape) != (wanted.dtype, wanted.shape):
                raise InputError(
                    f"{name!r} must be {wanted.dtype}{list(wanted.shape)}, "
                    f"and is {given.dtype}{list(given.shape)}"
                )
        values = program.constants | dict(zip(program.inputs, arrays, strict=True))
        for part in parts:
            part.apply(values)
        return traced.results.rebuild([jax.numpy.asarray(values[n]) for n in program.outputs])

    outputs = dict(zip(traced.results.arrays, traced.closed.out_avals, strict=True))
    ports = described(example), described(outputs)
    return SplitModel(call, ports, "JAX", list(filter(None, refusals)), reports, options)
