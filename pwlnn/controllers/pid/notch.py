"""A second-order filter on the measurement, against a resonance.

    notch      (s^2 + 2 depth width w s + w^2) / (s^2 + 2 width w s + w^2)
    low pass   w^2 / (s^2 + 2 width w s + w^2)

Its poles and zeros are matched at the controller's period, and a low pass has its zeros at z = -1.
"""

import math
from dataclasses import dataclass

import numpy as np

from pwlnn.arrays import Matrix, Response, Vector
from pwlnn.errors import OptionError


@dataclass(frozen=True)
class Notch:
    """`frequency` is w in rad/s, and `depth` is the gain there. Without a depth, it is a low pass."""

    frequency: float
    width: float
    depth: float | None = None

    def __post_init__(self) -> None:
        if not (0 < self.frequency < math.inf and 0 < self.width < math.inf and 0 <= (self.depth or 0) <= 1):
            raise OptionError(
                "A notch needs a frequency and a width above 0, and a depth from 0 to 1 or none."
            )

    def polynomials(self, dt: float) -> tuple[Vector, Vector]:
        """The numerator and the denominator, in powers of 1/z."""

        def matched(damping: float) -> Vector:
            return np.poly(np.exp(np.roots([1, 2 * damping, 1]) * self.frequency * dt)).real

        num = np.array([1.0, 2.0, 1.0]) if self.depth is None else matched(self.depth * self.width)
        den = matched(self.width)
        return num * den.sum() / num.sum(), den

    def coefficients(self, dt: float) -> Vector:
        """What the filter takes from y is (c0 + c1/z) / (1 + a1/z + a2/z^2) times its change. These are the four."""
        num, den = self.polynomials(dt)
        return np.array([1 - num[0], num[2] - den[2], den[1], den[2]])

    def response(self, omega: Vector, dt: float) -> Response:
        (num, den), z = self.polynomials(dt), np.exp(1j * omega * dt)
        return np.polyval(num, z) / np.polyval(den, z)

    def realisation(self, dt: float) -> tuple[Matrix, Vector, float]:
        """A, B and D of a system whose C is (1, 0)."""
        num, den = self.polynomials(dt)
        return np.array([[-den[1], 1.0], [-den[2], 0.0]]), num[1:] - num[0] * den[1:], float(num[0])

    def __str__(self) -> str:
        shape = "a low pass" if self.depth is None else f"a notch of depth {self.depth:.2g}"
        return f"{shape} at {self.frequency / math.tau:.4g} Hz, with a damping of {self.width:.2g}"


def filter_response(notch: Notch | None, omega: Vector, dt: float) -> Response:
    return notch.response(omega, dt) if notch else np.ones(len(omega), np.complex128)
