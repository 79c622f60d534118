"""Equilibria: the levels at which F = clip(f(y, ..., u, ...)) - y is zero.

With all inputs but one fixed (or as many other signals), they form curves. A curve's tangent is the vector
of cofactors of F's Jacobian, which keeps its orientation across kinks and around folds. For a
piecewise-linear network the curve is a polyline, and stepping from kink to kink traces it exactly. For a
smooth network, Newton's method corrects each step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from pwlnn.arrays import Mask, Matrix, Vector
from pwlnn.models.arx import resting, summed
from pwlnn.models.equation import Equation
from pwlnn.models.levels import data_box, sampled_levels
from pwlnn.models.model import Model
from pwlnn.numerics.activations import activation_named

# Distances are in units of each signal's range in the data.
LONGEST_STEP, STRAIGHT = 0.02, 4.0
"""The longest segment, and the longest straight line, which is split into such segments."""
PAST_KINK = 1e-9
REACH = (0.1, 0.5)
"""How far beyond the data the outputs and the inputs are followed."""
NEAR = 0.1
STARTS = 16
"""Samples of the data from which Newton's method looks for curves."""
MAX_STEPS = 5000


class _Balance:
    """F as a function of the free signals v, each scaled so that the data spans 0 to 1."""

    def __init__(self, model: Model, equation: Equation, fixed: Mapping[int, float]) -> None:
        net, lags, outputs = equation.network, equation.lags, len(model.outputs)
        self.origin, span = data_box(model)
        self.origin[list(fixed)] = list(fixed.values())
        self.free = [index for index in range(len(span)) if index not in fixed]
        self.scale = np.diag(span)[:, self.free]
        self.reach = np.where(np.array(self.free) < outputs, *REACH)
        self.activation = activation_named(net.activation)
        self.exact = self.activation.linear_piece is not None or not net.neurons
        phi = resting(lags, self.origin)
        self.z0, self.dz = net.neuron_inputs(phi), summed(lags, net.hidden_weights) @ self.scale
        self.f0 = net.output_bias + net.bypass @ (phi - net.center)
        self.df = summed(lags, net.bypass) @ self.scale
        self.equation, self.outputs, self.size = equation, outputs, span[:outputs]

    def levels(self, v: Matrix) -> Matrix:
        return self.origin + v @ self.scale.T

    def scaled(self, levels: Matrix) -> Matrix:
        return (levels - self.origin)[..., self.free] / self.scale.sum(axis=0)

    def inside(self, v: Matrix) -> Mask:
        return np.all(np.abs(v - 0.5) < 0.5 + self.reach, axis=-1)

    def unclamped(self, v: Matrix) -> tuple[Matrix, Matrix]:
        """f and its Jacobian."""
        weights = self.equation.network.output_weights
        value, slope = self.activation.evaluate(self.z0 + v @ self.dz.T)
        return self.f0 + v @ self.df.T + value @ weights.T, self.df + (
            slope[..., None, :] * weights
        ) @ self.dz

    def residual(self, v: Matrix, f: Matrix, df: Matrix) -> tuple[Matrix, Matrix]:
        """F and its Jacobian."""
        y = np.minimum(np.maximum(f, self.equation.low), self.equation.high)
        jacobian = (y == f)[..., None] * df - self.scale[: self.outputs]
        return (y - self.levels(v)[..., : self.outputs]) / self.size, jacobian / self.size[:, None]

    def settle(self, v: Matrix, rounds: int, kept: Sequence[int] = ()) -> tuple[Matrix, Mask]:
        """The equilibria nearest to `v` by Newton's method, and whether each was reached.

        The signals `kept` stay as they are in each row.
        """
        moving = ~np.isin(self.free, kept)
        for _ in range(rounds):
            residual, jacobian = self.residual(v, *self.unclamped(v))
            step = (np.linalg.pinv(jacobian * moving) @ residual[..., None])[..., 0]
            length = np.linalg.norm(step, axis=-1, keepdims=True)
            v = v - step / np.maximum(length / 0.2, 1.0)
            if length.max(initial=0.0) < 1e-10:
                break
        return v, (length[..., 0] < 1e-8) & (np.abs(residual).max(axis=-1) < 1e-7)

    def follow(self, start: Vector, sense: float) -> list[Vector]:
        """The vertices after `start`, until the curve leaves the box, ends or closes."""
        width = len(start)
        minors = np.array([np.delete(np.arange(width), skip) for skip in range(width)])
        signs = sense * (-1.0) ** np.arange(width)
        kinks = np.array(self.activation.linear_piece or [np.inf])[:, None]
        clamps = np.array([self.equation.low, self.equation.high])
        vertices: list[Vector] = []
        v, tangent, travelled = start, np.zeros(width), 0.0
        while len(vertices) < MAX_STEPS:
            probe = v + PAST_KINK * tangent
            f, df = self.unclamped(probe)
            cofactors = signs * np.linalg.det(self.residual(probe, f, df)[1][:, minors].swapaxes(0, 1))
            if not cofactors.any():
                break
            f = f + df @ (v - probe)
            tangent = cofactors / np.sqrt(cofactors @ cofactors)
            to_kinks = (kinks - self.z0 - self.dz @ v) / (self.dz @ tangent)
            ahead = np.append(to_kinks, (clamps - f) / (df @ tangent))
            step = ahead[ahead > PAST_KINK].min(initial=STRAIGHT if self.exact else LONGEST_STEP / 4)
            lengths = np.append(np.arange(LONGEST_STEP, step - PAST_KINK, LONGEST_STEP), step)
            line = (
                v + lengths[:, None] * tangent if self.exact else self.settle(v + step * tangent, 3)[0][None]
            )
            back = np.linalg.norm(line - start, axis=1) < LONGEST_STEP / 2
            back &= travelled + lengths > 4 * LONGEST_STEP
            if (ends := back | ~self.inside(line)).any():
                return [*vertices, *line[: ends.argmax() + 1], *[start] * bool(back[ends.argmax()])]
            vertices += list(line)
            v, travelled = line[-1], travelled + step
        return vertices


@dataclass(frozen=True, eq=False)
class Equilibria:
    """Curves of equilibria as straight segments, from the levels `first` to `last`, in order along each.

    Inside a segment, no neuron changes its piece.
    """

    model: Model
    fixed: Mapping[int, float]
    first: Matrix
    last: Matrix

    @property
    def middle(self) -> Matrix:
        return (self.first + self.last) / 2

    @cached_property
    def clamped(self) -> Mask:
        """Segments x outputs x (low, high): whether that output sits on that clamp."""
        y, equation = self.middle[:, : len(self.model.outputs)], self.model.equation
        slack = 1e-9 * data_box(self.model)[1][: y.shape[1]]
        return np.stack([y <= equation.low + slack, y >= equation.high - slack], axis=2)

    @cached_property
    def real(self) -> Mask:
        """False for segments on a clamp that only bounds the model, and is no saturation of the plant."""
        return ~np.any(self.clamped & ~np.array([o.saturates for o in self.model.outputs]), axis=(1, 2))

    @cached_property
    def supported(self) -> Mask:
        """Whether the data surrounds each segment."""
        return self.real & in_data(self.model, self.middle)

    def crossings(self, signal: int, value: float, among: Mask | None = None) -> Matrix:
        """The levels of every equilibrium at which `signal` equals `value`, the nearest to the data first."""
        first, last = self.first[:, signal], self.last[:, signal]
        hit = (np.minimum(first, last) <= value) & (value <= np.maximum(first, last)) & (first != last)
        hit &= True if among is None else among
        share = (value - first[hit]) / (last - first)[hit]
        found = self.first[hit] + share[:, None] * (self.last - self.first)[hit]
        if len(found) and activation_named(self.model.network.activation).linear_piece is None:
            balance = _Balance(self.model, self.model.equation, {**self.fixed, signal: value})
            found = balance.levels(balance.settle(balance.scaled(found), 4)[0])
        if len(found) < 2:
            return found
        span = data_box(self.model)[1]
        found = found[np.append(True, np.abs(np.diff(found, axis=0) / span).max(axis=1) > 1e-7)]
        distance = np.linalg.norm((sampled_levels(self.model) - found[:, None]) / span, axis=2)
        return found[np.argsort(np.quantile(distance, 0.01, axis=1))]


def share_near(model: Model, levels: Matrix) -> Vector:
    """The share of the data that has every signal within `NEAR` of its range from each row of `levels`."""
    samples, near = sampled_levels(model), np.True_
    for signal, span in enumerate(data_box(model)[1]):
        near = near & (np.abs(samples[:, signal] - levels[..., signal, None]) <= NEAR * span)
    return np.mean(near, axis=-1)


def in_data(model: Model, levels: Matrix, stretch: float = 0.0) -> Mask:
    """Whether resting at each row of `levels` is within the ranges of the data, and within its region.

    The region may be stretched to each side by a share of its width.
    """
    (low, span), region = data_box(model), model.region
    within = np.all(np.abs((levels - low) / span - 0.5) <= 0.5 + LONGEST_STEP / 2, axis=-1)
    more = stretch * (region.high - region.low)
    return within & replace(region, low=region.low - more, high=region.high + more).contains(
        resting(model.lags, levels)
    )


def usual_levels(model: Model, fixed: Mapping[int, float]) -> Vector:
    """The equilibrium nearest to the mean of the data or, if that lies outside the data's ranges, the mean.

    The mean inputs alone would not do: after a cold start, they hold the plant above all of its data.
    """
    mean = sampled_levels(model).mean(axis=0)
    if len(model.inputs) > 1:
        low, span = data_box(model)
        for levels in nearest_equilibrium(model, model.equation, fixed, mean[None]):
            if np.all(np.delete(np.abs((levels - low) / span - 0.5), list(fixed)) <= 0.5):
                return levels
    return mean


def nearest_equilibrium(
    model: Model, equation: Equation, fixed: Mapping[int, float], levels: Matrix, kept: Sequence[int] = ()
) -> Matrix:
    """Where `equation` rests near each row of `levels`, less the rows from which Newton's method finds nothing."""
    balance = _Balance(model, equation, fixed)
    v, reached = balance.settle(balance.scaled(levels), 30, kept)
    return balance.levels(v[reached])


def trace_equilibria(model: Model, fixed: Mapping[int, float]) -> Equilibria:
    """The curves that pass near the data, with the signals in `fixed` (place among the levels: value)."""
    return _trace(model, tuple(sorted(fixed.items())))


@lru_cache(maxsize=8)  # A tuning and every closed loop after it start from the same curve.
def _trace(model: Model, pairs: tuple[tuple[int, float], ...]) -> Equilibria:
    fixed = dict(pairs)
    balance = _Balance(model, model.equation, fixed)
    samples = balance.scaled(sampled_levels(model))
    samples = samples[np.argsort(samples[:, 0])[np.linspace(0, len(samples) - 1, STARTS).astype(int)]]
    starts, reached = balance.settle(samples, 30)
    first, last = np.empty((2, 0, len(balance.free)))
    for start in starts[reached & balance.inside(starts)]:
        if len(first) and _distance(start, first, last) < (1e-6 if balance.exact else 1e-3):
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            onward = balance.follow(start, 1.0)
            closed = bool(onward) and onward[-1] is start
            back = [] if closed else balance.follow(start, -1.0)
        vertices = np.array([*reversed(back), start, *onward])
        first, last = np.vstack([first, vertices[:-1]]), np.vstack([last, vertices[1:]])
    return Equilibria(model, fixed, balance.levels(first), balance.levels(last))


def _distance(point: Vector, first: Matrix, last: Matrix) -> float:
    """From `point` to the nearest segment."""
    along = last - first
    share = np.sum((point - first) * along, axis=1) / np.maximum(np.sum(along**2, axis=1), 1e-30)
    return float(np.linalg.norm(first + share.clip(0, 1)[:, None] * along - point, axis=1).min())
