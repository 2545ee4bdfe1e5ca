"""Loads a model and its inputs from a .pt2 file, file.py:function or a benchmark's problem."""

import ast
import re
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sunward._errors import InputError
from sunward._judge import sol

SEED = 42  # As in KernelBench.


class Loaded(NamedTuple):
    model: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}  # noqa: RUF012


class ProblemFolder(NamedTuple):
    """A SOL-ExecBench problem. Its tracer draws its inputs, and only those that it needs."""

    path: Path
    settings: Sequence[str]


def is_for_python(name: str) -> bool:
    ending = re.search(r"\.(pt2|py|py:\w*)$", name, re.IGNORECASE)
    return ending is not None or sol.is_problem(Path(name))


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    values = {}
    for setting in settings:
        name, _, text = setting.partition("=")
        try:
            values[name] = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            raise InputError(
                f"--set takes NAME=VALUE with a Python literal, such as n=8, not {setting!r}"
            ) from None
    return values


def _apply_settings(tree: ast.Module, values: dict[str, Any]) -> list[str]:
    """Sets a name again after each assignment, so that what derives from it changes too.

    Gives the names of all constants.
    """
    body: list[ast.stmt] = []
    constants: dict[str, None] = {}
    for statement in tree.body:
        body.append(statement)
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                constants[node.id] = None
                if node.id in values:
                    body += ast.parse(f"{node.id} = __settings__[{node.id!r}]").body
    tree.body = body
    return list(constants)


def run_in(module: Any, path: Path, settings: Sequence[str], *, strict: bool = False) -> None:
    values = parse_settings(settings)
    tree = ast.parse(path.read_bytes(), str(path))
    constants = _apply_settings(tree, values)
    if strict and (unknown := values.keys() - set(constants)):
        raise InputError(
            f"{str(path)!r} has no constant {min(unknown)!r}; "
            f"it has {', '.join(constants) or 'none'}"
        )
    vars(module).update(__file__=str(path), __settings__=values)
    exec(compile(tree, str(path), "exec"), vars(module))


def run_file(path: Path, settings: Sequence[str]) -> Any:
    module = sys.modules["sunward_model"] = types.ModuleType("sunward_model")
    sys.path.append(str(path.resolve().parent))
    run_in(module, path, settings, strict=True)
    return module


def _from_function(module: Any, name: str) -> Loaded:
    if not callable(function := getattr(module, name, None)):
        raise InputError(f"{module.__file__!r} has no function {name!r}")
    match function():
        case (model, dict() as named):
            return Loaded(model, (), named)
        case (model, tuple() | list() as inputs):
            return Loaded(model, tuple(inputs))
        case (model, *inputs):
            return Loaded(model, tuple(inputs))
    raise InputError(
        f"{name}() must return a model and its example inputs, such as `return model, (x, y)`"
    )


def require_problem(module: Any) -> None:
    if missing := [name for name in ("Model", "get_inputs") if not hasattr(module, name)]:
        raise InputError(
            f"{module.__file__!r} defines no {' and no '.join(missing)}, "
            "as a KernelBench problem does; "
            "or name a function that returns a model and its inputs, as in file.py:function"
        )


def _from_problem(module: Any) -> Loaded:
    require_problem(module)
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        arguments = module.get_init_inputs() if hasattr(module, "get_init_inputs") else []
        torch.manual_seed(SEED)
        model = module.Model(*arguments)
        torch.manual_seed(SEED)
        return Loaded(model, tuple(module.get_inputs()))


def _from_export(path: Path) -> Loaded:
    import torch

    try:
        with path.open("rb") as file:
            return Loaded(torch.export.load(file))
    except Exception as error:
        raise InputError(
            f"{str(path)!r} is not a PyTorch export that this PyTorch reads; "
            "save it again with torch.export.save"
        ) from error


def load(name: str, settings: Sequence[str] = (), *, evaluate: bool = False) -> Loaded:
    named = re.fullmatch(r"(.*\.py):(\w*)", name, re.IGNORECASE | re.DOTALL)
    path = Path(named[1] if named else name)
    if sol.is_problem(path):
        return Loaded(ProblemFolder(path, settings))
    if not path.is_file():
        raise InputError(f"cannot read {str(path)!r}: there is no such file")
    if path.suffix.lower() == ".pt2":
        if settings or evaluate:
            raise InputError("--set and --eval are for .py files; an export is as it was saved")
        return _from_export(path)
    module = run_file(path, settings)
    loaded = _from_function(module, named[2]) if named else _from_problem(module)
    if evaluate and hasattr(loaded.model, "eval"):
        loaded.model.eval()
    return loaded
