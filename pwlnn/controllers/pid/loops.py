"""`tune_loops`: one controller for each output of a model, tuned and checked with all of them running."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.pid.anticipation import with_feedforward
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.joint import tuned_jointly
from pwlnn.controllers.pid.options import OPTIMAL, Options
from pwlnn.controllers.pid.rehearsal import rehearsed_together, settles
from pwlnn.controllers.pid.specify import DRIFTS
from pwlnn.controllers.pid.together import INTERACTION, Together
from pwlnn.controllers.pid.tune import RETREATS, tune
from pwlnn.errors import TuningError
from pwlnn.models.loop import has_one_loop, index_of
from pwlnn.models.model import Model
from pwlnn.models.pairing import pair_signals
from pwlnn.numerics.parallel import one_blas_thread
from pwlnn.signatures import takes

ONE_LOOP = "Choose one loop with `loop='IN:OUT'`"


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
        runs = [
            rehearsed_together(together, pids, i, options.setpoint_weight is None) for i in range(len(pids))
        ]
        if all(map(settles, runs)):
            if options.anticipates:
                quiet = [one.spec.noise_gain for one in tunings]
                pids = with_feedforward(together.model, pids, together.levels, together.omega, quiet)
            note = f"The loops did not settle together, so the bound on Ms is lowered to {bound:.3g}."
            return _grouped(together, tunings, pids, runs, (note,) * (share < 1))
    return None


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
