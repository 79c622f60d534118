"""The estimate of an output that a network explains best."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.estimate import (
    FAR_CLAMP,
    NEAR_CLAMP,
    Equations,
    Estimate,
    clamp,
    deal,
    sensor_noise,
)
from pwlnn.identification.networks.challenge import BETTER, POOR, Candidate, Challenge
from pwlnn.identification.networks.search import NetworkSearch
from pwlnn.identification.networks.shape import Shape
from pwlnn.identification.networks.training import Trained, Trainer
from pwlnn.identification.options import Choices
from pwlnn.identification.plant_estimate import (
    equations,
    free_run_error,
    held_out_errors,
    likeliest_linear,
)
from pwlnn.identification.record import Record
from pwlnn.identification.selection import Selection
from pwlnn.identification.weights import Weights
from pwlnn.models.observer import Observer
from pwlnn.numerics.parallel import Progress, run_tasks

FIRST_POLES = 4
FEW_MOVES = 3.5
"""With fewer moves of any input, held-out blocks only repeat their neighbours."""


def network_estimate(
    selection: Selection,
    everything: Record,
    saturation: tuple[float, float],
    choices: Choices,
    closed: bool,
    needed: bool,
    progress: Progress,
) -> Estimate | None:
    """None if the selection's best plant stands. If a network is `needed`, the best is given whatever it scores."""
    plant = selection.best
    record = plant.likelihood.cleaned
    if not needed and (plant.plant[p.LAGS] < -1 or record.moves < FEW_MOVES):
        return None
    if (left := free_run_error(plant, choices)) > POOR:  # Its restarts only hide what it cannot explain.
        record = replace(plant.likelihood.events, restarts={}).cleaned(plant.record)
    soonest = np.nanmin([p.lag(plant.plant, index) for index in range(len(record.u))])
    search = NetworkSearch(record, choices, int(soonest >= 2 or (closed and soonest >= 1)), progress)
    everything = everything.thinned(choices.effort.rows) if len(everything) > len(record) else record
    linears = _linears(search, plant.plant, saturation, closed, left > POOR)
    challenge = Challenge(selection, search, everything, linears, closed, math.inf if needed else left)
    found = challenge.with_neurons() or challenge.judged(challenge.line)
    if found is None:
        return None
    candidate, weights, drawn = found
    ends = clamp(everything, saturation, NEAR_CLAMP if candidate.shape.neurons else FAR_CLAMP)
    return _estimate(selection, Equations(weights, *ends), drawn, candidate, choices)


def _estimate(
    selection: Selection, likeliest: Equations, draws: list[Weights], candidate: Candidate, choices: Choices
) -> Estimate:
    """With the disturbance that suits the free run of the `likeliest`."""
    record, shape, linear = (
        selection.best.likelihood.cleaned,
        candidate.shape,
        (likeliest, candidate.held_out),
    )
    trainer, folds = Trainer(record, shape), deal(selection.best.record, math.inf)
    disturbance = trainer.fit_disturbance(run := trainer.errors(likeliest.weights, candidate.run))
    trace, surprises = trainer.filtered(run, disturbance), np.zeros(len(record))
    surprises[trainer.rows], contributions = trace.surprises, np.zeros(record.u.shape[::-1])
    for index, part in enumerate(_effects(likeliest.weights, record, shape)):
        contributions[trainer.rows, index] = trainer.filtered(part[trainer.rows], disturbance).surprises
    if shape.neurons:
        plain = likeliest_linear(selection)
        linear = equations(plain, replace(choices, neurons=None)), held_out_errors(plain, folds)
    c0, c1 = trace.c
    dynamics = np.array([[1 - c0, 1 - c1, 1], [-c0, 1 - c1, 1], [0, 0, 1]])
    return Estimate(
        record,
        likeliest,
        draws,
        linear[0],
        Observer(np.zeros(1), 0.0, dynamics, trace.gains[-1, :3].copy()),
        sensor_noise(disturbance, record),
        folds,
        np.array([candidate.held_out, linear[1]]),
        surprises,
        contributions,
        selection.dispersion,
    )


def _effects(weights: Weights, record: Record, shape: Shape) -> Matrix:
    """What the free run loses if each input in turn stays at its first value."""
    held = np.eye(len(record.u) + 1, len(record.u), k=-1, dtype=bool)
    inputs = (np.where(mask, record.u[:, 0], record.u.T).copy() for mask in held)
    whole, *others = (weights.free_run(u, record.y[:1, None], shape.low, shape.high) for u in inputs)
    return whole - np.array(others)


def _linears(
    search: NetworkSearch, plant: Vector, saturation: tuple[float, float], closed: bool, poor: bool
) -> list[Trained]:
    """Linear models for neurons to start from, the best first: two lags of each signal, from the plant's dead times
    or sooner, since a nonlinearity can pass for dead time, and at once if the plant is `poor`; or more, if they pay."""
    record, choices = search.record, search.choices
    lags, ends = (
        [p.lag(plant, index) for index in range(len(record.u))],
        clamp(record, saturation, NEAR_CLAMP)[0],
    )

    def shape(poles: int, taps: int, sooner: float = 0.0) -> Shape:
        firsts = (int(max(lag - sooner, min(lag, 1))) if math.isfinite(lag) else None for lag in lags)
        u_lags = tuple(() if first is None else tuple(range(first, first + taps)) for first in firsts)
        return Shape(*choices.lags(tuple(range(1, poles + 1)), u_lags), *ends, activation=choices.activation)

    order, short = (
        max(p.order(plant), FIRST_POLES),
        {shape(2, 2): None, shape(2, 2, len(record) if poor else 1 / record.pace / 2): None},
    )
    shapes = list(short | {shape(FIRST_POLES, order): None})
    found = run_tasks(partial(search.linear, disturbed=closed), shapes, choices.jobs)
    linears = sorted(found[: len(short)], key=lambda one: one.error)
    # Spare poles can follow a drift from a fitted start, if they hardly decay.
    stable = np.abs(np.roots([-1, *found[-1].weights.bypass[1 : 1 + len(shapes[-1].y_lags)]])).max(
        initial=0
    ) < 1 - 4 / len(record)
    return found[-1:] if stable and found[-1].error < BETTER**2 * linears[0].error else linears
