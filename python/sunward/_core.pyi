from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from sunward._arrays import Bits

# The model's file, the range of each dimension, inputs in order and by name, and for a traced model
# its operator list and buffers.
_Request: TypeAlias = tuple[
    bytes, dict[str, tuple[int, int]], list[Bits], dict[str, Bits], str, list[Bits]
]

version: str

class Artifact:
    def run(self, inputs: Sequence[Bits], /) -> list[NDArray[Any] | None]: ...
    def updates(self) -> dict[int, int]: ...
    def save(self, folder: bytes, /) -> None: ...
    def inputs(self) -> list[tuple[str, str, list[int]]]: ...
    def outputs(self) -> list[tuple[str, str, list[int]]]: ...
    def threads(self) -> int: ...

def fingerprints(arrays: Sequence[Bits], /) -> list[str]: ...
def supported_operators(dialect: str, /) -> list[str]: ...
def load(folder: bytes, threads: int | None, /) -> Artifact: ...
def optimize(
    request: _Request,
    target: str,
    budget: float,
    threads: int | None,
    cpu: str,
    prefix: str | None,
    direct: bool,
    progress: bool,
    /,
) -> tuple[Artifact, str]: ...
def bound(request: _Request, machine: bytes, cache: str, threads: int | None, /) -> str: ...
