"""Feedforward from the model, by least squares on the error that is left with all loops closed.

    after a disturbance     S (Pd + P F) d
    on a moving set point   S (1 + P D - P F) r,   where D is what sees only y: derivative action, and a notch

Both are linear in F's gains at the knots. Feedforward is outside the loops, so it changes no margin.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pwlnn.arrays import Matrix, Response, Vector
from pwlnn.controllers.frequency import Transients, as_matrices, bandwidths, product, sensitivity
from pwlnn.controllers.pid.cases import knot_shares, spaced
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.feedforward import Feedforward
from pwlnn.controllers.pid.linear import controller_response, derivative_operator
from pwlnn.controllers.pid.notch import filter_response
from pwlnn.controllers.pid.rests import measured_inputs, places_of
from pwlnn.models.levels import data_box
from pwlnn.models.loop import wired
from pwlnn.models.model import Model
from pwlnn.models.process import from_arx
from pwlnn.models.spread import mean_tangents
from pwlnn.signals.data import Signal

POINTS, FREQUENCIES = 60, 100
WORTH = 0.8
"""A disturbance is fed forward if that leaves less than this share of its squared error."""
MOST_LEAD = 3.0
"""A disturbance's first effect on the actuator may be this many times its last: its noise is passed on too."""
LAGS = np.geomspace(0.03, 30, 10)
MOTION_LAGS = 0.1 * 1.4 ** np.arange(8)
"""Both over the loop's bandwidth. The motion gets the shortest lag that its noise allows."""
NOISE_AS_MOTION = 0.5
"""About this share of white noise on a set point counts as motion."""
OVERRUN = 0.05
"""When a ramp ends, the output may run on by this share of the set points' range. That sets the top speed."""
REACH = 0.5
"""A disturbance counts up to this share of its logged range beyond that range."""
SMOOTH = 0.02
"""The price of a gain's differences between knots, which decides where few points are near one."""


def with_feedforward(
    model: Model, pids: Sequence[PID], levels: Matrix, omega: Vector, noise_gains: Sequence[float]
) -> list[PID]:
    """The loops `pids`, which run together, with the feedforward that suits the rests at `levels`.

    A set point that is as noisy as its sensor may move the actuator by its loop's noise gain times that.
    """
    fit = _Fit(model, pids, levels[spaced(len(levels), POINTS)], omega[spaced(len(omega), FREQUENCIES)])
    signals, nothing = (
        [model.inputs[i] for i in fit.measured],
        [np.zeros((len(pid.table), 3)) for pid in pids],
    )
    each = [(one.name in pids[0].anywhere and fit.disturbance(j)) or nothing for j, one in enumerate(signals)]
    reach = tuple(
        (one.low - REACH * (one.high - one.low or 1.0), one.high + REACH * (one.high - one.low))
        for one in signals
    )
    found = []
    for i, pid in enumerate(pids):
        motion, top_speed = fit.motion(i, noise_gains[i])
        rows = np.hstack([motion, *(tables[i] for tables in each)])
        reads = bool(pid.disturbances) or any(table.any() for tables in each for table in tables)
        forward = Feedforward(
            tuple(map(tuple, (rows if reads else motion).tolist())),
            pid.knots,
            top_speed,
            reach if reads else (),
        )
        names = tuple(Signal(one.name, one.unit) for one in signals if reads)
        found.append(replace(pid, feedforward=forward, disturbances=names))
    return found


class _Fit:
    """Responses are points x frequencies x outputs, and outputs count in shares of their logged ranges."""

    def __init__(self, model: Model, pids: Sequence[PID], levels: Matrix, omega: Vector) -> None:
        pairs = [np.ravel(wired(model, pid.wiring)).tolist() for pid in pids]
        (sources, targets), count = map(list, zip(*pairs, strict=True)), len(pids)
        self.pids, self.omega, self.measured = pids, omega, measured_inputs(model)
        coefficients = mean_tangents(model, model.equation, levels)
        processes = from_arx(model.lags, coefficients, model.dt, sources + self.measured, targets)
        plant = as_matrices(processes.sampled(pids[0].dt).response(omega))
        self.s, self.spans = derivative_operator(omega, pids[0].dt), data_box(model)[1][targets]
        at = [
            places_of(model, pair[0], pair[1], levels)[:, 0, pid.source]
            for pair, pid in zip(pairs, pids, strict=True)
        ]
        self.gains = [pid.gains_at(place) for pid, place in zip(pids, at, strict=True)]
        self.shares = [knot_shares(pid, place) for pid, place in zip(pids, at, strict=True)]
        self.controllers = [
            controller_response(gains, self.s) * filter_response(pid.notch, omega, pid.dt)
            for gains, pid in zip(self.gains, pids, strict=True)
        ]
        closed = sensitivity(plant[:, :count], np.array(self.controllers))
        self.bandwidths = [bandwidths(closed[i, i], omega) for i in range(count)]
        closed /= self.spans[:, None, None, None]
        self.closed, self.effects = (one.transpose(2, 3, 0, 1) for one in (closed, product(closed, plant)))
        self.transients = Transients(omega, pids[0].dt, processes.delays[0])

    def _solved(
        self, error: Response, shapes: dict[int, list[Response]], weight: Matrix
    ) -> tuple[list[Matrix], Response]:
        """Each loop's gains (knots x shapes) on its `shapes` that best cancel the `error`, and what is left."""
        columns = np.stack(
            [
                (shape * share[:, None])[..., None] * self.effects[..., i]
                for i, own in shapes.items() for shape in own for share in self.shares[i].T
            ], axis=-1,
        )  # fmt: skip
        weighted = (columns * weight[..., None, None]).reshape(-1, columns.shape[-1])
        normal, counts = (
            (weighted.conj().T @ weighted).real,
            [len(self.pids[i].table) for i in shapes for _ in shapes[i]],
        )
        for start, count in zip(np.cumsum([0, *counts]), counts, strict=False):
            block, differences = (
                normal[start : start + count, start : start + count],
                np.diff(np.eye(count), axis=0),
            )
            block += SMOOTH * np.median(block.diagonal()) * differences.T @ differences
        size = np.sqrt(normal.diagonal()) + 1e-150
        right = -(weighted.conj().T @ (error * weight[..., None]).ravel()).real
        gains = np.linalg.solve(normal / np.outer(size, size) + 1e-9 * np.eye(len(size)), right / size) / size
        parts = iter(np.split(gains, np.cumsum(counts)))
        return [
            np.column_stack([next(parts) for _ in own]) for own in shapes.values()
        ], error + columns @ gains

    def motion(self, i: int, noise_gain: float) -> tuple[Matrix, float]:
        """Loop i's columns `MOTION`, and its top speed."""
        pid, s, quick, shares = self.pids[i], self.s, self.bandwidths[i][:, None], self.shares[i] + 1e-6
        derivative = self.controllers[i] - controller_response(self.gains[i] * [1, 1, 0, 0], s)
        error = -self.closed[..., i] - self.effects[..., i] * derivative[..., None]
        # Moves that are slow beside the loop, and that gather speed for a while.
        weight = np.sqrt(np.gradient(self.omega) / quick) * (0.01 + (self.omega / quick) ** 2) ** -1.5
        for lags in np.outer(MOTION_LAGS, np.exp(-np.log(quick[:, 0]) @ shares / shares.sum(axis=0))):
            rate = s / (1 + (self.shares[i] @ lags)[:, None] * s)
            (gains,), left = self._solved(error, {i: [rate**0, rate, rate**2]}, weight)
            at_once = np.abs(gains / (lags[:, None] + pid.dt) ** np.arange(3)).sum(axis=1)
            if NOISE_AS_MOTION * at_once.max() <= noise_gain:
                break
        overrun = np.abs(self.transients.settling(left[..., i] / s**2)).max(axis=1) * self.spans[i]
        span = np.ptp(pid.setpoints) if pid.setpoints else self.spans[i]
        return np.column_stack([gains, lags]), float(OVERRUN * span / np.median(overrun))

    def disturbance(self, j: int) -> list[Matrix]:
        """Each loop's columns `DISTURBANCE` for disturbance j, or none if it is not worth feeding forward."""
        count, error = len(self.pids), self.effects[..., len(self.pids) + j]
        # Steps, with more weight on the slow tail than a squared error gives it.
        weight = np.sqrt(np.gradient(self.omega) / self.omega**3)[None]
        least, best = WORTH * _size(error, weight), list[Matrix]()
        for lag in LAGS / np.exp(np.log(self.bandwidths).mean()):
            slow = 1 / (1 + lag * self.s[None])
            for shapes in ([slow, 1 - slow], [slow]):
                tables, left = self._solved(error, dict.fromkeys(range(count), shapes), weight)
                if all(np.abs(table).max() <= MOST_LEAD * np.abs(table[:, 0]).max() for table in tables):
                    if (cost := _size(left, weight)) < least:
                        least, best = (
                            cost,
                            [
                                np.pad(table, ((0, 0), (0, 3 - len(shapes)))) + np.array([0, 0, lag])
                                for table in tables
                            ],
                        )
                    break
        return best


def _size(error: Response, weight: Matrix) -> float:
    return float(np.sum(np.abs(error * weight[..., None]) ** 2))
