"""The backend of torch.compile(model, backend="sunward")."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch.fx._lazy_graph_module import _LazyGraphModule

from sunward import _core
from sunward._arrays import bits_of, is_cuda, to_torch
from sunward._errors import Error, InputError
from sunward._layouts import (
    Layout,
    SharedMemory,
    copy_of,
    fill,
    in_one_memory,
    sharing_memory,
    storage_of,
    unexpanded,
)
from sunward._model import Model, optimize
from sunward._overlap import Extent
from sunward._torch_gradients import with_gradients
from sunward._trace.pytorch import without_traces
from sunward._trace.pytorch_call import current_modes

_OPTIONS = {
    "budget": 0,
    "threads": None,
    "direct": False,
    "tf32": False,
    "target": "cpu",
    "frozen": False,
}


class _Graph(NamedTuple):
    """One of Dynamo's."""

    run: Callable[..., Any]
    names: list[str]  # Of its inputs.
    ends_at_break: bool


class _WithWeights(torch.nn.Module):  # type: ignore[misc]
    """A graph as a function of some of its inputs. The weights can then be packed."""

    def __init__(self, graph: _Graph, inputs: Sequence[Any], given: Sequence[int]) -> None:
        super().__init__()
        names = [graph.names[i] for i in given]
        self.weights = {n: x for n, x in zip(graph.names, inputs, strict=True) if n not in names}

        def forward(*tensors: Any) -> Any:
            values = self.weights | dict(zip(names, tensors, strict=True))
            return graph.run(*(values[name] for name in graph.names))

        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _wants_gradients(inputs: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(torch.is_tensor(x) and x.requires_grad for x in inputs)


def _global_modes() -> Any:
    return current_modes(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()


def _refuse_unusual(inputs: Sequence[Any]) -> None:
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        raise InputError("it runs under a transform of torch.func, or forward differentiation")
    for x in filter(torch.is_tensor, inputs):
        if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.layout != torch.strided:
            raise InputError(f"an input is a {type(x).__name__} with the layout {x.layout}")


class _Rehearsal:
    """One run of the graph in PyTorch, which shows how its outputs lie in memory."""

    def __init__(self, graph: _Graph, inputs: Sequence[Any], written: Sequence[int]) -> None:
        inputs = self._apart(inputs, written)
        outputs = self._run(graph, inputs)
        self.are_differentiable = [torch.is_tensor(y) and y.requires_grad for y in outputs]
        self._devices = [y.device if torch.is_tensor(y) else None for y in outputs]
        if any(self.are_differentiable) and not _wants_gradients(inputs):
            raise InputError("it turns gradients on")
        owners = {id(storage_of(x)): i for i, x in enumerate(inputs) if torch.is_tensor(x)}
        self._views: dict[int, tuple[int, Layout | None]] = {}
        self._groups: list[SharedMemory] = []
        places = [i for i, y in enumerate(outputs) if torch.is_tensor(y)]
        for group in sharing_memory([outputs[i] for i in places]):
            shared = SharedMemory.of(outputs, [places[i] for i in group])
            owner = owners.get(id(storage_of(outputs[shared.places[0]])))
            for place in shared.places:
                self._refuse_repeats(outputs[place], None if owner is None else inputs[owner])
                if owner is not None:
                    self._views[place] = owner, self._within(inputs[owner], outputs[place])
            if owner is None:
                self._groups.append(shared)

    def on_their_devices(self, outputs: Sequence[Any]) -> list[Any]:
        """A model that is given no tensors gives NumPy's arrays."""
        return [
            y if device is None else (y if torch.is_tensor(y) else to_torch(y)).to(device)
            for y, device in zip(outputs, self._devices, strict=True)
        ]

    def restore(self, outputs: list[Any], inputs: Sequence[Any], *, resizable: bool) -> Any:
        """Makes the outputs views of each other and of the inputs, with PyTorch's strides."""
        for shared in self._groups:
            restored = shared.restore(outputs, shared.layouts)
            if resizable and not restored[0].untyped_storage().resizable():
                restored = in_one_memory(restored[:1], shared.layouts[:1]) * len(restored)
            for place, tensor in zip(shared.places, restored, strict=True):
                outputs[place] = tensor
        for place, (owner, layout) in self._views.items():
            view = inputs[owner]
            if layout is not None:
                view = view if self.are_differentiable[place] else view.detach()
                view = view.as_strided(*layout[:2], layout.offset + view.storage_offset())
            outputs[place] = view
        return tuple(outputs)

    @staticmethod
    def _apart(inputs: Sequence[Any], written: Sequence[int]) -> list[Any]:
        counts = Counter(id(storage_of(x)) for x in inputs if torch.is_tensor(x))

        def stand_in(place: int, x: Any) -> Any:
            own = copy_of(x) if place in written or counts[id(storage_of(x))] > 1 else x.detach()
            return own.requires_grad_() if x.requires_grad and torch.is_grad_enabled() else own

        return [stand_in(i, x) if torch.is_tensor(x) else x for i, x in enumerate(inputs)]

    @staticmethod
    def _run(graph: _Graph, inputs: list[Any]) -> list[Any]:
        tensors = list(filter(torch.is_tensor, inputs))
        before = _global_modes(), [x.requires_grad for x in tensors]
        with without_traces(tensors), torch.set_grad_enabled(torch.is_grad_enabled()):
            outputs = list(graph.run(*inputs))
            if (_global_modes(), [x.requires_grad for x in tensors]) != before:
                raise InputError("it leaves gradients or autocast switched on or off")
        return outputs

    @staticmethod
    def _within(owner: Any, view: Any) -> Layout | None:
        if view.dtype != owner.dtype:
            raise InputError("it returns an input's memory as another type")
        offset = view.storage_offset() - owner.storage_offset()
        return None if view is owner else Layout.of(view)._replace(offset=offset)

    @staticmethod
    def _refuse_repeats(output: Any, owner: Any) -> None:
        """Autograd shares a gradient out among the elements at one address."""
        repeats = Extent.of(unexpanded(output, output) if owner is None else owner).repeats()
        if repeats and output.requires_grad and output is not owner:
            raise InputError("it returns overlapping windows that need gradients")


class _Variant:
    """A graph compiled for one set of shapes, strides and modes."""

    def __init__(
        self, graph: _Graph, inputs: Sequence[Any], given: list[int], model: Model
    ) -> None:
        self._graph, self._given, self._model = graph, given, model
        self._written = [graph.names.index(name) for name in model.states]
        if self._written and _wants_gradients(inputs):
            raise InputError(
                "it updates tensors in place while gradients are on; use torch.no_grad()"
            )
        if model.is_random and _wants_gradients(inputs):  # The backward pass would draw others.
            raise InputError("it draws random numbers while gradients are on")
        self._rehearsal = _Rehearsal(graph, inputs, self._written)

    def __call__(self, inputs: Sequence[Any]) -> Any:
        """If it raises, the inputs are as they were."""
        written = [inputs[i].detach() for i in self._written]
        if not torch.is_inference_mode_enabled() and any(x.is_inference() for x in written):
            raise InputError("it updates an inference tensor outside inference mode")
        before = [x.clone() for x in written]
        try:
            outputs = self._model(*(inputs[i].detach() for i in self._given))
            outputs = self._rehearsal.on_their_devices(outputs)
            if any(differentiable := self._rehearsal.are_differentiable):
                outputs = with_gradients(self._graph.run, inputs, outputs, differentiable)
            # What follows a break may resize an output, which only PyTorch's own memory allows.
            return self._rehearsal.restore(outputs, inputs, resizable=self._graph.ends_at_break)
        except Exception:
            for tensor, old in zip(written, before, strict=True):
                fill(tensor, old)
            raise


class _Weights:
    """The inputs of a graph that have had the same values in every call so far."""

    def __init__(self, inputs: Sequence[Any], *, frozen: bool) -> None:
        self.places = [i for i, value in enumerate(inputs) if _is_weight(value)]
        self._frozen = frozen
        self._marks: dict[int, Any] = {}

    def release_changed(self, inputs: Sequence[Any]) -> bool:
        """Whether any had changed."""
        weights = [inputs[i].detach() for i in self.places]
        if self._frozen:
            marks = [(w.data_ptr(), w.is_inference() or w._version) for w in weights]
            same = self._have_marks(marks)
        elif any(map(is_cuda, weights)):
            same = self._equal_their_copies(weights)
        else:  # A write through .data or NumPy leaves no trace but the values.
            same = self._have_marks(_core.fingerprints([bits_of(w) for w in weights]))
        self.places = [i for i, is_same in zip(self.places, same, strict=True) if is_same]
        self._marks = {i: self._marks[i] for i in self.places}
        return not all(same)

    def _have_marks(self, marks: Sequence[Any]) -> list[bool]:
        pairs = zip(self.places, marks, strict=True)
        return [self._marks.setdefault(i, mark) == mark for i, mark in pairs]

    def _equal_their_copies(self, weights: Sequence[Any]) -> list[bool]:
        """Hashing would bring them from the GPU. This waits for it once."""
        differs = []
        for i, weight in zip(self.places, weights, strict=True):
            bits = weight.contiguous().view(-1).view(torch.uint8)
            if i not in self._marks:
                self._marks[i] = bits.clone()
            differs.append((bits != self._marks[i]).any().to(weights[0].device))
        return list((~torch.stack(differs)).tolist())


class _CompiledGraph:
    """Compiles one of Dynamo's graphs when it is first called with each set of shapes.

    Weights are packed. One that is seen to change is passed as an input from then on.
    """

    def __init__(self, graph: _Graph, inputs: Sequence[Any], options: dict[str, Any]) -> None:
        self._graph = graph
        self._weights = _Weights(inputs, frozen=options.pop("frozen"))
        self._options = options
        self._variants: dict[Any, _Variant] = {}
        self._is_refused = self._has_warned = False

    def __call__(self, *inputs: Any) -> Any:
        if self._is_refused:
            return self._graph.run(*inputs)
        variant = None
        try:
            variant = self._variant_for(inputs)
            return variant(inputs)
        except Exception as error:
            reason = str(error) if isinstance(error, Error) else repr(error)
        # If the inputs are at fault, PyTorch raises its own error, and the next call tries again.
        outputs = self._graph.run(*inputs)
        self._is_refused = variant is None
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"Sunward leaves a part of this model to PyTorch: {reason}", stacklevel=2)
        return outputs

    def _variant_for(self, inputs: Sequence[Any]) -> _Variant:
        _refuse_unusual(inputs)
        if self._weights.release_changed(inputs):
            self._variants.clear()
        forms = (
            (x.shape, x.stride(), x.dtype, x.device, x.requires_grad) if torch.is_tensor(x) else x
            for x in inputs
        )
        key = _global_modes(), *forms
        if key not in self._variants:
            gpu = next((x.device for x in inputs if is_cuda(x)), None)
            with nullcontext() if gpu is None else torch.cuda.device(gpu):
                self._variants[key] = self._compile(inputs)
        return self._variants[key]

    def _compile(self, inputs: Sequence[Any]) -> _Variant:
        fixed = set(self._weights.places)
        given = [i for i, x in enumerate(inputs) if torch.is_tensor(x) and i not in fixed]
        detached = [x.detach() if torch.is_tensor(x) else x for x in inputs]
        module = _WithWeights(self._graph, detached, given)
        model = optimize(module, *(detached[i] for i in given), **self._options)
        # Dynamo gives this graph to every module of one class, and each has its own state.
        if state := {i for i in fixed if f"weights.{self._graph.names[i]}" in model.states}:
            self._weights.places = sorted(fixed - state)
            return self._compile(inputs)
        return _Variant(self._graph, inputs, given, model)


def backend(
    graph: Any, example_inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Any:
    if unknown := (options or {}).keys() - _OPTIONS.keys():
        raise Error(f"the backend has no option {min(unknown)!r}; it has {', '.join(_OPTIONS)}")
    defaults: dict[str, Any] = {"threads": torch.get_num_threads()}
    if any(map(is_cuda, example_inputs)):
        defaults["target"] = "cuda"
    settings = _OPTIONS | defaults | (options or {})
    # Calling the module, and not its `forward`, would print each error that PyTorch raises.
    _LazyGraphModule.force_recompile(graph)
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    reason = getattr(graph, "compile_subgraph_reason", None)
    described = _Graph(graph.forward, names, reason is not None and reason.graph_break)
    return _CompiledGraph(described, example_inputs, settings)
