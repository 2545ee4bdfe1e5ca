"""Splits an ONNX model between its nodes. What is left runs in ONNX Runtime."""

import bisect
import json
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime

from sunward import _arguments, _core
from sunward._arrays import as_numpy, bits_of, converter_like
from sunward._errors import Error, InputError
from sunward._left import Left, warning_text
from sunward._model import Model, Tensor, in_order, settings_for
from sunward._split.model import SplitModel
from sunward._split.onnx_cuts import Cut, Source, type_of

_RUNTIME = "ONNX Runtime"
_GROWTH = 16
_LEAST_END = 512


@contextmanager
def _as_file(model: Any) -> Iterator[bytes]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "part.onnx")
        onnx.save(model, path, save_as_external_data=True, size_threshold=1 << 20)
        yield bytes(path)


class _InRuntime:
    def __init__(self, source: Source, cut: Cut, values: Mapping[str, Any], threads: int) -> None:
        self.cut = cut
        shapes = {n: [None] * np.ndim(x) for n, x in values.items() if isinstance(x, np.ndarray)}
        types = {name: type_of(values[name], shapes.get(name)) for name in cut.reads}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # Its exceptions say the same.
        # Its threads would take the cores from the next part's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with _as_file(source.model_of(cut, types)) as path:
            self._session = onnxruntime.InferenceSession(
                path.decode(), options, ["CPUExecutionProvider"]
            )

    def __call__(self, inputs: Sequence[Any]) -> Any:
        try:
            return self._session.run(None, dict(zip(self.cut.reads, inputs, strict=True)))
        except Exception as error:
            raise InputError(f"{_RUNTIME} refuses these inputs: {error}") from error


class _Compiled:
    """It is compiled again when a size first changes, then for a range of that size."""

    def __init__(self, splitter: "_Splitter", cut: Cut) -> None:
        self.cut = cut
        self._splitter = splitter
        self._calls: list[list[tuple[int, ...]]] = []  # The shapes that it was compiled at.
        self._model: Model | None = None
        self._limits: list[list[range]] = []
        self._in_runtime: _InRuntime | None = None
        self._has_failed = False
        self._lock = threading.Lock()

    def __call__(self, inputs: Sequence[Any]) -> Any:
        if self._model is not None:
            try:
                return self._model.run_in_order(list(inputs))
            except InputError:
                pass
        with self._lock:
            model = None if self._has_failed else self._model_for(inputs)
            if model is None and self._in_runtime is None:
                self._in_runtime = self._splitter.in_runtime(self.cut, inputs)
        return model.run_in_order(list(inputs)) if model else self._in_runtime(inputs)  # type: ignore[misc]

    def _model_for(self, inputs: Sequence[Any]) -> Model | None:
        shapes = list(map(np.shape, inputs))
        if any(0 in shape for shape in shapes):  # No range takes in an empty tensor.
            return None
        if self._model is None or not self._covers(shapes):
            try:
                self._compile(inputs, [*self._calls, shapes])
            except Error as error:
                self._has_failed = True
                self._splitter.give_up(self.cut, str(error))
                return None
        return self._model

    def _covers(self, shapes: list[tuple[int, ...]]) -> bool:
        sizes: dict[int, int] = {}
        return all(
            size in limit and sizes.setdefault(id(limit), size) == size
            for shape, limits in zip(shapes, self._limits, strict=True)
            for size, limit in zip(shape, limits, strict=True)
        )

    def _compile(self, inputs: Sequence[Any], calls: list[list[tuple[int, ...]]]) -> None:
        """Sizes that have been equal in every call share a range."""
        histories = [list(zip(*shapes, strict=True)) for shapes in zip(*calls, strict=True)]
        limits = {own: _range_for(own) for shape in histories for own in shape}
        names = {own: f"size{i}" for i, own in enumerate(limits) if len(limits[own]) > 1}
        shapes = [[names.get(own, own[0]) for own in shape] for shape in histories]
        dims = {name: (1, limits[own][-1]) for own, name in names.items()}
        self._model = self._splitter.compile(self.cut, inputs, shapes, dims)
        self._calls = calls
        self._limits = [[limits[own] for own in shape] for shape in histories]


def _range_for(sizes: Sequence[int]) -> range:
    if len(set(sizes)) == 1:
        return range(sizes[0], sizes[0] + 1)
    return range(1, max(_LEAST_END, _GROWTH * max(sizes)) + 1)


class _Splitter:
    def __init__(self, source: Source, options: Mapping[str, Any]) -> None:
        self._source, self._options = source, dict(options)
        self._threads = _core.thread_count(options["threads"])
        self.parts: list[_Compiled | _InRuntime] = []
        self.left: list[Left] = []
        self.reports: list[dict[str, Any]] = []
        self._is_finished = False

    def divide(self, values: dict[str, Any]) -> None:
        """Each part is run as it is found, to learn the types and shapes of what it gives."""
        start, count = 0, len(self._source.nodes)
        spans: list[tuple[int, int, bool]] = []
        while start < count:
            end, reason = self._longest_run(start, values)
            if is_left := end == start:
                node, end = self._source.nodes[start], start + 1
                self.left.append(Left(node.op_type, node.name or node.output[0], reason))
            cut = self._source.cut(start, end)
            part = _InRuntime(self._source, cut, values, self._threads)
            values.update(zip(cut.gives, part([values[n] for n in cut.reads]), strict=True))
            joins = is_left and spans and spans[-1][2]
            spans.append((spans.pop()[0] if joins else start, end, is_left))
            start = end
        for start, end, is_left in spans:
            cut = self._source.cut(start, end)
            self.parts.append(
                _InRuntime(self._source, cut, values, self._threads)
                if is_left
                else _Compiled(self, cut)
            )
        self._options["budget"] /= max(sum(not is_left for *_, is_left in spans), 1)

    def _longest_run(self, start: int, values: Mapping[str, Any]) -> tuple[int, str]:
        """The end of the nodes that the importer takes, and why it takes none if so."""
        most = len(self._source.nodes) - start
        if reason := self._refusal(start, start + 1, values):
            return start, reason
        good = 1
        while good < most and not self._refusal(start, start + min(2 * good, most), values):
            good = min(2 * good, most)
        longer = range(start + good + 1, start + min(2 * good, most))
        more = bisect.bisect(longer, False, key=lambda end: bool(self._refusal(start, end, values)))
        return start + good + more, ""

    def _refusal(self, start: int, end: int, values: Mapping[str, Any]) -> str:
        cut = self._source.cut(start, end)
        inputs = {name: values[name] for name in cut.reads}
        if not all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in inputs.values()):
            return "it takes something other than tensors of numbers"
        types = {name: type_of(x, x.shape) for name, x in inputs.items()}
        try:
            with _as_file(self._source.model_of(cut, types)) as path:
                _core.check_import((path, {}, [], {}, "", []))
        except InputError as error:
            return str(error).partition("; ")[0]
        return ""

    def compile(self, cut: Cut, inputs: Sequence[Any], shapes: Any, dims: Any) -> Model:
        types = dict(zip(cut.reads, map(type_of, inputs, shapes), strict=True))
        settings = settings_for(**self._options, just_in_time=0)
        with _as_file(self._source.model_of(cut, types)) as path:
            request: Any = path, dims, list(map(bits_of, inputs)), {}, "", []
            artifact, report, _ = _core.optimize(request, settings, False)
        self.reports.append(json.loads(report))
        return Model(artifact)

    def in_runtime(self, cut: Cut, inputs: Sequence[Any]) -> _InRuntime:
        return _InRuntime(
            self._source, cut, dict(zip(cut.reads, inputs, strict=True)), self._threads
        )

    def give_up(self, cut: Cut, reason: str) -> None:
        last = cut.nodes[-1]
        self.left.append(
            Left(f"{last.op_type} and what precedes it", last.name or last.output[0], reason)
        )
        if self._is_finished:
            warnings.warn(warning_text(self.left[-1:], _RUNTIME), stacklevel=2)

    def finish(self) -> None:
        """No later call waits for tuning."""
        self._is_finished, self._options["budget"], self._options["llm"] = True, 0, None

    def run(self, values: dict[str, Any]) -> list[Any]:
        for part in self.parts:
            results = part([values[name] for name in part.cut.reads])
            values.update(zip(part.cut.gives, results, strict=True))
        return [values[port.name] for port in self._source.outputs]


def _port(port: Any) -> Tensor:
    tensor = port.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.STRING)
    shape = (d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim)
    return Tensor(port.name, dtype.name, tuple(shape))


def _checked(port: Tensor, value: Any) -> Any:
    array = as_numpy(value)
    array = array.astype(object) if array.dtype.kind == "U" else array
    fits = array.ndim == len(port.shape) and all(
        wanted in (None, size) for wanted, size in zip(port.shape, array.shape, strict=True)
    )
    if array.dtype.name != port.dtype or (port.shape and not fits):
        raise InputError(
            f"{port.name!r} must be {port.dtype}{list(port.shape)}, "
            f"and is {array.dtype.name}{list(array.shape)}"
        )
    return array


def _dimensions(port: Any) -> list[int | str]:
    """An open one has the name that `dims` knows it by."""
    return [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or f"{port.name}.{i}"
        for i, dim in enumerate(port.type.tensor_type.shape.dim)
    ]


def _examples(source: Source, given: Mapping[str, Any], ranges: Any) -> Iterator[dict[str, Any]]:
    """One for the given or typical sizes. With ranges, a second shows which sizes follow those."""
    shapes = {port.name: _dimensions(port) for port in source.inputs}
    sizes = {name: round((least * most**2) ** (1 / 3)) for name, (least, most) in ranges.items()}
    for name, array in given.items():
        sizes.update(zip(shapes[name], array.shape, strict=False))

    def made_up(port: Tensor) -> Any:
        blank = np.array("", object) if port.dtype == "object" else np.ones((), port.dtype)
        shape = [size if isinstance(size, int) else sizes[size] for size in shapes[port.name]]
        return np.resize(given.get(port.name, blank), shape)

    ports = list(map(_port, source.inputs))
    yield {port.name: made_up(port) for port in ports} | dict(given)
    if varying := {name: most for name, (least, most) in ranges.items() if least < most}:
        sizes |= {n: sizes[n] + (1 if sizes[n] < most else -1) for n, most in varying.items()}
        yield {port.name: made_up(port) for port in ports}


def split(
    path: str, inputs: Any, named: Any, ranges: Any, options: Mapping[str, Any]
) -> SplitModel:
    source = Source(path)
    ports = tuple(map(_port, source.inputs)), tuple(map(_port, source.outputs))
    by_name = {port.name: port for port in ports[0]}
    given = dict(zip(list(by_name)[: len(inputs)], inputs, strict=True), **named)
    given = {name: _checked(by_name[name], value) for name, value in given.items()}
    examples = list(_examples(source, given, ranges))
    splitter = _Splitter(source, options)
    splitter.divide(dict(examples[0]))
    if splitter.left:
        for example in examples:
            splitter.run(example)
    splitter.finish()

    def call(*inputs: Any, **named: Any) -> Any:
        inputs = in_order(list(by_name), *_arguments.split_inputs(inputs, named))
        if len(inputs) != len(by_name):
            raise InputError(f"the model takes {list(by_name)}, and was given {len(inputs)} arrays")
        arrays = dict(zip(by_name, map(_checked, ports[0], inputs), strict=True))
        convert = converter_like(inputs)
        outputs = [
            convert(y) if isinstance(y, np.ndarray) and y.dtype != object else y
            for y in splitter.run(arrays)
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return SplitModel(call, ports, _RUNTIME, splitter.left, splitter.reports, options)
