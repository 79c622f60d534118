"""Whether a network explains an output better than the `parameters`' plants do."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.estimate import (
    FOLDS,
    deal,
)
from pwlnn.identification.likelihood import UNEVEN, Evidence, Fit
from pwlnn.identification.misfit import CHANCE, RINGING, Misfit
from pwlnn.identification.networks.committee import DISAGREEMENT, committee
from pwlnn.identification.networks.modes import TAPS, Modes
from pwlnn.identification.networks.sandwich import BLOCK, SandwichFit
from pwlnn.identification.networks.search import NetworkSearch
from pwlnn.identification.networks.shape import Shape
from pwlnn.identification.networks.training import Trained, Trainer
from pwlnn.identification.plant_estimate import (
    held_out_errors,
    plant_draws,
)
from pwlnn.identification.record import MANY_MOVES, Record
from pwlnn.identification.selection import Selection
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.parallel import run_tasks

BUDGET, BUDGET_PER_ROW, SEARCH_SHARE = 4e9, 2e6, 0.5
"""The multiplications for one output at an effort of 1, and the share that choosing its shape may take."""
PROMISING, BETTER = 1.1, 0.8
"""A network's held-out error over the best plant's: for a first, small one to be worth growing, and for it to win."""
NEARLY = 0.05
POOR = 0.2
"""Beside a plant that leaves this share of the output, a network always gets its chance."""
BROADBAND = 150.0
"""So it does under so many moves, where it cannot learn a drift, and a first one is held back by its few lags."""
NOISE_ALONE, FAR_AHEAD = 1.5, 0.4
"""Errors over the noise that leave little to explain, and over a plain linear model's that no other would reach."""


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


@dataclass(frozen=True, eq=False)
class Challenge:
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
        firsts = self._firsts(linear.shape, TAPS - 2)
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
        """The linear model that neurons must beat, unless they are far ahead of a plain one, and the plant is fair."""
        return None if first.error < FAR_AHEAD**2 * self.linears[0].error and self.left < POOR else self.line

    def _is_promising(self, first: Trained) -> bool:
        noise = math.exp(self.selection.best.plant[p.SENSOR])
        if (
            self._innovation < PROMISING * noise
            and self.selection.best.evidence.dispersion < UNEVEN
            and self.left < 2 * NOISE_ALONE * noise
            and first.error > BETTER * noise**2
        ):
            return False  # The plant leaves only noise.
        if (line := self._rival(first)) and line.evidence.deviance < first.evidence.deviance:
            return self.search.record.moves >= BROADBAND and not self._is_noise(
                line.evidence, self.search.record
            )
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
        first = SandwichFit.first(record, self._firsts(seed.shape, math.ceil(1 / record.pace)))
        if first is None or not first.evidence.deviance / len(first.record) < seed.evidence.deviance / len(
            wider
        ):
            return None
        self.search.progress("a filter, a curve and a filter")
        fit = SandwichFit.of(wider.thinned(BLOCK), first.sandwich).grown(choices)
        fit = SandwichFit.of(wider, fit.sandwich).grown(choices) if len(wider) > BLOCK else fit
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

    def _firsts(self, shape: Shape, sooner: int) -> dict[int, int]:
        """The first lag of each input that acts, so much `sooner` unless it is given."""
        sooner *= not self.search.choices.delays
        return {i: max(lags[0] - sooner, min(lags[0], 1)) for i, lags in enumerate(shape.u_lags) if lags}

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
