"""A network of tanh neurons, rewritten as a piecewise-linear one.

On a smooth plant, tanh neurons train to a lower error than kinked ones and have far truer slopes: a kinked
network's slope jumps about between its few pieces. So the search trains tanh neurons. If the plant is told by its
local models at rest, a few `chords` then take their place. Otherwise each is replaced by several piecewise-linear
neurons along its own direction. Regressors `phi` start with a column of ones.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.identification.chords import RestingModels, at_rest
from pwlnn.identification.networks.training import Trainer
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import Activation

SMOOTH = "tanh"
GAIN_ERROR, RUN_ERROR = 0.1, 0.04
"""By what share the pieces may differ from smooth neurons, in static gain and in squared free-run error."""
UNFELT = 0.012
"""An error of this share of the output's spread costs a loop nothing, and is worth paying for few neurons."""
REACH = 0.25
"""Kinks continue this share of a neuron's range beyond the data, so that a bend goes on a little."""
FLAT = 4.0
"""Beyond this input, tanh is flat to 0.1%."""
RUN_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Rewriting:
    """The ways to give `smooth` another `activation`, judged on the trainer's record."""

    trainer: Trainer
    smooth: Weights
    activation: Activation

    def fewest(self, most: int) -> Weights:
        """The fewest neurons, up to `most`, that keep both the error and the gains."""
        chords = self._chords(None)
        if chords and self._miss(chords, UNFELT) < 1:
            return chords
        count, tried = len(self.smooth.output), list[tuple[float, Weights]]()
        for neurons in sorted({min(pieces * count, most) for pieces in (4, 8, 12, 16, 24, 32, 64)}):
            weights = self.fitted(neurons)
            tried.append((self._miss(weights), weights))
            if tried[-1][0] < 1:
                break
        return min([*tried, *([(self._miss(chords), chords)] if chords else [])], key=lambda one: one[0])[1]

    def exactly(self, trained: Weights) -> Weights:
        """As many neurons as `trained` has, which is a network of this activation that was fitted to the record."""
        chords = self._chords(len(trained.output))
        if chords is None or self._error(trained) < (1 - RUN_ERROR) * self._smooth_error:
            return trained
        return min(chords, trained, key=lambda weights: max(self._miss(weights, UNFELT), 1.0))

    def fitted(self, neurons: int) -> Weights:
        return fitted_pieces(self.smooth, self._phi, self.activation, neurons)

    def _chords(self, neurons: int | None) -> Weights | None:
        record, shape = self.trainer.record, self.trainer.shape
        run = partial(
            Weights.free_run,
            u=record.u[:, :RUN_ROWS].T.copy(),
            y_init=record.y[:1, None],
            low=shape.low,
            high=shape.high,
        )
        curve, target = RestingModels.of(self.smooth, self._data), run(self.smooth)
        return (
            curve.network(neurons, self.activation, lambda weights: target - run(weights)) if curve else None
        )

    def _miss(self, weights: Weights, unfelt: float = 0.0) -> float:
        """Under 1 if they keep the error, and the static gains at nine in ten of the data's levels."""
        more = (self._error(weights) - self._smooth_error) / (RUN_ERROR * self._smooth_error + unfelt**2)
        rests = np.isfinite(self._gains[0][:, 0])
        if rests.mean() < 0.5:
            return more
        (b, a), (b_, a_) = ((b[rests], a[rests]) for b, a in (self._gains, self._gain_parts(weights)))
        errors = np.linalg.norm(b_ * a - b * a_, axis=1) / (np.linalg.norm(b * a_, axis=1) + 1e-300)
        return max(more, float(np.quantile(np.nan_to_num(errors, nan=1.0), 0.9)) / GAIN_ERROR)

    def _gain_parts(self, weights: Weights) -> tuple[Matrix, Matrix]:
        """b and a of the static gains b / a, at the rest that is nearest to each row of the data."""
        rest = at_rest(weights, self._data[::4])
        sums = weights.slopes(np.nan_to_num(rest)) @ weights.lags_of(self._data.shape[1]) * rest[:, :1]
        return sums[:, 1:], 1 - sums[:, :1]

    def _error(self, weights: Weights) -> float:
        return float(np.mean(self.trainer.errors(weights) ** 2)) + 1e-20

    @cached_property
    def _smooth_error(self) -> float:
        return self._error(self.smooth)

    @cached_property
    def _gains(self) -> tuple[Matrix, Matrix]:
        return self._gain_parts(self.smooth)

    @cached_property
    def _phi(self) -> Matrix:
        return self.trainer.phi[:: 1 + len(self.trainer.phi) // 1000]

    @cached_property
    def _data(self) -> Matrix:
        record = self.trainer.record
        return np.column_stack([record.y, record.u.T])[:: 1 + len(record) // 1000]


def fitted_pieces(smooth: Weights, phi: Matrix, activation: Activation, neurons: int) -> Weights:
    """`neurons` neurons of `activation` that follow `smooth` on and around `phi`, by least squares."""
    symmetric, samples = _is_symmetric(activation), _samples(smooth, phi)
    ladders = [_ladder(np.abs(z) if symmetric else z, v) for z, v in zip(samples, smooth.output, strict=True)]
    counts = 1 + _shares([need[-1] for _, need in ladders], neurons - len(ladders))
    parts = []
    for z, (places, need), count in zip(samples, ladders, counts, strict=True):
        kinks = np.interp((np.arange(count) + 0.5) / count * need[-1], need, places)
        slopes, offsets = (1 / kinks, 0 * kinks) if symmetric else (kinks**0, -kinks)
        parts.append(_fit(activation, slopes, offsets, z))
    return _joined(smooth, parts, activation)


def _is_symmetric(activation: Activation) -> bool:
    return activation.linear_piece == (-1.0, 1.0)


def _samples(smooth: Weights, phi: Matrix) -> list[Vector]:
    """Each neuron's inputs on the data, and evenly over a somewhat wider range."""
    return [
        np.append(z, np.linspace(z.min() - REACH * np.ptp(z), z.max() + REACH * np.ptp(z), 200))
        for z in smooth.hidden @ phi.T
    ]


def _ladder(z: Vector, output: float) -> tuple[Vector, Vector]:
    """Places over the range of `z`, and the running total of how much each needs a kink.

    The slope's mean squared error is least with (density x curvature^2)^(1/3) kinks per unit length.
    """
    low, high = np.clip([z.min(), z.max()], -FLAT, FLAT)
    counts, edges = np.histogram(z, 60, (low, high + 1e-6))
    value, widths = np.tanh((edges[1:] + edges[:-1]) / 2), np.diff(edges)
    need = ((counts + 0.1) / widths * (output * value * (1 - value**2)) ** 2) ** (1 / 3)
    return edges, np.append(0, np.cumsum(need * widths))


def _shares(needs: list[float], total: int) -> Vector:
    running = np.cumsum(np.array(needs) + 1e-300)
    return np.diff(np.round(running / running[-1] * max(total, 0)), prepend=0)


def _fit(activation: Activation, slopes: Vector, offsets: Vector, z: Vector) -> tuple[Vector, Vector, Vector]:
    """The pieces act(slopes z + offsets), and the weights on them, z and 1 that give tanh z."""
    columns = np.column_stack([activation.evaluate(z[:, None] * slopes + offsets)[0], z, z**0])
    return slopes, offsets, np.linalg.lstsq(columns, np.tanh(z), rcond=1e-9)[0]


def _joined(smooth: Weights, parts: list[tuple[Vector, Vector, Vector]], activation: Activation) -> Weights:
    bypass, hidden, output = smooth.bypass.copy(), [], []
    constant = np.eye(1, len(bypass))[0]
    for row, weight, (slopes, offsets, fitted) in zip(smooth.hidden, smooth.output, parts, strict=True):
        bypass += weight * (fitted[-2] * row + fitted[-1] * constant)
        hidden.append(np.outer(slopes, row) + np.outer(offsets, constant))
        output.append(weight * fitted[:-2])
    return Weights(smooth.terms, bypass, np.vstack(hidden), np.concatenate(output), activation.name)
