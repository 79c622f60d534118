"""Where loops must hold: the plant's points of rest, wherever the inputs that no loop moves were in the log."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.margins import frequencies
from pwlnn.controllers.pid.operating_range import mean_processes
from pwlnn.errors import TuningError
from pwlnn.models.arx import summed
from pwlnn.models.equilibria import in_data, nearest_equilibrium
from pwlnn.models.levels import data_box, most_varied, sampled_levels
from pwlnn.models.local import describe_levels
from pwlnn.models.loop import Loop, index_of
from pwlnn.models.model import Model, Unmodelled
from pwlnn.models.process import Processes
from pwlnn.models.spread import mean_tangents
from pwlnn.signals.wiring import Range

STARTS = 100
"""Samples of the log, and as many points spread over the signals' ranges, near which a rest is looked for."""
STRAY_RESTS = 0.05
"""Up to this share of the points of rest may have the wrong sign: a fit has its ripples."""
SHIFT = 0.15
"""An unmeasured load may move the actuator by this share of its range. If it enters before the actuator's curve, gains
that follow the actuator are off by as much, so they must hold there too, with a looser bound."""
ABRUPT, ALIKE = 2.0, 1.3
"""Ratios of gains: one that a loop should not meet unawares, and one that it hardly notices."""


def rest_points(
    model: Model, sources: Sequence[int], targets: Sequence[int], setpoints: Sequence[Range | None],
    limits: Sequence[Range], hold: Mapping[str, float],
) -> Matrix:  # fmt: skip
    """Levels within the data at which the `targets` are within their set points, and the `sources` their limits."""
    outputs, (origin, span), samples = len(model.outputs), data_box(model), sampled_levels(model)
    fixed = {outputs + index_of(model.inputs, name, "input"): value for name, value in hold.items()}
    low, high, drives = origin.copy(), origin + span, outputs + np.array(sources)
    for place, ends in zip([*targets, *drives], [*setpoints, *limits], strict=True):
        low[place], high[place] = np.clip(ends or (-np.inf, np.inf), low[place], high[place])
    others = np.setdiff1d(np.arange(outputs, len(span)), drives)

    # Where a signal is at an end of its range, the plant is often at its strongest.
    shares = np.random.default_rng(0).uniform(-0.15, 1.15, (STARTS, len(span))).clip(0, 1)
    corners = np.array(list(islice(product((0.0, 1.0), repeat=len(span)), STARTS // 3)))
    extremes = np.r_[samples.argmin(axis=0), samples.argmax(axis=0)]
    logged = samples[np.r_[extremes, np.linspace(0, len(samples) - 1, STARTS).astype(int)]]
    starts = np.vstack([logged.clip(low, high), low + np.vstack([corners, shares]) * (high - low)])
    # The first search keeps the set points, and the second comes near the ends of the actuators' ranges.
    levels = np.vstack(
        [
            nearest_equilibrium(model, model.equation, fixed, starts, kept)
            for kept in ([*others, *targets], list(others))
        ]
    )
    slack = np.where(np.isin(np.arange(len(span)), list(fixed)), np.inf, 1e-6 * span)
    within = np.all((levels >= low - slack) & (levels <= high + slack), axis=1)
    free = np.all((levels[:, :outputs] > model.equation.low) & (levels[:, :outputs] < model.equation.high), 1)
    return levels[within & free & in_data(model, levels)]


def rests_elsewhere(
    loop: Loop, sign: float, setpoints: Range, limits: Range, hold: Mapping[str, float]
) -> Matrix:
    """Where else the loop can rest, if there are inputs that it does not move and that are not held."""
    model = loop.model
    if len(loop.held) == len(hold):
        return np.zeros((0, len(model.outputs) + len(model.inputs)))
    levels = rest_points(model, [loop.input], [loop.output], [setpoints], [limits], hold)
    signs = mean_processes(loop, levels).direction if len(levels) else np.zeros(0)
    if np.sum(signs == -sign) > STRAY_RESTS * len(signs):
        outputs = len(model.outputs)
        where = describe_levels(
            model, {outputs + i: levels[signs == -sign, outputs + i].mean() for i in loop.held}
        )
        raise TuningError(
            f"The gain from {loop.actuator.name} to {loop.sensor.name} changes sign with the other inputs, around "
            f"{where}. No PID suits both. If they stay on one side, say where with `hold=`."
        )
    return levels[signs == sign]


def rests_under_load(loop: Loop, sign: float, levels: Matrix, limits: Range) -> Matrix:
    """The `levels` with the actuator shifted, if a load could so push it over a sharp bend of its own curve.

    Heating and cooling meet at such a bend, and which of them holds a set point depends on the weather.
    """
    model, actuator, shifts = loop.model, loop.actuator, np.array([0.0, -1.0, -0.5, 0.5, 1.0])[:, None]
    moved = np.tile(levels[::2], (len(shifts), 1, 1))
    ends = np.clip(limits, actuator.low, actuator.high)
    moved[..., loop.drive] = (moved[..., loop.drive] + shifts * SHIFT * (actuator.high - actuator.low)).clip(
        *ends
    )

    def strength(levels: Matrix) -> Matrix:
        coefficients = mean_tangents(model, model.equation, levels.reshape(-1, levels.shape[-1]))
        return np.abs(summed(model.lags, coefficients)[:, loop.output, loop.drive]).reshape(len(shifts), -1)

    strengths, mirrored = strength(moved), moved.copy()
    mirrored[..., loop.output] = moved[:, ::-1, loop.output]
    # A gain that also depends on the output is no curve of the actuator's.
    if not (strengths > ABRUPT * strengths[0]).any() or (strength(mirrored) > ALIKE * strengths).any():
        return levels[:0]
    found = np.vstack(list(moved[1:]))
    return found[mean_processes(loop, found).direction == sign]


def measured_inputs(model: Model) -> list[int]:
    return [i for i, signal in enumerate(model.inputs) if signal.role == "disturbance"]


def places_of(model: Model, source: int, target: int, levels: Matrix) -> Matrix:
    """Rows of `levels` x one loop x what that can be scheduled on: its output, its input, and each disturbance."""
    return levels[:, None, [target, *(len(model.outputs) + i for i in (source, *measured_inputs(model)))]]


def blur_of(model: Model, sources: Sequence[int], targets: Sequence[int]) -> Callable[[Vector], Matrix]:
    """At any frequencies, the shares of the response that may be unmodelled, as outputs x inputs x frequencies."""
    return partial(_blur, model.unmodelled, sources, targets)


def _blur(missed: Unmodelled | None, sources: Sequence[int], targets: Sequence[int], omega: Vector) -> Matrix:
    return np.array([[missed.at(omega, o, i) if missed else 0 * omega for i in sources] for o in targets])


def varied_rows(model: Model, processes: Processes, levels: Matrix, places: Any, count: int) -> list[int]:
    """The most central of the `levels`, and then those that differ most in their responses and their `places`."""
    response = processes.response(frequencies(processes, 12)[:-2]).reshape(len(levels), 10, -1)
    response = response / (np.median(np.abs(response), axis=0).max(axis=1, keepdims=True) + 1e-300)
    shares = [(place - place.min()) / (np.ptp(place) or 1.0) / 2 for place in places]
    features = np.column_stack([*np.hstack([response.real, response.imag]).swapaxes(0, 1), *shares])
    order = np.argsort(np.abs((levels - np.median(levels, axis=0)) / data_box(model)[1]).sum(axis=1))
    return order[most_varied(features[order], count)].tolist()
