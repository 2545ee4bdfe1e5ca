"""Optimized models: making, loading, calling and saving them."""

import json
from typing import Any, NamedTuple

from sunward import _arguments, _core
from sunward._arguments import AnyPath, Dims, dense
from sunward._errors import InputError


class Tensor(NamedTuple):
    """An input or output of a model."""

    name: str
    dtype: str
    shape: tuple[int, ...]


def _tensors(ports: list[tuple[str, str, list[int]]]) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, dtype, tuple(shape)) for name, dtype, shape in ports)


class Model:
    """A compiled model, from `optimize` or `load`. Several threads may call it at once.

    `report` is what `sunward optimize --json` prints, or None for a loaded model.
    """

    def __init__(self, artifact: _core.Artifact, report: dict[str, Any] | None = None) -> None:
        self._artifact = artifact
        self.inputs = _tensors(artifact.inputs())
        self.outputs = _tensors(artifact.outputs())
        self.threads = artifact.threads()
        self.report = report
        self._names = [tensor.name for tensor in self.inputs]

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Takes arrays in order, by keyword or in a mapping, and gives one array or a tuple."""
        inputs, named = _arguments.split_inputs(inputs, named)
        if named:
            inputs += self._in_order(named, self._names[len(inputs) :])
        return self._artifact.run([dense(value) for value in inputs])

    def _in_order(self, named: dict[str, object], wanted: list[str]) -> tuple[object, ...]:
        for name in named:
            if name not in self._names:
                raise InputError(f"the model has no input {name!r}; it has {self._names}")
            if name not in wanted:
                raise InputError(f"the input {name!r} was given twice; give it once")
        if len(named) < len(wanted):
            missing = [name for name in wanted if name not in named]
            raise InputError(f"the inputs {missing} are missing; give all of {self._names}")
        return tuple([named[name] for name in wanted])

    def save(self, folder: AnyPath) -> None:
        """Writes the artifact, atomically. The folder must be missing, empty or an artifact."""
        self._artifact.save(_arguments.path("the folder", folder))

    def __repr__(self) -> str:
        def listed(tensors: tuple[Tensor, ...]) -> str:
            return ", ".join(f"{name!r}: {dtype}{list(shape)}" for name, dtype, shape in tensors)

        return f"<sunward.Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"


def optimize(
    model: AnyPath,
    /,
    *inputs: object,
    budget: float = 60,
    target: str = "cpu",
    threads: int | None = None,
    dims: Dims | None = None,
    cpu: str | None = None,
    prefix: str | None = None,
    direct: bool = False,
    progress: bool = False,
    **named: object,
) -> Model:
    """Compiles and verifies an .onnx or .graph file, and tunes it for `budget` seconds.

    Example inputs fix named dimensions, as `dims` does, and are used to verify and time. Give them
    in order, by keyword, or in a mapping, which takes any name, even that of an option.
    Ctrl-C ends tuning with the best verified result, or raises KeyboardInterrupt if there is none.
    """
    artifact, report = _core.optimize(
        _arguments.model_request(model, dims, inputs, named),
        _arguments.text("target", target),
        _arguments.seconds("budget", budget),
        _arguments.thread_count(threads),
        "native" if cpu is None else _arguments.text("cpu", cpu),
        None if prefix is None else _arguments.text("prefix", prefix),
        bool(direct),
        bool(progress),
    )
    return Model(artifact, json.loads(report))


def load(folder: AnyPath, threads: int | None = None) -> Model:
    """Loads an artifact, whose folder may then be moved or removed. Its code runs, so trust it."""
    path = _arguments.path("the folder", folder)
    return Model(_core.load(path, _arguments.thread_count(threads)))
