"""The report's sentences that depend on the numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pwlnn.controllers.margins import Margins
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.forms import gain_unit
from pwlnn.controllers.predictive.evidence import MPCTuning
from pwlnn.models.model import Input, Model, Output
from pwlnn.report.findings import Findings
from pwlnn.signals.data import Signal


@dataclass(frozen=True)
class PageTable:
    """The first `words` columns are text, and the rest numbers. `groups` (title, columns) head them."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1
    groups: Sequence[tuple[str, int]] = ()
    rule: int | None = None
    """The row that begins a second part."""


def number(value: float | None, digits: int = 4) -> str:
    """To `digits`, but with no exponent on a whole number that reads well without one."""
    if value is None or math.isnan(value):
        return "-"
    if math.isinf(value):
        return "infinite" if value > 0 else "-infinite"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value + 0.0:.{digits}g}"


def amount(value: float, signal: Signal, digits: int = 4) -> str:
    return f"{number(value, digits)} {signal.unit}".strip()


def digits_for(low: float, high: float) -> int:
    """Enough to tell values between `low` and `high` apart, whatever their offset."""
    return 4 + max(int(math.log10(max(abs(low), abs(high)) / (high - low))), 0) if high > low else 4


def span(low: float, high: float, signal: Signal) -> str:
    digits = digits_for(low, high)
    return f"{number(low, digits)} to {amount(high, signal, digits)}"


def headline(design: Findings) -> str:
    if not design.controllers:
        return "There is a model, but no controller."
    outputs = " and ".join(one.name for one in design.model.outputs)
    *others, last = [f"{pid.kind} for {pid.output.name}" for pid in design.pids] or [
        f"predictive controller for {outputs}"
    ]
    loops = f"{', a '.join(others)} and a {last} are" if others else f"{last} is"
    count = len(design.warnings)
    warned = f", with {count} warning{'s' * (count > 1)}" * bool(count)
    if any(tuning.entry.ms_95 == math.inf for tuning in design.tunings):
        return f"A {loops} tuned as asked, but may be unstable on the plant. Do not use these gains."
    findings = [present.finding for present in design.presents if present]
    if "sticking" in findings:
        return "A valve sticks. Have it serviced before you change the gains."
    if findings and findings == ["good"] * len(design.tunings):
        return f"Keep the present gains{warned.replace(', with', '. The design has')}."
    return f"A {loops} ready for a trial on the plant{warned}."


def accuracy(model: Model, index: int) -> str:
    """How well one output is followed on held-out data, against linear ARX."""
    output, score = model.outputs[index], model.held_out[index]
    start = (
        f"From the inputs alone, it follows {output.name} on held-out data with an RMS error of "
        f"{amount(score.rmse, output, 3)} (a fit of {score.fit:.1f}%)."
    )
    if model.network.output_weights[index].any():
        share = score.rmse / score.linear_rmse if score.linear_rmse else math.inf
        against = f"{1 - share:.0%} less than" if share < 0.995 else "no better than"
        linear = f"{amount(score.linear_rmse, output, 3)} ({score.linear_fit:.1f}%)"
        return f"{start} That is {against} the best linear model's {linear}."
    if model.origin and "neurons" in model.origin.fixed:
        return f"{start} It is linear, as asked."
    return f"{start} It is linear, because the log shows no clear nonlinearity."


def structure(model: Model) -> str:
    period, network = f"a period of {number(model.dt, 6)} s", model.network
    if not network.neurons:
        return f"A linear ARX model with {period}."
    return (
        f"A NARX network with {network.neurons} {network.activation} neurons, a linear bypass and {period}."
    )


def covered(model: Model) -> str:
    signals: list[Input | Output] = [*model.outputs, *model.inputs]
    ranges = "; ".join(f"{s.name} from {span(s.low, s.high, s)}" for s in signals)
    return f"The data covers {ranges}. Beyond that, the model only extrapolates."


def units(pid: PID) -> str:
    ki, kd = "ki is in that unit per second", ", and kd in that unit times seconds" * bool(np.any(pid.kd))
    return f"kp and Kc are in {gain_unit(pid.input, pid.output)}; {ki}{kd}."


def tuned_range(pid: PID, model: Model) -> str:
    inputs = {signal.name: signal for signal in model.inputs}
    held = " and ".join(
        f"{name} anywhere in the log's range"
        if name in pid.anywhere
        else f"{name} at {amount(value, inputs[name])}"
        for name, value in pid.held.items()
    )
    setpoints = f"Set points from {span(*pid.setpoints, pid.output)}" if pid.setpoints else "Any set point"
    return f"{setpoints}, tuned with {held}." if held else f"{setpoints}."


def settings(pid: PID) -> str:
    """What a controller needs besides its gains."""
    u, y = pid.input.name, pid.output.name
    facts = [f"Run it every {number(pid.dt, 6)} s, with a set-point weight of {pid.setpoint_weight:.2g}."]
    if pid.setpoint_lag != 1:
        facts.append(f"Filter the set point by (1 + Ti s)/(1 + {pid.setpoint_lag:.3g} Ti s).")
    if pid.scheduled:
        on = (
            f"the integral term, which is the resting {u}"
            if pid.schedule_on == u
            else f"the measured {pid.schedule_signal.name}"
        )
        facts.append(f"Interpolate the parallel gains in {on}, and hold them beyond the ends.")
    if pid.notch:
        facts.append(f"Pass {y} through {pid.notch}. Without it, these gains may be unstable.")
    if pid.fed_forward:
        facts.append(
            f"The saved controller feeds {' and '.join(pid.fed_forward)} forward; the margins hold without that."
        )
    if np.any(pid.kd):
        facts.append("The derivative acts on the measurement alone, filtered with the time constant tf.")
    if pid.table[:, :2].sum() < 0:
        facts.append(f"The gains are negative (reverse action), because more {u} lowers {y}.")
    if pid.rate_limit:
        facts.append(f"{u} moves by at most {amount(pid.rate_limit, pid.input)} a second.")
    return " ".join(facts)


def limits(pid: PID) -> str:
    assert pid.limits is not None
    within = f"{pid.input.name} stays within {span(*pid.limits, pid.input)}"
    if pid.limits_assumed:
        return f"{within}. That is only its range in the log: give the actuator's real limits with --limits."
    return f"{within}, as given."


def margins(tuning: Tuning) -> str:
    own, spread = tuning.margins, tuning.pid.ms_95
    words = f"At worst over the range, {_margins(own)}. The bound asked for was {tuning.options.ms:g}."
    if spread is None:
        return words
    if spread == math.inf:
        return f"{words} On other models that fit the data, the loop is unstable."
    return (
        f"{words} For all that the log leaves open, the true Ms is under {spread:.2f} with 95% probability."
    )


def _margins(loop: Margins) -> str:
    return (
        f"Ms is {loop.ms:.2f}, Mt {loop.mt:.2f}, the gain margin {loop.spelled_gain}, "
        f"the phase margin {loop.phase:.0f}° and the delay margin {number(loop.delay, 3)} s"
    )


def predictive_margins(tuning: MPCTuning) -> str:
    words = f"At worst over the range, {_margins(tuning.margins)}. The bound asked for was {tuning.bound:g}."
    likely = (
        f" On the true plant, Ms is under {tuning.mpc.ms_95:.2f} with 95% probability."
        if tuning.mpc.ms_95
        else ""
    )
    return f"{words}{likely} These hold while no limit is met."


def response(tuning: Tuning) -> str:
    run = tuning.run
    if run is None or not run.steps:
        return ""
    settling = f"settle to 2% within {number(run.settling_time, 3)} s"
    if run.settling_time == math.inf:
        settling = "do not all settle to 2% within the test"
    return f"On the model, set-point steps overshoot by at most {run.overshoot:.1f}% and {settling}."


def scheduling(design: Findings, tuning: Tuning) -> str:
    if tuning.pid.block or design.options.band:
        return "Not tried: a block, or a level within a band, has fixed gains."
    if design.options.fixed:
        return "Not tried: fixed gains were asked for."
    return tuning.verdict or "The gains are fixed."


def split(design: Findings) -> str:
    """What was held out, and what the final model was trained on."""
    model, origin = design.model, design.model.origin
    assert origin is not None
    folds = len({block.fold for block in origin.blocks})
    final = f"{origin.rows:,} of the {_samples(design):,} samples" if _thinned(design) else "all the data"
    whose = f" for {model.outputs[0].name}" if len(model.outputs) > 1 else ""
    return (
        f"The coloured strip shows the blocks that each of {folds} folds held out{whose}. A fold's model was "
        "fitted without the measured outputs in its blocks, ran through them on the inputs alone, and was scored "
        f"there. Its structure came from {final}, as does the final model, so these scores are somewhat optimistic."
    )


def scored_on(design: Findings) -> str:
    """What the final model's scores and plots are of."""
    return "all the data, part of it trained on" if _thinned(design) else "the training data"


def _samples(design: Findings) -> int:
    seconds = sum((rows.stop - rows.start) * log.dt for log in design.logs for rows in log.pieces())
    return round(seconds / design.model.dt)


def _thinned(design: Findings) -> bool:
    return design.model.origin is not None and design.model.origin.rows < 0.98 * _samples(design)
