"""A fitted plant as the weights of a network. Each of its nonlinear parts is a function along one direction."""

import math
from dataclasses import dataclass

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.chords import FEW
from pwlnn.identification.record import Record
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import Activation

SLOPE_STEP = 0.06
"""A curve is cut into pieces whose slopes differ by about this share."""
MOST_PIECES = 24
BEYOND = 20.0
"""A piece that is meant to go on for ever does so for this many times the range of the data."""


@dataclass(frozen=True, eq=False)
class Ridge:
    """The function through (`places`, `values`) of `direction` . [1, phi].

    `need` is the running total of how many kinks it needs, up to each place. It must have those at `corners`.
    """

    direction: Vector
    places: Vector
    values: Vector
    need: Vector
    corners: tuple[float, ...] = ()

    def neurons(self, pieces: int, activation: Activation) -> tuple[Matrix, Vector, Vector]:
        """Hidden weights, output weights and a bypass that follow it in so many `pieces`, besides the corners."""
        knots = np.interp(np.linspace(0, self.need[-1], pieces + 1), self.need, self.places)
        knots = np.sort([self.places[0], *knots[1:-1], *self.corners, self.places[-1]])
        inner, span = knots[1:-1], np.ptp(knots)
        if activation.linear_piece is None:
            slopes = 2 / np.maximum(np.minimum(np.diff(knots)[1:], np.diff(knots)[:-1]), span / p.SEGMENTS)
            offsets, at = -inner * slopes, np.linspace(knots[0], knots[-1], 4 * p.SEGMENTS)
        else:
            start = activation.linear_piece[0]
            slopes = np.full(len(inner), 1 / (BEYOND * span) if start else 1.0)
            offsets, at = start - inner * slopes, knots
        columns = np.column_stack([activation.evaluate(at[:, None] * slopes + offsets)[0], at, at**0])
        *output, slope, bias = np.linalg.lstsq(columns, np.interp(at, self.places, self.values), rcond=1e-12)[
            0
        ]
        constant = np.eye(1, len(self.direction))[0]
        hidden = np.outer(slopes, self.direction) + np.outer(offsets, constant)
        return hidden, np.array(output), slope * self.direction + bias * constant


def weights_of(plant: Vector, record: Record, activation: Activation, neurons: int | None = None) -> Weights:
    """The plant's equation, with no offset yet. It has exactly `neurons`, if they are enough for its corners."""
    terms, bypass, ridges = _parts(plant, record)
    needs = np.array([ridge.need[-1] for ridge in ridges])
    pieces = np.minimum(np.ceil(needs), MOST_PIECES)
    if neurons is not None and ridges:
        spare, running = (
            max(neurons - sum(len(ridge.corners) for ridge in ridges), 0),
            np.cumsum(needs + 1e-9),
        )
        pieces = 1 + np.diff(np.round(running / running[-1] * spare), prepend=0)
    hidden: list[Matrix] = [np.zeros((0, len(bypass)))]
    output: list[Vector] = [np.zeros(0)]
    for ridge, count in zip(ridges, pieces.clip(1).astype(int).tolist(), strict=True):
        own = ridge.neurons(count, activation)
        hidden, output, bypass = [*hidden, own[0]], [*output, own[1]], bypass + own[2]
    weights = Weights(terms, bypass, np.vstack(hidden), np.hstack(output), activation.name)
    return weights.with_neurons(neurons or 0, activation.name)


def _parts(plant: Vector, record: Record) -> tuple[Indices, Vector, list[Ridge]]:
    a, scales = np.zeros((2, p.MOST_ORDER + 2))
    order = p.denominator(plant, len(record), record.pace, a, scales)
    powers = np.array(
        [[(-1) ** lag * math.comb(power, lag) for power in range(order + 1)] for lag in range(order + 1)]
    )
    memory = max(order, 2 * int(np.isfinite(plant[[p.FRICTION, p.DRAG]]).any()))
    terms, feeds = [(0, lag) for lag in range(1, memory + 1)], []
    for index in p.used_inputs(plant).tolist():
        path, taps = p.paths(plant)[index], np.zeros(p.MOST_ZEROS + 1)
        count, (whole, late) = p.numerator(path, scales, taps), divmod(p.lag(plant, index), 1)
        shares = [1 - late, late] if late else [1.0]
        feeds.append((index, len(terms), taps[:count], shares))
        terms += [(index + 1, int(whole) + lag) for lag in range(count + len(shares) - 1)]
    unit = np.eye(len(terms) + 1)[1:]
    bypass, ridges = -(powers @ a[: order + 1])[1:] @ unit[:order], []
    linear = bypass.copy()
    for index, first, taps, shares in feeds:
        places, values, need, corners = _input_curve(p.paths(plant)[index], record.input_facts[index])
        # The taps share few pieces, unless they nearly cancel or an integrator sums their errors.
        portions = np.minimum(FEW * np.abs(taps) / (abs(taps.sum()) * need[-1] + 1e-100), 1.0)
        portions = np.maximum(portions, bool(plant[p.INTEGRATORS]))
        for lag, tap in enumerate(taps):
            direction = shares @ unit[first + lag : first + lag + len(shares)]
            linear += tap * direction
            if need[-1] or corners:
                ridges.append(Ridge(direction, places, tap * values, need * portions[lag], corners))
            else:
                bypass = bypass + tap * direction
    if np.isfinite(plant[p.SLEW]):
        slowest, fastest = p.slew(plant, record.pace).tolist()
        places = np.array([slowest, slowest, fastest, fastest]) + (fastest - slowest) * np.array(
            [-1, 0, 0, 1]
        )
        ridges.append(
            Ridge(
                linear - unit[0],
                places,
                places.clip(slowest, fastest) - places,
                np.zeros(4),
                (slowest, fastest),
            )
        )
    if np.isfinite(plant[p.BENDS]):
        places = np.linspace(record.y.min(), record.y.max(), p.SEGMENTS + 1)
        values = scales[-1] * p.bend(plant, places)
        # A pole that is far slower than the log's pace need not be exact: the loop is no slower.
        pull = np.hypot(np.diff(values) / np.diff(places) - a[0], scales[-1] / 4)
        ridges.append(Ridge(unit[0], places, values, _need(np.diff(values) / np.diff(places), pull)))
    if np.isfinite(plant[p.DRAG]):
        places = record.top_speed * np.linspace(-1, 1, p.SEGMENTS + 1)
        values = -scales[-1] * p.drag(plant, places / scales[1])
        pull = np.hypot(np.diff(values) / np.diff(places) - a[1], scales[-1] / scales[1] / 4)
        ridges.append(
            Ridge(unit[0] - unit[1], places, values, _need(np.diff(values) / np.diff(places), pull))
        )
    if np.isfinite(plant[p.FRICTION]):
        force, speed = p.friction(plant, scales)
        places, values = (
            speed * np.array([-1, -1, 1, 1]) + record.top_speed * np.array([-1, 0, 0, 1]),
            force * np.array([1, 1, -1, -1]),
        )
        ridges.append(Ridge(unit[0] - unit[1], places, values, np.zeros(4), (-speed, speed)))
    return np.array(terms, dtype=np.int64).reshape(-1, 2), bypass, ridges


def input_dead_zone(path: Vector, facts: Vector) -> Vector:
    """Its ends before the curve, within the input's range."""
    (low, high, _, zero), values = facts, np.zeros(p.SEGMENTS + 1)
    p.curve(path[p.CURVES : p.ZEROS], low, high, values)
    return np.interp(p.dead_zone(path, zero), values, np.linspace(low, high, p.SEGMENTS + 1))


def _input_curve(path: Vector, facts: Vector) -> tuple[Vector, Vector, Vector, tuple[float, ...]]:
    low, high, _, zero = facts
    places, values = np.linspace(low, high, p.SEGMENTS + 1), np.zeros(p.SEGMENTS + 1)
    p.curve(path[p.CURVES : p.ZEROS], low, high, values)
    need = _need(np.diff(values), np.diff(values)) * np.isfinite(path[p.CURVES])
    if np.isnan(path[p.DEAD_WIDTH]):
        return places, values, need, ()
    ends = p.dead_zone(path, zero)
    corners = tuple(end for end in input_dead_zone(path, facts).tolist() if low < end < high)
    finer = np.union1d(places, corners)
    values = np.interp(finer, places, values)
    return (
        finer,
        values - (1 - np.nan_to_num(np.exp(path[p.DEAD_SLOPE]))) * (values.clip(*ends) - ends.mean()),
        np.interp(finer, places, need),
        corners or ((low + high) / 2,),
    )


def _need(slopes: Vector, sizes: Vector) -> Vector:
    steps = np.abs(np.diff(slopes)) / sizes[1:] / SLOPE_STEP
    return np.append(0.0, np.cumsum(np.append(steps[0], steps) + steps.mean() / 4))
