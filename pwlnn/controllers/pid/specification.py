"""What one loop is tuned for: the linear processes that it must hold, and the signals that its gains could follow."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.margins import frequencies
from pwlnn.controllers.pid.cases import Cases, spaced
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.draws import LOOSE, Draws
from pwlnn.controllers.pid.law import ON_ACTUATOR, ON_MEASUREMENT
from pwlnn.controllers.pid.operating_range import evenly
from pwlnn.controllers.pid.rests import SHIFT
from pwlnn.errors import OptionError
from pwlnn.models.static_curve import StaticCurve

KNOTS, POINTS = 7, 25
"""The bounds are held at so many operating points. A schedule's knots fall on them."""
COMPARED = 40


@dataclass(frozen=True, eq=False)
class Specification:
    """`own` are the likeliest plant's local models, first those along the set points, and `draws` those that it may
    also have. `noise` is the sensor's standard deviation, and `most_noise` what that may cause in the input.

    `blank` is the controller but for its gains. `curve` is there if the plant is a whole model, and so are
    the `levels` at which it rests at the lowest, the middle and the highest set point.
    """

    own: tuple[Cases, ...]
    draws: Draws | None
    omega: Vector
    blank: PID
    noise: float = 0.0
    most_noise: float = math.inf
    curve: StaticCurve | None = None
    notes: tuple[str, ...] = ()
    levels: Matrix | None = None
    rests: Matrix | None = None
    """All the levels at which a model's loop must hold. With other inputs, they are those of `own[-1]`."""

    @property
    def sign(self) -> float:
        return float(self.own[0].processes.direction[0])

    @property
    def noise_gain(self) -> float:
        return self.most_noise / self.noise if self.noise else math.inf

    @property
    def varies(self) -> bool:
        """Whether the likeliest plant differs between set points, so that a schedule might pay."""
        return len(self.own[0]) > 2

    @property
    def has_other_inputs(self) -> bool:
        return self.varies and self.rests is not None and len(self.rests) > POINTS

    @property
    def _widest(self) -> Cases:
        """The mean local models at all the `rests`."""
        return self.own[-1] if self.has_other_inputs else self.own[0]

    @property
    def sources(self) -> list[int]:
        """The signals that a schedule could follow, numbered as `PID.source` does."""
        places = self._widest.places[:, 0]
        moving = np.ptp(places, axis=0) > 1e-6 * np.abs(places).max(axis=0)
        return np.flatnonzero(moving).tolist() if self.varies else [ON_MEASUREMENT]

    def on(self, name: str) -> "Specification":
        """The same, for a schedule on this signal."""
        signals = self.blank.sources
        source = next(
            (i for i, one in enumerate(signals) if str(name).strip() in (one.name, one.label)), None
        )
        if source is None:
            raise OptionError(
                f'Cannot schedule on "{name}". Choose from {", ".join(one.name for one in signals)}. '
                "Another input must be read from the log among the `disturbances=`."
            )
        if not self.varies:
            return self
        if source not in self.sources:
            raise OptionError(f"{name} is the same wherever this loop rests. Leave `schedule_on=` out.")
        return replace(self, blank=replace(self.blank, schedule_on=signals[source].name if source else None))

    @cached_property
    def nominal(self) -> Cases:
        """The mean local models in order along the signal that the gains follow."""
        source, widest = self.blank.source, self._widest
        if source == ON_MEASUREMENT:
            return self.own[0]
        places, chosen = widest.places[:, 0], np.arange(len(widest))
        if self.has_other_inputs:
            # Near each of some even values of the signal, the rest at which the others are most usual.
            shares = (places - np.median(places, axis=0)) / (np.ptp(places, axis=0) + 1e-300)
            apart = np.abs(evenly(np.sort(shares[:, source]), POINTS)[:, None] - shares[:, source])
            unusual = np.abs(np.delete(shares, source, 1)).mean(axis=1)
            chosen = np.unique(np.argmin(10 * apart + unusual, axis=1))
        return widest[chosen[np.argsort(places[chosen, source])]]

    def criteria(self, bound: float, held: list[int] | None = None, slow: bool = False) -> Criteria:
        """With the `bound` on the likeliest plant, and a looser one on the draws `held`.

        A `slow` loop may be far slower than the plant allows.
        """
        cases = [replace(some, bound=bound) for some in (self.nominal, *self.own[1:])]
        if self.blank.source == ON_ACTUATOR:
            places = self.nominal.places
            shift = SHIFT * np.ptp(self._widest.at(self.blank)) * np.eye(places.shape[2])[ON_ACTUATOR]
            cases += [
                Cases(self.nominal.processes, places + way * shift, LOOSE**2 * bound) for way in (-1, 1)
            ]
        cases += self.draws.cases(held, bound) if self.draws and held else []
        omega = frequencies(self.nominal.processes, 3 * len(self.omega) // 2, slow) if slow else self.omega
        return Criteria(cases, omega, self.noise, self.most_noise)

    def mean_load_iae(self, pid: PID) -> float:
        """Over the same rests, whatever the schedule follows."""
        rests = self._widest[spaced(len(self._widest), COMPARED)]
        return Criteria([rests], self.omega, costed=COMPARED).load_iae(pid)

    def ms_95(self, pid: PID) -> float | None:
        return float(self.draws.peaks(pid).max()) if self.draws else None

    def blank_of(self, scheduled: bool) -> PID:
        """`blank`, with knots or without. Until it has feedforward, it reads no disturbance that it does not follow."""
        if not scheduled:
            return replace(self.blank, schedule_on=None, disturbances=())
        reads = self.blank.disturbances * (self.blank.source > ON_ACTUATOR)
        knots = tuple(evenly(self.nominal.at(self.blank), KNOTS))
        return replace(self.blank, knots=knots, disturbances=reads)


def grid_for(nominal: Cases, drawn: bool) -> Vector:
    """The more cases, the fewer frequencies: their product sets the work."""
    return frequencies(nominal.processes, 200 if len(nominal) > 2 else 400 if drawn else 800)
