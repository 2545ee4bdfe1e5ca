"""Brings the training state to the step that a recovery's plan names."""

import json
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from sunward import _core
from sunward._checkpoint.pieces import Reader, Tensor
from sunward._checkpoint.state import TrainingState
from sunward._checkpoint.traffic import Traffic
from sunward._checkpoint.trees import Decoder

Log = dict[str, deque[Tensor]]


def _pack_logs(recovery: _core.Recovery, rank: int, reader: int) -> bytes:
    index, contents = [], []
    for step, snapshot in recovery.logs.items():
        if rank not in recovery.plan.logs_for(reader, step):
            continue
        stored = Reader(snapshot)
        for number, (channel, readers) in enumerate(stored.document("log")):
            if reader in readers:
                contents.append(stored.view(f"log/{number}").numpy().tobytes())
                index.append([step, channel, len(contents[-1])])
    return b"".join([json.dumps(index).encode(), b"\n", *contents])


def _unpack_logs(messages: list[bytes]) -> dict[int, Log]:
    logs: dict[int, Log] = {}
    for message in messages:
        end = message.index(b"\n")
        data = torch.frombuffer(bytearray(message), dtype=torch.uint8)[end + 1 :]
        own: dict[int, Log] = {}
        for step, channel, size in json.loads(message[:end]):
            own.setdefault(step, {}).setdefault(channel, deque()).append(data[:size])
            data = data[size:]
        for step, log in own.items():  # All ranks of a collective have logged it, and one will do.
            logs.setdefault(step, {}).update(log)
    return logs


def _is_same(a: Any, b: Any) -> bool:
    return repr(a) == repr(b)


def settle_buckets(model: Any, train_step: Callable[[int], Any], steps: int) -> None:
    """Takes the job's first steps again, until DDP has regrouped its gradients as it did then.

    On three ranks or more, other backends add in an order that goes by the place in a bucket.
    """
    if "_orig_mod" in model._modules:
        return settle_buckets(model._orig_mod, train_step, steps)
    if not isinstance(model, torch.nn.parallel.DistributedDataParallel):
        return None
    group, regroups = model.process_group, model.static_graph or not model.find_unused_parameters
    if group.size() < 3 or torch.distributed.get_backend(group) == "sunward" or not regroups:
        return None
    for step in range(steps):
        if model._has_rebuilt_buckets:
            break
        train_step(step)
    return None


class Replay:
    """With other ranks it goes on after a fault, since they may be waiting for its calls."""

    def __init__(
        self,
        state: TrainingState,
        recovery: _core.Recovery,
        train_step: Callable[[int], Any],
        traffic: Traffic | None,
        rank: int,
    ) -> None:
        self._state, self._recovery, self._train_step = state, recovery, train_step
        self._traffic, self._rank = traffic, rank
        self._logs: dict[int, Log] = {}
        self._reader = Reader()
        self._changes_between_steps = False
        self.steps = 0
        self.manifest: dict[str, Any] = {}  # The last that was loaded.
        self.fault: str | None = None

    def meet_others(self, store: _core.SnapshotStore, ranks: int) -> None:
        messages = [_pack_logs(self._recovery, self._rank, reader) for reader in range(ranks)]
        self._logs = _unpack_logs(store.all_to_all(messages))
        plan, first = self._recovery.plan, self._recovery.replay[0]
        others_replay = any(plan.first_of(rank) < plan.target for rank in range(ranks))
        if self._traffic and others_replay and first.step == plan.target:  # noqa: SIM102
            if Reader(first).document("manifest")["has_handshake"]:
                self._traffic.rehearse(partial(self._train_step, plan.target - 1))

    def _note(self, step: int, fault: str | None) -> None:
        if fault and not self.fault:
            self.fault = f"when train_step({step - 1}) was replayed, {fault}"

    def _take(self, step: int) -> None:
        self.steps += 1
        run = partial(self._train_step, step - 1)
        if not self._traffic:
            run()
            return
        absent = set(self._recovery.plan.logs_for(self._rank, step))
        self._note(step, self._traffic.replay(run, absent, self._logs.get(step, {})))

    def _check(self, step: int, manifest: dict[str, Any], is_whole: bool) -> None:
        if name := self._state.difference(self._reader, is_whole):
            self._note(step, f"{name} came out differently")
        stored = Decoder(self._reader)(manifest["settings"])
        self._changes_between_steps |= not _is_same(stored, self._state.settings())

    def _catch_up(self, step: int) -> None:
        """This rank had not finished the step, so nothing but the log can check it."""
        self._take(step)
        self.manifest["has_pending_gradients"] = True  # It is safe to save those that are not.
        if any(self._logs.get(step, {}).values()) or self._changes_between_steps:
            self._note(step, "the loop turned out to do more than train_step does")

    def run(self, stops_at_fault: bool) -> None:
        snapshots, is_whole = self._recovery.replay, False
        for snapshot in snapshots:
            self._reader.add(snapshot)
            manifest = self.manifest = self._reader.document("manifest")
            if snapshot is not snapshots[0]:
                self._take(snapshot.step)
                self._check(snapshot.step, manifest, is_whole)
            if self.fault and stops_at_fault:
                return
            self._state.load_manifest(self._reader, manifest)
            if not is_whole:
                self._state.load_shares(self._reader)
            is_whole = is_whole or manifest["is_dense"] or snapshot.step == snapshot.last
        for step in range(snapshots[-1].step, self._recovery.plan.target):
            self._catch_up(step + 1)
