"""Exports a PyTorch model as one program that holds for all sizes in its ranges."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

from sunward._errors import InputError
from sunward._trace.aten_operators import decompositions
from sunward._trace.listing import Json
from sunward._trace.pytorch_ranges import Dimensions
from sunward._trace.size_formulas import Formulas

# Calls torch.export.export on inputs and their dynamic shapes, and leaves the model as it was. It
# gives the program, and whatever else the call decided, which must compare equal for all sizes.
ExportOnce: TypeAlias = Callable[[tuple[Any, ...], Any], tuple[Any, Any]]


class Exported(NamedTuple):
    program: Any
    formula: Callable[[Any], Json]  # Writes one of the program's SymPy expressions.


def export(module: Any, dimensions: Dimensions, once: ExportOnce) -> Exported:
    """The decomposed program. `once` may be called several times."""
    # Export takes a size of 1 for a constant, and reads no values.
    inputs = tuple(map(torch.empty_like, dimensions.inputs(lambda size: max(size, 2))))
    try:
        program = once(inputs, dimensions.for_export())[0].run_decompositions(decompositions())
    except torch._dynamo.exc.UserError as error:
        raise InputError(f"the model does not hold for these ranges: {error}") from None
    return Exported(program, Formulas(dimensions.symbols(program)))
