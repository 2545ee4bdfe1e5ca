"""Checkpoints at every step, from which training resumes without changing a bit."""

import contextlib
import gc
import operator
import os
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from sunward import _core
from sunward._errors import Error, InputError, RankError, VerificationError
from sunward._serve import need

torch = need("torch", "checkpoint")
dist = need("torch.distributed", "checkpoint")

from sunward._checkpoint import layout, omissions  # noqa: E402
from sunward._checkpoint.exits import Exits  # noqa: E402
from sunward._checkpoint.export import export  # noqa: E402
from sunward._checkpoint.pieces import Reader  # noqa: E402
from sunward._checkpoint.recorder import Recorder  # noqa: E402
from sunward._checkpoint.replay import Replay, settle_buckets  # noqa: E402
from sunward._checkpoint.state import TrainingState  # noqa: E402
from sunward._checkpoint.traffic import Traffic  # noqa: E402
from sunward._distributed.joining import address_of, exchange_through  # noqa: E402

__all__ = ["CheckpointWarning", "Checkpointer", "Recovered", "export"]

_JOINING_SECONDS = 1800
_open: "weakref.WeakSet[Checkpointer]" = weakref.WeakSet()


class CheckpointWarning(UserWarning):
    """A snapshot was lost or could not be written, or snapshots cost more than they usually do."""


@dataclass(frozen=True)
class Recovered:
    """What `resume` did on this rank. `source` is memory, overflow, replica or folder."""

    step: int
    replayed: int
    source: str


def _length_of(window: Any) -> int | None:
    with contextlib.suppress(TypeError):
        if window is None or 1 <= operator.index(window) <= _core.longest_window:
            return None if window is None else operator.index(window)
    raise InputError(
        f"window must be None or 1 to {_core.longest_window} steps, and not {window!r}"
    )


def _check_arguments(folder: Any, model: Any, optimizer: Any, extra: Any) -> None:
    if not isinstance(folder, str | os.PathLike) or not str(folder) or "://" in str(folder):
        raise InputError(f"folder must be a path in a file system, and not {folder!r}")
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"model must be a torch.nn.Module, and not a {type(model).__name__}")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(
            f"optimizer must be a torch.optim.Optimizer, and not a {type(optimizer).__name__}; "
            "further ones go in extra"
        )
    if not isinstance(extra, Mapping) or not all(isinstance(name, str) for name in extra):
        raise InputError('extra must map names to objects, as in {"scheduler": scheduler}')


def _open_store(folder: Path, replicate: bool, rank: int, ranks: int) -> _core.SnapshotStore:
    if _open:
        gc.collect()  # A saver that was dropped without closing may still hold the folder.
    keys = None
    if ranks > 1:
        keys = dist.PrefixStore("checkpoint", dist.distributed_c10d._get_default_store())
    deadline = time.monotonic() + _JOINING_SECONDS
    exchange = partial(exchange_through, keys, rank, [*range(ranks)], deadline)
    place = rank, ranks, exchange, address_of(keys), _JOINING_SECONDS
    return _core.open_snapshot_store(folder, replicate, torch.get_num_threads(), *place)


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, CheckpointWarning, stacklevel=3)


class Checkpointer:
    """Saves a share of the training state at each step, and recovers all of it by a replay.

        saver = Checkpointer(folder, model, optimizer, extra={"scheduler": scheduler})
        for i in range(saver.resume(train_step), steps):
            train_step(i)
            saver.step()
        saver.close()

    `window` is the number of steps over which the state is spread. By default it follows from the
    measured times. In a process group, every rank makes one, and `replicate` gives each rank's
    snapshots to another.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        model: Any,
        optimizer: Any,
        window: int | None = None,
        extra: Mapping[str, Any] | None = None,
        *,
        replicate: bool = True,
    ) -> None:
        extra = {} if extra is None else extra
        _check_arguments(folder, model, optimizer, extra)
        self._folder, self._length = Path(folder).expanduser(), _length_of(window)
        self._state = TrainingState(model, optimizer, dict(extra))
        self._state.check_savable()
        self._model = model
        self._guard: omissions.UpdateGuard | None = None
        is_group = dist.is_available() and dist.is_initialized()
        self._rank: int = dist.get_rank() if is_group else 0
        self._ranks: int = dist.get_world_size() if is_group else 1
        self._recorder: Recorder | None = None
        self._exits: Exits | None = None
        self._is_inside = False
        self.recovered: Recovered | None = None
        self._hooks = contextlib.ExitStack()
        weakref.finalize(self, self._hooks.close).atexit = False
        self._store: _core.SnapshotStore | None = _open_store(
            self._folder, replicate, self._rank, self._ranks
        )
        _open.add(self)
        with self._closing_on_error():
            if sample := self._live_store().sample():
                self._require_same_model(Reader(sample).document("description"))

    @property
    def window(self) -> int:
        """The length of the window in progress."""
        return self._recorder.window.length if self._recorder else self._length or 1

    @property
    def snapshot_bytes(self) -> int:
        """The size of the last snapshot that has been committed."""
        return self._recorder.snapshot_bytes if self._recorder else 0

    def resume(self, train_step: Callable[[int], Any], *, exact: bool = True) -> int:
        """Restores the latest state, calling `train_step` for what it must replay.

        It gives the next step to take. If a replayed step does not give the bits that it gave
        before, it raises VerificationError, or without `exact` only warns.
        """
        self._live_store()
        if not callable(train_step):
            raise InputError(f"train_step must be a function of the step, and not {train_step!r}")
        if self._recorder:
            raise InputError("resume comes once, before the first step")
        with self._closing_on_error():
            state = self._state
            state.add_extras(
                omissions.left_out(state.extras, train_step, state.model, state.optimizer)
            )
            return self._start(train_step, exact)

    def step(self) -> None:
        """Takes the snapshot of the step that has just ended."""
        self._live_store()
        if not self._recorder or not self._guard:
            raise InputError("call resume before the first step, even if the folder is new")
        self._guard.require_all_saved()
        with self._inside():
            messages = self._recorder.take_warnings()
            self._recorder.record_step()
        _warn(messages)

    def close(self) -> None:
        """Writes the whole state of the last step to the folder, and frees the memory."""
        self._end(is_leaving=sys.exc_info()[1] is not None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _live_store(self) -> _core.SnapshotStore:
        if not self._store:
            raise InputError("this Checkpointer has been closed")
        return self._store

    def _require_same_model(self, stored: dict[str, Any]) -> None:
        if reason := layout.difference(stored, self._state.description):
            raise InputError(
                f"{self._folder} has the checkpoint of another model: {reason}; use another folder"
            )

    def _require_same_extras(self, stored: list[str]) -> None:
        if lacking := sorted(set(stored) - set(self._state.extra)):
            raise InputError(
                f"the checkpoint in {self._folder} also has {lacking}; pass them in extra"
            )
        if new := sorted(set(self._state.extra) - set(stored)):
            _warn([f"the checkpoint has no state for {new}, which therefore start anew"])

    def _start(self, train_step: Callable[[int], Any], exact: bool) -> int:
        store, state = self._live_store(), self._state
        traffic = Traffic(self._rank) if self._ranks > 1 else None
        if traffic:
            traffic.install()
            self._hooks.callback(traffic.remove)
        run, manifest = self._recover(train_step, traffic, exact)
        store.begin_run(run)
        steps = self.recovered.step if self.recovered else 0
        self._recorder = Recorder(store, state, traffic, steps, self._length)
        self._hooks.callback(self._recorder.remove)
        self._guard = omissions.UpdateGuard(state.extras, state.model, state.optimizer)
        self._hooks.callback(self._guard.remove)
        _warn(store.take_warnings())
        if self.recovered:
            # `close` frees the memory, so only a job that failed resumes from there.
            self._recorder.record_resumed(manifest, has_failed=self.recovered.source != "folder")
        if not state.is_elementwise and self._length != 1:
            name = type(state.optimizer).__name__
            _warn([f"{name} may not update each element by itself, so every snapshot is dense"])
        self._exits = Exits(self._is_busy, self._leave)
        self._hooks.callback(self._exits.remove)
        return steps

    def _recover(
        self, train_step: Callable[[int], Any], traffic: Traffic | None, exact: bool
    ) -> tuple[int, dict[str, Any]]:
        """The run that was recovered, and its last manifest."""
        store = self._live_store()
        # Should a stage's replay from logs fail, all ranks try again together.
        for uses_logs in [True, False] if traffic else [False]:
            recovery = store.recover(uses_logs)
            if not recovery:
                return 0, {}
            stored = Reader(recovery.replay[-1]).document("description")
            self._require_same_model(stored)
            self._require_same_extras(stored["extra"])
            settle_buckets(self._model, train_step, recovery.replay[0].step)
            replay = Replay(self._state, recovery, train_step, traffic, self._rank)
            replay.meet_others(store, self._ranks)
            replay.run(stops_at_fault=exact and not traffic)
            fault = self._first_fault(replay.fault)
            recovered = Recovered(recovery.plan.target, replay.steps, recovery.source)
            run = recovery.replay[0].run
            if not fault:
                break
            if uses_logs:
                _warn([f"{fault}, so all ranks replay together"])
        if fault and exact:
            raise VerificationError(
                f"{fault}. It must depend only on its argument, the model, the optimizer, `extra` "
                "and the global random state, and run on the same kernels and threads as before. "
                "The checkpoint is unchanged; resume(train_step, exact=False) accepts the drift"
            )
        _warn([f"{fault}, so this run drifts from the one that was saved"] if fault else [])
        self.recovered = recovered
        return run, replay.manifest

    def _first_fault(self, own: str | None) -> str | None:
        told = self._live_store().all_to_all([(own or "").encode()] * self._ranks)
        for rank, fault in enumerate(told):
            if fault:
                return f"on rank {rank}, " * (self._ranks > 1) + fault.decode()
        return None

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._live_store().abort()
            self._release()
            raise

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False
            if self._exits:
                self._exits.end_if_terminated()

    def _is_busy(self) -> bool:
        return self._is_inside or bool(self._recorder and self._recorder.observer.has_updated)

    def _leave(self) -> None:
        self._end(is_leaving=True)

    def _end(self, is_leaving: bool) -> None:
        store, recorder = self._store, self._recorder
        if not store or not recorder:
            return self._release()
        self._is_inside = True
        try:
            if is_leaving:
                store.abort()  # The last replica may be waiting for a rank that never comes.
            with contextlib.suppress(RankError):
                _warn(recorder.take_warnings())
            final, _alive = recorder.final_state()
            if is_leaving:  # Each backend reports a lost rank as a RuntimeError.
                cause = sys.exc_info()[1] or getattr(sys, "last_value", None)
                store.leave(final, isinstance(cause, RuntimeError))
            else:
                store.close(final)
            _warn(store.take_warnings())
            if recorder.steps and not final and not is_leaving:
                cause = "the weights have changed since the last step, or it found no room"
                _warn([f"{cause}, so resuming will replay"])
        except Error as error:
            store.abort()
            if not is_leaving:
                raise
            _warn([str(error)])  # It must not hide why the program is ending.
        finally:
            self._release()
        return None

    def _release(self) -> None:
        store, self._store = self._store, None
        if store:
            store.release()
        _open.discard(self)
        self._hooks.close()


def _release_in_child() -> None:
    """A loader's worker would otherwise keep the folder locked after this process has died."""
    for saver in _open:
        if saver._store:
            saver._store.release()
            _inherited.append(saver._store)  # Its threads are not here to be joined.
            saver._store = None


_inherited: list[_core.SnapshotStore] = []
os.register_at_fork(after_in_child=_release_in_child)
