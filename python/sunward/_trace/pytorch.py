"""Traces a PyTorch module or function with torch.export."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from sunward._arrays import as_numpy, is_torch, to_torch
from sunward._errors import InputError
from sunward._trace import aten
from sunward._trace.aten_operators import decompositions
from sunward._trace.listing import Listing, Original, Request, Trace
from sunward._trace.pytorch_oracle import add_example
from sunward._trace.pytorch_ranges import Dimensions
from sunward._trace.pytorch_state import assign_in_place, attributes_as_buffers
from sunward._trace.recurrent import shapes_from_first_step
from sunward._trace.source import depends_on_data
from sunward._trace.structure import Arguments, Flat


def _split(tree: Any) -> tuple[Any, Callable[[list[Any]], Any]]:
    leaves, structure = pytree.tree_flatten_with_path(tree)
    return leaves, structure.unflatten


class _OnTensors(torch.nn.Module):  # type: ignore[misc]
    """The model as a function from tensors to tensors, which export always takes."""

    def __init__(self, model: Any, arguments: Arguments) -> None:
        super().__init__()
        self.model = model
        self._arguments = arguments
        # Export undoes assignments to attributes, but cannot see into a function.
        outputs: list[Flat] = []
        self._remember, self.last_outputs = outputs.append, outputs.pop

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        call = self._arguments.with_arrays(tensors)
        buffers = [(m, name, old) for m in self.modules() for name, old in m._buffers.items()]
        outputs = Flat(self.model(*call.args, **call.kwargs), _split)
        after = self._arguments.flatten(call.args, call.kwargs).arrays.values()
        if sorted(map(id, after)) != sorted(map(id, tensors)):
            raise InputError(
                "the model replaces or adds tensors inside an argument, as a growing cache does; "
                "use one that is updated in place, such as transformers' StaticCache"
            )
        if any(isinstance(value, torch.types.py_sym_types) for value in outputs.others.values()):
            raise InputError("the model returns a number that varies; return it as a tensor")
        self._remember(outputs)
        replaced = [
            (m, n, old) for m, n, old in buffers if old is not None and m._buffers.get(n) is not old
        ]
        results = tuple(y.clone() if replaced else y for y in outputs.arrays.values())
        assign_in_place(replaced)
        return results


@contextmanager
def _quiet() -> Iterator[None]:
    """Export logs its own internals, and a whole graph before it raises."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _export(module: Any, dimensions: Dimensions) -> Any:
    # Export takes a size of 1 for a constant, and reads no values.
    inputs = tuple(map(torch.empty_like, dimensions.inputs(lambda size: max(size, 2))))
    try:
        rules = decompositions()
        with _quiet(), attributes_as_buffers(module), shapes_from_first_step():
            program = torch.export.export(
                module, inputs, dynamic_shapes=dimensions.for_export(), strict=False
            )
            return program.run_decompositions(rules)
    except GuardOnDataDependentSymNode as error:
        advice = "compute both sides and use torch.where, or use torch.compile(backend='sunward')"
        raise depends_on_data(error, torch, advice) from None
    except torch._dynamo.exc.UserError as error:
        raise InputError(f"the model does not hold for these ranges: {error}") from None


def trace(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> Trace:
    is_module = isinstance(model, torch.nn.Module)
    arguments = Arguments(model.forward if is_module else model, args, kwargs, _split)
    given = {
        n: a if is_torch(a) else to_torch(as_numpy(a).copy())
        for n, a in arguments.flat.arrays.items()
    }
    dimensions = Dimensions(request.dims, given)
    module = _OnTensors(model, arguments)
    listing = Listing("aten", request)
    listing.json["symbols"] = [
        {"name": n, "min": a, "max": b} for n, (a, b) in dimensions.varying.items()
    ]
    if is_module:
        listing.json["mode"] = "train" if any(m.training for m in model.modules()) else "eval"
    with torch.no_grad():
        program = _export(module, dimensions)
        outputs = module.last_outputs()
        lister = aten.ProgramLister(program, listing, dimensions.symbols(program))
        lister.add_all(list(given), [name or "output" for name in outputs.arrays])
        if not request.only_counted:
            _refuse_meta([*given.values(), *module.parameters(), *module.buffers()])
            add_example(module, dimensions.inputs(lambda size: size), lister, listing)
            if dimensions.varying:  # Export assumes that no size is 1, and code may differ there.
                add_example(module, dimensions.inputs(lambda _: 1), lister, listing)
    held, rebuild = lister.held, outputs.rebuild

    def original(real: dict[str, Any]) -> Original:
        # Without new sizes the inputs keep their layouts, which matter to the time.
        sized = dimensions.inputs(lambda _: sys.maxsize) if request.dims else given.values()
        tensors = [
            torch.from_numpy(real[name]).to(own) if name in real else own
            for name, own in zip(given, sized, strict=True)
        ]
        _refuse_meta([*tensors, *module.parameters()])
        call = arguments.with_arrays(tensors)
        return Original(model, call.args, call.kwargs, tensors)

    return Trace(listing, lambda a, k: arguments.arrays_of(a, k) + held, rebuild, original)


def _refuse_meta(tensors: Sequence[Any]) -> None:
    if any(tensor.is_meta for tensor in tensors):
        raise InputError(
            "a tensor is on the meta device, so the model has only a bound; give it real data"
        )
