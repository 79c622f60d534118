"""The specification of tuning for someone else's block: fixed gains, at its period, with its filter and its weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from pwlnn.controllers.blocks.catalogue import block_named
from pwlnn.controllers.blocks.description import Filter
from pwlnn.controllers.blocks.installation import Installation
from pwlnn.controllers.pid.draws import Draws
from pwlnn.controllers.pid.options import OPTIMAL, Options
from pwlnn.controllers.pid.specification import Specification
from pwlnn.controllers.pid.specify import specify
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.loop import choose_loop
from pwlnn.models.model import Model
from pwlnn.signals.data import Signal


def installation(options: Options, actuator: Signal, sensor: Signal) -> Installation:
    """The block that `options`, which are for one loop, name."""
    block = block_named(options.block or "")
    return Installation.of(block, actuator, sensor, options.span, options.output_span, options.limits)


def specify_for_block(plant: Any, options: Options) -> tuple[Specification, Options]:
    """The specification, and the options as far as the block can follow them. Without a block, just `specify`."""
    if options.block is None:
        return specify(plant, options), options
    model, signals = getattr(plant, "model", plant), (Signal("u"), Signal("y"))
    if isinstance(model, Model):
        loop = choose_loop(model, options.loop, options.hold)
        signals = (loop.actuator, loop.sensor)
    installed, logged = installation(options, *signals), float(getattr(model, "dt", None) or 0.0)
    block, notes = installed.block, []
    if not (dt := block.keeps(options.dt or block.period(logged))):
        raise OptionError(f"Give the period at which {block.title} runs, in seconds, as `tune(dt=)`.")
    if options.setpoint_weight is not None and not block.allows(options.setpoint_weight):
        weights = " or ".join(f"{weight:g}" for weight in block.weights or ())
        raise OptionError(
            f"The set-point weight of {block.title} is {weights}. Leave `setpoint_weight=` out."
        )
    if options.derivative and not (block.period_known or options.dt):
        options = replace(options, derivative=False)
        notes.append(
            f"How much noise {block.title.partition(',')[0]} passes on through derivative action depends on its "
            "period, so this is a PI. For a PID, give the period of its task as `tune(dt=)`."
        )
    if options.method != OPTIMAL and block.filter(dt) == Filter():  # A rule takes no heed of the noise.
        options = replace(options, derivative=False)
    options = replace(options, dt=dt, fixed=True, limits=options.limits or installed.output_span)
    spec = specify(plant, options)
    if block.heats_only and spec.sign < 0:
        raise TuningError(
            f"{block.title} can only heat, but more {signals[0].name} lowers {signals[1].name}. "
            "Check the columns, or choose another `block=`."
        )
    # A log takes its input to be held between samples. If it moved, the model is early by half a sample.
    late = block.may_delay + max(logged - dt, 0.0) / 2
    return replace(
        spec,
        blank=replace(spec.blank, block=installed),
        draws=_later(spec, late),
        notes=(*spec.notes, *notes),
    ), options


def _later(spec: Specification, seconds: float) -> Draws | None:
    """The specification's draws, each with that much more dead time."""
    if not seconds:
        return spec.draws
    nominal = replace(spec.own[0], blur=np.zeros_like)
    draws = spec.draws or Draws((nominal,), len(nominal), spec.omega, spec.sign)
    groups = (replace(group, processes=group.processes.later(seconds)) for group in draws.groups)
    return replace(draws, groups=tuple(groups))
