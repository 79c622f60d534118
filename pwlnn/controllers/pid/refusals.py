"""Why there is no PID, and what would give one."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from pwlnn.controllers.pid.methods import feasible
from pwlnn.controllers.pid.options import OPTIMAL, Options
from pwlnn.controllers.pid.specification import Specification
from pwlnn.errors import TuningError

LOOSER = (1.4, 1.7, 2.0, 2.5, 3.0, 4.0, 6.0, 10.0)
"""The bounds that a refusal may suggest."""


def unsettled(options: Options) -> TuningError:
    fixes = {
        "a narrower `setpoints=`": True,
        "the default `method=`": options.method != OPTIMAL,
        "a higher `rate_limit=`": options.rate_limit,
        "a shorter `tune(dt=)`": options.dt,
    }
    return TuningError(
        "The controller holds the local models, but the loop around the whole model does not settle. "
        f"Try {', or '.join(fix for fix, applies in fixes.items() if applies)}."
    )


def out_of_bounds(spec: Specification, held: list[int], options: Options) -> TuningError:
    """Say which wish cannot be met, by finding one that can be given up."""
    if held:  # There were gains for the likeliest plant.
        return TuningError(
            f"The log leaves the plant too uncertain: gains that suit the likeliest model do not hold on enough of "
            f"the others that fit it. Log more and larger steps of {spec.blank.input.name} or of its set point, some "
            "of them brief. Or give a narrower `setpoints=`."
        )
    kind = "PID" if options.derivative else "PI"
    start = f"No {'fixed ' * options.fixed}{kind} keeps Ms and Mt within {options.ms:g}"

    def works(spec: Specification, bound: float = options.ms, derivative: bool = options.derivative) -> bool:
        return feasible(spec, spec.criteria(bound), derivative, spec.varies and not options.fixed)

    if spec.most_noise < np.inf and works(replace(spec, most_noise=np.inf)):
        return TuningError(
            f"{start} and the noise at the actuator within its limit. Raise `noise_limit=` or `ms=`."
        )
    if not options.derivative and works(spec, derivative=True):
        return TuningError(f"{start} on this plant, but a PID does. Leave out `derivative=False`.")
    looser = [bound for bound in LOOSER if bound > options.ms]
    if looser and works(spec, looser[-1]):
        bound = looser[bisect_left(looser, True, hi=len(looser) - 1, key=lambda bound: works(spec, bound))]
        return TuningError(f"{start} on this plant. One meets {bound:g}: give that as `ms=`.")
    return TuningError(
        f"{start}, or within {LOOSER[-1]:g}, on the likeliest model. Try a narrower `setpoints=`. If the model "
        "follows the log well, the plant needs a shorter period or another kind of controller."
    )
