"""The process that holds a problem: it draws inputs and computes the reference's outputs.

Requests and replies are JSON. The judge reads arrays straight from this process, by address.
"""

import hashlib
import importlib
import json
import os
import resource
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from sunward._arrays import type_name
from sunward._errors import InputError
from sunward._judge import parameters, problems, sol
from sunward._judge.channel import Channel, Failure, describe
from sunward._judge.inputs import Inputs
from sunward._judge.sol import Json
from sunward._trace import trace
from sunward._trace.listing import Request
from sunward._trace.problem import count
from sunward._trace.pytorch_fp64 import InFp64

# Larger inputs are not copied for a reference that might change them.
_LARGEST_COPY = 1 << 30


def _port(name: str, tensor: Any) -> Json:
    is_packed = tensor.dtype == torch.float4_e2m1fn_x2
    kind = "uint8" if is_packed else type_name(tensor.dtype)
    return {"name": name, "type": kind, "shape": list(tensor.shape), "packed": is_packed}


def _located(tensors: list[Any]) -> Json:
    return [[_port("", tensor)["type"], tensor.data_ptr()] for tensor in tensors]


def _kernelbench_rule(outputs: list[Any]) -> Json:
    is_short = any(y.is_floating_point() and y.dtype.itemsize == 2 for y in outputs)
    tolerance = 1e-2 if is_short else 1e-4
    return {"name": "KernelBench", "absolute": tolerance, "relative": tolerance}


def _took_much_memory() -> bool:
    """A retained heap can grow to twice what is in use, and two contestants have one each."""
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 5


class Oracle:
    def open(self, spec: Json, folder: str) -> Json:
        self._device = spec["device"]
        if self._device == "cuda" and not torch.cuda.is_available():
            raise InputError("PyTorch finds no GPU; run this on a machine with an NVIDIA driver")
        torch.set_num_threads(spec["threads"])
        problems.use_full_precision()
        self._problem = problem = problems.open_problem(spec)
        if isinstance(problem, problems.ModelProblem) and not problem.is_pytorch:
            return None
        if problem.kind != "model":
            Path(folder, "problem.py").write_bytes(problem.source)
        return {
            "name": problem.name,
            "kind": problem.kind,
            "workloads": problem.workloads,
            "identity": hashlib.sha256(problem.source + problem.declarations).hexdigest(),
        }

    def select(self, index: int, seed: int, fresh: bool) -> Json:
        self._calls: list[list[Any]] = []
        self._results: list[Any] = []
        self._case = case = self._problem.case(index, seed)
        is_fresh = fresh and self._problem.kind == "KernelBench"
        starts = parameters.redraw_constants(case.module) if is_fresh else {}
        named = parameters.tensors_of(case.module)
        self._parameters = [tensor.detach().clone().contiguous() for tensor in named.values()]
        if case.module is not None:
            case.module.to(self._device)
        example = case.draw()
        self._inputs = Inputs(case, example)
        tensors = [value for value in example if torch.is_tensor(value)]
        outputs = self._run(tensors)
        self._shapes = [y.shape for y in outputs]
        names = list(case.outputs) or [f"output{i or ''}" for i in range(len(outputs))]
        self._check_declared(outputs)
        rule, warnings = (
            sol.upstream_rule(self._problem.workloads[index])
            if self._problem.kind == "SOL-ExecBench"
            else (_kernelbench_rule(outputs) if self._problem.kind == "KernelBench" else None, [])
        )
        if is_large := _took_much_memory():
            warnings = [
                *warnings,
                "there is no room to retain the heap, so PyTorch pays for page faults",
            ]
        values = {n: v for n, v in zip(case.names, example, strict=False) if not torch.is_tensor(v)}
        return {
            "inputs": list(map(_port, self._inputs.names, tensors)),
            "parameters": list(map(_port, named, self._parameters)),
            "outputs": list(map(_port, names, outputs)),
            "arguments": [{} if torch.is_tensor(v) else {"value": v} for v in example],
            "constants": case.axes | values,
            "starts": starts,
            "is_fresh": is_fresh,
            "is_large": is_large,
            "upstream": rule,
            "warnings": warnings,
        }

    def parameters(self) -> Json:
        return _located(self._parameters)

    def draw(
        self, count: int, scale: float, both_signs: bool, trouble: str, half_range: bool, seed: int
    ) -> Json:
        self._calls = self._results = []
        problems.seed_everything(seed)
        self._calls = [self._inputs.draw(scale, both_signs=both_signs) for _ in range(count)]
        self._is_troubled = bool(trouble)
        for number, call in enumerate(self._calls if trouble else ()):
            self._inputs.disturb(call, trouble, seed ^ number, half_range=half_range)
        return [tensor.data_ptr() for call in self._calls for tensor in call]

    def evaluate(self, call: int, fp64: bool, nudge: int, least_nudge: float, outlier: int) -> Json:
        self._results = []
        tensors = self._calls[call]
        if nudge:
            tensors = self._inputs.nudged(tensors, nudge, least_nudge, troubled=self._is_troubled)
        if outlier:
            tensors = self._inputs.with_finite_outliers(tensors, outlier)
        try:
            self._results = self._run(tensors, fp64=fp64)
        except Exception:
            if fp64:  # Such as Triton, or code that looks at a float's bits.
                return None
            raise
        if [y.shape for y in self._results] == self._shapes:
            return _located(self._results)
        if fp64:
            return None
        raise InputError("the shapes of the reference's outputs depend on its data")

    def trace(self, into: str, only_counted: bool) -> None:
        self._calls = self._results = []
        tensors = self._inputs.draw(1, both_signs=False)
        if only_counted and isinstance(self._problem, problems.SolProblem):
            count(self._case, tuple(self._inputs.arguments(tensors))).write(Path(into))
            return
        tensors = [x.to(self._device) for x in tensors]
        request = Request(only_counted=only_counted)
        arguments = tuple(self._inputs.arguments(tensors))
        trace(self._case.function, arguments, {}, request).listing.write(Path(into))

    def _run(self, tensors: list[Any], *, fp64: bool = False) -> list[Any]:
        is_small = sum(tensor.nbytes for tensor in tensors) <= _LARGEST_COPY
        given = [tensor.to(self._device, copy=is_small) for tensor in tensors]
        versions = [tensor._version for tensor in tensors]
        with InFp64() if fp64 else nullcontext():
            if fp64:  # Now, so that changes in place are not made to a passing copy.
                given = [tensor.detach() for tensor in given]
            result = self._case.function(*self._inputs.arguments(given))
        if versions != [tensor._version for tensor in tensors]:
            raise InputError("a reference may change its inputs only if they are under 1 GiB")
        outputs = problems.flat_outputs(result, list(self._case.outputs))
        types = [spec["dtype"] for spec in self._case.outputs.values()] + [None] * len(outputs)
        return [
            (y if torch.is_tensor(y) else torch.tensor(y, dtype=kind)).detach().cpu().contiguous()
            for y, kind in zip(outputs, types, strict=False)
        ]

    def _check_declared(self, outputs: list[Any]) -> None:
        declared = self._case.outputs
        if not outputs or (declared and len(outputs) != len(declared)):
            raise InputError(f"the reference gives {len(outputs)} outputs, for {list(declared)}")
        for (name, spec), y in zip(declared.items(), outputs, strict=False):
            is_packed = y.dtype == torch.float4_e2m1fn_x2
            if y.dtype != spec["dtype"] or (list(y.shape) != spec["shape"] and not is_packed):
                raise InputError(
                    f"the reference's {name!r} is {y.dtype} {list(y.shape)}, and is declared as "
                    f"{spec['dtype']} {spec['shape']}"
                )


def _serve_one_problem(channel: Channel) -> None:
    oracle = Oracle()
    while (request := json.loads(channel.text()))["do"] != "close":
        try:
            answer = getattr(oracle, request.pop("do"))(**request)
            channel.reply(json.dumps(answer, allow_nan=False).encode())
        except (Exception, SystemExit) as error:
            message = str(error) if isinstance(error, InputError) else describe(error)
            channel.fail(Failure("INVALID_REFERENCE", "reference", message))
    channel.reply(b"null")


def main() -> None:
    """Each problem gets a fork, so that PyTorch is imported once and none affects the next."""
    channel = Channel()
    if "--many" in sys.argv:
        importlib.import_module("torch._dynamo")
        importlib.import_module("sunward._trace.aten_operators").decompositions()
    del sys.argv[1:]  # A problem's file may parse its own.
    while (child := os.fork()) != 0:
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != 0:
            os._exit(status if status > 0 else 128 - status)
    _serve_one_problem(channel)
    os._exit(0)


if __name__ == "__main__":
    main()
