"""The gains by each method, fixed or scheduled."""

import math
from dataclasses import replace

import numpy as np

from pwlnn.controllers.frequency import bandwidths
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria, distance
from pwlnn.controllers.pid.optimiser import optimise
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.pid.rules import RULES, RuleInput
from pwlnn.controllers.pid.specification import Specification
from pwlnn.controllers.pid.starts import STRONG, WEAK, scanned

PAYS = 0.95
"""A schedule, or derivative action, must bring the load IAE below this share of what it is without."""
CAUTIONS = (1.0, 0.3)
MOSTLY_INTEGRAL = 0.3
"""Ti, in radians at the loop's bandwidth."""


def optimal(
    spec: Specification, criteria: Criteria, derivative: bool, scheduled: bool
) -> tuple[PID | None, PID | None]:
    """The best fixed controller, and the best schedule if one is wanted. Each has derivative action if that pays."""
    pid = best(criteria, spec.blank_of(False), derivative)
    # Only noise leaves derivative action no room to pay.
    doubted = derivative and (pid is None or spec.most_noise < math.inf)
    plain = best(criteria, spec.blank_of(False), False) if doubted else None
    fixed = _paying(criteria, pid, plain)
    if not scheduled:
        return fixed, None
    schedule = best(criteria, spec.blank_of(True), derivative)
    if derivative and (schedule is None or pid is None or fixed is plain):
        schedule = _paying(criteria, schedule, best(criteria, spec.blank_of(True), False))
    return fixed, schedule


def best(criteria: Criteria, blank: PID, derivative: bool, start: PID | None = None) -> PID | None:
    """`blank` with the best gains of a PID or a PI, or None if none meet the bounds. `start` may have other knots."""
    if start and (
        found := optimise(criteria, [blank.with_table(start.gains_at(np.array(blank.knots or [0.0])))])
    ):
        return found[0]
    for caution in CAUTIONS:
        ends: list[PID] = []
        for times in (WEAK, STRONG) if derivative else [(0.0,)]:
            if not ends or _mostly_integral(criteria, ends[0]):
                first = scanned(criteria, blank, times, caution)
                ends += (first and optimise(criteria, [first])) or []
        if ends:
            return min(ends, key=criteria.load_iae)
    return None


def _mostly_integral(criteria: Criteria, pid: PID) -> bool:
    """As where dead time dominates. Only then does a slow derivative filter give a second optimum."""
    kp, ki = pid.gains_at(criteria.nominal.at(pid)[criteria.costed]).T[:2]
    rates = bandwidths(criteria.performance(pid).closed[0, 0], criteria.omega)
    return bool(np.median(kp / ki * rates) < MOSTLY_INTEGRAL)


def _paying(criteria: Criteria, pid: PID | None, plain: PID | None) -> PID | None:
    if pid is None or plain is None:
        return pid or plain
    return pid if criteria.load_iae(pid) < PAYS * criteria.load_iae(plain) else plain


def feasible(spec: Specification, criteria: Criteria, derivative: bool, scheduled: bool) -> bool:
    """Whether `optimal` finds gains, at a fraction of its cost."""
    return any(best(criteria, spec.blank_of(scheduled), kind) for kind in (False, True)[: 1 + derivative])


def on_best_signal(spec: Specification, options: Options) -> Specification:
    """For the schedule that pays most. Without other inputs, one signal is as good as another."""
    if options.schedule_on or options.fixed or not spec.has_other_inputs:
        return spec
    rivals = [spec.on(spec.blank.sources[source].name) for source in spec.sources]
    each = [one.criteria(options.ms) for one in rivals]
    for derivative in (False, True)[
        : 1 + options.derivative
    ]:  # A PI is quicker to find, and ranks them alike.
        fixed = best(each[0], spec.blank_of(False), derivative)
        found = [best(c, one.blank_of(True), derivative, fixed) for one, c in zip(rivals, each, strict=True)]
        if any(found):
            costs = np.array([spec.mean_load_iae(pid) if pid else np.inf for pid in found])
            return rivals[int(np.argmin(costs * np.where(spec.sources, 1, PAYS**2)))]
    return spec


def by_rule(spec: Specification, criteria: Criteria, options: Options, scheduled: bool) -> PID:
    """The rule at each knot. A fixed controller takes the gains that are the most robust over the range."""
    nominal, blank = criteria.nominal, spec.blank_of(len(criteria.nominal) > 1)
    nearest = np.abs(nominal.at(blank) - np.array(blank.knots or [0.0])[:, None]).argmin(axis=1)
    rule, asked = RULES[options.method], (options.derivative, options.ms, options.closed_loop_time)
    at_points = {i: rule(RuleInput(nominal.processes[i], *asked)) for i in set(nearest.tolist())}
    gains = np.array([at_points[i] for i in nearest.tolist()])
    gains = blank.filters.applied(gains) if blank.block else gains
    if scheduled:
        return blank.with_table(gains)
    own = Criteria([replace(nominal, bound=math.inf)], criteria.omega)
    return max(
        (spec.blank_of(False).with_table(row[None]) for row in gains),
        key=lambda pid: (own.stable(pid), distance(own.loops(pid), own.trusted).min()),
    )
