"""What a predictive controller adds to the bundle of its model."""

from typing import Any

import numpy as np
import scipy

from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.controllers.predictive.operating_points import usual_gains
from pwlnn.edge.bench import Entry
from pwlnn.errors import ExportError


def check_holds(mpc: MPC) -> None:
    """Refuse one that is unstable on its own model, as an edited file may be."""
    if not (np.isfinite(mpc.gains).all() and mpc.settling < np.inf):
        raise ExportError("The controller is unstable on this model. Tune it again.")


def describe_mpc(mpc: MPC, resting: Any) -> dict[str, Any]:
    """The manifest's fields. `loops` join each actuator and each output to its strongest partner.

    The controller knows no such pairs. They are what the fault rules watch, and what the options are checked by.
    """
    predictor, at, model = mpc.predictor, mpc.layout, mpc.model
    gains, steered = usual_gains(predictor, mpc.points), np.flatnonzero(mpc.weights)
    sizes = np.log(np.abs(gains[steered]) + 1e-300)
    pairs = list(zip(*scipy.optimize.linear_sum_assignment(sizes, maximize=True), strict=True))
    pairs += [(o, sizes[o].argmax()) for o in range(len(sizes)) if o not in dict(pairs)]
    pairs += [
        (sizes[:, i].argmax(), i) for i in range(sizes.shape[1]) if i not in [pair[1] for pair in pairs]
    ]
    loops = [
        {
            "kind": mpc.kind,
            "dt": mpc.dt,
            "input": predictor.moved[i],
            "output": int(steered[o]),
            "sign": 1 if gains[steered[o], i] > 0 else -1,
            "limits": mpc.limits[i],
            "limits_assumed": mpc.limits_assumed,
            "limit_columns": [at.low + int(i), at.high + int(i)],
            "setpoints": mpc.setpoints[steered[o]],
            "response_time": max((model.lags.longest + max(50, mpc.horizon, mpc.settling)) * mpc.dt, 5.0),
            "warnings": mpc.warnings,
        }
        for o, i in pairs
    ]
    resting = np.array(resting)
    resting[predictor.moved + predictor.measured] = mpc.points[0, predictor.places[predictor.outputs :]]
    resting[[place - predictor.outputs for place in predictor.fixed]] = list(predictor.fixed.values())
    own = {"actuators": predictor.moved, "measured": predictor.measured}
    return {
        "loops": loops,
        "controller_state": at._asdict(),
        "resting_inputs": resting,
        "measured": predictor.measured,
        "mpc": mpc.summary() | own,
    }


def mpc_entry(mpc: MPC, prefix: str) -> Entry:
    """For the timing harness. The set points jump at every sample, so the limits are met often."""
    predictor, outputs = mpc.predictor, len(mpc.outputs)
    y, u, d = np.split(mpc.points[0, predictor.places], [outputs, outputs + len(mpc.inputs)])
    middle = np.concatenate([y, y, d])
    reach = np.concatenate([np.outer([0.05, 0.002], predictor.span[:outputs]).ravel(), 0 * d])
    return {
        "name": "MPC step",
        "activation": mpc.model.network.activation,
        "neurons": mpc.model.network.neurons,
        "low": middle - reach,
        "high": middle + reach,
        "state": np.concatenate([np.tile(y, mpc.horizon), mpc.start_state(u, y, d)]),
        "start": u,
        "graph": "controller.onnx",
        "function": "time_mpc",
        "prefix": prefix,
        "kind": "mpc",
        "sources": [f"c/{prefix}_mpc.c"],
    }
