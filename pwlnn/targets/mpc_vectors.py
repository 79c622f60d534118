"""A predictive controller's test vectors: a closed loop on its model, which a target then replays.

After each step the target is told the command and the plan that Python had. Otherwise its rounding would add up
in a loop that is no longer closed.
"""

import numpy as np
import scipy

from pwlnn.arrays import Matrix
from pwlnn.controllers.predictive.horizon import MOVES
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.models.equation import advance
from pwlnn.targets.single import rounded
from pwlnn.targets.vectors import DRAWS, SHORT_STEPS, Arrays

TOLERANCE = 3e-3
"""Of each actuator's range. A solve in float32 keeps fewer digits than a sum does."""
ROUNDING = 2e-7
"""Of each output's range: about what a target's own sums add to a set point or a measurement."""


def mpc_vectors(mpc: MPC) -> Arrays:
    """Steps, a ramp, steps that are known ahead and bad samples, under other limits than the exported ones.

    `rows` says how many of the following set points each step is told.
    """
    predictor, rng, start, steps = mpc.predictor, np.random.default_rng(4), mpc.points[0], SHORT_STEPS
    outputs, moved, span = predictor.outputs, len(mpc.inputs), predictor.span
    y_start, u_start, d_start = np.split(rounded(start[predictor.places]), [outputs, outputs + moved])
    limits = np.array(mpc.limits)
    limits = rounded(limits + 0.1 * (u_start[:, None] - limits))
    times = np.arange(steps) / steps
    shape = np.interp(times, [0.05, 0.051, 0.3, 0.5, 0.75, 0.751], [0, 1, 1, -0.5, -0.5, 0.3])[:, None]
    r = rounded(y_start + 0.15 * span[:outputs] * shape * (-0.5) ** np.arange(outputs))
    d = rounded(d_start + 0.1 * span[outputs + moved :] * (times[:, None] > 0.55))
    faults = 1e-3 * span[:outputs] * rng.standard_normal(r.shape)
    faults[[20, 21, 90], 0], faults[50, -1], r[70, np.argmax(mpc.weights)] = np.nan, np.inf, np.nan
    case = {"u_start": u_start, "y_start": y_start, "limits": limits, "setpoint": r}
    case |= {"rows": np.where(times > 0.6, steps - 1 - np.arange(steps), 0).astype(float)}

    running, equation = mpc.with_limits(*limits.T), mpc.model.equation
    packed, inputs = equation.packed, predictor.places[outputs:] - outputs
    terms = packed.terms.copy()
    terms[predictor.terms_of(equation)[0], 1] = predictor.terms[:, 1]
    y, u = (np.tile(part, (steps + 2, 1)) for part in np.split(start, [outputs]))
    seen, sent = np.empty(r.shape), d.copy()
    sent[[30, 140]] = np.nan
    plan, case["plan"] = slice(mpc.layout.plan, mpc.layout.level), np.empty((steps, moved * MOVES))
    running.reset(u_start, y_start, d_start)
    for k in range(steps):
        advance(packed._replace(terms=terms), u, y, k + 1, k + 2, packed.scratch())
        seen[k] = (rounded(y[k + 1]) + faults[k]).astype(np.float32)
        command = running.step(r[k], seen[k], sent[k], r[k + 1 :][: int(case["rows"][k])])
        running.state[:moved] = rounded(command)
        case["plan"][k] = running.state[plan] = rounded(running.state[plan])
        u[k + 1, inputs] = np.append(rounded(command), d[k])
    case |= {"measurement": seen, "u": u[1:-1, inputs[:moved]]}

    def replayed() -> Matrix:
        wanted, read = np.array([r, seen]) + ROUNDING * span[:outputs] * rng.standard_normal((2, *r.shape))
        running.reset(u_start, y_start, d_start)
        commands = []
        for k in range(steps):
            commands.append(
                running.step(wanted[k], read[k], sent[k], wanted[k + 1 :][: int(case["rows"][k])])
            )
            running.state[:moved], running.state[plan] = case["u"][k], case["plan"][k]
        return np.array(commands)

    disturbed = [replayed() for _ in range(2 * DRAWS)]
    spread = np.abs(np.array(disturbed) - case["u"]).max(axis=0)
    spread = scipy.ndimage.maximum_filter1d(
        spread, 9, axis=0
    )  # A few runs may all happen to miss a sensitive sample.
    reach = np.maximum(np.ptp(case["u"], axis=0), span[outputs:][:moved])
    case["u_tolerance"] = TOLERANCE * reach + 4 * spread + 4 * np.spacing(np.abs(case["u"], dtype=np.float32))
    return case | ({"d_start": d_start, "disturbance": sent} if d.size else {})
