"""The gains of several loops at once.

    minimise    the mean log IAE of all outputs after a load at each input, with signals in shares of their ranges
    subject to  each loop's bounds on Ms, Mt and noise, with the other loops closed and with them open

Each loop starts from the gains that it has alone. The variables are the mean logarithms of its gains, and how
much of its schedule's shape it keeps. Cases come in only as the gains turn out to need them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product as combinations

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.controllers.pid.closed_responses import Steps, bandwidths, product, sensitivity
from pwlnn.controllers.pid.criteria import interpolate
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.law import PID
from pwlnn.controllers.pid.linear import controller_response
from pwlnn.controllers.pid.methods import PAYS, SAME_GAIN
from pwlnn.controllers.pid.responses import LAGS, MAX_OVERSHOOT
from pwlnn.controllers.pid.specification import LOOSE
from pwlnn.controllers.pid.together import Together
from pwlnn.models.levels import data_box

COSTED, BANDS, ROUNDS = 4, 12, 8
STRIDE = 1.0
"""The most that a round may move the logarithm of a gain. It keeps the search among stable loops."""
_SLACK = 2e-3
"""Room that the search leaves under each bound, for peaks between frequencies and for its own tolerance."""


def holds(together: Together, pids: Sequence[PID], bound: float) -> bool:
    return not len(_failing(together, together.gains(pids), bound * 1.005))


def tuned_jointly(together: Together, tunings: Sequence[Tuning], bound: float) -> list[PID] | None:
    """None if no gains were found that meet the `bound`."""
    kinds = [False, True][: 1 + any(np.any(one.pid.kd) for one in tunings)]
    (plain, cost), *others = (_Search(together, tunings, bound, derivative).run() for derivative in kinds)
    return others[0][0] if others and others[0][1] < cost + math.log(PAYS) else plain


def _failing(together: Together, gains: Matrix, bound: float) -> Indices:
    """The cases on which the gains miss their bound, the worst first."""
    cases = np.arange(len(together.levels))
    room = together.clearances(gains, cases).min(axis=(1, 2)) - 1 / bound - ~together.stable(gains, cases)
    if room.min() >= 0:
        cases, clearances = together.credible(gains)
        room = clearances.min(axis=1) - 1 / (LOOSE * bound)
    return cases[np.argsort(room)[: np.sum(room < 0)]]


class _Search:
    """x is loops x (log kp, log ki, log kd, log(Td / tf), the share of the schedule's shape)."""

    def __init__(self, together: Together, tunings: Sequence[Tuning], bound: float, derivative: bool) -> None:
        self.together, self.tunings, self.bound = together, tunings, bound
        self.costed = self.cases = np.arange(min(COSTED, len(together.levels)))
        spans = data_box(together.model)[1]
        self.scale = np.outer(
            1 / spans[together.targets], spans[len(together.model.outputs) :][together.sources]
        )
        self.start, self.low, self.high = np.zeros((3, len(tunings), 5))
        self.shapes, self.shares = [], []
        for i, one in enumerate(tunings):
            table, (_, least, most) = one.pid.table, one.criteria.filters
            terms = 2 + (derivative and table[:, 2].all())
            logs = np.log(np.abs(table[:, :terms]))
            self.start[i, :terms], self.low[i, :terms], self.high[i, :terms] = (
                logs.mean(axis=0),
                -np.inf,
                np.inf,
            )
            if terms == 3 and one.spec.noise_gain and least < most:
                self.low[i, 3], self.high[i, 3] = math.log(least), math.log(most)
                self.start[i, 3] = (
                    np.log(table[:, 2] / table[:, 0] / table[:, 3]).mean().clip(*np.log([least, most]))
                )
            self.start[i, 4] = self.high[i, 4] = one.pid.scheduled
            self.shapes.append(logs - logs.mean(axis=0))
            self.shares.append(interpolate(one.pid.law.knots, np.eye(len(table)), together.place(one.pid)))
        self.free = self.low < self.high

    def tables(self, x: Matrix) -> list[Matrix]:
        found = []
        for i, (one, shape) in enumerate(zip(self.tunings, self.shapes, strict=True)):
            table = np.zeros((len(shape), 4))
            table[:, : shape.shape[1]] = one.criteria.sign * np.exp(x[i, : shape.shape[1]] + x[i, 4] * shape)
            found.append(one.criteria.filters.applied(table, np.exp(x[i, 3]) if self.free[i, 3] else None))
        return found

    def gains(self, x: Matrix) -> Matrix:
        return np.stack(
            [share @ table for share, table in zip(self.shares, self.tables(x), strict=True)], axis=1
        )

    def steps(self, x: Matrix) -> Steps:
        return _steps(self.together, self.gains(x), self.costed)

    def values(self, x: Matrix, steps: Steps) -> Vector:
        """The cost, and then the constraints, none of which may be negative."""
        together, gains = self.together, self.gains(x)
        plant, controllers = together.response[self.costed], together.controllers(gains, self.costed)
        closed = sensitivity(plant, controllers)
        iae = steps.iae(np.moveaxis(product(closed, plant), 1, -1)) * self.scale
        noise = np.abs(controllers[..., None] * closed) ** 2 @ [one.spec.noise**2 for one in self.tunings]
        power = np.gradient(together.omega) @ noise * together.groups[0].dt / math.pi
        quiet = [
            0.5 * np.log((one.spec.noise_gain * one.spec.noise) ** 2 / power[:, i])
            for i, one in enumerate(self.tunings) if one.spec.noise_gain
        ]  # fmt: skip
        least = 1 / np.where(self.cases < len(together.levels), self.bound, LOOSE * self.bound)
        room = together.clearances(gains, self.cases).reshape(len(least), BANDS, -1, len(x)).min(axis=2)
        return np.r_[
            np.log(iae.sum(axis=(1, 2))).mean(), (room - least[:, None, None]).ravel(), np.ravel(quiet)
        ]

    def retreated(self, x: Matrix) -> Matrix | None:
        """The best of ever weaker gains that hold on the present cases."""
        found = []
        for power, shape in combinations((1.0, 1.5, 2.0), {1.0, 0.0 if self.free[:, 4].any() else 1.0}):
            for cut in (0.0, *np.geomspace(0.02, 7, 18)):
                weaker = (x - cut * np.array([1, power, 1, 0, 0])) * [1, 1, 1, 1, shape]
                values = self.values(weaker, self.steps(weaker))
                if values[1:].min() >= 0 and self.together.stable(self.gains(weaker), self.cases).all():
                    found.append((values[0], weaker))
                    break
        return min(found, key=lambda one: one[0])[1] if found else None

    def improved(self, x: Matrix) -> Matrix:
        """The best stable gains that SLSQP meets within a `STRIDE` of x, which holds on the present cases."""
        from scipy.optimize import minimize

        steps, tried, slopes = self.steps(x), dict[bytes, tuple[Vector, Matrix]](), dict[bytes, Matrix]()

        def values(free: Vector) -> Vector:
            if free.tobytes() not in tried:
                moved = x.copy()
                moved[self.free] = free
                tried[free.tobytes()] = (self.values(moved, steps), moved)
            return tried[free.tobytes()][0]

        def jacobian(free: Vector) -> Matrix:
            if free.tobytes() not in slopes:
                nudged = [values(free + 1e-6 * unit) for unit in np.eye(len(free))]
                slopes[free.tobytes()] = (np.array(nudged) - values(free)).T / 1e-6
            return slopes[free.tobytes()]

        ends = np.clip([x - STRIDE, x + STRIDE], self.low, self.high)[:, self.free]
        constraints = {
            "type": "ineq",
            "fun": lambda v: values(v)[1:] - _SLACK,
            "jac": lambda v: jacobian(v)[1:],
        }
        minimize(
            lambda v: values(v)[0], x[self.free], jac=lambda v: jacobian(v)[0].copy(), method="SLSQP",
            bounds=ends.T, constraints=constraints, options={"ftol": 1e-3, "maxiter": 15},
        )  # fmt: skip
        within = sorted((one for one in tried.values() if one[0][1:].min() >= 0), key=lambda one: one[0][0])
        return next((one for _, one in within if self.together.stable(self.gains(one), self.cases).all()), x)

    def run(self) -> tuple[list[PID] | None, float]:
        """The loops, and their cost."""
        x, best, least = self.retreated(self.start), None, math.inf
        for left in range(2 * ROUNDS, 0, -1):
            if x is None or (left <= ROUNDS and best is not None):
                break
            with np.errstate(all="ignore"):
                moved = self.improved(x) if left > ROUNDS else x
            if len(failing := _failing(self.together, self.gains(moved), self.bound)):
                self.cases = np.union1d(self.cases, failing[:3])
                x = self.retreated(moved)
                continue
            cost = self.values(moved, self.steps(moved))[0]
            far = np.abs(moved - x).max() > STRIDE / 2 and cost < least - 0.02
            x, best, least = moved, (moved if cost < least else best), min(cost, least)
            if not far:
                break
        if best is None:
            return None, least
        return [
            _with_gains(one.pid, table) for one, table in zip(self.tunings, self.tables(best), strict=True)
        ], least


def _with_gains(pid: PID, table: Matrix) -> PID:
    kp, ki, kd, tf = table.T.tolist()
    pid = replace(pid, kp=kp, ki=ki, kd=kd, tf=tf)
    if pid.knots and np.allclose(table, table[0], rtol=SAME_GAIN / 50, atol=0):
        return replace(pid.at(pid.knots[0]), schedule_on=None)
    return pid


def _steps(together: Together, gains: Matrix, cases: Indices) -> Steps:
    closed = sensitivity(together.response[cases], together.controllers(gains, cases))
    rates = [bandwidths(closed[..., i, i], together.omega) for i in range(gains.shape[1])]
    return Steps(together.omega, float(np.exp(np.log(rates).mean(axis=1).min())))


def weighted_together(together: Together, pids: Sequence[PID]) -> list[PID]:
    """Each with the largest set-point weight that keeps its overshoot small, while the others run."""
    gains, cases, s = together.gains(pids), np.arange(len(together.levels)), together.s
    closed = sensitivity(together.response[cases], together.controllers(gains, cases))
    effects, found = product(closed, together.response[cases]), []
    softer = [
        *((round(weight, 2), 1.0) for weight in np.arange(1, -0.01, -0.02).tolist()),
        *((0.0, lag) for lag in LAGS),
    ]
    for i, pid in enumerate(pids):
        steps = Steps(
            together.omega, float(np.exp(np.log(bandwidths(closed[..., i, i], together.omega)).mean()))
        )
        full, ti = (
            effects[..., i, i] * controller_response(gains[:, i] * [1, 1, 0, 0], s),
            gains[:, i, :1] / gains[:, i, 1:2],
        )
        for weight, lag in softer:
            if pid.block is None or pid.block.block.allows(weight, lag):
                pid = replace(pid, setpoint_weight=abs(weight), setpoint_lag=lag)
                if (
                    steps(full * (1 + weight * lag * ti * s) / (1 + lag * ti * s)).max()
                    <= 1 + 0.98 * MAX_OVERSHOOT
                ):
                    break
        found.append(pid)
    return found
