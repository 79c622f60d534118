"""A filter, a curve and another filter: a network whose neurons share their weights (Wiener-Hammerstein).

    A(q) y = sum over the branches of  back(q) curve(front(q) u)  +  a constant

`front` and `back` are polynomials in the delay, and the curve is piecewise linear. As a network it has a neuron
for each kink and each tap of `back`, thousands of weights that would have to find their ties in training. Here
they are about a hundred numbers, fitted to the free run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pwlnn.arrays import Mask, Matrix, Vector
from pwlnn.identification.climbing import climb
from pwlnn.identification.likelihood import Evidence
from pwlnn.identification.networks.shape import Shape
from pwlnn.identification.networks.training import CONVERGED, ROUND, ROWS_PER_WEIGHT, persistence
from pwlnn.identification.options import Choices
from pwlnn.identification.posterior import DRAWS
from pwlnn.identification.record import EXACT, Record
from pwlnn.identification.ridges import Ridge
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import Activation
from pwlnn.numerics.lm import Damping, levenberg_marquardt

FIRST_KINKS, FIRST_ROWS, MOST_TAPS, MOST_ORDER = 4, 8000, 80, 8
FRONT, SETTLING = 4.0, 12.0
"""The first filter's first length, and the wait for the second to forget its start, in units of 1 / pace."""
TAP_SIZE = 0.1
"""The prior's standard deviation for a tap of the first filter, beside 1 for any other number."""
WORTH = 0.02
"""A step must lower the variance of the errors by this share, or by less on rows beyond a `BLOCK`."""
BLOCK = 20_000
"""Rows of the Jacobian that exist at a time, and on which a sandwich grows first."""


@dataclass(frozen=True, eq=False)
class Branch:
    """`front` starts at the lag `first` of the input `source`. The curve has the slope `slopes[0]`, and each
    further one adds to that from its kink on."""

    source: int
    first: int
    front: Vector
    slopes: Vector
    kinks: Vector
    back: Vector

    def inner(self, u: Matrix) -> Vector:
        return _filtered(np.append(np.zeros(self.first), self.front), np.ones(1), u[self.source])

    def curve(self, x: Vector) -> Vector:
        value = self.slopes[0] * x
        for slope, kink in zip(self.slopes[1:], self.kinks, strict=True):
            value += slope * np.maximum(x - kink, 0.0)
        return value


@dataclass(frozen=True, eq=False)
class Sandwich:
    """`a` are the coefficients of A after its leading 1. `level` is the constant over A(1)."""

    a: Vector
    level: float
    branches: tuple[Branch, ...]

    @property
    def parts(self) -> list[Vector]:
        each = (part for one in self.branches for part in (one.front, one.slopes, one.kinks, one.back))
        return [self.a, np.array([self.level]), *each]

    @property
    def neurons(self) -> int:
        return sum(len(one.kinks) * len(one.back) for one in self.branches)

    def at(self, vector: Vector) -> "Sandwich":
        a, level, *rest = np.split(vector, np.cumsum(list(map(len, self.parts)))[:-1])
        branches = (
            Branch(one.source, one.first, *rest[4 * i : 4 * i + 4]) for i, one in enumerate(self.branches)
        )
        return Sandwich(a, level[0], tuple(branches))

    def run(self, u: Matrix) -> Vector:
        a = np.append(1.0, self.a)
        return self.level + np.sum(
            [_filtered(one.back, a, one.curve(one.inner(u))) for one in self.branches], axis=0
        )

    def jacobian(self, u: Matrix) -> Matrix:
        """Parameters x rows."""
        a, one = np.append(1.0, self.a), np.ones(1)
        rows = [-_lags(_filtered(one, a, self.run(u) - self.level), 1, len(self.a)), np.ones((1, u.shape[1]))]
        for branch in self.branches:
            x, bends = branch.inner(u), branch.slopes[1:]
            beyond = x > branch.kinks[:, None]
            taps = _lags(u[branch.source], branch.first, len(branch.front)) * (
                branch.slopes[0] + bends @ beyond
            )
            inside = np.vstack([taps, x, (x - branch.kinks[:, None]) * beyond, -bends[:, None] * beyond])
            rows += [
                _filtered(branch.back, a, inside),
                _lags(_filtered(one, a, branch.curve(x)), 0, len(branch.back)),
            ]
        return np.vstack(rows)

    def shape(self, like: Shape) -> Shape:
        lags: list[set[int]] = [set() for _ in like.u_lags]
        for one in self.branches:
            lags[one.source] |= set(range(one.first, one.first + len(one.front) + len(one.back) - 1))
        y_lags, u_lags = tuple(range(1, 1 + len(self.a))), tuple(tuple(sorted(own)) for own in lags)
        return replace(like, y_lags=y_lags, u_lags=u_lags, neurons=self.neurons, whitening=EXACT**2)

    def weights(self, shape: Shape, activation: Activation) -> Weights:
        place = {(signal, lag): 1 + index for index, (signal, lag) in enumerate(shape.terms.tolist())}
        bypass, neurons = np.zeros(1 + len(place)), []
        bypass[: 1 + len(self.a)] = np.append(self.level * (1 + self.a.sum()), -self.a)
        for one in self.branches:
            places = np.sort([one.kinks.min() - 1, *one.kinks, one.kinks.max() + 1])
            for lag, tap in enumerate(one.back):
                direction, first = 0 * bypass, place[1 + one.source, one.first + lag]
                direction[first : first + len(one.front)] = one.front
                ridge = Ridge(direction, places, tap * one.curve(places), 0 * places, tuple(one.kinks))
                neurons.append(ridge.neurons(1, activation))
        hidden, output, linear = zip(*neurons, strict=True)
        return Weights(
            shape.terms, bypass + sum(linear), np.vstack(hidden), np.hstack(output), activation.name
        )


@dataclass(frozen=True, eq=False)
class SandwichFit:
    """The likeliest sandwich of its size on `record`. `precision` is that of the posterior."""

    record: Record
    sandwich: Sandwich
    evidence: Evidence
    precision: Matrix

    @classmethod
    def first(cls, record: Record, firsts: dict[int, int]) -> "SandwichFit | None":
        """With a branch for each input of `firsts`, from that lag on. None if the record's pieces are too short."""
        record = record.thinned(FIRST_ROWS)
        lags, branches = np.arange(min(math.ceil(FRONT / record.pace), MOST_TAPS)), []
        for source, first in firsts.items():
            branch = Branch(source, first, lags * np.exp(-5 * record.pace * lags), *np.zeros((3, 0)))
            x = branch.inner(record.u)
            kinks = np.quantile(x / x.std(), np.linspace(0, 1, FIRST_KINKS + 2)[1:-1])
            branches.append(
                Branch(source, first, branch.front / x.std(), np.eye(1 + FIRST_KINKS)[0], kinks, np.zeros(4))
            )
        a = np.poly(np.exp(-record.pace * np.array([2, 2, 5])))[1:]
        start = Sandwich(a, 0.0, tuple(branches))
        rows = _Problem(record, start).counted.sum()
        return (
            cls.of(record, start)
            if rows > max(len(record) / 2, ROWS_PER_WEIGHT * sum(map(len, start.parts)))
            else None
        )

    @classmethod
    def of(cls, record: Record, start: Sandwich, epochs: int = 2 * ROUND) -> "SandwichFit":
        problem, vector = _Problem(record, start), np.concatenate(start.parts)
        sizes = [
            np.full(len(part), TAP_SIZE if place % 4 == 2 else 1.0) for place, part in enumerate(start.parts)
        ]
        prior, cost = np.concatenate(sizes) ** -2, problem.cost(vector, np.inf)
        for _ in range(-(-epochs // ROUND)):
            solution = levenberg_marquardt(
                problem, vector, epochs=min(epochs, ROUND), damping=Damping(cost / 100 + 1e-12, up=4.0, gradual=True),
                decay=prior * cost / len(record), tolerance=3 * CONVERGED,
            )  # fmt: skip
            vector, cost = solution.weights, problem.cost(solution.weights, np.inf)
            if solution.reason != "epochs":
                break
        variance = cost / problem.counted.sum() + EXACT**2
        information, excess = (
            problem.normal_equations(vector)[0] / variance,
            persistence(problem.errors, record.pace),
        )
        gains = np.linalg.eigvalsh(information / np.sqrt(np.outer(prior, prior))).clip(0)
        evidence = Evidence(len(record) * math.log(variance), float(prior @ vector**2), gains, 0.0, excess)
        return cls(record, start.at(vector), evidence, information / excess + np.diag(prior))

    def grown(self, choices: Choices) -> "SandwichFit":
        def step(fit: SandwichFit, move: Callable[[Sandwich], Sandwich]) -> SandwichFit | None:
            start = move(fit.sandwich)
            allowed = start.neurons <= choices.effort.neurons and len(start.a) <= MOST_ORDER
            return self.of(self.record, start) if allowed else None

        moves: list[Callable[[Sandwich], Sandwich]] = [
            replace,
            _longer,
            _higher,
            partial(_finer, u=self.record.u),
            _branched,
        ]
        steps, worth = (
            [partial(step, move=move) for move in moves],
            WORTH * min(len(self.record), BLOCK),
        )
        return climb(self, steps, lambda fit: fit.evidence.criterion(), choices.jobs, worth=worth)[0]

    def errors(self, record: Record) -> Vector:
        """Those on `record`, after a fit to its known rows. They are NaN while a run forgets its start."""
        errors = record.y - self.of(record, self.sandwich, ROUND // 4).sandwich.run(record.u)
        return np.where(_Problem(record, self.sandwich).settled, errors, np.nan)

    def draws(self, random: np.random.Generator) -> list[Sandwich]:
        """They differ in the second filter alone: the other numbers trade against each other in curved ways."""
        parts = self.sandwich.parts
        outer = np.repeat([place < 2 or place % 4 == 1 for place in range(len(parts))], list(map(len, parts)))
        values, axes = np.linalg.eigh(self.precision[np.ix_(outer, outer)])
        vectors = np.tile(np.concatenate(parts), (DRAWS, 1))
        normals = random.standard_normal((DRAWS, len(values)))
        vectors[:, outer] += normals / np.sqrt(np.maximum(values, 1e-14 * values[-1])) @ axes.T
        return list(map(self.sandwich.at, vectors))


class _Problem:
    def __init__(self, record: Record, like: Sandwich) -> None:
        self.record, self.like, self.errors = record, like, np.zeros(0)
        self.wait = max(one.first for one in like.branches) + MOST_TAPS + math.ceil(SETTLING / record.pace)

    @cached_property
    def settled(self) -> Mask:
        edges = self.record.edges
        return np.arange(len(self.record)) - np.repeat(edges[:-1], np.diff(edges)) >= self.wait

    @cached_property
    def counted(self) -> Mask:
        return self.settled & (self.record.blur < self.record.noise**2)

    def cost(self, weights: Vector, ceiling: float) -> float:
        with np.errstate(all="ignore"):
            self.errors = (self.record.y - self.like.at(weights).run(self.record.u)) * self.counted
            return float(self.errors @ self.errors)

    def normal_equations(self, weights: Vector) -> tuple[Matrix, Vector]:
        sandwich, hessian, gradient = self.like.at(weights), np.zeros((len(weights),) * 2), 0 * weights
        for start in range(self.wait, len(self.record), BLOCK):
            rows = slice(start - self.wait, start + BLOCK)
            jacobian = (sandwich.jacobian(self.record.u[:, rows]) * self.counted[rows])[:, self.wait :]
            hessian += jacobian @ jacobian.T
            gradient += jacobian @ self.errors[start : start + BLOCK]
        return hessian, gradient


def _longer(sandwich: Sandwich) -> Sandwich:
    def longer(front: Vector) -> Vector:
        return np.pad(front, (0, min(len(front) // 2, MOST_TAPS - len(front))))

    return replace(
        sandwich, branches=tuple(replace(one, front=longer(one.front)) for one in sandwich.branches)
    )


def _higher(sandwich: Sandwich) -> Sandwich:
    branches = tuple(replace(one, back=np.append(one.back, 0.0)) for one in sandwich.branches)
    return replace(sandwich, a=np.append(sandwich.a, 0.0), branches=branches)


def _finer(sandwich: Sandwich, u: Matrix) -> Sandwich:
    """Half as many kinks again, at the places of the data that lie between the present ones."""

    def finer(branch: Branch) -> Branch:
        x = np.sort(branch.inner(u))
        old = np.sort(np.searchsorted(x, branch.kinks))
        marks = np.unique([0, *old, len(x) - 1])
        rows = np.interp(np.linspace(0, len(marks) - 1, len(old) * 3 // 2 + 2), np.arange(len(marks)), marks)
        kinks = x[rows[1:-1].astype(int)]
        columns = np.column_stack([x, np.maximum(x[:, None] - kinks, 0.0)])
        return replace(branch, kinks=kinks, slopes=np.linalg.lstsq(columns, branch.curve(x), rcond=None)[0])

    return replace(sandwich, branches=tuple(map(finer, sandwich.branches)))


def _branched(sandwich: Sandwich) -> Sandwich:
    """Another branch, so far with no effect, that sees the last one's signal half a sample later.

    A sharp curve acts between the samples too.
    """
    last = sandwich.branches[-1]
    lags = np.arange(len(last.front))
    new = replace(last, front=np.sinc(lags[:, None] - lags - 0.5) @ last.front, back=0 * last.back)
    return replace(sandwich, branches=(*sandwich.branches, new))


def _filtered(b: Vector, a: Vector, signals: Matrix) -> Matrix:
    from scipy.signal import lfilter

    return lfilter(b, a, signals)


def _lags(signal: Vector, first: int, count: int) -> Matrix:
    """Lags x rows, with zeros before the start."""
    return sliding_window_view(np.pad(signal, (first + count - 1, 0)), len(signal))[:count][::-1]
