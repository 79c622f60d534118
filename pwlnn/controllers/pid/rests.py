"""Where loops must hold: the plant's points of rest, wherever the inputs that no loop moves were in the log."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.margins import frequencies
from pwlnn.models.equilibria import in_data, nearest_equilibrium
from pwlnn.models.levels import data_box, most_varied, sampled_levels
from pwlnn.models.loop import index_of
from pwlnn.models.model import Model, Unmodelled
from pwlnn.models.process import Processes
from pwlnn.signals.wiring import Range

STARTS = 100
"""Samples of the log, and as many points spread over the signals' ranges, near which a rest is looked for."""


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
