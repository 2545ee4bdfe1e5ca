"""Joins the compiled passes to autograd, and sees to what a call writes."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from sunward._compile_fx import Session
from sunward._errors import Error, InputError
from sunward._layouts import copy_of, storage_of
from sunward._left import Left
from sunward._overlap import refuse_overlaps
from sunward._training.fx import SymbolFinder, inputs_of
from sunward._training.joint import Joint
from sunward._training.passes import Backward, Forward
from sunward._training.rerun import Copy, Rerun
from sunward._training.views import find_views


def leave_to_pytorch(session: Session, cause: Exception) -> None:
    if not session.is_quiet:
        reason = str(cause) if isinstance(cause, Error) else repr(cause)
        session.left.append(Left("a whole graph", "its top level", reason))
        session.warn()


class Step:
    """Takes and gives what `in_pytorch` does."""

    def __init__(self, joint: Joint, in_pytorch: Callable[..., Any], session: Session) -> None:
        self.joint, self._session, self._in_pytorch = joint, session, in_pytorch
        primals = inputs_of(joint.forward.graph)
        self._names = [node.name for node in primals[: len(primals) - len(joint.draws)]]
        self._find_symbols = SymbolFinder(primals[: len(self._names)])
        self._views = find_views(joint)
        self.places = [i for i in range(joint.result_count) if i not in self._views]
        self.forward = Forward(joint, self.places, session)
        self._backwards: dict[tuple[bool, ...], Backward] = {}
        self._has_rerun = False

    def __call__(self, *inputs: Any) -> Any:
        try:
            self._refuse_writes(inputs)
        except InputError as error:
            cause = error
        else:
            with torch.enable_grad():  # The graph itself may turn them on.
                return self._run(inputs)
        outputs = self._in_pytorch(*inputs)  # Unless it raises an error of its own.
        leave_to_pytorch(self._session, cause)
        return outputs

    def backward_for(self, present: tuple[bool, ...]) -> Backward:
        if present not in self._backwards:
            self._backwards[present] = Backward(self.joint, self.forward, present, self._session)
        return self._backwards[present]

    def warn_of_rerun(self) -> None:
        if not self._has_rerun:
            self._has_rerun = True
            text = "Under create_graph=True, Sunward has PyTorch run the graph again, and backwards"
            warnings.warn(text, stacklevel=2)

    def _run(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        joint, symbols = self.joint, self._find_symbols(inputs)
        rerun = Rerun(self._in_pytorch, joint)
        kept = [_kept(x, is_written=i in joint.written) for i, x in enumerate(inputs)]
        computed = _Passes.apply(self, rerun, *kept, *(draw(symbols) for draw in joint.draws))
        results = dict(zip(self.places, computed, strict=True))
        for place, (i, is_recorded) in enumerate(joint.written.items()):
            is_parameter = inputs[i].is_leaf and inputs[i].requires_grad
            with torch.set_grad_enabled(is_recorded and not is_parameter):
                inputs[i].copy_(results[place])
        for place, view in self._views.items():
            results[place] = view(inputs, results, symbols)
        return tuple(results[len(joint.written) + i] for i in range(len(joint.outputs)))

    def _refuse_writes(self, inputs: Sequence[Any]) -> None:
        written = [inputs[i] for i in self.joint.written]
        if any(x.is_inference() for x in written):
            raise InputError("it updates an inference tensor outside inference mode")
        users = Counter(id(storage_of(x)) for x in inputs if torch.is_tensor(x)) if written else {}
        if any(users[id(storage_of(x))] > 1 or not x.is_contiguous() for x in written):
            refuse_overlaps(self._names, inputs, self.joint.written)


def _kept(x: Any, *, is_written: bool) -> Any:
    """Later code may write to an input that PyTorch's own backward pass would not have needed."""
    if not torch.is_tensor(x) or (isinstance(x, torch.nn.Parameter) and not is_written):
        return x
    return Copy.apply(x) if x.requires_grad else copy_of(x)


class _Passes(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, step: Step, rerun: Rerun, *inputs: Any) -> Any:
        with torch._C._DisableAutocast():  # The graph has its casts already.
            outputs = step.forward.run(*inputs)
        results = [y.detach() if torch.is_tensor(y) else y for y in outputs[: len(step.places)]]
        context.step, context.rerun, context.input_count = step, rerun, len(inputs)
        _save(context, [*inputs, *outputs[len(results) :]])
        context.set_materialize_grads(False)
        pairs = zip(step.places, results, strict=True)
        plain = (y for i, y in pairs if torch.is_tensor(y) and i not in step.joint.differentiable)
        context.mark_non_differentiable(*plain)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        by_place = dict(zip(context.step.places, gradients, strict=True))
        tangents = [by_place[place] for place in context.step.joint.differentiable]
        has_any = any(tangent is not None for tangent in tangents)
        found = _input_gradients(context, tangents) if has_any else {}
        return None, None, *map(found.get, range(context.input_count))


def _save(context: Any, values: Sequence[Any]) -> None:
    """A parameter that only a rerun would read may change before the backward pass."""
    read = set(context.step.forward.saved_inputs.values())
    context.unsaved = {
        i: (x, getattr(x, "_version", None))
        for i, x in enumerate(values)
        if not torch.is_tensor(x) or (isinstance(x, torch.nn.Parameter) and i not in read)
    }
    context.save_for_backward(*(None if i in context.unsaved else x for i, x in enumerate(values)))


def _input_gradients(context: Any, tangents: Sequence[Any]) -> dict[int, Any]:
    step: Step = context.step
    values = list(context.saved_tensors)
    for i, (x, _) in context.unsaved.items():
        values[i] = x
    if torch.is_grad_enabled():
        if any(getattr(x, "_version", None) != then for x, then in context.unsaved.values()):
            raise RuntimeError("a parameter was modified in place before the backward pass")
        step.warn_of_rerun()
        rerun: Rerun = context.rerun
        return rerun.gradients(values[: context.input_count - len(step.joint.draws)], tangents)
    saved = dict(zip(step.forward.saved, values[context.input_count :], strict=True))
    saved |= {name: values[i] for name, i in step.forward.saved_inputs.items()}
    with torch._C._DisableAutocast():
        return step.backward_for(tuple(x is not None for x in tangents))(saved, tangents)
