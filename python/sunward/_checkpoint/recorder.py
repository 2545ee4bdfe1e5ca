"""Turns each step of a run into a snapshot."""

import json
import time
from functools import partial
from typing import Any

from sunward import _core
from sunward._checkpoint import pieces
from sunward._checkpoint.observer import Observer
from sunward._checkpoint.pieces import Part, Piece, Reader
from sunward._checkpoint.staging import Courier, Staged
from sunward._checkpoint.state import TrainingState
from sunward._checkpoint.traffic import Traffic
from sunward._checkpoint.window import Pace, Window, dense_parts

# A step, its window's first step and length, whether it is between steps, whether it is broken,
# and the rank's neighbours and partners.
Label = tuple[int, int, int, bool, bool, list[int], list[int]]


class Recorder:
    def __init__(
        self,
        store: _core.SnapshotStore,
        state: TrainingState,
        traffic: Traffic | None,
        steps: int,
        length: int | None,
    ) -> None:
        self._store, self._state, self._traffic = store, state, traffic
        self.steps, self._fixed_length = steps, length
        self.observer = Observer(state.model, state.optimizer)
        self.window = Window(state, self.observer.precision)
        self.pace, self._courier = Pace(), Courier()
        self.snapshot_bytes = 0
        self._notes: list[str] = []
        self._is_dense = not state.is_elementwise
        self._is_broken = False
        self._failures = 0  # Of the whole job so far: the starts that followed no `close`.
        # A run's first window is one dense snapshot, so that no replay depends on what the program
        # does before its loop. Stages that resume go on with their window, to restart sooner.
        self._resumed_length = 1
        state.survey()
        self._begin_step()

    def _begin_step(self) -> None:
        self.observer.begin_step([own.parameter for own in self._state.trained])
        self._began = time.perf_counter()

    def take_warnings(self) -> list[str]:
        """It waits for the last snapshot."""
        self._courier.wait()
        notes, self._notes = self._notes, []
        return notes + self._store.take_warnings()

    def _wanted_length(self) -> int:
        if self._is_dense:
            return 1
        if self._fixed_length or not self.window.ends_at(self.steps):
            return self._fixed_length or self.window.length
        wanted = self.window.wanted_length(self.pace.budget())
        if self._failures == 0:
            return wanted
        between = self.steps / self._failures
        return min(wanted, self.pace.longest_window(self.window.dense_bytes(), between))

    def _advance_window(self) -> None:
        if self.observer.writes_after_updates and not self._is_dense:
            self._is_dense = self._is_broken = True
            self._notes.append(
                "the weights are changed after the optimizer's step, or by a second one, which a "
                "sparse replay cannot repeat, so every snapshot is dense"
            )
        if self.window.first < 0 or self.window.ends_at(self.steps - 1):
            self.window.begin(self.steps, self._store.settle())
            self._is_broken = False
        elif not self._is_broken and not self.window.still_holds():
            self._is_broken = True

    def _other_parts(self, starts_window: bool, is_dense: bool, has_gradients: bool) -> list[Part]:
        manifest, parts = self._state.capture(starts_window, has_gradients)
        manifest["is_dense"] = is_dense
        manifest["has_handshake"] = bool(self._traffic and self._traffic.handshakes)
        encoding_of = self.observer.precision.encoding_of
        manifest["short"] = {
            own.name: how for own in self._state.trained if (how := encoding_of(own.parameter))
        }
        manifest["resumed_length"] = self._resumed_length
        manifest["failures"] = self._failures
        return [*parts, pieces.text_part("manifest", json.dumps(manifest))]

    def _write(
        self, label: Label, wanted: int, began: float, overlaps: bool, own: list[Piece]
    ) -> None:
        self.snapshot_bytes = self._store.write(*label, own, wanted)
        self.pace.note_copy(self.snapshot_bytes, time.perf_counter() - began, overlaps)

    def _deliver(self, label: Label, parts: list[Part], wanted: int) -> None:
        began = time.perf_counter()
        staged = Staged(parts)
        self._courier.deliver(
            staged, partial(self._write, label, wanted, began, staged.is_asynchronous)
        )

    def record_resumed(self, manifest: dict[str, Any], has_failed: bool) -> None:
        """The dense state from which this run starts, after the snapshot that had this manifest."""
        self._failures = manifest.get("failures", 0) + has_failed
        for own in self._state.trained:
            if encoding := manifest["short"].get(own.name):
                self.observer.precision.assume(own.parameter, encoding)
        if manifest["resumed_length"] > 1:
            self._resumed_length = self._fixed_length or manifest["resumed_length"]
        parts = self._other_parts(True, True, manifest["has_pending_gradients"])
        label: Label = self.steps, self.steps, 1, True, False, [], []
        self._deliver(label, parts + dense_parts(self._state.trained), self._resumed_length)
        self._begin_step()

    def record_step(self) -> None:
        self.pace.note_step(time.perf_counter() - self._began)
        self.observer.end_step()
        self._state.survey()
        self.steps += 1
        self._advance_window()
        window, is_dense = self.window, self._is_dense or self._is_broken
        entries, neighbours, partners = self._traffic.end_step() if self._traffic else ([], [], [])
        wanted = self._wanted_length()
        self._resumed_length = wanted if entries else 1
        parts = self._other_parts(
            window.first == self.steps, is_dense, self.observer.has_pending_gradients
        )
        parts += dense_parts(self._state.trained) if is_dense else window.parts(self.steps)
        parts += [
            pieces.whole(f"log/{number}", own.contents[0]) for number, own in enumerate(entries)
        ]
        parts.append(pieces.text_part("log", json.dumps([own[:2] for own in entries])))
        label = (
            self.steps,
            window.first,
            window.length,
            False,
            self._is_broken,
            neighbours,
            partners,
        )
        try:
            self._deliver(label, parts, wanted)
        finally:
            self._begin_step()

    def final_state(self) -> tuple[list[Piece], object]:
        """The dense state of the last snapshot's step, and what keeps its memory alive.

        The weights and moments are the live ones, so there is none if those have moved on.
        """
        self.observer.precision.stop_watching()
        snapshots = self._store.latest_snapshots()
        if not snapshots or len(snapshots) <= self.steps - snapshots[0].first:
            return [], None
        reader = Reader(*snapshots)
        if self.observer.has_updated or self._state.difference(reader, is_whole=True):
            return [], None
        manifest = reader.document("manifest") | {"is_dense": True}
        staged = Staged(
            [pieces.text_part("manifest", json.dumps(manifest)), *dense_parts(self._state.trained)]
        )
        kept = [reader.piece(name) for name in ["description", *manifest["tensors"]]]
        return [*kept, *staged.pieces()], (reader, staged)

    def remove(self) -> None:
        self.observer.remove()
        self.window.popularity.remove()
