"""The window in progress: its length, and which shares of the trained state each step saves."""

import math
from collections import deque
from statistics import median_low

from sunward import _core
from sunward._checkpoint.experts import Popularity
from sunward._checkpoint.pieces import EXACT, WITNESS, Part, local
from sunward._checkpoint.precision import Precision
from sunward._checkpoint.state import Trained, TrainingState

Operator = tuple[int, int, int, int, int, float]
UNSAVED = -1  # In the place of an encoding, for a weight that a replay does not read.
# A GPU's copy hides behind its next step. The host's own takes the cores from it.
SHARE_OF_A_STEP = {True: 1.0, False: 0.01}


class Pace:
    """Medians of the latest steps and copies, which an evaluation or a hiccup does not move."""

    def __init__(self) -> None:
        self._step_seconds: deque[float] = deque(maxlen=15)
        self._bytes_per_second: deque[float] = deque(maxlen=15)
        self._overlaps = False

    def note_step(self, seconds: float) -> None:
        self._step_seconds.append(seconds)

    def note_copy(self, size: int, seconds: float, overlaps: bool) -> None:
        self._bytes_per_second.append(size / max(seconds, 1e-9))
        self._overlaps = overlaps

    def budget(self) -> float:
        """The bytes that a step has time for."""
        if not self._step_seconds or not self._bytes_per_second:
            return 0.0
        share = SHARE_OF_A_STEP[self._overlaps]
        return median_low(self._step_seconds) * median_low(self._bytes_per_second) * share

    def longest_window(self, dense_bytes: int, steps_between_failures: float) -> int:
        """Past this, replays cost more than the smaller snapshots save.

        A window of W takes about 1 / W of a dense copy at each step, and replays 1.5 W steps at
        each failure. Their sum is least where the two are equal.
        """
        in_a_step = self.budget() / SHARE_OF_A_STEP[self._overlaps]
        dense_steps = dense_bytes / max(in_a_step, 1)
        return max(round(math.sqrt(dense_steps * steps_between_failures / 1.5)), 1)


def dense_parts(trained: list[Trained]) -> list[Part]:
    operators = [
        (index, 0, local(own.parameter).numel(), 1, 0, 0.0) for index, own in enumerate(trained)
    ]
    tensors = [own.tensors() for own in trained]
    shares, _ = _core.schedule_window(operators, 1, 0)
    return [
        Part(name, tensor, begin, end)
        for index, begin, end, _ in shares
        for name, tensor in tensors[index].items()
    ]


class Window:
    def __init__(self, state: TrainingState, precision: Precision) -> None:
        self._state, self._precision = state, precision
        self.popularity = Popularity(state.model)
        self.first, self.length = -1, 1
        self._encodings: list[tuple[int, int, int]] = []  # A parameter's id, size and encoding.
        self._shares: list[tuple[int, int, int, int]] = []
        self._planned_for: tuple[object, list[float]] = None, []

    def ends_at(self, step: int) -> bool:
        return step == self.first + self.length - 1

    def _encoding_of(self, own: Trained) -> int:
        if own.is_master and not self._precision.is_read(own.parameter):
            return UNSAVED
        return self._precision.encoding_of(own.parameter)

    def _encodings_now(self) -> list[tuple[int, int, int]]:
        trained = self._state.trained
        return [
            (id(own.parameter), local(own.parameter).numel(), self._encoding_of(own))
            for own in trained
        ]

    def _sizes_of(self, own: Trained) -> tuple[int, int]:
        size = own.parameter.itemsize
        compute = {UNSAVED: 0, EXACT: size}.get(self._encoding_of(own), 2)
        return size + sum(moment.itemsize for moment in own.moments.values()), compute

    def _operators(self) -> list[Operator]:
        operators = []
        for index, own in enumerate(self._state.trained):
            slices, (state, compute) = self.popularity.of_slices(own.parameter), self._sizes_of(own)
            size = local(own.parameter).numel() // len(slices)
            operators += [
                (index, at * size, (at + 1) * size, state, compute, tokens)
                for at, tokens in enumerate(slices)
            ]
        return operators

    def _once_bytes(self) -> int:
        return sum(
            local(own).nbytes for own in self._state.untrained.values() if not own.requires_grad
        )

    def dense_bytes(self) -> int:
        return sum((end - begin) * size for _, begin, end, size, *_ in self._operators())

    def wanted_length(self, budget: float) -> int:
        """It stays as it is while a third more or less budget would allow that."""
        operators, once = self._operators(), self._once_bytes()
        shortest = _core.choose_window(operators, budget * 1.33, once)
        longest = _core.choose_window(operators, budget / 1.33, once)
        return min(max(self.length, shortest), longest)

    def begin(self, step: int, length: int) -> None:
        self.first, self.length = step, length
        self._encodings = self._encodings_now()
        self.popularity.update()
        key = length, self._encodings, [*map(self._sizes_of, self._state.trained)]
        before, tokens = self._planned_for
        if key != before or (length > 1 and _core.has_shifted(tokens, self.popularity.tokens)):
            self._shares, _ = _core.schedule_window(self._operators(), length, self._once_bytes())
            self._planned_for = key, self.popularity.tokens

    def still_holds(self) -> bool:
        """Whether the same tensors train, and were saved as wide as they have been read."""
        now = self._encodings_now()
        return len(now) == len(self._encodings) and all(
            then[:2] == own[:2] and then[2] in (EXACT, own[2])
            for then, own in zip(self._encodings, now, strict=True)
        )

    def parts(self, step: int) -> list[Part]:
        now, is_last = step - self.first, self.ends_at(step)
        tensors = [[*own.tensors().items()] for own in self._state.trained]
        parts = []
        for index, begin, end, turn in self._shares:
            if turn == now:
                chosen, encoding = tensors[index], EXACT
            elif turn < now:  # A wrong moment stays wrong, so the last step's check is enough.
                chosen, encoding = tensors[index] if is_last else tensors[index][:1], WITNESS
            else:
                encoding = self._encodings[index][2]
                chosen = [] if encoding == UNSAVED else tensors[index][:1]
            parts += [Part(name, tensor, begin, end, encoding) for name, tensor in chosen]
        return parts
