"""PID loops around one model, with all of them closed and with each alone, as when the others are in manual.

Loop i, opened at its sensor, has the sensitivity S_ii. What the model misses, dP, moves 1/S_ii by about
S_ik dP_kl (C S)_li / S_ii^2, and the worst of that is taken from its distance to instability.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Response, Vector
from pwlnn.controllers.margins import KNOWN_PHASE, Margins, frequencies, margins, stable
from pwlnn.controllers.multiloop import Diagonal, Multiloop
from pwlnn.controllers.pid.closed_responses import product, sensitivity
from pwlnn.controllers.pid.criteria import distance
from pwlnn.controllers.pid.law import PID
from pwlnn.controllers.pid.linear import Gains, controller_response, derivative_operator
from pwlnn.controllers.pid.notch import Notch, filter_response
from pwlnn.controllers.pid.rests import places_of, rest_points, varied_rows
from pwlnn.errors import ExportError, TuningError
from pwlnn.models.loop import wired
from pwlnn.models.model import Model
from pwlnn.models.process import Processes, from_arx
from pwlnn.models.spread import CREDIBLE, alternative_tangents, mean_tangents

POINTS, DRAWN_POINTS, FREQUENCIES = 40, 6, 180
INTERACTION = 1.15
"""Loops that were tuned apart may raise each other's Ms by this factor."""
PLAIN_MS = 2.0
"""Loops that claim no Ms may reach this together."""


@dataclass(frozen=True, eq=False)
class Together:
    """`groups` of processes, at the rows `points` of `levels`: first the model's, and then each draw's in turn.

    Arrays over "cases" have those one after the other.
    """

    model: Model
    sources: list[int]
    targets: list[int]
    levels: Matrix
    groups: tuple[Processes, ...]
    points: Indices
    drawn: int
    notches: tuple[Notch | None, ...]

    @classmethod
    def of(cls, model: Model, pids: Sequence[PID], hold: Mapping[str, float]) -> "Together":
        loops = Multiloop(tuple(pids))
        wiring = loops.wiring
        sources, targets = wired(model, wiring)
        levels = rest_points(model, sources, targets, wiring.setpoints, wiring.limits, hold)
        if not len(levels):
            raise TuningError(
                "Within its data and the limits, the plant cannot rest at the set points of all loops at once. "
                "Check `setpoints=` and `limits=`."
            )

        def processes(*arx: object) -> Processes:
            return from_arx(*arx, model.dt, sources, targets).sampled(loops.dt)  # type: ignore[arg-type, call-arg]

        own = processes(model.lags, mean_tangents(model, model.equation, levels))
        knotted = [_place(model, pid, levels) for pid in pids if pid.knots]
        chosen = varied_rows(model, own, levels, knotted, POINTS)
        levels, drawn = levels[chosen], min(len(chosen), DRAWN_POINTS)
        draws = [processes(*other) for other in alternative_tangents(model, levels[:drawn])]
        draws = draws or [own[chosen[:drawn]]]
        points = np.r_[np.arange(len(chosen)), np.resize(np.arange(drawn), sum(map(len, draws)))]
        return cls(
            model,
            sources,
            targets,
            levels,
            (own[chosen], *draws),
            points,
            drawn,
            tuple(pid.notch for pid in pids),
        )

    @cached_property
    def omega(self) -> Vector:
        return frequencies(self.groups[0], FREQUENCIES)

    @cached_property
    def s(self) -> Response:
        return derivative_operator(self.omega, self.groups[0].dt)

    @cached_property
    def response(self) -> Response:
        """Cases x frequencies x outputs x inputs."""
        return np.vstack([group.response(self.omega) for group in self.groups])

    @cached_property
    def _blur(self) -> Matrix:
        missed, size = self.model.unmodelled, len(self.sources)
        if missed is None:
            return np.zeros((len(self.omega), size, size))
        return np.array(
            [[missed.at(self.omega, o, i) for i in self.sources] for o in self.targets]
        ).transpose(2, 0, 1)

    def place(self, pid: PID) -> Vector:
        """The signal that `pid` is scheduled on, at each point."""
        return _place(self.model, pid, self.levels)

    def gains(self, pids: Sequence[PID]) -> Matrix:
        """Points x loops x (kp, ki, kd, tf)."""
        return np.stack([pid.gains_at(self.place(pid)) for pid in pids], axis=1)

    def controllers(self, gains: Matrix, cases: Indices) -> Response:
        """Cases x frequencies x loops."""
        return controller_response(gains[self.points[cases]], self.s).swapaxes(1, 2) * self._filters

    @cached_property
    def _filters(self) -> Response:
        return np.column_stack(
            [filter_response(notch, self.omega, self.groups[0].dt) for notch in self.notches]
        )

    def _feedback(self, gains: Matrix) -> Diagonal:
        return Diagonal([Gains(*one) for one in zip(gains.swapaxes(0, 1), self.notches, strict=True)])

    def clearances(self, gains: Matrix, cases: Indices) -> Matrix:
        """Cases x frequencies x loops: 1 / Ms on a draw, and the less of that and 1 / Mt on the model."""
        plant, controllers = self.response[cases], self.controllers(gains, cases)
        closed, drawn = sensitivity(plant, controllers), (cases >= len(self.levels))[:, None, None]
        own, blur = np.einsum("...ii->...i", closed), self._blur * drawn[..., None]
        spread = product(
            product(np.abs(closed), blur * np.abs(plant)), np.abs(controllers[..., None] * closed)
        )
        trusted = self.omega[:, None] * max(group.delays[-1] for group in self.groups) <= KNOWN_PHASE
        together = (
            distance(1 / own - 1, trusted, 1e-300 * drawn)
            - np.einsum("...ii->...i", spread) / np.abs(own) ** 2
        )
        alone = np.einsum("...ii->...i", plant) * controllers
        return np.minimum(together, distance(alone, trusted, np.einsum("...ii->...i", blur) + 1e-300 * drawn))

    def stable(self, gains: Matrix, cases: Indices) -> Mask:
        """With all loops closed."""
        starts, found = np.cumsum([0, *map(len, self.groups)]), np.zeros(len(cases), dtype=bool)
        for group, start in zip(self.groups, starts, strict=False):
            if (inside := (cases >= start) & (cases < start + len(group))).any():
                found[inside] = stable(
                    group[cases[inside] - start], self._feedback(gains[self.points[cases[inside]]])
                )
        return found

    def margins(self, pids: Sequence[PID]) -> Margins:
        """The worst of any loop on the model, while all are closed."""
        return margins(
            self.groups[0], self._feedback(self.gains(pids)), self.omega, self.response[: len(self.levels)]
        )

    def credible(self, gains: Matrix) -> tuple[Indices, Matrix]:
        """The cases of all but the draws that suit the gains least, and each loop's clearance on them."""
        cases = np.arange(len(self.levels), len(self.points))
        room = self.clearances(gains, cases).min(axis=1)
        room = np.where(self.stable(gains, cases)[:, None], room, -1 - np.abs(room))
        worst = room.min(axis=1).reshape(-1, self.drawn).min(axis=1)
        kept = np.argsort(worst, kind="stable")[len(worst) - math.ceil(CREDIBLE * len(worst)) :]
        rows = (kept[:, None] * self.drawn + np.arange(self.drawn)).ravel()
        return cases[rows], room[rows]

    def ms_95(self, pids: Sequence[PID]) -> Vector:
        with np.errstate(divide="ignore"):
            return 1 / self.credible(self.gains(pids))[1].min(axis=0).clip(0)


def _place(model: Model, pid: PID, levels: Matrix) -> Vector:
    (source,), (target,) = wired(model, pid.wiring)
    return places_of(model, source, target, levels)[:, pid.source]


def check_together(model: object, pids: Sequence[PID]) -> None:
    """Refuse to export loops on one plant that lose their margins when they all run."""
    advice = "Tune them together, with design, tune_loops or a tune of all loops, or export one of them."
    if not isinstance(model, Model):
        for one in pids:
            others = [pid for pid in pids if pid is not one and one.tuned_on and pid.tuned_on == one.tuned_on]
            if any(not one.group or pid.group != one.group for pid in others):
                raise ExportError(
                    f"These loops share a plant, but were tuned apart. Give their model too. {advice}"
                )
        return
    if len(pids) < 2:
        return
    moved = [pid.input.name for pid in pids]
    hold = {
        name: value for pid in pids for name, value in pid.held.items() if name not in (*moved, *pid.anywhere)
    }
    try:
        together = Together.of(model, pids, hold)
    except TuningError as error:
        raise ExportError(str(error)) from None
    gains, cases = together.gains(pids), np.arange(len(together.levels))
    if not together.stable(gains, cases).all():
        raise ExportError(f"The loops are unstable when they all run. {advice}")
    plant, controllers = together.response[cases], together.controllers(gains, cases)
    alone = 1 / np.abs(1 + np.einsum("...ii->...i", plant) * controllers).min(axis=(0, 1))
    closed = np.abs(np.einsum("...ii->...i", sensitivity(plant, controllers))).max(axis=(0, 1))
    for pid, apart, nominal, credible in zip(pids, alone, closed, together.ms_95(pids), strict=True):
        claimed, found = (pid.ms_95, credible) if pid.ms_95 else (max(apart, PLAIN_MS / INTERACTION), nominal)
        if found > INTERACTION * claimed:
            raise ExportError(
                f"The loops fight: when they all run, the Ms of {pid.output.name} may be {found:.3g}, against "
                f"{pid.ms_95 or apart:.3g} alone. {advice}"
            )
