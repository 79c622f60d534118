"""Loops on the plants that the log cannot tell from the model: its alternatives, and what those all miss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Vector
from pwlnn.controllers.pid.cases import Cases, each_stable
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.models.spread import CREDIBLE

LOOSE = 1.3
"""On the credible draws, Ms may be this many times the bound."""
MOST_ROUNDS = 4
"""Of adding the draws that the last gains did not hold. One nearly always does."""


@dataclass(frozen=True, eq=False)
class Draws:
    """`groups` of cases. Each has draws of one structure, one after the other, all at the same number of `points`.

    A single loop's gain should have the `sign`.
    """

    groups: tuple[Cases, ...]
    points: int
    omega: Vector
    sign: float = 0.0
    _judged: dict[tuple, tuple[Indices, Matrix]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return sum(map(len, self.groups)) // self.points

    @cached_property
    def criteria(self) -> Criteria:
        return Criteria(self.groups, self.omega)

    def at(self, pid: PID) -> Vector:
        return self.groups[0].at(pid)[: self.points]

    @cached_property
    def backwards(self) -> Mask:
        """The draws whose gain has the other sign somewhere."""
        signs = np.concatenate([group.processes.direction for group in self.groups])
        return (signs != self.sign).reshape(-1, self.points).any(axis=1) & bool(self.sign)

    def credible(self, *pids: PID) -> tuple[Indices, Matrix]:
        """All but the draws that suit the loops least, from the worst down, and on those each loop's Ms at each point.

        That is the highest Ms within what is unmodelled, and it is infinite if the loops are unstable.
        """
        key = tuple((pid.table.tobytes(), pid.knots, pid.source, pid.notch) for pid in pids)
        if key not in self._judged:  # The tuning, its summary and its plot all ask.
            self._judged[key] = self._credible(*pids)
        return self._judged[key]

    def _credible(self, *pids: PID) -> tuple[Indices, Matrix]:
        room = self.criteria.clearances(self.criteria.controllers(*pids)).min(axis=2)
        room = np.where(each_stable(self.groups, pids), room, -1 - np.abs(room)).reshape(
            len(pids), len(self), -1
        )
        room[:, self.backwards] = -np.inf
        kept = np.argsort(room.min(axis=(0, 2)), kind="stable")[len(self) - math.ceil(CREDIBLE * len(self)) :]
        with np.errstate(divide="ignore"):
            return kept, 1 / room[:, kept].min(axis=1).clip(0)

    def peaks(self, pid: PID) -> Vector:
        """At each point, the Ms that the loop stays under on the credible draws."""
        return self.credible(pid)[1][0]

    def cases(self, chosen: list[int], bound: float) -> list[Cases]:
        """Those draws, with the looser bound that goes with the model's."""
        taken = np.repeat(np.isin(np.arange(len(self)), chosen), self.points)
        masks = np.split(taken, np.cumsum([len(group) for group in self.groups])[:-1])
        each = zip(self.groups, masks, strict=True)
        return [replace(group[mask], bound=LOOSE * bound) for group, mask in each if mask.any()]

    def to_hold(self, pids: Sequence[PID], held: list[int], bound: float) -> list[int]:
        """The draws to be held beside those that were, if the loops miss their bound on any credible one."""
        kept, peaks = self.credible(*pids)
        others = [draw for draw in kept.tolist() if draw not in held]
        return others[: len(kept) // 3 + 1] if peaks.max() > LOOSE * bound else []
