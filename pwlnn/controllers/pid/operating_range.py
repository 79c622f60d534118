"""The set points that a model can be tuned for, or the reason why it cannot."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pwlnn.arrays import Mask, Matrix, Vector
from pwlnn.errors import TuningError
from pwlnn.models.arx import neuron_states, resting
from pwlnn.models.equilibria import in_data
from pwlnn.models.levels import sampled_levels
from pwlnn.models.loop import Loop
from pwlnn.models.process import Processes, from_arx
from pwlnn.models.spread import CREDIBLE, SURROUNDINGS, alternative_tangents, mean_tangents
from pwlnn.models.static_curve import StaticCurve
from pwlnn.results import spelled
from pwlnn.signals.data import runs

PROBES = 49
HEADROOM = 0.03
"""By default, set points leave the actuator this share of its range to fight disturbances with."""
THIN = 0.02
"""By default, this share of the data lies beyond each end of the set points."""
STRETCH = 1 / 3
"""A local model that is tuned for may rest this share of the region's width beyond it."""
NARROW = 0.25
"""The default set points are those where the log came near to resting, unless they span less than this share."""
LEAST_CERTAIN = 0.25
"""The gain's sign must be certain over at least this share of the set points that the data has."""
SLIVER = 0.01
"""A linear region that is narrower than this share of the set points is too small to matter to a loop."""
STRAY = 0.02
"""An output that reverses by less than this share of its travel is taken to be flat there."""


@dataclass(frozen=True, eq=False)
class OperatingRange:
    """The segments `usable` of a static curve, on which the loop's gain has the sign `sign`."""

    curve: StaticCurve
    usable: Mask
    sign: float

    def levels(self, y: Vector) -> Matrix:
        """The equilibrium at each output `y`, or NaN where there is none."""
        ends, first, last = self.curve.y[self.usable], *(e[self.usable] for e in self._ends)
        if not len(ends):
            return np.full((len(y), first.shape[1]), np.nan)
        share = (y[:, None] - ends[:, 0]) / (ends[:, 1] - ends[:, 0])
        index = np.argmin(np.abs(share - 0.5), axis=1)
        share = share[np.arange(len(y)), index, None]
        return np.where(
            np.abs(share - 0.5) <= 0.5 + 1e-6, first[index] + share * (last - first)[index], np.nan
        )

    @property
    def _ends(self) -> tuple[Matrix, Matrix]:
        return self.curve.equilibria.first, self.curve.equilibria.last

    def region_edges(self, setpoints: tuple[float, float]) -> tuple[Matrix, Vector]:
        """Both ends of each linear region but the slivers: levels inside the region, and the output."""
        model, middle = self.curve.loop.model, self.curve.equilibria.middle[self.usable]
        states, y = (
            neuron_states(model.equation, resting(model.lags, middle)),
            self.curve.y[self.usable].clip(*setpoints),
        )
        if states is None:
            return middle[:0], y[:0, 0]
        starts = np.flatnonzero(np.append(True, np.diff(states, axis=0).any(axis=1)))
        ends = np.array(
            [np.minimum.reduceat(y.min(axis=1), starts), np.maximum.reduceat(y.max(axis=1), starts)]
        )
        wide = ends[1] - ends[0] > SLIVER * (setpoints[1] - setpoints[0])
        return np.tile(middle[starts[wide]], (2, 1)), ends[:, wide].ravel()

    def certain(self, y: Vector) -> Mask:
        """Whether the model and its credible alternatives agree on the gain's sign there."""
        levels, loop = self.levels(y), self.curve.loop
        agreed = np.isfinite(levels[:, 0])
        if len(known := levels[agreed]):
            signs = [mean_processes(loop, known).direction]
            signs += [
                from_arx(*other, 1.0, loop.input, loop.output).direction
                for other in alternative_tangents(loop.model, known)
            ]
            right = np.concatenate(signs).reshape(-1, len(known)) == self.sign
            agreed[agreed] = right[0] & (right.mean(axis=0) >= CREDIBLE)
        return agreed

    def passed_through(self, y: Vector) -> tuple[str, ...]:
        """A warning about the outermost of the set points `y` at which the log never rested, if there is one."""
        thin = y[np.isnan(replace(self, usable=self.usable & self.curve.supported).levels(y)[:, 0])]
        if not len(thin):
            return ()
        value = thin[np.argmax(np.abs(thin - y.mean()))]
        return (
            f"The log passes through {self.curve.loop.sensor.name} = {value:.4g}, but never comes near to resting "
            "there, so the model extrapolates. Try the loop with care there, or log the plant while it dwells there.",
        )


def evenly(ends: Vector | tuple[float, float], count: int) -> Vector:
    return np.linspace(ends[0], ends[-1], count, dtype=np.float64)


def mean_processes(loop: Loop, levels: Matrix) -> Processes:
    """The loop, averaged around each row of `levels`."""
    model = loop.model
    return from_arx(
        model.lags, mean_tangents(model, model.equation, levels), model.dt, loop.input, loop.output
    )


def choose_range(
    curve: StaticCurve, setpoints: tuple[float, float] | None, limits: tuple[float, float]
) -> tuple[OperatingRange, tuple[float, float]]:
    """Check the user's set points, or find the widest range that the data supports."""
    sensor = curve.loop.sensor
    if setpoints is None:
        with suppress(TuningError):
            operating, chosen = _choose(curve, None, limits, rested=True)
            if chosen[1] - chosen[0] >= NARROW * (sensor.high - sensor.low):
                return operating, chosen
    return _choose(curve, setpoints, limits, rested=False)


def _choose(
    curve: StaticCurve, setpoints: tuple[float, float] | None, limits: tuple[float, float], rested: bool
) -> tuple[OperatingRange, tuple[float, float]]:
    loop, u, y = curve.loop, curve.u, curve.y
    sensor, actuator = loop.sensor, loop.actuator
    if setpoints and not sensor.low <= setpoints[0] < setpoints[1] <= sensor.high:
        raise TuningError(
            f"The set points {_span(setpoints)} reach outside the data, where {sensor.name} spans "
            f"{_span((sensor.low, sensor.high))}. Give a `setpoints=` within that, or log the plant further out."
        )
    moving = curve.equilibria.real & (y[:, 0] != y[:, 1]) & ~curve.saturated
    known = moving & ~curve.phantom & (y.max(axis=1) >= sensor.low) & (y.min(axis=1) <= sensor.high)
    known &= in_data(loop.model, curve.equilibria.middle) if rested else True
    if not known.any():
        raise TuningError(
            f"{actuator.name} hardly moves {sensor.name}: within its data, the model has no equilibrium that depends "
            f"on it. Choose another input, or log the plant while {actuator.name} dwells at several levels."
        )
    if np.ptp(y[moving]) < 2 * sensor.noise:
        raise TuningError(
            f"{actuator.name} hardly moves {sensor.name}: by {np.ptp(y[moving]):.3g} over its whole range, beside "
            f"a sensor noise of {sensor.noise:.3g}. Choose another input, or log larger steps of this one."
        )
    reached = known & (u.max(axis=1) >= limits[0]) & (u.min(axis=1) <= limits[1])
    if not reached.any():
        raise TuningError(
            f"No set point is within the actuator's reach: the data has equilibria for {actuator.name} from "
            f"{_span(u[known])}, and the limits are {_span(limits)}. Check `limits=`."
        )
    wanted = (
        reached
        if setpoints is None
        else reached & (y.max(axis=1) >= setpoints[0]) & (y.min(axis=1) <= setpoints[1])
    )
    signs = mean_processes(loop, curve.equilibria.middle).direction
    sign = _one_sign(curve, signs, wanted if wanted.any() else reached)
    operating = OperatingRange(curve, reached & (signs == sign), sign)
    if setpoints is None:
        return operating, _widest(operating, limits)
    _check_reach(operating, OperatingRange(curve, moving & (signs == sign), sign), setpoints, limits)
    return operating, setpoints


def _one_sign(curve: StaticCurve, signs: Vector, wanted: Mask) -> float:
    loop = curve.loop
    lengths = np.abs(np.diff(curve.y)[:, 0])
    rising, falling = (wanted & (signs == sign) for sign in (1, -1))
    if min(lengths[rising].sum(), lengths[falling].sum()) > STRAY * lengths[wanted].sum():
        raise TuningError(
            f"The gain changes sign: {loop.sensor.name} rises with {loop.actuator.name} for "
            f"{loop.actuator.name} within {_span(curve.u[rising])}, and falls within "
            f"{_span(curve.u[falling])}. No PID suits both. Give `limits=` that keep the input on one side."
        )
    return 1.0 if lengths[rising].sum() >= lengths[falling].sum() else -1.0


def _widest(operating: OperatingRange, limits: tuple[float, float]) -> tuple[float, float]:
    curve, loop = operating.curve, operating.curve.loop
    if not operating.usable.any():
        raise _uncertain(curve, "anywhere in the data")
    thick = np.quantile(sampled_levels(loop.model)[:, loop.output], [THIN, 1 - THIN])
    # A set point next to a saturation would leave no room for overshoot.
    clamps = np.array([loop.model.equation.low, loop.model.equation.high])[:, loop.output]
    thick = np.clip(
        thick, *(clamps + np.array([1, -1]) * SURROUNDINGS * (loop.sensor.high - loop.sensor.low))
    )
    ends = curve.y[operating.usable]
    y = evenly(np.clip(thick, ends.min(), ends.max()), PROBES)
    u, room = operating.levels(y)[:, loop.drive], HEADROOM * (limits[1] - limits[0])
    roomy = (u >= limits[0] + room) & (u <= limits[1] - room)
    if roomy.sum() < LEAST_CERTAIN * PROBES:  # A strong heater may hold all of its log at a trickle.
        roomy = (u >= limits[0]) & (u <= limits[1])
    if y[0] == y[-1] or roomy.sum() < 3:
        raise TuningError(
            f"No set point in the data leaves {loop.actuator.name} room to move within its limits, "
            f"{_span(limits)}. Give wider `limits=`, or log the plant while it dwells at inputs within them."
        )
    best = max(runs(roomy & operating.certain(y)), key=lambda run: run.stop - run.start, default=slice(0, 0))
    if best.stop - best.start < LEAST_CERTAIN * roomy.sum() + 1:
        raise _uncertain(curve, "over most of the data")
    low, high = y[best][[0, -1]]
    # Round numbers, inward.
    digits = 2 - int(np.floor(np.log10((high - low) * 3)))
    return round(float(low + 0.5 * 10.0**-digits), digits), round(float(high - 0.5 * 10.0**-digits), digits)


def _check_reach(
    operating: OperatingRange,
    anywhere: OperatingRange,
    setpoints: tuple[float, float],
    limits: tuple[float, float],
) -> None:
    curve, loop = operating.curve, operating.curve.loop
    y, name = evenly(setpoints, PROBES), loop.sensor.name
    u, needed = (one.levels(y)[:, loop.drive] for one in (operating, anywhere))
    held = (u >= limits[0]) & (u <= limits[1])
    if not held.all():
        fix = (
            f"Give a `setpoints=` within {_span(y[held])}"
            if held.sum() > 1
            else "Leave `setpoints=` out to see what it covers"
        )
        worst = np.argmax(~held * (1 + np.abs(y - y.mean())))
        logged = (loop.actuator.low, loop.actuator.high)
        if limits != logged and (needed[worst] < limits[0] or needed[worst] > limits[1]):
            raise TuningError(
                f"{name} = {y[worst]:.4g} is out of the actuator's reach: it needs {loop.actuator.name} = "
                f"{needed[worst]:.4g}, and the limits are {_span(limits)}. {fix}, or wider `limits=`."
            )
        raise TuningError(
            f"{name} = {y[worst]:.4g} is outside the data: the log never comes near to resting there, with "
            f"{loop.actuator.name} in {_span(logged)}. {fix}, or log the plant while it dwells there."
        )
    doubtful = y[~operating.certain(y)]
    if len(doubtful):
        raise _uncertain(curve, f"for {name} within {_span(doubtful)}")


def _uncertain(curve: StaticCurve, where: str) -> TuningError:
    actuator, sensor = curve.loop.actuator.name, curve.loop.sensor.name
    return TuningError(
        f"The sign of the gain is uncertain {where}: of the models that fit equally well, some have "
        f"{sensor} rise with {actuator} and some have it fall. Log larger and longer steps of {actuator} "
        "there, or give a `setpoints=`."
    )


def _span(values: Matrix | tuple[float, float]) -> str:
    return " to ".join(spelled([np.min(values), np.max(values)]))
