"""Classical tuning rules. Each takes one process and returns kp, ki, kd and tf.

AMIGO: Astrom and Hagglund (2004). SIMC: Skogestad (2003). Lambda: Dahlin (1968) and Rivera, Morari and
Skogestad (1986). Ziegler and Nichols (1942), from the ultimate cycle. Pole placement: after Dolezel and
Taufer (2012). The formulas are in the ideal form Kc (1 + 1/(Ti s) + Td s), and tf is Td / 10.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.blocks.description import OWN_FILTER
from pwlnn.controllers.margins import fastest_rate, frequencies, stable
from pwlnn.controllers.pid.linear import Gains, controller_response, derivative_operator
from pwlnn.errors import TuningError
from pwlnn.models.process import Processes

SHORTEST_DELAY = 0.05
"""Every rule diverges without dead time, so a process with none is given this share of its fastest lag."""


@dataclass(frozen=True, eq=False)
class RuleInput:
    """One `process`, at the controller's period, and what the rules read from it.

    `closed_loop_time` is the time constant that SIMC, lambda tuning and pole placement aim at.
    """

    process: Processes
    derivative: bool
    bound: float
    closed_loop_time: float | None = None

    @cached_property
    def smooth(self) -> Processes:
        """The process in continuous time, where the hold is half a period of dead time."""
        return self.process.continuous().later(self.process.dt / 2)

    @cached_property
    def poles(self) -> tuple[bool, np.ndarray]:
        """Whether the process integrates, and its other poles."""
        poles = self.smooth.poles[0]
        at_zero = np.abs(poles) < 1e-8 * fastest_rate(self.smooth)
        if at_zero.sum() > 1 or (poles[~at_zero].real >= 0).any():
            raise TuningError("it needs a process that is stable, or has one integrator")
        return bool(at_zero.any()), poles[~at_zero]

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The static gain, or an integrator's slope, and the sum of the lags and the dead time."""
        integrates, poles = self.poles
        omega = 1e-4 / (np.sum(1 / np.abs(poles)) + self.smooth.delays[-1] or 1.0)
        response = self.smooth.response(np.array([omega]))[0, 0] * (1j * omega if integrates else 1)
        return math.copysign(abs(response), response.real), float(-response.imag / response.real / omega)

    def floored(self, delay: float) -> float:
        """`delay`, unless the process has next to none."""
        known = self.smooth.delays[0]
        return max(delay, known or SHORTEST_DELAY / fastest_rate(self.smooth))

    @cached_property
    def step_features(self) -> tuple[float, float, float]:
        """K, L and T by the steepest tangent and the 63% point. An integrator has its slope, L and inf."""
        (integrates, poles), (gain, total), dead = self.poles, self.moments, self.smooth.delays[0]
        if integrates:
            return gain, self.floored(total), math.inf
        step = (np.sum(1 / np.abs(poles)) + self.smooth.delays[-1] - dead) / 2000
        fine = replace(self.smooth, delays=self.smooth.delays - dead).sampled(step)
        seen, power = fine.c[None], fine.a[0]
        for _ in range(13):
            seen, power = np.vstack([seen, seen @ power]), power @ power
        slopes = np.zeros(len(seen) + fine.lags[-1])
        for lag, pulse in zip(fine.lags, (seen @ fine.b[0]).T, strict=True):
            slopes[lag : lag + len(seen)] += pulse / gain
        y, steepest = np.append(0.0, np.cumsum(slopes)), np.argmax(slopes)
        before = np.argmax(y >= 1 - 1 / math.e) - 1
        rise = dead + step * (before + (1 - 1 / math.e - y[before]) / slopes[before])
        delay = self.floored(dead + step * (steepest - y[steepest] / slopes[steepest]))
        return gain, delay, max(rise - delay, 1e-3 * delay)


def _from_ideal(gain: float, integral_time: float, derivative_time: float = 0.0) -> Vector:
    return np.array([gain, gain / integral_time, gain * derivative_time, derivative_time / OWN_FILTER.most])


def amigo(request: RuleInput) -> Vector:
    k, delay, lag = request.step_features
    if lag == math.inf:
        if request.derivative:
            return _from_ideal(0.45 / (k * delay), 8 * delay, delay / 2)
        return _from_ideal(0.35 / (k * delay), 13.35 * delay)
    if request.derivative:
        integral_time = delay * (0.4 * delay + 0.8 * lag) / (delay + 0.1 * lag)
        return _from_ideal(
            (0.2 + 0.45 * lag / delay) / k, integral_time, 0.5 * delay * lag / (0.3 * delay + lag)
        )
    gain = 0.15 / k + (0.35 - delay * lag / (delay + lag) ** 2) * lag / (k * delay)
    return _from_ideal(gain, 0.35 * delay + 13 * delay * lag**2 / (lag**2 + 12 * delay * lag + 7 * delay**2))


def simc(request: RuleInput) -> Vector:
    """The half rule keeps one lag (PI) or two (PID), and splits the next between the last and the delay."""
    (integrates, poles), (k, total), kept = request.poles, request.moments, 1 + request.derivative
    constants = (-1 / poles)[np.argsort(-(-1 / poles).real)]
    lags = np.concatenate([[math.inf] * integrates, constants.real, np.zeros(3)])
    delay = total - lags[integrates:kept].sum() - lags[kept] / 2
    lags[kept - 1] += lags[kept] / 2
    if delay < request.smooth.delays[0] - 1e-6 * total:  # A zero cancels some lag, so the poles mislead.
        k, delay, lags[0] = request.step_features
        lags[1] = 0.0
    delay = request.floored(delay)
    pace = (request.closed_loop_time or delay) + delay
    first, second = sorted([lags[0], lags[1] * request.derivative], reverse=True)
    if request.derivative and not integrates and constants[0].imag > 0.1 * constants[0].real:
        return _from_ideal(
            (first + second) / (k * pace), first + second, abs(constants[0]) ** 2 / (first + second)
        )
    gain, integral_time = (1.0 if integrates else first) / (k * pace), min(first, 4 * pace)
    series = 1 + second / integral_time
    return _from_ideal(gain * series, integral_time * series, second / series)


def lambda_tuning(request: RuleInput) -> Vector:
    """Unless it is given, lambda is the dead time or 0.3 of the lag, whichever is longer."""
    k, delay, lag = request.step_features
    half = delay / 2 * request.derivative
    if lag == math.inf:
        wanted = request.closed_loop_time or 3 * delay
        integral_time = 2 * wanted + delay
        gain = integral_time / (k * (wanted + delay - half) ** 2)
        return _from_ideal(gain, integral_time, half * (2 * wanted + half) / integral_time)
    wanted = request.closed_loop_time or max(delay, 0.3 * lag)
    return _from_ideal((lag + half) / (k * (wanted + delay - half)), lag + half, lag * half / (lag + half))


def ziegler_nichols(request: RuleInput) -> Vector:
    process, sign = request.process, math.copysign(1.0, request.moments[0])
    omega = frequencies(process, 300)
    for _ in range(2):
        response = sign * process.response(omega)[0]
        phase = np.unwrap(np.angle(-response))
        phase -= 2 * math.pi * round(phase[0] / (2 * math.pi) - 0.25)
        after = np.argmax(phase < 1e-9)
        if after == 0:
            raise TuningError(
                "the phase of the process never reaches -180 degrees, so there is no ultimate cycle"
            )
        pair = slice(after, after - 2 if after > 1 else None, -1)
        frequency, size = (np.interp(0.0, phase[pair], values[pair]) for values in (omega, np.abs(response)))
        omega = np.linspace(omega[after - 1], omega[after], 30)
    ultimate, period = sign / size, 2 * math.pi / frequency
    if request.derivative:
        return _from_ideal(0.6 * ultimate, period / 2, period / 8)
    return _from_ideal(0.45 * ultimate, period / 1.2)


def placed_gains(a: Vector, b: Vector, pole: float | Vector, dt: float) -> Matrix:
    """The gains (... x 4) that put all four poles of a loop at each `pole`. With w = 1/z, the loop is of

    the plant (b1 w + b2 w^2) / (1 + a1 w + a2 w^2)    and    (q0 + q1 w + q2 w^2) / ((1 - w)(1 + g w)).

    They are no PID that can run if tf comes out below 0, or kp and ki with different signs.
    """
    fixed, scale = np.convolve([1.0, *a], [1.0, -1.0]), np.abs(b).sum()
    columns = np.column_stack([fixed, *(np.pad(b / scale, (shift, 2 - shift)) for shift in range(3))])
    wanted = np.array([-4, 6, -4, 1]) * np.power.outer(pole, np.arange(1, 5))  # (1 - pole w)^4, less its 1.
    g, *q = np.linalg.lstsq(columns, (wanted - np.append(fixed[1:], 0.0)).T, rcond=None)[0]
    integral = sum(q) / (1 + g)
    derivative = (q[2] + g * (q[0] - integral)) / (1 + g)
    gains = np.array([q[0] - integral - derivative, integral / dt, derivative * dt / (1 + g)]) / scale
    return np.stack([*gains, np.where(np.abs(g) > 1e-9, -g * dt / (1 + g), 0.0)], axis=-1)


def second_order(process: Processes) -> tuple[Vector, Vector]:
    """(a1, a2) and (b1, b2) with the least relative error in the response, up to a lag of 180 degrees."""
    omega = frequencies(process, 200)
    response = process.response(omega)[0]
    phase = np.unwrap(np.angle(response * process.direction[0]))
    used = max(int(np.argmax(np.append(phase, -4.0) < -math.pi)), 8)
    size = np.abs(response[:used]).mean()
    response, w = response[:used] / size, np.exp(-1j * np.outer(omega[:used], [1, 2]) * process.dt)
    columns, fit = np.hstack([-response[:, None] * w, w]), np.zeros(4)
    for _ in range(8):  # Sanathanan and Koerner's iteration.
        weight = 1 / np.abs(response * (1 + w @ fit[:2]))
        left, right = columns * weight[:, None], response * weight
        fit = np.linalg.lstsq(
            np.vstack([left.real, left.imag]), np.append(right.real, right.imag), rcond=None
        )[0]
    return fit[:2], fit[2:] * size


def pole_placement(request: RuleInput) -> Vector:
    """By default, the poles are the fastest with which the full process meets the bound."""
    process, dt = request.process, request.process.dt
    if not dt or not request.derivative:
        raise TuningError("it gives a PID in discrete time, so it needs a period and derivative action")
    omega, given = frequencies(process, 200), request.closed_loop_time
    times = np.array([given]) if given else np.geomspace(dt / 2, 0.1 / omega[0], 80)
    gains = placed_gains(*second_order(process), np.exp(-dt / times), dt)
    gains = gains[(gains[:, 3] >= 0) & (gains[:, 0] * gains[:, 1] > 0)]
    loops = process.response(omega) * controller_response(gains, derivative_operator(omega, dt))
    peaks = (np.maximum(np.abs(loops), 1) / np.abs(1 + loops)).max(axis=1)
    for row in gains[np.argsort(np.maximum(peaks, request.bound), kind="stable")]:
        if stable(process, Gains(row))[0]:
            return np.asarray(row)
    raise TuningError("no placement of the poles gives a PID that holds the full process")


RULES: dict[str, Callable[[RuleInput], Vector]] = {
    "amigo": amigo,
    "simc": simc,
    "lambda": lambda_tuning,
    "ziegler-nichols": ziegler_nichols,
    "pole-placement": pole_placement,
}
