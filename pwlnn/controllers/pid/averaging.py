"""Averaging level control: the calmest PI that keeps the level within a band.

Near its crossover a tank is k/(s + a). The PI damps it critically, which leaves one number: the least kp that
holds the band. If the level answers a unit step of the load with y(t), then any load that stays within a range
of D moves it by at most D/2 times the total variation of y. So the band holds for every such upset.
"""

from dataclasses import replace

import numpy as np

from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.pid.setpoint_weight import weighted
from pwlnn.controllers.pid.specification import Specification
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.levels import sampled_levels

SPARE = 0.05
"""The share of the band that is left for the sensor's noise and the model's error."""
TRIED = np.geomspace(0.02, 4, 25)
"""Values of kp, over what proportional action alone would need. A tank that drains may need next to none."""


def upset_of(spec: Specification, options: Options) -> float:
    """The range of the loads, in the actuator's units. It must have met those in the log, and so bounds them."""
    if options.upset is not None:
        return options.upset
    if spec.curve is None:
        raise OptionError("Give `upset=`: the largest change of the load, in the actuator's units.")
    loop = spec.curve.loop
    return float(np.ptp(np.quantile(sampled_levels(loop.model)[:, loop.drive], [0.02, 0.98])))


def room_of(options: Options) -> float:
    """From the set points, which are by default the middle of the band, to its nearest edge."""
    assert options.band is not None
    low, high = options.band
    first, last = options.setpoints or ((low + high) / 2,) * 2
    if not low < first <= last < high:
        raise OptionError("The set points must lie inside the band. Give a narrower `setpoints=`, or none.")
    return min(first - low, high - last)


def band_words(pid: PID, options: Options) -> str:
    edges = options.band
    setpoints = (
        "{:.4g} to {:.4g}".format(*options.setpoints) if options.setpoints else f"{np.mean(edges):.4g}"
    )
    upset = f"{options.upset:.3g} {pid.input.unit}".strip()
    return (
        f"This is the calmest PI that keeps {pid.output.name} within {edges[0]:.4g} to {edges[1]:.4g}, from a set "
        f"point of {setpoints}, through any upsets that move {pid.input.name}'s resting point by up to {upset}. "
        "For larger ones, give `upset=`."
    )


def calmest(spec: Specification, criteria: Criteria, options: Options) -> PID:
    room, upset, blank = (1 - SPARE) * room_of(options), upset_of(spec, options), spec.blank_of(False)
    leaks = (-criteria.nominal.processes.poles.real.max(axis=1)).clip(0)
    slopes = np.abs(criteria.response[0, 0, : len(leaks), 0] * (1j * criteria.omega[0] + leaks))

    def damped(kp: float) -> PID:
        ki = np.min((leaks + slopes * kp) ** 2 / (4 * slopes))
        return replace(blank, kp=spec.sign * kp, ki=spec.sign * ki)

    def holds(kp: float) -> bool:
        y = criteria.performance(damped(kp)).load_steps
        swing = upset * np.abs(np.diff(y, append=0.0)).sum(axis=-1).max() / 2
        return swing <= room and criteria.holds(damped(kp))

    kp = next(filter(holds, upset / room * TRIED), None)
    if kp is None:
        raise TuningError(
            f"No calm PI with Ms and Mt within {options.ms:g} holds {spec.blank.output.name} in the band through "
            f"an upset of {upset:.3g} in {spec.blank.input.name}. Give a wider `band=` or a smaller `upset=`, or "
            "leave the band out to hold the level as tightly as can be."
        )
    for halving in range(1, 6):
        less = kp / (TRIED[1] / TRIED[0]) ** 0.5**halving
        kp = less if holds(less) else kp
    # A step of the set point should not kick the outflow either.
    return weighted(criteria, [damped(kp)], options.setpoint_weight or 0.0)[0]
