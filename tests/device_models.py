"""Models and controllers built by hand, for the tests of bundles and devices."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, solve_discrete_are

from pwlnn.controllers.pid.controller import PID
from pwlnn.models.equation import Equation
from pwlnn.models.lags import Lags
from pwlnn.models.model import Input, Model, Output
from pwlnn.models.observer import Observer
from pwlnn.models.region import Region
from pwlnn.numerics.network import Network
from pwlnn.signals.data import Signal


def random_network(activation="sls", inputs=5, neurons=7, outputs=1, bypass=True, offset=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return Network(
        activation,
        offset + rng.normal(size=inputs),
        rng.normal(size=(neurons, inputs)) * 1.5 / np.sqrt(inputs),
        rng.normal(size=neurons) * 0.5,
        rng.normal(size=(outputs, neurons)) / np.sqrt(max(neurons, 1)),
        offset + rng.normal(size=outputs),
        rng.normal(size=(outputs, inputs)) * bypass,
    )


def plant_model(
    activation="sls", neurons=15, poles=(0.95, 0.6), u_lags=(2, 3), inputs=1, outputs=1, middle=50.0,
    width=60.0, speed=None, dt=1.0, names=("u", "y"), seed=0, unit="°C",
):  # fmt: skip
    """A plant with these poles and a mild nonlinearity. Inputs from 0 to 100 span the outputs' `width`.

    An integrator needs a `speed`: the share of the width that it moves in a step at full input.
    """
    rng = np.random.default_rng(seed)
    lags = Lags(range(1, len(poles) + 1), u_lags).for_signals(outputs, inputs)
    signal = lags.terms[:, 0]
    level = signal < outputs
    a = np.atleast_1d(np.poly(poles)).real
    gain = width * (a.sum() if speed is None else 2 * speed)
    bypass = np.zeros((outputs, len(signal)))
    for o in range(outputs):
        bypass[o, ~level] = 0.1 * gain / 100 / len(u_lags)
        bypass[o, signal == outputs + o % inputs] = gain / 100 / len(u_lags)
        bypass[o, signal == o] = -a[1:]
    center, spread = np.where(level, middle + width / 486.1, 50.1), np.where(level, width, 100.0) / 2
    hidden = rng.normal(size=(neurons, len(signal))) * 2 / np.sqrt(len(signal)) / spread
    if speed is not None:
        hidden[:, level] = 0.0
    weights = rng.normal(size=(outputs, neurons)) * 0.04 * gain / np.sqrt(max(neurons, 1))
    network = Network(
        activation,
        center,
        hidden,
        rng.normal(size=neurons),
        weights,
        np.full(outputs, middle + width / 486.1),
        bypass,
    )
    bounds = np.full(outputs, middle - width), np.full(outputs, middle + width)
    equation = Equation(lags, network, *bounds)
    u = np.repeat(rng.uniform(0, 100, (100, inputs)), rng.integers(1, 80, 100), axis=0)
    y = equation.free_run(u, np.full((1, outputs), middle))

    def name(stem, i, count):
        return f"{stem}{i + 1}" if count > 1 else stem

    return Model(
        equation,
        dt,
        tuple(Input(name(names[0], i, inputs), "%", 0.0, 100.0) for i in range(inputs)),
        tuple(
            Output(
                name(names[1], o, outputs),
                unit,
                middle - width / 2,
                middle + width / 2,
                integrating=bool(speed),
            )
            for o in range(outputs)
        ),
        Region.around(lags.regressors(u, y)),
    )


def with_observers(model):
    """Settled Kalman filters for a wandering load, a drifting sensor and noise, from SciPy's Riccati solver."""
    observers, signals = [], model.lags.terms[:, 0]
    for o, row in enumerate(model.network.bypass):
        n = (signals == o).sum()
        a, c = block_diag(np.eye(n + 1, k=-1), 0.9), np.r_[1.0, np.zeros(n), 1.0]
        a[0, : n + 1], a[n] = np.r_[row[signals == o], 1.0], np.eye(n + 2)[n]
        q = np.diag([*np.zeros(n), 0.1 ** (2 * n + 2), 0.1])
        p = solve_discrete_are(a.T, c[:, None], q, np.eye(1), balanced=False)
        gains = p @ c / (c @ p @ c + 1)
        observers.append(Observer(gains[:n], gains[n], np.array([[0.9]]), gains[-1:]))
    return replace(model, observers=tuple(observers))


def scheduled_pid(model, loop=0, **changes):
    """A PID with seven uneven knots that suits `plant_model`'s default poles."""
    output = model.outputs[loop]
    width = output.high - output.low
    kp = 100 / width * np.array([1.0, 1.3, 2.0, 1.8, 2.4, 1.2, 1.5])
    settings = {
        "kp": kp,
        "ki": kp / (15 * model.dt) * np.linspace(0.8, 1.2, 7),
        "kd": kp * 1.5 * model.dt,
        "tf": model.dt * np.linspace(0.5, 1.0, 7),
        "dt": model.dt,
        "knots": tuple(output.low + width * np.array([0.0, 0.1, 0.3, 0.45, 0.7, 0.8, 1.0])),
        "setpoint_weight": 0.6,
        "setpoint_lag": 1.7,
        "limits": (10.0, 90.0),
        "input": Signal(model.inputs[loop].name),
        "output": Signal(output.name),
        "setpoints": (output.low, output.high),
        "tuned_on": model.fingerprint,
    }
    return PID(**settings | changes)
