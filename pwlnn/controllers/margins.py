"""How far linear loops are from instability: their poles, their sensitivity peaks and their margins.

Each loop is opened at its sensor while all the others stay closed. Its gain L is then given by
1/(1 + L) = the diagonal of (I + P C)^-1, and Ms = max |1/(1 + L)| and Mt = max |L/(1 + L)|. A bound on them does
not imply stability, so the poles are checked too. A `Feedback` holds one law, or one for each process.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pwlnn.arrays import Mask, Matrix, Response, Vector
from pwlnn.controllers.protocol import Feedback
from pwlnn.models.process import Processes, s_plane

EXACT_DELAY = 32
"""A delay of up to this many samples has its own poles. Any other takes a Pade approximation."""
PADE_ORDER = 14
KNOWN_PHASE = 25.0
"""Beyond this lag of the dead time, in radians, a grid may miss a peak, so the worst phase is assumed."""


@dataclass(frozen=True)
class Margins:
    """The worst values over some loops. The gain may be multiplied by anything from `gain_down` to `gain_up`.

    `phase` is in degrees, `delay` is the further dead time that a loop bears in seconds, and `crossover` is
    the highest frequency at which |L| falls through 1, in rad/s.
    """

    stable: bool
    ms: float
    mt: float
    gain_up: float
    gain_down: float
    phase: float
    delay: float
    crossover: float

    @property
    def spelled_gain(self) -> str:
        """The gain margin in words. One over 20 rests on fast dynamics that no log shows."""
        up = f"{self.gain_up:.3g}" if self.gain_up <= 20 else "over 20"
        return f"{up} (downward, {self.gain_down:.2g})" if self.gain_down > 1 / 20 else up

    def __str__(self) -> str:
        return (
            f"Ms {self.ms:.2f}, Mt {self.mt:.2f}, gain margin {self.spelled_gain}, "
            f"phase margin {self.phase:.0f} deg, delay margin {self.delay:.3g} s"
        )


def frequencies(processes: Processes, count: int, slow: bool = False) -> Vector:
    """A grid that spans every loop that these processes could form, closest where their phase turns fast.

    A `slow` loop may be far slower than the processes allow.
    """
    poles, dt, delay = processes.poles.ravel(), processes.dt, processes.delays[-1]
    top = math.pi / dt if dt else 30 * fastest_rate(processes) * (1 if delay else 10)
    rates = np.abs(poles[np.abs(poles) > 1e-7 * top])
    bottom = min(rates.min(initial=top), 1 / delay if delay else top, top / 30) / (5000 if slow else 50)
    ringing = poles[(poles.imag > np.abs(poles.real)) & (poles.imag < top)]
    near = ringing.imag[:, None] * (1 + np.linspace(-0.02, 0.02, 21))
    fine = np.sort(np.append(np.geomspace(bottom, top, 600), near.clip(bottom, top)))
    distance = np.abs(1j * fine[:, None] - ringing).min(axis=1, initial=np.inf)
    density = 1 + np.minimum(fine / np.maximum(distance, 1e-3 * fine), 1e3)
    density += np.where(fine * delay < 1.2 * KNOWN_PHASE, fine * delay / 3, 0.0)
    position = np.append(0.0, np.cumsum(np.diff(np.log(fine)) * (density[1:] + density[:-1])))
    return np.exp(np.interp(np.linspace(0, position[-1], count), position, np.log(fine)))


def fastest_rate(processes: Processes) -> float:
    """The fastest pole or 1/delay of continuous processes, in 1/s. Bare integrators have none, and get 1."""
    delay = processes.delays[-1]
    return max(np.abs(processes.poles).max(), 1 / delay if delay else 0.0) or 1.0


def closed_loop_poles(processes: Processes, feedback: Feedback) -> Response:
    """Cases x poles, in the s-plane."""
    dt, order = processes.dt, processes.a.shape[1]
    line, feed, taps, direct = _delay_lines(tuple(processes.delays), tuple(processes.sources), dt)
    a, b, c, d = feedback.realisation(dt)
    # Rates of change (differences over dt) of the process, the delay lines and the controller.
    end, drive = order + len(line), processes.b / (dt or 1.0)
    size = end + a.shape[1]
    error = -np.atleast_2d(processes.c) @ np.eye(order, size)
    u = d @ error
    u[:, :, end:] = c
    rates = np.zeros((max(len(processes), len(u)), size, size))
    rates[:, :order, :order] = (processes.a - np.eye(order)) / dt if dt else processes.a
    rates[:, :order, order:end] = drive @ taps
    rates[:, :order] += drive @ direct @ u
    rates[:, order:end, order:end] = line
    rates[:, order:end] += feed @ u
    rates[:, end:] = b @ error
    rates[:, end:, end:] = a
    poles = np.linalg.eigvals(rates)
    return s_plane(1 + dt * poles, dt) if dt else poles.astype(np.complex128)


def stable(processes: Processes, feedback: Feedback) -> Mask:
    return closed_loop_poles(processes, feedback).real.max(axis=1) < 0


@lru_cache(maxsize=64)
def _delay_lines(delays: tuple[float, ...], sources: tuple[int, ...], dt: float) -> tuple[Matrix, ...]:
    """A, B, C and D of a system whose outputs are the inputs `sources` after `delays`; A and B give rates."""
    inputs = max(sources) + 1
    # Rows over (inputs, state): the rates, the end of each input's line so far, and the outputs.
    rates, ends, taps = np.zeros((0, inputs)), np.eye(inputs), np.zeros((len(delays), inputs))
    reached = np.zeros(inputs)
    for tap, (delay, source) in enumerate(zip(delays, sources, strict=True)):
        if delay > reached[source]:
            a, b, c, d = _delay(delay - reached[source], dt)
            rates, ends, taps = (np.pad(rows, ((0, 0), (0, len(a)))) for rows in (rates, ends, taps))
            own = np.eye(ends.shape[1])[-len(a) :]
            rates = np.vstack([rates, a @ own + np.outer(b, ends[source])])
            ends[source], reached[source] = c @ own + d * ends[source], delay
        taps[tap] = ends[source]
    return rates[:, inputs:], rates[:, :inputs], taps[:, inputs:], taps[:, :inputs]


def _delay(seconds: float, dt: float) -> tuple[Matrix, Vector, Vector, float]:
    if dt and (samples := round(seconds / dt)) <= EXACT_DELAY:
        unit = np.eye(samples)
        return (np.eye(samples, k=-1) - unit) / dt, unit[0] / dt, unit[-1], 0.0
    # Pade's approximation in the Legendre basis, which is well conditioned, through the bilinear map.
    row, column = np.indices((PADE_ORDER, PADE_ORDER))
    weight = (2 * row + 1) / seconds
    a = weight * np.where(row < column, -1.0, (-1.0) ** (row - column + 1))
    b = (weight * (-1.0) ** row)[:, 0]
    inverse = np.linalg.inv(np.eye(PADE_ORDER) - a * dt / 2)
    return inverse @ a, inverse @ b, inverse.sum(axis=0), float(np.sum(inverse @ b) * dt / 2)


def margins(
    processes: Processes, feedback: Feedback, omega: Vector, response: Response | None = None
) -> Margins:
    """The worst margins of any loop, on the grid `omega`. `response` is the processes', if it is known."""
    plant = processes.response(omega) if response is None else response
    controller = feedback.response(omega, processes.dt)
    if plant.ndim == 2:
        loops = plant * controller[..., 0, 0]
    else:
        sensitivity = np.linalg.inv(np.eye(plant.shape[2]) + plant @ controller)
        loops = 1 / np.einsum("cfii->cif", sensitivity).reshape(-1, len(omega)) - 1
    size, phase = np.log(np.abs(loops) + 1e-300), np.unwrap(np.angle(-loops))
    distance = np.abs(1 + loops)

    # Where L crosses the negative real axis. At the Nyquist frequency it is real, so it may end there.
    turns = np.floor(phase / (2 * np.pi))
    at = turns[:, 1:] != turns[:, :-1]
    share = (2 * np.pi * np.maximum(turns[:, 1:], turns[:, :-1]) - phase[:, :-1])[at] / np.diff(phase)[at]
    factors = np.exp(-_between(size, at, share))
    if processes.dt:
        factors = np.append(factors, -1 / loops[loops[:, -1].real < 0, -1].real)

    at = (size[:, 1:] > 0) != (size[:, :-1] > 0)
    share = -size[:, :-1][at] / np.diff(size)[at]
    crossovers = _between(np.broadcast_to(omega, size.shape), at, share)
    lags = _between(phase, at, share) % (2 * np.pi)
    return Margins(
        stable=bool(stable(processes, feedback).all()),
        ms=float(max(1 / distance.min(), 1.0)),
        mt=float(max((np.abs(loops) / distance).max(), 1.0)),
        gain_up=float(factors[factors > 1].min(initial=np.inf)),
        gain_down=float(factors[factors < 1].max(initial=0.0)),
        phase=math.degrees(np.minimum(lags, 2 * np.pi - lags).min(initial=np.inf)),
        delay=float((lags / crossovers).min(initial=np.inf)),
        crossover=float(crossovers.max(initial=0.0)),
    )


def worst_of(several: Sequence[Margins]) -> Margins:
    picks: dict[str, Any] = {"stable": all, "ms": max, "mt": max, "gain_down": max, "crossover": max}
    names = Margins.__dataclass_fields__
    return Margins(**{name: picks.get(name, min)(getattr(one, name) for one in several) for name in names})


def _between(values: NDArray, at: Mask, share: Vector) -> Vector:
    return values[:, :-1][at] + share * np.diff(values)[at]
