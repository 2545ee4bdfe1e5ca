"""Traces a SOL-ExecBench problem: by export where that can be, or else on its own inputs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from sunward._arrays import as_numpy, is_torch
from sunward._judge import problems, sol
from sunward._trace import pytorch
from sunward._trace.deferred.recorder import Drawer
from sunward._trace.deferred.run import Run
from sunward._trace.deferred.tensors import Deferred, listed_type
from sunward._trace.deferred.values import Evaluator, Value
from sunward._trace.files import SEED, ProblemFolder
from sunward._trace.listing import Listing, Original, Request, Trace
from sunward._trace.pytorch_module import split
from sunward._trace.pytorch_oracle import as_traced
from sunward._trace.structure import Arguments, Flat


def _as_listed(array: Any) -> Any:
    return array.view(listed_type(array.dtype)) if is_torch(array) else array


def _blank(value: Any) -> Any:
    """Its pages are never touched, so it takes no memory."""
    return torch.empty(value.shape, dtype=value.dtype) if isinstance(value, Deferred) else value


def _add_example(listing: Listing, function: Any, arguments: Arguments) -> None:
    """Only the problem's own inputs, since the artifact refuses those that take another path."""
    given = list(arguments.flat.arrays.values())
    updated = [own["updates"] for own in listing.json["outputs"] if "updates" in own]
    tensors = [x.clone() if place in updated else x for place, x in enumerate(given)]
    call = arguments.with_arrays(tensors)
    # PyTorch has no products of 4-bit floats for a CPU.
    with suppress(NotImplementedError), torch.no_grad(), as_traced():
        outputs = list(Flat(function(*call.args, **call.kwargs), split).arrays.values())
        inputs, outputs = (
            [as_numpy(_as_listed(x)) for x in some]
            for some in (given, outputs + [tensors[place] for place in updated])
        )
        listing.add_example("PyTorch", inputs, outputs, [], "")


def _listed_to_count(run: Run, case: problems.Case) -> Listing:
    listing = Listing("aten", Request(only_counted=True))
    declared = [Value(y["shape"], listed_type(y["dtype"])) for y in case.outputs.values()]
    run.list_to_count(listing, declared)
    return listing


def count(case: problems.Case, args: tuple[Any, ...]) -> Listing:
    """For the judge, which has drawn the inputs."""
    arguments = Arguments(case.function, args, {}, split)
    return _listed_to_count(Run(case.function, arguments, Evaluator(draws=True)), case)


class _Tracer:
    def __init__(self, folder: ProblemFolder, request: Request) -> None:
        spec = {"path": folder.path, "settings": folder.settings, "device": "cpu"}
        self._problem = problems.SolProblem(spec | {"may_make_up": True})
        self._index = self._problem.workload_for_settings()
        problems.seed_everything(SEED)
        self._case = self._problem.case(self._index, SEED)
        self._request = request
        self._runs = not (request.only_counted or request.only_compiled)
        self._evaluate = Evaluator(draws=not self._runs)
        self._notes: list[str] = []

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
        if not args and not kwargs:
            args = self._draw(whole=self._runs or bool(self._request.dims))
        traced = self._trace(args, kwargs)
        if made_up := self._problem.made_up:
            self._notes.append(
                f"the data files of {', '.join(made_up)} are missing, so the values are made up"
            )
        rule, _ = sol.upstream_rule(self._problem.workloads[self._index])
        terms = {"absolute": rule["absolute"], "relative": rule["relative"], "notes": self._notes}
        traced.listing.json["problem"] = terms
        return traced

    def _draw(self, *, whole: bool) -> tuple[Any, ...]:
        problems.seed_everything(SEED)
        if whole:
            return tuple(self._case.draw())
        # A number that is drawn for an artifact becomes a part of it, so it must be a real one.
        with Drawer(Evaluator(draws=self._request.only_counted)).following():
            return tuple(self._case.draw())

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
        function = self._case.function
        arguments = Arguments(function, args, kwargs, split)
        if self._request.dims:
            return pytorch.trace(function, args, kwargs, self._request)
        if self._request.only_counted:
            return self._counted(Run(function, arguments, self._evaluate), arguments)
        try:
            return pytorch.trace(function, tuple(map(_blank, args)), kwargs, self._request)
        except Exception:
            run = Run(function, arguments, self._evaluate)
            is_packed = any(
                x.dtype == torch.float4_e2m1fn_x2 for x in arguments.flat.arrays.values()
            )
            if not run.questions and not is_packed:
                raise
        return self._compiled(run, arguments)

    def _counted(self, run: Run, arguments: Arguments) -> Trace:
        listing = _listed_to_count(run, self._case)
        if any(value.inputs for value in run.questions):
            self._notes.append(
                "its work depends on its inputs' values, and is counted for this workload's"
                + (", with random numbers for large products" if self._evaluate.has_drawn else "")
            )

        def original(real: dict[str, Any]) -> Original:
            given = arguments.flat.arrays
            if any(isinstance(tensor, Deferred) for tensor in given.values()):
                given = arguments.flatten(self._draw(whole=True), {}).arrays
            tensors = [
                torch.from_numpy(real[n]).to(x) if n in real else x for n, x in given.items()
            ]
            call = arguments.with_arrays(tensors)
            return Original(self._case.function, call.args, call.kwargs, tensors)

        return Trace(listing, arguments.arrays_of, list, original)

    def _compiled(self, run: Run, arguments: Arguments) -> Trace:
        listing = Listing("aten", self._request)
        run.list_to_compile(listing)
        if self._runs:
            _add_example(listing, self._case.function, arguments)
        if fixed := [run.names[place] for place in run.fixed_inputs()]:
            self._notes.append(
                f"its Python reads the values of {', '.join(fixed)}, so it is compiled for those "
                "of this workload, and refuses others"
            )
        if any(value.is_drawn for value in run.questions):
            self._notes.append("it branches on floats, and refuses inputs that take another branch")
        result = run.result

        def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
            return list(map(_as_listed, arguments.arrays_of(args, kwargs)))

        def rebuild(arrays: Sequence[Any]) -> Any:
            return result and result.rebuild(arrays)

        return Trace(listing, flatten, rebuild)


def trace(
    folder: ProblemFolder, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request
) -> Trace:
    with pytorch.without_traces([]):
        return _Tracer(folder, request).trace(args, kwargs)
