"""The gains of several loops at once.

The cost is the IAE of all outputs after a load at each input, with signals in shares of their ranges. Each loop
meets its bounds with the others closed, and also alone, as when they are in manual. It starts from the gains that
it has alone, and keeps their kind. Draws come in only as the gains turn out to need them.
"""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.draws import MOST_ROUNDS
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.optimiser import optimise
from pwlnn.controllers.pid.setpoint_weight import weighted
from pwlnn.controllers.pid.starts import weakened
from pwlnn.controllers.pid.together import Together
from pwlnn.models.levels import data_box

CLEAR = 0.4
"""A start should keep 1 / Ms above this, so that the search stays among stable loops."""


def tuned_jointly(together: Together, tunings: Sequence[Tuning], bound: float) -> list[PID] | None:
    """None if no gains were found that meet the `bound`."""
    spans, specs = data_box(together.model)[1], [one.spec for one in tunings]
    scale = np.outer(1 / spans[together.targets], spans[len(together.model.outputs) :][together.sources])
    noise = [spec.noise for spec in specs], [spec.most_noise for spec in specs]
    pids, held = [one.pid for one in tunings], list[int]()
    for _ in range(MOST_ROUNDS):
        criteria = Criteria(together.cases(bound, held), together.omega, *noise, scale)
        if held or not criteria.holds(*pids):
            if (found := _optimised(criteria, pids, [one.criteria for one in tunings])) is None:
                return None
            pids = weighted(criteria, found, tunings[0].options.setpoint_weight)
        if not (more := together.draws.to_hold(pids, held, bound)):
            return pids
        held += more
    return None


def _optimised(criteria: Criteria, pids: list[PID], alone: list[Criteria]) -> list[PID] | None:
    """From the first of ever weaker loops that are clear of instability or, if none are, from the loops as they are."""
    clear = (
        weaker
        for weaker in weakened(pids)
        if criteria.clearances(criteria.controllers(*weaker)).min() > CLEAR and criteria.stable(*weaker)
    )
    ends = (optimise(criteria, start, alone) for start in chain(islice(clear, 2), [pids]))
    return next(filter(None, ends), None)
