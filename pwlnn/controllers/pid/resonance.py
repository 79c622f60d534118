"""The filter that frees a loop most from a resonance above its bandwidth."""

from dataclasses import replace

import numpy as np

from pwlnn.controllers.frequency import bandwidths
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.methods import best
from pwlnn.controllers.pid.notch import Notch

RINGING = 0.25
"""A mode with less damping than this is a resonance."""
ABOVE = 2.0
"""A filter can only help if the resonance is this many times above the loop's bandwidth."""
WORTH = 0.8
"""A filter must bring the load IAE below this share of what it is without."""


def best_notch(criteria: Criteria, blank: PID, pid: PID, derivative: bool) -> Notch | None:
    """Judged by the fixed gains `blank` on the `criteria` that gave `pid`. None if no filter promises enough."""
    omega, poles = criteria.omega, criteria.nominal.processes.poles
    loops = criteria.loops(pid)[0, : len(poles)]
    ringing = (np.abs(poles.real) < RINGING * np.abs(poles)) & (poles.imag < 0.8 * omega[-1])
    ringing &= poles.imag > ABOVE * bandwidths(1 / (1 + loops), omega)[:, None]
    if not ringing.any(axis=1).all():
        return None
    sizes = np.take_along_axis(np.abs(loops), np.searchsorted(omega[:-1], poles.imag), axis=1)
    strongest = np.take_along_axis(poles, np.argmax(sizes * ringing, axis=1)[:, None], axis=1)
    frequency, damping = np.median(np.abs([strongest, strongest.real / strongest]), axis=(1, 2)).tolist()
    notches = [Notch(frequency, width, min(damping / width, 0.5)) for width in (0.5, 1.5)]
    found = (
        best(criteria, replace(blank, notch=one), derivative) for one in (*notches, Notch(frequency / 2, 0.7))
    )
    costs = {one.notch: criteria.load_iae(one) for one in found if one} | {
        None: WORTH * criteria.load_iae(pid)
    }
    return min(costs, key=costs.__getitem__)
