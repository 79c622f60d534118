"""Models whose equations are written by hand, so that their equilibria and local models are known."""

import numpy as np

from pwlnn import Lags, Network
from pwlnn.models.equation import Equation
from pwlnn.models.model import Input, Model, Output
from pwlnn.models.region import Region


def equation(lags, bypass, bias=0.0, kinks=(), clamp=(-1e4, 1e4), activation="relu"):
    """Each kink (term, position, weight, output) adds `weight * act(phi[term] - position)` to that output."""
    bypass = np.atleast_2d(np.array(bypass, dtype=float))
    outputs, terms = bypass.shape
    hidden, weights = np.zeros((len(kinks), terms)), np.zeros((outputs, len(kinks)))
    for neuron, (term, _, weight, *output) in enumerate(kinks):
        hidden[neuron, term], weights[output or 0, neuron] = 1.0, weight
    positions = np.array([-float(kink[1]) for kink in kinks])
    network = Network(activation, np.zeros(terms), hidden, positions, weights, np.full(outputs, bias), bypass)
    return Equation(lags, network, np.full(outputs, float(clamp[0])), np.full(outputs, float(clamp[1])))


def logged(main, low=0.0, high=10.0, dt=1.0, alternatives=(), u=None, warm_up=100, **output):
    """The model of a plant that is `main`, after a log of steps between `low` and `high`."""
    random = np.random.default_rng(0)
    if u is None:
        levels = random.uniform(low - 0.1 * (high - low), high + 0.1 * (high - low), (150, len(main.lags.u)))
        u = np.repeat(levels.clip(low, high), random.integers(3, 80, 150), axis=0)
    y = main.free_run(u, np.zeros((1, len(main.lags.y))))
    u, y = u[warm_up:], y[warm_up:]
    inputs = tuple(Input(f"u{i + 1}", "%", s.min().item(), s.max().item()) for i, s in enumerate(u.T))
    outputs = tuple(
        Output(f"y{i + 1}", "K", s.min().item(), s.max().item(), **output) for i, s in enumerate(y.T)
    )
    return Model(main, dt, inputs, outputs, Region.around(main.lags.regressors(u, y)), tuple(alternatives))


def hammerstein_equation(inputs, outputs, pole=0.9, lag=3, **options):
    """y[k] = pole y[k-1] + (1 - pole) g(u[k - lag]), where g is the polyline through these points."""
    slopes = (1 - pole) * np.diff(outputs) / np.diff(inputs)
    kinks = [(1, at, change) for at, change in zip(inputs[1:-1], np.diff(slopes), strict=True)]
    bias = (1 - pole) * outputs[0] - slopes[0] * inputs[0]
    return equation(Lags([1], [lag]), [pole, slopes[0]], bias, kinks, **options)


def hammerstein(inputs, outputs, pole=0.9, lag=3, **options):
    return logged(hammerstein_equation(inputs, outputs, pole, lag), inputs[0], inputs[-1], **options)


CURVE = (np.linspace(0, 10, 11), np.append(0, np.cumsum(np.linspace(1, 5.5, 10))))
"""A gain that rises from 1 to 5.5."""


def bistable():
    """y[k] = y[k-1] + 0.1 (u[k-1] - h(y[k-1])), where h has the slope 2 but for -0.5 from y = 3 to 5."""
    return logged(equation(Lags([1], [1]), [0.8, 0.1], kinks=[(0, 3, 0.25), (0, 5, -0.25)]), 0, 11)


def integrator(gain=0.05):
    """y[k] = y[k-1] + gain (u[k-3] - 4)."""
    u = 4 + np.repeat(np.tile([3.0, 0.0, -3.0, 0.0, 1.0, -1.0], 30), 20)[:, None]
    return logged(equation(Lags([1], [3]), [1.0, gain], -4 * gain), u=u, integrating=True)


def two_by_two(gains=((2.0, 0.5), (0.4, 1.0))):
    """Two first-order outputs with these static gains."""
    bypass = np.hstack([np.diag([0.9, 0.8]), np.array([[0.1], [0.2]]) * gains])
    return logged(equation(Lags([[1], [1]], [[2], [2]]), bypass))


def random_model(seed, activation="sls", neurons=8, inputs=1, outputs=1):
    """A stable model with random neurons on every regressor."""
    random = np.random.default_rng(seed)
    lags = Lags([[1, 2]] * outputs, [[1, 3]] * inputs)
    terms = len(lags.terms)
    bypass = np.hstack(
        [np.kron(np.eye(outputs), [0.7, -0.1]), random.uniform(0.1, 0.3, (outputs, 2 * inputs))]
    )
    hidden, bias = random.normal(0, 0.15, (neurons, terms)), random.normal(0, 0.7, neurons)
    weights = random.normal(0, 0.12, (outputs, neurons))
    network = Network(activation, np.full(terms, 5.0), hidden, bias, weights, np.full(outputs, 5.0), bypass)
    return logged(Equation(lags, network, np.full(outputs, -1e3), np.full(outputs, 1e3)))
