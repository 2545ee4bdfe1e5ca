"""Turns a Python solution, or a problem's reference, into a function of one call's arguments."""

import functools
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from sunward._judge import parameters, problems
from sunward._judge.channel import Failure, describe
from sunward._judge.sol import Json
from sunward._trace import files

_AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Prepared:
    function: Callable[..., Any]
    matched_by = ""
    calls_reference = False


def _in_precision(function: Any, recipe: Json) -> Any:
    if recipe["precision"] == "tf32":
        torch.backends.cudnn.allow_tf32 = True
        torch.set_float32_matmul_precision("high")
    if recipe["precision"] not in _AUTOCAST:
        return function
    outputs = recipe["case"]["outputs"]

    def narrowed(*arguments: Any) -> Any:
        with torch.autocast(recipe["device"], _AUTOCAST[recipe["precision"]]):
            results = problems.flat_outputs(function(*arguments), [y["name"] for y in outputs])
        return [y.to(getattr(torch, p["type"])) for y, p in zip(results, outputs, strict=True)]

    return narrowed


def baseline(recipe: Json, values: dict[str, Any]) -> Prepared:
    case = problems.open_problem(recipe["problem"]).case(recipe["workload"], recipe["seed"])
    if case.module is not None:
        parameters.copy_into(case.module, values, {})
        case.module.to(recipe["device"])
    function = case.function
    if recipe["role"] == "torch.compile":
        from torch._inductor import config

        config.freezing = True
        config.compile_threads = 1
        function = torch.compile(function)
    prepared = Prepared()
    prepared.function = _in_precision(function, recipe)
    return prepared


def _code_of(function: Any) -> Any:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts)


def _watch(owner: Any, name: str, prepared: Prepared) -> None:
    """Notes the first call of the reference's function, and then gets out of the way."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        prepared.calls_reference = True
        setattr(owner, name, original)
        return original(*args, **kwargs)

    setattr(owner, name, watched)


@functools.cache
def _import_solution(file: Path, settings: tuple[str, ...]) -> Any:
    """As in KernelBench, it starts with the names that its problem defines."""
    module = sys.modules["solution"] = types.ModuleType("solution")
    if "problem" in sys.modules and hasattr(sys.modules["problem"], "Model"):
        vars(module).update({k: v for k, v in vars(sys.modules["problem"]).items() if k[0] != "_"})
    sys.path.insert(0, str(file.parent))
    files.run_in(module, file, settings)
    return module


@functools.cache
def _build_extension(folder: Path, flags: tuple[tuple[str, ...], ...]) -> Any:
    from torch.utils import cpp_extension

    endings = (".c", ".cc", ".cpp", ".cxx", ".cu")
    cutlass = Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))
    return cpp_extension.load(
        "solution",
        sorted(str(path) for path in folder.rglob("*") if path.suffix in endings),
        *map(list, flags),
        [str(path) for path in (folder, cutlass / "include", cutlass / "tools/util/include")],
    )


def _load_problem(recipe: Json) -> Any:
    """A solution may import its source as `problem` or `reference`. It holds no secret."""
    file = Path(recipe["folder"], "problem.py")
    if file.exists() and "problem" not in sys.modules:
        settings = recipe["settings"] if recipe["kind"] == "KernelBench" else []
        sys.modules["problem"] = sys.modules["reference"] = files.run_file(file, settings)
    return sys.modules.get("problem")


def _load_solution(recipe: Json) -> Any:
    file = Path(recipe["file"])
    try:
        if file.suffix.lower() == ".py":
            return _import_solution(file, tuple(recipe["settings"]))
        return _build_extension(Path(recipe["sources"]), tuple(map(tuple, recipe["flags"])))
    except Exception as error:
        raise Failure("COMPILE_ERROR", "compiler", describe(error)) from None


def _construct(model_class: Any, problem: Any, recipe: Json, values: dict[str, Any]) -> Prepared:
    prepared = Prepared()
    prepared.function = model = problems.construct(problem, model_class, recipe["seed"])
    prepared.matched_by = parameters.copy_into(model, values, recipe["case"]["starts"])
    model.train(model.training and not recipe["eval"]).to(recipe["device"])
    if callable(getattr(model, "prepare", None)):
        model.prepare()
    return prepared


def _bind(function: Any, recipe: Json, values: dict[str, Any]) -> Prepared:
    """Parameters, where the problem has any, follow the inputs."""
    prepared = Prepared()
    prepared.function = function
    if own := [value.to(recipe["device"], copy=True) for value in values.values()]:
        count = len(recipe["case"]["arguments"])
        prepared.function = lambda *given: function(*given[:count], *own, *given[count:])
    return prepared


def solution(recipe: Json, values: dict[str, Any]) -> Prepared:
    problem = _load_problem(recipe)
    owner, name = (problem.Model, "forward") if hasattr(problem, "Model") else (problem, "run")
    module = _load_solution(recipe)
    # A problem's own file is a solution too.
    own_model = getattr(module, "Model", None) if owner is not problem else None
    model_class = getattr(module, "ModelNew", None if own_model is owner else own_model)
    function = getattr(module, recipe["function"], None)
    if model_class is not None:
        prepared, function = _construct(model_class, problem, recipe, values), model_class.forward
    elif callable(function):
        prepared = _bind(function, recipe, values)
    else:
        message = f"it defines neither ModelNew nor {recipe['function']}"
        raise Failure("COMPILE_ERROR", "linker", message)
    if problem is not None:
        prepared.calls_reference = _code_of(function) == _code_of(getattr(owner, name))
        _watch(owner, name, prepared)
    return prepared
