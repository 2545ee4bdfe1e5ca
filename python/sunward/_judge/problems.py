"""KernelBench files, SOL-ExecBench folders and PyTorch models, in one form."""

import inspect
import json
import random
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from sunward._errors import InputError
from sunward._judge import sol, sol_inputs
from sunward._judge.sol import Json
from sunward._trace import files


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@dataclass
class Case:
    """One workload. Its function takes what `draw` gives: tensors, and values that never change."""

    function: Any
    draw: Callable[[], list[Any]]
    names: list[str]
    module: Any = None
    is_free: Callable[[str], bool] = lambda _: True  # May that input change its signs and scale?
    outputs: dict[str, Json] = field(default_factory=dict)  # As a definition declares them.
    axes: dict[str, int] = field(default_factory=dict)


def _names_of(function: Any, count: int) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"input{i}" for i in range(count)]


def construct(module: Any, model_class: Any, seed: int) -> Any:
    """With a KernelBench module's arguments. Two classes get the same weights for the same seed."""
    seed_everything(files.SEED)
    arguments = module.get_init_inputs() if hasattr(module, "get_init_inputs") else []
    seed_everything(seed)
    return model_class(*arguments)


class KernelBenchProblem:
    kind = "KernelBench"
    declarations = b""

    def __init__(self, spec: Json) -> None:
        self._spec = spec
        path = Path(spec["path"])
        self.name, self.source = path.stem, path.read_bytes()
        self.workloads = [{"uuid": "default", "axes": {}, "inputs": {}}]
        self.module = files.run_file(path, spec["settings"])
        files.require_problem(self.module)

    def case(self, _: int, seed: int) -> Case:
        model = construct(self.module, self.module.Model, seed)
        model.train(model.training and not self._spec["eval"])
        count = len(inspect.signature(model.forward).parameters) + 64
        return Case(
            model, lambda: list(self.module.get_inputs()), _names_of(model.forward, count), model
        )


class ModelProblem:
    """An export, or a function that gives a model and one example of its inputs."""

    kind = "model"
    declarations = b""

    def __init__(self, spec: Json) -> None:
        path = Path(re.sub(r":\w*$", "", spec["path"]))
        model, args, kwargs = files.load(spec["path"], spec["settings"], evaluate=spec["eval"])
        if isinstance(model, torch.export.ExportedProgram):
            (args, kwargs), model = model.example_inputs, model.module()
        self.name, self.source = path.stem, path.read_bytes()
        self.workloads = [{"uuid": "default", "axes": {}, "inputs": {}}]
        self._model, self._call = model, (args, kwargs)
        self.is_pytorch = any(map(torch.is_tensor, pytree.tree_leaves(self._call)))

    def case(self, _: int, __: int) -> Case:
        leaves, structure = pytree.tree_flatten(self._call)
        module = self._model if isinstance(self._model, torch.nn.Module) else None
        if list(map(id, leaves)) == list(map(id, self._call[0])):
            names = _names_of(module.forward if module else self._model, len(leaves))
            return Case(self._model, lambda: leaves, names, module, lambda _: False)

        def function(*flat: Any) -> Any:
            args, kwargs = structure.unflatten(flat)
            return self._model(*args, **kwargs)

        return Case(
            function, lambda: leaves, _names_of(function, len(leaves)), module, lambda _: False
        )


class SolProblem:
    kind = "SOL-ExecBench"

    def __init__(self, spec: Json) -> None:
        self._definition = sol.Definition(Path(spec["path"]))
        # The judge needs a workload's data files. A bound can do with made-up values, and says so.
        self._may_make_up = spec.get("may_make_up", False)
        self.made_up: list[str] = []
        self._settings = files.parse_settings(spec["settings"])
        self._folder = tempfile.TemporaryDirectory(dir=spec.get("scratch"))
        self._reference = self._definition.load_reference(Path(self._folder.name) / "reference.py")
        self.name, self.source = self._definition.json["name"], self._definition.source
        self.declarations = json.dumps(self._definition.json).encode()
        self.workloads = self._definition.workloads_on(spec["device"])
        if not self.workloads:
            raise InputError(f"{spec['path']!r} has no workload for {spec['device']}")

    def workload_for_settings(self) -> int:
        """The first that has the sizes that were set, or else the very first."""
        for index, workload in enumerate(self.workloads):
            if self._definition.axes_of(workload, {}).items() >= self._settings.items():
                return index
        return 0

    def case(self, index: int, _: int) -> Case:
        definition, workload = self._definition.json, self.workloads[index]
        axes = self._definition.axes_of(workload, self._settings)
        given = {name: workload["inputs"].get(name, {}) for name in definition["inputs"]}
        scalars = {n: how["value"] for n, how in given.items() if how.get("type") == "scalar"}
        sources = {
            name: self._source(name, how, axes)
            for name, how in given.items()
            if how.get("type") != "custom"
        }
        custom = getattr(self._reference, definition.get("custom_inputs_entrypoint") or "", None)
        if custom is None and len(sources) < len(given):
            raise InputError("custom inputs need a custom_inputs_entrypoint in the reference")

        def draw() -> list[Any]:
            made = custom(axes | scalars, torch.device("cpu")) if custom else {}
            return [sources[n].draw() if n in sources else made[n] for n in given]

        outputs = {
            name: {"dtype": sol_inputs.torch_type(spec["dtype"]), "shape": _shape_of(spec, axes)}
            for name, spec in definition["outputs"].items()
        }
        free = {name for name, source in sources.items() if source.is_free}
        return Case(self._reference.run, draw, list(given), None, free.__contains__, outputs, axes)

    def _source(self, name: str, how: Json, axes: dict[str, int]) -> sol_inputs.Source:
        spec, kind = self._definition.json["inputs"][name], how.get("type", "random")
        if kind == "random":
            is_sampling = self._definition.json.get("op_type") == "sampling"
            shape = _shape_of(spec, axes)
            source = sol_inputs.random_source(name, spec, shape, is_sampling=is_sampling)
            if spec["shape"] is not None:
                return source
            value = source.draw().item()
        elif kind == "scalar":
            value = how["value"]
        elif kind == "safetensors" and self._may_make_up and not self._has_file(how):
            self.made_up.append(name)
            shapes = {n: _shape_of(own, axes) for n, own in self._definition.json["inputs"].items()}
            return sol_inputs.made_up_source(name, spec, shapes)
        elif kind == "safetensors":
            value = self._stored(name, how, spec, axes)
        else:
            raise InputError(f"{name!r} is of the unknown kind {kind!r}")
        return sol_inputs.Source(lambda: value)

    def _has_file(self, how: Json) -> bool:
        with suppress(InputError):
            return bool(self._definition.data_file(how["path"]))
        return False

    def _stored(self, name: str, how: Json, spec: Json, axes: dict[str, int]) -> Any:
        file = self._definition.data_file(how["path"])
        try:
            from safetensors import safe_open
        except ImportError:
            raise InputError(
                f"{name!r} is in a safetensors file; pip install safetensors"
            ) from None
        with safe_open(file, "pt") as stored:
            tensor = stored.get_tensor(how["tensor_key"])
        wanted = (sol_inputs.torch_type(spec["dtype"]), _shape_of(spec, axes))
        if (found := (tensor.dtype, list(tensor.shape))) != wanted:
            raise InputError(f"{name!r} in {str(file)!r} is {found}, and should be {wanted}")
        return tensor


def _shape_of(spec: Json, axes: dict[str, int]) -> list[int]:
    return [sol.size_of(size, axes) for size in spec["shape"] or []]


Problem = KernelBenchProblem | ModelProblem | SolProblem


def open_problem(spec: Json) -> Problem:
    path = Path(spec["path"])
    if path.is_dir():
        return SolProblem(spec)
    is_kernelbench = path.suffix.lower() == ".py" and path.is_file()
    return KernelBenchProblem(spec) if is_kernelbench else ModelProblem(spec)


def flat_outputs(result: Any, names: list[str]) -> list[Any]:
    if isinstance(result, dict) and names and result.keys() >= set(names):
        return [result[name] for name in names]
    return [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]


def use_full_precision() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
