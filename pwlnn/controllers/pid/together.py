"""PID loops around one model, with all of them closed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.frequency import diagonal
from pwlnn.controllers.margins import Margins, frequencies, margins
from pwlnn.controllers.multiloop import Multiloop
from pwlnn.controllers.pid.cases import Cases
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.draws import Draws
from pwlnn.controllers.pid.rests import blur_of, places_of, rest_points, varied_rows
from pwlnn.errors import ExportError, TuningError
from pwlnn.models.lags import Lags
from pwlnn.models.loop import wired
from pwlnn.models.model import Model
from pwlnn.models.process import Processes, from_arx
from pwlnn.models.spread import mean_tangents, sound_tangents

POINTS, DRAWN_POINTS, FREQUENCIES = 40, 6, 180
INTERACTION = 1.15
"""Loops that were tuned apart may raise each other's Ms by this factor."""
PLAIN_MS = 2.0
"""Loops that claim no Ms may reach this together."""


@dataclass(frozen=True, eq=False)
class Together:
    """The model's `own` cases at the rests `levels`, the most central first, and its `draws` at the first few."""

    model: Model
    sources: list[int]
    targets: list[int]
    levels: Matrix
    own: Cases
    draws: Draws

    @classmethod
    def of(cls, model: Model, pids: Sequence[PID], hold: Mapping[str, float]) -> "Together":
        loops = Multiloop(tuple(pids))
        sources, targets = wired(model, loops.wiring)
        levels = rest_points(model, sources, targets, loops.wiring.setpoints, loops.wiring.limits, hold)
        if not len(levels):
            raise TuningError(
                "Within its data and the limits, the plant cannot rest at the set points of all loops at once. "
                "Check `setpoints=` and `limits=`."
            )

        def processes(lags: Lags, coefficients: Matrix) -> Processes:
            return from_arx(lags, coefficients, model.dt, sources, targets).sampled(loops.dt)

        places = np.hstack([places_of(model, *pair, levels) for pair in zip(sources, targets, strict=True)])
        own = Cases(processes(model.lags, mean_tangents(model, model.equation, levels)), places)
        knotted = [own.at(pid, i) for i, pid in enumerate(pids) if pid.knots]
        chosen = varied_rows(model, own.processes, levels, knotted, POINTS)
        drawn, blur = chosen[:DRAWN_POINTS], blur_of(model, sources, targets)
        others = [processes(*other) for other in sound_tangents(model, levels[drawn])]
        groups = tuple(
            Cases(some, np.tile(places[drawn], (len(some) // len(drawn), 1, 1)), blur=blur)
            for some in others or [own.processes[drawn]]
        )
        draws = Draws(groups, len(drawn), frequencies(own.processes[chosen], FREQUENCIES))
        return cls(model, sources, targets, levels[chosen], own[chosen], draws)

    @property
    def omega(self) -> Vector:
        return self.draws.omega

    def cases(self, bound: float, held: list[int]) -> list[Cases]:
        return [replace(self.own, bound=bound), *self.draws.cases(held, bound)]

    def margins(self, pids: Sequence[PID]) -> Margins:
        """The worst of any loop on the model."""
        return margins(self.own.processes, self.own.feedback(*pids), self.omega)

    def ms_95(self, pids: Sequence[PID]) -> Vector:
        return self.draws.credible(*pids)[1].max(axis=1)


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
    criteria = Criteria([together.own], together.omega)
    if not criteria.stable(*pids):
        raise ExportError(f"The loops are unstable when they all run. {advice}")
    gains = diagonal(criteria.response) * criteria.controllers(*pids), criteria.loops(*pids)
    alone, closed = 1 / np.abs(1 + np.array(gains)).min(axis=(2, 3))
    for pid, apart, nominal, credible in zip(pids, alone, closed, together.ms_95(pids), strict=True):
        claimed, found = (pid.ms_95, credible) if pid.ms_95 else (max(apart, PLAIN_MS / INTERACTION), nominal)
        if found > INTERACTION * claimed:
            raise ExportError(
                f"The loops fight: when they all run, the Ms of {pid.output.name} may be {found:.3g}, against "
                f"{pid.ms_95 or apart:.3g} alone. {advice}"
            )
