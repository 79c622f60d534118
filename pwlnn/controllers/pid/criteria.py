"""What PID loops must do, on a grid of frequencies. S = (I + P C)^-1, and loop i has the gain L = 1/S_ii - 1.

    on the model    |1 + L| / max(1, |L|) >= 1 / bound,    which says Ms <= bound and Mt <= bound
    on a draw       |1 + L| - spread >= 1 / bound,         which says Ms <= bound, whatever is unmodelled

What is unmodelled, dP, moves L by about S_ik dP_kl (C S)_li / S_ii^2, and `spread` is the worst of that.
For one loop it is exact. Responses are laid out as in `controllers/frequency.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Response, Vector
from pwlnn.controllers.frequency import Transients, as_matrices, diagonal, product, sensitivity
from pwlnn.controllers.margins import KNOWN_PHASE, fastest_rate
from pwlnn.controllers.pid.cases import Cases, each_stable, spaced
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.linear import controller_response, derivative_operator
from pwlnn.controllers.pid.notch import filter_response

BANDWIDTH = 30.0
"""Where no dead time limits the loop, its phase is trusted up to this multiple of the fastest pole."""
COSTED_POINTS = 13


class Criteria:
    """The IAE and the noise are those at the `costed` points of the first cases. The others only add bounds.

    For each loop, `noise` is the standard deviation of white noise on the measurement, and `most_noise` what that
    may cause in the input. `scale` (outputs x inputs) weighs the errors after a load at each input.
    """

    def __init__(
        self, cases: Sequence[Cases], omega: Vector, noise: Any = 0.0, most_noise: Any = math.inf,
        scale: Any = 1.0, costed: int = COSTED_POINTS,
    ) -> None:  # fmt: skip
        self.cases, self.nominal, self.omega = cases, cases[0], omega
        self.noise, self.most_noise, self.scale = np.ravel(noise), np.ravel(most_noise), np.atleast_2d(scale)
        self.dt, self.costed = self.nominal.processes.dt, spaced(len(self.nominal), costed)
        self.s = derivative_operator(omega, self.dt)
        self.response = as_matrices(np.concatenate([some.processes.response(omega) for some in cases]))
        if delay := max(some.processes.delays[-1] for some in cases):
            self.trusted: Mask = omega <= KNOWN_PHASE / delay
        else:
            self.trusted = omega <= (
                math.inf if self.dt else BANDWIDTH * fastest_rate(self.nominal.processes)
            )
        counts = [len(some) for some in cases]
        self.drawn = np.repeat([some.blur is not None for some in cases], counts)
        blur = cases[-1].blur or np.zeros_like
        self.blur = np.array(blur(omega), ndmin=3)[:, :, None]
        bounds = np.repeat([some.bound for some in cases], counts)
        # A peak may fall between two frequencies, and the higher it is, the sharper.
        self.least = (1 + 3e-4 + 0.1 * (np.diff(np.log(omega)).max() * bounds.clip(max=3)) ** 2) / bounds

    @cached_property
    def transients(self) -> Transients:
        return Transients(self.omega, self.dt, self.nominal.processes.delays[-1])

    @cached_property
    def costed_response(self) -> Response:
        return self.response[:, :, self.costed]

    @cached_property
    def noise_weights(self) -> Matrix:
        """Sensors x 1 x frequencies: each one's weight in a variance."""
        gaps = np.diff(self.omega, prepend=self.omega[0], append=self.omega[-1])
        return self.noise[:, None, None] ** 2 * (gaps[1:] + gaps[:-1]) * self.dt / math.tau

    def at(self, pid: PID, loop: int = 0) -> Vector:
        return np.concatenate([some.at(pid, loop) for some in self.cases])

    def controllers(self, *pids: PID) -> Response:
        """Loops x cases x frequencies."""
        return np.array(
            [
                controller_response(pid.gains_at(self.at(pid, i)), self.s)
                * filter_response(pid.notch, self.omega, self.dt)
                for i, pid in enumerate(pids)
            ]
        )

    def loops(self, *pids: PID) -> Response:
        """L, as loops x cases x frequencies."""
        return self._opened(self.controllers(*pids))[0]

    def _opened(self, controllers: Response) -> tuple[Response, Any]:
        """L and the spread."""
        plant, drawn = self.response, self.drawn[:, None]
        if len(plant) == 1:
            loops = plant[0] * controllers
            return loops, self.blur[0] * np.abs(loops) * drawn if drawn.any() else 0.0
        closed = sensitivity(plant, controllers)
        if not drawn.any():
            return 1 / diagonal(closed) - 1, 0.0
        sizes = np.abs(closed)
        paths = product(sizes, self.blur * np.abs(plant * controllers)) * sizes.swapaxes(0, 1)
        return 1 / diagonal(closed) - 1, paths.sum(axis=1) / diagonal(sizes) ** 2 * drawn

    def clearances(self, controllers: Response) -> Matrix:
        """The left side of the module's inequalities, as loops x cases x frequencies."""
        loops, spread = self._opened(controllers)
        return distance(loops, self.trusted, ~self.drawn[:, None]) - spread

    def clearance_slopes(
        self, controllers: Response, clearances: Matrix, at: tuple[Indices, ...]
    ) -> Response:
        """Loops x entries: a change dC of each loop moves the clearances `at` by the real part of this times dC.

        The spread is in proportion to the loop's own |C|, and its slopes by the other loops are left out.
        """
        (loop, case, frequency), entry = at, np.arange(len(at[0]))
        plant = self.response[:, :, case, frequency]
        controllers = controllers[:, case % controllers.shape[1], frequency]  # Fixed gains may have one row.
        closed = sensitivity(plant, controllers)
        own, trusted, bounds_mt = closed[loop, loop, entry], self.trusted[frequency], ~self.drawn[case]
        gain = 1 / own - 1
        size, apart = np.abs(gain), distance(gain, trusted, bounds_mt)
        slopes = np.where(trusted, np.abs(own) / own.conj(), -size / gain)
        slopes = np.where(bounds_mt & (size > 1), slopes / size - apart / gain, slopes)
        effects = product(closed[loop, :, entry].T[None], plant)[0] * closed[:, loop, entry] / own**2
        slopes = slopes * effects
        slopes[loop, entry] -= (apart - clearances[at]) / controllers[loop, entry]
        return slopes

    def holds(self, *pids: PID) -> bool:
        """Whether the loops are stable and within their bounds."""
        room = self.clearances(self.controllers(*pids)).min(axis=(0, 2)) - self.least
        return bool(room.min() > -1e-3) and self.stable(*pids)

    def stable(self, *pids: PID) -> bool:
        return bool(each_stable(self.cases, pids).all())

    def performance(self, *pids: PID) -> "Performance":
        gains = np.array([pid.gains_at(self.nominal.at(pid, i)[self.costed]) for i, pid in enumerate(pids)])
        filters = np.array([filter_response(pid.notch, self.omega, self.dt) for pid in pids])
        return Performance(self, controller_response(gains, self.s) * filters[:, None], gains[..., 1])

    def load_iae(self, *pids: PID) -> float:
        """The geometric mean over the costed points."""
        return float(np.exp(np.log(self.performance(*pids).iae).mean()))


def distance(loops: Response, trusted: Mask, bounds_mt: Any = True) -> Matrix:
    """1 / Ms or, if that is less and Mt counts, 1 / Mt. A phase that is not `trusted` is the worst."""
    size = np.abs(loops)
    return np.where(trusted, np.abs(1 + loops), 1 - size) / np.maximum(size * bounds_mt, 1.0)


@dataclass(frozen=True, eq=False)
class Performance:
    """The loops at the costed points, under `controllers` (loops x points x frequencies) with the integral gains `ki`.

    Slopes are by each loop's response, as those of `Criteria.clearance_slopes`.
    """

    criteria: Criteria
    controllers: Response
    ki: Matrix

    @cached_property
    def closed(self) -> Response:
        return sensitivity(self.criteria.costed_response, self.controllers)

    @cached_property
    def effects(self) -> Response:
        """S P: from loads at the inputs to the outputs."""
        return product(self.closed, self.criteria.costed_response)

    @cached_property
    def load_steps(self) -> Matrix:
        """Outputs x inputs x points x times."""
        return self.criteria.transients(self.effects / self.criteria.s)

    @cached_property
    def _counted(self) -> Matrix:
        """The IAE is the sum of this times y, plus 1/|ki|, which is known to be the integral of a loop's own y."""
        own = np.eye(len(self.ki))[..., None, None] * np.sign(self.ki)[..., None]
        weights = self.criteria.scale[..., None, None] * self.criteria.transients.widths
        return (np.sign(self.load_steps) - own) * weights

    @property
    def integrals(self) -> Matrix:
        """Loops x points: the part of the IAE that goes as 1/|ki|."""
        return diagonal(self.criteria.scale)[:, None] / np.abs(self.ki)

    @cached_property
    def iae(self) -> Vector:
        """At each point, of all the outputs after a unit step at each input."""
        return (self._counted * self.load_steps).sum(axis=(0, 1, 3)) + self.integrals.sum(axis=0)

    def iae_slopes(self) -> Response:
        """Loops x points x frequencies, but for the `integrals`."""
        adjoint = self._counted @ self.criteria.transients.weights.T / self.criteria.s
        return -(product(self.effects, adjoint.swapaxes(0, 1)) * self.effects.swapaxes(0, 1)).sum(axis=1)

    @cached_property
    def _passed(self) -> Response:
        """C S, with each entry's weight in the variance of its input."""
        passed: Any = np.conj(self.controllers[:, None] * self.closed)
        return passed * self.criteria.noise_weights

    @cached_property
    def variances(self) -> Matrix:
        """Loops x points: what the sensors' noise causes in each input."""
        return (self._passed * self.controllers[:, None] * self.closed).real.sum(axis=(1, 3))

    def variance_slopes(self) -> Response:
        """Inputs x loops x points x frequencies."""
        through = np.eye(len(self.ki))[..., None, None] - self.controllers[:, None] * self.effects
        return 2 * through * product(self._passed, self.closed.swapaxes(0, 1))
