"""Where a measurement was wild or the load stepped, by the smoother's view of both noises at every row.

One backward pass over a filter's trace gives each noise's estimate and its precision from the whole record, past
and future (Harvey and Koopman, 1992). So a false first row shows as plainly as any other.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.likelihood import Events, Fit
from pwlnn.identification.record import MANY_MOVES
from pwlnn.numerics.compiled import kernel

KINDS = ("outliers", "steps", "restarts")
STANDS_OUT = 3.5
"""Standard deviations from which a row is worth proposing. The criterion then decides."""
NEAR_THE_BEST = 0.6
"""Rows are proposed together while they stand out by this share of the most that any does."""
MOST_AT_ONCE, MOST = 32, {"steps": 6, "restarts": 12}
"""A load that steps more often is a random walk, and an output that jumps more often has some other cause."""
MISFIT, NEIGHBOURS = 0.25, 3
"""A model may be off by this share of its own response: nearby in time for a load, and in so many rows otherwise.
What that could explain is no event. It must stay in the errors, where it widens the posterior."""


def more_events(fit: Fit, kind: str) -> Events:
    """The fit's events, and the rows that stand out as events of one of the `KINDS`."""
    known = fit.likelihood.events
    unit = p.scales(fit.plant, fit.record)[-1] if kind == "steps" else 1.0
    reach = math.ceil(1 / fit.record.pace) if kind == "steps" else NEIGHBOURS
    power = np.cumsum(np.pad(fit.contributions.sum(axis=1) ** 2, (reach + 1, reach)))
    doubt = MISFIT * np.sqrt(power[2 * reach + 1 :] - power[: -2 * reach - 1])
    if kind == "steps" and fit.record.moves < MANY_MOVES:
        doubt[_arrivals(fit)] = np.inf
    more = {**getattr(known, kind), **_peaks(_smoothed(fit)[kind], doubt, unit)}
    return replace(known, **{kind: dict(list(more.items())[: MOST.get(kind)])})


def _arrivals(fit: Fit) -> Indices:
    """The rows around which an input's step begins to act. A load that steps just then is the plant's curve."""
    record, rows, near = fit.record, [np.zeros(0, int)], NEIGHBOURS + round(1 / fit.record.pace / 10)
    for index in p.used_inputs(fit.plant).tolist():
        steps = np.flatnonzero(np.abs(np.diff(record.u[index])) > MISFIT * np.ptp(record.u[index]) / 4)
        rows.append(steps + 1 + round(min(p.lag(fit.plant, index), len(record))))
    return np.add.outer(np.concatenate(rows), np.arange(-near, near + 1)).clip(0, len(record) - 1).ravel()


def without_needless(fit: Fit) -> Events:
    """The fit's outliers and load steps, less those that others, or a better plant, have since explained."""
    known, smoothed, kept = fit.likelihood.events, _smoothed(fit), dict[str, dict[int, float]]()
    for kind, unit in (("outliers", 1.0), ("steps", p.scales(fit.plant, fit.record)[-1])):
        (pulls, precisions), kept[kind] = smoothed[kind], {}
        for row, variance in getattr(known, kind).items():
            # The smoother saw the row with its event. Without, it would have this share of the precision.
            share = max(1 - variance * unit**2 * precisions[row], 1e-12)
            if pulls[row] ** 2 > STANDS_OUT**2 * precisions[row] * share:
                kept[kind][row] = variance
    return replace(known, **kept)


@lru_cache(maxsize=2)  # Each kind of event asks about the same fit.
def _smoothed(fit: Fit) -> dict[str, Matrix]:
    trace, found, edges = fit.trace, np.zeros((6, len(fit.record))), fit.likelihood.cleaned.edges
    _smooth(trace.errors, trace.precisions, trace.gains, trace.stiffness, trace.c, trace.kept, edges, found)
    return dict(zip(KINDS, np.split(found, len(KINDS)), strict=True))


def _peaks(smoothed: Matrix, doubt: Vector, unit: float) -> dict[int, float]:
    """The rows that stand out above `doubt`, one from each stretch that does, with the squares of their sizes."""
    pulls, precisions = smoothed
    scores = np.nan_to_num(np.abs(pulls) / np.sqrt(np.maximum(precisions, 1e-300)))
    scores[scores < doubt] = 0.0
    high = np.flatnonzero(scores > max(STANDS_OUT, NEAR_THE_BEST * scores.max()))
    stretches = np.split(high, 1 + np.flatnonzero(np.diff(high) > 1)) if len(high) else []
    rows = sorted((int(one[np.argmax(scores[one])]) for one in stretches), key=lambda row: -scores[row])
    return {row: float(pulls[row] / precisions[row] / unit) ** 2 for row in rows[:MOST_AT_ONCE]}


@kernel
def _smooth(
    errors: Vector,
    precisions: Vector,
    gains: Matrix,
    slopes: Vector,
    c: Vector,
    kept: float,
    edges: Indices,
    out: Matrix,
) -> None:
    """Fill `out` with the pull and the precision of the sensor's noise, of a step in the load, and of one in z."""
    order = len(c)
    states = order + 2
    # The last row of n is r, the pull on the state. The others are its precision.
    n, spare = np.zeros((states + 1, states)), np.zeros(states)
    for piece in range(len(edges) - 1):
        n[:] = 0.0
        for k in range(edges[piece + 1] - 1, edges[piece] - 1, -1):
            stiffness = slopes[min(k + 1, len(slopes) - 1)]
            for turn in range(2):  # Times the transition from the right, transposed, and once more.
                for i in range(states + 1 - turn):
                    for j in range(1, order):
                        n[i, j] += n[i, j - 1]
                    top = n[i, order - 1]
                    for j in range(order):
                        n[i, j] -= (c[j] + (stiffness if j == 1 else 0.0)) * top
                    n[i, order] += top
                    n[i, order + 1] *= kept
                for i in range(states):
                    for j in range(i):
                        n[i, j], n[j, i] = n[j, i], n[i, j]
            pull, precision = errors[k] * precisions[k], precisions[k]
            for i in range(states):
                pull -= gains[k, i] * n[states, i]
                spare[i] = 0.0
                for j in range(states):
                    spare[i] += (n[i, j] + n[j, i]) / 2 * gains[k, j]
                precision += gains[k, i] * spare[i]
            for seen in (0, order + 1):
                n[states, seen] += pull
                for i in range(states):
                    n[i, seen] -= spare[i]
                    n[seen, i] -= spare[i]
                for other in (0, order + 1):
                    n[seen, other] += precision
            for i in range(states):
                for j in range(i):
                    n[i, j] = n[j, i] = (n[i, j] + n[j, i]) / 2
            out[0, k], out[1, k], out[2, k], out[3, k] = pull, precision, n[states, order], n[order, order]
            out[4, k], out[5, k] = n[states, 0] if k > edges[piece] else 0.0, n[0, 0]
    out[2, 0] = 0.0  # The first load is free as it is.
