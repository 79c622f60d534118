"""The gains with the least load IAE under a bound on Ms and Mt, for a fixed controller or a schedule.

    minimise    the mean over the operating points of log IAE, plus a little for a schedule's roughness
    subject to  the bounds of the `Criteria`, and its limit on the sensor noise at the actuator

The variables are the logarithms of the gains at the knots, so no scale of time or gain matters. A scan
over crossover frequencies and shapes finds a stable start, and SLSQP goes on from there. It sees the
worst case in each band of frequencies at each operating point.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.controllers.margins import stable
from pwlnn.controllers.pid.criteria import COSTED_POINTS, Criteria, distance, interpolate, spaced
from pwlnn.controllers.pid.linear import Gains, controller_response
from pwlnn.controllers.pid.responses import HORIZON
from pwlnn.models.process import Response

ROUGHNESS = 0.03
"""The price of a schedule's squared second differences in log gain, against log IAE."""
FIXED_POINTS = 5
"""The IAE of fixed gains varies smoothly over the range, so their search needs no more points."""
MAX_TRIALS = 35
"""A search may try this many points, and two more for each variable."""
FAR, SAME = 2.0, 0.2
"""Distances in log gain: a search that went `FAR` starts afresh, and optima nearer than `SAME` are one."""
_STEP = 1e-6
"""Of the finite differences, in log gain."""
_SLACK = 5e-5
"""A constraint counts as met down to minus this."""

# Ti and Td of the starts, in radians at the crossover. Weak and strong derivative action have optima of
# their own, so each gets a start.
_INTEGRAL_TIMES = (0.05, 0.2, 0.5, 1.2, 3.0, 8.0, 25.0)
_DERIVATIVE_TIMES = ((0.1, 0.3), (0.8, 1.6, 3.0))


def optimise(
    criteria: Criteria, knots: Vector, derivative: bool, start: Matrix | None = None
) -> Matrix | None:
    """The best gains (knots x 4), or None if none were found that meet the bounds and are stable.

    One knot gives a fixed controller.
    """
    for caution in (1.0, 0.3):
        if start is not None and caution == 1:
            starts: list[Matrix | None] = [start]
        else:
            starts = [
                _scan(criteria, knots, times, caution)
                for times in (_DERIVATIVE_TIMES if derivative else [(0.0,)])
            ]
        searches: list[_Search] = []
        for search in (_Search(criteria, knots, first) for first in starts if first is not None):
            # Over many points a search is dear, and a start that begins behind hardly ever ends ahead.
            if len(criteria.points) == 1 or all(
                _failed(s) or search.first_cost < s.first_cost for s in searches
            ):
                searches.append(search.run([done.best for done in searches if done.converged]))
        for search in sorted(searches, key=lambda search: search.least_cost):
            far = np.abs(search.best - search.start).max() > FAR  # Its runs and its bounds suited the start.
            if not _failed(search) and (far or not search.converged):
                search = min(_Search(criteria, knots, search.gains(search.best)).run(), search, key=_failed)
            gains = search.gains(search.best)
            if not _failed(search) and not len(criteria.unstable_at(knots, gains)):
                return gains
    return None


def _failed(search: "_Search") -> bool:
    return search.least_cost == math.inf


def _scan(
    criteria: Criteria, knots: Vector, derivative_times: Sequence[float], caution: float
) -> Matrix | None:
    """Stable gains for each knot on its own. `caution` tightens the bounds by that factor on Ms - 1."""
    coarse = spaced(len(criteria.omega), 100)
    omega, s = criteria.omega[coarse], criteria.s[coarse]
    ti, td = np.array(list(product(_INTEGRAL_TIMES, derivative_times))).T
    shapes = np.column_stack([np.ones_like(ti), 1 / ti, td, td])
    picks = np.arange(1, len(omega) - 1, 3)
    units = (shapes[:, None] * omega[picks, None] ** np.array([0, 1, -1, -1])).reshape(-1, 4)
    filters = criteria.filters
    units = filters.applied(units, max(4, filters.least) if criteria.noise_gain else None)
    unit_response, crossing = controller_response(units, s), np.tile(picks, len(shapes))
    least = 1 / (1 + caution * (1 / criteria.least - 1))

    def shortfall(case: int | Indices, controllers: Response) -> Vector:
        loops = criteria.response[case][..., coarse] * controllers
        # Nyquist's count is a quick guess at stability, which spares most of the eigenvalue problems.
        below = (loops.imag < 0).astype(np.int8)
        turns = np.sum(np.diff(below) * (loops.real[:, 1:] < -1), axis=1) + below[:, 0] - 1
        short = least[case] - distance(loops, criteria.trusted[coarse], criteria.blur[case][..., coarse]).min(
            axis=1
        )
        return np.maximum(short, 0.0) + (turns < criteria.growing[case] // 2)

    found = []
    for knot in knots:
        own = int(np.argmin(np.abs(criteria.nominal.at - knot)))
        cases = np.flatnonzero((criteria.at == criteria.at[own]) | (len(knots) == 1))
        scale = criteria.sign / np.abs(
            criteria.response[own, coarse[crossing]] * unit_response[np.arange(len(units)), crossing]
        )
        candidates = units * np.column_stack([scale, scale, scale, np.ones_like(scale)])
        controllers = unit_response * scale[:, None]
        short = shortfall(own, controllers)
        if criteria.noise_gain:
            short += np.maximum(0.1 * np.log(np.abs(controllers[:, -1]) / criteria.noise_gain), 0.0)
        # Only the cases that defeat the leading candidate are tried on all the candidates.
        for _ in range(6):
            order = np.lexsort((-np.abs(candidates[:, 1]), short))
            others = shortfall(cases, controllers[order[0]])
            if others.max() <= short[order[0]]:
                break
            short = np.maximum(short, shortfall(cases[np.argmax(others)], controllers))
        for some in np.split(candidates[order[:200]], [1, 6, 40]):
            holds = stable(criteria.nominal.processes[own], Gains(some))
            if holds.any():
                found.append(some[np.argmax(holds)])
                break
        else:
            return None
    return np.array(found)


class _Search:
    """SLSQP's view: x holds log kp, log ki and perhaps log kd at each knot, and perhaps log(Td / tf)."""

    def __init__(self, criteria: Criteria, knots: Vector, start: Matrix) -> None:
        self.criteria, self.count, self.terms = criteria, len(knots), 3 if start[:, 2].any() else 2
        self.start = np.log(np.abs(start[:, : self.terms])).ravel()
        self.bounds = [(x - 7, x + 5) for x in self.start]
        _, least, most = criteria.filters
        if self.terms == 3 and criteria.noise_gain and least < most:
            ratio = np.clip(np.mean(start[:, 2] / start[:, 0] / start[:, 3]), least, most)
            self.start = np.append(self.start, math.log(ratio))
            self.bounds.append((math.log(least), math.log(most)))
        self.to_points = interpolate(knots, np.eye(len(knots)), criteria.points)
        chosen = spaced(len(criteria.nominal.at), COSTED_POINTS if self.count > 1 else FIXED_POINTS)
        self.costed, self.response = criteria.point_of[chosen], criteria.response[chosen]
        self.runs = criteria.runs(knots, start, chosen)
        self.best, self.least_cost, self.converged = self.start, math.inf, False
        self._last: tuple[bytes, float, Vector] = (b"", 0.0, self.start)
        with np.errstate(all="ignore"):
            self.first_cost = self.values(self.start)[0]

    def gains(self, x: Matrix) -> Matrix:
        """... x knots x 4."""
        gains = np.zeros((*x.shape[:-1], self.count, 4))
        sizes = np.exp(x[..., : self.count * self.terms])
        gains[..., : self.terms] = self.criteria.sign * sizes.reshape(*x.shape[:-1], self.count, self.terms)
        ratio = np.exp(x[..., -1:]) if x.shape[-1] > self.count * self.terms else None
        return self.criteria.filters.applied(gains, ratio)

    def roughness(self, x: Matrix) -> Matrix:
        logs = x[..., : self.count * self.terms].reshape(*x.shape[:-1], self.count, self.terms)
        return ROUGHNESS * np.sum(np.diff(logs, 2, axis=-2) ** 2, axis=(-1, -2))

    def per_point(self, gains: Matrix) -> tuple[Matrix, Matrix]:
        """The cost and the room under the noise limit at each costed point."""
        criteria = self.criteria
        # A filter much slower than the loop would only disguise proportional action as derivative action.
        disguise = 0.01 * (gains[..., 3] * HORIZON / (self.runs.steps * self.runs.processes.dt)) ** 2
        cost = (np.log(self.runs.load_iae(gains)) + np.log1p(disguise)) * self.count / len(self.costed)
        if not criteria.noise_gain:
            return cost, np.zeros((*cost.shape[:-1], 0))
        return cost, np.log(criteria.noise_gain / criteria.noise(self.response, gains))

    def values(self, x: Vector) -> tuple[float, Vector]:
        """The cost, and the constraints, none of which may be negative."""
        if self._last[0] != x.tobytes():
            criteria, gains = self.criteria, self.to_points @ self.gains(x)
            room, self.worst, self.worst_frequency = criteria.tightest(gains)
            costs, quiet = self.per_point(gains[self.costed])
            cost, constraints = float(costs.sum() + self.roughness(x)), np.append(room, quiet)
            if constraints.min() > -_SLACK and cost < self.least_cost:
                self.best, self.least_cost = x.copy(), cost
            self._last = (x.tobytes(), cost, constraints)
        return self._last[1:]

    def slopes(self, x: Vector) -> tuple[Vector, Matrix]:
        """The derivatives of `values`, by differences. Each constraint keeps its case and its frequency."""
        self.values(x)
        criteria, moved = self.criteria, np.vstack([x, x + _STEP * np.eye(len(x))])
        gains = self.to_points @ self.gains(moved)
        at = self.worst_frequency
        controllers = controller_response(gains[:, criteria.point_of[self.worst]], criteria.s[at, None])
        loops = criteria.response[self.worst, at] * controllers[..., 0]
        room = distance(loops, criteria.trusted[at], criteria.blur[self.worst, at]).reshape(len(moved), -1)

        # A point depends on its own few gains only, so it takes fewer runs than there are variables.
        used = int(np.count_nonzero(gains[0, 0]))
        here = gains[0, self.costed]
        shares = (gains[1:, self.costed, :used] / here[:, :used] - 1) / _STEP
        nudged = here * (1 + _STEP * np.eye(used + 1, 4, k=-1))[:, None]
        costs, quiet = ((each[1:] - each[0]) / _STEP for each in self.per_point(nudged))
        rough = self.roughness(moved)
        gradient = np.einsum("xpg,gp->x", shares, costs) + (rough[1:] - rough[0]) / _STEP
        noise = np.einsum("xpg,gp->px", shares[:, : quiet.shape[1]], quiet)
        return gradient, np.vstack([(room[1:] - room[0]).T / _STEP, noise])

    def run(self, known: Sequence[Vector] = ()) -> "_Search":
        """Leave the best point that meets the bounds in `best`. Give up on nearing a `known` optimum."""
        from scipy.optimize import minimize

        latest: dict[bytes, tuple[Vector, Matrix]] = {}
        tried = [(math.inf, self.start)]

        def cost(x: Vector) -> float:
            # Searches that need more wander along a kink, and a fresh start from the best point does better.
            if len(tried) > MAX_TRIALS + 2 * len(x) or any(np.abs(x - other).max() < SAME for other in known):
                raise StopIteration
            value, room = self.values(x)
            tried.append(
                (np.nan_to_num(value - 20 * self.count * min(room.min(), 0.0), nan=math.inf), x.copy())
            )
            return value

        def slopes(x: Vector) -> tuple[Vector, Matrix]:
            if x.tobytes() not in latest:
                latest[x.tobytes()] = self.slopes(x)
            return latest[x.tobytes()]

        # SLSQP has one tolerance for the cost and the constraints. This scale lets it end inside the bounds.
        tolerance = 1e-4 if len(self.criteria.at) == 1 else 1e-3 * self.count
        margin = _SLACK if len(self.criteria.at) == 1 else 5e-4
        scale = tolerance / margin
        constraints = {
            "type": "ineq",
            "fun": lambda x: scale * (self.values(x)[1] - margin + _SLACK),
            "jac": lambda x: scale * slopes(x)[1],
        }
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Values in x were outside bounds")
            with suppress(StopIteration):
                self.converged = minimize(
                    cost, self.start, jac=lambda x: slopes(x)[0], method="SLSQP", bounds=self.bounds,
                    constraints=constraints, options={"ftol": tolerance},
                ).success  # fmt: skip
            x = min(tried, key=lambda trial: trial[0])[1]
            # If that is just outside the bounds, less gain helps Ms, and less integral action helps Mt.
            place = np.arange(len(x))
            cuts = (place < self.count * self.terms) * (1 + (place % self.terms == 1) * np.array([[0], [3]]))
            for size, cut in product((0.0, 0.001, 0.004, 0.015, 0.06, 0.25), cuts):
                if self.values(x - size * cut)[1].min() > -_SLACK:
                    break
        return self
