"""Hooks that tell what a step did to the weights. They change nothing in it."""

from typing import Any

import torch

from sunward._checkpoint import pieces
from sunward._checkpoint.pieces import Tensor, local
from sunward._checkpoint.precision import Precision


def _versions(parameters: list[Tensor]) -> list[int]:
    return [own._version for own in parameters]


def _fingerprints(parameters: list[Tensor]) -> list[int]:
    return [pieces.fingerprint(own, 0, own.numel()) for own in map(local, parameters)]


_observers: list["Observer"] = []
_run_backward = torch.autograd._engine_run_backward


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _observed_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch has no hook for the start of a backward pass, so this stands in for its engine."""
    roots = [own.grad_fn if torch.is_tensor(own) else own.node for own in outputs]
    for observer in _observers:
        observer.before_backward([root for root in roots if root])
    return _run_backward(outputs, *args, **kwargs)


class Observer:
    def __init__(self, model: Any, optimizer: Any) -> None:
        self.precision = Precision(model)
        self.has_updated = False  # Since the last snapshot.
        self._has_new_gradients = False  # Since the last update.
        # Whether the loop adds to gradients that an update has used. It is seen once.
        self._keeps_gradients: bool | None = None
        self._follows_update = False
        # It may mix a tensor's elements, as a norm does, so no part could be replayed alone.
        self.writes_after_updates = False
        self._parameters: list[Tensor] = []
        self._versions: list[int] = []
        # Versions miss writes through `.data`, so the first update's result is fingerprinted.
        self._first_result: list[int] | None = None
        self._has_checked_first = False
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_update),
            optimizer.register_step_post_hook(self._after_update),
        ]
        _observers.append(self)
        torch.autograd._engine_run_backward = _observed_backward

    @property
    def has_pending_gradients(self) -> bool:
        """Whether the next step may read them."""
        return self._has_new_gradients or not self.has_updated or self._keeps_gradients is not False

    def before_backward(self, roots: list[Any]) -> None:
        if self._follows_update and self._keeps_gradients is None and self._parameters:
            left = [own.grad for own in self._parameters if own.grad is not None]
            self._keeps_gradients = any(own.is_sparse or pieces.plain(own).any() for own in left)
        self._has_new_gradients, self._follows_update = True, False
        self.precision.note_backward(roots)

    def _written(self) -> list[Tensor]:
        pairs = zip(self._parameters, self._versions, strict=True)
        return [own for own, version in pairs if own._version != version]

    def _note_writes(self) -> None:
        self.precision.stop_watching()
        for parameter in self._written():
            self.precision.widen(parameter)
            self.writes_after_updates |= self.has_updated

    def _before_update(self, *_: Any) -> None:
        self._note_writes()
        self.writes_after_updates |= self.has_updated  # A second update reads the first's result.
        self.has_updated = True

    def _after_update(self, *_: Any) -> None:
        self._has_new_gradients, self._follows_update = False, True
        self._versions = _versions(self._parameters)
        if not self._has_checked_first:
            self._first_result = _fingerprints(self._parameters)

    def end_step(self) -> None:
        self._note_writes()
        if self._first_result is not None:
            self.writes_after_updates |= self._first_result != _fingerprints(self._parameters)
            self._first_result, self._has_checked_first = None, True

    def begin_step(self, trained: list[Tensor]) -> None:
        self.has_updated = False
        self._parameters, self._versions = trained, _versions(trained)
        self.precision.watch(trained)

    def remove(self) -> None:
        self.precision.stop_watching()
        _observers.remove(self)
        if not _observers:
            torch.autograd._engine_run_backward = _run_backward
        for hook in self._hooks:
            hook.remove()
