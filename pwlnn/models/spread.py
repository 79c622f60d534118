"""The local models around a point: the model's own, and those of its alternatives.

Exact for the network is not exact for the plant: a region can be a sliver between two kinks, whose coefficients
the data hardly constrains. The mean over the surroundings is the better estimate. And at rest, dry friction
looks like heavy damping, which is gone as soon as the plant moves. So local models are taken while it slides.
"""

from itertools import groupby

import numpy as np

from pwlnn.arrays import Mask, Matrix
from pwlnn.models.arx import resting, summed, transition, with_slopes
from pwlnn.models.equation import Equation
from pwlnn.models.lags import Lags
from pwlnn.models.levels import data_box
from pwlnn.models.model import Model
from pwlnn.numerics.activations import activation_named

SURROUNDINGS = 0.05
"""The mean reaches about this share of each signal's range to either side."""
_REACHES = (0.4, 0.9, 1.4)
"""Of three windows, which together weigh the near surroundings most."""
SLIDING = 1.5
"""Times the speed from which a plant slides."""
UNHOLDABLE = 1.0
"""In radians a sample."""
CREDIBLE = 0.95
"""The share of the alternatives on which a controller must hold. Ranges leave out the rest at each end."""


def sliding(model: Model, lags: Lags, levels: Matrix) -> Matrix:
    """The regressors at `levels`: at rest, but for outputs with friction, which are just in motion."""
    speeds = np.append([output.sliding for output in model.outputs], np.zeros(len(model.inputs)))
    signals, ago = lags.terms.T
    return resting(lags, levels) - SLIDING * model.dt * speeds[signals] * (ago - 1)


def mean_tangents(model: Model, equation: Equation, levels: Matrix) -> Matrix:
    """The coefficients of `equation` (points x outputs x terms), averaged around each row of `levels`.

    A neuron's mean slope over a window is its secant. Samples would not do: they hit or miss a narrow neuron.
    """
    net = equation.network
    if not net.neurons:
        return np.tile(net.bypass, (len(levels), 1, 1))
    moves = summed(equation.lags, net.hidden_weights) * SURROUNDINGS * data_box(model)[1]
    reach = np.outer(_REACHES, np.linalg.norm(moves, axis=1).clip(1e-6))[:, None]
    z = net.neuron_inputs(sliding(model, equation.lags, levels))
    above, below = activation_named(net.activation).evaluate(np.array([z + reach, z - reach]))[0]
    return with_slopes(net, np.mean((above - below) / (2 * reach), axis=0))


def alternative_tangents(model: Model, levels: Matrix) -> list[tuple[Lags, Matrix]]:
    """The mean coefficients of the alternatives around each row of `levels`: alternatives x points x outputs x
    terms, for each run of alternatives with the same lags."""
    return [
        (lags, np.array([mean_tangents(model, other, levels) for other in others]))
        for lags, others in groupby(model.alternatives, key=lambda other: other.lags)
    ]


def rings_up(lags: Lags, coefficients: Matrix) -> Mask:
    """Whether any of these local models (... x points x outputs x terms) rings up faster than a loop can follow.

    Nothing could have held such a mode while the plant was logged. It is a spare pole that the data hardly pins down.
    """
    poles = np.linalg.eigvals(transition(lags, coefficients)[0])
    return np.any((np.abs(poles) > 1) & (np.abs(np.angle(poles)) > UNHOLDABLE), axis=(-2, -1))


def sound_tangents(model: Model, levels: Matrix) -> list[tuple[Lags, Matrix]]:
    """`alternative_tangents` at some rests, less the alternatives that ring up at one, unless all do."""
    stacks = alternative_tangents(model, levels)
    kept = [(lags, each[~rings_up(lags, each)]) for lags, each in stacks]
    return [stack for stack in kept if len(stack[1])] or stacks


def credible_range(values: Matrix) -> Matrix:
    """The ends of the range that holds the first of `values`, and all but the most extreme of the others."""
    ends = np.quantile(values, [1 - CREDIBLE, CREDIBLE], axis=0, method="nearest")
    return np.array([np.minimum(ends[0], values[0]), np.maximum(ends[1], values[0])])
