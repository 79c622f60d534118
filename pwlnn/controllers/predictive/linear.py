"""The predictive law for small changes around points of rest, where no limit is met.

The observer's state x holds each output's last values, newest first, and then the loads:

    x[k] = (I - L C) (A x[k-1] + sum_l B_l u[k-l]) + L y[k],        u[k] = -K x[k] - sum_l K_l u[k-l]

Signals are scaled. Responses are laid out as in `controllers/frequency.py`.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_are

from pwlnn.arrays import Indices, Matrix, Response, Vector
from pwlnn.controllers.frequency import as_matrices, inverse, product, unit
from pwlnn.controllers.predictive.horizon import MOVES, Horizon
from pwlnn.controllers.predictive.predictor import Predictor


def transfer(
    predictor: Predictor, terms: Indices, coefficients: Matrix, rates: Any
) -> tuple[Response, Response]:
    """The response (outputs x actuators x points x rates) of local models, and its denominator's determinant."""
    outputs, signals = predictor.outputs, np.eye(len(predictor.span))[terms[:, 0]]
    delays = np.exp(-1j * np.outer(terms[:, 1], rates))
    sums: Any = (coefficients.swapaxes(0, 1)[:, None] * signals.T[:, None])[
        :, : outputs + len(predictor.moved)
    ] @ delays
    back, determinant = inverse(unit(outputs) - sums[:, :outputs])
    return product(back, sums[:, outputs:]), determinant


class Locals:
    """The local models with these scaled `coefficients` (points x outputs x terms)."""

    def __init__(self, predictor: Predictor, coefficients: Matrix) -> None:
        outputs, moved, memory = predictor.outputs, len(predictor.moved), predictor.memory
        size, self.heads = outputs * (memory + 1), np.arange(outputs) * memory
        self.predictor, self.a = predictor, np.zeros((len(coefficients), size, size))
        self.a[:, :-outputs, :-outputs] = np.kron(np.eye(outputs), np.eye(memory, k=-1))
        self.a[:, -outputs:, -outputs:] = self.a[:, self.heads, -outputs:] = np.eye(outputs)
        self.b = np.zeros((len(coefficients), predictor.depth, size, moved))
        """Points x lags from 1 x states x actuators."""
        for (signal, lag), column in zip(
            predictor.terms.tolist(), coefficients.transpose(2, 0, 1), strict=True
        ):
            if signal < outputs:
                self.a[:, self.heads, signal * memory + lag - 1] = column
            elif signal < outputs + moved:
                self.b[:, lag - 1, self.heads, signal - outputs] = column
        self._seen = [np.tile(np.eye(size)[self.heads], (len(self.a), 1, 1))]

    def planned(self, horizon: Horizon, importance: Vector, effort: float, spare: Matrix) -> "Planned":
        (points, depth, _, moved), samples = self.b.shape, horizon.samples
        while len(self._seen) <= samples:
            self._seen.append(self._seen[-1] @ self.a)
        seen = np.stack(self._seen[: samples + 1], axis=1)
        # The outputs at each sample from now, per unit of the input that was applied `age` samples ago.
        echo = np.zeros((depth + 1, points, samples + 1, len(self.heads), moved))
        for age in range(depth - 1, -1, -1):
            echo[age, :, 1:] = echo[age + 1, :, :-1]
            if self.b[:, age].any():
                echo[age, :, 1:] += seen[:, :-1] @ self.b[:, age, None]
        since = np.subtract.outer(np.arange(1, samples + 1), np.arange(samples + 1))
        shares = np.where(since[..., None] >= 0, horizon.basis[since.clip(0, samples - 1)], 0.0)
        effects = (
            np.tensordot(echo[0], shares, (1, 1)).transpose(0, 3, 1, 2, 4).reshape(points, -1, moved * MOVES)
        )
        weighted = (effects * np.tile(importance, samples)[:, None]).swapaxes(1, 2)
        hessian = weighted @ effects + sum(horizon.penalties(effort, spare))
        first = np.linalg.pinv(hessian, hermitian=True)[:, ::MOVES]
        on_outputs = first @ weighted
        on_inputs = on_outputs @ echo[1:, :, 1:].reshape(depth, points, -1, moved)
        on_inputs[0] -= effort * first[..., ::MOVES]
        on_state = on_outputs @ seen[:, 1:].reshape(points, -1, seen.shape[-1])
        return Planned(self, on_state, on_inputs.swapaxes(0, 1), hessian)

    def kalman_gains(self, rate: float, force: float) -> Matrix:
        """L at the first point, for loads that stand out from the sensors' noise below `rate`, in radians a sample.

        A white force in the equation is `force` times as large as the load there.
        """
        a, outputs, memory = self.a[0], len(self.heads), self.predictor.memory
        noise = np.zeros(a.shape)
        for o, head in enumerate(self.heads.tolist()):
            own = slice(head, head + memory)
            poles = np.linalg.eigvals(a[own, own])
            size = np.prod(np.hypot(np.abs(1 - poles), rate * np.abs(poles)))
            noise[head, head] = (force * size) ** 2
            noise[o - outputs, o - outputs] = (rate * size) ** 2
        spread = solve_discrete_are(a.T, np.eye(len(a))[:, self.heads], noise, np.eye(outputs))[:, self.heads]
        return spread @ np.linalg.inv(spread[self.heads] + np.eye(outputs))

    def reshaping(self, gains: Matrix) -> Matrix:
        """Changes of L (changes x states x outputs) that each add 1 to a coefficient's relative size.

        The coefficients are those of each output's own observer, in powers of (z - 1)/z. They span many decades,
        and are affine in L, so their logarithms are good coordinates for a search.
        """
        changes, memory, outputs = [], self.predictor.memory, len(self.heads)
        for o, head in enumerate(self.heads.tolist()):
            own = [*range(head, head + memory), len(gains) - outputs + o]
            a = self.a[0][np.ix_(own, own)]

            def coefficients(column: Vector, a: Matrix = a) -> Vector:
                poles = np.linalg.eigvals(a - np.outer(column, a[0]))
                return reduce(np.convolve, np.column_stack([poles, 1 - poles])).real[1:]

            present = coefficients(gains[own, o])
            steps = np.abs(gains[own, o]) + 1e-9
            slopes = np.array([coefficients(gains[own, o] + step) - present for step in np.diag(steps)])
            for change in np.linalg.pinv(slopes / present, rcond=1e-9) * steps:
                changes.append(np.zeros(gains.shape))
                changes[-1][own, o] = change
        return np.array(changes)

    def roughness(self, gains: Matrix) -> float:
        """A factor on the cost, from 1 up, for corrections that make an output's past jagged.

        A local model may hardly mind those, but the network has seen no such past.
        """
        past = gains[: -len(self.heads)].reshape(len(self.heads), self.predictor.memory, -1)
        return float(1 + np.sum(np.diff(past, axis=1) ** 2))

    @property
    def growth(self) -> float:
        """The logarithm of the factor by which the plant's least stable mode grows in the time of its log."""
        own = slice(-len(self.heads))
        radius = np.abs(np.linalg.eigvals(self.a[:, own, own])).max()
        return float(np.log(radius + 1e-300) * self.predictor.model.region.rows)

    def slowest_error(self, gains: Matrix) -> float:
        """The radius of the observer's slowest pole at any point."""
        return float(np.abs(np.linalg.eigvals(self.a - gains @ self.a[:, self.heads])).max())


@dataclass(frozen=True, eq=False)
class Planned:
    """K (points x actuators x states), the K_l (points x lags x actuators x actuators) and the plan's Hessian."""

    locals: Locals
    on_state: Matrix
    on_inputs: Matrix
    hessian: Matrix

    @property
    def conditioning(self) -> float:
        """The factor by which solving for the plan may magnify rounding."""
        scale = np.sqrt(np.einsum("pii->pi", self.hessian))
        return float(np.linalg.cond(self.hessian / scale[:, None] / scale[..., None]).max())

    def realisation(self, gains: Matrix) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        """A, B, C and D from y to u, on x[k-1] and the past inputs."""
        local, (points, depth, size, moved) = self.locals, self.locals.b.shape
        ahead = np.concatenate([local.a, local.b.transpose(0, 2, 1, 3).reshape(points, size, -1)], axis=2)
        ahead -= gains @ ahead[:, local.heads]
        c, d = -self.on_state @ ahead, -self.on_state @ gains
        c[..., size:] -= self.on_inputs.transpose(0, 2, 1, 3).reshape(points, moved, -1)
        older = np.tile(np.eye((depth - 1) * moved, size + depth * moved, size), (points, 1, 1))
        b = [np.tile(gains, (points, 1, 1)), d, np.zeros((*older.shape[:2], gains.shape[1]))]
        return np.concatenate([ahead, c, older], axis=1), np.concatenate(b, axis=1), c, d

    def lasting_cost(self, importance: Vector, effort: float) -> Vector:
        """At each point: the cost that the plan stands for, summed for ever, after a known step of each load."""
        (size, outputs), moved = (self.on_state.shape[2], len(importance)), self.on_state.shape[1]
        a = self.realisation(np.zeros((size, outputs)))[0]
        # The changes of the state decay, and the outputs are what is still to come of their changes.
        kept = np.delete(np.arange(a.shape[1]), range(size - outputs, size))
        first, a = a[:, kept, size - outputs : size], a[:, kept][:, :, kept]
        to_come = np.linalg.solve(np.eye(len(kept)) - a, a)[:, self.locals.heads]
        spread = first @ first.swapaxes(1, 2)
        for _ in range(14):
            spread, a = spread + a @ spread @ a.swapaxes(1, 2), a @ a
        moves = np.einsum("pii->p", spread[:, size - outputs :, size - outputs :][:, :moved, :moved])
        return np.einsum("pos,pos,o->p", to_come @ spread, to_come, importance) + effort * moves

    @cached_property
    def radius(self) -> float:
        """Of the slowest pole, while the model is right and the state is known."""
        size, outputs = self.on_state.shape[2], len(self.locals.heads)
        a = self.realisation(np.zeros((size, outputs)))[0]
        kept = np.delete(np.arange(a.shape[1]), range(size - outputs, size))
        return float(np.abs(np.linalg.eigvals(a[:, kept][:, :, kept])).max())


class Spectra:
    """The parts of the law's frequency response that do not depend on L, at `rates` in radians a sample."""

    def __init__(self, planned: Planned, rates: Vector) -> None:
        local = planned.locals
        delays = np.exp(-1j * np.outer(rates, np.arange(1, local.b.shape[1] + 1)))
        state = np.linalg.inv(np.eye(local.a.shape[1]) - local.a[:, None] * delays[:, :1, None])
        drive = state @ np.tensordot(delays, local.b, (1, 1)).swapaxes(0, 1)
        own = planned.on_state[:, None] @ drive + np.tensordot(delays, planned.on_inputs, (1, 1)).swapaxes(
            0, 1
        )
        self.plant = as_matrices(drive[..., local.heads, :])
        self._echo = as_matrices((state - np.eye(state.shape[-1]))[..., local.heads, :])
        self._own = as_matrices(own + np.eye(own.shape[-1]))
        self._push = as_matrices(planned.on_state[:, None] @ state)

    def controller(self, gains: Matrix) -> Response:
        """From -y to u: actuators x outputs x points x frequencies."""
        push, echo = (np.einsum("isqf,so->ioqf", part, gains) for part in (self._push, self._echo))
        direct = product(push, inverse(unit(len(echo)) + echo)[0])
        return product(inverse(self._own - product(direct, self.plant))[0], direct)


@dataclass(frozen=True, eq=False)
class LinearLaw:
    """The law as a `Feedback`, in the user's units."""

    planned: Planned
    gains: Matrix

    @property
    def settling(self) -> float:
        radius = max(self.planned.radius, self.planned.locals.slowest_error(self.gains))
        return 1 / (1 - radius) if radius < 1 else np.inf

    @property
    def _spans(self) -> tuple[Matrix, Vector]:
        predictor = self.planned.locals.predictor
        return predictor.span[predictor.outputs :][: len(predictor.moved), None], predictor.span[
            : predictor.outputs
        ]

    def response(self, omega: Vector, dt: float) -> Response:
        inputs, outputs = self._spans
        return (
            Spectra(self.planned, omega * dt).controller(self.gains).transpose(2, 3, 0, 1) * inputs / outputs
        )

    def realisation(self, dt: float) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        (a, b, c, d), (inputs, outputs) = self.planned.realisation(self.gains), self._spans
        return (a - np.eye(a.shape[1])) / dt, -b / outputs / dt, c * inputs, -d * inputs / outputs
