"""A predictive controller's C. Each output gets a function with just the terms and the neurons that it uses."""

from typing import Any

import numpy as np

from pwlnn.controllers.predictive import horizon, law, prediction, predictor, solver
from pwlnn.controllers.predictive.horizon import MOVES
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.numerics.activations import activation_named
from pwlnn.targets.c_printer import render

WIDEST = 8
"""The most lanes that the C code may use."""


def mpc_source(mpc: MPC, prefix: str) -> dict[str, str]:
    """The header and the source, by file name."""
    constants = {
        name: value
        for module in (horizon, law, prediction, predictor, solver)
        for name, value in vars(module).items()
        if name.isupper()
    }
    values = constants | template_values(mpc)
    return {f"{prefix}_mpc.{kind}": render(f"mpc.{kind}", prefix=prefix, **values) for kind in "hc"}


def template_values(mpc: MPC) -> dict[str, Any]:
    own, moved = mpc.law, len(mpc.inputs)
    size = moved * MOVES
    return {
        "mpc": mpc,
        "law": own,
        "activation": activation_named(mpc.model.network.activation),
        "outputs": len(mpc.outputs),
        "moved": moved,
        "measured": len(mpc.disturbances),
        "memory": mpc.predictor.memory,
        "columns": own.depth + mpc.horizon + 1,
        "size": size,
        "hard": len(own.rows),
        "rows": len(own.rows) + len(own.checks),
        "rated": len(own.rows) > size,
        "checks": len(own.checks),
        "limits": np.array(mpc.limits),
        "leaks": np.array([own.leak_below, own.leak, own.leak_above]),
        "homing": own.homing.reshape(moved, MOVES, size).sum(axis=1),
        "parts": [_part(own, output) for output in range(len(mpc.outputs))],
    }


def _part(own: law.Law, output: int) -> dict[str, Any]:
    neurons = np.flatnonzero(own.weights[output])
    seen = np.flatnonzero(own.hidden[:, neurons].any(axis=1)).tolist()
    terms = [
        {"signal": signal, "lag": lag, "row": seen.index(t) if t in seen else None}
        | {name: getattr(own, name)[output, t] for name in ("bypass", "below", "above")}
        for t, (signal, lag) in enumerate(own.terms.tolist())
        if t in seen or own.bypass[output, t]
    ]
    arrays = {
        "bias": own.bias, "lift": own.lift, "hidden": own.hidden[seen or [0]], "weights": own.weights[output],
        "sharpness": own.sharpness[0],
    }  # fmt: skip
    padding = (0, -len(neurons) % WIDEST)
    varied = len(own.offset) + len(own.max_move)
    steered = [t for t, term in enumerate(terms) if term["row"] is not None and term["signal"] < varied]
    return {"output": output, "terms": terms, "steered": steered} | {
        name: np.pad(array[..., neurons], [(0, 0)] * (array.ndim - 1) + [padding])
        for name, array in arrays.items()
    }
