"""The PID law for small changes: C = kp + ki/s + kd s/(1 + tf s)."""

from typing import NamedTuple

import numpy as np

from pwlnn.arrays import Matrix, Response, Vector
from pwlnn.controllers.pid.notch import Notch


def derivative_operator(omega: Vector, dt: float) -> Response:
    """s, or the backward difference that stands for it."""
    return (1 - np.exp(-1j * omega * dt)) / dt if dt else np.multiply(1j, omega)


def controller_response(gains: Matrix, s: Response) -> Response:
    """C, with `s` broadcast against a new last axis of `gains`."""
    kp, ki, kd, tf = (gains[..., index, None] for index in range(4))
    lag = 1 / s
    return kp + ki * lag + kd / (tf + lag) if kd.any() else kp + ki * lag


def controller_slopes(gains: Matrix, s: Response) -> Response:
    """C by kp, ki, kd and tf, along a new first axis. `s` is broadcast against `gains` less their last axis."""
    derivative = 1 / (gains[..., 3] + 1 / s)
    slopes = np.ones((4, *derivative.shape), np.complex128)
    slopes[1], slopes[2], slopes[3] = 1 / s, derivative, -gains[..., 2] * derivative**2
    return slopes


class Gains(NamedTuple):
    """Rows of kp, ki, kd and tf, behind a `notch` if there is one, as a `Feedback`."""

    table: Matrix
    notch: Notch | None = None

    def response(self, omega: Vector, dt: float) -> Response:
        own = controller_response(np.atleast_2d(self.table), derivative_operator(omega, dt))
        return (own * self.notch.response(omega, dt) if self.notch else own)[..., None, None]

    def realisation(self, dt: float) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        """The states are the integral and the filtered error. One that the gains do not use decays."""
        kp, ki, kd, tf = np.atleast_2d(self.table).T
        rate = 1 / np.where(kd == 0, dt or 1.0, np.maximum(tf + dt, 1e-12))
        a = -np.column_stack([rate * (ki == 0), rate])[:, None] * np.eye(2)
        b, c = np.column_stack([ki != 0, rate]), np.column_stack([ki, -kd * rate])
        d = kp + ki * dt + kd * rate
        if self.notch:
            own, feed, direct = self.notch.realisation(dt)
            a = np.pad(a, ((0, 0), (0, 2), (0, 2)))
            a[:, :2, 2], a[:, 2:, 2:] = b, (own - np.eye(2)) / dt
            b, c = np.hstack([direct * b, np.tile(feed / dt, (len(b), 1))]), np.column_stack([c, d, 0 * d])
            d = direct * d
        return a, b[:, :, None], c[:, None], d[:, None, None]
