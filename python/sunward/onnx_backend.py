"""Sunward as an onnx.backend.base.Backend. The module's own functions serve as one too."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from sunward._errors import InputError
from sunward._model import Model, optimize

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]


def _as_array(value: Any) -> Any:
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


class BackendRep(base.BackendRep):  # type: ignore[misc]
    """Compiles at the first run of each shape, and of each value of an input that decides one."""

    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        weights = {tensor.name for tensor in model.graph.initializer}
        self._model = model
        self._options = {"budget": 0} | options
        self._names = [value.name for value in model.graph.input if value.name not in weights]
        self._fixed: list[str] = []
        self._compiled: dict[Any, Model] = {}

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            listed = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(listed) != len(self._names):
                raise InputError(
                    f"the model takes {self._names}, and was given {len(listed)} inputs"
                )
            inputs = dict(zip(self._names, listed, strict=True))
        feed = {name: _as_array(value) for name, value in inputs.items()}
        model = self._compiled.get(self._key(feed)) or self._compile(feed)
        outputs = model(self._free(feed))
        names = [value.name for value in self._model.graph.output]
        results: tuple[Any, ...] = base.namedtupledict("Outputs", names)(
            *(outputs if len(names) > 1 else [outputs])
        )
        return results

    def _free(self, feed: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in feed.items() if name not in self._fixed}

    def _key(self, feed: dict[str, Any]) -> Any:
        return tuple(
            (name, x.shape, x.tobytes() if name in self._fixed else None)
            for name, x in feed.items()
        )

    def _compile(self, feed: dict[str, Any]) -> Model:
        while True:
            try:
                self._compiled[self._key(feed)] = model = self._optimize(feed)
            except InputError as error:
                needed = re.search(r"the value of '(.*?)' must be known at import", str(error))
                free = self._free(feed)
                if not needed or not free:
                    raise
                # What is needed may be computed from an input. Shapes come from the smallest.
                self._fixed.append(
                    needed[1]
                    if needed[1] in free
                    else min(reversed(free), key=lambda n: free[n].size)
                )
            else:
                return model

    def _optimize(self, feed: dict[str, Any]) -> Model:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(feed[name], name) for name in self._fixed
        )
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder) / "model.onnx")
            options: dict[str, Any] = {"whole": True} | self._options
            return optimize(path, self._free(feed), **options)


class Backend(base.Backend):  # type: ignore[misc]
    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> BackendRep:
        """Of the options, `budget`, `threads` and `direct` go to `sunward.optimize`."""
        if not cls.supports_device(device):
            raise InputError(f"the device {device!r} is not supported; use CPU")
        return BackendRep(
            model, {k: v for k, v in options.items() if k in ("budget", "threads", "direct")}
        )

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        helper = onnx.helper
        feed = dict(zip(filter(None, node.input), map(_as_array, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in feed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid(
            "", options.get("opset_version", onnx.defs.onnx_opset_version())
        )
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **options).run(
            feed
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
