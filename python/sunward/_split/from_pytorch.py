"""Splits a PyTorch model through Dynamo, which also breaks it where Python looks at a tensor."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from sunward._arrays import as_numpy, to_torch
from sunward._errors import InputError
from sunward._fx.session import Session
from sunward._layouts import copy_of, fill
from sunward._left import Left
from sunward._split.model import SplitModel, described
from sunward._torch_compile import compile_graph
from sunward._trace.python_state import Snapshot, roots_of
from sunward._trace.pytorch import without_traces
from sunward._trace.pytorch_module import split as split_tree
from sunward._trace.pytorch_ranges import Dimensions
from sunward._trace.structure import Arguments, Flat

_NUMPY = np.ndarray, np.generic


def _tensor_of(array: Any) -> Any:
    array = np.asarray(array)
    is_shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return to_torch(array if is_shareable else array.copy())


class _Caller:
    def __init__(self, model: Any, session: Session) -> None:
        self._session = session
        # Otherwise all split models of one class would count toward one limit of recompilations.
        apart = {"isolate_recompiles"} & inspect.signature(torch.compile).parameters.keys()
        self._compiled = torch.compile(model, backend=self._backend, **dict.fromkeys(apart, True))

    def _backend(self, graph: Any, inputs: list[Any]) -> Any:
        if (cause := graph.compile_subgraph_reason).graph_break:
            frame = cause.user_stack[-1]
            reason = cause.reason.partition("\n")[0].lower()
            self._session.left.append(Left("Python", f"{frame.filename}:{frame.lineno}", reason))
        return compile_graph(graph, inputs, self._session)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        leaves = given if all(map(torch.is_tensor, given)) else tree_leaves(given)
        tensors = list(filter(torch.is_tensor, leaves))
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            raise InputError(
                "an input requires gradients, which a compiled model does not give; "
                "use torch.no_grad(), or torch.compile(backend='sunward')"
            )
        if has_numpy := any(isinstance(x, _NUMPY) for x in leaves):
            args, kwargs = tree_map_only(_NUMPY, _tensor_of, (args, kwargs))
        with torch.no_grad():
            results = self._compiled(*args, **kwargs)
        gives_numpy = has_numpy and not tensors
        return tree_map_only(torch.Tensor, as_numpy, results) if gives_numpy else results


@contextmanager
def _undone(model: Any, arguments: Arguments) -> Iterator[None]:
    """A call leaves the model, its tensors and the random numbers as they were."""
    snapshot = Snapshot(roots_of(model, arguments.flat.others))
    held = {id(x): x for x in snapshot.values.values() if torch.is_tensor(x)}.values()
    kept = [(x, x.data, x.detach().clone()) for x in held if x.layout == torch.strided]
    try:
        snapshot.guard_iterators()
        with without_traces([*held, *filter(torch.is_tensor, arguments.flat.arrays.values())]):
            yield
    finally:
        snapshot.restore()
        for tensor, memory, values in kept:
            if not tensor.is_set_to(memory):
                tensor.data = memory
            if not torch.equal(memory, values):
                with torch.inference_mode():
                    fill(memory, values)


def _example(arguments: Arguments, ranges: Any) -> dict[str, Any]:
    """Copies of the given arrays, marked so that one compilation serves the ranges."""
    arrays = arguments.flat.arrays
    given = {n: x if torch.is_tensor(x) else _tensor_of(x) for n, x in arrays.items()}
    dimensions = Dimensions(ranges, given)
    tensors = list(map(copy_of, dimensions.inputs(lambda size: max(size, 2))))
    for places in dimensions.varying_places():
        for i, dim in places:
            torch._dynamo.maybe_mark_dynamic(tensors[i], dim)
    return dict(zip(given, tensors, strict=True))


def split(
    model: Any, args: Any, kwargs: Any, ranges: Any, options: Mapping[str, Any]
) -> SplitModel:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    arguments = Arguments(function, args, kwargs, split_tree)
    session = Session(options)
    session.is_quiet = True
    caller = _Caller(model, session)
    with torch.no_grad(), _undone(model, arguments):
        example = _example(arguments, ranges)
        call = arguments.with_arrays(list(example.values()))
        outputs = Flat(caller(*call.args, **call.kwargs), split_tree).arrays
    session.stop_tuning()
    if not session.left:
        session.left.append(Left("the model", "its top level", "it cannot be traced as one graph"))
    ports = described(example), described(outputs)
    return SplitModel(caller, ports, "PyTorch", session.left, session.reports, options)
