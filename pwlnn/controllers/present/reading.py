"""The gains that ran a loop, from its log. From one sample to the next, with f the filtered slope of y:

    du = kp (b dr - dy) + ki dt (r - y) - kd df

That holds whatever the plant and its upsets are, so a regression gives the gains. Samples at a limit or in
manual do not count. A historian's dead band spoils single steps but hardly their sums, so the equation is
summed over windows, of whichever length it explains best.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # Its parts load on first use.

from pwlnn.arrays import Mask, Matrix, Vector
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.present.history import History
from pwlnn.signals.data import Signal

WORST_MISFIT = 0.2
"""No PID ran the loop if the best leaves more than this share of the actuator's moves unexplained."""
DERIVATIVE_PAYS = 0.7
"""Derivative action must bring the misfit under this share: a dead band alone mimics a little of it."""
MANUAL = 0.03
"""An actuator that stands still for this share of the log is in manual."""
ROWS = 4000
"""The most windows in a regression."""


@dataclass(frozen=True)
class Reading:
    """`misfit` is the share of the actuator's moves that `pid` leaves unexplained."""

    pid: PID
    misfit: float


@dataclass(frozen=True, eq=False)
class _Fit:
    """The weights are kp, ki, kp (b - 1), and perhaps kd and its share for the set point."""

    misfit: float
    weights: Vector
    tf: float
    window: int
    late: int


def read_gains(history: History) -> Reading | None:
    """None if the actuator does not follow one PID law, as in manual or under a thermostat."""
    history = _at_its_own_period(history)
    windows = [2**power for power in range(12) if 2**power <= len(history.y) / 16]
    counted = _in_control(history.u)
    if not windows or counted.sum() < 20:
        return None

    def best(filters: list[float | None], windows: list[int], lates: tuple[int, ...] = (0, 1)) -> _Fit:
        fits = (_fit(history, counted, tf, n, late) for tf in filters for n in windows for late in lates)
        return min(fits, key=lambda fit: fit.misfit)

    fit = best([None], windows)
    coarse = best([0.0, *(history.dt * 4.0 ** np.arange(4))], windows[::2])
    fine = (coarse.tf + history.dt) * np.geomspace(1 / 3, 3, 25) - history.dt
    derivative = best(np.unique(fine.clip(0)).tolist(), [coarse.window], (coarse.late,))
    if derivative.misfit < DERIVATIVE_PAYS * fit.misfit > 1e-4 and np.prod(derivative.weights[[0, 3]]) > 0:
        fit = derivative
    kp, ki, held_back, kd = np.append(fit.weights, 0.0)[:4].tolist()
    # A term that is lost in the misfit may come out with either sign.
    kp, ki = (kp, 0.0) if kp * ki < 0 and abs(ki) * fit.window * history.dt < abs(kp) else (kp, ki)
    kp = 0.0 if kp * ki < 0 else kp
    if not fit.misfit < WORST_MISFIT or kp == ki == 0:
        return None
    weight = round(float(np.clip(1 + held_back / kp, 0, 1)), 2) if kp else 1.0
    u, y = (Signal(signal.name, signal.unit) for signal in (history.actuator, history.sensor))
    return Reading(PID(kp, ki, kd, fit.tf, history.dt, setpoint_weight=weight, input=u, output=y), fit.misfit)


def _at_its_own_period(history: History) -> History:
    """Only the samples at which the controller ran, if the log is quicker than it."""
    moves = np.flatnonzero(np.diff(history.u)) + 1
    every = int(np.gcd.reduce(np.diff(moves))) if len(moves) > 20 else 1
    if every == 1:
        return history
    rows = slice(moves[0] % every, None, every)
    r, y, u, d = (one[rows] for one in (history.r, history.y, history.u, history.d))
    return replace(history, r=r, y=y, u=u, d=d, dt=history.dt * every)


def _in_control(u: Vector) -> Mask:
    """For each step from one sample to the next, whether the law alone made it."""
    starts = np.flatnonzero(np.diff(u, prepend=np.nan) != 0)
    lengths = np.diff(starts, append=len(u))
    free = np.repeat(lengths < max(MANUAL * len(u), 10), lengths) & (u > u.min()) & (u < u.max())
    return free[1:] & free[:-1]


def _fit(history: History, counted: Mask, tf: float | None, window: int, late: int) -> _Fit:
    """With no derivative if `tf` is None. The actuator is logged `late` samples after what caused it."""
    r, y, dt = history.r, history.y, history.dt
    steps = [np.diff(r - y), dt * (r - y)[1:], np.diff(r)]
    if tf is not None:
        slopes = scipy.signal.lfilter([1.0], [tf + dt, -tf], np.diff([-y, r], prepend=[[-y[0]], [r[0]]]))
        steps += list(np.diff(slopes))
    table = np.column_stack([np.array(steps).T[: len(counted) - late], np.diff(history.u)[late:]])
    sums = np.cumsum(table * counted[late:, None], axis=0)
    sums = (sums[window:] - sums[:-window])[:: min(len(sums) // ROWS + 1, window)]
    weights, misfit = _robust_fit(sums[sums[:, -1] != 0])
    return _Fit(misfit, weights, tf or 0.0, window, late)


def _robust_fit(table: Matrix) -> tuple[Vector, float]:
    """The last column from the others, by Cauchy's loss. The misfit compares the mean sizes of error and column."""
    x, target = table[:, :-1], table[:, -1]
    if len(target) < 20:
        return np.zeros(x.shape[1]), np.inf
    sizes, trust = np.linalg.norm(x, axis=0) + 1e-300, np.ones(len(target))
    x = x / sizes
    for _ in range(6):
        weights = np.linalg.lstsq((x.T * trust) @ x, (x.T * trust) @ target, rcond=1e-12)[0]
        errors = np.abs(target - x @ weights)
        trust = 1 / (1 + (errors / (3 * errors.mean() + 1e-300)) ** 2)
    return weights / sizes, float(errors.mean() / np.abs(target).mean())
