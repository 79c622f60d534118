"""The predictive law. One sample, in the scaled signals of `predictor`:

1. Predict the outputs, and correct their past and the load by `gains` times the innovation.
2. Take the coming set points from those known ahead or, without any, carry on the set point's motion.
3. Run the network along the last plan, and take its local linear model at each sample.
4. On those, choose the knots that minimise the squared errors plus `effort` times the squared moves (`solver`).
5. Run the network along the new plan. Scale the change back, the more its effect differs from what was foreseen.
6. Apply the first knot.

That is one Gauss-Newton step a sample (Diehl's real-time iteration). The load enters the model's equation and
is taken to last, so the loop can rest only where the innovation and the error are both 0.

The plan keeps to the inputs' range in the data, or to within `stray` of where the input has `dwelt`. So it takes
no brief excursion on which the model is a guess, and still meets a load that needs all of the actuator.

If a set point or a measurement is not finite, the command is held and the observer runs on. A disturbance that is
not finite keeps its last value. If the solve fails, the command is held, the law starts again from the
measurement, and `failures` counts up until a solve succeeds.
"""

import math

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.predictive.horizon import MOVES
from pwlnn.controllers.predictive.layout import Numbers
from pwlnn.controllers.predictive.prediction import advance, confine, predict, settle, temper, window
from pwlnn.controllers.predictive.solver import solve
from pwlnn.numerics.compiled import exact_kernel
from pwlnn.numerics.lanes import inlined, subroutine
from pwlnn.numerics.methods import compiled_method

SURPRISE = 2.0
"""An innovation counts up to this many times the output's range, so that a wild reading is soon forgotten."""
FARTHEST = 1e6
"""Scaled signals count up to this size, which keeps their squares within float32."""
HISTORY = 4
"""The past set points from which their motion is judged."""


class Law(Numbers):
    @compiled_method
    def step(self, state: Vector, setpoints: Matrix, y: Vector, d: Vector, u: Vector) -> None:
        step_law(self, state, setpoints, y, d)
        for i in range(len(u)):
            u[i] = state[self.at.u + i]


@exact_kernel
def step_law(law: Law, state: Vector, setpoints: Matrix, y: Vector, d: Vector) -> None:
    """One sample. The commands are left in the state."""
    at, track, depth, qp = law.at, law.work.track, law.depth, law.work.qp
    outputs, moved = len(law.offset), len(law.max_move)
    for s in range(len(track)):
        for k in range(depth):
            track[s, k] = state[at.past + s * depth + k]
    for i in range(moved):
        track[outputs + i, depth - 1] = _scaled(law, outputs + i, state[at.u + i])
    for i in range(len(track) - outputs - moved):
        s = outputs + moved + i
        value = _scaled(law, s, d[i]) if math.isfinite(d[i]) else track[s, depth - 1]
        for k in range(depth, track.shape[1]):
            track[s, k] = value
    confine(law, 0, depth)
    sound = True
    for o in range(outputs):
        sound &= math.isfinite(y[o]) and (law.importance[o] == 0 or math.isfinite(setpoints[0, o]))
    _observe(law, state, y)

    solved = True
    if sound:
        _aim(law, state, setpoints)
        _bound(law, state)
        predict(law, state)
        solve(qp, law.rows, law.rounds)
        if len(law.bias):
            temper(law, state)
        for i in range(moved * MOVES):
            solved &= math.isfinite(qp.value[i])
        state[at.failures] = 0.0 if solved else state[at.failures] + 1
    for i in range(moved):
        s, u = outputs + i, state[at.u + i]
        if sound and solved:
            u += law.span[s] * (qp.value[i * MOVES] - track[s, depth - 1])
        state[at.u + i] = min(max(u, state[at.low + i]), state[at.high + i])
        track[s, depth] = _scaled(law, s, state[at.u + i])
        state[at.dwelt + i] += (track[s, depth] - state[at.dwelt + i]) / (len(law.bend) - 1)
        for b in range(i * MOVES, (i + 1) * MOVES if sound else 0):
            state[at.plan + b] = qp.value[b] if solved else track[s, depth]
    for s in range(len(track)):
        for k in range(depth):
            state[at.past + s * depth + k] = track[s, k + 1] if solved or s >= outputs else 0.0
    for o in range(0 if solved else outputs):
        state[at.level + o], state[at.load + o] = _scaled(law, o, y[o]), 0.0
    state[at.fresh] = 0.0 if solved else 1.0


@inlined
def _scaled(law: Law, signal: int, value: float) -> float:
    return min(max((value - law.middle[signal]) / law.span[signal], -FARTHEST), FARTHEST)


@subroutine
def _observe(law: Law, state: Vector, y: Vector) -> None:
    at, track, depth, innovation, outputs = law.at, law.work.track, law.depth, law.work.base, len(law.offset)
    memory = len(law.gains) // outputs - 1
    settle(law, state)
    advance(law, depth)
    for o in range(outputs):
        if state[at.fresh]:
            state[at.load + o], track[o, depth] = -track[o, depth], 0.0
        error = _scaled(law, o, y[o]) - state[at.level + o] - track[o, depth]
        innovation[o] = min(max(error, -SURPRISE), SURPRISE) if math.isfinite(y[o]) else 0.0
    for o in range(outputs):
        for p in range(outputs):
            state[at.load + o] += law.gains[outputs * memory + o, p] * innovation[p]
            for age in range(memory):
                track[o, depth - age] += law.gains[o * memory + age, p] * innovation[p]
        level = state[at.level + o] + track[o, depth]
        rise, state[at.level + o] = level - state[at.level + o], level
        for k in range(depth + 1):
            track[o, k] -= rise


@inlined
def _steady(newest: float, older: float, oldest: float) -> float:
    """The newest difference, as far as the two before it bear it out. A step has none that lasts."""
    return min(max(newest, min(2 * max(older, oldest), 0.0)), max(2 * min(older, oldest), 0.0))


@subroutine
def _aim(law: Law, state: Vector, setpoints: Matrix) -> None:
    """Fill `goal` with the coming set points, counted from the level."""
    goal = law.work.goal
    for o in range(len(goal)):
        past, r = law.at.setpoints + o * HISTORY, _scaled(law, o, setpoints[0, o])
        r = r if law.importance[o] else 0.0
        a, b = r - state[past], state[past] - state[past + 1]
        c, e = state[past + 1] - state[past + 2], state[past + 2] - state[past + 3]
        for age in range(HISTORY - 1, -1, -1):
            state[past + age] = state[past + age - 1] if age else r
        speed, gain = _steady(a, b, c), _steady(a - b, b - c, c - e)
        told = known = len(setpoints) > 1 and math.isfinite(setpoints[1, o])
        for k in range(1, goal.shape[1]):
            known = known and k < len(setpoints) and math.isfinite(setpoints[k, o])
            if known:
                r = _scaled(law, o, setpoints[k, o])
            wanted = r if told else r + speed * min(k, law.carried) + gain * law.bend[k]
            goal[o, k] = min(max(wanted, law.floor[o]), law.ceiling[o]) - state[law.at.level + o]


@subroutine
def _bound(law: Law, state: Vector) -> None:
    """Set the hard rows, and move the last plan within them."""
    at, track, qp, depth, moved = law.at, law.work.track, law.work.qp, law.depth, len(law.max_move)
    for i in range(moved):
        s = len(law.offset) + i
        last, dwelt = track[s, depth - 1], state[at.dwelt + i]
        low, high = _scaled(law, s, state[at.low + i]), _scaled(law, s, state[at.high + i])
        last = min(max(last, low), high)
        least, greatest = window(law, i, depth)
        low = max(low, min(least, dwelt - law.stray, last))
        high = min(high, max(greatest, dwelt + law.stray, last))
        for b in range(MOVES):
            n, most = i * MOVES + b, law.max_move[i] * law.gaps[b]
            below, above = max(low, last - most), min(high, last + most)
            qp.value[n] = min(max(state[at.plan + n], below), above)
            qp.lower[n], qp.upper[n] = (low, high) if b else (below, above)
            if b and len(law.rows) > moved * MOVES:
                row = moved * MOVES + n - i - 1
                qp.value[row], qp.lower[row], qp.upper[row] = qp.value[n] - last, -most, most
            last = state[at.plan + n] = qp.value[n]
