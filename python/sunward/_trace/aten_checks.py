"""Keeps the checks that PyTorch makes of a model's data, which exporting would lose."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens

from sunward import _core
from sunward._trace.aten_numbers import compute_numbers_as_tensors
from sunward._trace.aten_rules import preferred

aten = torch.ops.aten

# They fail on some data, so they count even where nothing reads their results.
MAY_FAIL = {
    aten.bincount.default,
    aten._linalg_check_errors.default,
    aten.div.Scalar_mode,
    aten.div.Tensor_mode,
    aten.embedding.default,
    aten.floor_divide.default,
    aten.fmod.Scalar,
    aten.fmod.Tensor,
    aten.gather.default,
    aten.index.Tensor,
    aten.index_add.default,
    aten.index_copy.default,
    aten.index_fill.int_Scalar,
    aten.index_fill.int_Tensor,
    aten.index_put.default,
    aten.index_select.default,
    aten.masked_scatter.default,
    aten.remainder.Scalar,
    aten.remainder.Tensor,
    aten.repeat_interleave.Tensor,
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter_add.default,
    aten.scatter_reduce.two,
}


@cache
def _random_operators() -> set[Any]:
    """Verification pairs their draws with PyTorch's by number, so the unused ones count too."""
    names = (name.partition(".") for name in _core.supported_operators("aten"))
    known = (getattr(getattr(aten, name[0], None), name[2], None) for name in names)
    return {op for op in known if op and torch.Tag.nondeterministic_seeded in op.tags}


@contextmanager
def _failures_as_effects() -> Iterator[None]:
    effects = torch.fx.node._side_effectful_functions
    added = (MAY_FAIL | _random_operators()) - effects
    effects |= added
    try:
        yield
    finally:
        effects -= added


def decompose_with_checks(program: Any, rules: dict[Any, Any]) -> Any:
    """`program.run_decompositions(rules)`, with all that can fail on the data left in."""
    with _failures_as_effects(), preferred(rules):
        program = program.run_decompositions(rules)
        if program.graph_signature.input_tokens:  # They keep a solver's checks in their order.
            program = _remove_effect_tokens(program)
    compute_numbers_as_tensors(program.graph_module)
    return program
