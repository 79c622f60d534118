"""What `design` does about a loop that is already running: in someone's block, with gains and upsets of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.for_block import installation
from pwlnn.controllers.pid.loops import tune_loops
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.present.history import history_of
from pwlnn.controllers.present.oscillation import find_oscillation
from pwlnn.controllers.present.replay import find_upsets
from pwlnn.controllers.present.typed import Typed, parsed
from pwlnn.errors import OptionError
from pwlnn.models.model import Model
from pwlnn.signals.data import Data

LEAST_UPSET = 0.1
"""A band holds an upset of at least this share of the actuator's range, however quiet the log was."""


def check_block(log: Data, options: Options, present: PID | Typed | None, predictive: bool) -> None:
    """Ask for a missing span, or refuse gains that cannot be read, before the model is searched for."""
    if present is not None and predictive:
        raise OptionError("The present gains are compared with a PID. Leave out `present=`, or the MPC.")
    if options.block and len(log.inputs) == len(log.outputs) == 1:
        installation(options, log.inputs[0], log.outputs[0])
    if (present is not None or options.band) and len(log.outputs) > 1 and options.loop is None:
        what = "The present gains are" if present is not None else "A band is"
        raise OptionError(f"{what} for one loop. Name it with `loop='IN:OUT'`.")
    if present is not None and not isinstance(present, PID):
        parsed(present, options.block)


def sticking(logs: Sequence[Data]) -> list[str]:
    """A sentence if the valve of the logs' only loop sticks, which may be why there is no model or controller."""
    log = logs[0]
    history = history_of(logs, log.inputs[0].name, log.outputs[0].name)
    found = history and len(log.inputs) == 1 and find_oscillation(history)
    return [str(found)] if found and found.sticks else []


def band_from_logs(model: Model, logs: Sequence[Data], options: Options) -> dict[str, Any]:
    """The upset and the set point that a band must allow for, where the options leave them to a log."""
    if not options.band or all(log.r is None for log in logs):
        return {}
    tight = replace(options, band=None, upset=None, block=None, span=None, output_span=None, derivative=False)
    pid = tune_loops(model, **vars(tight))[0].pid
    if (history := history_of(logs, pid.input.name, pid.output.name)) is None or pid.limits is None:
        return {}
    found: dict[str, Any] = {}
    if options.upset is None:
        found["upset"] = max(find_upsets(model, pid, history).swing, LEAST_UPSET * float(np.ptp(pid.limits)))
    (low, high), last = options.for_loop(model).band, float(history.r[-1])
    if options.setpoints is None and low < last < high:
        room = min(last - low, high - last)
        found["band"] = (last - room, last + room)
    return found
