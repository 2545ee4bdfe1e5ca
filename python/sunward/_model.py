"""Optimized models: making, loading, calling and saving them."""

import json
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sunward import _arguments, _core, _cuda
from sunward._arguments import AnyPath, Dims
from sunward._arrays import as_numpy, bits_of, converter_like, is_array, is_cuda, is_dense, is_torch
from sunward._errors import InputError
from sunward._overlap import refuse_overlaps
from sunward._trace.listing import Trace


class Tensor(NamedTuple):
    """An input or output of a model. A size that depends on a range is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]


def _tensors(ports: list[tuple[str, str, list[int]]]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(name, dtype, tuple(None if size < 0 else size for size in shape))
        for name, dtype, shape in ports
    )


def _writable(name: str, state: object) -> Any:
    """Its own memory if the model can write there, or else a copy to write back."""
    array = as_numpy(state)
    if not is_array(state) or not array.flags.writeable:
        raise InputError(f"the model updates {name!r} in place; give an array that can be written")
    return array if is_dense(array) else array.astype(array.dtype.newbyteorder("="), order="C")


def in_order(
    names: list[str], inputs: tuple[object, ...], named: dict[str, object]
) -> tuple[object, ...]:
    wanted = names[len(inputs) :] if named else []
    for name in named:
        if name not in names:
            raise InputError(f"the model has no input {name!r}; it has {names}")
        if name not in wanted:
            raise InputError(f"the input {name!r} was given twice; give it once")
    if len(named) < len(wanted):
        missing = [name for name in wanted if name not in named]
        raise InputError(f"the inputs {missing} are missing; give all of {names}")
    return *inputs, *map(named.__getitem__, wanted)


class Model:
    """A compiled model, from `optimize` or `load`. Several threads may call it at once.

    `report` is what `sunward optimize --json` prints, or None for a loaded model. `states` names
    the inputs that a call updates in place.
    """

    def __init__(
        self,
        artifact: _core.Artifact,
        report: dict[str, Any] | None = None,
        trace: Trace | None = None,
        html: str | None = None,
    ) -> None:
        self._html = html
        self._artifact = artifact
        self._original = trace and (trace.flatten_inputs, trace.around, trace.rebuild_outputs)
        updates = artifact.updates()
        self.inputs = _tensors(artifact.inputs())
        self.outputs = tuple(
            t for i, t in enumerate(_tensors(artifact.outputs())) if i not in updates
        )
        self.threads = artifact.threads()
        self.target = artifact.target()
        self.report = report
        self._names = [tensor.name for tensor in self.inputs]
        self._updated = sorted(updates.values())
        self.states = tuple(self._names[i] for i in self._updated)
        self._output_types = [np.dtype(tensor.dtype) for tensor in self.outputs]
        self._is_plain = not self.states and all(t.isbuiltin == 1 for t in self._output_types)
        self._shortcut = trace.shortcut(artifact) if trace and trace.shortcut else None

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Takes and gives what the traced model does.

        Any other takes arrays in order, by keyword or in a mapping, and gives one array or a tuple.
        """
        if self._shortcut and not named and (result := self._shortcut(inputs)) is not None:
            return result
        if self._original:
            flatten, around, rebuild = self._original
            arrays = flatten(inputs, named)
            return rebuild(
                around(self.run_in_order, arrays) if around else self.run_in_order(arrays)
            )
        inputs, named = _arguments.split_inputs(inputs, named)
        if named:
            inputs = in_order(self._names, inputs, named)
        outputs = self.run_in_order(list(inputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _run_plain(self, inputs: list[Any]) -> list[Any] | None:
        """The usual call, in a few microseconds. It leaves any other to `run_in_order`."""
        torch = sys.modules.get("torch")
        kinds = set(map(type, inputs))
        if torch is not None and torch.Tensor in kinds:
            return self._artifact.run_tensors(tuple(inputs), False)
        if kinds != {np.ndarray} or (results := self._artifact.run_plain(inputs)) is None:
            return None
        return list(map(np.ndarray.view, results, self._output_types))

    def run_in_order(self, inputs: list[Any]) -> list[Any]:
        if self._is_plain and (outputs := self._run_plain(inputs)) is not None:
            return outputs
        if self.states:
            refuse_overlaps(self._names, inputs[: len(self._names)], self._updated)
        if any(map(is_cuda, inputs)):
            return _cuda.run(self._artifact, inputs)
        states = {i: _writable(self._names[i], inputs[i]) for i in self._updated if i < len(inputs)}
        results = self._artifact.run([bits_of(states.get(i, x)) for i, x in enumerate(inputs)])
        for i, array in states.items():
            if array.flags.owndata and array is not inputs[i]:
                as_numpy(inputs[i])[...] = array
            if is_torch(inputs[i]):
                sys.modules["torch"].autograd.graph.increment_version(inputs[i])
        convert = converter_like(inputs)
        arrays = (bits for bits in results if bits is not None)
        return [convert(bits.view(t.dtype)) for bits, t in zip(arrays, self.outputs, strict=True)]

    def save(self, folder: AnyPath) -> None:
        """Writes the artifact, atomically. The folder must be missing, empty or an artifact."""
        self._artifact.save(_arguments.path("the folder", folder))

    def _repr_html_(self) -> str | None:
        return self._html

    def __repr__(self) -> str:
        def listed(tensors: tuple[Tensor, ...]) -> str:
            return ", ".join(f"{name!r}: {dtype}{list(shape)}" for name, dtype, shape in tensors)

        return f"<sunward.Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"


def settings_for(
    *,
    budget: object,
    target: object = "cpu",
    threads: object = None,
    cpu: object = None,
    prefix: object = None,
    direct: object = False,
    arch: object = None,
    tf32: object = False,
    runner: object = None,
    kernels: object = None,
    knowledge: object = None,
    llm: object = None,
    llm_model: object = None,
    precision: object = "fp32",
    just_in_time: int | None = None,
) -> _core.OptimizeSettings:
    """Of the options of `optimize`."""
    return _core.OptimizeSettings(
        target=_arguments.text("target", target),
        budget=_arguments.seconds("budget", budget),
        threads=_arguments.thread_count(threads),
        cpu="native" if cpu is None else _arguments.text("cpu", cpu),
        prefix=None if prefix is None else _arguments.text("prefix", prefix),
        direct=bool(direct),
        arch=_arguments.optional_text("arch", arch),
        tf32=bool(tf32),
        runner=_arguments.optional_text("runner", runner),
        kernels=_arguments.named_paths("kernels", kernels),
        knowledge=b"" if knowledge is None else _arguments.path("knowledge", knowledge),
        llm=_arguments.optional_text("llm", llm),
        llm_model=_arguments.optional_text("llm_model", llm_model),
        precision=_arguments.text("precision", precision),
        just_in_time=just_in_time,
    )


def optimize(
    model: object,
    /,
    *inputs: object,
    budget: float = 60,
    target: str = "cpu",
    threads: int | None = None,
    dims: Dims | None = None,
    cpu: str | None = None,
    prefix: str | None = None,
    direct: bool = False,
    arch: str | None = None,
    tf32: bool = False,
    runner: str | None = None,
    kernels: Mapping[str, AnyPath] | None = None,
    knowledge: AnyPath | None = None,
    llm: str | None = None,
    llm_model: str | None = None,
    precision: str = "fp32",
    progress: bool = False,
    whole: bool = False,
    **named: object,
) -> Model:
    """Compiles and verifies a file, a module or a function, and tunes it for `budget` seconds.

    A PyTorch or JAX model takes example inputs as it takes any. A file's fix named dimensions, as
    `dims` does, and may also come in a mapping, which takes any name, even that of an option.
    `kernels` puts edited `.tile` files in the places of the kernels that it names.
    `knowledge` is the store to learn in, or "none". `llm` is the URL of a language model's server.
    `precision` "bf16", "int8" or "int4" rounds matrix products' weights; `report` has the error.
    What cannot be compiled runs in the model's own runtime, unless `whole` asks for a refusal.
    Ctrl-C ends tuning with the best verified result, or raises KeyboardInterrupt if there is none.
    A model for hardware that this computer lacks can be saved, but not called.
    """
    options: dict[str, Any] = {
        "budget": budget,
        "target": target,
        "threads": threads,
        "direct": direct,
        "tf32": tf32,
        "knowledge": knowledge,
        "llm": llm,
        "llm_model": llm_model,
    }
    of_one_artifact: dict[str, Any] = {
        "cpu": cpu,
        "prefix": prefix,
        "arch": arch,
        "runner": runner,
        "kernels": kernels,
    }
    settings = settings_for(**options, **of_one_artifact, precision=precision)
    try:
        request, trace = _arguments.model_request(model, dims, inputs, named)
        artifact, report, html = _core.optimize(request, settings, bool(progress))
    except InputError as error:
        runs_here = target == "cpu" or any(map(is_cuda, (*inputs, *named.values())))
        if whole or not runs_here or precision != "fp32" or any(of_one_artifact.values()):
            raise
        refusal = error
    else:
        return Model(artifact, json.loads(report), trace, html)
    from sunward._split import split_model

    return split_model(refusal, model, inputs, named, dims, options)


def load(folder: AnyPath, threads: int | None = None) -> Model:
    """Loads an artifact, whose folder may then be moved or removed. Its code runs, so trust it."""
    path = _arguments.path("the folder", folder)
    return Model(_core.load(path, _arguments.thread_count(threads)))
