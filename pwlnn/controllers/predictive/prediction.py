"""Running the network along a plan, and its local linear models there: steps 3 and 5 of `law.py`."""

import math

from pwlnn.arrays import Vector
from pwlnn.controllers.predictive.horizon import MOVES
from pwlnn.controllers.predictive.layout import Numbers
from pwlnn.controllers.predictive.predictor import EDGE
from pwlnn.numerics.activations import RELU, SLS, activate
from pwlnn.numerics.compiled import source_stamp
from pwlnn.numerics.lanes import NARROW, fill, inlined, load, store, subroutine, total

source_stamp(__name__)

FADE = 0.1
"""Over this excess, an input's slope goes over to the one beyond the data."""
NEGLIGIBLE = 1e-12
"""A change of the plan that is worth less than this is not scaled back."""


@inlined
def window(law: Numbers, i: int, k: int) -> tuple[float, float]:
    """Where the actuator `i` was in the data, with the disturbances as in the track's column `k`."""
    low, high, first = law.edges[0, i, 0], law.edges[1, i, 0], len(law.offset) + len(law.max_move) - 1
    for j in range(1, law.edges.shape[2]):
        d = min(max(law.work.track[first + j, k], -EDGE), EDGE)
        low, high = low + law.edges[0, i, j] * d, high + law.edges[1, i, j] * d
    low = min(max(low, -0.5), 0.5)
    return low, min(max(high, low), 0.5)


@subroutine
def confine(law: Numbers, start: int, stop: int) -> None:
    track, outputs = law.work.track, len(law.offset)
    for s in range(outputs, len(track)):
        for k in range(start, stop):
            low, high = -EDGE, EDGE
            if s < outputs + len(law.max_move):
                low, high = window(law, s - outputs, k)
            law.work.inside[s, k] = min(max(track[s, k], low), high)


@inlined
def settle(law: Numbers, state: Vector) -> None:
    """Work out the parts of the equation that depend only on the level and the load."""
    at, neurons, base = law.at, law.work.neurons, law.work.base
    for j in range(len(law.bias)):
        neurons[0, j] = law.bias[j]
    for o in range(len(base)):
        base[o] = law.offset[o] + state[at.load + o]
    for p in range(len(base)):
        level = min(max(state[at.level + p], -EDGE), EDGE)
        excess = state[at.level + p] - level
        for o in range(len(base)):
            base[o] += (
                law.leak[o, p] * level + (law.leak_above if excess > 0 else law.leak_below)[o, p] * excess
            )
        for j in range(len(law.bias)):
            neurons[0, j] += law.lift[p, j] * level


@inlined
def advance(law: Numbers, k: int) -> None:
    """Fill the outputs' column `k` of the track."""
    (track, _, _, _, x, excess, neurons, _, _), terms = law.work, law.terms
    for t in range(len(x)):
        s, then = terms[t, 0], k - terms[t, 1]
        x[t] = track[s, then] if s < len(law.offset) else law.work.inside[s, then]
        excess[t] = track[s, then] - x[t]
    for j in range(0, len(law.bias), NARROW):
        z = load(neurons, 0, j)
        for t in range(len(x)):
            z += x[t] * load(law.hidden, t, j)
        value, slope = activate(law.activation, z)
        if law.activation in (SLS, RELU):
            inside, sharpness = 1.0 - abs(z) if law.activation == SLS else z, load(law.sharpness, 0, j)
            slope = min(max(0.5 + inside * sharpness, 0.0), 1.0)
            slope = min(slope, 2.0 * sharpness) if law.activation == SLS else slope
        store(neurons, 1, j, value)
        store(neurons, 2, j, slope)
    for o in range(len(law.offset)):
        linear, sums = law.work.base[o], fill(0.0)
        for t in range(len(x)):
            linear += (
                law.bypass[o, t] * x[t] + (law.above[o, t] if excess[t] > 0 else law.below[o, t]) * excess[t]
            )
        for j in range(0, len(law.bias), NARROW):
            sums += load(neurons, 1, j) * load(law.weights, o, j)
        track[o, k] = linear + total(sums)


@subroutine
def _lay(law: Numbers) -> None:
    """Put the programme's knots on the actuators' tracks."""
    track, qp = law.work.track, law.work.qp
    for i in range(len(law.max_move)):
        for k in range(law.depth, len(law.basis)):
            value = 0.0
            for b in range(MOVES):
                value += law.basis[k, b] * qp.value[i * MOVES + b]
            track[len(law.offset) + i, k] = value
    confine(law, law.depth, len(law.basis))


@subroutine
def predict(law: Numbers, state: Vector) -> None:
    """Run the plan, and set the programme's Hessian, gradient and soft rows."""
    track, _, effects, goal, _, excess, neurons, _, qp = law.work
    outputs, moved, depth, columns = len(goal), len(law.max_move), law.depth, track.shape[1]
    size, hessian, gradient = moved * MOVES, qp.hessian, qp.gradient
    for i in range(size):
        gradient[i] = 0.0 if i % MOVES else -law.effort * track[outputs + i // MOVES, depth - 1]
        for j in range(size):
            hessian[i, j] = law.penalty[i, j] + law.homing[i, j]
            gradient[i] += hessian[i, j] * qp.value[j] - law.homing[i, j] * state[law.at.first + j // MOVES]
    _lay(law)
    settle(law, state)
    for k in range(depth + 1, columns):
        advance(law, k)
        for o in range(outputs):
            row = o * columns + k
            for n in range(0, size, NARROW):
                store(effects, row, n, fill(0.0))
            for t in range(len(law.terms)):
                s, then = law.terms[t, 0], k - law.terms[t, 1]
                if s >= outputs + moved or then < depth:
                    continue
                sums = fill(0.0)
                for j in range(0, len(law.bias), NARROW):
                    sums += load(neurons, 2, j) * load(law.weights, o, j) * load(law.hidden, t, j)
                slope = law.bypass[o, t] + total(sums)
                beyond = law.above[o, t] if excess[t] > 0 else law.below[o, t]
                slope += (beyond - slope) * min(abs(excess[t]) / FADE, 1.0)
                source, line = (effects, s * columns + then) if s < outputs else (law.basis, then)
                first = 0 if s < outputs else (s - outputs) * MOVES
                for n in range(0, source.shape[1], NARROW):
                    store(
                        effects, row, first + n, load(effects, row, first + n) + slope * load(source, line, n)
                    )
            error = track[o, k] - goal[o, k - depth]
            for i in range(size):
                share = law.importance[o] * effects[row, i]
                gradient[i] += share * error
                for n in range(0, size, NARROW):
                    store(hessian, i, n, load(hessian, i, n) + share * load(effects, row, n))
    for c in range(len(law.checks)):
        o, k, row = law.checks[c, 0], depth + law.checks[c, 1], len(law.rows) + c
        qp.value[row] = track[o, k] + state[law.at.level + o]
        qp.lower[row], qp.upper[row] = law.floor[o], law.ceiling[o]
        for i in range(size):
            qp.soft[c, i] = effects[o * columns + k, i]


@subroutine
def temper(law: Numbers, state: Vector) -> None:
    """Full steps would jump to and fro for ever across an S-shaped curve, or wherever the slopes mislead.

    A change that has twice the effect that was foreseen is halved.
    """
    track, effects, qp, columns = law.work.track, law.work.effects, law.work.qp, law.work.track.shape[1]
    change, expected = qp.move, law.work.goal
    foreseen, unforeseen = NEGLIGIBLE, 0.0
    for i in range(len(change)):
        change[i] = qp.value[i] - state[law.at.plan + i]
    for i in range(len(change)):
        for j in range(len(change)):
            foreseen += change[i] * qp.hessian[i, j] * change[j]
    _lay(law)
    for k in range(law.depth + 1, columns):
        for o in range(len(expected)):
            expected[o, 0] = track[o, k]
            for i in range(len(change)):
                expected[o, 0] += effects[o * columns + k, i] * change[i]
        advance(law, k)
        for o in range(len(expected)):
            unforeseen += law.importance[o] * (track[o, k] - expected[o, 0]) ** 2
    back = 1 - math.sqrt(foreseen / (foreseen + 3 * unforeseen))
    for i in range(len(change)):
        qp.value[i] -= change[i] * back
