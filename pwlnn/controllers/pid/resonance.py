"""The filter that frees a loop most from a resonance above its bandwidth."""

import numpy as np

from pwlnn.controllers.pid.closed_responses import bandwidths
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.law import PID
from pwlnn.controllers.pid.notch import Notch
from pwlnn.controllers.pid.optimiser import optimise
from pwlnn.controllers.pid.specification import Specification

RINGING = 0.25
"""A mode with less damping than this is a resonance."""
ABOVE = 2.0
"""A filter can only help if the resonance is this many times above the loop's bandwidth."""
WORTH = 0.8
"""A filter must bring the load IAE below this share of what it is without."""


def best_notch(spec: Specification, criteria: Criteria, pid: PID, derivative: bool) -> Notch | None:
    """Judged by fixed gains on the `criteria` that gave `pid`. None if no filter promises enough."""
    nominal, omega = criteria.nominal, criteria.omega
    loops = criteria.loops(pid.gains_at(criteria.points))[: len(nominal.at)]
    poles = nominal.processes.poles
    ringing = (np.abs(poles.real) < RINGING * np.abs(poles)) & (poles.imag < 0.8 * omega[-1])
    ringing &= poles.imag > ABOVE * bandwidths(1 / (1 + loops), omega)[:, None]
    if not ringing.any(axis=1).all():
        return None
    sizes = np.abs(
        np.take_along_axis(loops, np.searchsorted(omega, poles.imag).clip(0, len(omega) - 1), axis=1)
    )
    strongest = np.take_along_axis(poles, np.argmax(sizes * ringing, axis=1)[:, None], axis=1)
    frequency, damping = (
        float(np.median(np.abs(strongest))),
        float(np.median(np.abs(strongest.real / strongest))),
    )
    candidates = [Notch(frequency, width, min(damping / width, 0.5)) for width in (0.5, 1.5)]
    best, least = None, WORTH * criteria.load_iae(pid.law.knots, pid.table)
    for notch in (*candidates, Notch(frequency / 2, 0.7)):
        cases = [case.behind(notch) for case in criteria.cases]
        filtered = Criteria(cases[0], cases[1:], spec.noise_gain)
        gains = optimise(filtered, nominal.at[:1], derivative)
        if gains is not None and (cost := filtered.load_iae(nominal.at[:1], gains)) < least:
            best, least = notch, cost
    return best
