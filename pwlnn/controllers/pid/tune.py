"""`tune_pid`: a controller that meets its bounds on the local models and holds the nonlinear loop."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pwlnn.controllers.closed_loop import simulate_loop
from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.pid.anticipation import with_feedforward
from pwlnn.controllers.pid.averaging import calmest, upset_of
from pwlnn.controllers.pid.cases import each_stable
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.draws import MOST_ROUNDS
from pwlnn.controllers.pid.evidence import Tuning, assess
from pwlnn.controllers.pid.for_block import specify_for_block
from pwlnn.controllers.pid.in_block import as_run
from pwlnn.controllers.pid.methods import PAYS, best, by_rule, feasible, on_best_signal, optimal
from pwlnn.controllers.pid.options import OPTIMAL, Options
from pwlnn.controllers.pid.refusals import out_of_bounds, unsettled
from pwlnn.controllers.pid.rehearsal import rehearsed, settles
from pwlnn.controllers.pid.resonance import WORTH, best_notch
from pwlnn.controllers.pid.setpoint_weight import MAX_OVERSHOOT, weighted
from pwlnn.controllers.pid.specification import Specification
from pwlnn.errors import TuningError
from pwlnn.models.integrator import with_integrator
from pwlnn.models.model import Model
from pwlnn.numerics.parallel import one_blas_thread
from pwlnn.results import spelled
from pwlnn.signals.data import runs
from pwlnn.signatures import takes

RETREATS = (1.0, 0.6, 0.3)
"""Shares of Ms - 1 that are tried in turn, until the nonlinear loop settles."""


@takes(Options)
def tune_pid(plant: Any, options: Options) -> PID:
    """The PID with the least IAE after a load step, among those with Ms and Mt at most `ms`.

    A model gets a schedule, unless that does not pay. A local model, a `ProcessModel` or a python-control
    system gets fixed gains. `tune` takes the same arguments, and returns the evidence with the controller.

    Args:
        setpoints: The lowest and the highest. By default, the range that the data supports.
        limits: The actuator's. By default, the input's range in the data, marked as assumed.
            With several signals, either may be a list: a pair for each output, or for each actuator.
        derivative: False gives a PI. So does sensor noise that leaves derivative action next to no benefit.
        fixed: One set of gains for the whole range.
        method: "optimal", or a rule: "amigo", "simc", "lambda", "ziegler-nichols" or "pole-placement".
            A rule's gains are given as they are, with a warning if they exceed the bound.
        setpoint_weight: From 0 to 1. By default, the largest that keeps overshoot under 10%.
        dt: The controller's period in seconds. By default the plant's, which may be continuous time.
        loop: For a model with several signals, "IN:OUT".
        hold: Where other inputs stay, by name. The bounds hold wherever the rest were in the log.
        schedule_on: The measurement, a measured disturbance or the actuator, by name. By default, what pays most.
        feedforward: False leaves out the feedforward of measured disturbances and of the set point's motion.
        notch: False leaves out the filter that a model's resonance may get. So does `fixed`.
        rate_limit: The actuator's, in input units per second.
        noise: The standard deviation of the sensor's noise. By default, what the model's log showed.
        noise_limit: The standard deviation that this noise may cause in the input, as a share of its limits.
        closed_loop_time: The time constant that SIMC, lambda tuning or pole placement aims at, in seconds.
        block: Someone else's PID block, such as "pid-compact" or "marlin". The result has its `settings`.
        span: The sensor's range, for a block that works in percent of it.
        output_span: The logged inputs at the block's 0% and 100%, where the unit or the limits do not tell.
        band: The lowest and highest level. It asks for the calmest PI that keeps the output between them.
        upset: The range of the loads that the band must hold, in the actuator's units.

    Raises:
        TuningError: The set points are outside the data or out of reach, the gain changes sign or its sign is
            uncertain, or no PID meets the bounds.
    """
    return tune(plant, **vars(options)).pid


@takes(Options)
def tune(plant: Any, options: Options) -> Tuning:
    """What `tune_pid` does, with the margins, the best fixed controller, the rules and the closed loop."""
    options = options.for_loop(plant)
    with one_blas_thread():
        if options.band:
            return _averaging(plant, options)
        spec, options = specify_for_block(plant, options)
        try:
            return _with_notch(_verified(on_best_signal(spec, options), options))
        except TuningError:
            if (narrowed := _narrowed(plant, spec, options)) is None:
                raise
        return _with_notch(_verified(on_best_signal(narrowed, options), options))


def _with_notch(plain: Tuning) -> Tuning:
    """The same with a filter, if that pays on the whole model. Fixed gains may be typed where there is none."""
    spec, options, run = plain.spec, plain.options, plain.run
    if not (options.notch and options.optimises and spec.curve and run) or options.fixed:
        return plain
    if (notch := best_notch(plain.criteria, spec.blank_of(False), plain.pid, options.derivative)) is None:
        return plain
    with suppress(TuningError):
        filtered = _verified(replace(spec, blank=replace(spec.blank, notch=notch)), options)
        model = spec.curve.loop.model
        test = simulate_loop(model, as_run(filtered.pid, model.dt), run.setpoint, load=run.load, y0=run.y0)
        if filtered.entry.load_iae < WORTH * plain.entry.load_iae and test.iae < run.iae:
            return filtered
    return plain


def _narrowed(plant: Any, spec: Specification, options: Options) -> Specification | None:
    """The widest part of a default range in which each point alone can be held, if that is not all of it."""
    if options.setpoints is not None or options.method != OPTIMAL or not spec.varies or spec.blank.source:
        return None
    cases = replace(spec.own[0][::2], bound=options.ms)
    points, alone = cases.at(spec.blank), (Criteria([cases[[i]]], spec.omega) for i in range(len(cases)))
    holds = np.array([feasible(spec, criteria, options.derivative, scheduled=False) for criteria in alone])
    inner = holds & np.append(holds[1:], True) & np.append(True, holds[:-1])
    kept = points[max(runs(inner), key=lambda run: run.stop - run.start, default=slice(0))]
    if holds.all() or len(kept) < 2:
        return None
    low, high = spelled(kept[[0, -1]])
    narrowed = specify_for_block(plant, replace(options, setpoints=(float(low), float(high))))[0]
    note = f"No controller holds all the set points that the data supports, so the range is {low} to {high}."
    return replace(narrowed, notes=(*narrowed.notes, note))


def retuned(tuning: Tuning, ms: float) -> Tuning:
    """The same kind of controller, with another bound."""
    pid = tuning.pid
    if tuning.together:
        raise TuningError("This loop was tuned with others. Tune them all again.")
    options = replace(
        tuning.options, ms=ms, fixed=not pid.scheduled, schedule_on=None, derivative=bool(np.any(pid.kd))
    )
    with one_blas_thread():
        return _verified(tuning.spec, options, pid)


def _averaging(plant: Any, options: Options) -> Tuning:
    """Its loop is meant to be slow, so it has no test with steps of the set point."""
    tank = with_integrator(plant) if isinstance(plant, Model) else plant
    spec, options = specify_for_block(tank, replace(options, derivative=False, fixed=True))
    if tank is not plant:
        spec = replace(spec, blank=replace(spec.blank, tuned_on=plant.fingerprint))
    options = replace(options, upset=upset_of(spec, options))
    pid = calmest(spec, criteria := spec.criteria(options.ms, slow=True), options)
    return Tuning(
        replace(pid, ms_95=spec.ms_95(pid), warnings=spec.notes), None, None, spec, criteria, options
    )


def _verified(spec: Specification, options: Options, like: PID | None = None) -> Tuning:
    """Tighten the bound until the loop settles. A schedule must still beat the first fixed gains that did.

    With a controller to be `like`, the search starts from that, and tries no other kind.
    """
    fixed: Tuning | None = None
    for share in RETREATS if options.method == OPTIMAL else RETREATS[:1]:
        criteria, held, pid, rival = _credible(spec, 1 + share * (options.ms - 1), options, like)
        if pid is None and like:  # Nobody reads why, and finding that out takes further searches.
            break
        if pid is None and share == 1:
            raise out_of_bounds(spec, held, options)
        if pid is None:
            break
        if tuning := _settled(spec, criteria, options, pid, fixed.pid if fixed else rival):
            return tuning if fixed is None or tuning.entry.load_iae < PAYS * fixed.entry.load_iae else fixed
        if pid.scheduled and rival and not fixed:
            note = "With a schedule, the loop around the whole model did not settle, so the gains are fixed."
            fixed = _settled(replace(spec, notes=(*spec.notes, note)), criteria, options, rival, None)
    if fixed is None:
        raise unsettled(options)
    return fixed


def _credible(
    spec: Specification, bound: float, options: Options, like: PID | None
) -> tuple[Criteria, list[int], PID | None, PID | None]:
    """The criteria, the draws in it, and its candidates. Draws come in only as the gains turn out to need them."""
    held: list[int] = []
    for _ in range(MOST_ROUNDS):
        pid, rival = _candidates(spec, criteria := spec.criteria(bound, held), options, like)
        if pid is None or spec.draws is None or options.method != OPTIMAL:
            return criteria, held, pid, rival
        if not (more := spec.draws.to_hold([pid], held, bound)):
            return criteria, held, pid, rival
        held += more
    return criteria, held, None, None


def _settled(
    spec: Specification, criteria: Criteria, options: Options, pid: PID, rival: PID | None
) -> Tuning | None:
    pid, run = rehearsed(spec, pid, options)
    if run is not None and not settles(run):
        return None
    if spec.curve and spec.rests is not None and options.anticipates:
        (pid,) = with_feedforward(spec.curve.loop.model, [pid], spec.rests, spec.omega, [spec.noise_gain])
    pid = replace(pid, ms_95=spec.ms_95(pid))
    return Tuning(
        replace(pid, warnings=_notes(spec, criteria, options, pid, run)), rival, run, spec, criteria, options
    )


def _candidates(
    spec: Specification, criteria: Criteria, options: Options, like: PID | None
) -> tuple[PID | None, PID | None]:
    """The controller, and its optimal rival of the other kind (fixed or scheduled) if one was needed."""
    may_schedule, rival = spec.varies and not options.fixed, None
    if options.method != OPTIMAL:
        pid: PID | None = _by_rule(spec, criteria, options, may_schedule)
    elif like:
        pid = best(criteria, spec.blank_of(like.scheduled), options.derivative, like)
    else:
        pid, rival = optimal(spec, criteria, options.derivative, may_schedule)
        if rival and (
            not pid or options.schedule_on or criteria.load_iae(rival) < PAYS * criteria.load_iae(pid)
        ):
            pid, rival = rival, pid
    pid, rival = (one and weighted(criteria, [one], options.setpoint_weight)[0] for one in (pid, rival))
    return pid, rival


def _by_rule(spec: Specification, criteria: Criteria, options: Options, scheduled: bool) -> PID:
    try:
        pid = by_rule(spec, criteria, options, scheduled)
    except TuningError as error:
        raise TuningError(
            f"The method {options.method} does not apply: {error}. Use the default method."
        ) from None
    if not each_stable(criteria.cases[: len(spec.own)], [pid]).all():
        raise TuningError(f"The method {options.method} gives an unstable loop here. Use the default method.")
    return pid


def _notes(
    spec: Specification, criteria: Criteria, options: Options, pid: PID, run: LoopRun | None
) -> tuple[str, ...]:
    notes = list(spec.notes)
    if criteria.nominal.bound < options.ms - 1e-9:
        notes.append(
            f"With Ms up to {options.ms:g}, the loop around the whole model did not settle, so the bound is "
            f"lowered to {criteria.nominal.bound:.3g}."
        )
    if options.method != OPTIMAL:
        entry = assess(options.method, pid, spec, criteria)
        if (peak := max(entry.margins.ms, entry.margins.mt)) > 1.005 * options.ms:
            notes.append(
                f"The method {options.method} gives a peak of {peak:.3g} in Ms or Mt, above {options.ms:g}."
            )
        if entry.ms_95 == np.inf:
            notes.append(
                "The loop is unstable on some models that fit the data as well. Use the default method."
            )
    elif _capped(criteria, pid):
        notes.append(
            "This process would bear any gain, and no real one does, so the loop's bandwidth is capped. "
            "Give its dead time, its fast lags or the controller's period."
        )
    if run is not None and options.setpoint_weight is None and run.overshoot >= MAX_OVERSHOOT:
        notes.append(
            f"Set-point steps overshoot by up to {run.overshoot:.0f}% with any weight that the law has. "
            "Lower `ms=`, or ramp them."
        )
    return tuple(notes)


def _capped(criteria: Criteria, pid: PID) -> bool:
    """Whether the gains are held back only where the phase of a process without dead time is not trusted."""
    if criteria.dt or criteria.nominal.processes.delays.any():
        return False
    return np.abs(criteria.loops(pid)[0, 0, ~criteria.trusted]).max() > 0.98 * (1 - criteria.least[0])
