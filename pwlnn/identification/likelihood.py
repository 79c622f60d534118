"""The one likelihood, its maximum, and the one criterion.

With a Kalman filter's innovations e and their variances F, the deviance is

    D = -2 log likelihood = sum e^2 / F + log F.

Levenberg-Marquardt minimises it with the prior's penalty, taking Fisher's information H for J'J. Structures
are compared by Laplace's approximation of their evidence, again as -2 log:

    D / c + penalty + log det(I + prior covariance H / c) + the odds against the structure.

No structure is quite true, and what it misses recurs from row to row. The dispersion c is how much more the
parts of the record disagree about the plant than they would if it were true, so the log counts for that much less.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.kalman import LANES, Filter, run_filters, transition
from pwlnn.identification.record import EXACT, Record
from pwlnn.numerics.compiled import kernel
from pwlnn.numerics.lanes import padded_zeros, round_up
from pwlnn.numerics.lm import Damping, levenberg_marquardt

STEP = 1e-6
"""Of the finite differences, which are taken in the filter's lanes."""
ENOUGH = 0.3
"""A fit ends when three steps together gain less deviance than this, or a next one promises half of its share."""
UNEVEN = 1.5
"""A fit with this dispersion misses some of the plant."""
ABSURD = 1e60
"""A filter that gives so much information has run away."""
PARTS, NEARBY = 24, 4
"""The dispersion is the disagreement between so many parts of a record, or between groups of so many rows."""
_NO_TRACE = np.zeros((0, 0))


@dataclass(frozen=True)
class Events:
    """Rows at which the measurement was wild, the load stepped, or the output jumped because another run begins.

    Each has the square of its size. That makes the noises' tails heavy: any row may be such an event, at the
    odds of one in a record.
    """

    outliers: Mapping[int, float] = field(default_factory=dict)
    steps: Mapping[int, float] = field(default_factory=dict)
    restarts: Mapping[int, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.outliers) + len(self.steps) + len(self.restarts)

    def cleaned(self, record: Record) -> Record:
        """`record` with the outliers blurred, and cut at the restarts."""
        blur = record.blur.copy()
        blur[list(self.outliers)] += list(self.outliers.values())
        return replace(record, blur=blur, edges=np.unique([*record.edges, *self.restarts]))


@dataclass(frozen=True, eq=False)
class Evidence:
    """The terms of the criterion. `gains` are the eigenvalues of H in units of the prior."""

    deviance: float
    penalty: float
    gains: Vector
    odds: float
    dispersion: float

    def criterion(self, dispersion: float = 1.0) -> float:
        """Less is better."""
        value = (
            self.deviance / dispersion + self.penalty + np.log1p(self.gains / dispersion).sum() + self.odds
        )
        return float(value) if math.isfinite(value) else math.inf


@dataclass(frozen=True, eq=False)
class Trace:
    """One plant's way through the filter. `kalman` describes the state, and c. `kept` is the drift's pole."""

    errors: Vector
    precisions: Vector
    states: Matrix
    gains: Matrix
    stiffness: Vector
    c: Vector
    kept: float

    @property
    def surprises(self) -> Vector:
        """The innovations in their standard deviations."""
        return self.errors * np.sqrt(self.precisions)

    @property
    def deviances(self) -> Vector:
        return self.errors**2 * self.precisions - np.log(self.precisions)


@dataclass(frozen=True, eq=False)
class Fit:
    """The likeliest `plant` of its structure. `information` is H, over the slots `free`."""

    likelihood: "Likelihood"
    plant: Vector
    free: Indices
    information: Matrix
    evidence: Evidence
    converged: bool = True

    @property
    def record(self) -> Record:
        return self.likelihood.record

    @cached_property
    def trace(self) -> Trace:
        return self.likelihood.trace(self.plant)

    @cached_property
    def contributions(self) -> Matrix:
        """Rows x inputs: what each adds to the prediction, in standard deviations of the innovation."""
        return self.likelihood.contributions(self.plant)


class Likelihood:
    """The likelihood of any plant on one record. The slots `given` keep the values that they come with."""

    def __init__(self, record: Record, events: Events = Events(), given: tuple[int, ...] = ()) -> None:
        self.record, self.events, self.given = record, events, given
        self.priors, self.cleaned, self._burst = (
            p.priors(record),
            events.cleaned(record),
            np.zeros(len(record)),
        )
        self._burst[list(events.steps)] = list(events.steps.values())
        self.priors[list(given)] = np.nan

    @property
    def _filter(self) -> Filter:
        """A new one each time, since threads share a likelihood."""
        return Filter.of(self.cleaned, self._burst)

    def with_events(self, events: Events) -> "Likelihood":
        return Likelihood(self.record, events, self.given)

    def free(self, plant: Vector) -> Indices:
        return np.flatnonzero(np.isfinite(plant + self.priors[:, 0]))

    def penalties(self, plants: Matrix) -> Vector:
        return np.nansum(((plants - self.priors[:, 0]) / self.priors[:, 1]) ** 2, axis=-1)

    def sums(self, plants: Matrix) -> Matrix:
        """The sums of e^2 / F and of log F of each plant. They are infinite where its filter fails."""
        sums = np.empty((round_up(len(plants), LANES) // LANES, 2, LANES))
        groups = np.resize(plants, (len(sums), LANES, plants.shape[1]))
        filter_, (errors, precisions) = self._filter, padded_zeros(2, len(self.record), LANES)
        for group, own in zip(groups, sums, strict=True):
            run_filters(filter_, group, 0, True, errors, precisions, own, _NO_TRACE)
        both = np.hstack(list(sums))[:, : len(plants)]
        return np.where(np.isfinite(both).all(axis=0), both, np.inf)

    def ranked(self, plants: Matrix) -> Matrix:
        """`plants` from the likeliest down, each with its noises scaled to the size of its errors."""
        (squares, logs), count = self.sums(plants), self.record.known.sum()
        plants, scales = plants.copy(), np.log(np.clip(squares / count, EXACT**2, EXACT**-2))
        plants[:, : p.MOTION] += scales[:, None] / 2
        return plants[np.argsort(count * scales + logs + self.penalties(plants), kind="stable")]

    def trace(self, plant: Vector) -> Trace:
        rows = np.zeros((len(self.record), 2 * max(p.order(plant), 2) + 5))
        plants, sums = np.tile(plant, (LANES, 1)), np.empty((2, LANES))
        filter_, (errors, precisions) = self._filter, padded_zeros(2, len(self.record), LANES)
        order = run_filters(filter_, plants, 0, True, errors, precisions, sums, rows)
        states, gains, stiffness = (part.copy() for part in np.hsplit(rows, [order + 2, 2 * order + 4]))
        return Trace(
            errors[:, 0].copy(),
            precisions[:, 0].copy(),
            states,
            gains,
            stiffness[:, 0].copy(),
            *transition(filter_, order),
        )

    def fit(self, plant: Vector, epochs: int) -> Fit:
        """Descend from `plant`, keeping its structure."""
        problem = _Descent(self._filter, plant, free := self.free(plant))
        center, spread, odds = self.priors[free].T
        # Levenberg-Marquardt wants a cost that cannot be negative, and measures its progress against that.
        solution = levenberg_marquardt(
            problem, plant[free], epochs=epochs, damping=Damping(1.0, up=4.0, most=1e12, gradual=True),
            decay=spread**-2, center=center, tolerance=ENOUGH / problem.offset, least_promise=ENOUGH / 6,
        )  # fmt: skip
        deviance = problem.cost(solution.weights, math.inf) - problem.offset
        plant, rows = problem.plants[0].copy(), problem.rows()[0]
        information = problem.normal_equations(solution.weights)[0]
        if not (math.isfinite(deviance) and np.abs(information).max(initial=0.0) < ABSURD):
            return Fit(self, plant, free, np.eye(len(free)), Evidence(math.inf, 0.0, spread, 0.0, 1.0))
        jacobian = rows[:, 1:][:, free > p.MOTION]
        scores = jacobian * rows[:, :1]
        partings = [
            np.add.reduceat(scores, np.arange(0, len(rows), size))
            for size in (-(-len(rows) // PARTS), NEARBY)
        ]
        evidence = Evidence(
            deviance,
            float(self.penalties(plant)),
            np.linalg.eigvalsh(information * np.outer(spread, spread)).clip(0),
            float(odds.sum())
            + p.odds_against(plant, self.record)
            + 2 * math.log(len(self.record)) * len(self.events),
            dispersion(partings, jacobian.T @ jacobian, spread[free > p.MOTION] ** -2),
        )
        return Fit(self, plant, free, information, evidence, solution.reason != "epochs")

    def contributions(self, plant: Vector) -> Matrix:
        inputs, parts = p.used_inputs(plant), np.zeros(self.record.u.shape[::-1])
        gains = p.INPUTS + p.PER_INPUT * inputs + p.GAIN
        problem = _Descent(self._filter, plant, gains)
        problem.cost(plant[gains], math.inf)
        parts[:, inputs] = problem.rows()[0, :, 1:] * np.tanh(plant[gains])
        return parts

    def with_gains(self, plant: Vector) -> Vector:
        """`plant` with its likeliest gains, in which the innovations are linear."""
        plant, gains = plant.copy(), p.INPUTS + p.PER_INPUT * p.used_inputs(plant) + p.GAIN
        problem = _Descent(self._filter, plant, gains)
        problem.cost(plant[gains], math.inf)
        information, gradient = problem.normal_equations(plant[gains])
        step = np.linalg.solve(information + np.diag(self.priors[gains, 1] ** -2), gradient)
        plant[gains] = np.arcsinh(np.sinh(plant[gains]) + np.cosh(plant[gains]) * step)
        return plant

    def unscored(self, rows: Indices) -> "Likelihood":
        """The same, with no measurements at `rows`."""
        return Likelihood(self.record.without(rows), self.events, self.given)


def dispersion(partings: list[Matrix], information: Matrix, precision: Vector) -> float:
    """How much the scores of a record's parts vary, over what Fisher's `information` promises: the most of any
    of the `partings`, and at least 1."""
    covariance = np.linalg.inv(information + np.diag(precision + 1e-14 * np.diag(information)))
    centred = (scores - scores.mean(axis=0) for scores in partings)
    most = max(float(np.sum(scores.T @ scores * covariance)) for scores in centred)
    return max(most / max(float(np.sum(covariance * information)), 1.0), 1.0)


class _Descent:
    """The deviance as a least-squares problem. Lane 0 has the plant, and each further lane one slot moved."""

    def __init__(self, filter_: Filter, plant: Vector, free: Indices) -> None:
        self.filter, self.free, width = filter_, free, round_up(1 + len(free), LANES)
        self.plants = np.tile(plant, (width, 1))
        self.moves = STEP * np.eye(width, len(free), k=-1)
        self.slopes, self.sums = padded_zeros(2, len(filter_.y), width), np.empty((2, width))
        self.offset = -2 * math.log(EXACT) * len(filter_.y)
        self._at, self._linearised, self._gram = b"", False, np.zeros((0, 0))

    def _run(self, column: int) -> None:
        errors, precisions = self.slopes
        run_filters(self.filter, self.plants, column, column == 0, errors, precisions, self.sums, _NO_TRACE)

    def cost(self, weights: Vector, ceiling: float) -> float:
        if weights.tobytes() != self._at:
            self.plants[:, self.free], self._at, self._linearised = (
                weights + self.moves,
                weights.tobytes(),
                False,
            )
            self._run(0)
        return float(self.sums[0, 0] + self.sums[1, 0]) + self.offset

    def rows(self) -> Matrix:
        """For the mean and for the variance: rows of the residual, followed by its Jacobian."""
        if not self._linearised:
            for column in range(LANES, len(self.plants), LANES):
                self._run(column)
            _differences(*self.slopes)
            stacked, self._linearised = self.slopes.reshape(-1, len(self.plants)), True
            with np.errstate(all="ignore"):  # A fit that overflows is dropped.
                self._gram = stacked.T @ stacked
        return self.slopes[:, :, : 1 + len(self.free)]

    def normal_equations(self, weights: Vector) -> tuple[Matrix, Vector]:
        self.rows()
        used = slice(1, 1 + len(self.free))
        return self._gram[used, used].copy(), self._gram[0, used].copy()


@kernel
def _differences(errors: Matrix, precisions: Matrix) -> None:
    for k in range(len(errors)):
        error, precision = errors[k, 0], precisions[k, 0]
        mean, variance = math.sqrt(precision) / STEP, math.sqrt(0.5) / (precision * STEP)
        for lane in range(errors.shape[1]):
            errors[k, lane] = (error - errors[k, lane]) * mean
            precisions[k, lane] = (precision - precisions[k, lane]) * variance
        errors[k, 0] = error * math.sqrt(precision)
        precisions[k, 0] = (error * error * precision - 1) * math.sqrt(0.5)
