"""The largest set-point weight that keeps the overshoot small: on the local models, and then on the whole one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pwlnn.arrays import Matrix
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria

MAX_OVERSHOOT = 10.0
"""In percent."""
LAGS = (1.1, 1.2, 1.35, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0, 6.0, 10.0, 20.0, 50.0, 200.0, 1000.0)
"""The set-point lags that are tried in turn, where a weight of 0 still overshoots."""
WEIGHT_STEP = 0.04


def setpoint_steps(criteria: Criteria, pids: Sequence[PID], i: int, weight: float, lag: float) -> Matrix:
    """Points x `criteria.transients.times`: output i after a unit step of its set point, with all loops closed."""
    kp, ki = pids[i].gains_at(criteria.nominal.at(pids[i], i)[criteria.costed]).T[:2, :, None]
    s, held_back = criteria.s, lag * kp / ki * criteria.s
    shaped = (kp + ki / s) * (1 + weight * held_back) / (1 + held_back)
    return criteria.transients.settling(criteria.performance(*pids).effects[i, i] * shaped / s)


def weighted(criteria: Criteria, pids: Sequence[PID], weight: float | None) -> list[PID]:
    """With this weight or, by default, each with the largest that the local models allow."""
    found = []
    for i, pid in enumerate(pids):
        own, lag = _largest(criteria, pids, i) if weight is None else (weight, 1.0)
        if pid.block:
            own, lag = pid.block.block.nearest_weight(own), 1.0
        found.append(replace(pid, setpoint_weight=float(own), setpoint_lag=lag))
    return found


def _largest(criteria: Criteria, pids: Sequence[PID], i: int) -> tuple[float, float]:
    """The weight, and the lag if 0 is not enough."""
    ceiling, without = 1 + 0.0098 * MAX_OVERSHOOT, setpoint_steps(criteria, pids, i, 0.0, 1.0)
    if without.max() > ceiling:
        enough = (lag for lag in LAGS if setpoint_steps(criteria, pids, i, 0.0, lag).max() <= ceiling)
        return 0.0, next(enough, LAGS[-1])
    added = setpoint_steps(criteria, pids, i, 1.0, 1.0) - without  # y is linear in the weight.
    largest = np.min((ceiling - without)[added > 1e-9] / added[added > 1e-9], initial=1.0)
    return math.floor(100 * largest) / 100, 1.0


def softer(pid: PID) -> Iterator[PID]:
    """With ever lower weights and then longer lags, as far as its law has them."""
    weights = (
        np.arange(pid.setpoint_weight - WEIGHT_STEP, -WEIGHT_STEP, -WEIGHT_STEP).clip(0).round(2).tolist()
    )
    for weight, lag in [
        *((w, 1.0) for w in weights),
        *((0.0, lag) for lag in LAGS if lag > pid.setpoint_lag),
    ]:
        if pid.block is None or pid.block.block.allows(weight, lag):
            yield replace(pid, setpoint_weight=weight, setpoint_lag=lag)
