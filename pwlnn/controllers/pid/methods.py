"""The gains by each method, fixed or scheduled, with a set-point weight to suit them."""

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.pid.criteria import Criteria, distance, interpolate
from pwlnn.controllers.pid.law import PID
from pwlnn.controllers.pid.linear import controller_response
from pwlnn.controllers.pid.operating_range import evenly
from pwlnn.controllers.pid.optimiser import optimise
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.pid.rules import RULES, RuleInput
from pwlnn.controllers.pid.specification import Specification

PAYS = 0.95
"""A schedule, or derivative action, must bring the load IAE below this share of what it is without."""
KNOT_COUNTS = (2, 3, 4, 5, 7)
SAME_GAIN = 0.05
"""Fewer knots will do if they give every gain to within this share."""


def optimal(
    spec: Specification, criteria: Criteria, derivative: bool, scheduled: bool
) -> tuple[Vector, Matrix] | None:
    """The knots and the gains, or None if the bounds cannot be met."""
    knots = _knots(spec, KNOT_COUNTS[-1] if scheduled else 1)
    gains = _pid_or_pi(criteria, knots, derivative)
    if gains is None:
        return None
    for count in KNOT_COUNTS[:-1] if scheduled else ():
        fewer = _knots(spec, count)
        start = interpolate(knots, gains, fewer)
        if np.allclose(interpolate(fewer, start, knots)[:, :2], gains[:, :2], rtol=SAME_GAIN, atol=0):
            simpler = optimise(criteria, fewer, bool(gains[:, 2].any()), start)
            return (knots, gains) if simpler is None else (fewer, simpler)
    return knots, gains


def best_scheduled(spec: Specification, options: Options) -> Specification:
    """The specification on the signal whose schedule pays most. Without other inputs, one is as good as another."""
    if options.schedule_on or options.fixed or not spec.has_other_inputs:
        return spec
    specs = [spec.on(source) for source in spec.sources]
    problems = [(one, one.criteria(options.ms), _knots(one, KNOT_COUNTS[-1])) for one in specs]
    for derivative in (False, True)[
        : 1 + options.derivative
    ]:  # A PI is quicker to find, and ranks them alike.
        found = [(one, knots, optimise(criteria, knots, derivative)) for one, criteria, knots in problems]
        costs = np.array(
            [np.inf if gains is None else one.mean_load_iae(knots, gains) for one, knots, gains in found]
        )
        if costs.min() < np.inf:
            return specs[int(np.argmin(costs * np.where(spec.sources, 1, PAYS**2)))]
    return spec


def feasible(spec: Specification, criteria: Criteria, derivative: bool, scheduled: bool) -> bool:
    """Whether `optimal` finds gains, at a fraction of its cost."""
    knots = _knots(spec, KNOT_COUNTS[-1]) if scheduled else criteria.nominal.at[:1]
    return any(optimise(criteria, knots, kind) is not None for kind in (False, True)[: 1 + derivative])


def _pid_or_pi(criteria: Criteria, knots: Vector, derivative: bool) -> Matrix | None:
    gains = optimise(criteria, knots, derivative)
    if derivative and (gains is None or criteria.noise_gain):  # Noise may leave derivative action no room.
        plain = optimise(criteria, knots, False)
        if plain is not None and (
            gains is None or criteria.load_iae(knots, gains) > PAYS * criteria.load_iae(knots, plain)
        ):
            return plain
    return gains


def by_rule(
    spec: Specification, criteria: Criteria, name: str, options: Options, scheduled: bool
) -> tuple[Vector, Matrix]:
    """The rule at each knot. A fixed controller takes the gains that are the most robust over the range."""
    nominal, knots = criteria.nominal, _knots(spec, KNOT_COUNTS[-1] if len(criteria.nominal.at) > 1 else 1)
    nearest = np.abs(nominal.at - knots[:, None]).argmin(axis=1)
    requests = (
        RuleInput(nominal.processes[i], options.derivative, options.ms, options.closed_loop_time)
        for i in nearest
    )
    gains = np.array([RULES[name](request) for request in requests])
    gains = criteria.filters.applied(gains) if spec.blank.block else gains
    if scheduled:
        return knots, gains
    loops = criteria.responses[0] * controller_response(gains, criteria.s)[:, None]
    robustness = distance(loops, criteria.trusted, 0.0).min(axis=(1, 2))
    robustness[[len(criteria.unstable_at(knots[:1], row[None], cases=1)) > 0 for row in gains]] = -np.inf
    return knots[:1], gains[[np.argmax(robustness)]]


def weighted(
    spec: Specification, criteria: Criteria, knots: Vector, gains: Matrix, weight: float | None
) -> PID:
    """The controller with these gains. Without a `weight`, it gets the largest that its loops allow."""
    lag = 1.0
    if weight is None:
        at_points = interpolate(knots, gains, criteria.at[criteria.costed])
        weight, lag = criteria.runs(knots, gains).setpoint_response(at_points)
    if spec.blank.block:
        weight, lag = spec.blank.block.block.nearest_weight(weight), 1.0
    return spec.controller(knots, gains, setpoint_weight=float(weight), setpoint_lag=lag)


def _knots(spec: Specification, count: int) -> Vector:
    return evenly(spec.own[0].at, count)
