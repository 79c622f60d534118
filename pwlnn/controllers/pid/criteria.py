"""What a controller must do, on a grid of frequencies. For every case, with L = P C:

    |1 + L| / max(1, |L|) >= 1 / bound,    or    |1 + L| - blur |L| >= 1 / bound

The first says Ms <= bound and Mt <= bound. The second, for a case with a blur, says Ms <= bound on every plant
whose response is within that share of the case's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Vector
from pwlnn.controllers.blocks.description import Filter
from pwlnn.controllers.margins import KNOWN_PHASE, fastest_rate, frequencies, stable
from pwlnn.controllers.pid.linear import Gains, controller_response, derivative_operator
from pwlnn.controllers.pid.notch import Notch
from pwlnn.controllers.pid.responses import Runs
from pwlnn.models.process import Processes, Response
from pwlnn.numerics.compiled import kernel
from pwlnn.numerics.lanes import inlined

BANDWIDTH = 30.0
"""Where no dead time limits the loop, its phase is trusted up to this multiple of the fastest pole."""
COSTED_POINTS = 13
OWN_FILTER = Filter(least=1.0, most=10.0)
"""Td / tf is the most, unless noise is limited."""


@dataclass(frozen=True, eq=False)
class Cases:
    """Processes that hold where the scheduled signal is `at`, and the bound on Ms and Mt that a loop must meet on them.

    `blur` gives the share of their response that may be unmodelled, at any frequencies. `places` has a column for
    each signal that a schedule could follow, and `at` is one of them.
    """

    processes: Processes
    at: Vector
    bound: float = math.inf
    blur: Callable[[Vector], Vector] = np.zeros_like
    places: Matrix | None = None

    def __getitem__(self, chosen: Any) -> "Cases":
        places = None if self.places is None else self.places[chosen]
        return replace(self, processes=self.processes[chosen], at=self.at[chosen], places=places)

    def behind(self, notch: Notch) -> "Cases":
        return replace(self, processes=notch.after(self.processes))

    def on(self, source: int) -> "Cases":
        return self if self.places is None else replace(self, at=self.places[:, source])


class Criteria:
    """The IAE is that of `nominal` at the points `costed`, and `others` only add constraints.

    `noise_gain` bounds the standard deviation of the input over that of white noise on the measurement.
    `at`, `response`, `blur` and `least` (1 / bound) have a row for each case.
    """

    def __init__(
        self, nominal: Cases, others: Sequence[Cases] = (), noise_gain: float | None = None,
        filters: Filter = OWN_FILTER, slow: bool = False, costed: int = COSTED_POINTS,
    ) -> None:  # fmt: skip
        self.filters = filters
        self.nominal, self.cases, self.noise_gain = nominal, (nominal, *others), noise_gain
        self.dt, self.sign = nominal.processes.dt, float(nominal.processes.direction[0])
        self.at = np.concatenate([case.at for case in self.cases])
        self.points, self.point_of = np.unique(self.at, return_inverse=True)
        self.nearest = np.abs(self.at[:, None] - nominal.at).argmin(axis=1)
        self.costed = spaced(len(nominal.at), costed)

        # The more points and cases, the fewer bands and frequencies: their products set the work.
        self.bands = int(np.clip(400 // len(nominal.at), 8, 80))
        count = np.clip(5000 // len(self.at), 144, 800)
        self.omega = frequencies(nominal.processes, self.bands * math.ceil(count / self.bands), slow)
        self.s = derivative_operator(self.omega, self.dt)
        self.responses = [case.processes.response(self.omega) for case in self.cases]
        self.response = np.vstack(self.responses)
        if delay := max(case.processes.delays[-1] for case in self.cases):
            self.trusted: Mask = self.omega <= KNOWN_PHASE / delay
        else:
            self.trusted = self.omega <= (
                math.inf if self.dt else BANDWIDTH * fastest_rate(nominal.processes)
            )

        counts = [len(case.at) for case in self.cases]
        self.blur = np.repeat([case.blur(self.omega) for case in self.cases], counts, axis=0)
        # A peak may fall between two frequencies.
        between = 1 + 3e-4 + 0.2 * np.diff(np.log(self.omega)).max() ** 2
        self.least = between / np.repeat([case.bound for case in self.cases], counts)

    @cached_property
    def growing(self) -> Indices:
        """The number of each case's own poles that are unstable."""
        return np.concatenate(
            [np.sum(case.processes.poles.real > self.omega[0], axis=1) for case in self.cases]
        )

    def loops(self, gains: Matrix) -> Response:
        """L of every case, with the `gains` at `points`."""
        return self.response * controller_response(gains, self.s)[self.point_of]

    def tightest(self, gains: Matrix) -> tuple[Matrix, Indices, Indices]:
        """The least room under the bounds, and the case and the frequency that leave it.

        Each has a row for each nominal point, which stands for the cases nearest to it, and a column for each
        band of frequencies. The `gains` are those at `points`.
        """
        room = np.full((len(self.nominal.at), self.bands), math.inf)
        case, frequency = np.zeros((2, *room.shape), dtype=np.int64)
        _tightest(
            self.response, controller_response(gains, self.s), self.point_of, self.nearest, self.trusted,
            self.blur, self.least, np.empty(len(self.omega)), room, case, frequency,
        )  # fmt: skip
        return room, case, frequency

    def noise(self, response: Response, gains: Matrix) -> Matrix:
        """The noise gain of each loop."""
        controller = controller_response(gains, self.s)
        power = _power(controller) / _power(1 + response * controller)
        return np.sqrt((power[..., 1:] + power[..., :-1]) @ np.diff(self.omega) * self.dt / (2 * math.pi))

    def runs(self, knots: Vector, gains: Matrix, points: Indices | None = None) -> Runs:
        """Runs of these nominal points, by default the costed ones, that suit this controller."""
        points = self.costed if points is None else points
        at_points = interpolate(knots, gains, self.at[points])
        return Runs.suited_to(self.nominal.processes[points], at_points, self.omega, self.response[points])

    def load_iae(self, knots: Vector, gains: Matrix) -> float:
        """The geometric mean over the operating points."""
        each = self.runs(knots, gains).load_iae(interpolate(knots, gains, self.at[self.costed]))
        return float(np.exp(np.log(each).mean()))

    def unstable_at(self, knots: Vector, gains: Matrix, cases: int | None = None) -> Vector:
        """The outputs at which a closed-loop pole is not stable, in the first `cases` or in all."""
        bad = [
            case.at[~stable(case.processes, Gains(interpolate(knots, gains, case.at)))]
            for case in self.cases[:cases]
        ]
        return np.concatenate(bad)


def interpolate(knots: Vector, gains: Matrix, at: Vector) -> Matrix:
    """`gains` (... x knots x 4) at the outputs `at`."""
    return np.array([np.interp(at, knots, column) for column in np.eye(len(knots))]).T @ gains


def spaced(count: int, most: int) -> Indices:
    """Up to `most` evenly spaced indices."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


@inlined
def _power(z: Any) -> Any:
    return z.real * z.real + z.imag * z.imag


@inlined
def distance(loop: Any, trusted: Any, blur: Any) -> Any:
    """The left side of the module's inequalities, for numbers or arrays. A phase not `trusted` is the worst."""
    size = np.sqrt(_power(loop))
    clearance = trusted * np.sqrt(_power(1 + loop)) + (1 - trusted) * (1 - size)
    return (clearance - blur * size) / np.maximum(size * (blur == 0), 1.0)


@kernel
def _tightest(
    response: Response, controllers: Response, point_of: Indices, nearest: Indices, trusted: Mask,
    blur: Matrix, least: Vector, row: Vector, room: Matrix, case: Indices, frequency: Indices,
) -> None:  # fmt: skip
    width = len(row) // room.shape[1]
    for i in range(len(response)):
        point, near = point_of[i], nearest[i]
        for f in range(len(row)):
            row[f] = distance(response[i, f] * controllers[point, f], trusted[f], blur[i, f]) - least[i]
        for band in range(room.shape[1]):
            for f in range(band * width, (band + 1) * width):
                if not row[f] >= room[near, band]:
                    room[near, band], case[near, band], frequency[near, band] = row[f], i, f
