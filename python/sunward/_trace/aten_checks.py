"""Keeps the checks that PyTorch makes of a model's data, which exporting would lose."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from sunward import _core
from sunward._trace.aten_rules import preferred

aten = torch.ops.aten

# They fail on some data, so they count even where nothing reads their results.
MAY_FAIL = {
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
    aten.remainder.Scalar,
    aten.remainder.Tensor,
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter_add.default,
    aten.scatter_reduce.two,
}
_READS = {aten._local_scalar_dense.default, aten.item.default}
_ON_TENSORS = {
    operator.eq: aten.eq.Tensor,
    operator.ne: aten.ne.Tensor,
    operator.lt: aten.lt.Tensor,
    operator.le: aten.le.Tensor,
    operator.gt: aten.gt.Tensor,
    operator.ge: aten.ge.Tensor,
    operator.add: aten.add.Tensor,
    operator.sub: aten.sub.Tensor,
    operator.mul: aten.mul.Tensor,
    operator.neg: aten.neg.default,
    operator.mod: aten.remainder.Tensor,
    operator.floordiv: aten.floor_divide.default,
    operator.and_: aten.bitwise_and.Tensor,
    operator.or_: aten.bitwise_or.Tensor,
    torch.sym_not: aten.logical_not.default,
    torch.sym_max: aten.maximum.default,
    torch.sym_min: aten.minimum.default,
    torch.sym_ite: aten.where.self,
}


def reads_data(value: Any) -> bool:
    """Whether this number of a graph is computed from a tensor's elements."""
    if not isinstance(value, torch.fx.Node) or isinstance(value.meta.get("val"), torch.Tensor):
        return False
    return value.target in _READS or any(map(reads_data, value.all_input_nodes))


def _is_convertible(value: Any) -> bool:
    if not reads_data(value) or value.target in _READS:
        return True
    return value.target in _ON_TENSORS and all(map(_is_convertible, value.args))


def _python_type(number: Any) -> Any:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64


def _as_tensor(check: Any, value: Any) -> Any:
    """Adds the nodes that compute a number as a tensor."""
    dtype = _python_type(value.meta["val"] if isinstance(value, torch.fx.Node) else value)
    if not reads_data(value):
        node = check.graph.call_function(aten.scalar_tensor.default, (value,))
    elif value.target in _READS:
        node = check.graph.call_function(aten.reshape.default, (value.args[0], []))
    else:
        operands = tuple(_as_tensor(check, operand) for operand in value.args)
        node = check.graph.call_function(_ON_TENSORS[value.target], operands)
    node.meta = check.meta | {"val": torch.empty((), dtype=dtype, device="meta")}
    return node


def _check_tensors_for_numbers(graph: Any) -> None:
    """Turns each `torch._check(x.item() > 0)` into an assertion about the tensor itself."""
    for check in graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        condition, message = check.args
        if reads_data(condition) and _is_convertible(condition):
            with graph.inserting_before(check):
                operands = (_as_tensor(check, condition), message)
                graph.call_function(aten._assert_async.msg, operands).meta = dict(check.meta)
            graph.erase_node(check)


@cache
def _random_operators() -> set[Any]:
    """Verification pairs their draws with PyTorch's by number, so the unused ones count too."""
    names = (name.split(".") for name in _core.supported_operators("aten"))
    known = (getattr(getattr(aten, name[0], None), name[1], None) for name in names)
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
    _check_tensors_for_numbers(program.graph)
    return program
