"""The law of `controllers.pid.law`, for export. What rounding drops from the integral is carried along."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.pid import law
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.feedforward import DISTURBANCE, MOTION
from pwlnn.numerics.step import Move, Schedule, Value, constant
from pwlnn.signals.wiring import Range
from pwlnn.targets.loop_step import LIMITS, LoopStep, loop_step
from pwlnn.targets.single import rounded

START = {"integral": "u", "u": "u", "setpoint": "measurement", "measurement": "measurement"}
TRIMS = ("kp_trim", "ki_trim", "kd_trim")
"""Factors on the gains. The set point's filter stays as it was tuned."""


@loop_step.register
def _(pid: PID) -> LoopStep:
    names = [*law.STATE, "integral_remainder", *LIMITS]
    names += law.MOTION_STATE * bool(pid.law.top_change) + law.NOTCH_STATE * bool(pid.notch)
    start = {name: START.get(name) for name in names}
    for j in range(len(pid.disturbances)):
        start |= {f"d{j}": f"d{j}", f"pending{j}": None}
    kp, ki, kd, tf = np.abs(pid.table.T)
    # Its divisions and comparisons count as the multiply-adds that take as long.
    needs = np.array([29 if pid.knots else 16, 12, pid.table.size + len(pid.knots)])
    needs += [7, 3, 4] if pid.notch else 0
    if forward := pid.feedforward:
        products = forward.table.shape[1] * (5 if forward.knots else 3)
        needs += [products, 3 + 2 * len(forward.reach), forward.table.size + len(forward.knots)]
    multiply_adds, floats, constants = needs.tolist()
    return LoopStep(
        move=partial(pid_step, pid),
        start=start,
        gain=float(np.max(kp + ki * pid.dt + 2 * kd / (tf + pid.dt))),
        integral_time=float(np.max(kp[ki != 0] / ki[ki != 0], initial=0.0)),
        ranges=_ranges(pid),
        multiply_adds=multiply_adds,
        floats=floats,
        constants=constants,
        formula="u = kp (weight r - y) + ki/s (r - y) - kd s/(1 + tf s) y, in backward differences",
        trims=TRIMS,
    )


def _ranges(pid: PID) -> list[Range]:
    """Where the controller has none for its output, that is its proportional band."""
    band = float(np.ptp(pid.limits or (-1.0, 1.0)) / np.abs(pid.table @ [1.0, pid.dt, 0.0, 0.0]).max())
    ends = pid.setpoints or (not pid.source and pid.knots) or (-band / 2, band / 2)
    spans = list(pid.feedforward.reach) if pid.feedforward else [(-1.0, 1.0)] * len(pid.disturbances)
    if pid.knots and pid.source >= law.ON_DISTURBANCE and not pid.feedforward:
        spans[pid.source - law.ON_DISTURBANCE] = (pid.knots[0], pid.knots[-1])
    return [(ends[0], ends[-1]), *spans]


def pid_step(
    pid: PID, setpoint: Value, measurement: Value, last: Mapping[str, Value], d: Sequence[Value] = ()
) -> Move:
    low, high = last["low"], last["high"]
    integral, last_u = (
        last["integral"].clip(low, high).named("integral"),
        last["u"].clip(low, high).named("last_u"),
    )
    d = [
        new.is_finite()
        .choose(new, last[f"d{j}"])
        .clip(*reach)
        .named(f"d{j}", "A bad reading changes nothing.")
        for j, (new, reach) in enumerate(zip(d, pid.law.reach, strict=False))
    ]
    place = [measurement, integral, *d][pid.source]
    rows = pid.table * [1.0, pid.dt, 1.0, 1.0]
    kp, ki_dt, kd, tf = _scheduled(place, pid.law.knots, rows, "gains", ("kp", "ki_dt", "kd", "tf"))
    jump, shift, push, forward_state = _forward(pid, place, setpoint - last["setpoint"], d, last)

    held_back = (last["held_back"] + jump).named(
        "asked",
        "The weight holds part of each set-point change back, and releases it over some integral times.",
    )
    # The law's factor is too near 1 for float32 to hold its rate of decay, so subtract what decays.
    held_back = (held_back - held_back * (ki_dt / (kp * pid.setpoint_lag + ki_dt))).named("held_back")
    error, rise = (
        setpoint - measurement - held_back * (1.0 - pid.setpoint_weight),
        measurement - last["measurement"],
    )
    if pid.notch:
        rise, (c0, c1, a1, a2) = rise.named("rise"), pid.law.notch
        ripple = (rise * c0 + last["rise"] * c1 - last["ripple"] * a1 - last["ripple_before"] * a2).named(
            "ripple", "What the notch takes out of the measurement."
        )
        before = last["ripple"].named("ripple_before")
        forward_state |= {"rise": rise, "ripple": ripple.flushed(), "ripple_before": before}
        error, rise = error + ripple, rise - (ripple - before)
    error, slope = error.named("error"), ((tf * last["slope"] + rise) / (tf + pid.dt)).named("slope")
    kp, ki_dt, kd = (gain * last.get(trim, 1.0) for gain, trim in zip((kp, ki_dt, kd), TRIMS, strict=True))
    carried = (
        (last["integral_remainder"] + shift).named("carried")
        if pid.feedforward
        else last["integral_remainder"]
    )
    fast = (kp * error - kd * slope + carried + push).named("fast")
    wanted = (ki_dt * error).named("wanted")
    unlimited = (integral + (fast + wanted)).named("unlimited")
    sound = unlimited.is_finite()

    lowest, highest, most = low, high, pid.law.max_move
    if math.isfinite(most):
        lowest = (last_u - most).clip(low, high).named("lowest", "The rate limit.")
        highest = (last_u + most).clip(low, high).named("highest")
    down = (lowest - integral - fast).named("down", "The integral grows only until u meets a limit.")
    up = (highest - integral - fast).named("up")
    growth = (wanted.clip(down.at_most(0.0), up.at_least(0.0)) + carried).named("growth")
    total, u = (integral + growth).named("total"), unlimited.clip(lowest, highest).named("u")
    state = forward_state | {
        "integral": total.clip(low, high),
        "integral_remainder": growth - (total - integral),
        "slope": slope.flushed(),
        "held_back": held_back.flushed(),
    }
    return Move(state | {"setpoint": setpoint, "measurement": measurement, "u": u}, u, sound, last_u)


def _forward(
    pid: PID, place: Value, change: Value, d: Sequence[Value], last: Mapping[str, Value]
) -> tuple[Value, Value, Value, dict[str, Value]]:
    """The set point's jump, the law's shift and push, and the state that they leave."""
    state, own = {f"d{j}": value for j, value in enumerate(d)}, pid.law
    shift = push = constant(0.0)
    if not pid.feedforward:
        return change, shift, push, state
    names = ["per_level", "per_speed", "per_acceleration", "lag"]
    names += [f"d{j}_{name}" for j in range(len(d)) for name in DISTURBANCE]
    gains = _scheduled(place, own.forward_knots, own.forward, "forward", names)
    if top := own.top_change:
        change, twice = change.named("change"), last["change"] * 2.0
        motion = change.clip(twice.clip(-top, 0.0), twice.clip(0.0, top)).named(
            "motion", "A set point moves if it goes on as it went before. The rest of its change is a step."
        )
        lag = gains[3]
        speed = ((last["speed"] * lag + motion) / (lag + pid.dt)).named("speed")
        rate = ((last["acceleration"] * lag + (speed - last["speed"])) / (lag + pid.dt)).named("acceleration")
        state |= {"change": change, "speed": speed.flushed(), "acceleration": rate.flushed()}
        change, shift, push = change - motion, motion * gains[0], speed * gains[1] + rate * gains[2]
    for j, value in enumerate(d):
        gain, lead, lag = gains[len(MOTION) + len(DISTURBANCE) * j :][: len(DISTURBANCE)]
        before = last[f"d{j}"].clip(*own.reach[j])
        asked = (last[f"pending{j}"] + (value - before)).named(
            f"asked{j}", "A disturbance acts through a lag."
        )
        released = (asked * (constant(pid.dt) / (lag + pid.dt))).named(f"released{j}")
        pending = (asked - released).named(f"pending{j}")
        shift, push, state[f"pending{j}"] = shift + released * gain, push + pending * lead, pending.flushed()
    return change, shift, push, state


def _scheduled(place: Value, knots: Vector, rows: Matrix, table: str, names: Sequence[str]) -> list[Value]:
    """The columns of `rows` at `place`. Knots count from the first, so that an offset costs no precision."""
    if len(knots) == 1:
        return constant(rows).parts()
    origin = rounded(knots[0])
    found = (place - origin).named(f"{table}_place").through(Schedule(knots - origin, rows), table).parts()
    return [gain.named(name) for gain, name in zip(found, names, strict=True)]
