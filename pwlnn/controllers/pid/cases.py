"""The linear plants that PID loops must hold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Vector
from pwlnn.controllers.margins import stable
from pwlnn.controllers.multiloop import Diagonal
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.linear import Gains
from pwlnn.controllers.protocol import Feedback
from pwlnn.models.process import Processes


@dataclass(frozen=True, eq=False)
class Cases:
    """Processes, and the bound on Ms and Mt that loops must meet on them.

    `places` is cases x loops x the signals that a schedule could follow, numbered as `PID.source` does.
    Draws have a `blur`: at any frequencies, the share of their response that may be unmodelled.
    """

    processes: Processes
    places: Matrix
    bound: float = math.inf
    blur: Callable[[Vector], Matrix] | None = None

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, chosen: Any) -> "Cases":
        return replace(self, processes=self.processes[chosen], places=self.places[chosen])

    def at(self, pid: PID, loop: int = 0) -> Vector:
        """The signal that `pid` is scheduled on. A plant that is the same everywhere has only one."""
        return self.places[:, loop, min(pid.source, self.places.shape[2] - 1)]

    def feedback(self, *pids: PID) -> Feedback:
        each: list[Feedback] = [Gains(pid.gains_at(self.at(pid, i)), pid.notch) for i, pid in enumerate(pids)]
        return each[0] if len(each) == 1 else Diagonal(each)


def each_stable(cases: Sequence[Cases], pids: Sequence[PID]) -> Mask:
    return np.concatenate([stable(some.processes, some.feedback(*pids)) for some in cases])


def spaced(count: int, most: int) -> Indices:
    """Up to `most` evenly spaced indices."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def knot_shares(pid: PID, at: Vector) -> Matrix:
    """Points x knots: each knot's share in the gains."""
    return np.column_stack([np.interp(at, pid.knots or [0.0], one) for one in np.eye(len(pid.knots) or 1)])
