"""Traces a PyTorch module or function with torch.export."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from sunward._arrays import as_numpy, is_torch, to_torch
from sunward._errors import InputError
from sunward._trace import aten
from sunward._trace.listing import Listing, Original, Request, Trace
from sunward._trace.recurrent import shapes_from_first_step
from sunward._trace.source import depends_on_data
from sunward._trace.structure import Arguments, Flat

Place = tuple[int, int]  # An input's position, and one of its dimensions.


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
        _assign_in_place(replaced)
        return results


def _assign_in_place(replaced: list[tuple[Any, str, Any]]) -> None:
    """Export forgets `self.state = new`, but follows `self.state.copy_(new)`."""
    values = []
    for module, name, old in replaced:
        new = module._buffers.get(name)
        if new is None or (new.shape, new.dtype) != (old.shape, old.dtype):
            raise InputError(
                f"the model gives its state {name!r} another shape or type; keep both the same"
            )
        values.append(new.clone())
    for (module, name, old), new in zip(replaced, values, strict=True):
        module._buffers[name] = old.copy_(new)


@contextmanager
def _attributes_as_buffers(root: Any) -> Iterator[None]:
    """Export follows state only in buffers. Afterwards every module has its old tensors again."""
    saved = [
        (m, dict(m._buffers), {k: v for k, v in vars(m).items() if is_torch(v)})
        for m in root.modules()
    ]
    for module, _, plain in saved:
        for name in plain:
            module._buffers[name] = vars(module).pop(name)
    try:
        yield
    finally:
        for module, buffers, plain in saved:
            module._buffers.clear()
            module._buffers.update(buffers)
            vars(module).update(plain)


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


def _without_tf32(inputs: list[Any]) -> Any:
    """By default cuDNN rounds fp32 convolutions to TF32, which would make a poor oracle."""
    on_gpu = any(tensor.is_cuda for tensor in inputs)
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if on_gpu else nullcontext()


def _places(name: str, inputs: dict[str, Any]) -> list[Place]:
    """`batch` and `seq` are dimensions 0 and 1 of every input that agrees there with the first."""
    shapes = [tensor.shape for tensor in inputs.values()]
    if name in ("batch", "seq"):
        dim = ("batch", "seq").index(name)
        having = [i for i, shape in enumerate(shapes) if len(shape) > dim]
        if having:
            return [(i, dim) for i in having if shapes[i][dim] == shapes[having[0]][dim]]
    known = {f"{n}.{dim}": (i, dim) for i, n in enumerate(inputs) for dim in range(len(shapes[i]))}
    if missing := [part for part in name.split(",") if part not in known]:
        raise InputError(
            f"the model has no dimension {missing[0]!r}; "
            f"use batch, seq or some of {', '.join(known)}"
        )
    return [known[part] for part in name.split(",")]


class _Dimensions:
    """Those that the caller gave a size or a range."""

    def __init__(self, ranges: dict[str, tuple[int, int]], inputs: dict[str, Any]) -> None:
        self._ranges = ranges
        self._tensors = list(inputs.values())
        self._places = {name: _places(name, inputs) for name in ranges}
        self.varying = {name: ends for name, ends in ranges.items() if ends[0] < ends[1]}

    def inputs(self, choose: Callable[[int], int]) -> list[Any]:
        """The given tensors, repeated or cut to the sizes that `choose` makes of theirs."""
        tensors = [tensor.detach().contiguous() for tensor in self._tensors]
        for name, (least, most) in self._ranges.items():
            first, first_dim = self._places[name][0]
            size = min(max(choose(self._tensors[first].shape[first_dim]), least), most)
            for i, dim in self._places[name]:
                positions = torch.arange(size, device=tensors[i].device) % tensors[i].shape[dim]
                tensors[i] = tensors[i].index_select(dim, positions)
        return tensors

    def for_export(self) -> Any:
        shapes: list[dict[int, Any]] = [{} for _ in self._tensors]
        for number, (name, (least, most)) in enumerate(self.varying.items()):
            size = torch.export.Dim(
                name if name.isidentifier() else f"size{number}", min=least, max=most
            )
            for i, dim in self._places[name]:
                shapes[i][dim] = size
        return (tuple(shapes),) if self.varying else None

    def symbols(self, program: Any) -> dict[Any, int]:
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        inputs = [nodes[name].meta["val"] for name in program.graph_signature.user_inputs]
        return {
            inputs[i].shape[dim].node.expr: number
            for number, name in enumerate(self.varying)
            for i, dim in self._places[name]
        }


def _export(module: Any, dimensions: _Dimensions) -> Any:
    # Export takes a size of 1 for a constant, and reads no values.
    inputs = tuple(map(torch.empty_like, dimensions.inputs(lambda size: max(size, 2))))
    try:
        rules = aten.decompositions()
        with _quiet(), _attributes_as_buffers(module), shapes_from_first_step():
            program = torch.export.export(
                module, inputs, dynamic_shapes=dimensions.for_export(), strict=False
            )
            return program.run_decompositions(rules)
    except GuardOnDataDependentSymNode as error:
        advice = "compute both sides and use torch.where, or use torch.compile(backend='sunward')"
        raise depends_on_data(error, torch, advice) from None
    except torch._dynamo.exc.UserError as error:
        raise InputError(f"the model does not hold for these ranges: {error}") from None


def _add_example(
    module: Any, inputs: list[Any], lister: aten.ProgramLister, listing: Listing
) -> None:
    """Runs the model in PyTorch, and leaves its state as it was."""
    before = [*inputs, *(tensor.clone() for tensor in lister.held)]
    inputs = [x.clone() if i in lister.updated else x.detach() for i, x in enumerate(inputs)]
    try:
        with _attributes_as_buffers(module), _without_tf32(inputs):
            outputs = [*module(*inputs), *([*inputs, *lister.held][i] for i in lister.updated)]
            if lister.held:  # They may be views of the state.
                outputs = [tensor.clone() for tensor in outputs]
    finally:
        for tensor, old in zip(lister.held, before[len(inputs) :], strict=True):
            tensor.copy_(old)
    listing.add_example("PyTorch", before, outputs)


def trace(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> Trace:
    is_module = isinstance(model, torch.nn.Module)
    arguments = Arguments(model.forward if is_module else model, args, kwargs, _split)
    given = {
        n: a if is_torch(a) else to_torch(as_numpy(a).copy())
        for n, a in arguments.flat.arrays.items()
    }
    dimensions = _Dimensions(request.dims, given)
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
            _add_example(module, dimensions.inputs(lambda size: size), lister, listing)
            if dimensions.varying:  # Export assumes that no size is 1, and code may differ there.
                _add_example(module, dimensions.inputs(lambda _: 1), lister, listing)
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
