"""A loop on the plants that the log cannot tell from the model: its alternatives, and what those all miss."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Vector
from pwlnn.controllers.margins import KNOWN_PHASE, frequencies, stable
from pwlnn.controllers.pid.criteria import Cases, distance
from pwlnn.controllers.pid.law import PID
from pwlnn.controllers.pid.linear import Gains, controller_response, derivative_operator
from pwlnn.models.process import Processes, Response
from pwlnn.models.spread import CREDIBLE

FREQUENCIES = 240


@dataclass(frozen=True, eq=False)
class Draws:
    """`groups` of cases. Each has draws of one structure, one after the other, all at the same `points`."""

    groups: tuple[Cases, ...]
    points: Vector
    nominal: Processes

    def __len__(self) -> int:
        return sum(len(group.at) for group in self.groups) // len(self.points)

    def on(self, source: int) -> "Draws":
        groups = tuple(group.on(source) for group in self.groups)
        return Draws(groups, groups[0].at[: len(self.points)], self.nominal)

    @cached_property
    def omega(self) -> Vector:
        return frequencies(self.nominal, FREQUENCIES)

    @cached_property
    def responses(self) -> list[Response]:
        return [group.processes.response(self.omega) for group in self.groups]

    def loops(self, pid: PID) -> Response:
        """L of every case."""
        at = np.resize(self.points, len(self) * len(self.points))
        return np.vstack(self.responses) * controller_response(
            pid.gains_at(at), derivative_operator(self.omega, pid.dt)
        )

    def clearances(self, pid: PID) -> Matrix:
        """Draws x points: 1 / Ms, at worst within what is unmodelled. It is negative where the loop is unstable."""
        latest = max(group.processes.delays[-1] for group in self.groups)
        room = distance(
            self.loops(pid), self.omega * latest <= KNOWN_PHASE, self.groups[0].blur(self.omega)
        ).min(axis=1)
        holds = np.concatenate(
            [stable(group.processes, Gains(pid.gains_at(group.at))) for group in self.groups]
        )
        return np.where(holds, room, -1 - np.abs(room)).reshape(-1, len(self.points))

    def credible(self, pid: PID) -> tuple[Indices, Matrix]:
        """All but the draws that suit `pid` least, from the worst down, and their clearances."""
        clearances = self.clearances(pid)
        clearances[self.backwards] = -np.inf
        kept = np.argsort(clearances.min(axis=1), kind="stable")[
            len(self) - math.ceil(CREDIBLE * len(self)) :
        ]
        return kept, clearances[kept]

    def peaks(self, pid: PID) -> Vector:
        """At each point, the Ms that the loop stays under on the credible draws."""
        with np.errstate(divide="ignore"):
            return 1 / self.credible(pid)[1].min(axis=0).clip(0)

    @cached_property
    def backwards(self) -> Mask:
        """The draws whose gain has the other sign somewhere."""
        signs = np.concatenate([group.processes.direction for group in self.groups])
        return (signs != self.nominal.direction[0]).reshape(-1, len(self.points)).any(axis=1)

    def cases(self, chosen: Indices) -> list[Cases]:
        taken = np.repeat(np.isin(np.arange(len(self)), chosen), len(self.points))
        masks = np.split(taken, np.cumsum([len(group.at) for group in self.groups])[:-1])
        return [group[mask] for group, mask in zip(self.groups, masks, strict=True) if mask.any()]
