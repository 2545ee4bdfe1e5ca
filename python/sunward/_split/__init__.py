"""Splits a model that cannot be compiled whole: the rest runs in the runtime that it came from."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from sunward import _arguments
from sunward._errors import InputError, UnsupportedError
from sunward._left import warning_text
from sunward._split.model import SplitModel
from sunward._trace import files, is_pytorch, runnable

# A file that is damaged, past a limit or short of sizes is not handed to another runtime.
_ONNX_GAP = re.compile("^node |not supported|not a tensor")


def split_model(
    refusal: InputError,
    model: Any,
    inputs: tuple[Any, ...],
    named: dict[str, Any],
    dims: object,
    options: Mapping[str, Any],
) -> SplitModel:
    """Raises `refusal` if splitting is no cure for it."""
    name = os.fsdecode(model) if isinstance(model, str | os.PathLike) else ""
    is_onnx = name.lower().endswith(".onnx")
    if not (_ONNX_GAP.search(str(refusal)) if is_onnx else isinstance(refusal, UnsupportedError)):
        raise refusal
    ranges = _arguments.ranges(dims)
    try:
        if is_onnx:
            from sunward._split import from_onnx

            split = from_onnx.split(name, *_arguments.split_inputs(inputs, named), ranges, options)
        else:
            split = _split_traced(name or model, inputs, named, ranges, options)
    except ModuleNotFoundError as error:
        if not is_onnx:
            raise refusal from None
        advice = "or let the rest run in ONNX Runtime, after pip install 'sunward[split]'"
        raise InputError(f"{refusal}; {advice}") from error
    except Exception as error:  # The source's runtime does not take the model either.
        raise refusal from error
    if not split.left:
        raise refusal
    warnings.warn(warning_text(split.left, split.runtime), stacklevel=3)
    return split


def _split_traced(
    model: Any, inputs: Any, named: Any, ranges: Any, options: Mapping[str, Any]
) -> SplitModel:
    if isinstance(model, str):
        model, *own = files.load(model)
        inputs, named = (inputs, named) if inputs or named else own
    model, inputs, named = runnable(model, inputs, named)
    if is_pytorch(model, [inputs, named]):
        from sunward._split import from_pytorch

        return from_pytorch.split(model, inputs, named, ranges, options)
    from sunward._split import from_jax

    return from_jax.split(model, inputs, named, options)
