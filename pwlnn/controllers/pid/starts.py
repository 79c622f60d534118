"""Stable gains for the optimiser to start from."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from pwlnn.arrays import Indices, Matrix, Response, Vector
from pwlnn.controllers.margins import stable
from pwlnn.controllers.pid.cases import spaced
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria, distance
from pwlnn.controllers.pid.linear import Gains, controller_response
from pwlnn.controllers.pid.notch import filter_response

INTEGRAL_TIMES = (0.05, 0.2, 0.5, 1.2, 3.0, 8.0, 25.0)
WEAK, STRONG = (0.1, 0.3), (0.8, 1.6)
"""Ti and Td, in radians at the crossover. Weak and strong derivative action may have optima of their own."""
FREQUENCIES = 64


def scanned(criteria: Criteria, blank: PID, derivative_times: Sequence[float], caution: float) -> PID | None:
    """`blank` with the best of many shapes and crossover frequencies, at each of its knots.

    `caution` tightens the bounds by that factor on Ms - 1.
    """
    coarse, noise_gain = spaced(len(criteria.omega), FREQUENCIES), _noise_gain(criteria)
    omega, trusted, at = criteria.omega[coarse], criteria.trusted[coarse], criteria.at(blank)
    plants = criteria.response[0, 0][:, coarse] * filter_response(blank.notch, omega, criteria.dt)
    ti, td = np.array(list(product(INTEGRAL_TIMES, derivative_times))).T
    shapes, picks = np.column_stack([np.ones_like(ti), 1 / ti, td]), np.arange(1, len(omega) - 1, 2)
    units = (shapes[:, None] * omega[picks, None] ** np.array([0, 1, -1])).reshape(-1, 3)
    units = blank.filters.applied(units, max(4, blank.filters.least) if noise_gain < np.inf else None)
    unit_response, crossing = controller_response(units, criteria.s[coarse]), np.tile(picks, len(shapes))
    least, blur = 1 / (1 + caution * (1 / criteria.least - 1)), criteria.blur[0, 0, 0, coarse]
    growing = np.concatenate([np.sum(c.processes.poles.real > omega[0], axis=1) for c in criteria.cases])

    def shortfall(case: int | Indices, controllers: Response) -> Vector:
        loops, drawn = plants[case] * controllers, criteria.drawn[case, None]
        # Nyquist's count is a quick guess at stability, which spares most of the eigenvalue problems.
        below = (loops.imag < 0).view(np.int8)
        turns = np.sum(np.diff(below) * (loops.real[:, 1:] < -1), axis=1) + below[:, 0] - 1
        clearance = distance(loops, trusted, ~drawn) - (blur * drawn * np.abs(loops) if drawn.any() else 0.0)
        return np.maximum(least[case] - clearance.min(axis=1), 0.0) + (turns < growing[case] // 2)

    def best(own: int, cases: Indices) -> Matrix | None:
        process = criteria.nominal.processes[own]
        scale = process.direction[0] / np.abs(
            plants[own, crossing] * unit_response[range(len(units)), crossing]
        )
        candidates = np.column_stack([units[:, :3] * scale[:, None], units[:, 3]])
        controllers = unit_response * scale[:, None]
        noisy = 0.1 * np.log(np.maximum(np.abs(controllers[:, -1]) / noise_gain, 1.0))
        short = shortfall(own, controllers)
        # Only the cases that defeat the leading candidate are tried on all the candidates.
        for _ in range(6):
            order = np.lexsort((-np.abs(candidates[:, 1]), short + noisy))
            others = shortfall(cases, controllers[order[0]])
            if others.max() <= short[order[0]] + 0.02:
                break
            short = np.maximum(short, shortfall(cases[np.argmax(others)], controllers))
        for some in np.split(candidates[order[:200]], [1, 6, 40]):
            if (holds := stable(process, Gains(some, blank.notch))).any():
                return some[np.argmax(holds)]
        return None

    knots = np.array(blank.knots or [np.median(at)])
    nearest, table = np.abs(at[:, None] - knots).argmin(axis=1), []
    for number, knot in enumerate(knots):
        own = int(np.abs(at[: len(criteria.nominal)] - knot).argmin())
        if (gains := best(own, np.append(own, np.flatnonzero(nearest == number)))) is None:
            return None
        table.append(gains)
    return blank.with_table(np.array(table))


def _noise_gain(criteria: Criteria) -> float:
    return float(criteria.most_noise[0] / criteria.noise[0]) if criteria.noise[0] else np.inf


def weakened(pids: Sequence[PID]) -> Iterator[list[PID]]:
    """The loops, and then ever weaker ones. An integrating plant needs its integral action cut twice as much."""
    yield list(pids)
    for cut, power in product(0.5 ** np.arange(1, 9), (1, 2)):
        yield [pid.with_table(pid.table * [cut, cut**power, cut, 1]) for pid in pids]
