from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

# The model's file, the range of each dimension, and inputs in order and by name.
_Request: TypeAlias = tuple[
    bytes, dict[str, tuple[int, int]], list[NDArray[Any]], dict[str, NDArray[Any]]
]

version: str

class Artifact:
    def run(self, inputs: Sequence[NDArray[Any]], /) -> Any: ...
    def save(self, folder: bytes, /) -> None: ...
    def inputs(self) -> list[tuple[str, str, list[int]]]: ...
    def outputs(self) -> list[tuple[str, str, list[int]]]: ...
    def threads(self) -> int: ...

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
