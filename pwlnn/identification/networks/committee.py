"""The last stage of a network: several starts, and their average, which is one wider network."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.identification.networks.pieces import Rewriting
from pwlnn.identification.networks.search import NetworkSearch
from pwlnn.identification.networks.training import ROUND, Trained, Trainer
from pwlnn.identification.posterior import DRAWS
from pwlnn.identification.record import Record
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.parallel import run_tasks

RENEWED, PATIENCE, GAIN = 4, 2, 0.02
"""One neuron in so many is drawn afresh in a round. That ends after so many rounds that gain under this share."""
WILD, WORSE_TOGETHER = 3.0, 1.5
"""A start is dropped if it strays this many times as far as most, or multiplies its error so in an average."""
DOUBT = 50.0
"""Starts are as good if their errors differ by under this many times what their weights fit of the noise."""
DISAGREEMENT = 0.25
"""The weight, beside an error, of how far a start strays from the others under another input."""
FEW_STARTS, PASSES = 4, 700
"""A new start costs about so many passes over the record."""
PIECES = 4
"""Room for so many kinked neurons is kept for each smooth one."""
PROBE_ROWS = 5000


def committee(
    search: NetworkSearch, chosen: Trained, linear: Trained, record: Record, budget: float
) -> tuple[Weights, list[Weights], float]:
    """The final weights for `record`, their draws, and how far most starts stray."""
    choices, shape, trainer = search.choices, chosen.shape, Trainer(record, chosen.shape)
    smooth = shape.neurons and shape.activation != choices.activation
    room = (choices.neurons or choices.effort.neurons) // (max(shape.neurons, 1) * (PIECES if smooth else 1))
    most = max(room, 1) if shape.neurons else 1
    # Where the errors are sure, a few starts that train long do best. Otherwise an average of many does.
    doubt = DOUBT * shape.size * chosen.evidence.dispersion / len(record)
    count = int(np.clip(FEW_STARTS * doubt * choices.effort.work**0.5, FEW_STARTS, choices.effort.starts))
    count = min(count, max(int(budget / (len(search.record) * (shape.size + 100) * PASSES)), FEW_STARTS))
    doubt = min(doubt, 1.0)
    search.progress(f"{count} starts")
    starts = _starts(search, chosen, linear, count, budget) if shape.neurons else [chosen]
    if len(record) > len(search.record):
        starts = run_tasks(
            lambda one: trainer.train(one.weights, 3 * ROUND, choices.seed, one),
            _good(starts, search.record, doubt)[0],
            choices.jobs,
        )
    good, strays = _good(starts, record, doubt)
    weights, drawn = _average(trainer, good[:most]), _draws(good, np.random.default_rng(choices.seed))
    if not smooth:
        return weights, drawn, strays
    rewriting = Rewriting(trainer, weights, activation_named(choices.activation))
    if not choices.neurons:
        return rewriting.fewest(choices.effort.neurons), drawn, strays
    kinked = Trainer(record, replace(shape, neurons=choices.neurons, activation=choices.activation))
    trained = run_tasks(
        lambda start: kinked.train(start, 4 * ROUND, choices.seed, good[0]),
        [rewriting.fitted(choices.neurons), linear.weights],
        choices.jobs,
    )
    return rewriting.exactly(min(trained, key=lambda one: one.error).weights), drawn, strays


def _starts(
    search: NetworkSearch, chosen: Trained, linear: Trained, count: int, budget: float
) -> list[Trained]:
    """Many begin afresh. Each of a few gets new neurons in place of weak ones, for as long as that pays."""
    trainer, neurons, many = Trainer(search.record, chosen.shape), chosen.shape.neurons, count > FEW_STARTS

    def train(number: int, last: list[Trained], turn: int) -> Trained:
        # A start from the linear model is independent of the others, but only a small network gets far from there.
        fresh = many and number
        start = linear if fresh else last[number]
        return trainer.train(
            start.weights,
            (2 if many else 4) * ROUND,
            (*search.choices.seed, turn, number),
            start,
            -(-neurons // RENEWED) if (turn or number) and not fresh else 0,
        )

    starts = run_tasks(partial(train, last=[chosen] * count, turn=0), range(count), search.choices.jobs)
    spent, idle, turn = sum(one.work for one in starts), 0, 0
    while spent < budget and idle < PATIENCE and not many:
        turn += 1
        tried = run_tasks(partial(train, last=starts, turn=turn), range(count), search.choices.jobs)
        gains = [
            old.evidence.deviance - new.evidence.deviance for old, new in zip(starts, tried, strict=True)
        ]
        starts = [new if gain > 0 else old for old, new, gain in zip(starts, tried, gains, strict=True)]
        spent += sum(one.work for one in tried)
        idle = 0 if np.median(np.fmax(gains, 0)) > GAIN * len(search.record) else idle + 1
    return [one for one in starts if math.isfinite(one.evidence.deviance)] or [chosen]


def _draws(good: list[Trained], random: np.random.Generator) -> list[Weights]:
    """The starts differ in their neurons, and each is uncertain of the weights that it is linear in."""
    found = []
    for number in range(DRAWS):
        start = good[number % len(good)]
        weights, change = start.weights, start.spread @ random.standard_normal(start.spread.shape[1])
        count = len(weights.output)
        found.append(
            replace(weights, output=weights.output + change[:count], bypass=weights.bypass + change[count:])
        )
    return found


def _good(starts: list[Trained], record: Record, doubt: float) -> tuple[list[Trained], float]:
    """The better half. A bend at the edge of the data costs nothing in training, and can send a start far off
    just beyond it, so a start is also judged by how far it strays from the others under another input."""
    usual = np.quantile([one.error for one in starts], 1 / 8, method="lower")
    close, u = [one for one in starts if one.error <= (1 + doubt) * usual], record.u[:, :PROBE_ROWS].T
    u = np.clip(0.9 * u + 0.4 * np.roll(u, int(0.38 * len(u)), axis=0), *record.input_facts[:, :2].T).copy()
    runs = np.array(
        [one.weights.free_run(u, record.y[:1, None], one.shape.low, one.shape.high) for one in starts]
    )
    strays: Vector = np.sqrt(np.mean((runs - np.median(runs, axis=0)) ** 2, axis=1))
    tame = [one for one, stray in zip(starts, strays, strict=True) if stray <= WILD * np.median(strays)]
    close = [one for one in close if one in tame] or close
    close.sort(key=lambda one: one.error + (DISAGREEMENT * strays[starts.index(one)]) ** 2)
    return close[: max(len(starts) // 2, 4)], float(np.median(strays))


def _average(trainer: Trainer, good: list[Trained]) -> Weights:
    """Averaging equations is not averaging their runs, so a start is left out if the average then runs worse."""
    best, members = good[0].weights, [good[0].weights]
    for start in good[1:]:
        trial = [*members, start.weights]
        average = replace(
            best,
            bypass=np.mean([weights.bypass for weights in trial], axis=0),
            hidden=np.vstack([weights.hidden for weights in trial]),
            output=np.concatenate([weights.output for weights in trial]) / len(trial),
        )
        if np.mean(trainer.errors(average) ** 2) <= WORSE_TOGETHER * start.error:
            best, members = average, trial
    return best
