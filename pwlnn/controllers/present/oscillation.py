"""Whether a loop oscillates by itself, and whether a sticking valve makes it.

A valve that sticks stands still while the controller's output ramps, and then jumps. The log is fitted twice
with a lag and a dead time: once behind a perfect valve, and once behind one that sticks. An oscillation that
comes from the gains, or from outside, fits the first as well as the second.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy  # Its parts load on first use.

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.present.history import History
from pwlnn.signals.data import Signal, runs

CYCLES = 4
"""An oscillation lasts at least this many periods."""
RAGGED, REGULAR = 0.25, 0.5
"""Correlations of the measurement with its opposite half a period later. Noise makes a valve jump at uneven
times, so a ragged oscillation is tested for sticking too. Only a regular one is worth a word without it."""
UNEXPLAINED, STICKING_PAYS, GRID_ERROR = 0.15, 0.85, 0.008
"""A sticking valve must leave under the first share of the oscillation's mean square unexplained, and under
the second of what a perfect valve leaves, less what the grid of lags and dead times can account for."""
SHAPE = 16
"""The samples in a period that it takes to show a shape. Anything finer is smoothed away, as noise."""
PER_CYCLE, MOST_CYCLES = 60, 20
"""Samples in each period, and periods, that are fitted."""


@dataclass(frozen=True)
class Oscillation:
    """Its `period` is in seconds, and `swing` is the measurement's from peak to peak.

    `sticks` is how far the actuator's command must turn back before it moves, or 0 if it follows freely.
    """

    period: float
    swing: float
    sticks: float
    actuator: Signal
    sensor: Signal

    def __str__(self) -> str:
        swing, sticks = f"{self.swing:.2g} {self.sensor.unit}", f"{self.sticks:.2g} {self.actuator.unit}"
        start = f"{self.sensor.name} swings by {swing.strip()} every {self.period:.3g} s in the log."
        if not self.sticks:
            return start
        return (
            f"{start} That comes from a sticking valve, and not from the gains: {self.actuator.name} must turn "
            f"back by about {sticks.strip()} before the plant answers. New gains will only change its pace. "
            "Have the valve or its positioner serviced, and then log the loop again."
        )


def find_oscillation(history: History) -> Oscillation | None:
    """One that lasts while the set point stands still."""
    still = [rows for rows in runs(np.diff(history.r) == 0) if rows.stop - rows.start >= 10 * CYCLES]
    for rows in sorted(still, key=lambda rows: rows.start - rows.stop)[:5]:
        # The first part holds the answer to the set point's step.
        rows = slice(rows.start + (rows.stop - rows.start) // 10, rows.stop)
        period, likeness = _period(history.y[rows])
        if likeness < RAGGED:
            continue
        every = max(period // PER_CYCLE, 1)
        u, y = (one[rows][-MOST_CYCLES * period :] for one in (history.u, history.y))
        u, y = u[::every], scipy.ndimage.uniform_filter1d(y, every)[::every]
        swing = float(np.ptp(np.quantile(_quick(y, period // every), [0.03, 0.97])))
        sticks = _stickiness(u, y, period // every) if period >= SHAPE else 0.0
        if sticks or likeness > REGULAR:
            return Oscillation(period * history.dt, swing, sticks, history.actuator, history.sensor)
    return None


def _period(y: Vector) -> tuple[int, float]:
    """In samples, from the first trough of the autocorrelation and the peak after it, and the trough's depth."""
    y = _quick(y, len(y) // CYCLES)
    likeness = scipy.signal.correlate(y, y)[len(y) - 1 :][: len(y) // CYCLES] / (y @ y + 1e-300)
    if not (troughs := runs(likeness < -RAGGED / 2)):
        return 0, 0.0
    trough = troughs[0]
    half = (trough.start + trough.stop) // 2
    period = half + int(np.argmax(likeness[half : 3 * half]))
    return period, -likeness[trough].min() if period >= 6 and likeness[period] > RAGGED / 2 else 0.0


def _quick(signals: Matrix, period: int) -> Matrix:
    """Without what is slower than the period."""
    return signals - scipy.ndimage.uniform_filter1d(signals, period)


def _shape(signals: Matrix, period: int) -> Matrix:
    return scipy.ndimage.uniform_filter1d(_quick(signals, period), period // SHAPE)


def _stickiness(u: Vector, y: Vector, period: int) -> float:
    swing = np.ptp(np.quantile(_quick(u, period), [0.01, 0.99]))
    bands, jumps = np.array([(0.0, 0.0), *product(swing * np.linspace(0.2, 1.1, 19), (0, 0.25, 0.5, 1))]).T
    valves, target = _sticking(u, bands, bands * jumps), _shape(y, period)[period:]
    valves -= valves.mean(axis=1, keepdims=True)
    left = np.ones(len(bands))
    for lag in period * np.geomspace(0.01, 10, 14):
        answers = _shape(scipy.signal.lfilter([1.0], [1.0, -np.exp(-1 / lag)], valves), period)
        for delay in range(period // 3 + 1):
            x = answers[:, period - delay : len(u) - delay]
            explained = (x @ target) ** 2 / (np.sum(x * x, axis=1) * (target @ target) + 1e-300)
            left = np.minimum(left, 1 - explained)
    best = np.argmin(left)
    return float(bands[best]) if left[best] < min(UNEXPLAINED, STICKING_PAYS * left[0] - GRID_ERROR) else 0.0


def _sticking(u: Vector, bands: Vector, jumps: Vector) -> Matrix:
    """The positions of valves that stick until the command has turned back by `bands`, and then `jump`."""
    positions, now = np.empty((len(bands), len(u))), np.full(len(bands), u[0])
    for k, command in enumerate(u):
        pull = command - now
        now = np.where(np.abs(pull) > bands / 2, command - np.sign(pull) * (bands / 2 - jumps), now)
        positions[:, k] = now
    return positions
