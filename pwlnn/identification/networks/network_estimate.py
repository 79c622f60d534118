"""Whether a network explains an output better than the `parameters`' plants do, and its estimate if so."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from pwlnn.arrays import Matrix, Vector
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
from pwlnn.identification.misfit import CHANCE, RINGING, Misfit
from pwlnn.identification.networks.committee import DISAGREEMENT, committee
from pwlnn.identification.networks.modes import TAPS, Modes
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
NOISE_ALONE, FAR_AHEAD = 1.5, 0.4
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
    run: Vector | None = None
    """Its free run on the record, where a start from noisy outputs could not find that."""


Winner: TypeAlias = tuple[Candidate, Weights, list[Weights]]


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
    challenge = _Challenge(selection, search, everything, linears, closed, math.inf if needed else left)
    found = challenge.with_neurons() or challenge.judged(challenge.line)
    if found is None:
        return None
    candidate, weights, drawn = found
    ends = clamp(everything, saturation, NEAR_CLAMP if candidate.shape.neurons else FAR_CLAMP)
    return _estimate(selection, Equations(weights, *ends), drawn, candidate, choices)


@dataclass(frozen=True, eq=False)
class _Challenge:
    """Networks that grow from the `linears`, against the best plant, whose free run has `left` that much.

    The disturbances of a plant can take up what it lacks, at little cost in likelihood from one sample to the
    next. So a network also wins if it gains more on whole held-out blocks than it loses in the criterion. Not in
    a `closed` loop, where the input gives their disturbances away, nor after a few moves, which a network
    can learn by heart, drift and all. Against an infinite error, any network wins.
    """

    selection: Selection
    search: NetworkSearch
    everything: Record
    linears: list[Trained]
    closed: bool
    left: float

    def with_neurons(self) -> Winner | None:
        search, linear = self.search, self.linears[0]
        if search.choices.neurons == 0:
            return None
        firsts = run_tasks(
            search.with_neurons, self.linears[: None if self.left > POOR else 1], search.choices.jobs
        )
        first = min(firsts, key=lambda one: one.evidence.deviance)
        if not (search.choices.neurons or (_gains(first, linear) and self._is_promising(first))):
            return None
        seed = self._widened(search.seed(self.linears, firsts))
        candidate = self._network(seed, self._sandwich(seed))
        if candidate and (line := self._rival(first)) and not _rms(candidate.held_out) < _rms(line.held_out):
            return None
        return self.judged(candidate)

    @cached_property
    def line(self) -> Candidate | None:
        """The best linear model, if one is asked for or the plant leaves room for one."""
        linear, record, plant = self.linears[0], self.search.record, self.selection.best
        if math.isinf(self.left):
            return (
                None if self.search.choices.neurons else self._candidate(self._widened(linear), linear, 0.0)
            )
        room = self.left > min(NOISE_ALONE * self._innovation, POOR)
        if self.closed or not room or record.moves < MANY_MOVES:
            return None
        firsts = {
            i: max(lags[0] + 2 - TAPS, min(lags[0], 1)) for i, lags in enumerate(linear.shape.u_lags) if lags
        }
        misfits = (
            Misfit.of(plant.trace.surprises, part.copy(), record.pace, RINGING)
            for part in plant.contributions.T
        )
        rings = self.left > POOR or max(misfit.significance.max() for misfit in misfits) > CHANCE
        modes, most = Modes.grown(record, firsts) if rings else None, (BETTER * self.left) ** 2
        if not (modes and modes.order and modes.cost / len(record) < min(most, BETTER**2 * linear.error)):
            return self._candidate(self._widened(linear), linear, 0.0) if linear.error < most else None
        shape, random = modes.shape(linear.shape), np.random.default_rng(self.search.choices.seed)
        weights, held_out = modes.weights(shape), self._held_out(modes.errors)
        return Candidate(
            shape,
            weights,
            modes.evidence,
            held_out,
            lambda: (weights, modes.draws(shape, random), 0.0),
            modes.run,
        )

    def _rival(self, first: Trained) -> Candidate | None:
        """The linear model that neurons must beat, unless the `first` of them are far ahead of a plain one."""
        return None if first.error < FAR_AHEAD**2 * self.linears[0].error else self.line

    def _is_promising(self, first: Trained) -> bool:
        if (line := self._rival(first)) and line.evidence.deviance < first.evidence.deviance:
            return False
        if self.search.record.moves >= BROADBAND or self._to_beat >= POOR:
            return True
        return _rms(self._held_out(partial(self.search.errors, first))) < PROMISING * self._to_beat

    def judged(self, candidate: Candidate | None) -> Winner | None:
        if candidate is None:
            return None
        lead = (
            math.inf
            if math.isinf(self.left)
            else _lead(candidate, self.selection.best, self.selection.dispersion)
        )

        record = self.search.record
        tells = record.moves >= MANY_MOVES and not (self.closed or _is_switched_by_output(record))

        def wins(strays: float) -> bool:
            if lead > 0:
                return True
            share = math.hypot(_rms(candidate.held_out), DISAGREEMENT * strays) / self._to_beat
            return tells and share < BETTER and lead > 2 * len(record) * math.log(share)

        if not wins(0.0):
            return None
        weights, drawn, strays = candidate.finish()
        # Its slopes between few moves are a guess, and a fair plant with the better criterion may know what rings.
        if math.isfinite(self.left) and (record.moves < MANY_MOVES or (lead < 0 and self.left < POOR)):
            drawn[1::2] = plant_draws(self.selection, self.search.choices)[0][1::2]
        return (candidate, weights, drawn) if wins(strays) else None

    def _sandwich(self, seed: Trained) -> Candidate | None:
        """One that grows from a first that beats the `seed`, unless that leaves little but noise."""
        record, choices, wider = self.search.record, self.search.choices, self._wider.record
        activation = activation_named(choices.activation)
        free = not (self.closed or choices.fixes_lags or choices.neurons or activation.linear_piece is None)
        if not free or record.moves < BROADBAND or self._is_noise(seed.evidence, wider):
            return None
        early = math.ceil(1 / record.pace)
        firsts = {
            i: max(lags[0] - early, self.search.earliest) for i, lags in enumerate(seed.shape.u_lags) if lags
        }
        first = SandwichFit.first(record, firsts)
        if first is None or not first.evidence.deviance / len(record) < seed.evidence.deviance / len(wider):
            return None
        self.search.progress("a filter, a curve and a filter")
        fit = SandwichFit.of(wider, first.sandwich).grown(choices)
        shape = fit.sandwich.shape(seed.shape)

        def finish() -> tuple[Weights, list[Weights], float]:
            final = SandwichFit.of(self.everything, fit.sandwich)
            each = (final.sandwich, *final.draws(np.random.default_rng(choices.seed)))
            weights, *drawn = (one.weights(shape, activation) for one in each)
            return weights, drawn, 0.0

        weights = fit.sandwich.weights(shape, activation)
        return Candidate(shape, weights, fit.evidence, self._held_out(fit.errors), finish)

    def _network(self, seed: Trained, rival: Candidate | None) -> Candidate | None:
        """The network that grows from the `seed`, or the `rival` if that stays ahead of it for a while."""
        budget = self.search.choices.effort.work * (BUDGET + BUDGET_PER_ROW * len(self.everything))
        if rival:
            if self._is_noise(rival.evidence, self._wider.record):
                return rival
            seed = self._wider.climb(seed, SEARCH_SHARE * budget / 4)
            if not seed.evidence.criterion() < rival.evidence.criterion():
                return rival
        chosen = self._wider.climb(seed, SEARCH_SHARE * budget)
        linear = min(self.linears, key=lambda one: abs(one.shape.terms[-1, 1] - chosen.shape.terms[-1, 1]))
        return self._candidate(chosen, linear, (1 - SEARCH_SHARE) * budget)

    def _candidate(self, chosen: Trained, linear: Trained, budget: float) -> Candidate | None:
        if not math.isfinite(chosen.evidence.deviance):
            return None
        finish = partial(committee, self._wider, chosen, linear, self.everything, budget)
        held_out = self._held_out(partial(self.search.errors, chosen))
        return Candidate(chosen.shape, chosen.weights, chosen.evidence, held_out, finish)

    def _is_noise(self, evidence: Evidence, record: Record) -> bool:
        """Whether the errors of a free run on `record` are hardly more than what no model foresees."""
        return evidence.deviance < 2 * len(record) * math.log(
            NOISE_ALONE * min(record.noise, self._innovation)
        )

    @cached_property
    def _innovation(self) -> float:
        return _rms(self.selection.best.trace.errors[self.search.record.known])

    def _widened(self, trained: Trained) -> Trained:
        return self._wider.settled(trained) if len(self.everything) > len(self.search.record) else trained

    @cached_property
    def _wider(self) -> NetworkSearch:
        return replace(self.search, record=self.everything.thinned(self.search.choices.effort.search_rows))

    @cached_property
    def _to_beat(self) -> float:
        plant = self.selection.best
        if math.isinf(self.left) or self.search.record.moves >= BROADBAND:
            return self.left
        return min(_rms(held_out_errors(plant, deal(plant.record, math.inf))), self.left)

    def _held_out(self, errors: Callable[[Record], Vector]) -> Vector:
        """The `errors` in each block, on the record without the measurements of that fold."""
        record, folds = self.search.record, deal(self.selection.best.record, math.inf)
        records = [record.without(np.flatnonzero(folds == fold)) for fold in range(FOLDS)]
        each = np.array(run_tasks(errors, records, self.search.choices.jobs))
        return np.where((folds >= 0) & record.known, each[folds, np.arange(len(folds))], np.nan)


def _estimate(
    selection: Selection, likeliest: Equations, draws: list[Weights], candidate: Candidate, choices: Choices
) -> Estimate:
    """With the disturbance that suits the free run of the `likeliest`."""
    record, shape, linear = selection.best.likelihood.cleaned, candidate.shape, likeliest_linear(selection)
    trainer, folds = Trainer(record, shape), deal(selection.best.record, math.inf)
    disturbance = trainer.fit_disturbance(run := trainer.errors(likeliest.weights, candidate.run))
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


def _is_switched_by_output(record: Record) -> bool:
    """Whether an input is nearly always on or off and, as under a thermostat, turns where the output is unusual."""
    for u, (low, high, *_) in zip(record.u, record.input_facts, strict=True):
        on = u > (low + high) / 2
        if np.mean(np.minimum(u - low, high - u) > NEARLY * (high - low)) < NEARLY:
            turns, y = on[:-1] != on[1:], record.y[:-1] * np.where(on[:-1], 1, -1)
            if abs(y[turns].mean() - y.mean()) > y.std() / 2:
                return True
    return False


def _rms(errors: Vector) -> float:
    return math.sqrt(np.nanmean(errors**2))


def _lead(network: Candidate, plant: Fit, dispersion: float) -> float:
    """By how much the criterion favours `network`, with a disturbance fitted to it, on the rows that it runs over."""
    trainer, own = Trainer(plant.likelihood.cleaned, network.shape), network.evidence
    errors = trainer.errors(network.weights, network.run)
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
