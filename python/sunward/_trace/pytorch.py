"""Traces a PyTorch module or function with torch.export."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from sunward._arrays import as_numpy, is_torch, to_torch
from sunward._errors import InputError
from sunward._overlap import Extent
from sunward._seeds import SEED_NAME
from sunward._trace import aten, pytorch_export
from sunward._trace.data_branches import Paths, Script, explore
from sunward._trace.listing import Listing, Original, Request, Trace
from sunward._trace.pytorch_caches import refuse_python_state
from sunward._trace.pytorch_call import Caller
from sunward._trace.pytorch_module import OnTensors, split
from sunward._trace.pytorch_oracle import add_examples
from sunward._trace.pytorch_probes import heeds_identity, heeds_order
from sunward._trace.pytorch_ranges import Dimensions
from sunward._trace.pytorch_state import TraceAgainError
from sunward._trace.recurrent import shapes_from_first_step
from sunward._trace.source import depends_on_data
from sunward._trace.stand_ins import counts_from_zero
from sunward._trace.structure import Arguments


@contextmanager
def _quiet() -> Iterator[None]:
    """Export logs its own internals, and prints a whole graph before it raises."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), mock.patch("torch.export._trace.print", create=True):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


@contextmanager
def without_traces(tensors: Sequence[Any]) -> Iterator[None]:
    """For runs that the user did not ask for: they draw no numbers and cache no casts."""
    devices = list({tensor.device for tensor in tensors if tensor.is_cuda})
    caches = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with torch.random.fork_rng(devices=devices):
            yield
    finally:
        torch.set_autocast_cache_enabled(caches)


def _export(module: OnTensors, dimensions: Dimensions) -> Paths:
    runner = module.runner

    def once(inputs: tuple[Any, ...], shapes: Any) -> tuple[Any, Any]:
        inputs = tuple(runner.as_traced(inputs))
        while True:
            try:
                program = torch.export.export(module, inputs, dynamic_shapes=shapes, strict=False)
                outline = None if runner.script.is_cut_short() else runner.last_plan.outline()
                return program, (runner.script.places, outline)
            except TraceAgainError as again:
                again.repair()
            except GuardOnDataDependentSymNode as error:
                if not runner.stand_ins.learn_from(error):
                    raise

    def along(script: Script) -> pytorch_export.Exported:
        runner.script, is_first = script, runner.plan is None
        exported = pytorch_export.export(module, dimensions, once)
        if not (is_first or script.is_cut_short()):
            runner.plan.join(runner.last_plan)
        return exported

    try:
        with _quiet(), shapes_from_first_step(), counts_from_zero():
            return explore(along)
    except GuardOnDataDependentSymNode as error:
        advice = "use operators on tensors or torch.while_loop, or torch.compile(backend='sunward')"
        raise depends_on_data(error, torch, advice) from None


def _strides_to_trace(tensor: Any) -> tuple[int, ...]:
    """Its own, unless elements share addresses: other values must fit in the same layout."""
    dense = torch.empty(tensor.shape, device="meta")
    return tuple((dense if Extent.of(tensor).repeats() else tensor).stride())


def _list(module: OnTensors, dimensions: Dimensions, given: Any, listing: Listing) -> Caller:
    runner = module.runner
    paths = _export(module, dimensions)
    listing.json["symbols"] = [
        {"name": n, "min": a, "max": b} for n, (a, b) in dimensions.varying.items()
    ]
    lister = aten.ProgramLister(paths, listing, runner.holdings)
    lister.add_all(list(given), runner.plan.output_names())
    if lister.is_random and not runner.request.only_counted:
        listing.add_input(SEED_NAME, torch.int64, [])
    if not (runner.request.only_counted or runner.request.only_compiled):
        weights = [runner.holdings.held[key].tensor for key in lister.weights]
        _refuse_meta([*given.values(), *lister.held, *weights])
        add_examples(module, dimensions, lister, listing)
        refuse_python_state(module, dimensions, lister.states)
        example = runner.as_traced(dimensions.inputs(lambda size: size))
        runner.arguments.heeds_order = heeds_order(module, example)
        runner.arguments.heeds_identity = heeds_identity(module, example)
    return Caller(runner, lister.states, lister.weights, lister.updated)


def trace(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> Trace:
    is_module = isinstance(model, torch.nn.Module)
    arguments = Arguments(model.forward if is_module else model, args, kwargs, split)
    given = {
        n: a if is_torch(a) else to_torch(as_numpy(a).copy())
        for n, a in arguments.flat.arrays.items()
    }
    dimensions = Dimensions(request.dims, given)
    listing = Listing("aten", request)
    if is_module:
        listing.json["mode"] = "train" if any(m.training for m in model.modules()) else "eval"
    with torch.inference_mode(False), torch.no_grad(), without_traces(list(given.values())):
        module = OnTensors(model, arguments, request)
        if not request.dims:
            module.runner.strides = list(map(_strides_to_trace, given.values()))
        with module.runner.holdings.taken():
            caller = _list(module, dimensions, given, listing)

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

    rebuild = module.runner.plan.outputs.rebuild
    shortcut = caller.shortcut if caller.has_shortcut else None
    return Trace(listing, arguments.arrays_of, rebuild, original, caller, shortcut)


def _refuse_meta(tensors: Sequence[Any]) -> None:
    if any(tensor.is_meta for tensor in tensors):
        raise InputError(
            "a tensor is on the meta device, so the model has only a bound; give it real data"
        )
