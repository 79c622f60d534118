"""Arithmetic on frequency responses.

Matrices have their rows and columns first, and then cases and frequencies, so NumPy's inner loops are the long ones.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pwlnn.arrays import Matrix, Response, Vector
from pwlnn.controllers.margins import KNOWN_PHASE

SPACING = 0.06
"""Of the logarithms of the times."""


def as_matrices(response: Response) -> Response:
    """From cases x frequencies, and x rows x columns unless it is a single loop."""
    if response.ndim == 2:
        return response[None, None]
    return np.ascontiguousarray(np.moveaxis(response, (-2, -1), (0, 1)))


def unit(size: int) -> Matrix:
    return np.eye(size)[..., None, None]


def diagonal(matrix: Any) -> Any:
    return np.einsum("ii...->i...", matrix)


def product(a: Any, b: Any) -> Any:
    total = a[:, 0, None] * b[None, 0]
    for k in range(1, len(b)):
        total += a[:, k, None] * b[None, k]
    return total


def inverse(matrix: Response) -> tuple[Response, Response]:
    """And the determinant. There is no pivoting: a return difference has no zero minor but by chance."""
    if len(matrix) == 1:
        return 1 / matrix, matrix[0, 0]
    work: Any = matrix.copy()
    determinant: Any = 1.0
    for k in range(len(work)):
        pivot, column = work[k, k].copy(), work[:, k].copy()
        determinant, column[k], work[:, k] = determinant * pivot, 0.0, 0.0
        work[k, k] = 1.0
        work[k] /= pivot
        work -= column[:, None] * work[k]
    return work, determinant


def sensitivity(plant: Response, controllers: Response) -> Response:
    """(I + P C)^-1, where `controllers` is the diagonal of C."""
    difference = plant * controllers
    diagonal(difference)[...] += 1
    return inverse(difference)[0]


def bandwidths(own: Response, omega: Vector) -> Vector:
    """For each row of sensitivities, the frequency from which the loop no longer rejects half the power."""
    weak = np.abs(own) ** 2 > 0.5
    return omega[np.where(weak.any(axis=-1), weak.argmax(axis=-1), -1)]


@dataclass(frozen=True, eq=False)
class Transients:
    """Signals that start from rest and decay, from their transforms Y on the grid `omega`:

        y(t) = 2/pi integral of Re Y(w) cos(w t) dw

    Re Y is taken to be linear between the frequencies, and the rest is integrated exactly. It is faded out where
    a dead time of `delay` turns the phase faster than a grid follows. With a period `dt`, the times are samples.
    """

    omega: Vector
    dt: float = 0.0
    delay: float = 0.0

    @cached_property
    def times(self) -> Vector:
        """From 0, and then ever further apart, to as long as the grid can tell."""
        first, last = self.dt or 1 / self.omega[-1], 2 / self.omega[0]
        times = np.append(0.0, np.geomspace(first, last, math.ceil(math.log(last / first) / SPACING)))
        return np.unique(np.rint(times / self.dt)) * self.dt if self.dt else times

    @cached_property
    def widths(self) -> Vector:
        return np.gradient(self.times)

    @cached_property
    def weights(self) -> Matrix:
        """Frequencies x times."""
        omega, turns = self.omega[:, None], self.times / math.pi
        gaps = np.diff(omega, axis=0, append=omega[-1:])
        below = (omega + gaps / 2) * np.sinc((omega + gaps / 2) * turns) * np.sinc(gaps / 2 * turns)
        fade = np.sin(math.pi / 2 * np.clip(2.4 - 2 * omega * self.delay / KNOWN_PHASE, 0, 1)) ** 2
        return 2 / math.pi * fade * np.diff(below, axis=0, prepend=0.0)

    def __call__(self, transform: Response) -> Matrix:
        """Frequencies along the last axis become `times`."""
        return np.ascontiguousarray(transform.real) @ self.weights

    def settling(self, transform: Response) -> Matrix:
        """The same for signals that settle at any level, such as step responses."""
        y = self(transform)
        return y - y[..., :1]
