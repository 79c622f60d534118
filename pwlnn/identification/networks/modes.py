"""A linear plant of high order as a sum of modes, added one at a time where the errors ring with an input.

    y = a constant + sum over the modes and inputs of  Re(residue u / (1 - pole q^-1))  +  a few direct taps

Polynomials of high order have many false minima and may turn unstable, while modes stay apart and decay. Given
the poles, all else is linear, each piece's first state too, so Levenberg-Marquardt moves the poles alone
(variable projection, with Kaufman's Jacobian, 1975). A pole is the logarithm of its rate of decay, and its
frequency unless that is 0.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Vector
from pwlnn.identification.likelihood import Evidence
from pwlnn.identification.misfit import Misfit
from pwlnn.identification.networks.shape import Shape
from pwlnn.identification.networks.training import ROUND, persistence
from pwlnn.identification.posterior import DRAWS
from pwlnn.identification.record import EXACT, Record
from pwlnn.identification.weights import Weights
from pwlnn.numerics.compiled import kernel
from pwlnn.numerics.lm import Damping, levenberg_marquardt

MOST_ORDER, MOST_NUMBERS = 28, 200
TAPS = 6
"""The direct taps, which also make up for a dead time that was guessed so much too short."""
STEP = 1e-6
MOST_CANCELLED = 1e12
"""How far the terms of the denominator may cancel at a mode, for float64 to keep a few digits."""
NEIGHBOURS = 8
"""A mode must stand out from at least so many frequencies to either side."""
DAMPINGS, LAGS = (0.01, 0.05, 0.3), 4
"""A new mode is sought at these damping ratios, and among so many lags."""
SIZE = 3.0
"""The prior's standard deviation for every number."""
WORTH, PATIENCE = 0.05, 2
"""The search ends when so many modes in a row have not lowered the variance of the errors by this share."""


@dataclass(frozen=True, eq=False)
class Modes:
    """The best fit with these `poles` (modes x 2). Each input of `firsts` acts from that lag on."""

    record: Record
    firsts: dict[int, int]
    poles: Matrix
    variance: float = 1.0
    """The errors' as far as it is known, which weighs the prior."""

    @classmethod
    def grown(cls, record: Record, firsts: dict[int, int]) -> "Modes":
        best = last = cls(record, firsts, np.zeros((0, 2)))
        most = min(MOST_NUMBERS, len(record) / 8) / (len(firsts) + len(record.pieces))
        while len(last.poles) - len(best.poles) < PATIENCE and last.order + 2 <= min(most, MOST_ORDER):
            starts = (replace(last, poles=np.vstack([last.poles, pole])) for pole in last._new_poles())
            last = min(starts, key=lambda one: one.cost).fitted(ROUND // 2)
            best = last if last._beats(best, last.poles[-1]) else best
        # Later modes may have made earlier ones needless.
        while len(best.poles) > 1:
            fewer = [replace(best, poles=np.delete(best.poles, i, axis=0)) for i in range(len(best.poles))]
            weakest = int(np.argmin([one.cost for one in fewer]))
            simpler = fewer[weakest].fitted(ROUND // 2)
            if best._beats(simpler, best.poles[weakest]) and best._has_digits():
                break
            best = simpler
        return best.fitted(ROUND)

    def fitted(self, epochs: int) -> "Modes":
        problem = _Projection(replace(self, variance=self.cost / len(self.record) + EXACT**2))
        start, damping = self.poles[self._free], Damping(self.cost + 1e-12, up=4.0, gradual=True)
        epochs *= bool(len(start))
        solution = levenberg_marquardt(problem, start, epochs=epochs, damping=damping, tolerance=WORTH / 5)
        return problem.at(solution.weights)

    def errors(self, record: Record) -> Vector:
        """Those on `record`, after a fit to its known rows."""
        return record.y - replace(self, record=record).fitted(2).run

    @property
    def order(self) -> int:
        return int(self._free.sum())

    @cached_property
    def cost(self) -> float:
        return float(self._errors @ self._errors)

    @cached_property
    def evidence(self) -> Evidence:
        variance = self.cost / self.record.known.sum() + EXACT**2
        gains = np.linalg.eigvalsh(self._gram).clip(0) * SIZE**2 / variance
        rows, penalty = len(self.record), float(np.sum(self._numbers**2)) / SIZE**2
        odds, excess = math.log(rows) * self.order, persistence(self._errors, 1 / rows)
        return Evidence(rows * math.log(variance), penalty, gains, odds, excess)

    def shape(self, like: Shape) -> Shape:
        count = self.order + TAPS
        u_lags = (
            range(self.firsts[i], self.firsts[i] + count) if i in self.firsts else ()
            for i in range(len(like.u_lags))
        )
        return replace(
            like, y_lags=tuple(range(1, 1 + self.order)), u_lags=tuple(map(tuple, u_lags)), neurons=0
        )

    def weights(self, shape: Shape, numbers: Vector | None = None) -> Weights:
        numbers = self._numbers if numbers is None else numbers
        # Through the response to one pulse, whose product with the denominator is the numerator.
        pulse = np.eye(1, self.order + TAPS)
        states = np.zeros((self.order, pulse.size))
        _ring(pulse.repeat(len(self.poles), axis=0), self.poles, np.array([0, pulse.size]), states)
        a = self._denominator
        each = numbers[1 : 1 + len(self.firsts) * pulse.size].reshape(len(self.firsts), -1)
        responses = each @ np.vstack([states, np.eye(TAPS, pulse.size)])
        taps = [np.convolve(a, response)[: pulse.size] for response in responses]
        bypass = np.concatenate([[numbers[0] * a.sum()], -a[1:], *taps])
        return Weights(shape.terms, bypass, np.zeros((0, len(bypass))), np.zeros(0), shape.activation)

    def draws(self, shape: Shape, random: np.random.Generator) -> list[Weights]:
        """Of the poles, and then of the rest given those."""
        variance = self.cost / self.record.known.sum() * self.evidence.dispersion + EXACT**2

        def noise(information: Matrix) -> Vector:
            values, axes = np.linalg.eigh(information / variance)
            return axes @ (random.standard_normal(len(values)) / np.sqrt(values.clip(0) + 1))

        problem = _Projection(self)
        information = problem.normal_equations(self.poles[self._free])[0]
        moved = [problem.at(self.poles[self._free] + noise(information)) for _ in range(DRAWS // 4)]
        return [one.weights(shape, one._numbers + noise(one._gram)) for one in moved * 4]

    @property
    def run(self) -> Vector:
        return self._numbers @ self._columns

    def _beats(self, simpler: "Modes", pole: Vector) -> bool:
        """Whether the mode at `pole` is real: it must stand out from the errors near its own frequency."""
        rates, power = self._spectrum
        near = np.abs(rates - abs(pole[1])) < max(math.exp(pole[0]), NEIGHBOURS * rates[1])
        excess = max(power[near].mean() / power.mean(), 1.0) if near.any() else 1.0
        likelier = self.evidence.criterion(excess) < simpler.evidence.criterion(excess)
        return likelier and self.cost < (1 - WORTH) * simpler.cost

    def _has_digits(self) -> bool:
        """Whether a polynomial can hold these poles."""
        least = np.abs(np.polyval(self._denominator, np.exp(1j * self.poles[:, 1]))).min()
        return bool(np.abs(self._denominator).sum() < MOST_CANCELLED * least)

    @cached_property
    def _denominator(self) -> Vector:
        roots = np.exp(-np.exp(self.poles[:, 0]) + 1j * self.poles[:, 1])
        return np.atleast_1d(np.poly(np.append(roots, roots[self._free[:, 1]].conj())).real)

    def _new_poles(self) -> list[Vector]:
        poles = [np.array([math.log(rate), 0.0]) for rate in np.geomspace(self.record.pace / 4, 1.0, LAGS)]
        for damping in DAMPINGS:
            misfits = [Misfit.of(self._errors, u, self.record.pace / 16, damping) for u in self._inputs]
            rate = misfits[0].rates[np.max([one.significance for one in misfits], axis=0).argmax()]
            poles.append(np.array([math.log(damping * rate), rate]))
        rates, power = self._spectrum  # A mode may ring from the start alone.
        return [*poles, np.array([math.log(DAMPINGS[0]), rates[1 + power[1:-1].argmax()]])]

    @cached_property
    def _spectrum(self) -> tuple[Vector, Vector]:
        return 2 * np.pi * np.fft.rfftfreq(len(self.record)), np.abs(np.fft.rfft(self._errors)) ** 2 + 1e-300

    @cached_property
    def _free(self) -> Mask:
        return self.poles != [np.nan, 0.0]

    @cached_property
    def _inputs(self) -> Matrix:
        """Each from its first lag. Before a piece began, it stood still."""
        edges = self.record.edges
        rows, starts = np.arange(edges[-1]), np.repeat(edges[:-1], np.diff(edges))
        return np.array(
            [self.record.u[index, np.maximum(rows - first, starts)] for index, first in self.firsts.items()]
        )

    @cached_property
    def _columns(self) -> Matrix:
        """A constant; for each input, its states and its taps; and the states that each piece's start leaves."""
        columns: list[Matrix] = [np.ones((1, len(self.record)))]
        for u in self._inputs:
            columns += [self._rung(u[None].repeat(len(self.poles), axis=0))]
            columns += [np.append(np.full(lag, u[0]), u[: len(u) - lag])[None] for lag in range(TAPS)]
        for start in self.record.edges[:-1]:
            pulses = np.zeros((len(self.poles), len(self.record)))
            pulses[:, start] = (-np.expm1(-2 * np.exp(self.poles[:, 0]))) ** -0.5
            columns.append(self._rung(pulses))
        return np.vstack(columns)

    def _rung(self, signals: Matrix) -> Matrix:
        states = np.zeros((self.order, len(self.record)))
        _ring(signals, self.poles, self.record.edges, states)
        return states

    @cached_property
    def _weight(self) -> Vector:
        return 1 / np.sqrt(1 + self.record.blur / self.record.noise**2)

    @cached_property
    def _weighted(self) -> Matrix:
        return self._columns * self._weight

    @cached_property
    def _gram(self) -> Matrix:
        return self._weighted @ self._weighted.T + self.variance / SIZE**2 * np.eye(len(self._columns))

    @cached_property
    def _numbers(self) -> Vector:
        return np.linalg.solve(self._gram, self._weighted @ (self.record.y * self._weight))

    @cached_property
    def _errors(self) -> Vector:
        return self.record.y * self._weight - self._numbers @ self._weighted


class _Projection:
    def __init__(self, modes: Modes) -> None:
        self.first = self.last = modes

    def at(self, vector: Vector) -> Modes:
        poles = self.first.poles.copy()
        poles[self.first._free] = vector
        poles[:, 0] = poles[:, 0].clip(-math.log(len(self.first.record)), 1.0)
        return replace(self.first, poles=poles)

    def cost(self, weights: Vector, ceiling: float) -> float:
        self.last = self.at(weights)
        return self.last.cost

    def normal_equations(self, weights: Vector) -> tuple[Matrix, Vector]:
        fit = self.last
        # Each mode's rows follow its own pole alone, so one run serves the rates of all, and one the frequencies.
        owner = np.repeat(np.arange(len(fit.poles)), fit._free.sum(axis=1))
        each = np.append(owner, [-1] * TAPS)
        owners = np.concatenate(
            [[-1], np.tile(each, len(fit.firsts)), np.tile(owner, len(fit.record.pieces))]
        )
        shares = (owners == np.arange(len(fit.poles))[:, None]) * fit._numbers
        moved = (replace(fit, poles=fit.poles + STEP * fit._free * way) for way in np.eye(2))
        slopes = np.stack([shares @ (one._weighted - fit._weighted) / STEP for one in moved], axis=1)[
            fit._free
        ]
        shared = slopes @ fit._weighted.T
        return slopes @ slopes.T - shared @ np.linalg.solve(fit._gram, shared.T), slopes @ fit._errors


@kernel
def _ring(signals: Matrix, poles: Matrix, edges: Indices, states: Matrix) -> None:
    """Each mode's answer to its own signal, at the variance of a white one: its real and any imaginary part."""
    row = 0
    for mode in range(len(poles)):
        kept = math.exp(-math.exp(poles[mode, 0]))
        cosine, sine = kept * math.cos(poles[mode, 1]), kept * math.sin(poles[mode, 1])
        other = row + (poles[mode, 1] != 0)
        for piece in range(len(edges) - 1):
            real = imaginary = 0.0
            for k in range(edges[piece], edges[piece + 1]):
                # The constant keeps a ringing that dies away from turning subnormal, which is slow.
                drive = math.sqrt(1 - kept**2) * signals[mode, k] + 1e-100
                real, imaginary = cosine * real - sine * imaginary + drive, cosine * imaginary + sine * real
                states[other, k], states[row, k] = imaginary, real
        row = other + 1
