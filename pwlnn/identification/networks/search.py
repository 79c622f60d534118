"""The search among networks, by the same criterion as the `parameters`' plants and against the best of those."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.identification.climbing import Step, climb
from pwlnn.identification.networks.pieces import SMOOTH
from pwlnn.identification.networks.shape import Shape
from pwlnn.identification.networks.training import ROUND, Trained, Trainer
from pwlnn.identification.options import Choices
from pwlnn.identification.record import Record
from pwlnn.models.lags import spell
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.parallel import Progress, run_tasks

Move: TypeAlias = Callable[[Shape], Shape]

FIRST_NEURONS, SETTLING = 4, 4
MOST_OUTPUT_LAGS, MOST_INPUT_LAGS, MOST_NEURONS, MOST_WEIGHTS = 12, 64, 64, 1000
MOST_NEW_LAGS = 12
FINE_WHITENING = 5e-4
WORTH, PRICE = 0.02, 5e-4
"""By what share a step must lower the variance of the errors, and each weight that it adds."""


@dataclass(frozen=True, eq=False)
class NetworkSearch:
    """No input may act sooner than the lag `earliest`."""

    record: Record
    choices: Choices
    earliest: int
    progress: Progress

    def linear(self, shape: Shape, disturbed: bool) -> Trained:
        """With a load if `disturbed`, and otherwise on its free run."""
        trainer = Trainer(self.record, shape)
        trained = trainer.train(trainer.first_guess(), 2 * ROUND, self.choices.seed)
        if not (disturbed and math.isfinite(trained.evidence.deviance)):
            return trained
        like = replace(trained, disturbance=trainer.fit_disturbance(trained.errors))
        return trainer.train(trained.weights, 2 * ROUND, self.choices.seed, like)

    def seed(self, linears: list[Trained], firsts: list[Trained]) -> Trained:
        """The best neurons on any of the linear models, once they have settled. `firsts` are starts on the first few.

        One start's luck outweighs much else, so each gets another.
        """
        tasks = [
            (linear, number) for at, linear in enumerate(linears) for number in range(at < len(firsts), 2)
        ]
        starts = [*firsts, *run_tasks(lambda task: self.with_neurons(*task), tasks, self.choices.jobs)]
        return self.settled(min(starts, key=_deviance))

    def settled(self, trained: Trained) -> Trained:
        return Trainer(self.record, trained.shape).train(
            trained.weights, SETTLING * ROUND, self.choices.seed, trained
        )

    def with_neurons(self, linear: Trained, number: int = 0) -> Trained:
        """Smooth ones, which stand in for kinked ones until the search is over."""
        activation, given = activation_named(self.choices.activation), self.choices.neurons or FIRST_NEURONS
        if activation.linear_piece is None:
            shape = replace(linear.shape, neurons=given, activation=activation.name)
        else:
            shape = replace(linear.shape, neurons=min(given, FIRST_NEURONS), activation=SMOOTH)
        return Trainer(self.record, shape).train(
            linear.weights, 2 * ROUND, (*self.choices.seed, number), linear
        )

    def climb(self, best: Trained, budget: float) -> Trained:
        """The best that the `budget` finds. Each climb keeps its first dispersion."""
        steps: list[Step[Trained]] = [
            partial(self._moved, move=move) for move in self._moves(len(best.shape.u_lags))
        ]

        def goes_on(tried: list[Trained]) -> bool:
            shape = tried[-1].shape
            self.progress(
                f"{shape.neurons} neurons, lags {spell(shape.y_lags)} and {'; '.join(map(spell, shape.u_lags))}"
            )
            return sum(one.work for one in tried) < budget

        def criterion(trained: Trained, dispersion: float) -> float:
            price = PRICE * trained.shape.size * len(self.record)
            return trained.evidence.criterion(dispersion) + price / dispersion

        while budget > 0 and math.isfinite(best.evidence.deviance):
            first = best.evidence.dispersion
            # Training alone can gain what the weights fit of the errors by luck.
            worth = WORTH * len(self.record) / first + 2 * best.shape.size
            best, *others = climb(
                best, steps, partial(criterion, dispersion=first), self.choices.jobs, goes_on, worth
            )
            budget -= sum(one.work for one in others)
            if best.evidence.dispersion > first / 2:
                break
        return best

    def errors(self, start: Trained, record: Record) -> Vector:
        """Those of `start` once it has trained on, and is filtered with, the known rows of `record`."""
        trainer, found = Trainer(record, start.shape), np.full(len(record), np.nan)
        errors = trainer.train(start.weights, ROUND, self.choices.seed, start).errors
        found[trainer.rows] = (
            errors if start.disturbance is None else trainer.filtered(errors, start.disturbance).errors
        )
        for first, stop in trainer.runs:  # A run that starts among unknown rows has no known start.
            rows = trainer.rows[first:stop]
            found[rows[np.cumsum(record.known[rows]) == 0]] = np.nan
        return found

    def _moved(self, best: Trained, move: Move | None) -> Trained | None:
        """With no move, the same shape trains on."""
        shape = move(best.shape) if move else best.shape
        if move and (shape == best.shape or not self._allows(shape)):
            return None
        return Trainer(self.record, shape).train(
            best.weights, 2 * ROUND, (*self.choices.seed, shape.size), best
        )

    def _moves(self, inputs: int) -> list[Move | None]:
        moves: list[Move | None] = [None, _more_output_lags, _more_input_lags, _more_neurons, _finer]
        return moves + [partial(_earlier, index=index) for index in range(inputs)]

    def _allows(self, shape: Shape) -> bool:
        return (
            self.choices.lags(shape.y_lags, shape.u_lags) == (shape.y_lags, shape.u_lags)
            and (self.choices.neurons is None or shape.neurons <= self.choices.neurons)
            and all(lags[0] >= self.earliest for lags in shape.u_lags if lags)
            and shape.reach < self.record.piece_length / 2
            and shape.size <= min(MOST_WEIGHTS, len(self.record) // 4)
        )


def _deviance(trained: Trained) -> float:
    return trained.evidence.deviance


def _more_output_lags(shape: Shape) -> Shape:
    return replace(shape, y_lags=tuple(range(1, 1 + min(shape.memory + 2, MOST_OUTPUT_LAGS))))


def _more_input_lags(shape: Shape) -> Shape:
    def longer(lags: tuple[int, ...]) -> tuple[int, ...]:
        return lags and tuple(
            range(lags[0], lags[0] + min(2 * len(lags), len(lags) + MOST_NEW_LAGS, MOST_INPUT_LAGS))
        )

    return replace(shape, u_lags=tuple(map(longer, shape.u_lags)))


def _earlier(shape: Shape, index: int) -> Shape:
    lags = shape.u_lags[index]
    return replace(
        shape, u_lags=(*shape.u_lags[:index], lags and (lags[0] - 1, *lags), *shape.u_lags[index + 1 :])
    )


def _more_neurons(shape: Shape) -> Shape:
    return replace(shape, neurons=min(2 * shape.neurons, MOST_NEURONS))


def _finer(shape: Shape) -> Shape:
    return replace(shape, whitening=FINE_WHITENING) if shape.neurons else shape
