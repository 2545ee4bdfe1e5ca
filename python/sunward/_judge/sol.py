"""Reads a SOL-ExecBench problem: its definition.json and workload.jsonl."""

import ast
import json
import operator
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sunward._errors import InputError

Json = Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: float(base) ** power,  # An integer's could take hours.
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_TOLERANCE = {
    "max_atol": 1e-2,
    "max_rtol": 1e-2,
    "required_matched_ratio": 0.99,
    "max_error_cap": None,
    "allow_negative_inf": False,
}


def is_problem(path: Path) -> bool:
    return (path / "definition.json").is_file()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror}") from None


def _parse(text: bytes, where: str, keys: dict[str, Any]) -> Json:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise InputError(f"{where} is not JSON: {error}") from None
    for key, kind in keys.items():
        if not isinstance(value, dict) or not isinstance(value.get(key), kind):
            raise InputError(f"{where} needs {key!r}, as {'text' if kind is str else 'an object'}")
    return value


def _evaluate(node: ast.AST, axes: dict[str, int]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as value):
            return value
        case ast.Name(id=name) if name in axes:
            return axes[name]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left, axes), _evaluate(right, axes))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(operand, axes))
    raise ValueError(f"{ast.unparse(node)!r} is no known axis, number or arithmetic")


def size_of(expression: object, axes: dict[str, int]) -> int:
    try:
        value = _evaluate(ast.parse(str(expression).strip(), mode="eval").body, axes)
    except (SyntaxError, ValueError, ArithmeticError) as error:
        raise InputError(f"the size {expression!r} has no value: {error}") from None
    if value < 0 or value != int(value):
        raise InputError(f"the size {expression!r} is {value}, and must be a whole number")
    return int(value)


class Definition:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        file = folder / "definition.json"
        keys = {"name": str, "axes": dict, "inputs": dict, "outputs": dict}
        self.json = _parse(_read(file), repr(str(file)), keys)
        for name, spec in [*self.json["inputs"].items(), *self.json["outputs"].items()]:
            if not isinstance(spec, dict) or not {"shape", "dtype"} <= spec.keys():
                raise InputError(f"{name!r} in {str(file)!r} needs a shape and a dtype")
        self.source: bytes = self.json.get("reference", "").encode() or _read(
            folder / "reference.py"
        )
        lines = _read(folder / "workload.jsonl").splitlines()
        self.workloads = [
            _parse(line, f"line {i} of workload.jsonl", {"uuid": str, "axes": dict, "inputs": dict})
            for i, line in enumerate(lines, 1)
            if line.strip()
        ]

    def workloads_on(self, device: str) -> list[Json]:
        return [w for w in self.workloads if w.get("device", device) == device]

    def load_reference(self, file: Path) -> types.ModuleType:
        """Triton reads a kernel's source from its file, so there must be one."""
        file.write_bytes(self.source)
        module = sys.modules["reference"] = types.ModuleType("reference")
        module.__file__ = str(file)
        exec(compile(self.source, file, "exec"), vars(module))
        if not callable(getattr(module, "run", None)):
            raise InputError(f"the reference of {self.json['name']!r} defines no function run")
        return module

    def axes_of(self, workload: Json, settings: dict[str, Any]) -> dict[str, int]:
        specs = self.json["axes"]
        if unknown := settings.keys() - specs.keys():
            raise InputError(f"the problem has no axis {min(unknown)!r}; it has {', '.join(specs)}")
        given = {n: s["value"] for n, s in specs.items() if "value" in s}
        axes = {n: size_of(v, {}) for n, v in (given | workload["axes"] | settings).items()}
        for name, spec in specs.items():
            if name not in axes and "expression" not in spec:
                raise InputError(f"the workload {workload['uuid']!r} gives no value for {name!r}")
            if name not in axes:
                axes[name] = size_of(spec["expression"], axes)
        return axes

    def data_file(self, name: str) -> Path:
        """Such a path starts at the root of a checkout, which may be any folder above."""
        parts = Path(name).parts
        for root in (Path.cwd(), self.folder.resolve(), *self.folder.resolve().parents):
            for start in range(len(parts)):
                if (candidate := root.joinpath(*parts[start:])).is_file():
                    return candidate
        raise InputError(f"the data file {name!r} is missing; put it in the problem's folder")


def upstream_rule(workload: Json) -> tuple[Json, list[str]]:
    """The tolerance as upstream applies it, and warnings of the keys that it ignores."""
    given = workload.get("tolerance") or {}
    warnings = [
        f"SOL-ExecBench ignores the tolerance {key!r}"
        + (", and applies a required_matched_ratio of 0.99" if "match" in key else "")
        for key in given
        if key not in _TOLERANCE
    ]
    rule = _TOLERANCE | given
    return {
        "name": "SOL-ExecBench",
        "absolute": rule["max_atol"],
        "relative": rule["max_rtol"],
        "matched_share": rule["required_matched_ratio"],
        "error_cap": rule["max_error_cap"],
        "wants_finite": True,
        "allows_negative_infinity": bool(rule["allow_negative_inf"]),
    }, warnings
