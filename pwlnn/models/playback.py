"""The free run of an equation over a log, whatever the log's period and gaps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pwlnn.arrays import Mask, Matrix, Vector, filled
from pwlnn.errors import DataError
from pwlnn.models.equation import Equation
from pwlnn.numerics.lm import Differenced, levenberg_marquardt
from pwlnn.signals.data import Data
from pwlnn.signals.resampling import SAME_PERIOD, resample_piece

LONGEST_WINDOW = 400
"""The most rows that are smoothed into a starting state."""
WITHIN_NOISE = 2.0
"""A model follows rows to within the noise if its rms error is at most this many standard deviations."""
FEW_POLES, EARLIER, MISFIT = 4, 8000, 0.003
"""A linear model with more poles starts from so many unknown earlier inputs, and may miss this share of an output."""
AT_REST = (
    "The first {given} output rows are fewer than the model's longest lag, {needed}, so the plant is taken to "
    "be at rest before them."
)


@dataclass(frozen=True, eq=False)
class Playback:
    """The free run `y` on the log's own grid, and which of its samples were `given` to start it."""

    y: Matrix
    given: Mask
    warnings: tuple[str, ...]


def rows_needed(equation: Equation, dt: float, log: Data) -> int:
    """How many rows of `log` cover the longest lag."""
    return max(int(np.ceil((equation.lags.longest - 1) * dt / log.dt - SAME_PERIOD)) + 1, 1)


def play(equation: Equation, dt: float, log: Data, init: int, noise: Vector | None = None) -> Playback:
    """Run free from the first `init` rows of the log, and again from as many after each gap in the inputs.

    With the sensors' `noise`, those rows are first smoothed into a better starting state.
    """
    ratio = dt / log.dt if abs(dt / log.dt - 1) > SAME_PERIOD else 1.0
    y, given = np.full(log.y.shape, np.nan), np.zeros(len(log), dtype=bool)
    warnings: list[str] = []
    for rows, count in _pieces(log, init):
        u, head = log.u[rows], np.column_stack([filled(one) for one in log.y[rows][:count].T])
        if ratio != 1:
            head = resample_piece(u[:count], head, ratio)[1]
            u = resample_piece(u, u, ratio)[0]
            u = np.vstack([u, u[-1:]])  # One more sample, for the log's rows inside the last period.
        if len(head) < equation.lags.longest and count < rows.stop - rows.start:
            warnings.append(AT_REST.format(given=count, needed=rows_needed(equation, dt, log)))
        run = equation.free_run(u, head if noise is None else _smoothed(equation, u, head, noise))
        if ratio != 1:
            at = np.arange(rows.stop - rows.start) / ratio
            run = np.column_stack([np.interp(at, np.arange(len(run)), column) for column in run.T])
        y[rows], given[rows.start : rows.start + count] = run, True
    if not given.any():
        raise DataError(f"{log.source} has no output in its first {init} rows to start from. Raise `init=`.")
    return Playback(y, given, tuple(warnings[:1]))


def _pieces(log: Data, init: int) -> Iterator[tuple[slice, int]]:
    """Each piece that has outputs to start from, and how many samples its first `init` rows cover."""
    times = np.sort(log.row_times)
    for rows in log.pieces():
        t = log.t[rows]
        last = times[min(np.searchsorted(times, t[0] - log.dt / 2) + init, len(times)) - 1]
        count = init if len(log.row_times) == len(log) else int(np.searchsorted(t, last + log.dt / 2))
        known = np.isfinite(log.y[rows][:count])
        if known.any(axis=0).all():
            yield rows, int(np.flatnonzero(known.any(axis=1))[-1]) + 1


def _from_earlier_inputs(equation: Equation, u: Matrix, head: Matrix, noise: Vector) -> Matrix | None:
    """The likeliest run through `head` of a stable linear equation, if its unknown earlier inputs were like `u`.

    The last few outputs of a plant of high order say too little of its state, and their noise would ring for long.
    """
    if equation.network.neurons or equation.lags.memory <= FEW_POLES:
        return None
    first, start = max(len(head) - LONGEST_WINDOW, 0), head.mean(axis=0, keepdims=True)
    known, spans = head[first:], np.ptp(head, axis=0)
    inputs = np.vstack([np.tile(u.mean(axis=0), (EARLIER, 1)), u[first : len(head)]])
    run, columns = equation.free_run(inputs, start), []
    for pulse in np.diag(u.std(axis=0)):
        response = equation.free_run(inputs + np.outer(np.arange(len(inputs)) == 1, pulse), start) - run
        if not np.abs(response[EARLIER:]).max() <= np.abs(response).max() / 10:
            return None
        columns.append(sliding_window_view(response[2:], len(known), axis=0).transpose(0, 2, 1))
    effects = np.concatenate(columns).reshape(-1, known.size)
    state, doubt = effects.T @ effects, np.resize(noise**2 + (MISFIT * spans) ** 2 + 1e-300, known.size)
    # A load may have moved the level, which is no part of the state.
    covariance = state + np.tile(np.diag(spans**2), (len(known),) * 2) + np.diag(doubt)
    change = state @ np.linalg.solve(covariance, (known - run[EARLIER:]).ravel())
    return np.vstack([head[:first], run[EARLIER:] + change.reshape(known.shape)])


def _smoothed(equation: Equation, u: Matrix, head: Matrix, noise: Vector) -> Matrix:
    """`head`, with its last rows replaced by the free run that fits them best.

    Two noisy samples give a poor slope, and a slow plant remembers that for long. The window is the longest
    that the model follows to within the noise: over a longer one, its own errors would bias the state.
    """
    if (found := _from_earlier_inputs(equation, u, head, noise)) is not None:
        return found
    memory = equation.lags.memory
    earliest = equation.lags.longest - memory if len(head) >= equation.lags.longest else 0
    window = min(len(head) - earliest, LONGEST_WINDOW)
    scale = np.maximum(noise, 1e-9 * (equation.high - equation.low))
    while memory and window > memory:
        start = len(head) - window
        recent = slice(max(start + memory - equation.lags.longest, 0), len(head))
        problem = _StartingState(equation, u[recent], head[recent], start - recent.start, memory, scale)
        solution = levenberg_marquardt(
            Differenced(problem.residuals, 1e-3), np.zeros(memory * len(scale)), epochs=8, tolerance=1e-3
        )
        if solution.cost <= WITHIN_NOISE**2 * (window - memory) * len(scale):
            return np.vstack([head[: recent.start], problem.run(solution.weights)])
        window = min(window - 1, (window + memory) // 2)
    return head


@dataclass(frozen=True, eq=False)
class _StartingState:
    """The errors of a short free run, against corrections to its first `memory` rows. Both are in `scale`."""

    equation: Equation
    u: Matrix
    y: Matrix
    start: int
    memory: int
    scale: Vector

    def run(self, corrections: Vector) -> Matrix:
        first = self.y[: self.start + self.memory].copy()
        first[self.start :] += corrections.reshape(self.memory, -1) * self.scale
        return self.equation.free_run(self.u, first)

    def residuals(self, corrections: Vector) -> Vector:
        return ((self.y - self.run(corrections))[self.start :] / self.scale).ravel()
