"""Test vectors for `edge.selftest` and selftest.c: seeded inputs, and Python's results in float64.

A target may differ by `TOLERANCE` of a signal's range, plus what float32 cannot express of the signal itself.
A run ends early where the model amplifies the rounding of its inputs or of its own sums to that size, as an
unstable one does, or one with many poles near 1. A free run then starts again from rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.protocol import Controller
from pwlnn.models.equation import Equation, advance
from pwlnn.models.lags import Lags
from pwlnn.models.model import Input, Model, Output
from pwlnn.models.observer import predict
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.network import Network
from pwlnn.targets.single import Form, rounded
from pwlnn.targets.subject import Subject

TOLERANCE = 1e-4
DISTURBANCE, DRAWS = 1e-6, 3
"""A share of each input's range, ten times float32's rounding, and the number of runs that are disturbed so.
One alone may happen to leave an unstable mode nearly at rest."""
TINY = 1e-30
"""Keeps a tolerance or a range above zero, also in float32."""
FREE_RUN_STEPS, LOOP_STEPS, SHORT_STEPS = 1500, 500, 200
"""The short cases, and the start of the free run, also fit a microcontroller's flash."""
OBSERVED_STEPS, MOST_RESTARTS = 100, 12

Arrays: TypeAlias = dict[str, NDArray]


def input_reach(network: Network) -> Vector:
    """How far from the centre each input must go for the neurons' inputs to spread over their bends."""
    weights = network.hidden_weights if network.neurons else network.bypass
    size = np.sqrt((weights**2).mean(axis=0) * network.center.size)
    return 2.0 / np.where(size > 0, size, 1.0)


def _network_vectors(network: Network, probability: bool) -> dict[str, Arrays]:
    reach = input_reach(network)
    x = rounded(network.center + reach * np.random.default_rng(0).uniform(-1, 1, (64, len(reach))))
    y = network.evaluate(x)
    if probability:
        y = 0.5 + 0.5 * np.tanh(y / 2)
    return {"network": {"x": x, "y": y, "y_tolerance": _tolerance(y, np.array(float(probability)))}}


def vectors_of(subject: Subject) -> dict[str, Arrays]:
    """By case. A predictive controller's are those of `mpc_vectors`."""
    if subject.network:
        return _network_vectors(subject.network, bool(subject.classes))
    cases = {}
    if subject.model:
        cases["free_run"], phi = _free_run(subject.model)
        cases["local"] = _local(subject.model, cases["free_run"], phi)
    if subject.model and subject.model.observers:
        cases["observed"] = _observed(subject.model, cases["free_run"])
    if subject.loops:
        cases["controller"] = _replay(subject)
    if subject.model and subject.loops:
        cases["closed_loop"] = _loop_vectors(subject.model, subject)
    return cases


def _ranges(signals: Sequence[Input | Output]) -> tuple[Vector, Vector]:
    """Each signal's middle and width."""
    low, high = np.array([(one.low, one.high) for one in signals]).T
    return (low + high) / 2, high - low


def _resolution(values: Matrix) -> Vector:
    return np.spacing(np.abs(values).max(axis=0).astype(np.float32)).astype(np.float64)


def _tolerance(values: Matrix, width: Vector) -> Vector:
    return TOLERANCE * np.maximum(width, np.ptp(values, axis=0)) + 2 * _resolution(values) + TINY


def _horizon(exact: Matrix, disturbed: Sequence[Matrix], tolerance: Vector) -> int:
    """The number of rows before any disturbed run parts from the exact one."""
    apart = (np.abs(exact - np.array(disturbed)) > tolerance / 4).any(axis=(0, 2))
    return int(np.argmax(np.r_[apart, True]))


def _levels(rng: np.random.Generator, rows: int, signals: int, hold: int) -> Matrix:
    """Random levels from -0.5 to 0.5, each held for about `hold` rows."""
    which = np.cumsum(rng.random((rows, signals)) < 1 / hold, axis=0, dtype=np.int64)
    return np.take_along_axis(rng.uniform(-0.5, 0.5, (rows + 1, signals)), which, axis=0)


def _free_run(model: Model) -> tuple[Arrays, Matrix]:
    """The case, and its regressors. At a `restart`, the past is that row's u and `y_start`."""
    rng = np.random.default_rng(1)
    (u_middle, u_width), (y_middle, y_width) = _ranges(model.inputs), _ranges(model.outputs)
    parts = ((short_steps(model), 15), (FREE_RUN_STEPS - SHORT_STEPS, 150))
    u = rounded(u_middle + u_width * np.vstack([_levels(rng, n, len(u_width), hold) for n, hold in parts]))
    noises = rng.standard_normal((DRAWS, len(u) + 1, len(u_width) + len(y_width)))
    noises += rng.choice([-1.0, 1.0], noises[:, :1].shape)  # A weight is rounded the same way at every step.
    start, shaken = rounded(y_middle)[None], _shaken(model.equation)
    runs: list[Matrix] = []
    phi, restart, done = [], np.zeros(len(u)), 0
    while done < len(u) and len(runs) <= MOST_RESTARTS:
        inputs = np.vstack([u[done], u[done:]])
        y = model.equation.free_run(inputs, start)
        size = np.hstack([np.tile(DISTURBANCE * u_width, (len(y), 1)), _sum_rounding(model, y)])
        padded = np.hstack([inputs, np.zeros(y.shape)])
        disturbed = [shaken.free_run(padded + size * noise[done:], start) for noise in noises]
        # A run that has gone far astray, or sticks at a clamp, tests nothing more.
        astray = (np.abs(y - y_middle) > 2 * y_width) | _stopped(model, y)
        last = int(np.argmax(np.r_[astray.all(axis=1), True])) + 2
        rows = np.arange(1, len(y))[
            : max(min(_horizon(y, disturbed, _tolerance(start, y_width)), last) - 1, 1)
        ]
        runs.append(y[rows])
        phi.append(model.lags.regressors(inputs, y, rows))
        restart[done], done = 1.0, done + len(rows)
    case = {
        "u_start": u[0],
        "y_start": start[0],
        "restart": restart[:done],
        "u": u[:done],
        "y": np.vstack(runs),
    }
    return case | {"y_tolerance": _tolerance(case["y"], y_width)}, np.vstack(phi)


def _observed(model: Model, run: Arrays) -> Arrays:
    """Predictions from rest, on measurements that are the free run with noise, a load and lost samples."""
    rng, u, width = np.random.default_rng(4), run["u"][:OBSERVED_STEPS], _ranges(model.outputs)[1]
    noise, load = rng.standard_normal((len(u), len(width))), np.linspace(0, 0.05, len(u))[:, None]
    y = rounded(run["y"][: len(u)] + width * (0.002 * noise + load))
    y[rng.random(y.shape) < 0.05] = np.nan
    # The observer also corrects samples from before the start, so those need rows.
    rows = max(model.lags.longest, 1)
    inputs, start = np.vstack([np.tile(u[0], (rows, 1)), u]), np.tile(run["y_start"], (rows, 1))
    exact, *disturbed = (
        predict(
            model.equation,
            model.observers,
            inputs,
            np.vstack([start, y + size * width * noise[::-1]]),
            start,
            1,
        )[0, rows:]
        for size in (0.0, DISTURBANCE)
    )
    tolerance = _tolerance(exact, width)
    rows = max(_horizon(exact, disturbed, tolerance), 1)
    return {"measurement": y[:rows], "y": exact[:rows], "y_tolerance": tolerance}


def _shaken(equation: Equation) -> Equation:
    """`equation` with a further input for each output, which is added to it."""
    net, outputs = equation.network, len(equation.low)
    network = replace(
        net,
        center=np.r_[net.center, np.zeros(outputs)],
        hidden_weights=np.pad(net.hidden_weights, ((0, 0), (0, outputs))),
        bypass=np.hstack([net.bypass, np.eye(outputs)]),
    )
    return replace(equation, lags=Lags(equation.lags.y, equation.lags.u + ((0,),) * outputs), network=network)


def _sum_rounding(model: Model, y: Matrix) -> Matrix:
    """A few times a step's rounding: of the highest difference that `Form` keeps, the neurons, and Python's sum."""
    form, own = Form.of(model), np.abs(model.network.bypass[:, : sum(map(len, model.lags.y))]).sum(axis=1)
    order, network = max(form.order - 1, 1), form.network
    highest = np.abs(np.diff(y, order, axis=0, prepend=np.repeat(y[:1], order, axis=0)))
    neurons = np.abs(network.output_weights).sum(axis=1)
    return 2.0**-22 * highest + 2.0**-24 * neurons + 2.0**-52 * own * np.abs(y)


def _stopped(model: Model, y: Matrix) -> NDArray:
    """Where `y` is at a clamp that is no saturation of the plant."""
    floor, ceiling = np.transpose([output.saturates for output in model.outputs])
    return ((y <= model.equation.low) & ~floor) | ((y >= model.equation.high) & ~ceiling)


def short_steps(model: Model) -> int:
    """The length of the free run's first part."""
    return model.lags.longest + SHORT_STEPS


def _local(model: Model, run: Arrays, phi: Matrix) -> Arrays:
    """The four steps of the first part that are farthest from any edge, where rounding would decide."""
    network, region, equation = model.network, model.region, model.equation
    steps = np.arange(len(run["y"]))[: short_steps(model)][-SHORT_STEPS:]
    phi, y = phi[steps], run["y"][steps]
    activation, z = activation_named(network.activation), network.neuron_inputs(phi)
    free = network.evaluate(phi)
    along = (phi - region.center) @ region.directions.T
    edges: list[Matrix] = [along - region.low, along - region.high]
    edges += [(free - bound) * TOLERANCE / run["y_tolerance"] for bound in (equation.low, equation.high)]
    edges += [z[:, network.hidden_weights.any(axis=1)] - kink for kink in activation.linear_piece or ()]
    clamped = (free < equation.low) | (free > equation.high)
    room = np.abs(np.hstack(edges)).min(axis=1)
    # A clamped step has no slopes to test.
    best = np.sort(np.argsort(-np.where(clamped.all(axis=1), room.clip(0, 1e-3), room), kind="stable")[:4])

    slopes = activation.evaluate(z)[1]
    coefficients = network.bypass + (network.output_weights * slopes[:, None]) @ network.hidden_weights
    coefficients[clamped] = 0.0
    size = np.abs(network.bypass) + np.abs(network.output_weights) @ np.abs(network.hidden_weights)
    # The graph works in differences, so each lag carries the rounding of the signal's other lags.
    signals = model.lags.terms[:, 0]
    mixed = size + size @ (signals[:, None] == signals) / 100
    return {
        "steps": steps[best],
        "phi": phi[best],
        "coefficients": coefficients[best].reshape(len(best), -1),
        "coefficients_tolerance": 10 * TOLERANCE * mixed.ravel() + TINY,
        "y": y[best],
        # offset + coefficients . phi carries the rounding of every term's level, and their errors in the run.
        "y_tolerance": (1 + size[:, model.lags.terms[:, 0] < y.shape[1]].sum(axis=1)) * run["y_tolerance"]
        + 4 * size @ _resolution(phi),
        "inside": (region.contains(phi) & ~_stopped(model, y).any(axis=1))[best, None].astype(float),
        "inside_tolerance": np.array([0.5]),
    }


def _replay(subject: Subject) -> Arrays:
    """A noisy sweep through the schedule with bad samples, under other limits than the exported ones."""
    rng, loops = np.random.default_rng(2), subject.loops
    u_middle, u_width = _ranges([subject.inputs[loop.input] for loop in loops])
    y_middle, y_width = _ranges([subject.outputs[loop.output] for loop in loops])
    sweep = 0.55 * np.sin(np.linspace(0, 2 * np.pi, SHORT_STEPS))[:, None]
    y = rounded(y_middle + y_width * (sweep + 0.002 * rng.standard_normal((SHORT_STEPS, len(loops)))))
    r = rounded(y_middle + y_width * (sweep + _levels(rng, SHORT_STEPS, len(loops), 10) ** 3))
    y[[20, 21, 90]], y[50, 0], r[70, -1] = np.nan, np.inf, np.nan
    u_width = np.maximum(u_width, 1e-3 * np.abs(u_middle) + TINY)
    limits = rounded(u_middle[:, None] + u_width[:, None] * [-0.7, 0.6])
    u_start, y_start, u = rounded(u_middle - 0.6 * u_width), rounded(y_middle), np.empty(y.shape)
    case = {"u_start": u_start, "y_start": y_start, "limits": limits, "setpoint": r, "measurement": y}
    d_start: Vector = np.zeros(0)
    d: Matrix = np.zeros((SHORT_STEPS, 0))
    if subject.measured:
        d_middle, d_width = _ranges([subject.inputs[i] for i in subject.measured])
        d_start, d = (
            rounded(d_middle),
            rounded(d_middle + d_width * _levels(rng, SHORT_STEPS, len(d_width), 12)),
        )
        d[30], d[60, 0], d[120, -1] = np.nan, np.inf, rounded(d_middle[-1] + 3 * d_width[-1])
        case |= {"d_start": d_start, "disturbance": d}
    for i, loop in enumerate(loops):
        step = _started(loop.controller.with_limits(*limits[i]), u_start[i], y_start[i], d_start)
        u[:, i] = [step(*sample) for sample in zip(r[:, i], y[:, i], d, strict=True)]
    return case | {"u": u, "u_tolerance": _tolerance(u, u_width)}


def _started(
    controller: Controller, u: float, y: float, d: Vector
) -> Callable[[float, float, Vector], float]:
    """A loop at rest, as a function from its set point, measurement and disturbances to its command."""
    law, state, command = controller.law, controller.start_state(np.array([u]), np.array([y]), d), np.empty(1)

    def step(setpoint: float, measurement: float, d: Vector) -> float:
        law.step(state, np.array([[setpoint]]), np.array([measurement]), d, command)
        return command[0]

    return step


def _loop_vectors(model: Model, subject: Subject) -> Arrays:
    """The controllers against the model, with lost samples and with set points that saturate them."""
    loops, steps = subject.loops, LOOP_STEPS
    rng, outputs = np.random.default_rng(3), [loop.output for loop in loops]
    u_width = _ranges([model.inputs[loop.input] for loop in loops])[1]
    y_middle, y_width = _ranges(model.outputs)
    periods = np.array([model.dt, loops[0].controller.dt])
    ticks = np.floor(np.arange(-1, steps)[:, None] * periods.min() / periods + 1e-9)
    case: Arrays = {
        "u_start": rounded(subject.resting_inputs),
        "y_start": rounded(y_middle),
        "setpoint": rounded(y_middle[outputs] + 1.3 * y_width[outputs] * _levels(rng, steps, len(loops), 80)),
        "fault": np.where(rng.random((steps, len(loops))) < 0.02, np.nan, 0.0),
        "due": np.diff(ticks, axis=0) > 0,
    }
    shaken, calm = _shaken(model.equation), np.zeros((steps, len(loops) + len(y_width)))
    every, u = _closed_loop(shaken, subject, case, calm)
    y = every[:, outputs]
    # A target rounds its commands, and without limits they may go far beyond the inputs' ranges.
    reach = np.maximum(u_width, np.ptp(u, axis=0)) + TINY
    size = np.hstack([np.maximum(DISTURBANCE * reach, _resolution(u)) + 0 * u, _sum_rounding(model, every)])
    noises = rng.standard_normal((DRAWS, *size.shape))
    noises[..., len(loops) :] += rng.choice([-1.0, 1.0], (DRAWS, 1, len(y_width)))  # As in a free run.
    runs = (_closed_loop(shaken, subject, case, size * noise) for noise in noises)
    disturbed = [np.hstack([one[:, outputs], commands]) for one, commands in runs]

    # The rounding of a command moves an output by about the same share of its range. Where a measurement
    # rounds the other way, the command moves by that much times the controller's gain.
    rounding = _resolution(y) + y_width[outputs] * np.max(_resolution(u) / reach)
    y_tolerance = _tolerance(y, y_width[outputs]) + 4 * rounding
    u_tolerance = _tolerance(u, u_width) + 4 * np.array([loop.step.gain for loop in loops]) * rounding
    rows = max(_horizon(np.hstack([y, u]), disturbed, np.r_[y_tolerance, u_tolerance]), 2)
    case |= {name: case[name][:rows] for name in ("setpoint", "fault", "due")}
    return case | {"y": y[:rows], "u": u[:rows], "y_tolerance": y_tolerance, "u_tolerance": u_tolerance}


def _closed_loop(shaken: Equation, subject: Subject, case: Arrays, noise: Matrix) -> tuple[Matrix, Matrix]:
    """`edge.selftest.closed_loop` in float64, but for the measurement, which a target gets as float32.

    `noise` is added to the commands, and then to the outputs. Returns all the outputs, and the commands.
    """
    loops, steps, scratch = subject.loops, len(noise), shaken.packed.scratch()
    applied, k = np.r_[case["u_start"], 0 * case["y_start"]], max(shaken.lags.longest, 1) - 1
    u, y = (np.tile(start, (k + steps + 1, 1)) for start in (applied, case["y_start"]))
    d = applied[subject.measured]
    running = [_started(loop.controller, u[0, loop.input], y[0, loop.output], d) for loop in loops]
    moved, delayed = [loop.input for loop in loops], subject.feedthrough
    commands, outputs, sent = (
        np.empty(len(loops)),
        np.empty((steps, y.shape[1])),
        np.empty((steps, len(loops))),
    )
    for row, (model_due, controller_due) in enumerate(case["due"]):
        if model_due:
            k += 1
            applied[len(subject.inputs) :] = noise[row, len(loops) :]
            u[k] = applied
            advance(shaken.packed, u, y, k, k + 1, scratch)
        if controller_due:
            for i, loop in enumerate(loops):
                seen = float(np.float32(y[k, loop.output])) + case["fault"][row, i]
                commands[i] = running[i](case["setpoint"][row, i], seen, d)
            applied[moved] = commands + noise[row, : len(loops)]
        if model_due and not delayed:
            u[k] = applied
        outputs[row], sent[row] = y[k], commands
    return outputs, sent
