"""Finds the state that a user has left out of `extra`.

A replay could not notice its loss, and the run would silently differ after it.
"""

import contextlib
import gc
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sunward._checkpoint.extras import Extras
from sunward._errors import InputError


def _variables_of(function: Callable[..., Any]) -> dict[str, Any]:
    variables = dict(getattr(getattr(function, "__self__", None), "__dict__", {}))
    with contextlib.suppress(TypeError, ValueError):  # It is no plain function.
        found = inspect.getclosurevars(function)
        variables |= {**found.globals, **found.nonlocals}
    return variables


def _keys_in(state: Any) -> set[Any]:
    if isinstance(state, dict):
        return {*state}.union(*map(_keys_in, state.values()))
    return set().union(*map(_keys_in, state)) if isinstance(state, list) else set()


def _is_saved(value: Any, extras: Extras) -> bool:
    """By its state's keys, it is also known inside another library's wrapper."""
    members = extras.members.values()
    if any(own is value for own in members):
        return True
    plain = LRScheduler, torch.optim.Optimizer, torch.amp.GradScaler, torch.nn.Module
    wrappers = [own for own in members if hasattr(own, "state_dict") and not isinstance(own, plain)]
    key = "last_epoch" if isinstance(value, LRScheduler) else "param_groups"
    key = "_growth_tracker" if isinstance(value, torch.amp.GradScaler) else key
    return any(key in _keys_in(own.state_dict()) for own in wrappers)


def _schedules(value: Any, optimizer: Any) -> bool:
    return issubclass(type(value), LRScheduler) and vars(value).get("optimizer") is optimizer


def _updates(optimizer: Any, parameters: set[int]) -> bool:
    return any(id(own) in parameters for group in optimizer.param_groups for own in group["params"])


def _parameters_in(model: Any, extras: Extras) -> set[int]:
    modules = [own for own in extras.members.values() if isinstance(own, torch.nn.Module)]
    owned = (own for module in (model, *modules) for own in module.parameters())
    return {*map(id, owned), *map(id, extras.members.values())}


def _schedules_left_out(
    extras: Extras, variables: dict[str, Any], optimizer: Any
) -> dict[str, Any]:
    if any(_schedules(own, optimizer) for own in extras.members.values()):
        return {}  # It may be a chain, which saves the others.
    named = {name: own for name, own in variables.items() if _schedules(own, optimizer)}
    if not named and "initial_lr" in optimizer.param_groups[0]:
        for hidden in filter(lambda own: _schedules(own, optimizer), gc.get_objects()):
            if not _is_saved(hidden, extras):
                raise InputError(
                    f"the optimizer has a {type(hidden).__name__}, which a restart would lose; "
                    'pass it as extra={"scheduler": scheduler}'
                )
    return named


def left_out(
    extras: Extras, train_step: Callable[..., Any], model: Any, optimizer: Any
) -> dict[str, Any]:
    """The further optimizers, schedules and loss scalers that `train_step` names."""
    variables = _variables_of(train_step)
    variables = {name: own for name, own in variables.items() if name not in extras.given}
    parameters, found = _parameters_in(model, extras), {}
    for name, own in variables.items():
        is_optimizer = issubclass(type(own), torch.optim.Optimizer) and own is not optimizer
        if (issubclass(type(own), torch.amp.GradScaler) and own.is_enabled()) or (
            is_optimizer and _updates(own, parameters)
        ):
            found[name] = own
    for own in [optimizer, *extras.members.values(), *found.values()]:
        if isinstance(own, torch.optim.Optimizer):
            found |= _schedules_left_out(extras, variables, own)
    return {name: own for name, own in found.items() if not _is_saved(own, extras)}


class UpdateGuard:
    """Notes an unsaved optimizer or loss scaler when it first updates saved weights."""

    def __init__(self, extras: Extras, model: Any, optimizer: Any) -> None:
        self._extras, self._optimizer = extras, optimizer
        self._parameters = _parameters_in(model, extras)
        self._seen: set[int] = set()
        self._unsaved: Any = None
        self.remove = register_optimizer_step_pre_hook(self._before_update).remove

    def _before_update(self, optimizer: Any, *_: Any) -> None:
        if id(optimizer) in self._seen or not _updates(optimizer, self._parameters):
            return
        self._seen.add(id(optimizer))
        callers, frame = [optimizer], inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "step":
                callers.append(frame.f_locals.get("self"))
        if any(own is self._optimizer for own in callers):  # It may wrap the one that is stepping.
            callers = [own for own in callers if not isinstance(own, torch.optim.Optimizer)]
        for own in callers[:1] + [own for own in callers if isinstance(own, torch.amp.GradScaler)]:
            is_enabled = isinstance(own, torch.amp.GradScaler) and own.is_enabled()
            if (own is optimizer or is_enabled) and not _is_saved(own, self._extras):
                self._unsaved = own

    def require_all_saved(self) -> None:
        if self._unsaved is not None:
            raise InputError(
                f"the loop also uses a {type(self._unsaved).__name__}, whose state a restart would "
                "lose; pass it in extra"
            )
