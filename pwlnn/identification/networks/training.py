"""Training one shape of network on the likelihood.

The network runs free, and its errors are the disturbances: either white, which is the likelihood with no load, or
those of the `parameters`' plant with no input. Rounds of Levenberg-Marquardt on the weights take turns with fits
of that disturbance, and with MacKay's (1992) update of the weights' prior, so the evidence chooses how far the
neurons may bend.
"""

import math
from dataclasses import dataclass

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.kalman import LANES
from pwlnn.identification.likelihood import PARTS, Evidence, Likelihood, Trace
from pwlnn.identification.networks.sensitivity import Setup
from pwlnn.identification.networks.shape import Basis, Shape
from pwlnn.identification.networks.shooting import ShootingProblem, settle
from pwlnn.identification.networks.warm_start import warm_start
from pwlnn.identification.record import EXACT, MISSING, Record
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.lanes import NARROW, padded_zeros, round_up
from pwlnn.numerics.lm import Damping, Solution, levenberg_marquardt

SEGMENT = 2048
"""The longest free run in training."""
SHORT_RUNS = ((40, 12), (200, 6))
"""The rows of the runs that new neurons train on first, and the epochs: short runs have fewer local minima."""
ROUND = 20
"""Epochs between updates of the disturbance and of the prior."""
CONVERGED = 1e-3
USUAL_DECAY = 4.0
"""The precision of the weights' prior before the evidence has spoken, and worth as many weights as it."""
BYPASS_DECAY, BIAS_DECAY, UNHELD = 10.0, 0.01, 1e-7
"""Relative to that of the neurons' weights. The last is for a model with no neurons."""
NUDGE = 0.05
HOPE = 30.0
"""New neurons get the prior that would suit errors with this many times less variance, or none would survive."""
ROWS_PER_WEIGHT, LEAST_ROWS = 12, 2000
"""J'J is estimated from this many rows for each weight, and from at least so many."""
NOISE_ROWS = 6000
"""The disturbance is fitted to this many rows."""


@dataclass(frozen=True, eq=False)
class Trained:
    """A network, with the `errors` of its free run at the record's `rows`, and their `disturbance` unless white.

    `decay` is the precision of the weights' prior. `spread` has a column for each independent way in which the
    output weights and the bypass are uncertain. `work` is what training cost, in multiplications.
    """

    shape: Shape
    weights: Weights
    rows: Indices
    errors: Vector
    disturbance: Vector | None
    evidence: Evidence
    decay: float
    spread: Matrix
    work: float

    @property
    def error(self) -> float:
        return float(np.mean(self.errors**2))


class Trainer:
    """The regressors of one shape on one record, ready for any number of trainings."""

    def __init__(self, record: Record, shape: Shape) -> None:
        self.record, self.shape = record, shape
        # What the inputs did before a piece began is unknown, so a run waits until its lags are inside.
        spans = [(piece.start + max(shape.reach - shape.memory, 0), piece.stop) for piece in record.pieces]
        spans = [(start, stop) for start, stop in spans if stop - start > shape.memory + 2]
        self.rows = np.concatenate([np.arange(*span) for span in spans or [(0, 0)]])
        ends = np.cumsum([0, *(stop - start for start, stop in spans)])
        self.runs = _shorter(np.column_stack([ends[:-1], ends[1:]]), SEGMENT)
        self.y, signals = record.y[self.rows], [record.y, *record.u]
        phi = np.ones((1 + len(shape.terms), len(self.rows)))
        for column, (signal, lag) in zip(phi[1:], shape.terms, strict=True):
            column[:] = signals[signal][np.maximum(self.rows - lag, 0)]
        self.phi = phi.T
        self.basis = Basis.of(self.phi[:: 1 + len(self.rows) // NOISE_ROWS], shape.whitening)
        features, self._past = self.basis.features, slice(1, 1 + len(shape.y_lags))
        width = round_up(len(features), NARROW)
        self._feedback = padded_zeros(len(shape.y_lags), width)
        self._feedback[:, : len(features)] = features[:, self._past].T[::-1]
        outside = np.zeros((features.shape[1], width))
        outside[:, : len(features)] = features.T
        outside[self._past] = 0.0
        self._exogenous = np.matmul(self.phi, outside, out=padded_zeros(len(self.rows), width))

    def first_guess(self) -> Weights:
        """A linear model by least squares, with the smoothing that gives it the best free run.

        Averaging neighbouring equations keeps sensor noise from dragging the poles towards zero.
        """
        sums = np.cumsum(np.column_stack([self.phi @ self.basis.features.T, self.y]), axis=0)
        guesses = []
        for width in (4**power for power in range(5) if power == 0 or 8 * 4**power < len(sums)):
            means = ((sums[width:] - sums[:-width]) / width)[:: max(width // 4, 1)]
            gram = means.T @ means + 1e-9 * np.eye(means.shape[1])
            guesses.append(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]))
        problem = ShootingProblem.of(self._setup(self.runs, 1.0, 0), guesses[0], self.y)
        return self._weights(min(guesses, key=lambda guess: problem.cost(guess, np.inf)), 1.0, 0)

    def train(
        self, start: Weights, epochs: int, seed: tuple[int, ...], like: Trained | None = None, renew: int = 0
    ) -> Trained:
        """Continue from `start`, which may have other lags and fewer neurons, with the prior and the kind of
        disturbance of `like`. `renew` of the weaker neurons are drawn afresh."""
        shape, start, random = self.shape, start.on(self.shape.terms), np.random.default_rng(seed)
        vector, center, scale, fresh = warm_start(
            shape, self.basis, self.phi, start, self._unexplained(start), renew, random
        )
        stride = row_stride(len(self.rows), len(vector))
        shares, bypass = (
            np.full(len(vector), 1.0 if shape.neurons else UNHELD),
            (self.basis.seen + 1) * shape.neurons,
        )
        shares[bypass:] *= BYPASS_DECAY
        shares[: shape.neurons] = shares[bypass] = BIAS_DECAY * shares[0]
        decay = like.decay if like and like.shape.neurons else USUAL_DECAY
        excess, disturbance = (like.evidence.dispersion, like.disturbance) if like else (1.0, None)
        hope, guess, mu, tally = HOPE if 2 * fresh > shape.neurons else 1.0, self.y, 0.0, np.zeros(2)

        def over(runs: Indices, disturbance: Vector | None = None) -> ShootingProblem:
            return ShootingProblem.of(
                self._setup(runs, scale, shape.neurons, disturbance), vector, guess, stride
            )

        def descend(problem: ShootingProblem, weights: Vector, some: int) -> Solution:
            cost = min(settle(problem, weights, 2), MISSING)
            pull = decay * excess * cost / len(self.rows) / hope
            # A new neuron has no output yet, so only the damping keeps the prior from erasing its weights.
            damping = Damping(mu or 10 * pull + CONVERGED * cost + 1e-12, up=4.0, most=1e14, gradual=True)
            solution = levenberg_marquardt(
                problem, weights, epochs=some * (cost < MISSING), damping=damping, decay=pull * shares, center=center,
                tolerance=CONVERGED,
            )  # fmt: skip
            tally[:] += problem.tally
            return solution

        if hope > 1 and shape.memory:
            warmed = vector
            for length, some in SHORT_RUNS:
                warmed = descend(
                    over(_shorter(self.runs, max(length, 8 * shape.memory))), warmed, some
                ).weights
            # What fits short runs can be unstable in long ones.
            if settle(over(self.runs), warmed, 2) < HOPE * settle(over(self.runs), vector, 2):
                vector = warmed
        for _ in range(-(-epochs // ROUND)):
            problem = over(self.runs, disturbance)
            solution = descend(problem, vector, min(ROUND, epochs))
            vector, mu, cost = solution.weights, solution.mu, settle(problem, solution.weights, 1)
            guess, variance = problem.y.copy(), cost / self.record.known[self.rows].sum() + EXACT**2
            upper = np.triu(problem.normal_equations(vector)[0][: len(vector), : len(vector)])
            if not (cost < MISSING and upper.max() < MISSING**2 and np.isfinite(upper).all()):
                return self._diverged(start)
            information, excess = (
                (upper + np.triu(upper, 1).T) / variance,
                persistence(problem.errors, self.record.pace),
            )
            gains = np.linalg.eigvalsh(information / np.sqrt(np.outer(shares, shares))).clip(0)
            size = float(shares @ (vector - center) ** 2)
            decay = (
                (np.sum(gains / (gains + decay * excess)) + USUAL_DECAY) / (size + 1)
                if shape.neurons
                else decay
            )
            if disturbance is not None:
                disturbance = self.fit_disturbance(self.y - guess, disturbance)
            if solution.reason != "epochs" and hope == 1:
                break
            hope = 1.0
        # Fitted states can balance an unstable model on the data for a whole segment. No real start would.
        cost = problem.nudge(vector, NUDGE * math.sqrt(variance))
        errors = np.nan_to_num(self.y - problem.y, nan=MISSING)
        white = len(errors) * math.log(cost / len(errors) + EXACT**2)
        deviance = white if disturbance is None else float(self.filtered(errors, disturbance).deviances.sum())
        # The prior is centred on a linear fit, so that is paid for here.
        odds = math.log(len(self.record)) * (len(shape.terms) + shape.memory) * bool(shape.neurons)
        evidence = Evidence(
            deviance * len(self.record) / len(errors), decay * size, gains / decay, odds, excess
        )
        outer = slice(self.basis.seen * shape.neurons, None)
        values, axes = np.linalg.eigh((information / excess + np.diag(decay * shares))[outer, outer])
        spread = scale * axes / np.sqrt(np.maximum(values, 1e-14 * values[-1]))
        spread = np.vstack([spread[: shape.neurons], self.basis.features.T @ spread[shape.neurons :]])
        work = len(self.rows) * (len(vector) + 100) * (tally[0] + tally[1] * (8 + len(vector) / 8 / stride))
        weights = self._weights(vector, scale, shape.neurons)
        return Trained(shape, weights, self.rows, errors, disturbance, evidence, float(decay), spread, work)

    def _diverged(self, start: Weights) -> Trained:
        nothing, errors = np.zeros(0), np.full(len(self.rows), MISSING)
        return Trained(
            self.shape,
            start,
            self.rows,
            errors,
            None,
            Evidence(math.inf, 0.0, nothing, 0.0, 1.0),
            USUAL_DECAY,
            nothing,
            0.0,
        )

    def _likelihood(self, errors: Vector, rows: slice = slice(None)) -> Likelihood:
        record, errors = self.record, errors[rows]
        blur, edges = record.blur[self.rows[rows]], np.array([0, len(errors)])
        return Likelihood(
            Record(
                np.zeros((0, len(errors))),
                errors,
                blur,
                edges,
                record.floor,
                record.pace,
                self.rows[rows],
                np.zeros(0),
                True,
            )
        )

    def fit_disturbance(self, errors: Vector, start: Vector | None = None) -> Vector:
        """The likeliest plant with no input that gives `errors`: a load through a pair of poles, and noise."""
        first = max(len(errors) - NOISE_ROWS, 0) // 2
        likelihood, noise = (
            self._likelihood(errors, slice(first, first + NOISE_ROWS)),
            math.log(self.record.noise),
        )
        starts = np.tile(p.blank(0), (LANES, 1))
        starts[:, [p.SENSOR, p.MOTION, p.PAIRS + 1]] = noise, noise, 0.0
        starts[:, p.PAIRS] = np.repeat(np.log(self.record.pace * np.array([1, 4])), LANES // 2)
        starts[:, p.LOAD] = noise + np.tile(np.linspace(-6, 1, LANES // 2), 2)
        starts[:, p.FORCE] = starts[:, p.LOAD] + 2
        best = likelihood.ranked(starts if start is None else start[None])[0]
        return likelihood.fit(best, ROUND if start is None else ROUND // 5).plant

    def _unexplained(self, start: Weights) -> float:
        """The one-step error of a linear `start`, less what the sensor's noise makes of it."""
        if len(start.output):
            return 0.0
        noise = self.record.noise**2 * (1 + start.bypass[self._past] @ start.bypass[self._past])
        return math.sqrt(max(float(np.var(self.y - self.phi @ start.bypass) - noise), 0.0))

    def filtered(self, errors: Vector, disturbance: Vector) -> Trace:
        """The `errors` of a run, as the filter of `disturbance` sees them."""
        return self._likelihood(errors).trace(disturbance)

    def errors(self, weights: Weights, run: Vector | None = None) -> Vector:
        """Those of the free run of `weights` as they are, however many neurons they have, unless `run` is that."""
        if run is not None:
            return self.y - run[self.rows]
        basis, neurons = self.basis, len(weights.output)
        hidden, bypass = (
            basis.coordinates(weights.hidden, basis.seen),
            basis.coordinates(weights.bypass, len(basis.features)),
        )
        vector = np.concatenate([hidden.ravel(), weights.output, bypass])
        setup = self._setup(self.runs, 1.0, neurons)._replace(
            activation=activation_named(weights.activation).code
        )
        settle(problem := ShootingProblem.of(setup, vector, self.y, trains=False), vector, 2)
        return np.nan_to_num(self.y - problem.y, nan=MISSING)

    def _setup(self, runs: Indices, scale: float, neurons: int, disturbance: Vector | None = None) -> Setup:
        shape, basis, blur = self.shape, self.basis, self.record.blur[self.rows]
        weight, gains = 1 / np.sqrt(1 + blur / self.record.noise**2), np.zeros((len(self.rows), 3))
        c: Vector = np.ones(2)
        if disturbance is not None:
            trace = self.filtered(np.zeros(len(self.rows)), disturbance)
            weight, c = np.sqrt(trace.precisions / trace.precisions.max()), trace.c
            gains = trace.gains[:, :3] @ np.array([[1 - c[0], -c[0], 0], [1 - c[1], 1 - c[1], 0], [1, 1, 1]])
        # The kernel adds the lags in this order, and the newest output is the last to be ready.
        lags = np.array(shape.y_lags[::-1], dtype=np.int64)
        return Setup(
            self._exogenous, self._feedback, lags, self.y, weight, gains, float(c[0]), float(c[1]), runs,
            len(basis.features), basis.seen, neurons, activation_named(shape.activation).code,
            scale, float(shape.low), float(shape.high),
        )  # fmt: skip

    def _weights(self, vector: Vector, scale: float, neurons: int) -> Weights:
        features, seen = self.basis.features, self.basis.seen
        hidden, output, bypass = np.split(vector, [seen * neurons, (seen + 1) * neurons])
        hidden = hidden.reshape(seen, neurons).T @ features[:seen]
        return Weights(
            self.shape.terms, scale * bypass @ features, hidden, scale * output, self.shape.activation
        )


def row_stride(rows: int, weights: int) -> int:
    return max(1, rows // max(ROWS_PER_WEIGHT * weights, LEAST_ROWS))


def _shorter(runs: Indices, length: int) -> Indices:
    """`runs`, given as (start, stop), cut into runs of about `length`."""
    edges = [
        np.linspace(start, stop, max(round((stop - start) / length), 1) + 1).astype(int)
        for start, stop in runs
    ]
    return np.vstack([np.column_stack([edge[:-1], edge[1:]]) for edge in edges])


def persistence(errors: Vector, pace: float) -> float:
    """A network's dispersion: over how many rows its errors stay alike, by the means of batches.

    Errors much slower than the `pace` are nothing that the weights could follow.
    """
    widths = [
        4**power for power in range(5) if power == 0 or 4**power < min(2 / pace, 2 * len(errors) / PARTS)
    ]
    sums = (errors[: len(errors) // width * width].reshape(-1, width).sum(axis=1) for width in widths)
    return max(max(float(each @ each) for each in sums) / float(errors @ errors + 1e-300), 1.0)
