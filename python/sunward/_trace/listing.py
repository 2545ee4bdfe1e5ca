"""The operator list, which is all that the C++ library learns of a PyTorch or JAX model."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from sunward._arrays import Bits, bits_of, type_name

Json: TypeAlias = Any

VERSION = 2
# A bound needs the values only of tensors that may hold positions.
LARGEST_COUNTED = 1 << 16


@dataclass(frozen=True)
class Request:
    """What the caller wants of a trace."""

    dims: dict[str, tuple[int, int]] = field(default_factory=dict)
    only_counted: bool = False
    keeps_stores: bool = False  # Results that the model only stores become further outputs.
    only_compiled: bool = False  # Nothing here can run the build, so examples have no use.


def number(value: float) -> Json:
    return value if math.isfinite(value) else {"real": repr(value)}


class Flow(NamedTuple):
    """An operation that has bodies: a branch or a loop."""

    op: str
    arguments: dict[str, Json]
    bodies: list[Json]


class Listing:
    def __init__(self, dialect: str, request: Request) -> None:
        self._only_counted = request.only_counted
        self._types: list[str] = []  # By value. Empty where the operation decides it.
        self.buffers: list[Bits] = []
        self.json: dict[str, Json] = {"version": VERSION, "dialect": dialect}
        for part in ("symbols", "inputs", "constants", "operations", "outputs", "examples"):
            self.json[part] = []
        self._operations: list[Json] = self.json["operations"]  # Those of the open body, if any.

    def declare(self, dtype: Any, shape: Sequence[Json], *, used: bool = True) -> Json:
        """A tensor's description. Arguments refer to it by its "value"."""
        declared = {"type": type_name(dtype), "shape": list(shape)}
        return declared | {"value": self._new_value(type_name(dtype))} if used else declared

    def declare_any(self) -> Json:
        """A result that has whatever type and shape its operation gives it."""
        return {"value": self._new_value()}

    def add_input(self, name: str, dtype: Any, shape: Sequence[Json]) -> Json:
        return self._add_named("inputs", name, self.declare(dtype, shape))

    def add_constant(
        self, name: str, array: Any, *, has_data: bool = True, frozen: bool = False
    ) -> Json:
        needed = not self._only_counted or math.prod(array.shape) <= LARGEST_COUNTED
        declared = self.declare(array.dtype, array.shape) | {"frozen": frozen}
        return self._add_named(
            "constants", name, declared | (self._store(array) if has_data and needed else {})
        )

    def add_operation(self, op: str, arguments: Json, results: Json, **labels: Json) -> list[Json]:
        """Gives a reference to each result, or None where it is unused."""
        self._operations.append({"op": op, "arguments": arguments, "results": results, **labels})
        return [{"tensor": result["value"]} if "value" in result else None for result in results]

    def body(self, inputs: int, build: Callable[[list[Json]], list[Json]]) -> Json:
        """Of a branch or a loop. `build` adds its operations, which may read any earlier value."""
        values = [self._new_value() for _ in range(inputs)]
        outer, self._operations = self._operations, []
        outputs = [output["tensor"] for output in build([{"tensor": v} for v in values])]
        operations, self._operations = self._operations, outer
        return {"inputs": values, "operations": operations, "outputs": outputs}

    def add_output(self, name: str, reference: Json, **labels: Json) -> None:
        value = reference["tensor"]
        self.json["outputs"].append(
            {"name": name, "value": value, "type": self._types[value], **labels}
        )

    def add_example(
        self,
        framework: str,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        exact: Sequence[Any],
        trouble: str,
    ) -> None:
        """`exact` has the outputs in fp64, if any. `trouble` names the kind of drawn inputs."""

        def stored(arrays: Sequence[Any]) -> Json:
            return [self.declare(a.dtype, a.shape, used=False) | self._store(a) for a in arrays]

        arrays = {"inputs": stored(inputs), "outputs": stored(outputs), "exact": stored(exact)}
        self.json["examples"].append({"framework": framework, "trouble": trouble, **arrays})

    def text(self) -> str:
        return json.dumps(self.json, ensure_ascii=False).encode(errors="replace").decode()

    def write(self, folder: Path) -> None:
        (folder / "operators.json").write_text(self.text(), encoding="utf-8")
        for position, (bits, _) in enumerate(self.buffers):
            bits.tofile(folder / str(position))

    def _new_value(self, dtype: str = "") -> int:
        self._types.append(dtype)
        return len(self._types) - 1

    def _add_named(self, part: str, name: str, declared: Json) -> Json:
        self.json[part].append(declared | {"name": name})
        return {"tensor": declared["value"]}

    def _store(self, array: Any) -> Json:
        self.buffers.append(bits_of(array))
        return {"buffer": len(self.buffers) - 1}


class Original(NamedTuple):
    """A PyTorch model, and a call of it at the traced sizes."""

    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tensors: list[Any]


@dataclass(frozen=True)
class Trace:
    """An operator list, and how to call what is compiled of it as the original was called."""

    listing: Listing
    flatten_inputs: Callable[[tuple[Any, ...], dict[str, Any]], list[Any]]
    rebuild_outputs: Callable[[Sequence[Any]], Any]
    # It takes arrays by name, for some of the inputs.
    original: Callable[[dict[str, Any]], Original] | None = None
    # It takes what runs the artifact, and the inputs. It sees to state, and to outputs' views.
    around: Callable[[Callable[[list[Any]], list[Any]], list[Any]], list[Any]] | None = None
    # Makes of an artifact a quick call for inputs in order, which gives None for any unusual call.
    shortcut: Callable[[Any], Callable[[tuple[Any, ...]], Any]] | None = None
