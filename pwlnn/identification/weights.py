"""One output's equation in scaled signals, as every kind of fit gives it."""

from dataclasses import dataclass, replace

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification.record import Record
from pwlnn.models.equation import Packed
from pwlnn.numerics.activations import activation_named

SAMPLE = 300


@dataclass(frozen=True, eq=False)
class Weights:
    """y = bypass . [1, phi] + output . act(hidden [1, phi]), in scaled signals.

    `terms` has the (signal, lag) of each element of phi, where signal 0 is the output.
    """

    terms: Indices
    bypass: Vector
    hidden: Matrix
    output: Vector
    activation: str = "sls"

    def on(self, terms: Indices) -> "Weights":
        """The same weights on other regressors. A lag that is gone hands its weight to the nearest one."""
        distance = np.abs(self.terms[:, None] - terms) @ np.array([10**6, 1])
        move = np.zeros((len(self.terms) + 1, len(terms) + 1))
        move[0, 0] = 1.0
        move[1 + np.arange(len(self.terms)), 1 + distance.argmin(axis=1)] = distance.min(axis=1) < 10**6
        return Weights(terms, self.bypass @ move, self.hidden @ move, self.output, self.activation)

    def __call__(self, phi: Matrix) -> Vector:
        """y at the regressors `phi`, which start with ones."""
        return (
            phi @ self.bypass
            + activation_named(self.activation).evaluate(phi @ self.hidden.T)[0] @ self.output
        )

    def slopes(self, phi: Matrix) -> Matrix:
        """The local model at each row of `phi`."""
        slope = activation_named(self.activation).evaluate(phi @ self.hidden.T)[1]
        return self.bypass + (slope * self.output) @ self.hidden

    def lags_of(self, signals: int) -> Matrix:
        """[1, phi] x signals: 1 where the regressor is a lag of that signal."""
        return np.vstack([np.zeros(signals), np.eye(signals)[self.terms[:, 0]]])

    def with_neurons(self, count: int, activation: str) -> "Weights":
        """The same function, filled up with idle neurons. An SLS neuron becomes two of ReLU."""
        if (self.activation, activation) == ("sls", "relu"):
            constant = np.eye(1, len(self.bypass))
            hidden, output = np.vstack([self.hidden + constant, self.hidden - constant]), self.output
            pairs = replace(self, hidden=hidden, output=np.append(output, -output), activation=activation)
            return pairs.shifted(-output.sum()).with_neurons(count, activation)
        idle = (0, max(count - len(self.output), 0))
        return replace(self, hidden=np.pad(self.hidden, [idle, (0, 0)]), output=np.pad(self.output, idle))

    def shifted(self, offset: float) -> "Weights":
        return replace(self, bypass=self.bypass + offset * np.eye(1, len(self.bypass))[0])

    def regressors(self, record: Record, y: Vector) -> Matrix:
        """[1, phi] at a sample of the record's rows, with `y` for its output."""
        rows, signals = np.arange(0, len(y), 1 + len(y) // SAMPLE), [y, *record.u]
        columns = (signals[signal][np.maximum(rows - lag, 0)] for signal, lag in self.terms.tolist())
        return np.column_stack([np.ones(len(rows)), *columns])

    def free_run(self, u: Matrix, y_init: Matrix, low: float, high: float) -> Vector:
        parts = (
            np.zeros(len(self.terms)), self.hidden[:, 1:].T, self.hidden[:, 0], self.output[None],
            self.bypass[:1], self.bypass[None, 1:], [low], [high],
        )  # fmt: skip
        return Packed.of(self.terms, self.activation, *parts).free_run(u, y_init)[:, 0]
