"""A bundle's graphs: their inputs and outputs, and how a state is laid out in one tensor."""

from itertools import count

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.models.model import Model
from pwlnn.numerics.network import Network
from pwlnn.numerics.step import given, joined
from pwlnn.targets.model_step import ModelStep, memory, network_step
from pwlnn.targets.mpc_graphs import mpc_graphs
from pwlnn.targets.onnx_printer import onnx_graph
from pwlnn.targets.single import Form
from pwlnn.targets.subject import Subject


def onnx_files(subject: Subject, *_: object) -> dict[str, bytes]:
    if subject.network:
        return {"model.onnx": network_graph(subject.network, bool(subject.classes))}
    files = model_graphs(subject.model) if subject.model else {}
    return files | (
        mpc_graphs(subject.mpc) if subject.mpc else controller_graphs(subject) if subject.loops else {}
    )


def empty_graph(width: int) -> bytes:
    """What a call costs when there is nothing to compute."""
    return onnx_graph("empty", [x := given("x", width)], y=x)


def network_graph(network: Network, probability: bool = False) -> bytes:
    x = given("x", network.center.size)
    return onnx_graph("network", [x], y=network_step(network, x, probability))


def model_graphs(model: Model) -> dict[str, bytes]:
    """The state is the step's `memory`, which starts with the last y, and then each input's past, newest first."""
    form, inputs, outputs = Form.of(model), len(model.inputs), len(model.outputs)
    state, column = given("state", len(resting_state(model, form))), count()
    u, y_prev, _ = ports = given("u", inputs), given("y_prev", outputs), state
    last = {name: state.columns([next(column) for _ in rest]) for name, rest in memory(model, form).items()}
    taps = joined([u, state])
    lines = [
        [i, *(inputs + next(column) for _ in range(depth - 1))] for i, depth in enumerate(form.input_depths)
    ]
    terms = [line[lag] for line, lags in zip(lines, model.lags.u, strict=True) for lag in lags]

    step, kept = (
        ModelStep(model, form, taps.columns(terms), y_prev, last),
        [i for line in lines for i in line[:-1]],
    )
    next_state = joined([step.state[name] for name in last] + [taps.columns(kept)] * bool(kept))
    return {
        "model.onnx": onnx_graph("model", ports, y=step.y, next_state=next_state),
        "local.onnx": onnx_graph("local", ports, **step.local()),
    }


def resting_state(model: Model, form: Form | None = None) -> Vector:
    """The state after a past at the middle of each signal's range."""
    form = form or Form.of(model)
    y, u = ([(one.low + one.high) / 2 for one in side] for side in (model.outputs, model.inputs))
    kept = [y[one] if isinstance(one, int) else one for rest in memory(model, form).values() for one in rest]
    return np.r_[kept, np.repeat(u, np.subtract(form.input_depths, 1))]


def controller_graphs(subject: Subject) -> dict[str, bytes]:
    """Each port has a column for each loop, and the state has each loop's fields in turn.

    While a state's `low` and `high` are equal, as after a reset, the exported limits hold; otherwise they do.
    That is how the real limits of an actuator get into a graph that was exported with assumed ones.
    """
    names, measured = subject.start, len(subject.measured)
    loops, size, d = len(subject.loops), len(names), [given("disturbance", measured)] * bool(measured)
    r, y, u = (given(name, loops) for name in ("setpoint", "measurement", "u"))
    state, commands, states = given("state", loops * size), [], []
    for i, loop in enumerate(subject.loops):
        last = dict(zip(names, state.parts()[i * size :], strict=False))
        own, (low, high) = last["low"] < last["high"], loop.controller.wiring.limits[0]
        limits = {"low": own.choose(last["low"], low), "high": own.choose(last["high"], high)}
        move = loop.step.move(r.parts()[i], y.parts()[i], last | limits, d[0].parts() if d else ())
        before = state.columns(range(i * size, (i + 1) * size)) if loops > 1 else state
        states.append(move.sound.choose(joined([*(last | move.state).values()]), before))
        commands.append(move.sound.choose(move.command, move.held))

    read = {f"d{j}": 2 * loops + j for j in range(measured)}
    start = [
        (read | {"u": i, "measurement": loops + i}).get(source or "")
        for i in range(loops)
        for source in names.values()
    ]
    return {
        "controller.onnx": onnx_graph(
            "controller", [r, y, *d, state], u=joined(commands), next_state=joined(states)
        ),
        "reset.onnx": onnx_graph("reset", [u, y, *d], state=joined([u, y, *d]).columns(start)),
    }
