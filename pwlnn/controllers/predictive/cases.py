"""The linear plants that a predictive controller must hold, and how near a law comes to their bounds.

Each loop is opened in turn, at its sensor and at its actuator, with all the others closed. The peaks of the
diagonals of S = (I + P C)^-1 and I - S are Ms and Mt, and likewise with C P, which gets a looser bound. A loop is
stable if its characteristic polynomial winds as that of the controller's own model does.

On the draws, |S| is divided by 1 - e, where e is the loop's gain through what is unmodelled. For one loop that is
the worst case. For several, an output's paths add as independent errors do.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pwlnn.arrays import Indices, Matrix, Response, Vector
from pwlnn.controllers.frequency import Transients, inverse, product, unit
from pwlnn.controllers.margins import frequencies
from pwlnn.controllers.pid.draws import LOOSE
from pwlnn.controllers.predictive.linear import Locals, transfer
from pwlnn.controllers.predictive.operating_points import FAINT, POINTS, slow_gains, slow_rate, strengths
from pwlnn.controllers.predictive.predictor import Predictor
from pwlnn.models.equation import Equation
from pwlnn.models.levels import most_varied
from pwlnn.models.process import from_arx
from pwlnn.models.spread import CREDIBLE, mean_tangents, rings_up

FREQUENCIES, BANDS = 120, 12
LOAD = 0.15
"""A load of this share of an input's range may put the plant elsewhere on its curves than the model is."""
STRAIN = 2.0
"""There, and with one more sample of dead time, Ms and Mt may be this many times the bound."""
FAINTEST = 0.1
"""|S| counts as at least this against what is unmodelled, which must not unsettle the integral action either."""
UNSTABLE = 100.0
"""The peak that an unstable loop counts as."""
NOMINAL, STRAINED = -1, -2


@dataclass(frozen=True, eq=False)
class Cases:
    """Plants, each under the law at one `point`. `origin` is the number of a draw, `NOMINAL` or `STRAINED`.

    `response` is outputs x actuators x cases x frequencies, and `poles` is the determinant of its denominator.
    """

    response: Response
    poles: Response
    point: Indices
    origin: Indices

    def __getitem__(self, chosen: Any) -> "Cases":
        return Cases(self.response[:, :, chosen], self.poles[chosen], self.point[chosen], self.origin[chosen])

    @classmethod
    def joined(cls, several: list["Cases"]) -> "Cases":
        parts = ([getattr(one, field.name) for one in several] for field in fields(cls))
        return cls(*(np.concatenate(part, axis=2 * (part[0].ndim == 4)) for part in parts))

    def bounds(self, ms: float) -> Vector:
        return np.select([self.origin == NOMINAL, self.origin == STRAINED], [ms, STRAIN * ms], LOOSE * ms)


@dataclass(frozen=True, eq=False)
class Peaks:
    """For each case: Ms, and in each band of frequencies the greatest of Ms and Mt at sensors and actuators.

    The rest is for the nominal cases: the geometric mean of the weighted IAE after a step at each input, and the
    standard deviation that the sensors' noise causes in each actuator, at worst.
    """

    ms: Vector
    bands: Matrix
    loads: float
    noise: Vector

    @property
    def worst(self) -> Vector:
        return self.bands.max(axis=1)


class Family:
    """The `points` that stand for all these `levels`, the law's own models there, and the plant's `cases`."""

    def __init__(self, predictor: Predictor, levels: Matrix, weights: Vector, noise: Vector) -> None:
        model, outputs, moved = predictor.model, predictor.outputs, len(predictor.moved)
        self.predictor, self.weights, self.noise = predictor, weights, noise / predictor.span[:outputs]
        own = predictor.tangents(levels)
        self._rate = slow_rate(predictor, own)
        middle = from_arx(
            model.lags, mean_tangents(model, model.equation, levels[:1]), 1.0, predictor.moved, range(outputs)
        )
        rates = frequencies(middle, FREQUENCIES - 8)
        self.rates = np.append(np.geomspace(min(1e-6, rates[0] / 10), rates[0], 8, endpoint=False), rates)
        self._transients = Transients(self.rates, 1.0)
        self._widths = self._transients.widths * (self._transients.times <= 2 * model.region.rows)

        self._unmodelled = np.zeros((outputs, moved, 1, len(self.rates)))
        for o, i in np.ndindex(outputs, moved) if model.unmodelled else ():
            self._unmodelled[o, i] = model.unmodelled.at(self.rates / model.dt, o, predictor.moved[i])  # type: ignore[union-attr]

        # The points are where the local models differ most, and where a load would mislead the law most.
        probes = transfer(predictor, predictor.terms, own, np.geomspace(1 / model.region.rows, 1, 8)[2:])[0]
        features = (probes / np.abs(probes).max(axis=2, keepdims=True).clip(1e-300)).swapaxes(0, 2)
        features = np.log(np.abs(features) + FAINT) + 1j * np.angle(features * features[0].conj())
        chosen, shifted = most_varied(features.reshape(len(levels), -1), POINTS), []
        for place in predictor.places[outputs:][:moved] if len(chosen) > 1 else ():
            signal = model.inputs[place - outputs]
            for sign in (-LOAD, LOAD):
                shifted.append(levels.copy())
                shifted[-1][:, place] = np.clip(
                    levels[:, place] + sign * (signal.high - signal.low), signal.low, signal.high
                )
                strength = self._strengths(self._tangents(model.equation, shifted[-1]), own)
                if strength.max() > 1.2 * strength[chosen].max():
                    chosen.append(int(strength.argmax()))
        self.points, own = levels[chosen], own[chosen]
        self.locals, self.own = Locals(predictor, own), self._cases(model.equation, own, NOMINAL)

        def at(points: Matrix, origin: int) -> Cases:
            coefficients = self._tangents(model.equation, points)
            return self._cases(model.equation, coefficients, origin)[
                self._strengths(coefficients, own) > FAINT
            ]

        nominal = at(self.points, NOMINAL)
        # A fit can hide one sample of dead time in a fast lag.
        late = Cases(
            nominal.response * np.exp(-1j * self.rates),
            nominal.poles,
            nominal.point,
            nominal.origin * 0 + STRAINED,
        )
        drawn = model.alternatives or (model.equation,) * (model.unmodelled is not None)
        others = [(one, mean_tangents(model, one, self.points)) for one in drawn]
        others = [other for other in others if not rings_up(other[0].lags, other[1])] or others
        self.draws = [one for one, _ in others]
        draws = [
            self._cases(one, predictor.scaled(one, coefficients), number)[nominal.point]
            for number, (one, coefficients) in enumerate(others)
        ]
        self.cases = Cases.joined([nominal, late, *(at(one[chosen], STRAINED) for one in shifted), *draws])

    def _tangents(self, equation: Equation, levels: Matrix) -> Matrix:
        return self.predictor.scaled(equation, mean_tangents(self.predictor.model, equation, levels))

    def _strengths(self, coefficients: Matrix, own: Matrix) -> Vector:
        terms, steered = self.predictor.terms, self.weights > 0
        return strengths(
            *(slow_gains(self.predictor, terms, one, self._rate)[:, steered] for one in (coefficients, own))
        )

    def _cases(self, equation: Equation, coefficients: Matrix, origin: int) -> Cases:
        parts = transfer(self.predictor, self.predictor.terms_of(equation)[1], coefficients, self.rates)
        return Cases(*parts, np.arange(len(coefficients)), np.full(len(coefficients), origin))

    def peaks(self, law: Response, cases: Cases) -> Peaks:
        """`law` is the controller's response at each point."""
        one = unit(len(cases.response))
        reference = inverse(one + product(self.own.response, law))[1] * self.own.poles
        law = law[:, :, cases.point]
        sensitivity, determinant = inverse(one + product(cases.response, law))
        effort, at_sensors = product(law, sensitivity), np.einsum("iicf->icf", sensitivity)
        parts = [at_sensors, 1 - at_sensors]
        if len(law) > 1 or len(one) > 1:
            at_actuators = (effort * cases.response.swapaxes(0, 1)).sum(axis=1)
            parts += [at_actuators / LOOSE, (1 - at_actuators) / LOOSE]
        sizes = np.abs(np.concatenate(parts))
        drawn = cases.origin >= 0
        paths = self._unmodelled * np.abs(cases.response[:, :, drawn] * effort[:, :, drawn].swapaxes(0, 1))
        room = np.maximum(1 - np.sqrt((paths**2).sum(axis=1)), FAINTEST / UNSTABLE * 2)
        sizes[: len(one), drawn] = np.minimum(sizes[: len(one), drawn].clip(FAINTEST) / room, UNSTABLE / 2)
        bands = sizes.max(axis=0).reshape(len(cases.point), BANDS, -1).max(axis=2)

        ratio = determinant * cases.poles / reference[cases.point]
        start = np.angle(ratio[:, 0])
        turned = start + np.angle(ratio[:, 1:] * ratio[:, :-1].conj()).sum(axis=1)
        floor = np.where((np.abs(start) < 3) & (np.abs(turned) < 3), 0.0, UNSTABLE)

        own = cases.origin == NOMINAL
        loads = product(sensitivity[:, :, own], cases.response[:, :, own]) / -np.expm1(-1j * self.rates)
        iae = self.weights @ (np.abs(self._transients(loads)) @ self._widths).sum(axis=1)
        power = np.einsum("iocf,o->icf", np.abs(effort[:, :, own]) ** 2, self.noise**2)
        noise = np.sqrt((power[..., 1:] + power[..., :-1]) @ np.diff(self.rates) / (2 * np.pi))
        return Peaks(
            sizes[: len(one)].max(axis=(0, 2)).clip(floor, UNSTABLE), bands.clip(floor[:, None], UNSTABLE),
            float(np.exp(np.log(iae).mean())), noise.max(axis=1),
        )  # fmt: skip

    def excused(self, peaks: Vector) -> tuple[Indices, float]:
        """The draws beyond the credible share, by these `peaks` of all the cases, and the highest peak of the rest."""
        origin = self.cases.origin
        worst = np.full(len(self.draws), 1.0)
        np.maximum.at(worst, origin[origin >= 0], peaks[origin >= 0])
        order, spared = np.argsort(-worst), len(worst) - math.ceil(CREDIBLE * len(worst))
        return order[:spared], float(
            max(worst[order[spared:]].max(initial=1.0), peaks[origin == NOMINAL].max())
        )
