"""The PID law. With the set point r and the measurement y, and a prime for the previous sample's value:

    kp, ki, kd, tf = linear interpolation of the knots' gains at y, I' or a disturbance, held beyond the ends
    c  = setpoint_lag kp / (setpoint_lag kp + ki dt)
    w  = c (w' + (r - r') - m)                    the part of set-point changes that is still held back
    e  = (r - y) - (1 - setpoint_weight) w
    f  = (tf f' + (y - y')) / (tf + dt)           the filtered slope of the measurement
    p  = I' + shift + kp e - kd f + push
    v  = p + ki dt e
    lo = clip(u' - rate_limit dt, low, high),  hi = clip(u' + rate_limit dt, low, high)
    u  = clip(v, lo, hi)
    I  = clip(I' + shift + clip(ki dt e, min(lo - p, 0), max(hi - p, 0)), low, high)

The state is (I, f, w, r, y, u), and a bumpless start from u and y is (u, 0, 0, y, y, u). If v is not
finite, as after a NaN or infinite r or y, the state stays as it was and the output is u'.

Without `Feedforward`, m, shift and push are 0. With it, and for each measured disturbance d:

    m  = clip(r - r', 0, 2 (r' - r''))            the set point's motion, up to top_speed dt: a step has none
    s  = (lag s' + m) / (lag + dt),  a = (lag a' + (s - s')) / (lag + dt)
    x  = (x' + (d - d')) lag / (lag + dt)         the part of a disturbance's changes that is still to come
    shift = level m + gain (x' + (d - d') - x)
    push  = speed s + acceleration a + lead x

A disturbance that is not finite stays as it was. With a `Notch`, e and f take y - q in place of y:

    q  = c0 (y - y') + c1 (y' - y'') - a1 q' - a2 q''

With fixed gains, no limit reached and a `setpoint_lag` of 1, this is the textbook law:

    u = kp (setpoint_weight r - y) + ki/s (r - y) - kd s/(1 + tf s) y,    s = (1 - 1/z) / dt

The form above has three more properties. Gains multiply only terms that are zero at rest, so a schedule
causes no bump and no hidden feedback, wherever the sensor's zero lies. I is always the input that
would hold the plant at rest, so float32 is enough. And the integral grows only until the output meets a
limit, which is continuous in every argument, so targets that round differently do not drift apart.
"""

import math
from typing import NamedTuple

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.numerics.compiled import exact_kernel
from pwlnn.numerics.lanes import inlined
from pwlnn.numerics.methods import compiled_method

STATE = ("integral", "slope", "held_back", "setpoint", "measurement", "u")
MOTION_STATE = ("change", "speed", "acceleration")
NOTCH_STATE = ("rise", "ripple", "ripple_before")
"""With feedforward, a notch or disturbances, these two follow `STATE`. Then come d and x of each disturbance."""
ON_MEASUREMENT, ON_ACTUATOR, ON_DISTURBANCE = range(3)
"""What a law is scheduled on. Further disturbances follow the first."""
MOTION_AT, NOTCH_AT = len(STATE), len(STATE) + len(MOTION_STATE)
DISTURBANCES_AT = NOTCH_AT + len(NOTCH_STATE)


class Law(NamedTuple):
    """A controller as kernels take it. `gains` is knots x (kp, ki, kd, tf). Absent limits are infinite."""

    knots: Vector
    gains: Matrix
    dt: float
    setpoint_weight: float
    low: float
    high: float
    max_move: float
    setpoint_lag: float
    source: int = ON_MEASUREMENT
    forward_knots: Vector = np.zeros(1)
    forward: Matrix = np.zeros((0, 4))
    top_change: float = 0.0
    reach: Matrix = np.zeros((0, 2))
    notch: Vector = np.zeros(0)

    @compiled_method
    def step(self, state: Vector, setpoints: Matrix, y: Vector, d: Vector, u: Vector) -> None:
        u[0] = step_law(self, state, setpoints[0, 0], y[0], d)


@inlined
def _located(knots: Vector, place: float) -> tuple[int, int, float]:
    below = 0
    while below + 1 < len(knots) and place >= knots[below + 1]:
        below += 1
    above = min(below + 1, len(knots) - 1)
    share = max(place - knots[below], 0.0) / (knots[above] - knots[below]) if above > below else 0.0
    return below, above, share


@inlined
def _read(rows: Matrix, at: tuple[int, int, float], column: int) -> float:
    return rows[at[0], column] + at[2] * (rows[at[1], column] - rows[at[0], column])


@inlined
def _flushed(value: float) -> float:
    """A value that only decays would end as a subnormal number, on which arithmetic is many times slower."""
    return value if abs(value) > 1e-200 else 0.0


@inlined
def _disturbance(law: Law, state: Vector, d: Vector, j: int) -> tuple[float, float]:
    """Its value, and x' + (d - d')."""
    last, pending = state[DISTURBANCES_AT + 2 * j], state[DISTURBANCES_AT + 2 * j + 1]
    known = j < len(d) and math.isfinite(d[j])
    value = min(max(d[j], law.reach[j, 0]), law.reach[j, 1]) if known else last
    return value, pending + (value - last if math.isfinite(last) else 0.0)


@exact_kernel
def step_law(law: Law, state: Vector, r: float, y: float, d: Vector) -> float:
    """One sample of the module's equations. It updates `state` and returns u."""
    dt, low, high, forward = law.dt, law.low, law.high, law.forward
    place = y if law.source == ON_MEASUREMENT else state[0]
    if law.source >= ON_DISTURBANCE:
        place = _disturbance(law, state, d, law.source - ON_DISTURBANCE)[0]
    at = _located(law.knots, place)
    kp, ki = _read(law.gains, at, 0), _read(law.gains, at, 1)
    kd, tf = _read(law.gains, at, 2), _read(law.gains, at, 3)

    change = r - state[3]
    m = speed = acceleration = shift = push = 0.0
    if len(forward):
        at, twice = _located(law.forward_knots, place), 2 * state[MOTION_AT]
        m = min(max(change, max(min(twice, 0.0), -law.top_change)), min(max(twice, 0.0), law.top_change))
        lag = _read(forward, at, 3)
        speed = (lag * state[MOTION_AT + 1] + m) / (lag + dt)
        acceleration = (lag * state[MOTION_AT + 2] + (speed - state[MOTION_AT + 1])) / (lag + dt)
        shift = _read(forward, at, 0) * m
        push = _read(forward, at, 1) * speed + _read(forward, at, 2) * acceleration
        for j in range(len(law.reach)):
            pending, lag = _disturbance(law, state, d, j)[1], _read(forward, at, 6 + 3 * j)
            shift += _read(forward, at, 4 + 3 * j) * pending * dt / (lag + dt)
            push += _read(forward, at, 5 + 3 * j) * pending * lag / (lag + dt)

    w = (state[2] + (change - m)) * (law.setpoint_lag * kp / (law.setpoint_lag * kp + ki * dt))
    rise, q, last_q, c = y - state[4], 0.0, 0.0, law.notch
    if len(c):
        last_q = state[NOTCH_AT + 1]
        q = c[0] * rise + c[1] * state[NOTCH_AT] - c[2] * last_q - c[3] * state[NOTCH_AT + 2]
    e = (r - y) - (1.0 - law.setpoint_weight) * w + q
    f = (tf * state[1] + (rise - (q - last_q))) / (tf + dt)
    p = state[0] + shift + kp * e - kd * f + push
    v = p + ki * dt * e
    if not math.isfinite(v + place):
        return state[5]
    lo = min(max(state[5] - law.max_move, low), high)
    hi = min(max(state[5] + law.max_move, low), high)
    growth = min(max(ki * dt * e, min(lo - p, 0.0)), max(hi - p, 0.0))
    state[0], state[1], state[2] = min(max(state[0] + shift + growth, low), high), _flushed(f), _flushed(w)
    state[3], state[4], state[5] = r, y, min(max(v, lo), hi)
    if len(c):
        state[NOTCH_AT], state[NOTCH_AT + 1], state[NOTCH_AT + 2] = rise, _flushed(q), last_q
    if len(forward):
        state[MOTION_AT] = change
        state[MOTION_AT + 1], state[MOTION_AT + 2] = _flushed(speed), _flushed(acceleration)
        for j in range(len(law.reach)):
            (value, pending), lag = _disturbance(law, state, d, j), _read(forward, at, 6 + 3 * j)
            state[DISTURBANCES_AT + 2 * j] = value
            state[DISTURBANCES_AT + 2 * j + 1] = _flushed(pending * lag / (lag + dt))
    return state[5]
