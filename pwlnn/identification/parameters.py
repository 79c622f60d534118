"""A plant and its disturbances as a few numbers that mean something, and what is believed of them beforehand.

With d for the difference over one sample, and signals scaled to unit variance:

    A(d) z = sum over the inputs of  gain B(d) curve(u, delayed)  +  bend(z) - friction(dz) - drag(dz) + load + force
         y = z + drift + trend k + noise

or, in place of the curve, bend, friction and drag, y is a curve of all that, and the speed of z changes with z.

A is a product of integrators, lags and pairs of ringing poles. A current limit or a slow valve may hold dz within
a range. The load is a random walk, the force is white, and the drift is a random walk that may leak. Whatever
enters the first line is measured against |A| at the record's pace, so a gain near 1 is usual, whether the plant is
stable, integrates or runs away.

A plant is one vector with a slot for every such number. NaN leaves that part out, so the vector gives the
structure too. Rates are per sample.
"""

import math

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification.record import Record
from pwlnn.numerics.compiled import kernel

MOST_LAGS, MOST_PAIRS, MOST_BENDS, MOST_CURVES, MOST_OUTPUT_CURVES, MOST_ZEROS = 5, 4, 3, 6, 10, 8
MOST_ORDER = 2 + MOST_LAGS + 2 * MOST_PAIRS

SENSOR, LOAD, FORCE, DRIFT, MOTION = range(5)
"""Logarithms of standard deviations. MOTION is how far from rest the plant may be where a piece begins."""
LEAK, TREND, FRICTION, STIFFNESS = range(5, 9)
"""The logarithm of the drift's rate of decay; the trend over the record; the logarithms of the friction's size,
and of its slope before the plant slides."""
INTEGRATORS, FLOOR, CEILING, EARLIEST = range(9, 13)
"""Given, not fitted: the poles at exactly 1, the levels at which z saturates, and the lag of no dead time."""
OUTPUT_CURVES = 13
"""The Legendre coefficients of the logarithm of the slope of z in y, over the output's range."""
SPEEDS = OUTPUT_CURVES + MOST_OUTPUT_CURVES
"""The coefficients of z, z^2 / 2, z^3 / 4 in the logarithm of a factor on dz, as a tank's area gives."""
DAMPING = SPEEDS + MOST_BENDS
"""The damping that comes with that factor, for each unit of it above 1."""
SLEW = DAMPING + 1
"""The middle of the range that the linear part of dz is held to, in half widths, and the logarithm of that half."""
DRAG = SLEW + 2
"""The coefficients of v |v| and of v^2, where v is dz over the slowest scale."""
BENDS = DRAG + 2
"""The coefficients of z^2, z^3 / 2, z^4 / 4."""
LAGS = BENDS + MOST_BENDS
"""The first rate as asinh(rate x rows), so that it may pass through 0; the others as logarithms."""
PAIRS = LAGS + MOST_LAGS
"""The logarithms of each pair's frequency and damping ratio."""
INPUTS = PAIRS + 2 * MOST_PAIRS
"""From here on, each input has the slots below."""

GAIN, DELAY, BACKLASH, DEAD_ZONE, DEAD_WIDTH, DEAD_SLOPE = range(6)
"""The gain; log(1 + dead time); the logarithm of the play; the dead zone's middle unless that is the input's
0, and the logarithm of its width; and, if the input does act there, the logarithm of its slope. That gives a
kink, as between cooling and heating."""
CURVES = 6
"""The Legendre coefficients of the logarithm of the curve's slope, over the input's range."""
ZEROS = CURVES + MOST_CURVES
"""The coefficients of B."""
PER_INPUT = ZEROS + MOST_ZEROS

SMALL = 0.2
"""Numbers of either sign are kept as asinh(number / SMALL): most are small, and a few are very large."""
SEGMENTS = 64
"""A curve is computed as this many straight segments."""

# The mean and the standard deviation of each slot's normal prior, and the odds against the part being there,
# as twice their logarithm. Those that depend on the record are set in `priors`.
_NOISE = (-5.0, 5.0, 0.0)
_PLANT = {
    (SENSOR, LOAD, FORCE, DRIFT): _NOISE,
    (MOTION,): (-2.0, 3.0, 0.0),
    (TREND,): (0.0, 1.5, 4.0),
    (FRICTION,): (-2.0, 1.5, 6.0),
    (STIFFNESS,): (2.0, 1.5, 0.0),
    tuple(range(OUTPUT_CURVES, SLEW)): (0.0, 1.1, 2.0),
    (SLEW,): (0.0, 0.5, 8.0),
    (SLEW + 1,): (0.0, 1.5, 0.0),
    tuple(range(DRAG, LAGS)): (0.0, 0.7, 3.0),
    tuple(range(PAIRS + 1, INPUTS, 2)): (-1.5, 1.5, 0.0),
}
_INPUT = {
    (GAIN,): (0.0, 3.0, 0.0),
    (BACKLASH,): (-2.5, 1.5, 6.0),
    (DEAD_ZONE,): (0.0, 1.5, 2.0),
    (DEAD_WIDTH,): (-1.0, 1.5, 8.0),
    (DEAD_SLOPE,): (0.0, 1.2, -3.0),
    tuple(range(CURVES, ZEROS)): (0.0, 1.1, 1.0),
    tuple(range(ZEROS, PER_INPUT)): (0.0, 2.0, 3.0),
}
USUAL_DELAY, LOGGED_DELAYS = 0.1, 15.0
"""A dead time is usually this share of the time in which the output moves, and a log lasts so many of them."""
ODDS_AGAINST_MODE, ODDS_AGAINST_INTEGRATOR, ODDS_AGAINST_NO_EFFECT = 1.0, 5.0, 12.0
"""The last is for an input with no effect at all, though the user named it."""


def blank(inputs: int) -> Vector:
    """A plant with nothing in it."""
    plant = np.full(INPUTS + PER_INPUT * inputs, np.nan)
    plant[[INTEGRATORS, EARLIEST]] = 0.0, 1.0
    return plant


def paths(plant: Matrix) -> Matrix:
    """A view of the slots of each input: ... x inputs x slots."""
    return plant[..., INPUTS:].reshape(*plant.shape[:-1], (plant.shape[-1] - INPUTS) // PER_INPUT, PER_INPUT)


def slot(index: int, part: int) -> int:
    """The place of `part` of the input `index`."""
    return INPUTS + PER_INPUT * index + part


def present(plant: Vector, first: int, count: int) -> int:
    """How many of the `count` slots from `first` are in use."""
    return int(np.isfinite(plant[first : first + count]).sum())


def order(plant: Vector) -> int:
    return int(plant[INTEGRATORS]) + present(plant, LAGS, INPUTS - LAGS)


def priors(record: Record) -> Matrix:
    """For each slot: the prior's mean and standard deviation, and the odds against it. NaN if it is given."""
    table = np.full((INPUTS + PER_INPUT * len(record.u), 3), np.nan)
    for slots, prior in _PLANT.items():
        table[list(slots)] = prior
    for slots, prior in _INPUT.items():
        paths(table.T)[..., list(slots)] = np.array(prior)[:, None, None]
    # Rates lie between the record's pace and one per sample.
    decades = 1 - math.log(record.pace)
    table[[LEAK, *range(LAGS + 1, PAIRS), *range(PAIRS, INPUTS, 2)]] = (
        -decades / 3,
        decades / 3,
        ODDS_AGAINST_MODE,
    )
    table[LAGS] = math.asinh(record.pace * len(record)), 2.0, 0.0
    paths(table.T)[..., DELAY] = np.array([math.log1p(USUAL_DELAY / record.pace), 1.5, 0.0])[:, None]
    return table


def odds_against(plant: Vector, record: Record) -> float:
    """Those that belong to no slot. A plant with no inputs at all is the rival that any other must beat."""
    unused = np.isnan(paths(plant)[:, GAIN])
    late = (
        2
        * LOGGED_DELAYS
        * np.nansum(np.abs(np.expm1(paths(plant)[:, DELAY]) + plant[EARLIEST]))
        / record.piece_length
    )
    return (
        late
        + ODDS_AGAINST_INTEGRATOR * plant[INTEGRATORS]
        + ODDS_AGAINST_NO_EFFECT * unused.sum() * (not unused.all())
    )


def signed(value: Matrix | float) -> Matrix:
    """The slot for a number of either sign."""
    return np.arcsinh(np.divide(value, SMALL))


def used_inputs(plant: Vector) -> Indices:
    return np.flatnonzero(np.isfinite(paths(plant)[:, GAIN]))


def lag(plant: Vector, index: int) -> float:
    """After how many samples an input acts."""
    return float(plant[EARLIEST] + np.maximum(np.expm1(plant[slot(index, DELAY)]), 0.0))


def bend(plant: Vector, z: Vector) -> Vector:
    coefficients = SMALL * np.sinh(np.nan_to_num(plant[BENDS:LAGS])) / 2.0 ** np.arange(MOST_BENDS)
    return np.polynomial.polynomial.polyval(z, [0, 0, *coefficients])


def speed(plant: Vector, z: Vector) -> Vector:
    coefficients = SMALL * np.sinh(np.nan_to_num(plant[SPEEDS:DAMPING])) / 2.0 ** np.arange(MOST_BENDS)
    return np.exp(np.polynomial.polynomial.polyval(z, [0, *coefficients]))


def damping(plant: Vector, scales: Vector) -> float:
    return float(SMALL * np.sinh(np.nan_to_num(plant[DAMPING])) * scales[-1] / scales[1]) * (order(plant) > 1)


def output_curve(plant: Vector, record: Record) -> Matrix:
    """y and z along it."""
    (low, high), values = record.span, np.zeros(SEGMENTS + 1)
    curve(plant[OUTPUT_CURVES:SPEEDS], low, high, values)
    return np.array([np.linspace(low, high, SEGMENTS + 1), values])


def follows_output(plant: Vector) -> bool:
    """Whether its gain or its speed changes with the output."""
    return bool(np.isfinite(plant[[OUTPUT_CURVES, SPEEDS]]).any())


def is_straight(plant: Vector) -> bool:
    return np.array_equal(straightened(plant), plant, equal_nan=True)


def straightened(plant: Vector) -> Vector:
    """Without any nonlinear part that enters its equation, but for a saturation."""
    plant = plant.copy()
    plant[[FRICTION, STIFFNESS]] = plant[OUTPUT_CURVES:LAGS] = paths(plant)[:, DEAD_ZONE:ZEROS] = np.nan
    return plant


def drag(plant: Vector, v: Vector) -> Vector:
    odd, even = SMALL * np.sinh(np.nan_to_num(plant[DRAG:BENDS]))
    return v * (odd * np.abs(v) + even * v)


def slew(plant: Vector, pace: float) -> Vector:
    return pace * math.exp(plant[SLEW + 1]) * (plant[SLEW] + np.array([-1.0, 1.0]))


def friction(plant: Vector, scales: Vector) -> tuple[float, float]:
    """Its size, and the speed from which the plant slides."""
    return math.exp(plant[FRICTION]) * scales[-1], math.exp(plant[FRICTION] - plant[STIFFNESS]) * scales[1]


def dead_zone(path: Vector, zero: float) -> Vector:
    return np.nan_to_num(path[DEAD_ZONE], nan=zero) + math.exp(path[DEAD_WIDTH]) * np.array([-0.5, 0.5])


def scales(plant: Vector, record: Record) -> Vector:
    """See `denominator`."""
    a, found = np.zeros((2, MOST_ORDER + 2))
    denominator(plant, len(record), record.pace, a, found)
    return found


@kernel
def denominator(plant: Vector, rows: int, pace: float, a: Vector, scales: Vector) -> int:
    """Fill `a` with the coefficients of A in powers of d, and return the order.

    `scales[j]` becomes the product of the j slowest rates, each at least the pace: how small d^j z is beside z
    while the plant moves by itself. The last is |A| at the pace.
    """
    count = 0
    for i in range(len(a)):
        a[i] = 1.0 if i == 0 else 0.0
    for part in range(LAGS - int(plant[INTEGRATORS]), INPUTS):
        value = 0.0 if part < LAGS else plant[part]
        if math.isnan(value) or (part >= PAIRS and (part - PAIRS) % 2):
            continue
        if part < PAIRS:
            rate = (
                0.0
                if part < LAGS
                else max(math.sinh(value) / rows, -1.0)
                if part == LAGS
                else math.exp(value)
            )
            a0, a2, poles = -math.expm1(-rate), 0.0, 1
        else:
            rate, damping = min(math.exp(value), math.pi), math.exp(plant[part + 1])
            turn, decay = rate * math.sqrt(abs(1 - damping**2)), -damping * rate
            if damping < 1:
                a0 = math.expm1(decay) ** 2 + 4 * math.exp(decay) * math.sin(turn / 2) ** 2
            else:
                a0 = math.expm1(decay + turn) * math.expm1(decay - turn)
            a2, poles = math.exp(2 * decay), 2
        for i in range(count + poles, -1, -1):
            a[i] = a0 * a[i] + (1 - a0 - a2) * (a[i - 1] if i else 0.0) + a2 * (a[i - 2] if i > 1 else 0.0)
        size = math.sqrt(abs(a0) ** (2 / poles) + pace**2)
        for _ in range(poles):
            count += 1
            place = count
            while place > 1 and scales[place - 1] > size:
                scales[place] = scales[place - 1]
                place -= 1
            scales[place] = size
    scales[0] = 1.0
    for i in range(1, len(scales)):
        scales[i] = scales[i - 1] * (scales[i] if i <= count else 1.0)
    return count


@kernel
def numerator(path: Vector, scales: Vector, taps: Vector) -> int:
    """Fill `taps` with gain B, in powers of the delay by one sample. Return their number."""
    gain, count = SMALL * math.sinh(path[GAIN]) * scales[-1], 1
    while count <= MOST_ZEROS and not math.isnan(path[ZEROS + count - 1]):
        count += 1
    for power in range(count - 1, -1, -1):  # Horner's rule in d.
        taps[count - 1 - power] = 0.0
        for i in range(count - 1 - power, 0, -1):
            taps[i] -= taps[i - 1]
        taps[0] += gain * (SMALL * math.sinh(path[ZEROS + power - 1]) / scales[power] if power else 1.0)
    return count


@kernel
def curve(terms: Vector, low: float, high: float, values: Vector) -> None:
    """Fill `values` with the curve of these Legendre `terms` at even places from `low` to `high`, its fixed points."""
    values[0] = 0.0
    for segment in range(SEGMENTS):
        x = (2 * segment + 1) / SEGMENTS - 1
        older, legendre, exponent = 1.0, x, 0.0
        for degree in range(1, len(terms) + 1):
            if math.isnan(terms[degree - 1]):
                break
            exponent += SMALL * math.sinh(terms[degree - 1]) * legendre
            older, legendre = legendre, ((2 * degree + 1) * x * legendre - degree * older) / (degree + 1)
        values[segment + 1] = values[segment] + math.exp(exponent)
    scale = (high - low) / values[SEGMENTS]
    for place in range(SEGMENTS + 1):
        values[place] = low + scale * values[place]
