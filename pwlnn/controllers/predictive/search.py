"""For one weight on the moves: the shortest horizon that does, and the observer that best rejects loads."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy  # Its parts load on first use.

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.predictive.cases import NOMINAL, UNSTABLE, Cases, Family, Peaks
from pwlnn.controllers.predictive.horizon import SHORTEST, Horizon
from pwlnn.controllers.predictive.linear import LinearLaw, Planned, Spectra

SPANS = (SHORTEST, 18, 27, 40, 60, 90, 135, 200, 300, 450)
"""The samples beyond the longest lag that a plan may look."""
NEAR_BEST = 1.01
"""A horizon does if its loop costs at most this many times that of the best."""
CONDITIONING = 3e4
"""The most by which the solve may magnify rounding, if float32 is to give the same plan."""
QUICKEST, EFFORT_STEP, EFFORTS = 0.8, 5.0, 16
"""The weights on moves rise by this step, from four steps below that for this bandwidth, in radians a sample."""
PENALTY, GENTLE = 60.0, 5.0
"""What an excess over a bound costs, beside the same share of the load's IAE: in the end, and at a start."""
WATCHED = 8
"""Cases that the search follows, beside the nominal ones. Others join them once they are near their bounds."""
RESTARTS = 6
MET = 1.01
"""A bound counts as met up to this factor."""
LOST = 500.0
"""The cost of an unstable loop. It is over that of any excess, so that the search steps back from one."""
FORCES = (1.0, 6.0, 60.0)
BETWEEN = 1.004
"""A peak may fall between two frequencies."""
NUDGE, STIFF, REACH = 1e-5, 20.0, 2.5
"""The step of a finite difference, the scale of the bounds beside the IAE, and how far one search may go."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """`excess` is the greatest ratio of a peak or of the noise to its bound."""

    effort: float
    horizon: int
    gains: Matrix
    loads: float
    excess: float
    ms_95: float
    worst: float
    noise: Vector
    settling: float

    @property
    def cost(self) -> float:
        return _cost(self.loads, self.excess)


def _cost(loads: float, excess: float, penalty: float = PENALTY) -> float:
    return math.log(loads) + penalty * math.log(max(excess, 1.0))


@dataclass(frozen=True, eq=False)
class Search:
    """`most_noise` is each actuator's, in scaled units."""

    family: Family
    ms: float
    most_noise: Vector
    spare: Matrix

    def efforts(self) -> Iterator[float]:
        family = self.family
        response = family.own.response[..., 0, family.rates >= QUICKEST] * family.weights[:, None, None]
        quickest = (np.median(np.linalg.norm(response, axis=(0, 1))[:3]) / QUICKEST) ** 2 / EFFORT_STEP**4
        return (float(quickest * EFFORT_STEP**step) for step in range(EFFORTS))

    def planned(self, effort: float, samples: int) -> Planned | None:
        """None if it would not hold its own model, or not in float32."""
        family = self.family
        horizon = Horizon(samples, family.predictor.depth)
        planned = family.locals.planned(horizon, family.weights**2, effort, self.spare)
        return planned if planned.conditioning < CONDITIONING and planned.radius < 1 - 1e-7 else None

    def horizon(self, effort: float, shortest: int = 0) -> int | None:
        """By the cost that the plan stands for, summed for ever, after a step of each load."""
        depth, costs = self.family.predictor.depth, {}
        for samples in (depth + span for span in SPANS if depth + span >= shortest):
            if planned := self.planned(effort, samples):
                costs[samples] = planned.lasting_cost(self.family.weights**2, effort)
            elif costs:
                break
            if len(costs) > 1 and np.max(list(costs.values())[-2] / costs[samples]) < NEAR_BEST:
                break
        best = np.min(list(costs.values()), axis=0) if costs else 0.0
        return min(costs, key=lambda one: max(np.max(costs[one] / best), NEAR_BEST), default=None)

    @cached_property
    def _kalman_filters(self) -> list[list[Matrix]]:
        """Observers to start from: for each of `FORCES`, a series from slow to quick."""
        local, found = self.family.locals, []
        for force in FORCES:
            series = []
            for rate in np.geomspace(0.002, 0.7, 8):
                with suppress(np.linalg.LinAlgError, ValueError):
                    series.append(local.kalman_gains(rate, force))
            found.append([gains for gains in series if local.slowest_error(gains) < 1])
        return found

    def _excesses(self, peaks: Peaks, cases: Cases) -> Vector:
        return np.append(peaks.bands / cases.bounds(self.ms)[:, None], peaks.noise / self.most_noise)

    def candidate(self, effort: float, samples: int, near: Candidate | None) -> Candidate | None:
        """None if no observer gives stable loops. The search starts from the observer of `near`, if that will do."""
        planned, family = self.planned(effort, samples), self.family
        if planned is None:
            return None
        spectra, cases, nominal = Spectra(planned, family.rates), family.cases, family.cases.origin == NOMINAL

        def judged(gains: Matrix) -> tuple[Candidate, Vector]:
            peaks = family.peaks(spectra.controller(gains), cases)
            ratios = (
                peaks.worst / cases.bounds(self.ms) * ~np.isin(cases.origin, family.excused(peaks.worst)[0])
            )
            excess = max(ratios.max(), (peaks.noise / self.most_noise).max())
            loads = peaks.loads * family.locals.roughness(gains)
            settling = LinearLaw(planned, gains).settling
            ms_95, worst = family.excused(peaks.ms)[1], peaks.worst[nominal].max()
            return Candidate(
                effort, samples, gains, loads, excess, ms_95, worst, peaks.noise, settling
            ), ratios

        def start_cost(gains: Matrix) -> float:
            peaks = family.peaks(spectra.controller(gains), usual)
            excess = self._excesses(peaks, usual).max()
            return _cost(peaks.loads, excess, GENTLE) if peaks.bands.max() < UNSTABLE else math.inf

        def refined(gains: Matrix, rounds: int) -> Candidate:
            found, ratios = judged(gains)
            best, watched = found, nominal.copy()
            for _ in range(rounds):
                watched[np.argsort(-ratios * ~nominal)[:WATCHED]] = True
                watched &= ratios > 0
                found, ratios = judged(self._improved(found.gains, spectra, cases[watched]))
                gained, best = best.cost - found.cost, min(best, found, key=lambda one: one.cost)
                if ratios.max() <= max(ratios[watched].max(), 1.0) + 0.003 and gained < 0.03:
                    break
            return best

        usual = cases[cases.origin < 0]
        if near and near.excess <= MET and start_cost(near.gains) < near.cost + 2:
            return refined(near.gains, RESTARTS)
        starts = [min(series, key=start_cost) for series in self._kalman_filters if series]
        rough = [refined(gains, 1) for gains in starts if start_cost(gains) < math.inf]
        return refined(min(rough, key=lambda one: one.cost).gains, RESTARTS) if rough else None

    def _improved(self, gains: Matrix, spectra: Spectra, cases: Cases) -> Matrix:
        """By sequential quadratic programming. The last unknown stands for the excess that is let pass."""
        local = self.family.locals
        changes, seen = local.reshaping(gains), [(math.inf, gains)]

        @cache
        def measured(*place: float) -> Vector:
            tried = gains + np.tensordot(np.expm1(place), changes, 1)
            peaks = self.family.peaks(spectra.controller(tried), cases)
            excesses = BETWEEN * self._excesses(peaks, cases) + 1e-9
            lost = peaks.bands.max() >= UNSTABLE or not math.isfinite(peaks.loads + excesses.max())
            if lost or local.slowest_error(tried) >= 1:
                return np.append(LOST, np.full(len(excesses), 10.0))
            loads = peaks.loads * local.roughness(tried)
            seen.append((_cost(loads, excesses.max()), tried))
            return np.log(np.append(loads, excesses))

        def slopes(place: Vector) -> Matrix:
            moved = [measured(*one) for one in place + NUDGE * np.eye(len(changes))]
            return (np.array(moved) - measured(*place)).T / NUDGE

        # Some directions matter a thousand times more than others. In these, a unit step has a like effect.
        zero = np.zeros(len(changes))
        first = slopes(zero)[measured(*zero) > -0.5]
        sizes, axes = np.linalg.eigh(first.T @ first / len(first))
        turn = axes / np.sqrt(sizes.clip(0) * STIFF + 1)
        scipy.optimize.minimize(
            lambda x: measured(*turn @ x[:-1])[0] + PENALTY * x[-1] / STIFF,
            np.append(zero, STIFF * max(measured(*zero)[1:].max(), 0.0)),
            method="SLSQP",
            jac=lambda x: np.append(slopes(turn @ x[:-1])[0] @ turn, PENALTY / STIFF),
            bounds=[(-REACH, REACH)] * len(changes) + [(0.0, None)],
            constraints={
                "type": "ineq",
                "fun": lambda x: x[-1] - STIFF * measured(*turn @ x[:-1])[1:],
                "jac": lambda x: np.pad(
                    -STIFF * slopes(turn @ x[:-1])[1:] @ turn, ((0, 0), (0, 1)), constant_values=1
                ),
            },
            options={"maxiter": 12, "ftol": 3e-3},
        )
        return min(seen, key=lambda one: one[0])[1]
