"""`identify`: from logs to a model, or to the reason why they cannot give one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.errors import PwlnnError
from pwlnn.identification import parameters as p
from pwlnn.identification.assembly import assemble
from pwlnn.identification.diagnosis import DECISIVE, Diagnosis, check_independent
from pwlnn.identification.estimate import Estimate
from pwlnn.identification.experiment import Experiment
from pwlnn.identification.likelihood import UNEVEN, Likelihood
from pwlnn.identification.moves import (
    Move,
    input_moves,
    linear_moves,
    noise_moves,
    nonlinear_moves,
    output_moves,
)
from pwlnn.identification.networks.network_estimate import network_estimate
from pwlnn.identification.options import Choices, IdentifyOptions
from pwlnn.identification.plant_estimate import equations, free_run_error, is_stable, plant_estimate
from pwlnn.identification.record import MANY_MOVES
from pwlnn.identification.selection import NEAR, Selection, begin, select, undisturbed
from pwlnn.models.model import Model
from pwlnn.numerics.aside import aside, forking
from pwlnn.numerics.parallel import Progress, one_blas_thread, run_tasks, threads
from pwlnn.signals.data import Data
from pwlnn.signatures import takes

LONE_STEP = 1.5
"""With fewer moves, a log is a single step."""
MUCH = 0.1
"""A fit whose free run leaves this share of the output may miss some of the plant."""


@takes(IdentifyOptions)
def identify(data: Data | Sequence[Data], options: IdentifyOptions) -> Model:
    """Find the likeliest model of the plant behind one log or several, and how uncertain it is.

    Dead times, orders, disturbances and neurons are chosen by their evidence, except where they are given.
    Each output is modelled from its own past and from every input.

    Args:
        lags: Every lag, in place of `na`, `nb` and `delay`.
        na: The number of past outputs.
        nb: The number of lags of each input; one number, or one per input.
        delay: The first lag of each input, in model periods; one number, or one per input.
        neurons: Exactly this many for each output. 0 gives a linear ARX model.
        model_dt: The model's period in seconds. By default it is the log's, unless that is heavily oversampled
            and no lag is given.
        effort: "quick", "normal" or "thorough". It counts work, not seconds.
        jobs: Cores to use; all by default. The result does not depend on it.

    Raises:
        DataError: The data cannot be used: too few rows, or a signal that never moves.
        IdentificationError: No model explains an output.
    """
    with one_blas_thread():
        experiment = Experiment.prepare(data, options.model_dt, may_slow=options.fixed.keys() <= {"neurons"})
        each = Choices.for_each(options, len(experiment.outputs), len(experiment.inputs))
        check_independent(experiment)
        for note in experiment.notes:
            options.progress(note)
        # Much of a search holds the GIL, so one alone cannot fill the cores.
        cores = threads(options.jobs) or 1
        together = min(len(each), cores)

        def estimate(index: int) -> Estimate | PwlnnError:
            choices = replace(each[index], jobs=cores // together) if together > 1 else each[index]
            name = experiment.outputs[index].name
            try:
                return _estimate(
                    Diagnosis(experiment, index), choices, lambda line: options.progress(f"{name}: {line}")
                )
            except PwlnnError as error:
                return error

        def share(first: int) -> list[Estimate | PwlnnError]:
            return [estimate(index) for index in range(first, len(each), 2 * together)]

        results: Iterable[Estimate | PwlnnError] = map(estimate, range(len(each)))
        if together > 1 and forking():
            shares = [aside(partial(share, first)) for first in range(min(len(each), 2 * together))]
            results = (shares[index % len(shares)]()[index // len(shares)] for index in range(len(each)))
        elif together > 1:
            results = run_tasks(estimate, range(len(each)), together)
        estimates = []
        for result in results:
            if isinstance(result, PwlnnError):  # The first output's, whichever search ended first.
                raise result
            estimates.append(result)
        if sum(one.lead for one in estimates) < DECISIVE:
            raise Diagnosis(experiment, 0).unexplained()
        return assemble(experiment, estimates, options)


def _estimate(diagnosis: Diagnosis, choices: Choices, progress: Progress) -> Estimate:
    diagnosis.check_room(choices)
    record = diagnosis.record.thinned(choices.effort.plant_rows)
    blank, given = p.blank(len(record.u)), tuple[int, ...]()
    if firsts := choices.delays or (choices.u_lags and tuple(lags[0] for lags in choices.u_lags)):
        blank[p.EARLIEST] = min(*firsts, 1)
    closed = blank[p.EARLIEST] > 0 and diagnosis.in_closed_loop(record)
    if choices.delays:
        p.paths(blank)[:, p.DELAY] = np.log1p(np.array(choices.delays) - blank[p.EARLIEST])
        given = tuple(p.slot(index, p.DELAY) for index in range(len(record.u)))

    progress("dead times, poles and disturbances")
    saturation = diagnosis.experiment.saturation(diagnosis.output)
    likelihood, moves = Likelihood(record, given=given), linear_moves()
    if choices.neurons != 0:
        moves += nonlinear_moves(len(record.u), saturation)
    # Any lone step's answer is that of a lag through some curve.
    curves = output_moves() * (choices.has_room_for_chords and record.moves > LONE_STEP)
    others = input_moves(len(record.u)) + noise_moves()
    selection = select(
        begin(likelihood, blank, choices.jobs, closed),
        moves + others,
        choices.jobs,
        curves=curves,
        progress=progress,
    )
    # Under a controller the input follows the output at once, so nothing else can be seen to do so.
    if not (firsts or diagnosis.setpoint_moves) and (earlier := diagnosis.earlier(selection)) and not closed:
        selection = select([earlier], moves + others, choices.jobs, curves=curves)

    # A network can follow a few moves whatever the cause, so there the plants get their best chance first.
    if record.moves < MANY_MOVES:
        selection = _reconsidered(selection, blank, moves, others, choices, closed)
    weights = equations(selection.best, choices).weights
    idle = len(weights.output) and not weights.output.any() and is_stable(selection.best.plant)
    needed = bool(choices.fixes_lags or choices.neurons not in (None, len(weights.output)) or idle)
    lead = diagnosis.check_explained(selection, choices.jobs) if needed else math.inf
    found = network_estimate(selection, diagnosis.record, saturation, choices, closed, needed, progress)
    # A linear model's first state alone may explain its run.
    if not (needed or (found and len(found.likeliest.weights.output))):
        lead = diagnosis.check_explained(selection, choices.jobs)
    if found is None:
        diagnosis.check_delays(selection.best)
    return replace(found or plant_estimate(selection, choices), lead=lead)


def _reconsidered(
    selection: Selection, blank: Vector, moves: list[Move], others: list[Move], choices: Choices, closed: bool
) -> Selection:
    """With a second start, if the errors are uneven or the free run leaves much to disturbances."""
    left = free_run_error(selection.best, choices)
    misfits = selection.best.evidence.dispersion > UNEVEN and is_stable(selection.best.plant)
    if not (misfits or (left > MUCH and not closed)):
        return selection
    start = undisturbed(selection.best, blank, moves if left > MUCH else linear_moves(), choices.jobs)
    if left < MUCH and start.evidence.criterion(selection.dispersion) > selection.scores[0] + 2 * NEAR:
        return selection
    return Selection.of(selection.fits + select([start], moves + others, choices.jobs).fits)
