"""A smooth plant as a few local linear models, one neuron each.

A slow plant's gain is a small difference between large slopes, so kinks at unrelated places spoil it. Here the
static curve is cut into chords, and chord j gets the plant's local model g_j, turned to pass through both
of its ends. With any bypass B,

    y = B phi + sum_j clip((g_j - B) phi, from the chord's first end to its second) + a constant

is exactly g_j along chord j. B only decides where one model gives way to the next away from rest, and is fitted
to a free run. Regressors start with a column of ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import Activation
from pwlnn.numerics.lm import Damping, Differenced, levenberg_marquardt

FEW, CHORD = 32, 0.04
"""So many neurons fit any board. Fewer do if the gain changes by less than this share from chord to chord."""
LEVELS, NEWTON_STEPS = 400, 20
TAILS = 0.06
"""Chords grow longer over this share of the data at each end: a log reaches past its working range."""
DYNAMICS = 0.3
"""How much a change in the plant's speed needs a new chord, beside the same change in its gain."""
BEYOND = 1.5
"""The outer chords go on for this many times the range of the data. Further would cost float32 its digits."""
SIZES = (1, 2, 0.3, 8, 100)
"""How sharply one model gives way to the next, for the bypass to start from. The sharper, the surer it is to work."""
PULL = 0.01
"""The share of the first errors that a bypass must gain for each unit of sharpness, which costs float32 digits."""
EPOCHS, STEP = 12, 1e-4


def at_rest(weights: Weights, levels: Matrix) -> Matrix:
    """The regressors at rest at each row of `levels` (the output, then the inputs), or NaN where there is no rest.

    Newton's method changes the inputs as little as it can, and keeps them within those of `levels`.
    """
    lags_of, levels = weights.lags_of(levels.shape[1]), levels.copy()
    low, high = levels[:, 1:].min(axis=0), levels[:, 1:].max(axis=0)
    for _ in range(NEWTON_STEPS):
        rest = levels @ lags_of.T + np.eye(1, len(lags_of))
        pull = weights.slopes(rest) @ lags_of[:, 1:]
        step = pull * ((weights(rest) - levels[:, 0]) / (np.sum(pull**2, axis=1) + 1e-300))[:, None]
        levels[:, 1:] = (levels[:, 1:] - step.clip(-0.5, 0.5)).clip(low, high)
    return np.where(np.abs(step).max(axis=1, keepdims=True) < 1e-6, rest, np.nan)


@dataclass(frozen=True, eq=False)
class RestingModels:
    """Regressors at `rest`, in the order of their output, with the `local` model at each.

    `need` is the running total of how much the local models change, as a logarithm.
    """

    terms: Indices
    rest: Matrix
    local: Matrix
    need: Vector

    @classmethod
    def of(cls, smooth: Weights, data: Matrix) -> "RestingModels | None":
        """Through the middle of the `data` (the output, then the inputs), if the network can rest there."""
        y = data[:, 0]
        levels = np.linspace(np.quantile(y, 0.005), np.quantile(y, 0.995), LEVELS)
        near = np.exp(-(((levels[:, None] - data[:, 0]) / (0.05 * np.ptp(y))) ** 2)) + 1e-100
        starts = np.column_stack([levels, near @ data[:, 1:] / near.sum(axis=1, keepdims=True)])
        rest = at_rest(smooth, np.vstack([starts, data.min(axis=0), data.max(axis=0)]))[:LEVELS]
        found = np.isfinite(rest[:, 0])
        if found.mean() < 0.5 or not (smooth.terms[:, 0] == 0).any():
            return None
        return cls.through(smooth, rest[found], smooth.slopes(rest[found]), y)

    @classmethod
    def through(cls, like: Weights, rest: Matrix, local: Matrix, y: Vector) -> "RestingModels":
        """With the regressors of `like`, for data with the outputs `y`."""
        below = (0.5 + np.searchsorted(np.sort(y), rest[1:, 1])) / (1 + len(y))
        sums = local @ like.lags_of(1 + like.terms[:, 0].max())
        drive, pull = np.log(np.abs([np.linalg.norm(sums[:, 1:], axis=1), 1 - sums[:, 0]]) + 1e-12)
        steps = np.hypot(np.diff(drive - pull), DYNAMICS * np.diff(drive)) + 1e-9
        steps = (steps + steps.mean() / 20) * np.minimum(np.minimum(below, 1 - below) / TAILS, 1) ** 0.5
        return cls(like.terms, rest, local, np.append(0.0, np.cumsum(steps)))

    def network(
        self, neurons: int | None, activation: Activation, errors: Callable[[Weights], Vector] | None = None
    ) -> Weights | None:
        """So many `neurons`, or as many as it needs, with the bypass that leaves the least `errors`."""
        each = 1 if activation.linear_piece == (-1.0, 1.0) else 2
        neurons = neurons or int(np.clip(each * (self.need[-1] // CHORD + 1), 2 * each, FEW))
        weights = self._chords(neurons // each, errors) if neurons >= 2 * each else None
        return weights and weights.with_neurons(neurons, activation.name)

    def _chords(self, count: int, errors: Callable[[Weights], Vector] | None) -> Weights | None:
        at = np.linspace(0, self.need[-1], 2 * count + 1)
        ends, local = (
            np.column_stack([np.interp(places, self.need, column) for column in table.T])
            for places, table in ((at[::2], self.rest), (at[1::2], self.local))
        )
        moves, past, y = np.diff(ends, axis=0), np.append(False, self.terms[:, 0] == 0), ends[:, 1]
        inputs = moves * ~past
        missing = moves[:, 1] - np.sum(local * moves, axis=1)
        turn = local * np.sign(local * inputs) ** 2
        local += turn * (missing / (np.sum(turn * inputs, axis=1) + 1e-300))[:, None]
        ends[[0, -1]] += (BEYOND * np.ptp(y) / np.diff(y)[[0, -1]] * [-1, 1])[:, None] * moves[[0, -1]]

        joined, usual = partial(_joined, self.terms, ends, local), local.mean(axis=0)[1:]
        starts = [usual - size * way for size in SIZES for way in (np.eye(1, len(usual))[0], usual)]
        if not (errors and (starts := [bypass for bypass in starts if joined(bypass)])):
            return next(filter(None, map(joined, starts)), None)
        problem = Differenced(
            lambda bypass: errors(one) if (one := joined(bypass)) else np.full(1, np.inf), STEP
        )
        start = min(starts[:6], key=lambda bypass: problem.cost(bypass, np.inf))
        cost = problem.cost(start, np.inf) + 1e-12
        damping = Damping(cost, gradual=True)
        return joined(
            levenberg_marquardt(
                problem,
                start,
                epochs=EPOCHS,
                damping=damping,
                decay=PULL * cost,
                center=usual,
                tolerance=0.02,
            ).weights
        )


def _joined(terms: Indices, ends: Matrix, local: Matrix, bypass: Vector) -> Weights | None:
    """None if a neuron would also be on its slope along another chord than its own."""
    bypass = np.append(0.0, bypass)
    output = np.sum((local - bypass) * np.diff(ends, axis=0), axis=1) / 2
    hidden = (local - bypass) / (output[:, None] + 1e-100)
    hidden[:, 0] -= np.sum(hidden * (ends[1:] + ends[:-1]), axis=1) / 2
    sides = np.where(np.arange(len(ends))[:, None] > np.arange(len(output)), 1, -1)
    bypass[0] = ends[0, 1] - bypass @ ends[0] + output.sum()
    return Weights(terms, bypass, hidden, output) if (ends @ hidden.T * sides).min() > 1 - 1e-6 else None
