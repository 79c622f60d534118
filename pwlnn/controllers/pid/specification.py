"""The linear processes that a controller must hold, and the signals that its gains could follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.pid.criteria import OWN_FILTER, Cases, Criteria, spaced
from pwlnn.controllers.pid.draws import Draws
from pwlnn.controllers.pid.law import ON_ACTUATOR, ON_MEASUREMENT, PID
from pwlnn.controllers.pid.notch import Notch
from pwlnn.controllers.pid.operating_range import (
    evenly,
)
from pwlnn.errors import OptionError
from pwlnn.models.static_curve import StaticCurve

POINTS = 49
"""Operating points at which the bounds are held. Knots fall on them, with at least seven more between."""
COMPARED = 40
SHIFT = 0.15
"""An unmeasured load may move the actuator by this share of its range. If it enters before the actuator's curve, gains
that follow the actuator are off by as much, so they must hold there too, with a looser bound."""
LOOSE = 1.3
"""On the credible draws, Ms may be this many times the bound."""


@dataclass(frozen=True, eq=False)
class Specification:
    """`own` are the likeliest plant's local models, the nominal ones first, and `draws` those that it may also have.

    `blank` is the controller but for its gains. `curve` is there if the plant is a whole model, and so are
    the `levels` at which it rests at the lowest, the middle and the highest set point.
    """

    own: tuple[Cases, ...]
    draws: Draws | None
    blank: PID
    noise: float = 0.0
    noise_gain: float | None = None
    curve: StaticCurve | None = None
    notes: tuple[str, ...] = ()
    levels: Matrix | None = None
    rests: Matrix | None = None
    """All the levels at which a model's loop must hold. With other inputs, they are those of `own[-1]`."""
    shifted: tuple[Cases, ...] = ()
    unfiltered: "Specification | None" = None
    """Where `blank` has a notch, the cases are seen through it, and this is the specification without."""

    @property
    def varies(self) -> bool:
        """Whether the likeliest plant differs between set points, so that a schedule might pay."""
        return len(self.own[0].at) > 2

    @property
    def _widest(self) -> Cases:
        """The mean local models at all the `rests`."""
        return self.own[-1] if self.has_other_inputs else self.own[0]

    @property
    def has_other_inputs(self) -> bool:
        return self.varies and self.rests is not None and len(self.rests) > POINTS

    @property
    def sources(self) -> list[int]:
        """The signals that a schedule could follow, numbered as `PID.source` does."""
        if (places := self._widest.places) is None or not self.varies:
            return [ON_MEASUREMENT]
        return np.flatnonzero(np.ptp(places, axis=0) > 1e-6 * np.abs(places).max(axis=0)).tolist()

    def on(self, source: int) -> "Specification":
        """The same specification, for a schedule on another signal than the measurement."""
        if source == self.blank.source or not self.varies:
            return self
        own, widest = tuple(case.on(source) for case in self.own), self._widest.on(source)
        if self.has_other_inputs:
            assert widest.places is not None
            # Near each of some even values of the signal, the rest at which the others are most usual.
            shares = (widest.places - np.median(widest.places, axis=0)) / (
                np.ptp(widest.places, axis=0) + 1e-300
            )
            apart = np.abs(evenly(np.sort(shares[:, source]), POINTS // 2)[:, None] - shares[:, source])
            chosen = np.unique(
                np.argmin(10 * apart + np.abs(np.delete(shares, source, 1)).mean(axis=1), axis=1)
            )
            own = (widest[chosen[np.argsort(widest.at[chosen])]], *own[1:])
        else:
            own = (widest[np.argsort(widest.at)], *own[1:])
        shifts = np.array([-1, 1] if source == ON_ACTUATOR else []) * SHIFT * np.ptp(widest.at)
        name = (self.blank.output, self.blank.input, *self.blank.disturbances)[source].name
        return replace(
            self, own=own, draws=self.draws and self.draws.on(source),
            blank=replace(self.blank, schedule_on=name if source else None),
            shifted=tuple(replace(own[0], at=own[0].at + shift) for shift in shifts),
        )  # fmt: skip

    def source_named(self, name: str) -> int:
        signals = (self.blank.output, self.blank.input, *self.blank.disturbances)
        source = next(
            (i for i, one in enumerate(signals) if str(name).strip() in (one.name, one.label)), None
        )
        if source is None:
            raise OptionError(
                f'Cannot schedule on "{name}". Choose from {", ".join(one.name for one in signals)}. '
                "Another input must be read from the log among the `disturbances=`."
            )
        if self.varies and source not in self.sources:
            raise OptionError(f"{name} is the same wherever this loop rests. Leave `schedule_on=` out.")
        return source

    def behind(self, notch: Notch) -> "Specification":
        def each(cases: tuple[Cases, ...]) -> tuple[Cases, ...]:
            return tuple(case.behind(notch) for case in cases)

        return replace(
            self, own=each(self.own), shifted=each(self.shifted), blank=replace(self.blank, notch=notch),
            draws=self.draws and replace(self.draws, groups=each(self.draws.groups)), unfiltered=self,
        )  # fmt: skip

    def following(self, pid: PID) -> "Specification":
        """The same specification, with the notch of `pid`, and on the signal that it is scheduled on."""
        if pid.notch != self.blank.notch:
            plain = self.unfiltered or self
            return (plain.behind(pid.notch) if pid.notch else plain).following(pid)
        return (
            self.on(self.source_named(pid.schedule_signal.name) if pid.source else 0) if pid.knots else self
        )

    def mean_load_iae(self, knots: Vector, gains: Matrix) -> float:
        """Over the same rests, whatever the schedule follows."""
        return Criteria(self._widest[spaced(len(self._widest.at), COMPARED)], costed=COMPARED).load_iae(
            knots, gains
        )

    def criteria(self, bound: float, held: Sequence[int] = (), slow: bool = False) -> Criteria:
        """With the `bound` on the likeliest plant, and a looser one on the draws `held`."""
        own = [replace(case, bound=bound) for case in self.own]
        others = (
            [replace(case, bound=LOOSE * bound) for case in self.draws.cases(np.array(held))]
            if self.draws
            else []
        )
        others += [replace(case, bound=LOOSE**2 * bound) for case in self.shifted]
        filters = self.blank.block.block.filter(self.blank.dt) if self.blank.block else OWN_FILTER
        return Criteria(own[0], own[1:] + others, self.noise_gain, filters, slow)

    def ms_95(self, pid: PID) -> float | None:
        return float(self.draws.peaks(pid).max()) if self.draws else None

    def controller(self, knots: Vector, gains: Matrix, **fields: Any) -> PID:
        kp, ki, kd, tf = gains.T
        fields |= {} if len(knots) > 1 else {"schedule_on": None}
        if fields.get("schedule_on", self.blank.schedule_on) in (None, self.blank.input.name):
            fields["disturbances"] = ()  # Until it has feedforward, it reads none.
        return replace(
            self.blank, kp=kp, ki=ki, kd=kd, tf=tf, knots=tuple(knots) * (len(knots) > 1), **fields
        )
