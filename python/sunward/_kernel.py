"""Tile kernels that Python can call."""

import json
import textwrap
import warnings

from sunward import _arguments, _core
from sunward._arguments import AnyPath
from sunward._model import Model


def kernel(
    source: AnyPath,
    /,
    *,
    target: str = "cpu",
    threads: int | None = None,
    cpu: str | None = None,
    arch: str | None = None,
) -> Model:
    """Checks and compiles a tile kernel: its text, which has several lines, or its file.

    The result takes the inputs in order or by name, and returns the outputs. Its `report` is what
    `sunward check --json` prints. A refuted kernel raises VerificationError; one that is neither
    proved nor refuted gives a warning.
    """
    is_text = isinstance(source, str) and "\n" in source
    artifact, document = _core.kernel(
        textwrap.dedent(_arguments.text("the kernel", source)) if is_text else None,
        b"<kernel>" if is_text else _arguments.path("the kernel", source),
        _arguments.text("target", target),
        _arguments.thread_count(threads),
        "native" if cpu is None else _arguments.text("cpu", cpu),
        _arguments.optional_text("arch", arch),
    )
    report = json.loads(document)
    if report["verdict"] != "proved":
        warnings.warn(f"the kernel is not proved: {report['reason']}", stacklevel=2)
    return Model(artifact, report)
