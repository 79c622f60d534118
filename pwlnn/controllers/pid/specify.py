"""From what the user gave to a `Specification`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pwlnn.arrays import Mask, Matrix, Vector
from pwlnn.controllers.pid.cases import Cases
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.draws import Draws
from pwlnn.controllers.pid.law import ON_MEASUREMENT
from pwlnn.controllers.pid.operating_range import (
    STRETCH,
    OperatingRange,
    choose_range,
    evenly,
    mean_processes,
)
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.pid.rests import (
    blur_of,
    measured_inputs,
    places_of,
    rests_elsewhere,
    rests_under_load,
    varied_rows,
)
from pwlnn.controllers.pid.specification import POINTS, Specification, grid_for
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.arx import INTEGRATOR, tangents
from pwlnn.models.equation import Equation
from pwlnn.models.equilibria import in_data
from pwlnn.models.integrator import with_others_held
from pwlnn.models.lags import Lags
from pwlnn.models.local import LocalModel
from pwlnn.models.loop import Loop, algebraic_loop_note, choose_loop, has_one_loop, index_of
from pwlnn.models.model import Model
from pwlnn.models.pairing import pair_signals
from pwlnn.models.process import Processes, from_arx, from_system
from pwlnn.models.spread import CREDIBLE, sliding, sound_tangents
from pwlnn.models.static_curve import static_curve
from pwlnn.signals.data import Signal

DRAWN_EVERY, DRAWN_ELSEWHERE = 4, 10
"""The draws are taken at every so many of those or, where other inputs vary too, at so many points."""
DRIFTS = "{} integrates, so this loop needs another one that holds it."
PERIOD_RATIO = 1000
"""The most by which the controller's period may differ from the model's."""


def specify(plant: Any, options: Options) -> Specification:
    if isinstance(plant, Model):
        return _of_model(plant, options)
    if options.schedule_on is not None:
        raise OptionError(
            "A linear plant is the same everywhere. Leave `schedule_on=` out, or give a whole model."
        )
    if isinstance(plant, LocalModel):
        return _of_local_model(plant, options)
    process, notes = from_system(plant)
    if process.direction[0] == 0:
        raise TuningError(
            "The process has no static gain, so no controller can hold a set point. Check its numerator."
        )
    if options.noise and not (options.limits and (options.dt or process.dt)):
        raise OptionError("To limit noise, give the actuator's limits and the controller's period as well.")
    dt = _period(options, process.dt)
    blank = PID(1.0, dt=dt, limits=options.limits, rate_limit=options.rate_limit, setpoints=options.setpoints)
    own = Cases(process.sampled(dt) if dt else process, np.zeros((1, 1, 1)))
    return Specification(
        (own,), None, grid_for(own, drawn=False), blank, *_noise(options, blank, 0.0), notes=notes
    )


def _of_model(model: Model, options: Options) -> Specification:
    if options.loop is None and not has_one_loop(model, options.hold):
        advice = pair_signals(model, options.hold).advice
        raise OptionError(f"The model has several signals. Name one loop with `loop='IN:OUT'`. {advice}")
    fingerprint = model.fingerprint
    model, steadied = with_others_held(model, choose_loop(model, options.loop, options.hold).output)
    curve = static_curve(model, options.loop, options.hold)
    loop, limits = curve.loop, _limits(curve.loop, options)
    operating, setpoints = choose_range(curve, options.setpoints, limits)
    y = evenly(setpoints, POINTS)
    levels = operating.levels(y)
    rests = rests_elsewhere(loop, operating.sign, setpoints, limits, options.hold or {})
    rests = rests if len(rests) else rests_under_load(loop, operating.sign, levels, limits)
    everywhere = np.vstack([levels, rests])
    if _same_everywhere(model.equation, model, everywhere):
        # Only the alternatives can vary then, and most at the ends.
        ends = [0] if all(_same_everywhere(one, model, everywhere) for one in model.alternatives) else [0, -1]
        outermost: Any = np.unique([rests.argmin(axis=0), rests.argmax(axis=0)]) if len(rests) else []
        drawn, everywhere = np.vstack([levels[ends], rests[outermost if len(ends) > 1 else []]]), levels[ends]
        own = [_cases(loop, everywhere, _exact(loop, everywhere))]
    else:
        nominal = _cases(loop, levels, mean_processes(loop, levels))
        own, drawn = [nominal, _regions(operating, y, nominal)], levels[::DRAWN_EVERY]
        if len(rests):
            own.append(widest := _cases(loop, everywhere, mean_processes(loop, everywhere)))
            signals = widest.places[:, 0].T
            drawn = everywhere[varied_rows(model, widest.processes, everywhere, signals, DRAWN_ELSEWHERE)]
    spec = _of_loop(loop, own, sound_tangents(model, drawn), drawn, replace(options, setpoints=setpoints))
    named = [index_of(model.inputs, name, "input") for name in options.hold or {}]
    blank = replace(
        spec.blank,
        tuned_on=fingerprint,
        anywhere=tuple(model.inputs[i].name for i in loop.held if i not in named),
        disturbances=tuple(
            Signal(model.inputs[i].name, model.inputs[i].unit) for i in measured_inputs(model)
        ),
    )
    spec = replace(
        spec, blank=blank, curve=curve, levels=operating.levels(evenly(setpoints, 3)), rests=everywhere,
        notes=(*spec.notes, *operating.passed_through(y), *(DRIFTS.format(name) for name in steadied)),
    )  # fmt: skip
    return spec if options.schedule_on is None else spec.on(options.schedule_on)


def _cases(loop: Loop, levels: Matrix, processes: Processes) -> Cases:
    return Cases(processes, places_of(loop.model, loop.input, loop.output, levels))


def _exact(loop: Loop, levels: Matrix) -> Processes:
    model = loop.model
    return _processes(loop, model.lags, tangents(model.equation, sliding(model, model.lags, levels)))


def _regions(operating: OperatingRange, y: Vector, nominal: Cases) -> Cases:
    """The network's own linear pieces: at the outputs `y`, and at both ends of each."""
    loop, (inside, edges) = operating.curve.loop, operating.region_edges((y[0], y[-1]))
    levels, at = np.vstack([operating.levels(y), inside]), np.append(y, edges)
    regions = _cases(loop, levels, _exact(loop, levels))
    regions.places[:, 0, ON_MEASUREMENT] = at
    # A region of the wrong sign, or one that is unstable amid stable ones, is a ripple of the fit.
    ripple = _growing(regions) & (np.interp(at, y, _growing(nominal)) == 0)
    return regions[~ripple & (regions.processes.direction == operating.sign)]


def _same_everywhere(equation: Equation, model: Model, levels: Matrix) -> bool:
    coefficients = tangents(equation, sliding(model, equation.lags, levels), clamp=False)
    return bool((coefficients == coefficients[0]).all())


def _of_local_model(local: LocalModel, options: Options) -> Specification:
    loop = choose_loop(local.model, options.loop, options.hold)
    inputs = local.levels[len(local.model.outputs) :]
    loop = replace(loop, held={index: float(inputs[index]) for index in loop.held})
    levels = local.levels[None]
    own = _cases(loop, levels, _processes(loop, local.lags, local.coefficients))
    spec = _of_loop(loop, [own], local.stacked[1:], levels, options)
    if local.at_rest and not in_data(local.model, local.levels, STRETCH):
        raise TuningError(f"{local.place} is outside the data. Linearize within it, or log the plant there.")
    if not own.processes.direction[0] or (spec.draws and np.mean(~spec.draws.backwards) < CREDIBLE):
        raise TuningError(
            f"The sign of the gain is uncertain at {local.place}. Choose another point, or log larger and "
            f"longer steps of {loop.actuator.name} there."
        )
    low, high = _limits(loop, options)
    if local.at_rest and options.limits and not low <= inputs[loop.input] <= high:
        raise TuningError(
            f"{local.place} is out of the actuator's reach, {low:.4g} to {high:.4g}. Check the limits."
        )
    return replace(spec, notes=local.warnings + spec.notes)


def _of_loop(
    loop: Loop, own: list[Cases], others: list[tuple[Lags, Matrix]], drawn: Matrix, options: Options
) -> Specification:
    """`others` are the alternatives' coefficients at the levels `drawn`."""
    model, actuator = loop.model, loop.actuator
    blank = PID(
        1.0, dt=_period(options, model.dt), limits=_limits(loop, options), limits_assumed=not options.limits,
        rate_limit=options.rate_limit, input=Signal(actuator.name, actuator.unit),
        output=Signal(loop.sensor.name, loop.sensor.unit), held=loop.held_by_name,
        setpoints=options.setpoints, tuned_on=model.fingerprint,
    )  # fmt: skip
    notes = [algebraic_loop_note(loop)] if 0 in model.lags.u[loop.input] else []
    own = [replace(some, processes=some.processes.sampled(blank.dt)) for some in own if len(some)]
    omega, draws = grid_for(own[0], bool(others)), None
    if others or model.unmodelled:
        places, blur = (
            places_of(model, loop.input, loop.output, drawn),
            blur_of(model, [loop.input], [loop.output]),
        )
        each = [_processes(loop, *other) for other in others] or [mean_processes(loop, drawn)]
        groups = tuple(
            Cases(some.sampled(blank.dt), np.tile(places, (len(some) // len(drawn), 1, 1)), blur=blur)
            for some in each
        )
        draws = Draws(groups, len(drawn), omega, own[0].processes.direction[0])
    noise = _noise(options, blank, loop.sensor.noise)
    return Specification(tuple(own), draws, omega, blank, *noise, notes=tuple(notes))


def _growing(cases: Cases) -> Mask:
    return cases.processes.poles.real.max(axis=1) * cases.processes.dt > INTEGRATOR


def _processes(loop: Loop, lags: Lags, coefficients: Matrix) -> Processes:
    return from_arx(lags, coefficients, loop.model.dt, loop.input, loop.output)


def _limits(loop: Loop, options: Options) -> tuple[float, float]:
    return options.limits or (float(loop.actuator.low), float(loop.actuator.high))


def _period(options: Options, own: float) -> float:
    dt = float(options.dt or own)
    if own and not 1 / PERIOD_RATIO <= dt / own <= PERIOD_RATIO:
        raise OptionError(
            f"The controller's period, {dt:g} s, is over {PERIOD_RATIO} times from the model's, {own:g} s. "
            "Give it in seconds, or identify the plant at a period near it."
        )
    return dt


def _noise(options: Options, blank: PID, measured: float) -> tuple[float, float]:
    """The sensor's noise, and the most that it may cause in the input."""
    noise = measured if options.noise is None else options.noise
    limits = blank.limits if noise and blank.limits else (-math.inf, math.inf)
    return noise, options.noise_limit * (limits[1] - limits[0])
