"""Whether a network explains an output better than the `parameters`' plants do, and its estimate if so."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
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
from pwlnn.identification.likelihood import Evidence, Fit
from pwlnn.identification.networks.committee import DISAGREEMENT, committee
from pwlnn.identification.networks.sandwich import SandwichFit
from pwlnn.identification.networks.search import NetworkSearch
from pwlnn.identification.networks.shape import Shape
from pwlnn.identification.networks.training import Trained, Trainer
from pwlnn.identification.options import Choices
from pwlnn.identification.plant_estimate import (
    equations,
    free_run_error,
    held_out_errors,
    likeliest_linear,
    plant_draws,
)
from pwlnn.identification.record import MANY_MOVES, Record
from pwlnn.identification.selection import Selection
from pwlnn.identification.weights import Weights
from pwlnn.models.observer import Observer
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.parallel import Progress, run_tasks

BUDGET, BUDGET_PER_ROW, SEARCH_SHARE = 4e9, 2e6, 0.5
"""The multiplications for one output at an effort of 1, and the share that choosing its shape may take."""
PROMISING, BETTER = 1.1, 0.8
"""A network's held-out error over the best plant's: for a first, small one to be worth growing, and for it to win."""
FIRST_POLES, NEARLY = 4, 0.05
POOR = 0.2
"""Beside a plant that leaves this share of the output, a network always gets its chance."""
BROADBAND = 150.0
"""So it does under so many moves, where it cannot learn a drift, and a first one is held back by its few lags."""
NOISE_ALONE = 1.5
FEW_MOVES = 3.5
"""With fewer moves of any input, held-out blocks only repeat their neighbours."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A network as the search left it, with its errors in `held_out` blocks.

    `finish` is worth its time only if it wins. It gives the final weights, their draws, and how far those stray.
    """

    shape: Shape
    weights: Weights
    evidence: Evidence
    held_out: Vector
    finish: Callable[[], tuple[Weights, list[Weights], float]]


def network_estimate(
    selection: Selection,
    everything: Record,
    saturation: tuple[float, float],
    choices: Choices,
    closed: bool,
    needed: bool,
    progress: Progress,
) -> Estimate | None:
    """None if the selection's best plant stands. If a network is `needed`, the best is given whatever it scores.

    The disturbances of a plant can also take up a nonlinearity that it lacks, at little cost in likelihood from one
    sample to the next. So a network also wins if it gains more on whole held-out blocks than it loses in the
    criterion. Not in a `closed` loop, where the input gives their disturbances away, nor after a few moves, which
    a network can learn by heart, drift and all.
    """
    plant = selection.best
    record, folds = plant.likelihood.cleaned, deal(plant.record, math.inf)
    if not needed and (choices.neurons == 0 or plant.plant[p.LAGS] < -1 or record.moves < FEW_MOVES):
        return None
    if (left := free_run_error(plant, choices)) > POOR:  # Its restarts only hide what it cannot explain.
        record = replace(plant.likelihood.events, restarts={}).cleaned(plant.record)
    soonest = np.nanmin([p.lag(plant.plant, index) for index in range(len(record.u))])
    search = NetworkSearch(record, choices, int(soonest >= 2 or (closed and soonest >= 1)), progress)
    own, richer, sooner = _shapes(record, plant.plant, choices, saturation)
    shapes = list(dict.fromkeys((own, sooner, richer)))
    linears = run_tasks(partial(search.linear, disturbed=closed), shapes, choices.jobs)
    if richer not in (own, sooner):
        longer = linears.pop()
        linears = [longer] if longer.error < BETTER**2 * min(one.error for one in linears) else linears
    linears.sort(key=lambda one: one.error)
    seed = linear = linears[0]
    if choices.neurons != 0:
        seed = search.with_neurons(linear)
    if not (needed or _gains(seed, linear)):
        return None
    to_beat = math.inf if needed else left
    if not needed and record.moves < BROADBAND:
        to_beat = min(_rms(held_out_errors(plant, folds)), left)
        if (
            to_beat < POOR
            and _rms(_held_out(search, folds, partial(search.errors, seed))) > PROMISING * to_beat
        ):
            return None

    seed = seed if choices.neurons == 0 else search.seed(linears, seed)
    wider = search
    if len(everything) > len(record):
        everything = everything.thinned(choices.effort.rows)
        wider = replace(search, record=everything.thinned(choices.effort.search_rows))
        seed = wider.settled(seed)
    else:
        everything = record
    free = not (closed or choices.fixes_lags or choices.neurons is not None)
    candidate = _sandwich(search, wider, everything, seed, folds) if free else None
    candidate = _network(search, wider, everything, seed, linears, folds, candidate)
    if candidate is None:
        return None
    lead = math.inf if needed else _lead(candidate, plant, selection.dispersion)

    tells = not (closed or _is_switched(record)) and record.moves >= MANY_MOVES

    def wins(strays: float) -> bool:
        share = math.hypot(_rms(candidate.held_out), DISAGREEMENT * strays) / to_beat
        return lead > 0 or (tells and share < BETTER and lead > 2 * len(record) * math.log(share))

    if not wins(0.0):
        return None
    weights, drawn, strays = candidate.finish()
    if not wins(strays):
        return None
    ends = clamp(everything, saturation, NEAR_CLAMP if candidate.shape.neurons else FAR_CLAMP)
    found = _estimate(selection, Equations(weights, *ends), drawn, candidate, choices)
    if record.moves < MANY_MOVES and not needed:
        # Its slopes between so few moves are a guess.
        found.draws[1::2] = plant_draws(selection, choices)[0][1::2]
    return found


def _sandwich(
    search: NetworkSearch, wider: NetworkSearch, everything: Record, seed: Trained, folds: Indices
) -> Candidate | None:
    """One that grows from a first that beats the `seed`, unless that leaves little but noise."""
    record, choices, activation = search.record, search.choices, activation_named(search.choices.activation)
    if record.moves < BROADBAND or _is_noise(seed.evidence, wider.record) or activation.linear_piece is None:
        return None
    early = math.ceil(1 / record.pace)
    firsts = {i: max(lags[0] - early, search.earliest) for i, lags in enumerate(seed.shape.u_lags) if lags}
    first = SandwichFit.first(record, firsts)
    if first is None or not first.evidence.deviance / len(record) < seed.evidence.deviance / len(
        wider.record
    ):
        return None
    search.progress("a filter, a curve and a filter")
    fit = SandwichFit.of(wider.record, first.sandwich).grown(choices)
    shape = fit.sandwich.shape(seed.shape)

    def finish() -> tuple[Weights, list[Weights], float]:
        final = SandwichFit.of(everything, fit.sandwich)
        each = (final.sandwich, *final.draws(np.random.default_rng(choices.seed)))
        weights, *drawn = (one.weights(shape, activation) for one in each)
        return weights, drawn, 0.0

    held_out = _held_out(search, folds, fit.errors)
    return Candidate(shape, fit.sandwich.weights(shape, activation), fit.evidence, held_out, finish)


def _network(
    search: NetworkSearch,
    wider: NetworkSearch,
    everything: Record,
    seed: Trained,
    linears: list[Trained],
    folds: Indices,
    rival: Candidate | None,
) -> Candidate | None:
    """The network that grows from the `seed`, or the `rival` if that stays ahead of it for a while."""
    budget = search.choices.effort.work * (BUDGET + BUDGET_PER_ROW * len(everything))
    if rival:
        if _is_noise(rival.evidence, wider.record):
            return rival
        seed = wider.climb(seed, SEARCH_SHARE * budget / 4)
        if not seed.evidence.criterion() < rival.evidence.criterion():
            return rival
    chosen = wider.climb(seed, SEARCH_SHARE * budget)
    if not math.isfinite(chosen.evidence.deviance):
        return None
    linear = min(linears, key=lambda one: abs(one.shape.terms[-1, 1] - chosen.shape.terms[-1, 1]))
    finish = partial(committee, wider, chosen, linear, everything, (1 - SEARCH_SHARE) * budget)
    held_out = _held_out(search, folds, partial(search.errors, chosen))
    return Candidate(chosen.shape, chosen.weights, chosen.evidence, held_out, finish)


def _estimate(
    selection: Selection, likeliest: Equations, draws: list[Weights], candidate: Candidate, choices: Choices
) -> Estimate:
    """With the disturbance that suits the free run of the `likeliest`."""
    record, shape, linear = selection.best.likelihood.cleaned, candidate.shape, likeliest_linear(selection)
    trainer, folds = Trainer(record, shape), deal(selection.best.record, math.inf)
    disturbance = trainer.fit_disturbance(run := trainer.errors(likeliest.weights))
    trace, surprises = trainer.filtered(run, disturbance), np.zeros(len(record))
    surprises[trainer.rows], contributions = trace.surprises, np.zeros(record.u.shape[::-1])
    for index, part in enumerate(_effects(likeliest.weights, record, shape)):
        contributions[trainer.rows, index] = trainer.filtered(part[trainer.rows], disturbance).surprises
    c0, c1 = trace.c
    dynamics = np.array([[1 - c0, 1 - c1, 1], [-c0, 1 - c1, 1], [0, 0, 1]])
    return Estimate(
        record,
        likeliest,
        draws,
        equations(linear, replace(choices, neurons=None)),
        Observer(np.zeros(1), 0.0, dynamics, trace.gains[-1, :3].copy()),
        sensor_noise(disturbance, record),
        folds,
        np.array([candidate.held_out, held_out_errors(linear, folds)]),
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


def _is_switched(record: Record) -> bool:
    """Whether an input is nearly always on or off, as under a thermostat."""
    low, high = record.input_facts[:, :2, None].swapaxes(0, 1)
    between = np.minimum(record.u - low, high - record.u) > NEARLY * (high - low)
    return bool(between.mean(axis=1).min() < NEARLY)


def _is_noise(evidence: Evidence, record: Record) -> bool:
    """Whether a free run's errors are hardly more than the sensor's."""
    return evidence.deviance < 2 * len(record) * math.log(NOISE_ALONE * record.noise)


def _rms(errors: Vector) -> float:
    return math.sqrt(np.nanmean(errors**2))


def _lead(network: Candidate, plant: Fit, dispersion: float) -> float:
    """By how much the criterion favours `network`, with a disturbance fitted to it, on the rows that it runs over."""
    trainer, own = Trainer(plant.likelihood.cleaned, network.shape), network.evidence
    errors = trainer.errors(network.weights)
    deviance = trainer.filtered(errors, trainer.fit_disturbance(errors)).deviances.sum()
    deviance += plant.evidence.deviance - plant.trace.deviances[trainer.rows].sum()
    tempered = replace(own, deviance=deviance, gains=own.gains * dispersion / max(own.dispersion, dispersion))
    return plant.evidence.criterion(dispersion) - tempered.criterion(dispersion)


def _gains(network: Trained, linear: Trained) -> bool:
    """Whether neurons would lower the errors on new data too, by Takeuchi's estimate."""
    own = network.evidence
    return bool(
        linear.evidence.deviance - own.deviance
        > 2 * own.dispersion * np.sum(own.gains / (own.gains + own.dispersion))
    )


def _shapes(record: Record, plant: Vector, choices: Choices, saturation: tuple[float, float]) -> list[Shape]:
    """Two lags of each signal from the plant's dead times; more, if it has more poles; and two that come sooner,
    since a nonlinearity can pass for dead time."""
    lags, ends = (
        [p.lag(plant, index) for index in range(len(record.u))],
        clamp(record, saturation, NEAR_CLAMP)[0],
    )

    def shape(poles: int, taps: int, sooner: float = 0.0) -> Shape:
        firsts = (int(max(lag - sooner, min(lag, 1))) if math.isfinite(lag) else None for lag in lags)
        u_lags = tuple(() if first is None else tuple(range(first, first + taps)) for first in firsts)
        return Shape(*choices.lags(tuple(range(1, poles + 1)), u_lags), *ends, activation=choices.activation)

    order = max(p.order(plant), 2)
    return [shape(2, 2), shape(min(order, FIRST_POLES), max(order, 2)), shape(2, 2, 1 / record.pace / 2)]


def _held_out(search: NetworkSearch, folds: Indices, errors: Callable[[Record], Vector]) -> Vector:
    """The `errors` in each block, on the record without the measurements of that fold."""
    records = [search.record.without(np.flatnonzero(folds == fold)) for fold in range(FOLDS)]
    each = np.array(run_tasks(errors, records, search.choices.jobs))
    return np.where((folds >= 0) & search.record.known, each[folds, np.arange(len(folds))], np.nan)
