"""PID loops around the whole model, where limits and curves count. One that overshoots gets a softer set point."""

from dataclasses import replace

import numpy as np

from pwlnn.controllers.closed_loop import CALM, LARGEST_LOAD, simulate_loop, simulate_loops
from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.in_block import arriving, as_run
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.pid.rests import measured_inputs
from pwlnn.controllers.pid.setpoint_weight import MAX_OVERSHOOT, softer
from pwlnn.controllers.pid.specification import Specification
from pwlnn.controllers.pid.together import Together
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.levels import data_box

AT_REST = 0.05
"""The nonlinear loop has settled if its late errors are below this share of its largest."""
DWELLS = tuple(60 * 2**doublings for doublings in range(9))
"""The samples for which a test holds each set point and load. They are tried in turn, until the loop settles."""


def settles(run: LoopRun) -> bool:
    return run.late_error < AT_REST and not run.clamped


def rehearsed(spec: Specification, pid: PID, options: Options) -> tuple[PID, LoopRun | None]:
    """The standard test on the whole model, with the set-point weight lowered if it overshoots there."""
    if spec.curve is None:
        return pid, None
    model = spec.curve.loop.model
    pid = arriving(pid, model)
    run = simulate_loop(model, as_run(pid, model.dt))
    if options.setpoint_weight is not None or run.late_error >= AT_REST or run.overshoot < MAX_OVERSHOOT:
        return pid, run
    for other in softer(pid):
        tested = as_run(other, model.dt)
        if simulate_loop(model, tested, run.setpoint, load=run.load, y0=run.y0).overshoot < MAX_OVERSHOOT:
            trial = simulate_loop(model, tested)
            if trial.overshoot < MAX_OVERSHOOT and trial.late_error < AT_REST:
                return other, trial
    return pid, run


def rehearsed_together(together: Together, pids: list[PID], i: int, may_soften: bool) -> LoopRun:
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

    for dwell in DWELLS:
        if (found := run(dwell)).late_error < CALM:
            break
    for other in softer(pids[i]) if may_soften else ():
        if found.overshoot < MAX_OVERSHOOT or other.setpoint_lag > 1:
            break
        pids[i] = other
        found = run(dwell)
    return found
