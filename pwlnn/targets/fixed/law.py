"""The law of `controllers.pid.law`, arranged so that it needs no division and cannot overflow.

    w      = w' + (r - r'),  w -= release w       release = ki dt / (setpoint_lag kp + ki dt)
    e      = r - y - (1 - setpoint_weight) w
    slope += smoothing (y - y' - slope)           smoothing = dt / (tf + dt)
    fast   = kp e - kd/dt slope

r and y drop their last two bits. r - w is then a mean of values within 2**29, and e and `slope` are means of
values within 2**30, whatever the inputs were. That bounds each product, and the output's scale is the finest at
which their sum fits. The integral has `extra` more bits, since it adds up every period's rounding.

Feedforward has the same filters. A disturbance is clipped to its reach and the set point's motion to its top speed,
and each is scaled to stay within 2**29. Under motion r - w is no mean, so there w is clipped too.
So is the measurement after a notch, whose poles need more than 16 bits and so products of 64.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.feedforward import DISTURBANCE, MOTION
from pwlnn.errors import ExportError
from pwlnn.targets.fixed.table import FULL, Gain, Table, tabulate

MOST_PERCENT = 255
"""A trim is one byte."""
PER_TRIM = 256 / 100
"""The table holds this many times a gain, since the law multiplies it by its trim over 256."""
ROOM, ASSUMED_ROOM = 2, 8
"""The actuator's limits may be set this many times as far from 0 as the exported ones, or as assumed ones."""
NEGLIGIBLE = 2e-5
"""A share of the actuator's range."""
QUARTER, AT_REST = 2**29, 256
"""A quarter of the largest integer, and the counts below which the set point's speed and acceleration count as 0."""
NOTCH_BITS = 28
TRIMMED = ("kp", "ki", "kd")

Span = tuple[float, float]


@dataclass(frozen=True)
class Term:
    """`gains` at `knots`, times a signal with `bits` after the point that stays within `largest` counts.

    A `fine` term is added to the integral, and the others to the output.
    """

    knots: Vector
    gains: Vector
    bits: int
    largest: float
    fine: bool = False

    @property
    def per_count(self) -> float:
        return float(np.abs(self.gains).max() / 2.0**self.bits / FULL)


@dataclass(frozen=True)
class FixedLaw:
    """A measurement has `2**y_bits` counts to a unit, and so on. The other numbers are counts.

    The `table` has the gains that are not 0, and `signs` those of kp, ki and kd. It is read at the scheduling signal,
    which for the integral is `stretch` times as large. `held` is 1 - setpoint_weight in 16 bits. `move` is the rate
    limit, which has the integral's scale if it is `slow`. The set point's motion is at most `top`, and is filtered
    at `boost` times its size. The filters named in `carried` keep what rounding drops.
    """

    pid: PID
    y_bits: int
    u_bits: int
    d_bits: list[int]
    extra: int
    limits: tuple[int, int]
    most_u: int
    reach: list[tuple[int, int]]
    table: Table
    stretch: int
    signs: dict[str, int]
    held: int
    move: int | None
    slow: bool
    top: int
    boost: int
    carried: list[str]

    @property
    def notch(self) -> list[int]:
        """Its coefficients, if there is one, each with the sign with which it is added."""
        return [
            round(one * sign * 2**NOTCH_BITS)
            for one, sign in zip(self.pid.law.notch, (1, 1, -1, -1), strict=False)
        ]

    @classmethod
    def of(cls, pid: PID, span: Span, d_spans: Sequence[Span] = ()) -> "FixedLaw":
        """The spans are where the measurement and the disturbances normally lie."""
        if pid.limits is None:
            raise ExportError(
                f"Integers need the range of {pid.input.name}, but its controller has no limits. "
                "Tune it with `limits=`."
            )
        own, dt, (kp, ki, kd, tf) = pid.law, pid.dt, pid.table.T
        if kd.min() < 0 < kd.max():
            raise ExportError("Integer C needs a kd of one sign throughout. Use the float C, or tune again.")
        knots = sorted({*pid.knots, *(pid.feedforward.knots if pid.feedforward else ())})
        y_bits = _bits(_farthest(span, knots * (pid.source == 0)))
        reaches = own.reach.tolist() if pid.feedforward else []
        for j, one in enumerate(d_spans[len(reaches) :]):
            reaches.append([-(far := _farthest(one, knots * (pid.source == 2 + j))), far])
        d_bits = [_bits(4 * max(map(abs, one))) for one in reaches]
        reach = [
            (round(low * 2.0**bits), round(high * 2.0**bits))
            for (low, high), bits in zip(reaches, d_bits, strict=True)
        ]
        top = min(round(own.top_change * 2.0 ** (y_bits - 2)), QUARTER)
        boost = max(30 - top.bit_length() - 1, 0)

        widest = 2 * QUARTER + QUARTER * bool(top)
        terms = {
            "kp": Term(own.knots, np.abs(kp) * PER_TRIM, y_bits - 2, widest),
            "ki": Term(own.knots, np.abs(ki) * dt * PER_TRIM, y_bits - 2, widest, fine=True),
            "kd": Term(own.knots, np.abs(kd) / dt * PER_TRIM, y_bits - 2, 2 * QUARTER),
        }
        lags = {"smoothing": (own.knots, tf)} if kd.any() else {}
        if top:
            level, speed, acceleration, lag = own.forward[:, : len(MOTION)].T
            terms["level"] = Term(own.forward_knots, level, y_bits - 2, top, fine=True)
            terms["speed"] = Term(own.forward_knots, speed / dt, y_bits - 2 + boost, QUARTER)
            terms["acceleration"] = Term(
                own.forward_knots, acceleration / dt**2, y_bits - 2 + boost, 2 * QUARTER
            )
            lags["speeding"] = lags["accelerating"] = own.forward_knots, lag
        for j, (bits, (low, high)) in enumerate(zip(d_bits, reach, strict=True)):
            gain, lead, lag = own.forward[:, len(MOTION) + len(DISTURBANCE) * j :].T[: len(DISTURBANCE)]
            terms[f"gain{j}"] = Term(own.forward_knots, gain, bits, high - low, fine=True)
            if lag.any() and (gain.any() or lead.any()):
                terms[f"lead{j}"], lags[f"lag{j}"] = (
                    Term(own.forward_knots, lead, bits, high - low),
                    (own.forward_knots, lag),
                )
        terms = {name: term for name, term in terms.items() if term.gains.any()}

        # Each gain must fit its 16 bits, with or without a sign, and each sum its 32.
        def room(fine: bool, besides: float) -> tuple[int, float]:
            chosen = {name: term for name, term in terms.items() if term.fine == fine}
            total = besides + sum(term.per_count * term.largest for term in chosen.values())
            widths = (term.per_count * 2 ** (31 + (name not in TRIMMED)) for name, term in chosen.items())
            return _bits(max([total, *widths])), total

        u = max(map(abs, pid.limits)) * (ASSUMED_ROOM if pid.limits_assumed else ROOM)
        most_move = min(own.max_move, 2 * u) if pid.rate_limit else 0.0
        fine_bits, integral = room(True, u + most_move)
        u_bits = min(room(False, integral)[0], fine_bits)
        stretch = max(_bits(u) - fine_bits, 0)
        scale = 2.0 ** [y_bits, fine_bits + stretch, *d_bits][pid.source]

        def at(places: Vector, values: Vector) -> Callable[[Vector], Vector]:
            return lambda counts: np.interp(counts / scale, places, values)

        def quotient(
            above: Callable[[Vector], Vector], below: Callable[[Vector], Vector], most_shift: int
        ) -> Gain:
            return Gain(lambda counts: above(counts) / below(counts), most_shift)

        gains = {}
        for name, term in terms.items():
            exact = at(term.knots, term.gains * 2.0 ** ((fine_bits if term.fine else u_bits) - term.bits))
            trimmed = name in TRIMMED
            gains[name] = Gain(exact, 31, trimmed, not trimmed, round(2**15 * (PER_TRIM if trimmed else 1)))
        if held := round((1 - pid.setpoint_weight) * 2**16):
            below = np.abs(pid.setpoint_lag * kp + ki * dt)
            gains["release"] = quotient(at(own.knots, np.abs(ki) * dt), at(own.knots, below), 28)
        for name, (places, lag) in lags.items():
            gains[name] = quotient(at(places, 0 * lag + dt), at(places, lag + dt), 14)
        gains.pop("accelerating", None)
        table = tabulate(gains, [knot * scale for knot in knots])

        # Without its rest, a filter stops short by a count over its gain. Only the slope's does not add up.
        short = "kd" in terms and terms["kd"].per_count * (1 + tf.max() / dt) > NEGLIGIBLE * np.ptp(
            pid.limits
        )
        carried = ["release"] * bool(held) + [name for name in lags if name != "smoothing" or short]
        signs = {
            name: int(np.sign(one.sum()))
            for name, one in zip(TRIMMED, (kp, ki, kd), strict=True)
            if one.any()
        }
        limits = math.ceil(pid.limits[0] * 2.0**u_bits), math.floor(pid.limits[1] * 2.0**u_bits)
        slow = 0 < most_move * 2.0**u_bits < 1 / NEGLIGIBLE
        move = round(most_move * 2.0 ** (fine_bits if slow else u_bits)) if pid.rate_limit else None
        return cls(
            pid, y_bits, u_bits, d_bits, fine_bits - u_bits, limits, math.floor(u * 2.0**u_bits), reach, table,
            2**stretch, signs, held, move, slow, top, 2**boost, carried,
        )  # fmt: skip


def _farthest(span: Span, knots: Sequence[float]) -> float:
    """The width of a signal's range beyond its far end."""
    low, high = min((*span, *knots)), max((*span, *knots))
    return max(-low, high) + high - low


def _bits(largest: float) -> int:
    """The most bits after the point with which `largest` fits in 32, with room for rounding."""
    return 31 - math.frexp(largest / FULL)[1]
