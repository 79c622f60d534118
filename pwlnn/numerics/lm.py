"""Levenberg-Marquardt (Hagan and Menhaj, 1994): the one loop for every least-squares problem.

With residuals r = target - prediction and J the prediction's Jacobian, a trial step solves

    (J'J + D + mu I) step = J'r - D (w - c)

and is accepted if it lowers r'r + (w - c)'D(w - c). D is the diagonal weight decay, which pulls towards the
center c. J'J may be singular, so at small mu the factorisation may fail: that counts as a rejected step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.errors import OptionError
from pwlnn.numerics.linalg import damped_step, square_buffer
from pwlnn.numerics.parallel import stop_if_abandoned
from pwlnn.numerics.stopping import Watch


class LeastSquaresProblem(Protocol):
    """What Levenberg-Marquardt needs to know about a fit."""

    def cost(self, weights: Vector, ceiling: float) -> float:
        """r'r. A pass may stop early, and return anything above `ceiling`, once it has passed that."""

    def normal_equations(self, weights: Vector) -> tuple[Matrix, Vector]:
        """J'J (C-ordered; only its upper triangle is read) and J'r, at the weights that `cost` saw last."""


class Differenced:
    """Least squares on `residuals`, by finite differences of one `step`. A step to an infinite cost has no slope."""

    def __init__(self, residuals: Callable[[Vector], Vector], step: float) -> None:
        self._residuals, self._step = residuals, step
        self._last: Vector = np.zeros(0)

    def cost(self, weights: Vector, ceiling: float) -> float:
        self._last = self._residuals(weights)
        return float(self._last @ self._last)

    def normal_equations(self, weights: Vector) -> tuple[Matrix, Vector]:
        moves = [self._last - self._residuals(weights + step) for step in self._step * np.eye(len(weights))]
        jacobian = np.nan_to_num(np.array(moves) / self._step, posinf=0.0, neginf=0.0)
        return jacobian @ jacobian.T, jacobian @ self._last


@dataclass(frozen=True)
class Damping:
    """mu's first value, its factors after a rejected and an accepted step, and where to give up.

    If `gradual`, mu follows Nielsen's rule (1999): it falls by up to `down` as far as a step kept its promise,
    and `up` doubles with each rejection in a row. Far fewer trials are then rejected.
    """

    start: float = 1e-3
    up: float = 10.0
    down: float = 0.1
    most: float = 1e10
    gradual: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.start < math.inf and 0 < self.most < math.inf and 0 < self.down <= 1 < self.up):
            raise OptionError(f"{self} cannot be used. It needs start > 0, most > 0 and 0 < down <= 1 < up.")


@dataclass(frozen=True)
class Solution:
    """Where a run ended."""

    weights: Vector
    cost: float
    mu: float
    """The damping that a next step would try."""
    epochs: int
    """Accepted steps."""
    reason: str
    """A key of `stopping.REASONS`."""


def levenberg_marquardt(
    problem: LeastSquaresProblem,
    weights: Vector,
    *,
    epochs: int,
    damping: Damping = Damping(),
    decay: Vector | float = 0.0,
    center: Vector | float = 0.0,
    tolerance: float = 0.0,
    least_promise: float = 0.0,
    watch: Watch | None = None,
) -> Solution:
    """Minimise `problem` from `weights`, until three steps together gain less than the share `tolerance`,
    or a first trial promises less than `least_promise`.

    `watch` records the steps, and may end the run at a goal or on validation data. It can span runs.
    """
    stop_if_abandoned()
    weights, factor, watch = (
        np.array(weights, dtype=np.float64),
        square_buffer(len(weights)),
        watch or Watch(),
    )
    decay, center = (one + np.zeros(len(weights)) for one in (decay, center))
    mu, cost = float(damping.start), problem.cost(weights, math.inf) + float(decay @ (weights - center) ** 2)
    if not watch.costs and (reason := watch.step(weights, cost, mu)):
        return Solution(weights, cost, mu, 0, reason)
    two_back = three_back = math.inf
    for epoch in range(epochs):
        hessian, gradient = problem.normal_equations(weights)
        trial, up, new, promise = np.empty(len(weights)), damping.up, math.inf, 0.0
        while not new < cost:
            if mu > damping.most:
                return Solution(weights, cost, mu, epoch, "stalled")
            new, promise = damped_step(hessian, gradient, decay, center, mu, weights, trial, factor)
            if 0 < promise < least_promise and up == damping.up:
                return Solution(weights, cost, mu, epoch, "converged")
            if new < cost:
                new += problem.cost(trial, cost - new)
            if not new < cost:
                mu, up = mu * up, 2.0 * up if damping.gradual else up

        kept = min((cost - new) / (promise + 1e-300), 1.0) if damping.gradual else 1.0
        used, mu = mu, max(mu * max(damping.down, 1.0 - (2.0 * kept - 1.0) ** 3), 1e-20)
        three_back, two_back, gained = two_back, cost, three_back - new
        weights, cost = trial, new
        stop_if_abandoned()
        if reason := watch.step(weights, cost, used):
            return Solution(weights, cost, mu, epoch + 1, reason)
        if gained < tolerance * cost:
            return Solution(weights, cost, mu, epoch + 1, "converged")
    return Solution(weights, cost, mu, epochs, "epochs")
