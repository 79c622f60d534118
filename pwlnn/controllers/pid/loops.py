"""`tune_loops`: one controller for each output of a model, tuned and checked with all of them running."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pwlnn.controllers.closed_loop import CALM, LARGEST_LOAD, simulate_loops
from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.pid.anticipation import with_feedforward
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.in_block import as_run
from pwlnn.controllers.pid.joint import tuned_jointly
from pwlnn.controllers.pid.law import PID
from pwlnn.controllers.pid.options import OPTIMAL, Options
from pwlnn.controllers.pid.rests import measured_inputs
from pwlnn.controllers.pid.setpoint_weight import MAX_OVERSHOOT, WEIGHT_STEP
from pwlnn.controllers.pid.specify import DRIFTS
from pwlnn.controllers.pid.together import INTERACTION, Together
from pwlnn.controllers.pid.tune import AT_REST, RETREATS, tune
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.levels import data_box
from pwlnn.models.loop import has_one_loop, index_of
from pwlnn.models.model import Model
from pwlnn.models.pairing import pair_signals
from pwlnn.numerics.parallel import one_blas_thread
from pwlnn.signatures import takes

ONE_LOOP = "Choose one loop with `loop='IN:OUT'`"
DWELLS = tuple(60 * 2**doublings for doublings in range(9))
"""The samples for which a test holds each set point and load. They are tried in turn, until the loop settles."""


@takes(Options)
def tune_loops(model: Model, options: Options) -> tuple[Tuning, ...]:
    """`tune` for the `loop` that is named or, without one, for each pair that the relative gains choose.

    The keywords are those of `tune_pid`, and apply to every loop. The bounds hold with all loops closed, and for
    each loop alone.
    """
    if options.loop is not None or has_one_loop(model, options.hold):
        return (tune(model, **vars(options)),)
    pairing = pair_signals(model, options.hold)
    if len(pairing.loops) < len(model.outputs):
        raise TuningError(f"{pairing.advice} {ONE_LOOP}.")
    if len(pairing.loops) == 1:
        return (tune(model, **vars(replace(options, loop=pairing.loops[0]))),)
    if options.schedule_on:
        index_of((*model.outputs, *model.inputs), options.schedule_on, "signal")
    tunings = [_alone(model, loop, options) for loop in pairing.loops]
    with one_blas_thread():
        together = Together.of(model, [one.pid for one in tunings], options.hold or {})
        found = (
            _jointly(together, tunings, options)
            if options.optimises
            else _as_given(together, tunings, options)
        )
    if found is None:
        raise TuningError(
            f"No PID loops keep Ms within {options.ms:g} when they all run. {pairing.advice} {ONE_LOOP}, "
            "or give `controller='mpc'`."
        )
    return found


def _alone(model: Model, loop: tuple[str, str], options: Options) -> Tuning:
    """A signal of another loop that is to be scheduled on stands for this loop's signal of the same kind."""
    name = options.schedule_on
    if name and any(name in (one.name, one.label) for one in model.outputs):
        name = loop[1]
    elif name and any(name in (one.name, one.label) and one.role == "actuator" for one in model.inputs):
        name = loop[0]
    try:
        tuning = tune(
            model, **vars(replace(options, loop=loop, schedule_on=name, feedforward=False, notch=False))
        )
    except TuningError as error:
        raise TuningError(
            f"{error} Another loop may still be tuned on its own, with `loop='IN:OUT'`."
        ) from None
    return replace(tuning, options=replace(tuning.options, feedforward=options.feedforward))


def _as_given(together: Together, tunings: Sequence[Tuning], options: Options) -> tuple[Tuning, ...] | None:
    """A rule's gains, or those for a band, are only checked."""
    pids = [one.pid for one in tunings]
    closed = together.margins(pids)
    if not closed.stable or closed.ms > INTERACTION * max(options.ms, *(one.margins.ms for one in tunings)):
        return None
    return _grouped(together, tunings, pids, [one.run for one in tunings], ())


def _jointly(together: Together, tunings: Sequence[Tuning], options: Options) -> tuple[Tuning, ...] | None:
    for share in RETREATS:
        bound = 1 + share * (options.ms - 1)
        if (pids := tuned_jointly(together, tunings, bound)) is None:
            return None
        runs = [_tested(together, pids, i, options.setpoint_weight is None) for i in range(len(pids))]
        if all(run.late_error < AT_REST and not run.clamped for run in runs):
            if options.anticipates:
                quiet = [one.spec.noise_gain for one in tunings]
                pids = with_feedforward(together.model, pids, together.levels, together.omega, quiet)
            note = f"The loops did not settle together, so the bound on Ms is lowered to {bound:.3g}."
            return _grouped(together, tunings, pids, runs, (note,) * (share < 1))
    return None


def _tested(together: Together, pids: list[PID], i: int, may_soften: bool) -> LoopRun:
    """Steps of loop i's set point and load on the whole model, while the others hold theirs.

    Where it overshoots, its weight in `pids` is lowered.
    """
    model, centre, (origin, span) = together.model, together.levels[0], data_box(together.model)
    drives, y = len(model.outputs) + np.array(together.sources), centre[together.targets]
    low, high = np.clip(
        [[pid.law.low, pid.law.high] for pid in pids], origin[drives, None], (origin + span)[drives, None]
    ).T
    room = 0.6 * np.minimum(centre[drives] - low, high - centre[drives])
    needed = np.abs(np.linalg.pinv(together.own.processes[0].response(together.omega[:1])[0, 0])[:, i])
    ends = pids[i].setpoints or (origin[together.targets[i]], (origin + span)[together.targets[i]])
    step = min(np.min(room / (needed + 1e-300)), (ends[1] - ends[0]) / 4)
    setpoints, loads = np.tile(y, (12, 1)), np.zeros((12, len(pids)))
    setpoints[:, i] = np.repeat(y[i] + step * np.array([1, 0, -1, 0]), 3).clip(*ends)
    loads[1::3, i] = min(LARGEST_LOAD * span[drives[i]], room[i] / 2)
    outputs, measured = len(model.outputs), measured_inputs(model)
    held = {
        one.name: float(centre[outputs + j])
        for j, one in enumerate(model.inputs)
        if j not in together.sources
    }

    def run(dwell: int) -> LoopRun:
        running = [as_run(replace(pid, held=held), model.dt) for pid in pids]
        r, load = (np.repeat(signal, dwell, axis=0) for signal in (setpoints, loads))
        try:
            return simulate_loops(
                model, running, r, load=load, y0=[y], d=[centre[outputs:][measured]] if measured else None
            )[i]
        except OptionError as error:
            raise TuningError(str(error)) from None

    dwell, found = next(
        ((dwell, one) for dwell in DWELLS if (one := run(dwell)).late_error < CALM), None
    ) or (
        DWELLS[-1],
        run(DWELLS[-1]),
    )
    while may_soften and not pids[i].block and found.overshoot >= MAX_OVERSHOOT and pids[i].setpoint_weight:
        pids[i] = replace(
            pids[i], setpoint_weight=max(round(pids[i].setpoint_weight - 2 * WEIGHT_STEP, 2), 0.0)
        )
        found = run(dwell)
    return found


def _grouped(
    together: Together, tunings: Sequence[Tuning], pids: Sequence[PID], runs: Sequence[LoopRun | None],
    notes: tuple[str, ...],
) -> tuple[Tuning, ...]:  # fmt: skip
    group = hashlib.sha256(b"".join(pid.table.tobytes() for pid in pids)).hexdigest()[:16]
    closed, found = together.margins(pids), []
    for tuning, pid, run, peak in zip(tunings, pids, runs, together.ms_95(pids).tolist(), strict=True):
        alone = tuning.spec.ms_95(pid)
        own = pid.warnings if tuning.options.method != OPTIMAL else tuning.spec.notes
        held = [DRIFTS.format(one.output.name) for one in pids]
        warnings = (*(note for note in own if note not in held), *notes)
        pid = replace(pid, group=group, ms_95=alone and max(alone, peak), warnings=warnings)
        found.append(replace(tuning, pid=pid, rival=None, run=run, together=closed))
    return tuple(found)
