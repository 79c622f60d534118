"""The estimate of an output that one of the `parameters`' plants explains."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from pwlnn.arrays import Indices, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.estimate import (
    FAR_CLAMP,
    FOLDS,
    NEAR_CLAMP,
    Equations,
    Estimate,
    clamp,
    deal,
    sensor_noise,
)
from pwlnn.identification.likelihood import Fit, Likelihood
from pwlnn.identification.options import Choices
from pwlnn.identification.output_curves import resting_models
from pwlnn.identification.posterior import draw_plants
from pwlnn.identification.record import Record
from pwlnn.identification.ridges import weights_of
from pwlnn.identification.selection import FINISH, GLANCE, Selection
from pwlnn.identification.weights import SAMPLE, Weights
from pwlnn.models.observer import Observer
from pwlnn.numerics.activations import activation_named

TRIM = 0.05
"""The usual load leaves out this share of the estimates at each end: the first few are wild."""


def plant_estimate(selection: Selection, choices: Choices) -> Estimate:
    best, linear = selection.best, likeliest_linear(selection)
    record, likeliest = best.record, equations(best, choices)
    draws, sliding = plant_draws(selection, choices)
    folds = deal(record, math.inf if is_stable(best.plant) else 1 / record.pace / 4)
    ours = held_out_errors(best, folds)
    return Estimate(
        record,
        likeliest,
        draws,
        equations(linear, replace(choices, neurons=None)),
        _observer(best),
        sensor_noise(best.plant, record),
        folds,
        np.array([ours, ours if linear is best else held_out_errors(linear, folds)]),
        best.trace.surprises,
        best.contributions,
        selection.dispersion,
        sliding,
        best.plant,
    )


def plant_draws(selection: Selection, choices: Choices) -> tuple[list[Weights], float]:
    """Each under the load that keeps it beside the likeliest, and the speed from which all with friction slide."""
    best, record = selection.best, selection.best.record
    likeliest, y = equations(best, choices).weights, _outputs(best, best.trace.states[:, 0])
    ours = np.mean(likeliest(likeliest.regressors(record, y)))

    def beside(plant: Vector) -> Weights:
        if p.follows_output(plant):
            linear = weights_of(p.straightened(plant), record, activation_named(choices.activation))
            z = np.interp(y, *p.output_curve(plant, record))
            load = np.mean(z[:: 1 + len(z) // SAMPLE] - linear(linear.regressors(record, z)))
            return _loaded(plant, record, choices.activation)(float(load))
        weights = _loaded(plant, record, choices.activation)(0.0)
        return weights.shifted(float(ours - np.mean(weights(weights.regressors(record, y)))))

    plants = draw_plants(selection, np.random.default_rng(choices.seed))
    speeds = [p.friction(plant, p.scales(plant, record))[1] for plant in (best.plant, *plants)]
    return list(map(beside, plants)), float(np.nan_to_num(speeds).max())


def _loaded(plant: Vector, record: Record, name: str, neurons: int | None = None) -> Callable[..., Weights]:
    """The plant's equation under any load. Chords also take the `errors` that they are to keep small."""
    activation = activation_named(name)
    if not p.follows_output(plant):
        weights = weights_of(plant, record, activation, neurons)
        return lambda load, errors=None: weights.shifted(load)
    linear = weights_of(p.straightened(plant), record, activation)
    curve = resting_models(plant, record, linear)
    return lambda load, errors=None: curve(load).network(neurons, activation, errors) or linear.shifted(load)


def _outputs(fit: Fit, z: Vector) -> Vector:
    """y without disturbances."""
    return np.interp(z, *p.output_curve(fit.plant, fit.record)[::-1]) if p.follows_output(fit.plant) else z


def _straightened(plant: Vector) -> Vector:
    plant = p.straightened(plant)
    plant[[p.FLOOR, p.CEILING]] = p.paths(plant)[:, p.BACKLASH] = np.nan
    return plant


def is_stable(plant: Vector) -> bool:
    """Whether it settles within the length of its record."""
    return not plant[p.INTEGRATORS] and not plant[p.LAGS] < 1


def likeliest_linear(selection: Selection) -> Fit:
    """A search that began from a nonlinear plant may have tried none."""
    for fit in selection.fits:
        if np.array_equal(_straightened(fit.plant), fit.plant, equal_nan=True):
            return fit
    return selection.best.likelihood.fit(_straightened(selection.best.plant), FINISH)


def equations(fit: Fit, choices: Choices) -> Equations:
    """The fit's weights under its usual load."""
    return _equations(fit, choices.activation, choices.neurons)


@lru_cache(maxsize=4)
def _equations(fit: Fit, activation: str, neurons: int | None) -> Equations:
    record, plant, rows = fit.record, fit.plant, fit.trace.states
    loads, drift = rows[:, -2], np.median(record.y - _outputs(fit, rows[:, 0]))
    load = float(loads.clip(*np.quantile(loads, [TRIM, 1 - TRIM])).mean() + fit.trace.c[0] * drift)
    under = _loaded(plant, record, activation, neurons)
    bounded = np.isnan(plant[p.BENDS]) and not (plant[p.LAGS] < 0 or p.follows_output(plant))
    ends, saturates = clamp(record, plant[[p.FLOOR, p.CEILING]], FAR_CLAMP if bounded else NEAR_CLAMP)
    if plant[p.INTEGRATORS] < 2 and not plant[p.LAGS] < 0:
        load = _balanced(under, load, fit, ends)
    weights = under(load, lambda weights: record.y - np.concatenate(_free_runs(weights, fit, ends)))
    return Equations(weights, ends, saturates)


def free_run_error(fit: Fit, choices: Choices) -> float:
    """The root mean square."""
    found = equations(fit, replace(choices, neurons=None))
    errors = fit.record.y - np.concatenate(_free_runs(found.weights, fit, found.clamp))
    return math.sqrt(np.mean(errors[fit.record.known] ** 2))


def _free_runs(weights: Weights, fit: Fit, ends: tuple[float, float]) -> list[Vector]:
    """Each piece's, from the filter's state once that has seen a few rows."""
    record, runs = fit.likelihood.cleaned, []
    for rows in record.pieces:
        head = min(
            max(int(weights.terms[:, 1].max()) + 1, math.ceil(1 / record.pace / 4)), rows.stop - rows.start
        )
        start, state = record.y[rows][:head].copy(), fit.trace.states[rows.start + head - 1]
        speeds = np.append(1.0, p.speed(fit.plant, state[:1].clip(*record.span)).repeat(len(state) - 3))
        past = _outputs(fit, _past(state[:-2] * speeds)[:head])
        start[head - len(past) :] = past[::-1]
        runs.append(weights.free_run(record.u[:, rows].T.copy(), start[:, None], *ends))
    return runs


def _past(differences: Vector) -> Vector:
    """The present and past values of a signal with these differences, the newest first."""
    count = len(differences)
    return np.array([[(-1) ** j * math.comb(i, j) for j in range(count)] for i in range(count)]) @ differences


def _balanced(under: Callable[[float], Weights], load: float, fit: Fit, ends: tuple[float, float]) -> float:
    """The constant load that suits the free run best, by a step of Gauss and Newton."""
    step = p.scales(fit.plant, fit.record)[-1] / 1000
    runs, moved = (_free_runs(under(load + more), fit, ends) for more in (0.0, step))
    # An integrator's level is as free as its start is.
    move = np.concatenate(
        [b - a - np.mean(b - a) * fit.plant[p.INTEGRATORS] for a, b in zip(runs, moved, strict=True)]
    )
    error = fit.record.y - np.concatenate(runs)
    return load + step * float(move @ error / (move @ move + 1e-300))


def held_out_errors(fit: Fit, folds: Indices) -> Vector:
    """The errors in each block, of the plant as it is fitted and filtered without the measurements of that fold."""
    errors = np.full(len(folds), np.nan)
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds == fold)
        errors[rows] = fit.likelihood.unscored(rows).fit(fit.plant, GLANCE // 2).trace.errors[rows]
    return np.where(fit.record.known, errors, np.nan)


def _observer(fit: Fit) -> Observer:
    """The gains that the filter settles at when every row is measured, the plant slides, and the load wanders as
    much as its steps and its random walk did together."""
    record, plant = fit.record, fit.plant.copy()
    if steps := sum(fit.likelihood.events.steps.values()):
        plant[p.LOAD] = math.log(np.nan_to_num(np.exp(2 * plant[p.LOAD])) + steps / len(record)) / 2
    plant[[p.FRICTION, p.STIFFNESS, p.DRAG, p.DRAG + 1]] = np.nan
    clean = replace(record, blur=0 * record.blur, edges=record.edges[[0, -1]])
    trace = Likelihood(clean).trace(plant)
    gains = trace.gains[-1]
    return Observer(_past(gains[:-2]), float(gains[-2]), np.array([[trace.kept]]), gains[-1:].copy())
