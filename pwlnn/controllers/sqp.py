"""Sequential quadratic programming, for a few variables under very many constraints, such as one at each frequency.

    minimise cost(x),    with room(x) >= 0 and low <= x <= high

Each step solves a quadratic programme in a box, under the constraints that are near to binding. Its Hessian is
Powell's damped BFGS estimate. There is no line search: the box shrinks when a step turns back, or goes far out of
bounds. Neighbouring constraints enter one by one, so the corners between them do not slow the search as they would
if only the worst counted. It ends at the optimum itself, whatever its way there.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dgesv

from pwlnn.arrays import Indices, Mask, Matrix, Vector

PATIENCE, MOST_STEPS = 25, 45
"""After the first number of steps, the box shrinks with each."""
ARRIVED, FLAT = 0.01, 3e-5
"""A step of this share of the box ends the search, and so does one that promises to gain so little."""
SLACK, STRAY = 2e-4, 0.6
"""A constraint counts as met down to minus the first, and a step may break one by the second."""
STUCK = 0.985
"""The constraints cannot be met if the best step leaves this share of a clear breach."""
GIVE = 1e-5
"""All constraints give way by this times the sum of their multipliers, so that every step has a solution."""


class Trial(Protocol):
    """One point of a search. `near` are the constraints that the next step should heed."""

    cost: float
    room: Vector
    near: Mask

    def slopes(self, rows: Indices) -> tuple[Vector, Matrix]:
        """Of the cost, and of these constraints."""


def minimise(
    tried: Callable[[Vector], Trial], x: Vector, bounds: Matrix, reach: Vector, hessian: Matrix
) -> Vector | None:
    """The optimum near `x`, or None if no point meets the constraints. `reach` is the most that a step may move."""
    trial, box, share = tried(x), np.vstack([np.eye(len(x)), -np.eye(len(x))]), 1.0
    rows, binding, last, best, least = np.flatnonzero(trial.near), list[int](), 0 * x, None, math.inf
    gradient, jacobian = trial.slopes(rows)
    for count in range(MOST_STEPS):
        if not math.isfinite(trial.cost + gradient.sum() + jacobian.sum()):
            break
        tightest = min(trial.room.min(), 0.0)
        if tightest > -SLACK and trial.cost < least:
            best, least = x, trial.cost
        room = np.concatenate([*np.minimum(np.abs(bounds - x), share * reach), trial.room[rows]])
        step, prices = _quadratic(
            hessian, gradient, everything := np.concatenate([box, jacobian]), room, binding
        )
        size = np.abs(step / reach).max()
        if tightest > -SLACK and (size < ARRIVED or -gradient @ step < FLAT):
            return x
        if size < ARRIVED / 100 or (
            tightest < -50 * SLACK and (room + everything @ step).min() < STUCK * tightest
        ):
            break
        if not (ahead := tried(x + step)).room.min() > tightest - STRAY:
            share = size / 2
            continue
        turn = step @ last / math.sqrt((step @ step) * (last @ last) + 1e-300)
        if turn < -0.3 or count > PATIENCE:
            share = min(share / 2, size)
        elif turn > 0.7:
            share = min(1.5 * share, 1.0)

        edges, active = np.flatnonzero(prices[: len(box)]), np.flatnonzero(prices[len(box) :])
        prices, before, active = prices[len(box) + active], (gradient, jacobian[active]), rows[active]
        ahead.near[active] = True
        x, last, trial, rows = x + step, step, ahead, np.flatnonzero(ahead.near)
        (gradient, jacobian), active = trial.slopes(rows), np.searchsorted(rows, active)
        binding = edges.tolist() + (len(box) + active).tolist()
        if prices.sum() * GIVE < 10 * SLACK:  # Otherwise the step only sought the bounds.
            hessian = _updated(hessian, step, gradient - before[0] - prices @ (jacobian[active] - before[1]))
    return best


def _updated(hessian: Matrix, step: Vector, change: Vector) -> Matrix:
    expected = hessian @ step
    curvature = step @ expected
    if step @ change < 0.3 * curvature:
        change = expected + 0.7 * curvature / (curvature - step @ change) * (change - expected)
    return hessian + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / curvature


def _quadratic(
    hessian: Matrix, gradient: Vector, rows: Matrix, room: Vector, guess: list[int]
) -> tuple[Vector, Vector]:
    """The step that keeps `room + rows step >= 0`, and its multipliers, by Lawson and Hanson's method on the dual.

    The first rows are the box, which does not give way. The search starts with the rows in `guess` binding.
    """
    size, active = len(gradient), list(guess)
    root = np.linalg.inv(np.linalg.cholesky(hessian + 1e-5 * np.eye(size))).T
    normals = np.zeros((len(rows), size + 1))
    normals[:, :size], normals[2 * size :, size] = rows @ root, math.sqrt(GIVE)
    free = -gradient @ root
    left = unheld = room + normals[:, :size] @ free
    prices, ridge = np.zeros(len(rows)), 1 + 1e-12 * np.eye(size + 3)
    for _ in range(20 * size):
        if count := len(active):
            chosen = np.array(active)
            held = normals[chosen]
            wanted = dgesv(held @ held.T * ridge[:count, :count], -unheld[chosen])[2]
            if wanted.min() < 0:
                now = prices[chosen]
                shares = np.where(wanted < 0, now, np.inf) / (np.abs(now - wanted) + 1e-300)
                prices[chosen] = now + shares[first := shares.argmin()] * (wanted - now)
                prices[active.pop(first)], left = 0.0, unheld
                continue
            left, prices[chosen] = unheld + normals @ (wanted @ held), wanted
            left[chosen] = 0.0
        if not left[worst := int(left.argmin())] < -SLACK / 10 or count > size + 1:
            break
        active.append(worst)
    step = root @ (free + prices @ normals[:, :size])
    return step.clip(-room[:size], room[size : 2 * size]), prices
