"""The gains with the least load IAE under the bounds, for one loop or several, fixed or scheduled.

    minimise    the mean over the operating points of log IAE, plus a little for a schedule's bends, and for a
                PID of unusual shape
    subject to  the bounds on Ms and Mt, and the limit on the sensors' noise at the actuators

The variables are log ki, log Ti and log Td at each knot, and log(Td / tf), so no scale of time or gain matters.
The IAE goes as 1/ki and hardly minds the rest. The small terms settle the rest, so that like plants get like gains.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from scipy.linalg import block_diag

from pwlnn.arrays import Indices, Mask, Matrix, Response, Vector
from pwlnn.controllers.pid.cases import knot_shares
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria, Performance
from pwlnn.controllers.pid.linear import controller_response, controller_slopes
from pwlnn.controllers.pid.notch import filter_response
from pwlnn.controllers.sqp import minimise

BENDS, TILTS = (0.003, 0.03, 0.03), (0.0, 0.003, 0.006)
"""The prices of a schedule's squared second and first differences in log ki, log Ti and log Td."""
USUAL_TD, USUAL_RATIO, UNUSUAL = 0.35, 5.0, 0.002
"""Td / Ti and Td / tf where the plant does not mind, and the price of the squared logarithm of a factor from them."""
REACH, NUDGE = (0.8, 0.4, 0.4), 1e-7
"""The longest step in log ki, log Ti and log Td, and that of a finite difference."""
NEAR = 0.02
"""Beside each peak, a step heeds the frequencies with less than this share of the room that the bound gives."""


def optimise(criteria: Criteria, starts: Sequence[PID], alone: Sequence[Criteria] = ()) -> list[PID] | None:
    """The best loops of the kinds of the stable `starts`, or None if they cannot meet the bounds.

    Each may have further bounds to meet while it runs `alone`.
    """
    loops = [_Variables(pid, most < math.inf) for pid, most in zip(starts, criteria.most_noise, strict=True)]
    ends = np.cumsum([len(loop.start) for loop in loops]).tolist()
    spans = [slice(end - len(loop.start), end) for loop, end in zip(loops, ends, strict=True)]
    parts = [_Bounds(criteria, loops, range(len(loops)))]
    parts += [_Bounds(own, loops, [i]) for i, own in enumerate(alone)]
    start, bounds, reach = (
        np.hstack([getattr(loop, name) for loop in loops]) for name in ("start", "bounds", "reach")
    )
    hessian = block_diag(*(2 * loop.priced.T @ loop.priced + loop.damping for loop in loops)) / len(loops)
    with np.errstate(all="ignore"):
        x = minimise(lambda x: _Trial(loops, parts, [x[own] for own in spans]), start, bounds, reach, hessian)
    if x is None:
        return None
    pids = [loop.pid.with_table(loop.table(x[own])[0]) for loop, own in zip(loops, spans, strict=True)]
    return pids if all(part.criteria.stable(*(pids[i] for i in part.places)) for part in parts) else None


class _Variables:
    """Those of one loop: log ki at each knot, then log Ti, perhaps log Td, and perhaps one log(Td / tf)."""

    def __init__(self, pid: PID, noisy: bool) -> None:
        (kp, ki, kd, tf), (_, least, most) = pid.table.T, pid.filters
        self.pid, self.sign, self.knots, self.terms = pid, np.sign(ki[0]), len(ki), 2 + bool(kd.all())
        self.start = np.log([np.abs(ki), kp / ki, kd / kp][: self.terms]).ravel()
        self.bounds, self.reach = self.start + np.array([[-np.inf], [np.inf]]), np.repeat(REACH, self.knots)
        self.reach, each = self.reach[: len(self.start)], np.eye(self.knots)
        differences = [
            np.vstack([bend**0.5 * np.diff(each, 2, axis=0), tilt**0.5 * np.diff(each, axis=0)])
            for bend, tilt in zip(BENDS[: self.terms], TILTS, strict=False)
        ]
        self.priced = block_diag(*differences)
        self.usual = np.zeros(len(self.priced))
        if self.terms == 3:
            weight = math.sqrt(UNUSUAL / self.knots)
            self.priced = np.vstack([self.priced, weight * np.kron([0, -1, 1], each)])
            self.usual = np.append(self.usual, np.full(self.knots, weight * math.log(USUAL_TD)))
        if self.terms == 3 and noisy and least < most:
            self.start = np.append(self.start, np.log(np.mean(kd / kp / tf).clip(least, most)))
            self.bounds = np.column_stack([self.bounds, np.log([least, most])])
            self.reach, self.priced = np.append(self.reach, REACH[-1]), block_diag(self.priced, UNUSUAL**0.5)
            self.usual = np.append(self.usual, UNUSUAL**0.5 * math.log(USUAL_RATIO))
        self.damping = np.eye(len(self.start)) * 0.1 / self.knots
        self.filters, self._nudges = pid.filters, NUDGE * np.eye(len(self.start) + 1, len(self.start), -1)

    def table(self, x: Vector) -> tuple[Matrix, Matrix]:
        """Knots x (kp, ki, kd, tf), and the slopes of its entries by the variables."""
        x, count = x + self._nudges, self.knots * self.terms
        sizes, gains = (
            np.exp(x[:, :count].reshape(len(x), self.terms, -1).cumsum(1)),
            np.zeros((len(x), self.knots, 3)),
        )
        gains[..., [1, 0, 2][: self.terms]] = self.sign * sizes.swapaxes(1, 2)
        tables = self.filters.applied(gains, np.exp(x[:, count:]) if x.shape[1] > count else None)
        return tables[0], (tables[1:] - tables[0]).reshape(len(x) - 1, -1).T / NUDGE


class _Bounds:
    """Some `criteria` on the loops at these `places`."""

    def __init__(self, criteria: Criteria, loops: Sequence[_Variables], places: Sequence[int]) -> None:
        pids, self.criteria, self.places = [loops[i].pid for i in places], criteria, places
        self.shares = [knot_shares(pid, criteria.at(pid, i)) for i, pid in enumerate(pids)]
        self.filters = np.array([filter_response(pid.notch, criteria.omega, criteria.dt) for pid in pids])
        self.scale = 1 / (1 - criteria.least).clip(0.02)

    def gains(self, tables: Sequence[Matrix]) -> Matrix:
        """Loops x cases x 4."""
        return np.array([shares @ tables[i] for shares, i in zip(self.shares, self.places, strict=True)])

    def controllers(self, gains: Matrix) -> Response:
        fixed = all(shares.shape[1] == 1 for shares in self.shares)
        return controller_response(gains[:, :1] if fixed else gains, self.criteria.s) * self.filters[:, None]

    def chained(self, by_gains: Matrix, cases: Indices, table_slopes: Sequence[Matrix]) -> Matrix:
        """From slopes by the gains (loops x entries x 4) in these `cases`, those by all the variables."""
        found = [np.zeros((len(cases), slopes.shape[1])) for slopes in table_slopes]
        for i, shares, own in zip(self.places, self.shares, by_gains, strict=True):
            by_table = (shares[cases, :, None] * own[:, None]).reshape(len(cases), len(table_slopes[i]))
            found[i] = by_table @ table_slopes[i]
        return np.concatenate(found, axis=1)


class _Trial:
    """The constraints are the noise at each loop and costed point, and then each part's clearances."""

    def __init__(self, loops: Sequence[_Variables], parts: Sequence[_Bounds], x: list[Vector]) -> None:
        self.loops, self.parts = loops, parts
        tables, self.table_slopes = zip(
            *(loop.table(own) for loop, own in zip(loops, x, strict=True)), strict=True
        )
        self.gains = [part.gains(tables) for part in parts]
        self.controllers = [part.controllers(gains) for part, gains in zip(parts, self.gains, strict=True)]
        self.clearances = [p.criteria.clearances(c) for p, c in zip(parts, self.controllers, strict=True)]
        criteria = parts[0].criteria
        costed = self.controllers[0][:, criteria.costed % self.controllers[0].shape[1]]
        self.performance = Performance(criteria, costed, self.gains[0][:, criteria.costed, 1])
        self.oddness = [loop.priced @ own - loop.usual for loop, own in zip(loops, x, strict=True)]
        self.cost = np.log(self.performance.iae).mean() + sum(one @ one for one in self.oddness) / len(loops)
        quiet = np.log(criteria.most_noise[:, None] ** 2 / self.performance.variances).clip(max=9.0) / 2
        rooms = [
            (clearances - part.criteria.least[:, None]) * part.scale[:, None]
            for part, clearances in zip(parts, self.clearances, strict=True)
        ]
        self.room = np.concatenate([one.ravel() for one in (quiet, *rooms)])
        self.ends = list(accumulate(one.size for one in (quiet, *rooms)))
        self.near = np.concatenate([quiet.ravel() < 2, *map(_near, rooms)])

    def slopes(self, rows: Indices) -> tuple[Vector, Matrix]:
        (gradient, quiet), cuts = self._performance_slopes(), rows.searchsorted(self.ends)
        jacobian = [quiet[rows[: cuts[0]]]]
        for number, part in enumerate(self.parts):
            own, clearances = rows[cuts[number] : cuts[number + 1]], self.clearances[number]
            _, case, frequency = at = np.unravel_index(own - self.ends[number], clearances.shape)
            slopes = part.criteria.clearance_slopes(self.controllers[number], clearances, at)
            slopes *= part.scale[case] * part.filters[:, frequency]
            by_gains = controller_slopes(self.gains[number][:, case], part.criteria.s[frequency]) * slopes
            jacobian.append(part.chained(by_gains.real.transpose(1, 2, 0), case, self.table_slopes))
        return gradient, np.concatenate(jacobian)

    def _performance_slopes(self) -> tuple[Vector, Matrix]:
        """Of the cost, and of the room under the limits on noise."""
        part, performance, count = self.parts[0], self.performance, len(self.loops)
        costed, variances = part.criteria.costed, performance.variances
        by_gains = controller_slopes(self.gains[0][:, costed, None], part.criteria.s) * part.filters[:, None]
        slopes = np.concatenate([performance.iae_slopes()[None], performance.variance_slopes()])
        slopes = np.einsum("rlpf,glpf->lrpg", slopes, by_gains).real
        slopes[:, 0, :, 1] -= performance.integrals / performance.ki
        slopes /= np.concatenate([performance.iae[None], variances + 1e-300])[..., None]
        logs = part.chained(
            slopes.reshape(count, -1, 4), np.concatenate([costed] * (1 + count)), self.table_slopes
        )
        iae, noise = logs[: len(costed)], logs[len(costed) :]
        oddness = np.concatenate(
            [one @ loop.priced for one, loop in zip(self.oddness, self.loops, strict=True)]
        )
        return iae.mean(axis=0) + 2 * oddness / count, -noise / 2


def _near(room: Matrix) -> Mask:
    """Each peak, and the frequencies that come near to binding beside it."""
    near, falls = room < room.min(axis=-1, keepdims=True).clip(max=0) + NEAR, room[..., 1:] < room[..., :-1]
    falls[..., :-1] &= ~falls[..., 1:]
    near[..., 1:] |= falls & (room[..., 1:] < 0.9)
    return near.ravel()
