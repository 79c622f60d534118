"""The Kalman filter of `parameters`' plant, for several plants at once: one in each vector lane.

The state is z and its differences up to the order less one, then the load, then the drift. Unlike past values
of z, differences keep their digits when the plant is slow. With A = d^n + (1 - d) C(d), a sample is

    d^n z = drive + load + force + bend(z) - friction(dz) - drag(dz) - sum_j c_j d^j z

after which each difference adds the one above it, and z does so at its speed. With a curve at the output, the
filter follows z as the measurements give it, and reports its errors in y. Once the gains have settled they are
kept, and a row costs a fraction of the work.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.parameters import curve, denominator, numerator
from pwlnn.identification.record import Record
from pwlnn.numerics.compiled import kernel
from pwlnn.numerics.lanes import fill_eight as fill
from pwlnn.numerics.lanes import inlined, padded_zeros, store, subroutine, total
from pwlnn.numerics.lanes import load_eight as load

LANES = 8
WIDE_PRIOR = 4.0
"""The variance of the first level and the first load."""
MOST_MOTION, MOST_UNSEEN = 10.0, 0.15
"""The first state's variance, and the share of a piece that earlier inputs may rule.
More would let a poor plant skip the start of each piece."""
SETTLED, PATIENCE = 1e-5, 16
"""The gains are kept once they change by less than this share in so many rows, twice running."""

_STATES = p.MOST_ORDER + 2
(
    _SENSOR, _LOAD, _FORCE, _DRIFT, _FIRST_DRIFT, _KEPT, _TREND, _FRICTION, _STIFFNESS, _FLOOR, _CEILING,
    _IMBALANCE, _UNSEEN, _REACH, _UNIT, _KICK, _ODD_DRAG, _EVEN_DRAG, _SLOWEST, _FASTEST, _DAMPING, _BENDS,
) = range(22)  # fmt: skip
_SPEEDS = _BENDS + p.MOST_BENDS
_CURVE = _SPEEDS + p.MOST_BENDS
_C = _CURVE + p.SEGMENTS + 1
_FIRST = _C + _STATES
_X = _FIRST + _STATES
_GAIN = _X + _STATES
_SPARE = _GAIN + _STATES
_P = _SPARE + _STATES
_FEEDS, _TAPS = _P + _STATES**2, p.MOST_ZEROS + 1


class Filter(NamedTuple):
    """A record as the kernel takes it, with room to work. `burst` is the load's further variance at each row."""

    u: Matrix
    y: Vector
    blur: Vector
    burst: Vector
    edges: Indices
    input_facts: Matrix
    floor: float
    pace: float
    span: tuple[float, float]
    centred: bool
    settled: Mask
    drive: Matrix
    shaped: Matrix
    table: Matrix
    scratch: Matrix

    @classmethod
    def of(cls, record: Record, burst: Vector) -> "Filter":
        rows = len(record)
        return cls(
            record.u, record.y, record.blur, burst, record.edges, record.input_facts, record.floor, record.pace,
            record.span, record.centred, np.zeros(rows, bool),
            padded_zeros(rows, 2 * LANES), padded_zeros(rows + _TAPS, LANES),
            padded_zeros(_FEEDS + _TAPS * len(record.u), LANES), np.zeros((5, max(rows + _TAPS, p.SEGMENTS + 1))),
        )  # fmt: skip


@kernel
def run_filters(
    f: Filter, plants: Matrix, column: int, leads: bool, errors: Matrix, precisions: Matrix, sums: Matrix,
    trace: Matrix,
) -> int:  # fmt: skip
    """Filter the record with the `LANES` plants from `column` on, and return the order of the first rows of state.

    Fill those columns of `errors` and `precisions` with the innovations e and 1 / F, and of `sums` with the sums
    of e^2 / F and of log F. Plants that do not lead keep their gains where the last leaders did, so that small
    differences between them are smooth. A `trace` with rows gets the first plant's states, gains and friction's slope.
    """
    order, states, bent, rubs, slews, curved = 1, 0, False, False, False, False
    for lane in range(LANES):
        plant = plants[column + lane]
        order = max(order, _describe(f, plant, lane))
        states = max(states, 1 if math.isnan(plant[p.DRIFT]) else 2)
        bent |= not (math.isnan(plant[p.BENDS]) and math.isnan(plant[p.SLEW]))
        bent |= not (math.isnan(plant[p.FLOOR]) and math.isnan(plant[p.CEILING]))
        rubs |= not (math.isnan(plant[p.FRICTION]) and math.isnan(plant[p.DRAG]))
        curved |= not (math.isnan(plant[p.OUTPUT_CURVES]) and math.isnan(plant[p.SPEEDS]))
        slews |= not math.isnan(plant[p.SLEW])
        sums[0, column + lane] = sums[1, column + lane] = 0.0
    t, order = f.table, max(order, 2 if rubs else 1)
    states += order
    for lane in range(LANES if curved else 0):
        curve(plants[column + lane, p.OUTPUT_CURVES : p.SPEEDS], f.span[0], f.span[1], f.scratch[2])
        for place in range(p.SEGMENTS + 1):
            t[_CURVE + place, lane] = f.scratch[2, place]
    for into in range(0, LANES * (1 + slews), LANES):
        for k in range(len(f.y)):
            store(f.drive, k, into, fill(0.0))
        for index in range(len(f.u)):
            _add_drive(f, plants, column, index, into)
    reach = 0.0
    for lane in range(LANES):
        reach = max(reach, t[_REACH, lane])

    squares, product, precision, stiffness, before = fill(0.0), fill(1.0), fill(0.0), fill(0.0), fill(1.0)
    for piece in range(len(f.edges) - 1):
        start, calm = f.edges[piece], 0
        _begin(f, start, piece == 0, order, states, _measured(f, start, curved))
        for k in range(start, f.edges[piece + 1]):
            if f.blur[k] > 0 or f.burst[k] > 0 or (k and f.blur[k - 1] > 0) or k - start <= reach:
                calm = 0
            if leads:
                f.settled[k] = calm >= 2 and not rubs
            speed = _speed(f) if curved else fill(1.0)
            if k > start:
                stiffness = _move(t, f.drive, k, order, states, bent, rubs, speed)
            if not f.settled[k]:
                if k > start:
                    unseen = load(t, _UNSEEN, 0) * min(max(load(t, _REACH, 0) - float(k - start), 0.0), 1.0)
                    burst = f.burst[k] * load(t, _UNIT, 0)
                    _spread(
                        t,
                        order,
                        states,
                        stiffness,
                        unseen + burst,
                        load(t, _FORCE, 0) + burst * load(t, _KICK, 0),
                    )
                precision = _sharpen(t, order, states, f.blur[k])
                if k % PATIENCE == 0:
                    now = load(t, _GAIN + order, 0) * precision
                    calm = calm + 1 if total(abs(now / before - 1.0)) < SETTLED * LANES else 0
                    before = now
            measured = _measured(f, k, curved)
            error = measured - load(t, _X, 0) - load(t, _TREND, 0) * (k - len(f.y) / 2)
            if states > order + 1:
                error -= load(t, _X + order + 1, 0)
            slowed = error / speed if curved else error  # So the filter is as quick at any speed.
            for i in range(states):
                store(
                    t,
                    _X + i,
                    0,
                    load(t, _X + i, 0) + load(t, _GAIN + i, 0) * (slowed if 0 < i <= order else error),
                )
            error = f.y[k] - _output(f, k, measured - error) if curved else error
            store(errors, k, column, error)
            store(precisions, k, column, precision)
            squares, product = squares + error * error * precision, product * precision
            if k % PATIENCE == 0 or k == len(f.y) - 1:  # One logarithm serves many rows.
                store(t, _SPARE, 0, product)
                for lane in range(LANES):
                    sums[1, column + lane] -= math.log(t[_SPARE, lane])
                product = fill(1.0)
            if len(trace):
                store(t, _SPARE, 0, stiffness)
                trace[k, 2 * order + 4] = t[_SPARE, 0]
                for i in range(states):
                    trace[k, i], trace[k, order + 2 + i] = t[_X + i, 0], t[_GAIN + i, 0]
    store(sums, 0, column, squares)
    return order


def transition(f: Filter, order: int) -> tuple[Vector, float]:
    """After a run: the first plant's c, and the share of its drift that one sample keeps."""
    return f.table[_C : _C + order, 0].copy(), float(f.table[_KEPT, 0])


@subroutine
def _variance(log_deviation: float) -> float:
    return 0.0 if math.isnan(log_deviation) else math.exp(2 * log_deviation)


@subroutine
def _signed(value: float) -> float:
    return 0.0 if math.isnan(value) else p.SMALL * math.sinh(value)


@subroutine
def _describe(f: Filter, plant: Vector, lane: int) -> int:
    """Fill one lane of the table, and return the plant's order."""
    t, rows = f.table, len(f.y)
    a, scales = f.scratch[0, :_STATES], f.scratch[1, :_STATES]
    order = denominator(plant, rows, f.pace, a, scales)
    unit, motion, c = scales[-1], 1 / (1 / _variance(plant[p.MOTION]) + 1 / MOST_MOTION), 0.0
    for j in range(_STATES):
        c += a[j]
        t[_C + j, lane], t[_FIRST + j, lane] = c, motion * scales[j] ** 2 * (j < order)
    t[_SENSOR, lane] = f.floor**2 + _variance(plant[p.SENSOR])
    t[_UNIT, lane], t[_IMBALANCE, lane] = unit**2, motion * unit**2
    t[_LOAD, lane], t[_FORCE, lane] = _variance(plant[p.LOAD]) * unit**2, _variance(plant[p.FORCE]) * unit**2
    kept = 1.0 if math.isnan(plant[p.LEAK]) else math.exp(-math.exp(plant[p.LEAK]))
    t[_DRIFT, lane], t[_KEPT, lane] = _variance(plant[p.DRIFT]), kept
    t[_FIRST_DRIFT, lane] = t[_DRIFT, lane] / (1 - kept**2 + 1 / rows)
    t[_TREND, lane] = _signed(plant[p.TREND]) / rows
    t[_FRICTION, lane] = math.sqrt(_variance(plant[p.FRICTION])) * unit
    t[_STIFFNESS, lane] = math.sqrt(_variance(plant[p.STIFFNESS])) * unit / scales[1]
    half = f.pace * math.exp(plant[p.SLEW + 1])
    t[_SLOWEST, lane] = -1e30 if math.isnan(half) else half * (plant[p.SLEW] - 1)
    t[_FASTEST, lane] = 1e30 if math.isnan(half) else half * (plant[p.SLEW] + 1)
    t[_FLOOR, lane] = -1e30 if math.isnan(plant[p.FLOOR]) else plant[p.FLOOR]
    t[_CEILING, lane] = 1e30 if math.isnan(plant[p.CEILING]) else plant[p.CEILING]
    t[_ODD_DRAG, lane] = _signed(plant[p.DRAG]) * unit / scales[1] ** 2
    t[_DAMPING, lane] = _signed(plant[p.DAMPING]) * unit / scales[1] * (order > 1)
    t[_EVEN_DRAG, lane] = _signed(plant[p.DRAG + 1]) * unit / scales[1] ** 2
    for j in range(p.MOST_BENDS):
        t[_BENDS + j, lane] = _signed(plant[p.BENDS + j]) * unit / 2.0**j
        t[_SPEEDS + j, lane] = _signed(plant[p.SPEEDS + j]) / 2.0**j

    # A load that enters with the first input passes its first zero too, so a step in it begins with a kick.
    t[_KICK, lane] = (_signed(plant[p.INPUTS + p.ZEROS]) / scales[1]) ** 2 if len(f.u) else 0.0
    t[_UNSEEN, lane] = t[_REACH, lane] = 0.0
    for index in range(len(f.u)):
        path, taps = plant[p.INPUTS + index * p.PER_INPUT :], f.scratch[0, :_TAPS]
        count = 0 if math.isnan(path[p.GAIN]) else numerator(path, scales, taps)
        for j in range(_TAPS):
            t[_FEEDS + index * _TAPS + j, lane] = taps[j] if j < count else 0.0
        if count:
            # What the input did before a piece began is unknown, unless the plant was at rest.
            gain, lag = _signed(path[p.GAIN]) * unit, _lag(f, plant, path)
            t[_UNSEEN, lane] += motion / (1 + motion) * gain**2 * f.input_facts[index, 2]
            t[_REACH, lane] = max(t[_REACH, lane], min(lag, MOST_UNSEEN * rows / (len(f.edges) - 1)))
    return order


@subroutine
def _lag(f: Filter, plant: Vector, path: Vector) -> float:
    return plant[p.EARLIEST] + min(max(math.expm1(path[p.DELAY]), 0.0), len(f.y))


@subroutine
def _add_drive(f: Filter, plants: Matrix, column: int, index: int, into: int) -> None:
    """Add what one input gives to the vector of the drive that begins at `into`. The second gets the linear part.

    The lanes mostly differ in one slot, so all start from the first one's signal.
    """
    at, feeds, taps, v = p.INPUTS + index * p.PER_INPUT, _FEEDS + index * _TAPS, 0, f.scratch[4]
    for j in range(_TAPS):
        taps = j + 1 if total(abs(load(f.table, feeds + j, 0))) != 0 else taps
    for piece in range(len(f.edges) - 1 if taps else 0):
        start, rows = f.edges[piece], f.edges[piece + 1] - f.edges[piece]
        for lane in range(LANES):
            plant, differs = plants[column + lane], lane == 0
            for slot in range(at + p.DELAY, at + p.ZEROS):
                differs |= plant[slot] != plants[column, slot] and not (
                    math.isnan(plant[slot]) and math.isnan(plants[column, slot])
                )
            if differs or plant[p.EARLIEST] != plants[column, p.EARLIEST]:
                _shape(f, plant, index, f.u[index, start : start + rows], taps - 1, into == 0)
                for k in range(0 if lane else rows + taps - 1):
                    store(f.shaped, k, 0, fill(v[k]))
                for k in range(rows + taps - 1 if lane else 0):
                    f.shaped[k, lane] = v[k]
        for k in range(rows):
            drive = load(f.drive, start + k, into)
            for j in range(taps):
                drive += load(f.table, feeds + j, 0) * load(f.shaped, k + taps - 1 - j, 0)
            store(f.drive, start + k, into, drive)


@subroutine
def _shape(f: Filter, plant: Vector, index: int, u: Vector, early: int, bends: bool) -> None:
    """Fill the last row of scratch with `u` after its backlash and delay and, if it `bends`, its curve and dead zone.

    It starts as many rows `early` as the zeros look back.
    """
    path, rows, v, values = plant[p.INPUTS + index * p.PER_INPUT :], len(u), f.scratch[4], f.scratch[2]
    lag = 0.0 if math.isnan(path[p.DELAY]) else _lag(f, plant, path)
    low, high, whole = f.input_facts[index, 0], f.input_facts[index, 1], math.floor(lag)
    if not math.isnan(path[p.BACKLASH]):
        play, held = math.exp(path[p.BACKLASH]) / 2, u[0]
        for k in range(rows):
            held = min(max(held, u[k] - play), u[k] + play)
            f.scratch[3, k] = held
        u = f.scratch[3, :rows]
    first, last, late = (
        min(max(early + whole + 1, 0), rows + early),
        max(min(early + whole, early) + rows, 0),
        lag - whole,
    )
    for k in range(first):
        v[k] = u[0]
    for k in range(last - first):
        row = np.uint64(k + first - early - whole)
        v[np.uint64(first + k)] = u[row] + late * (u[row - np.uint64(1)] - u[row])
    for k in range(max(first, last), rows + early):
        v[k] = u[rows - 1]
    if bends and not math.isnan(path[p.CURVES]):
        curve(path[p.CURVES : p.ZEROS], low, high, values)
        for k in range(rows + early):
            place = (v[k] - low) * (p.SEGMENTS / (high - low))
            at = np.uint64(min(max(int(place), 0), p.SEGMENTS - 1))
            v[k] = values[at] + (place - at) * (values[at + np.uint64(1)] - values[at])
    if bends and not math.isnan(path[p.DEAD_WIDTH]):
        middle = f.input_facts[index, 3] if math.isnan(path[p.DEAD_ZONE]) else path[p.DEAD_ZONE]
        half, lost = math.exp(path[p.DEAD_WIDTH]) / 2, 1 - math.sqrt(_variance(path[p.DEAD_SLOPE]))
        for k in range(rows + early):
            v[k] -= lost * min(max(v[k] - middle, -half), half)


@inlined
def _series(t: Matrix, first: int, z: Any) -> Any:
    """The polynomial with no constant whose coefficients begin at `first`."""
    value = fill(0.0)
    for j in range(p.MOST_BENDS - 1, -1, -1):
        value = (value + load(t, first + j, 0)) * z
    return value


@inlined
def _bend(t: Matrix, z: Any) -> Any:
    return _series(t, _BENDS, z) * z


@inlined
def _speed(f: Filter) -> Any:
    return math.exp(_series(f.table, _SPEEDS, min(max(load(f.table, _X, 0), f.span[0]), f.span[1])))


@inlined
def _measured(f: Filter, k: int, curved: bool) -> Any:
    """z as row `k` measures it."""
    if not curved:
        return fill(f.y[k])
    place = (f.y[k] - f.span[0]) * (p.SEGMENTS / (f.span[1] - f.span[0]))
    at = min(int(place), p.SEGMENTS - 1)
    below = load(f.table, _CURVE + at, 0)
    return below + (place - at) * (load(f.table, _CURVE + at + 1, 0) - below)


@inlined
def _output(f: Filter, k: int, z: Any) -> Any:
    """y at `z`, which is sought from where row `k` lies on the curve."""
    t, width = f.table, (f.span[1] - f.span[0]) / p.SEGMENTS
    store(t, _SPARE, 0, z)
    for lane in range(LANES):
        at, own = _CURVE + min(int((f.y[k] - f.span[0]) / width), p.SEGMENTS - 1), t[_SPARE, lane]
        while at > _CURVE and own < t[np.uint64(at), lane]:
            at -= 1
        while at < _CURVE + p.SEGMENTS - 1 and own > t[np.uint64(at + 1), lane]:
            at += 1
        t[_SPARE, lane], t[_SPARE + 1, lane] = own - t[np.uint64(at), lane], at - _CURVE
        t[_SPARE + 2, lane] = t[np.uint64(at + 1), lane] - t[np.uint64(at), lane]
    return f.span[0] + width * (load(t, _SPARE + 1, 0) + load(t, _SPARE, 0) / load(t, _SPARE + 2, 0))


@inlined
def _begin(f: Filter, start: int, first: bool, order: int, states: int, measured: Any) -> None:
    """The state where a piece begins: at any level, near to rest, and under the load that the last piece left."""
    t, loads = f.table, _P + order * _STATES + order
    z, c = fill(0.0) if f.centred else measured, load(t, _C, 0)
    resting = c * z - _bend(t, z) - load(f.drive, start, 0)
    wandered = load(t, _LOAD, 0) * (len(f.y) / 4)
    mean, variance = resting, wandered if f.centred else load(t, _UNIT, 0) * WIDE_PRIOR
    if not first:
        mean, variance = (
            load(t, _X + order, 0),
            load(t, loads, 0) + f.burst[start] * load(t, _UNIT, 0) + wandered,
        )
    for i in range(states):
        store(t, _X + i, 0, fill(0.0))
        for j in range(states):
            store(t, _P + i * _STATES + j, 0, load(t, _FIRST + i, 0) if i == j else fill(0.0))
    # Being near to rest is a measurement of (load - c z).
    pull = c * WIDE_PRIOR
    inverse = 1.0 / (c * pull + variance + load(t, _IMBALANCE, 0))
    store(t, _X, 0, z + pull * inverse * (mean - resting))
    store(t, _X + order, 0, mean - variance * inverse * (mean - resting))
    store(t, _P, 0, WIDE_PRIOR - pull * pull * inverse)
    store(t, loads, 0, variance - variance * variance * inverse)
    store(t, _P + order, 0, pull * variance * inverse)
    store(t, _P + order * _STATES, 0, pull * variance * inverse)
    if states > order + 1:
        store(t, loads + _STATES + 1, 0, load(t, _FIRST_DRIFT, 0))


@inlined
def _move(
    t: Matrix, drive: Matrix, k: int, order: int, states: int, bent: bool, rubs: bool, factor: Any
) -> Any:
    """Advance the state by one sample. Return the slope of the friction, with its kinks rounded."""
    own, stiffness = fill(0.0), fill(0.0)
    for j in range(order):
        own -= load(t, _C + j, 0) * load(t, _X + j, 0)
    change = (
        own
        + load(drive, k, 0)
        + load(t, _X + order, 0)
        - (factor - 1.0) * load(t, _DAMPING, 0) * load(t, _X + 1, 0)
    )
    if bent:
        speed = own + load(drive, k, LANES)
        for j in range(1, order):
            speed += load(t, _X + j, 0)
        change += (
            _bend(t, load(t, _X, 0)) + min(max(speed, load(t, _SLOWEST, 0)), load(t, _FASTEST, 0)) - speed
        )
    if rubs:
        speed = load(t, _X + 1, 0)
        most, force = load(t, _FRICTION, 0), load(t, _STIFFNESS, 0) * speed
        change -= min(max(force, -most), most) + speed * (
            load(t, _ODD_DRAG, 0) * abs(speed) + load(t, _EVEN_DRAG, 0) * speed
        )
        used = force * force / (most * most + 1e-300)
        stiffness = load(t, _STIFFNESS, 0) / (1.0 + used * used)
    for j in range(order - 1, 0, -1):
        change += load(t, _X + j, 0)
        store(t, _X + j, 0, change)
    change = load(t, _X, 0) + factor * change
    store(t, _X, 0, change)
    if bent:
        excess = change - min(max(change, load(t, _FLOOR, 0)), load(t, _CEILING, 0))
        for j in range(order):
            store(t, _X + j, 0, load(t, _X + j, 0) - excess)
    if states > order + 1:
        store(t, _X + order + 1, 0, load(t, _X + order + 1, 0) * load(t, _KEPT, 0))
    return stiffness


@inlined
def _spread(t: Matrix, order: int, states: int, stiffness: Any, burst: Any, force: Any) -> None:
    """Advance the covariance by one sample: the step of `_move` on each of its columns, then on each row."""
    for outer, inner in ((1, _STATES), (_STATES, 1)):
        for i in range(states):
            at = _P + i * outer
            change = load(t, at + order * inner, 0) - stiffness * load(t, at + inner, 0)
            for j in range(order):
                change -= load(t, _C + j, 0) * load(t, at + j * inner, 0)
            if inner == 1 and i < order:
                change += force
            for j in range(order - 1, -1, -1):
                change += load(t, at + j * inner, 0)
                store(t, at + j * inner, 0, change)
            if states > order + 1:
                store(
                    t, at + (order + 1) * inner, 0, load(t, at + (order + 1) * inner, 0) * load(t, _KEPT, 0)
                )
    at = _P + order * _STATES + order
    store(t, at, 0, load(t, at, 0) + load(t, _LOAD, 0) + burst)
    if states > order + 1:
        store(t, at + _STATES + 1, 0, load(t, at + _STATES + 1, 0) + load(t, _DRIFT, 0))


@inlined
def _sharpen(t: Matrix, order: int, states: int, blur: float) -> Any:
    """Take a measurement into the covariance, leave the gains in the table, and return 1 / F."""
    drifts = states > order + 1
    for i in range(states):
        seen = load(t, _P + i * _STATES, 0)
        store(t, _SPARE + i, 0, seen + load(t, _P + i * _STATES + order + 1, 0) if drifts else seen)
    variance = load(t, _SPARE, 0) + load(t, _SPARE + order + 1, 0) if drifts else load(t, _SPARE, 0)
    precision = 1.0 / (max(variance, 0.0) + load(t, _SENSOR, 0) + blur)
    for i in range(states):
        gain = load(t, _SPARE + i, 0) * precision
        store(t, _GAIN + i, 0, gain)
        for j in range(i + 1):  # Rounding must not make it asymmetric: an unstable plant would blow that up.
            value = load(t, _P + i * _STATES + j, 0) - gain * load(t, _SPARE + j, 0)
            store(t, _P + i * _STATES + j, 0, value)
            store(t, _P + j * _STATES + i, 0, value)
    return precision
